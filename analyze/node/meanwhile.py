"""What to do until a machine is mended, or where it is uneven by design: which GPUs to give a job."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from linkprobe.analyze.model.alert import Alert
from linkprobe.analyze.model.method import is_large
from linkprobe.analyze.model.parts import BETWEEN_GPUS, Pair, in_order, undirected
from linkprobe.analyze.model.wording import are_alike
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.result import GpuSet, Placement
from linkprobe.schemas.vocabulary import DeviceStatus, Vendor, is_gpu

_SET_SIZES = (2, 4)
# A capture's text reaches a line that users paste into a shell only if it has this form.
_UNIQUE_ID = re.compile(r"GPU-[0-9a-fA-F-]{8,36}")


def with_workarounds(evidence: Evidence, alerts: Sequence[Alert]) -> tuple[Alert, ...]:
    """A fault of some GPUs is avoided by leaving out those, and whichever others have faults."""
    faulty = _to_leave_out(alerts)
    sound = [gpu.id for gpu in evidence.devices.values() if gpu.id not in faulty and _is_usable(gpu.status)]
    environment = _environment(evidence, sound) if sound else None
    return tuple(
        replace(alert, workaround=environment)
        if alert.fails and not alert.workaround and faulty.intersection(alert.part.gpus)
        else alert
        for alert in alerts
    )


def placement(evidence: Evidence, alerts: Sequence[Alert]) -> Placement | None:
    """None where the pairs are alike, so that it does not matter which GPUs a job gets."""
    ways = defaultdict(list)
    for (src, dst), figure in evidence.main.items():
        if is_gpu(src) and is_gpu(dst) and src != dst and figure.is_lone_copy and is_large(figure.cell):
            ways[undirected((src, dst))].append(figure.rate)
    rates = {pair: min(own) for pair, own in ways.items()}
    if not rates or are_alike(list(rates.values())):
        return None
    blamed = {gpu for alert in alerts if alert.fails for gpu in alert.gpus}
    broken = {undirected((check.src, check.dst)) for check in evidence.bad_checks}
    sound = {pair: rate for pair, rate in rates.items() if pair not in broken and blamed.isdisjoint(pair)}
    sets = (_best_set(evidence, sound, size) for size in _SET_SIZES if size < len(evidence.gpus))
    return Placement(_peer_access(evidence), tuple(filter(None, sets)))


def _to_leave_out(alerts: Sequence[Alert]) -> set[str]:
    """The blamed GPUs, and one end of each bad link."""
    faults = [alert for alert in alerts if alert.fails]
    gpus = {gpu for alert in faults for gpu in alert.gpus}
    for alert in faults:
        if alert.part.kind in BETWEEN_GPUS and gpus.isdisjoint(alert.part.gpus):
            gpus.update([end for end in in_order(alert.part.gpus) if is_gpu(end)][-1:])
    return gpus


def _is_usable(status: DeviceStatus) -> bool:
    return status in (DeviceStatus.INCLUDED, DeviceStatus.BUSY)


def _best_set(evidence: Evidence, rates: Mapping[Pair, float], size: int) -> GpuSet | None:
    """Pairs are added from the fastest down, until some GPUs have all of theirs."""
    joined: dict[str, set[str]] = defaultdict(set)
    for one, other in sorted(rates, key=rates.__getitem__, reverse=True):
        for rest in combinations(in_order(joined[one] & joined[other]), size - 2):
            if all(second in joined[first] for first, second in combinations(rest, 2)):
                gpus = in_order((one, other, *rest))
                return GpuSet(gpus, rates[one, other], _environment(evidence, gpus))
        joined[one].add(other)
        joined[other].add(one)
    return None


def _peer_access(evidence: Evidence) -> str:
    connections = evidence.peer_connections
    broken = {(check.src, check.dst) for check in evidence.bad_checks}
    offered = [c.pair for c in connections if c.link.peer_access]
    if any(c.link.peer_access is None for c in connections):
        return "It is not known whether every pair has peer access."
    if not offered:
        return "No pair has peer access, so every copy goes through host memory."
    working = len(set(offered) - broken)
    works = "is offered" if evidence.imported else "works"
    if working == len(connections):
        return f"Peer access {works} between all the GPUs."
    failing = f", and copies went wrong in {len(offered) - working}" * (working < len(offered))
    return f"Peer access {works} in {working} of {len(connections)} directions{failing}."


def _environment(evidence: Evidence, gpus: Sequence[str]) -> str | None:
    """Runtimes number GPUs in their own orders, so ids are best. CUDA can be told to use the bus's."""
    devices, vendor = [evidence.devices[gpu] for gpu in gpus], evidence.vendor
    ids = [device.runtime_uuid or device.uuid or "" for device in devices]
    if vendor and all(map(_UNIQUE_ID.fullmatch, ids)):
        return f"{vendor.visible_devices}={','.join(ids)}"
    indexes = [device.vendor_index for device in devices]
    if evidence.capture.run.vendor is not Vendor.NVIDIA or None in indexes:
        return None
    return f"CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES={','.join(map(str, indexes))}"
