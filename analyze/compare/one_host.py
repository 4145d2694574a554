"""Compares one machine with one machine. Either may have been captured several times."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from linkprobe.analyze.blame.explain import blame
from linkprobe.analyze.blame.rule import Hit
from linkprobe.analyze.compare.changes import find_differences, matched_links
from linkprobe.analyze.compare.coverage import cover_comparison
from linkprobe.analyze.compare.losses import loss_hits
from linkprobe.analyze.compare.matching import Match, match_machines, same_models, same_vendor
from linkprobe.analyze.compare.paired import paired_rows
from linkprobe.analyze.compare.regressions import (
    Regression,
    Shift,
    class_regressions,
    find_shifts,
    link_hits,
    regression_of,
)
from linkprobe.analyze.compare.result import Difference, HostResult, Matching, Row, Uncompared
from linkprobe.analyze.compare.snapshot import Snapshot, oldest_first
from linkprobe.analyze.compare.unpaired import (
    collectives_as_replicates,
    links_as_replicates,
    unpaired_leftovers,
    unpaired_rows,
)
from linkprobe.analyze.model.alert import Alert, Severity
from linkprobe.analyze.model.coverage import Coverage
from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.method import Kind
from linkprobe.analyze.model.parts import gpus_in
from linkprobe.analyze.model.wording import first_test, listed, measure_name, name_gpus
from linkprobe.analyze.policy.file import Margins
from linkprobe.analyze.stats.shortfall import Change
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import LinkClass, Origin, Vendor, endpoint_order


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """What any way of comparing two sides gives, short of a verdict. The fields are `Comparison`'s."""

    matching: Matching
    differences: tuple[Difference, ...]
    rows: tuple[Row, ...]
    uncompared: tuple[Uncompared, ...]
    coverage: tuple[Coverage, ...]
    hosts: tuple[HostResult, ...] = ()
    alerts: tuple[Alert, ...] = ()
    # Why it cannot pass.
    doubts: tuple[str, ...]
    remarks: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class MachineResult(Judgement):
    """Its alerts wait for what the other hosts show, if there are any."""

    vendor: Vendor | None
    # The classes of links that are slower as a whole.
    shifts: Mapping[Kind, Hit]
    # Those of particular links and GPUs.
    regressions: tuple[Regression, ...]


def compare_machine(
    before: Sequence[Snapshot],
    after: Sequence[Snapshot],
    margins: Margins,
    common: Sequence[Shift] = (),
    *,
    differences: tuple[Difference, ...] | None = None,
) -> MachineResult:
    """`common` are the shifts that the hosts show together, which one host may be too noisy to show.

    `differences` take the place of those between the two sides' latest captures.
    """
    before, after = oldest_first(before), oldest_first(after)
    before, after, foreign = of_one_origin(before, after)
    old, new = before[-1], after[-1]
    match = match_machines(old, new)
    differences = find_differences(old, new, match) if differences is None else differences
    rows, uncompared = _rows(before, after, match, margins)
    found = find_shifts(rows)
    shifts = {s.kind: s.hit(_extent(s, len(new.devices)), severity_of(s, old, new, margins)) for s in found}
    machine = _as_it_was_wired(old, new, match, rows)
    # Nothing can have been lost between a model and a machine.
    related = (old.run.origin is Origin.SIMULATED) == (new.run.origin is Origin.SIMULATED)
    losses = loss_hits(before, after, match, machine) if related else ()
    findings = blame(
        machine, [*losses, *link_hits(machine, rows, [*found, *common], margins), *shifts.values()]
    )
    return MachineResult(
        vendor=new.vendor,
        matching=match.matching,
        differences=differences,
        rows=rows,
        uncompared=foreign + uncompared,
        coverage=cover_comparison(before, after, rows, margins),
        shifts={kind: hit for kind, hit in shifts.items() if not any(hit in f.explained for f in findings)},
        regressions=tuple(
            regression_of(machine, finding, differences)
            for finding in findings
            if finding.fails and finding.lead.spread is None and finding.lead not in shifts.values()
        ),
        doubts=tuple(doubts_about_captures(before, after)),
        remarks=tuple(_remarks(before, after, match, rows, margins)),
    )


def judge_one_host(before: Sequence[Snapshot], after: Sequence[Snapshot], margins: Margins) -> Judgement:
    result = compare_machine(before, after, margins)
    of_classes = class_regressions(result.vendor, list(result.shifts.values()), result.differences)
    alerts = tuple(regression.advised() for regression in (*result.regressions, *of_classes))
    return replace(result, alerts=alerts, doubts=(*doubts_about_rows(result.rows), *result.doubts))


def _as_it_was_wired(old: Snapshot, new: Snapshot, match: Match, rows: Sequence[Row]) -> Machine:
    """AFTER's GPUs with BEFORE's links, so that a link which has lost its class is counted among its like."""
    links = new.links | {
        (src, dst): replace(link, src=src, dst=dst)
        for (src, dst), link, _ in matched_links(old, new, match)
        if link.link_class is not LinkClass.UNKNOWN
    }
    rates = {one.cell: one.ratio.after for row in rows if not row.measure.is_latency for one in row.cells}
    return Machine(Capture(new.run, new.devices, tuple(links.values())), rates)


def _extent(shift: Shift, gpu_count: int) -> str:
    """Such as "on all 8 GPUs"."""
    touched = gpus_in((one.cell.src, one.cell.dst) for one in shift.lead.cells)
    return f"on {name_gpus(touched, gpu_count)}" if touched else ""


