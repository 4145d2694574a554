"""Sorts captures by the machine that they are of. A name such as `localhost` may stand for several."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from typing import TypeVar

from linkprobe.analyze.compare.snapshot import Snapshot
from linkprobe.analyze.model.wording import gpus_text
from linkprobe.schemas.tables import Device

Entry = TypeVar("Entry")


def by_machine(
    entries: Iterable[Entry],
    identify: Callable[[Entry], tuple[str, Set[str]]],
    was_refitted: Callable[[Sequence[tuple[int, Entry]]], bool] = lambda own: False,
) -> dict[str, list[Entry]]:
    """The entries come oldest first, and `identify` gives each one's name and its GPUs' UUIDs.

    Entries of one name with no GPU in common are of "localhost" and "localhost #2", unless `was_refitted`
    takes them for one machine whose GPUs were replaced. It gets them with the number of each one's set.
    """
    sets: dict[str, list[set[str]]] = defaultdict(list)
    by_name: dict[str, list[tuple[int, Entry]]] = defaultdict(list)
    for entry in entries:
        name, uuids = identify(entry)
        by_name[name].append((_place_among(sets[name], uuids), entry))
    machines = defaultdict(list)
    for name, own in by_name.items():
        is_one = was_refitted(own)
        for place, entry in own:
            machines[name if is_one or not place else f"{name} #{place + 1}"].append(entry)
    return dict(machines)


def _place_among(known: list[set[str]], uuids: Set[str]) -> int:
    """Adds the GPUs to the first set that they may be of, or as a new one."""
    same = (place for place, seen in enumerate(known) if not (seen and uuids) or seen & uuids)
    place = next(same, len(known))
    if place == len(known):
        known.append(set())
    known[place] |= uuids
    return place


def identity_of(snapshot: Snapshot) -> tuple[str, frozenset[str]]:
    """A redacted capture goes by its GPUs' models, and by where they all sit."""
    run, devices = snapshot.run, snapshot.devices
    if run.host:
        return run.host, uuids_of(devices)
    seats = frozenset([" ".join(gpu.bus_address or "" for gpu in devices)])
    return f"unnamed machine, {gpus_text(devices, run.origin)}", uuids_of(devices) or seats


def uuids_of(devices: Iterable[Device]) -> frozenset[str]:
    return frozenset(device.uuid for device in devices if device.uuid)
