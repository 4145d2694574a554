"""The soak's half of `intermittent`: rounds in which a link was below its own level, or was down."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linkprobe.analyze.blame.advice import HOT_LINK, advice_on_flakiness
from linkprobe.analyze.blame.rule import Hit, Rule
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.parts import FABRIC, Medium, Pair, Part, PartKind, gpus_in, in_order, unit_of
from linkprobe.analyze.model.soak import Flags, Soak
from linkprobe.analyze.model.wording import COUNTER_NAMES, direction, listed, rate_text, sized_method_name
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.pcie_state import uses_pcie
from linkprobe.analyze.stats.estimate import Floats
from linkprobe.analyze.stats.shortfall import Shortfall
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.vocabulary import Fact, Load, is_gpu

# A busy host, or one interrupted iteration, costs up to half. A round is plainly bad from well below that.
BAD_SHARE = 1 / 3
# With fewer links than this, one bad GPU is most of them.
_FEWEST_LINKS_TO_TELL = 4
# So many bad rounds in a row are a fault in a soak of any length.
_LASTING_ROUNDS = 5

_COUNTERS = (Fact.LINK_ERRORS, Fact.PCIE_REPLAYS, Fact.PCIE_ERRORS)


class _Test(NamedTuple):
    """A round is bad below this share of the link's level, and it takes so many to make a fault.

    The count grows with the rounds, or a longer soak would raise more false alarms.
    """

    share: float
    fewest: int
    share_of_rounds: float

    def is_fault(self, bad: Flags) -> bool:
        lasts = np.convolve(bad, np.ones(_LASTING_ROUNDS)).max() >= _LASTING_ROUNDS
        return bool(lasts or bad.sum() >= max(self.fewest, self.share_of_rounds * len(bad)))


# The deeper loss first. Other work on the host can slow a copy that crosses it, and not one that does not.
_DIRECT = (_Test(BAD_SHARE, 1, 0.002), _Test(0.85, 3, 0.02))
_THROUGH_PCIE = (_Test(BAD_SHARE, 2, 0.01), _Test(0.7, 3, 0.04))
# Links that are loaded together share engines and uplinks, and not always alike.
_LOADED = (_Test(0.5, 3, 0.04),)


def check_soak(rule: Rule, evidence: Evidence, soak: Soak) -> Iterator[Hit]:
    shares = {
        cell: np.where(soak.beside_job(_disturbers(evidence, cell)), np.nan, rates / soak.level(cell))
        for cell, rates in soak.rates.items()
        if (cell.src, cell.dst) not in evidence.corrupted
    }
    slow = {cell: own < _tests(evidence, cell)[-1].share for cell, own in shares.items()}
    # A job on a GPU that was left out may share an uplink with those that were not.
    crowded = _put_down_to_the_host(evidence, slow, soak.rounds) | soak.beside_job(evidence.devices)
    hits = (_slow_hit(rule, evidence, soak, cell, own, crowded) for cell, own in shares.items())
    yield from _on_hot_gpus(list(filter(None, hits)))
    yield from _lost_links(rule, evidence, soak)
    yield from _retrained(rule, evidence, soak)


def _on_hot_gpus(hits: list[Hit]) -> Iterator[Hit]:
    """Where heat slows a GPU's host link and its direct links too, the GPU is to blame, and no one link."""
    warm = [hit for hit in hits if hit.advice is HOT_LINK and hit.fails and hit.load is Load.ALONE]
    hosts, direct = (
        set(gpus_in(hit.pair for hit in warm if hit.pair and hit.medium in media))
        for media in ({Medium.HOST}, FABRIC)
    )
    for hit in hits:
        ends = in_order(hosts & direct & set(hit.pair or ())) if hit in warm else ()
        yield replace(hit, part=Part(PartKind.GPU, ends[:1])) if ends else hit


def _tests(evidence: Evidence, cell: Cell) -> tuple[_Test, ...]:
    if cell.load is Load.SOAK:
        return _LOADED
    return _DIRECT if evidence.medium_of((cell.src, cell.dst)) in FABRIC else _THROUGH_PCIE


def _disturbers(evidence: Evidence, cell: Cell) -> Iterable[str]:
    """The GPUs on which a job could slow it."""
    apart = cell.load is Load.ALONE and evidence.medium_of((cell.src, cell.dst)) in FABRIC
    return (cell.src, cell.dst) if apart else (gpu.id for gpu in evidence.gpus)


def _put_down_to_the_host(evidence: Evidence, slow: dict[Cell, Flags], rounds: int) -> Flags:
    """The rounds in which the host may be to blame: most host links were slow, or too few can tell."""
    bad = bad_for_most(
        ((cell.src, cell.dst), np.flatnonzero(flags).tolist())
        for cell, flags in slow.items()
        if cell.load is Load.ALONE and evidence.medium_of((cell.src, cell.dst)) is Medium.HOST
    )
    return np.ones(rounds, bool) if bad is None else np.isin(np.arange(rounds), list(bad))


def bad_for_most(bad_rounds: Iterable[tuple[Pair, Iterable[int]]]) -> set[int] | None:
    """The rounds that were bad on most of these links at once; None if the links are too few to tell."""
    by_link: dict[Pair, set[int]] = defaultdict(set)
    for pair, rounds in bad_rounds:
        by_link[unit_of(pair)].update(rounds)
    if len(by_link) < _FEWEST_LINKS_TO_TELL:
        return None
    counts = Counter(number for rounds in by_link.values() for number in rounds)
    return {number for number, count in counts.items() if 2 * count > len(by_link)}


