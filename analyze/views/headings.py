"""The wording that every output shares: where the figures are from, the tallies, and the last line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from linkprobe.analyze.compare.result import Comparison, Row
from linkprobe.analyze.fleet.result import Fleet
from linkprobe.analyze.history.result import History, Step, Trace
from linkprobe.analyze.model.alert import Alert, Severity, Verdict
from linkprobe.analyze.model.coverage import AREA_NAMES
from linkprobe.analyze.model.library import Library
from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.model.parts import Pair
from linkprobe.analyze.model.wording import (
    day,
    format_rate,
    format_seconds,
    links_name,
    listed,
    name_pairs,
    ratio_text,
    slower_by,
)
from linkprobe.analyze.node.result import Analysis
from linkprobe.analyze.node.soak import SoakSummary
from linkprobe.analyze.stats.shortfall import Change
from linkprobe.analyze.stats.steps import Shape
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.state import job_name
from linkprobe.schemas.tables import Device
from linkprobe.schemas.text import counted, printable
from linkprobe.schemas.units import format_duration, format_volume
from linkprobe.schemas.vocabulary import DeviceStatus, Fact, Origin

Result = Analysis | Comparison | Fleet | History

_SKIP_REASONS = {
    DeviceStatus.NOT_SELECTED: "left out by --devices",
    DeviceStatus.BUSY: "busy",
    DeviceStatus.HIDDEN: "hidden from the runtime",
    DeviceStatus.SPARE_PARTITION: "another partition of the same card was measured",
    DeviceStatus.NO_DRIVER: "on the PCI bus, but the driver lacks it",
    DeviceStatus.FAILED: "dropped after repeated failures",
}


@dataclass(frozen=True)
class Provenance:
    """What must be said wherever the figures go: that they are simulated, imported or partial."""

    origins: Collection[Origin]
    captures: int
    partial: int
    # Known only where there is one capture.
    tools: str | None = None
    stop_reason: str | None = None

    @property
    def origin(self) -> Origin | None:
        """One origin for them all: it is `measured` only if every capture is."""
        order = (Origin.SIMULATED, Origin.IMPORTED, Origin.MEASURED)
        return next((origin for origin in order if origin in self.origins), None)

    @property
    def caveats(self) -> list[str]:
        origins = [origin.value for origin in (Origin.SIMULATED, Origin.IMPORTED) if origin in self.origins]
        return [*origins, "partial"] if self.partial else origins

    def tagged(self, text: str) -> str:
        """Such as "fail (simulated, partial)"."""
        return f"{text} ({', '.join(self.caveats)})" if self.caveats else str(text)

    def banners(self, subject: str = "these figures come") -> list[str]:
        """A sentence for each caveat."""
        mixed = len(self.origins) > 1
        read = "some of these figures were read" if mixed else "read"
        stopped = "the capture" if self.captures == 1 else f"{self.partial} of {self.captures} captures"
        reason = f" ({self.stop_reason.rstrip('.')})" if self.stop_reason else ""
        sentences = {
            "simulated": f"{'some of ' * mixed}{subject} from a model, not from hardware",
            "imported": f"{read} from the output of {self.tools or 'another tool'}",
            "partial": f"{stopped} stopped early{reason}",
        }
        return [f"{caveat.capitalize()}: {sentences[caveat]}." for caveat in self.caveats]


def provenance_of(source: Result | Capture) -> Provenance:
    if isinstance(source, Fleet):
        return Provenance(source.origins, len(source.nodes), sum(not node.complete for node in source.nodes))
    if isinstance(source, History):
        count, partial = sum(len(h.times) for h in source.hosts), sum(h.partial for h in source.hosts)
        return Provenance({host.origin for host in source.hosts}, count, partial)
    if isinstance(source, Comparison):
        before, after = source.before, source.after
        return Provenance(source.origins, before.captures + after.captures, before.partial + after.partial)
    run = source.capture.run if isinstance(source, Analysis) else source.run
    return Provenance([run.origin], 1, not run.complete, run.settings.get("tools"), run.stop_reason)


def skipped_gpus(capture: Capture) -> list[tuple[Device, str]]:
    """Each GPU that did not take part, with the reason: "busy: python (pid 4242)"."""
    machine, skipped = Machine(capture), []
    for device in capture.devices:
        if device.status is not DeviceStatus.INCLUDED:
            jobs = dict.fromkeys(
                job_name(job)
                for job in machine.rows(device.id, Fact.JOB)
                if device.status is DeviceStatus.BUSY
            )
            detail, reason = ", ".join(jobs) or device.status_detail, _SKIP_REASONS[device.status]
            skipped.append((device, f"{reason}: {detail}" if detail else reason))
    return skipped


def library_line(library: Library) -> str:
    """Such as "NCCL 2.28.9; by P2P/CUMEM; NVLink SHARP on; started in 4.00 s"."""
    ways = sorted({way for own in library.transports.values() for way in own})
    parts = (
        " ".join(filter(None, (library.name, library.version))),
        ways and f"by {listed(ways)}",
        library.sharp and "NVLink SHARP on",
        library.start_seconds and f"started in {format_seconds(library.start_seconds)}",
    )
    return "; ".join(part for part in parts if isinstance(part, str))


def policy_line(analysis: Analysis) -> str | None:
    """Such as "site.toml, section H100: 8 of 9 requirements met"."""
    if not (policy := analysis.policy):
        return None
    name = policy.name + (f", section {policy.section}" if policy.section else "")
    met, count = sum(one.result is Verdict.PASS for one in analysis.requirements), len(analysis.requirements)
    return f"{name}: {met} of {counted(count, 'requirement')} met" if count else f"{name}: no requirements"


def soak_line(soak: SoakSummary) -> str:
    """Such as "4 h with heat, in 244 rounds; links loaded 98% of the time; 1.4 PB verified, none wrong"."""
    length = f"{format_duration(soak.seconds)}{' with heat' * soak.heat}, in {counted(soak.rounds, 'round')}"
    wrong = (
        f"{soak.wrong_bytes:,} byte{'s' * (soak.wrong_bytes > 1)} wrong" if soak.wrong_bytes else "none wrong"
    )
    if soak.bit_error_rate_below:
        wrong += f", which rules out a bit error rate above {soak.bit_error_rate_below:.1e}"
    verified = f"{format_volume(soak.verified_bytes)} verified, {wrong}"
    return f"{length}; links loaded {soak.loaded_share:.0%} of the time; {verified}"


def count_alerts(alerts: Iterable[Alert]) -> str:
    """Such as "1 critical, 2 warnings", or "no findings"."""
    counts = Counter(alert.severity for alert in alerts)
    parts = [
        f"{counts[level]} {level}" if level is Severity.CRITICAL else counted(counts[level], level)
        for level in Severity
        if counts[level]
    ]
    return ", ".join(parts) or "no findings"


def count_changes(rows: Sequence[Row], slower_links: Collection[Pair] = ()) -> str:
    """Such as "43 tests: 2 slower, 41 same". A test can hide single slower links, so those come first."""
    changes = Counter(row.ratio.change for row in rows)
    tally = ", ".join(f"{changes[change]} {change}" for change in Change if changes[change])
    tests = f"{counted(len(rows), 'test')}: {tally}"
    return f"{counted(len(slower_links), 'slower link')}; for most links, {tests}" if slower_links else tests


def count_nodes(fleet: Fleet) -> str:
    """Such as "64 nodes: 2 fail, 62 pass; 1 missing"."""
    verdicts = Counter(node.verdict for node in fleet.nodes)
    order = (Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS)
    judged = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in order if verdicts[verdict])
    parts = [counted(len(fleet.nodes), "node") + (f": {judged}" if judged else "")]
    if fleet.missing:
        parts.append(f"{len(fleet.missing)} missing")
    if fleet.skipped:
        parts.append(f"{len(fleet.skipped)} unreadable")
    return "; ".join(parts)


def count_history(history: History) -> str:
    captures = sum(len(host.times) for host in history.hosts)
    return f"{counted(captures, 'capture')} of {counted(len(history.hosts), 'host')}"


def trace_name(line: Trace | Step) -> str:
    return name_pairs(line.pairs) if line.pairs else links_name(line.measure)


def step_text(step: Step) -> str:
    """Such as "10% slower, 0.90 (0.89 to 0.91), in a step; recovered on 2026-01-09"."""
    ratio = step.ratio.ratio
    size = slower_by(ratio) if ratio < 1 else f"{ratio - 1:.0%} faster"
    how = "in a step" if step.shape is Shape.STEP else "in one capture"
    text = f"{size}, {ratio_text(step.ratio)}, {f'by a drift until {day(step.until)}' if step.until else how}"
    return (
        f"{text}; recovered on {day(step.recovered_at)}"
        if step.recovered_at and step.shape is not Shape.STRAY
        else text
    )


def count_compared(result: Comparison | Fleet | History) -> str:
    """Such as "GPU pairs 54 of 56; host links 16 of 16"."""
    counts = (f"{AREA_NAMES[row.area]} {row.judged} of {row.of}" for row in result.coverage if row.of)
    return "; ".join(counts) or "no links"


def span_of(times: Iterable[datetime | None]) -> str | None:
    """Such as "2026-01-02 03:04 UTC", or "2026-01-02 03:04 to 2026-01-09 10:00 UTC"."""
    minutes = sorted({f"{time:%Y-%m-%d %H:%M}" for time in times if time})
    return " to ".join(minutes[:1] + minutes[1:][-1:]) + " UTC" if minutes else None


def summary_line(result: Result) -> str:
    """The verdict and its main cause on one line, free of control codes: a reason for draining a node."""
    verdict = provenance_of(result).tagged(result.verdict)
    return printable(f"linkprobe {verdict}: {_main_cause(result)}{_gpu_totals(result)}")


def _gpu_totals(result: Result) -> str:
    """Between GPU models, a pair's rate alone would mislead."""
    total = result.side_by_side.total if isinstance(result, Comparison) and result.side_by_side else None
    if not (total and total.before and total.after and total.ratio) or result.verdict is Verdict.INCONCLUSIVE:
        return ""
    after, before = format_rate(total.after.value), format_rate(total.before.value)
    return f"; {total.title}: {after} GB/s against {before}"


