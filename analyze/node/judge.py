"""From a capture to its verdict: estimates, then the rules' hits, then the fewest causes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

from linkprobe.analyze.blame.explain import blame
from linkprobe.analyze.blame.finding import Finding
from linkprobe.analyze.blame.message import word
from linkprobe.analyze.blame.rule import Effect, Hit, Rule, Stage
from linkprobe.analyze.model.alert import SEVERITY_RANK, Alert, Severity, Verdict, verdict_of, worst_first
from linkprobe.analyze.model.coverage import CONFIDENTIAL
from linkprobe.analyze.model.rule_names import NODE_RULES
from linkprobe.analyze.model.wording import quoted
from linkprobe.analyze.node.collectives import judge_curves
from linkprobe.analyze.node.coverage import cover_node
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.meanwhile import placement, with_workarounds
from linkprobe.analyze.node.remarks import assurances, doubts, size_effect
from linkprobe.analyze.node.result import Analysis, Requirement, Unchecked
from linkprobe.analyze.node.rules.hits import Demand, Gap, Held, Observation
from linkprobe.analyze.node.soak import summarise_soak
from linkprobe.analyze.node.summaries import (
    expect,
    fit_links,
    like_main_cells,
    measure_asymmetry,
    summarise_classes,
)
from linkprobe.analyze.policy.file import Policy
from linkprobe.analyze.stats.estimate import estimate_cells
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import endpoint_order

_MODULES = [import_module(f"linkprobe.analyze.node.rules.{name.replace('-', '_')}") for name in NODE_RULES]
CHECKS: dict[Rule, Callable[[Evidence], Iterable[Observation]]] = {
    module.RULE: module.check for module in sorted(_MODULES, key=lambda module: module.RULE.rank)
}
_HARMFUL = (Stage.BAD_MEMORY, Stage.WRONG_DATA, Stage.FAILED_COPY)


def analyze(capture: Capture, policy: Policy | None = None, *, summaries: bool = True) -> Analysis:
    """Judge a capture. Without `summaries`, what only a report on this one capture needs is left empty."""
    policy = (policy or Policy()).for_models(device.model for device in capture.devices)
    estimates = estimate_cells(capture)
    evidence = Evidence(capture, estimates, policy)
    results = {rule: _observed(evidence, check) for rule, check in CHECKS.items()}

    # Silence comes after blame, or the next rule in line would report the same fault.
    findings = blame(evidence, [hit for own in results.values() for hit in own if isinstance(hit, Hit)])
    heard = [audible for finding in findings if (audible := _heard(finding, policy))]
    alerts = with_workarounds(evidence, _worded(evidence, heard))
    coverage = cover_node(
        evidence, (held for own in results.values() for held in own if isinstance(held, Held))
    )
    gaps = {rule: gap for rule, own in results.items() if (gap := _unchecked(rule, own, findings, policy))}
    unmet = [gap.reason for rule, gap in gaps.items() if rule.demanded and gap.applies and not gap.silenced]
    # Silencing a disturbance hides its note; the figures that it excused are still not known to be good.
    weighed = heard + [f for f in findings if f.is_disturbance and f not in heard]
    remarks = tuple(doubts(evidence, weighed, coverage, unmet))
    verdict = verdict_of(alerts, coverage, in_doubt=bool(remarks), passive=evidence.passive)
    return Analysis(
        capture=capture,
        verdict=verdict,
        remarks=tuple(assurances(evidence, coverage)) if verdict is Verdict.PASS else remarks,
        coverage=coverage,
        estimates=estimates,
        expectations=expect(evidence) if summaries else {},
        classes=summarise_classes(evidence) if summaries else (),
        asymmetry=measure_asymmetry(evidence) if summaries else (),
        fits=fit_links(evidence) if summaries else (),
        collectives=tuple(judge_curves(evidence)),
        placement=placement(evidence, alerts) if summaries else None,
        soak=summarise_soak(evidence, evidence.soak) if summaries and evidence.soak else None,
        policy=policy.name,
        requirements=_requirements(results.values(), findings),
        alerts=alerts,
        unchecked=tuple(gaps.values()),
        checked=tuple(rule.name for rule in CHECKS if rule not in gaps),
    )


def _observed(evidence: Evidence, check: Callable[[Evidence], Iterable[Observation]]) -> list[Observation]:
    reports = list(check(evidence))
    if not evidence.is_confidential:
        return reports
    return _untimed(reports)


def _untimed(reports: Sequence[Observation]) -> list[Any]:
    """Under confidential computing, no timing can be judged."""
    kept: list[Any] = [
        replace(r, reports=_untimed(r.reports)) if isinstance(r, Demand) else r
        for r in reports
        if not (isinstance(r, Held) or (isinstance(r, Hit) and r.timed))
    ]
    return [*kept, Gap(CONFIDENTIAL)] if len(kept) < len(reports) else kept


def _unchecked(
    rule: Rule, reports: list[Observation], findings: list[Finding], policy: Policy
) -> Unchecked | None:
    """None if the rule ran in full."""
    if rule.name in policy.silenced:
        held = sum(finding.rule is rule for finding in findings)
        effect = f", which held back {counted(held, 'finding')}" if held else ""
        reason = f"silenced by the policy ({quoted(policy.silenced[rule.name])}){effect}"
        return Unchecked(rule.name, reason, silenced=True)
    if not (gaps := [report for report in reports if isinstance(report, Gap)]):
        return None
    ran = any(gap.partial for gap in gaps) or any(
        isinstance(r, Hit) or (isinstance(r, Held) and r.figures) for r in reports
    )
    reason = "; ".join(sorted({gap.reason for gap in gaps}))
    return Unchecked(rule.name, reason, partial=ran, applies=any(gap.applies for gap in gaps))


def _heard(finding: Finding, policy: Policy) -> Finding | None:
    """A silenced finding takes with it all that it explains, except what the policy itself demands."""
    if finding.rule.name not in policy.silenced:
        return finding
    unmet = [h for h in finding.shown if h.rule.demanded and h.fails and h.rule.name not in policy.silenced]
    return Finding(finding.part, unmet, []) if unmet else None


def _least_severity(finding: Finding, policy: Policy) -> Severity:
    """A severity takes a rule's symptoms with it, but no harm to data, and nothing the policy names."""
    firm = (
        policy.severities.get(hit.rule.name, hit.severity)
        for hit in (finding.shown if finding.fails else ())
        if hit.fails and hit.rule is not finding.rule and hit.rule.name not in policy.silenced
        if hit.rule.demanded or hit.rule.name in policy.severities or hit.stage in _HARMFUL
    )
    return min(firm, key=SEVERITY_RANK.__getitem__, default=Severity.NOTE)


