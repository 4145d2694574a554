"""A GPU's NVLinks: which are up, where they end, their rate, and their errors."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from linkprobe.capture.topology.nvidia.calls import NvmlCalls, bus_address
from linkprobe.schemas.state import Readings
from linkprobe.schemas.vocabulary import Fact

# NVML's field numbers, spelt out because older bindings lack some of the names.
_COMMON_SPEED_FIELD = 90
_LINK_COUNT_FIELD = 91
_SWITCH_LINKS_FIELD = 147
_SPEED_FIELD = 164
_STATE_FIELD = 165

# From Hopper on, the fields that take a link, Hopper's first. Those of one kind are different counts of the
# same events, so the highest stands for them all. Blackwell counts a damaged packet as a receive error, as
# effective errors and as symbol errors.
_ERROR_FIELDS = {
    Fact.LINK_CRC_ERRORS: (163, 208, 219, 221),
    Fact.LINK_REPLAYS: (161,),
    Fact.LINK_RECOVERIES: (162, 215),
}
# Up to Ampere: a field for the GPU's total, with its kind and the fields of links 0 to 11.
_OLDER_ERROR_FIELDS = {
    38: (Fact.LINK_CRC_ERRORS, (*range(32, 38), *range(96, 102))),
    45: (Fact.LINK_CRC_ERRORS, (*range(39, 45), *range(102, 108))),
    52: (Fact.LINK_REPLAYS, (*range(46, 52), *range(108, 114))),
    59: (Fact.LINK_RECOVERIES, (*range(53, 59), *range(114, 120))),
}

_MAX_LINKS = 36
# Active, or asleep to save power until traffic wakes it.
_UP_STATES = (1, 2)
_REMOTE_GPU, _REMOTE_CPU, _REMOTE_SWITCH = 0, 1, 2

# Some generations report the rate on the wire, with its line code (66/64) or error correction (17/16).
_DATA_RATES = {25.781: 25.0, 26.562: 25.0, 53.125: 50.0}


@dataclass(frozen=True)
class LinkStates:
    up: tuple[int, ...]
    down: tuple[int, ...]


@dataclass(frozen=True)
class Wiring:
    """Where the links that are up end."""

    to_gpus: Counter[str | None]  # by bus address
    to_switches: int
    to_cpu: int
    link_gb_per_s: float | None


def data_gb_per_s(reported_gb_per_s: float) -> float:
    """One link's rate as the data sheets give it, which is what the published healthy shares refer to."""
    return _DATA_RATES.get(reported_gb_per_s, reported_gb_per_s)


def read_states(nvml: NvmlCalls, handle: Any) -> LinkStates | None:
    """None for a GPU that has no NVLink, or that will not say."""
    count, *states = nvml.fields(
        handle, [_LINK_COUNT_FIELD, *((_STATE_FIELD, link) for link in range(_MAX_LINKS))]
    )
    if all(state is None for state in states):
        states = [nvml.ask("NvLinkState", handle, link) for link in range(_MAX_LINKS)]
    up = tuple(link for link, state in enumerate(states) if state in _UP_STATES)
    down = tuple(link for link, state in enumerate(states) if state is not None and link not in up)
    if count is not None:  # a driver may answer "inactive" for link numbers that this GPU does not have
        down = down[: max(count - len(up), 0)]
    return LinkStates(up, down) if up or down else None


def read_wiring(nvml: NvmlCalls, handle: Any, gpu_addresses: Collection[str]) -> Wiring | None:
    states = read_states(nvml, handle)
    if states is None:
        return None
    to_gpus: Counter[str | None] = Counter()
    to_switches = to_cpu = 0
    for link in states.up:
        kind = nvml.ask("NvLinkRemoteDeviceType", handle, link)
        if kind == _REMOTE_CPU:
            to_cpu += 1
            continue
        address = (
            None if kind == _REMOTE_SWITCH else bus_address(nvml.ask("NvLinkRemotePciInfo", handle, link))
        )
        if address in gpu_addresses or (kind == _REMOTE_GPU and address):
            to_gpus[address] += 1
        else:  # a switch that a hypervisor hides has neither a type nor an address
            to_switches += 1
    switch_links, *speeds = nvml.fields(
        handle, [_SWITCH_LINKS_FIELD, _COMMON_SPEED_FIELD, *((_SPEED_FIELD, link) for link in states.up)]
    )
    mb_per_s = min((speed for speed in speeds if speed), default=None)
    return Wiring(
        to_gpus=to_gpus,
        to_switches=to_switches or min(switch_links or 0, len(states.up)),
        to_cpu=to_cpu,
        link_gb_per_s=data_gb_per_s(mb_per_s / 1000) if mb_per_s else None,
    )


def read_errors(nvml: NvmlCalls, handle: Any, states: LinkStates) -> tuple[Readings, dict[int, Readings]]:
    """The GPU's totals, and each link's counts that are above zero.

    Links that are down count too, or one that failed would take its errors with it.
    """
    links = sorted(states.up + states.down)
    scoped = [(field, link) for fields in _ERROR_FIELDS.values() for field in fields for link in links]
    answers = nvml.known_fields(handle, [*_OLDER_ERROR_FIELDS, *scoped])
    older = [field for total, (_, own) in _OLDER_ERROR_FIELDS.items() if answers.get(total) for field in own]
    answers |= nvml.known_fields(handle, older)

    totals: Counter[Fact] = Counter()
    counts: dict[int, Counter[Fact]] = defaultdict(Counter)
    for total, (fact, own) in _OLDER_ERROR_FIELDS.items():
        if total in answers:
            totals[fact] += answers[total]
            for link, field in enumerate(own):
                counts[link][fact] += answers.get(field, 0)
    for fact, fields in _ERROR_FIELDS.items():
        if any((field, link) in answers for field in fields for link in links):
            for link in links:
                counts[link][fact] = max(counts[link][fact], *(answers.get((f, link), 0) for f in fields))
            totals[fact] = max(totals[fact], sum(counts[link][fact] for link in links))
    by_link: dict[int, Readings] = {link: {**(+own)} for link, own in sorted(counts.items()) if +own}
    return {**totals, Fact.LINK_ERRORS: totals.total() if totals else None}, by_link