def _main_cause(result: Result) -> str:
    if isinstance(result, Fleet):
        failed = [node.name for node in result.nodes if node.verdict is Verdict.FAIL]
        worst = [f"Worst: {listed(failed, most=3)}"] if failed else []
        shared = [f"Also {one.summary}" for one in result.alerts if one.rule == "regression" and one.hosts]
        if result.verdict is Verdict.PASS:
            return f"{count_nodes(result)}; {what_passed(result)}"
        if result.verdict is Verdict.INCONCLUSIVE:
            doubts = [f"{node.name}: {node.summary}" for node in result.nodes if node.summary]
            return ". ".join([count_nodes(result), *(doubts or result.remarks)[:1]])
        return ". ".join([count_nodes(result), *worst, *shared[:1]])
    if faults := [alert for alert in result.alerts if alert.fails]:
        return faults[0].summary + (f" (and {len(faults) - 1} more)" if len(faults) > 1 else "")
    if result.verdict is Verdict.INCONCLUSIVE and result.remarks:
        return result.remarks[0]
    return what_passed(result)


def what_passed(result: Result) -> str:
    """Such as "no fault found in GPU pairs and host links; 1 note". It names only what was judged."""
    areas = listed([row.extent for row in result.coverage if row.judged], most=len(result.coverage))
    notes = sum(alert.severity is Severity.NOTE for alert in result.alerts)
    parts = [f"no fault found in {areas}"]
    if isinstance(result, Fleet) and not areas:
        parts = ["no fault found by each node's own rules, and no links compared between nodes"]
    if isinstance(result, History):
        parts = [f"no regression stands in {count_history(result)}"]
    if isinstance(result, Comparison):
        loss = "large loss" if result.side_by_side else "regression"
        parts = [f"no {loss} found in {counted(len(result.rows), 'test')} of {areas}"]
        parts += [f"{len(result.uncompared)} could not be compared"] * bool(result.uncompared)
    elif isinstance(result, Analysis) and (silenced := sum(item.silenced for item in result.unchecked)):
        parts.append(f"{counted(silenced, 'rule')} silenced")
    return "; ".join(parts + [counted(notes, "note")] * bool(notes))
