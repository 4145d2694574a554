"""Makes one capture from the outputs of other tools on one machine."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import pyarrow as pa

from linkprobe.capture.importers.devices import USE_COMPARE, Devices
from linkprobe.capture.importers.files import read_paths
from linkprobe.capture.importers.tool_run import Listing, ToolRun
from linkprobe.schemas.capture import Capture, from_columns, to_table
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.tables import Cell, Check, GroupCall, Port, Run, Sample, State
from linkprobe.schemas.text import counted, printable
from linkprobe.schemas.vocabulary import MACHINE, Fact, Operation, Origin, Phase, Vendor, pair_id

# A log of many damaged runs must not bury the verdict.
_MOST_LISTED = 12

# Runs on one healthy machine repeat their rates within a few percent.
_DISAGREEMENT = 0.15

# What a container calls itself.
_NO_NODES_NAME = re.compile(r"localhost|[0-9a-f]{12}")

# GB/s, and where it was printed.
Rate = tuple[float, str]


def import_files(paths: Sequence[str], labels: Mapping[str, str] | None = None) -> Capture:
    """Each path is a file, a folder of files, or `-`. Assumptions and damage go into its notes."""
    everything, passed_over = read_paths(paths)
    _settle_driver_error(everything)
    runs = [run for run in everything if run.has_content]
    damage = _listed(problem for run in everything for problem in run.damage)
    remarks = _listed(note for run in everything for note in run.notes)
    stops = _listed(run.stopped for run in everything if run.stopped)
    if not runs:
        problems = " ".join([*(f"{stop.rstrip('.')}." for stop in stops), *damage, *remarks][:3])
        if all(run.listing for run in everything):  # each such problem says what to give instead
            raise LinkprobeError(f"Nothing to import. {problems}")
        raise LinkprobeError(
            f"No complete matrix to import. {problems} Give the tool's whole output, unedited, as plain text "
            "such as UTF-8."
        )

    # What could not be read may be the very test that hung.
    stops = stops or [problem.rstrip(".") for problem in damage[:1]]
    # The bus may also have another vendor's card, which drives the display.
    vendors = {run.vendor for run in runs if run.vendor and run.listing is not Listing.BUS}
    for run in [run for run in runs if vendors and run.vendor and run.vendor not in vendors]:
        runs.remove(run)
        remarks.append(f"{run.title} shows another vendor's GPUs than the other outputs, and is left out.")
    vendor, vendor_notes = _vendor(runs)
    _check_one_host(runs)
    devices = Devices([run for run in runs if run.names_gpus])
    samples, repeat_notes = _samples(devices)
    checks = []
    for run in devices.runs:
        for check in run.checks:
            src, dst = devices.endpoints(run, check.src, check.dst)
            checks.append(replace(check, src=src, dst=dst))
    links = devices.links()
    facts, fact_notes = _run_facts(runs)
    facts["settings"]["files"] = ", ".join(
        dict.fromkeys([*(run.document.name for run in everything), *passed_over])
    )
    more = ", and more" if len(passed_over) > _MOST_LISTED else ""
    skipped = f"Files skipped as not recognised: {', '.join(passed_over[:_MOST_LISTED])}{more}."
    notes = [
        *damage,
        *([skipped] if passed_over else []),
        *repeat_notes,
        *fact_notes,
        *_listed(devices.notes),
    ]
    description = Run(
        origin=Origin.IMPORTED,
        complete=not stops,
        stop_reason=printable("; ".join(stops)) or None,
        labels=dict(labels or {}),
        vendor=vendor,
        notes=tuple(printable(note) for note in (*notes, *vendor_notes, *remarks)),
        **facts,
    )
    wrong_copies = _listed(run.wrong_copy for run in everything if run.wrong_copy)
    state = tuple(State(MACHINE, Phase.AFTER, Fact.WRONG_COPY, text=text) for text in wrong_copies)
    return Capture(
        description,
        devices.records,
        links,
        state + _state(runs),
        samples,
        to_table(Check, checks),
        events=tuple(event for run in runs for event in run.events),
        ports=_ports(runs),
        collectives=_collectives(runs),
    )


def _settle_driver_error(everything: list[ToolRun]) -> None:
    """It may be an old line of a log, or from a machine that has no such GPU, and is then only a note."""
    failed = [run for run in everything if run.driver_error]
    if not failed:
        return
    run = failed[-1]
    others = [other for other in everything if other.has_content]
    with_gpus = [other for other in others if other.names_gpus]
    on_the_bus = any(other.vendor is run.vendor for other in with_gpus)
    if any(other.listing is not Listing.BUS for other in with_gpus):
        run.notes.append(f'{run.title} says "{run.driver_error}", which the other outputs do not bear out.')
    elif on_the_bus or ("mismatch" in str(run.driver_error) and not others):
        run.run_columns["runtime_error"] = str(run.driver_error)
    else:
        run.notes.append(f'{run.title} says "{run.driver_error}". Add `sudo lspci -vv`, to show the GPUs.')


def _ports(runs: list[ToolRun]) -> tuple[Port, ...]:
    """lspci gives a card's place and ibstat its ports. Only a GUID in both shows which is which."""
    ports = {port.id: port for run in runs for port in run.ports}
    cards = [port for port in ports.values() if not port.state]
    # A card that is split between two slots is at two addresses.
    uses = Counter(card.guid for card in cards)
    places = {card.guid: card for card in cards if card.guid and uses[card.guid] == 1}
    for port in list(ports.values()):
        if port.state and (card := places.get(port.guid or "")):
            ports.pop(card.id, None)
            ports[port.id] = replace(card, **{name: value for name, value in vars(port).items() if value})
    return tuple(ports.values())


