"""Compares many hosts: each with itself, as for an upgrade, or as two sets with none in common."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from statistics import fmean

from linkprobe.analyze.blame.rule import Hit, Rule, Stage
from linkprobe.analyze.compare.changes import find_differences
from linkprobe.analyze.compare.matching import Match
from linkprobe.analyze.compare.one_host import (
    Judgement,
    MachineResult,
    compare_machine,
    doubts_about_captures,
    doubts_about_rows,
    of_one_origin,
    remarks_about_rows,
    severity_of,
)
from linkprobe.analyze.compare.regressions import Regression, Shift, class_regressions, find_shifts
from linkprobe.analyze.compare.result import Difference, HostResult, HostStatus, Matching, Row, Uncompared
from linkprobe.analyze.compare.snapshot import Snapshot
from linkprobe.analyze.compare.unpaired import hosts_as_replicates, unpaired_leftovers, unpaired_rows
from linkprobe.analyze.model.alert import Alert, Severity
from linkprobe.analyze.model.coverage import Coverage, gaps_in, summed
from linkprobe.analyze.model.method import Kind, Measure, log_speed_of, reading_order
from linkprobe.analyze.model.wording import listed
from linkprobe.analyze.policy.file import Margins, Policy
from linkprobe.analyze.policy.margins import Scale
from linkprobe.analyze.stats.interval import reach_across, reach_of_mean, widest, without_strays
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import Origin

NODE_MISSING = Rule(
    "node-missing",
    fires="A host that is in BEFORE, or that `--expect` names, has no readable capture.",
    blind_spot="Which host a capture with no host name is from.",
    stage=Stage.NO_GPU,
)

Hosts = Mapping[str, Sequence[Snapshot]]


def judge_paired_hosts(before: Hosts, after: Hosts, policy: Policy) -> Judgement:
    results = {
        host: _without_cells(compare_machine(before[host], after[host], policy.margins))
        for host in sorted(before.keys() & after.keys())
    }
    rows = _pooled_rows(results.values(), policy.margins)
    differences = _common_differences(results)
    trial = _Trial(results)
    missing, new = sorted(before.keys() - after.keys()), sorted(after.keys() - before.keys())
    alerts = [
        *_shift_alerts(results, rows, trial, policy.margins),
        *trial.link_alerts(),
        *(
            missing_alert(host, "It is in BEFORE, and AFTER has no readable capture of it.")
            for host in missing
        ),
    ]
    alerts = policy.applied_to(alerts)
    doubtful = [host for host, result in results.items() if _doubt_about(result)]
    doubts = list(doubts_about_rows(rows))
    if doubtful:
        doubts.append(f"Not wholly compared: {listed(doubtful)}.")
    remarks = [f"{counted(len(results), 'host')} paired by name; each row pools the hosts."]
    if new:
        remarks.append(f"Only in AFTER, so not compared: {listed(new)}.")
    if worse := sorted(_far_worse({host: after[host] for host in new}, before, policy.margins)):
        doubts.append(
            f"New, and far worse than a like host of BEFORE: {listed(worse)}. Run `linkprobe fleet`."
        )
    return Judgement(
        matching=Matching.HOST,
        differences=differences,
        rows=rows,
        uncompared=_all_uncompared(results.values()),
        coverage=_coverage(results),
        hosts=_host_results(results, alerts, missing, new),
        alerts=tuple(alerts),
        doubts=tuple(doubts),
        remarks=(*remarks, *remarks_about_rows(rows)),
    )


def _far_worse(new: Hosts, before: Hosts, margins: Margins) -> Iterator[str]:
    """A host with no baseline of its own is held only to one with the same GPU models, if there is one."""

    def models(snapshot: Snapshot) -> frozenset[str | None]:
        return frozenset(device.model for device in snapshot.devices)

    for kind in {models(repeats[-1]) for repeats in new.values()}:
        if alike := [one for one in _captures(before) if models(one) == kind]:
            example = [typical(alike)]
            for host in (host for host in new if models(new[host][-1]) == kind):
                result = compare_machine(example, new[host], margins)
                if result.regressions or _far_shifts(result, margins):
                    yield host


def _far_shifts(result: MachineResult, margins: Margins) -> dict[Kind, Hit]:
    return {kind: hit for kind, hit in result.shifts.items() if hit.share < 1 - margins.compare_cell}


def missing_alert(host: str, evidence: str) -> Alert:
    """There is no machine to place it on, so it is the one alert that does not come from blame."""
    alert = Alert(
        rule=NODE_MISSING.name,
        severity=Severity.WARNING,
        summary="no capture",
        message=evidence,
        causes=("the node is down or drained", "its capture failed, or went to another folder"),
        next="linkprobe check",
    )
    return alert.about(host)


def _doubt_about(result: MachineResult) -> str | None:
    return next(iter([*result.doubts, *doubts_about_rows(result.rows), *gaps_in(result.coverage)]), None)


def _coverage(results: Mapping[str, MachineResult]) -> tuple[Coverage, ...]:
    return summed({host: result.coverage for host, result in results.items()})


def _without_cells(result: MachineResult) -> MachineResult:
    """A thousand hosts have a million cells, and their alerts have said all that the cells can."""
    return replace(result, rows=tuple(replace(row, cells=()) for row in result.rows))


class _Trial:
    """Which hosts took each change. A change is cleared of a fault if most of those hosts do not have it."""

    def __init__(self, results: Mapping[str, MachineResult]) -> None:
        self._results = results
        self._takers = defaultdict(set)
        self._with_part = defaultdict(set)
        for host, result in results.items():
            for difference in result.differences:
                self._takers[difference.change].add(host)
            for regression in result.regressions:
                self._with_part[regression.alert.part.kind].add(host)

    def advised(self, regression: Regression, harmed: Set[str]) -> Alert:
        def cleared(difference: Difference) -> bool:
            takers = self._takers[difference.change]
            return 2 * len(takers & harmed) <= len(takers)

        return regression.advised(cleared)

    def link_alerts(self) -> Iterator[Alert]:
        for host, result in self._results.items():
            for regression in result.regressions:
                yield self.advised(regression, self._with_part[regression.alert.part.kind]).about(host)

    def class_alerts(self, host: str, hits: Sequence[Hit], harmed: Set[str]) -> Iterator[Alert]:
        result = self._results[host]
        for regression in class_regressions(result.vendor, hits, result.differences):
            yield self.advised(regression, harmed).about(host)


def _pooled_rows(results: Iterable[MachineResult], margins: Margins) -> tuple[Row, ...]:
    by_measure: dict[Measure, list[Row]] = defaultdict(list)
    for result in results:
        for row in result.rows:
            by_measure[row.measure].append(row)
    return tuple(
        _pooled(Scale(measure, margins), by_measure[measure]) for measure in reading_order(by_measure)
    )


def _pooled(scale: Scale, rows: Sequence[Row]) -> Row:
    shifts = [math.log(row.ratio.ratio) for row in rows]
    places = without_strays(shifts, scale.single)
    ratios = [rows[place].ratio for place in places]
    reaches = [math.log(ratio.high / ratio.ratio) for ratio in ratios if ratio.high]
    reach = widest(
        reach_of_mean(reaches),
        reach_across([shifts[place] for place in places]),
    )
    ratio = scale.judge(
        fmean(log_speed_of(scale.measure, ratio.before) for ratio in ratios),
        fmean(log_speed_of(scale.measure, ratio.after) for ratio in ratios),
        reach,
        scale.pooled(sum(rows[place].count for place in places), same_hardware=True),
    )
    return Row(measure=scale.measure, ratio=ratio, count=len(rows))


def _shift_alerts(
    results: Mapping[str, MachineResult], rows: Sequence[Row], trial: _Trial, margins: Margins
) -> Iterator[Alert]:
    """Hosts on which one class has slowed alike share one alert. One far from them keeps its own."""
    overall = {shift.kind: shift for shift in find_shifts(rows)}
    shared: dict[tuple[str, ...], list[Hit]] = defaultdict(list)
    apart: dict[str, list[Hit]] = defaultdict(list)
    harmed: dict[Hit, list[str]] = {}
    for kind in Kind:
        own = {host: result.shifts[kind] for host, result in results.items() if kind in result.shifts}
        ratios = _beyond_margin(results, overall[kind]) if kind in overall else {}
        ratios |= {host: hit.share for host, hit in own.items()}
        hosts = sorted(ratios)
        harmed |= dict.fromkeys(own.values(), hosts)
        logs = [math.log(ratios[host]) for host in hosts]
        alike = tuple(hosts[place] for place in without_strays(logs, margins.compare_cell)) if hosts else ()
        together = find_shifts(_pooled_rows((results[host] for host in alike), margins))
        shift = next((shift for shift in together if shift.kind is kind), overall.get(kind))
        if shift and (len(alike) > 1 or not own):
            shared[alike].append(shift.hit(f"on {len(alike)} of {counted(len(results), 'host')}"))
            harmed[shared[alike][-1]] = hosts
        else:
            alike = ()
        for host in sorted(own.keys() - set(alike)):
            apart[host].append(own[host])
    for alike, hits in shared.items():
        common = _common_differences(results, alike)
        vendor = results[min(alike or results)].vendor
        for regression in class_regressions(vendor, hits, common):
            alert = trial.advised(regression, {host for hit in hits for host in harmed[hit]})
            yield replace(alert, message=f"{alert.message} The hosts: {listed(alike, most=8)}.", hosts=alike)
    for host, hits in apart.items():
        yield from trial.class_alerts(host, hits, {other for hit in hits for other in harmed[hit]})


def _beyond_margin(results: Mapping[str, MachineResult], shift: Shift) -> dict[str, float]:
    """Once all hosts together have proved a shift, a host's own estimate is enough to count it in."""
    return {
        host: row.ratio.ratio
        for host, result in results.items()
        for row in result.rows
        if row.measure == shift.lead.measure and row.ratio.ratio < 1 - shift.lead.ratio.margin
    }


