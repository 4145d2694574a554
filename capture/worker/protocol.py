"""What the parent sends to have a step timed, and what comes back."""

from __future__ import annotations

from typing import NamedTuple

from linkprobe.capture.plan.steps import Repeats
from linkprobe.schemas.tables import Cell, State
from linkprobe.schemas.vocabulary import Collective, Outcome


class Burst(NamedTuple):
    """A round of a soak's load."""

    seconds: float
    heat: bool


class Request(NamedTuple):
    cells: tuple[Cell, ...]
    repeats: Repeats
    # Makes the patterns unique to this capture and round.
    salt: str
    gated: bool
    # The round's number, and how many are planned.
    round: tuple[int, int] = (0, 1)
    # Read the machine state of this GPU while the copies run.
    sense: str | None = None
    # Otherwise the GPU fills host buffers, which is quicker, and leaves no line in a core's cache.
    cpu_fills: bool = False
    # Takes the place of the repeats, and has the whole machine's state read meanwhile.
    burst: Burst | None = None


class GroupRequest(NamedTuple):
    """Goes to every rank alike."""

    collective: Collective
    size: int
    repeats: Repeats
    salt: str
    gated: bool


class Verification(NamedTuple):
    outcome: Outcome
    first_offset: int | None = None
    wrong_bytes: int | None = None
    detail: str | None = None
    copies: int | None = None


class Timing(NamedTuple):
    """One cell in one visit."""

    # For each iteration, the time of one copy.
    seconds: list[float]
    verification: Verification


class Reply(NamedTuple):
    # In the order of the request's cells.
    timings: list[Timing]
    gated: bool
    gate_expired: bool
    # How long before the reply the first iteration began.
    age_seconds: float
    state: tuple[State, ...] = ()
    # Fills of host memory by a GPU that went wrong. The copies from there then show nothing.
    misfilled: tuple[tuple[Cell, Verification], ...] = ()
