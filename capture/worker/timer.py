"""Runs one step: fill, poison, synchronise, warm up, time, synchronise, verify."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from linkprobe.capture.plan.steps import Repeats, joins_gpus, pair_of
from linkprobe.capture.runtime.interface import Event, RuntimeInfo
from linkprobe.capture.runtime.pattern import WORD_BYTES, Pattern
from linkprobe.capture.worker.protocol import Reply, Request, Timing, Verification
from linkprobe.capture.worker.resources import Resources
from linkprobe.capture.worker.transfers import Transfer, judged, make_transfer
from linkprobe.schemas.tables import Cell, State
from linkprobe.schemas.vocabulary import Engine, Fact, Operation, Outcome, Phase, Route, is_gpu, pair_id

# Queueing a transfer takes well under a millisecond. The rest allows for a busy host.
_GATE_SECONDS = 0.05
_GATE_SECONDS_PER_TRANSFER = 0.002

# A warm-up that ends this many of the transfer's own iterations after the start has waited for another.
_WAITED_ITERATIONS = 3


def _pattern(cell: Cell, salt: str) -> Pattern:
    return Pattern.unique_to(" ".join([salt, *map(str, vars(cell).values())]))


class StepTimer:
    def __init__(
        self,
        resources: Resources,
        info: RuntimeInfo,
        staging_hosts: Mapping[str, str],
        sense: Callable[[str], list[State]],
    ) -> None:
        self._resources, self._runtime, self._info = resources, resources.runtime, info
        self._staging_hosts = {} if info.stages_without_peer_access else staging_hosts
        self._sense = sense

    def run(self, request: Request) -> Reply:
        self._resources.begin_step()
        cells, repeats, salt = request.cells, request.repeats, request.salt
        if cells[0].engine is Engine.CPU:
            return self._run_on_cpu(cells[0], request)
        state = self._set_peer_access(cells)
        transfers = [
            make_transfer(self._resources, cell, _pattern(cell, salt), self._staging_hosts.get(cell.src))
            for cell in cells
        ]
        for transfer in transfers:
            transfer.prepare(request.cpu_fills)
        gpus = dict.fromkeys(end for cell in cells for end in pair_of(cell) if is_gpu(end))
        events = EventTimer(self._resources, transfers, repeats, self._info.timer_tick_seconds)
        self._resources.synchronize(gpus)

        gated = request.gated and not any(map(self._may_block, cells))
        began = events.queue(gated)
        if request.sense:
            self._sense(request.sense)  # throttling shows as a counter's rise between two readings
            state += self._sense(request.sense)
        self._resources.synchronize(gpus)
        # A copy that blocks its caller may be the very fault, so it is timed all the same.
        expired = gated and self._runtime.gate_expired()
        if expired:
            began = events.queue(gated=False)
            self._resources.synchronize(gpus)

        timings = list(map(Timing, events.read(), [transfer.verify() for transfer in transfers]))
        age_seconds = self._runtime.now() - began
        misfilled = tuple(transfer.misfill for transfer in transfers if transfer.misfill)
        return Reply(timings, gated and not expired, expired, age_seconds, tuple(state), misfilled)

    def _set_peer_access(self, cells: Sequence[Cell]) -> list[State]:
        if cells[0].route is Route.STAGED:
            self._resources.disable_access(pair_of(cells[0]))
            return []
        seconds = self._resources.enable_access(pair_of(cell) for cell in cells if joins_gpus(cell))
        if seconds is None or len(cells) > 1:
            return []
        return [State(pair_id(*pair_of(cells[0])), Phase.LOAD, Fact.PEER_ENABLE_SECONDS, seconds)]

    def _may_block(self, cell: Cell) -> bool:
        """True of the staged control, and of a pair that is staged for want of peer access."""
        has_access = self._resources.has_access(cell.src, cell.dst)
        return joins_gpus(cell) and cell.engine is Engine.DMA and not has_access

    def _run_on_cpu(self, cell: Cell, request: Request) -> Reply:
        """One pass by all threads comes first: it wakes them, and gives a read something to find."""
        runtime, size, threads = self._runtime, cell.bytes or 0, cell.threads or 1
        buffer, everyone = self._resources.source(cell.src, size), self._info.cpu_threads
        pattern = _pattern(cell, request.salt).of_one_byte()
        iterations, writes = range(request.repeats.iterations), cell.operation is Operation.WRITE
        runtime.host_write(buffer, (pattern.poison() if writes else pattern).first, everyone)
        began = runtime.now()
        if writes:
            seconds = [runtime.host_write(buffer, pattern.first, threads) for _ in iterations]
            verification = judged(runtime.host_compare(buffer, pattern), size)
        else:
            readings = [runtime.host_read(buffer, threads) for _ in iterations]
            seconds = [elapsed for elapsed, _ in readings]
            verification = Verification(Outcome.OK)
            if any(total != pattern.checksum(size // WORD_BYTES) for _, total in readings):
                verification = Verification(Outcome.MISMATCH, detail="the sum of the words read was wrong")
        return Reply([Timing(seconds, verification)], False, False, runtime.now() - began)


class EventTimer:
    """Queues transfers between events, behind the gate, and reads their times."""

    def __init__(
        self, resources: Resources, transfers: Sequence[Transfer], repeats: Repeats, tick_seconds: float
    ) -> None:
        self._runtime, self._transfers = resources.runtime, transfers
        self._repeats, self._tick_seconds = repeats, tick_seconds
        # For each transfer, the end of its warm-up and of each iteration.
        self._marks = [resources.events(transfer.gpu, repeats.iterations + 1) for transfer in transfers]
        # Under load, also its very start and end.
        self._bounds = [resources.events(transfer.gpu, 2) for transfer in transfers if len(transfers) > 1]

    def queue(self, gated: bool) -> float:
        """Returns when the work began. Transfers are queued in turns, so that they overlap even ungated."""
        runtime, transfers, (iterations, copies, warm_up) = self._runtime, self._transfers, self._repeats
        gate_seconds = _GATE_SECONDS + _GATE_SECONDS_PER_TRANSFER * len(transfers)
        began = runtime.now()
        try:
            for transfer in transfers if gated else ():
                runtime.close_gate(transfer.stream, gate_seconds)
            for transfer, (start, _) in zip(transfers, self._bounds, strict=False):
                runtime.record(start, transfer.stream)
            for turn in range(iterations + 1):
                for transfer, marks in zip(transfers, self._marks, strict=True):
                    transfer.queue(copies if turn else warm_up)
                    runtime.record(marks[turn], transfer.stream)
            # Under load, a fast transfer must keep going while a slow one is still being timed.
            for transfer, (_, end) in zip(transfers, self._bounds, strict=False):
                transfer.queue(copies * iterations)
                runtime.record(end, transfer.stream)
        finally:
            if gated:
                began = runtime.now()
                runtime.open_gate()
        return began

    def read(self) -> list[list[float]]:
        """For each transfer and iteration, the time of one copy. Every device has been synchronised."""
        spans = [[self._elapsed(*span) for span in pairwise(marks)] for marks in self._marks]
        by_gpu = defaultdict(list)
        for place, _ in enumerate(self._bounds):
            by_gpu[self._transfers[place].gpu].append(place)
        for places in by_gpu.values():
            if len(places) > 1:
                self._charge_for_turns(places, spans)
        return [[span / self._repeats.copies for span in transfer] for transfer in spans]

    def _charge_for_turns(self, places: list[int], spans: list[list[float]]) -> None:
        """Streams that share a DMA engine or a queue may run one after another, each at its lone rate.

        Those rates would add up to more than was ever moved, so each transfer then gets the time of them all.
        """
        starts, iterations = [self._bounds[at][0] for at in places], self._repeats.iterations
        start = min(starts, key=lambda event: self._runtime.elapsed_seconds(starts[0], event))
        if any(
            self._elapsed(start, self._marks[at][0]) > _WAITED_ITERATIONS * max(spans[at]) for at in places
        ):
            whole = max(self._elapsed(start, self._bounds[at][1]) for at in places)
            for at in places:
                spans[at] = [whole / (1 + 2 * iterations)]

    def _elapsed(self, start: Event, end: Event) -> float:
        """A copy that moved nothing can take less than a tick, which is recorded as one."""
        return max(self._runtime.elapsed_seconds(start, end), self._tick_seconds)
