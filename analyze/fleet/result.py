"""What a sweep of many nodes concludes. Views print these values and compute nothing that another needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from linkprobe.analyze.compare.result import Row, Skipped
from linkprobe.analyze.fleet.gpus import GpuLine
from linkprobe.analyze.model.alert import Alert, Verdict
from linkprobe.analyze.model.coverage import Coverage
from linkprobe.analyze.model.method import Measure
from linkprobe.analyze.policy.file import PolicyName
from linkprobe.schemas.vocabulary import Origin


@dataclass(frozen=True, kw_only=True)
class Node:
    """One host's latest capture."""

    # The host's name, or the capture's path where it has none.
    name: str
    host: str | None
    capture: str
    # Its place in `Fleet.groups`.
    group: int
    verdict: Verdict
    # Its worst finding in a line, or why it is inconclusive; None for a pass.
    summary: str | None
    # From its own rules and from `node-outlier`, the worst first. Their `cells` are left out.
    alerts: tuple[Alert, ...] = ()
    # Its speed as a share of its group's, in the large-copy test where that is lowest; None if it is alone.
    share: float | None = None
    # How many of its links were compared with like nodes'.
    coverage: tuple[Coverage, ...] = ()
    origin: Origin
    complete: bool = True
    started_at: datetime | None = None
    model: str | None = None
    gpus: int = 0
    driver: str | None = None
    runtime: str | None = None
    kernel: str | None = None
    firmware: str | None = None
    nccl: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    chassis_serial: str | None = None
    policy: PolicyName | None = None
    # The keys of the policy's requirements that it failed, or that could not be checked.
    unmet: tuple[str, ...] = ()
    # Only where the rack's sheet is wanted, since they take more memory than all the rest.
    gpu_lines: tuple[GpuLine, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Distribution:
    """One measure over the nodes of a group. A node's figure is the median of its links."""

    measure: Measure
    # GB/s, or seconds for a latency: one for each of `Group.nodes`, None where the node lacks the test.
    values: tuple[float | None, ...]
    median: float
    lowest: float
    highest: float
    # A node is an outlier when its whole interval is slower than this figure.
    limit: float
    # The nodes that are, as places in `Fleet.nodes`.
    outliers: tuple[int, ...] = ()
    # Whether it is the main test of its class of links: show these, and fold the others away.
    headline: bool = False


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """The nodes with one value of `--by` ("after") against those with the commonest ("before")."""

    value: str
    nodes: int
    baseline: str
    baseline_nodes: int
    rows: tuple[Row, ...]


@dataclass(frozen=True, kw_only=True)
class Group:
    """Like nodes, with those that have lost a link or a GPU."""

    # "8 x NVIDIA H100, 56 direct-link pairs". No two groups have the same name.
    name: str
    origin: Origin
    # Places in `Fleet.nodes`.
    nodes: tuple[int, ...]
    # In reading order: by kind, class and test.
    distributions: tuple[Distribution, ...] = ()
    contrasts: tuple[Contrast, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Fleet:
    verdict: Verdict
    # Sentences for the reader: why it is inconclusive, what was left out, which nodes have no like nodes.
    remarks: tuple[str, ...] = ()
    # The worst first.
    nodes: tuple[Node, ...] = ()
    # The sum of theirs.
    coverage: tuple[Coverage, ...] = ()
    # The largest first.
    groups: tuple[Group, ...] = ()
    # The key given to --by.
    by: str | None = None
    # Hosts that --expect names and no capture has.
    missing: tuple[str, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    # Every node's alerts, `node-missing`, and `regression` from --by; the worst first.
    alerts: tuple[Alert, ...] = ()

    @property
    def origins(self) -> tuple[Origin, ...]:
        return tuple(dict.fromkeys(group.origin for group in self.groups))
