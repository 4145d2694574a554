"""The terminal report: the verdict, compact matrices, and the alerts last."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import pairwise

from rich.console import Console
from rich.text import Text

from linkprobe.analyze.model.alert import Verdict
from linkprobe.analyze.model.method import group_matrices
from linkprobe.analyze.model.wording import machine_line
from linkprobe.analyze.node.result import Analysis
from linkprobe.analyze.node.summaries import link_groups
from linkprobe.analyze.views.headings import count_alerts, policy_line, skipped_gpus, span_of
from linkprobe.analyze.views.terminal.console import lines_of, print_line
from linkprobe.analyze.views.terminal.figures import Detail, print_figures
from linkprobe.analyze.views.terminal.jobs import print_collectives, print_placement
from linkprobe.analyze.views.terminal.matrix import MatrixPrinter
from linkprobe.analyze.views.terminal.sections import print_alerts, print_heading, print_list, print_summary
from linkprobe.analyze.views.terminal.soak import print_soak
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import Origin

# A pasted matrix leaves a dozen rules unchecked, and their reasons would push it off the screen. Beyond this
# many, reasons are given only for silenced rules and for those that a reader takes a pass to have covered.
_MAX_REASONS = 4
_CORE_RULES = frozenset({"corrupt-copy", "slow-link", "below-nominal"})

_PASS_LINES = 30


def print_report(console: Console, analysis: Analysis) -> None:
    """A pass leaves out as few details as bring it within `_PASS_LINES`, or none if that cannot be done."""
    matrices = group_matrices(analysis.estimates)
    groups = link_groups(analysis, matrices)
    matrix = lines_of(console, MatrixPrinter(analysis, matrices, groups).print)
    collectives = lines_of(console, print_collectives, analysis) + lines_of(console, print_soak, analysis)
    ending = lines_of(console, _print_ending, analysis)

    def report(without: Collection[Detail]) -> list[Text]:
        heading = lines_of(console, _print_heading, analysis, bool(without))
        figures = lines_of(console, print_figures, analysis, matrices, groups, without)
        lines = [*heading, *matrix, *figures, *collectives, *ending]
        spaced = Detail.BLANK_LINES not in without
        return [line for before, line in pairwise([Text(), *lines]) if line or (spaced and before)]

    lines = report(())
    if analysis.verdict is Verdict.PASS and len(lines) > _PASS_LINES:
        shorter = (report(list(Detail)[: count + 1]) for count in range(len(Detail)))
        lines = next((short for short in shorter if len(short) <= _PASS_LINES), lines)
    for line in lines:
        print_line(console, line)


def _print_heading(console: Console, analysis: Analysis, shortened: bool) -> None:
    run, facts = analysis.capture.run, [count_alerts(analysis.alerts)]
    if run.origin is not Origin.IMPORTED and analysis.estimates:
        facts.append(counted(max(estimate.rounds for estimate in analysis.estimates.values()), "round"))
    if run.origin is Origin.MEASURED and run.started_at:
        facts.append(f"measured {span_of([run.started_at])}")
    if shortened:
        facts.append("more with --html")
    print_heading(console, analysis, "; ".join(facts), machine_line(analysis.capture))


def _print_ending(console: Console, analysis: Analysis) -> None:
    """What the verdict rests on and what it leaves out, the findings, and the last line."""
    print_placement(console, analysis.placement)
    skipped = _gathered((gpu.id, reason) for gpu, reason in skipped_gpus(analysis.capture))
    paragraphs = {
        "Policy": _policy_lines(analysis),
        "Skipped": skipped,
        "Notes": analysis.capture.run.notes,
        "Not checked": _unchecked_lines(analysis),
        "Remarks": analysis.remarks,
    }
    for label, texts in paragraphs.items():
        print_list(console, label, texts, most=len(texts))
    print_alerts(console, analysis.alerts)
    if analysis.alerts:
        console.print()
    print_summary(console, analysis)


def _policy_lines(analysis: Analysis) -> list[str]:
    unmet = [
        f"{one.key}: {one.result}. Required: {one.required}. Measured: {one.measured or 'not known'}."
        for one in analysis.requirements
        if one.result is not Verdict.PASS
    ]
    return [line, *unmet] if (line := policy_line(analysis)) else []


def _unchecked_lines(analysis: Analysis) -> list[str]:
    unchecked = {
        item.rule + " (ran in part)" * item.partial: item for item in analysis.unchecked if item.applies
    }
    brief, core = len(unchecked) > _MAX_REASONS, _CORE_RULES if analysis.estimates else ()
    named = [name for name, item in unchecked.items() if brief and not (item.rule in core or item.silenced)]
    lines = _gathered((name, item.reason) for name, item in unchecked.items() if name not in named)
    return [*lines, f"{', '.join(named)} (--json and --html say why)"] if named else lines


def _gathered(reasons: Iterable[tuple[str, str]]) -> list[str]:
    """Each reason once, after all the names that it applies to."""
    names = defaultdict(list)
    for name, reason in reasons:
        names[reason].append(name)
    return [f"{', '.join(named)}: {reason}" for reason, named in names.items()]
