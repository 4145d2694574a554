"""What analysis concludes. Views print these values and compute nothing that another view would need."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from linkprobe.analyze.model.alert import Alert, Verdict
from linkprobe.analyze.model.coverage import Coverage, Yardstick
from linkprobe.analyze.node.soak import SoakSummary
from linkprobe.analyze.policy.file import PolicyName
from linkprobe.analyze.stats.collectives import Curve
from linkprobe.analyze.stats.estimate import Estimate
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.tables import Cell
from linkprobe.schemas.units import MIB
from linkprobe.schemas.vocabulary import LinkClass

# A collective's fixed cost. With it, the published rate of eight H100s at 8 GiB gives those at 1 GiB and
# 256 MiB to within 1%. It does not hold for small sizes, for which the library has other protocols.
_CALL_SECONDS = 100e-6
_LEAST_JUDGED_BYTES = 31 * MIB


@dataclass(frozen=True)
class Expectation:
    """What a cell's rate can be set against. None is not known."""

    # The typical rate of its siblings.
    siblings_gb_per_s: float | None = None
    # The link's nominal rate, or the memory's limit (halved for a local copy, which reads and writes).
    nominal_gb_per_s: float | None = None
    # The shares of nominal that healthy links of this kind are published to reach.
    band: tuple[float, float] | None = None


@dataclass(frozen=True)
class ClassSummary:
    """One group of siblings in one test."""

    link_class: LinkClass
    # Tells the groups of one class apart: "NVLink x18", "xGMI x4", "PIX", "host to GPU".
    label: str
    # They differ only in their endpoints.
    cells: tuple[Cell, ...]
    median_gb_per_s: float
    min_gb_per_s: float
    max_gb_per_s: float


@dataclass(frozen=True)
class Asymmetry:
    """The rate of `forward` divided by that of `backward`, with its interval and the margin that applies."""

    forward: Cell
    backward: Cell
    ratio: float
    low: float | None
    high: float | None
    margin: float


@dataclass(frozen=True)
class Fit:
    """seconds = alpha_seconds + bytes / (gb_per_s * 1e9), over the sizes of one test on one link."""

    # Its `bytes` is None.
    cell: Cell
    alpha_seconds: float
    gb_per_s: float
    sizes: int


@dataclass(frozen=True)
class Level:
    """The bus bandwidth that a collective should tend to as its size grows."""

    gb_per_s: float
    yardstick: Yardstick
    # Where that is the figure with NVLink SHARP, the figure without.
    without_sharp: float | None = None

    @staticmethod
    def reaching(gb_per_s: float, bus_bytes: float) -> float:
        """The level of a collective that has this rate at this size."""
        return 1 / (1 / gb_per_s - _CALL_SECONDS * 1e9 / bus_bytes)


@dataclass(frozen=True)
class JudgedCurve:
    curve: Curve
    # None if there is nothing to hold it to.
    level: Level | None = None
    over_pcie: bool = False
    # The rate of its slowest link as a share of a healthy one's; None if no copies were measured.
    links_share: float | None = None

    @property
    def size(self) -> int | None:
        """The one that is judged: the fastest of the largest, so that one stray row cannot decide."""
        least, estimates = max(_LEAST_JUDGED_BYTES, self.curve.largest // 4), self.curve.estimates
        return max(
            (size for size in estimates if size >= least), key=lambda s: estimates[s].rate, default=None
        )

    def expected_gb_per_s(self, size: int, level: float | None = None) -> float | None:
        """At that size, from its own level or another. None where the time to start decides the rate."""
        if not self.level or size < _LEAST_JUDGED_BYTES:
            return None
        bus_bytes = size * self.curve.collective.bus_factor(len(self.curve.gpus))
        return 1 / (1 / (level or self.level.gb_per_s) + _CALL_SECONDS * 1e9 / bus_bytes)


@dataclass(frozen=True)
class GpuSet:
    gpus: tuple[str, ...]
    # Of the slowest direction between them.
    gb_per_s: float
    # The variables that give a job just these GPUs.
    environment: str | None


@dataclass(frozen=True)
class Placement:
    """Which GPUs to give a job, on a machine whose pairs are unequal."""

    # A sentence.
    peer_access: str
    best: tuple[GpuSet, ...]


@dataclass(frozen=True)
class Unchecked:
    """A rule that could not run, in whole or in part."""

    rule: str
    reason: str
    silenced: Annotated[bool, Meta(description="Whether a policy silenced it.")] = False
    partial: Annotated[bool, Meta(description="Whether it ran on a part of the capture.")] = False
    applies: Annotated[bool, Meta(description="False if the machine has nothing that it is about.")] = True


@dataclass(frozen=True)
class Requirement:
    """One line of an acceptance record."""

    key: Annotated[str, Meta(description="As in the policy, below `expect`.")]
    required: str
    measured: str | None
    result: Verdict


@dataclass(frozen=True, kw_only=True)
class Analysis:
    capture: Capture
    verdict: Verdict
    # Why the verdict is inconclusive; for a pass, the smallest fault it could see and what it does not cover.
    remarks: tuple[str, ...] = ()
    coverage: tuple[Coverage, ...] = ()
    estimates: Mapping[Cell, Estimate] = field(default_factory=dict)
    expectations: Mapping[Cell, Expectation] = field(default_factory=dict)
    classes: tuple[ClassSummary, ...] = ()
    asymmetry: tuple[Asymmetry, ...] = ()
    fits: tuple[Fit, ...] = ()
    collectives: tuple[JudgedCurve, ...] = ()
    placement: Placement | None = None
    soak: SoakSummary | None = None
    policy: PolicyName | None = None
    requirements: tuple[Requirement, ...] = ()
    # The worst first.
    alerts: tuple[Alert, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    # The rules that ran.
    checked: tuple[str, ...] = ()
