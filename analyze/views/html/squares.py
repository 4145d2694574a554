"""A measurement as a table shows it: its figure, its shares, and the findings that mark it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.method import to_test
from linkprobe.analyze.model.wording import format_rate, format_seconds
from linkprobe.analyze.node.healthy import healthy_pairs, healthy_rate
from linkprobe.analyze.node.result import Analysis, Expectation
from linkprobe.analyze.node.summaries import share_of_nominal
from linkprobe.analyze.stats.estimate import Estimate
from linkprobe.analyze.views.marks import Marks
from linkprobe.schemas.failures import FAILED_OR_HUNG, bad_checks
from linkprobe.schemas.tables import Cell, Check
from linkprobe.schemas.vocabulary import Operation, Route


@dataclass(frozen=True, kw_only=True)
class Square:
    cell: Cell
    # None where nothing was measured. A finding can still mark the place, as for a copy that hung.
    estimate: Estimate | None
    # Where there is no estimate, the copy of this direction that failed or hung. It may be of another test.
    failure: Check | None
    expectation: Expectation
    # Whether the typical rate in `expectation` is that of wider links, because this one has lost some.
    lost_links: bool
    of_nominal: float | None
    severity: Severity | None
    # The numbers, from 1, of the findings that lead here.
    findings: tuple[int, ...]

    @property
    def is_latency(self) -> bool:
        return self.cell.operation is Operation.LATENCY

    @property
    def value(self) -> float | None:
        """GB/s, or seconds for a latency."""
        if self.estimate is None:
            return None
        return self.estimate.seconds if self.is_latency else self.estimate.gb_per_s

    @property
    def bounds(self) -> tuple[float, float] | None:
        if self.estimate is None:
            return None
        if self.is_latency:
            low, high = self.estimate.seconds_low, self.estimate.seconds_high
        else:
            low, high = self.estimate.low, self.estimate.high
        return None if low is None or high is None else (low, high)

    @property
    def of_siblings(self) -> float | None:
        typical = self.expectation.siblings_gb_per_s
        return self.value / typical if typical and self.value is not None and not self.is_latency else None

    @property
    def text(self) -> str:
        return str(self.failure.outcome) if self.failure else self._format(self.value)

    @property
    def interval_text(self) -> str | None:
        return " to ".join(map(self._format, self.bounds)) if self.bounds else None

    def _format(self, value: float | None) -> str:
        return format_seconds(value) if self.is_latency else format_rate(value)


def full_bar(squares: Iterable[Square]) -> float:
    """What a full bar stands for: the largest figure or limit. It is never zero."""
    ends = (max(square.value or 0.0, square.expectation.nominal_gb_per_s or 0.0) for square in squares)
    return max(ends, default=0.0) or 1.0


class Squares:
    """Makes the square of any cell of one analysis."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        alerts = [alert.with_like_cells() for alert in analysis.alerts]
        self._marks = Marks(alerts)
        self._numbers = {id(alert): number for number, alert in enumerate(alerts, 1)}
        self._healthy = healthy_pairs(analysis)
        checks = bad_checks(analysis.capture)
        failures = [check for check in checks if check.outcome in FAILED_OR_HUNG]
        self._failed_cells = {to_test(check).cell(check.src, check.dst): check for check in failures}
        self._failed_pairs = {(check.src, check.dst): check for check in failures}
        # A finding that names only GPUs marks no cell, yet it leads to those that its GPUs take part in.
        self._findings_by_gpu: dict[str, list[int]] = defaultdict(list)
        for number, alert in enumerate(analysis.alerts, 1):
            if not (alert.cells or alert.pairs):
                for gpu in alert.gpus:
                    self._findings_by_gpu[gpu].append(number)

    def __getitem__(self, cell: Cell) -> Square:
        alerts = self._marks.alerts(cell)
        findings = {self._numbers[id(alert)] for alert in alerts}
        findings.update(self._findings_by_gpu.get(cell.src, ()), self._findings_by_gpu.get(cell.dst, ()))
        pair, estimate = (cell.src, cell.dst), self._analysis.estimates.get(cell)
        # A direction that keeps failing is left out of the later tests.
        given_up = self._failed_pairs.get(pair) if alerts and alerts[0].fails else None
        expectation = self._analysis.expectations.get(cell, Expectation())
        if lost_links := pair in self._healthy and cell.route is Route.NATIVE:
            expectation = replace(
                expectation, siblings_gb_per_s=healthy_rate(self._analysis, cell, self._healthy[pair])
            )
        return Square(
            cell=cell,
            estimate=estimate,
            failure=None if estimate else self._failed_cells.get(cell, given_up),
            expectation=expectation,
            lost_links=lost_links,
            of_nominal=share_of_nominal(self._analysis, cell),
            severity=alerts[0].severity if alerts else None,
            findings=tuple(sorted(findings)),
        )
