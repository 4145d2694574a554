"""The kernel's events on one machine: what each means, by kernel_events.toml, and whose it is."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from linkprobe.analyze.model.hardware import LOGGED_BY, vendor_of
from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.wording import listed, quoted, time_of_day
from linkprobe.schemas.tables import Device, Event, Port
from linkprobe.schemas.units import card_of
from linkprobe.schemas.vocabulary import MACHINE, NOT_READ, Fact, Word

# DCGM's diagnostics allow 480 correctable PCIe errors in 15 minutes.
_STORM_EVENTS, _STORM_SECONDS = 480, 900
_NUMBERED = {"xid": "Xid", "sxid": "SXid"}


class Whose(Word):
    """The likeliest to be the root of the others comes first."""

    LOST = "lost"
    LINK = "link"
    SWITCH = "switch"
    PCIE = "pcie"
    IOMMU = "iommu"
    MEMORY = "memory"
    GPU = "gpu"
    AFTER_EFFECT = "after-effect"
    PROGRAM = "program"


class Meaning(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of the table, which explains each field."""

    what: str
    whose: Whose
    kind: str | None = None
    codes: tuple[int | str, ...] = ()
    grade: str | None = None
    data: str | None = None
    only_bits: tuple[int, ...] = ()
    fails: bool = False
    storms: bool = False
    advice: str | None = None

    def fits(self, event: Event) -> bool:
        """An after-effect stands for the Xid that it cites."""
        return (
            self.kind in (None, event.kind)
            and (not self.codes or (event.caused_by or event.code) in map(str, self.codes))
            and self.grade in (None, event.grade)
            and (self.data is None or bool(re.search(self.data, event.data or "")))
            and (not self.only_bits or self._has_only_its_bits(event.data or ""))
        )

    def _has_only_its_bits(self, data: str) -> bool:
        words = [int(word, 16) for word in re.findall(r"0x[0-9a-f]+", data)]
        others = (word & ~mask for word, mask in zip(words, self.only_bits, strict=False))
        return len(words) == len(self.only_bits) and any(words) and not any(others)


@cache
def meanings() -> tuple[Meaning, ...]:
    table = Path(__file__).with_suffix(".toml").read_bytes()
    return msgspec.toml.decode(table, type=dict[str, tuple[Meaning, ...]])["event"]


@dataclass(frozen=True, eq=False)
class Logged:
    """An event in its place. A bridge that nothing describes has no `cards`."""

    event: Event
    meaning: Meaning
    # The addresses of the GPUs, network cards or NVSwitch that it concerns.
    cards: tuple[str, ...]
    # Those of them that the capture lists.
    gpus: tuple[str, ...]
    ports: tuple[str, ...]

    @property
    def fails(self) -> bool:
        """Whatever boot it is from."""
        event = self.event
        allowed = _STORM_EVENTS * max(1, ((event.last_seconds or 0) - (event.seconds or 0)) / _STORM_SECONDS)
        return self.meaning.fails or (self.meaning.storms and event.count > allowed)

    @property
    def is_placed(self) -> bool:
        return bool(self.cards) or not self.event.bus_address

    @property
    def kind_name(self) -> str:
        """Such as "Xid 74"."""
        event = self.event
        number = (
            f"{_NUMBERED[event.kind]} {quoted(event.caused_by or event.code)}"
            if event.kind in _NUMBERED
            else None
        )
        return number or self.meaning.what

    @property
    def name(self) -> str:
        """Such as "Xid 74 on link 5"."""
        return self.kind_name + ("" if self.event.link is None else f" on link {self.event.link}")

    @property
    def title(self) -> str:
        """Such as "Xid 74 on link 5 (an NVLink failed)"."""
        what = self.meaning.what
        named = self.name if self.name.startswith(what) else f"{self.name} ({what})"
        return f"an after-effect of {named}" if self.event.caused_by else named

    @property
    def place(self) -> str:
        addresses = self.cards or filter(None, [self.event.bus_address])
        return listed(self.gpus or [quoted(one) for one in self.ports or addresses], most=3) or "the machine"


def log_gap(machine: Machine) -> str | None:
    """Why the capture has no kernel log, if it has none."""
    sources = machine.texts(MACHINE, Fact.KERNEL_LOG)
    if any(not source.startswith(NOT_READ) for source in sources):
        return None
    return "linkprobe could not read the kernel log" if sources else "the capture has no kernel log"


def when(machine: Machine, event: Event) -> str | None:
    if event.time:
        return time_of_day(event.time, machine.capture.run.started_at)
    return event.stamp and quoted(event.stamp)


def logged_on(machine: Machine) -> Iterator[Logged]:
    """In the log's order, less the events of devices that are on no GPU's or network card's path."""
    capture, vendor = machine.capture, vendor_of(machine.capture)
    has_tree = not machine.imported or any(gpu.pcie_bridges for gpu in capture.devices)
    xids = {(event.code, event.bus_address, event.boots_ago) for event in capture.events}
    for event in capture.events:
        if (event.caused_by, event.bus_address, event.boots_ago) in xids:
            continue  # the Xid that it cites says how grave that was
        if capture.devices and LOGGED_BY.get(event.kind, vendor) is not vendor:
            continue  # such as the graphics in the CPU of a machine with NVIDIA's GPUs
        named = {card_of(address) for address in (event.bus_address, *event.endpoints) if address}
        gpus = [gpu for gpu in machine.devices.values() if _concerns(event, named, gpu)]
        ports = [port for port in capture.ports if _concerns(event, named, port)]
        cards = tuple(
            dict.fromkeys(card_of(one.bus_address or "") for found in (gpus, ports) for one in found)
        )
        if event.kind not in ("aer", "iommu"):
            cards = cards or tuple(named)
        elif machine.imported:
            cards = cards or event.endpoints
        if event.code == "narrow" and has_tree:
            continue  # the state of the link says more
        if event.code == "no-start" and _have_started(gpus if cards else machine.devices.values()):
            continue
        may_be_ours = event.code in ("error", "contained", "fault") and not has_tree
        if cards or not event.bus_address or may_be_ours:
            meaning = next(one for one in meanings() if one.fits(event))
            yield Logged(
                event, meaning, cards, tuple(gpu.id for gpu in gpus), tuple(port.id for port in ports)
            )


def _concerns(event: Event, named: set[str], one: Device | Port) -> bool:
    return card_of(one.bus_address or "") in named or event.bus_address in one.pcie_bridges


def _have_started(gpus: Collection[Device]) -> bool:
    """Only the driver tells the size of a GPU's memory."""
    return bool(gpus) and all(gpu.memory_bytes for gpu in gpus)
