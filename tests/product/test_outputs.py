"""Every command's files: never stale, never over an input, and at any local path."""

import csv
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pyarrow.parquet as pq
import pytest

import linkprobe
from linkprobe.capture.sweep.watchdog import Watchdog
from linkprobe.schemas.errors import LinkprobeError, NoGpu, NothingToMeasure
from linkprobe.schemas.read import read_capture
from linkprobe.schemas.write import write_capture
from tests.support import ROOT, python_environment, simulated

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs pipes, links and signals")

PAIR = ("--simulate", "nvlink-pair-2", "--quick")
KINDS = ("json", "prometheus", "junit", "html", "csv")
YESTERDAY = "yesterday's pass"
LOG = ROOT / "tests/capture/importers/data/nvbandwidth.txt"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_capture(simulated("nvlink-pair-2", quick=True), Path("node"))


def stale(*kinds):
    """The flags for files that an earlier run left, each named after its flag."""
    for kind in kinds:
        Path(kind).write_text(YESTERDAY)
    return [word for kind in kinds for word in (f"--{kind}", kind)]


def document(path="json"):
    """Read strictly: Python's own parser lets text through that is not Unicode."""
    return msgspec.json.decode(Path(path).read_bytes())


def assert_all_say(words, verdict="inconclusive"):
    assert document()["verdict"] == verdict
    for kind in ("json", "prometheus", "junit", "html"):
        assert words in Path(kind).read_text("utf-8"), kind
    lines = Path("prometheus").read_text("utf-8").splitlines()
    (reached,) = [line for line in lines if line.startswith("linkprobe_verdict{") and float(line.split()[-1])]
    assert f'verdict="{verdict}"' in reached
    (outcome,) = ElementTree.parse("junit").findall(".//testcase[@name='verdict']")
    assert outcome.find("failure" if verdict == "fail" else "error") is not None
    assert "gb_per_s" in next(csv.reader(Path("csv").read_text("utf-8").splitlines()))


def raising(error):
    def fail(*arguments, **keywords):
        raise error

    return fail


def spawn(*arguments, **streams):
    command = [sys.executable, "-m", "linkprobe", *arguments]
    return subprocess.Popen(command, env=python_environment(), **streams)


@pytest.mark.parametrize(
    ("error", "code", "words"),
    [
        (NoGpu("No GPU was found."), 3, "No GPU was found"),
        (NothingToMeasure("CuPy is not installed."), 3, "CuPy is not installed"),
        (LinkprobeError("Something is amiss."), 2, "Something is amiss"),
        (ZeroDivisionError(), 4, "internal error"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_a_check_that_measures_nothing_says_why_in_every_output(cli, monkeypatch, error, code, words):
    monkeypatch.setattr(Watchdog, "call", raising(error))
    result = cli("check", *PAIR, *stale(*KINDS))
    assert (result.code, result.out, words in result.err) == (code, "", True)
    assert_all_say(words)
    assert (document()["complete"], document()["measurements"]) == (False, [])


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (("--fault", "busy:0", "--fault", "busy:1"), 3, "busy"),
        (("--devices", "7"), 2, "names no GPU"),
        (("--policy", "gone.toml"), 2, "gone.toml"),
        (("-o", "node"), 2, "is not empty"),
    ],
)
def test_a_check_that_cannot_begin_says_why_in_every_output(cli, arguments, code, words):
    assert cli("check", *PAIR, *arguments, *stale(*KINDS)).code == code
    assert_all_say(words)


def test_a_terminated_check_says_so_in_every_output():
    with spawn("check", *PAIR[:2], "--rounds", "500", *stale(*KINDS), stderr=subprocess.PIPE) as process:
        assert b"Measuring" in process.stderr.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
    assert_all_say("interrupted")


@pytest.mark.parametrize(("level", "otherwise"), [((), 3), (("--fail-on", "critical"), 0)])
def test_no_gpu_fails_a_policy_that_counts_them(cli, monkeypatch, level, otherwise):
    monkeypatch.setattr(Watchdog, "call", raising(NoGpu("No GPU was found.")))
    Path("eight.toml").write_text("format = 1\n[expect]\ngpus = 8\n")
    Path("silent.toml").write_text("format = 1\n")
    assert cli("check", *level).code == cli("check", *level, "--policy", "silent.toml").code == otherwise
    assert cli("check", *level, "--policy", "eight.toml", *stale(*KINDS)).code == 1
    assert [(a["rule"], a["severity"]) for a in document()["alerts"]] == [("unexpected-topology", "critical")]
    assert_all_say("0 GPUs, and the policy expects 8", "fail")


def test_gpus_that_could_not_be_listed_are_not_counted_and_redaction_holds(cli, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "node17")
    monkeypatch.setattr(Watchdog, "call", raising(NothingToMeasure("node17 has no driver.")))
    Path("eight.toml").write_text("format = 1\n[expect]\ngpus = 8\n")
    result = cli("check", "--policy", "eight.toml", "--redact", "--json", "-")
    assert (result.code, json.loads(result.out)["alerts"], "node17" in result.out) == (3, [], False)


def test_analyze_says_that_its_input_is_gone(cli):
    result = cli("analyze", "gone", *stale(*KINDS))
    assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 1)
    assert_all_say("Cannot read gone")


