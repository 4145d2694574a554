"""From many hosts' captures to one verdict on how they have changed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from linkprobe.analyze.compare.judge import silence_remarks
from linkprobe.analyze.compare.machines import by_machine, identity_of
from linkprobe.analyze.compare.regressions import REGRESSION
from linkprobe.analyze.compare.result import Difference, Skipped, doubts_about_skipped
from linkprobe.analyze.compare.snapshot import Snapshot, oldest_first
from linkprobe.analyze.fleet.judge import missing_hosts
from linkprobe.analyze.history.one_host import Timeline
from linkprobe.analyze.history.result import DatedAlert, History, HostHistory
from linkprobe.analyze.model.alert import SEVERITY_RANK, verdict_of
from linkprobe.analyze.model.coverage import RATE_AREAS, Area, Coverage, Yardstick, gaps_in, summed
from linkprobe.analyze.model.parts import PartKind, unit_of
from linkprobe.analyze.model.wording import listed, quoted
from linkprobe.analyze.policy.file import Policy
from linkprobe.analyze.stats.steps import FEWEST_TIMES
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import Collective

# The search's memory grows with the square of this.
MOST_CAPTURES = 500


def judge_history(
    snapshots: Sequence[Snapshot],
    skipped: Sequence[Skipped] = (),
    *,
    host: str | None = None,
    policy: Policy | None = None,
) -> History:
    policy = policy or Policy()
    chosen = snapshots if host is None else _of_host(snapshots, host)
    usable = [one for one in chosen if one.run.started_at and "passive" not in one.run.settings]
    machines = _by_machine(usable)
    hosts, covered, found = [], {}, {}
    for name, own in machines.items():
        timeline = Timeline(own[-MOST_CAPTURES:], policy.margins)
        hosts.append(_host_history(name, own[-MOST_CAPTURES:], timeline))
        covered[name] = _coverage(own[-1], timeline)
        found[name] = timeline.alerts
    alerts = policy.applied_to(_joined(found))
    alerts.sort(key=lambda one: (SEVERITY_RANK[one.severity], -one.since.timestamp()))
    coverage = summed(covered)
    doubts = doubts_about_skipped(skipped)
    doubts += ["No capture has both a date and timings."] * (not machines)
    if suspects := list(dict.fromkeys(name for alert in alerts if alert.suspected for name in alert.hosts)):
        doubts.append(f"Only the latest capture is bad on {listed(suspects)}. Another would tell.")
    doubts += gaps_in(coverage)
    left = [f"Left out: {counted(len(chosen) - len(usable), 'capture')} with no date or no timings."]
    left *= len(usable) < len(chosen)
    if long := [name for name, own in machines.items() if len(own) > MOST_CAPTURES]:
        left.append(f"Only the latest {MOST_CAPTURES} captures count for {listed(long)}.")
    faulty = {name for alert in alerts if alert.fails for name in alert.hosts}
    return History(
        verdict=verdict_of(alerts, coverage, in_doubt=bool(doubts)),
        remarks=(*doubts, *left, *silence_remarks(policy, [REGRESSION])),
        alerts=tuple(alerts),
        hosts=tuple(sorted(hosts, key=lambda one: (one.host not in faulty, not one.steps, one.host))),
        coverage=coverage,
        skipped=tuple(skipped),
    )


def _of_host(snapshots: Sequence[Snapshot], host: str) -> list[Snapshot]:
    names = sorted({one.run.host for one in snapshots if one.run.host})
    wanted = {name for name in names if not missing_hosts([host], [name])}
    if not wanted:
        known = f"They are from {listed(names, most=8)}." if names else "None has a host name."
        raise LinkprobeError(f"No capture is from the host {host!r}. {known}")
    return [one for one in snapshots if one.run.host in wanted]


def _by_machine(snapshots: Sequence[Snapshot]) -> dict[str, list[Snapshot]]:
    mixed = len({one.run.origin for one in snapshots}) > 1

    def identify(one: Snapshot) -> tuple[str, frozenset[str]]:
        name, gpus = identity_of(one)
        return name + f" ({one.run.origin})" * mixed, gpus

    def was_refitted(own: Sequence[tuple[int, Snapshot]]) -> bool:
        """Its old GPUs never come back."""
        places = [place for place, _ in own]
        return places == sorted(places)

    return dict(sorted(by_machine(oldest_first(snapshots), identify, was_refitted).items()))


def _host_history(name: str, snapshots: Sequence[Snapshot], timeline: Timeline) -> HostHistory:
    lines = {(measure, ()): None for measure in timeline.speeds.links}
    lone = {(step.measure, step.pairs): None for step in timeline.steps if step.pairs}
    return HostHistory(
        host=name,
        machine=snapshots[-1].description,
        origin=snapshots[-1].run.origin,
        times=timeline.times,
        partial=sum(not one.run.complete for one in snapshots),
        traces=tuple(timeline.speeds.trace(measure, pairs) for measure, pairs in (*lines, *lone)),
        steps=tuple(timeline.steps),
    )


def _coverage(latest: Snapshot, timeline: Timeline) -> tuple[Coverage, ...]:
    """A link is followed if enough captures have it. That is asked of those that the latest one has."""
    followed = [
        (measure, pair)
        for measure, links in timeline.speeds.links.items()
        for pair, logs in links.items()
        if measure in timeline.speeds.current and np.count_nonzero(~np.isnan(logs)) >= FEWEST_TIMES
    ]
    held = {unit_of(pair): {Yardstick.BASELINE} for measure, pair in followed if not measure.gpus}
    asked = latest.asked_for.asked | (latest.asked_for.present & held.keys())
    links = replace(latest.asked_for, asked=asked, missing=frozenset())
    why = f"fewer than {FEWEST_TIMES} captures have it; use `linkprobe compare`"
    rows = [links.cover(area, held, lambda pair: why) for area in RATE_AREAS]
    if groups := sum(bool(measure.gpus) for measure, _ in followed):
        rows.append(
            Coverage(Area.COLLECTIVES, groups, max(groups, len(Collective)), groups, (Yardstick.BASELINE,))
        )
    return tuple(rows)


def _joined(found: Mapping[str, Mapping[DatedAlert, Sequence[Difference]]]) -> Iterator[DatedAlert]:
    """Where the same classes of links slowed with the same change on several hosts, that is one finding."""
    entries = []
    for host, alerts in found.items():
        wide = [alert for alert in alerts if alert.part.kind is PartKind.MACHINE]
        for alert, changes in alerts.items():
            classes = frozenset(other.part for other in wide if other.since == alert.since)
            keys = {(alert.fails, classes, one.change): one for one in changes if alert in wide}
            entries.append((host, alert, keys))
    takers = Counter(key for _, key in {(host, key) for host, _, keys in entries for key in keys})
    together = defaultdict(list)
    for host, alert, keys in entries:
        if (key := max(keys, key=takers.__getitem__, default=None)) and takers[key] > 1:
            together[key].append((host, alert, keys[key]))
        else:
            yield alert.about(host)
    for group in together.values():
        first, alert, change = min(group, key=lambda entry: entry[1].since)
        hosts = tuple(dict.fromkeys(host for host, _, _ in group))
        yield replace(
            alert,
            summary=f"{counted(len(hosts), 'host')}, with {quoted(str(change))}: {alert.summary}",
            message=f"On {first}, the first: {alert.message} The hosts: {listed(hosts, most=8)}.",
            hosts=hosts,
            suspected=any(one.suspected for _, one, _ in group),
        )
