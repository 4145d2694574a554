"""What the driver of a simulated machine reports: the same raw facts as NVML and amdsmi, classed alike."""

from __future__ import annotations

from dataclasses import replace
from itertools import permutations
from uuid import UUID

from linkprobe.capture.simulator.faults import FaultKind
from linkprobe.capture.simulator.network import port_rows, ports_of
from linkprobe.capture.simulator.node import SimulatedNode
from linkprobe.capture.simulator.spec import BLACKWELL, FULL_WIDTH, HOPPER, PciePeers
from linkprobe.capture.simulator.wiring import FabricRoute, pcie_path
from linkprobe.capture.topology.classify import classify
from linkprobe.capture.topology.interface import Topology
from linkprobe.capture.topology.nvidia.nvlink import data_gb_per_s
from linkprobe.schemas.state import (
    FabricFault,
    FabricState,
    PeerRefusal,
    Readings,
    Recovery,
    Throttle,
    state_rows,
)
from linkprobe.schemas.tables import Device, Link, State
from linkprobe.schemas.units import MIB, pcie_gb_per_s
from linkprobe.schemas.vocabulary import (
    MACHINE,
    Fact,
    LinkType,
    PciePath,
    Phase,
    Vendor,
    endpoint_number,
    gpu_id,
    host_id,
    link_id,
)

_DRIVER_VERSIONS = {Vendor.NVIDIA: "580.178.04", Vendor.AMD: "6.14.14"}
_KERNEL_VERSION = "6.8.0"
_FIRMWARE = "1.0"
_PARTITIONED = ("gfx942", "gfx950")

# KFD's costs for a path: an xGMI hop, and PCIe within a NUMA node and between two.
_XGMI_WEIGHT, _NEAR_PCIE_WEIGHT, _FAR_PCIE_WEIGHT = 15, 40, 72


_IDLE_CLOCK_MHZ = 210
_THROTTLED_CLOCK_SHARE, _CAPPED_CLOCK_SHARE = 0.4, 0.8
_SMALL_BAR_BYTES = 256 * MIB
_JOB_PID, _DESKTOP_PID = 48211, 1402

# A healthy machine has counted a few errors since it booted, and counts no more while it is measured.
_NEW_ECC_ERRORS = 12
_OLD_ERRORS_BELOW = 4


