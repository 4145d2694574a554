"""AMD GPUs through amdsmi, 6.2 to 7.x. What it will not say is taken from KFD, where that is readable."""

from __future__ import annotations

from collections import Counter
from dataclasses import fields, replace
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from linkprobe.capture.topology.amd.kfd import KfdDriver, with_cards, with_xgmi_links, with_xgmi_rate
from linkprobe.capture.topology.amd.metrics import Metrics, link_gb_per_s, ports_up_and_down, throttle_reasons
from linkprobe.capture.topology.linux.host import BARE_METAL, virtualisation
from linkprobe.capture.topology.linux.pci import Card, PciBus
from linkprobe.capture.topology.linux.pcie_paths import card_address
from linkprobe.capture.topology.linux.processes import IDLE_BYTES, Process
from linkprobe.schemas.state import Readings
from linkprobe.schemas.tables import Device, Link
from linkprobe.schemas.units import generation_of, parse_bus_address, valid_width
from linkprobe.schemas.vocabulary import Fact, LinkType, Vendor

# What the topology calls return in every version. Before 7.0, `AmdSmiLinkType` numbers them otherwise, and
# decoding with it would turn xGMI into PCIe.
_LINK_TYPES = {1: LinkType.PCIE, 2: LinkType.XGMI}
_CAPABILITIES = {0: False, 1: True}  # 255 is unknown

# Only a card's first partition answers for these.
_CARD_FIELDS = (
    "model",
    "architecture",
    "serial",
    "firmware",
    "slot",
    "hive_id",
    "partition_mode",
    "memory_partition_mode",
)

_PAGE_PENDING, _PAGE_UNRESERVABLE = 1, 2

_Record = TypeVar("_Record", Device, Link)

# What the library writes for a 16-, 32- or 64-bit field that it does not know. Not every wrapper decodes it.
_ALL_ONES = (2**16 - 1, 2**32 - 1, 2**64 - 1)


class AmdSmiCalls:
    def __init__(self, amdsmi: ModuleType) -> None:
        self._amdsmi = amdsmi

    def ask(self, query: str, *arguments: Any) -> Any:
        """The answer of `amdsmi_<query>`, or None where this GPU, library or wrapper has none."""
        function = getattr(self._amdsmi, f"amdsmi_{query}", None)
        try:
            return _known(function(*arguments)) if function else None
        except (self._amdsmi.AmdSmiException, ValueError, LookupError):  # the wrapper trips on odd answers
            return None

    def record(self, query: str, *arguments: Any) -> dict[str, Any]:
        """Likewise for an answer with several fields; it is empty in place of None."""
        return self.ask(query, *arguments) or {}

    def member(self, enumeration: str, name: str) -> Any:
        """Always by name: the numbers behind the names change between versions."""
        return getattr(self._amdsmi, enumeration)[name]


def _known(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _known(item) for key, item in value.items()}
    if isinstance(value, str):
        return None if value.strip() in ("", "N/A", "UNKNOWN") else value.strip()
    return None if isinstance(value, int) and value in _ALL_ONES else value


