"""A comparison in the terminal: the verdict, what differs, the ratios, and the alerts last."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from rich.console import Console

from linkprobe.analyze.compare.result import Comparison, HostStatus, Row, Side
from linkprobe.analyze.model.method import main_measures
from linkprobe.analyze.model.parts import Pair
from linkprobe.analyze.model.wording import (
    UNKNOWN,
    first_test,
    format_rate,
    format_seconds,
    links_name,
    listed,
    sized_method_name,
)
from linkprobe.analyze.stats.shortfall import Change
from linkprobe.analyze.views.headings import count_alerts, count_changes, count_compared, span_of
from linkprobe.analyze.views.terminal.columns import Columns, Entry, Line
from linkprobe.analyze.views.terminal.console import print_wrapped
from linkprobe.analyze.views.terminal.sections import print_alerts, print_heading, print_list, print_summary
from linkprobe.analyze.views.terminal.side_by_side import print_side_by_side
from linkprobe.schemas.text import counted

# The JSON and the HTML have them all.
_MOST_ALERTS = 10
_THE_REST = "--json and --html list every test."

_CHANGE_STYLES = {
    Change.SLOWER: "bold red",
    Change.FASTER: "green",
    Change.SAME: "",
    Change.UNDECIDED: "yellow",
}


def print_comparison(console: Console, comparison: Comparison) -> None:
    print_heading(console, comparison, count_alerts(comparison.alerts))
    print_list(console, "Before", [_side_line(comparison.before)])
    print_list(console, "After", [_side_line(comparison.after)])
    differences = [str(difference) for difference in comparison.differences]
    print_list(console, "Differences", differences or ["none among the facts that both sides recorded"])
    if comparison.side_by_side:
        console.print()
        print_side_by_side(console, comparison.side_by_side)
        if comparison.rows:
            print_wrapped(console, f"The verdict is from {count_changes(comparison.rows)}. {_THE_REST}")
    elif comparison.rows:
        console.print()
        print_rows(console, comparison.rows, ("before", "after"), comparison.slower_links)
    console.print()
    print_list(console, "Compared", [count_compared(comparison)])
    print_list(console, "Not compared", _uncompared_lines(comparison))
    print_list(console, "Hosts", _host_lines(comparison))
    print_list(console, "Skipped", [item.reason for item in comparison.skipped])
    print_list(console, "Remarks", comparison.remarks)
    print_alerts(console, comparison.alerts[:_MOST_ALERTS], len(comparison.alerts))
    console.print()
    print_summary(console, comparison)


def print_rows(
    console: Console, rows: Sequence[Row], heads: tuple[str, str], slower_links: Sequence[Pair] = ()
) -> None:
    """The main test of each class, and every test whose ratio lies beyond its margin."""
    if not rows:
        return
    main = main_measures({row.measure: row.count for row in rows})
    shown = [row for row in rows if row.measure in main or _has_moved(row)]
    titles = (*heads, "ratio", "95%", "")
    table = [Line("GB/s, or time", [Entry(title) for title in titles])]
    for name, group in groupby(shown, key=lambda row: links_name(row.measure)):
        table.append(Line(name, [Entry()] * len(titles)))
        table += [Line(f" {sized_method_name(row.measure.test)}", _entries(row)) for row in group]
    Columns(table, gap=1).print(console)
    notes = [f"{count_changes(rows, slower_links)}."]
    if any(_has_slower_links(row) for row in shown):
        notes.append("! marks a test in which some links are slower.")
    if len(shown) < len(rows):
        notes.append(_THE_REST)
    print_wrapped(console, " ".join(notes))


def _has_moved(row: Row) -> bool:
    ratio = row.ratio
    return min(ratio.ratio, 1 / ratio.ratio) < 1 - ratio.margin or bool(row.slower_cells)


def _has_slower_links(row: Row) -> bool:
    return row.ratio.change is not Change.SLOWER and bool(row.slower_cells)


def _entries(row: Row) -> list[Entry]:
    ratio, number = row.ratio, format_seconds if row.measure.is_latency else format_rate
    style = _CHANGE_STYLES[ratio.change]
    return [
        Entry(number(ratio.before)),
        Entry(number(ratio.after)),
        Entry(f"{ratio.ratio:.2f}", style=style),
        Entry(UNKNOWN if ratio.low is None else f"{ratio.low:.2f}-{ratio.high:.2f}"),
        Entry(ratio.change, "!" if _has_slower_links(row) else "", style),
    ]


def _side_line(side: Side) -> str:
    parts = [counted(side.hosts, "host") if side.hosts > 1 else side.host, side.machine]
    if side.captures > side.hosts:
        parts.append(counted(side.captures, "capture"))
    if side.partial:
        parts.append("partial" if side.captures == 1 else f"{side.partial} partial")
    parts.append(span_of((side.first_at, side.last_at)))
    return f"{side.name} ({', '.join(filter(None, parts))})"


def _uncompared_lines(comparison: Comparison) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for item in comparison.uncompared:
        by_reason.setdefault(item.reason, []).append(item.what)
    return [f"{first_test(names)}: {reason}" for reason, names in by_reason.items()]


def _host_lines(comparison: Comparison) -> list[str]:
    lines = []
    for status in HostStatus:
        if names := [result.host for result in comparison.hosts if result.status is status]:
            named = "" if status is HostStatus.PASS else f": {listed(names, most=20)}"
            lines.append(f"{len(names)} {status}{named}")
    return lines
