"""The counters of `link-degraded`: errors that rise during a capture, and totals that stand out."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median_low

from linkprobe.analyze.blame.advice import Advice
from linkprobe.analyze.blame.rule import Hit, Rule
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.hardware import Query
from linkprobe.analyze.model.parts import Part, PartKind
from linkprobe.analyze.model.wording import COUNTER_NAMES, listed, quoted
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.in_time import company
from linkprobe.analyze.node.rules.lost import answering
from linkprobe.analyze.node.rules.pcie_state import part_below
from linkprobe.schemas.vocabulary import Fact, Phase

# A working link counts a stray error now and then. DCGM's diagnostics allow 80 PCIe replays in a test.
_TOO_MANY_ERRORS = 80
# DCGM's limit. A damaged packet is sent again, where a recovery means that the link went down.
_CRC_ERRORS_A_SECOND = 100
# From Blackwell on, the count is of what error correction could not mend, and DCGM allows none.
_NVLINK_5 = re.compile(r"sm_\d{3}")
# Healthy H100s show totals of up to 174 PCIe replays, within a factor of two of each other.
_LARGE_TOTAL = 1000
_LARGE_TOTAL_OF_RECOVERIES = 100
STANDS_OUT = 10
_MOST_NAMED = 3
# The time for which a limit on stray errors holds.
LIMIT_SECONDS = 600

_PCIE_COUNTERS = (Fact.PCIE_REPLAYS, Fact.PCIE_ERRORS)
_LINK_KINDS = (Fact.LINK_CRC_ERRORS, Fact.LINK_REPLAYS, Fact.LINK_RECOVERIES)
_LINK_COUNTERS = (Fact.LINK_ERRORS, *_LINK_KINDS)

PCIE_ERRORS = Advice(
    ("a marginal riser, cable or slot", "a badly seated card"), "sudo dmesg -T | grep -i aer"
)
LINK_ERRORS = Advice(("a marginal link", "a badly seated module or bridge"), Query.LINK_ERRORS)


class _Counts:
    """Of a GPU or a bridge. A link whose count is zero may have no row."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._links: dict[str, dict[str, str]] = defaultdict(dict)
        for subject in sorted({row.subject for row in evidence.capture.state if "/link" in row.subject}):
            gpu, _, number = subject.partition("/link")
            self._links[gpu][quoted(number)] = subject

    def by_link(self, subject: str, fact: Fact, *phases: Phase) -> dict[str, float]:
        links = self._links.get(subject, {}).items()
        return {name: n for name, link in links if (n := self._evidence.number(link, fact, *phases))}

    def total(self, subject: str, fact: Fact, *phases: Phase) -> float | None:
        total = self._evidence.number(subject, fact, *phases)
        if total is None:
            return sum(self.by_link(subject, fact, *phases).values()) or None
        if fact is Fact.LINK_ERRORS:  # the sum stands for whatever was not counted by its kind
            total -= sum(self.total(subject, kind, *phases) or 0 for kind in _LINK_KINDS)
        return total

    def rise(self, subject: str, fact: Fact) -> float:
        before, after = (self.total(subject, fact, phase) for phase in (Phase.BEFORE, Phase.AFTER))
        return 0 if before is None or after is None else max(after - before, 0)

    def rise_by_link(self, subject: str, fact: Fact) -> dict[str, float]:
        before, after = (self.by_link(subject, fact, phase) for phase in (Phase.BEFORE, Phase.AFTER))
        return {name: rise for name, n in after.items() if (rise := n - before.get(name, 0)) > 0}


