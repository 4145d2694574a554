"""One simulated node: a machine's spec, with a name and with its faults planted."""

from __future__ import annotations

from hashlib import blake2b
from math import prod

from linkprobe.capture.simulator.faults import Fault, FaultKind
from linkprobe.capture.simulator.spec import FULL_WIDTH, MachineSpec
from linkprobe.capture.simulator.warmth import Warmth
from linkprobe.capture.simulator.wiring import Wiring, places


class SimulatedNode:
    """GPUs are named here by their number in bus-address order."""

    def __init__(self, spec: MachineSpec, faults: tuple[Fault, ...], host: str) -> None:
        self.spec = spec
        self.host = host
        self.places = places(spec)
        self._amounts: dict[tuple[FaultKind, tuple[int, ...]], list[float]] = {}
        for fault in faults:
            self._amounts.setdefault((fault.kind, fault.gpus), []).append(fault.amount)
        lanes_down = [fault for fault in faults if fault.kind is FaultKind.LANES_DOWN]
        self.wiring = Wiring(spec, (fault.gpus[0] for fault in lanes_down for _ in range(int(fault.amount))))
        self.cool_down()

    def cool_down(self) -> None:
        """A new process finds the GPUs cool, since the simulator keeps nothing between two."""
        count = len(self.spec.gpus)
        self.warmth = Warmth(count, [gpu for gpu in range(count) if self.has(FaultKind.HOT, gpu)])

    def has(self, kind: FaultKind, *gpus: int) -> bool:
        return (kind, gpus) in self._amounts

    def amounts(self, kind: FaultKind, *gpus: int) -> list[float]:
        return self._amounts.get((kind, gpus), [])

    def factor(self, kind: FaultKind, *gpus: int) -> float:
        """What faults of this kind, in this place, multiply a rate by."""
        return prod(self.amounts(kind, *gpus))

    def trained_width(self, gpu: int) -> int:
        widths = self._amounts.get((FaultKind.PCIE_WIDTH, (gpu,)))
        return int(min(widths)) if widths else self.spec.gpus[gpu].pcie_width

    def card_width(self, gpu: int) -> int:
        """The lanes that the GPU's network card trained at."""
        return int(min(self._amounts.get((FaultKind.NIC_WIDTH, (gpu,)), [FULL_WIDTH])))

    def identity(self, part: str) -> bytes:
        """Sixteen bytes that belong to this part of this host, the same in every process."""
        return blake2b(ascii((self.host, part)).encode(), digest_size=16).digest()
