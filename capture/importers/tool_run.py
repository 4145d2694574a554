"""What one run of one tool says, in that tool's numbering. Each format fills these in; `merge` joins them."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from linkprobe.capture.importers.document import Cursor, Document
from linkprobe.capture.importers.matrix import (
    NOT_AVAILABLE,
    Absent,
    Damaged,
    Layout,
    Matrix,
    MatrixReader,
    Row,
)
from linkprobe.schemas.state import Readings, state_rows
from linkprobe.schemas.tables import Cell, Check, Event, GroupCall, Port, State
from linkprobe.schemas.text import printable
from linkprobe.schemas.vocabulary import (
    Engine,
    Initiator,
    Operation,
    Outcome,
    Phase,
    Vendor,
    gpu_id,
    is_gpu,
)

# Stands for the NUMA node nearest to the GPU at the other end, which only a topology can number.
NEAREST_HOST = "host"

# Far outside any rate in GB/s and any latency in ns or us, and inside what a capture may hold.
_VALUE_RANGE = (1e-6, 1e9)


class Listing(Enum):
    """Which GPUs an output of machine state describes. They need not be those of a matrix."""

    ALL = auto()  # every one that the driver has
    SOME = auto()
    BUS = auto()  # those on the PCI bus, whether or not a driver has them
    RANKS = auto()  # those that took part in a collective


def kind(**columns: Any) -> Cell:
    """A cell without its endpoints: the kind of figure that a matrix holds."""
    return Cell("", "", **columns)


def gpu_numbered(number: str) -> str:
    return gpu_id(int(number))


def gpu_initiates(src: str) -> Initiator:
    """A GPU pushes to wherever it copies, and pulls from the host."""
    return Initiator.SRC if is_gpu(src) else Initiator.DST


class PrintedValue(NamedTuple):
    kind: Cell
    src: str
    dst: str
    # GB/s of payload in one direction, or seconds for a latency.
    value: float
    joint: bool
    line: int


@dataclass
class ToolRun:
    document: Document
    tool: str
    # None for a tool that runs on both vendors' GPUs.
    vendor: Vendor | None
    version: str | None = None
    # Columns of `Run`.
    run_columns: dict[str, str] = field(default_factory=dict)
    # Columns of `Device`, for the GPUs that the output describes; and `bus`, where that is all of an address.
    gpus: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Each set of GPUs that a whole matrix lists, with the line of the first to do so.
    rosters: dict[frozenset[str], int] = field(default_factory=dict)
    # Source, destination, a column of `Link` and its value.
    link_facts: list[tuple[str, str, str, Any]] = field(default_factory=list)
    # Pairs that are taken to use PCIe, unless some output prints their link type.
    through_host: list[tuple[str, str]] = field(default_factory=list)
    values: list[PrintedValue] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    calls: list[GroupCall] = field(default_factory=list)
    # A subject that is a GPU, a link of one or a pair is in the tool's numbering.
    state: list[State] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    ports: list[Port] = field(default_factory=list)
    # Assumptions, and tests that linkprobe does not import.
    notes: list[str] = field(default_factory=list)
    # What should have been read and could not be. It makes the capture partial.
    damage: list[str] = field(default_factory=list)
    # The error that ended the run.
    failure: str | None = None
    # Set where the tool found wrong bytes and did not say between which devices.
    wrong_copy: str | None = None
    # Set where the tool could not reach the driver at all.
    driver_error: str | None = None
    # Set where lines other than a matrix make it worth importing.
    describes_topology: bool = False
    # How its GPUs are matched with another tool's.
    listing: Listing | None = None
    numbers_in_bus_order: bool = False
    prints_pci_domain: bool = True
    # The capture's name for each of its GPUs, once they are matched.
    names: dict[str, str] = field(default_factory=dict, init=False)
    # The lines of the last matrix that was tried.
    _lines_read: range = field(default=range(0), init=False)

    @property
    def has_content(self) -> bool:
        facts = self.rosters or self.link_facts or self.checks or self.state or self.ports
        describes = self.gpus and (self.describes_topology or self.listing or self.stopped)
        return bool(facts or describes or "runtime_error" in self.run_columns)

    @property
    def names_gpus(self) -> bool:
        return bool(self.gpus or self.rosters or self.link_facts or self.checks)

    @property
    def stopped(self) -> str | None:
        return self.wrong_copy or self.failure

    @property
    def title(self) -> str:
        return f"{self.document.name} ({self.tool})"

    def place(self, line: int) -> str:
        return f"{self.document.name}:{line}"

    def describe(self, gpu: str, **columns: Any) -> None:
        known = {name: value for name, value in columns.items() if value not in (None, "")}
        self.gpus.setdefault(gpu, {}).update(
            {name: printable(value) if type(value) is str else value for name, value in known.items()}
        )

    def record(self, subject: str, readings: Readings) -> None:
        self.state += state_rows(subject, Phase.BEFORE, readings)

    def list_gpus(self, endpoints: Iterable[str], line: int) -> None:
        self.rosters.setdefault(frozenset(filter(is_gpu, endpoints)), line)

    def pairs(self, matrix: Matrix, endpoint_of: Callable[[str], str]) -> list[tuple[str, str, str, Row]]:
        """Lists a square matrix's GPUs, and gives each cell's two endpoints, text and row."""
        ends = {label: endpoint_of(label) for label in matrix.columns}
        self.list_gpus(ends.values(), matrix.line)
        return [(ends[row.label], ends[column], text, row) for row, column, text in matrix.cells()]

    def link(self, src: str, dst: str, **columns: Any) -> None:
        if src != dst:
            self.link_facts += [(src, dst, *fact) for fact in columns.items() if fact[1] is not None]

    def add(
        self, kind: Cell, src: str, dst: str, text: str, line: int, divisor: float = 1, joint: bool = False
    ) -> None:
        """Keep a printed figure. `divisor` brings it to the unit and the counting of `PrintedValue.value`."""
        value = parse_value(text)
        if value is not None:
            self.values.append(PrintedValue(kind, src, dst, value / divisor, joint, line))
        elif text != NOT_AVAILABLE:
            problem = f"{text} for {src} to {dst} is not a valid measurement"
            if src == dst or kind.operation is Operation.LATENCY or kind.engine is Engine.CPU:
                self.leave_out(line, problem)
            else:
                self.notes.append(f"{self.place(line)}: {problem}, and counts as a failed copy.")
                cell = replace(kind, src=src, dst=dst)
                detail = f"{self.tool} printed {text} as its rate ({self.place(line)})"
                self.checks.append(Check(**vars(cell), outcome=Outcome.FAILED, detail=detail))

    def leave_out(self, line: int, reason: str) -> None:
        """For what is whole, and of no use."""
        self.notes.append(f"{self.place(line)}: {reason}, and is left out.")

    def report(self, line: int, problem: str) -> None:
        self.damage.append(f"{self.place(line)}: {problem}.")

    def fail(self, line: int, message: str) -> None:
        self.failure = (
            self.failure or f"{self.tool} stopped at {self.place(line)}: {printable(message[:200])}"
        )

    def matrix_under(self, title: re.Match[str], layout: Layout, *, one_row: bool = False) -> Matrix | None:
        """The matrix after a title that ends its line. If it is not whole, that is reported."""
        return self._matrix(title, title.end(), f'the matrix "{title[0][:90]}"', layout, one_row)

    def matrix_at(self, header: re.Match[str], layout: Layout) -> Matrix | None:
        """Likewise the matrix that begins with this header."""
        return self._matrix(header, header.start(), f"{self.tool}'s matrix", layout, False)

    def check_titled(self, header: re.Match[str]) -> None:
        """Report a header that no title led to."""
        line = self.document.line_at(header.start())
        if line not in self._lines_read:
            self.report(line, f"a matrix of {self.tool} lacks the title that says what it holds")

    def _matrix(
        self, landmark: re.Match[str], offset: int, name: str, layout: Layout, one_row: bool
    ) -> Matrix | None:
        line = self.document.line_at(landmark.start())
        lead = self.document.lead(landmark.start())
        cursor = Cursor(self.document, offset, lead)
        first = cursor.line.number if cursor.line else line
        try:
            return MatrixReader(cursor, layout, line).read(one_row)
        except Damaged as damage:
            # A title in the middle of a line, with nothing under it, is only prose about one.
            if not (lead and isinstance(damage, Absent)):
                self.report(damage.line, f"{name} {damage}, and is left out")
            return None
        finally:
            self._lines_read = range(
                first, max(first + 1, cursor.line.number if cursor.line else sys.maxsize)
            )


def parse_value(text: str) -> float | None:
    """The number in a cell, or None for N/A, zero and whatever else no measurement gives."""
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return None
    return value if _VALUE_RANGE[0] <= value <= _VALUE_RANGE[1] else None
