"""Which links a direction that lost links is shown against. Its own siblings have lost as many."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median

from linkprobe.analyze.model.machine import links_by_pair
from linkprobe.analyze.model.method import Kind, kind_of
from linkprobe.analyze.model.parts import Pair, PartKind
from linkprobe.analyze.node.result import Analysis
from linkprobe.analyze.node.rules.link_degraded import RULE
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.vocabulary import LinkClass


def healthy_pairs(analysis: Analysis) -> Mapping[Pair, Sequence[Pair]]:
    """For each direction that a finding says lost links, the next wider of the links that no such one names.

    Where no direct link is whole, there are none.
    """
    parts = {
        pair: alert.part.kind
        for alert in analysis.alerts
        if alert.rule == RULE.name
        and alert.fails
        and alert.part.kind in (PartKind.FABRIC_PORT, PartKind.LINK)
        for pair in alert.pairs
        if kind_of(*pair) is Kind.PEER
    }
    links = links_by_pair(analysis.capture)
    widths = {
        pair: link.link_count or 0 for pair, link in links.items() if link.link_class is LinkClass.DIRECT_LINK
    }
    whole = defaultdict(list)
    for pair, width in widths.items():
        if pair not in parts:
            whole[width].append(pair)

    healthy: dict[Pair, Sequence[Pair]] = {}
    for pair, kind in parts.items():
        wider = [width for width in whole if width > widths.get(pair, 0)]
        if not whole:
            healthy[pair] = ()
        # A mesh mixes widths by design, so there a finding must name the link, and not only its GPU.
        elif wider and (len(whole) == 1 or kind is PartKind.LINK):
            healthy[pair] = whole[min(wider)]
    return healthy


def healthy_rate(analysis: Analysis, cell: Cell, pairs: Sequence[Pair]) -> float | None:
    """What those pairs are themselves shown against in the cell's test; a lone one has only its own rates."""
    cells = [replace(cell, src=src, dst=dst) for src, dst in pairs]
    levels = [analysis.expectations[one].siblings_gb_per_s for one in cells if one in analysis.expectations]
    rates = [analysis.estimates[one].gb_per_s for one in cells if one in analysis.estimates]
    known = list(filter(None, levels)) or list(filter(None, rates))
    return median(known) if known else None
