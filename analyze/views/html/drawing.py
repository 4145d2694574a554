"""Draws the machine, a row for each GPU: NUMA nodes and PCIe switches on the left, GPU links on the right.

Rows keep every label level and the width fixed, so one drawing serves a phone and a desk, for 1 GPU or 16.
A mesh would be a tangle there, so `ring` draws it apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from linkprobe.analyze.model.hardware import TECHNOLOGIES
from linkprobe.analyze.model.layout import Branch, Fabric, Layout, drawn_devices, layout_of
from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.parts import PartKind, undirected
from linkprobe.analyze.model.wording import pcie_text
from linkprobe.analyze.node.result import Analysis
from linkprobe.analyze.views.html.canvas import Badge, Box, Canvas, Label
from linkprobe.analyze.views.html.flags import flags_of
from linkprobe.analyze.views.html.ring import draw_ring
from linkprobe.schemas.tables import Device, Link
from linkprobe.schemas.vocabulary import DeviceStatus, Fact, LinkType, Phase

# Beyond this the drawing is taller than it is useful.
MOST_GPUS = 32

_MARGIN = 10
_ROW, _GPU_HEIGHT, _GPU_WIDTH = 43, 35, 116
_NODE_WIDTH, _NODE_GAP = 56, 14
_SWITCH_WIDTH, _SWITCH_GAP = 22, 12
_UPLINK_LENGTH, _PORT_LENGTH, _BAR_WIDTH = 64, 78, 28
_BADGE_STEP = 21
# As many characters as fit under a GPU's name.
_CAPTION_LENGTH = 18


@dataclass(frozen=True, kw_only=True)
class Drawing:
    rows: Canvas
    ring: Canvas | None
    layout: Layout
    technology: str


def draw_machine(analysis: Analysis) -> Drawing | None:
    if not 0 < len(drawn_devices(analysis.capture)) <= MOST_GPUS:
        return None
    layout = layout_of(analysis.capture)
    rows = _Rows(analysis, layout)
    meshed = layout.fabric is Fabric.MESH
    return Drawing(
        rows=rows.draw(),
        ring=draw_ring(layout, rows.flags, rows.technology) if meshed else None,
        layout=layout,
        technology=rows.technology,
    )


class _Rows:
    def __init__(self, analysis: Analysis, layout: Layout) -> None:
        self.flags = flags_of(analysis.alerts, layout)
        kinds = {
            TECHNOLOGIES.get(link.link_type or LinkType.PCIE, "Direct link") for link in layout.wires.values()
        }
        self.technology = " and ".join(sorted(kinds))
        self._layout = layout
        self._machine = Machine(analysis.capture)
        self._canvas = Canvas("The GPUs, with their paths to the host and to each other")

        groups = [node.gpus for node in layout.nodes] or [tuple(layout.devices)]
        self._y: dict[str, float] = {}
        for gaps, gpus in enumerate(groups):
            for gpu in gpus:
                self._y[gpu] = _MARGIN + _GPU_HEIGHT / 2 + len(self._y) * _ROW + gaps * _NODE_GAP
        depth = max((node.depth for node in layout.nodes), default=0)
        host_side = _NODE_WIDTH + depth * (_SWITCH_GAP + _SWITCH_WIDTH) + _UPLINK_LENGTH
        self._left = 2 + (host_side if layout.nodes else _MARGIN)
        self._right = self._left + _GPU_WIDTH

    def draw(self) -> Canvas:
        canvas, fabric = self._canvas, self._layout.fabric
        canvas.height = max(self._y.values()) + _GPU_HEIGHT / 2 + _MARGIN
        canvas.width = self._right + 2 * _MARGIN
        for node in self._layout.nodes:
            self._branch(node, 2, is_node=True)
        for upper, lower in pairwise(self._layout.nodes):
            x = 2 + _NODE_WIDTH / 2
            canvas.line("pcie", (x, self._y[upper.gpus[-1]]), (x, self._y[lower.gpus[0]]), width=4)
        for device in self._layout.devices.values():
            self._gpu(device)
        if fabric in (Fabric.SWITCHED, Fabric.ALL_PAIRS):
            self._switch()
        elif fabric is Fabric.BRIDGED:
            self._bridges()
        self._arrows()
        self._spreads()
        return canvas

    def _span(self, gpus: Sequence[str]) -> tuple[float, float]:
        """The top and the height of a box beside those rows."""
        ys = [self._y[gpu] for gpu in gpus]
        return min(ys) - _GPU_HEIGHT / 2, max(ys) - min(ys) + _GPU_HEIGHT

    def _widen(self, x: float) -> None:
        self._canvas.width = max(self._canvas.width, x + 2)

    def _branch(self, branch: Branch, x: float, *, is_node: bool) -> None:
        canvas, width = self._canvas, _NODE_WIDTH if is_node else _SWITCH_WIDTH
        top, height = self._span(branch.gpus)
        flag = self.flags.branches.get(
            (PartKind.SOCKET if is_node else PartKind.SWITCH, frozenset(branch.gpus))
        )
        canvas.boxes.append(Box("node" if is_node else "switch", x, top, width, height, flag))
        centre = x + width / 2, top + height / 2
        canvas.labels.append(Label("node" if is_node else "part", branch.name, *centre, upright=not is_node))
        for switch in branch.switches:
            y = sum(self._y[gpu] for gpu in switch.gpus) / len(switch.gpus)
            canvas.line("pcie", (x + width, y), (x + width + _SWITCH_GAP, y))
            self._branch(switch, x + width + _SWITCH_GAP, is_node=False)
        for gpu in branch.gpus:
            if not any(gpu in switch.gpus for switch in branch.switches):
                y, flag = self._y[gpu], self.flags.uplinks.get(gpu)
                canvas.line("pcie", (x + width, y), (self._left, y), flag=flag)
                if name := _uplink_name(self._machine, gpu):
                    canvas.labels.append(Label("link", name, self._left - _UPLINK_LENGTH / 2, y - 8, flag))

    def _gpu(self, device: Device) -> None:
        canvas, y, flags = self._canvas, self._y[device.id], self.flags.gpus.get(device.id, [])
        included = device.status is DeviceStatus.INCLUDED
        title = ", ".join(filter(None, (device.id, device.model, device.bus_address)))
        box = self._left, y - _GPU_HEIGHT / 2, _GPU_WIDTH, _GPU_HEIGHT
        canvas.boxes.append(
            Box("gpu" if included else "gpu absent", *box, flags[0] if flags else None, title)
        )
        name = device.id if included else f"{device.id} · {device.status}"
        caption = device.bus_address or _shortened(device.model)
        x = self._left + _GPU_WIDTH / 2
        canvas.labels.append(Label("gpu" if included else "part", name, x, y - 7 if caption else y))
        if caption:
            canvas.labels.append(Label("address", caption, x, y + 8))
        for place, flag in enumerate(flags[:2]):
            canvas.badges.append(Badge(flag, self._right - 2 - place * _BADGE_STEP, y - 12))

    def _switch(self) -> None:
        canvas, wires = self._canvas, self._layout.wires
        links_up = {
            gpu: self._machine.number(gpu, Fact.LINKS_UP, Phase.AFTER, Phase.BEFORE) for gpu in self._y
        }
        gpus = [gpu for gpu in self._y if any(gpu in pair for pair in wires) or links_up[gpu] == 0]
        x = self._right + _PORT_LENGTH
        top, height = self._span(gpus)
        switched = self._layout.fabric is Fabric.SWITCHED
        name = f"{self.technology} switch" if switched else f"{self.technology} between every pair"
        canvas.boxes.append(Box("fabric" if switched else "fabric untold", x, top, _BAR_WIDTH, height))
        canvas.labels.append(Label("fabric", name, x + _BAR_WIDTH / 2, top + height / 2, upright=True))
        for gpu in gpus:
            y, flag = self._y[gpu], self.flags.ports.get(gpu)
            count = max((link.link_count or 0 for pair, link in wires.items() if gpu in pair), default=None)
            canvas.line(
                "wire" if count is not None else "wire down", (self._right, y), (x, y), width=2, flag=flag
            )
            if count != 0:
                canvas.labels.append(Label("link", f"x{count or 0}", x - 16, y - 8, flag))
        self._widen(x + _BAR_WIDTH)

    def _bridges(self) -> None:
        for (first, second), link in self._layout.wires.items():
            flag = self.flags.wires.get((first, second))
            start, end = (self._right, self._y[first]), (self._right, self._y[second])
            x, y = self._canvas.arc("wire", start, end, _reach(start[1], end[1]), 3, flag)
            # The label leaves room for the arrow and badge of a blamed direction.
            blamed = any(undirected(pair) == (first, second) for pair in self.flags.directions)
            x += 26 if blamed else 6
            self._canvas.labels.append(Label("link after", _wire_name(link, self.technology), x, y, flag))
            self._widen(x + 68)

    def _arrows(self) -> None:
        """Each blamed direction, unless the ring has a line for it."""
        canvas, directions = self._canvas, self.flags.directions
        for link in dict.fromkeys(map(undirected, directions)):
            wired = link in self._layout.wires
            if wired and self._layout.fabric is Fabric.MESH:
                continue
            bridged = wired and self._layout.fabric is Fabric.BRIDGED
            upper, lower = sorted(link, key=self._y.__getitem__)
            inset = 0 if bridged else 10
            ends = {
                upper: (self._right, self._y[upper] + inset),
                lower: (self._right, self._y[lower] - inset),
            }
            flags = {dst: directions[src, dst] for src, dst in (link, link[::-1]) if (src, dst) in directions}
            worst = min(flags.values(), key=lambda flag: flag.number)
            reach = _reach(self._y[upper], self._y[lower]) + (0 if bridged else 4)
            x, y = canvas.arc("path", ends[upper], ends[lower], reach, 3 if bridged else 2, worst)
            for gpu, flag in flags.items():
                canvas.arrowhead((ends[gpu][0] + 1, ends[gpu][1]), (x, ends[gpu][1]), flag)
            for place, flag in enumerate(dict.fromkeys(flags.values())):
                canvas.badges.append(Badge(flag, x + 11 + place * _BADGE_STEP, y))
                self._widen(x + 22 + place * _BADGE_STEP)

    def _spreads(self) -> None:
        """A bracket at the far right joins the GPUs of a finding about many links."""
        canvas = self._canvas
        for flag, gpus in self.flags.spread:
            x, ys = canvas.width + 12, sorted(self._y[gpu] for gpu in gpus)
            canvas.line("path", (x, ys[0]), (x, ys[-1]), flag=flag)
            for y in ys:
                canvas.line("path", (x - 9, y), (x, y), flag=flag)
            canvas.badges.append(Badge(flag, x + 13, (ys[0] + ys[-1]) / 2))
            self._widen(x + 24)


def _reach(y1: float, y2: float) -> float:
    """A longer arc bows further, and so clears the shorter ones."""
    return min(12 + 5 * abs(y1 - y2) / _ROW, 34)


def _wire_name(link: Link, technology: str) -> str:
    return f"{technology} x{link.link_count}" if link.link_count else technology


def _shortened(model: str | None) -> str | None:
    """The end of a product's name is the part that tells it from others."""
    parts = (model or "").split()
    while len(parts) > 1 and len(" ".join(parts)) > _CAPTION_LENGTH:
        parts.pop(0)
    name = " ".join(parts)
    return name[: _CAPTION_LENGTH - 1] + "…" if len(name) > _CAPTION_LENGTH else name or None


def _uplink_name(machine: Machine, gpu: str) -> str:
    if any(link.dst == gpu and link.link_type is LinkType.C2C for link in machine.links.values()):
        return TECHNOLOGIES[LinkType.C2C]
    return pcie_text(*machine.pcie_link(machine.devices[gpu]))
