"""Chooses the way for each piece of work as a runtime would, and remembers how long it takes."""

from __future__ import annotations

from functools import cache
from math import prod

from linkprobe.capture.simulator.faults import FaultKind
from linkprobe.capture.simulator.memory import Allocation
from linkprobe.capture.simulator.node import SimulatedNode
from linkprobe.capture.simulator.noise import PCIE, SMALL_BYTES, Noise
from linkprobe.capture.simulator.rates import Rates, Way
from linkprobe.capture.simulator.timeline import Pace
from linkprobe.schemas.units import MIB
from linkprobe.schemas.vocabulary import Engine, Operation, Vendor

# HIP hands peer copies up to this size to a kernel of its own.
_HIP_BLIT_BYTES = MIB
_FLAKY_SLOWDOWN = 10

# If a direction has several of these, the first decides.
MISHAPS = (FaultKind.ERROR, FaultKind.HANG, FaultKind.NO_OP, FaultKind.CORRUPT)


class Router:
    """Takes the runtime's ordinals. Every method that gives a Pace is cached."""

    def __init__(self, node: SimulatedNode, noise: Noise) -> None:
        self._node = node
        self._noise = noise
        self._rates = Rates(node)
        self._gpu = node.spec.runtime_order
        self._hip = node.spec.vendor is Vendor.AMD
        self._round_factors: dict[Pace, float] = {}
        # Its number, and how many there are.
        self.round = (0, 1)
        self._of_link = cache(noise.of_link)
        self.copy = cache(self._copy)
        self.local = cache(self._local)
        self.chase = cache(self._chase)
        self.cpu = cache(self._cpu)
        self.along = cache(self._pace)

    def begin_visit(self) -> None:
        self._round_factors.clear()

    def round_factor(self, pace: Pace) -> float:
        """The effect that lasts until the next visit begins."""
        if pace not in self._round_factors:
            self._round_factors[pace] = self._noise.of_round(pace.spread) * self._hot_factor(pace)
            number, rounds = self.round
            if pace.flaky_share and number in self._noise.bad_rounds(pace.way.link, pace.flaky_share, rounds):
                self._round_factors[pace] *= _FLAKY_SLOWDOWN
        return self._round_factors[pace]

    def _hot_factor(self, pace: Pace) -> float:
        """On its time. A GPU's own memory is no link."""
        node, way = self._node, pace.way
        hot = [gpu for gpu in way.gpus if way.parts and node.warmth.is_hot(gpu)]
        return 1 / prod(node.factor(FaultKind.HOT, gpu) for gpu in hot)

    def _copy(
        self, dst: Allocation, src: Allocation, size: int, device: int, engine: Engine, enabled: bool
    ) -> Pace:
        """At least one end is a device. `enabled` is whether peer access is on, where the ends are peers."""
        if src.device is None or dst.device is None:
            near, host = (dst, src) if src.device is None else (src, dst)
            assert near.device is not None and host.numa_node is not None
            return self._pace(
                self._rates.host(self._gpu[near.device], host.numa_node, engine, to_host=host is dst), size
            )
        if src.device == dst.device:
            return self.local(src.device, Operation.COPY, size)
        node, pair = self._node, (self._gpu[src.device], self._gpu[dst.device])
        capable = node.wiring.peer_access(*pair)
        # Faults lie on the pair's own way, which a copy that CUDA stages on purpose does not take.
        own_way = enabled or self._hip or not capable
        diverted = node.has(FaultKind.STAGED) or node.has(FaultKind.STAGED, *pair)
        if engine is Engine.DMA and (diverted or not (capable and own_way)):
            pace = self._pace(self._rates.staged(*pair), size)
            pace.blocks = self._hip
        else:
            mover = Engine.KERNEL if self._hip and size <= _HIP_BLIT_BYTES else engine
            pace = self._pace(self._rates.peer(*pair, mover, pull=device == dst.device), size)
        if own_way:
            pace.mishap = next((kind for kind in MISHAPS if node.has(kind, *pair)), None)
            if node.has(FaultKind.FLAKY, *pair):
                pace.flaky_share = node.factor(FaultKind.FLAKY, *pair)
            if node.has(FaultKind.RARE_CORRUPT, *pair):
                pace.corrupt_share = node.factor(FaultKind.RARE_CORRUPT, *pair)
        return pace

    def _local(self, device: int, operation: Operation, size: int) -> Pace:
        return self._pace(self._rates.local(self._gpu[device], operation, size), size)

    def _chase(self, table: Allocation, device: int) -> Pace:
        if table.device is not None:
            return self._pace(self._rates.peer_load(self._gpu[table.device], self._gpu[device]), 0)
        assert table.numa_node is not None
        return self._pace(self._rates.host_load(table.numa_node, self._gpu[device]), 0)

    def _cpu(self, numa_node: int, threads: int, size: int) -> Pace:
        return self._pace(self._rates.cpu(numa_node, threads), size)

    def _pace(self, way: Way, size: int) -> Pace:
        spread = way.spread if size > SMALL_BYTES else PCIE
        factor = self._of_link(spread, way.link, way.gpus)
        return Pace(
            way,
            spread,
            latency_seconds=factor * way.latency_seconds,
            moving_seconds=factor * size / (way.gb_per_s * way.fault_factor * 1e9),
            beside_job=any(self._node.has(FaultKind.BUSY, gpu) for gpu in way.gpus),
        )
