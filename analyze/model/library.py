"""What a capture says of its NCCL or RCCL, and what that shows of the links between its ranks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import permutations

from linkprobe.analyze.model.hardware import VENDORS
from linkprobe.analyze.model.machine import Connection, Machine
from linkprobe.analyze.model.parts import Pair
from linkprobe.analyze.model.platforms import Platform, platform_of
from linkprobe.schemas.units import pcie_gb_per_s
from linkprobe.schemas.vocabulary import MACHINE, Fact, LinkClass, LinkType, Vendor, pair_id

_FULL_WIDTH = 16


@dataclass(frozen=True)
class Library:
    name: str
    version: str | None
    variables: list[str]
    start_seconds: float | None
    sharp: bool | None
    # For each two ranks that it connected. It may have used several.
    transports: Mapping[Pair, list[str]]
    warnings: list[str]

    @property
    def is_known(self) -> bool:
        return bool(self.version or self.variables or self.transports or self.warnings)


def uses_sharp(machine: Machine) -> bool | None:
    said = machine.texts(MACHINE, Fact.NCCL_SHARP)
    return "on" in said if said else None


def library_of(machine: Machine) -> Library:
    pairs = permutations(machine.devices, 2)
    return Library(
        name=(machine.vendor or VENDORS[Vendor.NVIDIA]).collectives,
        version=", ".join(machine.texts(MACHINE, Fact.NCCL_VERSION)) or None,
        variables=machine.texts(MACHINE, Fact.NCCL_VARIABLE),
        start_seconds=machine.number(MACHINE, Fact.NCCL_START_SECONDS),
        sharp=uses_sharp(machine),
        transports={p: ways for p in pairs if (ways := machine.texts(pair_id(*p), Fact.NCCL_TRANSPORT))},
        warnings=machine.texts(MACHINE, Fact.NCCL_WARNING),
    )


def ranks_connection(machine: Machine, pair: Pair, carried_gb_per_s: float) -> Connection:
    """An import may have no topology. Two cards are then bridged if NCCL says so, or they outrun PCIe."""
    link, platform = machine.links[pair], platform_of(machine.devices[pair[0]])
    if link.link_count or link.link_class not in (LinkClass.UNKNOWN, LinkClass.DIRECT_LINK):
        return machine.connections.get(pair) or machine.presumed(link, carried_gb_per_s)
    if platform and platform.links and uses_sharp(machine):  # SHARP runs in a switch
        link = replace(link, link_class=LinkClass.DIRECT_LINK, link_count=platform.links, switched=True)
    elif platform and platform.bridge_links and len(machine.devices) == 2:
        outruns_pcie = carried_gb_per_s > (pcie_gb_per_s(platform.pcie_generation, _FULL_WIDTH) or 0)
        if outruns_pcie or link.link_type in (LinkType.NVLINK, LinkType.XGMI):
            count = _bridged_links(platform, carried_gb_per_s)
            link = replace(link, link_class=LinkClass.DIRECT_LINK, link_count=count)
    return machine.presumed(link, max(carried_gb_per_s, _copied_gb_per_s(machine, pair)))


def _copied_gb_per_s(machine: Machine, pair: Pair) -> float:
    return machine.rates[machine.main_cells[pair]] if pair in machine.main_cells else 0


def _bridged_links(platform: Platform, carried_gb_per_s: float) -> int | None:
    one_bridge = (platform.bridge_links or 0) * (platform.link_gb_per_s or 0)
    return platform.links if carried_gb_per_s > one_bridge else platform.bridge_links
