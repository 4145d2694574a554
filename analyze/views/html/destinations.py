"""Where "Show its cells" leads: for each finding, the table and the cell that show it best."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from linkprobe.analyze.model.alert import Alert
from linkprobe.analyze.model.method import to_test
from linkprobe.analyze.views.html.squares import Square


@dataclass(frozen=True)
class Table:
    section: str
    id: str
    squares: Sequence[Square]


def destinations_of(alerts: Sequence[Alert], tables: Iterable[Table]) -> Mapping[int, tuple[Table, Square]]:
    """By the finding's number. The main tables must come first.

    A cell that it lists is best, and of those, one of the test that its evidence quotes.
    """
    listed = [set(alert.cells) for alert in alerts]
    ranks: dict[int, tuple[float, ...]] = {}
    best = {}
    for place, table in enumerate(tables):
        for square in table.squares:
            for number in square.findings:
                example = alerts[number - 1].example or square.failure
                is_quoted = example is not None and to_test(example) == to_test(square.cell)
                is_listed = square.cell in listed[number - 1]
                rank = (not is_listed, not is_quoted, place, square.of_siblings or 1.0)
                if number not in ranks or rank < ranks[number]:
                    ranks[number], best[number] = rank, (table, square)
    return best
