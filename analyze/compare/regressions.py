"""The rule `regression`: turns slower tests and links into hits, and blame's findings into alerts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import median_high

from linkprobe.analyze.blame.advice import (
    SLOW_MACHINE,
    SLOW_MEMORY,
    SLOW_PCIE_PAIR,
    SLOW_SOCKET,
    SLOW_STAGING,
    Advice,
    advice_on_import,
)
from linkprobe.analyze.blame.explain import blame
from linkprobe.analyze.blame.finding import MOST, Finding
from linkprobe.analyze.blame.message import with_causes, word
from linkprobe.analyze.blame.rule import Hit, Rule, Stage
from linkprobe.analyze.compare.properties import ANY_PATH
from linkprobe.analyze.compare.result import CellRatio, Difference, Row
from linkprobe.analyze.model.alert import Alert, Severity
from linkprobe.analyze.model.hardware import BEYOND_PCIE_GB_PER_S
from linkprobe.analyze.model.machine import CLASS_MEDIA, Machine
from linkprobe.analyze.model.method import (
    LINK_KINDS,
    Kind,
    Measure,
    Test,
    is_bulk,
    plainness,
    reading_order,
    to_test,
)
from linkprobe.analyze.model.parts import Medium, Part, PartKind, gpus_in, pairs_in_order, pairs_of
from linkprobe.analyze.model.wording import (
    ENGINE_NAMES,
    KIND_NAMES,
    direction,
    format_figure,
    links_name,
    measure_name,
    method_name,
    ratio_text,
    sized_method_name,
    slower_by,
)
from linkprobe.analyze.node.rules.collective_slow import LINKS_UNMEASURED, SOFTWARE
from linkprobe.analyze.node.rules.fast_path_unused import FAST_PATH_UNUSED
from linkprobe.analyze.policy.file import Margins
from linkprobe.analyze.stats.shortfall import Change, Ratio, Shortfall
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.tables import Run
from linkprobe.schemas.text import counted
from linkprobe.schemas.vocabulary import LinkClass, Origin, Route, Vendor, endpoint_number

REGRESSION = Rule(
    "regression",
    fires=(
        "A link or a class of links is slower than before, or a GPU, a link, peer access or a working copy "
        "has been lost."
    ),
    blind_spot="A fault that both sides have.",
    stage=Stage.SLOW,
    typical=True,
)
# A link that has lost far more than the other slower ones has a fault of its own, so it is placed first.
_COLLAPSE = replace(REGRESSION, stage=Stage.DETOUR)
# The less steady tests place a fault only if large lone copies do not.
_SIDE_EFFECT = replace(REGRESSION, stage=Stage.SIDE_EFFECT)

# Our own captures record the driver and firmware, so those are named only if they did change.
SLOW_CLASS = replace(
    SLOW_MACHINE,
    causes=(*SLOW_MACHINE.causes[1:], "a load that the driver does not list, as on a shared host"),
)
_SHIFT = replace(REGRESSION, advice=SLOW_CLASS)
# A staged copy reaches about a third of the rate of the slowest NVLink bridge.
_STAGED_SHARE = 0.4
# Both directions of a host link are one part, which this kind stands for.
_HOST_LINKS = Kind.HOST_TO_GPU
_NOT_OF_PAIRS = (Medium.HOST, Medium.MEMORY, Medium.COLLECTIVE)


@dataclass(frozen=True)
class Shift:
    """The tests of one kind of path that are slower on its links as a whole."""

    kind: Kind
    # The most telling first.
    rows: tuple[Row, ...]

    @property
    def lead(self) -> Row:
        return (self.own_rows or self.rows)[0]

    @property
    def own_rows(self) -> list[Row]:
        """Without the staged copies that are slower only because the host links are."""
        return [row for row in self.rows if _kind(row.measure) is self.kind]

    @property
    def subject(self) -> str:
        """Such as "GPU to host, DMA and kernel"."""
        if self.kind is Kind.COLLECTIVE:
            return self.lead.measure.label
        bulk = [row.measure for row in self.own_rows if is_bulk(row.measure)]
        links = dict.fromkeys(_links_of(measure) for measure in reading_order(bulk or [self.lead.measure]))
        if len(links) > 1 and self.kind is Kind.PEER:
            links = {KIND_NAMES[Kind.PEER]: None}
        engines = dict.fromkeys(ENGINE_NAMES[measure.test.engine] for measure in bulk)
        return f"{' and '.join(links)}, {' and '.join(engines) or sized_method_name(self.lead.measure.test)}"

    def hit(self, extent: str, severity: Severity = Severity.WARNING, rule: Rule = _SHIFT) -> Hit:
        """A whole class that is slower points at the machine or its software, so no GPU is blamed."""
        measure, ratio = self.lead.measure, self.lead.ratio
        cells = (one.cell for row in self.own_rows for one in row.cells)
        others = (row.measure.test for row in self.rows if row is not self.lead)
        hit = Hit(
            rule=rule,
            severity=severity,
            brief=f"{slower_by(ratio.ratio)} {extent}".rstrip(),
            detail=" ".join([f"{measure_name(measure)}: {_evidence(measure, ratio)}.", *_also(others)]),
            part=Part(PartKind.MACHINE, name=self.subject),
            medium=_medium(measure),
            share=ratio.ratio,
            advice=_advice_on_class(measure, ratio),
            spread=pairs_in_order((cell.src, cell.dst) for cell in cells),
        )
        if self.kind is Kind.COLLECTIVE:
            return replace(hit, spread=None, over=pairs_of(measure.gpus), rate=ratio.after)
        return hit


@dataclass(frozen=True)
class Regression:
    """An alert, and those differences between the two sides that could be its cause."""

    alert: Alert
    suspects: tuple[Difference, ...]
    # Whether its figures are rates between two GPUs.
    of_pairs: bool = False

    def advised(self, cleared: Callable[[Difference], bool] = lambda difference: False) -> Alert:
        """A change to the whole machine is a likely cause only of what shows across the machine."""
        suspects = sorted((one for one in self.suspects if not cleared(one)), key=lambda one: not one.gpus)
        if models := next((one for one in suspects if one.by_design), None):
            return self._between(models)
        causes = [f"the change in {difference}" for difference in suspects]
        likely = sum(bool(one.gpus or not self.alert.part.gpus) for one in suspects)
        return with_causes(self.alert, causes[:likely], causes[likely:])

    def _between(self, models: Difference) -> Alert:
        """Nothing has changed, and nothing need be broken: these are two products."""
        caveat = " That is one pair's rate, and not all that a GPU can send." * self.of_pairs
        return replace(
            self.alert,
            summary=f"{self.alert.summary} ({'per pair; ' * self.of_pairs}different GPU models)",
            message=self.alert.message + caveat,
            causes=(
                f"the machines differ by design: {models.after} against {models.before}",
                "a fault in AFTER, which only a check of that machine can tell",
            ),
            next="linkprobe check",
            workaround=None,
        )


def find_shifts(rows: Sequence[Row]) -> list[Shift]:
    """Where single links are slower in large copies, what slows along with them is no shift."""
    slower = sorted(filter(_has_shifted, rows), key=_telling)
    faulty = {_kind(row.measure) for row in rows if is_bulk(row.measure) and row.slower_cells}
    kinds = faulty | {_kind(row.measure) for row in slower}
    grouped = defaultdict(list)
    for row in slower:
        grouped[_kind(row.measure, kinds)].append(row)
    shifts = (Shift(kind, tuple(grouped[kind])) for kind in Kind if kind in grouped)
    return [
        shift
        for shift in shifts
        if shift.kind not in faulty or any(is_bulk(row.measure) for row in shift.own_rows)
    ]


def link_hits(
    machine: Machine, rows: Sequence[Row], shifts: Sequence[Shift], margins: Margins
) -> Iterator[Hit]:
    """Single links that are slower. In a class that has shifted, one must be well behind even its own row."""
    shifted = {shift.kind for shift in shifts}
    for row in rows:
        in_shift, bulk = _kind(row.measure, shifted) in shifted, is_bulk(row.measure)
        limit = row.ratio.ratio * (1 - margins.compare_cell) if in_shift else math.inf
        slower = [one for one in row.slower_cells if (one.ratio.high or one.ratio.ratio) < limit]
        usual = median_high(one.ratio.ratio for one in slower) if slower else 0
        for one in slower:
            collapsed = one.ratio.ratio < usual * (1 - margins.gross)
            rule = _SIDE_EFFECT if not bulk else _COLLAPSE if collapsed else REGRESSION
            yield _link_hit(machine, rule, row, one)
        # A near miss is no regression, and does help to tell a slow GPU from a slow link.
        for one in row.cells if slower and bulk and not in_shift else ():
            if one.ratio.change is Change.UNDECIDED and one.ratio.ratio < 1 - one.ratio.margin / 2:
                yield replace(_link_hit(machine, REGRESSION, row, one), certainty=Shortfall(settled=False))


def regression_of(machine: Machine, finding: Finding, differences: Sequence[Difference]) -> Regression:
    lead = finding.lead
    tests = [to_test(hit.cell) for hit in finding.shown if hit.cell and hit.fails]
    others = (test for test in tests if not lead.cell or test != to_test(lead.cell))
    alert = word(machine, finding, remarks=_also(others) if lead.timed else ())
    media = {hit.medium for hit in finding.own}
    if lead.timed or lead.spread is not None or lead.over is not None:
        touched = set(finding.part.gpus or gpus_in(alert.pairs) or chain(*alert.pairs))
        suspects = [
            one
            for one in differences
            if one.slows & media and (not one.gpus or 2 * len(touched.intersection(one.gpus)) >= len(touched))
        ]
    else:
        # What has changed on the GPUs themselves is the loss, and not its cause.
        suspects = [one for one in differences if one.slows == ANY_PATH and not one.gpus]
    if lead.severity is Severity.CRITICAL:
        # No model is designed to fail, or to deliver wrong data.
        suspects = [one for one in suspects if not one.by_design]
    return Regression(alert, tuple(suspects), media.isdisjoint(_NOT_OF_PAIRS))


def class_regressions(
    vendor: Vendor | None, hits: Sequence[Hit], differences: Sequence[Difference] = ()
) -> list[Regression]:
    """For hits on whole classes or machines, which blame can place knowing only the vendor."""
    if not hits:
        return []
    machine = Machine(Capture(Run(origin=Origin.MEASURED, vendor=vendor)))
    return [regression_of(machine, finding, differences) for finding in blame(machine, hits)]


def _has_shifted(row: Row) -> bool:
    """A slower class is no shift if many of its links were spared, or all are one GPU's."""
    pairs = [(one.cell.src, one.cell.dst) for one in row.cells]
    gpus = gpus_in(pairs)
    of_one_gpu = len(gpus) > 2 and any(all(gpu in pair for pair in pairs) for gpu in gpus)
    spared = sum(one.ratio.ratio * (1 - one.ratio.margin) > row.ratio.ratio for one in row.cells)
    narrow = of_one_gpu or spared > (1 - MOST) * len(pairs)
    return row.ratio.change is Change.SLOWER and not (narrow and row.slower_cells)


