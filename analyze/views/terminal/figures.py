"""The typical figures below the matrix: each group of links against nominal, memory, load and latency."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from statistics import median

from rich.console import Console

from linkprobe.analyze.model.machine import links_by_pair
from linkprobe.analyze.model.method import Kind, Matrix, Test, known, main_test, totals, traffic_gb_per_s
from linkprobe.analyze.model.wording import (
    LOAD_NAMES,
    UNKNOWN,
    are_alike,
    format_range,
    format_rate,
    format_seconds,
    format_share,
    method_name,
)
from linkprobe.analyze.node.result import Analysis, Expectation
from linkprobe.analyze.node.summaries import LinkGroup, median_rate, share_of_nominal
from linkprobe.analyze.stats.estimate import Estimate
from linkprobe.analyze.views.terminal.columns import Columns, Entry, Line
from linkprobe.analyze.views.terminal.console import margin_label, print_items, print_wrapped
from linkprobe.analyze.views.terminal.matrix import title_of
from linkprobe.schemas.text import counted
from linkprobe.schemas.units import format_size
from linkprobe.schemas.vocabulary import Engine, LinkClass, Load, Operation, Route, is_gpu

_RATE = "GB/s"
_PLAIN_COPY = {"operation": Operation.COPY, "route": Route.NATIVE, "load": Load.ALONE}

_BY_KERNEL = "*"


# A pointer chase reads the memory at its source.
_CHASED = {Kind.PEER: "peer memory", Kind.HOST_TO_GPU: "host memory", Kind.DEVICE_MEMORY: "own memory"}
_ROUTES = {Kind.PEER: "between GPUs", Kind.HOST_TO_GPU: "from host", Kind.GPU_TO_HOST: "to host"}
_OTHER_TESTS = {
    "kernel": {**_PLAIN_COPY, "engine": Engine.KERNEL},
    "staged": {**_PLAIN_COPY, "route": Route.STAGED},
    "duplex": {**_PLAIN_COPY, "load": Load.BIDIRECTIONAL},
}
_HEADINGS = (_RATE, "nominal", "share", "typical", *_OTHER_TESTS)


class Detail(Enum):
    """What a report may leave out to save lines, the least missed first."""

    FAR_HOST_LINKS = auto()
    HOST_MEMORY = auto()
    MEMORY_COPIES = auto()
    POINTER_HOP = auto()
    BLANK_LINES = auto()
    SMALL_COPY = auto()
    ALL_AT_ONCE = auto()
    GPU_MEMORY = auto()
    HOST_LINKS = auto()
    LINK_TABLE = auto()


def print_figures(
    console: Console,
    analysis: Analysis,
    matrices: Mapping[Test, Matrix],
    groups: Sequence[LinkGroup],
    without: Collection[Detail],
) -> None:
    links = links_by_pair(analysis.capture)
    if Detail.FAR_HOST_LINKS in without:
        groups = [group for group in groups if links[group.pairs[0]].link_class is not LinkClass.HOST_REMOTE]
    if Detail.HOST_LINKS in without:
        groups = [group for group in groups if group.test.kind is Kind.PEER]
    if Detail.LINK_TABLE in without:  # the matrix's letters still need their key
        print_items(console, [f"{group.key} {group.label}".strip() for group in groups], style="dim")
    else:
        _print_links(console, analysis, matrices, groups)
    copies = Detail.MEMORY_COPIES not in without
    lines = {
        Detail.GPU_MEMORY: ("GPU memory", _device_memory(analysis, matrices, copies)),
        Detail.HOST_MEMORY: ("Host memory", _host_memory(matrices)),
        Detail.ALL_AT_ONCE: ("All at once", _totals(matrices)),
        Detail.SMALL_COPY: ("Small copy", _latencies(matrices, Engine.DMA, _ROUTES)),
        Detail.POINTER_HOP: ("Pointer hop", _latencies(matrices, Engine.KERNEL, _CHASED)),
    }
    console.print()
    for detail, (label, items) in lines.items():
        if detail not in without:
            print_items(console, items, lead=margin_label(label))


def _print_links(
    console: Console, analysis: Analysis, matrices: Mapping[Test, Matrix], groups: Sequence[LinkGroup]
) -> None:
    """A row for each group. A column that would be empty is left out."""
    if not groups:
        return
    figures = [_figures(matrices, group) for group in groups]
    entries = [_rates(row) | _against_nominal(analysis, row) for row in figures]
    headings = [heading for heading in _HEADINGS if any(heading in row for row in entries)]
    rows = [
        Line(f"{group.key} {group.label}".strip(), [row.get(heading, Entry()) for heading in headings])
        for group, row in zip(groups, entries, strict=True)
    ]
    console.print()
    gpus = {end for group in groups for pair in group.pairs for end in pair if is_gpu(end)}
    if len(gpus) < 2:  # no matrix has named the test
        print_wrapped(console, title_of(groups[0].test, matrices[groups[0].test]))
    corner = "Median, each way" if any(len(group.pairs) > 1 for group in groups) else "Each way"
    Columns([Line(corner, [Entry(heading) for heading in headings]), *rows]).print(console)
    by_kernel = any(entry.suffix for row in entries for entry in row.values())
    footnotes = [f"{_BY_KERNEL} the share is the kernel copy's"] if by_kernel else []
    print_items(console, [*footnotes, *_other_sizes(groups, figures)], style="dim")


def _figures(matrices: Mapping[Test, Matrix], group: LinkGroup) -> dict[str, list[Estimate]]:
    """The group's estimates, under the heading of each test that it has."""
    others = {name: main_test(matrices, group.test.kind, **fields) for name, fields in _OTHER_TESTS.items()}
    tests = {_RATE: group.test, **{name: test for name, test in others.items() if test != group.test}}
    return {
        name: estimates
        for name, test in tests.items()
        if test and (estimates := group.estimates_in(matrices[test]))
    }


