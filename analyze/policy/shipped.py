"""Writes a platform's policy from the table of platforms, for a rack with no known-good node."""

from __future__ import annotations

from collections.abc import Iterator
from math import floor, log10

from linkprobe.analyze.model.hardware import VENDORS
from linkprobe.analyze.model.platforms import BANDS, BOARDS, Platform
from linkprobe.analyze.policy.file import POLICY_FORMAT, Margins
from linkprobe.schemas.vocabulary import VENDOR_OF_ID, LinkType

# Host links and collectives vary more between healthy machines than direct links do.
FLOOR_SHARE = 0.8
_DIRECT_SHARE = 1 - Margins().direct_pair
# GPUs of the sixth generation are sold on hosts of the fifth.
_NEWEST_HOST_GENERATION = 5


def shipped_policy(name: str) -> str:
    platform, gpus = BOARDS[name]
    lines = [
        f"# linkprobe's policy for {name}. Its floors are below the published healthy rates.",
        f"format = {POLICY_FORMAT}",
        "",
        "[expect]",
        f'platform = "{platform.name}"',
        *_board(platform, gpus),
    ]
    if platform.host:
        lines += ["", "[expect.links.host-local]", floor_line(FLOOR_SHARE * platform.host.gb_per_s[0])]
    for row in (row for row in platform.collectives if row.gpus == gpus):
        lines += ["", "# With these, a check needs --suite all."]
        for collective, rate in row.gb_per_s.items():
            lines += [f"# [expect.collectives.{collective}]", f"# {floor_line(FLOOR_SHARE * rate)}"]
    return "\n".join(lines) + "\n"


def floor_line(gb_per_s: float, figures: int = 2) -> str:
    """Rounded down."""
    step = 10.0 ** (floor(log10(gb_per_s)) + 1 - figures)
    return f"min_gb_per_s = {floor(gb_per_s / step) * step:.6g}"


def _board(platform: Platform, count: int | None) -> Iterator[str]:
    """Cards go into any slot, in any number, with or without bridges. So only a module has these."""
    if not count:
        return
    yield f"gpus = {count}"
    if not (platform.all_to_all and platform.links):
        return
    if platform.host_link is LinkType.PCIE and platform.pcie_generation:
        yield f"pcie_generation = {min(platform.pcie_generation, _NEWEST_HOST_GENERATION)}"
        yield "pcie_width = 16"
    links = platform.links if count > platform.wired_gpus else platform.board_links or 1
    yield from ("", "[expect.links.direct-link]", f"pairs = {count * (count - 1)}")
    yield from (f"link_count = {links}", "peer_access = true")
    if platform.dma_limit_gb_per_s:  # a floor is for DMA copies, which cannot fill such links
        return
    if published := platform.least_peer_gb_per_s(links):
        yield floor_line(_DIRECT_SHARE * published, 3)
    elif platform.link_gb_per_s:
        technology = VENDORS[VENDOR_OF_ID[int(platform.pci_ids[0][:4], 16)]].fabric
        yield "# No rate is published for this platform, so this is from the band of its kind of link."
        yield floor_line(_DIRECT_SHARE * BANDS[technology][0] * links * platform.link_gb_per_s, 3)
