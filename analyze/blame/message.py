"""Words a finding for an operator: the part, the evidence, the likely causes and the first command."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import ceil

from linkprobe.analyze.blame.advice import Advice, advice_on_slowness
from linkprobe.analyze.blame.finding import Finding, clearest
from linkprobe.analyze.blame.rule import Hit
from linkprobe.analyze.model.alert import Alert
from linkprobe.analyze.model.hardware import TECHNOLOGIES, Query
from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.parts import FABRIC, Medium, Pair, Part, PartKind, pairs_in_order
from linkprobe.analyze.model.wording import direction, listed, quoted, rate_span
from linkprobe.schemas.tables import Cell, Device
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import (
    MACHINE,
    NCCL_ON_LOOPBACK,
    NCCL_WITHOUT_CARDS,
    Fact,
    Operation,
    is_gpu,
)

_MOST_CAUSES = 3
_MOST_VARIABLES = 12
_OWN_VARIABLES = {f"{name}={value}" for name, value in (NCCL_ON_LOOPBACK | NCCL_WITHOUT_CARDS).items()}
_MOST_IDENTIFIED_GPUS = 4


def word(machine: Machine, finding: Finding, *, remarks: Iterable[str] = (), rounds: int = 1) -> Alert:
    """`remarks` follow the evidence. `rounds` is how many were measured, for the advice to measure more."""
    part, lead = finding.part, finding.lead
    media = {hit.medium for hit in finding.own}
    advice = lead.advice or lead.rule.advice or advice_on_slowness(part, lead.medium, media)
    gpus = [machine.devices[gpu] for gpu in part.gpus if gpu in machine.devices]
    # Where several GPUs' findings were joined, the evidence is that of one of them.
    example = lead.part.gpus if lead.part and lead.part != part and not lead.pair else ()
    sentences = [
        f"On {listed(example)}: {lead.detail}" if example else lead.detail,
        *_corroboration(finding),
        *remarks,
        *_extent(lead, finding.leading),
        *_settings(machine, advice),
    ]
    command = advice.command_for(machine.vendor, gpus)
    if finding.unsettled:
        sentence, settler = _settling(machine, finding.leading, rounds)
        sentences.append(sentence)
        command = settler or command
    if finding.fails or finding.unsettled or part.blamed:
        sentences += _identities(machine, gpus)
    pairs, cells = _where_it_shows(machine, finding)
    title = _title(machine, part, finding.leading)
    return Alert(
        rule=finding.rule.name,
        severity=finding.severity,
        summary=f"{title}: {'suspected, ' if finding.unsettled else ''}{_brief(finding)}",
        suspected=finding.unsettled,
        message=" ".join(sentences),
        part=part,
        gpus=part.blamed,
        pairs=pairs_in_order(pairs),
        cells=tuple(sorted(cells, key=repr)),
        example=next((hit.cell for hit in (lead, *_timed_evidence(finding)) if hit.timed), None),
        causes=advice.causes,
        next=command,
        workaround=advice.workaround if finding.fails else None,
    )


def _brief(finding: Finding) -> str:
    """Such as "16 of 18 links up; Xid 74 on link 5 at 14:02 UTC"."""
    lead = finding.lead
    joined = [hit.brief for hit in finding.own if hit.joins and hit.rule is not lead.rule]
    return "; ".join([lead.brief, *joined[:1]])


def with_causes(alert: Alert, likelier: Sequence[str], less_likely: Sequence[str] = ()) -> Alert:
    """Adds what is known to have changed to the usual causes, of which at least one stays."""
    causes = (*likelier[: _MOST_CAUSES - 1], *alert.causes)
    last = less_likely[: len(likelier) < _MOST_CAUSES - 1]
    return replace(alert, causes=(*causes[: _MOST_CAUSES - len(last)], *last))


def _where_it_shows(machine: Machine, finding: Finding) -> tuple[set[Pair], set[Cell]]:
    """A disturbance shows nowhere, so that no view marks its figures as faulty."""
    if finding.is_disturbance:
        return set(), set()
    part, hits = finding.part, finding.shown
    pairs = {pair for hit in hits for pair in (hit.pair, *(hit.spread or ())) if pair}
    cells = {hit.cell for hit in hits if hit.cell}
    if part.kind is PartKind.LINK and not pairs:
        pairs = {(part.gpus[0], part.gpus[-1]), (part.gpus[-1], part.gpus[0])}
    elif part.kind in (PartKind.FABRIC_PORT, PartKind.HOST_LINK, PartKind.SWITCH) and not pairs:
        # Only the driver reports it: mark the copies that run over the part.
        for pair, cell in machine.main_cells.items():
            medium = machine.medium_of(pair)
            if medium in (Medium.DIRECT, Medium.HOST) and part.carries(pair, medium):
                pairs.add(pair)
                cells.add(cell)
    return pairs, cells


def _corroboration(finding: Finding) -> Iterator[str]:
    """Joins what the driver reports with what the timings show."""
    lead = finding.lead
    if finding.is_disturbance:
        if excused := [hit for hit in finding.explained if hit.timed]:
            yield f"For example, {min(excused, key=clearest).detail}"
        return
    others = sorted((hit for hit in finding.shown if hit is not lead), key=clearest)
    collectives = [hit for hit in others if hit.over is not None]
    others = [hit for hit in others if hit.over is None]
    reported = {(lead.rule, lead.advice)}
    for hit in others:
        if hit.spread is not None or not (hit.timed or (hit.rule, hit.advice) in reported):
            reported.add((hit.rule, hit.advice))
            yield hit.detail
    timed = _timed_evidence(finding)
    if timed and not lead.timed:
        yield timed[0].detail
    elif comparisons := [hit.comparison for hit in timed if hit.cell == lead.cell and hit.comparison]:
        yield f"Its rate is {listed(list(dict.fromkeys(comparisons)))}."
    yield from (hit.detail for hit in collectives)


def _timed_evidence(finding: Finding) -> list[Hit]:
    """What other rules saw in the timings, the most telling first."""
    others = (hit for hit in finding.shown if hit.rule is not finding.lead.rule and hit.over is None)
    timed = (hit for hit in others if hit.timed and hit.rule.corroborates)
    return sorted(timed, key=lambda hit: (hit.rule.rank, clearest(hit)))


def _extent(lead: Hit, leading: list[Hit]) -> Iterator[str]:
    others = pairs_in_order(hit.pair for hit in leading if hit.pair and hit.pair != lead.pair)
    if not others:
        return
    names = (
        listed([direction(pair) for pair in others]) if len(others) <= 2 else f"{len(others)} more directions"
    )
    test = lead.cell if lead.cell and lead.cell.operation is not Operation.LATENCY else None
    rates = {
        hit.pair: hit.rate
        for hit in leading
        if test and hit.cell and hit.rate and replace(hit.cell, src=test.src, dst=test.dst) == test
    }
    alike = rates.keys() >= set(others) and len({hit.medium for hit in leading}) == 1
    yield f"The same goes for {names}" + (
        f" ({rate_span([rates[pair] for pair in others])})." if alike else "."
    )


def _settings(machine: Machine, advice: Advice) -> Iterator[str]:
    """The machine's state, where it bears on the likely causes."""
    bridges = {bridge for gpu in machine.gpus for bridge in gpu.pcie_bridges}
    redirecting = [bridge for bridge in bridges if "redirect" in machine.texts(bridge, Fact.ACS)]
    if redirecting and Fact.ACS in advice.settings:
        yield f"ACS redirects peer traffic on {counted(len(redirecting), 'bridge')}."
    translated = [gpu.id for gpu in machine.gpus if "translating" in machine.texts(gpu.id, Fact.IOMMU)]
    if translated and Fact.IOMMU in advice.settings:
        yield f"The IOMMU is translating for {listed(translated)}."
    facts = [fact for fact in (Fact.ENVIRONMENT, Fact.NCCL_VARIABLE) if fact in advice.settings]
    texts = (text for fact in facts for text in machine.texts(MACHINE, fact))
    if variables := [quoted(text) for text in texts if text not in _OWN_VARIABLES]:
        yield f"The environment sets {listed(variables, most=_MOST_VARIABLES)}."