def _link_hit(machine: Machine, rule: Rule, row: Row, one: CellRatio) -> Hit:
    measure, ratio, pair = row.measure, one.ratio, (one.cell.src, one.cell.dst)
    medium = Medium.STAGED if measure.test.route is Route.STAGED else machine.medium_of(pair)
    in_host = measure.test.kind is Kind.HOST_MEMORY
    return Hit(
        rule=rule,
        severity=Severity.WARNING,
        brief=f"{slower_by(ratio.ratio)} ({_links_of(measure)}, {method_name(measure.test)})",
        detail=f"{direction(pair)} ({sized_method_name(measure.test)}): {_evidence(measure, ratio)}.",
        part=Part(PartKind.SOCKET, name=str(endpoint_number(pair[0]))) if in_host else None,
        pair=pair,
        medium=medium,
        cell=one.cell,
        rate=1 / ratio.after if measure.is_latency else ratio.after,
        share=ratio.ratio,
        advice=_advice_on_link(measure, medium, ratio),
    )


def _kind(measure: Measure, slower: Collection[Kind] = ()) -> Kind:
    """A staged copy crosses two host links, so where those are among the `slower`, it counts with them."""
    staged = _medium(measure) is Medium.STAGED and _HOST_LINKS in slower
    return _HOST_LINKS if staged or measure.test.kind is Kind.GPU_TO_HOST else measure.test.kind


