"""`lspci`, at any verbosity: the GPUs and RDMA cards, their PCIe links, and the bridges above them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from linkprobe.capture.importers.document import Document, landmarks
from linkprobe.capture.importers.tool_run import Listing, ToolRun
from linkprobe.capture.topology.pci_rules import (
    AMD_PROCESSOR_ID,
    KERNEL_DRIVERS,
    has_own_switch,
    is_passed_through,
    known_limit,
)
from linkprobe.schemas.state import Readings
from linkprobe.schemas.tables import Port
from linkprobe.schemas.text import printable
from linkprobe.schemas.units import bus_order, generation_of, parse_bus_address, valid_width
from linkprobe.schemas.vocabulary import MACHINE, VENDOR_IDS, VENDOR_OF_ID, DeviceStatus, Fact, Vendor, gpu_id

TOOL = "lspci"
COMMANDS = ("lspci",)
SIGNS = (
    "lspci -",
    "LnkCap:",
    "LnkSta:",
    "ACSCtl:",
    "Bus: primary=",
    "Kernel driver in use",
    "3D controller",
    "VGA compatible controller",
    "Display controller",
    "Processing accelerators",
    "Host bridge: ",
    "Host bridge [0",
    ": 10de:",
    ": 1002:",
    "DEVSEL=",
)

_SLOT = r"(?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}"
_LANDMARKS = landmarks(
    rf"^(?P<address>{_SLOT}\.[0-7]) (?P<kind>[\w /().+-]{{2,60}}?)"
    r"(?: \[[0-9a-f]{4}\])?: (?P<name>.{1,300})",
    r"^Lnk(?P<which>Cap|Sta): ?(?:Port #\d{1,3}, )?Speed (?:(?P<speed>\d\d?(?:\.5)?)GT/s)?[^,\n]{0,30}, "
    r"Width x(?P<width>\d{1,3})(?P<ended>[ ,])?",
    r"^Bus: primary=\w\w, secondary=(?P<secondary>[0-9a-f]{2})",
    r"^ACSCtl:.{0,40}(?P<acs>ReqRedir[+-] CmpltRedir[+-])",
    r"^NUMA node: (?P<node>\d{1,3})$",
    r"^Kernel driver in use: (?P<driver>\S{1,40})",
    r"^Kernel modules: (?P<modules>)",
    r"^\[V3\] Vendor specific: [0-9a-f]{16}8000(?P<mac>[0-9a-f]{12})$",
    r"Capabilities: <access denied>(?P<denied>)",
    r"Unknown header type 7f(?P<silent>)",
    rf"\blspci (?:.{{0,40}}?-\w{{0,6}}s ?(?P<chosen>(?i:{_SLOT}(?:\.[0-7])?)))?",
)

# Each is a name, or with -n a number. An NVSwitch is a bridge, and a card's sound is a function of its own.
_GPU_KINDS = re.compile(r"(?:VGA compatible|3D|Display) controller|Processing accelerators|03(00|02|80)|1200")
_CARD_KINDS = re.compile(r"(?:Infiniband|Ethernet) controller|020[07]")
_VGA_KINDS = ("VGA compatible controller", "0300")
_MAKERS = {
    VENDOR_IDS[Vendor.NVIDIA]: re.compile(r"(?i:nvidia)|.*\b10de:"),
    VENDOR_IDS[Vendor.AMD]: re.compile(r".*(?:\[AMD/ATI\]|\b1002:)|ATI "),
    AMD_PROCESSOR_ID: re.compile(r"Advanced Micro|.*\b1022:"),
}
_RDMA_CARD = re.compile(r"(?!.*Virtual Function)(?:Mellanox|.*\b15b3:)")
# A server's console, and the graphics of AMD's processors.
_DISPLAY = re.compile(
    r"ES1000|Rage|Raphael|Granite Ridge|Phoenix|Rembrandt|Cezanne|Renoir|Picasso|Raven|Lucienne|Barcelo"
)
# A laptop's chip, such as GP107M. It reads as all ones while it is switched off to save power.
_MOBILE = re.compile(r"\b[A-Z]{2}\d{3}[A-Z]{0,3}M\b|Mobile|Laptop")
_NVSWITCH = re.compile(r"Bridge|0680")
_DRIVERS = KERNEL_DRIVERS.values()
_HYPERVISOR = re.compile(r"QEMU|Red Hat|VMware|Hyper-V|Xen|Amazon\.com|Google, Inc|440FX")
_PRODUCT = re.compile(r"\b[0-9a-f]{4}:([0-9a-f]{4})\b|Device ([0-9a-f]{4})\b")
_MODEL = re.compile(r"\[(?!AMD|[0-9a-f]{4}:|VGA|Normal)([^\]]{2,80})\]")

Training = tuple[int | None, int | None]


@dataclass(eq=False)
class _Function:
    address: str
    kind: str
    name: str
    # The first of each sort of line: after `grep`, any later ones are another device's.
    lines: dict[str, re.Match[str]] = field(default_factory=dict)

    def value(self, group: str) -> str | None:
        return self.lines[group][group] if group in self.lines else None

    def link(self, which: str) -> Training:
        match = self.lines.get(which)
        if match is None:
            return None, None
        width = int(match["width"])
        # Nothing shows that a last x1 is not the start of x16.
        is_cut = width == 1 and not match["ended"] and match.end() + 1 >= len(match.string)
        return generation_of(float(match["speed"] or 0)), None if is_cut else valid_width(width)

    @property
    def limits(self) -> Training:
        generation, width = self.link("Cap")
        return known_limit(generation), width

    @property
    def vendor_id(self) -> int | None:
        return next((number for number, name in _MAKERS.items() if name.match(self.name)), None)

    @property
    def vendor(self) -> Vendor | None:
        return VENDOR_OF_ID.get(self.vendor_id)

    @property
    def is_silent(self) -> bool:
        """It has stopped answering, and reads as all ones."""
        return "(rev ff)" in self.name or "silent" in self.lines


class _Bus:
    def __init__(self, functions: dict[str, _Function]) -> None:
        self.functions = sorted(functions.values(), key=lambda found: bus_order(found.address))
        self._above = {
            f"{bridge.address[:-8]}:{bus}": bridge
            for bridge in self.functions
            if (bus := bridge.value("secondary")) and bus > bridge.address[-7:-5]
        }
        names = (_HYPERVISOR.search(function.name) for function in self.functions)
        self.hypervisor = next((match[0] for match in names if match), None)

    def bridges(self, function: _Function) -> list[_Function]:
        """From a port that faces down. A virtual machine's are invented, speeds and all."""
        found: list[_Function] = []
        while not self.hypervisor and (bridge := self._above.get(function.address[:-5])):
            found.insert(0, function := bridge)
        return found if len(found) % 2 else found[1:]


