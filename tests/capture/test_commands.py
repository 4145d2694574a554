import getpass
import json
import socket

import pyarrow.parquet as pq
import pytest

from linkprobe.capture.sweep.redact import Redactor
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.read import read_capture
from linkprobe.schemas.tables import Device, Run, State
from linkprobe.schemas.vocabulary import Fact, Origin, Phase
from tests.support import simulated

PAIR = ("--simulate", "nvlink-pair-2", "--quick")


def test_capture_writes_a_folder_named_for_host_and_time(cli, tmp_path):
    arguments = ("--label", "rack=12", "--label", "note=a=b", "--sizes", "16 mib, 1MB", "--seed", "7")
    result = cli("capture", "-o", tmp_path / "{host}/{time}", *PAIR, *arguments)
    (folder,) = (tmp_path / socket.gethostname().split(".")[0]).glob("2*T*Z")
    run = read_capture(folder).run
    assert result.code == 0
    assert "simulated timings" in result.out
    assert "should take about" in result.err
    assert (run.origin, run.complete, run.seed) == ("simulated", True, 7)
    assert (run.labels, run.settings["sizes"]) == ({"rack": "12", "note": "a=b"}, "1MB,16MiB")
    assert all(file.suffix == ".parquet" for file in folder.iterdir())


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("corrupt:0-1", 1, "gpu0 to gpu1, 64 MiB: bytes differ"),
        ("error:1-0", 1, "failed twice"),
        ("busy:1", 3, "gpu1 was skipped"),
        ("staged:0-1", 0, ""),
    ],
)
def test_capture_judges_bytes_and_not_speed(cli, tmp_path, fault, code, words):
    result = cli("capture", "-o", tmp_path, *PAIR, "--fault", fault)
    assert (result.code, words in result.err) == (code, True)


def test_one_gpu_with_the_peer_suite_says_one_line_and_writes_nothing(cli, tmp_path):
    result = cli("capture", "-o", tmp_path / "new", "--simulate", "single-gpu", "--suite", "peer")
    assert (result.code, result.out, len(result.err.splitlines())) == (3, "", 1)
    assert "need two GPUs" in result.err
    assert not list(tmp_path.iterdir())


def test_with_fail_on_nothing_to_measure_drains_no_node(cli):
    arguments = ("check", "--simulate", "single-gpu", "--suite", "peer")
    assert (cli(*arguments).code, cli(*arguments, "--fail-on", "warning").code) == (3, 0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--sizes", "16 parsecs"), "--sizes: '16 parsecs' is not a size"),
        (("--sizes", "0"), "not a size"),
        (("--sizes", ","), "the list is empty"),
        (("--suite", "pear"), "Did you mean peer?"),
        (("--devices", "0,9"), "'9' names no GPU"),
        (("--rounds", "0"), "--rounds is 0"),
        (("--seed", "-1"), "--seed is -1"),
        (("--budget", "soon"), "--budget: 'soon' is not a duration"),
        (("--timeout", "0s"), "--timeout: '0s' is not a duration"),
        (("--label", "rack"), "not KEY=VALUE"),
        (("--label", "a=1", "--label", "a=2"), "two values"),
        (("--fault", "gremlins"), "gremlins"),
    ],
)
def test_bad_options_get_one_line_and_leave_no_folder(cli, tmp_path, arguments, words):
    result = cli("capture", "-o", tmp_path / "new", *PAIR, *arguments)
    assert (result.code, len(result.err.splitlines())) == (2, 1)
    assert words in result.err
    assert not list(tmp_path.iterdir())


def test_a_fault_needs_a_simulated_machine(cli, tmp_path):
    result = cli("capture", "-o", tmp_path, "--fault", "staged:0-1")
    assert (result.code, "Add --simulate" in result.err) == (2, True)


@pytest.mark.parametrize("flag", ["-o", "--html"])
def test_an_unwritable_output_is_found_before_measuring(cli, tmp_path, flag):
    (tmp_path / "file").touch()
    result = cli("check", *PAIR, flag, tmp_path / "file/below")
    assert (result.code, "Measuring" in result.err, "Cannot write" in result.err) == (2, False, True)


def test_check_keeps_standard_output_for_json(cli, tmp_path):
    result = cli("check", *PAIR, "--fault", "staged:0-1", "--json", "-", "-o", tmp_path)
    (alert,) = json.loads(result.out)["alerts"]
    assert (result.code, alert["rule"], alert["pairs"]) == (1, "fast-path-unused", [["gpu0", "gpu1"]])
    assert cli("analyze", tmp_path, "--json", "-").out == result.out


