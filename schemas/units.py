"""Sizes, durations and bus addresses, as people type them and as reports print them."""

from __future__ import annotations

import re
from decimal import Decimal

from linkprobe.schemas.errors import LinkprobeError

KIB, MIB, GIB = 2**10, 2**20, 2**30

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)\s*(?:([kmg])(ib|i|b)?|b|bytes?)?")
_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)\s*(ms|s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?)?")
_BUS_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})(?:\.([0-7]))?")

# For readers to find a whole address in a line, as any tool spells it.
BUS_ADDRESS = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]"

_GENERATION_OF_GT_PER_S = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}
# A link that is down or unreadable has a width of 0, 63 or 255.
_WIDTHS = {1, 2, 4, 8, 12, 16, 32}
# Payload rate of one lane, one way, after line coding.
_PCIE_LANE_GB_PER_S = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}


def parse_size(text: str) -> int:
    """Bytes from `16MiB`, `16 mib`, `16M` (all binary), `16MB` (decimal) or `16777216`."""
    match = _SIZE.fullmatch(text.strip().lower())
    if match:
        number, prefix, suffix = match.groups()
        size = Decimal(number) * (1000 if suffix == "b" else 1024) ** " kmg".index(prefix or " ")
        if size >= 1 and size == int(size):
            return int(size)
    raise LinkprobeError(
        f"{text!r} is not a size. Give a whole number of bytes above zero, such as 16MiB, 16MB or 16777216."
    )


def format_size(size: int | None) -> str:
    if size is None:
        return "unknown size"
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (10**9, "GB"), (10**6, "MB"), (KIB, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def parse_duration(text: str) -> float:
    """Seconds from `20s`, `10m`, `1h`, `2d`, `500ms` or a bare number of seconds."""
    match = _DURATION.fullmatch(text.strip().lower())
    if not match or not float(match[1]):
        raise LinkprobeError(f"{text!r} is not a duration. Give one above zero, such as 20s, 10m or 1h.")
    unit = match[2] or "s"
    return float(match[1]) * (0.001 if unit == "ms" else {"s": 1, "m": 60, "h": 3600, "d": 86400}[unit[0]])


def format_duration(seconds: float) -> str:
    """In its two largest units: "45 s", "10 min", "3 h 20 min"."""
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(round(seconds / 60), 60) if minutes >= 60 else (0, minutes)
    parts = ((hours, "h"), (minutes, "min"), (0 if hours else rest, "s"))
    return " ".join(f"{count} {unit}" for count, unit in parts if count) or "0 s"


def format_volume(size: float) -> str:
    """A large number of bytes, to three figures: "18.2 TB"."""
    power = min(max(len(f"{float(f'{size:.3g}'):.0f}") - 1, 0) // 3, 6)
    return f"{size / 1000**power:.3g} {' kMGTPE'[power].strip()}B"


def parse_bus_address(text: str) -> str | None:
    """Any tool's spelling of a PCI address as `0000:1b:00.0`, or None if it is not one."""
    match = _BUS_ADDRESS.fullmatch(text.strip().lower())
    if not match:
        return None
    domain, bus, device, function = (int(part or "0", 16) for part in match.groups())
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function}"


def bus_order(address: str | None) -> tuple[bool, int, str]:
    """A sort key. Addresses sort as text, but for a domain of over four digits. A missing one comes last."""
    return not address, len(address or ""), address or ""


def card_of(address: str) -> str:
    """The address of function 0. A card's functions, such as a GPU and its audio, share one link."""
    return address.lower().partition(".")[0] + ".0"


def generation_of(gt_per_s: float | None) -> int | None:
    return _GENERATION_OF_GT_PER_S.get(gt_per_s or 0)


def valid_width(lanes: int | None) -> int | None:
    return lanes if lanes in _WIDTHS else None


def pcie_gb_per_s(generation: int | None, width: int | None) -> float | None:
    """The nominal rate of a PCIe link, one way."""
    lane = _PCIE_LANE_GB_PER_S.get(generation or 0)
    return round(lane * width, 2) if lane and width else None
