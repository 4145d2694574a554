"""Rewrites the manual's tables that repeat the code. Run it with `make docs`.

A page asks for one with the lines `<!-- generated: NAME -->` and `<!-- end -->`, where NAME is in TABLES.
"""

import re
from functools import partial
from itertools import product
from pathlib import Path

import msgspec

from linkprobe.analyze.compare.many_hosts import NODE_MISSING
from linkprobe.analyze.compare.regressions import REGRESSION
from linkprobe.analyze.fleet.latest import NODE_STALE
from linkprobe.analyze.fleet.outliers import NODE_OUTLIER
from linkprobe.analyze.model.hardware import TECHNOLOGIES
from linkprobe.analyze.model.method import LARGE_BYTES, Kind, Measure, Test
from linkprobe.analyze.model.platforms import BANDS, PLATFORMS
from linkprobe.analyze.node.judge import CHECKS
from linkprobe.analyze.policy.file import Margins
from linkprobe.analyze.policy.margins import CHANGE_MARGINS, SIBLING_MARGINS
from linkprobe.analyze.views import csv, parquet, prometheus, sheet, table
from linkprobe.capture.simulator.faults import FAULTS
from linkprobe.schemas import tables as capture
from linkprobe.schemas.capture import columns_of
from linkprobe.schemas.vocabulary import Collective, Engine, LinkClass, LinkType, Load, Operation, Route

PAGES = sorted(Path(__file__).parent.glob("*.md"))
BLOCK = re.compile(r"^(<!-- generated: (\S+) -->\n).*?^(?=<!-- end -->)", re.MULTILINE | re.DOTALL)
DEFAULT = Margins()


def code(*names):
    return ", ".join(f"`{name}`" for name in names)


def rules():
    yield "Rule", "It fires when", "It cannot see"
    for rule in (*CHECKS, REGRESSION, NODE_OUTLIER, NODE_MISSING, NODE_STALE):
        yield code(rule.name), rule.fires, rule.blind_spot


def keys_behind(tolerance):
    """The policy's keys that move a tolerance from its default, found by nudging each."""
    for key, value in msgspec.structs.asdict(DEFAULT).items():
        if tolerance(Margins(**{key: value + 0.001})) != tolerance(DEFAULT):
            yield key


def sibling_margins():
    yield "Figure", "Note beyond", "Fails beyond", "Policy keys", "Why"
    for row in SIBLING_MARGINS:
        limits = row.tolerance(DEFAULT)
        note = "" if limits.note == limits.fail else f"{limits.note:.0%}"
        fail = "never" if limits.fail is None else f"{limits.fail:.0%}"
        yield row.what, note, fail, code(*keys_behind(row.tolerance)), row.reason


def change_margins():
    yield "Test", "One link", "A class, pooled", "Imported: one link; pooled", "Why"
    # An import never reaches some rows, so one of each kind of test is tried.
    tests = (
        Test(Kind.PEER, operation, Engine.DMA, None, route, Load.ALONE, size, None)
        for operation, route, size in product(Operation, Route, (1, LARGE_BYTES))
    )
    imports = [Measure(test, LinkClass.DIRECT_LINK, tool="any") for test in tests]
    reached = [next(row for row in CHANGE_MARGINS if row.fits(measure)) for measure in imports]
    for row in CHANGE_MARGINS:
        single, pooled = row.margins(DEFAULT, DEFAULT.compare_cell)
        imported = row.margins(DEFAULT, DEFAULT.compare_imported) if row in reached else ()
        yield row.what, f"{single:.0%}", f"{pooled:.0%}", "; ".join(f"{m:.0%}" for m in imported), row.reason


def policy_margins():
    yield "Key", "Default", "Applies to"
    for field in msgspec.inspect.type_info(Margins).fields:
        yield code(field.name), f"{field.default:.2f}", field.type.extra_json_schema["description"]


def bands():
    yield "Link", "Band", "Note below", "Fails below"
    names = TECHNOLOGIES | {LinkType.PCIE: "PCIe host link", LinkType.INTERNAL: "Device memory"}
    for link_type, (low, high) in BANDS.items():
        note, fail = low * (1 - DEFAULT.direct_pair), high * (1 - DEFAULT.gross)
        yield names[link_type], f"{low * 100:.0f}-{high:.0%}", f"{note:.0%}", f"{fail:.0%}"


