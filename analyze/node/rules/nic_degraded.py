"""Network cards that carry the GPUs' traffic, and are worse than the like cards beside them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median_high, median_low

from linkprobe.analyze.blame.advice import PCIE_TRAINED_DOWN, Advice
from linkprobe.analyze.blame.rule import Effect, Hit, Rule, Stage
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.machine import Training
from linkprobe.analyze.model.network import NetworkCard, gpu_cards, network_cards
from linkprobe.analyze.model.wording import listed, quoted
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.error_counts import LIMIT_SECONDS, STANDS_OUT, stands_out
from linkprobe.analyze.node.rules.hits import Gap, Observation
from linkprobe.schemas.ports import ACTIVE
from linkprobe.schemas.tables import Port
from linkprobe.schemas.text import counted
from linkprobe.schemas.units import parse_bus_address
from linkprobe.schemas.vocabulary import Fact, PciePath, Phase

# Among fewer like cards, one that differs is as likely to have another purpose.
_FEWEST_SIBLINGS = 4

# The rise in a capture from which a counter fails; any other fails at once. NVSentinel allows 120 symbol
# errors an hour, 5 recoveries a minute and 10 bad packets a second.
_FAILING_RISE = {"symbol_error": 120, "link_error_recovery": 5, "port_rcv_errors": 600}

_DOWN = Advice(
    (
        "a loose or failed cable or transceiver",
        "the switch's port is off, or has failed",
        "the port was disabled, or is not meant to be used",
    ),
    "ibstat",
)
_NOT_ACTIVE = Advice(("no subnet manager has configured it", "it is cabled to the wrong switch"), "ibstat")
_SLOW = Advice(("a damaged cable, or one for a lower rate", "a rate limit on either end's port"), "ibstat")
_ERRORS = Advice(("a dirty, loose or failing cable or transceiver", "a failing port on the switch"), "ibstat")


def check(evidence: Evidence) -> Iterator[Observation]:
    judged = judged_cards(evidence)
    if not judged:
        yield Gap("no network card in use has anything to compare with", applies=bool(evidence.capture.ports))
    for card, severity in judged.items():
        others = [other for other in judged if other is not card]
        if severity:
            yield _port_hit(card, _usual(list(judged)), others, severity)
        if card.active:
            yield from _narrow(evidence, card, others)
        for port in card.ports:
            yield from _errors(evidence, card, port, others)
    cards = network_cards(evidence.capture.ports)
    yield from _unconfigured([card for card in cards if not judged.get(card)])
    # lspci shows a card's PCIe link, and nothing of its ports.
    portless = [card for card in cards if not card.first.state]
    for card in portless:
        alike = [other for other in portless if other is not card and other.first.model == card.first.model]
        yield from _narrow(evidence, card, alike)


def judged_cards(evidence: Evidence) -> dict[NetworkCard, Severity | None]:
    """The cards that are held to a yardstick, each with the severity of its ports' shortfall, if any."""
    cards = gpu_cards(network_cards(evidence.capture.ports))
    usual = _usual(cards) if len(cards) >= _FEWEST_SIBLINGS else None
    if not (usual and usual.active):
        return {card: None for card in cards if card.active and card.first.pcie_max_width}
    good = [card for card in cards if _capacity(card) >= _capacity(usual)]
    return {
        card: None if card in good else severity
        for card in cards
        if (severity := _shortfall(card, cards, good)) or card in good
    }


def _capacity(card: NetworkCard) -> tuple[float, int]:
    return card.gbit_per_s, len(card.active)


