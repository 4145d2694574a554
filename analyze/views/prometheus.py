"""`--prometheus`: gauges in base units, in the text format of node_exporter's textfile collector."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from linkprobe.analyze.fleet.result import Fleet
from linkprobe.analyze.model.alert import Severity, Verdict
from linkprobe.analyze.model.library import library_of
from linkprobe.analyze.model.machine import Machine
from linkprobe.analyze.node.result import Analysis
from linkprobe.analyze.views.headings import provenance_of, summary_line
from linkprobe.analyze.views.json import collective_documents, measurement_documents, to_builtins
from linkprobe.schemas.text import printable
from linkprobe.schemas.vocabulary import Operation, Origin


class Metric(NamedTuple):
    # Besides COMMON_LABELS.
    labels: tuple[str, ...]
    meaning: str


# On every series, so that no query can take a simulated or partial figure for a real one.
COMMON_LABELS = ("origin", "complete")
_CELL = ("src", "dst", "class", "operation", "engine", "initiator", "route", "load", "bytes", "threads")
_COLLECTIVE = ("collective", "gpus", "bytes")

# A promise: names and labels may be added, and none may go.
METRICS = {
    "linkprobe_info": Metric(
        ("host", "driver_version", "linkprobe_version"), "The machine and the program. Always 1."
    ),
    "linkprobe_verdict": Metric(("verdict",), "1 for the verdict that was reached, 0 for the others."),
    "linkprobe_summary_info": Metric(("summary",), "The verdict and its main cause in a line. Always 1."),
    "linkprobe_capture_start_time_seconds": Metric((), "When the capture began, in Unix time."),
    "linkprobe_capture_duration_seconds": Metric((), "How long the capture took."),
    "linkprobe_alerts": Metric(("severity",), "Findings of each severity."),
    "linkprobe_rule_alerts": Metric(
        ("rule", "severity", "gpu"),
        "Findings by rule, severity and blamed GPU; gpu is empty where none is blamed.",
    ),
    "linkprobe_rule_checked": Metric(("rule",), "1 if the rule ran in full, otherwise 0."),
    "linkprobe_coverage_ratio": Metric(
        ("area", "status"), "The share of an area that was judged; 0 if it has nothing to judge."
    ),
    "linkprobe_gpu_info": Metric(
        ("gpu", "model", "bus_address", "status"), "Each GPU, and whether it took part. Always 1."
    ),
    "linkprobe_gpu_uuid_info": Metric(
        ("gpu", "UUID"), "Each GPU's UUID, under dcgm-exporter's name for that label. Always 1."
    ),
    "linkprobe_bandwidth_bytes_per_second": Metric(_CELL, "Payload rate in one direction."),
    "linkprobe_nominal_ratio": Metric(
        _CELL, "That rate divided by the link's nominal rate, or by the memory's limit."
    ),
    "linkprobe_latency_seconds": Metric(_CELL, "Time for one small copy, or for one hop of a pointer chase."),
    "linkprobe_collective_bus_bytes_per_second": Metric(_COLLECTIVE, "A collective's bus bandwidth."),
    "linkprobe_collective_expected_ratio": Metric(
        _COLLECTIVE, "That rate divided by the level to expect at its size."
    ),
    "linkprobe_collective_seconds": Metric(_COLLECTIVE, "Time for one call of a collective."),
    "linkprobe_nccl_info": Metric(("version",), "The NCCL or RCCL that ran. Always 1."),
    "linkprobe_nccl_start_seconds": Metric((), "How long its ranks took to join."),
}

# Their names differ from a node's, so that one collector can serve both files.
FLEET_METRICS = {
    "linkprobe_fleet_verdict": Metric(("verdict",), "1 for the fleet's verdict, 0 for the others."),
    "linkprobe_fleet_nodes": Metric(
        ("verdict",), "Nodes with each verdict, hosts that are missing, and captures that were skipped."
    ),
    "linkprobe_fleet_node_verdict": Metric(("node", "verdict"), "1 for a node's verdict, or for missing."),
    "linkprobe_fleet_node_reason_info": Metric(("node", "summary"), "Why a node does not pass. Always 1."),
    "linkprobe_fleet_node_speed_ratio": Metric(("node",), "Its speed over its group's, in its worst test."),
    "linkprobe_fleet_node_capture_start_time_seconds": Metric(
        ("node",), "When its latest capture began, in Unix time."
    ),
}

# A metric's name, the values of its labels, and its value if that is known.
_Series = tuple[str, Iterable[object], float | None]


def render_prometheus(result: Analysis | Fleet) -> str:
    return generate_latest(_Gauges(result)).decode()


class _Gauges(Collector):
    def __init__(self, result: Analysis | Fleet) -> None:
        self._result = result

    def collect(self) -> list[GaugeMetricFamily]:
        result = self._result
        declared, series = (
            (FLEET_METRICS, _fleet_series(result))
            if isinstance(result, Fleet)
            else (METRICS, _node_series(result))
        )
        gauges = {
            name: GaugeMetricFamily(name, meaning, labels=(*COMMON_LABELS, *labels))
            for name, (labels, meaning) in declared.items()
        }
        for name, labels, value in series:
            if value is not None:
                # Prometheus takes an empty label for an absent one.
                texts = ["" if label is None else printable(str(label)) for label in labels]
                gauges[name].add_metric(texts, float(f"{value:.13g}"))
        return [gauge for gauge in gauges.values() if gauge.samples]


def _labelled(origin: Origin | None, complete: bool, series: Iterable[_Series]) -> Iterator[_Series]:
    return ((name, (origin, str(complete).lower(), *labels), value) for name, labels, value in series)


def _fleet_series(fleet: Fleet) -> Iterator[_Series]:
    counts: Counter[str] = Counter(node.verdict for node in fleet.nodes)
    counts.update(missing=len(fleet.missing), skipped=len(fleet.skipped))
    whole: list[_Series] = [
        *(("linkprobe_fleet_verdict", [one], one is fleet.verdict) for one in Verdict),
        *(("linkprobe_fleet_nodes", [one], counts[one]) for one in (*Verdict, "missing", "skipped")),
        *(("linkprobe_fleet_node_verdict", (host, "missing"), 1) for host in fleet.missing),
    ]
    provenance = provenance_of(fleet)
    # With no capture, nothing is simulated or imported, and an alert must still fire.
    yield from _labelled(provenance.origin or Origin.MEASURED, not provenance.partial, whole)
    # Of two captures of one age the worse stands, since a repeated series makes the collector drop the file.
    for (name, origin), node in sorted(
        {(node.name, node.origin): node for node in fleet.nodes[::-1]}.items()
    ):
        started = node.started_at.timestamp() if node.started_at else None
        own: list[_Series] = [
            ("linkprobe_fleet_node_verdict", (name, node.verdict), 1),
            ("linkprobe_fleet_node_reason_info", (name, node.summary), 1 if node.summary else None),
            ("linkprobe_fleet_node_speed_ratio", [name], node.share),
            ("linkprobe_fleet_node_capture_start_time_seconds", [name], started),
        ]
        yield from _labelled(origin, node.complete, own)


def _node_series(analysis: Analysis) -> Iterator[_Series]:
    return _labelled(analysis.capture.run.origin, analysis.capture.run.complete, _series(analysis))


def _series(analysis: Analysis) -> Iterator[_Series]:
    run, alerts = analysis.capture.run, analysis.alerts
    yield "linkprobe_info", (run.host, run.driver_version, run.linkprobe_version), 1
    yield "linkprobe_capture_start_time_seconds", (), run.started_at.timestamp() if run.started_at else None
    yield "linkprobe_capture_duration_seconds", (), run.duration_seconds
    for gpu in analysis.capture.devices:
        yield "linkprobe_gpu_info", (gpu.id, gpu.model, gpu.bus_address, gpu.status), 1
        yield "linkprobe_gpu_uuid_info", (gpu.id, gpu.uuid), 1 if gpu.uuid else None

    for verdict in Verdict:
        yield "linkprobe_verdict", [verdict], verdict is analysis.verdict
    yield "linkprobe_summary_info", [summary_line(analysis)], 1
    for severity in Severity:
        yield "linkprobe_alerts", [severity], sum(alert.severity is severity for alert in alerts)
    # Counted, since one repeated series makes the collector drop it, or the whole file.
    blamed = Counter((alert.rule, alert.severity, gpu) for alert in alerts for gpu in alert.gpus or ("",))
    yield from (("linkprobe_rule_alerts", labels, count) for labels, count in blamed.items())
    for rule in sorted({*analysis.checked, *(item.rule for item in analysis.unchecked)}):
        yield "linkprobe_rule_checked", [rule], rule in analysis.checked
    for row in analysis.coverage:
        yield "linkprobe_coverage_ratio", (row.area, row.status), row.judged / row.of if row.of else 0

    for cell, figure in measurement_documents(analysis).items():
        labels = list(map(to_builtins(figure).get, _CELL))
        if cell.operation is Operation.LATENCY:
            yield "linkprobe_latency_seconds", labels, figure.seconds
        elif figure.gb_per_s is not None:
            yield "linkprobe_bandwidth_bytes_per_second", labels, round(figure.gb_per_s * 1e9)
            yield "linkprobe_nominal_ratio", labels, figure.share_of_nominal
    yield from _collective_series(analysis)


def _collective_series(analysis: Analysis) -> Iterator[_Series]:
    library = library_of(Machine(analysis.capture))
    yield "linkprobe_nccl_info", [library.version], 1 if library.version else None
    yield "linkprobe_nccl_start_seconds", (), library.start_seconds
    for figure in collective_documents(analysis):
        labels, rate = (figure.collective, ",".join(figure.gpus), figure.bytes), figure.bus_gb_per_s or 0
        yield "linkprobe_collective_bus_bytes_per_second", labels, round(rate * 1e9)
        yield "linkprobe_collective_seconds", labels, figure.seconds
        if figure.expected_gb_per_s:
            yield "linkprobe_collective_expected_ratio", labels, rate / figure.expected_gb_per_s
