"""How simulated timings scatter. The table is fixed: it is never tuned to suit a rule."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate, takewhile
from math import exp
from random import Random
from statistics import NormalDist
from typing import NamedTuple

from linkprobe.capture.simulator.node import SimulatedNode
from linkprobe.schemas.units import MIB


class Spread(NamedTuple):
    """Standard deviations of the logarithm of a time."""

    name: str
    iteration: float
    round: float
    run: float
    pair: float
    gpu: float


# The last row follows repeated runs on an H100; the others are assumed from published matrices.
NVLINK = Spread("nvlink", 0.005, 0.003, 0.003, 0.005, 0.003)  # and device memory
XGMI = Spread("xgmi", 0.005, 0.005, 0.003, 0.012, 0.005)
PCIE = Spread("pcie", 0.02, 0.025, 0.015, 0.02, 0.01)  # and the host, and anything up to SMALL_BYTES
SMALL_BYTES = MIB

# This share of iterations takes twice as long.
STALL_CHANCE = 0.01

# Assumed: another job on the GPU slows half of the iterations, each by up to this factor.
_JOB_CHANCE = 0.5
_JOB_SLOWDOWN = 2.0

# From this count up, chance changes it too little to matter.
_MANY = 100


class Noise:
    """Gives factors on a time. Lasting ones follow from the host's name, the rest from the seed too."""

    def __init__(self, node: SimulatedNode, seed: int) -> None:
        self._node = node
        self._seed = seed
        self._random = Random(node.identity(f"draws {seed}"))

    def of_link(self, spread: Spread, link: str, gpus: tuple[int, ...]) -> float:
        """What one direction of a link keeps for a whole run: its own effects, and those of its GPUs."""
        return exp(
            spread.pair * self._normal(f"{spread.name} {link}")
            + spread.run * self._normal(f"{spread.name} {link} run {self._seed}")
            + spread.gpu * sum(self._normal(f"{spread.name} gpu{gpu}") for gpu in gpus)
        )

    def of_round(self, spread: Spread) -> float:
        return exp(self._random.gauss(0, spread.round))

    def bad_rounds(self, link: str, share: float, rounds: int) -> list[int]:
        chance = Random(self._node.identity(f"bad rounds of {link} {self._seed}"))
        return chance.sample(range(rounds), max(1, round(share * rounds)))

    def strikes(self, share: float, count: int) -> int:
        """How many of `count` things something strikes that strikes that share of them."""
        if share * count > _MANY:
            return round(share * count)
        return sum(1 for _ in takewhile(lambda at: at < count, accumulate(self._gaps(share))))

    def _gaps(self, share: float) -> Iterator[float]:
        while True:
            yield self._random.expovariate(share)

    def of_iteration(self, spread: Spread, beside_job: bool) -> float:
        random = self._random
        factor = exp(random.gauss(0, spread.iteration))
        if random.random() < STALL_CHANCE:
            factor *= 2
        if beside_job and random.random() < _JOB_CHANCE:
            factor *= random.uniform(1, _JOB_SLOWDOWN)
        return factor

    def _normal(self, part: str) -> float:
        quantile = int.from_bytes(self._node.identity(part)[:6], "little") + 0.5
        return NormalDist().inv_cdf(quantile / 2**48)
