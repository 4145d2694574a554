import shutil
from datetime import datetime, timezone

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from linkprobe.schemas import read as reading
from linkprobe.schemas.capture import Capture, columns_of, to_table
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.read import Damage, check_endpoints, read_capture
from linkprobe.schemas.tables import TABLES, Attribute, Check, Device, Link, Run, Sample, State
from linkprobe.schemas.vocabulary import Suite
from linkprobe.schemas.write import CaptureFolder, write_capture
from tests.support import simulated

TEXT = st.text(max_size=8)
VALUES = {
    str: TEXT,
    bool: st.booleans(),
    int: st.integers(1, 10**15),
    float: st.floats(1e-12, 1e12),
    datetime: st.datetimes(datetime(1971, 1, 1), timezones=st.just(timezone.utc)),
    dict: st.dictionaries(TEXT, TEXT, max_size=2),
    tuple: st.lists(TEXT, max_size=2).map(tuple),
}
ENDPOINT = st.sampled_from(["gpu0", "host0", "host12"])


def records(record, **fixed):
    fields = {}
    for column in columns_of(record):
        values = st.sampled_from(column.words) if column.words else VALUES[column.kind]
        fields[column.attribute] = st.none() | values if column.nullable else values
    return st.builds(record, **{**fields, **fixed})


def tables(record, **fixed):
    return st.lists(records(record, **fixed), max_size=3).map(lambda rows: to_table(record, rows))


CAPTURES = st.builds(
    Capture,
    run=records(Run, format_version=st.just(1)),
    devices=st.tuples(records(Device, id=st.just("gpu0"))),
    links=st.tuples(records(Link, src=ENDPOINT, dst=ENDPOINT)),
    state=st.lists(records(State), max_size=3).map(tuple),
    samples=tables(Sample, src=ENDPOINT, dst=ENDPOINT, seconds=VALUES[float], bytes=VALUES[int]),
    checks=tables(Check, src=ENDPOINT, dst=ENDPOINT),
    attributes=tables(Attribute, device=st.just("gpu0")),
)


@settings(derandomize=True, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck))
@given(CAPTURES)
def test_writing_then_reading_is_the_identity(tmp_path_factory, capture):
    folder = tmp_path_factory.mktemp("capture")
    write_capture(capture, folder)
    assert read_capture(folder) == capture


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    write_capture(simulated("nvlink-pair-2", quick=True), folder)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "capture")


def edit(folder, name, change):
    file = folder / f"{name}.parquet"
    pq.write_table(change(pq.ParquetFile(file).read()), file)


def first_value(column, value):
    def change(table):
        values = pa.array([value, *table[column].to_pylist()[1:]])
        return table.set_column(table.column_names.index(column), column, values)

    return change


def refusal(cli, folder):
    result = cli("analyze", folder)
    assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 1)
    return result.err


def test_pandas_and_duckdb_read_the_tables_alone(original):
    assert duckdb.sql(
        f"select count(*) from '{original}/links.parquet' where class = 'direct-link'"
    ).fetchall() == [(2,)]
    assert pd.read_parquet(original / "samples.parquet")["seconds"].gt(0).all()


def test_tables_that_pandas_rewrote_with_extra_columns_still_read(folder, original):
    for name in TABLES:
        file = folder / f"{name}.parquet"
        pd.read_parquet(file).assign(from_the_future=1).to_parquet(file)
    assert read_capture(folder) == read_capture(original)


def test_an_absent_nullable_column_is_null(folder):
    edit(folder, "devices", lambda table: table.drop_columns(["serial"]))
    assert [device.serial for device in read_capture(folder).devices] == [None, None]


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("damage", ["missing", "truncated", "empty", "foreign"])
def test_a_damaged_table_is_named(cli, tmp_path, name, damage):
    folder = tmp_path / "with-every-table"
    write_capture(simulated("nvlink-pair-2", quick=True, suites=tuple(Suite), soak_seconds=3), folder)
    file = folder / f"{name}.parquet"
    if damage == "missing":
        file.unlink()
    elif damage == "foreign":
        pq.write_table(pa.table({"price": [3]}), file)
    else:
        file.write_bytes(file.read_bytes()[: 200 if damage == "truncated" else 0])
    assert f"{name}.parquet" in refusal(cli, folder)


@pytest.mark.parametrize(
    ("name", "column", "value", "words"),
    [
        ("samples", "seconds", -1.0, "has -1.0 in column 'seconds'"),
        ("samples", "seconds", 0.0, "has 0.0 in column 'seconds'"),
        ("samples", "seconds", float("nan"), "NaN"),
        ("samples", "seconds", float("inf"), "infinite"),
        ("samples", "seconds", None, "timing or size is empty"),
        ("samples", "bytes", 0, "column 'bytes'"),
        ("samples", "src", "gpu9", "names gpu9, which devices.parquet does not list"),
        ("samples", "dst", "nic0", "neither gpuN nor hostN"),
        ("samples", "engine", "warp-drive", "'warp-drive' in column 'engine'"),
        ("samples", "round", None, "empty value in column 'round'"),
        ("devices", "id", "gpu1", "lists a GPU twice"),
        ("devices", "id", "card", "not of the form gpuN"),
        ("run", "labels", "[1]", "not a JSON object"),
        ("run", "seed", "seven", "string in column 'seed'"),
        ("run", "format_version", 3, "Upgrade linkprobe"),
        ("run", "format_version", 0, "older than any"),
    ],
)
def test_a_bad_value_is_named_with_its_file(cli, folder, name, column, value, words):
    edit(folder, name, first_value(column, value))
    message = refusal(cli, folder)
    assert words in message
    assert f"{name}.parquet" in message


def test_too_many_rows_are_refused_from_the_metadata_alone(cli, folder, monkeypatch):
    monkeypatch.setitem(reading.MAX_ROWS, "samples", 10)
    content = bytearray((folder / "samples.parquet").read_bytes())
    content[4:100] = bytes(96)
    (folder / "samples.parquet").write_bytes(content)
    assert "at most 10 in that table" in refusal(cli, folder)


def test_a_folder_is_claimed_once_and_never_overwritten(folder, tmp_path):
    with pytest.raises(LinkprobeError, match="never overwrites"):
        CaptureFolder(folder)
    assert not (folder / "rounds").exists()
    first = CaptureFolder(tmp_path / "new")
    with pytest.raises(LinkprobeError, match="never overwrites"):
        CaptureFolder(tmp_path / "new")
    first.release()
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("columns", [("src", "dst"), ("dst", "src")])
def test_the_first_unknown_gpu_is_the_one_named(columns):
    table = pa.table({columns[0]: ["gpu8"], columns[1]: ["gpu9"]})
    with pytest.raises(Damage, match="names gpu8"):
        check_endpoints(table, {"gpu0"})
