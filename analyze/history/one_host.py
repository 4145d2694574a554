"""One host's history. The search for turns says when to look, and `compare` says what happened then."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import exp
from statistics import median

import numpy as np

from linkprobe.analyze.compare.changes import find_differences
from linkprobe.analyze.compare.matching import match_machines
from linkprobe.analyze.compare.one_host import compare_machine
from linkprobe.analyze.compare.regressions import class_regressions
from linkprobe.analyze.compare.result import Difference, Row
from linkprobe.analyze.compare.snapshot import Snapshot, start_time
from linkprobe.analyze.history.dating import Loss, dated
from linkprobe.analyze.history.result import Step
from linkprobe.analyze.history.series import Speeds
from linkprobe.analyze.history.turns import MOST_REPEATS, Turns, last_of
from linkprobe.analyze.model.alert import Alert
from linkprobe.analyze.model.method import Measure
from linkprobe.analyze.model.parts import Pair, pairs_in_order
from linkprobe.analyze.policy.file import Margins
from linkprobe.analyze.policy.margins import Scale
from linkprobe.analyze.stats.shortfall import Change, Ratio
from linkprobe.analyze.stats.steps import Shape, Turn


class Timeline:
    """`snapshots` are one host's, the oldest first."""

    def __init__(self, snapshots: Sequence[Snapshot], margins: Margins) -> None:
        self._snapshots, self._margins = snapshots, margins
        self.speeds = Speeds(snapshots)
        self.times = tuple(start_time(snapshot.run.started_at) for snapshot in snapshots)
        self._turns = Turns(snapshots, self.speeds, margins)
        self.steps: list[Step] = []
        losses = [loss for turn in self._turns.takers for loss in self._look_into(turn)]
        # Each with what else changed then.
        self.alerts = {alert: loss.differences for alert, loss in dated(losses, self.times)}

    def _look_into(self, turn: Turn) -> Iterator[Loss]:
        before, after = self._turns.windows(turn)
        if not (before and after):
            return
        start = turn.start if turn.shape is Shape.DRIFT else after[0]
        differences = self._differences(turn, before, after)
        old, new = ([self._narrowed(place, turn) for place in side] for side in (before, after))
        result = compare_machine(old, new, self._margins, differences=differences)
        falls = self._record_steps(turn, result.rows, start, differences)
        classes = class_regressions(result.vendor, list(result.shifts.values()), differences)
        for alert in (regression.advised() for regression in (*result.regressions, *classes)):
            if own := [step for step in falls if self._shows(step, alert)]:
                recovered = last_of([falls[step] for step in own])
                message = alert.message if recovered else alert.message + self._won_back(turn, own[0])
                yield Loss(replace(alert, message=message), turn.shape, start, recovered, differences)
            elif self._turns.takers[turn].wirings:
                yield Loss(alert, turn.shape, start, self._turns.mended(turn), differences)

    def _record_steps(
        self, turn: Turn, rows: Sequence[Row], start: int, differences: tuple[Difference, ...]
    ) -> dict[Step, int | None]:
        """Returns the steps down, each with the place at which it recovered."""
        falls = {}
        for measure, pairs, ratio in (mover for row in rows for mover in self._movers(turn, row)):
            recovered = self._recovery(turn, measure, pairs, ratio) if ratio.ratio < 1 else None
            step = Step(
                measure=measure,
                pairs=pairs,
                shape=turn.shape,
                since=self.times[start],
                until=self.times[turn.end] if turn.shape is Shape.DRIFT else None,
                ratio=ratio,
                recovered_at=self.times[recovered] if recovered else None,
                differences=differences,
            )
            if ratio.ratio < 1:
                falls[step] = recovered
            elif (measure, pairs, step.since) in ((s.measure, s.pairs, s.recovered_at) for s in self.steps):
                continue  # a recovery is told with the step that it ends
            self.steps.append(step)
        return falls

    def _narrowed(self, place: int, turn: Turn) -> Snapshot:
        """Without the tests that took no part in the turn, which may have had turns of their own."""
        snapshot, takers = self._snapshots[place], self._turns.takers[turn]
        tests = {measure.test for measure in takers.links}
        # That collectives ran before is what makes their failure a loss.
        groups = takers.links if place >= turn.start or not takers.wirings else snapshot.collectives
        return replace(
            snapshot,
            series={measure: one for measure, one in snapshot.series.items() if measure.test in tests},
            collectives={measure: one for measure, one in snapshot.collectives.items() if measure in groups},
        )

    def _differences(self, turn: Turn, before: Sequence[int], after: Sequence[int]) -> tuple[Difference, ...]:
        """A step may be dated one capture early or late."""
        slack = int(turn.shape is not Shape.STRAY)
        old = self._snapshots[max((p for p in before if p < turn.start - slack), default=before[0])]
        new = self._snapshots[min((p for p in after if p >= turn.end + slack), default=after[-1])]
        found = find_differences(old, new, match_machines(old, new))
        return tuple(difference for difference in found if not difference.is_setting)

    def _movers(self, turn: Turn, row: Row) -> Iterator[tuple[Measure, tuple[Pair, ...], Ratio]]:
        """The whole class, or else the links that went each way by themselves, with their median's ratio."""
        pairs, takers = {(one.cell.src, one.cell.dst) for one in row.cells}, self._turns.takers[turn].links
        measure = next(
            (m for m in takers if m == row.measure or (m.test == row.measure.test and pairs & takers[m])),
            None,
        )
        if measure is None:
            return
        links = self.speeds.links[measure]
        for change in (Change.SLOWER, Change.FASTER):
            moved = (one for one in row.cells if one.ratio.change is change)
            cells = [one for one in moved if (one.cell.src, one.cell.dst) in takers[measure]]
            if row.ratio.change is change and (not pairs or 2 * len(pairs & takers[measure]) > len(links)):
                yield measure, (), row.ratio
            elif cells:
                ratio = sorted((one.ratio for one in cells), key=lambda ratio: ratio.ratio)[len(cells) // 2]
                yield measure, pairs_in_order((one.cell.src, one.cell.dst) for one in cells), ratio

    def _shows(self, step: Step, alert: Alert) -> bool:
        if step.measure.gpus:
            return not alert.pairs
        return not set(alert.pairs).isdisjoint(step.pairs or self.speeds.links[step.measure])

    def _recovery(self, turn: Turn, measure: Measure, pairs: tuple[Pair, ...], ratio: Ratio) -> int | None:
        """The start of the first later level at which the links are back within their margins."""
        if turn.shape is Shape.STRAY:
            return self._turns.mended(turn)
        typical, each = max(ratio.ratio**0.5, 1 - ratio.margin), 1 - Scale(measure, self._margins).single
        for place, shares in self._later_levels(turn, measure, pairs):
            if median(shares) > typical and min(shares) > each:
                return place
        return None

    def _won_back(self, turn: Turn, step: Step) -> str:
        levels = [shares for _, shares in self._later_levels(turn, step.measure, step.pairs)]
        if not levels or median(levels[-1]) < step.ratio.ratio * (1 + step.ratio.margin):
            return ""
        return f" Some of it has come back: the slowest rose to {min(levels[-1]):.0%} of its old rate."

    def _later_levels(
        self, turn: Turn, measure: Measure, pairs: tuple[Pair, ...]
    ) -> Iterator[tuple[int, list[float]]]:
        """After each later turn that has all the slow links measured, their shares of their old rates."""
        links, (before, after) = self.speeds.links[measure], self._turns.windows(turn)
        table = np.array([links[pair] for pair in pairs or links])
        table = table[~np.isnan(table[:, before]).all(axis=1) & ~np.isnan(table[:, after]).all(axis=1)]
        later = [other for other in self._turns.neighbours(turn) if other.start > turn.end]
        for other in later if len(table) else ():
            end = min((one.start for one in later if one.start > other.end), default=len(self.times))
            level = table[:, other.end : end]
            level = level[:, ~np.isnan(level).all(axis=0)][:, :MOST_REPEATS]
            if not np.isnan(level).all(axis=1).any():
                logs = np.nanmedian(level, axis=1) - np.nanmedian(table[:, before], axis=1)
                yield other.end, list(map(exp, logs))
