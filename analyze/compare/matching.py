"""Decides which GPU of one capture stands for which GPU of another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from itertools import permutations
from operator import attrgetter

from linkprobe.analyze.compare.result import Matching
from linkprobe.analyze.compare.snapshot import Snapshot
from linkprobe.analyze.model.parts import Pair
from linkprobe.schemas.tables import Link
from linkprobe.schemas.vocabulary import LinkClass, endpoint_order

# Two machines whose classes differ in more of their pairs than this are built differently, not damaged.
_MOST_DAMAGED_SHARE = 0.25

# Real topologies are matched in a few steps a GPU. This bounds the search on a contrived one.
_MAX_SEARCH_STEPS = 20_000


@dataclass(frozen=True)
class Match:
    """Both maps go from a GPU of the first capture to one of the second. A GPU that is gone has no entry."""

    matching: Matching
    # For speeds and state, which belong to the card.
    cards: Mapping[str, str] = field(default_factory=dict)
    # For the topology, which belongs to the slot. They differ only where cards have changed places.
    slots: Mapping[str, str] = field(default_factory=dict)


def match_machines(before: Snapshot, after: Snapshot) -> Match:
    if _same_machine(before, after):
        by_address = _by_key(before, after, "bus_address")
        # A BIOS update may move every address, and leaves their order as it was.
        if len(by_address) < len(before.devices) == len(after.devices):
            by_address = dict(zip(_gpus(before), _gpus(after), strict=True))
        # A card that was replaced has a new UUID, and is set against the one that had its slot.
        by_uuid = _by_key(before, after, "uuid")
        return Match(Matching.IDENTITY, _completed(by_uuid, by_address), _completed(by_address, by_uuid))
    places = _by_position(before, after)
    return Match(Matching.POSITION, places, places) if places else Match(Matching.CLASS)


def same_models(before: Snapshot, after: Snapshot) -> bool:
    """A model that is not known contradicts nothing."""
    first, second = ({device.model for device in side.devices if device.model} for side in (before, after))
    return first == second or not first or not second


def same_vendor(before: Snapshot, after: Snapshot) -> bool:
    """A vendor that is not known contradicts nothing."""
    return before.vendor is after.vendor or None in (before.vendor, after.vendor)


def _same_machine(before: Snapshot, after: Snapshot) -> bool:
    """By the cards' UUIDs, since containers and cloud images give names that mislead both ways.

    Without those, by name; and without a name, by the models and where they sit.
    """
    fewer, more = sorted(len(side.devices) for side in (before, after))
    named_alike = before.run.host is not None and before.run.host == after.run.host
    if all(any(device.uuid for device in side.devices) for side in (before, after)):
        kept = len(_by_key(before, after, "uuid"))
        return kept > 0 and (named_alike or 2 * kept > more)
    if before.run.host and after.run.host:
        return named_alike and same_models(before, after)
    seated = len(_by_key(before, after, "bus_address"))
    return same_models(before, after) and seated == fewer and 2 * seated >= more > 0


def _by_key(before: Snapshot, after: Snapshot, key: str) -> dict[str, str]:
    """Partitions of one card may share a key, and are then paired in order."""
    waiting: dict[str, list[str]] = {}
    for device in after.devices:
        if getattr(device, key):
            waiting.setdefault(getattr(device, key), []).append(device.id)
    return {
        device.id: waiting[getattr(device, key)].pop(0)
        for device in before.devices
        if waiting.get(getattr(device, key))
    }


def _completed(first: Mapping[str, str], second: Mapping[str, str]) -> dict[str, str]:
    taken = set(first.values())
    return {old: new for old, new in second.items() if new not in taken} | dict(first)


def _gpus(snapshot: Snapshot) -> list[str]:
    return sorted((device.id for device in snapshot.devices), key=endpoint_order)


def _by_position(before: Snapshot, after: Snapshot) -> dict[str, str]:
    """A renumbering under which the topologies agree; or bus order, if they agree but for some damage."""
    if len(before.devices) != len(after.devices) or not same_models(before, after):
        return {}
    for wiring in (attrgetter("link_class", "link_count", "pcie_path"), attrgetter("link_class")):
        places = _isomorphism(before, after, wiring)
        if places:
            return places
    in_order = dict(zip(_gpus(before), _gpus(after), strict=True))
    classes = [
        (before.links[(src, dst)].link_class, after.links[(in_order[src], in_order[dst])].link_class)
        for src, dst in permutations(in_order, 2)
    ]
    changed = sum(old is not new and LinkClass.UNKNOWN not in (old, new) for old, new in classes)
    same_board = _by_key(before, after, "bus_address") == in_order
    return in_order if same_board or changed <= _MOST_DAMAGED_SHARE * len(classes) else {}


class _Graph:
    def __init__(self, snapshot: Snapshot, wiring: Callable[[Link], Hashable]) -> None:
        self.gpus = _gpus(snapshot)
        self.edges: dict[Pair, Hashable] = {
            pair: wiring(snapshot.links[pair]) for pair in permutations(self.gpus, 2)
        }
        models = {device.id: device.model for device in snapshot.devices}
        mixed = len(set(models.values())) > 1
        # What a GPU must have in common with the one that stands for it.
        self.roles = {
            gpu: (
                models[gpu] if mixed else None,
                frozenset(Counter(self.edges[gpu, peer] for peer in self.gpus if peer != gpu).items()),
            )
            for gpu in self.gpus
        }


def _isomorphism(before: Snapshot, after: Snapshot, wiring: Callable[[Link], Hashable]) -> dict[str, str]:
    """Depth first, trying GPUs in bus order, so that equal numbering wins wherever it fits."""
    old, new = _Graph(before, wiring), _Graph(after, wiring)
    if Counter(old.roles.values()) != Counter(new.roles.values()):
        return {}
    places: dict[str, str] = {}
    steps = iter(range(_MAX_SEARCH_STEPS))

    def fits(gpu: str, candidate: str) -> bool:
        return old.roles[gpu] == new.roles[candidate] and all(
            candidate != taken
            and old.edges[gpu, placed] == new.edges[candidate, taken]
            and old.edges[placed, gpu] == new.edges[taken, candidate]
            for placed, taken in places.items()
        )

    def extend() -> bool:
        if len(places) == len(old.gpus):
            return True
        gpu = old.gpus[len(places)]
        for candidate in new.gpus:
            if fits(gpu, candidate) and next(steps, None) is not None:
                places[gpu] = candidate
                if extend():
                    return True
                del places[gpu]
        return False

    return places if extend() else {}