class SimulatedSource:
    """A `TopologySource`."""

    def __init__(self, node: SimulatedNode) -> None:
        self._node = node
        self._spec = node.spec
        self._amd = node.spec.vendor is Vendor.AMD

    def discover(self) -> Topology:
        spec = self._spec
        gpus = range(len(spec.gpus))
        devices = tuple(self._device(gpu) for gpu in gpus)
        links = [self._peer_link(src, dst) for src, dst in permutations(gpus, 2)]
        for gpu in gpus:
            for numa_node in spec.numa_nodes:
                inbound = self._host_link(numa_node, gpu)
                links += [inbound, replace(inbound, src=inbound.dst, dst=inbound.src)]
        return Topology(
            vendor=spec.vendor,
            source="simulator",
            host=self._node.host,
            kernel_version=_KERNEL_VERSION,
            driver_version=_DRIVER_VERSIONS[spec.vendor],
            devices=devices,
            links=classify(links, devices),
            numa_nodes=spec.numa_nodes,
            ports=ports_of(self._node),
            chassis_serial=None if spec.virtual_machine else f"SIM{self._number('chassis') % 10**7:07}",
        )

    def state(self, phase: Phase) -> list[State]:
        """What a process with root's rights would see."""
        node, spec = self._node, self._spec
        rows = state_rows(MACHINE, phase, {Fact.VIRTUALISATION: "kvm" if spec.virtual_machine else "none"})
        if spec.compute_capability >= HOPPER:
            rows += state_rows(MACHINE, phase, {Fact.CONFIDENTIAL: "off"})
        bridges: dict[str, Readings] = {}
        for gpu, place in enumerate(spec.gpus):
            name, busy = gpu_id(gpu), node.has(FaultKind.BUSY, gpu)
            health = _health(node, gpu, phase)
            rows += state_rows(name, phase, _clocks_and_link(node, gpu, busy) | health)
            if damaged := health.get(Fact.LINK_CRC_ERRORS):
                rows += state_rows(link_id(name, 0), phase, {Fact.LINK_CRC_ERRORS: damaged})
            if busy:
                rows.append(State(name, phase, Fact.JOB, float(_JOB_PID), "python"))
            if place.desktop:
                rows.append(State(name, phase, Fact.DESKTOP, float(_DESKTOP_PID), "Xorg"))
            bridges |= _bridge_links(node, gpu, busy)
        acs = "redirect" if node.has(FaultKind.ACS) else "off"
        for bridge, link in sorted(bridges.items()):
            rows += state_rows(bridge, phase, link | {Fact.PCIE_ERRORS: 0, Fact.ACS: acs})
        return rows + port_rows(node, phase)

    def state_under_load(self, gpu: str) -> list[State]:
        number = endpoint_number(gpu)
        rows = state_rows(gpu, Phase.LOAD, _clocks_and_link(self._node, number, working=True))
        for bridge, link in _bridge_links(self._node, number, working=True).items():
            rows += state_rows(bridge, Phase.LOAD, link)
        return rows

    def close(self) -> None:
        """Nothing is held open."""

    def _device(self, gpu: int) -> Device:
        spec, card, place = self._spec, self._spec.card, self._node.places[gpu]
        uuid = UUID(bytes=self._node.identity(f"uuid {gpu}"))
        return Device(
            id=gpu_id(gpu),
            model=card.model,
            architecture=card.architecture,
            pci_id=card.pci_id,
            integrated=card.integrated or None,
            bus_address=place.bus_address,
            vendor_index=gpu,
            uuid=str(uuid) if self._amd else f"GPU-{uuid}",
            runtime_uuid=f"GPU-{uuid.hex[:16]}" if self._amd else None,
            serial=None if spec.is_consumer else f"{self._number(f'serial {gpu}') % 10**13:013}",
            firmware=_FIRMWARE,
            slot=None if spec.virtual_machine else str(gpu + 1),
            numa_node=spec.gpus[gpu].numa_node,
            hive_id=self._hive(gpu) if self._amd else None,
            partition_mode="SPX" if card.architecture in _PARTITIONED else None,
            memory_partition_mode="NPS1" if card.architecture in _PARTITIONED else None,
            memory_bytes=spec.memory_bytes,
            memory_limit_gb_per_s=float(card.memory_gb_per_s),
            pcie_max_generation=card.pcie_generation,
            pcie_max_width=FULL_WIDTH,
            slot_max_generation=card.pcie_generation,
            slot_max_width=spec.gpus[gpu].pcie_width,
            pcie_bridges=place.bridges,
        )

    def _number(self, part: str) -> int:
        return int.from_bytes(self._node.identity(part)[:8], "little")

    def _hive(self, gpu: int) -> str | None:
        others = [other for other in range(len(self._spec.gpus)) if other != gpu]
        members = [other for other in others if self._node.wiring.route(gpu, other)]
        return str(self._number(f"hive {min(gpu, *members)}")) if members else None

    def _pcie_link(self, src: str, dst: str, *gpus: int) -> Link:
        generation = self._spec.card.pcie_generation
        width = min(self._spec.gpus[gpu].pcie_width for gpu in gpus)
        return Link(
            src=src,
            dst=dst,
            link_type=LinkType.PCIE,
            nominal_gb_per_s=pcie_gb_per_s(generation, width),
            pcie_generation=generation,
            pcie_width=width,
        )

    def _host_link(self, numa_node: int, gpu: int) -> Link:
        fabric, near = self._spec.host_fabric, self._spec.gpus[gpu].numa_node == numa_node
        if fabric is None:
            return replace(self._pcie_link(host_id(numa_node), gpu_id(gpu), gpu), same_numa=near)
        rate = round((fabric.links or 0) * (fabric.link_gb_per_s or 0), 2)
        return Link(
            src=host_id(numa_node),
            dst=gpu_id(gpu),
            link_type=LinkType.XGMI if self._amd else LinkType.C2C,
            link_count=fabric.links,
            nominal_gb_per_s=rate if near and rate else None,
            same_numa=near,
            coherent=True,
        )

    def _peer_link(self, src: int, dst: int) -> Link:
        node, gpus = self._node, self._spec.gpus
        route, path = node.wiring.route(src, dst), pcie_path(gpus[src], gpus[dst])
        if node.has(FaultKind.MISCLASSED, src, dst) or node.has(FaultKind.MISCLASSED, dst, src):
            route, path = None, PciePath.PHB
        near, access = path is not PciePath.SYS, node.wiring.peer_access(src, dst)
        link = self._fabric_link(route) if route else self._pcie_link(gpu_id(src), gpu_id(dst), src, dst)
        atomics = route is not None or (self._amd and access)
        link = replace(
            link, pcie_path=path, same_numa=near, peer_access=access, atomics_32=atomics, atomics_64=atomics
        )
        if self._amd:
            pcie_weight = _NEAR_PCIE_WEIGHT if near else _FAR_PCIE_WEIGHT
            return replace(
                link,
                hops=1 if route else 2 if near else 3,  # one for any xGMI pair, however far apart
                weight=_XGMI_WEIGHT * route.hops if route else pcie_weight,
                coherent=route is not None,
                dma=access,
                bidirectional=access,
            )
        refusal = (
            PeerRefusal.CHIPSET if self._spec.pcie_peer_access is PciePeers.NONE else PeerRefusal.TOPOLOGY
        )
        return link if access else replace(link, peer_status=refusal)

    def _fabric_link(self, route: FabricRoute) -> Link:
        fabric = self._spec.fabric
        assert fabric is not None
        direct = route.hops == 1
        rate = fabric.link_gb_per_s if self._amd else data_gb_per_s(fabric.link_gb_per_s)
        return Link(
            src=gpu_id(route.gpus[0]),
            dst=gpu_id(route.gpus[-1]),
            link_type=LinkType.XGMI if self._amd else LinkType.NVLINK,
            link_count=route.links if direct else None,
            switched=bool(fabric.switch_links),
            nominal_gb_per_s=round(float(route.links * rate), 2) if direct else 0.0,
        )


