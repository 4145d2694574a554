"""AMD GPUs through sysfs alone: the topology of the kernel's compute driver, KFD, and amdgpu's own files."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from linkprobe.capture.topology.linux.pci import Card, PciBus
from linkprobe.capture.topology.linux.processes import IDLE_BYTES, Process
from linkprobe.capture.topology.linux.sysfs import (
    children,
    exists,
    may_open,
    numbered_children,
    read_fields,
    read_int,
    read_text,
)
from linkprobe.schemas.state import Readings
from linkprobe.schemas.tables import Device, Link
from linkprobe.schemas.units import card_of
from linkprobe.schemas.vocabulary import DeviceStatus, Fact, LinkType, Vendor

_LINK_TYPES = {2: LinkType.PCIE, 11: LinkType.XGMI}

# A link's flags say what it lacks, and mean nothing unless it is marked as enabled.
_ENABLED, _NOT_COHERENT, _NO_ATOMICS_32, _NO_ATOMICS_64, _NO_DMA = 1, 2, 4, 8, 16

_WHOLE_CARD_MODES = (None, "SPX")

Properties = dict[str, int]


@dataclass(frozen=True)
class _Node:
    folder: Path
    properties: Properties
    links: dict[int, Properties]  # by the node at the other end


def with_xgmi_rate(link: Link, one_link_mb_per_s: int | None, all_links_mb_per_s: int | None) -> Link:
    """KFD's least bandwidth is that of one link, and its greatest that of all that join the pair."""
    if link.link_type is not LinkType.XGMI or all_links_mb_per_s is None:
        return link
    count = round(all_links_mb_per_s / one_link_mb_per_s) if one_link_mb_per_s else None
    return with_xgmi_links(link, count or None, all_links_mb_per_s / 1000)


def with_xgmi_links(link: Link, count: int | None, gb_per_s: float) -> Link:
    return replace(link, link_count=count, switched=False, nominal_gb_per_s=gb_per_s)


def with_cards(gpus: Sequence[Device], cards: Iterable[Card]) -> list[Device]:
    """Marks partitions, whose number is the function digit. On older drivers they share one address."""
    real = {card.address for card in cards}
    addresses = [gpu.bus_address or "" for gpu in gpus]
    physical = [address if address in real else card_of(address) for address in addresses]
    sharing = Counter(physical)
    return [
        replace(gpu, card=card)
        if sharing[card] > 1 or card != gpu.bus_address or gpu.partition_mode not in _WHOLE_CARD_MODES
        else gpu
        for gpu, card in zip(gpus, physical, strict=True)
    ]


