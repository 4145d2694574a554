"""What each round of a soak copies, and how long it lasts."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import permutations

from linkprobe.capture.plan.steps import ALIGNMENT_BYTES
from linkprobe.capture.plan.suites import (
    LOAD_BYTES,
    SOAK_BYTES,
    Machine,
    Scope,
    all_to_all_groups,
    host_cell,
    power_of_two_within,
)
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.vocabulary import Initiator, Load, Suite

_AIMED_ROUNDS = 60
_SHORTEST_ROUND_SECONDS, _LONGEST_ROUND_SECONDS = 5.0, 60.0
_FIRST_ROUND_SECONDS = 1.0


@dataclass(frozen=True)
class SoakPlan:
    seconds: float
    heat: bool
    # These run together for most of a round.
    loaded: tuple[Cell, ...]
    # Then these run one at a time, so that a fault can be placed.
    alone: tuple[Cell, ...]

    @property
    def round_seconds(self) -> float:
        return min(max(self.seconds / _AIMED_ROUNDS, _SHORTEST_ROUND_SECONDS), _LONGEST_ROUND_SECONDS)

    @property
    def rounds(self) -> int:
        """Roughly."""
        return max(1, round(self.seconds / self.round_seconds))

    def load_seconds(self, place: int, lone_seconds: float, left_seconds: float) -> float:
        """The first rounds are short, to see the links while they are cool. The load gets nine tenths."""
        full = max(self.round_seconds - lone_seconds, 9 * lone_seconds)
        warming = _FIRST_ROUND_SECONDS * 2 ** min(place, 16)
        return max(min(full, warming, left_seconds), _FIRST_ROUND_SECONDS)


def plan_soak(scope: Scope, machine: Machine, seconds: float, heat: bool) -> SoakPlan:
    peers = list(permutations(machine.gpus, 2)) if Suite.PEER in scope.suites else []
    hosts = [(machine.nearest_host(gpu), gpu) for gpu in machine.gpus] if Suite.HOST in scope.suites else []
    ways = [way for host, gpu in hosts for way in ((host, gpu), (gpu, host))]
    linked = [
        pair
        for group in all_to_all_groups(machine)
        for pair in permutations(group, 2)
        if peers and machine.has_mutual_access(*pair)
    ]

    # A GPU has a place for each peer's copies and two for the host's, and sends two patterns to each.
    size = _share(machine.device_bytes, len(machine.gpus) + 3)
    nodes = [host for host, _ in hosts]
    host_size = min(size, _share(machine.host_bytes, 2 * max(map(nodes.count, nodes), default=1)))
    return SoakPlan(
        seconds,
        heat,
        loaded=(
            *(Cell(*pair, initiator=Initiator.DST, load=Load.SOAK, bytes=size) for pair in linked),
            *(host_cell(*way, host_size, Load.SOAK) for way in ways),
        ),
        alone=(
            *(Cell(*pair, bytes=min(LOAD_BYTES, machine.device_bytes)) for pair in peers),
            *(host_cell(*way, min(LOAD_BYTES, machine.host_bytes)) for way in ways),
        ),
    )


def _share(buffer_bytes: int, parts: int) -> int:
    return min(SOAK_BYTES, power_of_two_within(max(buffer_bytes // parts, ALIGNMENT_BYTES)))
