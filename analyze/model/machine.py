"""The machine that a capture describes: its GPUs and state, and what each direction runs over."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from linkprobe.analyze.model.hardware import VENDORS, is_partition, vendor_of
from linkprobe.analyze.model.method import Kind, kind_of, main_first
from linkprobe.analyze.model.parts import FABRIC, Medium, Pair, Part, PartKind, pair_order
from linkprobe.analyze.model.platforms import BANDS, Band, Platform, is_integrated, platform_of
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.failures import WRONG_DATA, bad_checks
from linkprobe.schemas.tables import Cell, Check, Device, Link, State
from linkprobe.schemas.units import pcie_gb_per_s
from linkprobe.schemas.vocabulary import (
    MACHINE,
    PCIE_CLASSES,
    DeviceStatus,
    Engine,
    Fact,
    LinkClass,
    LinkType,
    Load,
    Origin,
    Phase,
    Route,
    endpoint_order,
    is_gpu,
)

UNUSABLE = (DeviceStatus.NO_DRIVER, DeviceStatus.FAILED)
# GPUs that the user left out, or that stand for no card of their own, are not judged.
_JUDGED = (DeviceStatus.INCLUDED, DeviceStatus.BUSY, DeviceStatus.FAILED)


CLASS_MEDIA = {
    LinkClass.ON_DEVICE: Medium.MEMORY,
    LinkClass.DIRECT_LINK: Medium.DIRECT,
    LinkClass.MULTI_HOP: Medium.MULTI_HOP,
    **dict.fromkeys(PCIE_CLASSES, Medium.PCIE),
}


class Training(NamedTuple):
    """A PCIe link's speed and lanes."""

    generation: int | None
    width: int | None

    @property
    def gb_per_s(self) -> float | None:
        return pcie_gb_per_s(self.generation, self.width)

    def short_of(self, other: Training) -> dict[str, str]:
        """By field, how it is worse, as far as both are known."""
        forms = {"width": "x{} of x{}", "generation": "generation {} of {}"}
        figures = {name: (getattr(self, name), getattr(other, name)) for name in forms}
        return {
            name: forms[name].format(*two) for name, two in figures.items() if all(two) and two[0] < two[1]
        }


@dataclass(frozen=True, eq=False)
class Connection:
    """One direction between two endpoints, or one GPU's own memory."""

    link: Link
    gpus: tuple[Device, ...]
    # Of its native copies.
    medium: Medium
    # That of its GPUs, if they are whole and of one listed model.
    platform: Platform | None
    # Where the rate of large copies is published as a share of nominal, that nominal rate and share.
    nominal_gb_per_s: float | None
    band: Band | None
    # On a direct link: its technology, and the least that is published for healthy ones of its platform.
    technology: LinkType | None
    published_gb_per_s: float | None

    @property
    def module(self) -> Platform | None:
        """The platform, where the GPUs are modules that their board always joins directly."""
        return _module(self.platform, self.gpus)

    @property
    def dma_limit_gb_per_s(self) -> float | None:
        """Where there is one, only kernel copies can fill a direct link."""
        return self.platform.dma_limit_gb_per_s if self.platform and self.medium in FABRIC else None

    @property
    def pair(self) -> Pair:
        return self.link.src, self.link.dst

    @property
    def models(self) -> frozenset[str | None]:
        return frozenset(gpu.model for gpu in self.gpus)


class Links(dict[Pair, Link]):
    """Looking up a pair that the capture does not list gives a link of which little is known."""

    def __missing__(self, pair: Pair) -> Link:
        on_device = pair[0] == pair[1] and is_gpu(pair[0])
        link_class = LinkClass.ON_DEVICE if on_device else LinkClass.UNKNOWN
        return Link(src=pair[0], dst=pair[1], link_class=link_class)


def links_by_pair(capture: Capture) -> Links:
    """The stored class is trusted, and never derived again: it is what the machine claimed when measured."""
    return Links({(link.src, link.dst): link for link in capture.links})


