"""Two GPU models side by side in the terminal: each line's figures, and under them how they were measured."""

from __future__ import annotations

from rich.console import Console

from linkprobe.analyze.compare.result import Figure, Line, SideBySide
from linkprobe.analyze.model.wording import UNKNOWN, format_rate, format_seconds
from linkprobe.analyze.views.terminal.console import plain, print_line, print_wrapped

_HEADING = "Side by side, in GB/s or time"


def print_side_by_side(console: Console, table: SideBySide) -> None:
    width = max(len(title) for title in (_HEADING, *(line.title for line in table.lines)))

    def row(title: str, *entries: str, style: str = "") -> None:
        print_line(console, plain(title.ljust(width) + "".join(entry.rjust(9) for entry in entries), style))

    print_wrapped(console, f"{table.before} | {table.after}", style="bold")
    row(_HEADING, "before", "after", "ratio", style="bold")
    for line in table.lines:
        number = format_seconds if line.unit == "seconds" else format_rate
        figures = (number(figure.value if figure else None) for figure in (line.before, line.after))
        row(line.title, *figures, UNKNOWN if line.ratio is None else f"{line.ratio:.2f}")
        print_wrapped(console, _how(line), lead="  ", style="dim")
    console.print()
    for note in table.notes:
        print_wrapped(console, note)


def _how(line: Line) -> str:
    """Such as "DMA push, 256 MiB; NVLink x18 | xGMI x1". What both sides have in common is said once."""
    sides = [_details(figure) for figure in (line.before, line.after) if figure]
    parts = (
        dict.fromkeys(part or UNKNOWN for part in both) for both in zip(*sides, strict=True) if any(both)
    )
    return "; ".join(" | ".join(part) for part in parts)


def _details(figure: Figure) -> tuple[str | None, ...]:
    return figure.method, figure.over, figure.tool
