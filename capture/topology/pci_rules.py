"""How to take what a function on the PCI bus says of itself, whether sysfs or `lspci` reports it."""

from __future__ import annotations

from collections.abc import Sequence

from linkprobe.schemas.vocabulary import VENDOR_IDS, Vendor

# AMD's processors and chipsets have an id of their own.
AMD_PROCESSOR_ID = 0x1022
KERNEL_DRIVERS = {Vendor.NVIDIA: "nvidia", Vendor.AMD: "amdgpu"}


def is_passed_through(driver: str | None) -> bool:
    """Whether that kernel driver sets a device aside for a virtual machine."""
    return "vfio" in (driver or "") or driver in ("pci-stub", "pciback")


def known_limit(generation: int | None) -> int | None:
    """A port may give generation 1 as its limit while its link sleeps. Thunderbolt's ports always do."""
    return None if generation == 1 else generation


def has_own_switch(vendor: Vendor | None, is_vga: bool, bridge_vendor_ids: Sequence[int | None]) -> bool:
    """Whether the last two of the bridges above a GPU are on its card.

    Such a GPU reports the link to that switch, which is always at full speed, and not the one in the slot.
    """
    if vendor is not Vendor.AMD or len(bridge_vendor_ids) < 3:
        return False
    # A Radeon's switch has the GPU's vendor id. One with the processor's id above a Radeon is the chipset.
    own = {VENDOR_IDS[vendor]} if is_vga else {VENDOR_IDS[vendor], AMD_PROCESSOR_ID}
    return own.issuperset(bridge_vendor_ids[-2:])
