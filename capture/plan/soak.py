"""What each round of a soak copies, and how long it lasts."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby, permutations

from linkprobe.capture.plan.steps import Pair
from linkprobe.capture.plan.suites import (
    LOAD_BYTES,
    MAX_UNSWITCHED_GROUP,
    Machine,
    Scope,
    host_cell,
    room_for_each,
)
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.units import MIB
from linkprobe.schemas.vocabulary import Initiator, Load, Suite

# A soak's copies are larger where there is room, since one thread has to queue them all.
SOAK_BYTES = 256 * MIB
# In host memory, for each GPU.
HOST_SLOTS = 2

_AIMED_ROUNDS = 60
_SHORTEST_ROUND_SECONDS, _LONGEST_ROUND_SECONDS = 5.0, 60.0
_FIRST_ROUND_SECONDS = 1.0


@dataclass(frozen=True)
class SoakPlan:
    seconds: float
    heat: bool
    # One of these, in turn, runs together for most of a round. There is one, unless access is limited.
    loads: tuple[tuple[Cell, ...], ...]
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


def places_on_a_gpu(gpus: int) -> int:
    """It has a place for each peer's copies and two for the host's, and sends two patterns to each."""
    return gpus + 3


def plan_soak(scope: Scope, machine: Machine, seconds: float, heat: bool) -> SoakPlan:
    peers = list(permutations(machine.gpus, 2)) if Suite.PEER in scope.suites else []
    hosts = [(machine.nearest_host(gpu), gpu) for gpu in machine.gpus] if Suite.HOST in scope.suites else []
    ways = [way for host, gpu in hosts for way in ((host, gpu), (gpu, host))]
    linked = [pair for pair in peers if machine.has_mutual_access(*pair)]

    size = min(SOAK_BYTES, room_for_each(machine.device_bytes, places_on_a_gpu(len(machine.gpus))))
    nodes = [host for host, _ in hosts]
    host_size = min(
        size, room_for_each(machine.host_bytes, HOST_SLOTS * max(map(nodes.count, nodes), default=1))
    )
    return SoakPlan(
        seconds,
        heat,
        loads=tuple(
            (
                *(Cell(*pair, initiator=Initiator.DST, load=Load.SOAK, bytes=size) for pair in turn),
                *(host_cell(*way, host_size, Load.SOAK) for way in ways),
            )
            for turn in _in_turns(machine, linked)
        ),
        alone=(
            *(Cell(*pair, bytes=min(LOAD_BYTES, machine.device_bytes)) for pair in peers),
            *(host_cell(*way, min(LOAD_BYTES, machine.host_bytes)) for way in ways),
        ),
    )


def _in_turns(machine: Machine, pairs: list[Pair]) -> list[list[Pair]]:
    """Each pair in one turn, and no GPU with more peers in a turn than may have access at once."""
    most = len(machine.gpus) if machine.allows_all_access else MAX_UNSWITCHED_GROUP - 1
    partners = {gpu: [dst for src, dst in pairs if src == gpu] for gpu in machine.gpus}
    if all(len(own) <= most for own in partners.values()):
        return [pairs]

    def turn(pair: Pair) -> int:
        """By their distance round a ring, at which each GPU has two peers."""
        apart = abs(machine.gpus.index(pair[0]) - machine.gpus.index(pair[1]))
        return (min(apart, len(machine.gpus) - apart) - 1) // (most // 2)

    return [list(own) for _, own in groupby(sorted(pairs, key=turn), turn)]
