import json
from dataclasses import replace
from datetime import timedelta

import pandas as pd
import pytest

from linkprobe import parallel as workers
from linkprobe.analyze.fleet.gpus import gpu_lines
from linkprobe.analyze.model.method import Kind
from linkprobe.analyze.node.judge import analyze
from linkprobe.analyze.policy.file import Policy
from linkprobe.analyze.views.json import fleet_document
from linkprobe.schemas.vocabulary import LinkClass
from tests.analyze.compare.support import (
    healthy,
    node,
    on_day,
    redacted,
    renamed,
    save,
    scaled,
    survey,
    to_host,
    with_links,
    with_run,
    without_gpu1,
)
from tests.support import simulated


def faults(fleet):
    """The rules that failed each node."""
    found = {n.name: {alert.rule for alert in n.alerts if alert.severity != "note"} for n in fleet.nodes}
    return {name: rules for name, rules in found.items() if rules}


def test_a_healthy_fleet_passes(tmp_path):
    fleet = survey([save(tmp_path, healthy(8))])
    assert (fleet.verdict, faults(fleet), fleet.remarks) == ("pass", {}, ())
    assert [len(group.nodes) for group in fleet.groups] == [8]


def test_the_uniformly_slow_node_is_found_and_the_worst_come_first(tmp_path):
    sick = [node("slow", "slow-all:0.9"), node("wrong", "corrupt:0-1"), node("slower", "slow-all:0.85")]
    fleet = survey([save(tmp_path, [*healthy(8), *sick])])
    assert [n.name for n in fleet.nodes[:3]] == ["wrong", "slower", "slow"]
    assert faults(fleet).keys() == {"wrong", "slower", "slow"}
    assert (faults(fleet)["slow"], faults(fleet)["wrong"]) == ({"node-outlier"}, {"corrupt-copy"})
    assert fleet.nodes[2].share == pytest.approx(0.88, abs=0.03)
    spread = fleet.groups[0].distributions[0]
    assert (spread.headline, spread.outliers) == (True, (1, 2))
    assert spread.values[fleet.groups[0].nodes.index(2)] < spread.limit < spread.median


def test_of_two_nodes_the_slower_is_the_outlier(tmp_path):
    fleet = survey([save(tmp_path, [node(), node("slow", "slow-all:0.9")])])
    assert faults(fleet) == {"slow": {"node-outlier"}}


def test_a_slow_majority_is_pointed_out(tmp_path):
    fleet = survey([save(tmp_path, [*(scaled(capture, 0.9) for capture in healthy(5)), node("good")])])
    assert any("far faster: good" in remark for remark in fleet.remarks)


def test_a_fleet_that_is_spread_wide_has_no_outlier_within_its_spread(tmp_path):
    spread = [scaled(capture, 0.88 + 0.03 * place, to_host) for place, capture in enumerate(healthy(8))]
    assert not any("node-outlier" in rules for rules in faults(survey([save(tmp_path, spread)])).values())


def test_a_node_that_lost_a_link_or_a_gpu_stays_with_like_nodes(tmp_path):
    bridge = {("gpu0", "gpu1"), ("gpu1", "gpu0")}
    unbridged = with_links(node("no-bridge"), bridge, link_class=LinkClass.PCIE_HOST, link_count=None)
    sick = [without_gpu1(node("no-gpu")), unbridged, node("lanes", "lanes-down:0:4")]
    fleet = survey([save(tmp_path, [*healthy(4), *sick])])
    assert len(fleet.groups) == 1
    summaries = {n.name: a.summary for n in fleet.nodes for a in n.alerts if a.rule == "node-outlier"}
    assert summaries.keys() == {"no-gpu", "no-bridge", "lanes"}
    assert summaries["no-gpu"] == "whole machine: 3 usable GPUs where like nodes have 4"


