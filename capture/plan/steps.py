"""The shape of a plan: rounds of visits, each of steps, each repeated enough to be timed well."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from linkprobe.schemas.least import MIN_ROUNDS
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.units import MIB
from linkprobe.schemas.vocabulary import Engine, Initiator, Load, Operation, Route, is_gpu

Pair = tuple[str, str]

# Buffers are cut into parts on page boundaries, which also suits the kernels' 16-byte accesses.
ALIGNMENT_BYTES = 4096

# An event costs about a microsecond, so an iteration times enough copies to make that nothing. A full
# queue would block the caller behind the gate, so there are never many.
_ITERATION_SECONDS = 1e-3
_MEMORY_ITERATION_SECONDS = 3e-3  # a kernel's start and end take several microseconds
_MAX_COPIES = 16
_MAX_LOADED_COPIES = 2

# The median of three sheds one outlier; more would add nothing, since rounds differ more than iterations.
_ITERATIONS = 3
_SLOW_COPY_SECONDS = 0.15  # one of these is long enough to average out a stall by itself
_CHASE_HOPS = 512

# This much wakes a link. The fill has just touched both buffers, so a longer warm-up would add only time.
_WARM_UP_BYTES = MIB

# Assumed until a copy has been timed.
COPY_OVERHEAD_SECONDS = 2e-6


def pair_of(cell: Cell) -> Pair:
    return cell.src, cell.dst


def joins_gpus(cell: Cell) -> bool:
    return cell.src != cell.dst and is_gpu(cell.src) and is_gpu(cell.dst)


def touches_host(cell: Cell) -> bool:
    return not (is_gpu(cell.src) and is_gpu(cell.dst))


def initiator_of(cell: Cell) -> str:
    """The end that does the work."""
    return cell.dst if cell.initiator is Initiator.DST else cell.src


@dataclass(frozen=True)
class Step:
    """Cells that run at the same time; usually one."""

    cells: tuple[Cell, ...]
    # Otherwise it is in every second round.
    every_round: bool = False


# Steps on the same pairs, made one after another.
Visit = Sequence[Step]


@dataclass(frozen=True)
class Plan:
    rounds: int
    # The staged controls, which need peer access off. Each full round has one of each, but they are made
    # early in the first round and after the last, so that access is enabled only once.
    controls: tuple[Visit, ...]
    alone: tuple[Visit, ...]
    # They follow the others in each round, so that a broken pair is found on its own first.
    loaded: tuple[Visit, ...]

    def is_full(self, round_number: int) -> bool:
        """Whether the round has every step: each second one does, and at least three, for an interval."""
        if not any(step.every_round for visit in self.alone for step in visit):
            return True
        every_second = range(0, self.rounds, 2)
        return round_number in every_second or round_number // 2 < MIN_ROUNDS - len(every_second)

    def visits(self, full: bool) -> tuple[list[Visit], list[Visit]]:
        """Those made alone, and those under load."""
        return _kept(self.alone, full), _kept(self.loaded, full)

    def first_visits(self) -> tuple[list[Visit], ...]:
        """Host links are mixed with the controls, which on a very slow machine could use up a budget."""
        alone, loaded = self.visits(full=True)
        peers = [visit for visit in alone if joins_gpus(visit[0].cells[0])]
        others = [visit for visit in alone if not joins_gpus(visit[0].cells[0])]
        return [*self.controls, *others], peers, loaded


def _kept(visits: Sequence[Visit], full: bool) -> list[Visit]:
    thinned = ([step for step in visit if full or step.every_round] for visit in visits)
    return [visit for visit in thinned if visit]


class Repeats(NamedTuple):
    """`iterations` timings, each of `copies` copies, passes or hops."""

    iterations: int
    copies: int
    # The untimed copies that come first. A fraction is one copy of that much of the buffer.
    warm_up: float = 1


def repeats_for(cell: Cell, copy_seconds: float) -> Repeats:
    if cell.operation is Operation.LATENCY:
        count = _CHASE_HOPS if cell.engine is Engine.KERNEL else _MAX_COPIES
        # A GPU maps the whole of a chase's table with one page, and the host with hundreds.
        return Repeats(_ITERATIONS, count, count if touches_host(cell) else _MAX_COPIES)
    if cell.engine is Engine.CPU:
        return Repeats(1 if cell.threads == 1 else _ITERATIONS, 1)  # one thread takes a tenth of a second
    if cell.src == cell.dst:
        return Repeats(_ITERATIONS, max(1, min(_MAX_COPIES, int(_MEMORY_ITERATION_SECONDS / copy_seconds))))
    most = _MAX_COPIES if cell.load is Load.ALONE else _MAX_LOADED_COPIES
    if cell.route is Route.STAGED:
        most = 1
    copies = max(1, min(most, int(_ITERATION_SECONDS / copy_seconds)))
    # Under load the warm-up is a whole iteration, whose end shows whether a transfer waited for another.
    warm_up = min(copies, _WARM_UP_BYTES / (cell.bytes or 1)) if cell.load is Load.ALONE else copies
    return Repeats(1 if copy_seconds > _SLOW_COPY_SECONDS else _ITERATIONS, copies, warm_up)


def single_copy(cell: Cell) -> Repeats:
    """Only a step's last copy is verified, and in a soak each one must be."""
    return Repeats(1, 1, min(1, _WARM_UP_BYTES / (cell.bytes or 1)))


def passes_of(repeats: Repeats, transfers: int) -> float:
    """With the warm-up, and under load the copies that trail the timed ones."""
    return repeats.warm_up + repeats.copies * repeats.iterations * (2 if transfers > 1 else 1)
