"""What the sweep asks of a device runtime. CuPy provides it on CUDA and ROCm, and so does the simulator.

A `device` is the runtime's own ordinal, which need not be a GPU's number in the capture. Work given to a
stream is only queued; everything else has finished when the call returns.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from linkprobe.capture.runtime.pattern import Pattern
from linkprobe.capture.topology.interface import LogText, TopologySource
from linkprobe.schemas.vocabulary import Collective, Origin


class DeviceError(Exception):
    """A runtime call failed. The error may be sticky, so the process is not used again."""


class Buffer(NamedTuple):
    """A range of device memory, or of pinned host memory where `device` is None."""

    address: int
    size: int
    device: int | None

    def part(self, offset: int, size: int) -> Buffer:
        if offset + size > self.size:
            raise ValueError(f"{size} bytes at {offset} do not fit in a buffer of {self.size}")
        return Buffer(self.address + offset, size, self.device)

    def split(self, count: int) -> list[Buffer]:
        return [self.part(place * self.size // count, self.size // count) for place in range(count)]


class Stream(NamedTuple):
    handle: int
    device: int


class Event(NamedTuple):
    handle: int
    device: int


class Comparison(NamedTuple):
    """A buffer against a pattern. `checked_bytes` is the proof that the comparison ran."""

    checked_bytes: int
    wrong_bytes: int
    first_offset: int | None

    @staticmethod
    def total(parts: Sequence[Comparison]) -> Comparison:
        offsets = [part.first_offset for part in parts if part.first_offset is not None]
        return Comparison(
            sum(part.checked_bytes for part in parts),
            sum(part.wrong_bytes for part in parts),
            min(offsets, default=None),
        )


class Relay(NamedTuple):
    """Takes copies through slots of host memory, in turn. It has an event of each kind for each slot."""

    slots: Sequence[Buffer]
    # Makes the first leg.
    stream: Stream
    loaded: Sequence[Event]
    drained: Sequence[Event]

    def copy(self, runtime: Runtime, dst: Buffer, src: Buffer, stream: Stream, number: int) -> None:
        """Queue both legs of the copy of that number, from 0. `stream` makes the second."""
        turn, slot = divmod(number, len(self.slots))
        held = self.slots[slot].part(0, src.size)
        if turn:
            runtime.wait(self.stream, self.drained[slot])
        runtime.copy(held, src, self.stream)
        runtime.record(self.loaded[slot], self.stream)
        runtime.wait(stream, self.loaded[slot])
        runtime.copy(dst, held, stream)
        runtime.record(self.drained[slot], stream)


class Lane(NamedTuple):
    """Endless copies, each compared where it lands.

    The two sources hold the pattern and its poison. Each target gets them in turns, so that no byte of a
    copy is what was there before.
    """

    pattern: Pattern
    sources: Sequence[Buffer]
    # One, or with a relay one for each slot.
    targets: Sequence[Buffer]
    # Of the targets' device.
    stream: Stream
    relay: Relay | None = None


@dataclass(frozen=True)
class RuntimeInfo:
    version: str
    # Indexed by ordinal, as 0000:1b:00.0. *_VISIBLE_DEVICES may have filtered and reordered them.
    bus_addresses: tuple[str, ...]
    timer_tick_seconds: float
    # CUDA sends a peer copy through the host while peer access is off; HIP copies directly if it can.
    stages_without_peer_access: bool
    cpu_threads: int
    # Whether a GPU can be missing from the list and yet be sound.
    may_hide_gpus: bool = False


@dataclass(frozen=True)
class DeviceInfo:
    free_bytes: int
    memory_limit_gb_per_s: float | None


class CollectiveLibrary(Protocol):
    """NCCL or RCCL, in a process that is one rank of a group. Any call may raise DeviceError."""

    version: str
    # As NAME=VALUE.
    variables: Sequence[str]

    def new_group(self) -> bytes:
        """The name by which the ranks find each other. One of them makes it."""

    def join(self, group: bytes, bus_addresses: Sequence[str], rank: int, device: int) -> None:
        """Returns once every rank has joined. The addresses are those of all the ranks' GPUs."""

    def run(self, collective: Collective, dst: Buffer, src: Buffer, stream: Stream, times: int) -> None:
        """Queue it, on unsigned 64-bit words. The first call of a kind may wait for the other ranks."""

    def leave(self) -> None:
        """Every rank must call it."""

    def log(self) -> str:
        """What it has printed, as under NCCL_DEBUG=INFO."""