def collective_levels():
    yield "Platform", "GPUs", "GiB", *(name.capitalize() for name in Collective), "From"
    for one in PLATFORMS:
        for row in one.collectives:
            rates = [f"{row.gb_per_s[name]:g}" if name in row.gb_per_s else "" for name in Collective]
            rates[0] += f"; {row.sharp_gb_per_s:g} with SHARP" if row.sharp_gb_per_s else ""
            yield code(one.name), str(row.gpus), str(row.gib), *rates, row.source


def platforms():
    yield "Platform", "GPUs", "Links", "Host link", "Peer copies", "Fail below", "Host copies", "Rates from"

    def span(published):
        return "-".join(dict.fromkeys(f"{rate:g}" for rate in published.gb_per_s)) if published else ""

    for one in PLATFORMS:
        links = " x ".join("?" if n is None else f"{n:g}" for n in (one.links, one.link_gb_per_s))
        pcie = f"PCIe {one.pcie_generation}.0" if one.pcie_generation else "PCIe"
        hosts = {LinkType.PCIE: pcie, LinkType.INTERNAL: "none"} | TECHNOLOGIES
        sources = (name for rates in (one.peer, one.host) if rates for name in rates.source.split("; "))
        yield (
            code(one.name),
            str(one.gpus or "card"),
            "none" if one.links == 0 else links,
            hosts[one.host_link],
            f"{span(one.peer)} on {one.peer.links}" if one.peer else "",
            f"{one.peer.gb_per_s[0] * (1 - DEFAULT.direct_pair):.1f}" if one.peer else "",
            span(one.host),
            "; ".join(dict.fromkeys(sources)),
        )


def faults():
    yield "FAULT", "Effect", "Needs"
    for fault in FAULTS.values():
        yield code(*fault.examples), fault.effect, fault.needs


def capture_columns(record):
    yield "Column", "Type", "Meaning"
    inherited = columns_of(capture.Cell) if record in (capture.Sample, capture.Check) else ()
    kinds = {dict: "JSON text", tuple: "list of text", str: "text"}
    for column in columns_of(record):
        if column not in inherited:
            yield (
                code(column.name) + ("" if column.nullable else " *"),
                code(*column.words) if column.words else kinds.get(column.kind, column.kind.__name__),
                column.meaning + (f" ({column.unit})" if column.unit else ""),
            )


def output_columns(view):
    yield "Column", "Meaning"
    for name, meaning in view.COLUMNS.items():
        yield code(name), meaning


def metrics(declared):
    yield "Metric", "Other labels", "Value"
    for name, metric in declared.items():
        yield code(name), code(*metric.labels), metric.meaning


_OWN_COLUMNS = {name: record for name, record in capture.TABLES.items() if record is not capture.SoakSample}

# Each gives a heading and then the rows.
TABLES = {
    "rules": rules,
    "sibling-margins": sibling_margins,
    "change-margins": change_margins,
    "policy-margins": policy_margins,
    "bands": bands,
    "platforms": platforms,
    "collective-levels": collective_levels,
    "faults": faults,
    "metrics": partial(metrics, prometheus.METRICS),
    "fleet-metrics": partial(metrics, prometheus.FLEET_METRICS),
    "csv-columns": partial(output_columns, csv),
    "table-columns": partial(output_columns, table),
    "sheet-columns": partial(output_columns, sheet),
    "fleet-columns": partial(output_columns, parquet),
    "capture-test": partial(capture_columns, capture.Cell),
    **{f"capture-{name}": partial(capture_columns, record) for name, record in _OWN_COLUMNS.items()},
}


def markdown(name):
    heading, *rows = ("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in TABLES[name]())
    return "\n".join([heading, "|---" * (heading.count("|") - 1) + "|", *rows, ""])


def refreshed(text):
    return BLOCK.sub(lambda block: block[1] + markdown(block[2]), text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text("utf-8")), "utf-8")
