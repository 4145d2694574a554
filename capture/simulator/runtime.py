"""A strict model of the CUDA and HIP runtimes, with a virtual clock and symbolic buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import inf

from linkprobe.capture.runtime.interface import Buffer, Comparison, DeviceError, Event, Lane, Stream
from linkprobe.capture.runtime.pattern import WORD_BYTES, Pattern
from linkprobe.capture.simulator import costs
from linkprobe.capture.simulator.collectives import Exchange, SimulatedNccl
from linkprobe.capture.simulator.faults import FaultKind
from linkprobe.capture.simulator.memory import Allocation, Contents
from linkprobe.capture.simulator.node import SimulatedNode
from linkprobe.capture.simulator.noise import Noise
from linkprobe.capture.simulator.resources import Resources
from linkprobe.capture.simulator.routes import Router
from linkprobe.capture.simulator.timeline import Pace, WorkQueue
from linkprobe.schemas.vocabulary import Engine, Operation

_NOTHING_COMPARED = Comparison(0, 0, None)

# Where in a copy the `corrupt` fault strikes: past the start and short of the end, where spot checks look.
_CORRUPT_SHARE = 0.618

# A queue's last copy: its arguments with the count of changes, then what they led to. Most copies repeat the
# one before. Unless there was a wait, other work or a change of peer access between the two, the second
# passes the same checks and moves the same bytes, so only its time is left to add.
_Repeat = tuple[tuple[Buffer, Buffer, bool, Engine, int], Allocation, Allocation, Pace]


class SimulatedRuntime(Resources):
    """A `Runtime`. Buffers change as work is queued, which is safe because a race raises."""

    def __init__(self, node: SimulatedNode, seed: int) -> None:
        super().__init__(node)
        node.cool_down()
        self._unloaded_since = 0.0
        self._noise = Noise(node, seed)
        self._router = Router(node, self._noise)
        self._contents = Contents()
        self._last_pattern: Pattern | None = None
        self._repeats: dict[WorkQueue, _Repeat] = {}
        self._tallies: dict[Stream, Comparison] = {}
        self._chase_slots: dict[Stream, int] = {}

    def record(self, event: Event, stream: Stream) -> None:
        queue = self._queue(stream)
        if event.device != queue.device or event not in self._marks:
            self._mark(event)
            raise DeviceError("invalid resource handle: the event and the stream are on different devices")
        self._marks[event] = self._timeline.record(queue)

    def wait(self, stream: Stream, event: Event) -> None:
        queue, mark = self._queue(stream), self._mark(event)
        if mark is not None:  # waiting for an event that was never recorded does nothing
            self._changes += 1
            self._timeline.wait(queue, mark)

    def elapsed_seconds(self, start: Event, end: Event) -> float:
        self._enter(costs.CALL_SECONDS)
        first, last = self._mark(start), self._mark(end)
        if first is None or last is None:
            raise DeviceError("invalid resource handle: an event that was never recorded")
        if start.device != end.device:
            raise DeviceError("invalid resource handle: the events are on different devices")
        if first.ticket > first.queue.synchronized or last.ticket > last.queue.synchronized:
            raise DeviceError("device not ready: nothing has waited for the event")
        tick = self._tick_seconds
        return (last.at_seconds // tick - first.at_seconds // tick) * tick

    def copy(self, dst: Buffer, src: Buffer, stream: Stream, times: int = 1) -> None:
        self._copy(dst, src, self._queue(stream), times, Engine.DMA)

    def kernel_copy(self, dst: Buffer, src: Buffer, stream: Stream, times: int = 1) -> None:
        queue = self._queue(stream)
        self._require_reach(queue, src)
        self._require_reach(queue, dst)
        self._copy(dst, src, queue, times, Engine.KERNEL)

    def fill(self, buffer: Buffer, pattern: Pattern, stream: Stream, times: int = 1) -> None:
        queue = self._queue(stream)
        self._refill(pattern)
        self._run_local(buffer, Operation.WRITE, queue, times)
        self._contents.fill(buffer, pattern)

    def compare(self, buffer: Buffer, pattern: Pattern, stream: Stream, times: int = 1) -> None:
        queue = self._queue(stream)
        self._run_local(buffer, Operation.READ, queue, times)
        self._tally(stream, self._contents.compare(buffer, pattern), times)

    def _tally(self, stream: Stream, found: Comparison, times: int) -> None:
        repeated = Comparison(times * found.checked_bytes, times * found.wrong_bytes, found.first_offset)
        self._tallies[stream] = Comparison.total([self._tallies.get(stream, _NOTHING_COMPARED), repeated])

    def take_comparison(self, stream: Stream) -> Comparison:
        self._read_back(stream)
        return self._tallies.pop(stream, _NOTHING_COMPARED)

    def keep_busy(
        self, lanes: Sequence[Lane], heated: Sequence[Stream], seconds: float, meanwhile: Callable[[], None]
    ) -> list[int]:
        """The copies are far too many to play. Each lane is counted from its rate beside the others."""
        queues = [self._queue(lane.stream) for lane in lanes]
        legs = list(map(self._legs, lanes))
        mishaps = {pace.mishap for own in legs for pace in own}
        if FaultKind.ERROR in mishaps:
            self._fail("unspecified launch failure")
        if FaultKind.HANG in mishaps:
            self._hang()
        warmth, copying = self._node.warmth, {gpu for own in legs for gpu in own[0].way.gpus}
        warmth.spend(self.now() - self._unloaded_since)
        warmth.spend(seconds, copying, {self._gpu(stream.device) for stream in heated})
        self._router.begin_visit()
        stretches = self._timeline.stretches_of(tuple(pace.way for own in legs for pace in own))
        counts = []
        for lane, own in zip(lanes, legs, strict=True):
            copying_seconds = max(
                self._router.round_factor(pace)
                * (pace.latency_seconds + pace.moving_seconds * stretches[pace.way])
                for pace in own
            )
            comparing = self._router.local(lane.stream.device, Operation.READ, lane.targets[0].size)
            counts.append(max(1, int(seconds / (copying_seconds + comparing.moving_seconds))))
            self._land(lane, own[-1], counts[-1])
        self._timeline.occupy(queues, seconds)
        self._unloaded_since = self.now()
        meanwhile()
        return counts

    def _legs(self, lane: Lane) -> list[Pace]:
        stops = [lane.sources[0], *(lane.relay.slots[:1] if lane.relay else ()), lane.targets[0]]
        return [self._pace_of(dst, src, lane.stream.device, Engine.DMA) for src, dst in pairwise(stops)]

    def _land(self, lane: Lane, pace: Pace, copies: int) -> None:
        target = lane.targets[0]
        self._changes += 1
        if pace.mishap is not FaultKind.NO_OP:
            self._contents.copy(target, lane.sources[0])
        self._tally(lane.stream, self._contents.compare(target, lane.pattern), copies)
        share = 1 if pace.mishap is FaultKind.CORRUPT else pace.corrupt_share
        if share and (spoilt := self._noise.strikes(share, copies)):
            self._tally(lane.stream, Comparison(0, 1, int(target.size * _CORRUPT_SHARE)), spoilt)

    def chase(self, table: Buffer, hops: int, stream: Stream) -> None:
        queue = self._queue(stream)
        allocation, slots = self._memory.find(table), table.size // WORD_BYTES
        if slots.bit_count() != 1 or hops < 1:
            raise DeviceError("invalid argument: a chase needs a hop, and a power of two of slots")
        self._require_reach(queue, table)
        self._changes += 1
        queue.ticket += 1
        allocation.access(table, False, queue)
        self._run(queue, self._router.chase(allocation, queue.device), hops, calls=1)
        pattern = self._contents.pattern_of(table) or Pattern(0, 0)  # anything else reads as zeros
        # A hop is affine, so a chase from any slot is the chase from slot 0 plus what became of that slot.
        carried = self._chase_slots.get(stream, 0) * pow(pattern.step, hops, slots)
        self._chase_slots[stream] = (pattern.chase_end(slots, hops) + carried) % slots

    def take_chase_slot(self, stream: Stream) -> int:
        self._read_back(stream)
        return self._chase_slots.pop(stream, 0)

    def close_gate(self, stream: Stream, limit_seconds: float) -> None:
        self._timeline.close_gate(self._queue(stream), limit_seconds)

    def open_gate(self) -> None:
        self._enter()
        self._timeline.open_gate()

    def gate_expired(self) -> bool:
        self._enter()
        expired, self._timeline.gate_expired = self._timeline.gate_expired, False
        return expired

    def host_fill(self, buffer: Buffer, pattern: Pattern) -> None:
        self._touch_with_cpu(buffer, True, costs.CPU_FILL_SECONDS_PER_BYTE)
        self._refill(pattern)
        self._contents.fill(buffer, pattern)

    def host_compare(self, buffer: Buffer, pattern: Pattern) -> Comparison:
        self._touch_with_cpu(buffer, False, costs.CPU_COMPARE_SECONDS_PER_BYTE)
        return self._contents.compare(buffer, pattern)

    def host_write(self, buffer: Buffer, word: int, threads: int) -> float:
        seconds = self._time_cpu(buffer, True, threads)
        self._contents.fill(buffer, Pattern(word, 0))
        return seconds

    def host_read(self, buffer: Buffer, threads: int) -> tuple[float, int]:
        return self._time_cpu(buffer, False, threads), self._contents.checksum(buffer)

    def open_collectives(self) -> SimulatedNccl:
        self._enter(costs.LOAD_NCCL_SECONDS)
        return SimulatedNccl(self._node, self)

    def meet_ranks(self, seconds: float) -> None:
        if seconds == inf:
            self._hang()
        self._enter(seconds)

    def exchange(self, dst: Buffer, src: Buffer, stream: Stream, times: int, exchange: Exchange) -> None:
        """A collective, as far as this rank sees it."""
        queue = self._queue(stream)
        self._changes += 1
        queue.ticket += 1
        self._memory.find(src).access(src, False, queue)
        self._memory.find(dst).access(dst, True, queue)
        pace = self._router.along(exchange.way, max(src.size, dst.size))
        if sent := self._contents.pattern_of(src):
            results = exchange.results(sent)
            for part, pattern in zip(dst.split(len(results)), results, strict=True):
                self._contents.fill(part, pattern)
        if exchange.mishap is FaultKind.HANG:
            self._timeline.run(queue, pace, 1, inf, calls=1)
            return
        self._run(queue, pace, times, times)
        if exchange.mishap is FaultKind.ERROR:
            self._pending_error = "unspecified launch failure"
        elif exchange.mishap:
            self._contents.spoil(dst.address + int(dst.size * _CORRUPT_SHARE), 1)

    def _copy(self, dst: Buffer, src: Buffer, queue: WorkQueue, times: int, engine: Engine) -> None:
        arguments = dst, src, times > 0, engine, self._changes
        repeat = self._repeats.get(queue)
        if repeat and repeat[0] == arguments:
            _, target, source, pace = repeat
            queue.ticket += 1
            source.access_again(src, False, queue)
            target.access_again(dst, True, queue)
            self._run(queue, pace, times, times)
            return
        target, source = self._memory.find(dst), self._memory.find(src)
        if dst.size != src.size or times < 1 or (dst.device is None and src.device is None):
            raise DeviceError("invalid argument: a copy needs a count, equal sizes, and one end on a device")
        pace = self._pace_of(dst, src, queue.device, engine)
        queue.ticket += 1
        source.access(src, False, queue)
        target.access(dst, True, queue)
        if pace.mishap is None and not pace.corrupt_share:
            self._contents.copy(dst, src)
            self._run(queue, pace, times, times)
            self._repeats[queue] = arguments, target, source, pace
        else:
            self._changes += 1
            self._copy_with_mishap(dst, src, queue, pace, times)
        if pace.blocks:
            self._finish([queue])

    def _pace_of(self, dst: Buffer, src: Buffer, device: int, engine: Engine) -> Pace:
        enabled = (device, dst.device if src.device == device else src.device) in self._enabled
        target, source = self._memory.find(dst), self._memory.find(src)
        return self._router.copy(target, source, src.size, device, engine, enabled)

    def _copy_with_mishap(self, dst: Buffer, src: Buffer, queue: WorkQueue, pace: Pace, times: int) -> None:
        if pace.mishap is FaultKind.HANG:
            self._timeline.run(queue, pace, 1, inf, calls=1)
            return
        # A copy that moves nothing still takes its usual time, so only the check of its bytes can tell.
        self._run(queue, pace, times, times)
        if pace.mishap is FaultKind.ERROR:
            self._pending_error = "unspecified launch failure"
        elif pace.mishap is not FaultKind.NO_OP:
            self._contents.copy(dst, src)
            if pace.mishap or self._noise.strikes(pace.corrupt_share, 1):  # of the last copy, which stays
                self._contents.spoil(dst.address + int(dst.size * _CORRUPT_SHARE), min(1, dst.size))

    def _run_local(self, buffer: Buffer, operation: Operation, queue: WorkQueue, times: int) -> None:
        allocation = self._memory.find(buffer)
        if buffer.device != queue.device or times < 1:
            raise DeviceError("invalid argument: the kernel needs a count, and memory of its own device")
        self._changes += 1
        queue.ticket += 1
        allocation.access(buffer, operation is Operation.WRITE, queue)
        self._run(queue, self._router.local(queue.device, operation, buffer.size), times, calls=1)

    def _run(self, queue: WorkQueue, pace: Pace, times: int, calls: int) -> None:
        if queue.iteration_factor is None:
            queue.iteration_factor = self._noise.of_iteration(pace.spread, pace.beside_job)
        self._timeline.run(
            queue, pace, times, queue.iteration_factor * self._router.round_factor(pace), calls
        )

    def begin_round(self, number: int, rounds: int) -> None:
        self._router.round = number, rounds

    def _refill(self, pattern: Pattern) -> None:
        """A visit begins by filling its buffers with something new. Timed fills repeat one pattern."""
        if pattern != self._last_pattern:
            self._last_pattern = pattern
            self._router.begin_visit()

    def _require_reach(self, queue: WorkQueue, buffer: Buffer) -> None:
        if buffer.device not in (None, queue.device) and (queue.device, buffer.device) not in self._enabled:
            self._fail("an illegal memory access was encountered: a kernel lacks peer access")

    def _read_back(self, stream: Stream) -> None:
        self._finish([self._queue(stream)])
        self._timeline.now_seconds += costs.READ_BACK_SECONDS

    def _touch_with_cpu(self, buffer: Buffer, writes: bool, seconds_per_byte: float = 0) -> int:
        """Returns the buffer's NUMA node."""
        self._enter(costs.CPU_START_SECONDS + buffer.size * seconds_per_byte)
        allocation = self._memory.find(buffer)
        if allocation.numa_node is None:
            raise DeviceError("invalid argument: the CPU cannot reach device memory")
        allocation.access(buffer, writes, None)
        return allocation.numa_node

    def _time_cpu(self, buffer: Buffer, writes: bool, threads: int) -> float:
        numa_node = self._touch_with_cpu(buffer, writes)
        if threads < 1:
            raise DeviceError("invalid argument: the CPU needs a thread")
        pace = self._router.cpu(numa_node, threads, buffer.size)
        factor = self._router.round_factor(pace) * self._noise.of_iteration(pace.spread, beside_job=False)
        self._timeline.now_seconds += factor * pace.moving_seconds
        return factor * pace.moving_seconds
