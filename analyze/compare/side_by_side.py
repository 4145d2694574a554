"""The table that a buyer wants of two GPU models. It judges nothing, and every figure in it was measured."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, median
from typing import NamedTuple

from linkprobe.analyze.compare.many_hosts import Hosts, typical
from linkprobe.analyze.compare.matching import same_models, same_vendor
from linkprobe.analyze.compare.one_host import Judgement, of_one_origin
from linkprobe.analyze.compare.result import TO_ALL_PEERS, Figure, Line, Matching, SideBySide
from linkprobe.analyze.compare.snapshot import Snapshot
from linkprobe.analyze.model.machine import nearest_host_links
from linkprobe.analyze.model.method import Kind, Measure, Test, figure_of, kind_of, plainness, shows_rate
from linkprobe.analyze.model.parts import Pair
from linkprobe.analyze.model.wording import (
    KIND_NAMES,
    are_alike,
    gpus_text,
    link_label,
    listed,
    sized_method_name,
)
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import (
    Collective,
    DeviceStatus,
    Engine,
    LinkClass,
    Load,
    Operation,
    Origin,
    Route,
)

# GB/s, or seconds for a latency.
_Figures = Mapping[Pair, float]


class _Method(NamedTuple):
    test: Test
    tool: str | None


class _Reading(NamedTuple):
    value: float
    over: str | None = None


@dataclass(frozen=True)
class _Item:
    """What a line of the table asks of a capture."""

    name: str
    title: str
    fits: Callable[[Measure, Snapshot], bool]
    read: Callable[[_Figures, Snapshot], _Reading | None]


@dataclass(frozen=True)
class _Column:
    """One side's commonest machine."""

    side: str
    example: Snapshot
    # The repeats of each host that is such a machine.
    hosts: Sequence[Sequence[Snapshot]]
    left_out: int

    def methods(self, item: _Item) -> set[_Method]:
        measures = (*self.example.series, *self.example.collectives)
        return {_Method(one.test, one.tool) for one in measures if item.fits(one, self.example)}

    def figure(self, item: _Item, method: _Method | None) -> Figure | None:
        """The middle host's, and that is its middle repeat's."""
        if method is None:
            return None
        hosts = (_middle(_read(item, method, snapshot) for snapshot in repeats) for repeats in self.hosts)
        reading = _middle(hosts)
        return reading and Figure(reading.value, sized_method_name(method.test), method.tool, reading.over)


def side_by_side(before: Hosts, after: Hosts, judgement: Judgement) -> SideBySide | None:
    """None unless the two sides are known to be of different GPU models."""
    one_machine = judgement.matching in (Matching.IDENTITY, Matching.HOST)
    if one_machine and not any(difference.by_design for difference in judgement.differences):
        return None
    kept = of_one_origin(*([one for own in side.values() for one in own] for side in (before, after)))
    old, new = _column("BEFORE", before, typical(kept[0])), _column("AFTER", after, typical(kept[1]))
    if same_models(old.example, new.example) and same_vendor(old.example, new.example):
        return None
    lines = {item.name: line for item in _ITEMS if (line := _line(item, old, new))}
    if "slowest-pair" in lines and not _differ(lines["slowest-pair"], lines["pair"]):
        del lines["slowest-pair"]
    if "pair-by-kernel" in lines and _figures(lines["pair-by-kernel"]) <= _figures(lines["pair"]):
        del lines["pair-by-kernel"]
    shown = [line for line in lines.values() if line.name not in _COLLECTIVES or (line.before and line.after)]
    if not shown:
        return None
    table = SideBySide(_machine(old.example), _machine(new.example), tuple(shown), ())
    return replace(table, notes=tuple(_notes(table, old, new)))


def _column(side: str, hosts: Hosts, example: Snapshot) -> _Column:
    machine = _machine(example)
    alike = [own for repeats in hosts.values() if (own := [s for s in repeats if _machine(s) == machine])]
    return _Column(side, example, alike, sum(map(len, hosts.values())) - sum(map(len, alike)))


def _machine(snapshot: Snapshot) -> str:
    """Such as "8 x NVIDIA H100 (simulated)"."""
    origin = snapshot.run.origin
    gpus = gpus_text(snapshot.devices, origin)
    return gpus if origin is Origin.MEASURED else f"{gpus} ({origin})"


