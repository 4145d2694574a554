"""What the sweep asks of a `TopologySource`, and what the live source asks of a vendor's `Driver`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from linkprobe.schemas.state import Readings
from linkprobe.schemas.tables import Device, Link, Port, State
from linkprobe.schemas.vocabulary import Phase, Vendor

if TYPE_CHECKING:
    from linkprobe.capture.topology.linux.pci import Card
    from linkprobe.capture.topology.linux.processes import Process


@dataclass
class GpuLost(Exception):
    """The driver listed this GPU, and has lost it since."""

    gpu: str  # the driver's own id
    cause: str


@dataclass(frozen=True, kw_only=True)
class Topology:
    """A machine as its driver describes it, before any filtering."""

    vendor: Vendor
    source: str
    host: str | None
    kernel_version: str | None
    driver_version: str | None
    # Numbered in bus-address order. Each is INCLUDED, or else HIDDEN or NO_DRIVER, and then has no links.
    devices: tuple[Device, ...]
    # Classified: every ordered pair of INCLUDED GPUs, and both directions between each of
    # those GPUs and each of `numa_nodes`.
    links: tuple[Link, ...]
    # The nodes that this process may use and that have both CPUs and memory; (0,) without NUMA.
    numa_nodes: tuple[int, ...]
    notes: tuple[str, ...] = ()
    ports: tuple[Port, ...] = ()
    chassis_serial: str | None = None


@dataclass(frozen=True)
class LogText:
    """The kernel's lines and how far back they reach, or why there are none."""

    source: str | None = None
    text: str = ""
    seconds: float = 0
    refusal: str | None = None


class TopologySource(Protocol):
    """Only reads, needs no root, and never makes a CUDA or HIP context."""

    def discover(self) -> Topology:
        """Raises NothingToMeasure where there is no GPU, or no driver or library to ask."""

    def state(self, phase: Phase) -> list[State]:
        """The state of every GPU, the bridges above them and the machine, other processes included.

        It is called with BEFORE while linkprobe has no context, and with AFTER while it has one on the
        measured GPUs. Those contexts are not jobs, even in a container, where the driver shows host PIDs.
        """

    def state_under_load(self, gpu: str) -> list[State]:
        """Link state and clocks of one GPU and its bridges, in phase LOAD. A copy is running, so be quick."""

    def close(self) -> None: ...


class Driver(Protocol):
    """Takes and returns GPUs under ids of its own choosing. A failed query blanks its own field only."""

    vendor: Vendor
    source: str
    notes: list[str]

    def version(self) -> str | None: ...

    def gpus(self) -> list[Device]:
        """Each with its bus address, but for a NO_DRIVER one that it counts and cannot open."""

    def fault(self, card: Card) -> str | None:
        """Why it lacks a card that its kernel driver has taken; None if the card is only hidden from us."""

    def peer_link(self, src: Device, dst: Device) -> Link: ...

    def host_link(self, gpu: Device) -> Link | None:
        """The link to the GPU's own CPU, where that is not PCIe. Its endpoints are ignored."""

    def link_and_clocks(self, gpu: Device) -> Readings:
        """PCIe link, clocks, power, temperature and throttling. It is read under load, so it never sleeps."""

    def health(self, gpu: Device) -> Readings:
        """Fabric links, memory and error counters, and CONFIDENTIAL, which is the same for every GPU."""

    def errors_by_link(self, gpu: Device) -> dict[int, Readings]:
        """The counters that were above zero when `health` last read them, by the link's number."""

    def processes(self, gpu: Device) -> list[Process] | None:
        """None where the driver will not say. Raises GpuLost, and so is asked after all else."""

    def close(self) -> None: ...
