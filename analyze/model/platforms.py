"""The table of platforms, hardware.toml: what GPU models are built with, and what healthy ones reach."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path

import msgspec

from linkprobe.analyze.model.hardware import is_partition
from linkprobe.schemas.tables import Device
from linkprobe.schemas.vocabulary import Collective, LinkType

# The lowest and the highest.
Band = tuple[float, float]

# A vGPU has its card's PCI id, and a name such as "NVIDIA H100XM-20C".
_VIRTUAL_GPU = re.compile(r"-\d+([ABCQ]|CME)$")


class Published(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    gb_per_s: Band
    source: str
    links: int = 1


class PublishedCollectives(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    gpus: int
    gib: int
    gb_per_s: dict[Collective, float]
    source: str
    sharp_gb_per_s: float | None = None


class Platform(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of the table, which gives each field's meaning. None is not known."""

    name: str
    pci_ids: tuple[str, ...]
    pattern: str
    source: str
    gpus: int | None = None
    links: int | None = None
    link_gb_per_s: float | None = None
    all_to_all: bool = False
    board_links: int | None = None
    bridge_links: int | None = None
    dma_limit_gb_per_s: float | None = None
    host_link: LinkType = LinkType.PCIE
    pcie_generation: int | None = None
    peer: Published | None = None
    host: Published | None = None
    collectives: tuple[PublishedCollectives, ...] = ()

    def needs_switch(self, gpus: int) -> bool:
        return self.all_to_all and gpus > self.wired_gpus

    @property
    def wired_gpus(self) -> int:
        """The GPUs that fill its board without a switch; 0 if it has no such board."""
        return self.links // self.board_links + 1 if self.links and self.board_links else 0

    def least_peer_gb_per_s(self, links: int) -> float | None:
        """Fewer links are filled at least as well as the published number. More may not be."""
        peer = self.peer
        return peer.gb_per_s[0] * links / peer.links if peer and 0 < links <= peer.links else None


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    bands: dict[LinkType, Band]
    platform: tuple[Platform, ...]


_TABLE = msgspec.toml.decode(Path(__file__).with_name("hardware.toml").read_bytes(), type=_Table)
BANDS, PLATFORMS = _TABLE.bands, _TABLE.platform

# By the name of its shipped policy: each platform's largest board, and any smaller one without a switch.
BOARDS = {
    name: (platform, gpus)
    for platform in PLATFORMS
    for gpus, name in {
        platform.wired_gpus or platform.gpus: f"{platform.name}-{platform.wired_gpus}",
        platform.gpus: platform.name,
    }.items()
}


def platform_of(device: Device) -> Platform | None:
    """None for a model that is not listed, and for a partition or vGPU, which is only a part of its card."""
    return None if is_partition(device) else _find(device.pci_id, device.model, device.architecture)


@lru_cache(maxsize=256)
def _find(pci_id: str | None, model: str | None, architecture: str | None) -> Platform | None:
    names = [name.strip()[:200] for name in (model, architecture) if name]
    if any(map(_VIRTUAL_GPU.search, names)):
        return None
    by_id = (platform for platform in PLATFORMS if pci_id in platform.pci_ids)
    by_name = (p for name in names for p in PLATFORMS if re.search(p.pattern, name, re.IGNORECASE))
    return next(by_id, None) or next(by_name, None)


def is_integrated(device: Device) -> bool:
    """Such a GPU has no host link: a copy to its host stays in one memory."""
    platform = _find(device.pci_id, device.model, device.architecture)
    return bool(device.integrated or (platform and platform.host_link is LinkType.INTERNAL))
