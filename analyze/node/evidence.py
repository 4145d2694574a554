"""Everything that the rules may look at, indexed once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import fields
from functools import cached_property

from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.method import is_large
from linkprobe.analyze.model.parts import Medium, Pair
from linkprobe.analyze.model.soak import Soak
from linkprobe.analyze.node.siblings import (
    Figure,
    Siblings,
    group_across_models,
    group_siblings,
    join,
    plainest_first,
)
from linkprobe.analyze.policy.file import Policy
from linkprobe.analyze.stats.collectives import Curve, estimate_curves
from linkprobe.analyze.stats.estimate import Estimate
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.tables import Cell, Check
from linkprobe.schemas.vocabulary import Engine, LinkClass, Load, Route, endpoint_order


class Evidence(Machine):
    """The machine, with its figures and the policy."""

    def __init__(self, capture: Capture, estimates: Mapping[Cell, Estimate], policy: Policy) -> None:
        super().__init__(capture, {cell: estimate.gb_per_s or 0 for cell, estimate in estimates.items()})
        self.estimates = estimates
        self.policy = policy
        self.margins = policy.margins
        wrong = self.corrupted
        sound = (e for cell, e in estimates.items() if not wrong or (cell.src, cell.dst) not in wrong)
        self.figures: list[Figure] = join(sound, self.connections)
        self.siblings: list[Siblings] = group_siblings(self.figures, self.margins, len(self.devices))

    @cached_property
    def curves(self) -> list[Curve]:
        return estimate_curves(self.capture)

    @cached_property
    def soak(self) -> Soak | None:
        return Soak(self) if len(self.capture.soak) else None

    @cached_property
    def figures_of(self) -> dict[Pair, list[Figure]]:
        by_pair = defaultdict(list)
        for figure in self.figures:
            by_pair[figure.cell.src, figure.cell.dst].append(figure)
        return dict(by_pair)

    @cached_property
    def siblings_across_models(self) -> list[Siblings]:
        mixed = len({gpu.model for gpu in self.gpus}) > 1
        return group_across_models(self.figures, self.margins, len(self.devices)) if mixed else []

    @cached_property
    def siblings_of(self) -> dict[Figure, Siblings]:
        return {figure: group for group in self.siblings for figure in group.figures}

    @cached_property
    def main(self) -> dict[Pair, Figure]:
        """The figure that stands for each direction."""
        return {
            pair: next(figure for figure in self.figures_of[pair] if figure.cell is cell)
            for pair, cell in self.main_cells.items()
        }

    @cached_property
    def nearest_host(self) -> dict[tuple[str, bool], Figure]:
        """Each GPU's plain host copy, by GPU and by whether it runs towards the GPU."""
        return {key: self.main[pair] for key, pair in self.nearest_host_pairs.items()}

    @cached_property
    def opposites(self) -> list[tuple[Figure, Figure]]:
        """Each link's two directions in each test of lone copies, the lower endpoint's first."""
        found = []
        for (src, dst), figures in self.figures_of.items():
            if endpoint_order(src) < endpoint_order(dst):
                backward = {_mirrored(f): f for f in self.figures_of.get((dst, src), ()) if f.is_lone_copy}
                found += [
                    (f, other) for f in figures if f.is_lone_copy and (other := backward.get(_mirrored(f)))
                ]
        return found

    def main_figures(self, *media: Medium) -> Iterator[Figure]:
        return (figure for figure in self.main.values() if figure.medium in media)

    def floor_figures(self, link_class: LinkClass) -> list[Figure]:
        """The figures that a policy's floor applies to: each direction's largest lone copy."""
        return [
            figure
            for figure in self.main.values()
            if figure.connection.link.link_class is link_class and is_large(figure.cell)
            if figure.cell.load is Load.ALONE and figure.cell.engine is not Engine.CPU
        ]

    def host_gb_per_s(self, pair: Pair) -> float | None:
        """The slower of the two host legs that a staged copy of this pair would take."""
        legs = self.nearest_host.get((pair[0], False)), self.nearest_host.get((pair[1], True))
        return min(legs[0].rate, legs[1].rate) if legs[0] and legs[1] else None

    def staged_control(self, pair: Pair) -> tuple[Figure, Figure] | None:
        """A native figure and its staged control, of one size and load."""
        figures = sorted((f for f in self.figures_of[pair] if f.estimate.gb_per_s), key=plainest_first)
        for control in (f for f in figures if f.cell.route is Route.STAGED):
            like = (Route.NATIVE, control.cell.load, control.cell.bytes)
            for native in figures:
                if (native.cell.route, native.cell.load, native.cell.bytes) == like:
                    return native, control
        return None

    def kernel_copy(self, pair: Pair) -> Figure | None:
        """The largest kernel push, or pull."""
        copies = (
            figure
            for figure in self.figures_of[pair]
            if figure.cell.engine is Engine.KERNEL
            and figure.cell.load is Load.ALONE
            and figure.estimate.gb_per_s
        )
        return min(copies, key=plainest_first, default=None)


def _mirrored(figure: Figure) -> Hashable:
    """The GPU starts a host copy whichever way it runs, so there the initiator flips with the direction."""
    cell = figure.cell
    return cell.engine, cell.bytes, None if figure.medium is Medium.HOST else cell.initiator


def cells_of(checks: Iterable[Check]) -> set[Cell]:
    names = [field.name for field in fields(Cell)]
    return {Cell(*(getattr(check, name) for name in names)) for check in checks}
