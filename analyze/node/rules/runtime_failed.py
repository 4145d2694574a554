"""GPUs that are present and cannot be used."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from linkprobe.analyze.blame.advice import FABRIC_NOT_READY, Advice
from linkprobe.analyze.blame.rule import Effect, Hit, Rule, Stage
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.hardware import Query
from linkprobe.analyze.model.parts import WHOLE_MACHINE, Part, PartKind
from linkprobe.analyze.model.wording import listed, quoted
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.hits import Gap, Observation
from linkprobe.analyze.node.rules.lost import answering, why_lost
from linkprobe.schemas.state import Recovery
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import DeviceStatus, Fact

# CUDA's error 802, which a machine with NVSwitches gives until its fabric manager has run.
_SYSTEM_NOT_READY = re.compile(r"system.?not.?(ready|yet)", re.IGNORECASE)
_MISMATCH = re.compile("version mismatch", re.IGNORECASE)
_NOT_LOADED = re.compile("communicate with|libnvidia-ml|driver not loaded", re.IGNORECASE)
# The recoveries that one GPU's fault makes the driver ask of the others too.
_OF_THE_NODE = re.compile("reboot|p2p|imex", re.IGNORECASE)
# The faults that can lie behind a recovery. A logged one joins the recovery to itself.
_BEHIND_A_RECOVERY = (Stage.NO_GPU, Stage.BAD_MEMORY, Stage.DEGRADED)
_NO_REASON_TO_RECOVER = (PartKind.HOST_LINK, PartKind.SWITCH, PartKind.NETWORK_CARD)

RUNTIME_FAILED = Advice(
    (
        "the driver was upgraded and the node not restarted",
        "the driver is older than the runtime needs",
        "a GPU is in a failed state",
    ),
    Query.KERNEL_LOG,
)
NOT_LOADED = Advice(
    (
        "the driver is not installed, or was not built for this kernel",
        "Secure Boot refused its module",
        "nouveau or vfio-pci has the GPUs",
    ),
    Query.KERNEL_LOG,
)
NO_DRIVER = Advice(
    (
        "the GPU fell off the bus, or failed to start",
        "a loose power cable or card",
        "the BIOS gave it no address space (Above 4G Decoding is off)",
    ),
    Query.KERNEL_LOG,
)
LOST = Advice(
    ("the GPU fell off the bus, or its firmware stopped", "a loose power cable or card", "it overheated"),
    Query.KERNEL_LOG,
)
AWAITS_RECOVERY = Advice(("an earlier fault, which the kernel's log should name",), Query.KERNEL_LOG)


def check(evidence: Evidence) -> Iterator[Observation]:
    if evidence.imported and not evidence.capture.run.runtime_error:
        yield Gap("an import does not say whether the runtime starts")
    elif evidence.passive:
        yield Gap("the runtime was not started", partial=True)
    yield from _not_in_the_driver(evidence)
    yield from _lost(evidence)
    yield from _recoveries(evidence)


def _not_in_the_driver(evidence: Evidence) -> Iterator[Hit]:
    # GPUs that the driver lacks for one reason are one fault.
    lacking: dict[str, list[str]] = defaultdict(list)
    for device in evidence.devices.values():
        if device.status is DeviceStatus.NO_DRIVER:
            lacking[device.status_detail or ""].append(device.id)
    error = evidence.capture.run.runtime_error
    says = f"the runtime says: {quoted(error)}." if error else ""
    for detail, gpus in lacking.items():
        everyone = len(gpus) == len(evidence.devices) > 1 or _MISMATCH.search(detail)
        text = f"The PCI bus has {counted(len(gpus), 'GPU')} that the driver lacks, or cannot open"
        text += f": {quoted(detail)}." if detail else "."
        text += f" And {says}" if error else ""
        if everyone:
            yield _hit("the driver has none of the GPUs", text, WHOLE_MACHINE, RUNTIME_FAILED)
        else:
            part = Part(PartKind.GPU, tuple(gpus))
            yield _hit("on the PCI bus, but not in the driver", text, part, NO_DRIVER)

    if error and not lacking:
        remedies = {_SYSTEM_NOT_READY: FABRIC_NOT_READY, _NOT_LOADED: NOT_LOADED}
        remedy = next((advice for sign, advice in remedies.items() if sign.search(error)), RUNTIME_FAILED)
        yield _hit("the GPU runtime will not start", f"GPUs are present, and {says}", WHOLE_MACHINE, remedy)


def _lost(evidence: Evidence) -> Iterator[Hit]:
    for gpu in evidence.gpus:
        if cause := why_lost(evidence, gpu.id):
            text = f"The driver lists it, and can no longer reach it: {quoted(cause)}."
            hit = _hit("the GPU is lost", text, Part(PartKind.GPU, (gpu.id,)), LOST)
            yield replace(hit, explains=~Effect.NOTHING)


def _recoveries(evidence: Evidence) -> Iterator[Hit]:
    asked: dict[str, list[str]] = defaultdict(list)
    for gpu in answering(evidence):
        for action in set(evidence.texts(gpu.id, Fact.RECOVERY_ACTION)) - {Recovery.NONE}:
            asked[action].append(gpu.id)
    for action, gpus in sorted(asked.items()):
        yield replace(_recovery(action, gpus), given=partial(_beside_faults, action, gpus))


def _beside_faults(action: str, gpus: list[str], others: Sequence[Hit]) -> Iterator[Hit]:
    """What the driver asks for is a note on the fault behind it, if the state shows one, and else fails."""
    faults = [
        hit.part
        for hit in others
        if hit.fails and hit.stage in _BEHIND_A_RECOVERY and not hit.joins
        if hit.part and hit.part.kind not in _NO_REASON_TO_RECOVER
    ]
    by_fault: dict[Part | None, list[str]] = defaultdict(list)
    elsewhere = faults[0] if faults and _OF_THE_NODE.search(action) else None
    for name in gpus:
        by_fault[next((part for part in faults if name in part.gpus), elsewhere)].append(name)
    return (_recovery(action, names, part) for part, names in by_fault.items())


def _recovery(action: str, gpus: list[str], fault: Part | None = None) -> Hit:
    return Hit(
        rule=RULE,
        severity=Severity.NOTE if fault else Severity.WARNING,
        brief=f"awaits recovery ({quoted(action)})",
        detail=f"The driver's recovery action for {listed(gpus)} is: {quoted(action)}.",
        part=fault or Part(PartKind.GPU, tuple(gpus)),
        advice=AWAITS_RECOVERY,
    )


def _hit(brief: str, text: str, part: Part, remedy: Advice) -> Hit:
    return Hit(rule=RULE, severity=Severity.CRITICAL, brief=brief, detail=text, part=part, advice=remedy)


RULE = Rule(
    "runtime-failed",
    fires=(
        "GPUs are present and the runtime will not start, or the driver lacks a GPU that is on the PCI bus, "
        "has lost one, or asks for a reset or a reboot."
    ),
    blind_spot="A GPU that has left the PCI bus too. A policy's GPU count catches that.",
    stage=Stage.NO_GPU,
    explains=~Effect.BREAKAGE,
    advice=RUNTIME_FAILED,
)