def of_one_origin(
    before: Sequence[Snapshot], after: Sequence[Snapshot]
) -> tuple[list[Snapshot], list[Snapshot], tuple[Uncompared, ...]]:
    """Keeps the origin that both sides have, the most real first. With none, each keeps its latest's."""
    origins = [{snapshot.run.origin for snapshot in side} for side in (before, after)]
    order = (Origin.MEASURED, Origin.IMPORTED, Origin.SIMULATED)
    common = next((origin for origin in order if origin in origins[0] & origins[1]), None)
    kept, left = [], []
    for name, side in (("BEFORE", before), ("AFTER", after)):
        kept.append([snapshot for snapshot in side if snapshot.run.origin is (common or side[-1].run.origin)])
        for origin in order:
            count = sum(
                len(series.pairs) for f in side if f.run.origin is origin for series in f.series.values()
            )
            if count and origin is not common:
                left.append(
                    Uncompared(
                        f"all {origin} figures of {name}", "the other side has none of that origin", count
                    )
                )
    return kept[0], kept[1], tuple(left)


def severity_of(shift: Shift, before: Snapshot, after: Snapshot, margins: Margins) -> Severity:
    """Unlike GPU models differ by design, so only a gross difference is more than a note."""
    gross = any((row.ratio.high or row.ratio.ratio) < 1 - margins.gross for row in shift.rows)
    return Severity.WARNING if gross or same_models(before, after) else Severity.NOTE


def doubts_about_rows(rows: Sequence[Row]) -> Iterator[str]:
    if not rows:
        yield (
            "The two sides have no test in common. Capture both with the same options, or give one that "
            "holds no rates to `linkprobe analyze`."
        )
    elif all(row.ratio.change is Change.UNDECIDED for row in rows):
        yield "No test could be decided. Capture with more --rounds, or give a folder of repeats."


def remarks_about_rows(rows: Sequence[Row]) -> Iterator[str]:
    """A pass must not hide a row that looks slower and could not be decided."""
    suspects = [
        measure_name(row.measure)
        for row in rows
        if row.ratio.change is Change.UNDECIDED and row.ratio.ratio < 1 - row.ratio.margin
    ]
    if suspects and not any(row.ratio.change is Change.SLOWER or row.slower_cells for row in rows):
        yield f"Looks slower but is undecided: {first_test(suspects)}. More --rounds, or repeats, would tell."


def doubts_about_captures(before: Sequence[Snapshot], after: Sequence[Snapshot]) -> Iterator[str]:
    for name, side in (("BEFORE", before), ("AFTER", after)):
        if partial := sum(not snapshot.run.complete for snapshot in side):
            yield f"{name} has {counted(partial, 'partial capture')}, which stopped before the plan was done."
        if busy := sorted(frozenset.intersection(*(snapshot.busy for snapshot in side)), key=endpoint_order):
            yield f"In {name} another job held {listed(busy)}, whose links were not compared."
    unverified = sum(snapshot.unverified for snapshot in after)
    if unverified and not all(snapshot.unverified for snapshot in before):
        yield f"AFTER has {counted(unverified, 'capture')} whose verifications are missing."


def _rows(
    before: Sequence[Snapshot], after: Sequence[Snapshot], match: Match, margins: Margins
) -> tuple[tuple[Row, ...], tuple[Uncompared, ...]]:
    if before[-1].run.origin is not after[-1].run.origin:
        return (), ()
    old, new = collectives_as_replicates(before), collectives_as_replicates(after)
    if match.matching is Matching.CLASS:
        old, new = {**links_as_replicates(before), **old}, {**links_as_replicates(after), **new}
    rows, left = ((), ()) if match.matching is Matching.CLASS else paired_rows(before, after, match, margins)
    return rows + unpaired_rows(old, new, margins), left + unpaired_leftovers(old, new)


def _remarks(
    before: Sequence[Snapshot], after: Sequence[Snapshot], match: Match, rows: Sequence[Row], margins: Margins
) -> Iterator[str]:
    named = all(side[-1].run.host for side in (before, after))
    if match.matching is Matching.CLASS:
        yield "The machines are unlike, so they are compared by class, not link by link."
    elif not same_vendor(before[-1], after[-1]):
        yield "The machines have different vendors' GPUs."
    elif match.matching is Matching.POSITION:
        yield "Two like nodes: each GPU is compared with the one in the same place in the topology."
    elif named:
        yield "One machine: each GPU is compared with itself."
    else:
        yield "Taken as one machine: a host name is missing, and the same GPUs have the same addresses."
    if moved := [f"{old} is now {new}" for old, new in match.cards.items() if old != new]:
        yield f"GPUs are numbered as in AFTER: {listed(moved)}."
    if len(before) + len(after) > 2:
        yield f"The intervals are from the spread of the repeats ({len(before)} before, {len(after)} after)."
    for name, side in (("BEFORE", before), ("AFTER", after)):
        if len(drivers := {snapshot.run.driver_version or "unknown" for snapshot in side}) > 1:
            yield f"The repeats in {name} have different drivers: {listed(sorted(drivers))}."
    if any(snapshot.broken for snapshot in before):
        yield "Links whose copies were wrong or failed in BEFORE were not compared; `analyze` names them."
    yield from remarks_about_rows(rows)
    unsettled = sum(
        cell.ratio.change is Change.UNDECIDED and cell.ratio.ratio < 1 - max(margins.gross, cell.ratio.margin)
        for row in rows
        for cell in row.cells
    )
    if unsettled:
        yield f"{counted(unsettled, 'figure')} looked far slower but varied too much. Try more --rounds."
