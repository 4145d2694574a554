"""Reduces hits to the fewest findings: what is placed first explains what it can of the rest."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import groupby

from linkprobe.analyze.blame.finding import Finding
from linkprobe.analyze.blame.locate import gather, locate
from linkprobe.analyze.blame.rule import Effect, Hit, Stage
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.parts import FABRIC, WHOLE_MACHINE, Medium, PartKind
from linkprobe.schemas.vocabulary import Load

# Classes of links whose losses lie this close together are slow for one reason.
_SAME_LOSS = 0.05


def blame(machine: Machine, hits: Sequence[Hit]) -> list[Finding]:
    """One finding a fault. Failures are placed first, then suspicions, then notes."""
    plain = [hit for hit in hits if not hit.given]
    hits = [one for hit in hits for one in (hit.given(plain) if hit.given else [hit])]
    disturbances = [Finding(hit.part, [hit], []) for hit in hits if hit.excuses and hit.part]
    widespread = [hit for hit in hits if hit.spread is not None]
    hits = [hit for hit in hits if hit.spread is None and not hit.excuses and not _excuse(disturbances, hit)]
    collective = [hit for hit in hits if hit.over is not None]
    hits = [hit for hit in hits if hit.over is None]
    findings: list[Finding] = []
    for strength in sorted({_strength(hit) for hit in hits}):
        current = [hit for hit in hits if _strength(hit) == strength]
        findings = _joined(findings + _on_named_parts(findings, current))
        on_pairs = sorted((hit for hit in current if not hit.part), key=lambda hit: hit.stage)
        for stage, staged in groupby(on_pairs, key=lambda hit: hit.stage):
            if unexplained := [hit for hit in staged if not _explain(findings, hit)]:
                hints = {h.pair for h in hits if h.pair and h.stage is stage and _strength(h) > strength}
                taken = {hit.pair for f in findings if f.fails for hit in f.shown if hit.pair}
                findings += locate(machine, unexplained, hints, taken)
    findings = gather(machine, _fold_counts(findings))
    findings += _on_classes(machine, findings, widespread)
    return findings + _on_groups(machine, findings, collective) + gather(machine, disturbances)


def _strength(hit: Hit) -> int:
    return 0 if hit.fails else 2 if hit.severity is Severity.NOTE else 1


def _excuse(disturbances: list[Finding], hit: Hit) -> bool:
    """Whether a disturbance could have caused the hit; if so, that finding takes it."""
    for finding in disturbances:
        if any(own.excuses and own.excuses(hit) for own in finding.own):
            finding.explained.append(hit)
            return True
    return False


def _on_named_parts(stronger: list[Finding], hits: list[Hit]) -> list[Finding]:
    """A finding for each part that a rule has named, unless a stronger finding has that part already."""
    by_part: dict[Hashable, Finding] = {(f.part, None): f for f in stronger if f.fails}
    fresh = []
    for hit in hits:
        if not hit.part:
            continue
        # What is wrong with a whole GPU or machine may be several things; with one link it is one.
        separate = not hit.fails or hit.part.kind in (PartKind.GPU, PartKind.MACHINE)
        key = hit.part, (hit.rule, hit.advice) if separate else None
        if not hit.fails and (hit.part, None) in by_part:
            by_part[hit.part, None].explained.append(hit)
        elif key in by_part:
            by_part[key].own.append(hit)
        else:
            by_part[key] = Finding(hit.part, [hit], [])
            fresh.append(by_part[key])
    return fresh


def _joined(findings: list[Finding]) -> list[Finding]:
    """One fault may be found on several parts: a GPU's port and its link, or a lost GPU and its peers."""
    for root, joins in [(f, hit.joins) for f in findings for hit in f.own if hit.joins]:
        others = [f for f in findings if not f.pairs and not any(hit.joins for hit in f.own)]
        same = [f for f in others if joins(f.own[0]) and (f.fails or f.part.gpus == root.part.gpus)]
        # A whole GPU is the better name for it. Otherwise the driver's word on which link it is stands.
        named = [
            f
            for f in same
            if f.fails and (f.part == WHOLE_MACHINE or PartKind.GPU not in (f.part.kind, root.part.kind))
        ][:1]
        own = [hit for finding in (root, *named) for hit in finding.own]
        rest = [hit for finding in (root, *same) for hit in finding.own + finding.explained if hit not in own]
        if same and root in findings:
            joined = Finding((named or [root])[0].part, own, rest)
            findings = [joined if f is root else f for f in findings if f not in same]
    return findings


def _explain(findings: list[Finding], hit: Hit) -> bool:
    """Whether findings that are placed already account for a hit on a pair; if so, the narrowest take it."""
    takers = [finding for finding in findings if _accounts_for(finding, hit)]
    narrowest = min((finding.part.kind for finding in takers), key=list(PartKind).index, default=None)
    for finding in takers:
        if finding.part.kind is narrowest:
            finding.explained.append(hit)
    return bool(takers)


