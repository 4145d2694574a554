"""From timed iterations to one estimate a cell.

Iterations of one visit share its conditions, so the round is the unit of replication: the estimate is the
geometric mean of the round medians, and its interval is a t-interval on their logarithms.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from linkprobe.analyze.stats.interval import Speed, t_quantile
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.least import MIN_ROUNDS
from linkprobe.schemas.tables import Cell, Run
from linkprobe.schemas.vocabulary import Engine, Initiator, Load, Operation, Origin, Route, endpoint_order

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

_CELL_COLUMNS = tuple(field.name for field in fields(Cell))

# A round is a dip when even its fastest iteration has less than this share of the best round's speed.
_DIP_SHARE = 0.58


class Dip(NamedTuple):
    round: int
    share: float
    iterations: int = 1


@dataclass(frozen=True)
class Estimate:
    """One cell's figure with its 95% interval. The bounds are None below three rounds and for imports."""

    cell: Cell
    # For one copy or hop; None for an imported rate.
    seconds: float | None = None
    seconds_low: float | None = None
    seconds_high: float | None = None
    # Payload counted once; None for a latency.
    gb_per_s: float | None = None
    low: float | None = None
    high: float | None = None
    # Rounds measured; for an import, how often the figure was printed (the estimate is the best of them).
    rounds: int = 1
    # Standard error of the estimate's logarithm; None where there is no interval.
    log_error: float | None = None
    # Whether every iteration was gated; None for an import.
    gated: bool | None = None
    # For an import: whether it is half of a figure for both directions, and the tool that printed it.
    joint: bool = False
    tool: str | None = None
    # A time that strays cannot move: of each round's fastest iteration, the slowest but a quarter.
    clean_seconds: float | None = None
    # Iterations timed, in all rounds. Both are None for an import.
    iterations: int | None = None
    # The rounds, or an import's repeats, that were far slower than the best.
    dips: tuple[Dip, ...] = ()
    # Where there are any, the best round's speed over the estimate's.
    peak: float = 1.0

    @property
    def printed(self) -> bool:
        """Whether another tool printed it, so that there are no timings behind it."""
        return self.iterations is None

    @property
    def rate(self) -> float:
        """GB/s; for a latency, its reciprocal, so that less is always worse."""
        return self.gb_per_s or 1 / (self.seconds or 1)


def estimate_cells(capture: Capture) -> dict[Cell, Estimate]:
    """An estimate for each cell that has samples, ordered by source, destination and test."""
    return estimate_samples(capture.samples, capture.run)


def estimate_samples(samples: pa.Table, run: Run) -> dict[Cell, Estimate]:
    if run.origin is Origin.IMPORTED:
        return _best_printed(samples)
    tick_seconds = run.timer_tick_seconds or 0.0
    if samples["printed_gb_per_s"].null_count == len(samples):
        return _timed(samples, tick_seconds)
    printed = pc.is_valid(samples["printed_gb_per_s"])
    return _best_printed(samples.filter(printed)) | _timed(samples.filter(pc.invert(printed)), tick_seconds)


def _timed(samples: pa.Table, tick_seconds: float) -> dict[Cell, Estimate]:
    if not len(samples):
        return {}
    cells, cell_of_row = group_by_cell(samples)
    count = len(cells)
    visits, log_medians, log_fastest = _visits(samples, cell_of_row)
    cell_of_visit = visits["cell"].to_numpy()

    rounds = np.bincount(cell_of_visit, minlength=count)
    means = np.bincount(cell_of_visit, log_medians) / rounds
    squares = np.bincount(cell_of_visit, (log_medians - means[cell_of_visit]) ** 2)
    errors = np.sqrt(squares / np.maximum(rounds - 1, 1) / rounds)
    (clean,) = order_statistics(log_fastest, rounds, _slowest_after_strays)

    # A coarse timer can give the same reading every round, which is no proof of precision.
    iterations = np.bincount(cell_of_row)
    copies = np.bincount(cell_of_row, samples["copies"].fill_null(1).to_numpy()) / iterations
    seconds = np.exp(means)
    quantiles = np.array([t_quantile(n - 1) if n >= MIN_ROUNDS else np.nan for n in rounds.tolist()])
    reach = np.maximum(quantiles * errors, np.clip(tick_seconds / 2 / (seconds * copies), 0, 1))
    ungated = np.bincount(cell_of_row, pc.invert(samples["gated"].fill_null(False)).to_numpy())

    columns = (seconds, np.exp(reach), reach / quantiles, np.exp(clean), rounds, iterations, ungated == 0)
    estimates = [_estimate(*row) for row in zip(cells, *(c.tolist() for c in columns), strict=True)]

    (best,) = order_statistics(log_medians, rounds, lambda count: [0])
    shares = np.exp(best[cell_of_visit] - log_fastest)
    dipped = np.flatnonzero(shares < _DIP_SHARE)
    dips = defaultdict(list)
    for visit, share in zip(visits.take(dipped).to_pylist(), shares[dipped].tolist(), strict=True):
        dips[visit["cell"]].append(Dip(visit["round"], share, len(visit["seconds_list"])))
    for place, own in dips.items():
        estimates[place] = replace(
            estimates[place], dips=tuple(own), peak=math.exp(means[place] - best[place])
        )
    return {estimate.cell: estimate for estimate in estimates}