class AmdSmiDriver:
    """A GPU's id is its number in amd-smi."""

    vendor = Vendor.AMD
    source = "amdsmi"

    def __init__(self, smi: AmdSmiCalls, root: Path) -> None:
        self.notes: list[str] = []
        self._smi = smi
        self._root = root
        self._kfd = KfdDriver(root)
        self._handles = {
            str(index): handle for index, handle in enumerate(smi.ask("get_processor_handles") or ())
        }
        self._in_kfd: dict[str, Device] = {}
        self._card_handles: dict[str, Any] = {}
        self._xgmi_ports: dict[str, list[dict[str, Any]]] = {}
        self._hive_gb_per_s: dict[str | None, float] = {}
        self._models_in_hives: set[str | None] = set()
        self._last_metrics: dict[str, Metrics] = {}

    @property
    def has_gpus(self) -> bool:
        return any(self._smi.ask("get_gpu_device_bdf", handle) for handle in self._handles.values())

    def version(self) -> str | None:
        info = self._smi.record("get_gpu_driver_info", self._handles["0"])
        return info.get("driver_version") or self._kfd.version()

    def gpus(self) -> list[Device]:
        described = [self._describe(key, handle) for key, handle in self._handles.items()]
        gpus = with_cards([gpu for gpu in described if gpu.bus_address], PciBus(self._root).cards())
        sharing = Counter(gpu.bus_address for gpu in gpus)
        unmatched = self._kfd.gpus()
        first_of_card: dict[str, Device] = {}
        joined = []
        for gpu in gpus:
            # Where amdsmi gives all partitions the card's address, they are in KFD's order.
            shared = sharing[gpu.bus_address] > 1
            for twin in unmatched:
                if gpu.bus_address == (card_address(twin) if shared else twin.bus_address):
                    unmatched.remove(twin)
                    self._in_kfd[gpu.id] = twin
                    architecture = twin.architecture or gpu.architecture  # amdsmi 6.3 misspells some
                    gpu = _filled(replace(gpu, bus_address=twin.bus_address, architecture=architecture), twin)
                    break
            gpu = self._kfd.with_access(gpu, self._in_kfd.get(gpu.id))
            first = first_of_card.setdefault(card_address(gpu), gpu)
            self._card_handles[gpu.id] = self._handles[first.id]
            gpu = replace(gpu, **{name: getattr(first, name) for name in _CARD_FIELDS})
            joined.append(replace(gpu, memory_limit_gb_per_s=None) if gpu.card else gpu)
        for gpu in first_of_card.values():
            best = self._hive_gb_per_s.get(gpu.hive_id, 0)
            self._hive_gb_per_s[gpu.hive_id] = max(best, link_gb_per_s(self._metrics(gpu)))
        self._models_in_hives = {gpu.model for gpu in joined if gpu.hive_id}
        return joined

    def _describe(self, key: str, handle: Any) -> Device:
        ask, record = self._smi.ask, self._smi.record
        chip, vbios = record("get_gpu_asic_info", handle), record("get_gpu_vbios_info", handle)
        pcie = record("get_pcie_info", handle).get("pcie_static", {})
        hive_id = record("get_xgmi_info", handle).get("xgmi_hive_id")
        architecture = chip.get("target_graphics_version")
        model = chip.get("market_name")
        return Device(
            id=key,
            model=None if (model or "").startswith("0x") else model,
            architecture=None
            if architecture in ("gfx0", "gfx" + "f" * 16, f"gfx{2**64 - 1}")
            else architecture,
            bus_address=parse_bus_address(ask("get_gpu_device_bdf", handle) or ""),
            vendor_index=int(key),
            uuid=ask("get_gpu_device_uuid", handle),
            serial=record("get_gpu_board_info", handle).get("product_serial") or chip.get("asic_serial"),
            firmware=vbios.get("part_number") or vbios.get("version"),
            slot=None if chip.get("oam_id") is None else f"OAM {chip['oam_id']}",
            numa_node=ask("topo_get_numa_node_number", handle),
            hive_id=str(hive_id) if hive_id else None,
            partition_mode=ask("get_gpu_compute_partition", handle),
            memory_partition_mode=ask("get_gpu_memory_partition", handle),
            memory_bytes=ask("get_gpu_memory_total", handle, self._smi.member("AmdSmiMemoryType", "VRAM"))
            or None,
            memory_limit_gb_per_s=float(record("get_gpu_vram_info", handle).get("vram_max_bandwidth") or 0)
            or None,
            pcie_max_generation=_generation(pcie.get("max_pcie_speed")),
            pcie_max_width=valid_width(pcie.get("max_pcie_width")),
        )

    def fault(self, card: Card) -> str | None:
        return self._kfd.fault(card)

    def peer_link(self, src: Device, dst: Device) -> Link:
        ask, record = self._smi.ask, self._smi.record
        pair = self._handles[src.id], self._handles[dst.id]
        route = record("topo_get_link_type", *pair)
        capabilities = record("topo_get_p2p_status", *pair).get("cap", {})

        def can(name: str) -> bool | None:
            return _CAPABILITIES.get(capabilities.get(f"is_iolink_{name}"))

        link = Link(
            src=src.id,
            dst=dst.id,
            link_type=_LINK_TYPES.get(route.get("type", 0)),
            hops=route.get("hops") or None,
            weight=ask("topo_get_link_weight", *pair) or None,
            peer_access=ask("is_P2P_accessible", *pair),
            coherent=can("coherent"),
            atomics_32=can("atomics_32bit"),
            atomics_64=can("atomics_64bit"),
            dma=can("dma"),
            bidirectional=can("bi_directional"),
        )
        if link.link_type is LinkType.XGMI:
            rates = record("get_minmax_bandwidth_between_processors", *pair)
            link = with_xgmi_rate(link, rates.get("min_bandwidth"), rates.get("max_bandwidth"))
        if src.id in self._in_kfd and dst.id in self._in_kfd:
            link = _filled(link, self._kfd.peer_link(self._in_kfd[src.id], self._in_kfd[dst.id]))
        if link.link_type is LinkType.XGMI and not link.nominal_gb_per_s:
            link = self._with_ports(link, src, dst)
        if link.link_count and link.nominal_gb_per_s:
            # KFD's rate is a constant, which older drivers set too low. The highest figure stands, so that
            # a link that trained slow does not lower its own yardstick.
            reported = link.link_count * self._hive_gb_per_s[src.hive_id]
            return replace(link, nominal_gb_per_s=max(link.nominal_gb_per_s, reported))
        return link

    def _with_ports(self, link: Link, src: Device, dst: Device) -> Link:
        """Some drivers give every pair a bandwidth of 0. From 7.0, the ports say where they lead."""
        if src.id not in self._xgmi_ports:
            self._xgmi_ports[src.id] = self._smi.record("get_link_metrics", self._card_handles[src.id]).get(
                "links", []
            )
        ports = [
            port for port in self._xgmi_ports[src.id] if parse_bus_address(port["bdf"]) == card_address(dst)
        ]
        gigabits = [port["max_bandwidth"] for port in ports if 0 < port["max_bandwidth"] < 2**16 - 1]
        return with_xgmi_links(link, len(gigabits), sum(gigabits) / 8) if gigabits else link

    def host_link(self, gpu: Device) -> Link | None:
        return self._kfd.host_link(self._in_kfd[gpu.id]) if gpu.id in self._in_kfd else None

    def link_and_clocks(self, gpu: Device) -> Readings:
        record, handle = self._smi.record, self._card_handles[gpu.id]
        pcie = record("get_pcie_info", handle).get("pcie_metric", {})
        core, memory = (
            record("get_clock_info", handle, self._smi.member("AmdSmiClkType", name))
            for name in ("GFX", "MEM")
        )
        microwatts = record("get_power_cap_info", handle).get("power_cap")
        earlier = self._last_metrics.get(gpu.id, {})
        now = self._last_metrics[gpu.id] = self._metrics(gpu)
        return {
            Fact.PCIE_GENERATION: _generation(pcie.get("pcie_speed")),
            Fact.PCIE_WIDTH: valid_width(pcie.get("pcie_width")),
            Fact.CLOCK_MHZ: core.get("clk") or None,
            Fact.MAX_CLOCK_MHZ: core.get("max_clk") or None,
            Fact.MEMORY_CLOCK_MHZ: memory.get("clk") or None,
            Fact.POWER_LIMIT_WATTS: microwatts / 1e6 if microwatts else None,
            Fact.POWER_WATTS: now.get("current_socket_power") or now.get("average_socket_power") or None,
            Fact.TEMPERATURE_CELSIUS: now.get("temperature_hotspot") or None,
            Fact.THROTTLE_REASONS: throttle_reasons(earlier, now),
        }

    def _metrics(self, gpu: Device) -> Metrics:
        return self._smi.record("get_gpu_metrics_info", self._card_handles[gpu.id])

    def health(self, gpu: Device) -> Readings:
        record, handle = self._smi.record, self._card_handles[gpu.id]
        ecc = record("get_gpu_total_ecc_count", handle)
        replays = record("get_pcie_info", handle).get("pcie_metric", {}).get("pcie_replay_count")
        readings = self._kfd.health(gpu) if replays is None else {Fact.PCIE_REPLAYS: replays}
        readings[Fact.ECC_CORRECTED] = ecc.get("correctable_count")
        readings[Fact.ECC_UNCORRECTED] = ecc.get("uncorrectable_count")
        readings |= _bad_pages(self._smi.ask("get_gpu_bad_page_info", handle))
        up, down = ports_up_and_down(self._metrics(gpu))
        if up or ((down or self._is_left_out_of_a_hive(gpu)) and not self._is_blind_to_its_ports(gpu)):
            readings |= {Fact.LINKS_UP: up, Fact.LINKS_DOWN: down}
        # Not `gpu_xgmi_error_status`: the driver clears that counter when it is read.
        errors = record("get_gpu_ecc_count", handle, self._smi.member("AmdSmiGpuBlock", "XGMI_WAFL"))
        if gpu.hive_id and errors:
            readings[Fact.LINK_ERRORS] = (errors["correctable_count"] or 0) + (
                errors["uncorrectable_count"] or 0
            )
        return readings

    def errors_by_link(self, gpu: Device) -> dict[int, Readings]:
        """The driver counts xGMI errors only for a whole GPU."""
        return {}

    def _is_left_out_of_a_hive(self, gpu: Device) -> bool:
        """The driver does not read the ports of a GPU that is in no hive, so they can look disabled."""
        return not gpu.hive_id and gpu.model in self._models_in_hives

    def _is_blind_to_its_ports(self, gpu: Device) -> bool:
        """A virtual function cannot read them, and older drivers then call them all down.

        Peers alone prove nothing: KFD lists those that it found at boot, whatever has happened since.
        """
        twin = self._in_kfd.get(gpu.id)
        return (
            twin is not None and self._kfd.has_xgmi_peers(twin) and virtualisation(self._root) != BARE_METAL
        )

    def processes(self, gpu: Device) -> list[Process] | None:
        """KFD comes first: amdsmi looks each process up in /proc, where a container sees only its own."""
        listed = self._kfd.processes(self._in_kfd[gpu.id]) if gpu.id in self._in_kfd else None
        if listed is not None:
            return listed
        entries = self._smi.ask("get_gpu_process_list", self._handles[gpu.id])
        if entries is None:
            return None
        return [Process(entry["pid"]) for entry in entries if entry["memory_usage"]["vram_mem"] >= IDLE_BYTES]

    def close(self) -> None:
        self._smi.ask("shut_down")


def _bad_pages(pages: list[dict[str, int]] | None) -> Readings:
    if pages is None:
        return {}
    states = {page["status"] for page in pages}
    remapping = "failed" if _PAGE_UNRESERVABLE in states else "pending" if _PAGE_PENDING in states else "none"
    return {Fact.ROWS_REMAPPED: len(pages), Fact.REMAPPING: remapping}


def _generation(mt_per_s: int | None) -> int | None:
    return generation_of(mt_per_s / 1000) if mt_per_s else None


def _filled(record: _Record, other: _Record) -> _Record:
    """The record, with what it does not know taken from the other."""
    unknown = [field.name for field in fields(record) if getattr(record, field.name) is None]
    return replace(record, **{name: getattr(other, name) for name in unknown})