@pytest.mark.parametrize(
    ("fault", "rule"), [("staged:2-5", "fast-path-unused"), ("corrupt:2-5", "corrupt-copy")]
)
def test_a_budget_of_20_seconds_on_eight_gpus_still_catches(fault, rule):
    from linkprobe.analyze.node.judge import analyze

    capture = simulated("h100-switch-8", fault, budget_seconds=20)
    assert [(alert.rule, alert.pairs) for alert in analyze(capture).alerts] == [(rule, (("gpu2", "gpu5"),))]


def test_redact_leaves_no_name_in_any_file(cli, tmp_path):
    plain = simulated("mi300x-8", "busy:1", quick=True, devices=("0", "1"))
    host, uuid = plain.run.host, plain.devices[0].uuid
    secrets = {host, *(row.text for row in plain.state if row.name == Fact.JOB)}
    secrets |= {name for device in plain.devices for name in (device.uuid, device.serial, device.hive_id)}
    arguments = ("--fault", "busy:1", "--devices", f"{uuid},1", "--label", f"node={host}", "--redact")
    cli("capture", "-o", tmp_path, "--simulate", "mi300x-8", "--quick", *arguments)
    stored = "".join(str(pq.read_table(file).to_pylist()) for file in tmp_path.iterdir())
    assert "gpu7" in stored
    assert [secret for secret in secrets if secret in stored] == []
    assert read_capture(tmp_path).run.redacted


def test_redact_searches_free_text_too(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "operator7")
    error = "node17: cannot open /home/someone/lib.so as operator7 for /dev/kfd"
    run = Run(origin=Origin.MEASURED, host="node17.example", runtime_error=error)
    state = [
        State("machine", Phase.BEFORE, Fact.ENVIRONMENT, text="CUDA_VISIBLE_DEVICES=GPU-4af2,MIG-12ab-9")
    ]
    capture = Capture(run, (Device(id="gpu0"),), (), tuple(state))
    redacted = Redactor(run, capture.devices).capture(capture)
    assert redacted.run.runtime_error == "[redacted]: cannot open [redacted] as [redacted] for /dev/kfd"
    assert redacted.state[0].text == "CUDA_VISIBLE_DEVICES=[redacted],[redacted]"


def test_info_lists_more_at_each_level(cli):
    def info(*arguments):
        return json.loads(cli("info", "--simulate", "a100-bridged-4", "--json", "-", *arguments).out)

    assert info("--detail", "0")["attributes"] == {}
    main = info("--device", "2")
    assert (main["origin"], main["device"]["id"], len(main["attributes"])) == ("simulated", "gpu2", 32)
    assert main["attributes"]["warpSize"] == 32
    assert main["attributes"].items() < info("--detail", "3")["attributes"].items()
    assert cli("info", "--simulate", "single-gpu", "--detail", "4").code == 2


@pytest.mark.parametrize("flag", ["--mem-bench", "--mem_bench"])
def test_info_measures_eight_figures_with_their_spread(cli, flag):
    printed = cli("info", "--simulate", "h100-switch-8", "--device", "5", "--detail", "0", flag).out
    figures = [line for line in printed.splitlines() if "...." in line and " to " in line.split("....")[-1]]
    assert len(figures) == 8
    assert "of the limit" in figures[-1]
    assert printed.startswith("Simulated")


def test_the_demo_finds_its_faults_and_can_be_run_again(cli, tmp_path):
    (tmp_path / "capture").mkdir()
    result = cli("demo", "-o", tmp_path)
    alerts = json.loads(cli("analyze", tmp_path / "capture-2", "--json", "-").out)["alerts"]
    assert result.code == 0
    assert "imulated" in (tmp_path / "report-2.html").read_text(encoding="utf-8")
    assert {(alert["rule"], *alert["gpus"]) for alert in alerts if alert["severity"] != "note"} == {
        ("fast-path-unused",),
        ("link-degraded", "gpu3"),
        ("link-degraded", "gpu6"),
    }


def test_redact_takes_domains_keys_and_uuid_prefixes_and_leaves_bare_numbers():
    labels = {"fqdn": "node17.hpc.example.org", "node17": "x", "gpu": "200ef1a9-78c2-dbaa"}
    run = Run(origin=Origin.MEASURED, host="node17", kernel_version="5.15.0-119", labels=labels)
    capture = Capture(run, (Device(id="gpu0", hive_id="0"),), ())
    redacted = Redactor(run, capture.devices).capture(capture).run
    assert redacted.labels == {"fqdn": "[redacted]", "[redacted]": "x", "gpu": "[redacted]"}
    assert redacted.kernel_version == "5.15.0-119"
