"""Runs a plan: its rounds, each in a new seeded order, for as long as the budget lasts."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

from linkprobe.capture.plan.budget import Forecast
from linkprobe.capture.plan.steps import Plan, Visit
from linkprobe.capture.plan.suites import LOAD_BYTES, Machine, host_cell
from linkprobe.capture.sweep.visit import Visitor
from linkprobe.capture.sweep.watchdog import Watchdog
from linkprobe.schemas.least import MIN_ROUNDS
from linkprobe.schemas.vocabulary import Engine


class Progress:
    """How a sweep tells whoever is watching how far it has come. This one tells nobody."""

    def begin(self, doing: str, gpus: Sequence[str], rounds: int, forecast_seconds: float | None) -> None:
        """A part of the capture starts. Without a forecast, each round advances it by 1."""

    def advance(self, round_number: int, forecast_seconds: float) -> None:
        """A visit that was forecast to take so long has ended."""

    def soaking(self, gpus: Sequence[str], done_seconds: float, seconds: float, so_far: str) -> None:
        """A soak begins, or one of its rounds has ended."""

    def trouble(self, line: str) -> None:
        """A soak has met this for the first time."""


class Rounds:
    def __init__(self, plan: Plan, machine: Machine, watchdog: Watchdog, visitor: Visitor, seed: int) -> None:
        self._plan, self._machine, self._watchdog, self._visitor = plan, machine, watchdog, visitor
        self._order = random.Random(seed)
        self._forecast = Forecast(machine)
        self._round_seconds = {full: self._forecast.round_seconds(plan, full) for full in (True, False)}
        self._controls_seconds = sum(map(self._forecast.visit_seconds, plan.controls))
        self._began = watchdog.elapsed_seconds()
        self._forecast_done = 0.0
        # The full rounds whose staged controls are still to be made.
        self._owed: list[int] = []
        self.finished = 0
        self.lacks_controls = False

    def run(self, progress: Progress, end_round: Callable[[], None]) -> None:
        """Returns early only at the end of the budget."""
        plan = self._plan
        progress.begin("Measuring", self._machine.gpus, plan.rounds, self._forecast.plan_seconds(plan))
        for number in range(plan.rounds):
            full = plan.is_full(number) and self._affords_full_round(number)
            if not (full or self._round_seconds[False]):
                break
            if number and self._expected_seconds(self._round_seconds[full]) > self._free_seconds():
                break
            if not self._visit(plan.visits(full) if number else plan.first_visits(), number, progress):
                return
            if number == 0:
                self._sense()
            elif full and plan.controls:
                self._owed.append(number)
            end_round()
            self.finished += 1
        self.lacks_controls = not all(self._visit([plan.controls], number, progress) for number in self._owed)

    def _visit(self, groups: Sequence[Sequence[Visit]], number: int, progress: Progress) -> bool:
        """Each group in a new order. False if the budget ended first."""
        for visit in chain(*(self._order.sample(group, len(group)) for group in groups)):
            if self._watchdog.budget_left_seconds() <= 0:
                return False
            self._visitor.visit(visit, number, self._plan.rounds)
            seconds = self._forecast.visit_seconds(visit)
            self._forecast_done += seconds
            progress.advance(min(self.finished, self._plan.rounds - 1), seconds)
        return True

    def _sense(self) -> None:
        """After the first round, by when the clocks have ramped up. A DMA copy would leave them idle."""
        size = min(LOAD_BYTES, self._machine.host_bytes)
        for gpu in self._machine.gpus:
            if self._watchdog.budget_left_seconds() > 0:
                cell = host_cell(self._machine.nearest_host(gpu), gpu, size)
                self._visitor.sense(replace(cell, engine=Engine.KERNEL))

    def _affords_full_round(self, number: int) -> bool:
        """Where time is short, three rounds of the main tests matter more than a repeat of the others."""
        still_needed = max(0, min(MIN_ROUNDS, self._plan.rounds) - number - 1)
        seconds = self._round_seconds[True] + still_needed * self._round_seconds[False]
        return number == 0 or self._expected_seconds(seconds) <= self._free_seconds()

    def _free_seconds(self) -> float:
        owed = self._expected_seconds(len(self._owed) * self._controls_seconds)
        return self._watchdog.budget_left_seconds() - owed

    def _expected_seconds(self, forecast_seconds: float) -> float:
        """The forecast, corrected by how the sweep has gone so far."""
        spent = self._watchdog.elapsed_seconds() - self._began
        return forecast_seconds * (spent / self._forecast_done if self._forecast_done else 1)