def _state(runs: list[ToolRun]) -> tuple[State, ...]:
    """Nothing says which of two readings is the later. Kept are the fewest links, and else the highest."""
    kept: dict[tuple[str, Phase, str, str | None], State] = {}
    for run in runs:
        for row in run.state:
            part, slash, link = row.subject.partition("/")
            ends = part.split("-") if row.name == Fact.NCCL_TRANSPORT else [part]
            if any(gpu in run.gpus and gpu not in run.names for gpu in ends):  # it could not be placed
                continue
            first, *peer = (run.names.get(gpu, gpu) for gpu in ends)
            subject = pair_id(first, *peer) if peer else first + slash + link
            key = subject, row.phase, row.name, row.text
            own = replace(row, subject=subject)
            choose = min if row.name == Fact.LINKS_UP else max
            kept[key] = choose(kept.get(key, own), own, key=lambda reading: reading.number or 0)
    return tuple(kept.values())


def _collectives(runs: list[ToolRun]) -> tuple[GroupCall, ...]:
    """A figure that is printed again is a repeat."""
    calls = []
    repeats: Counter[object] = Counter()
    for run in runs:
        for call in run.calls:
            if all(gpu in run.names for gpu in call.gpus):
                gpus = tuple(run.names[gpu] for gpu in call.gpus)
                key = call.collective, frozenset(gpus), call.bytes
                calls.append(replace(call, gpus=gpus, round=repeats[key]))
                repeats[key] += 1
    return tuple(calls)


def _check_one_host(runs: list[ToolRun]) -> None:
    """Like machines have the same addresses and numbers, so nothing else would tell their state apart."""
    hosts: dict[str, dict[str, None]] = {}
    for run in runs:
        if run.listing and run.gpus and (speaker := run.document.speaker) and not speaker.isdigit():
            hosts.setdefault(run.title, {})[speaker] = None
    nodes = {run.run_columns.get("host", "").partition(".")[0]: run for run in runs if run.calls}
    named = [(node, run) for node, run in nodes.items() if node and not _NO_NODES_NAME.fullmatch(node)]
    if len(named) > 1:
        (one, first_run), (other, second_run), *_ = named
        raise LinkprobeError(
            f"{first_run.title} ran on {printable(one)} and {second_run.title} on {printable(other)}, but an "
            "import covers one machine. Import each one's output separately, then use `linkprobe compare` or "
            "`linkprobe fleet`."
        )
    for title, (first, *others) in hosts.items():
        if others:
            raise LinkprobeError(
                f"{title} describes several hosts, such as {first} and {others[0]}, but an import covers one "
                "machine. Import each one's lines separately."
            )


def _listed(lines: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(lines))
    if len(distinct) <= _MOST_LISTED:
        return distinct
    return [*distinct[:_MOST_LISTED], f"And {len(distinct) - _MOST_LISTED} more like these."]