def nearest_host_links(links: Links, rates: Mapping[Pair, float]) -> dict[tuple[str, bool], Pair]:
    """By GPU, and by whether it runs towards the GPU. Where no node is known to be near, the fastest is."""
    ranked = sorted(rates, key=lambda pair: (links[pair].link_class is LinkClass.HOST_REMOTE, -rates[pair]))
    nearest: dict[tuple[str, bool], Pair] = {}
    for src, dst in ranked:
        nearest.setdefault((dst if is_gpu(dst) else src, is_gpu(dst)), (src, dst))
    return dict(sorted(nearest.items(), key=lambda item: pair_order(item[1])))


class Machine:
    """A capture's GPUs, links and state, indexed once. `rates` are its measurements in GB/s, if any."""

    def __init__(self, capture: Capture, rates: Mapping[Cell, float] | None = None) -> None:
        self.capture = capture
        self.imported = capture.run.origin is Origin.IMPORTED
        self.passive = capture.run.settings.get("passive") == "true"
        self.vendor = VENDORS[vendor] if (vendor := vendor_of(capture)) else None
        self.devices = {d.id: d for d in sorted(capture.devices, key=lambda d: endpoint_order(d.id))}
        self.gpus = [device for device in self.devices.values() if device.status in _JUDGED]
        self.links = links_by_pair(capture)
        self.rates = rates or {}
        self._state: dict[tuple[str, str], list[State]] = defaultdict(list)
        for row in capture.state:
            self._state[row.subject, row.name].append(row)

    def wire_between(self, gpus: tuple[str, ...]) -> Part | None:
        """The link, if they are just two and no switch is between them. Both of its ends see its faults."""
        wired = len(gpus) == 2 and self.links[gpus].link_count and not self.is_switched()
        return Part(PartKind.LINK, gpus) if wired else None

    def is_switched(self, presumed: Sequence[Connection] = ()) -> bool | None:
        """Whether its direct links run through switches. None if neither the driver nor the model tells."""
        pairs = presumed or [one for one in self.connections.values() if len(one.gpus) == 2]
        if said := {one.link.switched for one in pairs} - {None}:
            return any(said)
        platform = next(filter(None, map(platform_of, self.devices.values())), None)
        if not (platform and platform.links and platform.link_gb_per_s):
            return None
        # A GPU with too few links to give each peer as many as the widest pair has must share them.
        widest = max((one.nominal_gb_per_s or 0 for one in pairs if one.medium is Medium.DIRECT), default=0)
        shares_links = round(widest / platform.link_gb_per_s) * (len(self.cards) - 1) > platform.links
        return platform.needs_switch(len(self.cards)) or (platform.all_to_all and shares_links)

    @cached_property
    def bad_checks(self) -> tuple[Check, ...]:
        return bad_checks(self.capture)

    @cached_property
    def checked(self) -> set[Pair]:
        """The directions that have a verification, whatever it found."""
        pairs = self.capture.checks.group_by(["src", "dst"], use_threads=False).aggregate([])
        return set(zip(pairs["src"].to_pylist(), pairs["dst"].to_pylist(), strict=True))

    @cached_property
    def corrupted(self) -> set[Pair]:
        """The time of a copy that went wrong means nothing, and must neither be judged nor set a level."""
        return {(check.src, check.dst) for check in self.bad_checks if check.outcome in WRONG_DATA}

    @cached_property
    def connections(self) -> dict[Pair, Connection]:
        """One for each pair with a GPU in it that the capture lists, timed or failed to time."""
        pairs = {(cell.src, cell.dst) for cell in (*self.rates, *self.bad_checks)}
        peers = {pair for pair in pairs if kind_of(*pair) is Kind.PEER}
        fastest = max((rate for cell, rate in self.rates.items() if (cell.src, cell.dst) in peers), default=0)
        return {
            pair: _connect(self, self.links[pair], fastest)
            for pair in (*self.links, *sorted(pairs - self.links.keys()))
            if pair[0] in self.devices or pair[1] in self.devices
        }

    @cached_property
    def peer_connections(self) -> list[Connection]:
        """Each direction between two GPUs that are judged, measured or not."""
        judged = {gpu.id for gpu in self.gpus}
        return [
            c for (src, dst), c in self.connections.items() if src != dst and src in judged and dst in judged
        ]

    @cached_property
    def main_cells(self) -> dict[Pair, Cell]:
        """The measurement that stands for each direction: its largest plain DMA push, or the nearest."""
        cells = defaultdict(list)
        for cell, rate in self.rates.items():
            if rate and cell.route is Route.NATIVE:
                cells[cell.src, cell.dst].append(cell)
        return {
            pair: min(own, key=main_first)
            for pair, own in cells.items()
            if pair in self.connections and pair not in self.corrupted
        }

    @cached_property
    def nearest_host_pairs(self) -> dict[tuple[str, bool], Pair]:
        """Of those whose main measurement is a plain copy."""
        rates = {
            pair: self.rates[cell]
            for pair, cell in self.main_cells.items()
            if self.medium_of(pair) is Medium.HOST
            and cell.load is Load.ALONE
            and cell.engine is not Engine.CPU
        }
        return nearest_host_links(self.links, rates)

    @cached_property
    def cards(self) -> set[str]:
        """The physical GPUs that the driver has, measured or not."""
        return {d.card or d.id for d in self.devices.values() if d.status is not DeviceStatus.NO_DRIVER}

    @cached_property
    def is_guest(self) -> bool:
        return any(kind != "none" for kind in self.texts(MACHINE, Fact.VIRTUALISATION))

    @cached_property
    def is_confidential(self) -> bool:
        """Encryption then sets the rates of copies, and the device's timers cannot be trusted."""
        return "on" in self.texts(MACHINE, Fact.CONFIDENTIAL)

    def has(self, *media: Medium) -> bool:
        """Whether any pair of its GPUs is joined in one of these ways, measured or not."""
        return any(c.medium in media for c in self.connections.values() if len(c.gpus) == 2)

    def of_class(self, link_class: LinkClass) -> list[Connection]:
        """Each direction of that class between two endpoints, measured or not."""
        return [
            c for (src, dst), c in self.connections.items() if c.link.link_class is link_class and src != dst
        ]

    def presumed(self, link: Link, gb_per_s: float) -> Connection:
        """For a pair with no copy of its own, where something else shows that it carries that much."""
        return _connect(self, link, gb_per_s)

    def medium_of(self, pair: Pair) -> Medium:
        if connection := self.connections.get(pair):
            return connection.medium
        has_gpu = not self.devices.keys().isdisjoint(pair)
        return self.presumed(self.links[pair], 0).medium if has_gpu else Medium.MEMORY

    def rows(self, subject: str, fact: Fact) -> list[State]:
        return self._state.get((subject, fact), [])

    def number(self, subject: str, fact: Fact, *phases: Phase) -> float | None:
        """The highest reading in the first of these phases that has one; by default, the latest phase."""
        rows = self.rows(subject, fact)
        for phase in (phases or (Phase.AFTER, Phase.LOAD, Phase.BEFORE)) if rows else ():
            if numbers := [row.number for row in rows if row.phase is phase and row.number is not None]:
                return max(numbers)
        return None

    def texts(self, subject: str, fact: Fact, *phases: Phase) -> list[str]:
        """The distinct texts read in these phases, or in any."""
        rows = self.rows(subject, fact)
        return sorted({row.text for row in rows if row.text and (not phases or row.phase in phases)})

    def is_busy(self, gpu: Device) -> bool:
        """Whether another job held it, measured or not."""
        return gpu.status is DeviceStatus.BUSY or bool(self.rows(gpu.id, Fact.JOB))

    def trained(self, subject: str) -> Training:
        """The best that was read under load: an idle link drops its speed and lanes to save power."""
        facts = (Fact.PCIE_GENERATION, Fact.PCIE_WIDTH)
        return Training(*(int(self.number(subject, fact, Phase.LOAD) or 0) or None for fact in facts))

    def pcie_link(self, gpu: Device) -> Training:
        """As it trained under load, or else what its slot allows."""
        generation, width = self.trained(gpu.id)
        return Training(generation or gpu.slot_max_generation or None, width or gpu.slot_max_width or None)

    def uplinks(self, gpu: Device) -> Iterator[tuple[str, Training]]:
        """The upstream port of each switch above a GPU, with what both ends of its link allow."""
        # Bridges alternate: a port that faces down, then the upstream port of the switch plugged into it.
        for ends in zip(gpu.pcie_bridges[::2], gpu.pcie_bridges[1::2], strict=False):
            facts = (Fact.PCIE_MAX_GENERATION, Fact.PCIE_MAX_WIDTH)
            limits = (min(int(self.number(end, fact) or 0) for end in ends) or None for fact in facts)
            yield ends[1], Training(*limits)

    def gpus_below(self, bridge: str) -> tuple[str, ...]:
        return tuple(gpu.id for gpu in self.gpus if bridge in gpu.pcie_bridges)


