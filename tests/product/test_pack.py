import gzip
import io
import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import replace

import pytest

from linkprobe import read_measurements, read_tables
from linkprobe.capture.options import CaptureOptions
from linkprobe.capture.run import capture_node
from linkprobe.schemas.archive import MAX_BYTES, MAX_FILES
from linkprobe.schemas.capture import to_table
from linkprobe.schemas.read import read_capture
from linkprobe.schemas.tables import Check
from linkprobe.schemas.vocabulary import Outcome, Suite
from linkprobe.schemas.write import CaptureFolder, write_capture
from tests.simulation import InlineHandle, InlineSimulation
from tests.support import ROOT, python_environment, simulated

LINKPROBE = [sys.executable, "-m", "linkprobe"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("packed") / "node"
    write_capture(
        simulated("nvlink-pair-2", "xid:1:74", quick=True, suites=tuple(Suite), soak_seconds=3), path
    )
    return path


def verdict(cli, source):
    return json.loads(cli("analyze", source, "--json", "-").out)


@pytest.mark.parametrize("name", ["node.zip", "node.tar.gz", "node.tgz", "node.tar", "no-suffix"])
@pytest.mark.parametrize("released", [False, True])
def test_a_packed_capture_gives_the_same_json(cli, folder, tmp_path, name, released):
    source = ROOT / "tests/product/frozen/format-1" if released else folder
    assert cli("pack", source, "-o", tmp_path / name).code == 0
    assert verdict(cli, tmp_path / name) == verdict(cli, source)
    assert [file.name for file in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize("base", [".", "node"])
def test_an_archive_that_a_user_made_reads_too(cli, folder, tmp_path, kind, base):
    copy = shutil.copytree(folder, tmp_path / "home/node")
    for stranger in ("report.html", "._run.parquet"):
        (copy / stranger).write_text("something else")
    archive = shutil.make_archive(tmp_path / "mine", kind, copy if base == "." else copy.parent, base)
    assert verdict(cli, archive) == verdict(cli, folder)


def test_an_unfinished_capture_can_be_archived(cli, tmp_path):
    unfinished = CaptureFolder(tmp_path / "node")
    unfinished.finish = lambda *arguments, **keywords: None
    capture_node(
        InlineSimulation("single-gpu"), CaptureOptions(quick=True), unfinished, start_worker=InlineHandle
    )
    cli("pack", unfinished.path, "-o", tmp_path / "packed.zip")
    expected = verdict(cli, unfinished.path)
    assert expected["measurements"] and not expected["complete"]
    for archive in (
        tmp_path / "packed.zip",
        shutil.make_archive(tmp_path / "own", "gztar", tmp_path, "node"),
    ):
        assert verdict(cli, archive) == expected


def test_it_goes_through_a_pipe(cli, folder):
    sent = subprocess.run(
        [*LINKPROBE, "pack", folder, "-o", "-"], env=python_environment(), capture_output=True
    )
    command = [*LINKPROBE, "analyze", "-", "--json", "-"]
    read = subprocess.run(command, input=sent.stdout, env=python_environment(), capture_output=True)
    assert json.loads(read.stdout) == verdict(cli, folder)


def test_every_command_that_takes_captures_reads_them_packed(cli, tmp_path):
    for seed in range(5):
        write_capture(
            simulated("nvlink-pair-2", quick=True, seed=seed, host="node"), tmp_path / f"plain/{seed}"
        )
        (tmp_path / "packed").mkdir(exist_ok=True)
        cli(
            "pack",
            tmp_path / f"plain/{seed}",
            "-o",
            tmp_path / f"packed/{seed}{'.zip' if seed else '.tar.gz'}",
        )
    with zipfile.ZipFile(tmp_path / "packed/logs.zip", "w") as unrelated:
        unrelated.writestr("job.log", "done")
    packed, one = tmp_path / "packed", tmp_path / "packed/1.zip"
    for command in (
        ("fleet", packed),
        ("fleet", one),
        ("history", packed),
        ("compare", packed, one),
        ("topo", one),
        ("policy", one),
    ):
        assert cli(*command).code == 0, command
    assert len(read_measurements(packed)) == len(read_measurements(tmp_path / "plain")) > 0
    assert "no capture in it" in cli("fleet", one, packed / "logs.zip").out
    assert "is a folder of captures" in cli("analyze", packed).err
    assert "an input" in cli("fleet", packed, "--json", one).err


def test_an_archive_beside_its_folder_counts_once(cli, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "node")
    cli("pack", folder, "-o", tmp_path / "node.zip")
    assert len(json.loads(cli("fleet", tmp_path, "--json", "-").out)["nodes"]) == 1


def test_it_never_overwrites(cli, folder, tmp_path):
    (taken := tmp_path / "node.zip").write_text("mine")
    assert (cli("pack", folder, "-o", taken).code, taken.read_text()) == (2, "mine")


def test_a_capture_is_redacted_after_it_was_made(cli, tmp_path):
    capture = simulated("h100-switch-8", "busy:2", "xid:1:13", quick=True, host="secret-host")
    failure = Check(
        src="gpu0", dst="gpu1", outcome=Outcome.FAILED, detail="on secret-host, in /home/someone/job"
    )
    write_capture(replace(capture, checks=to_table(Check, [failure])), tmp_path / "node")
    cli("pack", tmp_path / "node", "-o", tmp_path / "node.zip", "--redact")
    gpu = capture.devices[0]
    secrets = [
        "secret-host",
        "someone",
        "python",
        gpu.uuid,
        gpu.serial,
        capture.run.chassis_serial,
        capture.ports[0].guid,
    ]
    for source, held in ((tmp_path / "node", secrets), (tmp_path / "node.zip", [])):
        text = "".join(table.to_csv() for table in read_tables(source).values())
        assert [secret for secret in secrets if secret in text] == held
    assert read_capture(tmp_path / "node.zip").samples == capture.samples


def test_a_redacted_import_does_not_name_its_file(cli, tmp_path):
    (tmp_path / "secret-host.log").write_text(
        "[ 5.0] NVRM: Xid (PCI:0000:1b:00): 79, GPU has fallen off the bus.\n"
    )
    (tmp_path / "secret-host.txt").write_text("something else")
    assert cli("import", tmp_path, "-o", tmp_path / "node").code == 0
    assert "secret-host.txt" in read_capture(tmp_path / "node").run.notes[0]
    assert cli("pack", tmp_path / "node", "-o", tmp_path / "node.zip", "--redact").code == 0
    assert "secret-host" not in "".join(
        table.to_csv() for table in read_tables(tmp_path / "node.zip").values()
    )
    assert cli("analyze", tmp_path / "node.zip").code == 1


@pytest.mark.parametrize("name", ["node.zip", "node.tar.gz", "node.tar"])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.9])
def test_one_that_is_cut_short_is_refused(cli, folder, tmp_path, name, share):
    cli("pack", folder, "-o", file := tmp_path / name)
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * share)])
    result = cli("analyze", file)
    assert (result.code, "cut short" in result.err, len(result.err.splitlines())) == (2, True, 1)
    assert cli("fleet", tmp_path).code == 3