def _common_differences(
    results: Mapping[str, MachineResult], among: Sequence[str] = ()
) -> tuple[Difference, ...]:
    """The commonest first; with `among`, only those that most of these hosts have."""
    found: dict[Hashable, dict[str, Difference]] = defaultdict(dict)
    for host, result in results.items():
        for difference in result.differences:
            found[difference.change][host] = difference
    common = sorted(
        (hosts for hosts in found.values() if not among or 2 * len(hosts.keys() & among) > len(among)),
        key=len,
        reverse=True,
    )
    return tuple(_across(hosts, len(results)) for hosts in common)


def _across(hosts: Mapping[str, Difference], total: int) -> Difference:
    host, difference = next(iter(hosts.items()))
    if len(hosts) == 1:
        return replace(difference, where=", ".join(filter(None, (host, difference.where))))
    return replace(difference, where=f"all {total} hosts" if len(hosts) == total else f"{len(hosts)} hosts")


def _all_uncompared(results: Iterable[MachineResult]) -> tuple[Uncompared, ...]:
    counts: Counter[tuple[str, str]] = Counter()
    for result in results:
        for item in result.uncompared:
            counts[item.what, item.reason] += item.count
    return tuple(Uncompared(what, reason, count) for (what, reason), count in counts.items())


def _host_results(
    results: Mapping[str, MachineResult],
    alerts: Sequence[Alert],
    missing: Collection[str],
    new: Collection[str],
) -> tuple[HostResult, ...]:
    faults = [alert for alert in alerts if alert.fails]
    # The last one stands: a host's own alert before a shared one, and a critical one before either.
    faults.sort(key=lambda alert: (alert.severity is Severity.CRITICAL, -len(alert.hosts)))
    worst = {host: alert.summary_under(host) for alert in faults for host in alert.hosts}
    hosts = [HostResult(host, HostStatus.MISSING) for host in missing]
    hosts += [HostResult(host, HostStatus.NEW) for host in new]
    for host, result in results.items():
        doubt = _doubt_about(result)
        if host in worst:
            hosts.append(HostResult(host, HostStatus.REGRESSED, worst[host]))
        else:
            hosts.append(HostResult(host, HostStatus.INCONCLUSIVE if doubt else HostStatus.PASS, doubt))
    return tuple(sorted(hosts, key=lambda result: list(HostStatus).index(result.status)))


