import json
from dataclasses import replace

import pytest

from linkprobe.analyze.model.method import Kind, group_matrices, totals
from linkprobe.analyze.stats.estimate import estimate_cells
from linkprobe.analyze.views.html.compare import render_comparison
from linkprobe.analyze.views.json import render_json
from linkprobe.schemas.vocabulary import Origin, Suite
from tests.analyze.compare.support import against, full, node, save, scaled, with_run
from tests.support import simulated

H100, MI300X, PAIR = "h100-switch-8", "mi300x-8", "nvlink-pair-2"


def lines(result):
    return {line.name: line for line in result.side_by_side.lines}


def of_model(capture, model):
    return replace(capture, devices=tuple(replace(device, model=model) for device in capture.devices))


def test_a_gpus_total_is_its_share_of_the_all_to_all_test_and_not_a_sum_of_lone_pairs():
    captures = full(machine=H100), full("b", machine=MI300X)
    table = lines(against(*captures))
    total, pair = table["to-all-peers"], table["pair"]
    for capture, figure in zip(captures, (total.before, total.after), strict=True):
        sums = totals(group_matrices(estimate_cells(capture)))
        (whole,) = (rate for test, rate in sums.items() if test.kind is Kind.PEER)
        assert (figure.value, figure.over) == (pytest.approx(whole / 8, rel=0.02), "7 peers")
    assert (pair.before.over, pair.after.over) == ("NVLink x18", "xGMI x1")
    assert pair.ratio < 0.15 < 0.8 < total.ratio
    assert table["pair-latency"].ratio < 1 < table["memory-read"].ratio
    assert "slowest-pair" not in table


def test_the_gap_still_fails_and_is_put_down_to_the_model():
    result = against(node(machine=H100), node("b", machine=MI300X))
    (alert,) = result.alerts
    assert (result.verdict, alert.rule, alert.severity) == ("fail", "regression", "warning")
    assert alert.summary.endswith("(per pair; different GPU models)")
    assert "by design" in alert.causes[0]
    assert not any("driver" in cause or "runtime" in cause for cause in alert.causes)
    assert "driver" in {difference.what for difference in result.differences}


def test_wrong_data_is_put_down_neither_to_design_nor_to_the_driver():
    result = against(full(machine=PAIR), with_run(full("b", "corrupt:0-1"), driver_version="1.0"))
    (alert,) = (alert for alert in result.alerts if alert.severity == "critical")
    assert not any("design" in cause or "the change in" in cause for cause in alert.causes)
    assert lines(result)["to-all-peers"].after.over == "3 peers"


def test_a_quick_capture_has_no_total_and_says_how_to_get_one():
    result = against(full(machine=H100), node("b", machine=MI300X))
    total = lines(result)["to-all-peers"]
    assert (total.after, total.ratio) == (None, None)
    assert any("AFTER" in note and "`load`" in note for note in result.side_by_side.notes)


def test_two_gpus_have_a_total_only_with_peer_access():
    result = against(full(machine=PAIR), full("b", machine="geforce-2"))
    total = lines(result)["to-all-peers"]
    assert ("both ways at once" in total.before.method, total.after) == (True, None)
    assert any("peer access" in note for note in result.side_by_side.notes)


@pytest.mark.parametrize("topology", [True, False])
def test_bridged_pairs_are_told_from_the_rest(topology):
    bridged = node("b") if topology else replace(node("b"), links=())
    table = lines(against(node(machine=PAIR), bridged))
    assert table["pair"].after.value > 250 > 25 > table["slowest-pair"].after.value
    assert table["pair"].after.over.endswith("4 of 12 directions")


def test_one_slow_link_is_no_kind_of_pair():
    assert "slowest-pair" not in lines(against(node(machine=PAIR), node("b", "slow:0-1:0.3", machine=H100)))


def test_collectives_are_shown_only_where_both_ran_them():
    pair, four = (simulated(name, suites=(Suite.PEER, Suite.COLLECTIVE)) for name in (PAIR, "a100-bridged-4"))
    line = lines(against(pair, four))["all-reduce"]
    assert (line.before.over, line.after.over) == ("2 GPUs", "4 GPUs")
    result = against(pair, node())
    assert "all-reduce" not in lines(result)
    assert any("--suite all" in note for note in result.side_by_side.notes)


def test_two_origins_are_named_and_have_no_ratio():
    table = against(with_run(node(machine=PAIR), origin=Origin.MEASURED), node("b")).side_by_side
    assert ("simulated" in table.before, "simulated" in table.after) == (False, True)
    assert {line.ratio for line in table.lines} == {None}


def test_a_folder_gives_the_middle_host_of_its_commonest_machine():
    after = [node("b"), node("c"), scaled(node("d"), 0.2), node("e", machine="geforce-2")]
    result = against(node(machine=PAIR), after)
    assert lines(result)["pair"].after.value > 250
    assert "AFTER leaves out 1 capture of other machines." in result.side_by_side.notes


def test_one_model_has_no_table_and_may_still_blame_the_driver():
    slower = with_run(scaled(node("b"), 0.8), driver_version="1.0")
    result = against(node(), slower)
    assert result.side_by_side is None
    assert result.alerts[0].causes[0].startswith("the change in driver")
    assert against([node(), node("b")], [node(), node("c", machine=PAIR)]).side_by_side is None


def test_the_terminal_and_the_page_show_it_with_the_models_name_as_text(cli, tmp_path):
    captures = full(machine=PAIR), of_model(full("b"), "<b>[red]X\x1b[2J")
    save(tmp_path, captures)
    out, page = cli("compare", tmp_path / "a", tmp_path / "b").out, render_comparison(against(*captures))
    assert "one GPU to all its peers at once" in out and "[red]X" in out and "\x1b" not in out
    assert "One GPU to all its peers at once" in page and "&lt;b&gt;[red]X" in page and "<b>[red]" not in page


def test_the_json_and_the_last_line_have_the_totals():
    result = against(full(machine=H100), full("b", machine=MI300X))
    document, total = json.loads(render_json(result)), result.side_by_side.total
    assert document["side_by_side"]["lines"][0]["after"]["value"] == total.after.value
    assert document["summary"].endswith(
        f"at once: {total.after.value:.0f} GB/s against {total.before.value:.0f}"
    )
