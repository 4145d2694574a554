"""Sentences on a node's result: what keeps it from passing, what a pass is worth, and what a loss is of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from linkprobe.analyze.blame.finding import Finding
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.coverage import (
    AREA_NAMES,
    NONE_THERE,
    RATE_AREAS,
    TIMED_AREAS,
    Coverage,
    Status,
    gaps_in,
)
from linkprobe.analyze.model.hardware import VENDORS, Query
from linkprobe.analyze.model.method import is_large, main_first
from linkprobe.analyze.model.parts import Medium, in_order, pairs_in_order
from linkprobe.analyze.model.wording import direction, listed, quoted
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.hits import rate_of
from linkprobe.analyze.node.soak import soak_doubts
from linkprobe.analyze.stats.shortfall import highest_rate
from linkprobe.schemas.vocabulary import DeviceStatus, Load, Operation, Route

_PATH_NAMES = {
    "direct links": (Medium.DIRECT,),
    "PCIe pairs": (Medium.PCIE,),
    "staged or multi-hop pairs": (Medium.STAGED, Medium.MULTI_HOP),
    "host links": (Medium.HOST,),
}


def _judged_routes(evidence: Evidence) -> set[Route]:
    """The routes that have a rate. No rule judges an import's device memory, so that does not count."""
    return {
        figure.cell.route
        for (src, dst), figures in evidence.figures_of.items()
        if src != dst or not evidence.imported
        for figure in figures
        if figure.estimate.gb_per_s
    }


def doubts(
    evidence: Evidence, findings: list[Finding], coverage: Sequence[Coverage], unmet: Sequence[str]
) -> Iterator[str]:
    """Each reason why it cannot pass, the weightiest first. `unmet` is why the policy went unchecked."""
    run = evidence.capture.run
    if not run.complete:
        reason = f" ({quoted(run.stop_reason)})" if run.stop_reason else ""
        yield f"The capture is partial{reason}, and a partial capture never passes."
    if busy := [gpu.id for gpu in evidence.gpus if gpu.status is DeviceStatus.BUSY]:
        yield f"Skipped as busy: {listed(busy)}. Run again when idle, or add --include-busy."
    if not (evidence.passive or any(row.blocks or row.judged for row in coverage if row.area in TIMED_AREAS)):
        yield _nothing_to_judge(evidence)
    suspects = [finding for finding in findings if finding.unsettled]
    if suspects:
        gpus = in_order(gpu for finding in suspects for gpu in finding.part.blamed)
        pairs = pairs_in_order(
            pair for finding in suspects if not finding.part.blamed for pair in finding.pairs
        )
        yield f"A fault is suspected, but not proved, on {listed([*gpus, *map(direction, pairs)], most=3)}."
    excused = in_order(
        gpu
        for finding in findings
        if finding.is_disturbance and any(h.severity is not Severity.NOTE for h in finding.explained)
        for gpu in finding.part.gpus
    )
    if excused:
        yield f"Other work may have slowed {listed(excused)}. Run again when idle."
    yield from soak_doubts(evidence)
    yield from (f"The policy could not be checked: {reason}." for reason in unmet)
    yield from gaps_in(coverage)


def _nothing_to_judge(evidence: Evidence) -> str:
    if evidence.estimates or not evidence.imported:
        return "There is nothing to judge: the capture holds no copy rate that has anything to compare with."
    vendors = [evidence.vendor] if evidence.vendor else VENDORS.values()
    tools = " or ".join(f"`{vendor.commands[Query.RATES]}`" for vendor in vendors)
    return (
        f"There is nothing to judge the links by: the import holds no copy rate. Add the output of {tools}, "
        "or run `linkprobe check` on that machine."
    )


def assurances(evidence: Evidence, coverage: Sequence[Coverage]) -> Iterator[str]:
    """For a pass: the smallest fault that the capture could have shown, and what it says nothing of."""
    smallest = []
    for name, media in _PATH_NAMES.items():
        losses = []
        figures = evidence.nearest_host.values() if Medium.HOST in media else evidence.main_figures(*media)
        for figure in figures:
            group = evidence.siblings_of[figure]
            if group.level and group.tolerance.fail and figure.cell.load is Load.ALONE:
                losses.append(1 - (1 - group.tolerance.fail) * figure.rate / highest_rate(figure.estimate))
        if losses:
            smallest.append(f"{median(losses):.0%} on {name}")
    if smallest:
        yield f"Links were checked against their siblings for losses above about {listed(smallest)}."
    elif evidence.passive:
        yield "Nothing was copied, so this says only that the node knows of no fault."
    elif evidence.curves and not evidence.estimates:
        yield "Only collectives were timed. They show a large loss on any link, and cannot say which it is."
    elif _judged_routes(evidence) == {Route.STAGED}:
        yield "Only copies staged through the host were measured, so this says nothing of direct copies."
    else:
        yield "No link has a sibling to compare it with, so links were checked only for large losses."
    yield _not_covered(coverage)


def _not_covered(coverage: Sequence[Coverage]) -> str:
    """Links and cards that the machine lacks are no gap."""
    names = [
        replace(row, judged=row.of - row.judged).extent if row.judged else AREA_NAMES[row.area]
        for row in coverage
        if row.status is not Status.JUDGED
        and (row.of or row.area not in RATE_AREAS)
        and row.reason != NONE_THERE
    ]
    return f"Not covered: {listed([*names, 'compute'], most=len(names) + 1)}."


def size_effect(evidence: Evidence, finding: Finding) -> Iterator[str]:
    """A loss that grows with the size is bandwidth; one that fades with it is latency."""
    lead = finding.lead
    if not (lead.cell and lead.pair and lead.rule.relative) or evidence.imported:
        return
    alike = (Load.ALONE, Route.NATIVE, lead.cell.engine)
    figures = {
        f.cell: f
        for f in evidence.figures_of[lead.pair]
        if (f.cell.load, f.cell.route, f.cell.engine) == alike
    }
    if lead.cell not in figures or lead.medium is Medium.MEMORY:
        return
    slow = {hit.cell for hit in finding.shown if hit.timed}
    largest = min(figures, key=main_first)
    latency = next((cell for cell in figures if cell.operation is Operation.LATENCY), None)
    if not is_large(largest):
        return
    if largest not in slow:
        if not is_large(lead.cell):
            yield f"Its large copies are normal, at {rate_of(figures[largest])}, so the fault is in latency."
    elif latency is None:
        yield "It shows in large copies, so it is a loss of bandwidth."
    elif latency in slow:
        yield f"Its latency is high too, at {rate_of(figures[latency])}."
    else:
        yield f"Its latency is normal, at {rate_of(figures[latency])}, so the fault is in bandwidth."
