"""`--csv`: a row for each figure, which a spreadsheet opens without running any of it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Iterable, Mapping

from linkprobe.analyze.node.result import Analysis
from linkprobe.analyze.views import documents as doc
from linkprobe.analyze.views.json import collective_documents, measurement_documents, to_builtins
from linkprobe.analyze.views.marks import Marks
from linkprobe.schemas.text import printable

_MEANINGS = {
    **doc.meanings(doc.CollectiveFigure, doc.Analysis, doc.Run, doc.Cell, doc.Test, doc.Measurement),
    "alerts": "The rules whose findings name the figure, separated by spaces.",
    "gpus": "The GPUs that ran a collective, separated by spaces. Its row has no src, dst or gb_per_s.",
    "verdict": "The node's verdict: pass, fail or inconclusive.",
    "stop_reason": "Why a partial capture stopped.",
}
# Each column with its meaning. A promise: new columns go at the end.
COLUMNS = {
    name: _MEANINGS[name]
    for name in (
        *("origin", "complete", "host", "src", "dst", "class", "peer_access"),
        *("operation", "engine", "initiator", "route", "load", "bytes", "threads"),
        *("gb_per_s", "low", "high", "seconds", "seconds_low", "seconds_high", "traffic_gb_per_s"),
        *("siblings_gb_per_s", "nominal_gb_per_s", "share_of_nominal", "band_low", "band_high"),
        *("rounds", "gated", "joint", "tool", "alerts", "verdict", "stop_reason"),
        *("collective", "gpus", "bus_gb_per_s", "expected_gb_per_s"),
    )
}

# Where a spreadsheet would start a formula. In many locales it starts a new cell at a semicolon too.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])')


def render_csv(analysis: Analysis) -> str:
    run, marks = analysis.capture.run, Marks(analysis.alerts)
    common = {"origin": run.origin, "complete": run.complete, "host": run.host}
    common |= {"verdict": analysis.verdict, "stop_reason": run.stop_reason}
    rows = []
    for cell, measurement in measurement_documents(analysis).items():
        rules = " ".join(dict.fromkeys(alert.rule for alert in marks.alerts(cell)))
        rows.append(to_builtins(measurement) | common | {"alerts": rules})
    for figure in collective_documents(analysis):
        rows.append(to_builtins(figure) | common | {"gpus": " ".join(figure.gpus)})
    # A heading alone would not say what happened.
    return csv_text(COLUMNS, rows if rows or run.complete else [common])


def csv_text(columns: Collection[str], rows: Iterable[Mapping[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_field(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _field(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return _FORMULA_START.sub(r"\1'", printable(value))
    return value
