"""Keeps streams busy on real GPUs: each gets a new batch of work whenever one of its last few has ended."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Protocol

from linkprobe.capture.runtime.interface import Event, Lane, Runtime, Stream

_BATCHES_AHEAD = 3
_COPIES_IN_A_BATCH = 2
_PAUSE_SECONDS = 1e-4
# The share of the time after which `meanwhile` starts, so that it has ended when the time has.
_MEANWHILE_FROM = 0.9


class FedRuntime(Runtime, Protocol):
    def is_pending(self, event: Event) -> bool:
        """Whether its latest recording is still to happen. It never waits."""

    def heat(self, stream: Stream) -> None:
        """Queue a few milliseconds of arithmetic on every multiprocessor."""


def keep_busy(
    runtime: FedRuntime,
    lanes: Sequence[Lane],
    heated: Sequence[Stream],
    seconds: float,
    meanwhile: Callable[[], None],
) -> list[int]:
    with ExitStack() as held:
        feeds = [_Feed(runtime, held, lane.stream, partial(_copy_batch, runtime, lane)) for lane in lanes]
        feeds += [_Feed(runtime, held, stream, partial(_heat_batch, runtime, stream)) for stream in heated]

        def feed_while(going: Callable[[], bool]) -> None:
            while going():
                if not sum(feed.top_up() for feed in feeds):
                    time.sleep(_PAUSE_SECONDS)

        start = runtime.now()
        feed_while(lambda: runtime.now() < start + _MEANWHILE_FROM * seconds)
        other = held.enter_context(ThreadPoolExecutor(1)).submit(meanwhile)
        feed_while(lambda: runtime.now() < start + seconds or not other.done())
        other.result()
    return [feed.batches * _COPIES_IN_A_BATCH for feed in feeds[: len(lanes)]]


class _Feed:
    def __init__(self, runtime: FedRuntime, held: ExitStack, stream: Stream, queue: Callable[[int], None]):
        self._runtime, self._stream, self._queue = runtime, stream, queue
        self._ends = [runtime.create_event(stream.device) for _ in range(_BATCHES_AHEAD)]
        for event in self._ends:
            held.callback(runtime.destroy_event, event)
        self.batches = 0

    def top_up(self) -> bool:
        """Whether there was room for another batch."""
        end = self._ends[self.batches % _BATCHES_AHEAD]
        if self.batches >= _BATCHES_AHEAD and self._runtime.is_pending(end):
            return False
        self._queue(self.batches)
        self._runtime.record(end, self._stream)
        self.batches += 1
        return True


def _heat_batch(runtime: FedRuntime, stream: Stream, batch: int) -> None:
    runtime.heat(stream)


def _copy_batch(runtime: Runtime, lane: Lane, batch: int) -> None:
    for number in range(batch * _COPIES_IN_A_BATCH, (batch + 1) * _COPIES_IN_A_BATCH):
        queue_copy(runtime, lane, number)


def queue_copy(runtime: Runtime, lane: Lane, number: int) -> None:
    """A lane's copy of that number, and its comparison."""
    turn, slot = divmod(number, len(lane.targets))
    source, target, stream = lane.sources[turn % 2], lane.targets[slot], lane.stream
    if lane.relay:
        lane.relay.copy(runtime, target, source, stream, number)
    else:
        runtime.copy(target, source, stream)
    runtime.compare(target, lane.pattern.poison() if turn % 2 else lane.pattern, stream)
