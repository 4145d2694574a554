"""The page that compares two captures, or two sets of them. It needs no charting library."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from linkprobe.analyze.compare.result import Comparison, Row
from linkprobe.analyze.model.wording import links_name
from linkprobe.analyze.stats.shortfall import Change
from linkprobe.analyze.views.html.page import render_page

# The axis runs from one of these to its inverse: the first that holds every ratio.
_LOWEST_RATIOS = (0.8, 2 / 3, 0.5, 1 / 3, 0.2, 0.1)
_PADDING = 0.04


def render_comparison(comparison: Comparison) -> str:
    return render_page(
        "compare.html",
        comparison,
        styles=("many.css", "ratios.css", "side_by_side.css"),
        scripts=("roster.js",),
        data={},
        charts=False,
        comparison=comparison,
        forest=forest_of(comparison.rows),
        statuses=Counter(host.status for host in comparison.hosts),
    )


@dataclass(frozen=True)
class Forest:
    """Speed ratios on a logarithmic axis, on which half as fast and twice as fast lie equally far out."""

    # By the links that they are about; those on which something is slower come first.
    rows: Mapping[str, Sequence[Row]]
    lowest: float

    def place(self, ratio: float) -> float:
        """How far along the axis, from 0 to 1. What lies beyond an end is put at that end."""
        offset = math.log(max(ratio, 1e-9)) / -math.log(self.lowest)
        return round(min(max(0.5 + (0.5 - _PADDING) * offset, 0.0), 1.0), 3)


def _is_slower(row: Row) -> bool:
    return row.ratio.change is Change.SLOWER or bool(row.slower_cells)


def forest_of(rows: Sequence[Row]) -> Forest:
    by_links = defaultdict(list)
    for row in rows:
        by_links[links_name(row.measure)].append(row)
    ratios = [row.ratio.ratio for row in rows]
    ratios += [cell.ratio.ratio for row in rows for cell in row.slower_cells]
    furthest = min((min(ratio, 1 / ratio) for ratio in ratios if ratio > 0), default=1.0)
    ordered = dict(sorted(by_links.items(), key=lambda entry: not any(map(_is_slower, entry[1]))))
    return Forest(ordered, next((end for end in _LOWEST_RATIOS if end <= furthest), _LOWEST_RATIOS[-1]))