def _requirements(results: Iterable[list[Observation]], findings: list[Finding]) -> tuple[Requirement, ...]:
    excused = {hit for finding in findings if finding.is_disturbance for hit in finding.explained}

    def result(demand: Demand) -> Verdict:
        hits = [report for report in demand.reports if isinstance(report, Hit)]
        if demand.unmet or any(hit.fails and hit not in excused for hit in hits):
            return Verdict.FAIL
        gaps = [report for report in demand.reports if isinstance(report, Gap)]
        in_doubt = hits or gaps or demand.partial or demand.measured is None
        return Verdict.INCONCLUSIVE if in_doubt else Verdict.PASS

    demands = (report for own in results for report in own if isinstance(report, Demand))
    return tuple(Requirement(one.key, one.required, one.measured, result(one)) for one in demands)


def _worded(evidence: Evidence, findings: list[Finding]) -> tuple[Alert, ...]:
    """The worst first."""
    rounds = max((estimate.rounds for estimate in evidence.estimates.values()), default=1)
    ranks = {}
    for finding in findings:
        alert = word(evidence, finding, remarks=size_effect(evidence, finding), rounds=rounds)
        alert = evidence.policy.graded(alert, _least_severity(finding, evidence.policy))
        if finding.lead.effect is not Effect.BREAKAGE:  # a wrong copy at one size says nothing of another
            alert = replace(alert, like_cells=like_main_cells(evidence, alert.cells))
        places = [endpoint_order(end) for end in (*alert.gpus, *(alert.pairs[0] if alert.pairs else ()))]
        ranks[alert] = finding.rule.rank, places, alert.summary
    return worst_first(sorted(ranks, key=ranks.__getitem__))