def test_unlike_machines_are_not_set_against_each_other(tmp_path):
    halves = [renamed(node(f"half{n}"), {"gpu2": None, "gpu3": None}) for n in range(3)]
    fleet = survey([save(tmp_path, [*healthy(4), *halves, node("lone", machine="nvlink-pair-2")])])
    assert [len(group.nodes) for group in fleet.groups] == [4, 3, 1]
    assert not any("node-outlier" in rules for rules in faults(fleet).values())
    assert any("No other node is like lone" in remark for remark in fleet.remarks)


def test_one_node_with_a_spare_gpu_does_not_fail_all_the_others(tmp_path):
    fleet = survey([save(tmp_path, [*map(without_gpu1, healthy(4)), node("larger")])])
    assert not any("node-outlier" in rules for rules in faults(fleet).values())


def test_each_host_is_judged_by_its_latest_capture(tmp_path):
    old, new = on_day(node("a", "staged:0-1"), 1), on_day(node("a"), 2)
    fleet = survey([save(tmp_path, {"a/z": old, "a/b": new}), tmp_path / "a"])
    assert (fleet.verdict, [n.capture for n in fleet.nodes]) == ("pass", [str(tmp_path / "a" / "b")])
    assert any("1 older one" in remark for remark in fleet.remarks)


def test_redacted_nodes_go_by_their_paths(tmp_path):
    fleet = survey([save(tmp_path, {"x": redacted(node()), "y": redacted(node("b", "slow-all:0.9"))})])
    assert faults(fleet) == {str(tmp_path / "y"): {"node-outlier"}}


def upgraded(capture, factor):
    later = capture.run.started_at + timedelta(hours=1)
    return with_run(scaled(capture, factor, to_host), driver_version="new", started_at=later)


def test_by_gives_one_regression_in_place_of_many_outliers(tmp_path):
    captures = [*healthy(12)[:8], *(upgraded(capture, 0.85) for capture in healthy(12)[8:])]
    fleet = survey([save(tmp_path, captures)], by="driver")
    (alert,) = (alert for alert in fleet.alerts if alert.severity != "note")
    assert (alert.rule, alert.hosts) == ("regression", ("n08", "n09", "n10", "n11"))
    (contrast,) = fleet.groups[0].contrasts
    assert (contrast.value, contrast.nodes, contrast.baseline_nodes) == ("new", 4, 8)
    slower = [row for row in contrast.rows if row.ratio.change == "slower"]
    assert {(row.measure.test.kind, row.count) for row in slower} == {("gpu-to-host", 4)}
    assert slower[0].ratio.low < 0.85 < slower[0].ratio.high


def test_by_blames_the_majority_where_that_is_the_slower(tmp_path):
    captures = [*(upgraded(capture, 0.85) for capture in healthy(8)[:5]), *healthy(8)[5:]]
    fleet = survey([save(tmp_path, captures)], by="driver")
    assert [len(alert.hosts) for alert in fleet.alerts if alert.rule == "regression"] == [5]


def test_by_uses_a_hosts_earlier_capture_with_another_driver(tmp_path):
    save(tmp_path / "old", healthy(4))
    save(tmp_path / "new", [upgraded(capture, 0.85) for capture in healthy(4)])
    fleet = survey([tmp_path], by="driver")
    assert (len(fleet.nodes), fleet.verdict) == (4, "fail")


def test_a_slow_driver_that_no_node_has_any_more_is_only_a_note(tmp_path):
    save(tmp_path / "old", [on_day(upgraded(capture, 0.85), 1) for capture in healthy(4)])
    save(tmp_path / "new", healthy(4))
    fleet = survey([tmp_path], by="driver")
    assert fleet.verdict == "pass"
    assert [alert.severity for alert in fleet.alerts if alert.rule == "regression"] == ["note"]


