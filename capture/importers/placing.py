"""Finds the GPUs that outputs of machine state describe: by bus address, then by UUID, then by number."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from linkprobe.capture.importers.tool_run import Listing, ToolRun
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.read import MAX_GPUS
from linkprobe.schemas.text import counted
from linkprobe.schemas.units import bus_order
from linkprobe.schemas.vocabulary import DeviceStatus, endpoint_number, gpu_id

Columns = dict[str, Any]

ONE_MACHINE = (
    "Import together only the outputs of one machine, taken with the same GPUs visible; to compare "
    "two machines, use `linkprobe compare`."
)

_KEYS = ("bus_address", "uuid", "bus", "vendor_index")
# People blank out UUIDs before they paste.
_UUID = re.compile(r"GPU-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(eq=False)
class _Gpu:
    # The first output to show it.
    source: ToolRun
    columns: Columns
    # Those of its columns that tell it from the others.
    keys: Columns
    name: str | None = None
    # What a collective's tool calls it, where that was the first to show it.
    number: int | None = None
    # What each output of state calls it.
    aliases: list[tuple[ToolRun, str]] = field(default_factory=list)

    @property
    def is_lost(self) -> bool:
        return self.columns.get("status") == DeviceStatus.NO_DRIVER


def place(
    runs: Sequence[ToolRun], known: dict[str, Columns], source: ToolRun | None, with_domains: bool
) -> tuple[dict[str, Columns], list[str]]:
    """Adds the runs' GPUs to those that are known from `source`, sets each run's `names`, and gives notes."""
    machine = _Machine(_gpus_of(source, known) if source else [], with_domains)
    for gpu, name in zip(machine.gpus, known, strict=True):
        gpu.name = name
    # What says most about who is who comes first. The driver knows a GPU better than the bus does.
    states = [run for run in runs if run.listing is not Listing.RANKS]
    for run in sorted(states, key=lambda run: (run.listing is Listing.BUS, -_fewest_keys(run))):
        machine.add(run)
    for run in sorted(runs, key=lambda run: (-len(run.gpus), -_fewest_keys(run))):
        if run.listing is Listing.RANKS:
            machine.add(run)
    return machine.named(), machine.notes


def _fewest_keys(run: ToolRun) -> int:
    return min((sum(key in columns for key in _KEYS) for columns in run.gpus.values()), default=0)


def _gpus_of(run: ToolRun, described: dict[str, Columns]) -> list[_Gpu]:
    described = {
        name: {**columns, "bus": columns["bus_address"][-7:-5]} if "bus_address" in columns else columns
        for name, columns in described.items()
    }
    uses = Counter((key, columns.get(key)) for columns in described.values() for key in _KEYS)
    gpus = []
    for name, columns in described.items():
        keys = {key: columns[key] for key in _KEYS if key in columns and uses[key, columns[key]] == 1}
        if not _UUID.fullmatch(keys.get("uuid", "")):
            keys.pop("uuid", None)
        number = endpoint_number(name) if run.listing is Listing.RANKS else None
        gpus.append(_Gpu(run, {key: columns[key] for key in columns if key != "bus"}, keys, number=number))
    return gpus


def _in_bus_order(gpus: Sequence[_Gpu]) -> list[_Gpu]:
    def order(gpu: _Gpu) -> tuple[tuple[bool, int, str], int]:
        place = bus_order(gpu.keys["bus_address"] if addressed else None)
        return place, gpu.keys.get("vendor_index", endpoint_number(gpu.name or gpu_id(0)))

    addressed = all("bus_address" in gpu.keys for gpu in gpus)
    return sorted(gpus, key=order)


class _Machine:
    def __init__(self, gpus: list[_Gpu], with_domains: bool) -> None:
        self.gpus = gpus
        self.notes: list[str] = []
        self._with_domains = with_domains
        # The output in which the driver lists every GPU that it has.
        self._whole: ToolRun | None = None

    def add(self, run: ToolRun) -> None:
        self._check_count(run, len(run.gpus))
        if run.listing is Listing.BUS and not self._whole and 1 < len(self.gpus) < len(run.gpus):
            self.notes.append(
                f"{run.title} lists {len(run.gpus)} GPUs, and the other outputs {len(self.gpus)}. If the "
                "driver should have them all, add `sudo dmesg -T`."
            )
        listed = dict(zip(run.gpus, _gpus_of(run, run.gpus), strict=True))
        free = list(self.gpus)
        found: dict[_Gpu, _Gpu] = {}
        for gpu in listed.values():
            if twin := next((other for other in free if self._is_same(gpu, other)), None):
                found[gpu] = twin
                free.remove(twin)
        self._check_one_machine(run, list(listed.values()), found, free)
        rest = [gpu for gpu in listed.values() if gpu not in found]
        found |= self._by_order(run, rest, free)
        # Two collectives' GPUs that differ in number are taken to differ.
        free = [gpu for gpu in free if gpu not in found.values() and not gpu.is_lost and gpu.number is None]
        for alias, gpu in listed.items():
            if twin := found.get(gpu):
                twin.keys = gpu.keys | twin.keys
                twin.columns = gpu.columns | twin.columns
                if "bus_address" in gpu.keys:  # it has the domain
                    twin.columns["bus_address"] = gpu.keys["bus_address"]
                twin.aliases.append((run, alias))
            elif not gpu.is_lost and (unsure := [o for o in free if self._is_same(gpu, o) is None]):
                self.notes.append(
                    f"{run.title} is left out where nothing shows which GPU of {unsure[0].source.title} it "
                    "means. Add an output that lists every GPU's bus address, or give it by itself."
                )
            else:
                self._add_new(run, alias, gpu)
        self._check_count(run, len(self.gpus))
        if run.listing is Listing.ALL:
            self._whole = run

    def _add_new(self, run: ToolRun, alias: str, gpu: _Gpu) -> None:
        if self._whole and run.listing is Listing.RANKS:
            raise LinkprobeError(f"{run.title} has a GPU that {self._whole.title} lacks. {ONE_MACHINE}")
        if self._whole and run.listing is Listing.BUS and not gpu.is_lost:
            detail = f"{run.tool} lists it, and {self._whole.tool} does not"
            gpu.columns |= {"status": DeviceStatus.HIDDEN, "status_detail": detail}
            self.notes.append(
                f"{run.title} has a GPU at {gpu.columns['bus_address']}, and {self._whole.title} has none. "
                "Unless a container or a scheduler hides it, the driver has lost it: add `sudo dmesg -T`."
            )
        gpu.aliases.append((run, alias))
        self.gpus.append(gpu)

    def _is_same(self, one: _Gpu, other: _Gpu) -> bool | None:
        """By the best key that both have; None if they share none."""
        for key in _KEYS:
            if key in one.keys and key in other.keys:
                if key == "bus_address" and other.name and not self._with_domains:
                    return bool(one.keys[key][-7:] == other.keys[key][-7:])
                return bool(one.keys[key] == other.keys[key])
        return None

    def _by_order(self, run: ToolRun, rest: list[_Gpu], free: list[_Gpu]) -> dict[_Gpu, _Gpu]:
        """For GPUs that share no key: the management tools number them in the order of their addresses."""
        pairs: list[tuple[_Gpu, _Gpu]] = []
        alive, working = ([gpu for gpu in gpus if not gpu.is_lost] for gpus in (rest, free))
        if run.listing is Listing.RANKS:
            pairs = _as_numbered(rest, [gpu for gpu in self.gpus if not gpu.is_lost])
        elif len(alive) == len(working):
            pairs = list(zip(_in_bus_order(alive), _in_bus_order(working), strict=True))
        elif len(rest) == len(free) > 1:
            pairs = list(zip(_in_bus_order(rest), _in_bus_order(free), strict=True))
        elif all("vendor_index" in gpu.keys for gpu in alive):
            pairs = _by_number(alive, [gpu for gpu in self.gpus if gpu.name])
        elif run.listing is Listing.BUS and len(rest) > len(free) and not any(gpu.name for gpu in free):
            pairs = [(gpu, twin) for twin, gpu in _by_number(free, rest)]
        found = {gpu: twin for gpu, twin in pairs if twin in free and self._is_same(gpu, twin) is None}
        # A collective's tool numbers alike within one file, and whenever it has the whole node.
        is_rerun = all(
            twin.number is not None and (twin.source.title == run.title or len(found) == len(self.gpus))
            for twin in found.values()
        )
        if found and max(len(self.gpus), len(run.gpus)) > 1 and not is_rerun:
            other = next(iter(found.values())).source
            self.notes.append(
                f"{run.title} and {other.title} do not both print bus addresses, so their GPUs are assumed "
                "to be in the same order."
            )
        return found

    def _check_one_machine(
        self, run: ToolRun, listed: list[_Gpu], found: dict[_Gpu, _Gpu], free: list[_Gpu]
    ) -> None:
        for gpu, twin in found.items():
            if len({one.keys["uuid"] for one in (gpu, twin) if "uuid" in one.keys}) > 1:
                raise _different(twin.source, run)
        if found:
            return
        numbered = {gpu.keys["vendor_index"]: gpu for gpu in listed if "vendor_index" in gpu.keys}
        for gpu in free:
            namesake = numbered.get(gpu.keys.get("vendor_index"))
            # A matrix may leave GPUs out, but not a management tool's own.
            must_meet = gpu.name and (run.listing is Listing.ALL or run.tool == gpu.source.tool)
            addressed = all("bus_address" in one.keys for one in (gpu, *listed))
            if addressed and (namesake or must_meet) and not any(one.is_lost for one in listed):
                raise LinkprobeError(
                    f"{gpu.source.title} has a GPU at {gpu.keys['bus_address']}, and {run.title} has none. "
                    + ONE_MACHINE
                )
            if namesake and all("uuid" in one.keys for one in (gpu, namesake)):
                raise _different(gpu.source, run)

    @staticmethod
    def _check_count(run: ToolRun, gpus: int) -> None:
        if gpus > MAX_GPUS:
            raise LinkprobeError(
                f"{run.title} brings the import to {gpus} GPUs, and the limit is {MAX_GPUS}. {ONE_MACHINE}"
            )

    def named(self) -> dict[str, Columns]:
        """A GPU that no matrix numbers keeps its management tool's number, if it has one and that is free."""
        taken = {gpu.name for gpu in self.gpus}
        for gpu in self.gpus:
            number = gpu.keys.get("vendor_index", gpu.number)
            if not gpu.name and number is not None and gpu_id(number) not in taken:
                gpu.name = gpu_id(number)
                taken.add(gpu.name)
        spare = (name for name in map(gpu_id, count()) if name not in taken)
        unnamed = [gpu for gpu in self.gpus if not gpu.name]
        for gpu in _in_bus_order(unnamed):
            gpu.name = next(spare)
        if unnamed:
            self.notes.append(
                f"linkprobe has numbered {counted(len(unnamed), 'GPU')} of {unnamed[0].source.title} itself, "
                "so go by the bus address."
            )
        for gpu in self.gpus:
            for run, alias in gpu.aliases:
                run.names[alias] = str(gpu.name)
        columns = {str(gpu.name): gpu.columns for gpu in self.gpus}
        return {name: columns[name] for name in sorted(columns, key=endpoint_number)}


