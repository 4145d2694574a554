"""Links that are far slower in some rounds than in others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median

from linkprobe.analyze.blame.advice import Advice, advice_on_flakiness
from linkprobe.analyze.blame.rule import Hit, Rule, Stage
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.method import shows_rate
from linkprobe.analyze.model.parts import FABRIC, Medium, pairs_of
from linkprobe.analyze.model.wording import direction, listed, rate_text, sized_method_name
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.result import JudgedCurve
from linkprobe.analyze.node.rules.groups import bus_reading, library
from linkprobe.analyze.node.rules.hits import Gap, Observation, hit_on, rate_of
from linkprobe.analyze.node.rules.in_time import BAD_SHARE, bad_for_most, check_soak
from linkprobe.analyze.node.siblings import Figure
from linkprobe.analyze.stats.estimate import Dip
from linkprobe.analyze.stats.shortfall import Shortfall
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import Load, Route

_APART = "If the runs are from several machines, import each by itself."

MIXED_RUNS = Advice(
    (
        "the runs are from different machines",
        "a link that is bad some of the time",
        "a job ran beside some runs",
    ),
    "linkprobe check",
)


def check(evidence: Evidence) -> Iterator[Observation]:
    loads = (Load.ALONE, Load.BIDIRECTIONAL)
    figures = [
        figure
        for figure in evidence.figures
        if figure.cell.route is Route.NATIVE and figure.cell.load in loads and shows_rate(figure.cell)
        if figure.medium is not Medium.MEMORY
    ]
    if not any(figure.estimate.rounds > 1 for figure in figures):
        yield Gap("no copy of over 1 MiB was measured more than once")
    dipped = [figure for figure in figures if figure.estimate.dips]
    if evidence.imported:
        yield from map(_runs_disagree, dipped)
        yield from _collectives_disagree(evidence)
        return
    if evidence.soak:  # its many rounds say more than the few before it
        hits = list(check_soak(RULE, evidence, evidence.soak))
        yield from hits
        failed = {hit.pair for hit in hits if hit.fails}
        dipped = [figure for figure in dipped if figure.connection.pair not in failed]
    stalled = _stalled_rounds(figures) if dipped else set()
    for figure in dipped:
        if bad := [dip for dip in _bad_rounds(figure) if dip.round not in stalled]:
            yield from _hit(figure, bad)


def _bad_rounds(figure: Figure) -> list[Dip]:
    return [dip for dip in figure.estimate.dips if dip.share < BAD_SHARE]


def _stalled_rounds(figures: Sequence[Figure]) -> set[int]:
    """Rounds in which most host links, or most links of all, were bad at once. No one link is to blame."""
    families = figures, [figure for figure in figures if figure.medium is Medium.HOST]
    stalled = (
        bad_for_most((one.connection.pair, [dip.round for dip in _bad_rounds(one)]) for one in family)
        for family in families
    )
    return set().union(*filter(None, stalled))


def _hit(figure: Figure, bad: Sequence[Dip]) -> Iterator[Hit]:
    if sum(dip.iterations for dip in bad) < 2:
        return  # one stray timing
    best, share = figure.rate * figure.estimate.peak, median(dip.share for dip in bad)
    brief = f"bad in {len(bad)} of {counted(figure.estimate.rounds, 'round')}"
    numbers = listed([str(dip.round + 1) for dip in bad])
    detail = (
        f"{direction(figure.connection.pair)} ran at {rate_text(best * share)} in "
        f"round{'s' * (len(bad) > 1)} {numbers}, and at up to {rate_text(best)} in the others "
        f"({sized_method_name(figure.cell)})."
    )
    direct = figure.medium in FABRIC
    # Other work on the host can spoil one round of a copy that crosses it, and not of one that does not.
    certainty = Shortfall(settled=direct or len(bad) > 1, rounds_factor=2)
    advice = advice_on_flakiness(figure.medium)
    yield hit_on(
        figure, RULE, Severity.WARNING, brief, detail, share=share, certainty=certainty, advice=advice
    )


def _runs_disagree(figure: Figure) -> Hit:
    """Nothing shows that a tool's runs are of one machine, so this is only a suspicion."""
    dips, runs = figure.estimate.dips, figure.estimate.rounds
    detail = (
        f"{direction(figure.connection.pair)} ran at {rate_text(figure.rate * dips[0].share)} in its worst "
        f"run and {rate_of(figure)} in its best ({sized_method_name(figure.cell)}). {_APART}"
    )
    brief, unsettled = f"bad in {len(dips)} of {runs} runs", Shortfall(False, 1)
    return hit_on(
        figure,
        RULE,
        Severity.WARNING,
        brief,
        detail,
        share=dips[0].share,
        certainty=unsettled,
        advice=MIXED_RUNS,
    )


def _collectives_disagree(evidence: Evidence) -> Iterator[Hit]:
    """A run prints each size twice, in place and out of place, so one bad figure is only a stray."""
    for judged in map(JudgedCurve, evidence.curves):
        if judged.size and len((estimate := judged.curve.estimates[judged.size]).dips) > 1:
            share = estimate.dips[0].share
            yield Hit(
                rule=RULE,
                severity=Severity.WARNING,
                certainty=Shortfall(False, 1),
                brief=f"{judged.curve.collective} is far slower in some runs",
                detail=(
                    f"{bus_reading(judged.curve, judged.size)} in its best run, and "
                    f"{rate_text(estimate.rate * share)} in its worst. {_APART}"
                ),
                part=library(evidence),
                rate=estimate.rate * share,
                share=share,
                advice=MIXED_RUNS,
                over=pairs_of(judged.curve.gpus),
            )


RULE = Rule(
    "intermittent",
    fires=(
        "A link runs at under a third of its own best rate in some rounds. One such round on a path through "
        "PCIe, or a tool's runs that differ by over 42%, make it a suspected fault. In a soak, a smaller "
        "loss counts if it keeps coming, and so does a link that is down or narrow for a while."
    ),
    blind_spot="A fault too rare to strike during a capture, and a round in which most links were slow.",
    stage=Stage.INTERMITTENT,
)
