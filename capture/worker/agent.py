"""The calls that the worker serves, one at a time: everything that touches the machine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import permutations

from linkprobe.capture.plan.steps import Pair
from linkprobe.capture.runtime.head_start import start_contexts
from linkprobe.capture.runtime.interface import Backend, DeviceError, DeviceInfo, RuntimeInfo
from linkprobe.capture.topology.interface import Topology, TopologySource
from linkprobe.capture.worker.burst import run_burst
from linkprobe.capture.worker.protocol import GroupRequest, Reply, Request, Timing
from linkprobe.capture.worker.rank import Rank
from linkprobe.capture.worker.resources import Resources
from linkprobe.capture.worker.timer import StepTimer
from linkprobe.schemas.tables import State
from linkprobe.schemas.vocabulary import Phase

Addresses = Mapping[str, str | None]


class Agent:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._source: TopologySource | None = None
        self._resources: Resources | None = None

    @property
    def source(self) -> TopologySource:
        if self._source is None:
            self._source = self._backend.open_topology()
        return self._source

    @property
    def resources(self) -> Resources:
        if self._resources is None:
            self._resources = Resources(self._backend.open_runtime())
        return self._resources

    def now(self) -> float | None:
        return self._resources.runtime.now() if self._resources else None

    def discover(self) -> Topology:
        return self.source.discover()

    def state_before(self) -> list[State]:
        return self.source.state(Phase.BEFORE)

    def state_after(self, addresses: Addresses) -> list[State]:
        return self.source.state(Phase.AFTER) if self._numbers_hold(addresses) else []

    def head_start(self, bus_addresses: Sequence[str]) -> None:
        start_contexts(bus_addresses)

    def start_runtime(self) -> RuntimeInfo:
        return self.resources.runtime.info()

    def attributes(self, ordinal: int) -> dict[str, str]:
        return self.resources.runtime.attributes(ordinal)

    def open_gpu(self, gpu: str, ordinal: int) -> DeviceInfo:
        return self.resources.open(gpu, ordinal)

    def peer_flags(self) -> dict[Pair, bool]:
        ordinals, ask = self.resources.ordinals, self.resources.runtime.can_access_peer
        return {(gpu, peer): ask(ordinals[gpu], ordinals[peer]) for gpu, peer in permutations(ordinals, 2)}

    def allocate(self, gpu: str, size: int) -> None:
        self.resources.allocate(gpu, size)

    def pin(self, node: int, size: int) -> int | None:
        return self.resources.allocate_host(node, size)

    def get_ready(self, staging_hosts: Mapping[str, str], addresses: Addresses) -> None:
        self._addresses = addresses
        self._timer = StepTimer(self.resources, self.resources.runtime.info(), staging_hosts, self._sense)

    def _sense(self, gpu: str) -> list[State]:
        return self.source.state_under_load(gpu) if self._numbers_hold(self._addresses) else []

    def _sense_all(self) -> list[State]:
        under_load = [row for gpu in self.resources.ordinals for row in self._sense(gpu)]
        return under_load + self.state_after(self._addresses)

    def _numbers_hold(self, addresses: Addresses) -> bool:
        """A fresh process numbers the GPUs afresh, and differently if one has left the bus."""
        return {device.id: device.bus_address for device in self.discover().devices} == addresses

    def run(self, request: Request) -> Reply:
        self.resources.runtime.begin_round(*request.round)
        if request.burst:
            return run_burst(self.resources, request, request.burst, self._sense_all)
        return self._timer.run(request)

    def end_visit(self) -> None:
        self.resources.disable_access()

    def describe_collectives(self) -> tuple[str, Sequence[str]]:
        """The library's version and variables."""
        library = self.resources.runtime.open_collectives()
        return library.version, library.variables

    def become_rank(self, gpu: str, bus_address: str, buffer_bytes: int) -> None:
        self._rank = Rank(self.resources, gpu, bus_address, buffer_bytes)

    def new_group(self) -> bytes:
        return self._rank.library.new_group()

    def join_group(self, group: bytes, bus_addresses: Sequence[str]) -> None:
        self._rank.join(group, bus_addresses)

    def run_collective(self, request: GroupRequest) -> Timing:
        return self._rank.run(request)

    def collective_log(self) -> str:
        return self._rank.library.log()

    def leave_group(self) -> None:
        self._rank.library.leave()

    def close(self) -> None:
        if self._resources:
            self._resources.close()
        if self._source:
            with suppress(DeviceError):
                self._source.close()
