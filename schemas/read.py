"""Reads a capture, finished or not, packed or not, and refuses a damaged one with the file and the cause."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from linkprobe.schemas.archive import is_archive, read_archive
from linkprobe.schemas.capture import Capture, Column, columns_of, schema_of, to_records, to_table
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.layout import ROUND_TABLES, round_files, round_pattern, table_file
from linkprobe.schemas.tables import (
    TABLES,
    Device,
    Event,
    GroupCall,
    Link,
    Port,
    Run,
    State,
)
from linkprobe.schemas.version import FORMAT_VERSION, OLDEST_FORMAT_VERSION
from linkprobe.schemas.vocabulary import Fact, is_gpu

MAX_GPUS = 256

_ENDPOINT = re.compile(r"(gpu|host)(0|[1-9][0-9]{0,3})")

# Far outside anything a machine can do, and far inside what arithmetic on them can bear.
_POSITIVE_RANGE = (1e-15, 1e15)
_POSITIVE_COLUMNS = {"seconds", "printed_gb_per_s", "bytes", "copies", "threads", "timer_tick_seconds"}
_LATEST_START_SECONDS = 1e8
MAX_ROWS = {
    "run": 1,
    "devices": MAX_GPUS,
    "links": (2 * MAX_GPUS) ** 2,
    "state": 1_000_000,
    "events": 100_000,  # an import of several logs has up to 5,000 from each
    "ports": 4096,
    "collectives": 1_000_000,
    "attributes": 1_000_000,
    "samples": 50_000_000,
    "checks": 50_000_000,
    "soak": 50_000_000,
    "readings": 50_000_000,
}


class _Files:
    """A capture's files, on disk or from an archive. Either way they are named as if in its folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._packed = None
        if is_archive(str(folder)):
            self._packed = {folder / file: data for file, data in read_archive(str(folder)).items()}
        elif not folder.is_dir():
            raise LinkprobeError(
                f"{folder} is not a folder. Give the folder that `linkprobe capture -o` wrote."
            )

    def has(self, file: Path) -> bool:
        return file.exists() if self._packed is None else file in self._packed

    def rounds(self, name: str) -> list[Path]:
        if self._packed is None:
            return round_files(self.folder, name)
        return sorted(file for file in self._packed if file.match(round_pattern(name)))

    def open(self, file: Path) -> pa.NativeFile:
        if not (file.is_file() if self._packed is None else self.has(file)):
            raise Damage("is missing")
        # Arrow takes a name that is not UTF-8 only as bytes.
        return pa.OSFile(os.fsencode(file)) if self._packed is None else pa.BufferReader(self._packed[file])


def read_capture(folder: Path) -> Capture:
    """`folder` may be an archive, or `-` for one on standard input."""
    source = _Files(folder)
    if not source.has(table_file(folder, "run")):
        raise LinkprobeError(
            f"{folder} has no run.parquet, so it is not a capture. "
            "Give the folder that `linkprobe capture -o` wrote."
        )
    run = _read_run(source)
    with _reporting_damage(file := table_file(folder, "devices")):
        devices = to_records(Device, conformed(Device, _read_table(source, file, "devices")))
        check_device_ids([device.id for device in devices])
    gpus = {device.id for device in devices}

    def read(name: str, optional: bool = False) -> pa.Table:
        files = [table_file(folder, name)]
        if name in ROUND_TABLES and not run.complete and not source.has(files[0]):
            files = source.rounds(name)
        elif optional and not source.has(files[0]):
            files = []
        parts: list[pa.Table] = []
        rows = 0
        for file in files:
            with _reporting_damage(file):
                table = _read_table(source, file, name, rows_so_far=rows)
                rows += len(table)
                parts.append(conformed(TABLES[name], table))
                check_endpoints(parts[-1], gpus)
                if name == "samples":
                    check_samples(parts[-1])
                elif name == "soak":
                    _check_soak(parts[-1])
                elif name == "collectives":
                    check_collectives(parts[-1], gpus)
        return pa.concat_tables(parts) if parts else to_table(TABLES[name])

    with _reporting_damage(table_file(folder, "links")):
        links = to_records(Link, read("links"))
        if len({(link.src, link.dst) for link in links}) < len(links):
            raise Damage("lists a pair twice")
    state = to_records(State, read("state"))
    # Where the state speaks of the kernel's log, these tables were written, and to lack them is damage.
    optional = not any(row.name == Fact.KERNEL_LOG for row in state)
    return Capture(
        run=run,
        devices=devices,
        links=links,
        state=state,
        samples=read("samples"),
        soak=read("soak", "soak" not in run.settings),
        readings=read("readings", "soak" not in run.settings),
        checks=read("checks"),
        attributes=read("attributes"),
        events=to_records(Event, read("events", optional)),
        ports=to_records(Port, read("ports", optional)),
        collectives=to_records(
            GroupCall, read("collectives", not any(row.name == Fact.NCCL_VERSION for row in state))
        ),
    )


def _read_run(source: _Files) -> Run:
    """The version is read first: a later format may differ in every other way."""
    file = table_file(source.folder, "run")
    with _reporting_damage(file):
        table = _read_table(source, file, "run")
        if not len(table):
            raise Damage("has no row")
        version = table["format_version"][0].as_py() if "format_version" in table.column_names else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise LinkprobeError(
                f"{file} has format {version}, newer than the format {FORMAT_VERSION} that this linkprobe "
                "reads. Upgrade linkprobe."
            )
        if isinstance(version, int) and version < OLDEST_FORMAT_VERSION:
            raise LinkprobeError(
                f"{file} has format {version}, older than any that a release of linkprobe wrote. "
                "Capture the machine again."
            )
        return to_records(Run, conformed(Run, table))[0]


