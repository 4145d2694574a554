"""Advice: the likely causes of a fault, the likeliest first, and the command that tells them apart.

What is here depends on the part, or serves several rules. A rule's own advice is in its file.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from linkprobe.analyze.model.hardware import BEYOND_PCIE_GB_PER_S, Query, VendorTerms
from linkprobe.analyze.model.parts import FABRIC, Medium, Part, PartKind
from linkprobe.schemas.tables import Device
from linkprobe.schemas.units import parse_bus_address
from linkprobe.schemas.vocabulary import Fact

# They keep the line that names each device, so that linkprobe can read what they print.
PCIE_STATUS = "sudo lspci -vv{bus} | grep -E '^[0-9a-f]|LnkCap:|LnkSta:'"
PCIE_TREE = "sudo lspci -vv | grep -E '^[0-9a-f]|Bus:|LnkCap:|LnkSta:|ACSCtl:'"
NO_PEER_COPIES = "NCCL_P2P_DISABLE=1"


@dataclass(frozen=True)
class Advice:
    causes: tuple[str, ...]
    # A command that is the same for every vendor is given as it is; `{bus}` becomes the first GPU's address.
    command: Query | str
    # The settings that bear on these causes. The alert says how the machine has them.
    settings: tuple[Fact, ...] = ()
    # A variable that keeps a job from harm until the fault is mended.
    workaround: str | None = None

    def command_for(self, vendor: VendorTerms | None, gpus: Sequence[Device] = ()) -> str:
        """A capture's text never reaches the command: only addresses that parse, and numbers, do."""
        addresses = [parse_bus_address(gpu.bus_address or "") for gpu in gpus]
        if isinstance(self.command, str):
            return self.command.format(bus=f" -s {addresses[0]}" if addresses and addresses[0] else "")
        if vendor is None:
            return "linkprobe check"
        names = [address or gpu.vendor_index for gpu, address in zip(gpus, addresses, strict=True)]
        option, separator = vendor.selector
        chosen = f" {option} {separator.join(map(str, names))}" if names and None not in names else ""
        return vendor.commands[self.command].format(gpus=chosen)


FABRIC_NOT_READY = Advice(
    (
        "the fabric manager is not running (its service is nvidia-fabricmanager)",
        "the fabric manager's version is not the driver's",
        "an NVSwitch failed to start",
    ),
    Query.FABRIC_STATUS,
)
SLOW_FABRIC = Advice(
    (
        "a link is down, or has trained slower",
        "a link is retransmitting after errors",
        "a badly seated module or bridge",
    ),
    Query.LINK_STATUS,
)
SLOW_PCIE_PAIR = Advice(
    (
        "ACS or the IOMMU diverts peer traffic",
        "a PCIe link on the way has trained narrower or slower",
        "one GPU's BAR is small",
    ),
    PCIE_TREE,
    (Fact.ACS, Fact.IOMMU),
)
SLOW_HOST_LINK = Advice(
    (
        "the PCIe link has trained narrower or slower",
        "a narrow slot or riser, or a slower link above it",
        "the host's memory or IOMMU limits it, as in some virtual machines",
    ),
    PCIE_STATUS,
)
SLOW_MEMORY = Advice(
    (
        "its clocks are held down by heat or power",
        "failing memory",
        "a process that the driver does not list",
    ),
    Query.CLOCKS,
)
SLOW_GPU = Advice(
    ("its clocks are held down by heat or power", "a badly seated card", "a failing GPU"),
    Query.GPU_STATE,
)
FLAKY_LINK = Advice(
    ("a marginal link that retrains or retransmits", "a badly seated module or bridge", "heat"),
    Query.LINK_ERRORS,
)
FLAKY_PCIE = Advice(
    (
        "a marginal riser, cable or slot",
        "a PCIe link that drops its speed to save power",
        "a load on the host",
    ),
    "sudo dmesg -T | grep -i aer",
)
HOT_LINK = Advice(
    ("poor cooling of that GPU", "a marginal link or solder joint that fails when hot"), Query.CLOCKS
)
SLOW_SWITCH = Advice(
    ("the switch's uplink has trained narrower or slower", "another device behind it is busy"),
    PCIE_TREE,
)
SLOW_SOCKET = Advice(
    (
        "memory channels are missing or slow on a socket",
        "the link between sockets is slow, or saves power",
        "another process is loading the host's memory",
    ),
    "numactl -H",
)
SLOW_MACHINE = Advice(
    (
        "a driver or firmware change",
        "BIOS settings: PCIe speed, power saving, the IOMMU",
        "a virtual machine, or confidential computing",
    ),
    Query.SETTINGS,
    (Fact.ENVIRONMENT,),
)
PCIE_TRAINED_DOWN = Advice(
    ("a badly seated card or riser", "a damaged slot or cable", "a BIOS limit on the slot"), PCIE_STATUS
)
LINKS_DOWN = Advice(
    (
        "a link failed to train; a GPU reset may bring it back",
        "a badly seated module or bridge",
        "a failed port on the GPU or its switch",
    ),
    Query.LINK_STATUS,
)
SLOW_STAGING = Advice(
    (
        "the two GPUs share one uplink, as behind a switch or on one card",
        "a PCIe link on the way has trained narrower or slower",
        "the host's memory limits it",
    ),
    PCIE_STATUS,
)


_SLOWNESS_BY_PART = {
    PartKind.FABRIC_PORT: SLOW_FABRIC,
    PartKind.HOST_LINK: SLOW_HOST_LINK,
    PartKind.MEMORY: SLOW_MEMORY,
    PartKind.GPU: SLOW_GPU,
    PartKind.SWITCH: SLOW_SWITCH,
    PartKind.SOCKET: SLOW_SOCKET,
    PartKind.SOCKET_LINK: SLOW_SOCKET,
    PartKind.MACHINE: SLOW_MACHINE,
}


def advice_on_flakiness(medium: Medium, *, warm: bool = False) -> Advice:
    return HOT_LINK if warm else FLAKY_LINK if medium in FABRIC else FLAKY_PCIE


def advice_on_slowness(part: Part, medium: Medium, media: set[Medium]) -> Advice:
    """`medium` is that of the clearest symptom, and `media` those of all."""
    if part.kind is PartKind.GPU and not media & {*FABRIC, Medium.HOST, Medium.MEMORY}:
        return SLOW_PCIE_PAIR
    return _SLOWNESS_BY_PART.get(part.kind, SLOW_FABRIC if medium in FABRIC else SLOW_PCIE_PAIR)


def advice_on_import(medium: Medium, healthy_gb_per_s: float) -> Advice | None:
    """An import may have no topology or host figures to lead blame to the right part."""
    if medium in (Medium.UNKNOWN, Medium.STAGED) and healthy_gb_per_s > BEYOND_PCIE_GB_PER_S:
        return SLOW_FABRIC
    return SLOW_STAGING if medium is Medium.STAGED else None
