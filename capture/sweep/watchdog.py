"""Keeps the time, and replaces the worker after it fails or hangs."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from linkprobe.capture.options import CaptureOptions
from linkprobe.capture.runtime.interface import Backend
from linkprobe.capture.sweep.handle import CallFailed, ProcessHandle, StartWorker
from linkprobe.capture.worker.agent import Agent
from linkprobe.schemas.vocabulary import Origin, Outcome

P = ParamSpec("P")
R = TypeVar("R")
Call = Callable[Concatenate[Agent, P], R]

# Without persistence mode, a driver takes seconds to bring up each GPU; so can imports over NFS.
SETUP_PATIENCE_FACTOR = 12

# Kept back from a budget for writing, analysis and exit, and for ending each context.
_WIND_DOWN_SECONDS = 0.9
_WIND_DOWN_SECONDS_PER_GPU = 0.2


class OutOfTime(Exception):
    """--timeout or --budget ran out during a call."""


class Watchdog:
    def __init__(
        self,
        backend: Backend,
        options: CaptureOptions,
        start_worker: StartWorker = ProcessHandle,
        started: float | None = None,
    ) -> None:
        self._backend, self._options, self._start_worker = backend, options, start_worker
        self._started = time.monotonic() if started is None else started
        self._worker: ProcessHandle | None = None
        self.virtual = backend.origin is Origin.SIMULATED
        self._earlier_workers_seconds = 0.0
        self.open_gpus = 0
        # The part of --budget that later work needs.
        self.kept_back_seconds = 0.0
        # What to do while the next call runs, rather than keep the worker waiting.
        self.meanwhile: list[Callable[[], object]] = []

    @property
    def has_worker(self) -> bool:
        return self._worker is not None

    def new_worker(self) -> ProcessHandle:
        return self._start_worker(self._backend)

    def count_virtual(self, seconds: float) -> None:
        """Time on the simulator's clock that the present worker's does not show."""
        self._earlier_workers_seconds += seconds

    def elapsed_seconds(self) -> float:
        """On the simulator's clock, if that is what runs."""
        if not self.virtual:
            return time.monotonic() - self._started
        return self._earlier_workers_seconds + ((self._worker and self._worker.now) or 0.0)

    def budget_left_seconds(self) -> float:
        """What is left of --budget for measuring; infinite without one."""
        if self._options.budget_seconds is None:
            return float("inf")
        wind_down = _WIND_DOWN_SECONDS + _WIND_DOWN_SECONDS_PER_GPU * self.open_gpus
        return self._options.budget_seconds - wind_down - self.kept_back_seconds - self.elapsed_seconds()

    def call(self, deadline_seconds: float, method: Call[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Raises CallFailed, after which the next call finds a new worker with nothing set up."""
        assert not kwargs
        left, reason = self.real_time_left()
        if left <= 0:
            raise OutOfTime(reason)
        if self._worker is None:
            self._worker = self.new_worker()
        self._worker.ask(method.__name__, args)
        if self.meanwhile:
            while self.meanwhile:
                self.meanwhile.pop()()
            left, reason = self.real_time_left()
        try:
            answer: Any = self._worker.answer(min(deadline_seconds, left))
        except CallFailed as failure:
            hung = failure.outcome is Outcome.HUNG
            if hung and left < deadline_seconds:
                raise OutOfTime(reason) from None
            self.count_virtual(deadline_seconds if hung else 0)
            self.stop(patient=not hung)
            raise
        return cast(R, answer)

    def set_up(self, method: Call[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """A call that may have to wait for the driver to start, or for memory."""
        seconds = SETUP_PATIENCE_FACTOR * self._options.patience_seconds
        return self.call(seconds, method, *args, **kwargs)

    def insist(self, method: Callable[[Agent], R]) -> R:
        """A set-up call that depends on no earlier one, tried again in a new worker if it fails."""
        try:
            return self.set_up(method)
        except CallFailed:
            return self.set_up(method)

    def stop(self, patient: bool = True) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            self.count_virtual(worker.now or 0.0)
            # Whatever an impatient stop leaves behind, the driver frees when the process ends.
            left = self.real_time_left()[0] + _WIND_DOWN_SECONDS_PER_GPU * self.open_gpus
            worker.stop(min(self._options.patience_seconds, left) if patient else 0)

    def real_time_left(self) -> tuple[float, str]:
        options = self._options
        timeout_left = options.limit_seconds - (time.monotonic() - self._started)
        if not self.virtual and options.budget_seconds:
            # The sweep stops by itself at the end of its budget. This is for a call that overruns it.
            budget_left = self.budget_left_seconds() + self.kept_back_seconds + _WIND_DOWN_SECONDS / 4
            if budget_left < timeout_left:
                return budget_left, f"--budget {options.budget_seconds:g}s ran out"
        return timeout_left, f"--timeout {options.limit_seconds:g}s ran out"
