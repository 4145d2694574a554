"""Compares two sides, each one capture or many."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from linkprobe.analyze.blame.rule import Rule
from linkprobe.analyze.compare.many_hosts import (
    NODE_MISSING,
    Hosts,
    judge_paired_hosts,
    judge_unpaired_hosts,
    typical,
)
from linkprobe.analyze.compare.matching import MachineNames, uuids_of
from linkprobe.analyze.compare.one_host import judge_one_host
from linkprobe.analyze.compare.regressions import REGRESSION
from linkprobe.analyze.compare.result import Comparison, Side, Skipped
from linkprobe.analyze.compare.side_by_side import side_by_side
from linkprobe.analyze.compare.snapshot import Snapshot, start_time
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
        *([f"{counted(len(skipped), 'capture')} could not be read."] if skipped else []),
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
    """Captures with no host name count as one host where the same cards have the same addresses."""
    unnamed: dict[object, str] = {}

    def name_of(snapshot: Snapshot) -> str:
        cards = tuple((device.model, device.bus_address) for device in snapshot.devices)
        return snapshot.run.host or unnamed.setdefault(cards, f"unnamed machine {len(unnamed) + 1}")

    ordered = [sorted(side, key=lambda snapshot: start_time(snapshot.run.started_at)) for side in sides]
    names = MachineNames()
    labelled = [
        [(name_of(s), names.of(name_of(s), uuids_of(s.devices)), s) for s in side] for side in ordered
    ]
    # A name that has other GPUs after than before is still that host. One with two sets on one side is not.
    counts = (Counter(name for name, _ in {entry[:2] for entry in side}) for side in labelled)
    shared_names = {name for count in counts for name in count if count[name] > 1}
    for side in labelled:
        hosts: dict[str, list[Snapshot]] = defaultdict(list)
        for name, machine, snapshot in side:
            hosts[machine if name in shared_names else name].append(snapshot)
        yield hosts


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
