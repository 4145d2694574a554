"""What a soak came to: each link's worst round beside its typical one, and the errors ruled out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from math import log
from statistics import median
from typing import Any

import numpy as np

from linkprobe.analyze.model.parts import Pair, pair_order
from linkprobe.analyze.model.soak import Soak
from linkprobe.analyze.model.wording import listed, name_pairs
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.stats.estimate import Floats
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.failures import WRONG_DATA
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.units import parse_duration
from linkprobe.schemas.vocabulary import Fact, Load, Phase

# Where no error came, a rate that would have given this many is ruled out with 95% confidence.
_UNSEEN_ERRORS = -log(0.05)
_MOST = 0.9


@dataclass(frozen=True)
class Spread:
    """One direction's rate over the rounds."""

    typical_gb_per_s: float
    worst_gb_per_s: float
    # The soak's own, from 1.
    worst_round: int
    worst_at: datetime | None


@dataclass(frozen=True)
class SoakedLink:
    """One direction: in the lone copies that end each round, and with every link loaded."""

    src: str
    dst: str
    alone: Spread | None
    loaded: Spread | None
    verified_bytes: int
    wrong_bytes: int
    bit_error_rate_below: float | None


@dataclass(frozen=True)
class SoakedGpu:
    gpu: str
    highest_celsius: float | None
    typical_watts: float | None
    power_limit_watts: float | None


@dataclass(frozen=True)
class SoakSummary:
    """A soak. An error rate is the lowest that would have shown with 95% confidence; null if any did."""

    seconds: float
    rounds: int
    heat: bool
    # The share of that time for which the typical link was under load.
    loaded_share: float
    verified_bytes: int
    wrong_bytes: int
    bit_error_rate_below: float | None
    links: tuple[SoakedLink, ...]
    gpus: tuple[SoakedGpu, ...]


def soak_doubts(evidence: Evidence) -> Iterator[str]:
    """Why a soak that was asked for cannot pass."""
    soak, run = evidence.soak, evidence.capture.run
    if soak and (shared := soak.beside_job(gpu.id for gpu in evidence.gpus)).any():
        yield f"Another job ran beside the soak in {soak.extent(shared)}. Run it again when idle."
    if not (run.complete and "soak" in run.settings):
        return
    with suppress(LinkprobeError):
        if not soak or soak.seconds < _MOST * parse_duration(run.settings["soak"]) - 1:
            yield "The capture lacks much of its soak."
    if not soak:
        return
    if unverified := [(c.src, c.dst) for c in soak.rates if not soak.verified_bytes[c.src, c.dst]]:
        yield f"The soak's verifications are missing for {name_pairs(set(unverified))}."
    blind = [
        gpu.id
        for gpu in evidence.gpus
        if evidence.number(gpu.id, Fact.CLOCK_MHZ, Phase.LOAD)
        if np.isfinite(soak.reading(gpu.id, Fact.CLOCK_MHZ)).mean() < _MOST
    ]
    if blind:
        yield f"The state of {listed(blind)} could not be read in much of the soak."


def summarise_soak(evidence: Evidence, soak: Soak) -> SoakSummary:
    cells: dict[Pair, dict[Load, Cell]] = {}
    for cell in soak.rates:
        cells.setdefault((cell.src, cell.dst), {})[cell.load] = cell
    wrong: dict[Pair, int] = dict.fromkeys(cells, 0)
    for check in evidence.bad_checks:
        if check.outcome in WRONG_DATA and soak.has_round(check.round):
            wrong[check.src, check.dst] = wrong.get((check.src, check.dst), 0) + (check.wrong_bytes or 1)
    links = tuple(
        SoakedLink(
            *pair,
            alone=_spread(soak, cells[pair].get(Load.ALONE)),
            loaded=_spread(soak, cells[pair].get(Load.SOAK)),
            verified_bytes=soak.verified_bytes[pair],
            wrong_bytes=wrong[pair],
            bit_error_rate_below=_ruled_out(soak.verified_bytes[pair], wrong[pair]),
        )
        for pair in sorted(cells, key=pair_order)
    )
    gpus = tuple(
        SoakedGpu(
            gpu.id,
            highest_celsius=_of_known(np.max, soak.reading(gpu.id, Fact.TEMPERATURE_CELSIUS)),
            typical_watts=_of_known(np.median, soak.reading(gpu.id, Fact.POWER_WATTS)),
            power_limit_watts=evidence.number(gpu.id, Fact.POWER_LIMIT_WATTS),
        )
        for gpu in evidence.gpus
        if any(gpu.id in pair for pair in cells)
    )
    verified, wrong_bytes = soak.verified_bytes.total(), sum(wrong.values())
    loaded_share = median(soak.loaded_seconds or [0]) / soak.seconds
    ruled_out = _ruled_out(verified, wrong_bytes)
    return SoakSummary(
        soak.seconds, soak.rounds, soak.heat, loaded_share, verified, wrong_bytes, ruled_out, links, gpus
    )


def _spread(soak: Soak, cell: Cell | None) -> Spread | None:
    if cell is None:
        return None
    rates = soak.rates[cell]
    worst = int(np.nanargmin(rates))
    return Spread(float(np.nanmedian(rates)), float(rates[worst]), worst + 1, soak.time(worst))


def _ruled_out(verified_bytes: int, wrong_bytes: int) -> float | None:
    return _UNSEEN_ERRORS / (8 * verified_bytes) if verified_bytes and not wrong_bytes else None


def _of_known(reduce: Callable[[Floats], Any], values: Floats) -> float | None:
    known = values[~np.isnan(values)]
    return float(reduce(known)) if len(known) else None
