"""What was measured and how: tests, their matrices, and which measurement is the main one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from linkprobe.analyze.model.parts import Medium, Pair, pair_order
from linkprobe.analyze.stats.estimate import Estimate
from linkprobe.schemas.least import LARGE_BYTES
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.units import MIB
from linkprobe.schemas.vocabulary import (
    Collective,
    Engine,
    Initiator,
    LinkClass,
    Load,
    Operation,
    Route,
    Word,
    is_gpu,
)

Matrix = Mapping[Pair, Estimate]

# As LARGE_BYTES, for a collective, which costs far more to start.
SATURATING_BYTES = 256 * MIB


class Kind(Word):
    """What a cell's two ends are. A collective has no cell, and only a `Measure` is of that kind."""

    PEER = "peer"
    HOST_TO_GPU = "host-to-gpu"
    GPU_TO_HOST = "gpu-to-host"
    DEVICE_MEMORY = "device-memory"
    HOST_MEMORY = "host-memory"
    COLLECTIVE = "collective"


LINK_KINDS = (Kind.PEER, Kind.HOST_TO_GPU, Kind.GPU_TO_HOST)

_LOAD_RANK = {load: rank for rank, load in enumerate(Load)}
_OPERATION_RANK = {operation: rank for rank, operation in enumerate(Operation)}
_ENGINE_RANK = {engine: rank for rank, engine in enumerate(Engine)}


@dataclass(frozen=True)
class Test:
    """A cell without its endpoints: what all the figures of one matrix have in common."""

    kind: Kind
    operation: Operation
    engine: Engine
    initiator: Initiator | None
    route: Route
    load: Load
    bytes: int | None
    threads: int | None

    def cell(self, src: str, dst: str) -> Cell:
        how = self.operation, self.engine, self.initiator, self.route, self.load
        return Cell(src, dst, *how, self.bytes, self.threads)


def kind_of(src: str, dst: str) -> Kind:
    if is_gpu(src) and is_gpu(dst):
        return Kind.DEVICE_MEMORY if src == dst else Kind.PEER
    if is_gpu(src):
        return Kind.GPU_TO_HOST
    return Kind.HOST_TO_GPU if is_gpu(dst) else Kind.HOST_MEMORY


def to_test(cell: Cell) -> Test:
    kind = kind_of(cell.src, cell.dst)
    return Test(
        kind, cell.operation, cell.engine, cell.initiator, cell.route, cell.load, cell.bytes, cell.threads
    )


def plainness(test: Test) -> tuple[int, ...]:
    """The order in which tests are listed: by kind, with latencies last. It ignores the size."""
    return (
        list(Kind).index(test.kind),
        test.operation is Operation.LATENCY,
        test.route is not Route.NATIVE,
        _LOAD_RANK[test.load],
        _OPERATION_RANK[test.operation],
        _ENGINE_RANK[test.engine],
        [*Initiator, None].index(test.initiator),
        test.threads or 0,
    )


def main_first(cell: Cell | Test, coverage: int = 0) -> tuple[int, ...]:
    """A sort key that puts first what a user would call a link's rate: one large DMA push, alone.

    `coverage` is how many links or captures have the test, which counts for more than its size.
    """
    return (
        cell.operation is Operation.LATENCY,
        cell.route is not Route.NATIVE,
        _LOAD_RANK[cell.load],
        _ENGINE_RANK[cell.engine],
        _OPERATION_RANK[cell.operation],
        -coverage,
        -(cell.bytes or 2**40),
        cell.initiator is not Initiator.SRC,
        cell.threads or 0,
    )


def group_matrices(estimates: Mapping[Cell, Estimate]) -> dict[Test, Matrix]:
    """A matrix for each test, the plainest first and then by rising size; its pairs are in numeric order."""
    groups: dict[Test, dict[Pair, Estimate]] = defaultdict(dict)
    for cell, estimate in estimates.items():
        groups[to_test(cell)][cell.src, cell.dst] = estimate
    return {
        test: {pair: groups[test][pair] for pair in sorted(groups[test], key=pair_order)}
        for test in sorted(groups, key=lambda test: (plainness(test), test.bytes or 0))
    }


def main_test(matrices: Mapping[Test, Matrix], kind: Kind, **wanted: object) -> Test | None:
    """The test to show first.

    `wanted` narrows the choice by any field of `Test`, as in `load=Load.BIDIRECTIONAL`.
    """
    fitting = [
        test
        for test in matrices
        if test.kind is kind and all(getattr(test, name) == value for name, value in wanted.items())
    ]
    return min(fitting, key=lambda test: main_first(test, _coverage(matrices[test])), default=None)


