"""The half of `unexpected-topology` that needs no copy: what the GPUs are, and how the machine is set up."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from linkprobe.analyze.blame.advice import PCIE_TRAINED_DOWN, Advice
from linkprobe.analyze.blame.rule import Effect, Hit, Rule, Stage
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.hardware import Query
from linkprobe.analyze.model.parts import Part, PartKind
from linkprobe.analyze.model.platforms import platform_of
from linkprobe.analyze.model.wording import quoted
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.hits import Demand, Gap, tally
from linkprobe.analyze.policy.file import ExpectedNetwork
from linkprobe.schemas.ports import ACTIVE
from linkprobe.schemas.tables import Device
from linkprobe.schemas.text import counted
from linkprobe.schemas.units import GIB
from linkprobe.schemas.vocabulary import MACHINE, Fact

_OTHER_KIND = "the policy is for another kind of machine"
UNEXPECTED_GPUS = Advice(("a GPU has failed or been replaced", _OTHER_KIND), Query.GPU_LIST)
_OUT_OF_DATE = Advice(("an update missed this node or card", "the policy is out of date"), Query.SETTINGS)
_LESS_MEMORY = Advice(("another variant of the GPU was fitted", _OTHER_KIND), Query.GPU_STATE)
_CAPPED = Advice(("a job or a script lowered the limit", "the BMC caps the node's power"), Query.CLOCKS)
_ACS = Advice(("a BIOS setting", "a script that should set it at boot has not run"), "sudo lspci -vv")
_IOMMU = Advice(("the kernel's iommu= option", "a BIOS setting"), Query.KERNEL_LOG)
_PORTS = Advice(("a cable or a switch port is down or slow", "a card is missing", _OTHER_KIND), "ibstat")


class _Setting(NamedTuple):
    """Something that each GPU has."""

    name: str
    # None where it is not known.
    read: Callable[[Evidence, Device], Any]
    # From what the GPU has and what the policy gives.
    fits: Callable[[Any, Any], bool]
    advice: Advice
    form: str = "{}"
    kind: PartKind = PartKind.GPU


def _options(wanted: str | Sequence[str]) -> Sequence[str]:
    return [wanted] if isinstance(wanted, str) else wanted


def _is_version(version: str, wanted: str | Sequence[str]) -> bool:
    """ "580" stands for every 580.x."""
    return any(f"{version}.".casefold().startswith(f"{one.strip()}.".casefold()) for one in _options(wanted))


def _platform(evidence: Evidence, gpu: Device) -> str | None:
    return platform.name if (platform := platform_of(gpu)) else gpu.model


def _acs(evidence: Evidence, gpu: Device) -> str | None:
    """One bridge that redirects is enough to send its peer traffic round."""
    said = {text for bridge in gpu.pcie_bridges for text in evidence.texts(bridge, Fact.ACS)}
    return "redirect" if "redirect" in said else "off" if said == {"off"} else None


def _at_least(has: float, least: float) -> bool:
    return has >= least


_SETTINGS = {
    "platform": _Setting("platform", _platform, str.__eq__, UNEXPECTED_GPUS),
    "model": _Setting(
        "model",
        lambda _, gpu: gpu.model,
        lambda has, part: part.casefold() in has.casefold(),
        UNEXPECTED_GPUS,
    ),
    "firmware": _Setting("firmware", lambda _, gpu: gpu.firmware, _is_version, _OUT_OF_DATE),
    "min_memory_gib": _Setting(
        "memory",
        lambda _, gpu: gpu.memory_bytes and gpu.memory_bytes / GIB,
        _at_least,
        _LESS_MEMORY,
        "{:.4g} GiB",
    ),
    "min_power_limit_watts": _Setting(
        "power limit", lambda e, gpu: e.number(gpu.id, Fact.POWER_LIMIT_WATTS), _at_least, _CAPPED, "{:g} W"
    ),
    "pcie_generation": _Setting(
        "PCIe link",
        lambda e, gpu: e.pcie_link(gpu).generation,
        _at_least,
        PCIE_TRAINED_DOWN,
        "generation {}",
        PartKind.HOST_LINK,
    ),
    "pcie_width": _Setting(
        "PCIe link",
        lambda e, gpu: e.pcie_link(gpu).width,
        _at_least,
        PCIE_TRAINED_DOWN,
        "x{}",
        PartKind.HOST_LINK,
    ),
    "acs": _Setting("ACS setting", _acs, str.__eq__, _ACS),
    "iommu": _Setting(
        "IOMMU mode",
        lambda e, gpu: min(e.texts(gpu.id, Fact.IOMMU), default=None),
        lambda has, wanted: has in _options(wanted),
        _IOMMU,
    ),
}


def setting_of(evidence: Evidence, key: str) -> list[Any]:
    """What each GPU has, for a key of the policy."""
    return [_SETTINGS[key].read(evidence, gpu) for gpu in evidence.gpus]


def check_settings(rule: Rule, evidence: Evidence) -> Iterator[Demand]:
    expected = evidence.policy.expected
    for key, setting in _SETTINGS.items():
        if wanted := getattr(expected, key):
            yield _of_each_gpu(rule, evidence, key, setting, getattr(wanted, "value", wanted)).of_each_gpu(
                evidence
            )
    if expected.driver:
        yield _driver(rule, evidence, expected.driver)
    if expected.network:
        yield _network(rule, evidence, expected.network)


def _of_each_gpu(rule: Rule, evidence: Evidence, key: str, setting: _Setting, wanted: Any) -> Demand:
    expects = quoted(" or ".join(map(setting.form.format, wanted if isinstance(wanted, tuple) else [wanted])))
    values = setting_of(evidence, key)
    texts = [None if value is None else quoted(setting.form.format(value)) for value in values]
    reports: list[Hit | Gap] = []
    for gpu, value, has in zip(evidence.gpus, values, texts, strict=True):
        if value is None:
            reports.append(Gap(f"a GPU's {setting.name} is not known{'; that needs root' * (key == 'acs')}"))
        elif not setting.fits(value, wanted):
            text, part = f"{has}, and the policy expects {expects}", Part(setting.kind, (gpu.id,))
            hit = _hit(rule, f"{setting.name} {text}", f"Its {setting.name} is {text}.", part, setting.advice)
            if setting.kind is PartKind.HOST_LINK:  # only this is an excuse for slow copies
                hit = replace(hit, brief=text, explains=None)
            elif setting.advice is _CAPPED:
                hit = replace(hit, joins=partial(_is_throttling, part))
            reports.append(hit)
    return Demand(key, "at least " * (setting.fits is _at_least) + expects, tally(texts), reports)


def _is_throttling(part: Part, other: Hit) -> bool:
    return other.part == part and other.stage is Stage.THROTTLED


def _hit(rule: Rule, brief: str, detail: str, part: Part, advice: Advice) -> Hit:
    return Hit(
        rule=rule,
        severity=Severity.WARNING,
        brief=brief,
        detail=detail,
        part=part,
        advice=advice,
        explains=Effect.NOTHING,
    )


def _driver(rule: Rule, evidence: Evidence, wanted: str | Sequence[str]) -> Demand:
    version, expects = evidence.capture.run.driver_version, quoted(" or ".join(_options(wanted)))
    if not version:
        return Demand("driver", expects, None, [Gap("the driver's version is not known")])
    text = f"{quoted(version)}, and the policy expects {expects}"
    hit = _hit(rule, text, f"Its version is {text}.", Part(PartKind.MACHINE, name="driver"), _OUT_OF_DATE)
    return Demand("driver", expects, quoted(version), [] if _is_version(version, wanted) else [hit])


def _network(rule: Rule, evidence: Evidence, wanted: ExpectedNetwork) -> Demand:
    least = wanted.min_gbit_per_s or 0
    at = f" at {least:g} Gb/s or more" if least else ""
    expects, ports = f"at least {counted(wanted.ports, 'active port')}{at}", evidence.capture.ports
    counted_none = any(row.number == 0 for row in evidence.rows(MACHINE, Fact.RDMA_PORTS))
    if not (any(port.state for port in ports) or counted_none):
        return Demand("network", expects, None, [Gap("the network ports' state is not known")])
    active = [port for port in ports if port.state == ACTIVE]
    count = sum((port.gbit_per_s or 0) >= least for port in active)
    has = f"{counted(count, 'active port')}{at}"
    if count >= wanted.ports:
        return Demand("network", expects, has, [])
    if count + sum(not port.gbit_per_s for port in active) * bool(least) >= wanted.ports:
        return Demand("network", expects, has, [Gap("a network port's rate is not known")])
    text = f"{has}, and the policy expects {wanted.ports}"
    hit = _hit(rule, text, f"The machine has {text}.", Part(PartKind.NETWORK_CARD, name="network"), _PORTS)
    return Demand(
        "network", expects, has, [replace(hit, joins=_is_on_a_card if count + 1 == wanted.ports else None)]
    )


def _is_on_a_card(other: Hit) -> bool:
    return other.fails and other.part is not None and other.part.kind is PartKind.NETWORK_CARD
