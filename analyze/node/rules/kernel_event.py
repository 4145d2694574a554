"""Faults that the kernel logged. One fault makes many devices log, so events are gathered round a root."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import median

from linkprobe.analyze.blame.advice import PCIE_STATUS, Advice
from linkprobe.analyze.blame.rule import Effect, Hit, Rule, Stage
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.hardware import Query
from linkprobe.analyze.model.kernel_events import Logged, Whose, log_gap, logged_on, meanings, when
from linkprobe.analyze.model.network import network_cards
from linkprobe.analyze.model.parts import WHOLE_MACHINE, Medium, Part, PartKind, in_order
from linkprobe.analyze.model.wording import listed, quoted
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.hits import Gap, Observation
from linkprobe.schemas.vocabulary import DeviceStatus, Fact

# A lost GPU's switches have been seen to report it 12 s later, and its peers do so when they next use it.
_TOGETHER_SECONDS = 300
# Moments that are ten years apart are on different clocks, such as the calendar and the time since boot.
_OTHER_CLOCK_SECONDS = 3e8
_FABRIC = (Whose.LINK, Whose.SWITCH)
_LEFT_OUT = (DeviceStatus.NOT_SELECTED, DeviceStatus.HIDDEN)

_ON_THE_GPU = Advice(("a failing GPU", "a fault in its firmware or driver"), Query.GPU_STATE)
_ADVICE = {
    Whose.LOST: Advice(
        ("a loose power cable, card or riser", "too little power, or heat", "a failing GPU"), Query.GPU_LIST
    ),
    Whose.LINK: Advice(
        ("a marginal link", "a badly seated module or bridge", "a fault at its far end"), Query.LINK_ERRORS
    ),
    Whose.SWITCH: Advice(
        ("a link between a GPU and the switch failed", "a failing NVSwitch"), Query.LINK_STATUS
    ),
    Whose.PCIE: Advice(("a marginal riser, cable or slot", "a badly seated card"), PCIE_STATUS),
    Whose.IOMMU: Advice(
        ("the IOMMU translates, and peer copies need it to pass through", "ACS diverts peer traffic to it"),
        Query.KERNEL_LOG,
        (Fact.ACS, Fact.IOMMU),
    ),
    Whose.MEMORY: Advice(("failing device memory",), Query.GPU_STATE),
    Whose.PROGRAM: Advice(("a bug in a program that ran on the GPU",), Query.KERNEL_LOG),
}
_UNPLACED = Advice(("a fault of another device, or of the link to a GPU",), "sudo lspci -vv")
_KINDS = {
    Whose.LINK: PartKind.FABRIC_PORT,
    Whose.SWITCH: PartKind.FABRIC_PORT,
    Whose.PCIE: PartKind.HOST_LINK,
}
_NOUNS = {
    "sxid": ("NVSwitch", "NVSwitches"),
    "aer": ("PCIe link of", "PCIe links of"),
    "iommu": ("device", "devices"),
}
_EXPLAINS = {
    Whose.LOST: ~Effect.NOTHING,
    Whose.LINK: ~Effect.NOTHING,
    Whose.PCIE: Effect.BREAKAGE | Effect.SLOWNESS,
    Whose.IOMMU: Effect.BREAKAGE,
    Whose.MEMORY: Effect.BREAKAGE,
    Whose.GPU: Effect.BREAKAGE,
}


def check(evidence: Evidence) -> Iterator[Observation]:
    if gap := log_gap(evidence):
        yield Gap(gap, applies=not evidence.imported)
    left = _standing(list(logged_on(evidence)))
    left.sort(key=_likeliest_root)
    while left:
        root = left[0]
        together = [one for one in left if one is root or _follows(root, one)]
        taken = set(together)
        left = [one for one in left if one not in taken]
        # What was harmless before the last restart is of no interest now.
        if root.fails or not root.event.boots_ago:
            yield _hit(evidence, root, together)


def _standing(events: list[Logged]) -> list[Logged]:
    """Each Xid 154 says what the GPU needs now, and so replaces the one before."""
    actions = [one for one in events if (one.event.kind, one.event.code) == ("xid", "154")]
    actions.sort(key=lambda one: one.event.last_seconds or 0)
    latest = {(one.cards, one.event.boots_ago): one for one in actions}
    replaced = set(actions) - set(latest.values())
    return [one for one in events if one not in replaced]


def _likeliest_root(one: Logged) -> tuple[int, ...]:
    """Where these are equal, the log's order stands."""
    rank = list(Whose).index(one.meaning.whose), meanings().index(one.meaning)
    return (
        one.event.boots_ago,
        not one.is_placed,
        not one.fails,
        not one.cards,
        *rank,
        bool(one.event.caused_by),
    )