class KfdDriver:
    """A GPU's id is its KFD node. Nodes that a cgroup hides cannot be read, and so are not listed."""

    vendor = Vendor.AMD
    source = "kfd"

    def __init__(self, root: Path) -> None:
        self.notes: list[str] = []
        self._root = root
        self._kfd = root / "sys/class/kfd/kfd"
        folders = numbered_children(self._kfd / "topology/nodes")
        self._nodes = {number: _read_node(folder) for number, folder in folders.items()}

    def version(self) -> str | None:
        """None for the driver that comes with the kernel, which has no version of its own."""
        return read_text(self._root / "sys/module/amdgpu/version") or None

    def gpus(self) -> list[Device]:
        found = [
            Device(id=str(number), bus_address=_bus_address(node.properties))
            for number, node in self._nodes.items()
            if node.properties.get("simd_count")
        ]
        cards = PciBus(self._root).cards()
        described = [self.with_access(self._describe(gpu), gpu) for gpu in with_cards(found, cards)]
        return with_cards(described, cards)

    def with_access(self, gpu: Device, twin: Device | None) -> Device:
        """The GPU, HIDDEN if the runtime will pass over it. `twin` is the same GPU as KFD lists it."""
        if twin is None:  # where every node can be read, KFD has failed to take this GPU, which is a fault
            is_hidden = not all(node.properties for node in self._nodes.values())
            lacking = "its KFD node"
        else:
            minor = self._nodes[int(twin.id)].properties.get("drm_render_minor")
            file = f"dev/dri/renderD{minor}"
            # A user who may open no device at all is told so once, and can still see the topology.
            is_hidden = bool(minor) and may_open(self._root / "dev/kfd") and not may_open(self._root / file)
            lacking = f"/{file}"
        if not is_hidden:
            return gpu
        return replace(gpu, status=DeviceStatus.HIDDEN, status_detail=f"this process cannot open {lacking}")

    def _describe(self, gpu: Device) -> Device:
        node, files = self._nodes[int(gpu.id)], self._files(gpu)
        unique_id, hive_id = node.properties.get("unique_id"), node.properties.get("hive_id")
        uuid = f"GPU-{unique_id:016x}" if unique_id else None
        memory_bytes = _read_properties(node.folder / "mem_banks/0").get("size_in_bytes")
        return replace(
            gpu,
            model=read_text(files / "product_name") or _chip_name(node.properties),
            architecture=_architecture(node.properties),
            pci_id=_pci_id(node.properties),
            uuid=uuid,
            runtime_uuid=uuid,
            serial=read_text(files / "serial_number") or None,
            firmware=read_text(files / "vbios_version") or None,
            numa_node=self._cpu_node(node),
            hive_id=str(hive_id) if hive_id else None,
            partition_mode=read_text(files / "current_compute_partition") or None,
            memory_partition_mode=read_text(files / "current_memory_partition") or None,
            memory_bytes=memory_bytes or None,
        )

    def _files(self, gpu: Device) -> Path:
        return self._root / "sys/bus/pci/devices" / str(gpu.card or gpu.bus_address)

    def _cpu_node(self, node: _Node) -> int | None:
        """KFD lists the NUMA nodes first, under their own numbers."""
        weights = {
            number: link.get("weight", 0)
            for number, link in node.links.items()
            if number in self._nodes and self._nodes[number].properties.get("cpu_cores_count")
        }
        return min(weights, key=weights.__getitem__, default=None)

    def fault(self, card: Card) -> str | None:
        """amdgpu lets go of a card that it cannot start, so one that it holds is at worst hidden."""
        return None

    def peer_link(self, src: Device, dst: Device) -> Link:
        facts = self._nodes[int(src.id)].links.get(int(dst.id))
        if facts is None:  # KFD lists only the pairs that can reach each other's memory
            return Link(src=src.id, dst=dst.id, link_type=LinkType.PCIE, peer_access=False)
        link = replace(
            _link(src, dst, facts),
            peer_access=True,
            bidirectional=int(src.id) in self._nodes[int(dst.id)].links,
        )
        return with_xgmi_rate(link, facts.get("min_bandwidth"), facts.get("max_bandwidth"))

    def has_xgmi_peers(self, gpu: Device) -> bool:
        """Hidden GPUs count, since a node's own links can always be read."""
        node = self._nodes[int(gpu.id)]
        cpu = self._cpu_node(node)
        return any(
            number != cpu and _LINK_TYPES.get(link.get("type", 0)) is LinkType.XGMI
            for number, link in node.links.items()
        )

    def host_link(self, gpu: Device) -> Link | None:
        """It has no rate, since KFD's is a constant, and no weight, since it stands for every NUMA node."""
        node = self._nodes[int(gpu.id)]
        cpu = self._cpu_node(node)
        link = None if cpu is None else _link(gpu, gpu, node.links[cpu])
        return replace(link, weight=None) if link and link.link_type is LinkType.XGMI else None

    def link_and_clocks(self, gpu: Device) -> Readings:
        files = self._files(gpu)
        levels = [
            int(mhz) for mhz in re.findall(r"(\d+)mhz", (read_text(files / "pp_dpm_sclk") or "").lower())
        ]
        readings: Readings = {Fact.MAX_CLOCK_MHZ: max(levels, default=0) or None}
        sensors = {
            Fact.CLOCK_MHZ: "freq1_input",  # Hz
            Fact.MEMORY_CLOCK_MHZ: "freq2_input",
            Fact.POWER_LIMIT_WATTS: "power1_cap",  # microwatts
        }
        for monitor in children(files / "hwmon")[:1]:
            readings |= {
                fact: (read_int(monitor / name) or 0) / 1e6 or None for fact, name in sensors.items()
            }
            microwatts = read_int(monitor / "power1_input") or read_int(monitor / "power1_average")
            readings[Fact.POWER_WATTS] = (microwatts or 0) / 1e6 or None
            readings[Fact.TEMPERATURE_CELSIUS] = (read_int(monitor / "temp2_input") or 0) / 1e3 or None
        return readings

    def health(self, gpu: Device) -> Readings:
        return {Fact.PCIE_REPLAYS: read_int(self._files(gpu) / "pcie_replay_count")}

    def errors_by_link(self, gpu: Device) -> dict[int, Readings]:
        return {}

    def processes(self, gpu: Device) -> list[Process] | None:
        """KFD lists a process under every GPU, so one counts only where it has a queue or real memory."""
        kfd_id = read_int(self._nodes[int(gpu.id)].folder / "gpu_id")
        if kfd_id is None or not exists(self._kfd / "proc"):
            return None
        return [
            Process(pid)
            for pid, folder in numbered_children(self._kfd / "proc").items()
            if (read_int(folder / f"vram_{kfd_id}") or 0) >= IDLE_BYTES
            or any(read_int(queue / "gpuid") == kfd_id for queue in children(folder / "queues"))
        ]

    def close(self) -> None:
        pass


def _read_properties(folder: Path) -> Properties:
    fields = read_fields(folder / "properties")
    return {name: int(value) for name, value in fields.items() if value.isdecimal()}


def _read_node(folder: Path) -> _Node:
    # The direct links come last, to replace any indirect one to the same node.
    folders = children(folder / "p2p_links") + children(folder / "io_links")
    links = {link["node_to"]: link for link in map(_read_properties, folders) if "node_to" in link}
    return _Node(folder, _read_properties(folder), links)


def _link(src: Device, dst: Device, facts: Properties) -> Link:
    flags = facts.get("flags", 0)

    def without(flag: int) -> bool | None:
        return not flags & flag if flags & _ENABLED else None

    return Link(
        src=src.id,
        dst=dst.id,
        link_type=_LINK_TYPES.get(facts.get("type", 0)),
        weight=facts.get("weight") or None,
        coherent=without(_NOT_COHERENT),
        atomics_32=without(_NO_ATOMICS_32),
        atomics_64=without(_NO_ATOMICS_64),
        dma=without(_NO_DMA),
    )


def _bus_address(properties: Properties) -> str:
    location = properties.get("location_id", 0)
    bus, device, function = location >> 8 & 0xFF, location >> 3 & 0x1F, location & 7
    return f"{properties.get('domain', 0):04x}:{bus:02x}:{device:02x}.{function}"


def _pci_id(properties: Properties) -> str | None:
    vendor, product = properties.get("vendor_id"), properties.get("device_id")
    return f"{vendor:04x}:{product:04x}" if vendor and product else None


def _architecture(properties: Properties) -> str | None:
    """90010 is gfx90a, and 110000 is gfx1100."""
    version = properties.get("gfx_target_version")
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None


def _chip_name(properties: Properties) -> str | None:
    """For a card with no product name on record. It still tells unlike cards apart."""
    product = properties.get("device_id")
    return f"AMD {_architecture(properties) or 'GPU'} (device {product:04x})" if product else None