def _read_table(source: _Files, file: Path, name: str, rows_so_far: int = 0) -> pa.Table:
    with source.open(file) as stream, pq.ParquetFile(stream) as parquet:
        rows = rows_so_far + parquet.metadata.num_rows
        if rows > MAX_ROWS[name]:
            raise LinkprobeError(
                f"{file} has {rows:,} rows, and linkprobe reads at most {MAX_ROWS[name]:,} in that table. "
                "Capture again, with fewer devices or rounds if it is really that large."
            )
        table = parquet.read(use_threads=False)
    table.validate(full=True)
    return table


@contextmanager
def _reporting_damage(file: Path) -> Iterator[None]:
    remedy = "Copy the whole capture folder again, or capture again."
    try:
        yield
    except Damage as damage:
        raise LinkprobeError(f"{file} {damage}. {remedy}") from None
    except PermissionError:
        raise LinkprobeError(f"{file} cannot be read: permission denied. Ask for read access.") from None
    except (pa.ArrowException, OSError, ValueError, OverflowError, RecursionError) as error:
        cause = (str(error).splitlines() or [type(error).__name__])[0].rstrip(". ")
        raise LinkprobeError(f"{file} is cut short or damaged ({cause}). {remedy}") from None


class Damage(ValueError):
    """What is wrong with a table, worded to follow its file name."""


def conformed(record: type, table: pa.Table) -> pa.Table:
    """The declared columns, in their declared types. Others are dropped; absent nullable ones are null."""
    names = table.column_names
    arrays = []
    for column in columns_of(record):
        if names.count(column.name) > 1:
            raise Damage(f"has two columns named {column.name!r}")
        if column.name in names:
            arrays.append(_checked(column, table[column.name]))
        elif column.nullable:
            arrays.append(pa.nulls(len(table), column.arrow_type))
        else:
            raise Damage(f"has no column {column.name!r}, so linkprobe did not write it")
    return pa.Table.from_arrays(arrays, schema=schema_of(record))


def _checked(column: Column, array: pa.ChunkedArray) -> pa.ChunkedArray:
    if array.null_count and not column.nullable:
        raise Damage(f"has an empty value in column {column.name!r}")
    if array.null_count == len(array):
        return pa.nulls(len(array), column.arrow_type)
    if array.type != column.arrow_type:
        try:
            array = array.cast(column.arrow_type)
        except pa.ArrowException:
            raise Damage(f"has {array.type} in column {column.name!r}, not {column.arrow_type}") from None
    if column.words:
        known = {word.value for word in column.words}
        for value in pc.unique(array).to_pylist():
            if value is not None and value not in known:
                raise Damage(f"has {value!r} in column {column.name!r}, which this linkprobe does not know")
    if column.kind is float and not pc.all(pc.is_finite(array)).as_py():
        raise Damage(f"has NaN or an infinite value in column {column.name!r}")
    if column.name in _POSITIVE_COLUMNS:
        for value in pc.min_max(array).as_py().values():
            if not _POSITIVE_RANGE[0] <= value <= _POSITIVE_RANGE[1]:
                raise Damage(f"has {value} in column {column.name!r}, which no measurement can give")
    return array


def check_device_ids(ids: list[str]) -> None:
    for name in ids:
        if not (_ENDPOINT.fullmatch(name) and is_gpu(name)):
            raise Damage(f"has the id {name!r}, which is not of the form gpuN")
    if len(set(ids)) < len(ids):
        raise Damage("lists a GPU twice")


def check_endpoints(table: pa.Table, gpus: Collection[str]) -> None:
    for name in (name for name in table.column_names if name in ("src", "dst", "device")):
        for endpoint in pc.unique(table[name]).to_pylist():
            if not _ENDPOINT.fullmatch(endpoint):
                raise Damage(f"names {endpoint!r}, which is neither gpuN nor hostN")
            if is_gpu(endpoint) and endpoint not in gpus:
                raise Damage(f"names {endpoint}, which devices.parquet does not list")


def check_samples(table: pa.Table) -> None:
    """Every row needs a figure: a latency its time, a transfer a time and a size, or a printed rate."""
    timed = pc.is_valid(table["seconds"])
    rated = pc.or_(pc.and_(timed, pc.is_valid(table["bytes"])), pc.is_valid(table["printed_gb_per_s"]))
    usable = pc.if_else(pc.match_like(table["operation"], "latency"), timed, rated)
    if not pc.all(usable, min_count=0).as_py():
        raise Damage("has a row whose timing or size is empty or NaN")


def _check_soak(table: pa.Table) -> None:
    if any(table[name].null_count for name in ("seconds", "bytes", "copies", "start_seconds")):
        raise Damage("has a row whose timing, size or start is empty")
    if not all(
        abs(start or 0) < _LATEST_START_SECONDS
        for start in pc.min_max(table["start_seconds"]).as_py().values()
    ):
        raise Damage("has a start that no soak can have")


def check_collectives(table: pa.Table, gpus: Collection[str]) -> None:
    for name in ("gpus", "failed_on"):
        for gpu in pc.unique(pc.list_flatten(table[name])).to_pylist():
            if gpu not in gpus:
                raise Damage(f"names {gpu!r}, which devices.parquet does not list")
    if len(table) and pc.min(pc.list_value_length(table["gpus"])).as_py() < 2:
        raise Damage("has a collective of fewer than two GPUs")
