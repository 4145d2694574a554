"""Runs a soak: rounds of load on every link, each followed by lone copies, until its time is up."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from math import inf

from linkprobe.capture.plan.soak import SoakPlan
from linkprobe.capture.sweep.recorder import Recorder
from linkprobe.capture.sweep.rounds import Progress
from linkprobe.capture.sweep.visit import Visitor
from linkprobe.capture.sweep.watchdog import Watchdog
from linkprobe.capture.worker.protocol import Burst
from linkprobe.schemas.tables import Reading, State
from linkprobe.schemas.text import counted
from linkprobe.schemas.units import format_volume
from linkprobe.schemas.vocabulary import ERROR_COUNTERS, Fact, Load, Outcome, Phase

# What each round keeps of the state, by the phase in which the driver gives it.
_KEPT = {
    Phase.LOAD: {
        Fact.TEMPERATURE_CELSIUS,
        Fact.POWER_WATTS,
        Fact.CLOCK_MHZ,
        Fact.MEMORY_CLOCK_MHZ,
        Fact.THROTTLE_REASONS,
        Fact.PCIE_GENERATION,
        Fact.PCIE_WIDTH,
    },
    Phase.AFTER: {Fact.LINKS_UP, Fact.JOB, *ERROR_COUNTERS},
}
_TROUBLES = {
    Outcome.MISMATCH: "wrong bytes",
    Outcome.UNTOUCHED: "a copy delivered no data",
    Outcome.FAILED: "a copy failed",
    Outcome.HUNG: "a copy hung",
}


class Soak:
    def __init__(self, plan: SoakPlan, watchdog: Watchdog, visitor: Visitor, recorder: Recorder) -> None:
        self._plan, self._watchdog, self._visitor, self._recorder = plan, watchdog, visitor, recorder
        self._order = random.Random(recorder.run.seed)
        self._verified_bytes = self._errors = 0
        self._told = set(self._logged())

    def run(
        self, gpus: Sequence[str], first_round: int, progress: Progress, end_round: Callable[[], None]
    ) -> bool:
        """False if it ended early, since nothing could be loaded any more."""
        plan, clock = self._plan, self._watchdog.elapsed_seconds
        began, place, lone_seconds = clock(), 0, 0.0
        while (done := clock() - began) < plan.seconds:
            so_far = f"{format_volume(self._verified_bytes)} verified, {counted(self._errors, 'error')}"
            progress.soaking(gpus, done, plan.seconds, so_far)
            number = first_round + place
            burst = Burst(plan.load_seconds(place, lone_seconds, plan.seconds - done), plan.heat)
            state = self._visitor.burst(
                plan.loads[place % len(plan.loads)], burst, number, first_round + plan.rounds
            )
            if state is None:
                return False
            loaded_until = clock()
            self._keep(state, number)
            for cell in self._order.sample(plan.alone, len(plan.alone)):
                self._visitor.copy_singly(cell)
            self._tell(progress)
            end_round()
            # The least so far, since one round may have waited for a copy that hung.
            place, lone_seconds = place + 1, min(lone_seconds or inf, clock() - loaded_until)
        return True

    def _keep(self, state: Sequence[State], number: int) -> None:
        recorder = self._recorder
        recorder.state_after = [row for row in state if row.phase is Phase.AFTER] or recorder.state_after
        recorder.measurements.readings += [
            Reading(
                round=number,
                subject=row.subject,
                name=row.name,
                number=row.number,
                text=None if row.name == Fact.JOB else row.text,
            )
            for row in state
            if row.name in _KEPT[row.phase] and "/" not in row.subject
        ]

    def _tell(self, progress: Progress) -> None:
        checks = self._recorder.measurements.checks
        bad = [check for check in checks if check.outcome is not Outcome.OK]
        self._errors += len(bad)
        self._verified_bytes += sum((check.bytes or 0) * (check.copies or 0) for check in checks)
        # A failure under load is recorded against every copy, and says nothing of any one.
        lines = [
            f"{check.src} to {check.dst}: {_TROUBLES[check.outcome]}"
            if check.copies or check.load is not Load.SOAK
            else f"under load, {_TROUBLES[check.outcome]}"
            for check in bad
        ]
        for line in [*lines, *self._logged()]:
            if line not in self._told:
                self._told.add(line)
                progress.trouble(line)

    def _logged(self) -> list[str]:
        return [
            f"the kernel logged {event.kind} {event.code} for {event.bus_address or 'a device'}"
            for event in self._recorder.events
        ]
