"""Regressions that need no timing: a lost GPU, link, class or peer flag, and copies that no longer work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from linkprobe.analyze.blame.advice import LINKS_DOWN, Advice
from linkprobe.analyze.blame.rule import Effect, Hit
from linkprobe.analyze.compare.changes import matched_links
from linkprobe.analyze.compare.matching import Match
from linkprobe.analyze.compare.regressions import REGRESSION
from linkprobe.analyze.compare.result import Matching
from linkprobe.analyze.compare.snapshot import Snapshot
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.hardware import Query
from linkprobe.analyze.model.machine import UNUSABLE, Machine
from linkprobe.analyze.model.method import Kind
from linkprobe.analyze.model.parts import WHOLE_MACHINE, Medium, Pair, Part, PartKind, in_order, pairs_of
from linkprobe.analyze.model.wording import KIND_NAMES, direction, listed, quoted
from linkprobe.analyze.node.rules import (
    collective_failed,
    copy_failed,
    corrupt_copy,
    link_degraded,
    peer_access_missing,
    runtime_failed,
)
from linkprobe.schemas.failures import WRONG_DATA
from linkprobe.schemas.tables import Link
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import PCIE_CLASSES, LinkClass, Outcome

# A loss is placed, explains and advises as the same fault does in a single capture.
_NO_GPU, _WRONG_DATA, _FAILED_COPY, _FEWER_LINKS, _NO_PEER_ACCESS = (
    replace(module.RULE, name=REGRESSION.name)
    for module in (runtime_failed, corrupt_copy, copy_failed, link_degraded, peer_access_missing)
)
_LONGER_ROUTE = Advice(
    ("a card has moved to another slot", "a BIOS or virtual machine setting has changed the PCIe tree"),
    Query.TOPOLOGY,
)
# The best first.
_CLASS_RANK = (
    LinkClass.DIRECT_LINK,
    LinkClass.MULTI_HOP,
    LinkClass.PCIE_SWITCH,
    LinkClass.PCIE_HOST,
    LinkClass.CROSS_SOCKET,
)
_FATES = {
    Outcome.MISMATCH: "arrive with wrong bytes",
    Outcome.UNTOUCHED: "move nothing",
    Outcome.FAILED: "fail",
    Outcome.HUNG: "hang",
}


def loss_hits(
    before: Sequence[Snapshot], after: Sequence[Snapshot], match: Match, machine: Machine
) -> Iterator[Hit]:
    """Each side is the repeats of one machine, the latest last. `machine` has AFTER's numbering.

    A fault that comes and goes counts if any repeat of AFTER has it and no repeat of BEFORE.
    """
    error = next((snapshot.run.runtime_error for snapshot in after if snapshot.run.runtime_error), None)
    if error and not any(snapshot.run.runtime_error for snapshot in before):
        detail = f"It started in BEFORE. In AFTER it says: {quoted(error)}."
        yield _unusable("the GPU runtime no longer starts", detail, WHOLE_MACHINE, None)
    if match.matching is not Matching.CLASS:
        yield from _lost_gpus(before[-1], machine, match)
        for pair, old, new in matched_links(before[-1], after[-1], match):
            yield from _lost_link(pair, old, new, machine.medium_of(pair))
    yield from _lost_collectives(before, after)
    known = {
        (match.cards.get(src, src), match.cards.get(dst, dst)) for old in before for src, dst in old.broken
    }
    broken = {pair: outcome for now in after for pair, outcome in now.broken.items() if pair not in known}
    for pair, outcome in broken.items():
        wrong, medium = outcome in WRONG_DATA, machine.medium_of(pair)
        yield Hit(
            rule=_WRONG_DATA if wrong else _FAILED_COPY,
            severity=Severity.CRITICAL,
            brief=f"copies now {_FATES[outcome]}",
            detail=f"{direction(pair)}: copies {_FATES[outcome]} in AFTER, and did not in BEFORE.",
            pair=pair,
            medium=medium,
            advice=corrupt_copy.advice_on_corruption(medium) if wrong else None,
        )


def _lost_collectives(before: Sequence[Snapshot], after: Sequence[Snapshot]) -> Iterator[Hit]:
    call = next((snapshot.failed_collective for snapshot in after if snapshot.failed_collective), None)
    if call and any(old.collectives for old in before) and not any(old.failed_collective for old in before):
        wrong = call.outcome in WRONG_DATA
        fate = "give wrong results" if wrong else "hang" if call.outcome is Outcome.HUNG else "fail"
        yield Hit(
            rule=_WRONG_DATA if wrong else _FAILED_COPY,
            severity=Severity.CRITICAL,
            brief=f"they now {fate}",
            detail=f"Collectives {fate} in AFTER, and did not in BEFORE. `linkprobe analyze` says more.",
            part=Part(PartKind.MACHINE, name=KIND_NAMES[Kind.COLLECTIVE]),
            medium=Medium.COLLECTIVE,
            advice=collective_failed.FAILED_EVERYWHERE,
            over=pairs_of(call.gpus),
        )


def _unusable(brief: str, detail: str, part: Part, advice: Advice | None = runtime_failed.NO_DRIVER) -> Hit:
    return Hit(rule=_NO_GPU, severity=Severity.CRITICAL, brief=brief, detail=detail, part=part, advice=advice)


def _lost_gpus(before: Snapshot, after: Machine, match: Match) -> Iterator[Hit]:
    usable = [gpu for gpu in before.devices if gpu.status not in UNUSABLE]
    if gone := [gpu for gpu in usable if gpu.id not in match.cards]:
        names = [f"{gpu.id} ({quoted(gpu.bus_address)})" if gpu.bus_address else gpu.id for gpu in gone]
        detail = (
            f"BEFORE has {counted(len(before.devices), 'GPU')} and AFTER {len(after.devices)}. "
            "The lost GPU has its number from BEFORE; the others may have been renumbered."
        )
        yield _unusable(f"lost {listed(names)}", detail, WHOLE_MACHINE)
    now = (after.devices[match.cards[gpu.id]] for gpu in usable if gpu not in gone)
    if lost := [gpu for gpu in now if gpu.status in UNUSABLE]:
        states = ", ".join(f"{gpu.id} has the status {gpu.status}" for gpu in lost)
        part = Part(PartKind.GPU, in_order(gpu.id for gpu in lost))
        yield _unusable("can no longer be used", f"In AFTER, {states}.", part)


def _lost_link(pair: Pair, old: Link, new: Link, medium: Medium) -> Iterator[Hit]:
    ranks = [_CLASS_RANK.index(link.link_class) for link in (old, new) if link.link_class in _CLASS_RANK]
    if len(ranks) == 2 and ranks[1] > ranks[0]:
        rule, share, brief = _FEWER_LINKS, 0.0, f"was {old.link_class}, is now {new.link_class}"
    elif old.link_count is not None and new.link_count is not None and new.link_count < old.link_count:
        rule, share = _FEWER_LINKS, new.link_count / old.link_count
        brief = f"down from {old.link_count} links to {new.link_count}"
    elif old.peer_access and new.peer_access is False:
        rule, share, brief = _NO_PEER_ACCESS, 0.0, "peer access is lost"
    else:
        return
    yield Hit(
        rule=rule,
        severity=Severity.WARNING,
        brief=brief,
        detail=f"The topology of {direction(pair)} has changed: {brief}.",
        pair=pair,
        medium=medium,
        share=share,
        advice=rule.advice or (_LONGER_ROUTE if old.link_class in PCIE_CLASSES else LINKS_DOWN),
        explains=rule.explains | Effect.DETOUR if share < link_degraded.FEW_LINKS_LEFT else None,
    )
