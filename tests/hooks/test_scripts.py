"""The Slurm hook's rarer cases, the manual's two lines and the CronJob's command, with no scheduler."""

import json
import re
import shlex

import pytest

from tests.hooks.support import (
    BROKEN_INSTALL,
    EXAMPLES,
    MANUAL,
    install_hook,
    lines_of,
    linux_only,
    program,
    recorder,
    run,
    simulating,
)

pytestmark = linux_only

EPILOG = {"SLURM_SCRIPT_CONTEXT": "epilog_slurmd", "SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0,1"}
FAILS = "echo 'linkprobe fail: gpu0 is slow'; exit 1"
DRAIN = ["update", "NodeName=node1", "State=DRAIN"]


def run_hook(folder, linkprobe, variables=EPILOG, **settings):
    """Returns the exit code, and what scontrol was given after the question about the node's state."""
    program(folder / "linkprobe", linkprobe)
    if not (folder / "scontrol").exists():
        recorder(folder / "scontrol")
    (folder / "tmp").mkdir()
    environment = {"SLURMD_NODENAME": "node1", "TMPDIR": str(folder / "tmp"), **variables}
    code = run(install_hook(folder, **settings), env=environment).returncode
    assert list((folder / "tmp").iterdir()) == []
    return code, lines_of(folder / "scontrol.log")[3:]


@pytest.mark.parametrize(
    ("linkprobe", "variables", "settings", "logged"),
    [
        (simulating("busy:1"), {}, {}, "(exit 3): linkprobe inconclusive"),
        (simulating(), {"SLURM_JOB_GPUS": "9"}, {}, "(exit 2): linkprobe: '9' names no GPU"),
        ("echo 'linkprobe: another run is measuring' >&2; exit 3", {}, {}, "(exit 3): linkprobe: another"),
        ("exec sleep 600", {}, {"LIMIT": 0.1}, "(exit 124)"),
        ("kill -KILL $$", {}, {}, "(exit 137)"),
        (FAILS, {}, {"LINKPROBE": "/nonexistent/linkprobe"}, "(exit 127)"),
        (FAILS, {"TMPDIR": "/nonexistent"}, {}, "no temporary folder"),
    ],
    ids=["busy", "bad usage", "locked", "hang", "killed", "not installed", "nowhere to write"],
)
def test_the_hook_logs_its_own_trouble_and_does_not_drain(tmp_path, linkprobe, variables, settings, logged):
    assert run_hook(tmp_path, linkprobe, EPILOG | variables, **settings) == (0, [])
    assert logged in lines_of(tmp_path / "logger.log")[-1]


def test_folders_that_cannot_be_made_do_not_hide_a_finding(tmp_path):
    settings = {"KEEP": "/dev/null/kept", "METRICS": "/dev/null/metrics/linkprobe.prom"}
    code, update = run_hook(tmp_path, simulating("pcie-width:1:8"), {}, **settings)
    assert (code, update[:3]) == (0, DRAIN)


def test_a_failed_scontrol_leaves_the_drain_to_slurm(tmp_path):
    program(tmp_path / "scontrol", "exit 1")
    assert run_hook(tmp_path, FAILS)[0] == 1


@pytest.mark.parametrize(
    ("visible", "devices"), [("0,1", ["0,1"]), ("GPU-aa,GPU-bb", ["GPU-aa,GPU-bb"]), ("0,MIG-aa", [])]
)
def test_the_epilog_names_the_gpus_and_hides_none_from_the_runtime(tmp_path, visible, devices):
    names = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"]
    linkprobe = f'echo "$3${"$".join(names)}" > {shlex.quote(str(tmp_path / "seen"))}'
    assert run_hook(tmp_path, linkprobe, EPILOG | dict.fromkeys(names, visible)) == (0, [])
    assert lines_of(tmp_path / "seen") == devices


def run_manual_line(folder, linkprobe, start, shell):
    (line,) = [line for line in lines_of(MANUAL) if line.startswith(start)]
    program(folder / "linkprobe", linkprobe)
    recorder(folder / "scontrol")
    environment = {"PATH": f"{folder}:/usr/bin:/bin", "SLURMD_NODENAME": "node1"}
    line = line.removeprefix("* || ").replace("/opt/linkprobe/bin/", "")
    return run(shell, "-ec", line, env=environment).returncode


@pytest.mark.parametrize(
    "linkprobe", [simulating(), simulating("busy:1"), BROKEN_INSTALL], ids=["healthy", "busy", "broken"]
)
def test_the_manuals_lines_drain_on_nothing_but_a_finding(tmp_path, linkprobe):
    recorder(tmp_path / "die")
    assert run_manual_line(tmp_path, linkprobe, "if reason=", "sh") == 0
    assert run_manual_line(tmp_path, linkprobe, "* || ", "bash") == 0
    assert list(tmp_path.glob("*.log")) == []


def test_the_manuals_drain_line_gives_the_finding(tmp_path):
    assert run_manual_line(tmp_path, simulating("slow:0-1:0.5"), "if reason=", "sh") == 0
    *update, reason = lines_of(tmp_path / "scontrol.log")
    assert update == DRAIN
    assert re.fullmatch(r"Reason=linkprobe fail \(simulated\): gpu0 -> gpu1: .* siblings' .*", reason)


def test_the_nhc_line_gives_the_finding_without_apostrophes(tmp_path):
    recorder(tmp_path / "die")
    run_manual_line(tmp_path, '''echo "linkprobe fail: its siblings' rate"''', "* || ", "bash")
    assert lines_of(tmp_path / "die.log") == ["1", "linkprobe fail: its siblings rate"]


def test_the_cronjobs_command_leaves_captures_for_fleet(tmp_path, cli):
    manifest = (EXAMPLES / "kubernetes" / "cronjob.yaml").read_text(encoding="utf-8")
    _, *arguments = json.loads(re.search(r"command: (.*)", manifest)[1].replace("/captures", str(tmp_path)))
    assert cli(*arguments, "--simulate", "nvlink-pair-2").code == 0
    assert len(json.loads(cli("fleet", tmp_path, "--json", "-").out)["nodes"]) == 1
