"""What a comparison concludes. Views print these values and compute nothing that another view would need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from linkprobe.analyze.model.alert import Alert, Verdict
from linkprobe.analyze.model.coverage import Coverage
from linkprobe.analyze.model.method import Measure
from linkprobe.analyze.model.parts import Medium, Pair, pairs_in_order
from linkprobe.analyze.stats.shortfall import Change, Ratio
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import Origin, Word

# The name of the line that holds what one GPU sends in all.
TO_ALL_PEERS = "to-all-peers"


class Matching(Word):
    """What was set against what."""

    IDENTITY = "identity"  # one machine: each GPU against itself
    POSITION = "position"  # like nodes: each GPU against the one in its place in the topology
    CLASS = "class"  # unlike machines, or sets of hosts with none in common: class against class
    HOST = "host"  # many hosts: each against itself


@dataclass(frozen=True)
class CellRatio:
    """One measurement against its like. The endpoints are numbered as in AFTER."""

    cell: Cell
    ratio: Ratio


@dataclass(frozen=True, kw_only=True)
class Row:
    measure: Measure
    # Pooled. A few links that went their own way are left out of it, and show in `cells`.
    ratio: Ratio
    # How many links were compared; or nodes, where those are the replicates.
    count: int
    # Each link by itself. Empty unless the matching is by identity or position.
    cells: tuple[CellRatio, ...] = ()

    @property
    def slower_cells(self) -> tuple[CellRatio, ...]:
        return tuple(cell for cell in self.cells if cell.ratio.change is Change.SLOWER)


@dataclass(frozen=True)
class Difference:
    """One way in which the machines differ. None is not known, or not there."""

    # "driver", "firmware", "class", "PCIe width", "setting rounds".
    what: str
    # Where: "gpu3", "all 8 GPUs", "14 pairs of gpu3", "212 hosts"; None for the machine as a whole.
    where: str | None
    before: str | None
    after: str | None
    # The paths that it could slow, and the GPUs whose paths those are; none if it is every GPU's.
    slows: frozenset[Medium] = field(default=frozenset(), compare=False)
    gpus: tuple[str, ...] = field(default=(), compare=False)
    # Two machines have different GPU models, so their speeds are meant to differ.
    by_design: bool = field(default=False, compare=False)
    # It is an option that the capture was given, and nothing of the machine's.
    is_setting: bool = field(default=False, compare=False)

    @property
    def change(self) -> tuple[str, str | None, str | None]:
        """What is the same wherever it happens."""
        return self.what, self.before, self.after

    def __str__(self) -> str:
        """Such as "PCIe width under load (gpu3): 16 -> 8"."""
        where = f" ({self.where})" if self.where else ""
        return f"{self.what}{where}: {self.before or 'unset'} -> {self.after or 'unset'}"


@dataclass(frozen=True)
class Uncompared:
    """Measurements that the other side lacks."""

    what: str
    reason: str
    count: int


@dataclass(frozen=True)
class Skipped:
    """A capture that could not be read."""

    capture: str
    reason: str


def doubts_about_skipped(skipped: Sequence[Skipped]) -> list[str]:
    return [f"{counted(len(skipped), 'capture')} could not be read."] if skipped else []


@dataclass(frozen=True, kw_only=True)
class Side:
    """BEFORE or AFTER."""

    # The path that was given, or "before" and "after".
    name: str
    origins: tuple[Origin, ...]
    # The commonest machine in a line: "8 x NVIDIA H100".
    machine: str
    # The host's name, if there is one host and its name is known.
    host: str | None
    hosts: int
    captures: int
    partial: Annotated[int, Meta(description="How many of the captures are partial.")] = 0
    first_at: Annotated[datetime | None, Meta(description="When the earliest capture began.")] = None
    last_at: Annotated[datetime | None, Meta(description="When the latest capture began.")] = None


class HostStatus(Word):
    REGRESSED = "regressed"
    MISSING = "missing"  # only in BEFORE
    INCONCLUSIVE = "inconclusive"
    NEW = "new"  # only in AFTER
    PASS = "pass"


@dataclass(frozen=True)
class HostResult:
    """One of many paired hosts."""

    host: str
    status: HostStatus
    # Its worst finding in a line, or why it is inconclusive.
    summary: str | None = None


@dataclass(frozen=True)
class Figure:
    """What one side measured."""

    value: float
    method: Annotated[str, Meta(description="The test, in words.")]
    tool: Annotated[str | None, Meta(description="For an import, the tool that printed it.")]
    over: Annotated[str | None, Meta(description="The links, peers or GPUs that it is of, in words.")]


@dataclass(frozen=True)
class Line:
    """One thing that a buyer asks of both machines. A side that did not measure it has no figure."""

    name: str
    title: str
    unit: Literal["gb_per_s", "seconds"]
    before: Figure | None
    after: Figure | None
    ratio: Annotated[
        float | None, Meta(description="Speed after over speed before, if both are of one test.")
    ]


@dataclass(frozen=True)
class SideBySide:
    """Two machines of different GPU models. It has no part in the verdict."""

    before: Annotated[str, Meta(description="Its GPUs, and its origin unless it was measured.")]
    after: str
    lines: tuple[Line, ...]
    notes: tuple[str, ...]

    @property
    def total(self) -> Line | None:
        return next((line for line in self.lines if line.name == TO_ALL_PEERS), None)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    verdict: Verdict
    before: Side
    after: Side
    matching: Matching
    # Sentences for the reader: what was matched with what, what set the intervals, why it is inconclusive.
    remarks: tuple[str, ...] = ()
    differences: tuple[Difference, ...] = ()
    # In reading order: by kind, class and test.
    rows: tuple[Row, ...] = ()
    uncompared: tuple[Uncompared, ...] = ()
    coverage: tuple[Coverage, ...] = ()
    # Only where many hosts are paired; the worst first.
    hosts: tuple[HostResult, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    # The worst first.
    alerts: tuple[Alert, ...] = ()
    # Only between different GPU models.
    side_by_side: SideBySide | None = None

    @property
    def slower_links(self) -> tuple[Pair, ...]:
        """The directions that are slower by themselves, in a test that is not slower as a whole."""
        rows = (row for row in self.rows if row.ratio.change is not Change.SLOWER)
        return pairs_in_order((one.cell.src, one.cell.dst) for row in rows for one in row.slower_cells)

    @property
    def origins(self) -> tuple[Origin, ...]:
        return tuple(dict.fromkeys(self.before.origins + self.after.origins))
