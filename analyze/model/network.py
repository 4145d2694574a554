"""A machine's network cards, and which of them carry the GPUs' traffic."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from linkprobe.analyze.model.machine import Training
from linkprobe.analyze.model.parts import Part, PartKind
from linkprobe.analyze.model.wording import listed, quoted
from linkprobe.schemas.ports import ACTIVE, in_port_order
from linkprobe.schemas.tables import Port
from linkprobe.schemas.units import card_of


@dataclass(frozen=True)
class NetworkCard:
    """One card. Its ports share one PCIe link, though each may be a device of its own to Linux."""

    ports: tuple[Port, ...]

    @property
    def first(self) -> Port:
        """It stands for the card, in all that the ports share."""
        return self.ports[0]

    @property
    def active(self) -> list[Port]:
        return [port for port in self.ports if port.state == ACTIVE]

    @property
    def gbit_per_s(self) -> float:
        """A port that is down gives a rate too, which means nothing."""
        return sum(port.gbit_per_s or 0 for port in self.active)

    @property
    def trained(self) -> Training:
        return Training(self.first.pcie_generation, self.first.pcie_width)

    @property
    def part(self) -> Part:
        names = listed([quoted(name) for name in dict.fromkeys(map(device_of, self.ports))])
        address = quoted(self.first.bus_address or "")
        where = f" ({address})" if address not in ("", names) else ""
        return Part(PartKind.NETWORK_CARD, name=f"network card {names}{where}")


def device_of(port: Port) -> str:
    return port.id.partition("/")[0]


def network_cards(ports: Iterable[Port]) -> list[NetworkCard]:
    by_card = defaultdict(list)
    for port in in_port_order(ports):
        by_card[card_of(port.bus_address) if port.bus_address else port.guid or device_of(port)].append(port)
    return [NetworkCard(tuple(own)) for own in by_card.values()]


def gpu_cards(cards: Sequence[NetworkCard]) -> list[NetworkCard]:
    """The like cards that carry the most between them. The others are for storage or management, or unused.

    Cards are alike in type, in their number of ports and in those ports' link layers.
    """
    alike = defaultdict(list)
    for card in cards:
        if all(port.state for port in card.ports):
            alike[card.first.model, tuple(sorted(port.link_layer or "" for port in card.ports))].append(card)
    used = (group for group in alike.values() if any(card.active for card in group))
    return max(used, key=lambda group: (sum(card.gbit_per_s for card in group), len(group)), default=[])
