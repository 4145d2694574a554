"""What a capture says about its machine and its settings, as text that can be set side by side."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from linkprobe.analyze.model.parts import FABRIC, Medium
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.ports import ACTIVE
from linkprobe.schemas.tables import Device
from linkprobe.schemas.units import format_size
from linkprobe.schemas.vocabulary import MACHINE, Fact, Phase

ANY_PATH = frozenset(Medium)
THROUGH_PCIE = ANY_PATH - FABRIC - {Medium.MEMORY}
_COLLECTIVES = frozenset({Medium.COLLECTIVE})


class Property(NamedTuple):
    name: str
    # The paths that a change in it could slow.
    slows: frozenset[Medium] = ANY_PATH
    # It tells one card from another: news on the same machine, and noise between two.
    identifies: bool = False
    # It is absent when it is not set, where any other is absent because it is not known.
    optional: bool = False
    is_setting: bool = False


MODEL = Property("model")

_OF_MACHINE: dict[Property, Callable[[Capture], object]] = {
    Property("driver"): lambda capture: capture.run.driver_version,
    Property("runtime"): lambda capture: capture.run.runtime_version,
    Property("kernel"): lambda capture: capture.run.kernel_version,
    Property("GPUs", frozenset()): lambda capture: len(capture.devices),
    Property("origin", frozenset()): lambda capture: capture.run.origin,
    Property("linkprobe", frozenset()): lambda capture: capture.run.linkprobe_version,
}
_OF_GPU: dict[Property, Callable[[Device], object]] = {
    MODEL: lambda gpu: gpu.model,
    Property("firmware"): lambda gpu: gpu.firmware,
    Property("status", frozenset()): lambda gpu: gpu.status,
    Property("serial", identifies=True): lambda gpu: gpu.serial,
    Property("UUID", identifies=True): lambda gpu: None if gpu.serial else gpu.uuid,
    Property("bus address", frozenset(), identifies=True): lambda gpu: gpu.bus_address,
    Property("NUMA node", THROUGH_PCIE): lambda gpu: gpu.numa_node,
    Property("partition mode"): lambda gpu: gpu.partition_mode,
    Property("memory partition mode"): lambda gpu: gpu.memory_partition_mode,
    Property("slot's PCIe generation", THROUGH_PCIE): lambda gpu: gpu.slot_max_generation,
    Property("slot's PCIe width", THROUGH_PCIE): lambda gpu: gpu.slot_max_width,
}
# Counters and clocks are left out: they differ between any two captures.
_OF_STATE: dict[str, Property] = {
    Fact.LINKS_UP: Property("links up", frozenset()),
    Fact.LINKS_DOWN: Property("links down", frozenset()),
    Fact.FABRIC_STATE: Property("fabric state", FABRIC),
    Fact.FABRIC_HEALTH: Property("fabric faults", FABRIC),
    Fact.MAX_CLOCK_MHZ: Property("highest clock (MHz)"),
    Fact.POWER_LIMIT_WATTS: Property("power limit (W)"),
    Fact.BAR_BYTES: Property("BAR size", THROUGH_PCIE),
    Fact.IOMMU: Property("IOMMU", THROUGH_PCIE),
    Fact.ACS: Property("ACS", frozenset({Medium.PCIE, Medium.UNKNOWN})),
    Fact.VIRTUALISATION: Property("virtualisation"),
    Fact.CONFIDENTIAL: Property("confidential computing"),
}
# An idle link drops to a lower generation, so these count only as read under load.
_UNDER_LOAD: dict[str, Property] = {
    Fact.PCIE_GENERATION: Property("PCIe generation under load", THROUGH_PCIE),
    Fact.PCIE_WIDTH: Property("PCIe width under load", THROUGH_PCIE),
    Fact.THROTTLE_REASONS: Property("throttling under load"),
}
_OF_LIBRARY: dict[str, Property] = {
    Fact.NCCL_VERSION: Property("NCCL or RCCL", _COLLECTIVES),
    Fact.NCCL_SHARP: Property("NVLink SHARP", _COLLECTIVES),
}
# What a variable can slow, by the fact that lists it.
_VARIABLES: dict[str, frozenset[Medium]] = {Fact.ENVIRONMENT: ANY_PATH, Fact.NCCL_VARIABLE: _COLLECTIVES}


def properties_of(capture: Capture) -> dict[tuple[str, Property], str]:
    values = {(MACHINE, key): read(capture) for key, read in _OF_MACHINE.items()}
    for name, value in capture.run.settings.items():
        values[MACHINE, Property(f"setting {name}", frozenset(), optional=True, is_setting=True)] = value
    for name, value in capture.run.labels.items():
        values[MACHINE, Property(f"label {name}", frozenset(), optional=True)] = value
    values |= {(gpu.id, key): read(gpu) for gpu in capture.devices for key, read in _OF_GPU.items()}
    for port in capture.ports:
        rate = f" at {port.gbit_per_s:g} Gb/s" if port.state == ACTIVE and port.gbit_per_s else ""
        values[MACHINE, Property(f"port {port.id}", frozenset())] = port.state and port.state + rate
    for row in capture.state:
        key = (_UNDER_LOAD if row.phase is Phase.LOAD else _OF_STATE).get(row.name, _OF_LIBRARY.get(row.name))
        if row.name in _VARIABLES and row.text:
            variable, _, value = row.text.partition("=")
            values[MACHINE, Property(f"environment {variable}", _VARIABLES[row.name], optional=True)] = value
        elif key and row.number is not None:
            size = row.name == Fact.BAR_BYTES
            values[row.subject, key] = format_size(int(row.number)) if size else f"{row.number:g}"
        elif key and row.text is not None:
            values[row.subject, key] = row.text or "none"
    return {key: str(value) for key, value in values.items() if value is not None}
