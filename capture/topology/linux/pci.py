"""The PCI bus as sysfs shows it: which GPUs are fitted, and the bridges and links above them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from linkprobe.capture.topology.linux.sysfs import (
    children,
    exists,
    read_fields,
    read_int,
    read_link,
    read_text,
)
from linkprobe.capture.topology.pci_rules import (
    KERNEL_DRIVERS,
    has_own_switch,
    is_passed_through,
    known_limit,
)
from linkprobe.schemas.units import generation_of, parse_bus_address, valid_width
from linkprobe.schemas.vocabulary import VENDOR_OF_ID, Vendor

# Base class and subclass. Data-centre GPUs are 3D controllers, other displays or accelerators.
_VGA_CLASS = 0x0300
_GPU_CLASSES = {_VGA_CLASS, 0x0302, 0x0380, 0x1200}

_EXTENDED_CAPABILITIES_OFFSET = 0x100
_CONFIG_BYTES = 4096
_ACS_CAPABILITY = 0x0D
_ACS_CONTROL_OFFSET = 6
_ACS_REDIRECT_BITS = 0x4 | 0x8  # peer requests, peer completions

_AER_TOTALS = {
    "aer_dev_correctable": "TOTAL_ERR_COR",
    "aer_dev_nonfatal": "TOTAL_ERR_NONFATAL",
    "aer_dev_fatal": "TOTAL_ERR_FATAL",
}
_BAR_COUNT = 6


@dataclass(frozen=True)
class Card:
    """A GPU on the bus, whether or not a driver has it."""

    address: str
    vendor: Vendor
    product: int | None
    kernel_driver: str | None
    is_vga: bool
    is_boot_display: bool

    @property
    def is_bound(self) -> bool:
        """Whether the vendor's own kernel driver has taken it."""
        return self.kernel_driver == KERNEL_DRIVERS[self.vendor]

    @property
    def is_passed_through(self) -> bool:
        return is_passed_through(self.kernel_driver)


