"""The settings of `link-degraded`: ACS and the IOMMU, where peer traffic over PCIe has to pass them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from linkprobe.analyze.blame.advice import Advice
from linkprobe.analyze.blame.rule import Effect, Hit, Rule, Stage
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.hardware import is_geforce
from linkprobe.analyze.model.parts import WHOLE_MACHINE, Medium
from linkprobe.analyze.model.platforms import platform_of
from linkprobe.analyze.model.wording import listed, quoted
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.pcie_state import uses_pcie
from linkprobe.schemas.ports import ACTIVE
from linkprobe.schemas.tables import Device, Port
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import Fact

_OVER_PCIE = (Medium.PCIE, Medium.UNKNOWN)
# A root port, and the upstream port of a switch.
_BRIDGES_TO_A_SWITCH = 2

_Ends = tuple[Device, Device | Port]


def check_detours(rule: Rule, evidence: Evidence) -> Iterator[Hit]:
    gpus = [gpu for gpu in evidence.gpus if uses_pcie(gpu)]
    cards: list[Device | Port] = [*gpus, *evidence.capture.ports]
    bridges = {bridge for card in cards for bridge in card.pcie_bridges}
    redirecting = {bridge for bridge in bridges if "redirect" in evidence.texts(bridge, Fact.ACS)}
    translated = {gpu.id for gpu in gpus if "translating" in evidence.texts(gpu.id, Fact.IOMMU)}
    if evidence.is_guest or not (redirecting or translated):  # a guest is kept apart by both
        return
    pairs = list(_peers(evidence, gpus))
    redirected = [ends for ends in pairs if redirecting & _within_a_switch(ends)]
    mapped = [ends for ends in pairs if translated & {end.id for end in ends}]
    if not (redirected or mapped):
        return
    sentences, causes = [], []
    if redirected:
        ports = sorted({quoted(port) for ends in redirected for port in redirecting & _within_a_switch(ends)})
        sentences.append(
            f"ACS on {listed(ports, most=3)} sends the traffic of {_named(redirected)} up to the CPU, "
            "though a PCIe switch joins them."
        )
        causes.append("the BIOS or the kernel turns ACS on along with the IOMMU")
    if mapped:
        sentences.append(f"The IOMMU translates the traffic of {_named(mapped)}.")
        causes.append("iommu=pt is not on the kernel's command line")
    note = Hit(
        rule=rule,
        severity=Severity.NOTE,
        brief="ACS redirects peer traffic" if redirected else "the IOMMU translates peer traffic",
        detail=" ".join([*sentences, "That can slow or stall it, and only virtual machines need it."]),
        part=WHOLE_MACHINE,
        advice=Advice(tuple(causes), "sudo lspci -vvv"),
    )
    yield replace(note, given=lambda others: [] if any(map(_shows_in_copies, others)) else [note])


def _peers(evidence: Evidence, gpus: list[Device]) -> Iterator[_Ends]:
    """GPU pairs that copy over PCIe, and GPUs with the working network cards on their switch."""
    for one, other in combinations(gpus, 2):
        connection, platform = evidence.connections.get((one.id, other.id)), platform_of(one)
        medium = connection.medium if connection else Medium.UNKNOWN
        # Without a topology: modules have direct links, and GeForce cards no peer access.
        unlikely = (platform and platform.gpus) or is_geforce(one) or is_geforce(other)
        if medium is Medium.PCIE or (medium is Medium.UNKNOWN and not unlikely):
            yield one, other
    for port in evidence.capture.ports:
        for gpu in gpus if port.state in (None, ACTIVE) else ():
            if gpu.id in port.nearest_gpus and not is_geforce(gpu) and _within_a_switch((gpu, port)):
                yield gpu, port


def _within_a_switch(ends: _Ends) -> set[str]:
    """The bridges between two devices below one switch. Other traffic goes up to the CPU in any case."""
    one, other = (set(end.pcie_bridges) for end in ends)
    return one ^ other if len(one & other) >= _BRIDGES_TO_A_SWITCH else set()


def _shows_in_copies(hit: Hit) -> bool:
    """The findings on slow, wrong or failed peer copies give these settings themselves."""
    slowed = hit.stage is Stage.SLOW and hit.rule.advice is not None and Fact.ACS in hit.rule.advice.settings
    return bool(hit.pair) and hit.medium in _OVER_PCIE and (slowed or hit.effect is Effect.BREAKAGE)


def _named(pairs: list[_Ends]) -> str:
    first = " and ".join(quoted(end.id) for end in pairs[0])
    return first if len(pairs) == 1 else f"{counted(len(pairs), 'pair')} (such as {first})"