def _slow_hit(
    rule: Rule, evidence: Evidence, soak: Soak, cell: Cell, shares: Floats, crowded: Flags
) -> Hit | None:
    pair, tests = (cell.src, cell.dst), _tests(evidence, cell)
    medium, level = evidence.medium_of(pair), soak.level(cell)
    faults = [test for test in tests if test.is_fault(shares < test.share)]
    # Too few for a fault are worth a note, where they cannot be the host's doing.
    own = shares if medium in FABRIC else np.where(crowded, np.nan, shares)
    strays = [test for test in tests if np.sum(own < test.share) >= (1 if test is tests[0] else test.fewest)]
    if not (faults or (strays and cell.load is Load.ALONE)):
        return None
    limit = (faults or strays)[-1].share
    bad, severity = shares < limit, Severity.WARNING if faults else Severity.NOTE
    rate = float(np.median(soak.rates[cell][bad]))
    brief, sentences, warm = company(soak, bad, filter(is_gpu, pair), good=shares > (1 + limit) / 2)
    alone_in_it = cell.load is Load.ALONE and 2 * (bad & ~crowded).sum() > bad.sum()
    settled = not faults or medium in FABRIC or warm or alone_in_it
    return Hit(
        rule=rule,
        severity=severity,
        brief=f"bad in {brief}",
        detail=f"{direction(pair)} ran at {rate_text(rate)} in {soak.extent(bad)}, against "
        f"{rate_text(level)} when it is well ({sized_method_name(cell)}).{sentences}",
        pair=pair,
        medium=medium,
        cell=cell,
        rate=rate,
        share=rate / level,
        certainty=Shortfall(bool(settled), None if settled else 1),
        advice=advice_on_flakiness(medium, warm=warm),
    )


def company(soak: Soak, bad: Flags, gpus: Iterable[str], good: Flags | None = None) -> tuple[str, str, bool]:
    """When the bad rounds were, sentences on what went with them, and whether that was heat."""
    gpus = list(gpus)
    brief, sentences = soak.extent(bad), ""
    if warm := soak.warm_when(bad, ~bad if good is None else good, gpus):
        brief += f", only above {warm.above_celsius:.0f} C"
        sentences += f" It follows the temperature: {warm.gpu} was above {warm.above_celsius:.0f} C in each."
    # A counter is read before a round's lone copies, so their errors show in the next.
    near = bad | np.append(False, bad[:-1])
    counts = [
        f"{rises[near].sum():,.0f} {COUNTER_NAMES[fact]} on {gpu}"
        for gpu in gpus
        for fact in _COUNTERS
        if (rises := soak.rises(gpu, fact))[near].sum() > rises[~near].sum()
    ]
    if counts:
        sentences += f" The driver counted {listed(counts)} then."
    return brief, sentences, warm is not None


def _lost_links(rule: Rule, evidence: Evidence, soak: Soak) -> Iterator[Hit]:
    """Links that are still down at the end are `link-degraded`."""
    dropped = {}
    for gpu in evidence.gpus:
        counts, last = soak.reading(gpu.id, Fact.LINKS_UP), evidence.number(gpu.id, Fact.LINKS_UP)
        if last and (counts < last).any():
            dropped[gpu.id] = counts < last, f"as few as {np.nanmin(counts):.0f} of {last:.0f} links up"
    wire = evidence.wire_between(in_order(dropped))
    for name, (bad, count) in dropped.items():
        brief, sentences, warm = company(soak, bad, [name])
        yield Hit(
            rule=rule,
            severity=Severity.WARNING,
            brief=f"links down in {brief}",
            detail=f"{name} had {count} in {soak.extent(bad)}.{sentences}",
            part=wire or Part(PartKind.FABRIC_PORT, (name,)),
            advice=advice_on_flakiness(Medium.DIRECT, warm=warm),
        )


def _retrained(rule: Rule, evidence: Evidence, soak: Soak) -> Iterator[Hit]:
    """Only of links that were loaded, since an idle one drops its speed by design."""
    loaded = {cell.src for cell in soak.rates if cell.load is Load.SOAK and not is_gpu(cell.dst)}
    for gpu in (gpu for gpu in evidence.gpus if gpu.id in loaded and uses_pcie(gpu)):
        best = evidence.trained(gpu.id)
        for fact, field in ((Fact.PCIE_WIDTH, "width"), (Fact.PCIE_GENERATION, "generation")):
            values, full = soak.reading(gpu.id, fact), getattr(best, field)
            if full and (bad := (values >= 1) & (values < full)).any():
                brief, sentences, warm = company(soak, bad, [gpu.id])
                trained = best._replace(**{field: int(values[bad].min())}).short_of(best)[field]
                yield Hit(
                    rule=rule,
                    # One reading may have caught the link between two speeds.
                    severity=Severity.WARNING if bad.sum() > max(1, soak.rounds // 100) else Severity.NOTE,
                    brief=f"trained at {trained} in {brief}",
                    detail=f"Under load, its PCIe link fell to {trained} in {soak.extent(bad)}.{sentences}",
                    part=Part(PartKind.HOST_LINK, (gpu.id,)),
                    advice=advice_on_flakiness(Medium.HOST, warm=warm),
                )
