"""Where the part that each finding blames is in the drawing. A note marks nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from linkprobe.analyze.model.alert import Alert, Severity
from linkprobe.analyze.model.layout import Layout
from linkprobe.analyze.model.parts import ABOVE_GPUS, Pair, PartKind, undirected
from linkprobe.schemas.vocabulary import is_gpu

# More links than this in one finding are marked together, since an arrow each would be a tangle.
_MOST_ARROWS = 4

_Place = TypeVar("_Place", str, Pair)


@dataclass(frozen=True)
class Flag:
    number: int
    severity: Severity


@dataclass(frozen=True)
class Flags:
    """Where two findings mark one part, the worse comes first."""

    gpus: dict[str, list[Flag]] = field(default_factory=lambda: defaultdict(list))
    # A GPU's link to the host, and its port on the GPU fabric.
    uplinks: dict[str, Flag] = field(default_factory=dict)
    ports: dict[str, Flag] = field(default_factory=dict)
    # A PCIe switch or a NUMA node, by its kind and the GPUs below it.
    branches: dict[tuple[PartKind, frozenset[str]], Flag] = field(default_factory=dict)
    # The direct links of a blamed GPU, the lower end first.
    wires: dict[Pair, Flag] = field(default_factory=dict)
    # Single directions that are blamed themselves.
    directions: dict[Pair, Flag] = field(default_factory=dict)
    # Findings about many links and no one GPU, with the GPUs that they join.
    spread: list[tuple[Flag, frozenset[str]]] = field(default_factory=list)


def flags_of(alerts: Sequence[Alert], layout: Layout) -> Flags:
    flags = Flags()
    for number, alert in enumerate(alerts, 1):
        if alert.fails:
            _mark(flags, Flag(number, alert.severity), alert, layout)
    return flags


def _mark(flags: Flags, flag: Flag, alert: Alert, layout: Layout) -> None:
    part, drawn = alert.part, layout.devices
    peers = [(src, dst) for src, dst in alert.pairs if src != dst and src in drawn and dst in drawn]
    links = {undirected(pair) for pair in peers}
    wires = links & layout.wires.keys()
    if part.blamed:
        gpus = [gpu for gpu in part.blamed if gpu in drawn]
        flags.branches.setdefault((part.kind, frozenset(gpus)), flag)
        for gpu in gpus:
            flags.gpus[gpu].append(flag)
        if part.kind is PartKind.FABRIC_PORT:
            _claim(flags.ports, gpus, flag)
            _claim(flags.wires, (wire for wire in wires if set(wire).intersection(gpus)), flag)
        elif part.kind in ABOVE_GPUS:
            _claim(flags.uplinks, gpus, flag)
        return

    if part.gpus and set(part.gpus) <= drawn.keys():
        there = part.gpus[0], part.gpus[-1]
        _claim(flags.directions, [there, there[::-1]] if part.kind is PartKind.LINK else [there], flag)
        return

    # A part that has no place of its own is marked where it shows.
    to_host = {gpu for pair in alert.pairs if not all(map(is_gpu, pair)) for gpu in pair if gpu in drawn}
    if not to_host and len(links) <= _MOST_ARROWS:
        _claim(flags.directions, peers, flag)
        return
    _claim(flags.uplinks, to_host, flag)
    flags.spread.append((flag, frozenset(to_host or (gpu for link in links for gpu in link))))
    if wires == links or not to_host:
        _claim(flags.wires, wires, flag)
        _claim(flags.ports, (gpu for wire in wires for gpu in wire), flag)


def _claim(places: dict[_Place, Flag], claimed: Iterable[_Place], flag: Flag) -> None:
    for place in claimed:
        places.setdefault(place, flag)
