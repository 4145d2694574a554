"""What the host says about itself: NUMA nodes, virtualisation, and the variables that change copies."""

from __future__ import annotations

import os
import re
from pathlib import Path

from linkprobe.capture.topology.linux.sysfs import parse_ranges, read_fields, read_text

# By name, not by prefix: a capture is meant to be shared, and other variables can hold paths or secrets.
COPY_VARIABLES = (
    "AMD_SERIALIZE_COPY",
    "AMD_SERIALIZE_KERNEL",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_DEVICE_MAX_COPY_CONNECTIONS",
    "CUDA_DEVICE_ORDER",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "GPU_FORCE_BLIT_COPY_SIZE",
    "GPU_MAX_HW_QUEUES",
    "HIP_HOST_COHERENT",
    "HIP_LAUNCH_BLOCKING",
    "HIP_VISIBLE_DEVICES",
    "HSA_CU_MASK",
    "HSA_ENABLE_PEER_SDMA",
    "HSA_ENABLE_SDMA",
    "HSA_ENABLE_SDMA_GANG",
    "HSA_FORCE_FINE_GRAIN_PCIE",
    "HSA_OVERRIDE_GFX_VERSION",
    "HSA_XNACK",
    "NVIDIA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ROC_P2P_SDMA_SIZE",
)

# A word in the firmware's vendor or product name, and the hypervisor that it gives away.
_HYPERVISORS = {
    "qemu": "kvm",
    "kvm": "kvm",
    "openstack": "kvm",
    "vmware": "vmware",
    "xen": "xen",
    "cloud hypervisor": "cloud-hypervisor",
    "microsoft corporation virtual machine": "hyper-v",
    "google compute engine": "google",
    "amazon ec2": "amazon",
}
BARE_METAL = "none"

_PLACEHOLDER = re.compile(r"\D*|0+|0?1234567890?")


def copy_variables() -> list[str]:
    return [f"{name}={os.environ[name]}" for name in COPY_VARIABLES if name in os.environ]


def virtualisation(root: Path) -> str | None:
    """The hypervisor, `none`, or None where the system gives no sign either way."""
    flags = _cpu_flags(root)
    # Bare-metal cloud instances carry their provider's name too, so the CPU's word comes first.
    if flags is not None and "hypervisor" not in flags:
        return BARE_METAL
    names = (read_text(root / "sys/class/dmi/id" / name) for name in ("sys_vendor", "product_name"))
    firmware = " ".join(name for name in names if name).lower()
    if flags is None and ".metal" in firmware:
        return BARE_METAL
    named = next((name for word, name in _HYPERVISORS.items() if word in firmware), None)
    named = named or read_text(root / "sys/hypervisor/type")
    if named or flags is not None:
        return named or "unnamed hypervisor"
    return BARE_METAL if firmware else None


def chassis_serial(root: Path) -> str | None:
    """The one on the machine's label. Only root may read it, and firmware often holds a placeholder."""
    serials = (read_text(root / "sys/class/dmi/id" / name) for name in ("product_serial", "chassis_serial"))
    return next((serial for serial in serials if serial and not _PLACEHOLDER.fullmatch(serial)), None)


def _cpu_flags(root: Path) -> list[str] | None:
    """The first CPU's flags, on x86. Reading on through hundreds of CPUs would be slow."""
    try:
        with (root / "proc/cpuinfo").open(encoding="utf-8", errors="replace") as lines:
            return next((line.split() for line in lines if line.startswith("flags")), None)
    except OSError:
        return None


class NumaNodes:
    def __init__(self, root: Path) -> None:
        self._folder = root / "sys/devices/system/node"
        with_cpus = parse_ranges(read_text(self._folder / "has_cpu"))
        with_memory = parse_ranges(read_text(self._folder / "has_memory"))
        allowed = parse_ranges(read_fields(root / "proc/self/status", ":").get("Mems_allowed_list"))
        # A GPU's own memory and CXL memory are nodes too, and some CPU dies have no memory.
        self.ordinary = tuple(sorted(with_cpus & with_memory)) or (0,)
        self.permitted = tuple(node for node in self.ordinary if node in allowed) or self.ordinary

    def nearest(self, node: int | None) -> int | None:
        """The node with CPUs and memory that is closest to this one."""
        if len(self.ordinary) == 1:
            return self.ordinary[0]
        if node is None or node in self.ordinary:
            return node
        online = sorted(parse_ranges(read_text(self._folder / "online")))
        row = (read_text(self._folder / f"node{node}/distance") or "").split()
        distances = [(int(text), other) for other, text in zip(online, row, strict=False) if text.isdecimal()]
        return next((other for _, other in sorted(distances) if other in self.ordinary), None)
