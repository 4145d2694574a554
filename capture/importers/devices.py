"""Builds the devices and the links of an import from several runs, which may number the GPUs differently."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import Any

from linkprobe.capture.importers.placing import ONE_MACHINE, place
from linkprobe.capture.importers.tool_run import NEAREST_HOST, ToolRun
from linkprobe.capture.topology.classify import classify
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.read import MAX_GPUS
from linkprobe.schemas.tables import Device, Link
from linkprobe.schemas.text import counted
from linkprobe.schemas.units import bus_order
from linkprobe.schemas.vocabulary import (
    DeviceStatus,
    LinkType,
    endpoint_number,
    endpoint_order,
    host_id,
    is_gpu,
)

Pair = tuple[str, str]

USE_COMPARE = "If they are from different times or machines, use `linkprobe compare`."


class Devices:
    """Where outputs disagree, the most trusted one is kept, and `notes` says so."""

    def __init__(self, runs: Sequence[ToolRun]) -> None:
        # The most trusted first.
        self.runs = sorted(
            (run for run in runs if not run.listing),
            key=lambda r: (not r.values, not r.rosters, not _addresses(r, _gpus(r))),
        )
        self._state_runs = [run for run in runs if run.listing]
        gpus, addresses, self.notes = _match_gpus(self.runs) if self.runs else ([], {}, [])
        # The host links that have figures; True where the tool itself chose the nearest node.
        self._host_links: dict[Pair, bool] = {}
        facts: dict[str, dict[str, Any]] = {gpu: {} for gpu in gpus}
        for run in reversed(self.runs):
            for gpu, columns in run.gpus.items():
                facts[run.names[gpu]].update(columns)
        for gpu, columns in facts.items():
            columns.pop("bus_address", None)
            if gpu in addresses:
                columns["bus_address"] = addresses[gpu]
        with_domains = any(run.prints_pci_domain and _addresses(run, _gpus(run)) for run in self.runs)
        facts, notes = place(self._state_runs, facts, self.runs[0] if self.runs else None, with_domains)
        self.notes += notes
        self.records = tuple(Device(id=gpu, **columns) for gpu, columns in facts.items())
        self._gpus = [d.id for d in self.records if d.id in gpus or d.status is DeviceStatus.INCLUDED]
        self._nodes = {device.id: device.numa_node for device in self.records}

    def endpoints(self, run: ToolRun, src: str, dst: str) -> Pair:
        """The capture's endpoints for a run's."""
        src, dst = run.names.get(src, src), run.names.get(dst, dst)
        if is_gpu(src) == is_gpu(dst):
            return src, dst
        gpu, host = (src, dst) if is_gpu(src) else (dst, src)
        nearest = host == NEAREST_HOST
        if nearest:
            host = host_id(self._nodes[gpu] or 0)
            if self._nodes[gpu] is None:
                self.notes.append(
                    "nvbandwidth uses each GPU's nearest NUMA node and does not say which that is: "
                    "host0 is assumed to stand for it."
                )
        self._host_links[gpu, host] = self._host_links.get((gpu, host), False) or nearest
        return (gpu, host) if gpu == src else (host, gpu)

    def links(self) -> tuple[Link, ...]:
        """Call it after `endpoints`, which finds the host links."""
        facts: dict[Pair, dict[str, Any]] = {(a, b): {} for a, b in permutations(self._gpus, 2)}
        for (src, dst), columns in facts.items():
            if self._nodes[src] is not None and self._nodes[dst] is not None:
                columns["same_numa"] = self._nodes[src] == self._nodes[dst]
        for (src, dst, column), value in self._link_facts().items():
            facts[src, dst][column] = value
        for run in self._state_runs:
            for src, dst, column, value in run.link_facts:
                facts.get((run.names.get(src, ""), run.names.get(dst, "")), {}).setdefault(column, value)
        self._assume_pcie(facts)
        for columns in facts.values():
            if columns.get("peer_access"):
                columns.pop("peer_status", None)
        facts.update(self._host_facts())
        return classify((Link(src=src, dst=dst, **facts[src, dst]) for src, dst in facts), self.records)

    def _link_facts(self) -> dict[tuple[str, str, str], Any]:
        kept: dict[tuple[str, str, str], tuple[Any, ToolRun]] = {}
        disputed: set[str] = set()
        for run in self.runs:
            for src, dst, column, value in run.link_facts:
                key = (run.names[src], run.names[dst], column)
                first_value, first = kept.setdefault(key, (value, run))
                if value != first_value and column not in disputed:
                    disputed.add(column)
                    self.notes.append(
                        f"The outputs disagree on the {column} of {key[0]} to {key[1]}: "
                        f"{first.document.name} says {first_value}, which is kept, and "
                        f"{run.document.name} says {value}. {USE_COMPARE}"
                    )
        return {key: value for key, (value, _) in kept.items()}

    def _assume_pcie(self, facts: dict[Pair, dict[str, Any]]) -> None:
        for run in self.runs:
            pairs = (facts[run.names[src], run.names[dst]] for src, dst in run.through_host)
            untyped = [columns for columns in pairs if "link_type" not in columns]
            for columns in untyped:
                columns["link_type"] = LinkType.PCIE
            if untyped:
                self.notes.append(
                    f"{run.tool} printed no link types. Two GPUs of the same model are assumed to be joined "
                    "by PCIe if the distance between them equals that of a route through the host."
                )

    def _host_facts(self) -> Iterable[tuple[Pair, dict[str, Any]]]:
        only_one_node = len({host for _, host in self._host_links}) == 1
        for gpu, host in sorted(self._host_links, key=lambda pair: [endpoint_order(end) for end in pair]):
            node = self._nodes[gpu]
            same_numa: bool | None = None
            if self._host_links[gpu, host] or (node is None and only_one_node):
                same_numa = True
            elif node is not None:
                same_numa = node == endpoint_number(host)
            yield (gpu, host), {"same_numa": same_numa}
            yield (host, gpu), {"same_numa": same_numa}


def _match_gpus(runs: Sequence[ToolRun]) -> tuple[list[str], dict[str, str], list[str]]:
    """Sets each run's `names`, and gives the capture's GPUs, their bus addresses, and notes.

    The numbers are those of the tool that measured, so that they agree with the matrix the user has.
    """
    first = runs[0]
    gpus = (
        _gpus(first)
        if first.rosters
        else sorted({gpu for r in runs for gpu in _gpus(r)}, key=endpoint_number)
    )
    if not gpus:
        raise LinkprobeError(f"{first.title} lists no GPU. Give the output of a run that had one.")
    if len(gpus) > MAX_GPUS:
        raise LinkprobeError(
            f"{first.title} lists {len(gpus)} GPUs, and the limit is {MAX_GPUS}. Run the tool on fewer GPUs."
        )
    addresses: dict[str, str] = {}
    addressed_by = first
    notes = []
    for run in runs:
        own = _gpus(run)
        if not run.rosters and set(own) <= set(gpus):
            own = gpus
        elif len(own) != len(gpus):
            raise _count_error(first.title, len(gpus), run.title, len(own))
        own_addresses = _addresses(run, own)
        if addresses and own_addresses:
            names = _by_address(addressed_by, addresses, run, own_addresses)
            noted = any(old != new for old, new in names.items())
            note = f"The GPUs of {run.title} are renumbered by bus address, as in {first.title}."
        elif addresses and run.numbers_in_bus_order:
            names = dict(zip(own, sorted(addresses, key=lambda gpu: bus_order(addresses[gpu])), strict=True))
            noted = True
            note = (
                f"{run.title} prints no bus addresses, so its GPU order is assumed to be that of "
                f"the addresses in {addressed_by.title}."
            )
        else:
            names = dict(zip(own, gpus, strict=True))
            noted = _may_differ(first, run)
            note = (
                f"The GPU order of {run.title} is assumed to be that of {first.title}, since they "
                "do not both print bus addresses."
            )
        if noted and len(gpus) > 1:
            notes.append(note)
        if own_addresses and (not addresses or run.prints_pci_domain > addressed_by.prints_pci_domain):
            addresses = {names[gpu]: address for gpu, address in own_addresses.items()}
            addressed_by = run
        run.names = names
    return gpus, addresses, notes


def _count_error(one: str, one_count: int, other: str, other_count: int) -> LinkprobeError:
    if one_count == other_count:
        return LinkprobeError(f"{one} and {other} list different GPUs. {ONE_MACHINE}")
    return LinkprobeError(
        f"The GPU counts disagree: {one} has {counted(one_count, 'GPU')} and {other} has {other_count}. "
        + ONE_MACHINE
    )


def _gpus(run: ToolRun) -> list[str]:
    """A matrix lists every GPU. Other lines may have been cut away, so they only show that a GPU exists."""
    mentioned = set(run.gpus)
    mentioned.update(end for fact in run.link_facts for end in fact[:2] if is_gpu(end))
    mentioned.update(end for check in run.checks for end in (check.src, check.dst) if is_gpu(end))
    if not run.rosters:
        return sorted(mentioned, key=endpoint_number)
    (roster, line), *others = run.rosters.items()
    matrix = f"the matrix at {run.place(line)}"
    if others:
        raise _count_error(matrix, len(roster), f"that at {run.place(others[0][1])}", len(others[0][0]))
    if not mentioned <= roster:
        raise _count_error(matrix, len(roster), "the list of devices there", len(mentioned | roster))
    return sorted(roster, key=endpoint_number)


def _addresses(run: ToolRun, gpus: list[str]) -> dict[str, str]:
    """Empty unless each GPU has an address of its own. Without their domain, several may share one."""
    found = {gpu: run.gpus.get(gpu, {}).get("bus_address") for gpu in gpus}
    return {gpu: str(found[gpu]) for gpu in gpus} if len(set(found.values()) - {None}) == len(gpus) else {}


def _by_address(
    known: ToolRun, addresses: dict[str, str], run: ToolRun, own_addresses: dict[str, str]
) -> dict[str, str]:
    def key(address: str) -> str:
        return address if known.prints_pci_domain and run.prints_pci_domain else address.partition(":")[2]

    gpu_at = {key(address): gpu for gpu, address in addresses.items()}
    names = {}
    for gpu, address in own_addresses.items():
        if key(address) not in gpu_at:
            raise LinkprobeError(
                f"{run.title} has a GPU at {address}, and {known.title} has none. {ONE_MACHINE}"
            )
        names[gpu] = gpu_at.pop(key(address))
    return names


def _may_differ(first: ToolRun, run: ToolRun) -> bool:
    """A management tool always numbers alike; a benchmark's numbers follow its environment."""
    return run.tool != first.tool or (bool(run.values) and run.document is not first.document)
