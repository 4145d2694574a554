"""What a rule reports: a hit on a figure, what it held to a yardstick, or why it could not run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from linkprobe.analyze.blame.advice import Advice, advice_on_import
from linkprobe.analyze.blame.rule import Hit, Rule
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.coverage import Yardstick
from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.method import is_large
from linkprobe.analyze.model.parts import Part
from linkprobe.analyze.model.wording import (
    direction,
    format_seconds,
    interval_clause,
    rate_text,
    sized_method_name,
)
from linkprobe.analyze.node.siblings import Figure
from linkprobe.analyze.policy.margins import Tolerance
from linkprobe.analyze.stats.estimate import Estimate
from linkprobe.analyze.stats.shortfall import SETTLED, Shortfall, shortfall

# A link that keeps less than this share of its rate is as good as lost.
_CRITICAL_SHARE = 0.25
# A copy takes 1.5 to 2.5 us to start on an H100. These leave room for slower machines, and for Python's time.
_START_SECONDS = 8e-6
_UNGATED_START_SECONDS = 30e-6


def rate_of(figure: Figure, rate: float | None = None) -> str:
    """The figure's rate, or another in its terms: "397 GB/s", or "2.31 us" for a latency."""
    rate = rate or figure.rate
    return rate_text(rate) if figure.estimate.gb_per_s else format_seconds(1 / rate)


def reading(figure: Figure) -> str:
    """Such as "gpu0 -> gpu1 runs at 198 GB/s (DMA push, 256 MiB; 95% interval 197 to 199)"."""
    detail = sized_method_name(figure.cell) + interval_clause(figure.estimate)
    verb = "runs at" if figure.estimate.gb_per_s else "takes"
    return f"{direction(figure.connection.pair)} {verb} {rate_of(figure)} ({detail})"


@dataclass(frozen=True)
class Gap:
    """Why a rule could not run."""

    reason: str
    # False where the machine has nothing that the rule is about.
    applies: bool = True
    # True where it did run on the rest of the capture.
    partial: bool = False


@dataclass(frozen=True)
class Held:
    """Figures that a rule held against a yardstick, so that a gross fault would have failed them."""

    figures: Sequence[Figure]
    yardstick: Yardstick


@dataclass(frozen=True)
class Demand:
    """One requirement of the policy, and all that came of checking it."""

    # As in the policy, below `expect`.
    key: str
    required: str
    # None if the capture does not show it.
    measured: str | None
    reports: Sequence[Hit | Gap | Held]
    # It is not met, though another requirement's hit stands for that.
    unmet: bool = False
    # It is of each GPU, and some were left out.
    partial: bool = False

    def of_each_gpu(self, machine: Machine) -> Demand:
        seen, count = len({gpu.card or gpu.id for gpu in machine.gpus}), len(machine.cards)
        extent = f" (only {seen} of {count} GPUs)"
        return (
            replace(self, measured=self.measured and self.measured + extent, partial=True)
            if seen < count
            else self
        )


Observation = Hit | Gap | Held | Demand


def tally(values: Iterable[object]) -> str | None:
    """What several GPUs or links have, such as "x16 on 7, x8 on 1". None if nothing is known."""
    counts = Counter("not known" if value is None else str(value) for value in values)
    if counts.keys() <= {"not known"}:
        return None
    return (
        ", ".join(f"{value} on {count}" for value, count in counts.most_common())
        if len(counts) > 1
        else min(counts)
    )


def behind(
    rule: Rule,
    figure: Figure,
    expected: float,
    whose: str,
    tolerance: Tolerance,
    *,
    part: Part | None = None,
    advice: Advice | None = None,
    limit_of: float | None = None,
) -> Iterator[Hit]:
    """A hit if the figure falls short of `expected`, which `whose` names, as in "its siblings'".

    The margins apply to `limit_of` instead, where that is the better guide to a healthy figure.
    """
    base, share = limit_of or expected, figure.rate / expected
    if figure.rate >= base * (1 - tolerance.least) or not (grade := graded(figure.estimate, base, tolerance)):
        return
    severity, certainty = grade
    timed = figure.estimate.gb_per_s is None
    comparison = f"{1 / share:.1f} times" if timed else f"{share:.0%} of"
    against = f"{comparison} {whose} {rate_of(figure, expected)}"
    hit = hit_on(figure, rule, severity, f"{rate_of(figure)}, {against}", f"{reading(figure)}, {against}.")
    if figure.estimate.printed and not (timed or advice or rule.advice or part):
        advice = advice_on_import(figure.medium, expected)
    yield replace(hit, comparison=against, share=share, certainty=certainty, part=part, advice=advice)


def graded(estimate: Estimate, level: float, tolerance: Tolerance) -> tuple[Severity, Shortfall] | None:
    """How badly and how surely a figure falls short of a level; None if it is not worth a word."""
    if tolerance.fail is not None and (certainty := shortfall(estimate, level * (1 - tolerance.fail))):
        return Severity.CRITICAL if estimate.rate / level < _CRITICAL_SHARE else Severity.WARNING, certainty
    certainty = shortfall(estimate, level * (1 - tolerance.note))
    return (Severity.NOTE, certainty) if certainty and certainty.settled else None


def hit_on(
    figure: Figure,
    rule: Rule,
    severity: Severity,
    brief: str,
    detail: str,
    *,
    share: float = 1.0,
    certainty: Shortfall = SETTLED,
    advice: Advice | None = None,
) -> Hit:
    return Hit(
        rule=rule,
        severity=severity,
        brief=brief,
        detail=detail,
        pair=figure.connection.pair,
        medium=figure.medium,
        cell=figure.cell,
        rate=figure.rate,
        share=share,
        certainty=certainty,
        advice=advice,
    )


def at_its_size(figure: Figure, gb_per_s: float) -> float:
    """The least that a link of that rate gives in the figure's test, where starting a copy takes time too."""
    size = figure.cell.bytes
    if size is None or is_large(figure.cell):
        return gb_per_s
    return size / 1e9 / (start_seconds(figure) + size / 1e9 / gb_per_s)


def start_seconds(figure: Figure) -> float:
    return _START_SECONDS if figure.estimate.gated else _UNGATED_START_SECONDS