def _line(item: _Item, old: _Column, new: _Column) -> Line | None:
    """By a method that both sides have, if there is one. Only then is there a ratio."""
    own = old.methods(item), new.methods(item)
    common = own[0] & own[1]
    methods = [min(common or side, key=_plainest_and_largest, default=None) for side in own]
    before, after = old.figure(item, methods[0]), new.figure(item, methods[1])
    if not (before or after):
        return None
    is_latency = any(method and method.test.operation is Operation.LATENCY for method in methods)
    ratio = None
    if before and after and common and old.example.run.origin is new.example.run.origin:
        ratio = before.value / after.value if is_latency else after.value / before.value
    return Line(item.name, item.title, "seconds" if is_latency else "gb_per_s", before, after, ratio)


def _plainest_and_largest(method: _Method) -> tuple[object, ...]:
    return plainness(method.test), -(method.test.bytes or 0), method.tool or ""


def _figures(line: Line) -> set[tuple[int, Figure]]:
    return {(place, figure) for place, figure in enumerate((line.before, line.after)) if figure}


def _differ(one: Line, other: Line) -> bool:
    sides = ((one.before, other.before), (one.after, other.after))
    return any(first and second and not are_alike([first.value, second.value]) for first, second in sides)


def _read(item: _Item, method: _Method, snapshot: Snapshot) -> _Reading | None:
    def wanted(measure: Measure) -> bool:
        return measure.tool == method.tool and measure.test == method.test and item.fits(measure, snapshot)

    if method.test.kind is Kind.COLLECTIVE:
        return _middle(
            _Reading(math.exp(speed.log), counted(len(measure.gpus), "GPU"))
            for measure, speed in snapshot.collectives.items()
            if wanted(measure)
        )
    figures = {
        pair: figure_of(measure, speed.log)
        for measure, series in snapshot.series.items()
        if wanted(measure)
        for pair, speed in zip(series.pairs, series.speeds, strict=True)
    }
    return item.read(figures, snapshot) if figures else None