def read(document: Document) -> Iterator[ToolRun]:
    run = ToolRun(document, TOOL, None, listing=Listing.BUS)
    functions: dict[str, _Function] = {}
    current: _Function | None = None
    chosen, unheaded = None, None
    for match in _LANDMARKS.finditer(document.text):
        if address := parse_bus_address(match["address"] or ""):
            current = functions.setdefault(address, _Function(address, match["kind"], match["name"]))
            if "(rev ff)" in match["name"]:
                current.name = match["name"]
        elif match[0].startswith("lspci"):
            current, chosen = None, parse_bus_address(match["chosen"] or "")
        else:
            if current is None and chosen and match["which"]:
                current = functions.setdefault(chosen, _Function(chosen, "", ""))
            if current:
                current.lines.setdefault(match["which"] or match.lastgroup or "", match)
            elif match["which"] or match["acs"]:
                unheaded = unheaded or match
    if unheaded:
        problem = f"this output of {TOOL} lacks the line that names its device, which `sudo lspci -vv` prints"
        run.leave_out(document.line_at(unheaded.start()), problem)
    _add_bus(run, _Bus(functions))
    yield run


def _add_bus(run: ToolRun, bus: _Bus) -> None:
    gpus = _gpus(bus)
    driven = {gpu.name for gpu in gpus if gpu.value("driver") in _DRIVERS}
    for number, gpu in enumerate(gpus):
        run.vendor = run.vendor or gpu.vendor
        _add_gpu(run, gpu_id(number), gpu, bus)
        if gpu.is_silent:
            run.describe(gpu_id(number), status=DeviceStatus.NO_DRIVER, status_detail="it does not answer")
        elif gpu.name in driven and "modules" in gpu.lines and gpu.value("driver") not in _DRIVERS:
            detail = f"{gpu.value('driver') or 'no driver'} is bound to it"
            run.describe(gpu_id(number), status=DeviceStatus.NO_DRIVER, status_detail=detail)
        if not gpu.kind:
            run.notes.append(f"{run.title} does not say what is at {gpu.address}. It is assumed to be a GPU.")
        if "denied" in gpu.lines:
            run.notes.append(f"{run.title} shows no PCIe links, which needs root. Run `sudo lspci -vv`.")
    for card in bus.functions:
        is_card = _CARD_KINDS.fullmatch(card.kind) and _RDMA_CARD.match(card.name)
        is_switch = _NVSWITCH.fullmatch(card.kind) and card.vendor is Vendor.NVIDIA
        if not card.address.endswith(".0"):
            continue
        if card.is_silent and (is_card or is_switch or _MOBILE.search(card.name)):
            what = "network card" if is_card else "NVSwitch" if is_switch else "laptop GPU"
            run.notes.append(
                f"{run.title}: the {what} at {card.address} does not answer. Unless it is switched off, it "
                "has fallen off the bus: add `sudo dmesg -T`."
            )
        elif is_card and any(card.link("Sta")):
            run.ports.append(_port(card, bus))
    if gpus:
        run.record(MACHINE, {Fact.VIRTUALISATION: bus.hypervisor})
    elif not run.ports and (linked := [found for found in bus.functions if "Sta" in found.lines]):
        line = run.document.line_at(linked[0].lines["Sta"].start())
        run.leave_out(line, f"this output of {TOOL} shows no GPU, as all of `sudo lspci -vv` would")


