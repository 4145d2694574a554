"""Draws the network cards: a box for each, with its ports' state and its nearest GPUs."""

from __future__ import annotations

from linkprobe.analyze.model.network import NetworkCard, device_of, network_cards
from linkprobe.analyze.model.wording import pcie_text
from linkprobe.analyze.node.result import Analysis
from linkprobe.analyze.views.html.canvas import Badge, Box, Canvas, Label
from linkprobe.analyze.views.html.flags import Flag
from linkprobe.analyze.views.topology import port_table

# Beyond this the drawing is taller than it is useful.
_MOST_CARDS = 64

_MARGIN, _GAP, _COLUMNS = 10, 10, 4
_WIDTH, _LINE, _PADDING = 92, 15, 5
# As many characters as fit in a box, in the type of its name and of the other lines.
_NAME_LENGTH, _LINE_LENGTH = 11, 15


def draw_network(analysis: Analysis) -> Canvas | None:
    cards = network_cards(analysis.capture.ports)
    if not 0 < len(cards) <= _MOST_CARDS:
        return None
    numbered = reversed(list(enumerate(analysis.alerts, 1)))
    flags = {alert.part: Flag(number, alert.severity) for number, alert in numbered if alert.fails}
    facts = port_table(analysis.capture).rows
    lines = {card: _lines(card) for card in cards}
    height = (1 + max(map(len, lines.values()))) * _LINE + 2 * _PADDING
    canvas = Canvas("The network cards, with their ports' rates and their nearest GPUs")
    for place, card in enumerate(cards):
        row, column = divmod(place, _COLUMNS)
        x, y = _MARGIN + column * (_WIDTH + _GAP), _MARGIN + row * (height + _GAP)
        flag = flags.get(card.part)
        title = "; ".join(", ".join((port.id, *facts[port.id])) for port in card.ports)
        canvas.boxes.append(Box("nic" if card.active else "nic absent", x, y, _WIDTH, height, flag, title))
        texts = [("nic", _cut(device_of(card.first), _NAME_LENGTH))]
        texts += [("part", _cut(line, _LINE_LENGTH)) for line in lines[card]]
        for number, (kind, text) in enumerate(texts):
            canvas.labels.append(Label(kind, text, x + _WIDTH / 2, y + _PADDING + (number + 0.5) * _LINE))
        if flag:
            canvas.badges.append(Badge(flag, x + _WIDTH - 2, y + 2))
        canvas.width, canvas.height = max(canvas.width, x + _WIDTH + _MARGIN), y + height + _MARGIN
    return canvas


def _lines(card: NetworkCard) -> list[str]:
    port, active = card.first, card.active
    if not active:
        state = port.state or "unknown"
    elif len(active) < len(card.ports):
        state = f"{len(active)} of {len(card.ports)} ports up"
    elif len(active) > 1 and len({port.gbit_per_s for port in active}) == 1 and card.gbit_per_s:
        state = f"{len(active)} x {port.gbit_per_s:g} Gb/s"
    else:
        state = f"{card.gbit_per_s:g} Gb/s" if card.gbit_per_s else "up"
    link = pcie_text(port.pcie_generation, port.pcie_width)
    gpus = port.nearest_gpus
    near = ", ".join(gpus) if len(gpus) <= 2 else f"{gpus[0]} and {len(gpus) - 1} more"
    near = f"near {near}" if len(gpus) == 1 else near
    return list(filter(None, (state, link, near)))


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else "…" + text[1 - length :]
