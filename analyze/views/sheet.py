"""`fleet --csv`: the rack's sheet, with a row for each GPU. Its columns are a promise."""

from __future__ import annotations

from collections.abc import Iterator

from linkprobe.analyze.fleet.gpus import GpuLine
from linkprobe.analyze.fleet.result import Fleet, Node
from linkprobe.analyze.model.parts import gpus_in
from linkprobe.analyze.views.csv import csv_text
from linkprobe.analyze.views.parquet import RATE_COLUMNS

# Each column with its meaning. New columns go at the end.
COLUMNS = {
    "host": "The host's name.",
    "gpu": "gpuN. Empty for a node with no GPU, a missing host and a damaged capture.",
    "verdict": "The node's verdict; missing for a host with no capture; skipped for a damaged one.",
    "alerts": "The rules of the warning and critical findings on this GPU or its links, separated by spaces.",
    "summary": "The first of those in a line; or else the node's worst finding, or why it is inconclusive.",
    "chassis_serial": "The machine's serial number.",
    "serial": "The GPU's serial number.",
    "uuid": "Its unique id.",
    "model": "Its product name.",
    "bus_address": "Its PCI address.",
    "slot": "Its slot or module position.",
    "status": "Whether it took part, and if not, why.",
    "driver": "The driver's version.",
    "firmware": "Its firmware's version.",
    "memory_bytes": "Its memory.",
    "power_limit_watts": "Its power limit.",
    "pcie_generation": "Its PCIe link's generation under load.",
    "pcie_width": "Likewise its width.",
    "links_up": "Its NVLink or xGMI links that are up.",
    "peer_gb_per_s": "Its slowest large copy to or from another GPU, over direct links if it has any.",
    "host_to_gpu_gb_per_s": "Its large copy from the nearest host memory.",
    "gpu_to_host_gb_per_s": "Likewise to it.",
    "device_memory_gb_per_s": "Its large copy within its own memory, counted once.",
    "policy": "The policy's name.",
    "policy_sha256": "The hash of its text.",
    "unmet": "The node's requirements that failed or could not be checked, separated by spaces.",
    "origin": "Whether the figures were measured, simulated or imported.",
    "complete": "False if the capture stopped before its plan was done.",
    "started_at": "When the capture began.",
    "capture": "The capture's path.",
}
_OF_DEVICE = ("serial", "uuid", "model", "bus_address", "slot", "status", "firmware", "memory_bytes")
_OF_NODE = ("host", "verdict", "summary", "chassis_serial", "driver", "origin", "complete", "capture")

_Row = dict[str, object]


def render_sheet(fleet: Fleet) -> str:
    """The worst node first."""
    rows = [row for node in fleet.nodes for row in _rows(node)]
    rows += [{"host": host, "verdict": "missing"} for host in fleet.missing]
    rows += [{"capture": one.capture, "verdict": "skipped", "summary": one.reason} for one in fleet.skipped]
    # A heading alone would not say what happened.
    return csv_text(COLUMNS, rows or [{"verdict": fleet.verdict, "summary": " ".join(fleet.remarks)}])


def _rows(node: Node) -> Iterator[_Row]:
    common: _Row = {name: getattr(node, name) for name in _OF_NODE}
    common |= {"started_at": node.started_at and node.started_at.isoformat(), "unmet": " ".join(node.unmet)}
    if node.policy:
        common |= {"policy": node.policy.name, "policy_sha256": node.policy.sha256}
    yield from [common | _of_gpu(node, line) for line in node.gpu_lines] or [common]


def _of_gpu(node: Node, line: GpuLine) -> _Row:
    gpu = line.device
    alerts = [one for one in node.alerts if one.fails and gpu.id in (one.part.gpus or gpus_in(one.pairs))]
    return {
        "gpu": gpu.id,
        **{name: getattr(gpu, name) for name in _OF_DEVICE},
        "alerts": " ".join(dict.fromkeys(alert.rule for alert in alerts)),
        "summary": alerts[0].summary if alerts else node.summary,
        "power_limit_watts": line.power_limit_watts,
        "pcie_generation": line.pcie_generation,
        "pcie_width": line.pcie_width,
        "links_up": None if line.links_up is None else round(line.links_up),
        **{RATE_COLUMNS[kind]: round(rate, 2) for kind, rate in line.gb_per_s.items()},
    }