def _connect(machine: Machine, link: Link, fastest_peer_gb_per_s: float) -> Connection:
    devices = machine.devices
    gpus = tuple(devices[end] for end in dict.fromkeys((link.src, link.dst)) if end in devices)
    alike = gpus[0].model == gpus[-1].model and platform_of(gpus[0]) is platform_of(gpus[-1])
    platform = platform_of(gpus[0]) if alike else None
    medium = _medium(link, _module(platform, gpus))
    nominal, band, technology, published = None, None, None, None
    if medium is Medium.DIRECT:
        technology = machine.vendor.fabric if machine.vendor else link.link_type
        band = BANDS.get(technology) if technology else None
        nominal = _positive(link.nominal_gb_per_s)
        if platform:
            count = link.link_count or _presumed_link_count(platform, len(devices), fastest_peer_gb_per_s)
            published = platform.least_peer_gb_per_s(count)
            # AMD's driver may give a constant, which is an older model's rate.
            if not nominal or technology is LinkType.XGMI:
                nominal = _positive(max(nominal or 0, count * (platform.link_gb_per_s or 0)))
    elif medium is Medium.HOST:
        if not (is_integrated(gpus[0]) or link.link_type is LinkType.INTERNAL):
            nominal, band = pcie_ceiling_gb_per_s(link), BANDS.get(link.link_type or LinkType.PCIE)
    elif link.src == link.dst and not is_partition(gpus[0]):
        nominal, band = _positive(gpus[0].memory_limit_gb_per_s), BANDS[LinkType.INTERNAL]
    return Connection(link, gpus, medium, platform, nominal if band else None, band, technology, published)