def _middle(readings: Iterable[_Reading | None]) -> _Reading | None:
    """Never a mean of two, so that what it says of its links stays true."""
    ordered = sorted(filter(None, readings), key=lambda reading: reading.value)
    return ordered[len(ordered) // 2] if ordered else None


def _notes(table: SideBySide, old: _Column, new: _Column) -> Iterator[str]:
    total = table.total
    lacking_total = defaultdict(list)
    for column, figure in ((old, total and total.before), (new, total and total.after)):
        if not figure and len(column.example.devices) > 1:
            lacking_total[_why_no_total(column.example)].append(column.side)
    for reason, sides in lacking_total.items():
        yield f"No total to all peers for {listed(sides)}: {reason}."
    for column in (old, new):
        if len(column.hosts) > 1:
            yield f"Each figure of {column.side} is that of the middle one of {len(column.hosts)} hosts."
        if column.left_out:
            yield f"{column.side} leaves out {counted(column.left_out, 'capture')} of other machines."
    if bool(old.example.collectives) != bool(new.example.collectives):
        lacking = new if old.example.collectives else old
        yield f"Collectives are left out, since {lacking.side} has none. Capture it with `--suite all`."
    if any(line.before and line.after and line.ratio is None for line in table.lines):
        yield "Two figures have a ratio only if they are of one test, size, tool and origin."


def _why_no_total(snapshot: Snapshot) -> str:
    access = {
        link.peer_access for (src, dst), link in snapshot.links.items() if kind_of(src, dst) is Kind.PEER
    }
    if False in access and True not in access:
        return "the all-to-all test needs peer access, which the GPUs lack"
    return (
        "there is no usable all-to-all test, and pairs' rates do not add up where they share a path. "
        "`linkprobe capture` on idle GPUs measures it, unless --quick or --suite leaves out the suite `load`"
    )


def _rate(kind: Kind, measure: Measure, _: Snapshot, load: Load = Load.ALONE, **how: object) -> bool:
    test = measure.test
    plain = test.kind is kind and test.load is load and test.route is Route.NATIVE and shows_rate(test)
    near = measure.link_class is not LinkClass.HOST_REMOTE
    return plain and near and all(getattr(test, name) is value for name, value in how.items())


def _all_peers(measure: Measure, snapshot: Snapshot) -> bool:
    """Between two GPUs, both ways at once is all to all."""
    load = Load.BIDIRECTIONAL if len(snapshot.devices) == 2 else Load.ALL_TO_ALL
    return _rate(Kind.PEER, measure, snapshot, load) or _rate(Kind.PEER, measure, snapshot, Load.ALL_TO_ALL)


def _small_copy(measure: Measure, _: Snapshot) -> bool:
    test = measure.test
    return measure.is_latency and (test.kind, test.engine, test.route) == (
        Kind.PEER,
        Engine.DMA,
        Route.NATIVE,
    )


def _collective(collective: Collective, measure: Measure, snapshot: Snapshot) -> bool:
    """On the largest group that ran it."""
    if not (measure.collective is collective and shows_rate(measure.test)):
        return False
    groups = (other.gpus for other in snapshot.collectives if other.collective is collective)
    return len(measure.gpus) == max(map(len, groups))


def _kind_of_pair(figures: _Figures, snapshot: Snapshot, *, fastest: bool) -> _Reading:
    """The median of like links, which one bad link does not move."""
    kinds: dict[str, list[float]] = defaultdict(list)
    for pair, rate in figures.items():
        link = snapshot.links[pair]
        kinds["" if link.link_class is LinkClass.UNKNOWN else link_label(link)].append(rate)
    groups = [("", rates) for rates in _levels(kinds.pop("", []))] + list(kinds.items())
    label, rates = (max if fastest else min)(groups, key=lambda group: median(group[1]))
    share = f"{len(rates)} of {len(figures)} directions" * (len(rates) < len(figures))
    return _Reading(median(rates), ", ".join(filter(None, (label, share))) or None)


def _levels(rates: Iterable[float]) -> list[list[float]]:
    """Without a topology only the rates tell kinds of pair apart. One direction by itself is no kind."""
    levels: list[list[float]] = []
    for rate in sorted(rates):
        if not (levels and are_alike([levels[-1][-1], rate])):
            levels.append([])
        levels[-1].append(rate)
    return [level for level in levels if len(level) > 1] or levels


def _sent_to_all(figures: _Figures, snapshot: Snapshot) -> _Reading | None:
    """The rates were reached at one time, so they add up. A GPU with a timing left out has no total."""
    held = {gpu.id for gpu in snapshot.devices if gpu.status is not DeviceStatus.BUSY} & snapshot.busy
    short = {src for src, dst in snapshot.broken if kind_of(src, dst) is Kind.PEER}
    sent = defaultdict(list)
    for (src, _), rate in figures.items():
        if not held and src not in short:
            sent[src].append(rate)
    peers = len(snapshot.devices) - 1
    return _middle(
        _Reading(sum(rates), f"{len(rates)} of " * (len(rates) < peers) + counted(peers, "peer"))
        for rates in sent.values()
    )


def _typical_gpu(figures: _Figures, snapshot: Snapshot) -> _Reading:
    return _Reading(median(figures[pair] for pair in nearest_host_links(snapshot.links, figures).values()))


def _share_of_all(figures: _Figures, _: Snapshot) -> _Reading:
    return _Reading(fmean(figures.values()), counted(len(figures), "GPU"))


def _median(figures: _Figures, _: Snapshot) -> _Reading:
    return _Reading(median(figures.values()))


def _host_items(kind: Kind) -> Iterator[_Item]:
    name, at_once = KIND_NAMES[kind], partial(_rate, kind, load=Load.ALL_HOST)
    yield _Item(kind.value, f"{name}, one GPU alone", partial(_rate, kind), _typical_gpu)
    yield _Item(f"{kind}-at-once", f"{name}, each with all at once", at_once, _share_of_all)


_COLLECTIVES = {collective.value: collective for collective in Collective}

_PAIR = _Item(
    "pair", "one pair, the fastest kind", partial(_rate, Kind.PEER), partial(_kind_of_pair, fastest=True)
)
_ITEMS = (
    _Item(TO_ALL_PEERS, "one GPU to all its peers at once", _all_peers, _sent_to_all),
    _PAIR,
    replace(
        _PAIR,
        name="pair-by-kernel",
        title="one pair, by kernel",
        fits=partial(_rate, Kind.PEER, engine=Engine.KERNEL),
    ),
    replace(
        _PAIR,
        name="slowest-pair",
        title="one pair, the slowest kind",
        read=partial(_kind_of_pair, fastest=False),
    ),
    _Item("pair-latency", "one pair, a small copy", _small_copy, _median),
    *_host_items(Kind.HOST_TO_GPU),
    *_host_items(Kind.GPU_TO_HOST),
    *(
        _Item(
            f"memory-{how}",
            f"device memory, {how}",
            partial(_rate, Kind.DEVICE_MEMORY, operation=how),
            _median,
        )
        for how in (Operation.READ, Operation.COPY)
    ),
    *(
        _Item(name, name, partial(_collective, collective), _median)
        for name, collective in _COLLECTIVES.items()
    ),
)
