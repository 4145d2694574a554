"""What a release wrote or offered still works. Add to `frozen/`; never edit it to make these pass."""

import shutil
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import linkprobe
from linkprobe.schemas.read import read_capture
from tests.product.surface import surface
from tests.support import ROOT, simulated

FROZEN = ROOT / "tests/product/frozen"
CAPTURE = FROZEN / "format-1"


@pytest.mark.parametrize("name", ["surface.txt", "surface-2.txt"])
def test_nothing_that_was_released_has_gone(name):
    released = (FROZEN / name).read_text("utf-8").splitlines()
    assert len(released) > 400
    assert sorted(set(released) - set(surface())) == []


@pytest.mark.parametrize("file", sorted(CAPTURE.iterdir()), ids=lambda file: file.stem)
def test_a_capture_of_format_1_opens_whole(file):
    stored = pq.read_table(file)
    assert len(stored)
    assert (
        read_capture(CAPTURE).table(file.stem).select(stored.column_names).to_pylist() == stored.to_pylist()
    )


def test_its_planted_faults_are_still_found():
    alerts = linkprobe.analyze_sources(CAPTURE)["alerts"]
    assert [(alert["rule"], alert["pairs"]) for alert in alerts if alert["severity"] == "critical"] == [
        ("corrupt-copy", [["gpu1", "gpu0"]]),
        ("fast-path-unused", [["gpu0", "gpu1"]]),
    ]


def test_an_unfinished_capture_of_format_1_opens(tmp_path):
    folder = shutil.copytree(CAPTURE, tmp_path / "capture")
    (folder / "rounds").mkdir()
    for name in ("samples", "checks"):
        (folder / f"{name}.parquet").rename(folder / f"rounds/{name}-00000.parquet")
    run = pq.read_table(folder / "run.parquet")
    pq.write_table(
        run.set_column(run.column_names.index("complete"), "complete", pa.array([False])),
        folder / "run.parquet",
    )
    assert read_capture(folder).samples == read_capture(CAPTURE).samples


def test_a_policy_of_format_1_still_applies():
    result = linkprobe.analyze_sources(CAPTURE, policy=FROZEN / "format-1.toml")
    assert "unexpected-topology" in {alert["rule"] for alert in result["alerts"]}
    assert [entry["rule"] for entry in result["unchecked"] if entry["silenced"]] == ["throttled"]


def test_a_capture_of_format_1_compares_with_a_new_one(tmp_path):
    new = linkprobe.make_capture(tmp_path, simulate="nvlink-pair-2", faults=["slow-to-host:0.7"], quick=True)
    (alert,) = linkprobe.compare_sources(CAPTURE, new)["alerts"]
    assert (alert["rule"], sorted(alert["pairs"])) == ("regression", [["gpu0", "host0"], ["gpu1", "host0"]])


def test_a_packed_capture_of_format_2_opens_whole():
    capture = read_capture(FROZEN / "format-2.zip")
    with zipfile.ZipFile(FROZEN / "format-2.zip") as archive:
        tables = {
            name.removesuffix(".parquet"): pq.read_table(archive.open(name)) for name in archive.namelist()
        }
    assert len(tables) == 12
    for name, stored in tables.items():
        assert len(stored)
        assert capture.table(name).select(stored.column_names).to_pylist() == stored.to_pylist()


def test_a_policy_with_sections_still_applies():
    result = linkprobe.analyze_sources(FROZEN / "format-2.zip", policy=FROZEN / "site-1.toml")
    assert [(alert["rule"], alert["severity"], alert["gpus"]) for alert in result["alerts"]] == [
        ("intermittent", "critical", ["gpu1"]),
        ("kernel-event", "warning", ["gpu0"]),
    ]
    results = {one["key"]: one["result"] for one in result["requirements"]}
    assert (len(results), "fail" in results.values(), results["network"]) == (18, False, "pass")


def test_a_machine_file_still_loads():
    assert len(simulated(str(FROZEN / "machine-1.toml"), quick=True).devices) == 4