def _follows(root: Logged, one: Logged) -> bool:
    """Whether the event is part of the root's fault."""
    whose, own = root.meaning.whose, one.meaning.whose
    near = not (_ended_before(one, root) or _ended_before(root, one))
    if one.event.boots_ago != root.event.boots_ago:
        return False
    if not one.is_placed:
        return (near and one.fails <= root.fails) or one.meaning is root.meaning
    if not root.fails:
        return one.meaning is root.meaning and not one.fails
    if not one.cards and not _ended_before(one, root):  # the driver goes on trying the GPU that failed
        return True
    same_card = root.cards == one.cards or not set(root.cards).isdisjoint(one.cards)
    spreads = own in (*_FABRIC, Whose.AFTER_EFFECT)
    if whose is Whose.LOST:  # it stays lost
        return same_card or (spreads and not _ended_before(one, root)) or (own is whose and near)
    if same_card:
        return near or own is whose
    # The driver is one for all GPUs, so they hang together, and all are marked for a restart.
    shared = own is Whose.AFTER_EFFECT or (one.meaning is root.meaning and own is Whose.GPU)
    return (near and (shared or (whose in _FABRIC and spreads))) or own is whose is Whose.IOMMU


def _ended_before(one: Logged, other: Logged) -> bool:
    end, start = one.event.last_seconds, other.event.seconds
    return end is not None and start is not None and _TOGETHER_SECONDS < start - end < _OTHER_CLOCK_SECONDS


def _hit(evidence: Evidence, root: Logged, together: Sequence[Logged]) -> Hit:
    whose, event = root.meaning.whose, root.event
    alike = [
        one for one in together if one.meaning is root.meaning or one.meaning.whose is whose is Whose.LOST
    ]
    part = _part(evidence, root, [one for one in alike if one.is_placed == root.is_placed])
    moment = when(evidence, event)
    at = f" at {moment}" if moment else ""
    sentences = [_account(root, at), *_others(root, together)]
    if root.meaning.advice:
        sentences.append(f"NVIDIA's advice is to {root.meaning.advice}.")
    severity = (
        Severity.NOTE if not root.fails else Severity.CRITICAL if whose is Whose.LOST else Severity.WARNING
    )
    advice = _ADVICE.get(whose, _ON_THE_GPU)
    harmed = [gpu for one in together if one.fails for gpu in one.gpus]
    if event.boots_ago:
        severity, at = Severity.NOTE, f"{at}, before the last restart"
        sentences.append("The machine or its driver has been restarted since.")
    elif not root.is_placed:
        severity, advice = Severity.NOTE, _UNPLACED
        sentences.append(
            "The log does not show whether that is a GPU's path. To find out, give lspci's output too."
        )
    elif part.gpus and all(evidence.devices[gpu].status in _LEFT_OUT for gpu in harmed):
        severity = Severity.NOTE
    if root.meaning.storms and root.fails:
        at = f", {event.count:,} times{at and ', first'}{at}"
    is_plain = root.meaning.what == root.name or (root.fails and event.link is not None)
    what = "" if is_plain else f", {root.meaning.what},"
    hit = Hit(
        rule=RULE,
        severity=severity,
        brief=(root.name + what + at).rstrip(","),
        detail=" ".join(sentences),
        part=part,
        advice=advice,
        explains=_EXPLAINS.get(whose, Effect.NOTHING),
    )
    if not hit.fails:
        return hit
    return replace(
        hit, brief=hit.brief + _toll(evidence, part), joins=partial(_is_same_fault, evidence, whose, part)
    )


def _account(root: Logged, at: str) -> str:
    event = root.event
    by = f" for {quoted(event.bus_address)}" if event.bus_address else ""
    times = f", {event.count:,} times in all" if event.count > 1 else ""
    source = f" ({quoted(event.source)})" if event.source else ""
    line = f' The line is: "{quoted(event.text)}"{source}.' if event.text else ""
    return f"The kernel logged{by}{at}{times}: {root.title}.{line}"


