"""A fleet as the `--parquet` table: a row for each node, the worst first. Its columns are a promise."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from linkprobe.analyze.fleet.result import Fleet, Group
from linkprobe.analyze.model.method import Kind, is_bulk
from linkprobe.analyze.model.wording import KIND_NAMES
from linkprobe.analyze.views import documents as doc
from linkprobe.analyze.views.json import node_document, to_builtins
from linkprobe.schemas.text import as_text
from linkprobe.schemas.vocabulary import LinkClass

RATE_COLUMNS = {
    Kind.PEER: "peer_gb_per_s",
    Kind.HOST_TO_GPU: "host_to_gpu_gb_per_s",
    Kind.GPU_TO_HOST: "gpu_to_host_gb_per_s",
    Kind.DEVICE_MEMORY: "device_memory_gb_per_s",
}

SCHEMA = pa.schema(
    {
        **dict.fromkeys(("host", "capture", "verdict", "summary"), pa.string()),
        "rules": pa.list_(pa.string()),
        **dict.fromkeys(("share", *RATE_COLUMNS.values()), pa.float64()),
        **dict.fromkeys(("group", "origin"), pa.string()),
        "complete": pa.bool_(),
        "started_at": pa.timestamp("us", tz="UTC"),
        "gpus": pa.int64(),
        **dict.fromkeys(("model", "driver", "runtime", "kernel", "firmware", "labels", "nccl"), pa.string()),
    }
)

_MEANINGS = {
    **doc.meanings(doc.Node),
    **{
        column: f"Its {KIND_NAMES[kind]} rate in the main large-copy test, on the best class of links."
        for kind, column in RATE_COLUMNS.items()
    },
    "verdict": "fail, inconclusive or pass; missing for a host with no capture; skipped for a damaged one.",
    "labels": "The capture's labels, as JSON text.",
}
# Each column with its meaning.
COLUMNS = {name: _MEANINGS[name] for name in SCHEMA.names}


def render_parquet(fleet: Fleet) -> bytes:
    """Missing hosts and unreadable captures have rows too, so that a query cannot miss them."""
    rows: list[dict[str, Any]] = [
        to_builtins(node_document(node, fleet))
        | {"started_at": node.started_at, "labels": json.dumps(dict(node.labels))}
        for node in fleet.nodes
    ]
    for group in fleet.groups:
        for column, values in _rates(group).items():
            for place, value in zip(group.nodes, values, strict=True):
                rows[place][column] = value
    rows += [{"host": host, "verdict": "missing"} for host in fleet.missing]
    rows += [
        {"capture": item.capture, "verdict": "skipped", "summary": item.reason} for item in fleet.skipped
    ]
    for row in rows:
        for name in ("capture", "summary"):
            if row.get(name):
                row[name] = as_text(row[name])
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), sink, compression="zstd")
    return bytes(sink.getvalue())


def _rates(group: Group) -> dict[str, tuple[float | None, ...]]:
    main = [spread for spread in group.distributions if spread.headline and is_bulk(spread.measure)]
    main = [spread for spread in main if spread.measure.test.kind in RATE_COLUMNS]
    # The last one stands: the best class, and within it the links that most nodes have.
    main.sort(key=lambda s: (-list(LinkClass).index(s.measure.link_class), -s.values.count(None), s.median))
    return {RATE_COLUMNS[spread.measure.test.kind]: spread.values for spread in main}
