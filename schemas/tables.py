"""The tables of a capture. Each column's type, unit and meaning is declared here and nowhere else.

A column whose type admits None is nullable, and null means "not known", never zero.
"""

from __future__ import annotations

from dataclasses import MISSING, dataclass, field
from datetime import datetime
from typing import Any

from linkprobe.schemas.version import OLDEST_FORMAT_VERSION, VERSION
from linkprobe.schemas.vocabulary import (
    Collective,
    DeviceStatus,
    Engine,
    Initiator,
    LinkClass,
    LinkType,
    Load,
    Operation,
    Origin,
    Outcome,
    PciePath,
    Phase,
    Route,
    Vendor,
)


def column(meaning: str, default: Any = None, *, unit: str = "", name: str = "") -> Any:
    """Declare a column. `name` is its name on disk, where that cannot be the field's."""
    metadata = {"meaning": meaning, "unit": unit, "name": name}
    if callable(default):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)


def required(meaning: str, *, unit: str = "") -> Any:
    return column(meaning, MISSING, unit=unit)


@dataclass(frozen=True, kw_only=True)
class Run:
    """One row: when, where and how the capture was made."""

    format_version: int = column("The lowest version of this format that holds it", OLDEST_FORMAT_VERSION)
    linkprobe_version: str = column("Version of the program that wrote it", VERSION)
    origin: Origin = required("Where the figures come from")
    complete: bool = column("False if the capture stopped before its plan was done", True)
    stop_reason: str | None = column("Why it is not complete")
    started_at: datetime | None = column("When the capture began", unit="UTC")
    duration_seconds: float | None = column("How long it took; on a virtual clock if simulated", unit="s")
    host: str | None = column("Host name; null if redacted")
    labels: dict[str, str] = column("The user's --label pairs", dict)
    redacted: bool = column("Whether names and serial numbers were left out", False)
    vendor: Vendor | None = column("The GPUs' vendor")
    topology_source: str | None = column("What described the topology: nvml, amdsmi, kfd, simulator, a tool")
    driver_version: str | None = column("GPU driver")
    runtime_version: str | None = column("CUDA or HIP runtime")
    runtime_error: str | None = column("Why the runtime would not start, although GPUs are present")
    kernel_version: str | None = column("Operating system kernel")
    settings: dict[str, str] = column("The options that shaped the plan", dict)
    seed: int | None = column("Seed of the visiting order, the patterns and the simulator")
    timer_tick_seconds: float | None = column("Resolution of the device timer", unit="s")
    notes: tuple[str, ...] = column("What the reader should know: assumptions, shrunk buffers, refusals", ())
    chassis_serial: str | None = column(
        "The machine's serial number, which only root may read; null if redacted"
    )


@dataclass(frozen=True, kw_only=True)
class Device:
    """A row for each GPU of the machine, measured or not."""

    id: str = required("gpuN, in bus-address order; imports keep their tool's numbers")
    status: DeviceStatus = column("Whether it took part, and if not, why", DeviceStatus.INCLUDED)
    status_detail: str | None = column("The error behind that status")
    model: str | None = column("Product name")
    architecture: str | None = column("Such as sm_90 or gfx942")
    pci_id: str | None = column("PCI vendor and device id, as 10de:2330")
    integrated: bool | None = column("Whether it is part of the CPU's package and uses the host's memory")
    bus_address: str | None = column("PCI address, as 0000:1b:00.0")
    vendor_index: int | None = column("Its number in nvidia-smi or amd-smi")
    uuid: str | None = column("The driver's unique id; null if redacted")
    runtime_uuid: str | None = column("On AMD, its id in ROCR_VISIBLE_DEVICES; null if redacted")
    serial: str | None = column("Board serial number; null if redacted")
    firmware: str | None = column("Video BIOS version")
    slot: str | None = column("Physical slot or module position")
    numa_node: int | None = column("The nearest NUMA node with CPUs")
    hive_id: str | None = column("The xGMI hive or NVLink clique that it belongs to")
    partition_mode: str | None = column("Compute partitioning: SPX, CPX and so on, or MIG")
    memory_partition_mode: str | None = column("Memory partitioning: NPS1 and so on")
    card: str | None = column("For a partition, the bus address of the physical GPU")
    memory_bytes: int | None = column("Device memory", unit="B")
    memory_limit_gb_per_s: float | None = column("Peak from memory clock and bus width", unit="GB/s")
    pcie_max_generation: int | None = column("The card's own highest PCIe generation, whatever the slot")
    pcie_max_width: int | None = column("The card's own PCIe width, whatever the slot", unit="lanes")
    slot_max_generation: int | None = column("The highest generation that the card and its slot both allow")
    slot_max_width: int | None = column("The width that the card and its slot both allow", unit="lanes")
    pcie_bridges: tuple[str, ...] = column("Addresses of the bridges above it, root port first", ())