def _settling(machine: Machine, leading: list[Hit], rounds: int) -> tuple[str, str | None]:
    """What would settle a suspicion, and the command for it."""
    factors = [hit.certainty.rounds_factor for hit in leading if hit.certainty.rounds_factor]
    if not factors and all(hit.medium is Medium.UNKNOWN for hit in leading):
        command = Advice((), Query.TOPOLOGY).command_for(machine.vendor)
        return "That may be by design. To find out, give the machine's topology with the figures.", command
    if not factors:
        return "It is too close to the margin to call, and more rounds are unlikely to help.", None
    if min(factors) <= 1:
        return "Another capture would tell.", "linkprobe check"
    rounds = ceil(min(factors) * rounds)
    sentence = f"It may still be within the margin. About {rounds} rounds would tell."
    return sentence, f"linkprobe check --rounds {rounds}"


def _title(machine: Machine, part: Part, hits: list[Hit]) -> str:
    if part.kind is PartKind.DIRECTION:
        return " -> ".join(part.gpus)
    if part.kind is PartKind.LINK:
        return " <-> ".join(part.gpus)
    if part.kind is PartKind.SWITCH:
        return f"PCIe switch {quoted(part.name or '')} above {listed(part.gpus)}"
    if part.kind is PartKind.SOCKET:
        return f"NUMA node {part.name}" + (f", with {listed(part.gpus)}" if part.gpus else "")
    if part.kind is PartKind.SOCKET_LINK:
        return "the link between sockets"
    if not part.gpus:
        return part.name or _scope(part, hits)

    fabric = TECHNOLOGIES[machine.vendor.fabric] if machine.vendor else "direct links"
    nouns = {PartKind.FABRIC_PORT: fabric, PartKind.HOST_LINK: "host link", PartKind.MEMORY: "memory"}
    noun = nouns.get(part.kind)
    if len(part.gpus) > 1:
        # A paste may hold only some of a machine's GPUs.
        is_whole = all(f"gpu{number}" in machine.devices for number in range(len(machine.devices)))
        owners = "every GPU" if is_whole and len(part.gpus) == len(machine.devices) else listed(part.gpus)
        return f"{noun} of {owners}" if noun else owners
    address = machine.devices[part.gpus[0]].bus_address
    return " ".join(filter(None, (part.gpus[0], address and f"({quoted(address)})", noun)))