def _medium(measure: Measure) -> Medium:
    """As it was in BEFORE, so that a link which has lost its class is still taken for what it was."""
    if measure.test.route is Route.STAGED:
        return Medium.STAGED
    if measure.medium:
        return measure.medium
    if measure.test.kind is Kind.COLLECTIVE:
        return Medium.COLLECTIVE
    if measure.test.kind is Kind.PEER:
        return CLASS_MEDIA.get(measure.link_class, Medium.UNKNOWN)
    return Medium.HOST if measure.test.kind in LINK_KINDS else Medium.MEMORY


def _looks_staged(measure: Measure, ratio: Ratio) -> bool:
    """Whether large copies on a direct link have lost most of their rate, and run no faster than PCIe."""
    direct = _medium(measure) is Medium.DIRECT and is_bulk(measure)
    return direct and ratio.ratio < _STAGED_SHARE and ratio.after < BEYOND_PCIE_GB_PER_S


def _advice_on_link(measure: Measure, medium: Medium, ratio: Ratio) -> Advice | None:
    if _looks_staged(measure, ratio):
        return FAST_PATH_UNUSED
    return advice_on_import(medium, ratio.before) if measure.tool or medium is Medium.STAGED else None


def _advice_on_class(measure: Measure, ratio: Ratio) -> Advice:
    """What slows every link of a class at once is seldom a broken part."""
    if measure.test.kind is Kind.HOST_MEMORY:
        return SLOW_SOCKET
    if _looks_staged(measure, ratio):
        return FAST_PATH_UNUSED
    by_medium = {
        Medium.MEMORY: SLOW_MEMORY,
        Medium.PCIE: SLOW_PCIE_PAIR,
        Medium.STAGED: SLOW_STAGING,
        Medium.COLLECTIVE: LINKS_UNMEASURED if measure.tool else SOFTWARE,
    }
    return by_medium.get(_medium(measure), SLOW_MACHINE if measure.tool else SLOW_CLASS)


def _telling(row: Row) -> tuple[object, ...]:
    test, place = row.measure.test, list(LinkClass).index(row.measure.link_class)
    return not is_bulk(row.measure), plainness(test)[1:], place, -(test.bytes or 0), row.ratio.ratio


def _links_of(measure: Measure) -> str:
    peer = measure.test.kind is Kind.PEER
    return links_name(replace(measure, label="")) if peer else KIND_NAMES[measure.test.kind]


def _evidence(measure: Measure, ratio: Ratio) -> str:
    """Such as "47.4 GB/s against 55.1 GB/s, a speed ratio of 0.86 (0.84 to 0.88)"."""
    now, then = format_figure(measure, ratio.after), format_figure(measure, ratio.before)
    return f"{now} against {then}, a speed ratio of {ratio_text(ratio)}"


def _also(tests: Iterable[Test]) -> Iterator[str]:
    if others := set(tests):
        yield f"It shows in {counted(len(others), 'other test')} too."
