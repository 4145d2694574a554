"""From each node's profile to one verdict on a fleet."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from itertools import chain

from linkprobe.analyze.compare.judge import silence_remarks
from linkprobe.analyze.compare.many_hosts import NODE_MISSING, missing_alert
from linkprobe.analyze.compare.regressions import REGRESSION
from linkprobe.analyze.compare.result import Skipped, doubts_about_skipped
from linkprobe.analyze.fleet.contrasts import check_key, find_contrasts, split_by, value_of
from linkprobe.analyze.fleet.groups import Shape, assign_groups
from linkprobe.analyze.fleet.latest import NODE_STALE, current_profiles, newest_first
from linkprobe.analyze.fleet.outliers import (
    NODE_OUTLIER,
    Norm,
    Standing,
    far_out_rows,
    find_norms,
    find_standings,
)
from linkprobe.analyze.fleet.profile import Profile
from linkprobe.analyze.fleet.result import Distribution, Fleet, Group, Node
from linkprobe.analyze.model.alert import Alert, Severity, Verdict, verdict_of, worst_first
from linkprobe.analyze.model.coverage import gaps_in, summed
from linkprobe.analyze.model.method import Measure, figure_of, main_measures, reading_order
from linkprobe.analyze.model.rule_names import NODE_RULES
from linkprobe.analyze.model.wording import listed
from linkprobe.analyze.policy.file import Policy
from linkprobe.schemas.text import counted

_VERDICT_RANK = {Verdict.FAIL: 0, Verdict.INCONCLUSIVE: 1, Verdict.PASS: 2}


def judge_fleet(
    profiles: Sequence[Profile],
    skipped: Sequence[Skipped],
    *,
    by: str | None = None,
    expected: Sequence[str] = (),
    max_age: timedelta | None = None,
    policy: Policy | None = None,
) -> Fleet:
    policy = policy or Policy()
    if by is not None:
        check_key(by, [profile.node for profile in profiles])
    machines = newest_first(profiles)
    current = current_profiles(machines, datetime.now(timezone.utc), max_age)
    judged = _judge_groups(current, _for_contrasts(machines, current, by), by, policy)
    nodes = sorted((node for group in judged for node in group.nodes), key=_worst_node_first)
    places = {node.capture: place for place, node in enumerate(nodes)}
    missing = missing_hosts(expected, {name for node in nodes for name in _names_of(node)})
    absent = (
        missing_alert(host, "--expect names it, and no readable capture is from it.") for host in missing
    )
    alerts = [
        *policy.applied_to(alert for group in judged for alert in group.alerts),
        *(
            replace(
                alert.about(node.name),
                hosts=(node.host,) if node.host else (),
                capture=alert.capture or node.capture,
            )
            for node in nodes
            for alert in node.alerts
        ),
        *policy.applied_to(absent),
    ]
    doubts = list(_doubts(nodes, skipped))
    if max_age and (undated := [node.name for node in nodes if not node.started_at]):
        doubts.append(f"--max-age cannot be checked for {listed(undated)}, since an import has no date.")
    compared = summed({node.name: node.coverage for node in nodes})
    own = [row for one in current for row in (*one.coverage, *one.passive)]
    passive = [one.node.name for one in current if one.passive]
    return Fleet(
        verdict=verdict_of(alerts, [*compared, *own], in_doubt=bool(doubts), passive=bool(passive)),
        remarks=(
            *doubts,
            *([f"Checked passively, so a pass says nothing of speed: {listed(passive)}."] if passive else []),
            *_remarks(nodes, len(profiles) - len(current), by, judged, bool(missing)),
            *silence_remarks(policy, (NODE_OUTLIER, NODE_MISSING, NODE_STALE, REGRESSION)),
        ),
        coverage=compared,
        nodes=tuple(nodes),
        groups=tuple(group.placed(places) for group in judged),
        by=by,
        missing=missing,
        skipped=tuple(skipped),
        alerts=worst_first(alerts),
    )


def _for_contrasts(
    machines: Iterable[Sequence[Profile]], current: Sequence[Profile], by: str | None
) -> list[Profile]:
    """Each node's latest capture with each value of `by` that it had earlier."""
    now = {(profile.node.name, value_of(profile.node, by)) for profile in current}
    latest = {(p.node.name, value_of(p.node, by)): p for own in machines for p in reversed(own)}
    return [profile for key, profile in latest.items() if key not in now]


