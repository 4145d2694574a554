"""Finds the fewest parts that explain a set of hits on pairs. No choice depends on how GPUs are numbered."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Set

from linkprobe.analyze.blame.finding import MOST, Finding, leading_rule
from linkprobe.analyze.blame.rule import Hit, Stage
from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.parts import (
    FABRIC,
    WHOLE_MACHINE,
    Medium,
    Pair,
    Part,
    PartKind,
    in_order,
    pairs_in_order,
    unit_of,
)
from linkprobe.schemas.vocabulary import LinkClass, endpoint_order, is_gpu

# More separate links than this are one wider trouble, and a list of them helps nobody.
_MOST_SEPARATE_LINKS = 6


_NOT_PEER = (Medium.HOST, Medium.MEMORY)

Directions = dict[Pair, Medium]
_PEER_MEDIA = frozenset(Medium) - set(_NOT_PEER)
_PEER_FAMILIES = (_PEER_MEDIA, {Medium.DIRECT}, _PEER_MEDIA - FABRIC)


def locate(
    machine: Machine, hits: list[Hit], hints: Collection[Pair], taken: Collection[Pair]
) -> list[Finding]:
    """`hints` are pairs with weaker hits, which call for no finding and do count towards a part.

    `taken` are pairs that another fault spoils, which count neither for a part nor against it.
    """
    by_pair: dict[Pair, list[Hit]] = defaultdict(list)
    for hit in hits:
        if hit.pair:
            by_pair[hit.pair].append(hit)
    # A timing can show only where there is one; what the driver says, on any pair.
    timed = any(hit.cell for hit in hits)
    directions = {} if timed and machine.main_cells else {c.pair: c.medium for c in machine.peer_connections}
    directions |= {pair: machine.medium_of(pair) for pair in machine.main_cells}
    directions = {pair: medium for pair, medium in directions.items() if pair not in taken}
    directions |= {pair: own[0].medium for pair, own in by_pair.items()}
    showing = {*by_pair, *hints}

    findings = []

    def take(part: Part, pairs: Collection[Pair]) -> None:
        findings.append(Finding(part, [hit for pair in pairs for hit in by_pair.get(pair, ())], []))

    def settle(pairs: Collection[Pair]) -> None:
        for pair in pairs:
            by_pair.pop(pair, None)
            directions.pop(pair, None)

    if wide := _machine_wide(machine, directions, showing, by_pair):
        take(*wide)
        settle(wide[1])
    while suspects := _likeliest_gpus(directions, showing, by_pair):
        for gpu, pairs in suspects.items():
            take(Part(_kind_of({directions[pair] for pair in pairs}), (gpu,)), pairs)
        settle(set().union(*suspects.values()))

    links = {in_order(pair) for pair in by_pair}
    quiet = not any(hit.fails for hit in hits)
    if len(links) > (1 if quiet else _MOST_SEPARATE_LINKS):
        take(Part(PartKind.SCATTERED), list(by_pair))
        return findings
    for link in sorted(links, key=lambda ends: list(map(endpoint_order, ends))):
        ways = [pair for pair in ((link[0], link[-1]), (link[-1], link[0])) if pair in by_pair]
        both = all(pair in showing for pair in (ways[0], ways[0][::-1]))
        take(Part(PartKind.LINK, link) if both else Part(PartKind.DIRECTION, ways[0]), set(ways))
    return findings


def locate_by_trials(tried: Set[Pair], failed: Set[Pair]) -> Iterator[tuple[Part, tuple[Pair, ...]]]:
    """Each part with the pairs that show it. A GPU that worked in no trial is suspected before one that did.

    Trials stop once they have told enough, so no share of a GPU's pairs can be asked for, as `locate` does.
    """
    cleared, left = {gpu for pair in tried - failed for gpu in pair}, set(failed)
    while left:
        partners = Counter(end for pair in pairs_in_order(left) for end in pair)
        gpu = max(partners, key=lambda gpu: (gpu not in cleared, partners[gpu]))
        pairs = pairs_in_order(pair for pair in left if gpu in pair)
        alone = len(pairs) > 1 or len(cleared.intersection(pairs[0])) == 1
        yield Part(PartKind.GPU, (gpu,)) if alone else Part(PartKind.LINK, pairs[0]), pairs
        left.difference_update(pairs)


def _machine_wide(
    machine: Machine, directions: Directions, showing: set[Pair], by_pair: dict[Pair, list[Hit]]
) -> tuple[Part, list[Pair]] | None:
    """Every kind of path in which the fault shows nearly everywhere, unless one GPU is common to them all."""
    kinds: dict[Hashable, list[Pair]] = defaultdict(list)
    for pair, medium in directions.items():
        peer = medium not in _NOT_PEER
        kinds[medium, machine.links[pair].link_class if peer else is_gpu(pair[0])].append(pair)
    pairs = []
    for members in kinds.values():
        hits = [hit for pair in members for hit in by_pair.get(pair, ())]
        shown = {unit_of(pair) for pair in members if pair in showing}
        everywhere = len(shown) >= MOST * len(set(map(unit_of, members)))
        if hits and everywhere and not leading_rule(hits).relative:
            pairs += [pair for pair in members if pair in by_pair]
    if not pairs or any(map(is_gpu, set(pairs[0]).intersection(*pairs))):
        return None
    # Misreported pairs make up a class of their own, so it says little that all of it is affected.
    misreported = by_pair[pairs[0]][0].stage is Stage.MISREPORTED
    if (
        misreported
        and len(set(map(in_order, pairs))) <= 2
        and len(pairs) < MOST * len(machine.peer_connections)
    ):
        return None
    if any(directions[pair] is Medium.HOST for pair in pairs):
        pairs += [pair for pair in by_pair.keys() - set(pairs) if directions[pair] is Medium.STAGED]
    crossing = all(machine.links[pair].link_class is LinkClass.CROSS_SOCKET for pair in pairs)
    timed = all(hit.timed for pair in pairs for hit in by_pair[pair])
    others = any(medium is Medium.PCIE and pair not in showing for pair, medium in directions.items())
    return Part(PartKind.SOCKET_LINK) if crossing and timed and others else WHOLE_MACHINE, pairs


def _likeliest_gpus(
    directions: Directions, showing: set[Pair], by_pair: dict[Pair, list[Hit]]
) -> dict[str, set[Pair]]:
    """The GPUs that explain the most pairs, all of them if they tie, each with those pairs."""
    touching: dict[str, Directions] = {end: {} for pair in by_pair for end in pair if is_gpu(end)}
    for pair, medium in directions.items():
        for end in pair:
            if end in touching:
                touching[end][pair] = medium
    explained = {gpu: set(_explained_by(gpu, own, showing, by_pair)) for gpu, own in touching.items()}
    most = max(map(len, explained.values()), default=0)
    return {gpu: pairs for gpu, pairs in explained.items() if most and len(pairs) == most}


def _explained_by(gpu: str, own: Directions, showing: set[Pair], hit: Collection[Pair]) -> Iterator[Pair]:
    media = {own[pair] for pair in own if pair in hit and own[pair] in _NOT_PEER}
    if Medium.HOST in media:
        media |= _PEER_MEDIA - FABRIC
    for family in _PEER_FAMILIES:
        # Both ways, outwards only, or inwards only.
        for ends in ((0, 1), (0,), (1,)):
            carried = [
                p for p, medium in own.items() if medium in family and any(p[end] == gpu for end in ends)
            ]
            shown = [pair for pair in carried if pair in showing]
            # One bad peer is a bad link; it takes two to point at the GPU.
            if len({end for pair in shown for end in pair}) > 2 and len(shown) >= MOST * len(carried):
                media |= _PEER_MEDIA
    return (pair for pair, medium in own.items() if pair in hit and medium in media)


def _kind_of(media: set[Medium]) -> PartKind:
    if media <= FABRIC:
        return PartKind.FABRIC_PORT
    if media == {Medium.MEMORY}:
        return PartKind.MEMORY
    through_pcie = not media & {*FABRIC, Medium.MEMORY}
    return PartKind.HOST_LINK if through_pcie and Medium.HOST in media else PartKind.GPU


def gather(machine: Machine, findings: list[Finding]) -> list[Finding]:
    """Notes are always joined; failures only where every GPU of a switch, socket or machine has one."""
    alike: dict[Hashable, list[Finding]] = defaultdict(list)
    gathered = []
    for finding in findings:
        if len(finding.part.gpus) == 1:
            advice = finding.leading[0].advice
            alike[finding.rule, advice, finding.part.kind, finding.fails, finding.unsettled].append(finding)
        else:
            gathered.append(finding)
    for group in alike.values():
        remaining = {finding.part.gpus[0]: finding for finding in group}
        for part in _shared_parts(machine, group):
            if len(part.gpus) > 1 and remaining.keys() >= set(part.gpus):
                members = [remaining.pop(gpu) for gpu in part.gpus]
                own = [hit for member in members for hit in member.own]
                gathered.append(Finding(part, own, [hit for member in members for hit in member.explained]))
        gathered += [finding for finding in group if finding.part.gpus[0] in remaining]
    return gathered


def _shared_parts(machine: Machine, group: list[Finding]) -> Iterator[Part]:
    """The parts that could be behind these findings, the widest first."""
    first, kind = group[0], group[0].part.kind
    if not first.fails:
        yield Part(kind, in_order(finding.part.gpus[0] for finding in group))
        return
    if len(machine.gpus) > 2:
        yield Part(kind, tuple(gpu.id for gpu in machine.gpus))
    # The driver reports each GPU's own link, so only timings can point above it.
    if kind is not PartKind.HOST_LINK or not first.own[0].timed:
        return

    def sharing(names_of: Callable[[str], tuple[str, ...]]) -> list[tuple[str, tuple[str, ...]]]:
        below = defaultdict(list)
        for gpu in machine.gpus:
            for name in dict.fromkeys(names_of(gpu.id)):
                below[name].append(gpu.id)
        return sorted(((name, tuple(gpus)) for name, gpus in below.items()), key=lambda item: -len(item[1]))

    switches = sharing(lambda gpu: machine.devices[gpu].pcie_bridges[1:])
    nodes = sharing(lambda gpu: (str(node),) if (node := machine.devices[gpu].numa_node) is not None else ())
    behind_one_switch = {gpus for _, gpus in switches}
    yield from (Part(PartKind.SOCKET, gpus, node) for node, gpus in nodes if gpus not in behind_one_switch)
    yield from (Part(PartKind.SWITCH, gpus, bridge) for bridge, gpus in switches)
