"""Which of AFTER's links were really compared with BEFORE's."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from linkprobe.analyze.compare.collectives import cover_collectives
from linkprobe.analyze.compare.result import Row
from linkprobe.analyze.compare.snapshot import Snapshot
from linkprobe.analyze.model.coverage import RATE_AREAS, Coverage, Yardstick
from linkprobe.analyze.model.method import Test, log_speed_of, main_first, shows_rate
from linkprobe.analyze.model.parts import Pair, unit_of
from linkprobe.analyze.policy.file import Margins
from linkprobe.analyze.stats.shortfall import Change
from linkprobe.schemas.tables import Cell


def cover_comparison(
    before: Sequence[Snapshot], after: Sequence[Snapshot], rows: Sequence[Row], margins: Margins
) -> tuple[Coverage, ...]:
    """A link counts if the main test that both sides have is large enough, and leaves no large loss open."""
    limit = 1 - margins.cross_socket
    latest_speeds = {
        measure.test.cell(*pair): speed.log
        for measure, series in after[-1].series.items()
        if len(after) > 1
        for pair, speed in zip(series.pairs, series.speeds, strict=True)
    }
    by_class = {row.measure: row for row in rows if not row.cells}
    settled: dict[Pair, dict[Cell, bool]] = defaultdict(dict)
    for measure, one in ((row.measure, one) for row in rows for one in row.cells):
        is_clear = one.ratio.change is not Change.UNDECIDED or one.ratio.ratio > limit
        # Good repeats must not dilute a bad latest one.
        if one.cell in latest_speeds and one.ratio.change is not Change.SLOWER:
            shift = latest_speeds[one.cell] - log_speed_of(measure, one.ratio.before)
            is_clear &= math.exp(shift) > min(limit, 1 - one.ratio.margin)
        settled[one.cell.src, one.cell.dst][one.cell] = is_clear
    # Between unlike machines a class's row leaves out a link that strays, which is then not compared.
    for measure, series in after[-1].series.items() if by_class else ():
        if row := by_class.get(measure.of_whole_class):
            lowest = log_speed_of(measure, min(row.ratio.before, row.ratio.after)) + math.log(
                1 - margins.gross
            )
            for pair, speed in zip(series.pairs, series.speeds, strict=True):
                settled[pair][measure.test.cell(*pair)] = speed.log > lowest

    why = dict.fromkeys(_timed(after), "AFTER's latest capture has no usable timings")
    why |= dict.fromkeys(_timed(after[-1:]), "the two sides have no test of over 1 MiB in common")
    known = {(one.test, one.tool) for snapshot in before for one in snapshot.series if shows_rate(one.test)}
    why |= dict.fromkeys(_timed(after[-1:], known), "BEFORE has no usable timings of such a link")
    main = {
        pair: min(usable, key=main_first)
        for pair, cells in settled.items()
        if (usable := list(filter(shows_rate, cells)))
    }
    unclear = {unit_of(pair) for pair, cell in main.items() if not settled[pair][cell]}
    why |= dict.fromkeys(unclear, "it may be far slower, and the figures cannot tell")
    held = {unit: {Yardstick.BASELINE} for unit in map(unit_of, main) if unit not in unclear}
    latest = after[-1].asked_for
    asked = replace(
        latest,
        asked=latest.asked.union(*(snapshot.asked_for.asked for snapshot in after)),
        missing=_missing(before) | _missing(after),
    )
    copies = tuple(
        asked.cover(area, held, lambda pair: why.get(pair, "AFTER has no usable timings"))
        for area in RATE_AREAS
    )
    old, new = ([snapshot.collectives for snapshot in side] for side in (before, after))
    return copies + cover_collectives(old, new, rows)


def _timed(repeats: Sequence[Snapshot], tests: Set[tuple[Test, str | None]] | None = None) -> Iterator[Pair]:
    for snapshot in repeats:
        for measure, series in snapshot.series.items():
            if tests is None or (measure.test, measure.tool) in tests:
                yield from map(unit_of, series.pairs)


def _missing(repeats: Sequence[Snapshot]) -> frozenset[Pair]:
    return frozenset.intersection(*(snapshot.asked_for.missing for snapshot in repeats))
