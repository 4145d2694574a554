"""Compares two sides, each one capture or many."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from linkprobe.analyze.blame.rule import Rule
from linkprobe.analyze.compare.machines import by_machine, identity_of
from linkprobe.analyze.compare.many_hosts import (
    NODE_MISSING,
    Hosts,
    judge_paired_hosts,
    judge_unpaired_hosts,
    typical,
)
from linkprobe.analyze.compare.one_host import judge_one_host
from linkprobe.analyze.compare.regressions import REGRESSION
from linkprobe.analyze.compare.result import Comparison, Side, Skipped, doubts_about_skipped
from linkprobe.analyze.compare.side_by_side import side_by_side
from linkprobe.analyze.compare.snapshot import Snapshot, oldest_first
from linkprobe.analyze.model.alert import verdict_of, worst_first
from linkprobe.analyze.model.coverage import CONFIDENTIAL, gaps_in
from linkprobe.analyze.policy.file import Policy
from linkprobe.schemas.text import counted


@dataclass(frozen=True)
class Captures:
    """One side, ready to compare."""

    name: str
    snapshots: Sequence[Snapshot]
    skipped: Sequence[Skipped] = ()
    # For another tool's output, what was assumed in reading it.
    notes: Sequence[str] = ()


def compare_sides(before: Captures, after: Captures, policy: Policy | None = None) -> Comparison:
    policy = policy or Policy()
    old, new = _by_host(before.snapshots, after.snapshots)
    if len(old) == len(new) == 1:
        judgement = judge_one_host(before.snapshots, after.snapshots, policy.margins)
    elif old.keys() & new.keys():
        judgement = judge_paired_hosts(old, new, policy)
    else:
        judgement = judge_unpaired_hosts(old, new, policy.margins)

    alerts = policy.applied_to(judgement.alerts)
    skipped = (*before.skipped, *after.skipped)
    doubts = [
        *judgement.doubts,
        *doubts_about_skipped(skipped),
        *gaps_in(judgement.coverage),
    ]
    return Comparison(
        verdict=verdict_of(alerts, judgement.coverage, in_doubt=bool(doubts)),
        before=_describe(before, old),
        after=_describe(after, new),
        matching=judgement.matching,
        remarks=(
            *doubts,
            *judgement.remarks,
            *_notes(before, after),
            *silence_remarks(policy, (REGRESSION, NODE_MISSING)),
        ),
        differences=judgement.differences,
        rows=judgement.rows,
        coverage=judgement.coverage,
        uncompared=judgement.uncompared,
        hosts=judgement.hosts,
        skipped=skipped,
        alerts=worst_first(alerts),
        side_by_side=side_by_side(old, new, judgement),
    )


def _notes(before: Captures, after: Captures) -> Iterator[str]:
    for note in dict.fromkeys((*before.notes, *after.notes)):
        side = "BEFORE: " if note not in after.notes else "AFTER: " if note not in before.notes else ""
        yield side + note
    if count := sum(snapshot.confidential for snapshot in (*before.snapshots, *after.snapshots)):
        yield f"In {counted(count, 'capture')}, {CONFIDENTIAL}."


def _by_host(*sides: Sequence[Snapshot]) -> Iterator[Hosts]:
    def was_refitted(own: Sequence[tuple[int, tuple[int, Snapshot]]]) -> bool:
        """It may have other GPUs after than before, but not two sets on one side."""
        sets = {(side, place) for place, (side, _) in own}
        return len(sets) == len({side for side, _ in sets})

    entries = ((side, one) for side, own in enumerate(sides) for one in oldest_first(own))
    machines = by_machine(entries, lambda entry: identity_of(entry[1]), was_refitted)
    for side in range(len(sides)):
        hosts = {name: [one for its, one in own if its == side] for name, own in machines.items()}
        yield {name: own for name, own in hosts.items() if own}


def _describe(side: Captures, hosts: Hosts) -> Side:
    times = [snapshot.run.started_at for snapshot in side.snapshots if snapshot.run.started_at]
    return Side(
        name=side.name,
        origins=tuple(dict.fromkeys(snapshot.run.origin for snapshot in side.snapshots)),
        machine=typical(side.snapshots).description,
        host=side.snapshots[0].run.host if len(hosts) == 1 else None,
        hosts=len(hosts),
        captures=len(side.snapshots),
        first_at=min(times, default=None),
        last_at=max(times, default=None),
        partial=sum(not snapshot.run.complete for snapshot in side.snapshots),
    )


def silence_remarks(policy: Policy, rules: Iterable[Rule]) -> list[str]:
    names = (rule.name for rule in rules if rule.name in policy.silenced)
    return [f"The policy silences {name}: {policy.silenced[name]}" for name in names]
