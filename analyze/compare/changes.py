"""What differs between two machines, apart from their speeds."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from linkprobe.analyze.compare.matching import Match
from linkprobe.analyze.compare.properties import ANY_PATH, MODEL, Property
from linkprobe.analyze.compare.result import Difference, Matching
from linkprobe.analyze.compare.snapshot import Snapshot
from linkprobe.analyze.model.method import Kind, kind_of
from linkprobe.analyze.model.parts import Medium, Pair, gpus_in, in_order
from linkprobe.analyze.model.wording import listed, name_gpus, name_pairs
from linkprobe.schemas.tables import Link
from linkprobe.schemas.vocabulary import MACHINE, LinkClass

_FLAGS = {True: "yes", False: "no", None: None}
# A worse class or fewer links is a regression of its own, and so is never given as the cause of one.
_OF_LINK: dict[Property, Callable[[Link], object]] = {
    Property("class", frozenset()): lambda link: (
        None if link.link_class is LinkClass.UNKNOWN else link.link_class
    ),
    Property("link count", frozenset()): lambda link: link.link_count,
    Property("peer access", frozenset({Medium.PCIE})): lambda link: _FLAGS[link.peer_access],
    Property("PCIe path", frozenset({Medium.PCIE})): lambda link: link.pcie_path,
}
_PAIRS = Property("pairs", ANY_PATH - {Medium.HOST, Medium.MEMORY})


def find_differences(before: Snapshot, after: Snapshot, match: Match) -> tuple[Difference, ...]:
    """The software first, then the GPUs and their links, and last the settings and labels."""
    if match.matching is Matching.CLASS:
        of_parts = list(_of_unlike_machines(before, after))
    else:
        of_parts = [*_of_parts(before, after, match), *_of_links(before, after, match)]
    found = (
        *_of_machine(before, after, optional=False),
        *of_parts,
        *_of_machine(before, after, optional=True),
    )
    if any(one.by_design for one in found):
        # Another model brings its own driver, firmware and clocks. None of those is a change to blame.
        return tuple(one if one.by_design else replace(one, slows=frozenset()) for one in found)
    return found


def matched_links(before: Snapshot, after: Snapshot, match: Match) -> Iterator[tuple[Pair, Link, Link]]:
    """Each link between two GPUs that both machines have, with its ends as numbered in AFTER."""
    for (src, dst), old in before.links.items():
        pair = match.slots.get(src, ""), match.slots.get(dst, "")
        if pair in after.links:
            yield pair, old, after.links[pair]


def _of_machine(before: Snapshot, after: Snapshot, *, optional: bool) -> Iterator[Difference]:
    may_be_unset = optional and before.run.origin is after.run.origin
    for subject, key in {**before.properties, **after.properties}:
        if subject == MACHINE and key.optional is optional:
            old, new = (side.properties.get((subject, key)) for side in (before, after))
            if old != new and (may_be_unset or None not in (old, new)):
                yield Difference(key.name, None, old, new, key.slows, is_setting=key.is_setting)


def _of_parts(before: Snapshot, after: Snapshot, match: Match) -> Iterator[Difference]:
    gpus = {device.id for device in before.devices}
    one_machine = match.matching is Matching.IDENTITY or (before.run.host or "") == after.run.host
    changes: dict[tuple[Property, str, str], list[str]] = defaultdict(list)
    for (subject, key), old in before.properties.items():
        if subject != MACHINE and (one_machine or not key.identifies):
            part = match.cards.get(subject, "") if subject in gpus else subject
            if (new := after.properties.get((part, key), old)) != old:
                changes[key, old, new].append(part)
    for (key, old, new), parts in changes.items():
        touched = in_order(d.id for d in after.devices if not {d.id, *d.pcie_bridges}.isdisjoint(parts))
        own = touched if len(touched) < len(after.devices) else ()
        where = (
            name_gpus(touched, len(after.devices)) if set(parts) == set(touched) else listed(parts, most=3)
        )
        yield Difference(key.name, where, old, new, key.slows, own)


def _of_links(before: Snapshot, after: Snapshot, match: Match) -> Iterator[Difference]:
    changes: dict[tuple[Property, str, str], list[Pair]] = defaultdict(list)
    for pair, old_link, new_link in matched_links(before, after, match):
        for key, read in _OF_LINK.items():
            old, new = read(old_link), read(new_link)
            if old != new and None not in (old, new):
                changes[key, str(old), str(new)].append(pair)
    for (key, old, new), pairs in changes.items():
        yield Difference(key.name, name_pairs(pairs), old, new, key.slows, tuple(gpus_in(pairs)))


def _of_unlike_machines(before: Snapshot, after: Snapshot) -> Iterator[Difference]:
    """No GPU stands for another, so each side is described as a whole."""
    old, new = _outline(before), _outline(after)
    for key in old:
        if key in new and old[key] != new[key]:
            yield Difference(key.name, None, old[key], new[key], key.slows, by_design=key == MODEL)


def _outline(snapshot: Snapshot) -> dict[Property, str]:
    gpus = {device.id for device in snapshot.devices}
    values: dict[Property, set[str]] = defaultdict(set)
    for (subject, key), value in snapshot.properties.items():
        if subject in gpus and not key.identifies:
            values[key].add(value)
    classes = Counter(link.link_class for pair, link in snapshot.links.items() if kind_of(*pair) is Kind.PEER)
    if set(classes) - {LinkClass.UNKNOWN}:
        values[_PAIRS] = {f"{count} {link_class}" for link_class, count in classes.items()}
    return {key: ", ".join(sorted(texts)) for key, texts in values.items()}