@dataclass(frozen=True, kw_only=True)
class Link:
    """A row for each ordered pair of GPUs, and for each direction between a GPU and a NUMA node."""

    src: str = required("gpuN or hostN")
    dst: str = required("gpuN or hostN")
    link_class: LinkClass = column("Derived from the other columns", LinkClass.UNKNOWN, name="class")
    link_type: LinkType | None = column("The technology that the driver says joins the two")
    pcie_path: PciePath | None = column("The PCIe route, whether or not a direct link exists too")
    same_numa: bool | None = column("Whether both ends are on one NUMA node")
    hops: int | None = column("Hops, as the AMD driver counts them")
    weight: int | None = column("The AMD driver's cost for the path")
    link_count: int | None = column("NVLink, xGMI or C2C links that are up and serve this pair")
    switched: bool | None = column("Whether those links end at a switch, shared by all peers")
    nominal_gb_per_s: float | None = column(
        "The path's rate one way, from the driver; it says 0 for xGMI without a direct link", unit="GB/s"
    )
    pcie_generation: int | None = column("For a PCIe path, the lower generation that its GPUs' slots allow")
    pcie_width: int | None = column("Likewise the lower width", unit="lanes")
    peer_access: bool | None = column("Whether src can map dst's memory")
    peer_status: str | None = column("The driver's reason, where it cannot")
    coherent: bool | None = column("Whether the link is cache-coherent")
    atomics_32: bool | None = column("Whether it carries 32-bit atomics")
    atomics_64: bool | None = column("Whether it carries 64-bit atomics")
    dma: bool | None = column("Whether it carries DMA")
    bidirectional: bool | None = column("Whether the driver calls it bidirectional")
    nearest_rank: int | None = column("dst's place, from 0, among src's nearest GPUs of this link type")


@dataclass(frozen=True)
class Cell:
    """One thing that is measured. These columns lead both `samples` and `checks`."""

    src: str = required("Where the data starts: gpuN or hostN")
    dst: str = required("Where it lands; the same as src for a test of one memory")
    operation: Operation = column(
        "A latency is a small copy (dma) or a pointer chase (kernel)", Operation.COPY
    )
    engine: Engine = column("What moves the bytes", Engine.DMA)
    initiator: Initiator | None = column("The end that does the work: src pushes, dst pulls", Initiator.SRC)
    route: Route = column("staged is the control, sent through host memory on purpose", Route.NATIVE)
    load: Load = column("What else was moving at the time", Load.ALONE)
    bytes: int | None = column("Payload of one copy, counted once; null if a tool did not print it", unit="B")
    threads: int | None = column("CPU threads, for the cpu engine")


@dataclass(frozen=True, kw_only=True)
class Sample(Cell):
    """A row for each timed iteration, or for each figure that another tool printed."""

    round: int = column("The round, from 0; for an import, which repeat of the figure", 0)
    iteration: int = column("Its place in the visit, from 0", 0)
    start_seconds: float | None = column("When it began, from the start of the capture", unit="s")
    copies: int | None = column("Copies, passes or pointer hops timed together")
    seconds: float | None = column("Elapsed time divided by copies; null for an imported rate", unit="s")
    gated: bool | None = column("Whether it was queued behind the gate, out of reach of Python's overhead")
    printed_gb_per_s: float | None = column("An imported rate: payload once, one direction", unit="GB/s")
    joint: bool | None = column("True where that is half of a figure printed for both directions together")
    tool: str | None = column("The tool that printed it")
    source: str | None = column("The file and line that it was read from, as name:line")


@dataclass(frozen=True, kw_only=True)
class Check(Cell):
    """A row for each verification, and for each attempt that failed or hung."""

    round: int = column("The round, from 0", 0)
    outcome: Outcome = required("What became of the transfer")
    attempt: int = column("1, plus the times that this pair has already failed or hung", 1)
    first_offset: int | None = column("The first byte that was wrong", unit="B")
    wrong_bytes: int | None = column("How many were wrong", unit="B")
    detail: str | None = column("The error, for a failure")
    copies: int | None = column("Under a soak's load, how many copies it covers; otherwise null, for one")


@dataclass(frozen=True, kw_only=True)
class Attribute:
    """A row for each property that the runtime reports for a GPU."""

    device: str = required("gpuN")
    name: str = required("The runtime's name for it")
    value: str = required("Its value, as text")


@dataclass(frozen=True)
class State:
    """A row for each reading of machine state. A query that is not supported leaves no row."""

    subject: str = required("gpuN, gpuN/linkK, hostN, gpuN-gpuM, a bridge's address, a port, or machine")
    phase: Phase = required("When it was read")
    name: str = required("What was read")
    number: float | None = column("Its value, if that is a number")
    text: str | None = column("Its value, if that is text")


