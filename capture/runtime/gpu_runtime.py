"""The runtime seam on real GPUs, over the raw calls of a `Supplier`."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from linkprobe.capture.runtime import dialects, feeder, numa
from linkprobe.capture.runtime.host_memory import MAX_THREADS, NodeThreads
from linkprobe.capture.runtime.interface import (
    Buffer,
    Comparison,
    DeviceError,
    DeviceInfo,
    Event,
    Lane,
    RuntimeInfo,
    Stream,
)
from linkprobe.capture.runtime.kernel_source import COUNTERS, KERNELS, THREADS, blocks_for, kernel_source
from linkprobe.capture.runtime.nccl import Nccl
from linkprobe.capture.runtime.pattern import WORD_BYTES, WORD_MASK, Pattern
from linkprobe.capture.runtime.supplier import Supplier
from linkprobe.schemas.units import MIB, parse_bus_address

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_NON_BLOCKING_STREAM = 1
_DIRECTION_FROM_ADDRESSES = 4  # cudaMemcpyDefault
_NOT_READY = 600  # on HIP too

# About 5 ms on an H100. Two blocks fill a multiprocessor's arithmetic, and leave room for the comparisons.
_HEAT_LOOPS = 20_000
_HEAT_BLOCKS = 2

# Above this, the gap between launches is lost in the time of the copy.
_REPEAT_IN_KERNEL_BYTES = 32 * MIB

# Words of the pinned mailbox. The rest of it receives a stream's Tally, as in kernels/common.h.
_OPENED, _EXPIRED, _TALLY = 0, 1, 2
_LINE_WORDS = 16
_TALLY_WORDS = (1 + COUNTERS) * _LINE_WORDS
_WRONG, _INVERTED_FIRST, _CHASE_SLOT = range(3)


def _checked(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A supplier checks every status, and raises a RuntimeError for a bad one."""

    @wraps(call)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return call(*arguments, **keywords)
        except RuntimeError as error:
            raise DeviceError(f"{error} (in {call.__name__})") from None

    return checked


@dataclass(frozen=True)
class _OpenDevice:
    kernels: dict[str, Any]
    multiprocessors: int
    clock_hertz: int