def write(file, entries):
    if file.suffix == ".zip":
        with zipfile.ZipFile(file, "w") as archive:
            for name, data in entries.items():
                archive.writestr(name, data)
        return
    with tarfile.open(file, "w:gz") as archive:
        for name, data in entries.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


@pytest.mark.parametrize("name", ["node.zip", "node.tar.gz"])
@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("../outside", "leads outside"),
        ("/outside", "leads outside"),
        ("a\\..\\..\\outside", "leads outside"),
        ("other/run.parquet", "holds 2 captures"),
    ],
)
def test_one_that_holds_what_it_should_not_is_refused(cli, folder, tmp_path, name, more, words):
    write(tmp_path / name, {file.name: file.read_bytes() for file in folder.iterdir()} | {more: b"x"})
    result = cli("analyze", tmp_path / name)
    assert (result.code, words in result.err) == (2, True)


def test_a_missing_table_is_named(cli, folder, tmp_path):
    write(tmp_path / "node.zip", {f.name: f.read_bytes() for f in folder.iterdir() if f.stem != "checks"})
    assert "node.zip/checks.parquet is missing" in cli("analyze", tmp_path / "node.zip").err


def huge_zip(file):
    archive = zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("run.parquet", "w") as stream:
        for _ in range(MAX_BYTES // 2**24 + 1):
            stream.write(bytes(2**24))


def huge_tar(file):
    entry = tarfile.TarInfo("run.parquet")
    entry.size = 4 * MAX_BYTES
    file.write_bytes(gzip.compress(entry.tobuf()) + gzip.compress(bytes(2**24)) * (entry.size // 2**24))


def crowded_zip(file):
    write(file, dict.fromkeys(map(str, range(MAX_FILES + 1)), b""))


@pytest.mark.skipif(sys.platform != "linux", reason="it caps memory as Linux does")
@pytest.mark.parametrize(
    ("make", "words"), [(huge_zip, "512 MiB"), (huge_tar, "512 MiB"), (crowded_zip, "50,000 files")]
)
def test_one_past_the_limits_is_refused_under_a_cap_on_memory(tmp_path, make, words):
    make(file := tmp_path / "node.zip")
    capped = ["sh", "-c", f'ulimit -d {MAX_BYTES // 1024} && exec "$@"', "sh", *LINKPROBE, "analyze", file]
    environment = python_environment(OPENBLAS_NUM_THREADS="1", ARROW_DEFAULT_MEMORY_POOL="system")
    result = subprocess.run(capped, env=environment, capture_output=True, text=True)
    assert (result.returncode, f"over {words}, the limit" in result.stderr) == (2, True)


def test_archives_of_other_things_are_passed_over_and_a_damaged_capture_is_not(cli, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "node")
    write(tmp_path / "system.tar.gz", {"/etc/hosts": b"x"})
    entry = tarfile.TarInfo("job.log")
    entry.size = 2 * MAX_BYTES
    (tmp_path / "logs.tar.gz").write_bytes(gzip.compress(entry.tobuf()))
    write(tmp_path / "other.zip", {f.name: f.read_bytes() for f in folder.iterdir() if f.stem != "run"})
    (skipped,) = json.loads(cli("fleet", tmp_path, "--json", "-").out)["skipped"]
    assert "other.zip has no run.parquet" in skipped["reason"]


def test_links_in_a_tar_do_no_harm(cli, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "node")
    (copy / "latest").symlink_to("/nowhere")
    (copy / "a-copy").hardlink_to(copy / "run.parquet")
    assert verdict(cli, shutil.make_archive(tmp_path / "own", "gztar", tmp_path, "node")) == verdict(
        cli, folder
    )
