"""What analysis describes without judging: classes, expectations, asymmetry and alpha-beta fits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import exp
from statistics import median
from string import ascii_lowercase

from linkprobe.analyze.model.method import (
    LINK_KINDS,
    Kind,
    Matrix,
    Test,
    at_every_size,
    is_large,
    main_test,
    to_test,
)
from linkprobe.analyze.model.parts import Medium, Pair
from linkprobe.analyze.model.wording import are_alike, link_label
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.result import Analysis, Asymmetry, ClassSummary, Expectation, Fit
from linkprobe.analyze.node.siblings import Figure
from linkprobe.analyze.stats.estimate import Estimate, speed_of
from linkprobe.analyze.stats.interval import quotient
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.vocabulary import Engine, LinkClass, Load, Operation, Route

_FASTEST_SMALL_COPY = 1.15


def summarise_classes(evidence: Evidence) -> tuple[ClassSummary, ...]:
    classes = []
    for group in evidence.siblings:
        if group.figures[0].cell.operation is Operation.LATENCY:
            continue
        # Staged controls are siblings across classes, and are still listed by class.
        by_class = defaultdict(list)
        for figure in group.figures:
            by_class[figure.connection.link.link_class].append(figure)
        for link_class, figures in by_class.items():
            rates = [figure.rate for figure in figures]
            staged = figures[0].cell.route is Route.STAGED
            label = "staged" if staged else link_label(figures[0].connection.link)
            cells = tuple(figure.cell for figure in figures)
            classes.append(ClassSummary(link_class, label, cells, median(rates), min(rates), max(rates)))
    return tuple(classes)


def expect(evidence: Evidence) -> dict[Cell, Expectation]:
    expectations = {}
    for group in evidence.siblings:
        first = group.figures[0]
        cell, connection = first.cell, first.connection
        if cell.operation is Operation.LATENCY:
            continue
        nominal = nominal_gb_per_s(first)
        capped = connection.dma_limit_gb_per_s and cell.engine is Engine.DMA
        published = nominal and is_large(cell) and cell.load is Load.ALONE and not capped
        expectation = Expectation(group.level, nominal, connection.band if published else None)
        for figure in group.figures:
            expectations[figure.cell] = expectation
    # Where a model's own siblings are all slow, the rules judge it by the other models.
    for group in evidence.siblings_across_models:
        for figure in group.figures if group.level else ():
            own = expectations.get(figure.cell)
            if own and (own.siblings_gb_per_s or 0) < (group.level or 0) * (1 - evidence.margins.gross):
                expectations[figure.cell] = replace(own, siblings_gb_per_s=group.level)
    return expectations


def nominal_gb_per_s(figure: Figure) -> float | None:
    """The nominal rate in the figure's own terms: a local copy reads and writes each byte."""
    nominal = figure.connection.nominal_gb_per_s
    if nominal is None or figure.cell.route is Route.STAGED or figure.cell.engine is Engine.CPU:
        return None
    return (
        nominal / 2 if figure.medium is Medium.MEMORY and figure.cell.operation is Operation.COPY else nominal
    )


def measure_asymmetry(evidence: Evidence) -> tuple[Asymmetry, ...]:
    results = []
    for forward, backward in evidence.opposites:
        ratio = forward.rate / backward.rate
        reach = quotient(speed_of(forward.estimate), speed_of(backward.estimate)).reach
        low, high = (None, None) if reach is None else (ratio / exp(reach), ratio * exp(reach))
        tolerance = evidence.siblings_of[forward].tolerance
        margin = tolerance.fail or tolerance.note
        results.append(Asymmetry(forward.cell, backward.cell, ratio, low, high, margin))
    return tuple(results)


def fit_links(evidence: Evidence) -> tuple[Fit, ...]:
    """A fit for each test of lone native copies that ran on a link at two sizes or more."""
    fits = []
    for figures in evidence.figures_of.values():
        by_test = defaultdict(list)
        for figure in figures:
            if figure.is_lone_copy and figure.cell.bytes and figure.medium is not Medium.MEMORY:
                by_test[figure.cell.engine, figure.cell.initiator].append(figure)
        fits += [fit for sizes in by_test.values() if len(sizes) > 1 and (fit := _fit(sizes))]
    return tuple(fits)


