"""A capture's collectives, in the terms that captures are compared in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from linkprobe.analyze.compare.result import Row
from linkprobe.analyze.model.coverage import Area, Coverage, Yardstick
from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.method import Kind, Measure, Test, is_large, is_small
from linkprobe.analyze.model.wording import group_name
from linkprobe.analyze.stats.collectives import Curve
from linkprobe.analyze.stats.estimate import speed_of
from linkprobe.analyze.stats.interval import Speed
from linkprobe.analyze.stats.shortfall import Change
from linkprobe.schemas.vocabulary import Collective, Engine, LinkClass, Load, Operation, Route

_HOW = (Kind.COLLECTIVE, Operation.COPY, Engine.KERNEL, None, Route.NATIVE, Load.ALONE)


def collective_speeds(machine: Machine, curves: Iterable[Curve]) -> dict[Measure, Speed]:
    """Another tool prints too few digits of its small sizes, so those are left out."""
    busy = {gpu.id for gpu in machine.gpus if machine.is_busy(gpu)}
    return {
        Measure(
            Test(*_HOW, size, None),
            LinkClass.UNKNOWN,
            f"{curve.collective} on {group_name(curve.gpus)}",
            estimate.tool,
            collective=curve.collective,
            gpus=curve.gpus,
        ): speed_of(estimate)
        for curve in curves
        for size, estimate in curve.estimates.items()
        if busy.isdisjoint(curve.gpus) and not machine.is_confidential
        if is_large(estimate.cell) or not estimate.printed
    }


def cover_collectives(
    before: Sequence[Mapping[Measure, Speed]], after: Sequence[Mapping[Measure, Speed]], rows: Sequence[Row]
) -> tuple[Coverage, ...]:
    """No row if neither side ran them. They block a pass only if both did."""
    if not (any(before) or any(after)):
        return ()
    own = defaultdict(list)
    for row in rows:
        if row.measure.test.kind is Kind.COLLECTIVE and not is_small(row.measure):
            own[row.measure.label].append(row.ratio)
    judged = sum(
        any(ratio.change is not Change.UNDECIDED or ratio.ratio > 1 - ratio.margin for ratio in ratios)
        for ratios in own.values()
    )
    both, count = any(before) and any(after), max(len(Collective), len(own))
    asked = max(len(own), 1) * both
    reason = "the sides do not both have the rest" if both else "only one side ran them"
    if judged < asked:
        reason = "it may be far slower" if own else "the sides have no large size in common on the same GPUs"
    against = (Yardstick.BASELINE,) * bool(judged)
    unjudged = reason if judged < count else None
    return (Coverage(Area.COLLECTIVES, judged, count, asked, against, unjudged, blocks=judged < asked),)