@pytest.mark.parametrize("command", [("compare", "node", "gone"), ("fleet", "gone")])
def test_compare_and_fleet_say_that_their_input_is_gone(cli, command):
    result = cli(*command, *stale("json", "html"))
    assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 1)
    assert (document()["verdict"], "gone" in document()["remarks"][0]) == ("inconclusive", True)
    assert "inconclusive" in Path("html").read_text("utf-8")


def test_a_fleet_that_is_gone_has_no_rows(cli):
    assert cli("fleet", "gone", *stale("parquet")).code == 2
    assert len(pq.read_table("parquet")) == 0


def test_an_output_that_cannot_be_made_is_removed_and_the_others_stand(cli, monkeypatch):
    monkeypatch.setattr("linkprobe.analyze.views.prometheus.render_prometheus", raising(ZeroDivisionError()))
    assert cli("analyze", "node", *stale("json", "prometheus")).code == 4
    assert (document()["verdict"], Path("prometheus").exists()) == ("pass", False)


def test_bad_arguments_touch_no_output(cli):
    assert cli("check", *PAIR, "--sizes", "many", *stale("json")).code == 2
    assert Path("json").read_text() == YESTERDAY


@pytest.mark.parametrize(
    "command",
    [
        "analyze logs --json logs/run.txt",
        "analyze links --json logs/run.txt",
        "topo logs --json logs/run.txt",
        "compare node logs --html logs/run.txt",
        "fleet node logs/run.txt --json logs/run.txt",
        "fleet . --parquet logs/run.txt",
        "fleet . --parquet node/samples.parquet",
        "info --simulate single-gpu --json node/run.parquet",
        "policy node -o node/links.parquet",
        "analyze node --csv node/attributes.parquet",
        "check --simulate single-gpu -o new --json new/run.parquet",
        "check --simulate single-gpu -o new --json new/rounds",
        "check --simulate single-gpu -o new --json new",
    ],
)
def test_no_output_replaces_an_input_or_a_table(cli, command):
    for folder in ("logs", "links"):
        Path(folder).mkdir()
    shutil.copy(LOG, "logs/run.txt")
    Path("links/run.txt").symlink_to("../logs/run.txt")
    Path("node/attributes.parquet").unlink()

    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before, result = files(), cli(*command.split())
    assert (result.code, "would write over" in result.err, files() == before) == (2, True, True)


@pytest.mark.parametrize("command", ["analyze logs", "analyze node", "fleet ."])
def test_a_report_among_the_inputs_can_be_written_again(cli, command):
    Path("logs").mkdir()
    shutil.copy(LOG, "logs")
    name, folder = command.split()
    arguments = (name, folder, "--json", f"{folder}/r.json", "--html", f"{folder}/r.html")
    assert cli(*arguments).code == cli(*arguments).code != 2


@pytest.mark.parametrize(
    ("command", "stream", "words"),
    [
        ("analyze node --json /dev/stdout", "stdout", '"verdict": "pass"'),
        ("analyze node --json /dev/stderr", "stderr", '"verdict": "pass"'),
        ("policy node -o /dev/stdout", "stdout", "gpus = 2"),
    ],
)
def test_a_redirected_stream_is_written_to_and_not_replaced(command, stream, words):
    log = Path("log")
    log.write_text("earlier\n")
    with log.open("a") as file:
        assert spawn(*command.split(), **{stream: file}).wait() == 0
        assert os.path.samestat(os.fstat(file.fileno()), log.stat())
    first, _, rest = log.read_text().partition("\n")
    assert (first, words in rest, "linkprobe pass" in rest.splitlines()[-1]) == ("earlier", True, False)


