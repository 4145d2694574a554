"""The 95% t-intervals that every comparison uses, and how uncertain speeds combine.

A speed is a rate, or one over a latency, so that less is always slower. All values are natural logarithms, so
that a ratio is a difference.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from statistics import median
from typing import NamedTuple

# Fewer replicates than this have no spread worth the name, and no majority to stray from.
MIN_REPLICATES = 3

# The standard deviation of a normal distribution over its median absolute deviation.
SD_PER_MAD = 1.4826


@cache
def t_quantile(degrees_of_freedom: int) -> float:
    """How many standard errors a two-sided 95% interval reaches."""
    from scipy.special import stdtrit  # scipy.stats would take a second to import

    return float(stdtrit(degrees_of_freedom, 0.975))


class Speed(NamedTuple):
    log: float
    # Of `log`, from the rounds of one capture, with its degrees of freedom; NaN where there is no interval.
    variance: float = math.nan
    freedom: float = math.nan

    @property
    def reach(self) -> float | None:
        """Half the width of the 95% interval."""
        if math.isnan(self.variance):
            return None
        return t_quantile(round(self.freedom)) * math.sqrt(self.variance)


def mean_speed(speeds: Sequence[Speed]) -> Speed:
    if len(speeds) == 1:
        return speeds[0]
    total = _sum(speeds)
    return Speed(total.log / len(speeds), total.variance / len(speeds) ** 2, total.freedom)


def quotient(after: Speed, before: Speed) -> Speed:
    return _sum([after, Speed(-before.log, before.variance, before.freedom)])


def _sum(speeds: Sequence[Speed]) -> Speed:
    """Independent errors add as variances; the degrees of freedom are Welch and Satterthwaite's."""
    variance = sum(speed.variance for speed in speeds)
    spread = sum(speed.variance**2 / speed.freedom for speed in speeds)
    freedom = variance**2 / spread if spread else sum(speed.freedom for speed in speeds)
    return Speed(math.fsum(speed.log for speed in speeds), variance, freedom)


def reach_of_mean(reaches: Sequence[float]) -> float | None:
    """As `mean_speed`, where only the finished intervals were kept. It errs on the wide side."""
    return math.hypot(*reaches) / len(reaches) if reaches else None


def reach_across(logs: Sequence[float]) -> float | None:
    """Half the 95% interval of the mean, with these as the replicates. Of two, it just spans both."""
    if len(logs) < MIN_REPLICATES:
        return None if len(logs) < 2 else abs(logs[0] - logs[1]) / 2
    return t_quantile(len(logs) - 1) * math.sqrt(_squares(logs) / (len(logs) - 1) / len(logs))


def reach_between(before: Sequence[float], after: Sequence[float]) -> float | None:
    """Half the 95% interval of the difference of two means, with these as the replicates.

    With enough on both sides, each has its own spread (Welch). Otherwise the spread is pooled, so that
    one capture can be set against many.
    """
    freedom = len(before) + len(after) - 2
    if freedom < 1:
        return None
    if min(len(before), len(after)) >= MIN_REPLICATES:
        sides = [Speed(0, _squares(x) / (len(x) - 1) / len(x), len(x) - 1) for x in (before, after)]
        return _sum(sides).reach
    variance = (_squares(before) + _squares(after)) / freedom * (1 / len(before) + 1 / len(after))
    # One degree of freedom gives 13 standard errors: a third capture would then hide what two had shown.
    return t_quantile(max(freedom, MIN_REPLICATES - 1)) * math.sqrt(variance)


def _squares(logs: Sequence[float]) -> float:
    mean = math.fsum(logs) / len(logs)
    return math.fsum((log - mean) ** 2 for log in logs)


def widest(*reaches: float | None) -> float | None:
    return max((reach for reach in reaches if reach is not None), default=None)


def without_strays(logs: Sequence[float], margin: float) -> list[int]:
    """The places of all values but a minority that lies beyond the margin from their median."""
    middle, limit = median(logs), -math.log1p(-margin)
    kept = [place for place, log in enumerate(logs) if abs(log - middle) <= limit]
    return kept if len(logs) >= MIN_REPLICATES and 2 * len(kept) > len(logs) else list(range(len(logs)))