def _scope(part: Part, hits: list[Hit]) -> str:
    pairs = {hit.pair for hit in hits if hit.pair}
    media = {hit.medium for hit in hits if hit.pair}
    if part.kind is PartKind.SCATTERED:
        return counted(len(pairs), "direction")
    if media == {Medium.HOST}:
        outward = {is_gpu(src) for src, _ in pairs}
        if len(outward) > 1:
            return "all host links"
        return "all copies to the host" if outward.pop() else "all copies from the host"
    if media and media <= FABRIC:
        return "all direct links"
    if media and not media & {Medium.HOST, Medium.MEMORY}:
        return counted(len({frozenset(pair) for pair in pairs}), "GPU pair")
    return "whole machine"


def _identities(machine: Machine, gpus: list[Device]) -> Iterator[str]:
    """A sentence for each card, with what it takes to find it."""
    tool = machine.vendor.tool if machine.vendor else "driver"
    for gpu in gpus if len(gpus) <= _MOST_IDENTIFIED_GPUS else ():
        facts = (
            gpu.bus_address and quoted(gpu.bus_address),
            gpu.vendor_index is not None and f"{tool} index {gpu.vendor_index}",
            gpu.slot and f"slot {quoted(gpu.slot)}",
            gpu.serial and f"serial {quoted(gpu.serial)}",
        )
        if known := [fact for fact in facts if fact]:
            yield f"{gpu.id} is {', '.join(known)}."