def judge_unpaired_hosts(before: Hosts, after: Hosts, margins: Margins) -> Judgement:
    old, new, foreign = of_one_origin(_captures(before), _captures(after))
    examples = typical(old), typical(new)
    comparable = examples[0].run.origin is examples[1].run.origin
    before, after = _only(before, old[0].run.origin), _only(after, new[0].run.origin)
    first, second = hosts_as_replicates(before.values()), hosts_as_replicates(after.values())
    rows = unpaired_rows(first, second, margins) if comparable else ()
    differences = find_differences(*examples, Match(Matching.CLASS))
    shifts, extent = find_shifts(rows), f"over {counted(len(after), 'host')}"
    hits = [shift.hit(extent, severity_of(shift, *examples, margins)) for shift in shifts]
    alerts = [regression.advised() for regression in class_regressions(examples[1].vendor, hits, differences)]
    # The rows leave out a host that strays far from the others, so it must be named by itself.
    results = {
        host: _without_cells(compare_machine(examples[:1], after[host], margins, shifts))
        for host in sorted(after)
    }
    trial, shifted = _Trial(results), {shift.kind for shift in shifts}
    strays = {
        host: own
        for host, result in results.items()
        if (own := [hit for kind, hit in _far_shifts(result, margins).items() if kind not in shifted])
    }
    alerts += trial.link_alerts()
    alerts += [
        alert for host, own in strays.items() for alert in trial.class_alerts(host, own, strays.keys())
    ]
    return Judgement(
        matching=Matching.CLASS,
        differences=differences,
        rows=rows,
        uncompared=foreign + (unpaired_leftovers(first, second) if comparable else ()),
        coverage=_coverage(results),
        alerts=tuple(alerts),
        doubts=(*doubts_about_rows(rows), *doubts_about_captures(old, new)),
        remarks=(
            "No host is on both sides, so the two sets are compared by class of link. "
            "Each host of AFTER is also compared with one typical host of BEFORE.",
            *remarks_about_rows(rows),
        ),
    )


def typical(side: Sequence[Snapshot]) -> Snapshot:
    """Of those with the commonest machine and driver, the last that has the commonest tests."""
    commonest = Counter(snapshot.description for snapshot in side).most_common(1)[0][0]
    alike = [snapshot for snapshot in reversed(side) if snapshot.description == commonest]
    # A narrow capture, or one with a busy or broken GPU, is no baseline for the others.
    plans = [frozenset((m, len(series.pairs)) for m, series in one.series.items()) for one in alike]
    counts = Counter(plans)
    return alike[plans.index(max(counts, key=lambda plan: (counts[plan], sum(n for _, n in plan))))]


def _captures(hosts: Hosts) -> list[Snapshot]:
    return [snapshot for repeats in hosts.values() for snapshot in repeats]


def _only(hosts: Hosts, origin: Origin) -> Hosts:
    kept = {host: [f for f in repeats if f.run.origin is origin] for host, repeats in hosts.items()}
    return {host: repeats for host, repeats in kept.items() if repeats}