def _accounts_for(finding: Finding, hit: Hit) -> bool:
    if hit.pair is None or finding.part.kind is PartKind.NETWORK_CARD or finding.is_on_paper:
        return False
    within = finding.carries(hit.pair, hit.medium)
    if not (finding.fails or finding.unsettled):
        # A note explains only timings: its own pairs' in other tests, or those of a narrow slot.
        timed = any(own.timed for own in finding.own)
        return hit.timed and within and (timed or finding.part.kind is PartKind.HOST_LINK)
    if hit.timed and not hit.fails and finding.part.kind is PartKind.MACHINE and finding.own[0].timed:
        return True  # on a machine that is slow all over, the near misses are more of the same
    if hit.load is not Load.ALONE:
        # Under load, one slow link holds up whatever shares a GPU, a switch or a socket with it.
        # Slow memory holds up no link, and a slow direct link no host copy.
        unused = {Medium.MEMORY, *FABRIC} if hit.medium is Medium.HOST else {Medium.MEMORY}
        apart = hit.load is Load.BIDIRECTIONAL or (hit.fails and all(h.medium in unused for h in finding.own))
        return within or hit.pair[::-1] in finding.pairs or not apart
    by_design = hit.effect is Effect.TOPOLOGY and hit.severity is Severity.NOTE
    return within and not by_design and finding.explains(hit.effect)


def _fold_counts(findings: list[Finding]) -> list[Finding]:
    """A lost GPU or link also changes the counts that a policy declares, and is still one fault."""
    causes = [
        f for f in findings if f.fails and f.explains(Effect.COUNTS) and f.part.kind is not PartKind.HOST_LINK
    ]
    if len(causes) != 1:
        return findings
    counts = [f for f in findings if f.rule.demanded and not (f.is_on_paper or f.pairs or f.part.gpus)]
    causes[0].explained += [hit for finding in counts for hit in finding.own]
    return [finding for finding in findings if finding not in counts]


def _on_classes(machine: Machine, narrower: list[Finding], hits: list[Hit]) -> list[Finding]:
    """A finding for each class of links that is slow as a whole, unless one fault accounts for all of it."""

    def accounts_for(finding: Finding, hit: Hit) -> bool:
        if finding.is_on_paper:
            return False
        if hit.spread:
            return all(finding.carries(pair, machine.medium_of(pair)) for pair in hit.spread)
        return finding.part.kind is PartKind.MACHINE and finding.lead.medium is hit.medium

    joined: list[list[Hit]] = []
    for hit in sorted(hits, key=lambda hit: hit.share):
        if taker := next((f for f in narrower if f.fails and accounts_for(f, hit)), None):
            taker.explained.append(hit)
        elif joined and joined[-1][0].share > hit.share * (1 - _SAME_LOSS):
            joined[-1].append(hit)
        else:
            joined.append([hit])
    # What slows several classes alike is none of their own troubles, so the rule's general advice applies.
    return [
        Finding(WHOLE_MACHINE, [replace(hit, advice=None) for hit in own], [])
        if len(own) > 1
        else Finding(own[0].part or WHOLE_MACHINE, own, [])
        for own in joined
    ]


def _on_groups(machine: Machine, narrower: list[Finding], hits: list[Hit]) -> list[Finding]:
    """A collective runs over many links, so it is evidence for any fault of theirs that could cause it."""

    def accounts_for(finding: Finding, hit: Hit) -> bool:
        if not (hit.over and finding.fails and finding.explains(hit.effect)):
            return False
        spread = {pair for own in finding.own for pair in own.spread or ()}
        if finding.part.kind is PartKind.MACHINE and not (finding.pairs or spread):
            return finding.lead.medium not in (Medium.HOST, Medium.MEMORY)
        carried = (
            any(way in spread or finding.carries(way, machine.medium_of(way)) for way in (pair, pair[::-1]))
            for pair in hit.over
        )
        if hit.effect is Effect.DETOUR:  # the library chose it, and knows nothing of a link's speed
            return finding.rule.stage <= Stage.DETOUR and all(carried)
        # Where it has been narrowed down to a GPU, a fault of one partner does not account for it.
        return all(carried) if hit.part and hit.part.gpus else any(carried)

    alone: dict[Hashable, Finding] = {}
    for hit in sorted(hits, key=lambda hit: (_strength(hit), hit.rule.rank)):
        part = hit.part or WHOLE_MACHINE
        key = part, hit.effect is Effect.BREAKAGE
        if taker := next((finding for finding in narrower if accounts_for(finding, hit)), alone.get(key)):
            taker.explained.append(hit)
        else:
            alone[key] = Finding(part, [hit], [])
    return list(alone.values())
