"""Chooses the buffers that a scope needs and the memory allows, and says where they fall short."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from linkprobe.capture.plan.soak import HOST_SLOTS, SOAK_BYTES, places_on_a_gpu
from linkprobe.capture.plan.suites import (
    DEVICE_MEMORY_BYTES,
    HOST_MEMORY_BYTES,
    LOAD_BYTES,
    Machine,
    Scope,
    power_of_two_within,
)
from linkprobe.capture.runtime.interface import RuntimeInfo
from linkprobe.schemas.tables import Device, Link
from linkprobe.schemas.units import GIB, MIB, format_size
from linkprobe.schemas.vocabulary import Suite

LEAST_BUFFER_BYTES = 4 * MIB

# A GPU holds two buffers, so at most 3 GiB, or 8 in a soak. All the pinned buffers hold at most 1 GiB.
_MAX_DEVICE_BUFFER_BYTES = 3 * GIB // 2
_MAX_SOAK_BUFFER_BYTES = 4 * GIB
_MAX_PINNED_BYTES = GIB
_SHARE_OF_FREE_MEMORY = 0.45

# Several times any L2 cache. MI300 and later have 256 MiB of Infinity Cache besides.
_LEAST_MEMORY_TEST_BYTES = 256 * MIB
_WITH_INFINITY_CACHE = ("gfx94", "gfx95")


class TooLittleMemory(Exception):
    """Not even the smallest buffers fit on a GPU."""


def size_buffers(
    gpus: Sequence[Device],
    links: Iterable[Link],
    numa_nodes: Sequence[int],
    free_bytes: int,
    runtime: RuntimeInfo,
    scope: Scope,
) -> Machine:
    """The machine with the buffers to ask for. `free_bytes` is that of the GPU which has least."""
    nodes = host_nodes(gpus, numa_nodes, with_remote=Suite.HOST in scope.suites)
    most = _MAX_SOAK_BUFFER_BYTES if scope.soaks else _MAX_DEVICE_BUFFER_BYTES
    device_limit = min(most, power_of_two_within(free_bytes * _SHARE_OF_FREE_MEMORY))
    if device_limit < LEAST_BUFFER_BYTES:
        raise TooLittleMemory(f"a GPU has only {format_size(free_bytes)} of free memory")
    host_limit = power_of_two_within(_MAX_PINNED_BYTES / len(set(chain(*nodes.values()))))

    largest = max(scope.sizes)
    device_bytes, host_bytes = [LEAST_BUFFER_BYTES, largest], [LEAST_BUFFER_BYTES, largest]
    if Suite.MEMORY in scope.suites:
        device_bytes.append(DEVICE_MEMORY_BYTES)
        host_bytes.append(HOST_MEMORY_BYTES if scope.thorough else 0)
    if Suite.LOAD in scope.suites:
        device_bytes.append(min(largest, LOAD_BYTES) * len(gpus))
        host_bytes.append(2 * min(largest, LOAD_BYTES))
    if scope.soaks:
        device_bytes.append(SOAK_BYTES * places_on_a_gpu(len(gpus)))
        host_bytes.append(HOST_SLOTS * SOAK_BYTES * len(gpus))
    cached = any((gpu.architecture or "").startswith(_WITH_INFINITY_CACHE) for gpu in gpus)
    return Machine(
        gpus=tuple(gpu.id for gpu in gpus),
        links={(link.src, link.dst): link for link in links},
        host_nodes=nodes,
        device_bytes=min(max(device_bytes), device_limit),
        host_bytes=min(max(host_bytes), host_limit, device_limit),
        cpu_threads=runtime.cpu_threads,
        least_memory_test_bytes=DEVICE_MEMORY_BYTES if cached else _LEAST_MEMORY_TEST_BYTES,
        needs_kernel_copies=not runtime.stages_without_peer_access,
    )


def host_nodes(
    devices: Sequence[Device], permitted: Sequence[int], with_remote: bool
) -> dict[str, tuple[int, ...]]:
    """For each GPU, its nearest permitted NUMA node, then a remote one."""
    nearest = {
        device.id: min(permitted, key=lambda node: abs(node - (device.numa_node or 0))) for device in devices
    }
    # Nodes that some GPU needs anyway cost no more pinned memory. Nodes are numbered socket by socket,
    # so the farthest number is on another socket if there is one.
    needed = set(nearest.values())
    candidates = needed if len(needed) > 1 else set(permitted)
    chosen: dict[str, tuple[int, ...]] = {}
    for gpu, near in nearest.items():
        remote = max(candidates, key=lambda node: (abs(node - near), node))
        chosen[gpu] = (near, remote) if with_remote and remote != near else (near,)
    return chosen


def placement_notes(landed: Mapping[int, int | None], numa_nodes: Sequence[int]) -> Iterator[str]:
    for asked, found in landed.items():
        buffer = f"The host buffer meant for NUMA node {asked}"
        if found is None and len(numa_nodes) > 1:
            yield f"{buffer} is assumed to be there: the system did not say where it is."
        elif found not in (None, asked):
            yield f"{buffer} landed on node {found}. Its results are reported under node {found}."


def shortage_notes(scope: Scope, machine: Machine) -> Iterator[str]:
    device_size, host_size = format_size(machine.device_bytes), format_size(machine.host_bytes)
    if machine.device_bytes < max(scope.sizes):
        yield f"Larger copies were shrunk to {device_size}, to fit in GPU memory."
    if Suite.HOST in scope.suites and machine.host_bytes < min(max(scope.sizes), machine.device_bytes):
        yield f"Larger host copies were shrunk to {host_size}, to fit in pinned host memory."
    if Suite.MEMORY in scope.suites and machine.device_bytes < machine.least_memory_test_bytes:
        yield "Device memory was not measured: so little is free that the test would time only the cache."
    elif Suite.MEMORY in scope.suites and machine.device_bytes < DEVICE_MEMORY_BYTES:
        yield f"Device memory was measured on only {device_size}, because too little of it is free."
