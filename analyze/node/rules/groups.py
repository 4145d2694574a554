"""What the rules share about collectives: how a figure is worded, and which part is named."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from linkprobe.analyze.blame.locate import locate_by_trials
from linkprobe.analyze.model.library import library_of
from linkprobe.analyze.model.parts import Pair, Part, PartKind, pairs_of, undirected
from linkprobe.analyze.model.wording import group_name, interval_clause, listed, rate_text
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.stats.collectives import Curve
from linkprobe.schemas.tables import GroupCall
from linkprobe.schemas.units import format_size

RUN_COLLECTIVES = "linkprobe check --suite all"


def library(evidence: Evidence) -> Part:
    """What is named where no GPU or link is to blame."""
    return Part(PartKind.MACHINE, name=library_of(evidence).name)


def bus_reading(curve: Curve, size: int) -> str:
    """Such as "All-reduce on 8 GPUs has a bus bandwidth of 470 GB/s (1 GiB; 95% interval 468 to 472)"."""
    estimate = curve.estimates[size]
    detail = format_size(size) + interval_clause(estimate)
    name = f"{curve.collective.capitalize()} on {group_name(curve.gpus)}"
    return f"{name} has a bus bandwidth of {rate_text(estimate.rate)} ({detail})"


def culprits(evidence: Evidence, failures: Sequence[GroupCall]) -> Iterator[tuple[Part, tuple[Pair, ...]]]:
    """The parts that the trials on pairs point at, each with the pairs that show it."""
    tried = {
        undirected((c.gpus[0], c.gpus[1])) for c in evidence.capture.collectives if c.trial and c.gpus[1:]
    }
    failed = {undirected((call.gpus[0], call.gpus[1])) for call in failures if call.trial and call.gpus[1:]}
    if not failed or failed == tried:
        yield library(evidence), tuple({pair: None for call in failures for pair in pairs_of(call.gpus)})
        return
    yield from locate_by_trials(tried, failed)


def trials_text(part: Part, pairs: Sequence[Pair]) -> str:
    if part.kind is PartKind.GPU:
        partners = [end for pair in pairs for end in pair if end not in part.gpus]
        return f"Tried in pairs, {part.gpus[0]} failed with {listed(partners)}, and other pairs worked."
    return (
        f"Tried in pairs, {listed(part.gpus)} failed together, and other pairs worked." if part.gpus else ""
    )
