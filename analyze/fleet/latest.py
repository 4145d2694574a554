"""Which captures speak for each node now, and the rule `node-stale`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from operator import attrgetter
from statistics import median_high

from linkprobe.analyze.blame.advice import Advice
from linkprobe.analyze.blame.rule import Rule, Stage
from linkprobe.analyze.compare.machines import by_machine
from linkprobe.analyze.compare.snapshot import start_time
from linkprobe.analyze.fleet.profile import Profile
from linkprobe.analyze.model.alert import Alert, Severity, Verdict
from linkprobe.analyze.model.coverage import AREAS, Area, area_of
from linkprobe.analyze.model.parts import Pair, unit_of
from linkprobe.analyze.model.wording import day, quoted
from linkprobe.schemas.vocabulary import Load

NODE_STALE = Rule(
    "node-stale",
    fires=(
        "A node's latest capture is older than `--max-age`, or without that option a week older than most "
        "nodes'; or a capture is dated in the future."
    ),
    blind_spot="A whole fleet of old captures, without `--max-age`.",
    stage=Stage.NO_GPU,
)
_TOO_OLD = Advice(
    ("the node is down or drained", "its newer captures failed, or went elsewhere"), "linkprobe check"
)
_WRONG_CLOCK = Advice(("the node's clock is wrong", "this machine's clock is wrong"), "timedatectl")

_BEHIND_MOST = timedelta(days=7)
# A clock that is set to the wrong time zone is less far out.
_CLOCK_ERROR = timedelta(days=1)


def newest_first(profiles: Iterable[Profile]) -> list[list[Profile]]:
    """Each machine's captures, the newest first, under a name of its own."""
    machines = defaultdict(list)
    for name, own in by_machine(sorted(profiles, key=_time), attrgetter("node.name", "uuids")).items():
        for profile in reversed(own):
            machines[name, profile.node.origin].append(
                replace(profile, node=replace(profile.node, name=name))
            )
    return list(machines.values())


def current_profiles(
    machines: Sequence[Sequence[Profile]], now: datetime, max_age: timedelta | None
) -> list[Profile]:
    """Each machine's latest capture, or all of one age, with what that leaves standing of earlier ones."""
    current = []
    for own in machines:
        future = [profile for profile in own if _time(profile) > now + _CLOCK_ERROR]
        dated = own[len(future) :] or own
        earlier = [profile for profile in dated if _time(profile) < _time(dated[0])]
        for latest in reversed(dated[: len(dated) - len(earlier)]):
            profile = _with_earlier(latest, earlier)
            if future:
                detail = (
                    f"{quoted(future[0].node.capture)} is dated {_day(future[0])}, which is in the future."
                )
                profile = _stale(profile, "a capture is dated in the future", detail, _WRONG_CLOCK)
            current.append(profile)
    times = [time for profile in current if (time := profile.node.started_at) and time <= now + _CLOCK_ERROR]
    if not times:
        return current
    oldest = now - max_age if max_age else median_high(times) - _BEHIND_MOST
    limit = "--max-age allows" if max_age else "a week before most nodes'"
    return [_if_too_old(profile, oldest, limit) for profile in current]


def _if_too_old(profile: Profile, oldest: datetime, limit: str) -> Profile:
    if (profile.node.started_at or oldest) >= oldest:
        return profile
    detail = f"Its latest capture is from {_day(profile)}, which is earlier than {limit}."
    return _stale(profile, f"last captured on {_day(profile)}", detail, _TOO_OLD)


def _with_earlier(latest: Profile, earlier: Iterable[Profile]) -> Profile:
    """A narrow capture clears only what it covers. Earlier findings and figures stand for the rest."""
    left, under_load = _left(latest), _areas(latest, *Load) - _areas(latest, Load.ALONE)
    for profile in earlier:
        # Copies under load have wide margins, so they do not clear what lone copies showed.
        loaded = under_load & _areas(profile, Load.ALONE)
        if not (left or loaded) or (latest.passive and profile.passive):
            continue
        known = {(alert.rule, alert.part) for alert in latest.node.alerts}
        standing = [
            replace(
                alert,
                message=f"On {_day(profile)}, and not measured again since: {alert.message}",
                capture=profile.node.capture,
            )
            for alert in profile.node.alerts
            if (alert.fails or alert.suspected) and (alert.rule, alert.part) not in known
            if _is_left(alert, left, latest) or not loaded.isdisjoint(map(area_of, alert.pairs))
        ]
        replicates = latest.replicates
        areas = {area_of(pair) for pair in left - _left(profile)} | loaded
        for measure, old in profile.replicates.items():
            if AREAS.get(measure.test.kind) in areas:
                replicates[measure] = min(old, replicates.get(measure, old), key=lambda one: one.speed.log)
        node = replace(latest.node, alerts=(*latest.node.alerts, *standing))
        if standing and node.verdict is Verdict.PASS:
            node = replace(node, verdict=Verdict.INCONCLUSIVE, summary=standing[0].summary)
        under_load -= loaded
        latest, left = replace(latest, node=node).with_replicates(replicates), left & _left(profile)
    return latest


def _left(profile: Profile) -> frozenset[Pair]:
    return frozenset().union(*(row.left for row in profile.coverage))


def _areas(profile: Profile, *loads: Load) -> set[Area | None]:
    return {AREAS.get(one.test.kind) for one in profile.measures if one.test.load in loads}


def _is_left(alert: Alert, left: frozenset[Pair], latest: Profile) -> bool:
    """A finding with no pairs comes from the driver, which is asked about any GPU that is measured at all."""
    if alert.pairs:
        return not left.isdisjoint(map(unit_of, alert.pairs))
    if not alert.gpus:
        return not any(row.judged for row in latest.coverage)
    # A GPU has a direction to and from each other GPU and the host, and its memory.
    return any(sum(gpu in pair for pair in left) > 2 * latest.node.gpus for gpu in alert.gpus)


def _stale(profile: Profile, brief: str, detail: str, advice: Advice) -> Profile:
    alert = Alert(
        rule=NODE_STALE.name,
        severity=Severity.WARNING,
        summary=brief,
        message=detail,
        causes=advice.causes,
        next=advice.command_for(None),
    )
    return replace(profile, node=replace(profile.node, alerts=(*profile.node.alerts, alert)))


def _time(profile: Profile) -> datetime:
    return start_time(profile.node.started_at)


def _day(profile: Profile) -> str:
    return day(profile.node.started_at) if profile.node.started_at else "an unknown date"