def _fit(figures: list[Figure]) -> Fit | None:
    """Least squares on relative error, or the largest size alone would decide both terms."""
    # A small copy that outruns the largest took another way: HIP uses a kernel for 1 MiB and less.
    ceiling = max(figures, key=lambda figure: figure.cell.bytes or 0).rate * _FASTEST_SMALL_COPY
    points = [(size, size / f.rate / 1e9) for f in figures if (size := f.cell.bytes) and f.rate <= ceiling]
    total = sum(seconds**-2 for _, seconds in points)
    mean_size = sum(size * seconds**-2 for size, seconds in points) / total
    mean_seconds = sum(1 / seconds for _, seconds in points) / total
    spread = sum(((size - mean_size) / seconds) ** 2 for size, seconds in points)
    rise = sum((size - mean_size) * (seconds - mean_seconds) / seconds**2 for size, seconds in points)
    if len(points) < 2 or rise <= 0:
        return None  # the sizes are too small or too close for the time to grow with them
    seconds_per_byte = rise / spread
    alpha = mean_seconds - seconds_per_byte * mean_size
    if alpha < 0:  # noise; the nearest line that makes sense runs through the origin
        paces = [size / seconds for size, seconds in points]
        alpha, seconds_per_byte = 0.0, sum(paces) / sum(pace**2 for pace in paces)
    return Fit(replace(figures[0].cell, bytes=None), alpha, 1e-9 / seconds_per_byte, len(points))


@dataclass(frozen=True)
class LinkGroup:
    label: str
    # The main test of its kind, or that at another size where these pairs lack it.
    test: Test
    pairs: tuple[Pair, ...]
    # Where pairs of GPUs are of several groups, the letter that marks this one's in the matrix.
    key: str = ""

    def estimates_in(self, matrix: Matrix) -> list[Estimate]:
        return [matrix[pair] for pair in self.pairs if pair in matrix]


def median_rate(estimates: Iterable[Estimate]) -> float | None:
    rates = [estimate.gb_per_s for estimate in estimates if estimate.gb_per_s is not None]
    return median(rates) if rates else None


def link_groups(analysis: Analysis, matrices: Mapping[Test, Matrix]) -> list[LinkGroup]:
    groups = []
    for kind in LINK_KINDS:
        if main := main_test(matrices, kind, operation=Operation.COPY):
            found = list(_groups_of(analysis, [main, *reversed(at_every_size(matrices, main))]))
            if kind is Kind.PEER and 1 < len(found) <= len(ascii_lowercase):
                found = [replace(group, key=key) for group, key in zip(found, ascii_lowercase, strict=False)]
            groups += found
    return groups


def _groups_of(analysis: Analysis, tests: list[Test]) -> Iterator[LinkGroup]:
    """Each pair is placed by the first test that has it. Siblings that go by one name make one group.

    Analysis puts no figure that it distrusts in a class, such as a wrong copy's, and so no group has it.
    """
    placed: set[Pair] = set()
    summaries = defaultdict(list)
    for summary in sorted(analysis.classes, key=lambda summary: list(LinkClass).index(summary.link_class)):
        summaries[to_test(summary.cells[0])].append(summary)
    for test in tests:
        pairs_by_label: dict[str, list[Pair]] = defaultdict(list)
        for summary in summaries[test]:
            pairs_by_label[summary.label] += [(cell.src, cell.dst) for cell in summary.cells]
        for label, pairs in pairs_by_label.items():
            if fresh := tuple(pair for pair in pairs if pair not in placed):
                placed.update(fresh)
                yield LinkGroup(label, test, fresh)


def share_of_nominal(analysis: Analysis, cell: Cell) -> float | None:
    """The cell's rate as a fraction of its link's nominal rate, or of its memory's limit."""
    estimate, expectation = analysis.estimates.get(cell), analysis.expectations.get(cell)
    if estimate is None or estimate.gb_per_s is None or not (expectation and expectation.nominal_gb_per_s):
        return None
    return estimate.gb_per_s / expectation.nominal_gb_per_s


def like_main_cells(evidence: Evidence, cells: Sequence[Cell]) -> tuple[Cell, ...]:
    """The main measurements that are just like one of these at another size.

    A rule that needs the staged control can judge only that size, and the fault is plain in the others.
    """
    alike = []
    for cell in cells:
        main = evidence.main_cells.get((cell.src, cell.dst))
        if main and main != cell and replace(cell, bytes=main.bytes) == main and cell in evidence.estimates:
            alike += [main] if are_alike([evidence.estimates[one].rate for one in (cell, main)]) else []
    return tuple(alike)