def _different(one: ToolRun, other: ToolRun) -> LinkprobeError:
    return LinkprobeError(f"{one.title} and {other.title} list GPUs with different UUIDs. {ONE_MACHINE}")


def _as_numbered(ranks: list[_Gpu], others: list[_Gpu]) -> list[tuple[_Gpu, _Gpu]]:
    """A collective may have run on any of the GPUs. Only its numbers hint at which."""
    if len(ranks) == len(others) and all(gpu.number is None for gpu in others):
        by_bus = all("bus" in gpu.keys for gpu in ranks) and all("vendor_index" in gpu.keys for gpu in others)
        ordered = sorted(
            ranks,
            key=lambda gpu: (
                bus_order(gpu.keys.get("bus_address", gpu.keys["bus"]) if by_bus else None),
                gpu.number,
            ),
        )
        return list(zip(ordered, _in_bus_order(others), strict=True))
    numbered = {
        place if gpu.number is None else gpu.number: gpu for place, gpu in enumerate(_in_bus_order(others))
    }
    return [(gpu, numbered[gpu.number]) for gpu in ranks if gpu.number in numbered]


def _by_number(numbered: list[_Gpu], others: list[_Gpu]) -> list[tuple[_Gpu, _Gpu]]:
    ranked = dict(enumerate(_in_bus_order(others)))
    return [(gpu, ranked[number]) for gpu in numbered if (number := gpu.keys.get("vendor_index")) in ranked]
