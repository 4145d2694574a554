"""What the driver itself reports about the links: lanes, speed, link counts and errors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from linkprobe.analyze.blame.rule import Effect, Hit, Rule, Stage
from linkprobe.analyze.model.parts import PartKind, in_order
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.error_counts import LINK_ERRORS, check_counts
from linkprobe.analyze.node.rules.fabric_state import check_fabric
from linkprobe.analyze.node.rules.hits import Observation
from linkprobe.analyze.node.rules.pcie_state import check_pcie
from linkprobe.analyze.node.rules.peer_detours import check_detours

FEW_LINKS_LEFT = 0.5


def check(evidence: Evidence) -> Iterator[Observation]:
    yield from check_pcie(RULE, evidence)
    fabric = list(check_fabric(RULE, evidence))
    for hit in fabric:
        # One lost link of many does not send copies through the host.
        cut_off = hit.pair or hit.share < FEW_LINKS_LEFT
        yield replace(hit, explains=RULE.explains | Effect.DETOUR) if cut_off else hit
    yield from _at_both_ends(evidence, list(check_counts(RULE, evidence)), fabric)
    yield from check_detours(RULE, evidence)


def _at_both_ends(evidence: Evidence, counts: list[Hit], fabric: list[Hit]) -> Iterator[Hit]:
    """Without a switch, both ends of a bad link count its errors, and that is one fault."""
    ends = {hit: hit.part.gpus[0] for hit in counts if hit.advice is LINK_ERRORS and hit.part}
    links = [hit.part for hit in fabric if hit.part and hit.part.kind is PartKind.LINK]
    failing = in_order(gpu for hit, gpu in ends.items() if hit.fails)
    if wire := evidence.wire_between(failing):
        links.append(wire)
    for hit in counts:
        part = next((part for part in links if ends.get(hit) in part.gpus), None)
        yield replace(hit, part=part, detail=f"On {ends[hit]}: {hit.detail}") if part else hit


RULE = Rule(
    "link-degraded",
    fires=(
        "The driver reports a link down, an unhealthy fabric, a PCIe link that trained narrow or slow, or "
        "rising error counts. A narrow slot, a missing bridge, links that may be down by design, a total of "
        "errors that stands out, and ACS or an IOMMU in the way of peer traffic are a note."
    ),
    blind_spot=(
        "Whatever the driver does not report, which is much in a virtual machine. The speed of a PCIe link "
        "that was not read under load."
    ),
    stage=Stage.DEGRADED,
    explains=Effect.TOPOLOGY | Effect.COUNTS | Effect.SLOWNESS,
)
