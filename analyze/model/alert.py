"""Alerts, the verdict that follows from them, and its exit code."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from linkprobe.analyze.model.coverage import TIMED_AREAS, Area, Coverage
from linkprobe.analyze.model.parts import WHOLE_MACHINE, Pair, Part
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.vocabulary import Word

AnyAlert = TypeVar("AnyAlert", bound="Alert")


class Verdict(Word):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


class Severity(Word):
    CRITICAL = "critical"
    WARNING = "warning"
    NOTE = "note"


@dataclass(frozen=True, kw_only=True)
class Alert:
    """A finding as it is reported."""

    rule: str
    severity: Severity
    # One short line that names the part: a heading, or a reason for draining the node.
    summary: str
    # The evidence, in full.
    message: str
    part: Part = WHOLE_MACHINE
    # Only the GPUs that are blamed.
    gpus: tuple[str, ...] = ()
    # The directions in which it shows.
    pairs: tuple[Pair, ...] = ()
    # The measurements that show it.
    cells: tuple[Cell, ...] = ()
    # Main measurements that it does not list, and that are just like one that it lists at another size.
    like_cells: tuple[Cell, ...] = ()
    # The timing that the message quotes.
    example: Cell | None = None
    # At most three, the likeliest first.
    causes: tuple[str, ...] = ()
    # The first command to run.
    next: str | None = None
    # Variables that keep a job from harm until it is mended, as they are typed before a command.
    workaround: str | None = None
    # The hosts that it is about. Empty where only one machine is in question.
    hosts: tuple[str, ...] = ()
    # In a fleet, the path of the capture that shows it; None for a missing node, or an alert about many.
    capture: str | None = None
    # A note on a fault that is not proved, which keeps the verdict from being a pass.
    suspected: bool = False

    @property
    def fails(self) -> bool:
        return self.severity is not Severity.NOTE

    def with_like_cells(self) -> Alert:
        """As a matrix marks it, which shows only the main measurements."""
        return replace(self, cells=self.cells + self.like_cells)

    def about(self: AnyAlert, host: str) -> AnyAlert:
        """As it is listed among the alerts of many hosts."""
        return replace(self, summary=f"{host}: {self.summary}", hosts=(host,))

    def summary_under(self, host: str) -> str:
        """Where the host is named already."""
        return self.summary.removeprefix(f"{host}: ")


# The worst first.
SEVERITY_RANK = {Severity.CRITICAL: 0, Severity.WARNING: 1, Severity.NOTE: 2}

_EXIT_CODES = {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.INCONCLUSIVE: 3}


def verdict_of(
    alerts: Iterable[Alert], coverage: Collection[Coverage], *, in_doubt: bool, passive: bool = False
) -> Verdict:
    """A pass needs something judged, and all that was asked for. `fail` outranks `inconclusive`."""
    if _reaches(alerts, Severity.WARNING):
        return Verdict.FAIL
    needed = (Area.MACHINE_STATE,) if passive else TIMED_AREAS
    earned = any(row.judged for row in coverage if row.area in needed) and not any(
        row.blocks for row in coverage
    )
    return Verdict.PASS if earned and not in_doubt else Verdict.INCONCLUSIVE


def exit_code(verdict: Verdict, alerts: Iterable[Alert] = (), fail_on: Severity | None = None) -> int:
    """With `fail_on`, only an alert of that level or worse gives 1, and everything else gives 0."""
    if fail_on is None:
        return _EXIT_CODES[verdict]
    return _EXIT_CODES[Verdict.FAIL if _reaches(alerts, fail_on) else Verdict.PASS]


def _reaches(alerts: Iterable[Alert], level: Severity) -> bool:
    return any(SEVERITY_RANK[alert.severity] <= SEVERITY_RANK[level] for alert in alerts)


def worst_first(alerts: Iterable[Alert]) -> tuple[Alert, ...]:
    return tuple(sorted(alerts, key=lambda alert: SEVERITY_RANK[alert.severity]))
