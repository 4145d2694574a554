"""Sets each link of one machine against its like, and pools the links by class and test."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from linkprobe.analyze.compare.matching import Match, match_machines
from linkprobe.analyze.compare.result import CellRatio, Matching, Row, Uncompared
from linkprobe.analyze.compare.snapshot import Snapshot
from linkprobe.analyze.compare.unpaired import list_uncompared
from linkprobe.analyze.model.method import Kind, Measure, Test, is_bulk, kind_of, reading_order
from linkprobe.analyze.model.parts import Pair, gpus_in, pair_order
from linkprobe.analyze.policy.file import Margins
from linkprobe.analyze.policy.margins import Scale
from linkprobe.analyze.stats.interval import (
    MIN_REPLICATES,
    Speed,
    mean_speed,
    quotient,
    reach_across,
    reach_between,
    widest,
    without_strays,
)
from linkprobe.analyze.stats.shortfall import Change, Ratio
from linkprobe.schemas.vocabulary import LinkClass, is_gpu


@dataclass(frozen=True)
class _Readings:
    """One test on one link, on one side: its speed in each repeat that has it."""

    measure: Measure
    repeats: dict[int, Speed]


@dataclass(frozen=True)
class _Link:
    """One test on one link, on both sides."""

    pair: Pair
    before: Speed
    after: Speed
    # On each side, how far each repeat lies from that side's mean.
    deviations: tuple[dict[int, float], dict[int, float]]


_Side = dict[tuple[Test, str | None], dict[Pair, _Readings]]


def paired_rows(
    before: Sequence[Snapshot], after: Sequence[Snapshot], match: Match, margins: Margins
) -> tuple[tuple[Row, ...], tuple[Uncompared, ...]]:
    """Each side is the repeats of one machine, the latest last. `match` is between the two latest."""
    (old, old_left), (new, new_left) = _gather(before, after[-1]), _gather(after, after[-1])
    links: dict[Measure, list[_Link]] = defaultdict(list)
    for test in old.keys() & new.keys():
        for pair in sorted(old[test].keys() & new[test].keys(), key=pair_order):
            first, second = old[test].pop(pair), new[test].pop(pair)
            # The class is BEFORE's, so that a link that has lost its class is still set against what it was.
            measure = min(first.measure, second.measure, key=lambda one: one.link_class is LinkClass.UNKNOWN)
            links[measure].append(_link(pair, first, second))
    same_hardware = match.matching is Matching.IDENTITY
    rows = tuple(
        _row(Scale(measure, margins), links[measure], same_hardware) for measure in reading_order(links)
    )
    for side, left in ((old, old_left), (new, new_left)):
        left.update(readings.measure for by_pair in side.values() for readings in by_pair.values())
    measures = ({measure for snapshot in side for measure in snapshot.series} for side in (before, after))
    return rows, list_uncompared(old_left, new_left, *measures)


def _gather(repeats: Sequence[Snapshot], reference: Snapshot) -> tuple[_Side, Counter[Measure]]:
    """The readings as numbered in the reference, and a count of those that have no place there."""
    side: _Side = defaultdict(dict)
    placeless: set[tuple[Measure, Pair]] = set()
    for number, snapshot in enumerate(repeats):
        places = _places(snapshot, reference)
        for measure, series in snapshot.series.items():
            by_pair = side[measure.test, measure.tool]
            for pair, speed in zip(series.pairs, series.speeds, strict=True):
                if pair in places:
                    by_pair.setdefault(places[pair], _Readings(measure, {})).repeats[number] = speed
                else:
                    placeless.add((measure, pair))
    return side, Counter(measure for measure, _ in placeless)


def _measured_pairs(snapshot: Snapshot) -> list[Pair]:
    return sorted({pair for series in snapshot.series.values() for pair in series.pairs}, key=pair_order)


def _places(snapshot: Snapshot, reference: Snapshot) -> dict[Pair, Pair]:
    """Each measured pair as it is numbered in the reference."""
    if snapshot is reference:
        return {pair: pair for pair in _measured_pairs(snapshot)}
    match = match_machines(snapshot, reference)
    free = dict.fromkeys(_measured_pairs(reference))
    places: dict[Pair, Pair] = {}
    astray = []
    for pair in _measured_pairs(snapshot):
        src, dst = (match.cards.get(end, "") if is_gpu(end) else end for end in pair)
        classes = {snapshot.links[pair].link_class, reference.links[(src, dst)].link_class} - {
            LinkClass.UNKNOWN
        }
        in_their_slots = all(match.cards.get(end) == match.slots.get(end) for end in pair)
        if (src, dst) in free and (len(classes) < 2 or (kind_of(*pair) is Kind.PEER and in_their_slots)):
            places[pair] = src, dst
            del free[src, dst]
        elif is_gpu(pair[0]) != is_gpu(pair[1]):
            astray.append((pair, src if is_gpu(pair[0]) else dst))
    # NUMA nodes may be numbered otherwise: a GPU's near node stands for its near node, whatever its number.
    for pair, gpu in astray:
        for other in free:
            alike = kind_of(*other) is kind_of(*pair) and gpu in other
            if alike and reference.links[other].link_class is snapshot.links[pair].link_class:
                places[pair] = other
                del free[other]
                break
    return places


def _link(pair: Pair, before: _Readings, after: _Readings) -> _Link:
    old, new = mean_speed(list(before.repeats.values())), mean_speed(list(after.repeats.values()))
    return _Link(pair, old, new, (_deviations(before.repeats, old), _deviations(after.repeats, new)))


def _deviations(repeats: Mapping[int, Speed], mean: Speed) -> dict[int, float]:
    return {number: speed.log - mean.log for number, speed in repeats.items()}


def _row(scale: Scale, links: Sequence[_Link], same_hardware: bool) -> Row:
    cells = {link.pair: _pool(scale, [link], scale.single) for link in links}
    shifts = [link.after.log - link.before.log for link in links]
    together = [links[place] for place in without_strays(shifts, scale.single)]
    ratio = _pool(scale, together, scale.pooled(len(together), same_hardware=same_hardware))
    if ratio.change is not Change.SLOWER and not scale.imported:
        cells |= _slow_ports(scale, links)
    return Row(
        measure=scale.measure,
        ratio=ratio,
        count=len(links),
        cells=tuple(CellRatio(scale.measure.test.cell(*pair), cell) for pair, cell in cells.items()),
    )


def _slow_ports(scale: Scale, links: Sequence[_Link]) -> dict[Pair, Ratio]:
    """A GPU's direct links share its port. If they are slower together, each is held to the pooled margin."""
    if scale.measure.link_class is not LinkClass.DIRECT_LINK or not is_bulk(scale.measure):
        return {}
    margin = scale.margins.compare_pooled
    slower: dict[Pair, Ratio] = {}
    for gpu in gpus_in(link.pair for link in links):
        own = [link for link in links if gpu in link.pair]
        if len(own) >= MIN_REPLICATES and _pool(scale, own, margin).change is Change.SLOWER:
            ratios = {link.pair: _pool(scale, [link], margin) for link in own}
            slower |= {pair: ratio for pair, ratio in ratios.items() if ratio.change is Change.SLOWER}
    return slower


def _pool(scale: Scale, links: Sequence[_Link], margin: float) -> Ratio:
    """The interval is the widest of three: from the rounds, from link to link, and from repeat to repeat."""
    before, after = mean_speed([link.before for link in links]), mean_speed([link.after for link in links])
    reach = quotient(after, before).reach
    if any(len(side) > 1 for link in links for side in link.deviations):
        repeats = (_by_repeat([link.deviations[side] for link in links]) for side in (0, 1))
        reach = widest(reach, reach_between(*repeats))
    # Two links that have no interval do not make one by agreeing.
    if reach is not None or len(links) >= MIN_REPLICATES:
        reach = widest(reach, reach_across([link.after.log - link.before.log for link in links]))
    return scale.judge(before.log, after.log, reach, margin)


def _by_repeat(deviations: Sequence[Mapping[int, float]]) -> list[float]:
    """Each repeat's mean deviation over the links that it has."""
    repeats: dict[int, list[float]] = defaultdict(list)
    for link in deviations:
        for number, deviation in link.items():
            repeats[number].append(deviation)
    return [sum(values) / len(values) for values in repeats.values()]