def test_by_takes_a_label_and_refuses_an_unknown_key(cli, tmp_path):
    save(tmp_path, [with_run(capture, labels={"rack": "ab"[n % 2]}) for n, capture in enumerate(healthy(8))])
    result = cli("fleet", tmp_path, "--by", "rack")
    assert (result.code, "By rack: B is b (4 nodes)" in result.out) == (0, True)
    result = cli("fleet", tmp_path, "--by", "rak")
    assert (result.code, "rack" in result.err, "driver" in result.err) == (2, True, True)


def test_expected_hosts_that_are_missing_fail(cli, tmp_path):
    save(tmp_path, [*healthy(2), with_run(node("pod-17"), labels={"node": "n02"})])
    (tmp_path / "hosts.txt").write_text("n[00-03]\n", encoding="utf-8")
    result = cli("fleet", tmp_path, "--expect", tmp_path / "hosts.txt", "--json", "-")
    document = json.loads(result.out)
    assert (result.code, document["missing"]) == (1, ["n03"])
    (alert,) = (alert for alert in document["alerts"] if alert["severity"] != "note")
    assert (alert["rule"], alert["hosts"], alert["capture"]) == ("node-missing", ["n03"], None)


def test_no_capture_at_all_means_every_expected_host_is_missing(cli, tmp_path):
    (tmp_path / "hosts.txt").write_text("a\nb\n", encoding="utf-8")
    outputs = [
        "--html",
        tmp_path / "f.html",
        "--parquet",
        tmp_path / "f.parquet",
        "--json",
        tmp_path / "f.json",
    ]
    result = cli("fleet", tmp_path, "--expect", tmp_path / "hosts.txt", *outputs)
    assert (result.code, "2 missing" in result.out) == (1, True)


@pytest.mark.parametrize("damage", ["truncated", "no run", "only the claim"])
def test_a_damaged_capture_is_listed_and_the_fleet_does_not_pass(tmp_path, damage):
    folder = save(tmp_path, healthy(3)) / "n01"
    if damage == "truncated":
        (folder / "samples.parquet").write_bytes((folder / "samples.parquet").read_bytes()[:100])
    elif damage == "no run":
        (folder / "run.parquet").unlink()
    else:
        for table in list(folder.iterdir()):
            table.unlink()
        (folder / "rounds").mkdir()
    fleet = survey([tmp_path])
    assert (fleet.verdict, len(fleet.nodes)) == ("inconclusive", 2)
    assert [item.capture for item in fleet.skipped] == [str(folder)]


def test_a_partial_capture_does_not_pass(tmp_path):
    fleet = survey([save(tmp_path, [*healthy(2), with_run(node("cut"), complete=False)])])
    assert (fleet.verdict, fleet.nodes[0].name) == ("inconclusive", "cut")


def test_links_are_followed_once_and_snapshots_are_not(tmp_path):
    save(tmp_path / "store", healthy(2))
    save(tmp_path / "chosen" / ".snapshot", [node("old")])
    try:
        (tmp_path / "chosen" / "link").symlink_to(tmp_path / "store")
        (tmp_path / "store" / "loop").symlink_to(tmp_path)
    except OSError:
        pytest.skip("this system does not allow symbolic links")
    assert sorted(n.name for n in survey([tmp_path / "chosen"]).nodes) == ["n00", "n01"]


@pytest.mark.parametrize("name", ["absent", "."])
def test_a_path_without_captures_is_one_clear_error(cli, tmp_path, name):
    result = cli("fleet", tmp_path / name)
    assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 1)


def test_the_policy_reaches_each_node_and_the_outlier_rule(tmp_path):
    save(tmp_path, [*healthy(3), node("slow", "slow-all:0.9"), node("wrong", "corrupt:0-1")])
    fleet = survey([tmp_path], policy=Policy(silenced={"node-outlier": "known", "corrupt-copy": "known"}))
    assert faults(fleet) == {}


