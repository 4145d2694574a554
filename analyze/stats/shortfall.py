"""Decides whether a figure clears a margin: clearly, not at all, or perhaps."""

from __future__ import annotations

from dataclasses import dataclass
from math import log, sqrt

from linkprobe.analyze.stats.estimate import Estimate
from linkprobe.analyze.stats.interval import t_quantile
from linkprobe.schemas.least import MIN_ROUNDS
from linkprobe.schemas.vocabulary import Word

# What stands in for the interval below three rounds: four times the spread between PCIe rounds.
_REACH_WITHOUT_INTERVAL = 1.10

# About one timing in a hundred takes twice as long, so one or two timings cannot show less than that.
_FEWEST_TIMINGS = 3
_STRAY_TIMING = 2.0

# The multiples of the rounds measured that are worth suggesting.
_MORE_ROUNDS = (1.5, 2, 3, 4, 6, 8)


@dataclass(frozen=True)
class Shortfall:
    """Settled if the whole interval lies below the limit; otherwise only the estimate does."""

    settled: bool
    # How many times the rounds would settle it; None if it is settled, or too close to the limit.
    rounds_factor: float | None = None


SETTLED = Shortfall(True)


def shortfall(estimate: Estimate, limit: float) -> Shortfall | None:
    """None if the figure is not below the limit."""
    if estimate.rate >= limit:
        return None
    if estimate.printed:
        return SETTLED  # an import has one printed figure, and gets wide margins instead
    if estimate.log_error is None:
        if highest_rate(estimate) < limit:
            return SETTLED
        suspect = highest_rate(estimate) / _REACH_WITHOUT_INTERVAL < limit
        return Shortfall(False, MIN_ROUNDS / estimate.rounds) if suspect else None

    gap, error = log(limit / estimate.rate), estimate.log_error
    if t_quantile(estimate.rounds - 1) * error < gap:
        return SETTLED
    if clean_rate(estimate) >= limit:
        return None  # a stray round dragged the mean down; a slow link is slow in more than that
    enough = (
        factor
        for factor in _MORE_ROUNDS
        if t_quantile(int(estimate.rounds * factor) - 1) * error / sqrt(factor) < gap
    )
    return Shortfall(False, next(enough, None))


def clean_rate(estimate: Estimate) -> float:
    """The rate with stray slow timings left out; for an import, the printed one."""
    return estimate.rate * (estimate.seconds or 1) / (estimate.clean_seconds or estimate.seconds or 1)


def highest_rate(estimate: Estimate) -> float:
    """The top of the figure's interval, or what stands in for it."""
    if estimate.printed:
        return estimate.rate
    if estimate.log_error is not None:
        return estimate.rate * (estimate.seconds or 1) / (estimate.seconds_low or 1)
    strays = _STRAY_TIMING if (estimate.iterations or 0) < _FEWEST_TIMINGS else 1
    return clean_rate(estimate) * _REACH_WITHOUT_INTERVAL * strays


class Change(Word):
    SLOWER = "slower"  # the whole interval lies beyond the margin
    FASTER = "faster"
    SAME = "same"  # the whole interval lies within the margin
    UNDECIDED = "undecided"  # it lies across the margin, or there is none


@dataclass(frozen=True)
class Ratio:
    """The speed after over the speed before, with its 95% interval: below 1 is slower, for a latency too."""

    # GB/s, or seconds for a latency. For several links or nodes, their geometric mean.
    before: float
    after: float
    ratio: float
    low: float | None
    high: float | None
    # The share of the speed that must be lost, by the whole interval, for `slower`.
    margin: float
    change: Change


def change_of(shift: float, reach: float, margin: float) -> Change:
    """From the logarithm of a speed ratio, and half the width of its interval."""
    limit = -log(1 - margin)
    if abs(shift) - reach > limit:
        return Change.SLOWER if shift < 0 else Change.FASTER
    return Change.SAME if abs(shift) + reach <= limit else Change.UNDECIDED
