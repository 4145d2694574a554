"""The terminal's matrices: the main tests, those that hold an alert's evidence, or the topology."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from statistics import median

from rich.console import Console

from linkprobe.analyze.model.alert import Alert, Severity
from linkprobe.analyze.model.machine import links_by_pair
from linkprobe.analyze.model.method import LINK_KINDS, Kind, Matrix, Test, kind_of, main_test, to_test
from linkprobe.analyze.model.parts import Pair
from linkprobe.analyze.model.wording import UNKNOWN, format_rate, method_name, sized_method_name
from linkprobe.analyze.node.result import Analysis
from linkprobe.analyze.node.summaries import LinkGroup
from linkprobe.analyze.stats.estimate import Estimate
from linkprobe.analyze.views.marks import Marks
from linkprobe.analyze.views.terminal.columns import Columns, Entry, Line
from linkprobe.analyze.views.terminal.console import print_items, print_wrapped
from linkprobe.schemas.tables import Link
from linkprobe.schemas.vocabulary import (
    PCIE_CLASSES,
    DeviceStatus,
    LinkClass,
    LinkType,
    Operation,
    endpoint_number,
    endpoint_order,
    is_gpu,
)

# Beyond this a matrix fills many screens, and buries the rest.
_MAX_GPUS = 32

# Besides the main tests, so many are shown because an alert's evidence lies there.
_MAX_EVIDENCE_TESTS = 2


_ROW_LABELS = {Kind.HOST_TO_GPU: "from host", Kind.GPU_TO_HOST: "to host", Kind.DEVICE_MEMORY: "memory"}
_FAR_LABELS = {Kind.HOST_TO_GPU: "from far", Kind.GPU_TO_HOST: "to far"}

_CLASS_CODES = {
    LinkClass.MULTI_HOP: "HOP",
    LinkClass.PCIE_SWITCH: "SW",
    LinkClass.PCIE_HOST: "PCIE",
    LinkClass.CROSS_SOCKET: "SYS",
    LinkClass.ON_DEVICE: "DEV",
}
_ACCESS_CODES = {True: ("P2P", "peer access"), False: ("none", "no peer access")}

_DIAGONAL = "."
_MARKS = {Severity.CRITICAL: "!", Severity.WARNING: "!", Severity.NOTE: "?"}
_MARK_STYLES = {"!": "bold red", "?": "cyan"}
_LEGEND = {"!": "! in a finding", "?": "? in a note", UNKNOWN: f"{UNKNOWN} not known"}


class MatrixPrinter:
    def __init__(
        self, analysis: Analysis, matrices: Mapping[Test, Matrix], groups: Sequence[LinkGroup]
    ) -> None:
        self._matrices = matrices
        self._main = [test for kind in LINK_KINDS if (test := main_test(matrices, kind))]
        self._alerts = [alert.with_like_cells() for alert in analysis.alerts]
        self._links = links_by_pair(analysis.capture)
        self._marks = Marks(alert for alert in self._alerts if not _is_general_note(alert, groups))
        self._keys = {pair: group.key for group in groups for pair in group.pairs}
        tried = (DeviceStatus.INCLUDED, DeviceStatus.FAILED)
        gpus = {gpu.id for gpu in analysis.capture.devices if gpu.status in tried}
        gpus.update(end for cell in analysis.estimates for end in (cell.src, cell.dst) if is_gpu(end))
        self._gpus = sorted(gpus, key=endpoint_order)

    def print(self, console: Console) -> None:
        if len(self._gpus) < 2:  # the summary below has all its figures
            return
        if len(self._gpus) > _MAX_GPUS:
            console.print()
            print_wrapped(console, f"Too many GPUs for a matrix here: --table lists all {len(self._gpus)}.")
            return
        if not self._matrices:
            self._print_topology(console)
        for tests in _by_title([*self._main, *self._evidence_tests()]):
            rows = [row for test in tests for row in self._rows(test)]
            _print_matrix(console, title_of(tests[0], self._matrices[tests[0]]), self._gpus, rows)

    def _evidence_tests(self) -> list[Test]:
        """For each alert that marks nothing in the main tests, the plainest test in which it shows."""
        shown = list(self._main)
        for alert in self._alerts:
            tests = {to_test(cell) for cell in alert.cells}
            if alert.fails and tests.isdisjoint(shown):
                own = {test: self._matrices[test] for test in tests if test in self._matrices}
                best = (main_test(own, kind) for kind in (*LINK_KINDS, Kind.DEVICE_MEMORY))
                shown += [test for test in best if test][:1]
        return shown[len(self._main) :][:_MAX_EVIDENCE_TESTS]

    def _rows(self, test: Test) -> list[_SquareLine]:
        if test.kind is Kind.PEER:
            return [
                (src, {dst: self._square(test, (src, dst)) for dst in self._gpus if dst != src})
                for src in self._gpus
            ]
        rows: dict[str, dict[str, Square]] = defaultdict(dict)
        for pair, label in self._row_labels(test).items():
            rows[label][_gpu_of(pair)] = self._square(test, pair)
        # The summary below has the far NUMA node's figures. They earn a row here by an alert.
        far = _FAR_LABELS.get(test.kind, "")
        if far in rows and len(rows) > 1 and not any(square.alerts for square in rows[far].values()):
            del rows[far]
        missing = dict.fromkeys(self._gpus, Square())
        for pair in self._links:
            if kind_of(*pair) is test.kind and (alerts := self._marks.pair_alerts(pair)):
                missing[_gpu_of(pair)] = Square(alerts=alerts)
        labels = sorted(rows, key=lambda label: (label == far, len(label), label))
        return [(label, missing | rows[label]) for label in labels]

    def _row_labels(self, test: Test) -> dict[Pair, str]:
        """Near and far, where that tells each GPU's NUMA nodes apart; otherwise the nodes' own names."""
        near = _ROW_LABELS[test.kind]
        far = _FAR_LABELS.get(test.kind, near)
        labels = {
            pair: far if self._links[pair].link_class is LinkClass.HOST_REMOTE else near
            for pair in self._matrices[test]
        }
        if len({(label, _gpu_of(pair)) for pair, label in labels.items()}) == len(labels):
            return labels
        return {(src, dst): f"to {dst}" if is_gpu(src) else f"from {src}" for src, dst in labels}

    def _square(self, test: Test, pair: Pair) -> Square:
        estimate = self._matrices[test].get(pair)
        if estimate is None:
            return Square(alerts=self._marks.pair_alerts(pair))
        return Square(_figure(estimate), self._marks.alerts(estimate.cell), self._keys.get(pair, ""))

    def _print_topology(self, console: Console) -> None:
        rows: dict[str, dict[str, Square]] = {gpu: {} for gpu in self._gpus}
        codes: dict[str, set[str]] = defaultdict(set)
        for pair in permutations(self._gpus, 2):
            code, meaning = _link_code(self._links[pair])
            rows[pair[0]][pair[1]] = Square(code, self._marks.pair_alerts(pair))
            if meaning:
                codes[meaning].add(code)
        if codes:
            legend = [f"{', '.join(sorted(codes[meaning]))}: {meaning}" for meaning in sorted(codes)]
            title = "Topology only, with no rates; `linkprobe topo` prints more of it"
            _print_matrix(console, title, self._gpus, list(rows.items()), legend)


def title_of(test: Test, matrix: Matrix) -> str:
    if test.operation is Operation.LATENCY:
        return f"Microseconds, {method_name(test)}"
    title = f"GB/s, {sized_method_name(test)}"
    if any(estimate.joint for estimate in matrix.values()):
        return f"{title}, half the sum of both directions"
    reaches = [item.high / item.gb_per_s - 1 for item in matrix.values() if item.high and item.gb_per_s]
    return f"{title}; median 95% interval +/-{median(reaches):.1%}" if reaches else title


def _by_title(tests: list[Test]) -> list[list[Test]]:
    """Host links join the matrix of the pairs, under one title, where they were measured in the same way."""
    by_title: dict[Test, list[Test]] = defaultdict(list)
    for test in tests:
        alike = test
        if test.kind in (Kind.HOST_TO_GPU, Kind.GPU_TO_HOST):
            alike = replace(test, kind=Kind.PEER, initiator=None)
            alike = next((other for other in by_title if replace(other, initiator=None) == alike), alike)
        by_title[alike].append(test)
    return list(by_title.values())


def _is_general_note(alert: Alert, groups: Sequence[LinkGroup]) -> bool:
    """A note about every pair of a group, as on cards without peer access, singles out no cell."""
    pairs = set(alert.pairs)
    touched = [group.pairs for group in groups if pairs.intersection(group.pairs)]
    return not alert.fails and bool(touched) and all(map(pairs.issuperset, touched))


def _gpu_of(pair: Pair) -> str:
    return pair[0] if is_gpu(pair[0]) else pair[1]


def _figure(estimate: Estimate) -> str:
    if estimate.cell.operation is Operation.LATENCY and estimate.seconds:
        return format_rate(estimate.seconds * 1e6)
    return format_rate(estimate.gb_per_s)


def _link_code(link: Link) -> tuple[str, str]:
    """A few letters for the link, and what they stand for."""
    if link.link_class is LinkClass.DIRECT_LINK:
        return f"{'XG' if link.link_type is LinkType.XGMI else 'NV'}{link.link_count or ''}", link.link_class
    if link.link_class in PCIE_CLASSES and link.pcie_path:
        return str(link.pcie_path), link.link_class
    if link.link_class in _CLASS_CODES:
        return _CLASS_CODES[link.link_class], link.link_class
    return (UNKNOWN, "") if link.peer_access is None else _ACCESS_CODES[link.peer_access]


@dataclass(frozen=True)
class Square:
    text: str = UNKNOWN
    # The alerts that name it, the worst first.
    alerts: Sequence[Alert] = ()
    # The letter of its group of links.
    key: str = ""

    @property
    def mark(self) -> str:
        return _MARKS[self.alerts[0].severity] if self.alerts else ""


# A row's label, and its squares by GPU. The GPU that a row lacks is its own, on the diagonal.
_SquareLine = tuple[str, Mapping[str, Square]]


@dataclass(frozen=True)
class _Density:
    gap: int
    keys: bool = True
    # Headings are bare numbers, and figures lose a decimal.
    tight: bool = False


# A matrix takes the first of those that split it into the fewest blocks.
_DENSITIES = (_Density(2), _Density(1), _Density(0), _Density(0, keys=False), _Density(0, False, tight=True))


def _print_matrix(
    console: Console, title: str, gpus: Sequence[str], rows: Sequence[_SquareLine], legend: Sequence[str] = ()
) -> None:
    candidates = [_columns(gpus, rows, density) for density in _DENSITIES]
    console.print()
    print_wrapped(console, title)
    min(candidates, key=lambda columns: columns.count_blocks(console)).print(console)
    seen = {sign for _, row in rows for square in row.values() for sign in (square.mark, square.text)}
    print_items(console, [*legend, *(_LEGEND[sign] for sign in _LEGEND if sign in seen)], style="dim")


def _columns(gpus: Sequence[str], rows: Sequence[_SquareLine], density: _Density) -> Columns:
    corner = "from \\ to" if is_gpu(rows[0][0]) else ""
    heading = Line(corner, [Entry(str(endpoint_number(gpu)) if density.tight else gpu) for gpu in gpus])
    body = [
        Line(label, [_entry(squares.get(gpu, Square(_DIAGONAL)), density) for gpu in gpus])
        for label, squares in rows
    ]
    return Columns([heading, *body], density.gap, even=True)


def _entry(square: Square, density: _Density) -> Entry:
    text = square.text
    # Below 1, a decimal less would leave too little of the figure.
    if density.tight and text[0].isdigit() and float(text) >= 1:
        text = f"{float(text):.{0 if float(text) >= 9.95 else 1}f}"
    suffix = (square.key if density.keys else "") + square.mark
    return Entry(text, suffix, _MARK_STYLES.get(square.mark, ""))
