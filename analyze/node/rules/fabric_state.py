"""The NVLink and xGMI half of `link-degraded`: which links are up, against which should be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

from linkprobe.analyze.blame.advice import FABRIC_NOT_READY, LINKS_DOWN, Advice
from linkprobe.analyze.blame.rule import Hit, Rule
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.hardware import Query, is_partition
from linkprobe.analyze.model.machine import Connection
from linkprobe.analyze.model.parts import Medium, Part, PartKind, in_order
from linkprobe.analyze.model.platforms import platform_of
from linkprobe.analyze.model.wording import direction, listed, quoted, rate_text
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.guesses import off_the_switch
from linkprobe.analyze.node.rules.lost import answering, why_lost
from linkprobe.schemas.state import FabricState
from linkprobe.schemas.tables import Device
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import PCIE_CLASSES, Fact, LinkType, endpoint_number

# Meshes mix bundles of one, two and three links by design. Boards with wider bundles make them all alike.
_NARROWEST_UNIFORM_BUNDLE = 4

ABSENT_LINKS = Advice(
    (
        "no bridge is fitted, or not all of them",
        "a virtual machine has only a part of the board",
        "this model does not use all its links",
    ),
    Query.LINK_STATUS,
)
UNHEALTHY_FABRIC = Advice(
    (
        "a link between its switch and another is down, or is being routed around",
        "a switch tray or a cable has failed",
        "the fabric manager has set it up wrongly",
    ),
    Query.GPU_STATE,
)


@dataclass(frozen=True)
class _Loss:
    gpu: str
    up: int
    wanted: int
    by_design: bool


def check_fabric(rule: Rule, evidence: Evidence) -> Iterator[Hit]:
    gpus = answering(evidence)
    up = {
        gpu.id: int(count)
        for gpu in gpus
        if (count := evidence.number(gpu.id, Fact.LINKS_UP)) is not None
        and count >= 0
        and not is_partition(gpu)
    }
    losses = [loss for gpu in up if (loss := _loss(evidence, evidence.devices[gpu], up))]
    for loss in losses:
        if loss.by_design:
            yield _links_down(rule, evidence, loss, Part(PartKind.FABRIC_PORT, (loss.gpu,)))
    yield from _placed(rule, evidence, [loss for loss in losses if not loss.by_design])
    if not up:
        yield from _thin_bundles(rule, evidence)
    if evidence.imported:
        yield from off_the_switch(rule, evidence)
    yield from _unlinked_modules(rule, evidence, bool(up))

    for gpu in gpus:
        if amiss := [
            state for state in evidence.texts(gpu.id, Fact.FABRIC_STATE) if state != FabricState.COMPLETE
        ]:
            yield Hit(
                rule=rule,
                severity=Severity.WARNING,
                brief="not registered with the fabric",
                detail=f"The driver gives its fabric state as: {quoted(amiss[0])}.",
                part=Part(PartKind.FABRIC_PORT, (gpu.id,)),
                share=0,
                advice=FABRIC_NOT_READY,
            )
        readings = evidence.texts(gpu.id, Fact.FABRIC_HEALTH)
        if words := sorted({word.strip() for text in readings for word in text.split(",")}):
            yield Hit(
                rule=rule,
                severity=Severity.WARNING,
                brief="unhealthy fabric",
                detail=f"The driver gives its fabric's health as: {quoted(', '.join(words))}.",
                part=Part(PartKind.FABRIC_PORT, (gpu.id,)),
                advice=UNHEALTHY_FABRIC,
            )


def _loss(evidence: Evidence, gpu: Device, up: dict[str, int]) -> _Loss | None:
    """Links are often down by design: an H100 PCIe uses 12 of its 18, and a card without a bridge none."""

    def down(name: str) -> int:
        count = evidence.number(name, Fact.LINKS_DOWN)
        # nvidia-smi does not list the links of a GPU that has none up.
        return most if count is None and not up[name] else int(count or 0)

    own, platform = up[gpu.id], platform_of(gpu)
    alike = [name for name in up if evidence.devices[name].model == gpu.model]
    # A partitioned GPU may have its links turned off, and with them their far ends.
    whole_gpus = sum(d.model == gpu.model and not is_partition(d) for d in evidence.devices.values())
    most = max(up[name] for name in alike)
    if evidence.imported and platform and platform.gpus:  # a paste may hold only the GPU that is amiss
        whole_gpus = max(whole_gpus, *(endpoint_number(name) + 1 for name in alike))
        if whole_gpus < 2 and not own:
            return _Loss(gpu.id, own, platform.links, by_design=True) if platform.links else None
    if whole_gpus < 2 and not (evidence.imported and own):
        return None  # it has nothing to be linked to
    if platform and platform.links and platform.bridge_links:
        # Whole bridges may be absent: all of them, or as many on every card that has any.
        absent = own % platform.bridge_links == 0 and own in (0, most)
        return _Loss(gpu.id, own, platform.links, absent) if own < platform.links else None
    if platform and platform.links and platform.all_to_all:
        # Part of a wired board, handed to a virtual machine, keeps only the links between its own GPUs.
        whole_board = evidence.is_switched() or whole_gpus >= platform.wired_gpus
        by_design = 0 < own == most and not whole_board
        if evidence.imported and own % (platform.board_links or 1):  # no number of peers gives that count
            by_design = False
        wanted = max(most, platform.links) if whole_board or own == most else most
        return _Loss(gpu.id, own, wanted, by_design) if own < wanted else None
    # A guest with half of a mesh lacks the links to the rest: its four V100s have 4, 4, 5 and 5 of their 6.
    is_a_part = platform and 2 * whole_gpus <= (platform.gpus or 0) and all(map(down, alike))
    if is_a_part and all(up[name] and up[name] + 1 >= most for name in alike):
        return _Loss(gpu.id, own, own + down(gpu.id), by_design=True)
    # Healthy GPUs of one mesh may have different counts, but none has more down than another.
    if lost := down(gpu.id) - min(map(down, alike)):
        return _Loss(gpu.id, own, own + lost, by_design=not (own or (platform and platform.gpus)))
    # Two ends lose alike, so without the model's count only the links that are listed as down show a loss.
    wanted = (platform and platform.links) or own + down(gpu.id)
    return _Loss(gpu.id, own, wanted, by_design=True) if down(gpu.id) and own < wanted else None


def _placed(rule: Rule, evidence: Evidence, losses: list[_Loss]) -> Iterator[Hit]:
    """Without a switch, both ends of a lost link report it, and that is one fault."""
    if not losses:
        return
    links = {connection.pair: connection.link for connection in evidence.peer_connections}
    mapped = any(link.link_count for link in links.values())
    wired = not evidence.is_switched()
    missing = {loss.gpu: loss.wanted - loss.up for loss in losses}

    # The links that led to a lost GPU are a symptom of that.
    for lost in (gpu.id for gpu in evidence.gpus if wired and why_lost(evidence, gpu.id)):
        for loss in [x for x in losses if missing[x.gpu] <= (evidence.links[x.gpu, lost].link_count or 0)]:
            hit = _links_down(rule, evidence, loss, Part(PartKind.FABRIC_PORT, (loss.gpu,)))
            detail = f"{loss.gpu}, which is linked to it, has {hit.brief}."
            yield replace(hit, detail=detail, part=None, pair=(loss.gpu, lost), medium=Medium.DIRECT)
            losses = [other for other in losses if other is not loss]
            del missing[loss.gpu]

    def far_ends(gpu: str) -> list[str]:
        others = [other for other in missing if other != gpu]
        joined = [other for other in others if (link := links.get((gpu, other))) and link.link_count]
        return joined if len(others) > 1 else others

    hubs = [loss for loss in losses if 2 * missing[loss.gpu] == sum(missing.values())]
    if wired and len(losses) > 2 and len(hubs) == 1:
        losses = hubs
    elif wired and len(losses) > 2 and evidence.imported and not mapped:
        yield _among_several(rule, losses)
        return
    for loss in losses:
        ends = far_ends(loss.gpu) if wired else []
        if len(ends) == 1 and far_ends(ends[0]) == [loss.gpu] and missing[ends[0]] == missing[loss.gpu]:
            yield _links_down(rule, evidence, loss, Part(PartKind.LINK, in_order((loss.gpu, ends[0]))))
        else:
            yield _links_down(rule, evidence, loss, Part(PartKind.FABRIC_PORT, (loss.gpu,)))


def _among_several(rule: Rule, losses: list[_Loss]) -> Hit:
    """With no topology, nothing says which of these are the two ends of one link."""
    counts = [f"{loss.up} of {loss.wanted} on {loss.gpu}" for loss in losses]
    return Hit(
        rule=rule,
        severity=Severity.WARNING if all(loss.up for loss in losses) else Severity.CRITICAL,
        brief=f"{counted(sum(loss.wanted - loss.up for loss in losses), 'link end')} down",
        detail=f"The driver reports these links up: {listed(counts, most=len(counts))}. "
        "They may lead to each other, or to a GPU that is missing.",
        part=Part(PartKind.FABRIC_PORT, tuple(loss.gpu for loss in losses)),
        share=min(loss.up / loss.wanted for loss in losses),
        advice=LINKS_DOWN,
    )


def _links_down(rule: Rule, evidence: Evidence, loss: _Loss, part: Part) -> Hit:
    count = f"{loss.up} of {loss.wanted} links"
    if loss.by_design:
        text = f"The driver reports {count} up. That may be by design."
    elif part.kind is PartKind.LINK:
        text = f"Both ends report the loss; {loss.gpu} has {count} up.{_effect(evidence, part)}"
    else:
        text = f"The driver reports {count} up.{_effect(evidence, part)}"
    return Hit(
        rule=rule,
        severity=Severity.NOTE if loss.by_design else Severity.WARNING if loss.up else Severity.CRITICAL,
        brief=f"{counted(loss.wanted - loss.up, 'link')} down"
        if part.kind is PartKind.LINK
        else f"{count} up",
        detail=text,
        part=part,
        share=loss.up / loss.wanted,
        advice=ABSENT_LINKS if loss.by_design else LINKS_DOWN,
    )


def _effect(evidence: Evidence, part: Part) -> str:
    """Fewer links make a GPU's pairs siblings of nobody, so no other rule will give their rate."""
    own, others = [], []
    for pair, figure in evidence.main.items():
        if figure.medium not in (Medium.HOST, Medium.MEMORY) and part.carries(pair, figure.medium):
            own.append(figure.rate)
        elif figure.medium is Medium.DIRECT:
            others.append(figure.rate)
    if not own:
        return ""
    # In a mesh the other links differ by design, and the loss may only change a route.
    comparable = others and evidence.is_switched()
    against = f", against {rate_text(median(others))} between the other GPUs" if comparable else ""
    return f" Its peer copies run at {rate_text(median(own))}{against}."


