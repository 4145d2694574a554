"""The kinds of timed device work. Each readies its buffers, queues its work, and proves that it was done."""

from __future__ import annotations

from abc import ABC, abstractmethod

from linkprobe.capture.plan.steps import ALIGNMENT_BYTES, initiator_of, touches_host
from linkprobe.capture.runtime.interface import Buffer, Comparison, Relay, Stream
from linkprobe.capture.runtime.pattern import WORD_BYTES, Pattern
from linkprobe.capture.worker.protocol import Verification
from linkprobe.capture.worker.resources import Resources
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.vocabulary import Engine, Operation, Outcome, Route

# The last chunk's second leg overlaps nothing, so the pipeline runs at 8/9 of the slower leg at best.
_STAGED_CHUNKS = 8

# A pointer chase reads single words from a table this large, so that it seldom meets a line twice.
_CHASE_TABLE_BYTES = 2 * 2**20


def judged(comparison: Comparison, size: int, passes: int = 1) -> Verification:
    if comparison.checked_bytes != size * passes:
        detail = f"the check read {comparison.checked_bytes} bytes of {size * passes}"
        return Verification(Outcome.MISMATCH, detail=detail)
    if not comparison.wrong_bytes:
        return Verification(Outcome.OK)
    # Every byte of the poison differs from the pattern. Unrelated bytes would match one time in 256.
    outcome = Outcome.UNTOUCHED if comparison.wrong_bytes == size * passes else Outcome.MISMATCH
    return Verification(outcome, comparison.first_offset, -(-comparison.wrong_bytes // passes))


class Transfer(ABC):
    """One cell in one step."""

    def __init__(self, resources: Resources, cell: Cell, pattern: Pattern) -> None:
        self.resources, self.runtime, self.cell, self.pattern = resources, resources.runtime, cell, pattern
        self.size = cell.bytes or 0
        self.gpu = initiator_of(cell)
        self.stream: Stream = resources.stream(self.gpu)
        self.done = 0
        # Set by `verify` where the fault is not the transfer's, but that of the GPU's filling its source.
        self.misfill: tuple[Cell, Verification] | None = None

    @abstractmethod
    def prepare(self, cpu_fills: bool) -> None: ...

    @abstractmethod
    def work(self, count: int, size: int) -> None:
        """Only copies between two ends are ever asked for less than their whole size."""

    @abstractmethod
    def verify(self) -> Verification: ...

    def queue(self, amount: float) -> None:
        """That many copies, passes or hops, or else that fraction of one copy."""
        count = max(1, int(amount))
        self.work(count, round(self.size * min(amount, 1)))
        self.done += count

    def _filled(self, buffer: Buffer, endpoint: str, pattern: Pattern) -> Buffer:
        if buffer.device is None:
            self.runtime.host_fill(buffer, pattern)
        else:
            self.runtime.fill(buffer, pattern, self.resources.stream(endpoint, 0))
        return buffer

    def _source(self, size: int) -> Buffer:
        return self._filled(self.resources.source(self.cell.src, size), self.cell.src, self.pattern)

    def _landed(self, target: Buffer) -> Verification:
        """Read where the bytes landed, and not back over the link under test."""
        if target.device is None:
            return judged(self.runtime.host_compare(target, self.pattern), self.size)
        stream = self.resources.stream(self.cell.dst, 0)
        self.runtime.compare(target, self.pattern, stream)
        return judged(self.runtime.take_comparison(stream), self.size)


class Copy(Transfer):
    def prepare(self, cpu_fills: bool) -> None:
        cell, resources = self.cell, self.resources
        self.source, self.target = (
            resources.source(cell.src, self.size),
            resources.target(cell.dst, self.size),
        )
        ends = [(self.source, cell.src, self.pattern), (self.target, cell.dst, self.pattern.poison())]
        self._gpu_filled_source = self.source.device is None and not cpu_fills
        if touches_host(cell) and not cpu_fills:
            (host, _, pattern), own = ends if self.source.device is None else ends[::-1]
            # By DMA, through the GPU's own end. What a kernel writes stays in the CPU's last cache.
            self.runtime.copy(host, self._filled(*own[:2], pattern), resources.stream(self.gpu, 0))
            ends = [own]
        for end in ends:
            self._filled(*end)

    def work(self, count: int, size: int) -> None:
        copy = self.runtime.kernel_copy if self.cell.engine is Engine.KERNEL else self.runtime.copy
        copy(self.target.part(0, size), self.source.part(0, size), self.stream, count)

    def verify(self) -> Verification:
        verification = self._landed(self.target)
        if verification.outcome is not Outcome.OK and self._gpu_filled_source:
            # The bytes crossed the link both ways. The CPU tells on which way they went wrong.
            filled = self._landed(self.source)
            if filled.outcome is not Outcome.OK:
                self.misfill = Cell(self.gpu, self.cell.src, bytes=self.size), filled
        return verification


class PipelinedCopy(Copy):
    """The staged control where the runtime will not stage: chunks pass through two slots of pinned memory."""

    def __init__(self, resources: Resources, cell: Cell, pattern: Pattern, host: str) -> None:
        super().__init__(resources, cell, pattern)
        pinned = resources.whole_host(host)
        pages = min(-(-self.size // _STAGED_CHUNKS // ALIGNMENT_BYTES), pinned.size // 2 // ALIGNMENT_BYTES)
        self._chunk_bytes = pages * ALIGNMENT_BYTES
        slots = [pinned.part(slot * self._chunk_bytes, self._chunk_bytes) for slot in range(2)]
        self._inbound = resources.stream(cell.dst)
        self._relay = Relay(slots, self.stream, resources.events(cell.src, 2), resources.events(cell.dst, 2))

    def work(self, count: int, size: int) -> None:
        for _ in range(count):
            for number, offset in enumerate(range(0, size, self._chunk_bytes)):
                chunk = offset, min(self._chunk_bytes, size - offset)
                target, source = self.target.part(*chunk), self.source.part(*chunk)
                self._relay.copy(self.runtime, target, source, self._inbound, number)
            # The timing events are on the outbound stream, so it waits for the last byte to land.
            self.runtime.wait(self.stream, self._relay.drained[number % 2])


class Write(Transfer):
    def prepare(self, cpu_fills: bool) -> None:
        target = self.resources.target(self.cell.dst, self.size)
        self.target = self._filled(target, self.cell.dst, self.pattern.poison())

    def work(self, count: int, size: int) -> None:
        self.runtime.fill(self.target, self.pattern, self.stream, count)

    def verify(self) -> Verification:
        return self._landed(self.target)


class Read(Transfer):
    def prepare(self, cpu_fills: bool) -> None:
        self.source = self._source(self.size)

    def work(self, count: int, size: int) -> None:
        self.runtime.compare(self.source, self.pattern, self.stream, count)

    def verify(self) -> Verification:
        return judged(self.runtime.take_comparison(self.stream), self.size, self.done)


class Chase(Transfer):
    def prepare(self, cpu_fills: bool) -> None:
        self.table = self._source(_CHASE_TABLE_BYTES)

    def work(self, count: int, size: int) -> None:
        self.runtime.chase(self.table, count, self.stream)

    def verify(self) -> Verification:
        found = self.runtime.take_chase_slot(self.stream)
        expected = self.pattern.chase_end(_CHASE_TABLE_BYTES // WORD_BYTES, self.done)
        if found == expected:
            return Verification(Outcome.OK)
        return Verification(Outcome.MISMATCH, detail=f"the pointer chase ended at {found}, not {expected}")


def make_transfer(resources: Resources, cell: Cell, pattern: Pattern, staging_host: str | None) -> Transfer:
    """`staging_host` is given where the runtime will not stage a copy by itself."""
    if cell.route is Route.STAGED and staging_host:
        return PipelinedCopy(resources, cell, pattern, staging_host)
    if cell.operation is Operation.LATENCY and cell.engine is Engine.KERNEL:
        return Chase(resources, cell, pattern)
    kinds: dict[Operation, type[Transfer]] = {Operation.READ: Read, Operation.WRITE: Write}
    return kinds.get(cell.operation, Copy)(resources, cell, pattern)
