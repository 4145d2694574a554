"""`nvidia-smi -q`, as text and as XML. Both are read as headings and fields, so a cut one is read too."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from linkprobe.capture.importers.document import Document, landmarks
from linkprobe.capture.importers.tool_run import Listing, ToolRun
from linkprobe.schemas.state import FabricFault, FabricState, Readings, Recovery, Throttle
from linkprobe.schemas.text import counted
from linkprobe.schemas.units import BUS_ADDRESS, MIB, parse_bus_address, valid_width
from linkprobe.schemas.vocabulary import MACHINE, DeviceStatus, Fact, Vendor, gpu_id

TOOL = "nvidia-smi"
COMMANDS = ("nvidia-smi -q",)
SIGNS = (
    "NVSMI LOG",
    "Attached GPUs",
    "GPU 000000",
    "GPU UUID",
    "PCIe Generation",
    "Link Width",
    "Remapped Rows",
    "Fabric State",
    "CliqueId",
    "Graphics : ",
    "Used GPU Memory",
    "nvidia_smi_log",
    "<gpu id=",
    "<pci_bus_id>",
    "<ecc_errors>",
    "<fabric>",
    "_clock>",
    "<used_memory>",
)

_LANDMARKS = landmarks(
    rf"^GPU (?P<text>{BUS_ADDRESS})$",
    rf"<gpu id=\"(?P<xml>{BUS_ADDRESS})\">",
    r"(?:NVSMI LOG|<nvidia_smi_log>)(?P<start>)",
    r"(?:Driver Version ?: |<driver_version>)(?P<driver>\d{1,4}\.[\d.]{1,12})",
    r"(?:Attached GPUs ?: |<attached_gpus>)(?P<attached>\d{1,3})\b",
    r"nvidia-smi(?=.{0,80} -(?:q|-query)(?: |$)).{0,80}? (?:-i ?|--id=)"
    r"(?P<chosen>\d{1,3}(?:,\d{1,3}){0,63})(?= |$)",
    r"</gpu>",
)
# What `grep -A` leaves of each GPU, without the line that names it.
_SECTION = landmarks(
    r"^(Fabric|PCIe Generation|Link Width|Remapped Rows|Product Name)(?: : .*)?\n+"
    r"(?=(?:State|Max|Correctable Error|Product Brand) ?:)"
)
# A heading, or a field and its value.
_TEXT = landmarks(r"^([A-Za-z][A-Za-z0-9 ./-]{0,60}?)(?: ?: (.{1,200}))?$")
_XML = landmarks(r"<(\w{1,60})>(?:\n?([^<>\n]{1,200})\n?</\1>)?")
_NOT_A_WORD = re.compile(r"[^a-z0-9]+")
_NUMBER = re.compile(r"(\d{1,15}(?:\.\d{1,6})?)(?:x| MiB| MHz| W)?", re.ASCII)
_NO_ANSWER = re.compile(
    r"\[?(?:N/A|Not Supported|Unknown Error|Insufficient Perm|GPU is lost|GPU requires reset|Requested func)"
)

# Each field's spellings, in the text and in the XML. One that recurs comes with the heading above it.
_SPELLINGS = {
    "model": "product_name",
    "serial": "serial_number serial",
    "uuid": "gpu_uuid uuid",
    "firmware": "vbios_version",
    "module": "module_id gpu_module_id",
    "pci_id": "pci/device_id pci_device_id",
    "address": "bus_id",
    "mig": "mig_mode/current current_mig",
    "c2c": "gpu_c2c_mode c2c_mode",
    "virtualisation": "virtualization_mode",
    "memory": "fb_memory_usage/total",
    "bar": "bar1_memory_usage/total",
    "card_generation": "pcie_generation/device_max max_device_link_gen",
    "slot_generation": "pcie_generation/max max_link_gen",
    "slot_width": "link_width/max max_link_width",
    "generation": "pcie_generation/current current_link_gen",
    "width": "link_width/current current_link_width",
    "replays": "replays_since_reset replay_counter",
    "clock": "clocks/sm clocks/sm_clock",
    "max_clock": "max_clocks/sm max_clocks/sm_clock",
    "memory_clock": "clocks/memory clocks/mem_clock",
    "power_limit": "gpu_power_readings/current_power_limit power_readings/enforced_power_limit",
    "corrected": "volatile/sram_correctable volatile/dram_correctable volatile_single_bit/total",
    "uncorrected": "volatile/sram_uncorrectable volatile/dram_uncorrectable volatile_double_bit/total "
    "volatile/sram_uncorrectable_parity volatile/sram_uncorrectable_sec_ded "
    "volatile/sram_uncorrectable_secded",
    "rows": "remapped_rows/correctable_error remapped_rows/uncorrectable_error remapped_row_corr "
    "remapped_row_unc",
    # Before Ampere, a GPU retires pages instead.
    "pages": "retired_pages/single_bit_ecc retired_pages/double_bit_ecc "
    "multiple_single_bit_retirement/retired_count double_bit_retirement/retired_count",
    "remap_pending": "remapped_rows/pending remapped_row_pending retired_pages/pending pending_retirement "
    "pending_page_blacklist pending_blacklist",
    "remap_failed": "remapping_failure_occurred remapped_row_failure",
    "recovery": "gpu_recovery_action",
    "reset": "reset_required",
    "drain": "drain_and_reset_recommended",
    "fabric_state": "fabric/state",
    "fabric_status": "fabric/status",
    "clique": "cliqueid",
    "cluster": "clusteruuid",
    FabricFault.DEGRADED_BANDWIDTH: "health/bandwidth",
    FabricFault.ROUTE_RECOVERY: "route_recovery_in_progress",
    FabricFault.UNHEALTHY_ROUTE: "route_unhealthy",
    FabricFault.ACCESS_TIMEOUT: "access_timeout_recovery",
    FabricFault.INCORRECT_CONFIGURATION: "incorrect_configuration",
    Throttle.CLOCK_SETTING: "reasons/applications_clocks_setting",
    Throttle.POWER_CAP: "reasons/sw_power_cap",
    Throttle.HARDWARE_SLOWDOWN: "reasons/hw_slowdown",
    Throttle.THERMAL: "reasons/sw_thermal_slowdown",
    Throttle.HARDWARE_THERMAL: "reasons/hw_thermal_slowdown",
    Throttle.POWER_BRAKE: "reasons/hw_power_brake_slowdown",
}
_FIELDS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_RENAMED = re.compile(r"^clocks_(?:event|throttle)_(?:reason_|(?=reasons$))")
# The values that are faults. A value that is cut short, or new, is none.
_FABRIC_FAULTS = {
    FabricFault.DEGRADED_BANDWIDTH: "Degraded",
    FabricFault.ROUTE_RECOVERY: "True",
    FabricFault.UNHEALTHY_ROUTE: "True",
    FabricFault.ACCESS_TIMEOUT: "True",
    FabricFault.INCORRECT_CONFIGURATION: r"(?:Incorrect|No Partition|Insufficient|Incompatible|Invalid).*",
}
_ACTIONS = {action.lower(): action for action in Recovery} | {
    "gpu reset": Recovery.RESET,
    "node reboot": Recovery.REBOOT,
    "recover imex domain": Recovery.RECOVER_IMEX_DOMAIN,
}
_GUESTS = {"None": "none", "Host VGPU": "none", "Pass-Through": "pass-through", "VGPU": "vGPU"}
# A healthy GPU may give this for a field or two.
_MOST_UNKNOWN_ERRORS = 10


@dataclass
class _Gpu:
    address: str | None
    # By field, and then by spelling, since a count may be the sum of several.
    values: dict[str, dict[str, str]] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)

    def text(self, name: str) -> str:
        return next(iter(self.values.get(name, {}).values()), "")

    def number(self, name: str) -> int | None:
        found = [_NUMBER.fullmatch(text) for text in self.values.get(name, {}).values()]
        return sum(int(float(match[1])) for match in found if match) if any(found) else None

    def width(self, name: str) -> int | None:
        """Its unit shows that the number is whole."""
        return valid_width(self.number(name)) if self.text(name).endswith("x") else None

    def measure(self, name: str, scale: int = 1) -> int | None:
        return (self.number(name) or 0) * scale or None if " " in self.text(name) else None


@dataclass
class _Log:
    gpus: dict[str, _Gpu] = field(default_factory=dict)
    driver: str | None = None
    attached: int | None = None
    # The numbers after `-i`, if the command was pasted too.
    chosen: list[int] = field(default_factory=list)


def read(document: Document) -> Iterator[ToolRun]:
    text, log = document.text, _Log()
    chosen: list[int] = []
    marks = list(_LANDMARKS.finditer(text))
    for match, end in _with_ends(marks, len(text)):
        address = parse_bus_address(match["text"] or match["xml"] or "")
        if match["start"] is not None or address in log.gpus:
            yield _run(document, log)
            log, chosen = _Log(chosen=chosen), []
        if address:
            lines = (_XML if match["xml"] else _TEXT).findall(text[match.end() : end])
            log.gpus[address] = _read_gpu(address, lines)
        elif match["chosen"]:
            chosen = [int(number) for number in match["chosen"].split(",")]
        log.driver = match["driver"] or log.driver
        log.attached = int(match["attached"]) if match["attached"] else log.attached
    yield _run(document, log)
    if not any(match["text"] or match["xml"] for match in marks):
        yield from _read_sections(document)


def _with_ends(marks: list[re.Match[str]], end: int) -> Iterator[tuple[re.Match[str], int]]:
    return zip(marks, [*(match.start() for match in marks[1:]), end], strict=False)


def _read_sections(document: Document) -> Iterator[ToolRun]:
    marks = list(_SECTION.finditer(document.text))
    marks = [match for match in marks if match[1] == marks[0][1]]
    gpus = {
        str(match.start()): _read_gpu(None, _TEXT.findall(document.text[match.start() : end]))
        for match, end in _with_ends(marks, len(document.text))
    }
    run = _run(document, _Log(gpus, attached=len(gpus) if len(gpus) > 1 else None))
    if run.gpus:
        run.listing = Listing.SOME
        run.notes.append(f"{run.title} lacks its GPUs' headings, so they are assumed to be in order.")
        yield run


def _read_gpu(address: str | None, lines: list[tuple[str, str]]) -> _Gpu:
    gpu, heading = _Gpu(address), ""
    for printed, value in lines:
        name = _RENAMED.sub("", _NOT_A_WORD.sub("_", printed.lower()))
        if not value:
            # Before Ampere, the volatile and the aggregate counts have the same two headings under them.
            nested = name in ("single_bit", "double_bit") and heading.startswith("volatile")
            heading = f"volatile_{name}" if nested else name
        elif _NO_ANSWER.match(value):
            gpu.refusals.append(value.strip("[]"))
        elif spelling := next(filter(_FIELDS.__contains__, (f"{heading}/{name}", name)), None):
            gpu.values.setdefault(_FIELDS[spelling], {}).setdefault(spelling, value.strip())
    return gpu


def _run(document: Document, log: _Log) -> ToolRun:
    gpus = [gpu for gpu in log.gpus.values() if gpu.values or gpu.refusals]
    whole = len(gpus) == log.attached
    run = ToolRun(document, TOOL, Vendor.NVIDIA, listing=Listing.ALL if whole else Listing.SOME)
    # It prints no numbers, but lists the GPUs in their order.
    numbers = list(range(len(gpus))) if whole else log.chosen if len(log.chosen) == len(gpus) else []
    if gpus and log.driver:
        run.run_columns["driver_version"] = log.driver
    if 0 < len(gpus) < (log.attached or 0):
        run.notes.append(f"{run.title} describes {len(gpus)} of {counted(log.attached or 0, 'GPU')}.")
    for place, gpu in enumerate(gpus):
        name = gpu_id(place)
        address = gpu.address or parse_bus_address(gpu.text("address"))
        run.describe(name, bus_address=address, vendor_index=numbers[place] if numbers else None)
        _describe(run, name, gpu)
        if "GPU is lost" in gpu.refusals or gpu.refusals.count("Unknown Error") > _MOST_UNKNOWN_ERRORS:
            cause = "GPU is lost" if "GPU is lost" in gpu.refusals else "Unknown Error"
            run.describe(name, status=DeviceStatus.NO_DRIVER, status_detail=f"{TOOL} says: {cause}")
            continue
        run.record(name, _clocks(gpu) | _memory(gpu) | _fabric(gpu))
        run.record(MACHINE, {Fact.VIRTUALISATION: _GUESTS.get(gpu.text("virtualisation"))})
        # Beside a C2C link, the PCIe link carries no copies, and is narrow by design.
        if gpu.text("c2c") != "Enabled":
            _add_pcie(run, name, gpu)
    return run


def _describe(run: ToolRun, name: str, gpu: _Gpu) -> None:
    ids = re.fullmatch(r"(?:0x)?([0-9a-f]{4})(10de)", gpu.text("pci_id").lower())
    cluster, clique = gpu.text("cluster"), gpu.text("clique")
    # Cards in slots all answer 1, so only a module's position means anything.
    is_module = gpu.number("module") and (gpu.text("fabric_state") or "SXM" in gpu.text("model"))
    run.describe(
        name,
        **{column: gpu.text(column) for column in ("model", "uuid", "serial", "firmware")},
        pci_id=ids and f"{ids[2]}:{ids[1]}",
        slot=f"module {gpu.number('module')}" if is_module else None,
        hive_id=f"{cluster}.{clique}" if clique and cluster.strip("0-") else clique,
        partition_mode="MIG" if gpu.text("mig") == "Enabled" else None,
        memory_bytes=_small(gpu.measure("memory", MIB), 1 << 50),
    )


def _small(number: int | None, limit: int = 255) -> int | None:
    return number if number and number < limit else None


def _add_pcie(run: ToolRun, name: str, gpu: _Gpu) -> None:
    run.describe(
        name,
        pcie_max_generation=_small(gpu.number("card_generation")),
        slot_max_generation=_small(gpu.number("slot_generation")),
        slot_max_width=gpu.width("slot_width"),
    )
    readings: Readings = {
        Fact.PCIE_GENERATION: _small(gpu.number("generation")),
        Fact.PCIE_WIDTH: gpu.width("width"),
        Fact.PCIE_REPLAYS: gpu.number("replays"),
    }
    run.record(name, readings)


def _clocks(gpu: _Gpu) -> Readings:
    reasons = [word for word in Throttle if gpu.text(word) == "Active"]
    return {
        Fact.CLOCK_MHZ: gpu.measure("clock"),
        Fact.MAX_CLOCK_MHZ: gpu.measure("max_clock"),
        Fact.MEMORY_CLOCK_MHZ: gpu.measure("memory_clock"),
        Fact.POWER_LIMIT_WATTS: gpu.measure("power_limit"),
        Fact.THROTTLE_REASONS: ",".join(reasons) if any(map(gpu.text, Throttle)) else None,
    }


def _memory(gpu: _Gpu) -> Readings:
    remapping = _first_yes(gpu, remap_failed="failed", remap_pending="pending")
    action = _ACTIONS.get(gpu.text("recovery").lower())
    if "GPU requires reset" in gpu.refusals and action in (None, Recovery.NONE):
        action = Recovery.RESET
    return {
        Fact.BAR_BYTES: gpu.measure("bar", MIB),
        Fact.ECC_CORRECTED: gpu.number("corrected"),
        Fact.ECC_UNCORRECTED: gpu.number("uncorrected"),
        Fact.ROWS_REMAPPED: gpu.number("rows"),
        Fact.PAGES_RETIRED: gpu.number("pages"),
        Fact.REMAPPING: remapping,
        Fact.RECOVERY_ACTION: action or _first_yes(gpu, reset=Recovery.RESET, drain=Recovery.DRAIN_AND_RESET),
    }


def _first_yes(gpu: _Gpu, **words: str) -> str | None:
    """The word for the first of these fields that says Yes."""
    none = "none" if "No" in map(gpu.text, words) else None
    return next((word for name, word in words.items() if gpu.text(name) == "Yes"), none)


def _fabric(gpu: _Gpu) -> Readings:
    state, status = gpu.text("fabric_state").lower(), gpu.text("fabric_status")
    if state not in ("completed", FabricState.IN_PROGRESS, FabricState.NOT_STARTED):
        return {}
    if state == "completed":
        succeeded = any(word.startswith(status) for word in ("Success", "NVML_SUCCESS", "N/A"))
        state = FabricState.COMPLETE if succeeded else f"failed: {status}"
    amiss = [word for word, fault in _FABRIC_FAULTS.items() if re.fullmatch(fault, gpu.text(word))]
    return {
        Fact.FABRIC_STATE: state,
        Fact.FABRIC_HEALTH: ",".join(amiss) if any(map(gpu.text, _FABRIC_FAULTS)) else None,
    }
