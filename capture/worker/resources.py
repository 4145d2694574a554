"""The buffers, streams, events and peer access that the worker holds, and their release on every path."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from linkprobe.capture.plan.steps import ALIGNMENT_BYTES, Pair
from linkprobe.capture.runtime.interface import Buffer, DeviceError, DeviceInfo, Event, Runtime, Stream
from linkprobe.schemas.vocabulary import host_id


class Resources:
    """Buffers are allocated once. Streams, events and parts of buffers are lent for one step."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.ordinals: dict[str, int] = {}
        self._sources: dict[str, Buffer] = {}
        self._targets: dict[str, Buffer] = {}
        self._streams: dict[str, list[Stream]] = defaultdict(list)
        self._events: dict[str, list[Event]] = defaultdict(list)
        self._lent: dict[object, int] = defaultdict(int)
        self._enabled: list[Pair] = []
        self._releases: list[Callable[[], None]] = [runtime.close]

    def open(self, gpu: str, ordinal: int) -> DeviceInfo:
        info = self.runtime.open_device(ordinal)
        self.ordinals[gpu] = ordinal
        return info

    def allocate(self, gpu: str, size: int) -> None:
        for buffers in (self._sources, self._targets):
            buffers[gpu] = self.runtime.allocate(self.ordinals[gpu], size)
            self._releases.append(partial(self.runtime.free, buffers[gpu]))

    def allocate_host(self, node: int, size: int) -> int | None:
        """The one buffer is both source and target, and goes by the node that it landed on."""
        buffer, landed = self.runtime.allocate_host(node, size)
        self._releases.append(partial(self.runtime.free, buffer))
        host = host_id(node if landed is None else landed)
        self._sources[host] = self._targets[host] = buffer
        return landed

    def begin_step(self) -> None:
        self._lent.clear()

    def source(self, endpoint: str, size: int) -> Buffer:
        return self._part(self._sources[endpoint], size)

    def target(self, endpoint: str, size: int) -> Buffer:
        return self._part(self._targets[endpoint], size)

    def whole_host(self, host: str) -> Buffer:
        return self._sources[host]

    def _part(self, whole: Buffer, size: int) -> Buffer:
        offset = self._lent[whole]
        self._lent[whole] += -(-size // ALIGNMENT_BYTES) * ALIGNMENT_BYTES
        return whole.part(offset, size)

    def stream(self, gpu: str, index: int | None = None) -> Stream:
        """A stream that this step has not yet been lent, or the one of that index."""
        streams = self._streams[gpu]
        if index is None:
            index = self._lent["stream", gpu]
            self._lent["stream", gpu] += 1
        while len(streams) <= index:
            streams.append(self.runtime.create_stream(self.ordinals[gpu]))
            self._releases.append(partial(self.runtime.destroy_stream, streams[-1]))
        return streams[index]

    def events(self, gpu: str, count: int) -> list[Event]:
        events, start = self._events[gpu], self._lent["event", gpu]
        self._lent["event", gpu] += count
        while len(events) < start + count:
            events.append(self.runtime.create_event(self.ordinals[gpu]))
            self._releases.append(partial(self.runtime.destroy_event, events[-1]))
        return events[start : start + count]

    def synchronize(self, gpus: Iterable[str]) -> None:
        for gpu in gpus:
            self.runtime.synchronize(self.ordinals[gpu])

    def has_access(self, gpu: str, peer: str) -> bool:
        return (gpu, peer) in self._enabled

    def enable_access(self, pairs: Iterable[Pair]) -> float | None:
        """Both ways, where it is offered. Returns the seconds that it took, or None if nothing was to do."""
        start, before = self.runtime.now(), len(self._enabled)
        for one, other in pairs:
            for gpu, peer in ((one, other), (other, one)):
                ordinals = self.ordinals[gpu], self.ordinals[peer]
                if not self.has_access(gpu, peer) and self.runtime.can_access_peer(*ordinals):
                    self.runtime.enable_peer_access(*ordinals)
                    self._enabled.append((gpu, peer))
        return self.runtime.now() - start if len(self._enabled) > before else None

    def disable_access(self, between: Pair | None = None) -> None:
        """Both ways between those two GPUs, or else everywhere."""
        for gpu, peer in self._enabled[::-1]:
            if between in (None, (gpu, peer), (peer, gpu)):
                self._enabled.remove((gpu, peer))
                self.runtime.disable_peer_access(self.ordinals[gpu], self.ordinals[peer])

    def close(self) -> None:
        """Tries every release, since one that fails says nothing about the rest."""
        for ordinal in self.ordinals.values():
            with suppress(DeviceError):
                self.runtime.synchronize(ordinal)
        while self._enabled:
            with suppress(DeviceError):
                self.disable_access()
        while self._releases:
            with suppress(DeviceError):
                self._releases.pop()()
