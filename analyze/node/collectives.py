"""What a collective should reach: its platform's published figure, or what its links allow a ring."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import permutations

from linkprobe.analyze.model.coverage import Yardstick
from linkprobe.analyze.model.layout import clusters
from linkprobe.analyze.model.library import library_of, ranks_connection
from linkprobe.analyze.model.machine import Connection
from linkprobe.analyze.model.method import is_large
from linkprobe.analyze.model.parts import Medium, Pair
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.result import JudgedCurve, Level
from linkprobe.analyze.stats.collectives import Curve
from linkprobe.schemas.units import GIB
from linkprobe.schemas.vocabulary import Collective

# Published rings reach 0.8 to 1.0 of the rate of copies over the same links.
_RING_SHARE = 0.8


@dataclass(frozen=True)
class _Leg:
    """One direction between two ranks. Either rate is None if it is not known."""

    connection: Connection
    healthy_gb_per_s: float | None
    measured_gb_per_s: float | None


def judge_curves(evidence: Evidence) -> list[JudgedCurve]:
    return [_judged(evidence, curve) for curve in evidence.curves]


def floor_curves(evidence: Evidence) -> dict[Collective, tuple[Curve, int]]:
    """Those that a policy's floors apply to: those on all the GPUs, each at its judged size."""
    whole = (one for one in judge_curves(evidence) if len(one.curve.gpus) == len(evidence.cards))
    return {one.curve.collective: (one.curve, one.size) for one in whole if one.size}


def detours(evidence: Evidence) -> dict[Pair, str]:
    """The directly linked pairs that the library joined by host memory or the network, and by which."""
    return {
        pair: way
        for pair, ways in library_of(evidence).transports.items()
        for way in ways
        if not way.startswith("P2P") and ranks_connection(evidence, pair, 0).medium is Medium.DIRECT
    }


def _judged(evidence: Evidence, curve: Curve) -> JudgedCurve:
    if evidence.is_confidential or not evidence.devices.keys() >= set(curve.gpus):
        return JudgedCurve(curve)
    ranks, peak = len(curve.gpus), max(estimate.rate for estimate in curve.estimates.values())
    legs = [_leg(evidence, pair, peak / (ranks - 1)) for pair in permutations(curve.gpus, 2)]
    direct = [leg for leg in legs if leg.connection.medium is Medium.DIRECT]
    on_fabric = _make_a_ring(curve.gpus, {leg.connection.pair for leg in direct})
    used, meshed = direct if on_fabric else legs, len(direct) == len(legs)
    # How many of a GPU's pairs carry it at once. A ring runs both ways round, and a full mesh has many.
    width = 1
    if on_fabric and evidence.is_switched([leg.connection for leg in direct]) is False:
        width = ranks - 1 if meshed else 2
    healthy = [leg.healthy_gb_per_s or 0 for leg in used]
    if level := _published(evidence, curve, legs, width) if meshed else None:
        # That is for GPUs with all their links, so one that has fewer counts as slow.
        healthy = [max(*healthy, (level.without_sharp or level.gb_per_s) / width)] * len(used)
    elif all(healthy):
        rate = _RING_SHARE * width * min(healthy)
        if curve.collective is Collective.ALL_TO_ALL and not meshed:
            rate *= 4 * (ranks - 1) / ranks**2  # half of the ranks' data crosses the narrowest place
        level = Level(rate, Yardstick.NOMINAL)
    shares = [
        leg.measured_gb_per_s / rate for leg, rate in zip(used, healthy, strict=True) if leg.measured_gb_per_s
    ]
    return JudgedCurve(curve, level, over_pcie=not on_fabric, links_share=min(shares, default=None))


def _published(evidence: Evidence, curve: Curve, legs: list[_Leg], width: int) -> Level | None:
    platforms = {leg.connection.platform for leg in legs}
    platform, collective, ranks = legs[0].connection.platform, curve.collective, len(curve.gpus)
    for row in platform.collectives if platform and len(platforms) == 1 else ():
        if row.gpus != ranks or collective not in row.gb_per_s:
            continue
        # It is for whole boards and full sets of bridges.
        counted = [leg.connection for leg in legs if evidence.links[leg.connection.pair].link_count]
        if counted and width * max(c.nominal_gb_per_s or 0 for c in counted) < row.gb_per_s[collective]:
            return None
        size = row.gib * GIB * collective.bus_factor(ranks)
        plain = Level.reaching(row.gb_per_s[collective], size)
        if not (row.sharp_gb_per_s and collective is Collective.ALL_REDUCE):
            return Level(plain, Yardstick.PLATFORM)
        return Level(Level.reaching(row.sharp_gb_per_s, size), Yardstick.PLATFORM, without_sharp=plain)
    return None


def _leg(evidence: Evidence, pair: Pair, carried_gb_per_s: float) -> _Leg:
    """The library copies by kernel, so the faster of a pair's two engines speaks for it."""
    connection = ranks_connection(evidence, pair, carried_gb_per_s)
    copies = (evidence.main.get(pair), evidence.kernel_copy(pair)) if pair in evidence.figures_of else ()
    figures = [figure for figure in copies if figure and figure.is_lone_copy and is_large(figure.cell)]
    rated = None
    if connection.medium is Medium.DIRECT and connection.band:
        rated = connection.published_gb_per_s or (connection.nominal_gb_per_s or 0) * connection.band[0]
    if not figures:
        return _Leg(connection, rated or None, None)
    figure = max(figures, key=lambda figure: figure.rate)
    return _Leg(connection, max(evidence.siblings_of[figure].level or figure.rate, rated or 0), figure.rate)


def _make_a_ring(gpus: Sequence[str], linked: Collection[Pair]) -> bool:
    """Near enough: all are joined, and each has two neighbours."""
    neighbours = {gpu: {dst for src, dst in linked if src == gpu} for gpu in gpus}
    joined = len(clusters(gpus, lambda one, other: other in neighbours[one])) == 1
    return joined and min(map(len, neighbours.values())) >= min(2, len(gpus) - 1)
