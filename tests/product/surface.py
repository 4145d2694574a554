"""Everything that a program can rely on, a line each. `python -m tests.product.surface` prints it."""

import contextlib
import inspect
import io
import json
from importlib.resources import files

import typer

import linkprobe
from linkprobe.analyze.model.platforms import BOARDS
from linkprobe.analyze.model.rule_names import RULE_NAMES
from linkprobe.analyze.views import csv, parquet, prometheus, sheet, table
from linkprobe.cli import build_app, run
from linkprobe.schemas.capture import columns_of
from linkprobe.schemas.tables import TABLES
from linkprobe.schemas.vocabulary import Fact


def python_api():
    for name in linkprobe.__all__:
        yield f"python {name}"
        if inspect.isfunction(value := getattr(linkprobe, name)):
            for place, each in enumerate(inspect.signature(value).parameters.values()):
                where = "keyword" if each.kind is each.KEYWORD_ONLY else f"{each.kind.name.lower()} {place}"
                default = "" if each.default is each.empty else f" = {each.default!r}"
                yield f"python {name}({each.name}) {where}{default}"


def command_line():
    for name, command in typer.main.get_command(build_app()).commands.items():
        for parameter in command.params:
            if parameter.param_type_name == "option":
                kind = "flag" if parameter.is_flag else "value"
                yield from (f"command {name} {option} {kind}" for option in parameter.opts)
            else:
                yield f"command {name} argument {parameter.name}"


def capture_format():
    for name, record in TABLES.items():
        for column in columns_of(record):
            yield f"table {name}.{column.name} {column.arrow_type}"
            yield from (f"word {column.name} {word}" for word in column.words or ())
    yield from (f"word name {fact}" for fact in Fact)


def keys_in(schema, path):
    if isinstance(schema, dict):
        for name, part in schema.items():
            if name == "properties":
                yield from (f"json {path}.{key}" for key in part)
            yield from keys_in(part, path if name in ("properties", "items", "allOf") else f"{path}.{name}")
    elif isinstance(schema, list):
        for part in schema:
            yield from keys_in(part, path)


def json_keys():
    schema = json.loads(files("linkprobe.analyze.views").joinpath("schema.json").read_text("utf-8"))
    for name, definition in schema["$defs"].items():
        yield from keys_in(definition, name)
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())) as printed:
        run(["info", "--simulate", "single-gpu", "--mem-bench", "--json", "-"])
    info = json.loads(printed.buffer.getvalue())
    yield from (f"json info.{key}" for key in info)
    yield from (f"json info.benchmarks.{key}" for key in info["benchmarks"][0])
    yield from (f"word benchmark {each['name']}" for each in info["benchmarks"])


def other_names():
    for view in (csv, parquet, sheet, table):
        yield from (
            f"column {view.__name__.rpartition('.')[2]} {at} {name}" for at, name in enumerate(view.COLUMNS)
        )
    for name, metric in (prometheus.METRICS | prometheus.FLEET_METRICS).items():
        yield from (f"metric {name} {label}" for label in (*prometheus.COMMON_LABELS, *metric.labels))
    yield from (f"rule {name}" for name in RULE_NAMES)
    yield from (f"policy {name}" for name in BOARDS)


def surface():
    return sorted({*python_api(), *command_line(), *capture_format(), *json_keys(), *other_names()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
