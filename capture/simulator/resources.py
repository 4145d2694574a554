"""A simulated process's hold on its devices: contexts, memory, streams, events and peer access."""

from __future__ import annotations

import threading
from itertools import count
from typing import NoReturn

from linkprobe.capture.runtime.dialects import CUDA, HIP
from linkprobe.capture.runtime.interface import Buffer, DeviceError, DeviceInfo, Event, RuntimeInfo, Stream
from linkprobe.capture.simulator import costs
from linkprobe.capture.simulator.attributes import gpu_attributes
from linkprobe.capture.simulator.faults import FaultKind
from linkprobe.capture.simulator.memory import Memory
from linkprobe.capture.simulator.node import SimulatedNode
from linkprobe.capture.simulator.timeline import Mark, Timeline, WorkQueue
from linkprobe.schemas.units import GIB
from linkprobe.schemas.vocabulary import Vendor

_VERSIONS = {Vendor.NVIDIA: "CUDA 12.9", Vendor.AMD: "HIP 7.0"}
_DIALECTS = {Vendor.NVIDIA: CUDA, Vendor.AMD: HIP}
_MAX_PEERS_WITHOUT_SWITCH = 8  # CUDA's limit

# Assumed.
_CPU_THREADS = 32
_HOST_BYTES = 256 * GIB
_CONTEXT_SHARE, _DESKTOP_SHARE, _JOB_SHARE = 0.01, 0.04, 0.7  # of a GPU's memory


