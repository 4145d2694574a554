"""The page's charts of a soak: rates, temperature, power and errors against time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from linkprobe.analyze.model.kernel_events import logged_on
from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.soak import Soak
from linkprobe.analyze.model.wording import direction, link_label
from linkprobe.analyze.stats.estimate import Floats
from linkprobe.analyze.views.html.page import with_arrows
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.vocabulary import Fact, Load

# More than a chart has room for. Beyond it, each point is the worst of several rounds.
_MOST_POINTS = 1500

Chart = dict[str, object]


def soak_data(machine: Machine) -> dict[str, object] | None:
    if not len(machine.capture.soak):
        return None
    soak = Soak(machine)
    charts = _Charts(machine, soak)
    return {
        "times": [
            f"{time:%Y-%m-%d %H:%M:%S}" if (time := soak.time(place)) else soak.start_seconds[place]
            for place in charts.places
        ],
        "charts": [*charts.rates(), *charts.sensors(), charts.errors()],
    }


class _Charts:
    def __init__(self, machine: Machine, soak: Soak) -> None:
        self._machine, self._soak = machine, soak
        self.places = range(0, soak.rounds, -(-soak.rounds // _MOST_POINTS))

    def rates(self) -> Iterator[Chart]:
        kinds: dict[str, dict[Load, list[Cell]]] = defaultdict(lambda: defaultdict(list))
        for cell in self._soak.rates:
            kinds[link_label(self._machine.links[cell.src, cell.dst])][cell.load].append(cell)
        for label, loads in kinds.items():
            lines = [line for load, cells in loads.items() for line in self._rate_lines(load, cells)]
            yield {
                "title": label,
                "note": "the slowest link in blue; dotted under load",
                "unit": "GB/s",
                "lines": lines,
            }

    def _rate_lines(self, load: Load, cells: list[Cell]) -> Iterator[Chart]:
        rates = np.fmin.reduceat([self._soak.rates[cell] for cell in cells], self.places, axis=1)
        style = {"dotted": load is Load.SOAK}
        if len(cells) > 1:
            yield {**style, "name": "fastest link", "values": _listed(np.fmax.reduce(rates)), "tone": "muted"}
        slowest = [cells[row] for row in np.nan_to_num(rates, nan=np.inf).argmin(axis=0)]
        names = [with_arrows(direction((cell.src, cell.dst))) for cell in slowest]
        name = "slowest link" if len(cells) > 1 else ""
        yield {
            **style,
            "name": name,
            "which": names,
            "values": _listed(np.fmin.reduce(rates)),
            "tone": "blue",
        }

    def sensors(self) -> Iterator[Chart]:
        for fact, title, unit in (
            (Fact.TEMPERATURE_CELSIUS, "Temperature", "°C"),
            (Fact.POWER_WATTS, "Power", "W"),
        ):
            read = {gpu.id: self._soak.reading(gpu.id, fact) for gpu in self._machine.gpus}
            read = {gpu: values for gpu, values in read.items() if not np.isnan(values).all()}
            if read:
                top = max(read, key=lambda gpu: float(np.nanmean(read[gpu])))
                lines = [
                    {
                        "name": gpu,
                        "values": _listed(np.fmax.reduceat(values, self.places)),
                        "tone": "blue" if gpu == top else "muted",
                    }
                    for gpu, values in read.items()
                ]
                note = f"blue: {top}, the highest" if len(read) > 1 else ""
                yield {"title": title, "note": note, "unit": unit, "lines": lines}

    def errors(self) -> Chart:
        soak, began = self._soak, self._soak.time(0)
        checks = (
            soak.place_of(check.round) for check in self._machine.bad_checks if soak.has_round(check.round)
        )
        times = (one.event.time for one in logged_on(self._machine))
        since = [(time - began).total_seconds() for time in times if time and began and time >= began]
        events = np.searchsorted(soak.start_seconds - soak.start_seconds[0], since, side="right") - 1
        counts = {
            ("failed verifications", "critical"): self._counted(checks),
            ("new kinds of kernel event", "warning"): self._counted(events),
            ("errors that the driver counted", "blue"): soak.counter_rises,
        }
        lines = [
            {"name": name, "values": _listed(np.add.reduceat(values, self.places)), "tone": tone}
            for (name, tone), values in counts.items()
        ]
        note = "red: failed verifications; amber: kernel events; blue: the driver's counters"
        any_error = any(values.any() for values in counts.values())
        return {
            "title": "Errors",
            "note": note if any_error else "none",
            "unit": "",
            "lines": lines,
            "counts": True,
        }

    def _counted(self, places: Iterable[int]) -> Floats:
        return np.bincount(np.fromiter(places, int), minlength=self._soak.rounds).astype(float)


def _listed(values: Floats) -> list[float | None]:
    return [None if np.isnan(value) else float(f"{value:.4g}") for value in values]
