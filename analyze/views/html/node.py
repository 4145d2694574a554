"""The page for one capture."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from linkprobe.analyze.model.layout import nearest_gpus
from linkprobe.analyze.model.library import library_of
from linkprobe.analyze.model.machine import Machine, links_by_pair
from linkprobe.analyze.model.method import Kind, Matrix, Test, group_matrices, kind_of
from linkprobe.analyze.model.parts import pair_order
from linkprobe.analyze.model.wording import sized_method_name
from linkprobe.analyze.node.result import Analysis
from linkprobe.analyze.node.summaries import LinkGroup, link_groups, median_rate
from linkprobe.analyze.views.html import reference
from linkprobe.analyze.views.html.collectives import LEVEL_NAMES, chart_data
from linkprobe.analyze.views.html.destinations import Table, destinations_of
from linkprobe.analyze.views.html.detail import detail_data
from linkprobe.analyze.views.html.drawing import draw_machine
from linkprobe.analyze.views.html.matrix import Workbook, host_workbook, peer_workbook
from linkprobe.analyze.views.html.network import draw_network
from linkprobe.analyze.views.html.page import render_page, with_arrows
from linkprobe.analyze.views.html.soak import soak_data
from linkprobe.analyze.views.html.squares import Square, Squares, full_bar
from linkprobe.analyze.views.html.timeline import timeline_of
from linkprobe.analyze.views.topology import port_table, topology_matrices
from linkprobe.schemas.text import printable
from linkprobe.schemas.vocabulary import LinkClass, Operation


def render_report(analysis: Analysis) -> str:
    capture = analysis.capture
    matrices, squares = group_matrices(analysis.estimates), Squares(analysis)
    blamed = [pair for alert in analysis.alerts for pair in alert.pairs]
    pairs = peer_workbook(matrices, squares, [pair for pair in blamed if kind_of(*pair) is Kind.PEER])
    hosts = host_workbook(matrices, squares, blamed)
    workbooks = [workbook for workbook in (pairs, hosts) if workbook]
    memory = _memory_table(matrices, squares, Kind.DEVICE_MEMORY)
    classes = _class_rows(analysis, matrices, squares)

    data = detail_data(analysis, workbooks)
    data["findings"] = [with_arrows(printable(alert.summary)) for alert in analysis.alerts]
    data["groups"] = [
        {"label": row.group.label, "peer": row.group.test.kind is Kind.PEER, "pairs": row.group.pairs}
        for row in classes
    ]
    data["collectives"] = list(map(chart_data, analysis.collectives))
    machine = Machine(capture)
    data["soak"] = soak = soak_data(machine)
    return render_page(
        "node.html",
        analysis,
        styles=("drawing.css", "sheets.css", "matrix.css", "gauges.css"),
        scripts=("detail.js", "classes.js", "explorer.js", "collectives.js", "soak.js"),
        data=data,
        charts=bool(workbooks or analysis.collectives or soak),
        soak_charts=soak["charts"] if soak else (),
        library=library_of(machine),
        LEVEL_NAMES=LEVEL_NAMES,
        analysis=analysis,
        run=capture.run,
        links=links_by_pair(capture),
        destinations=destinations_of(analysis.alerts, _tables(workbooks, memory)),
        drawing=draw_machine(analysis),
        network=draw_network(analysis),
        timeline=timeline_of(capture),
        pairs=pairs,
        hosts=hosts,
        classes=classes,
        keys={pair: row.group.key for row in classes for pair in row.group.pairs},
        memory=memory,
        host_memory=_memory_table(matrices, squares, Kind.HOST_MEMORY),
        topology=topology_matrices(capture),
        nearest=nearest_gpus(capture),
        device_table=reference.device_table(capture),
        port_table=port_table(capture),
        state_tables=reference.state_tables(capture),
        attribute_table=reference.attribute_table(capture),
        run_facts=reference.run_facts(capture.run),
    )


def _tables(workbooks: Sequence[Workbook], memory: MemoryTable | None) -> list[Table]:
    """The main ones first."""
    sheets = [(workbook, sheet) for workbook in workbooks for sheet in workbook.sheets]
    sheets.sort(key=lambda entry: entry[1] is not entry[0].main)
    tables = [Table(workbook.id, sheet.id, list(sheet.squares.values())) for workbook, sheet in sheets]
    return [*tables, Table("memory", "device-memory", memory.squares)] if memory else tables


@dataclass(frozen=True, kw_only=True)
class ClassRow:
    """A group of like links, summed up in its main test."""

    group: LinkGroup
    link_class: LinkClass
    median_gb_per_s: float | None
    slowest: Square
    # The median link's share of its nominal rate.
    of_nominal: float | None


def _class_rows(analysis: Analysis, matrices: Mapping[Test, Matrix], squares: Squares) -> list[ClassRow]:
    links, rows = links_by_pair(analysis.capture), []
    for group in link_groups(analysis, matrices):
        members = [squares[group.test.cell(*pair)] for pair in group.pairs]
        shares = [square.of_nominal for square in members if square.of_nominal is not None]
        classes = {links[pair].link_class for pair in group.pairs}
        rows.append(
            ClassRow(
                group=group,
                link_class=classes.pop() if len(classes) == 1 else LinkClass.UNKNOWN,
                median_gb_per_s=median_rate(group.estimates_in(matrices[group.test])),
                slowest=min(members, key=lambda square: square.value or 0.0),
                of_nominal=median(shares) if shares else None,
            )
        )
    return rows


@dataclass(frozen=True, kw_only=True)
class MemoryTable:
    """A row for each GPU's or NUMA node's memory, and a column for each test."""

    columns: Sequence[str]
    rows: Mapping[str, Sequence[Square]]
    has_copies: bool

    @property
    def squares(self) -> list[Square]:
        return [square for row in self.rows.values() for square in row]

    @property
    def full_bars(self) -> list[float]:
        """A column with a limit, or of times, has a scale of its own. The other rates share one."""
        shared = full_bar(square for square in self.squares if not square.is_latency)
        return [
            full_bar(column)
            if any(square.is_latency or square.expectation.nominal_gb_per_s for square in column)
            else shared
            for column in zip(*self.rows.values(), strict=True)
        ]


def _memory_table(matrices: Mapping[Test, Matrix], squares: Squares, kind: Kind) -> MemoryTable | None:
    tests = [test for test in matrices if test.kind is kind]
    if not tests:
        return None
    pairs = sorted({pair for test in tests for pair in matrices[test]}, key=pair_order)
    return MemoryTable(
        columns=_headings(tests),
        rows={
            src if src == dst else f"{src} → {dst}": [squares[test.cell(src, dst)] for test in tests]
            for src, dst in pairs
        },
        has_copies=kind is Kind.DEVICE_MEMORY and any(test.operation is Operation.COPY for test in tests),
    )


def _headings(tests: Sequence[Test]) -> list[str]:
    """Another tool may print one test twice, as a push and as a pull; only then is the end named."""
    names = [sized_method_name(test) for test in tests]
    counts = Counter(names)
    return [
        f"{name}, by {test.initiator}" if counts[name] > 1 and test.initiator else name
        for name, test in zip(names, tests, strict=True)
    ]
