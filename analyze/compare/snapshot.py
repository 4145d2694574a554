"""A capture reduced to what comparing needs, so that thousands of them fit in memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar, cast

import numpy as np

from linkprobe.analyze.compare.collectives import collective_speeds
from linkprobe.analyze.compare.properties import Property, properties_of
from linkprobe.analyze.model.coverage import AskedFor, asked_for, unverified_pairs
from linkprobe.analyze.model.hardware import vendor_of
from linkprobe.analyze.model.machine import Links, Machine
from linkprobe.analyze.model.method import Kind, Measure, kind_of, to_test
from linkprobe.analyze.model.parts import Medium, Pair
from linkprobe.analyze.model.wording import link_label, machine_line
from linkprobe.analyze.stats.collectives import estimate_curves
from linkprobe.analyze.stats.estimate import Estimate, Floats, estimate_cells, speed_of
from linkprobe.analyze.stats.interval import Speed
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.failures import bad_calls, copy_is_broken, group_is_broken
from linkprobe.schemas.tables import Cell, Device, GroupCall, Link, Run
from linkprobe.schemas.vocabulary import LinkClass, Outcome, Vendor

Value = TypeVar("Value", bound=Hashable)

_test_fields = attrgetter("operation", "engine", "initiator", "route", "load", "bytes", "threads")


@dataclass(frozen=True)
class Series:
    """The links of one measure, and the speed of each."""

    pairs: tuple[Pair, ...]
    # A row for each link, with the fields of `Speed`: a fifth of the memory that the records would take.
    table: Floats

    @property
    def speeds(self) -> list[Speed]:
        return [Speed(*row) for row in self.table.tolist()]


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    run: Run
    vendor: Vendor | None
    # In a line, without the host's name.
    description: str
    devices: tuple[Device, ...]
    links: Links
    # By subject: the machine, a GPU or a bridge. What is not known has no entry.
    properties: Mapping[tuple[str, Property], str]
    asked_for: AskedFor
    series: Mapping[Measure, Series]
    collectives: Mapping[Measure, Speed]
    failed_collective: GroupCall | None
    # The directions in which bytes were wrong, or copies keep failing, and what happened there.
    broken: Mapping[Pair, Outcome]
    # The GPUs that another job held, measured or not.
    busy: frozenset[str]
    # Whether linkprobe's own capture has timings without their verifications.
    unverified: bool
    confidential: bool


def take_snapshot(capture: Capture) -> Snapshot:
    machine, estimates, failures = Machine(capture), estimate_cells(capture), bad_calls(capture)
    return Snapshot(
        run=capture.run,
        vendor=vendor_of(capture),
        description=machine_line(replace(capture, run=replace(capture.run, host=None))),
        devices=capture.devices,
        links=Links({shared(pair): shared(link) for pair, link in machine.links.items()}),
        properties={shared(key): shared(value) for key, value in properties_of(capture).items()},
        asked_for=shared(asked_for(machine, estimates)),
        series=series_of(machine, estimates),
        collectives=collective_speeds(machine, estimate_curves(capture)),
        failed_collective=failures[0] if group_is_broken(capture, failures) else None,
        broken=_broken_pairs(machine),
        busy=frozenset(gpu.id for gpu in machine.gpus if machine.is_busy(gpu)),
        unverified=not machine.imported and bool(unverified_pairs(machine, estimates)),
        confidential=machine.is_confidential,
    )


def _broken_pairs(machine: Machine) -> dict[Pair, Outcome]:
    lasting = (check for check in machine.bad_checks if copy_is_broken(machine.capture, check))
    return {(check.src, check.dst): check.outcome for check in lasting}


def series_of(machine: Machine, estimates: Mapping[Cell, Estimate]) -> dict[Measure, Series]:
    """The timings of a busy GPU or of a wrong copy say nothing about a link's speed, and are left out."""
    if machine.is_confidential:
        return {}
    broken, busy = _broken_pairs(machine), {gpu.id for gpu in machine.gpus if machine.is_busy(gpu)}
    places = {
        pair: _place(machine.links[pair], machine.medium_of(pair))
        for pair in {(cell.src, cell.dst) for cell in estimates}
        if pair not in broken and busy.isdisjoint(pair)
    }
    unnamed_tool = "another tool" if machine.imported else None
    groups: dict[tuple[Any, ...], list[Estimate]] = defaultdict(list)
    for cell, estimate in estimates.items():
        place = places.get((cell.src, cell.dst))
        if place:
            groups[place, estimate.tool or unnamed_tool, _test_fields(cell)].append(estimate)
    return {
        shared(Measure(to_test(group[0].cell), link_class, label, tool, medium)): Series(
            pairs=shared(tuple((estimate.cell.src, estimate.cell.dst) for estimate in group)),
            table=np.fromiter(chain.from_iterable(map(speed_of, group)), float).reshape(len(group), -1),
        )
        for ((_, link_class, label, medium), tool, _), group in groups.items()
    }


def _place(link: Link, medium: Medium) -> tuple[Kind, LinkClass, str, Medium]:
    kind = kind_of(link.src, link.dst)
    labelled = kind is Kind.PEER and link.link_class is not LinkClass.UNKNOWN
    label = link_label(link) if labelled else "no P2P" * (medium is Medium.STAGED)
    return kind, link.link_class, label, medium


def start_time(started_at: datetime | None) -> datetime:
    """A sort key that puts a capture of unknown age before all others."""
    return started_at or datetime.min.replace(tzinfo=timezone.utc)


def oldest_first(snapshots: Iterable[Snapshot]) -> list[Snapshot]:
    return sorted(snapshots, key=lambda snapshot: start_time(snapshot.run.started_at))


def shared(value: Value) -> Value:
    """The first equal value that was seen, so that like nodes hold one copy between them."""
    return cast(Value, _first_seen(value))


@lru_cache(maxsize=16_384, typed=True)
def _first_seen(value: Hashable) -> Hashable:
    return value
