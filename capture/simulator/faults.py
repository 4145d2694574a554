"""The faults that can be planted: how they are written, and which machines they can apply to."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import permutations

from linkprobe.capture.simulator.spec import FULL_WIDTH, PCIE_WIDTHS, MachineSpec
from linkprobe.capture.simulator.wiring import Wiring
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.text import counted, did_you_mean
from linkprobe.schemas.vocabulary import Vendor, Word


class FaultKind(Word):
    STAGED = "staged"
    SLOW = "slow"
    SLOW_GPU = "slow-gpu"
    SLOW_ALL = "slow-all"
    SLOW_TO_HOST = "slow-to-host"
    LANES_DOWN = "lanes-down"
    PCIE_WIDTH = "pcie-width"
    MISCLASSED = "misclassed"
    NIC_DOWN = "nic-down"
    NIC_WIDTH = "nic-width"
    ACS = "acs"
    CORRUPT = "corrupt"
    NO_OP = "no-op"
    ERROR = "error"
    HANG = "hang"
    BUSY = "busy"
    THROTTLE = "throttle"
    FLAKY = "flaky"
    HOT = "hot"
    RARE_CORRUPT = "rare-corrupt"
    ECC = "ecc"
    XID = "xid"
    FABRIC_DEGRADED = "fabric-degraded"
    NCCL_SHM = "nccl-shm"
    NCCL_HANG = "nccl-hang"


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    gpus: tuple[int, ...] = ()  # none for the whole machine; one GPU; or a source and a destination
    amount: float = 1  # a factor on a rate, or a number of links or lanes


_GPU = r":(?:gpu)?(?P<gpu>[0-9]{1,4})"
_PAIR = _GPU + r"-(?:gpu)?(?P<peer>[0-9]{1,4})"
_FACTOR = r":(?P<amount>[0-9]*\.?[0-9]+)"
_COUNT = r":x?(?P<amount>[0-9]{1,4})"


@dataclass(frozen=True)
class FaultForm:
    """How a kind of fault is written, and its row in the manual."""

    pattern: str  # of what follows the kind's name
    examples: tuple[str, ...]
    effect: str
    needs: str = ""  # of the machine; `obstacle_to` enforces it


FAULTS = {
    FaultKind.STAGED: FaultForm(
        f"{_PAIR}|:all",
        ("staged:0-1", "staged:all"),
        "DMA copies succeed, but go through the host. Kernel copies stay direct.",
        needs="peer access",
    ),
    FaultKind.SLOW: FaultForm(
        _PAIR + _FACTOR,
        ("slow:0-1:0.5",),
        "That direction's rate is multiplied. The driver reports nothing.",
        needs="two GPUs",
    ),
    FaultKind.SLOW_GPU: FaultForm(
        _GPU + _FACTOR,
        ("slow-gpu:3:0.5",),
        "The rate of all the GPU's peer copies is multiplied. The driver reports nothing.",
        needs="two GPUs",
    ),
    FaultKind.SLOW_ALL: FaultForm(
        _FACTOR, ("slow-all:0.5",), "Every peer and host link's rate is multiplied."
    ),
    FaultKind.SLOW_TO_HOST: FaultForm(
        _FACTOR, ("slow-to-host:0.9",), "Every GPU-to-host rate is multiplied."
    ),
    FaultKind.LANES_DOWN: FaultForm(
        _GPU + _COUNT,
        ("lanes-down:3:1",),
        "The GPU loses that many NVLink or xGMI links, and the driver says so. Without a switch, they come "
        "from its widest bundle, and the far end sees them down too. A pair left with none uses PCIe, or on "
        "AMD a route through other GPUs.",
        needs="that many links",
    ),
    FaultKind.PCIE_WIDTH: FaultForm(
        _GPU + _COUNT,
        ("pcie-width:3:8",),
        "PCIe trains narrower than the slot, and the driver says so.",
        needs="a wider slot, and PCIe to the host",
    ),
    FaultKind.MISCLASSED: FaultForm(
        _PAIR,
        ("misclassed:0-1",),
        "The link keeps its rate, and is reported as `pcie-host` both ways.",
        needs="a direct link",
    ),
    FaultKind.NIC_DOWN: FaultForm(
        _GPU, ("nic-down:2",), "The port of that GPU's network card is down.", needs="network cards"
    ),
    FaultKind.NIC_WIDTH: FaultForm(
        _GPU + _COUNT,
        ("nic-width:2:8",),
        "The PCIe link of that GPU's network card trains narrower than x16.",
        needs="network cards",
    ),
    FaultKind.ACS: FaultForm(
        "",
        ("acs",),
        "PCIe peer copies fall to 0.35 of the staged rate, and the bridges report redirection.",
        needs="peer access over PCIe",
    ),
    FaultKind.CORRUPT: FaultForm(_PAIR, ("corrupt:0-1",), "One byte of each copy is wrong."),
    FaultKind.NO_OP: FaultForm(_PAIR, ("no-op:0-1",), "Copies take their usual time and move nothing."),
    FaultKind.ERROR: FaultForm(
        _PAIR, ("error:0-1",), "A copy fails, and so does every later call in that process."
    ),
    FaultKind.HANG: FaultForm(_PAIR, ("hang:0-1",), "A copy never ends."),
    FaultKind.BUSY: FaultForm(
        _GPU,
        ("busy:3",),
        "A job holds 70% of the GPU's memory, and slows half of its iterations by up to 2 times.",
    ),
    FaultKind.THROTTLE: FaultForm(
        _GPU,
        ("throttle:3",),
        "Under load the GPU's clock is 40% of the maximum, for a thermal reason. No rate changes.",
    ),
    FaultKind.FLAKY: FaultForm(
        _PAIR + _FACTOR,
        ("flaky:0-1:0.25",),
        "In that share of the rounds, drawn by the seed and at least one, the direction runs at a tenth.",
        needs="two GPUs",
    ),
    FaultKind.HOT: FaultForm(
        _GPU + _FACTOR,
        ("hot:3:0.5",),
        "After a minute of a soak's load the GPU is hot, and the rate of its peer and host links is "
        "multiplied. They recover as it cools.",
    ),
    FaultKind.RARE_CORRUPT: FaultForm(
        _PAIR + _FACTOR,
        ("rare-corrupt:0-1:0.001",),
        "That share of the direction's copies has a wrong byte.",
    ),
    FaultKind.ECC: FaultForm(
        _GPU, ("ecc:3",), "The GPU's count of uncorrectable errors rises during the capture.", needs="ECC"
    ),
    FaultKind.XID: FaultForm(
        _GPU + _COUNT,
        ("xid:3:74",),
        "The kernel logged that Xid for the GPU an hour ago. With 79 come its linked peers' Xid 74 and a "
        "switch's SXid. Nothing else changes.",
        needs="NVIDIA's GPUs",
    ),
    FaultKind.FABRIC_DEGRADED: FaultForm(
        _GPU,
        ("fabric-degraded:3",),
        "The driver reports the GPU's fabric bandwidth as degraded. No rate changes.",
        needs="NVSwitch, from Hopper on",
    ),
    FaultKind.NCCL_SHM: FaultForm(
        "",
        ("nccl-shm",),
        "NCCL_P2P_DISABLE=1 is set, so collectives go through host memory.",
        needs="peer access",
    ),
    FaultKind.NCCL_HANG: FaultForm(
        _GPU, ("nccl-hang:3",), "NCCL never starts if that GPU takes part.", needs="two GPUs"
    ),
}


# Anything slower is a hang in all but name.
_LEAST_FACTOR = "0.001"
_LEAST_SHARE = "0.000000001"


def parse_fault(text: str) -> Fault:
    name, colon, rest = re.sub(r"\s*([:-])\s*", r"\1", text.strip().lower()).partition(":")
    try:
        kind = FaultKind(name)
    except ValueError:
        raise LinkprobeError(
            f"{text!r} is not a fault.{did_you_mean(name, FaultKind)} The faults are {', '.join(FaultKind)}."
        ) from None
    example = " or ".join(FAULTS[kind].examples)
    match = re.fullmatch(FAULTS[kind].pattern, colon + rest)
    if not match:
        raise LinkprobeError(f"{text!r} is not a fault. Write it as {example}.")
    parts = match.groupdict()
    gpus = tuple(int(parts[end]) for end in ("gpu", "peer") if parts.get(end))
    fault = Fault(kind, gpus, float(parts.get("amount", 1)))
    if len(set(gpus)) < len(gpus):
        raise LinkprobeError(f"The fault {text!r} names one GPU twice. Name two, as in {example}.")
    least = _LEAST_SHARE if kind is FaultKind.RARE_CORRUPT else _LEAST_FACTOR
    if FAULTS[kind].pattern.endswith(_FACTOR) and not float(least) <= fault.amount <= 1:
        raise LinkprobeError(f"The fault {text!r} is out of range. Give a factor from {least} to 1.")
    if kind in (FaultKind.PCIE_WIDTH, FaultKind.NIC_WIDTH) and fault.amount not in PCIE_WIDTHS:
        raise LinkprobeError(f"The fault {text!r} has no valid PCIe width. Give 1, 2, 4 or 8.")
    if kind is FaultKind.LANES_DOWN and not fault.amount:
        raise LinkprobeError(f"The fault {text!r} takes no link down. Give 1 or more.")
    return fault


def plant(spec: MachineSpec, text: str) -> Fault:
    """The fault that the text names. Raises LinkprobeError if the machine cannot have it."""
    fault = parse_fault(text)
    if obstacle := obstacle_to(fault, spec):
        raise LinkprobeError(
            f"The fault {text!r} cannot apply to {spec.name}: {obstacle}. Choose another fault or machine."
        )
    return fault


def obstacle_to(fault: Fault, spec: MachineSpec) -> str | None:
    """Why the machine cannot have the fault, if it cannot."""
    count, kind = len(spec.gpus), fault.kind
    if any(gpu >= count for gpu in fault.gpus):
        return f"its GPUs are numbered 0 to {count - 1}" if count > 1 else "its only GPU is number 0"
    wiring = Wiring(spec)
    peers = [pair for pair in permutations(range(count), 2) if wiring.peer_access(*pair)]
    if kind in (FaultKind.SLOW_GPU, FaultKind.NCCL_HANG) and count == 1:
        return "one GPU makes no peer copies"
    if kind is FaultKind.XID and spec.vendor is not Vendor.NVIDIA:
        return "only NVIDIA's driver logs Xids"
    if kind is FaultKind.ECC and spec.is_consumer:
        return "its cards have no ECC"
    if kind is FaultKind.FABRIC_DEGRADED and not spec.registers_with_fabric:
        return "only GPUs behind NVSwitch, from Hopper on, report a fabric's health"
    if kind is FaultKind.PCIE_WIDTH and spec.host_fabric:
        return "its GPUs do not reach the host over PCIe"
    if kind in (FaultKind.NIC_DOWN, FaultKind.NIC_WIDTH) and not spec.network:
        return "it has no network cards"
    if kind is FaultKind.NIC_WIDTH and fault.amount >= FULL_WIDTH:
        return f"that card's slot is x{FULL_WIDTH}, and the fault must be narrower"
    if kind in (FaultKind.STAGED, FaultKind.NCCL_SHM) and not (fault.gpus in peers if fault.gpus else peers):
        return "the GPUs have no peer access, so their copies already go through the host"
    if kind is FaultKind.ACS and all(wiring.route(*pair) for pair in peers):
        return "no pair has peer access over PCIe"
    if kind is FaultKind.MISCLASSED and not wiring.links_between(*fault.gpus):
        return "no direct link joins those GPUs"
    if kind is FaultKind.LANES_DOWN and fault.amount > (links := wiring.links_up(*fault.gpus)):
        return f"that GPU has {counted(links, 'NVLink or xGMI link')}"
    if kind is FaultKind.PCIE_WIDTH and fault.amount >= (width := spec.gpus[fault.gpus[0]].pcie_width):
        return f"that GPU's slot is x{width}, and the fault must be narrower"
    return None