def _usual(cards: Sequence[NetworkCard]) -> NetworkCard:
    """The best card that more than half of them match."""
    return sorted(cards, key=_capacity)[(len(cards) - 1) // 2]


def _is_whole_set(cards: Sequence[NetworkCard]) -> bool:
    """GPUs are given 2, 4, 8, 16 or 32 cards. Any beyond such a set are for something else."""
    return len(cards).bit_count() == 1


def _shortfall(card: NetworkCard, cards: list[NetworkCard], good: list[NetworkCard]) -> Severity | None:
    """What it means that a card is worse than most. None where the GPUs do not need it."""
    if good[0].gbit_per_s and not all(port.gbit_per_s for port in card.active):
        return None  # its rate was not read
    port = card.first
    if port.nearest_gpus and len({other.first.nearest_gpus for other in cards}) > 1:
        served: dict[str, float] = defaultdict(float)
        for other in cards:
            for gpu in other.first.nearest_gpus:
                served[gpu] += (other in good) / len(other.first.nearest_gpus)
        left = max(served[gpu] for gpu in port.nearest_gpus)
        if round(left, 6) >= round(median_high(served.values()), 6):
            return None
        if not left and port.pcie_path in (PciePath.PIX, PciePath.PXB):
            return Severity.WARNING
    if _is_whole_set(good):
        return None
    return Severity.WARNING if port.model and _is_whole_set(cards) else Severity.NOTE


def _port_hit(card: NetworkCard, usual: NetworkCard, others: list[NetworkCard], severity: Severity) -> Hit:
    better = counted(sum(_capacity(other) == _capacity(usual) for other in others), "like card")
    if len(card.active) < len(usual.active):
        # Where cards have a port to spare, the one to name is that which the others use.
        places = sorted(zip(card.ports, usual.ports, strict=True), key=lambda two: two[1].state != ACTIVE)
        port = next(own for own, _ in places if own.state != ACTIVE)
        down = port.state == "down"
        fault = "is down" if down else f"is not active, but in state {quoted(port.state or '')}"
        physical = f" ({quoted(port.physical_state)})" if port.physical_state and down else ""
        rate = f" at {usual.gbit_per_s:g} Gb/s" if usual.gbit_per_s else ""
        evidence, advice = f"{physical}, while {better} are up{rate}", _DOWN if down else _NOT_ACTIVE
    else:
        port = min(card.active, key=lambda port: port.gbit_per_s or 0)
        rate = f"{median_low(other.gbit_per_s or 0 for other in usual.active):g} Gb/s"
        fault = f"runs at {port.gbit_per_s or 0:g} Gb/s"
        evidence, advice = f", while {better} run at {rate}", _SLOW
    doubt = " It may be meant for storage or management, or be unused." * (severity is Severity.NOTE)
    return _hit(card, port, severity, f"port {fault}", f"{fault}{evidence}.{doubt}", advice)


def _unconfigured(cards: list[NetworkCard]) -> Iterator[Hit]:
    """Such a port has a cable and a live far end, so it is not simply unused, however many are like it."""
    waiting = [(card, port) for card in cards for port in card.ports if port.state in ("init", "armed")]
    for card, port in waiting[:1]:
        others = listed([quoted(other.id) for _, other in waiting[1:]])
        detail = "has a link, and is not active." + (f" The same goes for {others}." if others else "")
        yield _hit(card, port, Severity.NOTE, "port has a link, and is not active", detail, _NOT_ACTIVE)


def _narrow(evidence: Evidence, card: NetworkCard, others: list[NetworkCard]) -> Iterator[Hit]:
    """Unlike a GPU's link, a network card's does not slow down when it is idle."""
    port = card.first
    losses = card.trained.short_of(Training(port.pcie_max_generation, port.pcie_max_width))
    better = sum(not losses.keys().isdisjoint(card.trained.short_of(other.trained)) for other in others)
    if not losses:
        return
    if not (port.state or port.pcie_bridges) and better + 1 < _FEWEST_SIBLINGS:
        severity, evidence_of = Severity.NOTE, "its slot is not shown, and may allow no more"
    elif better:
        severity, evidence_of = Severity.WARNING, f"{counted(better, 'like card')} trained higher"
    elif 8 * (card.trained.gb_per_s or math.inf) < card.gbit_per_s and not evidence.is_guest:
        severity, evidence_of = Severity.NOTE, f"that carries less than its {card.gbit_per_s:g} Gb/s"
    elif not (port.state or others):
        severity, evidence_of = Severity.NOTE, "there is no like card to compare it with"
    else:
        return
    address = parse_bus_address(port.bus_address or "")
    advice = Advice(PCIE_TRAINED_DOWN.causes, "sudo lspci -vv" + (f" -s {address}" if address else ""))
    loss = f"PCIe link trained at {listed(list(losses.values()))}"
    yield _hit(card, (card.active or card.ports)[0], severity, loss, f"has a {loss}; {evidence_of}.", advice)


def _counts(evidence: Evidence, port: Port, phase: Phase) -> dict[str, float]:
    rows = evidence.rows(port.id, Fact.PORT_ERRORS)
    return {
        row.text: row.number for row in rows if row.phase is phase and row.text and row.number is not None
    }


def _errors(evidence: Evidence, card: NetworkCard, port: Port, others: list[NetworkCard]) -> Iterator[Hit]:
    before, after = (_counts(evidence, port, phase) for phase in (Phase.BEFORE, Phase.AFTER))
    if rises := {name: rise for name in after if (rise := after[name] - before.get(name, after[name])) > 0}:
        share = evidence.soak.share_within(LIMIT_SECONDS) if evidence.soak else 1
        limits = {name: count / share for name, count in _FAILING_RISE.items()}
        fails = any(rise >= limits.get(name, 1) for name, rise in rises.items())
        counts = listed([f"{quoted(name)} rose by {rise:.0f}" for name, rise in rises.items()])
        severity = Severity.WARNING if fails else Severity.NOTE
        yield _hit(card, port, severity, counts, f"counted errors during the capture: {counts}.", _ERRORS)
        return
    high = []
    for name, count in before.items():
        if count >= max(STANDS_OUT, _FAILING_RISE.get(name, 1)):
            siblings = (_counts(evidence, one, Phase.BEFORE) for other in others for one in other.active)
            theirs = [counts[name] for counts in siblings if name in counts]
            if len(theirs) + 1 >= _FEWEST_SIBLINGS and stands_out(count, theirs):
                high.append(f"{quoted(name)} is {count:.0f}, against {median_low(theirs):.0f} on like cards")
    if high and port.state == ACTIVE:
        detail = f"counted errors before the capture: {'; '.join(high)}."
        yield _hit(card, port, Severity.NOTE, "many earlier port errors", detail, _ERRORS)


def _hit(card: NetworkCard, port: Port, severity: Severity, brief: str, detail: str, advice: Advice) -> Hit:
    """`detail` follows the port's name."""
    nearest = listed([quoted(gpu) for gpu in port.nearest_gpus])
    facts = (port.bus_address and quoted(port.bus_address), nearest and f"nearest to {nearest}")
    where = f" ({', '.join(filter(None, facts))})" if any(facts) else ""
    detail = f"It {detail}" if port.id == port.bus_address else f"Port {quoted(port.id)}{where} {detail}"
    return Hit(rule=RULE, severity=severity, brief=brief, detail=detail, part=card.part, advice=advice)


RULE = Rule(
    "nic-degraded",
    fires="A network card that serves the GPUs has a port that is down, slow or counting errors, or a PCIe "
    "link that trained lower than its like cards'.",
    blind_spot="A card that has vanished, half of the cards or more being down, and all that only traffic "
    "would show.",
    stage=Stage.DEGRADED,
    precedence=9,
    explains=Effect.NOTHING,
    advice=_DOWN,
)
