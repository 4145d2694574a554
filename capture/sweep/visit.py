"""Makes one visit, and decides what a failure costs: a retry, then the pair, then the GPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial

from linkprobe.capture.options import CaptureOptions
from linkprobe.capture.plan.steps import (
    Repeats,
    Visit,
    initiator_of,
    joins_gpus,
    pair_of,
    repeats_for,
    single_copy,
    touches_host,
)
from linkprobe.capture.sweep.deadlines import PROBE_BYTES, Deadlines
from linkprobe.capture.sweep.failures import Failures, Pairs
from linkprobe.capture.sweep.handle import CallFailed
from linkprobe.capture.sweep.recorder import Measurements
from linkprobe.capture.sweep.setup import Setup
from linkprobe.capture.sweep.watchdog import Watchdog
from linkprobe.capture.worker.agent import Agent
from linkprobe.capture.worker.protocol import Burst, Reply, Request, Timing, Verification
from linkprobe.schemas.tables import Cell, Check, Sample, State
from linkprobe.schemas.vocabulary import Load, Outcome, Route, is_gpu

# One expiry can be a stall of the host. After two, the path is taken to block its caller.
_EXPIRIES_TO_UNGATE = 2

# Long enough to outlast the driver's answers about link state and clocks.
_SENSING_SECONDS = 0.04
_MAX_SENSING_COPIES = 256

_ONCE = Repeats(1, 1)
# For its deadline, what a burst may still have queued when its time is up.
_BURST_TAIL = Repeats(1, 4)
_LONE_TIMINGS = 3


class Visitor:
    def __init__(
        self,
        watchdog: Watchdog,
        setup: Setup,
        into: Measurements,
        options: CaptureOptions,
        *,
        keeps_access: bool,
    ) -> None:
        self._keeps_access = keeps_access
        self._watchdog, self._setup, self._measured, self._seed = watchdog, setup, into, options.seed
        self._deadlines = Deadlines(options.copy_patience_seconds)
        self._failures = Failures()
        self._newly_broken: list[tuple[Cell, CallFailed]] = []
        self._expiries: Counter[Pairs] = Counter()
        # The GPUs that may not fill host memory, since their host links have gone wrong.
        self._distrusted: set[str] = set()
        self._noted_state: set[tuple[str, str]] = set()
        self._round, self._rounds = 0, 1
        # The pairs of the call in flight, if any.
        self.measuring: Pairs = ()

    def visit(self, visit: Visit, round_number: int, rounds: int) -> None:
        self._round, self._rounds = round_number, rounds
        last: tuple[Cell, ...] = ()
        for step in visit:
            last = self._measure(step.cells) or last
        self._end_visit(last)
        self._try_suspects()

    def sense(self, cell: Cell) -> None:
        """Read a GPU's state while it copies, since idle links and clocks drop by design."""
        while self._probed((cell,)):
            copies = int(_SENSING_SECONDS / self._deadlines.copy_seconds(cell))
            if self._attempt((cell,), Repeats(1, max(1, min(copies, _MAX_SENSING_COPIES))), sense=cell.dst):
                return

    def burst(
        self, planned: Sequence[Cell], burst: Burst, number: int, rounds: int
    ) -> Sequence[State] | None:
        """A soak's load. Returns the state that was read meanwhile, or None if nothing could be loaded.

        A failure is not tried again here: the lone copies that follow will show whose it is.
        """
        self._round, self._rounds = number, rounds
        sound = {pair_of(cell): cell for cell in self._probed(planned)}
        cells = tuple(cell for (src, dst), cell in sound.items() if joins_gpus(cell) or (dst, src) in sound)
        if not cells or self._failures.is_broken(_pairs(cells)):
            return None
        if (reply := self._attempt(cells, _BURST_TAIL, timed=True, burst=burst)) is None:
            return ()
        for cell, timing in zip(cells, reply.timings, strict=True):
            self._record_soak(cell, reply, timing, 0)
        self._end_visit(cells)
        return reply.state

    def copy_singly(self, cell: Cell) -> None:
        """A soak's lone copies."""
        timings = 0
        while timings < _LONE_TIMINGS and self._probed((cell,)):
            if reply := self._attempt((cell,), single_copy(cell), timed=True):
                self._record_soak(cell, reply, reply.timings[0], timings)
                timings += 1
        self._end_visit((cell,))
        self._try_suspects()

    def _measure(self, planned: Sequence[Cell]) -> tuple[Cell, ...]:
        """Returns the cells that were measured."""
        while cells := self._probed(planned):
            repeats = repeats_for(cells[0], max(map(self._deadlines.copy_seconds, cells)))
            reply = self._attempt(cells, repeats, timed=True)
            if reply is not None:
                began = self._watchdog.elapsed_seconds() - reply.age_seconds
                for cell, timing in zip(cells, reply.timings, strict=True):
                    self._record_samples(cell, timing.seconds, repeats, reply.gated, began)
                return cells
        return ()

    def _end_visit(self, cells: tuple[Cell, ...]) -> None:
        if not self._keeps_access and cells and joins_gpus(cells[0]) and self._watchdog.has_worker:
            try:
                self._watchdog.call(self._deadlines.allowed_seconds(cells, _ONCE), Agent.end_visit)
            except CallFailed as failure:
                self._record_failure(cells, failure)

    def _try_suspects(self) -> None:
        """A GPU that also fails with a sound partner is dropped, to spare a time-out for each pair."""
        broken, self._newly_broken = self._newly_broken, []
        for cell, failure in broken:
            for gpu in dict.fromkeys(pair_of(cell)):
                witness = self._failures.witness_against(gpu, self._setup.ordinals)
                if witness is None:
                    continue
                # A staged copy needs the GPU's memory and host link, so it stands in for tests of those.
                route = cell.route if joins_gpus(cell) else Route.STAGED
                ends = (gpu, witness) if gpu == cell.src else (witness, gpu)
                test = (Cell(ends[0], ends[1], route=route, bytes=PROBE_BYTES),)
                while self._is_sound(test[0]) and not self._attempt(test, _ONCE):
                    pass
                if self._failures.is_broken((ends,)):
                    self._setup.drop(gpu, f"its copies failed twice on each of three paths: {failure}")
                    self._failures.acquit_partners_of(gpu)
                elif self._is_sound(test[0]):
                    self._end_visit(test)
        self._newly_broken.clear()

    def _probed(self, planned: Sequence[Cell]) -> tuple[Cell, ...]:
        """The cells that can still be measured, once a small copy has shown the speed of each."""
        for cell in planned:
            while self._is_sound(cell) and (probe := self._deadlines.probe_for(cell)):
                self._attempt((probe,), _ONCE)
        cells = tuple(filter(self._is_sound, planned))
        lost_its_load = len(cells) == 1 and cells[0].load is not Load.ALONE
        return () if lost_its_load or self._failures.is_broken(_pairs(cells)) else cells

    def _is_sound(self, cell: Cell) -> bool:
        pair, gpus = pair_of(cell), self._setup.ordinals
        return all(end in gpus or not is_gpu(end) for end in pair) and not self._failures.is_broken((pair,))

    def _attempt(
        self,
        cells: tuple[Cell, ...],
        repeats: Repeats,
        *,
        timed: bool = False,
        sense: str | None = None,
        burst: Burst | None = None,
    ) -> Reply | None:
        """None if it must be made again. Unless `timed`, a first attempt that goes well leaves no check."""
        if not self._watchdog.has_worker:
            self._setup.restore()
            if not all(map(self._is_sound, cells)):
                return None
        pairs = self.measuring = _pairs(cells)
        failures = self._failures.count(pairs)
        salt = f"{self._seed} {self._round} {failures} {repeats}"
        gated = self._expiries[pairs] < _EXPIRIES_TO_UNGATE
        cpu_fills = not self._distrusted.isdisjoint(map(initiator_of, cells))
        request = Request(cells, repeats, salt, gated, (self._round, self._rounds), sense, cpu_fills, burst)
        allowed = self._deadlines.allowed_seconds(cells, repeats) + (burst.seconds if burst else 0)
        try:
            reply = self._watchdog.call(allowed, Agent.run, request)
        except CallFailed as failure:
            self.measuring = ()
            self._record_failure(cells, failure)
            return None
        self.measuring = ()
        if reply.misfilled:
            for cell, verification in reply.misfilled:
                self._record_check(cell, 1, verification)
                self._distrusted.add(cell.src)
            return None
        self._expiries[pairs] += reply.gate_expired
        for row in () if burst else reply.state:
            # Peer access may be enabled more than once; the first time is kept.
            if sense or (row.subject, row.name) not in self._noted_state:
                self._noted_state.add((row.subject, row.name))
                self._measured.state.append(row)
        if joins_gpus(cells[0]):
            self._failures.note_peer_copy(pairs[0])
        for cell, timing in zip(cells, reply.timings, strict=True):
            self._deadlines.learn(cell, timing.seconds)
            if timed or failures or timing.verification.outcome is not Outcome.OK:
                self._record_check(cell, failures + 1, timing.verification)
        return reply

    def _record_samples(
        self, cell: Cell, times: list[float], repeats: Repeats, gated: bool, began: float
    ) -> None:
        """The iterations ran back to back, after the warm-up."""
        copies = repeats.copies
        sample = partial(Sample, **vars(cell), round=self._round, copies=copies, gated=gated)
        start = began + times[0] * repeats.warm_up
        for iteration, seconds in enumerate(times):
            self._measured.samples.append(sample(iteration=iteration, start_seconds=start, seconds=seconds))
            start += seconds * copies

    def _record_soak(self, cell: Cell, reply: Reply, timing: Timing, iteration: int) -> None:
        self._measured.soak.append(
            Sample(
                **vars(cell),
                round=self._round,
                iteration=iteration,
                start_seconds=self._watchdog.elapsed_seconds() - reply.age_seconds,
                copies=timing.verification.copies or 1,
                seconds=timing.seconds[0],
                gated=reply.gated,
            )
        )

    def _record_check(self, cell: Cell, attempt: int, found: Verification) -> None:
        self._measured.checks.append(
            Check(**vars(cell), round=self._round, attempt=attempt, **found._asdict())
        )

    def _record_failure(self, cells: Sequence[Cell], failure: CallFailed) -> None:
        pairs, verification = _pairs(cells), Verification(failure.outcome, detail=str(failure))
        self._failures.note_failure(pairs)
        self._distrusted.update(map(initiator_of, filter(touches_host, cells)))
        for cell in cells:
            self._record_check(cell, self._failures.count(pairs), verification)
        if len(cells) == 1 and self._failures.is_broken(pairs):
            self._newly_broken.append((cells[0], failure))


def _pairs(cells: Sequence[Cell]) -> Pairs:
    return tuple(map(pair_of, cells))