def _slot_link(node: SimulatedNode, gpu: int, working: bool) -> Readings:
    """An idle NVIDIA GPU drops its link to the first generation, unless it has C2C."""
    awake = working or node.spec.vendor is Vendor.AMD or node.spec.host_fabric
    return {
        Fact.PCIE_GENERATION: node.spec.card.pcie_generation if awake else 1,
        Fact.PCIE_WIDTH: node.trained_width(gpu),
    }


def _bridge_links(node: SimulatedNode, gpu: int, working: bool) -> dict[str, Readings]:
    generation = node.spec.card.pcie_generation
    full: Readings = {
        Fact.PCIE_GENERATION: generation,
        Fact.PCIE_WIDTH: FULL_WIDTH,
        Fact.PCIE_MAX_GENERATION: generation,
        Fact.PCIE_MAX_WIDTH: FULL_WIDTH,
    }
    slot = full | _slot_link(node, gpu, working)
    slot[Fact.PCIE_MAX_WIDTH] = node.spec.gpus[gpu].pcie_width
    bridges = node.places[gpu].bridges
    return {bridge: slot if bridge == bridges[-1] else full for bridge in bridges}


def _clocks_and_link(node: SimulatedNode, gpu: int, working: bool) -> Readings:
    typical, throttled = node.spec.typical, node.has(FaultKind.THROTTLE, gpu)
    capped = node.warmth.is_capped(gpu)
    share = _THROTTLED_CLOCK_SHARE if throttled else _CAPPED_CLOCK_SHARE if capped else 1
    working_mhz = round(typical.clock_mhz * share)
    return _slot_link(node, gpu, working) | {
        Fact.CLOCK_MHZ: working_mhz if working else _IDLE_CLOCK_MHZ,
        Fact.MAX_CLOCK_MHZ: typical.clock_mhz,
        Fact.MEMORY_CLOCK_MHZ: node.spec.memory_clock_mhz,
        Fact.POWER_LIMIT_WATTS: typical.power_watts,
        Fact.POWER_WATTS: round(typical.power_watts * node.warmth.power_shares[gpu]),
        Fact.TEMPERATURE_CELSIUS: int(node.warmth.celsius[gpu]),
        Fact.THROTTLE_REASONS: Throttle.THERMAL
        if throttled and working
        else Throttle.POWER_CAP
        if capped
        else "",
    }


def _health(node: SimulatedNode, gpu: int, phase: Phase) -> Readings:
    spec, consumer = node.spec, node.spec.is_consumer
    replays, corrected, link_errors = (
        byte % _OLD_ERRORS_BELOW for byte in node.identity(f"errors {gpu}")[:3]
    )
    facts: Readings = {
        Fact.PCIE_REPLAYS: replays,
        Fact.BAR_BYTES: _SMALL_BAR_BYTES if consumer else 1 << (spec.memory_bytes - 1).bit_length(),
        Fact.IOMMU: "off" if spec.virtual_machine else "passthrough",
    }
    if not spec.virtual_machine:
        facts[Fact.PCIE_ERRORS] = 0
    if not consumer:
        uncorrected = _NEW_ECC_ERRORS if node.has(FaultKind.ECC, gpu) and phase is Phase.AFTER else 0
        facts |= {Fact.ECC_CORRECTED: corrected, Fact.ECC_UNCORRECTED: uncorrected}
        # An uncorrectable error marks its row or page as bad, and it is taken out of use later.
        facts |= {
            Fact.ROWS_REMAPPED: min(uncorrected, 1),
            Fact.REMAPPING: "pending" if uncorrected else "none",
        }
    if spec.vendor is Vendor.NVIDIA:
        facts[Fact.RECOVERY_ACTION] = Recovery.NONE
    up, down = node.wiring.links_up(gpu), node.wiring.links_down[gpu]
    if up or down:
        facts |= {Fact.LINKS_UP: up, Fact.LINKS_DOWN: down, Fact.LINK_ERRORS: link_errors}
        if spec.vendor is Vendor.NVIDIA:
            facts |= {Fact.LINK_CRC_ERRORS: link_errors, Fact.LINK_RECOVERIES: 0}
            if spec.compute_capability < BLACKWELL:  # which counts no replays
                facts[Fact.LINK_REPLAYS] = 0
    if spec.registers_with_fabric:
        health = FabricFault.DEGRADED_BANDWIDTH if node.has(FaultKind.FABRIC_DEGRADED, gpu) else ""
        facts |= {Fact.FABRIC_STATE: FabricState.COMPLETE, Fact.FABRIC_HEALTH: health}
    return facts