@dataclass(frozen=True, kw_only=True)
class Reading:
    """A row for each reading of state in each round of a soak, under load. Captures may lack this table."""

    round: int = required("The round")
    subject: str = required("gpuN, or a bridge's address")
    name: str = required("What was read, as in `state`")
    number: float | None = column("Its value, if that is a number")
    text: str | None = column("Its value, if that is text")


@dataclass(frozen=True, kw_only=True)
class SoakSample(Sample):
    """A row for each timing of a soak, with the columns of `samples`. Captures may lack this table."""


@dataclass(frozen=True, kw_only=True)
class Event:
    """A row for each thing that the kernel logged, however often. Captures may lack this table."""

    kind: str = required("xid, sxid, nvrm (NVIDIA's driver, with no Xid), aer (PCIe), iommu or amdgpu")
    code: str = required("Its number, such as 74, or a word, such as xgmi_wafl")
    grade: str | None = column("fatal, non-fatal or correctable, where the line says")
    bus_address: str | None = column("The device that the line names; null if it names none")
    endpoints: tuple[str, ...] = column("The GPUs and network cards that the log shows at or below it", ())
    link: int | None = column("The GPU's link, or the switch's port")
    caused_by: str | None = column("For an after-effect, the Xid that it cites")
    data: str | None = column("What tells such events apart: its status bits, or the action of Xid 154")
    count: int = column("How often it happened", 1)
    boots_ago: int = column("0 if it was logged since the log's last boot", 0)
    time: datetime | None = column("When it first happened, if the log says in full", unit="UTC")
    stamp: str | None = column("Otherwise, that moment as the log gives it")
    seconds: float | None = column("That moment on the log's own clock, for ordering events", unit="s")
    last_seconds: float | None = column("Likewise when it last happened", unit="s")
    text: str | None = column("The first such line, without its prefix; null if redacted")
    source: str | None = column("For an import, the file and line, as name:line")


@dataclass(frozen=True, kw_only=True)
class Port:
    """A row for each port of an RDMA network card. Captures may lack this table."""

    id: str = required("The device's name and the port's number, as mlx5_0/1")
    model: str | None = column("The card's type, such as MT4129")
    guid: str | None = column("The card's system image GUID, which its ports share; null if redacted")
    link_layer: str | None = column("InfiniBand or Ethernet, as the driver gives it")
    state: str | None = column("active, init, armed or down")
    physical_state: str | None = column("Such as linkup, polling or disabled")
    gbit_per_s: float | None = column("The port's rate; meaningless unless it is up", unit="Gb/s")
    bus_address: str | None = column("The card's PCI address")
    numa_node: int | None = column("Its NUMA node")
    pcie_generation: int | None = column("Its PCIe link as trained")
    pcie_width: int | None = column("Likewise its width", unit="lanes")
    pcie_max_generation: int | None = column("The highest generation that the card and its slot both allow")
    pcie_max_width: int | None = column("Likewise the width", unit="lanes")
    pcie_bridges: tuple[str, ...] = column("Addresses of the bridges above it, root port first", ())
    nearest_gpus: tuple[str, ...] = column("The GPUs with the shortest PCIe route to it", ())
    pcie_path: PciePath | None = column("That route")


@dataclass(frozen=True, kw_only=True)
class GroupCall:
    """A row for each timed iteration, printed figure or failure of a collective. Captures may lack this."""

    collective: Collective | None = column("Null for a failure to start")
    gpus: tuple[str, ...] = required("The ranks' GPUs, in their order")
    bytes: int | None = column("The larger of one rank's two buffers, as in nccl-tests", unit="B")
    trial: bool = column("Whether it was made after a failure, to find the GPUs to blame", False)
    round: int = column("The round, from 0; for an import, which repeat of the figure", 0)
    iteration: int = column("Its place in the round, from 0", 0)
    copies: int | None = column("Calls timed together")
    seconds: float | None = column("The slowest rank's elapsed time, divided by copies", unit="s")
    printed_gb_per_s: float | None = column("An imported bus bandwidth", unit="GB/s")
    outcome: Outcome | None = column("What became of it; null if its result was not verified")
    failed_on: tuple[str, ...] = column("The GPUs whose ranks saw it go wrong, if that is known", ())
    detail: str | None = column("The error, or what was wrong")
    tool: str | None = column("The tool that printed it")
    source: str | None = column("The file and line that it was read from, as name:line")


TABLES: dict[str, type] = {
    "run": Run,
    "devices": Device,
    "links": Link,
    "samples": Sample,
    "checks": Check,
    "attributes": Attribute,
    "state": State,
    "events": Event,
    "ports": Port,
    "collectives": GroupCall,
    "soak": SoakSample,
    "readings": Reading,
}
