"""Collectives that would not start, raised an error or never ended."""

from __future__ import annotations

import re
from collections.abc import Iterator

from linkprobe.analyze.blame.advice import FABRIC_NOT_READY, LINKS_DOWN, Advice
from linkprobe.analyze.blame.rule import Effect, Hit, Rule, Stage
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.hardware import Query
from linkprobe.analyze.model.parts import pairs_of
from linkprobe.analyze.model.wording import group_name, listed, quoted
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.groups import RUN_COLLECTIVES, culprits, library, trials_text
from linkprobe.analyze.node.rules.hits import Gap, Observation
from linkprobe.analyze.stats.shortfall import Shortfall
from linkprobe.schemas.failures import FAILED_OR_HUNG, group_is_broken
from linkprobe.schemas.tables import GroupCall
from linkprobe.schemas.vocabulary import MACHINE, Fact, Outcome

_SETTINGS = (Fact.ACS, Fact.IOMMU, Fact.NCCL_VARIABLE)
FAILED_AT_PART = Advice(
    (
        "a GPU or link fault that the kernel log names",
        "ACS or the IOMMU blocks peer traffic",
        "a GPU that needs a reset after an earlier fault",
    ),
    Query.KERNEL_LOG,
    _SETTINGS,
)
FAILED_EVERYWHERE = Advice(
    (
        "ACS or the IOMMU blocks peer traffic",
        "/dev/shm is too small, as it is in a container by default",
        "the library does not fit this driver, or the fabric manager is not running",
    ),
    Query.KERNEL_LOG,
    _SETTINGS,
)
UNKNOWN_WARNING = Advice(("what the warning says",), RUN_COLLECTIVES)

# The library warns of much that does no harm. These are its own signs of a fault.
_SIGNS = {
    "NVLink SHARP could not be set up": (re.compile(r"Failed to bind NVLink SHARP"), FABRIC_NOT_READY),
    "no peer access over NVLink": (re.compile(r"P2P is disabled between NVLINK connected"), LINKS_DOWN),
}


def check(evidence: Evidence) -> Iterator[Observation]:
    calls = evidence.capture.collectives
    if failures := [call for call in calls if call.outcome in FAILED_OR_HUNG]:
        yield from _failed(evidence, failures)
    warnings = evidence.texts(MACHINE, Fact.NCCL_WARNING)
    signs = [(text, brief) for text in warnings for brief in _SIGNS if _SIGNS[brief][0].search(text)]
    for text, brief in signs[:1]:
        yield _warned(evidence, Severity.WARNING, brief, text, _SIGNS[brief][1])
    if not calls:
        yield Gap("no collective was run", applies=False)
        for text in [] if signs else warnings[:1]:
            yield _warned(evidence, Severity.NOTE, "it printed a warning", text, UNKNOWN_WARNING)


def _warned(evidence: Evidence, severity: Severity, brief: str, text: str, advice: Advice) -> Hit:
    part = library(evidence)
    return Hit(
        rule=RULE,
        severity=severity,
        brief=brief,
        detail=f"{part.name} warned: {quoted(text)}.",
        part=part,
        advice=advice,
        over=pairs_of(list(evidence.devices)),
    )


def _failed(evidence: Evidence, failures: list[GroupCall]) -> Iterator[Hit]:
    calls, first = evidence.capture.collectives, failures[0]
    repeated = group_is_broken(evidence.capture, failures)
    later = calls[calls.index(first) + 1 :]
    recovered = not repeated and any(call.gpus == first.gpus and not call.trial for call in later)
    verb = "hung" if first.outcome is Outcome.HUNG else "failed"
    what = f"{first.collective} {verb}" if first.collective else f"{verb} as it started"
    if evidence.imported and not first.collective:
        what = f"a run {verb}"
    subject = (
        what.capitalize() if first.collective or evidence.imported else f"{library(evidence).name} {what}"
    )
    sentences = [
        f"{subject} on {group_name(first.gpus)}" if first.gpus else subject,
        f", at the rank of {listed(first.failed_on)}" * bool(first.failed_on),
        f": {quoted(first.detail)}." if first.detail else ".",
        " It worked when tried again." if recovered else "" if repeated else " It was not tried again.",
    ]
    for part, pairs in culprits(evidence, failures):
        name = "" if first.collective or not part.gpus else f"{library(evidence).name} "
        yield Hit(
            rule=RULE,
            severity=Severity.NOTE if recovered else Severity.CRITICAL,
            brief=name + what + ("" if repeated else ", once"),
            detail=f"{''.join(sentences)} {trials_text(part, pairs)}".strip(),
            part=part,
            advice=FAILED_AT_PART if part.gpus else FAILED_EVERYWHERE,
            certainty=Shortfall(settled=repeated or recovered, rounds_factor=1),
            over=pairs,
        )


RULE = Rule(
    "collective-failed",
    fires=(
        "NCCL or RCCL would not start, failed or hung twice, or warned that NVLink is out of order. Once is "
        "a note. Trials on pairs name the GPU or the link."
    ),
    blind_spot="Which GPU is at fault, where only the whole group fails.",
    stage=Stage.FAILED_COPY,
    precedence=1,
    explains=Effect.NOTHING,
)