def check_counts(rule: Rule, evidence: Evidence) -> Iterator[Hit]:
    counts = _Counts(evidence)
    gpus = [gpu.id for gpu in answering(evidence)]
    bridges = sorted({bridge for gpu in gpus for bridge in evidence.devices[gpu].pcie_bridges})
    for subjects, facts, advice in (
        (gpus, _LINK_COUNTERS, LINK_ERRORS),
        (gpus, _PCIE_COUNTERS, PCIE_ERRORS),
        (bridges, _PCIE_COUNTERS, PCIE_ERRORS),
    ):
        large: dict[str, list[str]] = defaultdict(list)
        for fact in facts:
            totals = {s: total for s in subjects if (total := counts.total(s, fact)) is not None}
            for subject, total in totals.items():
                if rise := counts.rise(subject, fact):
                    where = _on_links(counts.rise_by_link(subject, fact))
                    text = f"{COUNTER_NAMES[fact]} rose by {rise:.0f}{where} during the capture"
                    when = _when(evidence, subject, fact)
                    yield Hit(
                        rule=rule,
                        severity=Severity.WARNING
                        if rise * _densest_share(evidence, subject, fact)
                        >= _too_many(evidence, subject, fact)
                        else Severity.NOTE,
                        brief=text,
                        detail=f"Its count of {text}, and is now {total:.0f}.{when}",
                        part=_part(evidence, subject, advice),
                        advice=advice,
                    )
                elif total >= (_LARGE_TOTAL_OF_RECOVERIES if fact is Fact.LINK_RECOVERIES else _LARGE_TOTAL):
                    by_link = counts.by_link(subject, fact)
                    worst = max(by_link.values(), default=0)
                    others = [n for s, n in totals.items() if s != subject]
                    # From the other GPUs' totals, or else one link from the rest of its GPU's.
                    if stands_out(total, others) or stands_out(worst, [total - worst]):
                        large[subject].append(f"{total:,.0f} {COUNTER_NAMES[fact]}{_on_links(by_link)}")
        yield from _large_totals(rule, evidence, large, advice)


def _read_as(fact: Fact) -> Fact:
    """A soak's rounds keep only the sum of the kinds of link errors."""
    return Fact.LINK_ERRORS if fact in _LINK_KINDS else fact


def _densest_share(evidence: Evidence, subject: str, fact: Fact) -> float:
    """Stray errors add up over a soak, so a limit on them holds for its worst ten minutes."""
    soak = evidence.soak
    stray = fact is not Fact.LINK_RECOVERIES
    return soak.densest_share(subject, _read_as(fact), LIMIT_SECONDS) if soak and stray else 1


def _when(evidence: Evidence, subject: str, fact: Fact) -> str:
    if not ((soak := evidence.soak) and (rose := soak.rises(subject, _read_as(fact)) > 0).any()):
        return ""
    _, sentences, warm = company(soak, rose, [subject])
    return f" They came in {soak.extent(rose)}.{sentences if warm else ''}"


def _too_many(evidence: Evidence, subject: str, fact: Fact) -> float:
    gpu = evidence.devices.get(subject)
    if fact is Fact.LINK_CRC_ERRORS and not _NVLINK_5.fullmatch((gpu and gpu.architecture) or ""):
        return _CRC_ERRORS_A_SECOND * min(max(evidence.capture.run.duration_seconds or 0, 1), LIMIT_SECONDS)
    return 1 if fact is Fact.LINK_RECOVERIES else _TOO_MANY_ERRORS


def stands_out(total: float, others: Sequence[float]) -> bool:
    return bool(others) and total >= STANDS_OUT * median_low(others)


def _large_totals(
    rule: Rule, evidence: Evidence, large: dict[str, list[str]], advice: Advice
) -> Iterator[Hit]:
    """Blame joins these notes and quotes one, so each names the others, which may be its far ends."""
    names = {s: s if s in evidence.devices else f"bridge {quoted(s)}" for s in large}
    for subject, texts in large.items():
        sentences = [
            f"{'It' if subject in evidence.devices else f'Bridge {quoted(subject)}'} has counted "
            f"{listed(texts)} since its last reset, far more than is usual on this machine."
        ]
        if others := [f"{names[s]} ({listed(large[s])})" for s in large if s != subject]:
            sentences.append(f"Also high: {listed(others, most=_MOST_NAMED)}.")
        yield Hit(
            rule=rule,
            severity=Severity.NOTE,
            brief="a high count of errors" if others else listed(texts),
            detail=" ".join([*sentences, "A total does not say whether the errors still come."]),
            part=_part(evidence, subject, advice),
            advice=advice,
        )


def _on_links(by_link: dict[str, float]) -> str:
    """Names the links that have a real share of the errors, the worst first."""
    worst = max(by_link.values(), default=0)
    named = [n for n in sorted(by_link, key=lambda n: -by_link[n]) if by_link[n] * STANDS_OUT >= worst]
    return f" on link{'s' * (len(named) > 1)} {listed(named, most=_MOST_NAMED)}" if named else ""


def _part(evidence: Evidence, subject: str, advice: Advice) -> Part:
    if subject not in evidence.devices:
        return part_below(evidence, subject)
    return Part(PartKind.FABRIC_PORT if advice is LINK_ERRORS else PartKind.HOST_LINK, (subject,))
