"""Compares sets that cannot be paired: the links of unlike machines, or two sets of nodes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linkprobe.analyze.compare.result import Row, Uncompared
from linkprobe.analyze.compare.snapshot import Series, Snapshot
from linkprobe.analyze.model.method import Measure, reading_order
from linkprobe.analyze.model.parts import Pair
from linkprobe.analyze.model.wording import measure_name
from linkprobe.analyze.policy.file import Margins
from linkprobe.analyze.policy.margins import Scale
from linkprobe.analyze.stats.interval import (
    MIN_REPLICATES,
    Speed,
    mean_speed,
    quotient,
    reach_between,
    widest,
    without_strays,
)
from linkprobe.schemas.units import format_size

# The replicates of each measure on one side.
Replicates = Mapping[Measure, Sequence["Replicate"]]


class Replicate(NamedTuple):
    """One replicate: a link, or a node's links together."""

    speed: Speed
    links: int = 1


def replicate_of(series: Series) -> Replicate:
    """A node's speed in one measure: the median of its links, which one bad link does not move."""
    logs, variances, freedoms = series.table.T
    ordered, count = np.sort(logs), len(logs)
    middle = float(ordered[(count - 1) // 2] + ordered[count // 2]) / 2
    # The median of many is less precise than their mean, by this factor in variance.
    penalty = np.pi / 2 if count >= MIN_REPLICATES else 1.0
    variance = float(np.sort(variances)[count // 2]) / count * penalty
    return Replicate(Speed(middle, variance, float(np.nansum(freedoms)) or np.nan), count)


def links_as_replicates(repeats: Sequence[Snapshot]) -> Replicates:
    """Each link of one machine, averaged over its repeats. Siblings of one class are taken together."""
    speeds: dict[Measure, dict[Pair, list[Speed]]] = defaultdict(lambda: defaultdict(list))
    for snapshot in repeats:
        for measure, series in snapshot.series.items():
            by_pair = speeds[measure.of_whole_class]
            for pair, speed in zip(series.pairs, series.speeds, strict=True):
                by_pair[pair].append(speed)
    return {
        measure: [Replicate(mean_speed(repeated)) for repeated in by_pair.values()]
        for measure, by_pair in speeds.items()
    }


def collectives_as_replicates(repeats: Sequence[Snapshot]) -> Replicates:
    """A collective runs over all its GPUs' links, so each repeat is one replicate of that many."""
    replicates = defaultdict(list)
    for snapshot in repeats:
        for measure, speed in snapshot.collectives.items():
            replicates[measure].append(Replicate(speed, len(measure.gpus)))
    return replicates


def hosts_as_replicates(hosts: Iterable[Sequence[Snapshot]]) -> Replicates:
    replicates: dict[Measure, list[Replicate]] = defaultdict(list)
    for repeats in hosts:
        for measure, links in links_as_replicates(repeats).items():
            replicates[measure].append(replicate_of(Series((), np.array([link.speed for link in links]))))
        for measure, own in collectives_as_replicates(repeats).items():
            replicates[measure].append(Replicate(mean_speed([one.speed for one in own]), own[0].links))
    return replicates


def unpaired_rows(before: Replicates, after: Replicates, margins: Margins) -> tuple[Row, ...]:
    """The count of a row is that of AFTER's replicates."""
    return tuple(
        _row(Scale(measure, margins), before[measure], after[measure])
        for measure in reading_order(before.keys() & after.keys())
    )


def unpaired_leftovers(before: Replicates, after: Replicates) -> tuple[Uncompared, ...]:
    left = (
        {
            measure: sum(replicate.links for replicate in side[measure])
            for measure in side.keys() - other.keys()
        }
        for side, other in ((before, after), (after, before))
    )
    return list_uncompared(next(left), next(left), before, after)


def _row(scale: Scale, before: Sequence[Replicate], after: Sequence[Replicate]) -> Row:
    old, new = _together(scale, before), _together(scale, after)
    first, second = (mean_speed([replicate.speed for replicate in side]) for side in (old, new))
    reach = widest(
        quotient(second, first).reach,
        reach_between([replicate.speed.log for replicate in old], [replicate.speed.log for replicate in new]),
    )
    links = min(sum(replicate.links for replicate in side) for side in (old, new))
    ratio = scale.judge(first.log, second.log, reach, scale.pooled(links, same_hardware=False))
    return Row(measure=scale.measure, ratio=ratio, count=len(after))


def _together(scale: Scale, replicates: Sequence[Replicate]) -> list[Replicate]:
    return [
        replicates[place]
        for place in without_strays([replicate.speed.log for replicate in replicates], scale.single)
    ]


def list_uncompared(
    left_before: Mapping[Measure, int],
    left_after: Mapping[Measure, int],
    all_before: Collection[Measure],
    all_after: Collection[Measure],
) -> tuple[Uncompared, ...]:
    """From how many figures of each measure were left over on each side, and every measure of each side."""
    counts: Counter[tuple[str, str]] = Counter()
    for left, side, others, other_side in (
        (left_before, "BEFORE", all_after, "AFTER"),
        (left_after, "AFTER", all_before, "BEFORE"),
    ):
        for measure in reading_order(left):
            reason = f"only in {side}; {other_side} {_lack(measure, others)}"
            counts[measure_name(measure), reason] += left[measure]
    return tuple(Uncompared(what, reason, count) for (what, reason), count in counts.items())


def _lack(measure: Measure, others: Collection[Measure]) -> str:
    test = measure.test
    same_test = [other for other in others if other.test == test]
    if any(other.tool == measure.tool for other in same_test):
        return "has no usable figure for these links"
    if same_test or (others and all(other.tool != measure.tool for other in others)):
        return "has figures from another tool"
    sizes = {other.test.bytes for other in others if replace(other.test, bytes=test.bytes) == test}
    if sizes:
        return f"has other sizes ({', '.join(map(format_size, sorted(sizes, key=lambda size: size or 0)))})"
    if any(replace(other.test, engine=test.engine) == test for other in others):
        return "has another engine"
    return "lacks this test"
