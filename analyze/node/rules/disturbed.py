"""GPUs whose timings cannot be trusted, because something else was going on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from math import sqrt
from statistics import median_low

from linkprobe.analyze.blame.advice import Advice
from linkprobe.analyze.blame.rule import Hit, Rule, Stage
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.hardware import Query
from linkprobe.analyze.model.parts import Medium, Part, PartKind
from linkprobe.analyze.model.wording import listed, quoted
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.hits import Gap, Observation
from linkprobe.schemas.state import job_name
from linkprobe.schemas.tables import Device
from linkprobe.schemas.vocabulary import DeviceStatus, Fact, Load, Operation, Route

# Four times the spread between rounds on a quiet PCIe link.
_UNSTEADY_SPREAD = 0.10
# One stray round can upset one figure, so it takes most of several.
_FEWEST_FIGURES = 4

_SUSPENDED = "Its timings are not held against the hardware."

DISTURBED = Advice(("another process is using the GPU or its links",), Query.PROCESSES)
UNSTEADY = Advice(
    ("a process that the driver does not list, as in another container", "another tenant of the host"),
    Query.PROCESSES,
)


def check(evidence: Evidence) -> Iterator[Observation]:
    if evidence.imported:
        yield Gap("an import lists no processes and has no rounds")
        return
    if evidence.passive:
        yield Gap("nothing was timed", applies=False)
        return
    if not evidence.devices:
        yield Gap("no GPU was listed")
    spreads = _spreads(evidence)
    for gpu in evidence.gpus:
        if evidence.is_busy(gpu):
            rows = evidence.rows(gpu.id, Fact.JOB)
            jobs = {quoted(job_name(row)) for row in rows}
            skipped = gpu.status is DeviceStatus.BUSY
            sequel = "It was not measured." if skipped else _SUSPENDED
            text = f"It is in use by {listed(sorted(jobs)) or 'another job'}. {sequel}"
            yield _hit(evidence, gpu, "in use by another job", text, DISTURBED)
        elif spreads.get(gpu.id, 0) > _UNSTEADY_SPREAD:
            text = f"Its rounds vary by {spreads[gpu.id]:.0%}; an idle link's by 3%. {_SUSPENDED}"
            yield _hit(evidence, gpu, "unsteady timings", text, UNSTEADY)


def _spreads(evidence: Evidence) -> dict[str, float]:
    """Each GPU's typical spread between rounds, in whichever is worst: host, peer or memory copies."""
    spreads: dict[tuple[str, Medium | None], list[float]] = defaultdict(list)
    for group in evidence.siblings:
        first = group.figures[0]
        cell = first.cell
        if cell.load is not Load.ALONE or cell.route is Route.STAGED or cell.operation is Operation.LATENCY:
            continue
        family = first.medium if first.medium in (Medium.HOST, Medium.MEMORY) else None
        for figure in group.figures:
            estimate = figure.estimate
            if estimate.log_error is not None:
                for gpu in figure.connection.gpus:
                    spreads[gpu.id, family].append(estimate.log_error * sqrt(estimate.rounds))
    worst: dict[str, float] = defaultdict(float)
    for (name, _), values in spreads.items():
        if len(values) >= _FEWEST_FIGURES:
            worst[name] = max(worst[name], median_low(values))
    return worst


def _hit(evidence: Evidence, gpu: Device, brief: str, text: str, advice: Advice) -> Hit:
    return Hit(
        rule=RULE,
        severity=Severity.NOTE,
        brief=brief,
        detail=text,
        part=Part(PartKind.GPU, (gpu.id,)),
        advice=advice,
        excuses=partial(_excuses, evidence, gpu),
    )


def _excuses(evidence: Evidence, gpu: Device, hit: Hit) -> bool:
    job, touched = evidence.is_busy(gpu), gpu.id in (hit.pair or (hit.part.gpus if hit.part else ()))
    if hit.over is not None:  # a job on any of a collective's GPUs holds up all of them
        ran = any(gpu.id in call.gpus for call in evidence.capture.collectives)
        return job and ran and (hit.timed or hit.stage is Stage.FAILED_COPY)
    # A disturbance makes no copy faster, so it does not excuse one that is too fast for its class.
    if not (hit.timed and hit.pair) or hit.stage is Stage.MISREPORTED:
        return job and touched and hit.stage in (Stage.THROTTLED, Stage.FAILED_COPY)
    if hit.stage in (Stage.DETOUR, Stage.INTERMITTENT) and not job:
        return False  # noise does not cost a link most of its rate
    shares_uplink = hit.medium in (Medium.HOST, Medium.STAGED) and any(
        set(hit.pair).intersection(evidence.gpus_below(switch)) for switch in gpu.pcie_bridges[1:]
    )
    return touched or hit.load in (Load.ALL_HOST, Load.ALL_TO_ALL) or (job and shares_uplink)


RULE = Rule(
    "disturbed",
    fires=(
        "Another job holds a GPU, or its timings vary by over 10% between rounds. This is a note, and that "
        "GPU's timings are not held against the hardware."
    ),
    blind_spot="A steady load from a process that the driver does not list.",
    stage=Stage.SIDE_EFFECT,
)