@pytest.mark.parametrize(("source", "verdict"), [("node", "pass"), ("gone", "inconclusive")])
def test_a_named_pipe_is_written_to(cli, source, verdict):
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(document, "pipe")
        cli("analyze", source, "--json", "pipe")
    assert (received.result()["verdict"], Path("pipe").is_fifo()) == (verdict, True)


def test_reports_may_go_in_and_beside_the_new_capture(cli):
    assert cli("check", *PAIR, "-o", "a/new", "--html", "a/new/r.html", "--json", "a/r.json").code == 0
    assert read_capture(Path("a/new")).run.complete and Path("a/new/r.html").stat().st_size
    assert document("a/r.json")["verdict"] == "pass"
    assert cli("check", *PAIR, "--devices", "7", "-o", "b", "--json", "b/r.json").code == 2
    assert document("b/r.json")["verdict"] == "inconclusive"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_folder_whose_name_is_not_utf_8(cli):
    odd = os.fsdecode(b"caf\xe9")
    assert cli("capture", *PAIR, "--redact", "-o", f"{odd}/a").code == 0
    assert cli("check", *PAIR, "-o", f"{odd}/b", "--json", f"{odd}/b/{odd}.json").code == 0
    shutil.copytree("node", f"{odd}/damaged")
    Path(odd, "damaged/links.parquet").write_text("")
    for command, kinds, code in (
        (("analyze", f"{odd}/a"), KINDS, 0),
        (("analyze", f"{odd}/damaged"), KINDS, 2),
        (("compare", f"{odd}/a", f"{odd}/b"), ("json", "html"), 0),
        (("compare", f"{odd}/a", f"{odd}/damaged"), ("json", "html"), 2),
        (("fleet", odd), ("json", "html", "parquet"), 3),
    ):
        assert cli(*command, *stale(*kinds)).code == code
        assert document()["verdict"] == ("inconclusive" if code else "pass")
        assert "</html>" in Path("html").read_text("utf-8")
    assert len(pq.read_table("parquet")) == 3


@pytest.mark.parametrize(
    "command",
    [
        "capture --simulate single-gpu -o URL",
        "capture --simulate URL -o new",
        "check --simulate single-gpu -o URL",
        "check --simulate single-gpu --prometheus URL",
        "analyze URL",
        "analyze node --policy URL",
        "compare node URL",
        "fleet URL",
        "fleet node --expect URL",
        "import URL -o new",
        "import log -o URL",
        "policy URL -o new",
        "policy node -o URL",
        "topo URL",
        "info --simulate URL",
        "demo -o URL",
    ],
)
def test_a_url_is_refused(cli, command):
    result = cli(*command.replace("URL", "s3://bucket/x").split())
    assert (result.code, len(result.err.splitlines()), "s3://bucket/x is a URL" in result.err) == (2, 1, True)
    assert list(Path().iterdir()) == [Path("node")]


def test_python_refuses_a_url_too():
    url = "s3://bucket/x"
    for call in (
        lambda: linkprobe.make_capture(url, simulate="single-gpu"),
        lambda: linkprobe.analyze_sources("node", policy=url),
        lambda: linkprobe.compare_sources("node", url),
        lambda: linkprobe.read_tables(url),
    ):
        with pytest.raises(LinkprobeError, match="is a URL"):
            call()


def test_host_and_time_are_filled_in_every_output_path(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("socket.gethostname", lambda: "node7.example.org")
    name = "{host}-{time}"
    cli("check", "--simulate", "single-gpu", "--quick", "-o", name, "--json", f"{name}/{name}{{kept}}.json")
    (folder,) = tmp_path.glob("node7-*")
    assert re.fullmatch(r"node7-\d{8}T\d{6}Z", folder.name)
    assert (folder / f"{folder.name}{{kept}}.json").is_file()
    for command in (
        ("pack", folder, "-o"),
        ("policy", folder, "-o"),
        ("fleet", folder, "--csv"),
        ("topo", folder, "--json"),
    ):
        cli(*command, f"{{host}}.{command[0]}")
        assert (tmp_path / f"node7.{command[0]}").is_file()
