"""The work done for each capture, wherever it runs: the node's own rules, and what its like nodes need."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from linkprobe.analyze.compare.collectives import collective_speeds
from linkprobe.analyze.compare.machines import uuids_of
from linkprobe.analyze.compare.snapshot import series_of, shared
from linkprobe.analyze.compare.unpaired import Replicate, replicate_of
from linkprobe.analyze.fleet.gpus import gpu_lines
from linkprobe.analyze.fleet.groups import Shape, Wiring, shape_of, wiring_of
from linkprobe.analyze.fleet.result import Node
from linkprobe.analyze.model.alert import Verdict
from linkprobe.analyze.model.coverage import RATE_AREAS, TIMED_AREAS, Area, Coverage
from linkprobe.analyze.model.hardware import vendor_of
from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.method import Measure
from linkprobe.analyze.node.judge import analyze
from linkprobe.analyze.policy.file import Policy
from linkprobe.analyze.stats.estimate import Floats
from linkprobe.analyze.stats.interval import Speed
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.vocabulary import MACHINE, Fact, Vendor


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A few kilobytes for a node, so that ten thousand are no burden."""

    # As its own rules see it: `group` and `share` are still to come.
    node: Node
    vendor: Vendor | None
    shape: Shape
    wiring: Wiring
    uuids: frozenset[str]
    # By its own rules.
    coverage: tuple[Coverage, ...]
    # Only for a passive capture: what it covers of the machine's state, on which it can pass.
    passive: tuple[Coverage, ...] = ()
    measures: tuple[Measure, ...] = ()
    # A row for each measure: the fields of `Speed`, and the number of links.
    table: Floats = field(default_factory=lambda: np.empty((0, 4)))

    @property
    def replicates(self) -> dict[Measure, Replicate]:
        return {
            measure: Replicate(Speed(*speed), int(links))
            for measure, (*speed, links) in zip(self.measures, self.table.tolist(), strict=True)
        }

    def with_replicates(self, replicates: Mapping[Measure, Replicate]) -> Profile:
        table = np.array([(*replicate.speed, replicate.links) for replicate in replicates.values()])
        return replace(self, measures=tuple(replicates), table=table)

    def located(self, path: Path) -> Profile:
        """With the path as the user gave it, and one copy of what like nodes have in common."""
        node = replace(self.node, capture=str(path), name=self.node.host or str(path))
        return replace(
            self,
            node=node,
            shape=shared(self.shape),
            coverage=shared(self.coverage),
            measures=shared(self.measures),
        )


def profile_of(capture: Capture, policy: Policy, with_gpus: bool = False) -> Profile:
    """Its node has no name or path until it is `located`."""
    analysis = analyze(capture, policy, summaries=False)
    run, devices = capture.run, capture.devices
    machine = Machine(capture)
    replicates = {
        measure: replicate_of(series) for measure, series in series_of(machine, analysis.estimates).items()
    }
    # One slow link slows a collective, and a node whose own rules have found that needs no second finding.
    curves = [one.curve for one in analysis.collectives if analysis.verdict is not Verdict.FAIL]
    for measure, speed in collective_speeds(machine, curves).items():
        replicates[measure] = Replicate(speed, len(measure.gpus))
    areas = TIMED_AREAS if capture.collectives else RATE_AREAS
    in_doubt = analysis.verdict is Verdict.INCONCLUSIVE
    node = Node(
        name="",
        host=run.host,
        capture="",
        group=0,
        verdict=analysis.verdict,
        summary=next(iter(analysis.remarks), None) if in_doubt else None,
        alerts=tuple(replace(alert, cells=(), like_cells=(), example=None) for alert in analysis.alerts),
        origin=run.origin,
        complete=run.complete,
        started_at=run.started_at,
        model=_joined(device.model for device in devices),
        gpus=len(devices),
        driver=run.driver_version,
        runtime=run.runtime_version,
        kernel=run.kernel_version,
        firmware=_joined(device.firmware for device in devices),
        nccl=_joined(machine.texts(MACHINE, Fact.NCCL_VERSION)),
        labels=run.labels,
        chassis_serial=run.chassis_serial,
        policy=analysis.policy,
        unmet=tuple(one.key for one in analysis.requirements if one.result is not Verdict.PASS),
        gpu_lines=tuple(gpu_lines(analysis)) if with_gpus else (),
    )
    return Profile(
        node=node,
        vendor=vendor_of(capture),
        shape=shape_of(capture),
        wiring=wiring_of(capture),
        uuids=uuids_of(devices),
        coverage=tuple(row for row in analysis.coverage if row.area in areas),
        passive=tuple(row for row in analysis.coverage if machine.passive and row.area is Area.MACHINE_STATE),
    ).with_replicates(replicates)


def _joined(values: Iterable[str | None]) -> str | None:
    return " + ".join(sorted({value for value in values if value})) or None
