"""From a capture to its verdict: estimates, then the rules' hits, then the fewest causes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib import import_module

from linkprobe.analyze.blame.explain import blame
from linkprobe.analyze.blame.finding import Finding
from linkprobe.analyze.blame.message import word
from linkprobe.analyze.blame.rule import Effect, Hit, Rule
from linkprobe.analyze.model.alert import Alert, Verdict, verdict_of, worst_first
from linkprobe.analyze.model.coverage import CONFIDENTIAL
from linkprobe.analyze.model.rule_names import NODE_RULES
from linkprobe.analyze.model.wording import quoted
from linkprobe.analyze.node.collectives import judge_curves
from linkprobe.analyze.node.coverage import cover_node
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.meanwhile import placement, with_workarounds
from linkprobe.analyze.node.remarks import assurances, doubts, size_effect
from linkprobe.analyze.node.result import Analysis, Unchecked
from linkprobe.analyze.node.rules.hits import Gap, Held, Observation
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


def analyze(capture: Capture, policy: Policy | None = None, *, summaries: bool = True) -> Analysis:
    """Judge a capture. Without `summaries`, what only a report on this one capture needs is left empty."""
    policy = policy or Policy()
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
        alerts=alerts,
        unchecked=tuple(gaps.values()),
        checked=tuple(rule.name for rule in CHECKS if rule not in gaps),
    )


def _observed(evidence: Evidence, check: Callable[[Evidence], Iterable[Observation]]) -> list[Observation]:
    reports = list(check(evidence))
    if not evidence.is_confidential:
        return reports
    untimed = [r for r in reports if not (isinstance(r, Held) or (isinstance(r, Hit) and r.timed))]
    return [*untimed, Gap(CONFIDENTIAL)] if len(untimed) < len(reports) else reports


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


def _worded(evidence: Evidence, findings: list[Finding]) -> tuple[Alert, ...]:
    """The worst first."""
    rounds = max((estimate.rounds for estimate in evidence.estimates.values()), default=1)
    ranks = {}
    for finding in findings:
        alert = word(evidence, finding, remarks=size_effect(evidence, finding), rounds=rounds)
        if finding.lead.effect is not Effect.BREAKAGE:  # a wrong copy at one size says nothing of another
            alert = replace(alert, like_cells=like_main_cells(evidence, alert.cells))
        places = [endpoint_order(end) for end in (*alert.gpus, *(alert.pairs[0] if alert.pairs else ()))]
        ranks[alert] = finding.rule.rank, places, alert.summary
    return worst_first(sorted(ranks, key=ranks.__getitem__))