def _visits(samples: pa.Table, cell_of_row: Integers) -> tuple[pa.Table, Floats, Floats]:
    """The visits, and the median and least log time of each; sorted, so that sums ignore row order."""
    rows = pa.table({"cell": cell_of_row, "round": samples["round"], "seconds": samples["seconds"]})
    visits = rows.group_by(["cell", "round"], use_threads=False).aggregate([("seconds", "list")])
    visits = visits.sort_by([("cell", "ascending"), ("round", "ascending")])
    seconds, lengths = flattened(visits["seconds_list"])
    least, lower, upper = np.log(order_statistics(seconds, lengths, lambda n: [0, (n - 1) // 2, n // 2]))
    return visits, (lower + upper) / 2, least


def _slowest_after_strays(rounds: int) -> list[int]:
    """A quarter of the rounds, and at least one, may be strays."""
    return [max(0, rounds - 1 - max(1, rounds // 4))]


def _estimate(
    cell: Cell,
    seconds: float,
    factor: float,
    log_error: float,
    clean_seconds: float,
    rounds: int,
    iterations: int,
    gated: bool,
) -> Estimate:
    rate = _gb_per_s(cell, seconds)
    bounded = rounds >= MIN_ROUNDS
    return Estimate(
        cell=cell,
        seconds=seconds,
        seconds_low=seconds / factor if bounded else None,
        seconds_high=seconds * factor if bounded else None,
        gb_per_s=rate,
        low=rate / factor if bounded and rate else None,
        high=rate * factor if bounded and rate else None,
        rounds=rounds,
        log_error=log_error if bounded else None,
        gated=gated,
        clean_seconds=clean_seconds,
        iterations=iterations,
    )


def _gb_per_s(cell: Cell, seconds: float) -> float | None:
    return None if cell.operation is Operation.LATENCY or not cell.bytes else cell.bytes / seconds / 1e9


def _best_printed(samples: pa.Table) -> dict[Cell, Estimate]:
    """Another tool prints one figure a run. Noise only slows a copy, so the best of the repeats stands."""
    if not len(samples):
        return {}
    cells, cell_of_row = group_by_cell(samples)
    columns = (samples[name].to_pylist() for name in ("printed_gb_per_s", "seconds", "joint", "tool"))
    figures: list[list[tuple[float, bool, str]]] = [[] for _ in cells]
    for place, rate, seconds, joint, tool in zip(cell_of_row.tolist(), *columns, strict=True):
        cell = cells[place]
        merit = -seconds if cell.operation is Operation.LATENCY else rate or _gb_per_s(cell, seconds)
        figures[place].append((merit, bool(joint), tool or ""))

    estimates = {}
    for cell, repeats in zip(cells, figures, strict=True):
        merit, joint, tool = max(repeats)
        best = Estimate(cell, rounds=len(repeats), joint=joint, tool=tool or None)
        if cell.operation is Operation.LATENCY:
            estimates[cell] = replace(best, seconds=-merit)
        else:
            shares = enumerate(sorted(rate / merit for rate, *_ in repeats))
            dips = tuple(Dip(number, share) for number, share in shares if share < _DIP_SHARE)
            estimates[cell] = replace(best, gb_per_s=merit, dips=dips)
    return estimates


def speed_of(estimate: Estimate) -> Speed:
    log = math.log(estimate.gb_per_s) if estimate.gb_per_s else -math.log(estimate.seconds or math.nan)
    if estimate.log_error is None:
        return Speed(log)
    return Speed(log, estimate.log_error**2, estimate.rounds - 1)


def group_by_cell(table: pa.Table) -> tuple[list[Cell], Integers]:
    """The table's distinct cells, in an order that row order cannot change, and each row's place there."""
    numbered = table.select(_CELL_COLUMNS).append_column("row", pa.array(np.arange(len(table))))
    groups = numbered.group_by(list(_CELL_COLUMNS), use_threads=False).aggregate([("row", "list")])
    keyed = [_cell(*row) for row in zip(*(groups[name].to_pylist() for name in _CELL_COLUMNS), strict=True)]
    order = sorted(range(len(keyed)), key=lambda group: keyed[group][0])
    rows, lengths = flattened(groups["row_list"])
    places = np.empty(len(table), dtype=np.int64)
    places[rows] = np.repeat(np.argsort(order), lengths)
    return [keyed[group][1] for group in order], places


def flattened(lists: pa.ChunkedArray) -> tuple[NDArray[Any], Integers]:
    """The lists' values one after another, and the length of each list."""
    return pc.list_flatten(lists).to_numpy(), pc.list_value_length(lists).to_numpy()


def order_statistics(values: Floats, lengths: Integers, places: Callable[[int], list[int]]) -> Floats:
    """For groups that lie one after another, the values at `places(length)` once each group is sorted.

    The result has a row for each place, and a column for each group.
    """
    starts = np.cumsum(lengths) - lengths
    statistics = np.empty((len(lengths), len(places(1))))
    # Groups of one length are sorted together, as the rows of a matrix.
    for length in np.flatnonzero(np.bincount(lengths)).tolist():
        alike = np.flatnonzero(lengths == length)
        statistics[alike] = np.sort(values[starts[alike, None] + np.arange(length)], axis=1)[
            :, places(length)
        ]
    return statistics.T


# The nodes of a fleet have the same cells, and a 16-GPU node has about 4,000.
@lru_cache(maxsize=16_384)
def _cell(src: str, dst: str, *test: Any) -> tuple[tuple[object, ...], Cell]:
    """A sort key, and the cell."""
    operation, engine, initiator, route, load, size, threads = test
    words = Operation(operation), Engine(engine), initiator and Initiator(initiator), Route(route), Load(load)
    key = endpoint_order(src), endpoint_order(dst), *((value is not None, value) for value in test)
    return key, Cell(src, dst, *words, size, threads)
