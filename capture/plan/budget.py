"""Forecasts how long a plan takes, and chooses the fullest scope that fits the time."""

from __future__ import annotations

import math
from collections.abc import Callable

from linkprobe.capture.options import DEFAULT_TIMEOUT_SECONDS, CaptureOptions
from linkprobe.capture.plan.steps import (
    COPY_OVERHEAD_SECONDS,
    Plan,
    Step,
    Visit,
    joins_gpus,
    pair_of,
    passes_of,
    repeats_for,
    touches_host,
)
from linkprobe.capture.plan.suites import Machine, Scope, make_plan
from linkprobe.schemas.least import LARGE_BYTES, MIN_ROUNDS
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.units import MIB
from linkprobe.schemas.vocabulary import COPY_SUITES, Load, Route, Suite, is_gpu

# A default plan that is forecast to take longer than this measures its secondary tests at a smaller size.
_COMFORTABLE_SECONDS = 17.0

# Forecasts are rough, so a plan may fill only this much of the time that there is.
_SHARE_OF_TIME = 0.8

# Assumptions for the forecast only. They choose a plan and drive the progress bar, and are never reported.
_SHARE_OF_NOMINAL = 0.8
_STAGED_SHARE_OF_HOST = 0.6
_UNKNOWN_LINK_GB_PER_S = 25.0
_DEVICE_MEMORY_GB_PER_S = 1000.0
_CPU_THREAD_GB_PER_S = 6.0
_HOST_CHECK_GB_PER_S = 20.0
_STEP_OVERHEAD_SECONDS = 1e-3
_PEER_ACCESS_SECONDS = 0.01
_PINNING_BYTES_PER_S = 1.5e9

_DEFAULT_SIZES = (MIB, 16 * MIB, 256 * MIB)
_DEFAULT_ROUNDS = 8

# Every plan has the first size, so that any capture can be compared with any other.
_QUICK_SIZES = (LARGE_BYTES, 64 * MIB)


def choose_scope(
    options: CaptureOptions, budget_left_seconds: float, machine_for: Callable[[Scope], Machine]
) -> Scope:
    # A short --timeout cuts a capture short; only --budget shapes it. But no plan is made to run into
    # the default timeout, as one for many cards on x1 risers would.
    timeout = options.limit_seconds - (options.soak_seconds or 0)
    seconds = min(budget_left_seconds, max(timeout, DEFAULT_TIMEOUT_SECONDS))
    for rung, scope in enumerate(_ladder(options)):
        machine = machine_for(scope)
        pinning = machine.host_bytes * len(machine.pinned_nodes) / _PINNING_BYTES_PER_S
        forecast = pinning + Forecast(machine).plan_seconds(make_plan(scope, machine))
        comfortable = rung or options.quick or forecast <= _COMFORTABLE_SECONDS
        if comfortable and forecast <= _SHARE_OF_TIME * seconds:
            break
    return scope


def _ladder(options: CaptureOptions) -> list[Scope]:
    """The scopes that these options allow, from the default down to the least that gives a verdict."""

    def scope(rounds: int, sizes: tuple[int, ...], *, thorough: bool, small_secondary: bool = False) -> Scope:
        sizes = tuple(sorted(set(options.sizes or sizes)))
        large = [size for size in sizes if size >= LARGE_BYTES]
        return Scope(
            suites=options.suites or tuple(one for one in COPY_SUITES if thorough or one is not Suite.LOAD),
            sizes=sizes,
            rounds=options.rounds or rounds,
            secondary_bytes=large[0] if small_secondary and large else sizes[-1],
            thorough=thorough,
            with_one_thread=options.suites is not None and not options.where_possible,
            soaks=options.soak_seconds is not None,
        )

    quick = [scope(MIN_ROUNDS, sizes, thorough=False) for sizes in (_QUICK_SIZES, (LARGE_BYTES,))]
    if options.quick:
        return quick
    return [
        scope(_DEFAULT_ROUNDS, _DEFAULT_SIZES, thorough=True),
        scope(_DEFAULT_ROUNDS, _DEFAULT_SIZES, thorough=True, small_secondary=True),
        scope(4, _DEFAULT_SIZES, thorough=True, small_secondary=True),
        scope(_DEFAULT_ROUNDS, _QUICK_SIZES, thorough=False),
        scope(5, _QUICK_SIZES, thorough=False),
        *quick,
    ]


class Forecast:
    """The expected time of visits, from the links' nominal rates."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._keeps_access = machine, machine.allows_all_access

    def plan_seconds(self, plan: Plan) -> float:
        full = sum(map(plan.is_full, range(plan.rounds)))
        return full * self.round_seconds(plan, True) + (plan.rounds - full) * self.round_seconds(plan, False)

    def round_seconds(self, plan: Plan, full: bool) -> float:
        groups = (plan.controls if full else (), *plan.visits(full))
        return sum(self.visit_seconds(visit) for group in groups for visit in group)

    def visit_seconds(self, visit: Visit) -> float:
        peers = {frozenset(pair_of(cell)) for cell in visit[-1].cells if joins_gpus(cell)}
        enabling = 0 if self._keeps_access else len(peers) * _PEER_ACCESS_SECONDS
        return enabling + sum(map(self._step_seconds, visit))

    def _step_seconds(self, step: Step) -> float:
        cell, transfers = step.cells[0], len(step.cells)
        size = cell.bytes or 0
        copy_seconds = COPY_OVERHEAD_SECONDS + size / self._gb_per_s(cell) / 1e9
        sharing = transfers / len(self._machine.gpus) if cell.load is Load.ALL_TO_ALL else 1
        copying = passes_of(repeats_for(cell, copy_seconds), transfers) * copy_seconds * sharing
        on_host = touches_host(cell)
        checking = size * (1 / _HOST_CHECK_GB_PER_S if on_host else 3 / _DEVICE_MEMORY_GB_PER_S) / 1e9
        return copying + transfers * (checking + _STEP_OVERHEAD_SECONDS)

    def _gb_per_s(self, cell: Cell) -> float:
        if cell.src == cell.dst and is_gpu(cell.src):
            return _DEVICE_MEMORY_GB_PER_S
        if cell.src == cell.dst:
            return _CPU_THREAD_GB_PER_S * math.pow(cell.threads or 1, 0.7)
        if joins_gpus(cell) and (cell.route is Route.STAGED or not self._machine.has_access(*pair_of(cell))):
            legs = [self._link_gb_per_s(gpu, self._machine.nearest_host(gpu)) for gpu in pair_of(cell)]
            return _STAGED_SHARE_OF_HOST * min(legs)
        return self._link_gb_per_s(cell.src, cell.dst)

    def _link_gb_per_s(self, src: str, dst: str) -> float:
        link = self._machine.links.get((src, dst))
        nominal = link and link.nominal_gb_per_s
        return _SHARE_OF_NOMINAL * nominal if nominal else _UNKNOWN_LINK_GB_PER_S
