"""NVIDIA GPUs, through NVML."""

from __future__ import annotations

import ctypes
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from linkprobe.capture.topology.interface import GpuLost
from linkprobe.capture.topology.linux.pci import Card, PciBus
from linkprobe.capture.topology.linux.processes import Process
from linkprobe.capture.topology.linux.sysfs import may_open, read_fields
from linkprobe.capture.topology.nvidia import nvlink
from linkprobe.capture.topology.nvidia.calls import NvmlCalls, bus_address
from linkprobe.capture.topology.nvidia.fabric import read_registration
from linkprobe.capture.topology.nvidia.repairs import read_repairs
from linkprobe.schemas.state import PeerRefusal, Readings, Throttle
from linkprobe.schemas.tables import Device, Link
from linkprobe.schemas.units import valid_width
from linkprobe.schemas.vocabulary import DeviceStatus, Fact, LinkType, PciePath, Vendor

_PATH_OF_LEVEL = {
    0: PciePath.BOARD,
    10: PciePath.PIX,
    20: PciePath.PXB,
    30: PciePath.PHB,
    40: PciePath.NODE,
    50: PciePath.SYS,
}

# Plain numbers, because the binding's own constant for reading is a tuple by mistake.
_P2P_READ, _P2P_NVLINK, _P2P_ATOMICS = 0, 2, 3
_P2P_OK = 0
_P2P_REFUSALS = dict(enumerate(PeerRefusal, 1))

_C2C_COUNT_FIELD, _C2C_STATUS_FIELD, _C2C_SPEED_FIELD = 170, 171, 172
_SM_CLOCK, _MEMORY_CLOCK = 1, 2
_DIE_SENSOR = 0
_ECC_CORRECTED, _ECC_UNCORRECTED, _SINCE_DRIVER_LOAD = 0, 1, 0
_NUMA_MASK_WORDS, _NUMA_SCOPE = 4, 0
_CONFIDENTIAL_SETTINGS_VERSION = 0x1000014

# Idling (0x1), sync boost (0x10) and the display's clock (0x100) hold nothing back.
_THROTTLE_REASONS = {
    0x2: Throttle.CLOCK_SETTING,
    0x4: Throttle.POWER_CAP,
    0x8: Throttle.HARDWARE_SLOWDOWN,
    0x20: Throttle.THERMAL,
    0x40: Throttle.HARDWARE_THERMAL,
    0x80: Throttle.POWER_BRAKE,
}