def _judge_groups(
    current: Sequence[Profile], earlier: Sequence[Profile], by: str | None, policy: Policy
) -> list[Judged]:
    leaders = assign_groups(profile.shape for profile in current)
    members: dict[Shape, list[Profile]] = defaultdict(list)
    for profile in current:
        members[leaders[profile.shape]].append(profile)
    return [
        judge_group(
            shape, number, members[shape], [s for s in earlier if leaders.get(s.shape) == shape], by, policy
        )
        for number, shape in enumerate(sorted(members, key=lambda shape: (-len(members[shape]), shape.name)))
    ]


def _names_of(node: Node) -> list[str]:
    """A scheduler's name for a node need not be its host name, so the label `node` may give it."""
    return [name for name in (node.host, node.labels.get("node")) if name]


def _worst_node_first(node: Node) -> tuple[object, ...]:
    critical = any(alert.severity is Severity.CRITICAL for alert in node.alerts)
    share = math.inf if node.share is None else node.share
    return _VERDICT_RANK[node.verdict], not critical, share, node.name, node.capture


def _doubts(nodes: Sequence[Node], skipped: Sequence[Skipped]) -> Iterator[str]:
    yield from doubts_about_skipped(skipped)
    if unsettled := [node.name for node in nodes if node.verdict is Verdict.INCONCLUSIVE]:
        yield f"Inconclusive on {counted(len(unsettled), 'node')}: {listed(unsettled)}."
    if not nodes:
        yield "No node was judged."


def _remarks(
    nodes: Sequence[Node], superseded: int, by: str | None, judged: Sequence[Judged], any_missing: bool
) -> Iterator[str]:
    if superseded:
        yield (
            f"Each node is judged by its latest capture. For what that leaves out, "
            f"{counted(superseded, 'older one')} may still count. `linkprobe history` finds steps in them."
        )
    if any_missing and (nameless := sum(not _names_of(node) for node in nodes)):
        yield f"--expect cannot match {counted(nameless, 'capture')} with no host name."
    if by and (lacking := [node.name for node in nodes if not value_of(node, by)]):
        yield f"No value for {by}, so left out of --by: {listed(lacking)}."
    if by and not any(one.group.contrasts for one in judged):
        yield f"Like nodes all have the same {by}, so --by had nothing to compare."
    for group in judged:
        yield from group.remarks


def missing_hosts(expected: Iterable[str], found: Collection[str]) -> tuple[str, ...]:
    """Case does not matter, and a short name matches the same name with a domain."""
    names = {name.casefold() for name in found}
    known = names | {_short(name) for name in names}
    return tuple(
        name for name in expected if name.casefold() not in known and _short(name.casefold()) not in names
    )


def _short(name: str) -> str:
    return name if name.replace(".", "").isdigit() else name.partition(".")[0]


@dataclass(frozen=True)
class Judged:
    """A group before the fleet's nodes are put in order: its places are still those of `nodes`."""

    group: Group
    nodes: Sequence[Node]
    # Those about more than one node.
    alerts: Sequence[Alert]
    remarks: Sequence[str]

    def placed(self, places: Mapping[str, int]) -> Group:
        """`places` gives each capture's place in the fleet."""
        members = tuple(places[node.capture] for node in self.nodes)
        distributions = tuple(
            replace(spread, outliers=tuple(sorted(members[place] for place in spread.outliers)))
            for spread in self.group.distributions
        )
        return replace(self.group, nodes=members, distributions=distributions)


