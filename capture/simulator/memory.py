"""A simulated process's memory: its allocations, what they hold, and the check that accesses are ordered."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass, field

from linkprobe.capture.runtime.interface import Buffer, Comparison, DeviceError
from linkprobe.capture.runtime.pattern import WORD_BYTES, WORD_MASK, Pattern
from linkprobe.capture.simulator.timeline import WorkQueue

# Each allocation has a stretch of addresses to itself, and none is used twice.
_STRETCH_BITS = 44

# A pattern and the address of its first byte. None is memory that matches nothing: never written, or spoilt.
_Holding = tuple[Pattern, int] | None


@dataclass(slots=True, eq=False)
class Allocation:
    whole: Buffer
    device: int | None
    numa_node: int | None  # of host memory
    # The work that may still be running on it: start, end, whether it writes and its queue, to its ticket.
    accesses: dict[tuple[int, int, bool, WorkQueue], int] = field(default_factory=dict)

    def access(self, buffer: Buffer, writes: bool, queue: WorkQueue | None) -> None:
        """Note that the queue's newest work touches the buffer; with no queue, that the CPU does so now.

        Real hardware would race silently. This raises, so that a missing wait cannot hide.
        """
        start, end = buffer.address, buffer.address + buffer.size
        running = False
        for (other_start, other_end, other_writes, other), ticket in self.accesses.items():
            if ticket <= other.synchronized:
                continue
            running = True
            if (
                start < other_end
                and other_start < end
                and other is not queue
                and (writes or other_writes)
                and (queue is None or ticket > queue.follows.get(other, 0))
            ):
                who = "the CPU" if queue is None else f"a stream of device {queue.device}"
                raise DeviceError(
                    f"unordered access: {who} {'writes' if writes else 'reads'} memory that a stream of "
                    f"device {other.device} may still be {'writing' if other_writes else 'reading'}"
                )
        if not running:
            self.accesses.clear()
        if queue is not None:
            self.accesses[start, end, writes, queue] = queue.ticket

    def access_again(self, buffer: Buffer, writes: bool, queue: WorkQueue) -> None:
        """As `access`, where nothing has happened since the queue's last one that could make it a race."""
        self.accesses[buffer.address, buffer.address + buffer.size, writes, queue] = queue.ticket


class Memory:
    """`used_bytes` is by device, with None for the host."""

    def __init__(self) -> None:
        self.used_bytes: Counter[int | None] = Counter()
        self._allocations: dict[int, Allocation] = {}
        self._stretches = 0

    def allocate(
        self, size: int, capacity_bytes: int, device: int | None, numa_node: int | None = None
    ) -> Buffer:
        if size <= 0:
            raise DeviceError(f"invalid argument: an allocation of {size} bytes")
        if self.used_bytes[device] + size > capacity_bytes:
            raise DeviceError("out of memory")
        self.used_bytes[device] += size
        self._stretches += 1
        buffer = Buffer(self._stretches << _STRETCH_BITS, size, device)
        self._allocations[self._stretches] = Allocation(buffer, device, numa_node)
        return buffer

    def free(self, buffer: Buffer) -> None:
        if self.find(buffer).whole != buffer:
            raise DeviceError("invalid argument: only a whole allocation can be freed")
        self.used_bytes[buffer.device] -= buffer.size
        del self._allocations[buffer.address >> _STRETCH_BITS]

    def find(self, buffer: Buffer) -> Allocation:
        address, size, device = buffer
        allocation = self._allocations.get(address >> _STRETCH_BITS)
        if allocation is None:
            raise DeviceError("invalid argument: memory that was freed, or never allocated")
        whole = allocation.whole
        if device != allocation.device or not 0 <= size <= whole.address + whole.size - address:
            raise DeviceError("invalid argument: a buffer that does not lie within its allocation")
        return allocation


class Contents:
    """Ranges of patterns, with no bytes behind them. Unlike patterns are taken to differ in every byte."""

    def __init__(self) -> None:
        # Each holding runs from its start to the next one's.
        self._starts = [0]
        self._holdings: list[_Holding] = [None]

    def fill(self, buffer: Buffer, pattern: Pattern) -> None:
        self._write(buffer.address, buffer.size, [buffer.address], [(pattern, buffer.address)])

    def spoil(self, address: int, size: int) -> None:
        self._write(address, size, [address], [None])

    def copy(self, dst: Buffer, src: Buffer) -> None:
        shift = dst.address - src.address
        starts, holdings = [], []
        for start, _, holding in self._read(src):
            starts.append(start + shift)
            holdings.append(holding and (holding[0], holding[1] + shift))
        self._write(dst.address, dst.size, starts, holdings)

    def compare(self, buffer: Buffer, pattern: Pattern) -> Comparison:
        wrong = [
            range(start - buffer.address, end - buffer.address)
            for start, end, holding in self._read(buffer)
            if _seen_from(buffer.address, holding) != pattern
        ]
        return Comparison(buffer.size, sum(map(len, wrong)), wrong[0].start if wrong else None)

    def pattern_of(self, buffer: Buffer) -> Pattern | None:
        """The pattern that the whole buffer holds, if there is one."""
        patterns = {_seen_from(buffer.address, holding) for _, _, holding in self._read(buffer)}
        return patterns.pop() if len(patterns) == 1 else None

    def checksum(self, buffer: Buffer) -> int:
        """The sum of the whole words. One that no single pattern covers counts as zero."""
        total = 0
        for start, end, holding in self._read(buffer):
            first_word = start + (buffer.address - start) % WORD_BYTES
            if pattern := _seen_from(first_word, holding):
                total += pattern.checksum(max(0, end - first_word) // WORD_BYTES)
        return total & WORD_MASK

    def _read(self, buffer: Buffer) -> list[tuple[int, int, _Holding]]:
        start, end = buffer.address, buffer.address + buffer.size
        first, last = bisect_right(self._starts, start), bisect_left(self._starts, end)
        if first >= last:
            return [(start, end, self._holdings[first - 1])] if buffer.size else []
        edges = self._starts[first:last]
        return list(zip([start, *edges], [*edges, end], self._holdings[first - 1 : last], strict=True))

    def _write(self, address: int, size: int, starts: list[int], holdings: list[_Holding]) -> None:
        if size:
            first, last = bisect_left(self._starts, address), bisect_right(self._starts, address + size)
            self._holdings[first:last] = [*holdings, self._holdings[last - 1]]
            self._starts[first:last] = [*starts, address + size]


def _seen_from(address: int, holding: _Holding) -> Pattern | None:
    """The pattern that would have the same bytes, had it been written from this address."""
    if holding is None:
        return None
    pattern, origin = holding
    return None if (address - origin) % WORD_BYTES else pattern.after(address - origin)