class NvmlDriver:
    vendor = Vendor.NVIDIA
    source = "nvml"

    def __init__(self, pynvml: ModuleType, root: Path, init_error: str | None = None) -> None:
        """`pynvml` is initialised, or else `init_error` says why not, and then the driver has no GPUs."""
        self.notes: list[str] = []
        self._nvml = NvmlCalls(pynvml)
        self._root = root
        self._init_error = init_error
        self._open_error: str | None = None
        self._handles: dict[str, Any] = {}
        self._wiring: dict[str, nvlink.Wiring | None] = {}
        self._link_errors: dict[str, dict[int, Readings]] = {}

    def version(self) -> str | None:
        return self._nvml.call("nvmlSystemGetDriverVersion") or None

    def gpus(self) -> list[Device]:
        pynvml = self._nvml.pynvml
        gpus = []
        for index in range(self._nvml.ask("Count") or 0):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                pci_info = pynvml.nvmlDeviceGetPciInfo(handle)
            except pynvml.NVMLError as error:
                if error.value != pynvml.NVML_ERROR_NO_PERMISSION:
                    self._open_error = f"NVML cannot open it: {error}"
                    gpu = Device(id=str(index), vendor_index=index, status_detail=self._open_error)
                    gpus.append(replace(gpu, status=DeviceStatus.NO_DRIVER))
                continue
            self._handles[str(index)] = handle
            gpus.append(self._describe(index, handle, pci_info))
        addresses = {card.address for card in PciBus(self._root).cards()}
        addresses.update(gpu.bus_address for gpu in gpus if gpu.bus_address)
        for key, handle in self._handles.items():
            self._wiring[key] = nvlink.read_wiring(self._nvml, handle, addresses)
        if any(gpu.partition_mode for gpu in gpus):
            self.notes.append("MIG is on: a process sees one instance, which has no peer access or NVLink.")
        return gpus

    def _describe(self, index: int, handle: Any, pci_info: Any) -> Device:
        ask = self._nvml.ask
        capability = ask("CudaComputeCapability", handle)
        memory = ask("MemoryInfo", handle)
        fabric = read_registration(self._nvml, handle)
        name = ask("Name", handle)
        mig = (ask("MigMode", handle) or [0])[0] == 1
        product, vendor = divmod(pci_info.pciDeviceId, 1 << 16)
        return Device(
            id=str(index),
            model=name or None,
            architecture="sm_{}{}".format(*capability) if capability else None,
            pci_id=f"{vendor:04x}:{product:04x}" if vendor and product else None,
            integrated=self._is_integrated(handle) if name else None,
            bus_address=bus_address(pci_info),
            vendor_index=index,
            uuid=ask("UUID", handle) or None,
            serial=ask("Serial", handle) or None,
            firmware=ask("VbiosVersion", handle) or None,
            # Cards in slots all answer 1, so only an SXM module's position means anything.
            slot=self._module(handle) if fabric or "SXM" in (name or "") else None,
            numa_node=self._numa_node(handle),
            hive_id=fabric.clique if fabric else None,
            partition_mode="MIG" if mig else None,
            memory_bytes=(memory.total or None) if memory else None,
            memory_limit_gb_per_s=None if mig else self._memory_limit_gb_per_s(handle),
            pcie_max_generation=ask("GpuMaxPcieLinkGeneration", handle) or None,
            slot_max_generation=ask("MaxPcieLinkGeneration", handle) or None,
            slot_max_width=valid_width(ask("MaxPcieLinkWidth", handle)),
        )

    def _is_integrated(self, handle: Any) -> bool:
        """NVML's only sign of it is that such a GPU has no memory of its own to describe."""
        error = self._nvml.refusal("MemoryInfo", handle)
        return error is not None and error.value == self._nvml.pynvml.NVML_ERROR_NOT_SUPPORTED

    def _module(self, handle: Any) -> str | None:
        """Through a reference, the one form that every release of the binding takes."""
        position = ctypes.c_uint(0)
        self._nvml.ask("ModuleId", handle, ctypes.byref(position))
        return f"module {position.value}" if position.value else None

    def _memory_limit_gb_per_s(self, handle: Any) -> float | None:
        mhz = self._nvml.ask("MaxClockInfo", handle, _MEMORY_CLOCK)
        bits = self._nvml.ask("MemoryBusWidth", handle)
        transfers_per_clock = 2
        return round(mhz * transfers_per_clock * bits / 8 / 1000, 1) if mhz and bits else None

    def _numa_node(self, handle: Any) -> int | None:
        """From the memory affinity, since `NumaNodeId` is the node of the GPU's own memory."""
        words = self._nvml.ask("MemoryAffinity", handle, _NUMA_MASK_WORDS, _NUMA_SCOPE) or ()
        mask: int = sum(word << 64 * place for place, word in enumerate(words))
        return mask.bit_length() - 1 if mask.bit_count() == 1 else None

    def fault(self, card: Card) -> str | None:
        if self._init_error:
            return f"NVML will not start: {self._init_error}"
        if self._open_error and PciBus(self._root).is_silent(card.address):
            return self._open_error
        # A container lacks the card's entry or its device file, and a cgroup forbids the file.
        entry = read_fields(self._root / "proc/driver/nvidia/gpus" / card.address / "information", ":")
        device_file = self._root / f"dev/nvidia{entry.get('Device Minor')}"
        if entry.get("GPU Excluded") == "Yes" or not may_open(device_file):
            return None
        return self._open_error or "NVML does not list it, though the nvidia module is bound to it"

    def peer_link(self, src: Device, dst: Device) -> Link:
        pair = self._handles[src.id], self._handles[dst.id]
        status = self._nvml.ask("P2PStatus", *pair, _P2P_READ)
        atomics = _allowed(self._nvml.ask("P2PStatus", *pair, _P2P_ATOMICS))
        path = _PATH_OF_LEVEL.get(self._nvml.ask("TopologyCommonAncestor", *pair))
        link = Link(
            src=src.id,
            dst=dst.id,
            link_type=LinkType.PCIE if path else None,
            pcie_path=path,
            peer_access=_allowed(status),
            peer_status=_P2P_REFUSALS.get(status),
            atomics_32=atomics,
            atomics_64=atomics,
        )
        if src.partition_mode or dst.partition_mode:
            return replace(link, peer_access=False, peer_status="MIG is on")
        near, far = self._wiring[src.id], self._wiring[dst.id]
        over_nvlink = _allowed(self._nvml.ask("P2PStatus", *pair, _P2P_NVLINK))
        if near is None or far is None:
            return replace(link, link_type=LinkType.NVLINK) if over_nvlink else link
        wired = near.to_gpus[dst.bus_address]
        # Links to a switch say nothing of who else is on it, so the driver has to vouch for the pair.
        count = wired or (min(near.to_switches, far.to_switches) if over_nvlink else 0)
        if not count:
            return link
        return replace(
            link,
            link_type=LinkType.NVLINK,
            link_count=count,
            switched=not wired,
            nominal_gb_per_s=_rate(count, near.link_gb_per_s),
        )

    def host_link(self, gpu: Device) -> Link | None:
        handle, wiring = self._handles[gpu.id], self._wiring[gpu.id]
        link = Link(src=gpu.id, dst=gpu.id, coherent=True)
        if gpu.integrated:  # its copies stay in the host's memory, whatever link it claims
            return replace(link, link_type=LinkType.INTERNAL)
        if wiring and wiring.to_cpu:
            rate = _rate(wiring.to_cpu, wiring.link_gb_per_s)
            return replace(link, link_type=LinkType.NVLINK, link_count=wiring.to_cpu, nominal_gb_per_s=rate)
        if not self._has_c2c(handle):
            return None
        count, mb_per_s = self._nvml.fields(handle, [_C2C_COUNT_FIELD, _C2C_SPEED_FIELD])
        states = self._nvml.fields(handle, [(_C2C_STATUS_FIELD, number) for number in range(count or 0)])
        up = sum(state != 0 for state in states) or None
        rate = _rate(up, mb_per_s / 1000 if mb_per_s else None)
        return replace(link, link_type=LinkType.C2C, link_count=up, nominal_gb_per_s=rate)

    def link_and_clocks(self, gpu: Device) -> Readings:
        ask, handle = self._nvml.ask, self._handles[gpu.id]
        milliwatts, drawn = ask("EnforcedPowerLimit", handle), ask("PowerUsage", handle)
        reasons = ask("CurrentClocksEventReasons", handle)
        if reasons is None:  # its name before driver 535
            reasons = ask("CurrentClocksThrottleReasons", handle)
        named = ",".join(name for bit, name in _THROTTLE_REASONS.items() if bit & (reasons or 0))
        return {
            Fact.PCIE_GENERATION: ask("CurrPcieLinkGeneration", handle) or None,
            Fact.PCIE_WIDTH: valid_width(ask("CurrPcieLinkWidth", handle)),
            Fact.CLOCK_MHZ: ask("ClockInfo", handle, _SM_CLOCK) or None,
            Fact.MAX_CLOCK_MHZ: ask("MaxClockInfo", handle, _SM_CLOCK) or None,
            Fact.MEMORY_CLOCK_MHZ: ask("ClockInfo", handle, _MEMORY_CLOCK) or None,
            Fact.POWER_LIMIT_WATTS: milliwatts / 1000 if milliwatts else None,
            Fact.POWER_WATTS: drawn / 1000 if drawn else None,
            Fact.TEMPERATURE_CELSIUS: ask("Temperature", handle, _DIE_SENSOR) or None,
            Fact.THROTTLE_REASONS: None if reasons is None else named,
        }

    def health(self, gpu: Device) -> Readings:
        ask, handle = self._nvml.ask, self._handles[gpu.id]
        bar = ask("BAR1MemoryInfo", handle)
        readings: Readings = {
            Fact.PCIE_REPLAYS: ask("PcieReplayCounter", handle),
            Fact.ECC_CORRECTED: ask("TotalEccErrors", handle, _ECC_CORRECTED, _SINCE_DRIVER_LOAD),
            Fact.ECC_UNCORRECTED: ask("TotalEccErrors", handle, _ECC_UNCORRECTED, _SINCE_DRIVER_LOAD),
            Fact.BAR_BYTES: (bar.bar1Total or None) if bar else None,
            Fact.CONFIDENTIAL: self._confidential(),
            **read_repairs(self._nvml, handle),
        }
        self._link_errors[gpu.id] = {}
        if gpu.partition_mode:  # MIG turns the links off on purpose
            return readings
        if states := nvlink.read_states(self._nvml, handle):
            readings[Fact.LINKS_UP] = len(states.up)
            readings[Fact.LINKS_DOWN] = len(states.down)
            totals, self._link_errors[gpu.id] = nvlink.read_errors(self._nvml, handle, states)
            readings |= totals
        if fabric := read_registration(self._nvml, handle):
            readings[Fact.FABRIC_STATE] = fabric.state
            readings[Fact.FABRIC_HEALTH] = fabric.health
        return readings

    def errors_by_link(self, gpu: Device) -> dict[int, Readings]:
        return self._link_errors.get(gpu.id, {})

    def _confidential(self) -> str | None:
        """Protected PCIe, which encrypts the copies of several GPUs, is a setting apart from the feature."""
        settings = (ctypes.c_uint * 5)(_CONFIDENTIAL_SETTINGS_VERSION)
        if self._nvml.call("nvmlSystemGetConfComputeSettings", ctypes.byref(settings)) == 0:
            _version, _environment, feature, _developer_mode, multi_gpu_mode = settings
            return "on" if feature or multi_gpu_mode else "off"
        state = self._nvml.call("nvmlSystemGetConfComputeState")  # all that older drivers have
        return state and ("on" if state.ccFeature else "off")

    def processes(self, gpu: Device) -> list[Process] | None:
        handle, pynvml = self._handles[gpu.id], self._nvml.pynvml
        listed = self._processes(handle)
        # A lost GPU may still give its name and address, which the driver keeps.
        for error in (
            self._nvml.refusal("MemoryInfo", handle),
            self._nvml.refusal("ClockInfo", handle, _SM_CLOCK),
        ):
            if error and error.value in (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED):
                raise GpuLost(gpu.id, f"NVML cannot open it: {error}")
        return listed

    def _processes(self, handle: Any) -> list[Process] | None:
        # By their versioned names: on an old driver, the plain ones raise an error that is not NVML's.
        ask = self._nvml.ask
        computing = ask("ComputeRunningProcesses_v3", handle)
        if computing is None:
            return None
        computing += ask("MPSComputeRunningProcesses_v3", handle) or []
        drawing = ask("GraphicsRunningProcesses_v3", handle) or []
        memory = {process.pid: process.usedGpuMemory for process in drawing + computing}
        computes, draws = ({process.pid for process in listed} for listed in (computing, drawing))
        listed = [Process(pid, used, pid in computes, pid in draws) for pid, used in memory.items()]
        # Only the second version leaves out what the driver reserves. Over C2C, Linux's own cache counts too.
        usage = ask("MemoryInfo", handle, self._nvml.pynvml.nvmlMemory_v2)
        if usage and None not in memory.values() and not self._has_c2c(handle):
            listed.append(Process(None, usage.used - sum(memory.values())))
        return listed

    def _has_c2c(self, handle: Any) -> bool:
        mode = self._nvml.ask("C2cModeInfoV", handle)
        return bool(mode and mode.isC2cEnabled)

    def close(self) -> None:
        self._nvml.call("nvmlShutdown")


def _allowed(p2p_status: int | None) -> bool | None:
    if p2p_status == _P2P_OK:
        return True
    return False if p2p_status in _P2P_REFUSALS else None


def _rate(link_count: int | None, link_gb_per_s: float | None) -> float | None:
    return round(link_count * link_gb_per_s, 2) if link_count and link_gb_per_s else None
