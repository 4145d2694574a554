"""A capture in memory, whose records (declared in `tables`) convert to and from Arrow tables."""

from __future__ import annotations

import json
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from enum import Enum
from functools import cache
from typing import Any, TypeVar

import pyarrow as pa

from linkprobe.schemas.tables import (
    TABLES,
    Attribute,
    Check,
    Device,
    Event,
    GroupCall,
    Link,
    Port,
    Reading,
    Run,
    Sample,
    State,
)

Record = TypeVar("Record")

_ARROW_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    datetime: pa.timestamp("us", tz="UTC"),
    dict: pa.string(),  # a JSON object, which every Parquet reader passes through unharmed
    tuple: pa.list_(pa.string()),
}


@dataclass(frozen=True)
class Capture:
    """The short tables as records; the long ones stay in Arrow, with the columns of their record."""

    run: Run
    devices: tuple[Device, ...] = ()
    links: tuple[Link, ...] = ()
    state: tuple[State, ...] = ()
    samples: pa.Table = field(default_factory=lambda: to_table(Sample))
    checks: pa.Table = field(default_factory=lambda: to_table(Check))
    attributes: pa.Table = field(default_factory=lambda: to_table(Attribute))
    events: tuple[Event, ...] = ()
    ports: tuple[Port, ...] = ()
    collectives: tuple[GroupCall, ...] = ()
    soak: pa.Table = field(default_factory=lambda: to_table(Sample))
    readings: pa.Table = field(default_factory=lambda: to_table(Reading))

    @property
    def timings(self) -> int:
        """How many timed iterations or printed figures it holds."""
        calls = sum((call.seconds, call.printed_gb_per_s) != (None, None) for call in self.collectives)
        return len(self.samples) + len(self.soak) + calls

    def table(self, name: str) -> pa.Table:
        """The table of that name, as it is stored."""
        if name == "run":
            return to_table(Run, [self.run])
        rows = getattr(self, name)
        return rows if isinstance(rows, pa.Table) else to_table(TABLES[name], rows)


@dataclass(frozen=True)
class Column:
    name: str
    attribute: str
    kind: type
    nullable: bool
    unit: str
    meaning: str

    @property
    def words(self) -> type[Enum] | None:
        """The enumeration that the column's values come from, if there is one."""
        return self.kind if issubclass(self.kind, Enum) else None

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.string() if self.words else _ARROW_TYPES[self.kind]


@cache
def columns_of(record: type) -> tuple[Column, ...]:
    hints = typing.get_type_hints(record)
    columns = []
    for declared in fields(record):
        hint = hints[declared.name]
        nullable = typing.get_origin(hint) in (types.UnionType, typing.Union)
        kind = typing.get_args(hint)[0] if nullable else hint
        facts = declared.metadata
        columns.append(
            Column(
                name=facts["name"] or declared.name,
                attribute=declared.name,
                kind=typing.get_origin(kind) or kind,
                nullable=nullable,
                unit=facts["unit"],
                meaning=facts["meaning"],
            )
        )
    return tuple(columns)


@cache
def schema_of(record: type) -> pa.Schema:
    return pa.schema([pa.field(column.name, column.arrow_type) for column in columns_of(record)])


def to_table(record: type, rows: Iterable[object] = ()) -> pa.Table:
    listed = list(rows)
    data = {}
    for column in columns_of(record):
        values = [getattr(row, column.attribute) for row in listed]
        data[column.name] = [json.dumps(value) for value in values] if column.kind is dict else values
    return from_columns(record, data)


def from_columns(record: type, data: Mapping[str, Sequence[Any]]) -> pa.Table:
    """Build a table from equally long columns; those not given are null."""
    length = len(next(iter(data.values())))
    schema = schema_of(record)
    arrays = [
        pa.array(data[each.name], each.type) if each.name in data else pa.nulls(length, each.type)
        for each in schema
    ]
    return pa.Table.from_arrays(arrays, schema=schema)


def to_records(record: type[Record], table: pa.Table) -> tuple[Record, ...]:
    columns = columns_of(record)  # type: ignore[arg-type]
    names = [column.attribute for column in columns]
    data = [_decoded(column, table[column.name]) for column in columns]
    records = tuple(object.__new__(record) for _ in range(len(table)))
    # A frozen dataclass's __init__ is three times slower, and `fleet` reads a million of these.
    for each, row in zip(records, zip(*data, strict=True), strict=True):
        each.__dict__.update(zip(names, row, strict=True))
    return records


def _decoded(column: Column, array: pa.ChunkedArray) -> list[Any]:
    if array.null_count == len(array):
        return [None] * len(array)
    decode = {word.value: word for word in column.words}.get if column.words else _DECODERS.get(column.kind)
    values: list[Any] = array.to_pylist()
    return values if decode is None else [None if value is None else decode(value) for value in values]


def _text_mapping(text: str) -> dict[str, str]:
    mapping = json.loads(text)
    if not isinstance(mapping, dict):
        raise ValueError(f"{text[:40]!r} is not a JSON object")
    return {key: str(value) for key, value in mapping.items()}


def _text_tuple(items: list[str | None]) -> tuple[str, ...]:
    return tuple(item for item in items if item is not None)


_DECODERS: dict[type, Callable[[Any], Any]] = {dict: _text_mapping, tuple: _text_tuple}