class Resources:
    """The calls of a `Runtime` that take and release things. `SimulatedRuntime` adds those that do work."""

    def __init__(self, node: SimulatedNode) -> None:
        self._node = node
        self._spec = node.spec
        self._tick_seconds = _DIALECTS[node.spec.vendor].timer_tick_seconds
        self._timeline = Timeline()
        self._timeline.now_seconds += costs.IMPORT_SECONDS
        self._memory = Memory()
        self._handles = count(1)
        self._compiled = False
        self._queues_of: dict[int, list[WorkQueue]] = {}  # by open device
        self._queues: dict[Stream, WorkQueue] = {}
        self._marks: dict[Event, Mark | None] = {}
        self._enabled: set[tuple[int, int]] = set()
        # Counts the calls after which a copy may differ from the same one before them: see `_Repeat`.
        self._changes = 0
        self._failure: BaseException | None = None
        self._pending_error: str | None = None  # queued work fails, which shows when the host next waits

    def now(self) -> float:
        """The one call that still answers once the process is broken."""
        return self._timeline.now_seconds

    def info(self) -> RuntimeInfo:
        self._enter()
        spec = self._spec
        return RuntimeInfo(
            version=_VERSIONS[spec.vendor],
            bus_addresses=tuple(self._node.places[gpu].bus_address for gpu in spec.runtime_order),
            timer_tick_seconds=self._tick_seconds,
            stages_without_peer_access=_DIALECTS[spec.vendor].stages_without_peer_access,
            cpu_threads=_CPU_THREADS,
        )

    def attributes(self, device: int) -> dict[str, str]:
        self._enter()
        self._gpu(device)
        return gpu_attributes(self._spec)

    def open_device(self, device: int) -> DeviceInfo:
        self._enter()
        free_bytes = self._capacity_bytes(device) - self._memory.used_bytes[device]
        if device not in self._queues_of:
            self._enter(costs.CONTEXT_SECONDS + costs.LOAD_KERNELS_SECONDS)
            self._enter(0 if self._compiled else costs.COMPILE_SECONDS)
            self._compiled = True
            self._queues_of[device] = []
        return DeviceInfo(free_bytes, float(self._spec.card.memory_gb_per_s))

    def close(self) -> None:
        self._enter(costs.CLOSE_CONTEXT_SECONDS * len(self._queues_of))
        self._queues_of.clear()
        self._queues.clear()
        self._marks.clear()

    def allocate(self, device: int, size: int) -> Buffer:
        self._enter(costs.ALLOCATE_SECONDS)
        self._require_open(device)
        return self._memory.allocate(size, self._capacity_bytes(device), device)

    def allocate_host(self, node: int, size: int) -> tuple[Buffer, int | None]:
        self._enter()
        if not self._queues_of:
            raise DeviceError("no device is open, and pinning memory would make a context on device 0")
        if node not in self._spec.numa_nodes:
            raise DeviceError(f"invalid argument: there is no NUMA node {node}")
        buffer = self._memory.allocate(size, _HOST_BYTES, None, node)
        self._enter(size * costs.PIN_SECONDS_PER_BYTE)
        return buffer, node

    def free(self, buffer: Buffer) -> None:
        """Waits for every device first, as the real call does."""
        unpinning = buffer.size * costs.UNPIN_SECONDS_PER_BYTE if buffer.device is None else 0
        self._enter(costs.FREE_SECONDS + unpinning)
        self._finish([queue for queues in self._queues_of.values() for queue in queues])
        self._memory.free(buffer)

    def create_stream(self, device: int) -> Stream:
        self._enter(costs.CREATE_SECONDS)
        stream, queue = Stream(next(self._handles), device), WorkQueue(device)
        self._require_open(device).append(queue)
        self._queues[stream] = queue
        return stream

    def destroy_stream(self, stream: Stream) -> None:
        """Work that it still has goes on, and its device waits for it."""
        self._enter(costs.CREATE_SECONDS)
        queue = self._queue(stream)
        if queue.synchronized == queue.ticket:
            self._queues_of[stream.device].remove(queue)
        del self._queues[stream]

    def create_event(self, device: int) -> Event:
        self._enter(costs.CREATE_SECONDS)
        self._require_open(device)
        event = Event(next(self._handles), device)
        self._marks[event] = None
        return event

    def destroy_event(self, event: Event) -> None:
        self._enter(costs.CREATE_SECONDS)
        self._mark(event)
        del self._marks[event]

    def synchronize(self, device: int) -> None:
        self._enter()
        self._finish([queue for queue in self._require_open(device) if queue.synchronized < queue.ticket])

    def can_access_peer(self, device: int, peer: int) -> bool:
        self._enter(costs.CALL_SECONDS)
        pair = self._gpu(device), self._gpu(peer)
        return device != peer and self._node.wiring.peer_access(*pair)

    def enable_peer_access(self, device: int, peer: int) -> None:
        if not self.can_access_peer(device, peer):
            raise DeviceError("peer access is not supported between these two devices")
        self._require_open(device)
        self._require_open(peer)
        if (device, peer) in self._enabled:
            raise DeviceError("peer access is already enabled")
        if self._too_many_peers(device, peer):
            raise DeviceError("peer mapping resources exhausted: at most eight peers without a switch")
        self._enter(costs.ENABLE_PEER_SECONDS)
        self._changes += 1
        self._enabled.add((device, peer))

    def disable_peer_access(self, device: int, peer: int) -> None:
        self._enter(costs.DISABLE_PEER_SECONDS)
        if (device, peer) not in self._enabled:
            raise DeviceError("peer access has not been enabled")
        self._changes += 1
        self._enabled.remove((device, peer))

    def _too_many_peers(self, device: int, peer: int) -> bool:
        fabric = self._spec.fabric
        limited = self._spec.vendor is Vendor.NVIDIA and not (fabric and fabric.switch_links)
        if not limited or len(self._enabled) < _MAX_PEERS_WITHOUT_SWITCH:
            return False
        connections = {frozenset(pair) for pair in (*self._enabled, (device, peer))}
        return any(
            sum(end in pair for pair in connections) > _MAX_PEERS_WITHOUT_SWITCH for end in (device, peer)
        )

    def _enter(self, seconds: float = 0) -> None:
        """Every call begins here, or in `_queue`."""
        if self._failure:
            raise self._failure
        self._timeline.now_seconds += seconds

    def _fail(self, message: str) -> NoReturn:
        """Raise now, and from every later call."""
        self._failure = DeviceError(message)
        raise self._failure

    def _hang(self) -> None:
        """Never returns, like the real call."""
        threading.Event().wait()

    def _finish(self, queues: list[WorkQueue]) -> None:
        self._changes += 1
        ended = self._timeline.finish(queues)
        if self._pending_error:
            self._fail(self._pending_error)
        if not ended:
            self._hang()

    def _gpu(self, device: int) -> int:
        if not 0 <= device < len(self._spec.gpus):
            raise DeviceError(f"invalid device ordinal {device}")
        return self._spec.runtime_order[device]

    def _capacity_bytes(self, device: int) -> int:
        gpu = self._gpu(device)
        taken = _CONTEXT_SHARE + _DESKTOP_SHARE * self._spec.gpus[gpu].desktop
        taken += _JOB_SHARE * self._node.has(FaultKind.BUSY, gpu)
        return int(self._spec.memory_bytes * (1 - taken))

    def _require_open(self, device: int) -> list[WorkQueue]:
        if device not in self._queues_of:
            raise DeviceError(f"device {device} is not open")
        return self._queues_of[device]

    def _queue(self, stream: Stream) -> WorkQueue:
        if self._failure:
            raise self._failure
        try:
            return self._queues[stream]
        except KeyError:
            raise DeviceError("invalid resource handle: a stream that was destroyed, or never made") from None

    def _mark(self, event: Event) -> Mark | None:
        try:
            return self._marks[event]
        except KeyError:
            raise DeviceError("invalid resource handle: an event that was destroyed, or never made") from None
