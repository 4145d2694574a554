"""Differences from the machine that the policy declares."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import permutations

from linkprobe.analyze.blame.advice import Advice
from linkprobe.analyze.blame.rule import Hit, Rule, Stage
from linkprobe.analyze.model.alert import Severity
from linkprobe.analyze.model.coverage import Yardstick
from linkprobe.analyze.model.hardware import Query
from linkprobe.analyze.model.machine import Connection
from linkprobe.analyze.model.parts import WHOLE_MACHINE, Medium, gpus_in, pairs_of, unit_of
from linkprobe.analyze.model.wording import direction, quoted, rate_span, rate_text
from linkprobe.analyze.node.collectives import floor_curves
from linkprobe.analyze.node.evidence import Evidence
from linkprobe.analyze.node.rules.expected_settings import UNEXPECTED_GPUS, check_settings
from linkprobe.analyze.node.rules.groups import RUN_COLLECTIVES, bus_reading, library
from linkprobe.analyze.node.rules.hits import Demand, Gap, Held, Observation, behind, graded, tally
from linkprobe.analyze.policy.file import ExpectedLinks
from linkprobe.analyze.policy.margins import Tolerance
from linkprobe.analyze.stats.shortfall import clean_rate, shortfall
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import HOST_CLASSES, Collective, Fact, LinkClass

# A floor is the site's own margin, so nothing is added to it.
_NO_MARGIN = Tolerance(0.0, 0.0)
_FLAGS: dict[bool | None, str] = {True: "true", False: "false"}

UNEXPECTED_LINKS = Advice(
    ("a link is down or degraded", "the policy is for another kind of machine"), Query.TOPOLOGY
)
BELOW_FLOOR = Advice(
    (
        "a variable turns off NVLink SHARP, or limits the library in another way",
        "a link is down or slow",
        "the floor is for a larger size, or another kind of machine",
    ),
    RUN_COLLECTIVES,
    (Fact.NCCL_VARIABLE,),
)


def check(evidence: Evidence) -> Iterator[Observation]:
    demands = list(_demands(evidence))
    if not demands:
        yield Gap("no policy declares what the machine should be", applies=False)
    unlisted = not (evidence.devices or evidence.capture.run.topology_source)
    for demand in demands:
        if unlisted:
            demand = Demand(
                demand.key, demand.required, None, [Gap("the machine's GPUs could not be listed")]
            )
        yield demand
        yield from demand.reports


def _demands(evidence: Evidence) -> Iterator[Demand]:
    expected, count = evidence.policy.expected, len(evidence.cards)
    if evidence.policy.sections:
        yield _no_section(evidence)
    if expected.gpus and count < expected.gpus and _may_lack_gpus(evidence):
        yield Demand("gpus", str(expected.gpus), None, [Gap("the files may not list every GPU")])
    elif expected.gpus is not None:
        yield Demand("gpus", str(expected.gpus), str(count), list(_check_count(count, expected.gpus)))
    yield from check_settings(RULE, evidence)
    for link_class, wanted in expected.links.items():
        yield from _link_demands(evidence, link_class, wanted, count_pairs=expected.gpus in (None, count))
    for collective, floor in expected.collectives.items():
        yield _collective_demand(evidence, collective, floor.min_gb_per_s)


def _may_lack_gpus(evidence: Evidence) -> bool:
    """True of a paste that was cut short, and of the log of a job, which names only its own."""
    capture = evidence.capture
    only_ranks = bool(capture.collectives) and not (len(capture.samples) or capture.run.topology_source)
    return evidence.imported and (only_ranks or not capture.run.complete)


def _no_section(evidence: Evidence) -> Demand:
    required = f"one of {', '.join(map(quoted, evidence.policy.sections))}"
    models = tally(gpu.model and quoted(gpu.model) for gpu in evidence.devices.values())
    if not evidence.devices:
        return Demand(
            "model", required, "no GPU", [_differs("no GPU", "The policy expects some.", UNEXPECTED_GPUS)]
        )
    return Demand(
        "model", required, models, [Gap(f"it has no section for {models or 'GPUs of an unknown model'}")]
    )


def _check_count(count: int, wanted: int) -> Iterator[Hit]:
    if count != wanted:
        text = f"{counted(count, 'GPU')}, and the policy expects {wanted}"
        hit = _differs(text, f"The machine has {text}.", UNEXPECTED_GPUS)
        yield replace(hit, severity=Severity.CRITICAL) if count < wanted else hit


def _differs(brief: str, text: str, remedy: Advice) -> Hit:
    return Hit(
        rule=RULE, severity=Severity.WARNING, brief=brief, detail=text, part=WHOLE_MACHINE, advice=remedy
    )


def _is_classed(evidence: Evidence, link_class: LinkClass) -> bool:
    """Whether every link that could be of that class has a known one."""
    if link_class in HOST_CLASSES:
        hosts = [c.link.link_class for c in evidence.connections.values() if c.medium is Medium.HOST]
        return bool(hosts) and LinkClass.UNKNOWN not in hosts
    pairs = permutations((gpu.id for gpu in evidence.gpus), 2)
    return all(evidence.links[pair].link_class is not LinkClass.UNKNOWN for pair in pairs)


def _link_demands(
    evidence: Evidence, link_class: LinkClass, wanted: ExpectedLinks, *, count_pairs: bool
) -> Iterator[Demand]:
    """Where the number of GPUs is wrong, so is that of pairs, and `count_pairs` keeps that one finding."""
    connections = evidence.of_class(link_class)
    count = len(connections)
    unknown = link_class is not LinkClass.UNKNOWN and not _is_classed(evidence, link_class)
    unknown |= not count_pairs and _may_lack_gpus(evidence)
    gaps = [Gap(f"without the whole topology, it is not known which links are {link_class}")] * unknown
    # To require anything of a class is to require the class, unless the policy says that it is empty.
    lacking = wanted.pairs is None and not count and link_class is not LinkClass.ON_DEVICE
    if wanted.pairs is not None or (lacking and wanted != ExpectedLinks() and not unknown):
        expects, unmet = "some" if lacking else str(wanted.pairs), count != wanted.pairs and not unknown
        text = f"{count} {link_class} directions, and the policy expects {expects}"
        hits = [_differs(text, f"The machine has {text}.", UNEXPECTED_LINKS)] * (unmet and count_pairs)
        yield Demand(
            f"links.{link_class}.pairs", expects, None if unknown else str(count), [*gaps, *hits], unmet
        )

    def demand(key: str, required: str, measured: str | None, reports: Iterable[Hit | Gap | Held]) -> Demand:
        absent = not (count or unknown or link_class is LinkClass.ON_DEVICE or wanted.pairs == 0)
        measured = measured if measured or count or unknown else "no such links"
        return Demand(f"links.{link_class}.{key}", required, measured, [*gaps, *reports], absent)

    if least := wanted.link_count:
        counts = tally(one.link.link_count for one in connections)
        yield demand("link_count", f"at least {least}", counts, _check_link_counts(connections, least))
    if (flag := wanted.peer_access) is not None:
        flags = tally(_FLAGS.get(one.link.peer_access) for one in connections)
        yield demand("peer_access", _FLAGS[flag], flags, _check_peer_access(connections, flag))
    if floor := wanted.min_gb_per_s:
        # Where only stray rounds took a figure below the floor, it is judged without them.
        rates = [
            clean_rate(one.estimate) if one.rate < floor and not shortfall(one.estimate, floor) else one.rate
            for one in evidence.floor_figures(link_class)
        ]
        reports = _check_floor(evidence, link_class, floor)
        yield demand(
            "min_gb_per_s", f"at least {floor:g} GB/s", rate_span(rates) if rates else None, reports
        ).of_each_gpu(evidence)


def _check_link_counts(connections: Sequence[Connection], least: int) -> Iterator[Hit | Gap]:
    for connection in connections:
        if (count := connection.link.link_count) is None:
            yield Gap(f"the link count of {connection.link.link_class} pairs is not known")
        elif count < least:
            yield _on_pair(connection, f"{counted(count, 'link')}, and the policy expects {least}")


def _check_peer_access(connections: Sequence[Connection], wanted: bool) -> Iterator[Hit | Gap]:
    text = (
        "no peer access, and the policy expects it" if wanted else "peer access, and the policy expects none"
    )
    for connection in connections:
        if connection.link.peer_access is None:
            yield Gap(f"the peer-access flag of {connection.link.link_class} pairs is not known")
        elif connection.link.peer_access is not wanted:
            yield _on_pair(connection, text)


def _on_pair(connection: Connection, text: str) -> Hit:
    return Hit(
        rule=RULE,
        severity=Severity.WARNING,
        brief=text,
        detail=f"{direction(connection.pair)} has {text}.",
        pair=connection.pair,
        medium=connection.medium,
        advice=UNEXPECTED_LINKS,
    )


def _check_floor(evidence: Evidence, link_class: LinkClass, floor: float) -> Iterator[Hit | Gap | Held]:
    figures = evidence.floor_figures(link_class)
    yield Held(figures, Yardstick.POLICY)
    # Each GPU's host links are measured to one NUMA node of a class, of the several that it may have.
    floored = {unit_of(figure.connection.pair) for figure in figures}
    # As with a model or a width, nothing is required of a GPU that `--devices` left out.
    chosen = {gpu.id for gpu in evidence.gpus}
    asked = (c for c in evidence.of_class(link_class) if chosen.issuperset(gpus_in([c.pair])))
    if (link_class is LinkClass.ON_DEVICE and not figures) or any(
        unit_of(c.pair) not in floored for c in asked
    ):
        yield Gap(f"not every {link_class} link has a copy of 16 MiB or more to hold to the floor")
    for figure in figures:
        yield from behind(RULE, figure, floor, "the policy's floor of", _NO_MARGIN)


def _collective_demand(evidence: Evidence, collective: Collective, floor: float) -> Demand:
    """A floor is for one number of GPUs, which is taken to be the machine's."""
    key, required = f"collectives.{collective}.min_gb_per_s", f"at least {floor:g} GB/s"
    judged = floor_curves(evidence).get(collective)
    if not judged:
        gap = Gap(f"no {collective} of 32 MiB or more ran on all the GPUs; add --suite all")
        return Demand(key, required, None, [gap])
    curve, size = judged
    rate, hits = curve.estimates[size].rate, []
    if grade := graded(curve.estimates[size], floor, _NO_MARGIN):
        against = f"{rate / floor:.0%} of the policy's floor of {rate_text(floor)}"
        hit = Hit(
            rule=RULE,
            severity=grade[0],
            certainty=grade[1],
            brief=f"{collective} at {rate_text(rate)}, {against}",
            detail=f"{bus_reading(curve, size)}, {against}.",
            part=library(evidence),
            rate=rate,
            share=rate / floor,
            advice=BELOW_FLOOR,
            over=pairs_of(curve.gpus),
        )
        hits.append(hit)
    return Demand(key, required, rate_text(rate), hits)


RULE = Rule(
    "unexpected-topology",
    fires="The machine is not what the policy declares: its GPUs, settings, links, network ports or rates.",
    blind_spot="Anything, when there is no policy.",
    stage=Stage.SLOW,
    precedence=4,
    demanded=True,
)