def _others(root: Logged, together: Sequence[Logged]) -> Iterator[str]:
    places: dict[str, dict[str, None]] = {}
    for one in together:
        if one.cards != root.cards or one.name not in (root.name, root.meaning.what):
            places.setdefault(one.kind_name, {})[one.place] = None
    if places:
        names = [f"{name} ({listed(list(at), most=3)})" for name, at in places.items()]
        yield f"Logged with it: {'; '.join(names[:6])}{'; and more' * (len(names) > 6)}."


def _part(evidence: Evidence, root: Logged, alike: Sequence[Logged]) -> Part:
    kind, gpus = (
        _KINDS.get(root.meaning.whose, PartKind.GPU),
        in_order(gpu for one in alike for gpu in one.gpus),
    )
    if kind is PartKind.HOST_LINK and len(root.gpus) > 1 and root.fails:
        return Part(PartKind.SWITCH, gpus, root.event.bus_address)
    if kind is PartKind.FABRIC_PORT and root.fails and (wire := evidence.wire_between(gpus)):
        return wire
    if gpus:
        return Part(kind, gpus)
    if root.ports:
        cards = network_cards(evidence.capture.ports)
        return next(card.part for card in cards if any(port.id in root.ports for port in card.ports))
    if not root.event.bus_address:
        return WHOLE_MACHINE
    places = list(dict.fromkeys(one.place for one in alike))
    nouns = _NOUNS.get(root.event.kind, ("GPU", "GPUs"))
    return Part(kind, name=f"{nouns[len(places) > 1]} {listed(places, most=3)}")


def _toll(evidence: Evidence, part: Part) -> str:
    """Such as "; copies 11% behind". Direct links compare only where all are alike by design."""
    medium = Medium.DIRECT if part.kind is PartKind.FABRIC_PORT else Medium.HOST
    figures = list(
        evidence.main_figures(medium) if medium is Medium.DIRECT else evidence.nearest_host.values()
    )
    own = [figure.rate for figure in figures if part.carries(figure.connection.pair, medium)]
    others = [figure for figure in figures if not part.carries(figure.connection.pair, medium)]
    if not (own and others) or len({figure.connection.link.link_count for figure in others}) > 1:
        return ""
    loss = 1 - median(own) / median(figure.rate for figure in others)
    least = evidence.margins.gpu_pooled if medium is Medium.DIRECT else evidence.margins.pcie
    return f"; copies {loss:.0%} behind" if loss > least else ""


def _is_same_fault(evidence: Evidence, whose: Whose, part: Part, other: Hit) -> bool:
    """Whether what another rule found on a part is what was logged."""
    theirs = other.part or WHOLE_MACHINE
    on_the_fabric = theirs.kind in (PartKind.FABRIC_PORT, PartKind.LINK)
    shared = not set(part.gpus).isdisjoint(theirs.gpus)
    if shared and other.stage is Stage.NO_GPU:  # the driver has lost it, or asks for a reset
        return True
    if whose is Whose.LOST:  # its peers lose their links to it
        return on_the_fabric or (shared and set(theirs.gpus) <= set(part.gpus))
    if whose is Whose.IOMMU:
        return (shared or not theirs.gpus) and other.effect is Effect.BREAKAGE
    # Some tools give no addresses, so theirs may be the GPU that the log names.
    shared |= not part.gpus and not any(evidence.devices[gpu].bus_address for gpu in theirs.gpus)
    if whose in _FABRIC:
        return on_the_fabric and (shared or whose is Whose.SWITCH)
    return shared and other.stage is Stage.BAD_MEMORY and whose in (Whose.MEMORY, Whose.GPU)


RULE = Rule(
    "kernel-event",
    fires=(
        "The kernel logged a fault of a GPU, an NVSwitch, or the PCIe path to a GPU or network card. A "
        "program's own Xids, corrected errors, and faults from before the last restart are notes."
    ),
    blind_spot="A log that cannot be read or has been overwritten, and PCIe errors that firmware hides.",
    stage=Stage.DEGRADED,
    precedence=1,
)