def test_the_outputs(cli, tmp_path):
    hostile = with_run(node("slow", "slow-all:0.9"), host="\x1b[2Jslow", labels={"rack": "r1"})
    save(tmp_path / "captures", {"a": healthy(2)[0], "b": healthy(2)[1], "c": hostile})
    (tmp_path / "hosts.txt").write_text("gone\n", encoding="utf-8")
    files = {flag: tmp_path / f"fleet.{flag}" for flag in ("json", "parquet", "html")}
    flags = [word for flag, file in files.items() for word in (f"--{flag}", file)]
    result = cli("fleet", tmp_path / "captures", "--expect", tmp_path / "hosts.txt", *flags)
    assert (result.code, "\x1b" in result.out, "Simulated" in result.out) == (1, False, True)

    document = json.loads(files["json"].read_text(encoding="utf-8"))
    assert (
        " ".join(document)
        == "schema verdict summary origin remarks alerts by missing skipped groups nodes coverage"
    )
    assert (document["alerts"][0]["rule"], document["origin"]) == ("node-outlier", "simulated")
    assert document["alerts"][0]["capture"] == str(tmp_path / "captures" / "c")

    table = pd.read_parquet(files["parquet"])
    assert " ".join(table.columns) == (
        "host capture verdict summary rules share peer_gb_per_s host_to_gpu_gb_per_s gpu_to_host_gb_per_s "
        "device_memory_gb_per_s group origin complete started_at gpus model driver runtime kernel "
        "firmware labels nccl"
    )
    assert list(table.verdict) == ["fail", "pass", "pass", "missing"]
    assert table.peer_gb_per_s[0] / table.peer_gb_per_s[1] == pytest.approx(0.9, abs=0.02)
    assert table.peer_gb_per_s[1] > 200
    assert json.loads(table.labels[0]) == {"rack": "r1"}
    assert "n01" in files["html"].read_text(encoding="utf-8")


def test_the_local_cores_give_the_same_result(tmp_path, monkeypatch):
    save(tmp_path, [*healthy(8), node("slow", "slow-all:0.9"), replace(node("empty"), devices=())])
    alone = fleet_document(survey([tmp_path]))
    monkeypatch.setattr(workers, "_CAPTURES_PER_PROCESS", 1)
    monkeypatch.setattr(workers, "permitted_cpus", lambda: {0, 1})
    assert fleet_document(survey([tmp_path])) == alone
    assert (len(alone.nodes), len(alone.skipped)) == (9, 1)


def test_an_outliers_two_losses_are_two_findings(tmp_path):
    sick = scaled(scaled(node("sick"), 0.75, to_host), 0.9, lambda src, dst: src == dst)
    fleet = survey([save(tmp_path, [*healthy(8), sick])])
    summaries = [alert.summary for alert in fleet.nodes[0].alerts if alert.rule == "node-outlier"]
    assert [summary.partition(",")[0] for summary in summaries] == ["GPU to host", "device memory"]


@pytest.mark.parametrize(("others", "blamed"), [(0, True), (3, False)])
def test_an_outliers_driver_is_not_blamed_if_others_run_it_at_full_speed(tmp_path, others, blamed):
    unharmed = [upgraded(capture, 1) for capture in healthy(12)[8 : 8 + others]]
    fleet = survey([save(tmp_path, [*healthy(8), *unharmed, upgraded(node("slow"), 0.8)])])
    (alert,) = (alert for alert in fleet.nodes[0].alerts if alert.rule == "node-outlier")
    assert any("its driver is new" in cause for cause in alert.causes) is blamed


def test_a_gpus_host_rate_is_its_fastest_where_no_node_is_known_to_be_near():
    capture = simulated("a100-bridged-4", sizes=(2**26,), rounds=3)
    capture = replace(scaled(capture, 0.5, lambda *pair: "host1" in pair), links=())
    line = next(gpu_lines(analysis := analyze(capture)))
    rates = [e.rate for cell, e in analysis.estimates.items() if (cell.src, cell.dst) == ("host0", "gpu0")]
    assert line.gb_per_s[Kind.HOST_TO_GPU] in rates
