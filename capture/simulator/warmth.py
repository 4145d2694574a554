"""How warm a simulated node's GPUs are, and what they draw. But for the power, the figures are assumed."""

from __future__ import annotations

from collections.abc import Collection
from math import exp

_IDLE_CELSIUS, _COPYING_CELSIUS, _HEATED_CELSIUS, _BADLY_COOLED_CELSIUS = 35.0, 48.0, 70.0, 90.0
_SETTLING_SECONDS = 40.0
# What a badly cooled GPU reaches after a minute of load.
_HOT_CELSIUS = 78.0

# Shares of the power limit, as on an H200.
_IDLE_SHARE, _COPYING_SHARE, _HEATED_SHARE = 0.11, 0.2, 0.99


class Warmth:
    """Only a soak's load warms a GPU."""

    def __init__(self, count: int, badly_cooled: Collection[int]) -> None:
        self._badly_cooled = badly_cooled
        self.celsius = [_IDLE_CELSIUS] * count
        self.power_shares = [_IDLE_SHARE] * count

    def spend(self, seconds: float, copying: Collection[int] = (), heated: Collection[int] = ()) -> None:
        for gpu, celsius in enumerate(self.celsius):
            goal, share = (
                (_COPYING_CELSIUS, _COPYING_SHARE) if gpu in copying else (_IDLE_CELSIUS, _IDLE_SHARE)
            )
            if gpu in heated:
                goal, share = _HEATED_CELSIUS, _HEATED_SHARE
            if gpu in copying and gpu in self._badly_cooled:
                goal = _BADLY_COOLED_CELSIUS
            self.celsius[gpu] = goal + (celsius - goal) * exp(-seconds / _SETTLING_SECONDS)
            self.power_shares[gpu] = share

    def is_hot(self, gpu: int) -> bool:
        return self.celsius[gpu] >= _HOT_CELSIUS

    def is_capped(self, gpu: int) -> bool:
        return self.power_shares[gpu] == _HEATED_SHARE
