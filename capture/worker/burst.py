"""Runs a round of a soak's load: every cell at once, for a time, with each copy verified as it lands."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from linkprobe.capture.plan.soak import HOST_SLOTS
from linkprobe.capture.plan.steps import joins_gpus, pair_of, touches_host
from linkprobe.capture.runtime.interface import Buffer, Lane, Relay
from linkprobe.capture.runtime.pattern import Pattern
from linkprobe.capture.worker.protocol import Burst, Reply, Request, Timing, Verification
from linkprobe.capture.worker.resources import Resources
from linkprobe.capture.worker.transfers import judged
from linkprobe.schemas.tables import Cell, State
from linkprobe.schemas.vocabulary import Outcome, is_gpu


def run_burst(
    resources: Resources, request: Request, burst: Burst, sense: Callable[[], list[State]]
) -> Reply:
    """No CPU verifies as fast as a host link copies. So those copies come back, and stand for both ways."""
    runtime, cells = resources.runtime, request.cells
    resources.begin_step()
    resources.enable_access(pair_of(cell) for cell in cells if joins_gpus(cell))
    lanes = _lanes(resources, [cell for cell in cells if is_gpu(cell.dst)], request.salt)
    gpus = dict.fromkeys(dst for _, dst in lanes)
    heated = [resources.stream(gpu) for gpu in gpus if burst.heat]
    bounds = {pair: resources.events(pair[1], 2) for pair in lanes}
    state: list[State] = []

    resources.synchronize(gpus)
    began = runtime.now()
    for pair, lane in lanes.items():
        runtime.record(bounds[pair][0], lane.stream)
    counts = runtime.keep_busy(list(lanes.values()), heated, burst.seconds, lambda: state.extend(sense()))
    for pair, lane in lanes.items():
        runtime.record(bounds[pair][1], lane.stream)
    resources.synchronize(gpus)

    timings = {
        pair: Timing([runtime.elapsed_seconds(*bounds[pair]) / copies], _verified(resources, lane, copies))
        for (pair, lane), copies in zip(lanes.items(), counts, strict=True)
    }
    found = [timings[pair_of(cell) if is_gpu(cell.dst) else (cell.dst, cell.src)] for cell in cells]
    return Reply(found, False, False, runtime.now() - began, tuple(state))


def _lanes(resources: Resources, inbound: Sequence[Cell], salt: str) -> dict[tuple[str, str], Lane]:
    filled: dict[tuple[str, int], tuple[Pattern, list[Buffer]]] = {}

    def sent_by(gpu: str, size: int) -> tuple[Pattern, list[Buffer]]:
        if (gpu, size) not in filled:
            pattern = Pattern.unique_to(f"{salt} {gpu} {size}")
            filled[gpu, size] = pattern, [resources.source(gpu, size) for _ in range(2)]
            for source, content in zip(filled[gpu, size][1], (pattern, pattern.poison()), strict=True):
                resources.runtime.fill(source, content, resources.stream(gpu, 0))
        return filled[gpu, size]

    lanes = {}
    for cell in inbound:
        gpu, size, relay = cell.dst, cell.bytes or 0, None
        if touches_host(cell):
            slots = [resources.target(cell.src, size) for _ in range(HOST_SLOTS)]
            relay = Relay(
                slots, resources.stream(gpu), *(resources.events(gpu, HOST_SLOTS) for _ in range(2))
            )
        pattern, sources = sent_by(gpu if relay else cell.src, size)
        targets = [resources.target(gpu, size) for _ in range(HOST_SLOTS if relay else 1)]
        lanes[pair_of(cell)] = Lane(pattern, sources, targets, resources.stream(gpu), relay)
    return lanes


def _verified(resources: Resources, lane: Lane, copies: int) -> Verification:
    comparison = resources.runtime.take_comparison(lane.stream)
    found = judged(comparison, lane.targets[0].size, copies)._replace(copies=copies)
    return (
        found if found.outcome is Outcome.OK else found._replace(wrong_bytes=comparison.wrong_bytes or None)
    )
