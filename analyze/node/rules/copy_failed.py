"""Copies that raised an error or never ended."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import pyarrow.compute as pc

from linkprobe.analyze.blame.advice import Advice
from linkprobe.analyze.blame.rule import Effect, Hit, Rule, Stage
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.hardware import Query
from linkprobe.analyze.model.parts import Pair, Part, PartKind
from linkprobe.analyze.model.wording import direction, quoted, sized_method_name
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.hits import Gap, Observation
from linkprobe.analyze.stats.shortfall import Shortfall
from linkprobe.schemas.failures import FAILED_OR_HUNG, copy_is_broken
from linkprobe.schemas.tables import Check
from linkprobe.schemas.vocabulary import DeviceStatus, Fact, Load, Outcome

_RETRY = 2

COPY_FAILED = Advice(
    (
        "a GPU or link fault that the kernel log names",
        "ACS or the IOMMU blocks peer traffic",
        "a driver that needs a reload after an earlier fault",
    ),
    Query.KERNEL_LOG,
    (Fact.ACS, Fact.IOMMU),
)


def check(evidence: Evidence) -> Iterator[Observation]:
    if not len(evidence.capture.checks):
        yield Gap("the tool does not record failed copies" if evidence.imported else "no copy is recorded")
    for gpu in evidence.gpus:
        if gpu.status is DeviceStatus.FAILED:
            detail = f": {quoted(gpu.status_detail)}" if gpu.status_detail else ""
            yield Hit(
                rule=RULE,
                severity=Severity.CRITICAL,
                brief="dropped after repeated failures",
                detail=f"It kept failing, and was left out of the rest of the capture{detail}.",
                part=Part(PartKind.GPU, (gpu.id,)),
            )

    failures = [row for row in evidence.bad_checks if row.outcome in FAILED_OR_HUNG]
    # A failure under load is recorded against every copy of that step, so a lone copy's says more.
    if any(row.load is Load.ALONE and row.attempt >= _RETRY for row in failures):
        failures = [row for row in failures if row.load is Load.ALONE]
    by_pair: dict[Pair, list[Check]] = defaultdict(list)
    for row in failures:
        by_pair[row.src, row.dst].append(row)
    retried = _retried_pairs(evidence) if by_pair else set()
    for pair, rows in by_pair.items():
        yield _hit(evidence, pair, rows, retried)


def _retried_pairs(evidence: Evidence) -> set[Pair]:
    """A retry leaves a row, whatever becomes of it."""
    checks = evidence.capture.checks
    retries = checks.filter(pc.greater_equal(checks["attempt"], _RETRY))
    return set(zip(retries["src"].to_pylist(), retries["dst"].to_pylist(), strict=True))


def _hit(evidence: Evidence, pair: Pair, rows: list[Check], retried: set[Pair]) -> Hit:
    last = max(
        rows, key=lambda row: (row.attempt, row.round, sized_method_name(row), row.outcome, row.detail or "")
    )
    verb = "hung" if last.outcome is Outcome.HUNG else "failed"
    detail = f": {quoted(last.detail)}" if last.detail else ""
    broken = copy_is_broken(evidence.capture, last)
    recovered = not broken and pair in retried
    if broken:
        sequel = "" if evidence.imported else " twice, the second time in a fresh process"
    else:
        sequel = " once, and worked when tried again" if recovered else " once, and was not tried again"
    soak = evidence.soak
    if soak and soak.has_round(last.round):  # it is there to find what seldom happens
        sequel, recovered = f"{sequel}, at {soak.moment(soak.place_of(last.round))}", False
    return Hit(
        rule=RULE,
        severity=Severity.NOTE if recovered else Severity.CRITICAL,
        brief=f"a copy {verb}" + (" twice" if last.attempt >= _RETRY else " once"),
        detail=f"{direction(pair)} {verb}{sequel} ({sized_method_name(last)}){detail}.",
        pair=pair,
        medium=evidence.medium_of(pair),
        certainty=Shortfall(settled=broken or recovered, rounds_factor=1),
    )


RULE = Rule(
    "copy-failed",
    fires="A copy failed or hung twice. Once is a note, or in a soak a suspected fault.",
    blind_spot="Which copy is at fault, when only a test that loads many links fails.",
    stage=Stage.FAILED_COPY,
    explains=Effect.BREAKAGE | Effect.DETOUR | Effect.SLOWNESS,
    advice=COPY_FAILED,
)
