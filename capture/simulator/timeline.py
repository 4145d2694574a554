"""The virtual clock, and when queued work runs on it.

Work is only listed as it is queued, and is played when the host waits for it. By then it is known which
streams have copies pending together, and those share the parts on their ways for as long as they run.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from math import inf

from linkprobe.capture.simulator.costs import CALL_SECONDS, EVENT_SECONDS, SYNCHRONIZE_SECONDS
from linkprobe.capture.simulator.faults import FaultKind
from linkprobe.capture.simulator.noise import Spread
from linkprobe.capture.simulator.rates import Way
from linkprobe.capture.simulator.sharing import stretches_of

_RUN, _RECORD, _WAIT, _SPIN = range(4)


@dataclass(slots=True, eq=False)
class Pace:
    """The time for one piece of work of one size, with the noise that lasts the whole run."""

    way: Way
    spread: Spread
    latency_seconds: float
    moving_seconds: float  # the part that other copies can stretch
    beside_job: bool
    blocks: bool = False  # whether the call returns only when the copy is done
    mishap: FaultKind | None = None
    flaky_share: float = 0  # of the rounds
    corrupt_share: float = 0  # of the copies


@dataclass(slots=True, eq=False)
class WorkQueue:
    """What lies behind a stream. Tickets number its work, so that one comparison gives the order."""

    device: int
    ticket: int = 0  # of the newest work
    synchronized: int = 0  # the newest ticket that the host has waited for
    # The newest ticket of each other queue that this one has waited for. Replaced, never changed.
    follows: dict[WorkQueue, int] = field(default_factory=dict)
    held: bool = False  # whether new work queues behind the closed gate
    free_at_seconds: float = 0.0  # when the work that has been played ends
    iteration_factor: float | None = None  # the noise of the interval since its last event


@dataclass(slots=True, eq=False)
class Mark:
    """One recording of an event."""

    queue: WorkQueue
    ticket: int
    follows: dict[WorkQueue, int]
    gate: int | None  # the closing of the gate that it is behind
    at_seconds: float = 0.0


# The kind, the queue, when the host queued it, and then what that kind needs: for _RUN the pace, how many
# times and the noise; for _RECORD and _WAIT the mark; for _SPIN the closing of the gate and the limit.
_Step = tuple[int, WorkQueue, float, Pace | None, int, float, Mark | None]


class Timeline:
    def __init__(self) -> None:
        self.now_seconds = 0.0
        self.gate_expired = False
        # Both are in the order of queueing. A held step may wait for a ready one, but never the reverse.
        self._ready: list[_Step] = []
        self._held: list[_Step] = []
        self._opened_at_seconds: list[float] = []  # for each closing of the gate that is over
        self.stretches_of = cache(stretches_of)

    def run(self, queue: WorkQueue, pace: Pace, times: int, factor: float, calls: int) -> None:
        """Queue work, `factor` times as long as its pace says. The host takes `calls` calls to do so."""
        steps = self._held if queue.held else self._ready
        if calls > 1:  # the last call's work is listed apart: it cannot start before the host gets to it
            steps.append((_RUN, queue, self.now_seconds + CALL_SECONDS, pace, times - 1, factor, None))
            times = 1
        self.now_seconds += calls * CALL_SECONDS
        steps.append((_RUN, queue, self.now_seconds, pace, times, factor, None))

    def occupy(self, queues: list[WorkQueue], seconds: float) -> None:
        """The host feeds the queues for that long."""
        self._play()
        self.now_seconds += seconds
        for queue in queues:
            queue.free_at_seconds = max(queue.free_at_seconds, self.now_seconds)

    def record(self, queue: WorkQueue) -> Mark:
        queue.ticket += 1
        queue.iteration_factor = None
        mark = Mark(queue, queue.ticket, queue.follows, len(self._opened_at_seconds) if queue.held else None)
        self._call(_RECORD, queue, mark=mark)
        return mark

    def wait(self, queue: WorkQueue, mark: Mark) -> None:
        queue.ticket += 1
        follows = dict(queue.follows)
        for other, ticket in (*mark.follows.items(), (mark.queue, mark.ticket)):
            if ticket > follows.get(other, other.synchronized):
                follows[other] = ticket
        queue.follows = follows
        if mark.gate == len(self._opened_at_seconds):
            queue.held = True
        self._call(_WAIT, queue, mark=mark)

    def close_gate(self, queue: WorkQueue, limit_seconds: float) -> None:
        queue.ticket += 1
        queue.held = True
        self._call(_SPIN, queue, len(self._opened_at_seconds), limit_seconds)

    def open_gate(self) -> None:
        self._release(self.now_seconds)

    def finish(self, queues: list[WorkQueue]) -> bool:
        """Move the clock to the end of the queues' work. False if that never comes."""
        for queue in queues:
            if queue.held:  # the host is waiting, so nobody will open the gate
                self._release(inf)
        if self._ready:
            self._play()
        for queue in queues:
            if queue.free_at_seconds == inf:
                return False
            self.now_seconds = max(self.now_seconds, queue.free_at_seconds)
            queue.synchronized = queue.ticket
            for other, ticket in queue.follows.items():
                other.synchronized = max(other.synchronized, ticket)
            queue.follows = {}
        self.now_seconds += SYNCHRONIZE_SECONDS
        return True

    def _call(
        self, kind: int, queue: WorkQueue, gate: int = 0, limit: float = 0, mark: Mark | None = None
    ) -> None:
        self.now_seconds += CALL_SECONDS
        steps = self._held if queue.held else self._ready
        steps.append((kind, queue, self.now_seconds, None, gate, limit, mark))

    def _release(self, at_seconds: float) -> None:
        self._opened_at_seconds.append(at_seconds)
        for _, queue, *_ in self._held:
            queue.held = False
        self._ready += self._held
        self._held.clear()

    def _play(self) -> None:
        stretches = self._stretches()
        for kind, queue, queued_at, pace, number, amount, mark in self._ready:
            start = max(queue.free_at_seconds, queued_at)
            if pace is not None:
                moving = pace.moving_seconds * stretches.get(pace.way, 1)
                queue.free_at_seconds = start + number * amount * (pace.latency_seconds + moving)
            elif mark is None:
                opened_at = self._opened_at_seconds[number]
                self.gate_expired |= opened_at > start + amount
                queue.free_at_seconds = max(start, min(opened_at, start + amount))
            elif kind == _RECORD:
                queue.free_at_seconds = mark.at_seconds = start + EVENT_SECONDS
            else:
                queue.free_at_seconds = max(start, mark.at_seconds)
        self._ready.clear()

    def _stretches(self) -> dict[Way, float]:
        """How much longer each way takes beside the others. A queue's flow is the last copy that it has."""
        flows = {step[1]: pace.way for step in self._ready if (pace := step[3]) and pace.way.parts}
        return self.stretches_of(tuple(flows.values())) if len(flows) > 1 else {}