class PciBus:
    """Every reading is None where sysfs does not give it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._devices = root / "sys/bus/pci/devices"

    def __contains__(self, address: str) -> bool:
        return exists(self._devices / address)

    def cards(self) -> list[Card]:
        cards = []
        for path in children(self._devices):
            vendor = self.vendor(path.name)
            if vendor is None:
                continue
            kind = self._class(path.name)
            driver = read_link(path / "driver")
            card = Card(
                address=path.name,
                vendor=vendor,
                product=read_int(path / "device", 16),
                kernel_driver=Path(driver).name if driver else None,
                is_vga=kind == _VGA_CLASS,
                is_boot_display=read_int(path / "boot_vga") == 1,
            )
            # A management controller's display is plain PCI, with no link to describe.
            console = card.is_vga and not exists(path / "max_link_width")
            virtual_function = exists(path / "physfn")
            if kind in _GPU_CLASSES and (card.is_bound or not (console or virtual_function)):
                cards.append(card)
        return cards

    def has_class(self, kind: int) -> bool:
        return any(self._class(path.name) == kind for path in children(self._devices))

    def vendor(self, address: str) -> Vendor | None:
        return VENDOR_OF_ID.get(self._vendor_id(address))

    def pci_id(self, address: str) -> str | None:
        vendor, product = self._vendor_id(address), read_int(self._devices / address / "device", 16)
        return f"{vendor:04x}:{product:04x}" if vendor and product else None

    def _vendor_id(self, address: str) -> int:
        return read_int(self._devices / address / "vendor", 16) or 0

    def _class(self, address: str) -> int:
        return (read_int(self._devices / address / "class", 16) or 0) >> 8

    def ancestry(self, address: str) -> tuple[str, ...]:
        """The host bridge (as `pci0000:00`) and then each bridge down to the device, which is left out."""
        parts = Path(read_link(self._devices / address) or "").parts[:-1]
        return tuple(part for part in parts if part.startswith("pci") or parse_bus_address(part) == part)

    def bridges(self, address: str) -> tuple[str, ...]:
        return tuple(part for part in self.ancestry(address) if not part.startswith("pci"))

    def edge(self, address: str) -> str:
        """The function whose link crosses the slot."""
        bridges, is_vga = self.bridges(address), self._class(address) == _VGA_CLASS
        behind_switch = has_own_switch(self.vendor(address), is_vga, [*map(self._vendor_id, bridges)])
        return bridges[-2] if behind_switch else address

    def numa_node(self, address: str) -> int | None:
        node = read_int(self._devices / address / "numa_node")
        return node if node is not None and node >= 0 else None

    def current_link(self, address: str) -> tuple[int | None, int | None]:
        """Generation and width, as trained now."""
        return self._link(address, "current")

    def max_link(self, address: str) -> tuple[int | None, int | None]:
        """The highest generation and width of this end alone."""
        generation, width = self._link(address, "max")
        return known_limit(generation), width  # from 6.13 Linux notes it only once

    def _link(self, address: str, which: str) -> tuple[int | None, int | None]:
        speed = read_text(self._devices / address / f"{which}_link_speed") or ""
        try:
            generation = generation_of(float(speed.partition(" ")[0]))
        except ValueError:
            generation = None
        return generation, valid_width(read_int(self._devices / address / f"{which}_link_width"))

    def errors(self, address: str) -> int | None:
        """Errors that Advanced Error Reporting has counted since boot."""
        folder = self._devices / address
        totals = [read_fields(folder / name).get(total, "") for name, total in _AER_TOTALS.items()]
        counts = [int(total) for total in totals if total.isdecimal()]
        return sum(counts) if counts else None

    def is_silent(self, address: str) -> bool:
        """Whether it has stopped answering, so that its id reads as all ones. Asking wakes a card."""
        try:
            with (self._devices / address / "config").open("rb", buffering=0) as config:
                return config.read(2) == b"\xff\xff"
        except OSError:
            return False

    def acs(self, address: str) -> str | None:
        """Whether a bridge sends peer traffic up to the root complex. Each read is a slow bus cycle."""
        try:
            with (self._devices / address / "config").open("rb", buffering=0) as config:
                if config.seek(0, 2) < _CONFIG_BYTES:
                    return None
                offset, seen = _EXTENDED_CAPABILITIES_OFFSET, set()
                while offset >= _EXTENDED_CAPABILITIES_OFFSET and offset not in seen:
                    seen.add(offset)
                    config.seek(offset)
                    data = config.read(_ACS_CONTROL_OFFSET + 2)
                    if not data:  # without CAP_SYS_ADMIN, the file silently ends early
                        return "needs root"
                    if set(data) == {0xFF}:  # it has stopped answering
                        return None
                    if int.from_bytes(data[:2], "little") == _ACS_CAPABILITY:
                        control = int.from_bytes(data[_ACS_CONTROL_OFFSET:], "little")
                        return "redirect" if control & _ACS_REDIRECT_BITS else "off"
                    offset = int.from_bytes(data[:4], "little") >> 20 & ~3
        except OSError:
            return None
        return "off"

    def iommu(self, address: str) -> str | None:
        if address not in self:
            return None
        group = self._devices / address / "iommu_group"
        if not exists(group):
            return "off"
        modes = {"identity": "passthrough", "DMA": "translating", "DMA-FQ": "translating"}
        return modes.get(read_text(group / "type") or "")

    def largest_bar_bytes(self, address: str) -> int | None:
        lines = (read_text(self._devices / address / "resource") or "").splitlines()[:_BAR_COUNT]
        try:
            ranges = [[int(word, 16) for word in line.split()] for line in lines]
            return max((end - start + 1 for start, end, _ in ranges if end), default=None)
        except ValueError:
            return None

    def slot(self, address: str) -> str | None:
        """The firmware's name for the nearest slot at or above the device."""
        slots = children(self._root / "sys/bus/pci/slots")
        names = {read_text(slot / "address"): slot.name for slot in slots}
        for function in (address, *reversed(self.bridges(address))):
            if name := names.get(function.partition(".")[0]):
                return name
        return None