def _vendor(runs: list[ToolRun]) -> tuple[Vendor | None, list[str]]:
    by_vendor = {run.vendor: run for run in runs if run.vendor}
    if len(by_vendor) > 1:
        nvidia, amd = by_vendor[Vendor.NVIDIA], by_vendor[Vendor.AMD]
        raise LinkprobeError(
            f"{nvidia.title} shows NVIDIA GPUs and {amd.title} shows AMD GPUs. Import them separately."
        )
    if by_vendor:
        return next(iter(by_vendor)), []
    if timed := [run for run in runs if run.rosters or run.checks]:
        return Vendor.AMD, [f"{timed[0].tool} does not name the GPUs. They are assumed to be AMD's."]
    return None, []


def _run_facts(runs: list[ToolRun]) -> tuple[dict[str, Any], list[str]]:
    """The columns of `Run` that the outputs agree on."""
    values: dict[str, dict[str, None]] = {}
    for run in runs:
        for name, value in run.run_columns.items():
            values.setdefault(name, {})[value] = None
    facts: dict[str, Any] = {name: next(iter(seen)) for name, seen in values.items() if len(seen) == 1}
    notes = [
        f"The outputs disagree on the {name.replace('_', ' ')} ({', '.join(list(seen)[:_MOST_LISTED])}). "
        + USE_COMPARE
        for name, seen in values.items()
        if len(seen) > 1
    ]
    tools = {" ".join(filter(None, [run.tool, run.version])) for run in runs}
    facts["settings"] = {"tools": ", ".join(sorted(tools)[:_MOST_LISTED])}
    describers = {run.tool for run in runs if run.tool.endswith("-smi")}
    facts["topology_source"] = ", ".join(sorted(describers)) or None
    return facts, notes


@dataclass(eq=False)
class _Repeats:
    cell: Cell
    count: int = 0
    # The lowest and the highest of the runs' best rates.
    low: Rate = (float("inf"), "")
    high: Rate = (0.0, "")


def _samples(devices: Devices) -> tuple[pa.Table, list[str]]:
    """The table, where a value printed again is a repeat; and a note if separate runs disagree."""
    cells: list[Cell] = []
    columns: dict[str, list[Any]] = {
        name: [] for name in ("round", "seconds", "printed_gb_per_s", "joint", "tool", "source")
    }
    seen: dict[tuple[str, str, Cell], _Repeats] = {}
    for run in devices.runs:
        best: dict[_Repeats, Rate] = {}
        sources = {line: run.place(line) for line in {printed.line for printed in run.values}}
        for printed in run.values:
            src, dst = devices.endpoints(run, printed.src, printed.dst)
            repeats = seen.get((src, dst, printed.kind))
            if repeats is None:
                repeats = seen[src, dst, printed.kind] = _Repeats(replace(printed.kind, src=src, dst=dst))
            is_latency = printed.kind.operation is Operation.LATENCY
            cells.append(repeats.cell)
            columns["round"].append(repeats.count)
            columns["seconds"].append(printed.value if is_latency else None)
            columns["printed_gb_per_s"].append(None if is_latency else printed.value)
            columns["joint"].append(printed.joint)
            columns["tool"].append(run.tool)
            columns["source"].append(sources[printed.line])
            repeats.count += 1
            if not is_latency:
                best[repeats] = max(best.get(repeats, (0.0, "")), (printed.value, sources[printed.line]))
        for repeats, rate in best.items():
            repeats.low, repeats.high = min(repeats.low, rate), max(repeats.high, rate)
    columns["iteration"] = [0] * len(cells)
    for column in fields(Cell):
        columns[column.name] = [getattr(cell, column.name) for cell in cells]
    apart = [found for found in seen.values() if found.low[0] < (1 - _DISAGREEMENT) * found.high[0]]
    return from_columns(Sample, columns), [_disagreement(apart)] if apart else []


def _disagreement(apart: list[_Repeats]) -> str:
    worst = min(apart, key=lambda repeats: repeats.low[0] / repeats.high[0])
    (low, low_place), (high, high_place) = worst.low, worst.high
    return (
        f"Separate runs disagree by more than {_DISAGREEMENT:.0%} on {counted(len(apart), 'figure')}: "
        f"{worst.cell.src} to {worst.cell.dst} is {high:.2f} GB/s at {high_place} and {low:.2f} at "
        f"{low_place}. linkprobe judges the best of the runs. To see what changed between them, use "
        "`linkprobe compare`."
    )