def _thin_bundles(rule: Rule, evidence: Evidence) -> Iterator[Hit]:
    """For a topology without link state: NV17 among NV18."""
    bundles: dict[str, list[Connection]] = defaultdict(list)
    for connection in evidence.peer_connections:
        if connection.link.link_type is LinkType.NVLINK and connection.link.link_count:
            bundles[connection.link.src].append(connection)
    widest = {gpu: max(c.link.link_count or 0 for c in own) for gpu, own in bundles.items()}
    for gpu, own in bundles.items():
        platform = platform_of(evidence.devices[gpu])
        wanted = max(widest.get(end, 0) for connection in own for end in connection.pair)
        for connection in own:
            count, full = connection.link.link_count or 0, wanted
            if platform and platform.bridge_links and count % platform.bridge_links and len(own) == 1:
                full = platform.links or full
            if count < full >= _NARROWEST_UNIFORM_BUNDLE:
                yield Hit(
                    rule=rule,
                    severity=Severity.WARNING,
                    brief=f"{count} of {full} links up",
                    detail=f"{direction(connection.pair)} has {count} links, where there should be {full}.",
                    pair=connection.pair,
                    medium=connection.medium,
                    share=count / full,
                    advice=LINKS_DOWN,
                )


def _unlinked_modules(rule: Rule, evidence: Evidence, has_link_state: bool) -> Iterator[Hit]:
    virtual = evidence.is_guest
    for connection in evidence.peer_connections:
        if connection.module and connection.link.link_class in PCIE_CLASSES:
            model = quoted(connection.gpus[0].model or "")
            yield Hit(
                rule=rule,
                severity=Severity.NOTE if virtual and not has_link_state else Severity.WARNING,
                brief="no direct link",
                detail=f"{direction(connection.pair)} is classed {connection.link.link_class}, "
                f"but {model} modules are built to be linked directly.",
                pair=connection.pair,
                medium=Medium.DIRECT,
                advice=ABSENT_LINKS if virtual else LINKS_DOWN,
            )
