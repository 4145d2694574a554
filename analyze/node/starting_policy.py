"""Writes a policy that declares what a known-good machine is."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import fields

from linkprobe.analyze.node.collectives import floor_curves
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.result import Analysis
from linkprobe.analyze.node.rules.expected_settings import setting_of
from linkprobe.analyze.policy.file import LARGEST_VALUE, POLICY_FORMAT, Margins, Policy
from linkprobe.analyze.policy.shipped import FLOOR_SHARE, floor_line
from linkprobe.schemas.ports import ACTIVE
from linkprobe.schemas.text import printable
from linkprobe.schemas.vocabulary import HOST_CLASSES, LinkClass

_LOOSE_KEYS = ("firmware", "min_memory_gib", "min_power_limit_watts", "acs", "iommu")


def starting_policy(analysis: Analysis) -> str:
    """The text of a policy file. It declares only what the capture shows for every GPU or link concerned."""
    evidence = Evidence(analysis.capture, analysis.estimates, Policy())
    lines = [
        f"# A linkprobe policy, from {evidence.capture.run.origin} data. Remove a line to leave it free.",
        f"format = {POLICY_FORMAT}",
        "",
        "# What the machine should be. The PCIe figures are the least that any GPU may have.",
        "[expect]",
        *_gpu_lines(evidence),
        *(f"# {line}" for line in _setting_lines(evidence)),
    ]
    for link_class in LinkClass:
        if entries := list(_link_lines(evidence, link_class)):
            lines += ["", f"[expect.links.{link_class}]", *entries]
    for collective, (curve, size) in floor_curves(evidence).items():
        lines += ["", f"[expect.collectives.{collective}]", *_floor_below(curve.estimates[size].rate)]
    lines += [
        "",
        "# How far a rate must fall short to count. These are the defaults.",
        "[margins]",
        *(f"# {margin.name} = {margin.default}" for margin in fields(Margins)),
        "",
        "# Rules to silence, each with its reason.",
        "[silence]",
        '# peer-access-missing = "these cards do not offer it"',
    ]
    return "\n".join(lines) + "\n"


def _least(values: Iterable[int | None]) -> int | None:
    """None unless every value is known."""
    least = min((value or 0 for value in values), default=0)
    return least if 0 < least < LARGEST_VALUE else None


def _gpu_lines(evidence: Evidence) -> Iterator[str]:
    yield f"gpus = {len(evidence.cards)}"
    models = {gpu.model for gpu in evidence.gpus}
    model = (models.pop() or "").strip() if len(models) == 1 else ""
    if model and model == printable(model):
        yield f"model = {json.dumps(model, ensure_ascii=False)}"  # TOML's escapes include JSON's
    trainings = [evidence.pcie_link(gpu) for gpu in evidence.gpus]
    for place, key in enumerate(("pcie_generation", "pcie_width")):
        if least := _least(training[place] for training in trainings):
            yield f"{key} = {least}"


def _setting_lines(evidence: Evidence) -> Iterator[str]:
    """These change in the ordinary course of things, so they are only offered."""
    settings: dict[str, list[Any]] = {"driver": [evidence.capture.run.driver_version]}
    for key, values in (settings | {key: setting_of(evidence, key) for key in _LOOSE_KEYS}).items():
        if values and all(values) and key.startswith("min_"):
            yield f"{key} = {int(min(values))}"
        elif len(set(values)) == 1 and values[0]:
            yield f"{key} = {json.dumps(printable(values[0]), ensure_ascii=False)}"
    rates = [port.gbit_per_s for port in evidence.capture.ports if port.state == ACTIVE and port.gbit_per_s]
    if rates:
        yield f"network = {{ ports = {rates.count(max(rates))}, min_gbit_per_s = {max(rates):g} }}"


def _link_lines(evidence: Evidence, link_class: LinkClass) -> Iterator[str]:
    links = [connection.link for connection in evidence.of_class(link_class)]
    if not links or link_class is LinkClass.ON_DEVICE:
        return
    # How many NUMA nodes a process may use depends on where it runs, and not on the machine.
    if link_class not in HOST_CLASSES and not evidence.of_class(LinkClass.UNKNOWN):
        yield f"pairs = {len(links)}"
    if least := _least(link.link_count for link in links):
        yield f"link_count = {least}"
    if all(link.peer_access for link in links):
        yield "peer_access = true"
    yield from _floor_below(min((figure.rate for figure in evidence.floor_figures(link_class)), default=0))


def _floor_below(gb_per_s: float) -> Iterator[str]:
    """So far below the slowest link seen that the next healthy machine clears it."""
    if 0 < (rate := FLOOR_SHARE * gb_per_s) < LARGEST_VALUE:
        yield floor_line(rate)
