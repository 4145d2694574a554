"""GPUs whose clocks or power limits are held below their siblings'."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import compress
from statistics import median_high

import numpy as np

from linkprobe.analyze.blame.advice import Advice
from linkprobe.analyze.blame.rule import Effect, Hit, Rule, Stage
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.hardware import Query, is_desktop_card
from linkprobe.analyze.model.parts import Part, PartKind
from linkprobe.analyze.model.soak import Soak
from linkprobe.analyze.model.wording import quoted
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.hits import Gap, Observation
from linkprobe.analyze.node.rules.lost import answering
from linkprobe.schemas.tables import Device
from linkprobe.schemas.vocabulary import Fact, Phase

# Healthy cards of one model boost to within this share of each other.
_MARGIN = 0.15

_READINGS = (
    (Fact.CLOCK_MHZ, "clock under load", "MHz", (Phase.LOAD,)),
    (Fact.MEMORY_CLOCK_MHZ, "memory clock under load", "MHz", (Phase.LOAD,)),
    (Fact.POWER_LIMIT_WATTS, "power limit", "W", ()),
)

# The reasons that no copy test should bring on, in the words of either vendor's driver.
_DISTRESS = re.compile("thermal|slowdown|brake|hot", re.IGNORECASE)
# An idle clock is low anyway, and a passing slowdown is reported whenever the power state changes.
_DISTRESS_AT_IDLE = re.compile("brake|(hardware|hw).thermal", re.IGNORECASE)
_DISTRESS_IN_A_JOB = re.compile("brake|thermal", re.IGNORECASE)

THROTTLED = Advice(
    ("poor cooling", "a lowered power limit, or a weak supply", "clocks locked by an earlier job"),
    Query.CLOCKS,
)


def check(evidence: Evidence) -> Iterator[Observation]:
    if not any(evidence.rows(gpu.id, fact) for gpu in evidence.gpus for fact, *_ in _READINGS):
        yield Gap("no clock or power limit was read")
    elif not any(evidence.number(gpu.id, Fact.CLOCK_MHZ, Phase.LOAD) for gpu in evidence.gpus):
        yield Gap("clocks can be compared only under load", partial=True)
    gpus = answering(evidence)
    yield from _held_down_unmeasured(evidence, gpus)
    if soak := evidence.soak:
        soaked = [gpu for gpu in gpus if not np.isnan(soak.reading(gpu.id, Fact.CLOCK_MHZ)).all()]
        for gpu in soaked:
            alike = [other for other in soaked if other is not gpu and other.model == gpu.model]
            yield from _in_the_soak(evidence, soak, gpu, alike)
    for fact, name, unit, phases in _READINGS:
        values = {gpu.id: value for gpu in gpus if (value := evidence.number(gpu.id, fact, *phases))}
        for gpu_id, value in values.items():
            gpu = evidence.devices[gpu_id]
            others = [
                v
                for other, v in values.items()
                if other != gpu_id and evidence.devices[other].model == gpu.model
            ]
            top = evidence.number(gpu_id, Fact.MAX_CLOCK_MHZ) if fact is Fact.CLOCK_MHZ else None
            if others and value < (usual := median_high(others)) * (1 - _MARGIN):
                yield _hit(evidence, gpu, fact, name, f"{value:.0f} {unit} against its siblings' {usual:.0f}")
            elif (
                top
                and value < top * (1 - evidence.margins.gross)
                and _DISTRESS.search(_reasons(evidence, gpu))
            ):
                yield _hit(evidence, gpu, fact, name, f"{value:.0f} {unit} of a possible {top:.0f}")


def _held_down_unmeasured(evidence: Evidence, gpus: list[Device]) -> Iterator[Hit]:
    """For a GPU whose load, if it has any, is not linkprobe's."""
    for gpu in gpus:
        if evidence.number(gpu.id, Fact.CLOCK_MHZ, Phase.LOAD):
            continue
        reasons = _reasons(evidence, gpu, Phase.BEFORE)
        clock, top = (evidence.number(gpu.id, f, Phase.BEFORE) for f in (Fact.CLOCK_MHZ, Fact.MAX_CLOCK_MHZ))
        distress = _DISTRESS_IN_A_JOB if evidence.is_busy(gpu) else _DISTRESS_AT_IDLE
        # One reading of an idle GPU cannot tell a passing brake from a lasting one, and no work is held up.
        fails = evidence.is_busy(gpu) and not is_desktop_card(gpu)
        if clock and top and clock < top * (1 - evidence.margins.gross) and distress.search(reasons):
            figures = f"{clock:.0f} MHz of a possible {top:.0f}"
            yield Hit(
                rule=RULE,
                severity=Severity.WARNING if fails else Severity.NOTE,
                brief=f"clock {figures}",
                detail=f"Its clock is {figures}. The driver's reason: {reasons}.",
                part=Part(PartKind.GPU, (gpu.id,)),
            )


