"""A soak in a few lines: for each kind of link, the one that had the worst round."""

from __future__ import annotations

from math import inf

from rich.console import Console

from linkprobe.analyze.model.machine import links_by_pair
from linkprobe.analyze.model.wording import direction, format_range, format_rate, link_label, time_of_day
from linkprobe.analyze.node.result import Analysis
from linkprobe.analyze.node.soak import SoakedGpu, SoakedLink, Spread
from linkprobe.analyze.views.headings import soak_line
from linkprobe.analyze.views.terminal.columns import Columns, Entry, Line
from linkprobe.analyze.views.terminal.console import margin_label, print_wrapped


def print_soak(console: Console, analysis: Analysis) -> None:
    if not (soak := analysis.soak):
        return
    console.print()
    print_wrapped(console, "; ".join([soak_line(soak), *_warmth(soak.gpus)]), lead=margin_label("Soak"))
    links, started = links_by_pair(analysis.capture), analysis.capture.run.started_at
    worst: dict[str, SoakedLink] = {}
    for link in sorted(soak.links, key=lambda link: link.alone.worst_gb_per_s if link.alone else inf):
        worst.setdefault(link_label(links[link.src, link.dst]), link)
    rows = {"GB/s, typical (worst)": ["worst link", "alone", "worst at", "under load"]}
    for label, link in sorted(worst.items()):
        at = time_of_day(link.alone.worst_at, started) if link.alone and link.alone.worst_at else "-"
        rows[label] = [direction((link.src, link.dst)), _rates(link.alone), at, _rates(link.loaded)]
    Columns([Line(label, list(map(Entry, texts))) for label, texts in rows.items()]).print(console)


def _rates(spread: Spread | None) -> str:
    return f"{format_rate(spread.typical_gb_per_s)} ({format_rate(spread.worst_gb_per_s)})" if spread else "-"


def _warmth(gpus: tuple[SoakedGpu, ...]) -> list[str]:
    celsius = [gpu.highest_celsius for gpu in gpus if gpu.highest_celsius]
    watts = [gpu.typical_watts for gpu in gpus if gpu.typical_watts]
    reached = [f"reached {format_range(celsius, '{:.0f} C'.format)}"] if celsius else []
    return [*reached, f"drew {format_range(watts, '{:.0f} W'.format)}"] if watts else reached