def pcie_ceiling_gb_per_s(link: Link) -> float | None:
    """The nominal rate of a host link or a PCIe pair: the driver's, or by generation and width."""
    return _positive(link.nominal_gb_per_s) or _positive(pcie_gb_per_s(link.pcie_generation, link.pcie_width))


def _module(platform: Platform | None, gpus: tuple[Device, ...]) -> Platform | None:
    return platform if platform and platform.all_to_all and len(gpus) == 2 else None


def _medium(link: Link, module: Platform | None) -> Medium:
    if not (is_gpu(link.src) and is_gpu(link.dst)):
        return Medium.HOST
    if module and link.link_class is LinkClass.UNKNOWN:
        return Medium.DIRECT
    medium = Medium.MEMORY if link.src == link.dst else CLASS_MEDIA.get(link.link_class, Medium.UNKNOWN)
    return Medium.STAGED if link.peer_access is False and medium in (Medium.PCIE, Medium.UNKNOWN) else medium


def _presumed_link_count(platform: Platform, gpu_count: int, fastest_peer_gb_per_s: float) -> int:
    """Without a topology: the smaller board's count, unless the machine shows that it has a switch."""
    if not platform.all_to_all:
        return 0
    wired, links = platform.board_links or 0, platform.links or 0
    if platform.wired_gpus == platform.gpus:  # its largest board has no switch
        return wired
    outruns_wires = fastest_peer_gb_per_s > wired * (platform.link_gb_per_s or 0)
    return links if platform.needs_switch(gpu_count) or outruns_wires else wired


def _positive(rate: float | None) -> float | None:
    return rate if rate and rate > 0 else None
