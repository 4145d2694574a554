"""One host's captures as a table of speeds: a row for each capture, and a column for each link."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from linkprobe.analyze.compare.matching import match_machines
from linkprobe.analyze.compare.snapshot import Snapshot, shared, take_snapshot
from linkprobe.analyze.history.result import Trace
from linkprobe.analyze.model.method import Measure, Test, main_measures, reading_order
from linkprobe.analyze.model.parts import Pair
from linkprobe.analyze.stats.estimate import Floats
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.least import LARGE_BYTES
from linkprobe.schemas.vocabulary import Engine, Load, Operation, Route

# A collective stands in the table as one link.
_GROUP = ("", "")


def slim_snapshot(capture: Capture) -> Snapshot:
    """With only the tests that may be main ones, since every capture of every host is kept in memory."""
    plain = {"operation": Operation.COPY, "engine": Engine.DMA, "route": Route.NATIVE, "load": Load.ALONE}
    wanted = pc.field("bytes") >= LARGE_BYTES
    for column, word in plain.items():
        wanted &= pc.field(column) == word.value
    return take_snapshot(replace(capture, samples=capture.samples.filter(wanted)))


def sharing_with(other: Snapshot, snapshot: Snapshot) -> Snapshot:
    """Most of a capture is as it was in the host's last one, and need not be held twice."""
    names = ("devices", "links", "properties", "asked_for")
    same = {name: getattr(other, name) for name in names if getattr(other, name) == getattr(snapshot, name)}
    series = {shared(key): replace(one, pairs=shared(one.pairs)) for key, one in snapshot.series.items()}
    return replace(snapshot, series=series, **same)


class Speeds:
    """Each link's logarithm of GB/s in its main test, which is the one that most of the captures have.

    If the latest captures no longer have that test, the link is followed in theirs too.
    """

    def __init__(self, snapshots: Sequence[Snapshot]) -> None:
        counts = Counter(measure for one in snapshots for measure in (*one.series, *one.collectives))
        columns: dict[tuple[Test, str, Pair], Floats] = defaultdict(lambda: np.full(len(snapshots), np.nan))
        last_seen: dict[tuple[Measure, str, Pair], int] = {}
        for place, snapshot in enumerate(snapshots):
            # A GPU that is lost renumbers the others, so each goes by the number that its slot had last.
            slots = match_machines(snapshot, snapshots[-1]).slots
            names = {gpu.id: slots.get(gpu.id) for gpu in snapshot.devices if slots}
            for measure, (src, dst), log in _readings(snapshot):
                one, other = (names.get(end, end) for end in (src, dst))
                if one is not None and other is not None:
                    link = measure.label if measure.gpus else "", (one, other)
                    columns[(measure.test, *link)][place] = log
                    last_seen[(measure, *link)] = place
        in_order = sorted(last_seen.items(), key=lambda item: item[1])
        latest = {measure.path: place for (measure, _, _), place in in_order}
        self.current = main_measures(
            {one: counts[one] for (one, _, _), place in in_order if place == latest[one.path]}
        )
        links: dict[Measure, dict[Pair, Floats]] = defaultdict(dict)
        for main in (main_measures(counts), self.current):
            # A link that loses its class stays with the one that it had at first.
            firsts: dict[tuple[str, Pair], Measure] = {}
            for measure, label, pair in last_seen:
                if measure in main and firsts.setdefault((label, pair), measure) == measure:
                    links[measure][pair] = columns[measure.test, label, pair]
        self.links = {measure: links[measure] for measure in reading_order(links)}

    def typical(self, measure: Measure, pairs: Collection[Pair] = ()) -> Floats:
        """The median of those links, or of the class. A link that a capture lacks does not move it."""
        links = self.links[measure]
        table = np.array([links[pair] for pair in pairs or links])
        levels, measured = np.nanmedian(table, axis=1, keepdims=True), ~np.isnan(table).all(axis=0)
        logs = np.full(len(measured), np.nan)
        logs[measured] = np.nanmedian(table[:, measured] - levels, axis=0) + np.median(levels)
        return logs

    def trace(self, measure: Measure, pairs: tuple[Pair, ...] = ()) -> Trace:
        logs = self.typical(measure, pairs).tolist()
        return Trace(measure, pairs, tuple(None if math.isnan(log) else math.exp(log) for log in logs))


def _readings(snapshot: Snapshot) -> Iterator[tuple[Measure, Pair, float]]:
    for measure, series in snapshot.series.items():
        for pair, log in zip(series.pairs, series.table[:, 0].tolist(), strict=True):
            yield measure, pair, log
    for measure, speed in snapshot.collectives.items():
        yield measure, _GROUP, speed.log
