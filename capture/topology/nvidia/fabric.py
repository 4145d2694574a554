"""A GPU's registration with the NVSwitch fabric, and what the driver finds amiss there."""

from __future__ import annotations

import ctypes
import uuid
from dataclasses import dataclass
from typing import Any

from linkprobe.capture.topology.nvidia.calls import NvmlCalls
from linkprobe.schemas.state import FabricFault, FabricState

_REGISTERED = 3
_FABRIC_STATES = {1: FabricState.NOT_STARTED, 2: FabricState.IN_PROGRESS, _REGISTERED: FabricState.COMPLETE}

# The fields of the health mask: shift, width, and the value that means all is well. 0 means "not known".
_HEALTH_FIELDS = {
    FabricFault.DEGRADED_BANDWIDTH: (0, 0x3, 2),
    FabricFault.ROUTE_RECOVERY: (2, 0x3, 2),
    FabricFault.UNHEALTHY_ROUTE: (4, 0x3, 2),
    FabricFault.ACCESS_TIMEOUT: (6, 0x3, 2),
    FabricFault.INCORRECT_CONFIGURATION: (8, 0xF, 1),
}

# The fabric records are declared here, since some releases of the binding get the cluster id's size wrong.
_FABRIC_MEMBERS = (
    ("clusterUuid", ctypes.c_uint8 * 16),
    ("status", ctypes.c_uint32),
    ("cliqueId", ctypes.c_uint32),
    ("state", ctypes.c_uint8),
)


class _FabricV1(ctypes.Structure):
    _fields_ = _FABRIC_MEMBERS


class _FabricV2(ctypes.Structure):
    _fields_ = (("version", ctypes.c_uint32), *_FABRIC_MEMBERS, ("healthMask", ctypes.c_uint32))


_FABRIC_VERSION_2 = 2 << 24 | ctypes.sizeof(_FabricV2)


@dataclass(frozen=True)
class Registration:
    state: str  # a `FabricState`, or the failure
    health: str | None  # what is amiss, comma-separated
    clique: str | None = None  # shared by the GPUs that can reach each other


def read_registration(nvml: NvmlCalls, handle: Any) -> Registration | None:
    """None for a GPU that has no fabric, or a driver that will not say."""
    for query, record in (("GpuFabricInfoV", _FabricV2(_FABRIC_VERSION_2)), ("GpuFabricInfo", _FabricV1())):
        if nvml.ask(query, handle, ctypes.byref(record)) is None or record.state not in _FABRIC_STATES:
            continue
        health = _health(getattr(record, "healthMask", 0))
        if record.state != _REGISTERED:
            return Registration(_FABRIC_STATES[record.state], health)
        if record.status:
            return Registration(f"failed: {nvml.pynvml.NVMLError(record.status)}", health)
        cluster = uuid.UUID(bytes=bytes(record.clusterUuid))
        clique = f"{cluster}.{record.cliqueId}" if cluster.int else str(record.cliqueId)
        return Registration(_FABRIC_STATES[_REGISTERED], health, clique)
    return None


def _health(mask: int) -> str | None:
    values = {word: (mask >> shift & width, well) for word, (shift, width, well) in _HEALTH_FIELDS.items()}
    amiss = {word: value != well for word, (value, well) in values.items() if value}
    return ",".join(word for word in amiss if amiss[word]) if amiss else None
