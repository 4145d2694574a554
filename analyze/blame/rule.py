"""What a rule declares, and the hits that it reports. This is all that blame knows of any rule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Flag, IntEnum, auto

from linkprobe.analyze.blame.advice import Advice
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.parts import Medium, Pair, Part
from linkprobe.analyze.stats.shortfall import SETTLED, Shortfall
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.vocabulary import Load


class Stage(IntEnum):
    """The order in which hits are placed on parts. What is placed first may explain what comes later."""

    NO_GPU = auto()
    BAD_MEMORY = auto()
    WRONG_DATA = auto()
    FAILED_COPY = auto()
    MISREPORTED = auto()
    DEGRADED = auto()
    THROTTLED = auto()
    NO_PEER_ACCESS = auto()
    INTERMITTENT = auto()
    DETOUR = auto()
    SLOW = auto()
    # What is seldom a fault of its own, such as slowness under load.
    SIDE_EFFECT = auto()


class Effect(Flag):
    """What a fault can bring about on the links that it touches."""

    NOTHING = 0
    # Wrong data, or failed calls.
    BREAKAGE = auto()
    # A change in what the driver reports of a pair.
    TOPOLOGY = auto()
    # Fewer GPUs or pairs in the whole machine.
    COUNTS = auto()
    # Copies that go through the host.
    DETOUR = auto()
    SLOWNESS = auto()


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    # For the manual's table: when it fires, and what it cannot see.
    fires: str
    blind_spot: str
    stage: Stage
    # Where rules of one stage show a fault equally well, the lowest number names the finding.
    precedence: int = 0
    explains: Effect = Effect.DETOUR | Effect.SLOWNESS
    # None leaves the advice to depend on the part.
    advice: Advice | None = None
    # It sets links against each other, so what it finds cannot be true of the whole machine.
    relative: bool = False
    # Its hits add something to a finding that another rule names.
    corroborates: bool = True
    # It holds the machine to the policy's demands, which silencing another rule does not lift.
    demanded: bool = False
    # Its findings give the size of their typical hit rather than their worst, which may be another fault's.
    typical: bool = False

    @property
    def rank(self) -> tuple[int, int]:
        return self.stage, self.precedence


@dataclass(frozen=True, kw_only=True, eq=False)
class Hit:
    """One symptom. It names its part where that is known; otherwise a pair, and blame finds the part."""

    rule: Rule
    severity: Severity
    # A few words to follow the part's name, and the same at length, in whole sentences.
    brief: str
    detail: str
    # For a rate, what it is set against: "50% of its siblings' 396 GB/s".
    comparison: str | None = None
    part: Part | None = None
    pair: Pair | None = None
    medium: Medium = Medium.UNKNOWN
    cell: Cell | None = None
    # For a timing, its cell's GB/s, or one over its latency.
    rate: float | None = None
    # The figure as a share of what it should be.
    share: float = 1.0
    certainty: Shortfall = SETTLED
    # Each of these takes the place of the rule's.
    advice: Advice | None = None
    explains: Effect | None = None
    # For a whole class of links that is slow: its pairs, or none where they cannot be told apart.
    spread: tuple[Pair, ...] | None = None
    # For a collective: the pairs of GPUs on which a fault would account for it, either way round.
    over: tuple[Pair, ...] | None = None
    # For a disturbance: which other hits it may have caused. Those are not held against the hardware.
    excuses: Callable[[Hit], bool] | None = None
    # Which of other rules' hits on named parts are this same fault.
    joins: Callable[[Hit], bool] | None = None
    # For what may be only a sign of another fault: the hits that it comes to, given all the others.
    given: Callable[[Sequence[Hit]], Iterable[Hit]] | None = None

    @property
    def fails(self) -> bool:
        return self.severity is not Severity.NOTE and self.certainty.settled

    @property
    def timed(self) -> bool:
        return self.rate is not None

    @property
    def load(self) -> Load:
        return self.cell.load if self.cell and self.timed else Load.ALONE

    @property
    def stage(self) -> Stage:
        loaded = self.load is Load.SOAK or (self.rule.stage is Stage.SLOW and self.load is not Load.ALONE)
        return Stage.SIDE_EFFECT if loaded else self.rule.stage

    @property
    def effect(self) -> Effect:
        """What a finding must explain to account for it."""
        if self.stage in (Stage.WRONG_DATA, Stage.FAILED_COPY):
            return Effect.BREAKAGE
        if not self.timed and self.over is None:
            return Effect.TOPOLOGY
        return Effect.DETOUR if self.stage is Stage.DETOUR else Effect.SLOWNESS
