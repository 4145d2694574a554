"""A fleet in the terminal: the verdict, the worst nodes, each group's figures, and the alerts last."""

from __future__ import annotations

from rich.console import Console

from linkprobe.analyze.fleet.result import Fleet, Group, Node
from linkprobe.analyze.model.alert import Verdict
from linkprobe.analyze.model.wording import day, format_rate, listed, measure_name
from linkprobe.analyze.views.headings import count_compared, count_nodes, span_of
from linkprobe.analyze.views.terminal.columns import Columns, Entry, Line
from linkprobe.analyze.views.terminal.compare import print_rows
from linkprobe.analyze.views.terminal.console import print_wrapped
from linkprobe.analyze.views.terminal.sections import print_alerts, print_heading, print_list, print_summary
from linkprobe.schemas.text import counted

# Longer lists are cut to these lengths; the JSON and the HTML have them whole.
_MOST_NODES = 25
_MOST_ALERTS = 5
_MOST_GROUPS = 6
_MOST_CONTRASTS = 4


def print_fleet(console: Console, fleet: Fleet) -> None:
    print_heading(console, fleet, count_nodes(fleet))
    if dates := span_of(node.started_at for node in fleet.nodes):
        print_list(console, "Captured", [dates])
    print_list(console, "Compared", [count_compared(fleet)])
    for verdict in (Verdict.FAIL, Verdict.INCONCLUSIVE):
        lines = [_node_line(node) for node in fleet.nodes if node.verdict is verdict]
        print_list(console, verdict.capitalize(), lines, _MOST_NODES)
    if fleet.missing:
        print_list(console, "Missing", [listed(fleet.missing, most=_MOST_NODES)])
    print_list(console, "Skipped", [item.reason for item in fleet.skipped])
    for group in fleet.groups[:_MOST_GROUPS]:
        _print_group(console, group, fleet.by)
    console.print()
    print_list(console, "Other groups", [_heading(group) for group in fleet.groups[_MOST_GROUPS:]])
    # A note that every node has would bury the faults, so notes are only counted.
    notes = [alert for alert in fleet.alerts if not alert.fails]
    if notes:
        rules = listed(sorted({note.rule for note in notes}))
        print_list(console, "Notes", [f"{len(notes)}, from {rules}; --json and --html list them."])
    print_list(console, "Remarks", fleet.remarks)
    faults = [alert for alert in fleet.alerts if alert.fails]
    # Each node's worst alert stands for it.
    worst = {alert.capture or alert.summary: alert for alert in reversed(faults)}
    shown = [alert for alert in faults if worst[alert.capture or alert.summary] is alert]
    print_alerts(console, shown[:_MOST_ALERTS], len(faults))
    if fleet.verdict is Verdict.FAIL or fleet.remarks or notes:
        console.print()
    print_summary(console, fleet)


def _node_line(node: Node) -> str:
    date = f" ({day(node.started_at)})" if node.started_at else ""
    return f"{node.name}{date}: {node.summary}"


def _heading(group: Group) -> str:
    return f"{counted(len(group.nodes), 'node')} of {group.name}"


def _print_group(console: Console, group: Group, by: str | None) -> None:
    console.print()
    print_wrapped(console, _heading(group), style="bold")
    rows = [
        Line(
            measure_name(spread.measure),
            [Entry(format_rate(rate)) for rate in (spread.lowest, spread.median, spread.highest)],
        )
        for spread in group.distributions
        if spread.headline and not spread.measure.is_latency
    ]
    if rows:
        heading = Line("GB/s", [Entry("lowest"), Entry("median"), Entry("highest")])
        Columns([heading, *rows], gap=1).print(console)
    for contrast in group.contrasts[:_MOST_CONTRASTS]:
        console.print()
        print_wrapped(
            console,
            f"By {by}: B is {contrast.value} ({counted(contrast.nodes, 'node')}), "
            f"against A, {contrast.baseline} ({counted(contrast.baseline_nodes, 'node')})",
            style="bold",
        )
        print_rows(console, contrast.rows, ("A", "B"))
    if more := group.contrasts[_MOST_CONTRASTS:]:
        print_wrapped(console, f"--json and --html also have {listed([c.value for c in more])}.")
