"""A soak's timings, readings and errors, lined up by round."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.parts import Pair
from linkprobe.analyze.model.wording import time_of_day
from linkprobe.analyze.stats.estimate import Floats, group_by_cell
from linkprobe.schemas.failures import WRONG_DATA
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.text import counted
from linkprobe.schemas.units import format_duration
from linkprobe.schemas.vocabulary import ERROR_COUNTERS, Fact, Load, Outcome, Phase

Flags = NDArray[np.bool_]

# These rounds are short, so they show a link before it has warmed up.
_COOL_ROUNDS = 3
# The capture before the soak times copies in batches, and at other sizes, so its rates get an allowance.
_SINGLE_COPY_SECONDS, _EARLIER_SHARE = 10e-6, 0.85
# Less than this between two temperatures may be the sensor's own wander.
_LEAST_RISE_CELSIUS = 3
_FEWEST_TO_RELATE = 3
# The share of the good rounds that may be as hot as a bad one, since a fault need not strike at once.
_HOT_AND_GOOD = 0.05


class Warm(NamedTuple):
    gpu: str
    above_celsius: float


class Soak:
    """Each array has a value for every round, which is NaN where that round has none."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._capture = machine, machine.capture
        timings = self._capture.soak
        self.heat = self._capture.run.settings.get("heat") == "true"
        self.numbers, places = np.unique(timings["round"].to_numpy(), return_inverse=True)
        starts, seconds = timings["start_seconds"].to_numpy(), timings["seconds"].to_numpy()
        spans = seconds * timings["copies"].to_numpy()
        # From the start of the capture.
        self.start_seconds = np.full(len(self.numbers), np.inf)
        np.minimum.at(self.start_seconds, places, starts)
        self.seconds = float(np.nanmax(starts + spans) - starts.min())

        cells, rows = group_by_cell(timings)
        fastest = np.full((len(cells), len(self.numbers)), np.nan)
        np.fmin.at(fastest, (rows, places), seconds)
        # GB/s of each round's fastest timing: noise can only slow a copy.
        self.rates = {
            cell: cell.bytes / fastest[row] / 1e9
            for row, cell in enumerate(cells)
            if cell.bytes and (cell.src, cell.dst) in machine.connections
        }
        busy = np.bincount(rows, spans)
        self.loaded_seconds = [float(busy[row]) for row, cell in enumerate(cells) if cell.load is Load.SOAK]

    @property
    def rounds(self) -> int:
        return len(self.numbers)

    def has_round(self, number: int) -> bool:
        return bool(number >= self.numbers[0])

    def place_of(self, number: int) -> int:
        """Of a round, by its number in the capture."""
        return min(int(np.searchsorted(self.numbers, number)), self.rounds - 1)

    def time(self, place: int) -> datetime | None:
        started = self._capture.run.started_at
        return started and started + timedelta(seconds=self.start_seconds[place])

    def moment(self, place: int) -> str:
        """Such as "14:02 UTC"."""
        if time := self.time(place):
            return time_of_day(time, self._capture.run.started_at)
        return f"{format_duration(self.start_seconds[place])} in"

    def extent(self, flags: Flags) -> str:
        """Such as "14 of 240 rounds, from 14:02 UTC"."""
        count = int(flags.sum())
        first = self.moment(int(flags.argmax()))
        return f"{count} of {counted(self.rounds, 'round')}, {'from' if count > 1 else 'at'} {first}"

    def level(self, cell: Cell) -> float:
        """The link's rate when it is well: the best of its typical round, its first rounds, and before."""
        rates = self.rates[cell][~np.isnan(self.rates[cell])]
        level = float(max(np.median(rates), np.median(rates[:_COOL_ROUNDS])))
        earlier = self._machine.main_cells.get((cell.src, cell.dst))
        if not (earlier and cell.bytes and cell.load is Load.ALONE and earlier.load is Load.ALONE):
            return level
        seconds = _SINGLE_COPY_SECONDS + cell.bytes / 1e9 / self._machine.rates[earlier]
        return max(level, _EARLIER_SHARE * cell.bytes / 1e9 / seconds)

    def reading(self, subject: str, fact: Fact) -> Floats:
        return self._numbers.get((subject, fact), np.full(self.rounds, np.nan))

    def texts(self, subject: str, fact: Fact) -> list[str]:
        return self._texts.get((subject, fact), [""] * self.rounds)

    def rises(self, subject: str, fact: Fact) -> Floats:
        """By how much a counter rose in each round."""
        before = self._machine.number(subject, fact, Phase.BEFORE)
        counts = np.fmax.accumulate([np.nan if before is None else before, *self.reading(subject, fact)])
        return np.nan_to_num(np.diff(counts))

    def share_within(self, seconds: float) -> float:
        """How much of what is spread evenly over the soak comes within that time."""
        return min(1, seconds / self.seconds)

    def densest_share(self, subject: str, fact: Fact, seconds: float) -> float:
        """The most of a counter's rise that came within that time. Without readings, it is taken as even."""
        totals = np.cumsum([0, *self.rises(subject, fact)])
        if not totals[-1]:
            return self.share_within(seconds)
        ends = np.searchsorted(self.start_seconds, self.start_seconds + seconds)
        return float((totals[ends] - totals[:-1]).max() / totals[-1])

    @cached_property
    def counter_rises(self) -> Floats:
        """Over all GPUs and bridges. Recoveries are among the link errors already."""
        counters = set(ERROR_COUNTERS) - {Fact.LINK_RECOVERIES}
        rises = [self.rises(subject, Fact(name)) for subject, name in self._numbers if name in counters]
        return sum(rises, np.zeros(self.rounds))

    def beside_job(self, gpus: Iterable[str]) -> Flags:
        """A job that was seen in one round may have run in the rounds on each side of it too."""
        seen = np.zeros(self.rounds + 2, bool)
        for gpu in gpus:
            seen[1:-1] |= ~np.isnan(self.reading(gpu, Fact.JOB))
        return seen[:-2] | seen[1:-1] | seen[2:]

    def warm_when(self, bad: Flags, good: Flags, gpus: Iterable[str]) -> Warm | None:
        """The hottest of the GPUs whose temperature tells the bad rounds from the good ones, if any does."""
        found = []
        for gpu in gpus:
            celsius = self.reading(gpu, Fact.TEMPERATURE_CELSIUS)
            hot, cool = (celsius[flags & ~np.isnan(celsius)] for flags in (bad, good))
            if min(len(hot), len(cool)) >= _FEWEST_TO_RELATE:
                apart = np.median(hot) - np.median(cool) >= _LEAST_RISE_CELSIUS
                if (
                    apart
                    and np.sum(cool > hot.min()) <= _HOT_AND_GOOD * len(cool)
                    and hot.min() > np.median(cool)
                ):
                    found.append(Warm(gpu, float(hot.min()) - 1))
        return max(found, key=lambda warm: warm.above_celsius, default=None)

    @cached_property
    def verified_bytes(self) -> Counter[Pair]:
        checks = self._capture.checks
        compared = [outcome.value for outcome in (Outcome.OK, *WRONG_DATA)]
        checks = checks.filter(
            pc.and_(
                pc.greater_equal(checks["round"], self.numbers[0]),
                pc.is_in(checks["outcome"], pa.array(compared)),
            )
        )
        sizes = checks["bytes"].fill_null(0).to_numpy() * checks["copies"].fill_null(1).to_numpy().astype(
            float
        )
        totals = checks.select(["src", "dst"]).append_column("size", pa.array(sizes)).group_by(["src", "dst"])
        return Counter(
            {
                (r["src"], r["dst"]): int(r["size_sum"])
                for r in totals.aggregate([("size", "sum")]).to_pylist()
            }
        )

    @cached_property
    def _numbers(self) -> dict[tuple[str, str], Floats]:
        table = self._capture.readings
        # A job whose process id is not known is a job all the same.
        numbers = pc.if_else(pc.equal(table["name"], Fact.JOB.value), 1.0, table["number"])
        found = {}
        for key, places, values in self._grouped(numbers):
            found[key] = np.full(self.rounds, np.nan)
            found[key][places] = values
        return found

    @cached_property
    def _texts(self) -> dict[tuple[str, str], list[str]]:
        found: dict[tuple[str, str], list[str]] = defaultdict(lambda: [""] * self.rounds)
        for key, places, values in self._grouped(self._capture.readings["text"]):
            for place, text in zip(places, values, strict=True):
                found[key][place] = text
        return dict(found)

    def _grouped(self, values: pa.ChunkedArray) -> Iterator[tuple[tuple[str, str], Any, Any]]:
        """For each subject and name, the places of the rounds that have a value, and those values."""
        table = self._capture.readings
        places = pc.index_in(table["round"], pa.array(self.numbers))
        table = pa.table(
            {"subject": table["subject"], "name": table["name"], "place": places, "value": values}
        )
        groups = table.drop_null().group_by(["subject", "name"], use_threads=False)
        listed = groups.aggregate([("place", "list"), ("value", "list")])
        for subject, name, *lists in zip(
            *(listed[c] for c in ("subject", "name", "place_list", "value_list")), strict=True
        ):
            own_places, own_values = (one.values.to_numpy(zero_copy_only=False) for one in lists)
            yield (subject.as_py(), name.as_py()), own_places, own_values