def _in_the_soak(evidence: Evidence, soak: Soak, gpu: Device, others: list[Device]) -> Iterator[Hit]:
    """Its worst sign. A power cap is what --heat should meet, and slowing a little for warmth is a note."""
    reasons = soak.texts(gpu.id, Fact.THROTTLE_REASONS)
    held, distress = (np.array([bool(test(text)) for text in reasons]) for test in (str, _DISTRESS.search))
    gross, signs = 1 - evidence.margins.gross, []
    for fact, name in ((Fact.CLOCK_MHZ, "clock"), (Fact.MEMORY_CLOCK_MHZ, "memory clock")):
        clocks = soak.reading(gpu.id, fact)
        theirs = np.sort([soak.reading(other.id, fact) for other in others] or [clocks], axis=0)
        usual = theirs[len(theirs) // 2]
        top = (evidence.number(gpu.id, Fact.MAX_CLOCK_MHZ) or 0) * (fact is Fact.CLOCK_MHZ)
        behind = held & (clocks < usual * (1 - _MARGIN))
        bad = (distress & (behind | (clocks < top * gross * (1 - _MARGIN)))) | (
            held & (clocks < usual * gross)
        )
        fails = bad.sum() >= max(2, min(soak.rounds // 50, 5))
        rounds = bad if fails else behind | bad | (distress & (clocks < top))
        if rounds.any():
            signs.append((fails, name, rounds, np.median(clocks[rounds]), np.median(usual[rounds])))
    for fails, name, rounds, clock, typical in sorted(signs, key=lambda sign: not sign[0])[:1]:
        named = {word.strip() for text in compress(reasons, rounds) for word in text.split(",")} - {""}
        against = f", against its siblings' {typical:.0f}," if others and typical > 0 else ""
        text = f"Its {name} was held at {clock:.0f} MHz{against} in {soak.extent(rounds)}."
        text += f" The driver's reason: {quoted(', '.join(sorted(named)))}."
        if (celsius := np.fmax.reduce(soak.reading(gpu.id, Fact.TEMPERATURE_CELSIUS))) > 0:
            text += f" It reached {celsius:.0f} C."
        yield Hit(
            rule=RULE,
            severity=Severity.WARNING if fails else Severity.NOTE,
            brief=f"{name} held at {clock:.0f} MHz in {soak.extent(rounds)}",
            detail=text,
            part=Part(PartKind.GPU, (gpu.id,)),
        )


def _reasons(evidence: Evidence, gpu: Device, phase: Phase = Phase.LOAD) -> str:
    given = ",".join(evidence.texts(gpu.id, Fact.THROTTLE_REASONS, phase)).split(",")
    return quoted(", ".join(sorted({reason.strip() for reason in given} - {"", "unspecified"})))


def _hit(evidence: Evidence, gpu: Device, fact: Fact, name: str, figures: str) -> Hit:
    reasons = _reasons(evidence, gpu)
    if fact is Fact.POWER_LIMIT_WATTS:
        fails, why = not is_desktop_card(gpu), ""
    else:
        # A copy need not raise the clocks, so a low one counts only if the driver says that it holds it.
        fails = bool(reasons)
        why = f" The driver's reason: {reasons}." if reasons else " The driver gives no reason."
    return Hit(
        rule=RULE,
        severity=Severity.WARNING if fails else Severity.NOTE,
        brief=f"{name} {figures}",
        detail=f"Its {name} is {figures}.{why}",
        part=Part(PartKind.GPU, (gpu.id,)),
    )


RULE = Rule(
    "throttled",
    fires=(
        "A GPU's power limit or clock is 15% below its siblings', or heat or a power brake holds its clock "
        "far below the maximum. A low clock is only a note if the driver gives no reason."
    ),
    blind_spot="GPUs that are all capped alike, and without `--heat`, throttling that needs a compute load.",
    stage=Stage.THROTTLED,
    explains=Effect.SLOWNESS,
    advice=THROTTLED,
)
