"""Each GPU of a node, as a line of the rack's sheet."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.method import Kind, kind_of
from linkprobe.analyze.model.parts import FABRIC, Medium
from linkprobe.analyze.node.result import Analysis
from linkprobe.schemas.tables import Device
from linkprobe.schemas.vocabulary import Fact, LinkClass, Load


@dataclass(frozen=True)
class GpuLine:
    device: Device
    power_limit_watts: float | None
    pcie_generation: int | None
    pcie_width: int | None
    links_up: float | None
    # By kind, its slowest main figure.
    gb_per_s: dict[Kind, float]


def gpu_lines(analysis: Analysis) -> Iterator[GpuLine]:
    machine = Machine(analysis.capture, {cell: one.gb_per_s or 0 for cell, one in analysis.estimates.items()})
    near = {
        pair
        for pair in machine.nearest_host_pairs.values()
        if machine.links[pair].link_class is not LinkClass.HOST_REMOTE
    }
    for gpu in machine.devices.values():
        own = {
            pair: analysis.estimates[cell].rate
            for pair, cell in machine.main_cells.items()
            if gpu.id in pair and cell.load is Load.ALONE
            if machine.medium_of(pair) is not Medium.HOST or pair in near
        }
        # Where it has direct links, its pairs over PCIe are slower by design.
        linked = any(machine.medium_of(pair) in FABRIC for pair in own)
        rates: dict[Kind, float] = {}
        for pair, rate in own.items():
            kind = kind_of(*pair)
            if not (linked and kind is Kind.PEER and machine.medium_of(pair) not in FABRIC):
                rates[kind] = min(rate, rates.get(kind, rate))
        watts, links = (machine.number(gpu.id, fact) for fact in (Fact.POWER_LIMIT_WATTS, Fact.LINKS_UP))
        yield GpuLine(gpu, watts, *machine.trained(gpu.id), links, rates)
