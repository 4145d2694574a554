"""Shows progress on standard error: a line beforehand, and on a terminal a bar with the time left."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from linkprobe.capture.sweep.rounds import Progress
from linkprobe.schemas.text import counted, printable
from linkprobe.schemas.units import format_duration
from linkprobe.schemas.vocabulary import Origin

if TYPE_CHECKING:
    import rich.progress


# Where there is no terminal, a soak prints a line this often, or each tenth of its length if that is sooner.
_LINE_SECONDS = 600


class ProgressBar(Progress):
    def __init__(self, origin: Origin) -> None:
        self._simulated = origin is Origin.SIMULATED
        self._clock = " on the simulator's clock" if self._simulated else ""
        self._bar: rich.progress.Progress | None = None
        self._soak_lines = 0

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def begin(self, doing: str, gpus: Sequence[str], rounds: int, forecast_seconds: float | None) -> None:
        line = f"{doing} {self._name(gpus)} in {counted(rounds, 'round')}"
        if forecast_seconds is not None:
            line += f", which should take about {max(forecast_seconds, 1):.0f} s{self._clock}"
        self._rounds = rounds
        self._start(line, f"round 1 of {rounds}", forecast_seconds or rounds, with_time_left=True)

    def advance(self, round_number: int, forecast_seconds: float) -> None:
        if self._bar:
            description = f"round {round_number + 1} of {self._rounds}"
            self._bar.update(self._task, advance=forecast_seconds, description=description)

    def soaking(self, gpus: Sequence[str], done_seconds: float, seconds: float, so_far: str) -> None:
        status = f"{format_duration(seconds - done_seconds)} left; {so_far}"
        if not self._soak_lines:
            line = f"Soaking {self._name(gpus)} for {format_duration(seconds)}{self._clock}"
            self._start(line, status, seconds, with_time_left=False)
            self._soak_lines = 1
        elif self._bar:
            self._bar.update(self._task, completed=done_seconds, description=status)
        elif done_seconds >= self._soak_lines * min(_LINE_SECONDS, seconds / 10):
            print(f"{status}.", file=sys.stderr)
            self._soak_lines += 1

    def trouble(self, line: str) -> None:
        print(printable(f"Trouble: {line}."), file=sys.stderr)

    def _name(self, gpus: Sequence[str]) -> str:
        return counted(len(gpus), "simulated GPU" if self._simulated else "GPU")

    def _start(self, line: str, description: str, total: float, *, with_time_left: bool) -> None:
        self.close()
        print(f"{line}.", file=sys.stderr)
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            left = progress.TimeRemainingColumn(compact=True), progress.TextColumn("left")
            self._bar = progress.Progress(
                progress.TextColumn("{task.description}"),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                *(left if with_time_left else ()),
                console=Console(stderr=True),
                transient=True,
                refresh_per_second=4,
            )
            self._task = self._bar.add_task(description, total=total)
            self._bar.start()
