"""`ibstat` and `ibstatus`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from linkprobe.capture.importers.document import Document, landmarks
from linkprobe.capture.importers.tool_run import ToolRun
from linkprobe.schemas.ports import ACTIVE, STATES, in_port_order, parse_gbit_per_s, parse_guid, parse_state
from linkprobe.schemas.read import MAX_ROWS
from linkprobe.schemas.tables import Port
from linkprobe.schemas.text import printable

COMMANDS = ("ibstat", "ibstatus")
SIGNS = ("CA type:", "Physical state:", "phys state:", "Infiniband device")

_MOST_PORTS = MAX_ROWS["ports"]

_QUOTE = "(?:['\"\u2018\u2019]|&#x27;|&#39;)"
_NAME = r"[\w.-]{1,64}"
_LANDMARKS = landmarks(
    rf"CA:? {_QUOTE}(?P<card>{_NAME}){_QUOTE}$",
    rf"Infiniband device {_QUOTE}(?P<device>{_NAME}){_QUOTE} port (?P<its_port>\d{{1,4}}) status:",
    r"Port (?P<port>\d{1,4}):$",
    r"(?P<key>CA type|Number of ports|System image GUID|State|Physical state|Rate|Link layer"
    r"|phys state|state|rate|link_layer):(?: (?P<value>.{0,60}))?",
    r"ibpanic: .{0,60}stat of IB device (?P<failed>.{1,100})",
)
# ibstatus's words, in ibstat's.
_KEYS = {"state": "State", "phys state": "Physical state", "rate": "Rate", "link_layer": "Link layer"}
_OF_CARD = ("CA type", "Number of ports", "System image GUID")
_LINK_LAYERS = ("InfiniBand", "IB", "Ethernet", "Unknown", "Unspecified")
# Output with none of these was filtered, and may lack any line but a card's name and its ports' states.
_LOST_TO_GREP = ("Hardware version:", "Capability mask:", "default gid:")
# A block's lines follow each other closely. A "State:" further on is some other tool's.
_MOST_CHARACTERS_BETWEEN = 1000


@dataclass
class _Card:
    name: str
    tool: str
    line: int
    facts: dict[str, str] = field(default_factory=dict)
    ports: dict[str, dict[str, str]] = field(default_factory=dict)
    port: dict[str, str] | None = None


def read(document: Document) -> Iterator[ToolRun]:
    run = ToolRun(document, "ibstat", None)
    filtered = not any(line in document.text for line in _LOST_TO_GREP)
    cards = [card for card in _cards(run, filtered) if card.facts or card.ports]
    ports: dict[str, Port] = {}
    for card in cards:
        run.tool = card.tool
        for port in _ports(run, card, filtered):
            if ports.get(port.id, port) != port:
                run.notes.append(f"{run.place(card.line)}: {port.id} is listed again, and the last counts.")
            ports[port.id] = port
    if len(ports) > _MOST_PORTS:
        run.report(cards[-1].line, f"more than {_MOST_PORTS} ports are listed, and are left out")
    else:
        run.ports = list(in_port_order(ports.values()))
    yield run


def _cards(run: ToolRun, filtered: bool) -> list[_Card]:
    document, card, last = run.document, None, 0
    cards = []
    for match in _LANDMARKS.finditer(document.text):
        if name := match["card"] or match["device"]:
            card = _Card(name, "ibstat" if match["card"] else "ibstatus", document.line_at(match.start()))
            cards.append(card)
        elif match["failed"]:
            run.fail(document.line_at(match.start()), f"stat of IB device {match['failed']}")
        elif match.start() - last > _MOST_CHARACTERS_BETWEEN:
            card = None
        last = match.end()
        if card and not _take(card, match, filtered):
            card = None
    return cards


def _take(card: _Card, match: re.Match[str], filtered: bool) -> bool:
    """False if the line cannot be this card's, as where the next card's heading was lost."""
    number, key = match["port"] or match["its_port"], _KEYS.get(match["key"], match["key"])
    if filtered and key == "State" and (card.port is None or key in card.port):
        number = str(len(card.ports) + 1)
    if (number and card.ports.get(number)) or (key in _OF_CARD and card.ports):
        return False
    if number:
        card.port = card.ports[number] = {}
    facts = card.facts if key in _OF_CARD else card.port
    if key and facts is not None:
        facts.setdefault(key, match["value"] or "")
    return True


def _ports(run: ToolRun, card: _Card, filtered: bool) -> Iterator[Port]:
    """A card that is cut short would look slow or down, so it is left out whole."""
    ports = [
        Port(
            id=f"{card.name}/{int(number)}",
            model=printable(card.facts.get("CA type", "")) or None,
            guid=parse_guid(card.facts.get("System image GUID", "")),
            link_layer=printable(facts.get("Link layer", "").partition(" ")[0]) or None,
            state=parse_state(facts.get("State", "")),
            physical_state=parse_state(facts.get("Physical state", "")),
            gbit_per_s=parse_gbit_per_s(facts.get("Rate", "")),
        )
        for number, facts in card.ports.items()
    ]
    count = card.facts.get("Number of ports", "")
    lacks_ports = not ports or (count.isdecimal() and int(count) > len(ports))
    if not lacks_ports and all(_is_whole(port, filtered) for port in ports):
        yield from ports
    else:
        run.leave_out(card.line, f"what {card.tool} says of {card.name} is not whole")


def _is_whole(port: Port, filtered: bool) -> bool:
    """The link layer comes last, and so vouches for the rate."""
    has_rate = port.gbit_per_s or port.state != ACTIVE
    return port.state in STATES and bool(filtered or (has_rate and port.link_layer in _LINK_LAYERS))
