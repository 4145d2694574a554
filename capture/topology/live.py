"""This machine's topology and state: a vendor's driver, joined to sysfs by bus address."""

from __future__ import annotations

import platform
from dataclasses import replace
from itertools import permutations
from pathlib import Path

from linkprobe.capture.topology.absent import absent_gpus, require_usable
from linkprobe.capture.topology.classify import classify, rank_nearest
from linkprobe.capture.topology.interface import Driver, GpuLost, Topology
from linkprobe.capture.topology.linux import host
from linkprobe.capture.topology.linux.pci import PciBus
from linkprobe.capture.topology.linux.pcie_paths import PciePaths, card_address
from linkprobe.capture.topology.linux.processes import Process, ProcessWatch
from linkprobe.capture.topology.linux.rdma import RdmaPorts
from linkprobe.schemas.state import Readings, state_rows
from linkprobe.schemas.tables import Device, Link, State
from linkprobe.schemas.units import bus_order
from linkprobe.schemas.vocabulary import (
    MACHINE,
    DeviceStatus,
    Fact,
    LinkType,
    Phase,
    gpu_id,
    host_id,
    link_id,
)


class LiveSource:
    """A `TopologySource`. `root` is the folder that holds sys, proc and dev."""

    def __init__(self, driver: Driver, root: Path) -> None:
        self._driver = driver
        self._bus = PciBus(root)
        self._numa = host.NumaNodes(root)
        self._virtualisation = host.virtualisation(root)
        self._chassis_serial = host.chassis_serial(root)
        self._paths = PciePaths(self._bus, virtual=self._virtualisation not in (None, host.BARE_METAL))
        self._watch = ProcessWatch(root)
        self._rdma = RdmaPorts(root, self._bus, self._paths)
        self._topology: Topology | None = None
        # By gpuN. The devices keep the driver's own ids, so that it can be asked about them.
        self._gpus: dict[str, Device] = {}
        self._fabric_to_host: dict[str, Link | None] = {}

    def discover(self) -> Topology:
        if self._topology is None:
            self._topology = self._discover(self._driver.gpus())
        return self._topology

    def _discover(self, counted: list[Device]) -> Topology:
        try:
            return self._describe(counted)
        except GpuLost as lost:
            return self._discover(
                [
                    replace(gpu, status=DeviceStatus.NO_DRIVER, status_detail=lost.cause)
                    if gpu.id == lost.gpu
                    else gpu
                    for gpu in counted
                ]
            )

    def _describe(self, counted: list[Device]) -> Topology:
        self._gpus = {}
        listed = [gpu for gpu in counted if gpu.status is DeviceStatus.INCLUDED]
        absent = absent_gpus(self._driver, counted, self._bus.cards())
        require_usable(self._driver, listed, absent)
        devices = []
        for number, found in enumerate(sorted(listed + absent, key=lambda gpu: bus_order(gpu.bus_address))):
            name, gpu = gpu_id(number), self._placed(found)
            if gpu.status is DeviceStatus.INCLUDED:
                self._fabric_to_host[name] = self._driver.host_link(gpu)
                if self._fabric_to_host[name]:  # its PCIe link carries no copies, and is narrow by design
                    gpu = _without_pcie(gpu)
                self._gpus[name] = gpu
            devices.append(replace(gpu, id=name))
        links = [self._peer_link(src, dst) for src, dst in permutations(self._gpus, 2)]
        links = rank_nearest(links)
        for name in self._gpus:
            for node in self._numa.permitted:
                link = self._host_link(name, node)
                links += [
                    replace(link, src=host_id(node), dst=name),
                    replace(link, src=name, dst=host_id(node)),
                ]
        notes = list(self._driver.notes)
        if len({gpu.bus_address for gpu in listed}) < len(listed):
            notes.append("A card's partitions share one bus address, so they cannot be told apart.")
        if unwatched := [name for name, gpu in self._gpus.items() if self._driver.processes(gpu) is None]:
            notes.append(
                f"Jobs on {', '.join(unwatched)} cannot be detected: the driver will not list processes."
            )
        return Topology(
            vendor=self._driver.vendor,
            source=self._driver.source,
            host=platform.node() or None,
            kernel_version=platform.release() or None,
            driver_version=self._driver.version(),
            devices=tuple(devices),
            links=classify(links, devices),
            numa_nodes=self._numa.permitted,
            notes=tuple(notes),
            ports=self._rdma.discover(devices),
            chassis_serial=self._chassis_serial,
        )

    def _placed(self, gpu: Device) -> Device:
        """The GPU with its slot, NUMA node and PCI id."""
        node = self._bus.numa_node(card_address(gpu))
        # The partitions of one card can belong to different nodes, which only the driver knows.
        if node is None or (gpu.card and gpu.numa_node is not None):
            node = gpu.numa_node
        pci_id = gpu.pci_id or self._bus.pci_id(card_address(gpu))
        return replace(self._paths.with_slot(gpu), numa_node=self._numa.nearest(node), pci_id=pci_id)

    def _peer_link(self, src_name: str, dst_name: str) -> Link:
        src, dst = self._gpus[src_name], self._gpus[dst_name]
        link = replace(self._driver.peer_link(src, dst), src=src_name, dst=dst_name)
        if src.numa_node is not None and dst.numa_node is not None:
            link = replace(link, same_numa=src.numa_node == dst.numa_node)
        if card_address(src) == card_address(dst):
            return link
        link = replace(link, pcie_path=link.pcie_path or self._paths.between(src, dst))
        if link.link_type is None and link.pcie_path:
            link = replace(link, link_type=LinkType.PCIE)
        return self._paths.with_rate(link, src, dst) if link.link_type is LinkType.PCIE else link

    def _host_link(self, name: str, node: int) -> Link:
        gpu, fabric = self._gpus[name], self._fabric_to_host[name]
        near = None if gpu.numa_node is None else gpu.numa_node == node
        if fabric is None:
            pcie = Link(src=name, dst=name, link_type=LinkType.PCIE, same_numa=near)
            return self._paths.with_rate(pcie, gpu)
        # The link between sockets is far slower than such a fabric, and no driver gives its rate.
        return replace(fabric, same_numa=near, nominal_gb_per_s=fabric.nominal_gb_per_s if near else None)

    def state(self, phase: Phase) -> list[State]:
        devices = self.discover().devices
        machine: Readings = {Fact.VIRTUALISATION: self._virtualisation}
        processes: dict[str, list[Process]] = {}
        rows = [State(MACHINE, phase, Fact.ENVIRONMENT, text=setting) for setting in host.copy_variables()]
        for name, gpu in self._gpus.items():
            address = card_address(gpu)
            readings = self._link_and_clocks(name) | self._driver.health(gpu)
            readings[Fact.PCIE_ERRORS] = self._bus.errors(self._bus.edge(address))
            readings[Fact.IOMMU] = self._bus.iommu(address)
            readings[Fact.BAR_BYTES] = readings.get(Fact.BAR_BYTES) or self._bus.largest_bar_bytes(address)
            if confidential := readings.pop(Fact.CONFIDENTIAL, None):
                machine[Fact.CONFIDENTIAL] = confidential
            try:
                processes[name] = self._driver.processes(gpu) or []
            except GpuLost as lost:  # nvidia-smi, too, gives that as the fabric state
                readings = {Fact.PCIE_ERRORS: readings[Fact.PCIE_ERRORS], Fact.FABRIC_STATE: lost.cause}
            rows += state_rows(name, phase, readings)
            for link, errors in self._driver.errors_by_link(gpu).items():
                rows += state_rows(link_id(name, link), phase, errors)
        for device in devices:  # a process that replaced another may never have seen the GPU working
            if phase is Phase.AFTER and device.status is DeviceStatus.NO_DRIVER:
                rows += state_rows(device.id, phase, {Fact.FABRIC_STATE: device.status_detail})
        bridges = {bridge for gpu in self._gpus.values() for bridge in self._paths.outer_bridges(gpu)}
        for bridge in sorted(bridges):
            health: Readings = {Fact.PCIE_ERRORS: self._bus.errors(bridge), Fact.ACS: self._bus.acs(bridge)}
            rows += state_rows(bridge, phase, self._bridge_link(bridge) | health)
        rows += self._rdma.rows(self.discover().ports, phase)
        return state_rows(MACHINE, phase, machine) + rows + self._watch.rows(processes, phase)

    def state_under_load(self, gpu: str) -> list[State]:
        self.discover()
        self._watch.note_use(gpu)
        rows = state_rows(gpu, Phase.LOAD, self._link_and_clocks(gpu))
        if not self._fabric_to_host[gpu]:
            for bridge in self._paths.outer_bridges(self._gpus[gpu]):
                rows += state_rows(bridge, Phase.LOAD, self._bridge_link(bridge))
        return rows

    def _link_and_clocks(self, name: str) -> Readings:
        gpu = self._gpus[name]
        readings = self._driver.link_and_clocks(gpu)
        if self._fabric_to_host[name]:
            return readings | {Fact.PCIE_GENERATION: None, Fact.PCIE_WIDTH: None}
        if self._paths.outer_bridges(gpu) and not (
            readings.get(Fact.PCIE_GENERATION) and readings.get(Fact.PCIE_WIDTH)
        ):
            generation, width = self._bus.current_link(self._bus.edge(card_address(gpu)))
            readings[Fact.PCIE_GENERATION] = readings.get(Fact.PCIE_GENERATION) or generation
            readings[Fact.PCIE_WIDTH] = readings.get(Fact.PCIE_WIDTH) or width
        return readings

    def _bridge_link(self, bridge: str) -> Readings:
        facts = (Fact.PCIE_GENERATION, Fact.PCIE_WIDTH, Fact.PCIE_MAX_GENERATION, Fact.PCIE_MAX_WIDTH)
        return dict(zip(facts, self._bus.current_link(bridge) + self._bus.max_link(bridge), strict=True))

    def close(self) -> None:
        self._driver.close()


def _without_pcie(gpu: Device) -> Device:
    return replace(
        gpu, pcie_max_generation=None, pcie_max_width=None, slot_max_generation=None, slot_max_width=None
    )