def _rates(figures: Mapping[str, list[Estimate]]) -> dict[str, Entry]:
    return {
        name: Entry(format_rate(rate))
        for name, estimates in figures.items()
        if (rate := median_rate(estimates))
    }


def _against_nominal(analysis: Analysis, figures: Mapping[str, list[Estimate]]) -> dict[str, Entry]:
    """The share runs from the lowest link's to the highest's, to be read against the published band."""

    def expectations(name: str) -> list[Expectation]:
        return [analysis.expectations.get(estimate.cell, Expectation()) for estimate in figures.get(name, ())]

    # Where the DMA engine cannot fill a link, as on an MI250, only the kernel copy has a band.
    name = next((name for name in (_RATE, "kernel") if any(item.band for item in expectations(name))), _RATE)
    shares = known(share_of_nominal(analysis, estimate.cell) for estimate in figures[name])
    if not shares:
        return {}
    nominals = known(item.nominal_gb_per_s for item in expectations(name))
    entries = {
        "nominal": Entry(format_range(nominals, format_rate)),
        "share": Entry(format_range(shares, format_share), "" if name == _RATE else _BY_KERNEL),
    }
    if bounds := [bound for item in expectations(name) for bound in item.band or ()]:
        entries["typical"] = Entry(format_range(bounds, format_share))
    return entries


def _other_sizes(groups: Sequence[LinkGroup], figures: Sequence[Mapping[str, list[Estimate]]]) -> list[str]:
    """Names what was measured at another size than the matrix above."""
    main_sizes = {group.test.kind: group.test.bytes for group in reversed(groups)}
    names: dict[int | None, dict[str, None]] = defaultdict(dict)
    for group, row in zip(groups, figures, strict=True):
        for name, estimates in row.items():
            if estimates[0].cell.bytes != main_sizes[group.test.kind]:
                names[estimates[0].cell.bytes][group.label if name == _RATE else name] = None
    return [f"at {format_size(size)}: {', '.join(named)}" for size, named in names.items()]


def _memory_tests(matrices: Mapping[Test, Matrix], kind: Kind) -> list[Test]:
    """Each lone test of that kind once, at its largest size."""
    largest = {replace(test, bytes=None): test for test in matrices}  # they come by rising size
    return [
        test
        for test in largest.values()
        if (test.kind, test.route, test.load) == (kind, Route.NATIVE, Load.ALONE)
        and test.operation is not Operation.LATENCY
    ]


def _device_memory(analysis: Analysis, matrices: Mapping[Test, Matrix], copies: bool) -> list[str]:
    items: list[str] = []
    tests = _memory_tests(matrices, Kind.DEVICE_MEMORY)
    tests = [test for test in tests if copies or test.operation is not Operation.COPY]
    said_limit = False
    for test in sorted(tests, key=lambda test: test.operation is Operation.COPY):
        estimates = matrices[test].values()
        shares = known(share_of_nominal(analysis, estimate.cell) for estimate in estimates)
        details = []
        if traffic := known(map(traffic_gb_per_s, estimates)):
            details.append(f"{_typical(traffic, format_rate)} read+write")
        if shares:
            details.append(_typical(shares, format_share) + ("" if said_limit else " of limit"))
            said_limit = True
        name = method_name(test) if test.operation is Operation.COPY else test.operation
        item = f"{name} {_rate(estimates)}{'' if items else ' GB/s'}"
        items.append(f"{item} ({', '.join(details)})" if details else item)
    return items


def _host_memory(matrices: Mapping[Test, Matrix]) -> list[str]:
    by_threads: dict[int | None, list[str]] = {}
    for test in _memory_tests(matrices, Kind.HOST_MEMORY):
        figure = f"{test.operation} {_rate(matrices[test].values())}{'' if by_threads else ' GB/s'}"
        by_threads.setdefault(test.threads, []).append(figure)
    return [
        ", ".join(figures) + ("" if threads is None else f" on {counted(threads, 'thread')}")
        for threads, figures in by_threads.items()
    ]


def _totals(matrices: Mapping[Test, Matrix]) -> list[str]:
    items: list[str] = []
    sums = totals(matrices)
    for kind, name in {**_ROUTES, Kind.PEER: LOAD_NAMES[Load.ALL_TO_ALL]}.items():
        test = main_test(matrices, kind, load=Load.ALL_TO_ALL if kind is Kind.PEER else Load.ALL_HOST)
        if test and test in sums and len(matrices[test]) > 1:
            items.append(f"{name} {format_rate(sums[test])}{'' if items else ' GB/s in total'}")
    return items


def _latencies(matrices: Mapping[Test, Matrix], engine: Engine, names: Mapping[Kind, str]) -> list[str]:
    items = []
    for kind, name in names.items():
        if test := main_test(matrices, kind, operation=Operation.LATENCY, engine=engine):
            seconds = known(estimate.seconds for estimate in matrices[test].values())
            staged = ", staged" if test.route is Route.STAGED else ""
            items.append(f"{name}{staged} {_typical(seconds, format_seconds)}")
    return items


def _rate(estimates: Iterable[Estimate]) -> str:
    return _typical(known(estimate.gb_per_s for estimate in estimates), format_rate)


def _typical(values: list[float], spell: Callable[[float], str]) -> str:
    """The median, or the range where the median would hide the odd one out."""
    if not values:
        return UNKNOWN
    return spell(median(values)) if are_alike(values) else format_range(values, spell)