def _gpus(bus: _Bus) -> list[_Function]:
    """Those of one vendor, without virtual functions and the GPUs that are set aside for a guest."""
    gpus = [
        found
        for found in bus.functions
        if found.address.endswith(".0")
        and (not found.kind or (_GPU_KINDS.fullmatch(found.kind) and found.vendor))
        and not _DISPLAY.search(found.name)
        and not (found.is_silent and _MOBILE.search(found.name))
        and not is_passed_through(found.value("driver"))
    ]
    cards = {gpu.address for gpu in gpus}
    gpus = [gpu for gpu in gpus if gpu.address.endswith(":00.0") or f"{gpu.address[:-4]}00.0" not in cards]
    amd, others = ([gpu for gpu in gpus if (gpu.vendor is Vendor.AMD) is wanted] for wanted in (True, False))
    return amd if len(amd) > len(others) else others


def _add_gpu(run: ToolRun, name: str, gpu: _Function, bus: _Bus) -> None:
    bridges = bus.bridges(gpu)
    behind_switch = has_own_switch(gpu.vendor, gpu.kind in _VGA_KINDS, [port.vendor_id for port in bridges])
    edge, outer = (bridges[-2], bridges[:-2]) if behind_switch else (gpu, bridges)
    product, model = _PRODUCT.search(gpu.name), _MODEL.search(gpu.name)
    generation, width = _allowed(edge, outer) if outer else (None, None)
    run.describe(
        name,
        bus_address=gpu.address,
        model=model and model[1],
        pci_id=f"{gpu.vendor_id:04x}:{product[1] or product[2]}" if gpu.vendor and product else None,
        numa_node=_node(gpu),
        pcie_max_generation=edge.limits[0],
        pcie_max_width=edge.limits[1],
        slot_max_generation=generation,
        slot_max_width=width,
        pcie_bridges=tuple(bridge.address for bridge in bridges) or None,
    )
    run.record(name, _trained(edge))
    for bridge in outer:
        acs = bridge.value("acs")
        readings: Readings = {
            Fact.PCIE_MAX_GENERATION: bridge.limits[0],
            Fact.PCIE_MAX_WIDTH: bridge.limits[1],
            Fact.ACS: acs and ("redirect" if "+" in acs else "off"),
        }
        run.record(bridge.address, _trained(bridge) | readings)


def _trained(function: _Function) -> Readings:
    return dict(zip((Fact.PCIE_GENERATION, Fact.PCIE_WIDTH), function.link("Sta"), strict=True))


def _allowed(function: _Function, bridges: list[_Function]) -> Training:
    """What a function and the port above it both allow."""
    ends = zip(*(end.limits for end in (function, *bridges[-1:])), strict=True)
    generation, width = (min(limit or 0 for limit in limits) or None for limits in ends)
    return generation, width


def _node(function: _Function) -> int | None:
    return int(node) if (node := function.value("node")) else None


def _port(card: _Function, bus: _Bus) -> Port:
    """lspci knows neither a card's name nor its ports, so the address stands for them."""
    bridges, model = bus.bridges(card), _MODEL.search(card.name)
    generation, width = _allowed(card, bridges)
    # Its product data has a UUID that ends in its first MAC address, from which its GUID is made.
    mac = card.value("mac")
    return Port(
        id=card.address,
        model=printable(model[1]) if model else None,
        guid=mac and f"0x{mac[:6]}0300{mac[6:]}",
        bus_address=card.address,
        numa_node=_node(card),
        pcie_generation=card.link("Sta")[0],
        pcie_width=card.link("Sta")[1],
        pcie_max_generation=generation,
        pcie_max_width=width,
        pcie_bridges=tuple(bridge.address for bridge in bridges),
    )