def judge_group(
    shape: Shape,
    number: int,
    members: Sequence[Profile],
    earlier: Sequence[Profile],
    by: str | None,
    policy: Policy,
) -> Judged:
    """`earlier` are older captures of these hosts with another value of `by`, for the contrasts."""
    norms = find_norms(members, policy.margins)
    contrasts = list(find_contrasts(members, earlier, by, policy.margins)) if by else []
    rows = far_out_rows(members, norms)
    # What all the nodes with one driver share is one finding about the driver, not one for each node. So a
    # node whose value has had such a finding is set only against the others with that value.
    explained = {name for _, alerts in contrasts for alert in alerts for name in alert.hosts}
    for camp in split_by(members, by).values():
        if len(camp) > 1 and all(member.node.name in explained for member in camp):
            rows |= far_out_rows(camp, find_norms(camp, policy.margins))
    ordered = find_standings(members, norms, rows)
    nodes = [
        _with_standing(member, number, standing, policy)
        for member, standing in zip(members, ordered, strict=True)
    ]
    # A class that only a damaged node has, such as one link fewer, is no headline for the group.
    coverage = {measure: len(norm.replicates) for measure, norm in norms.items()}
    most = max(coverage.values(), default=0)
    main = main_measures({measure: count for measure, count in coverage.items() if 2 * count >= most})
    group = Group(
        name=shape.name,
        origin=shape.origin,
        nodes=tuple(range(len(nodes))),
        distributions=tuple(_distribution(m, norms[m], ordered, m in main) for m in reading_order(norms)),
        contrasts=tuple(contrast for contrast, _ in contrasts),
    )
    return Judged(
        group=group,
        nodes=nodes,
        alerts=[alert for _, alerts in contrasts for alert in alerts],
        remarks=list(_group_remarks(nodes, ordered, by)),
    )


def _with_standing(profile: Profile, group: int, standing: Standing, policy: Policy) -> Node:
    node = profile.node
    # Its own rules have had the policy's section for its model.
    alerts = worst_first(
        chain.from_iterable(
            [alert] if alert.rule in NODE_RULES else policy.applied_to([alert])
            for alert in (*node.alerts, *standing.alerts)
        )
    )
    coverage = (*profile.coverage, *profile.passive, *standing.coverage)
    in_doubt = node.verdict is Verdict.INCONCLUSIVE
    verdict = verdict_of(alerts, coverage, in_doubt=in_doubt, passive=bool(profile.passive))
    doubt = node.summary or next(iter(gaps_in(coverage)), None)
    return replace(
        node,
        group=group,
        verdict=verdict,
        summary=alerts[0].summary if verdict is Verdict.FAIL else doubt,
        alerts=alerts,
        share=standing.share,
        coverage=standing.coverage,
    )


def _distribution(
    measure: Measure, norm: Norm, standings: Sequence[Standing], headline: bool
) -> Distribution:
    figures = {place: figure_of(measure, replicate.speed.log) for place, replicate in norm.replicates.items()}
    return Distribution(
        measure=measure,
        values=tuple(figures.get(place) for place in range(len(standings))),
        median=figure_of(measure, norm.middle),
        lowest=min(figures.values()),
        highest=max(figures.values()),
        limit=norm.limit(max(norm.replicates.values(), key=lambda replicate: replicate.links)),
        outliers=tuple(place for place in figures if measure in standings[place].slower),
        headline=headline,
    )


def _group_remarks(nodes: Sequence[Node], standings: Sequence[Standing], by: str | None) -> Iterator[str]:
    if len(nodes) == 1:
        yield f"No other node is like {nodes[0].name}, so only its own rules ran."
    ahead = [node.name for node, standing in zip(nodes, standings, strict=True) if standing.ahead]
    if ahead and not by:
        yield f"Most nodes of one group may be slow, since these are far faster: {listed(ahead)}. Try --by."