def _coverage(matrix: Matrix) -> int:
    """A GPU's host links count once, since the far NUMA node is not measured at every size."""
    return len({tuple(filter(is_gpu, pair)) for pair in matrix})


def at_every_size(matrices: Mapping[Test, Matrix], test: Test) -> list[Test]:
    """The tests that differ from this one in size alone, itself included, the smallest first."""
    return [other for other in matrices if replace(other, bytes=test.bytes) == test]


def totals(matrices: Mapping[Test, Matrix]) -> dict[Test, float]:
    """The summed GB/s of each test in which every GPU copies at once."""
    return {
        test: sum(estimate.gb_per_s or 0.0 for estimate in matrix.values())
        for test, matrix in matrices.items()
        if test.load in (Load.ALL_HOST, Load.ALL_TO_ALL) and test.operation is not Operation.LATENCY
    }


def traffic_gb_per_s(estimate: Estimate) -> float | None:
    """For a copy within one GPU's memory, the bytes read plus the bytes written; None for any other cell."""
    cell = estimate.cell
    local_copy = cell.operation is Operation.COPY and kind_of(cell.src, cell.dst) is Kind.DEVICE_MEMORY
    return 2 * estimate.gb_per_s if local_copy and estimate.gb_per_s is not None else None


def known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def shows_rate(subject: Cell | Test) -> bool:
    """Whether a copy is large enough for a gross loss of bandwidth to show in its time."""
    return subject.operation is not Operation.LATENCY and (subject.bytes is None or subject.bytes > MIB)


def is_large(cell: Cell) -> bool:
    """Other tools' default sizes are all large, so a size that was not printed counts as large."""
    return cell.operation is not Operation.LATENCY and (cell.bytes is None or cell.bytes >= LARGE_BYTES)


@dataclass(frozen=True)
class Measure:
    """One test on one class of links: a row of a comparison, or a distribution over a fleet."""

    test: Test
    link_class: LinkClass
    # Tells the siblings of one class apart, as in `ClassSummary`; empty where whole classes are compared.
    label: str = ""
    # For an import, the tool that printed it.
    tool: str | None = None
    # What carries its pairs' native copies; None where whole classes are compared.
    medium: Medium | None = None
    # For a collective, which it is and its ranks.
    collective: Collective | None = None
    gpus: tuple[str, ...] = ()

    @property
    def is_latency(self) -> bool:
        """If so its figures are seconds; otherwise they are GB/s."""
        return self.test.operation is Operation.LATENCY

    @property
    def of_whole_class(self) -> Measure:
        return replace(self, label="", medium=None)

    @property
    def path(self) -> tuple[Kind, LinkClass, str]:
        """Its links, whatever the test on them."""
        return self.test.kind, self.link_class, self.label


def is_bulk(measure: Measure) -> bool:
    """Whether a GPU moves a large buffer, alone and by the plain route: the steadiest tests."""
    return not (is_noisy(measure) or is_indirect(measure) or is_small(measure))


def is_noisy(measure: Measure) -> bool:
    """Latencies, small collectives and the CPU's figures move with clocks, scheduling and neighbours."""
    if measure.test.kind is Kind.COLLECTIVE:
        return (measure.test.bytes or 0) < SATURATING_BYTES
    return measure.is_latency or measure.test.engine is Engine.CPU or measure.test.kind is Kind.HOST_MEMORY


def is_indirect(measure: Measure) -> bool:
    test = measure.test
    return (
        test.route is Route.STAGED or test.load is not Load.ALONE or measure.link_class is LinkClass.MULTI_HOP
    )


def is_small(measure: Measure) -> bool:
    return (measure.test.bytes or LARGE_BYTES) < LARGE_BYTES


def figure_of(measure: Measure, log_speed: float) -> float:
    """GB/s, or seconds for a latency."""
    return math.exp(-log_speed if measure.is_latency else log_speed)


def log_speed_of(measure: Measure, figure: float) -> float:
    return -math.log(figure) if measure.is_latency else math.log(figure)


def reading_order(measures: Iterable[Measure]) -> list[Measure]:
    """By kind, class and test, the largest size first."""
    kinds, classes = list(Kind), list(LinkClass)
    return sorted(
        measures,
        key=lambda measure: (
            kinds.index(measure.test.kind),
            classes.index(measure.link_class),
            measure.label,
            plainness(measure.test),
            -(measure.test.bytes or 0),
            measure.tool or "",
        ),
    )


def main_measures(coverage: Mapping[Measure, int]) -> set[Measure]:
    """The main test of each class of links."""
    ranked = sorted(coverage, key=lambda one: main_first(one.test, coverage[one]), reverse=True)
    return set({m.path: m for m in ranked}.values())
