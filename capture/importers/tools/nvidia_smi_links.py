"""`nvidia-smi nvlink -s` and `-e`, and `nvidia-smi -L`, which heads each GPU alike."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from linkprobe.capture.importers.document import Document, landmarks
from linkprobe.capture.importers.tool_run import Listing, ToolRun
from linkprobe.schemas.vocabulary import Fact, Vendor, gpu_id, link_id

TOOL = "nvidia-smi"
COMMANDS = ("nvidia-smi nvlink -s", "nvidia-smi nvlink -e", "nvidia-smi -L")
SIGNS = (
    "(UUID: ",
    "Link 0: ",
    "<inactive>",
    "CRC Errors: ",
    "Rx Errors: ",
    "Symbol Errors: ",
    "links are in",
)

_LANDMARKS = landmarks(
    r"\bGPU (?P<gpu>\d{1,3}): (?P<model>[^\n:]{1,80}?) \(UUID: ?(?P<uuid>[^\n)]{0,60})(?P<closed>\))?",
    r"^GPU (?P<bare>\d{1,3}):(?: (?P<bare_model>[^\n:]{1,80}))?$(?=\n+(?:Link \d|NVML ?: ?Unable))",
    r"^Link (?P<link>\d{1,2}): (?:(?P<rate>\d{1,3}(?:[.,]\d{1,4})?) GB/s"
    r"|<?(?P<word>inactive|sleep\w*)>?(?= |$))",
    r"^Link (?P<counted>\d{1,2}): (?P<counter>[A-Za-z ]{3,40}): (?P<count>\d{1,18})(?= |$)",
    r"(?i:all links are inactive)(?P<inactive>)",
    r"^MIG \S{1,20} Device \d(?P<mig>)",
    r"^(?:[\[(<]?(?:\.\.\.|\u2026).{0,80}|--)$(?P<elided>)",
)

# As in a live capture: NVLink 5 counts one damaged packet under several names, so the highest stands.
_COUNTERS = {
    Fact.LINK_CRC_ERRORS: r"(?:\w+ )?CRC (?:\w+ )?Errors|(?:Rx|Effective|Symbol) Errors",
    Fact.LINK_REPLAYS: r"Replay Errors",
    Fact.LINK_RECOVERIES: r"Recovery Errors|(?:Total )?link recovery (?:\w+ )?events",
}
# How many lines a whole list has. They show that a paste was cut where no other GPU's list does.
# A test holds them to the platform table, which only the analysis may read.
_LINES = {
    r"V100-SXM": 6,
    r"A100-SXM": 12,
    r"A800-SXM|\bH800$": 8,
    r"\b(G?[HB][123]00|H20)\b(?! PCIe| NVL)": 18,
}


@dataclass
class _Gpu:
    number: int
    model: str
    is_up: dict[int, bool] = field(default_factory=dict)
    counts: dict[tuple[int, Fact], int] = field(default_factory=dict)
    all_inactive: bool = False
    # Whether the next GPU's heading follows, with no sign that lines were left out.
    closed: bool = False
    elided: bool = False


def read(document: Document) -> Iterator[ToolRun]:
    run = _new_run(document)
    gpus: dict[int, _Gpu] = {}
    gpu: _Gpu | None = None
    unheaded = None
    for match in _LANDMARKS.finditer(document.text):
        if number := match["gpu"] or match["bare"]:
            if int(number) in gpus:
                yield _finish(run, gpus)
                run, gpus = _new_run(document), {}
            elif gpu:
                gpu.closed = not gpu.elided
            gpu = gpus[int(number)] = _Gpu(int(number), match["model"] or match["bare_model"] or "")
            uuid = match["uuid"] if match["closed"] else None
            run.describe(gpu_id(gpu.number), model=gpu.model, uuid=uuid, vendor_index=gpu.number)
        elif gpu is None or (match["link"] and int(match["link"]) in gpu.is_up):
            # A link that comes twice is another GPU's, whose heading is missing.
            gpu = None
            unheaded = unheaded or (match if match["elided"] is None and match["mig"] is None else None)
        elif match["mig"] is not None:
            run.describe(gpu_id(gpu.number), partition_mode="MIG")
        else:
            _add_line(gpu, match)
    if unheaded:
        run.leave_out(
            document.line_at(unheaded.start()),
            f"this output of `{TOOL} nvlink` lacks the line that names its GPU, such as `GPU 0: ...`",
        )
    yield _finish(run, gpus)


def _new_run(document: Document) -> ToolRun:
    return ToolRun(document, TOOL, Vendor.NVIDIA, listing=Listing.SOME)


def _add_line(gpu: _Gpu, match: re.Match[str]) -> None:
    if match["link"]:
        # A link that sleeps wakes with traffic.
        is_down = match["word"] == "inactive" or not (match["word"] or match["rate"].strip("0.,"))
        gpu.is_up[int(match["link"])] = not is_down
    elif match["counted"]:
        for fact, names in _COUNTERS.items():
            if re.fullmatch(names, match["counter"], re.IGNORECASE):
                key = int(match["counted"]), fact
                gpu.counts[key] = max(gpu.counts.get(key, 0), int(match["count"]))
    elif match["elided"] is not None:
        gpu.elided = True
    else:
        gpu.all_inactive = True


def _finish(run: ToolRun, gpus: dict[int, _Gpu]) -> ToolRun:
    longest: Counter[str] = Counter()
    for gpu in gpus.values():
        longest[gpu.model] = max(longest[gpu.model], len(gpu.is_up))
    for gpu in gpus.values():
        _add_status(run, gpu, longest[gpu.model])
        _add_counts(run, gpu)
    return run


def _add_status(run: ToolRun, gpu: _Gpu, longest: int) -> None:
    name = gpu_id(gpu.number)
    usual = next((lines for model, lines in _LINES.items() if re.search(model, gpu.model)), 0)
    whole = max(usual, longest, max(gpu.is_up, default=-1) + 1)
    down = sum(not is_up for is_up in gpu.is_up.values())
    if not gpu.is_up:
        if gpu.all_inactive:
            run.record(name, {Fact.LINKS_UP: 0, Fact.LINKS_DOWN: whole or None})
        return
    if gpu.closed and longest == whole:  # some drivers print no line for a link that is down
        down += whole - len(gpu.is_up)
    elif len(gpu.is_up) < whole:
        rest = "The others are assumed to be up" if down else "Its count of links is left out"
        run.notes.append(f"{run.title} shows {len(gpu.is_up)} of GPU {gpu.number}'s {whole} links. {rest}.")
        if not down:
            return
    run.record(name, {Fact.LINKS_UP: whole - down, Fact.LINKS_DOWN: down})


def _add_counts(run: ToolRun, gpu: _Gpu) -> None:
    name = gpu_id(gpu.number)
    sums: Counter[Fact] = Counter()
    for (link, fact), count in gpu.counts.items():
        run.record(link_id(name, link), {fact: count})
        sums[fact] += count
    if gpu.counts:
        run.record(name, {**sums, Fact.LINK_ERRORS: sum(sums.values())})