class GpuRuntime:
    @_checked
    def __init__(self, supplier: Supplier) -> None:
        self._supplier = supplier
        self._api = supplier.api
        self._dialect = dialects.HIP if self._api.is_hip else dialects.CUDA
        self._count = self._api.getDeviceCount()
        self._threads = min(numa.cpus_in_smallest_node(), MAX_THREADS)
        self._devices: dict[int, _OpenDevice] = {}
        self._tallies: dict[Stream, int] = {}
        self._node_threads: dict[Buffer, NodeThreads] = {}
        self._mailbox_address = 0
        self._ticket = 1

    @_checked
    def info(self) -> RuntimeInfo:
        addresses = [self._api.deviceGetPCIBusId(device) for device in range(self._count)]
        return RuntimeInfo(
            version=self._dialect.version(self._api),
            bus_addresses=tuple(parse_bus_address(address) or address for address in addresses),
            timer_tick_seconds=self._dialect.timer_tick_seconds,
            stages_without_peer_access=self._dialect.stages_without_peer_access,
            cpu_threads=self._threads,
            may_hide_gpus=self._dialect.may_hide_gpus(),
        )

    @_checked
    def attributes(self, device: int) -> dict[str, str]:
        return self._dialect.attributes(self._api, device)

    def now(self) -> float:
        return time.monotonic()

    def begin_round(self, number: int, rounds: int) -> None:
        pass

    @_checked
    def open_device(self, device: int) -> DeviceInfo:
        attributes = self.attributes(device)
        self._api.setDevice(device)
        if not self._mailbox_address:
            words = _TALLY + _TALLY_WORDS
            self._mailbox_address = self._api.hostAlloc(words * WORD_BYTES, dialects.PORTABLE_AND_MAPPED)
            self._mailbox = (ctypes.c_uint64 * words).from_address(self._mailbox_address)
            self._mailbox[:] = [0] * words
        kernels = self._supplier.load(kernel_source(), KERNELS, attributes.get("gcnArchName", ""))
        hertz = self._dialect.gate_hertz(self._api, device, attributes)
        self._devices[device] = _OpenDevice(kernels, int(attributes["multiProcessorCount"]), hertz)
        self._run_every_kernel(device)
        return DeviceInfo(self._api.memGetInfo()[0], self._dialect.memory_limit_gb_per_s(attributes))

    def _run_every_kernel(self, device: int) -> None:
        """Also the runtime's own, which small local copies use."""
        stream, scratch, pattern = self.create_stream(device), self.allocate(device, 64), Pattern(1, 1)
        try:
            source, target = scratch.part(0, 32), scratch.part(32, 32)
            self.close_gate(stream, 0)
            self.fill(source, pattern, stream)
            self.kernel_copy(target, source, stream)
            self._launch("repeat_copy", stream, (target.address, source.address, source.size, 1), source.size)
            self.copy(target, source, stream)
            self.compare(target, pattern, stream)
            self.chase(source, 1, stream)
            self.heat(stream, loops=0)
            self._take_tally(stream)
            self.gate_expired()
        finally:
            self.free(scratch)
            self.destroy_stream(stream)

    @_checked
    def close(self) -> None:
        self._devices.clear()
        if self._mailbox_address:
            address, self._mailbox_address = self._mailbox_address, 0
            self._api.freeHost(address)

    @_checked
    def allocate(self, device: int, size: int) -> Buffer:
        self._api.setDevice(device)
        return Buffer(self._api.malloc(size), size, device)

    @_checked
    def allocate_host(self, node: int, size: int) -> tuple[Buffer, int | None]:
        # Whichever device is current gets a context, and that must not be one that a job holds.
        # HIP, where it follows no policy, takes memory from that device's node.
        near = (gpu for gpu in self._devices if numa.node_of_gpu(self._api.deviceGetPCIBusId(gpu)) == node)
        self._api.setDevice(next(near, next(iter(self._devices))))
        with numa.allocating_on(node, size) as by_policy:
            buffer = Buffer(self._api.hostAlloc(size, self._dialect.pinned_flags(by_policy)), size, None)
        landed = numa.node_of(buffer.address, size)
        self._node_threads[buffer] = NodeThreads(node if landed is None else landed, self._threads)
        return buffer, landed

    @_checked
    def free(self, buffer: Buffer) -> None:
        if buffer.device is None:
            self._node_threads.pop(buffer).close()
            self._api.freeHost(buffer.address)
        else:
            self._api.setDevice(buffer.device)
            self._api.free(buffer.address)

    @_checked
    def create_stream(self, device: int) -> Stream:
        self._api.setDevice(device)
        stream = Stream(self._api.streamCreateWithFlags(_NON_BLOCKING_STREAM), device)
        self._tallies[stream] = self._api.malloc(_TALLY_WORDS * WORD_BYTES)
        self._api.memsetAsync(self._tallies[stream], 0, _TALLY_WORDS * WORD_BYTES, stream.handle)
        return stream

    @_checked
    def destroy_stream(self, stream: Stream) -> None:
        self._api.setDevice(stream.device)
        self._api.free(self._tallies.pop(stream))
        self._api.streamDestroy(stream.handle)

    @_checked
    def create_event(self, device: int) -> Event:
        self._api.setDevice(device)
        return Event(self._api.eventCreate(), device)

    @_checked
    def destroy_event(self, event: Event) -> None:
        self._api.setDevice(event.device)
        self._api.eventDestroy(event.handle)

    @_checked
    def record(self, event: Event, stream: Stream) -> None:
        self._api.setDevice(stream.device)
        self._api.eventRecord(event.handle, stream.handle)

    @_checked
    def wait(self, stream: Stream, event: Event) -> None:
        self._api.setDevice(stream.device)
        self._api.streamWaitEvent(stream.handle, event.handle)

    def is_pending(self, event: Event) -> bool:
        """Any other error is sticky, and the next call raises it."""
        return bool(self._api.eventQuery(event.handle) == _NOT_READY)

    @_checked
    def elapsed_seconds(self, start: Event, end: Event) -> float:
        self._api.setDevice(start.device)
        return float(self._api.eventElapsedTime(start.handle, end.handle)) / 1000

    @_checked
    def synchronize(self, device: int) -> None:
        self._api.setDevice(device)
        self._api.deviceSynchronize()

    @_checked
    def can_access_peer(self, device: int, peer: int) -> bool:
        return bool(self._api.deviceCanAccessPeer(device, peer))

    @_checked
    def enable_peer_access(self, device: int, peer: int) -> None:
        self._api.setDevice(device)
        self._api.deviceEnablePeerAccess(peer)

    @_checked
    def disable_peer_access(self, device: int, peer: int) -> None:
        self._api.setDevice(device)
        self._api.deviceDisablePeerAccess(peer)

    @_checked
    def copy(self, dst: Buffer, src: Buffer, stream: Stream, times: int = 1) -> None:
        self._api.setDevice(stream.device)
        between_gpus = None not in (dst.device, src.device) and dst.device != src.device
        for _ in range(times):
            if between_gpus:
                self._api.memcpyPeerAsync(
                    dst.address, dst.device, src.address, src.device, src.size, stream.handle
                )
            else:
                self._api.memcpyAsync(
                    dst.address, src.address, src.size, _DIRECTION_FROM_ADDRESSES, stream.handle
                )

    @_checked
    def kernel_copy(self, dst: Buffer, src: Buffer, stream: Stream, times: int = 1) -> None:
        words = (dst.address, src.address, src.size)
        if dst.device == src.device:
            self._launch("copy", stream, words, src.size, times)
        elif src.size <= _REPEAT_IN_KERNEL_BYTES and self._dialect.has_uncached_loads:
            self._launch("repeat_copy", stream, (*words, times), src.size)
        else:
            for _ in range(times):  # within one launch, a repeat could come from the cache
                self._launch("copy", stream, words, src.size)

    @_checked
    def fill(self, buffer: Buffer, pattern: Pattern, stream: Stream, times: int = 1) -> None:
        self._launch("fill", stream, (buffer.address, buffer.size, *pattern), buffer.size, times)

    @_checked
    def compare(self, buffer: Buffer, pattern: Pattern, stream: Stream, times: int = 1) -> None:
        tally = self._tallies[stream]
        self._launch("compare", stream, (buffer.address, buffer.size, *pattern, tally), buffer.size, times)

    @_checked
    def take_comparison(self, stream: Stream) -> Comparison:
        tally = self._take_tally(stream)
        first_offset = ~tally[_INVERTED_FIRST] & WORD_MASK if tally[_WRONG] else None
        return Comparison(sum(tally[_LINE_WORDS::_LINE_WORDS]), tally[_WRONG], first_offset)

    def keep_busy(
        self, lanes: Sequence[Lane], heated: Sequence[Stream], seconds: float, meanwhile: Callable[[], None]
    ) -> list[int]:
        return feeder.keep_busy(self, lanes, heated, seconds, meanwhile)

    @_checked
    def heat(self, stream: Stream, loops: int = _HEAT_LOOPS) -> None:
        self._api.setDevice(stream.device)
        device, words = self._devices[stream.device], (loops, self._tallies[stream])
        grid = _HEAT_BLOCKS * device.multiprocessors, 1
        self._supplier.launch(device.kernels["heat"], grid, THREADS, words, stream.handle)

    @_checked
    def chase(self, table: Buffer, hops: int, stream: Stream) -> None:
        tally = self._tallies[stream]
        self._launch("chase", stream, (table.address, table.size // WORD_BYTES, hops, tally))

    @_checked
    def take_chase_slot(self, stream: Stream) -> int:
        return self._take_tally(stream)[_CHASE_SLOT]

    @_checked
    def close_gate(self, stream: Stream, limit_seconds: float) -> None:
        cycles = int(limit_seconds * self._devices[stream.device].clock_hertz)
        opened, expired = (self._mailbox_address + word * WORD_BYTES for word in (_OPENED, _EXPIRED))
        self._launch("gate", stream, (opened, self._ticket, cycles, expired))

    def open_gate(self) -> None:
        self._mailbox[_OPENED] = self._ticket
        self._ticket += 1

    def gate_expired(self) -> bool:
        expired, self._mailbox[_EXPIRED] = bool(self._mailbox[_EXPIRED]), 0
        return expired

    def host_fill(self, buffer: Buffer, pattern: Pattern) -> None:
        self._threads_of(buffer).fill(buffer, pattern)

    def host_compare(self, buffer: Buffer, pattern: Pattern) -> Comparison:
        return self._threads_of(buffer).compare(buffer, pattern)

    def host_write(self, buffer: Buffer, word: int, threads: int) -> float:
        return self._threads_of(buffer).write(buffer, word, threads)

    def host_read(self, buffer: Buffer, threads: int) -> tuple[float, int]:
        return self._threads_of(buffer).read(buffer, threads)

    def open_collectives(self) -> Nccl:
        return Nccl(self._supplier)

    def _threads_of(self, part: Buffer) -> NodeThreads:
        return next(
            threads
            for whole, threads in self._node_threads.items()
            if 0 <= part.address - whole.address < whole.size
        )

    def _launch(
        self, name: str, stream: Stream, words: tuple[int, ...], size: int | None = None, passes: int = 1
    ) -> None:
        """Cover `size` bytes, or run one thread if it is None. Every argument is a 64-bit word.

        The passes are rows of one grid, since the GPU would idle between launches.
        """
        self._api.setDevice(stream.device)
        kernel = self._devices[stream.device].kernels[name]
        blocks, threads = (1, 1) if size is None else (blocks_for(name, size), THREADS)
        self._supplier.launch(kernel, (blocks, passes), threads, words, stream.handle)

    def _take_tally(self, stream: Stream) -> list[int]:
        tally, size = self._tallies[stream], _TALLY_WORDS * WORD_BYTES
        mailbox = self._mailbox_address + _TALLY * WORD_BYTES
        ctypes.memset(mailbox, 0, size)
        self._api.setDevice(stream.device)
        self._api.memcpyAsync(mailbox, tally, size, _DIRECTION_FROM_ADDRESSES, stream.handle)
        self._api.memsetAsync(tally, 0, size, stream.handle)
        self._api.streamSynchronize(stream.handle)
        return list(self._mailbox[_TALLY:])