class Runtime(Protocol):
    """Any call may raise DeviceError."""

    def info(self) -> RuntimeInfo:
        """Makes no context."""

    def attributes(self, device: int) -> dict[str, str]:
        """By their names in cudaDeviceProp, with maxGridSizeX and so on for its arrays. Makes no context."""

    def now(self) -> float:
        """Seconds on a monotonic clock; the simulator's is virtual."""

    def begin_round(self, number: int, rounds: int) -> None:
        """Hardware ignores this. The simulator has faults that come and go with the rounds."""

    def open_device(self, device: int) -> DeviceInfo:
        """Make the context and run every kernel once, since loading one behind the gate would deadlock."""

    def close(self) -> None:
        """Release what `open_device` and the gate took. The caller has released everything else."""

    def allocate(self, device: int, size: int) -> Buffer: ...

    def allocate_host(self, node: int, size: int) -> tuple[Buffer, int | None]:
        """Pinned memory that every open device can reach, and the NUMA node that it landed on, if known."""

    def free(self, buffer: Buffer) -> None: ...

    def create_stream(self, device: int) -> Stream: ...

    def destroy_stream(self, stream: Stream) -> None: ...

    def create_event(self, device: int) -> Event: ...

    def destroy_event(self, event: Event) -> None: ...

    def record(self, event: Event, stream: Stream) -> None:
        """The event and the stream must share a device."""

    def wait(self, stream: Stream, event: Event) -> None:
        """Hold the stream until the event's latest recording, which may be on another device."""

    def elapsed_seconds(self, start: Event, end: Event) -> float:
        """Between two finished events of one device; negative if `end` came first."""

    def synchronize(self, device: int) -> None: ...

    def can_access_peer(self, device: int, peer: int) -> bool: ...

    def enable_peer_access(self, device: int, peer: int) -> None:
        """One way: `device` may then touch the memory of `peer`."""

    def disable_peer_access(self, device: int, peer: int) -> None: ...

    def copy(self, dst: Buffer, src: Buffer, stream: Stream, times: int = 1) -> None:
        """Queue copies by the DMA engine. A staged one may block the caller."""

    def kernel_copy(self, dst: Buffer, src: Buffer, stream: Stream, times: int = 1) -> None:
        """Queue copies by a kernel on the stream's device, which needs peer access to another's memory."""

    def fill(self, buffer: Buffer, pattern: Pattern, stream: Stream, times: int = 1) -> None:
        """Queue a kernel that writes the pattern to the memory of the stream's own device."""

    def compare(self, buffer: Buffer, pattern: Pattern, stream: Stream, times: int = 1) -> None:
        """Queue a kernel that reads the memory of the stream's own device, and adds to the stream's tally."""

    def take_comparison(self, stream: Stream) -> Comparison:
        """Wait for the stream, then return its tally and reset it."""

    def keep_busy(
        self, lanes: Sequence[Lane], heated: Sequence[Stream], seconds: float, meanwhile: Callable[[], None]
    ) -> list[int]:
        """Feed the lanes for that long, and the `heated` streams with a kernel that only draws power.

        `meanwhile` is called once, near the end and under load. Returns how many copies each lane was given;
        the last few are still queued.
        """

    def chase(self, table: Buffer, hops: int, stream: Stream) -> None:
        """Queue dependent loads, as in `Pattern.chase_end`, going on from the slot that the stream is at."""

    def take_chase_slot(self, stream: Stream) -> int:
        """Wait for the stream, then return the slot that it is at and reset it to 0."""

    def close_gate(self, stream: Stream, limit_seconds: float) -> None:
        """Queue a kernel that spins until `open_gate` or for about `limit_seconds`. There is one gate."""

    def open_gate(self) -> None: ...

    def gate_expired(self) -> bool:
        """Whether a spin gave up since the last call. Ask after synchronising."""

    def host_fill(self, buffer: Buffer, pattern: Pattern) -> None: ...

    def host_compare(self, buffer: Buffer, pattern: Pattern) -> Comparison: ...

    def host_write(self, buffer: Buffer, word: int, threads: int) -> float:
        """Write a word whose bytes are all alike with the CPU, and return the seconds that it took."""

    def host_read(self, buffer: Buffer, threads: int) -> tuple[float, int]:
        """Read with the CPU, and return the seconds that it took and the sum of the words, modulo 2^64."""

    def open_collectives(self) -> CollectiveLibrary:
        """Raises NothingToMeasure where the library is missing. Makes no context."""


class Backend(Protocol):
    """A machine to measure. It is pickled to the measuring process, and opened only there."""

    @property
    def origin(self) -> Origin: ...

    def open_topology(self) -> TopologySource:
        """Raises NothingToMeasure where there is no GPU, or no driver or library to ask."""

    def kernel_log(self, since_seconds: float) -> LogText:
        """The one call that the parent makes itself, so that a driver that hangs cannot keep it back."""

    def open_runtime(self) -> Runtime:
        """Raises NothingToMeasure where CuPy is missing, and DeviceError where the runtime will not start."""
