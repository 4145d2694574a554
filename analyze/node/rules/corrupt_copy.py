"""Copies that delivered the wrong bytes, or none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from linkprobe.analyze.blame.advice import NO_PEER_COPIES, Advice
from linkprobe.analyze.blame.rule import Effect, Hit, Rule, Stage
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.hardware import Query
from linkprobe.analyze.model.parts import FABRIC, WHOLE_MACHINE, Medium, Pair
from linkprobe.analyze.model.soak import Soak
from linkprobe.analyze.model.wording import direction, group_name, listed, quoted, sized_method_name
from linkprobe.analyze.node.evidence import Evidence, cells_of
from linkprobe.analyze.node.rules.groups import culprits, trials_text
from linkprobe.analyze.node.rules.guesses import unverified_geforce
from linkprobe.analyze.node.rules.hits import Gap, Observation
from linkprobe.analyze.node.rules.in_time import company
from linkprobe.schemas.failures import WRONG_DATA
from linkprobe.schemas.tables import Check
from linkprobe.schemas.text import counted
from linkprobe.schemas.units import format_size, format_volume
from linkprobe.schemas.vocabulary import MACHINE, Fact, Load, Operation, Outcome, is_gpu

CORRUPT_OVER_PCIE = Advice(
    (
        "the IOMMU translates peer traffic (iommu=pt is not set)",
        "the driver offers peer access that this hardware cannot do",
        "a bad riser, cable or slot",
    ),
    Query.KERNEL_LOG,
    (Fact.ACS, Fact.IOMMU),
    NO_PEER_COPIES,
)
CORRUPT_OVER_FABRIC = Advice(
    ("a faulty link, bridge or switch port", "failing memory on the receiving GPU", "a driver fault"),
    Query.KERNEL_LOG,
    workaround=NO_PEER_COPIES,
)
CORRUPT_AT_GPU = Advice(
    ("a bad riser, cable or slot", "failing device memory", "failing host memory"), Query.KERNEL_LOG
)


def check(evidence: Evidence) -> Iterator[Observation]:
    unplaced = evidence.texts(MACHINE, Fact.WRONG_COPY)
    if unplaced:
        yield Hit(
            rule=RULE,
            severity=Severity.CRITICAL,
            brief="a copy delivered wrong data",
            detail=f"{quoted(unplaced[0])}. `linkprobe check` on that machine would name the pair.",
            part=WHOLE_MACHINE,
            advice=CORRUPT_OVER_PCIE,
        )
    elif not (len(evidence.capture.checks) or any(call.outcome for call in evidence.capture.collectives)):
        yield Gap("the tool did not verify its copies" if evidence.imported else "no copy was verified")
        yield from unverified_geforce(RULE, evidence)
    yield from _wrong_results(evidence)
    by_pair: dict[Pair, list[Check]] = defaultdict(list)
    for row in evidence.bad_checks:
        if row.outcome in WRONG_DATA:
            by_pair[row.src, row.dst].append(row)
    for pair, rows in by_pair.items():
        medium = evidence.medium_of(pair)
        untouched = all(row.outcome is Outcome.UNTOUCHED for row in rows)
        brief = "copies report success and move nothing" if untouched else "copies deliver wrong data"
        soak = evidence.soak
        if soak and (soaked := [row for row in rows if soak.has_round(row.round)]):
            when, text = _describe_soak(soak, pair, soaked)
            brief += f" in {when}"
        else:
            text = _describe(pair, rows, untouched)
        for cell in cells_of(rows):
            yield Hit(
                rule=RULE,
                severity=Severity.CRITICAL,
                brief=brief,
                detail=text,
                pair=pair,
                medium=medium,
                cell=cell,
                advice=advice_on_corruption(medium),
            )


def _wrong_results(evidence: Evidence) -> Iterator[Hit]:
    wrong = [call for call in evidence.capture.collectives if call.outcome in WRONG_DATA]
    for part, pairs in culprits(evidence, wrong) if wrong else ():
        call, name = wrong[0], wrong[0].collective or "a collective"
        text = f"{name.capitalize()} on {group_name(call.gpus)} gave a wrong result"
        text += f" at {format_size(call.bytes)}" if call.bytes else ""
        text += f" ({quoted(call.detail)})." if call.detail else "."
        direct = all(evidence.medium_of(pair) in FABRIC for pair in pairs)
        yield Hit(
            rule=RULE,
            severity=Severity.CRITICAL,
            brief=f"{name} gives wrong results",
            detail=f"{text} {trials_text(part, pairs)}".strip(),
            part=part,
            advice=CORRUPT_OVER_FABRIC if direct else CORRUPT_OVER_PCIE,
            over=pairs,
        )


def _describe(pair: Pair, rows: list[Check], untouched: bool) -> str:
    sizes = sorted({row.bytes for row in rows if row.bytes and row.operation is not Operation.LATENCY})
    at = f", at {listed([format_size(size) for size in sizes])}" if sizes else ""
    what = "left the destination untouched" if untouched else "found wrong bytes"
    text = f"{direction(pair)}: {counted(len(rows), 'verification')} {what}{at}."
    located = [row for row in rows if row.first_offset is not None and row.outcome is Outcome.MISMATCH]
    if located:
        first = min(located, key=lambda row: (row.round, sized_method_name(row), row.first_offset))
        count = f"{counted(first.wrong_bytes, 'byte')} differed" if first.wrong_bytes else "bytes differed"
        when = f"round {first.round + 1} ({sized_method_name(first)})"
        text += f" In {when} {count}, from offset {first.first_offset}."
    return text


def _describe_soak(soak: Soak, pair: Pair, rows: list[Check]) -> tuple[str, str]:
    """When it happened, and the evidence."""
    bad = np.zeros(soak.rounds, bool)
    bad[[soak.place_of(row.round) for row in rows]] = True
    when, sentences, _ = company(soak, bad, filter(is_gpu, pair))
    wrong, verified = sum(row.wrong_bytes or 0 for row in rows), format_volume(soak.verified_bytes[pair])
    count = f"{wrong:,} wrong byte{'s' * (wrong > 1)}" if wrong else "wrong bytes"
    text = f"{direction(pair)} delivered {count} in {verified}, in {soak.extent(bad)}.{sentences}"
    if not all(map(is_gpu, pair)) and all(row.load is Load.SOAK for row in rows):
        text += " Those copies went to the host and back, so either way may be at fault."
    return when, text


def advice_on_corruption(medium: Medium) -> Advice:
    if medium in FABRIC:
        return CORRUPT_OVER_FABRIC
    return CORRUPT_OVER_PCIE if medium in (Medium.PCIE, Medium.UNKNOWN) else CORRUPT_AT_GPU


RULE = Rule(
    "corrupt-copy",
    fires="A verified copy delivered wrong bytes or none, or a collective gave a wrong result.",
    blind_spot=(
        "Corruption too rare to strike during a capture, and any in a tool's output that was not verified."
    ),
    stage=Stage.WRONG_DATA,
    explains=Effect.BREAKAGE | Effect.DETOUR | Effect.SLOWNESS,
)
