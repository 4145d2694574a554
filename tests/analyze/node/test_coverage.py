"""A pass is earned: what was not judged, or was bad only some of the time, is no pass."""

from dataclasses import replace

import pytest

from linkprobe.analyze.node.judge import analyze
from linkprobe.analyze.node.starting_policy import starting_policy
from linkprobe.analyze.policy.load import load_policy
from linkprobe.schemas.units import GIB, KIB, MIB
from linkprobe.schemas.vocabulary import Fact, Phase, Suite
from tests.analyze.compare.support import against
from tests.analyze.node.editing import only_failure, outcome, slowed, with_devices, with_state
from tests.support import simulated

PAIR, BRIDGED = "nvlink-pair-2", "a100-bridged-4"
FORWARD = {"src": "gpu0", "dst": "gpu1"}


def covered(result):
    return {row.area: (row.status, row.judged, row.of) for row in result.coverage}


def policy(folder, text):
    (folder / "policy.toml").write_text(f"format = 1\n{text}")
    return load_policy(folder / "policy.toml")


@pytest.mark.parametrize(
    ("fault", "size", "rule"),
    [
        ("slow-all:0.05", 16 * 10**6, "below-nominal"),
        ("staged:0-1", 8 * MIB, "fast-path-unused"),
        ("slow:0-1:0.05", 2 * MIB, "below-nominal"),
    ],
)
def test_a_gross_fault_fails_at_any_size_over_a_mebibyte(fault, size, rule):
    assert outcome(simulated(PAIR, quick=True, sizes=(size,))) == ("pass", [])
    verdict, rules = outcome(simulated(PAIR, fault, quick=True, sizes=(size,)))
    assert (verdict, rule in rules) == ("fail", True), rules


def test_smaller_copies_earn_no_pass():
    analysis = analyze(simulated(PAIR, quick=True, sizes=(512 * KIB,)))
    assert (analysis.verdict, covered(analysis)["gpu-pairs"]) == ("inconclusive", ("unjudged", 0, 2))
    assert "too small" in analysis.remarks[0]


def test_small_staged_copies_on_xgmi_are_suspected():
    plan = {"quick": True, "sizes": (2 * MIB,), "suites": (Suite.PEER,), "devices": ("0", "1", "2")}
    assert outcome(simulated("mi300x-8", **plan)) == ("pass", [])
    assert outcome(simulated("mi300x-8", "staged:all", **plan)) == ("inconclusive", ["fast-path-unused"])


def test_a_narrow_capture_passes_for_what_it_covers():
    analysis = analyze(simulated(BRIDGED, quick=True, suites=(Suite.PEER,), devices=("0", "1")))
    assert analysis.verdict == "pass"
    assert covered(analysis)["gpu-pairs"] == ("partial", 2, 12)
    assert covered(analysis)["host-links"] == ("not-measured", 0, 8)


def test_timings_without_their_verifications_earn_no_pass():
    capture = simulated(PAIR, quick=True)
    analysis = analyze(replace(capture, checks=capture.checks.slice(0, 0)))
    assert (analysis.verdict, covered(analysis)["data-integrity"][0]) == ("inconclusive", "unjudged")


@pytest.mark.parametrize("requirement", ["link_count = 12", "min_gb_per_s = 200"])
def test_a_policy_for_direct_links_fails_without_them_and_is_open_without_a_topology(tmp_path, requirement):
    wanted = policy(tmp_path, f"[expect.links.direct-link]\n{requirement}")
    capture = simulated(BRIDGED, quick=True)
    assert analyze(capture, wanted).verdict == "pass"
    assert only_failure(simulated("geforce-2", quick=True), wanted).rule == "unexpected-topology"
    assert analyze(replace(capture, links=()), wanted).verdict == "inconclusive"


def test_fewer_gpus_than_the_policy_declares_are_critical(tmp_path):
    capture = simulated(PAIR, quick=True)
    assert only_failure(capture, policy(tmp_path, "[expect]\ngpus = 8")).severity == "critical"
    assert only_failure(capture, policy(tmp_path, "[expect]\ngpus = 1")).severity == "warning"


@pytest.mark.parametrize("bad", [1, 2, 3, 5])
def test_a_link_that_is_bad_in_some_rounds_is_intermittent(bad):
    alert = only_failure(slowed(simulated(BRIDGED), [0.1] * bad + [1] * (8 - bad), **FORWARD))
    assert (alert.rule, alert.pairs) == ("intermittent", (("gpu0", "gpu1"),))
    assert f"bad in {bad} of 8 rounds" in alert.summary


def test_a_round_in_which_the_whole_host_stalls_blames_no_link():
    capture, stall = simulated(BRIDGED), [0.2] + [1] * 7
    assert "intermittent" not in outcome(slowed(capture, stall, touching={"host0", "host1"}))[1]


def test_new_uncorrectable_errors_are_critical_and_explain_wrong_bytes():
    alert = only_failure(simulated(BRIDGED, "ecc:1", "corrupt:0-1", quick=True))
    assert (alert.rule, alert.severity, alert.gpus) == ("memory-errors", "critical", ("gpu1",))


def test_earlier_uncorrectable_errors_are_a_note():
    capture = with_state(simulated(BRIDGED), "gpu1", Fact.ECC_UNCORRECTED, 12, tuple(Phase))
    assert outcome(capture) == ("pass", ["memory-errors"])


@pytest.mark.parametrize("difference", [{"firmware": "00.00.01"}, {"memory_bytes": 20 * GIB}])
def test_a_gpu_unlike_its_siblings_gets_a_note(difference):
    analysis = analyze(with_devices(simulated(BRIDGED), {"gpu2"}, **difference))
    assert analysis.verdict == "pass"
    assert [(alert.rule, alert.gpus) for alert in analysis.alerts] == [("unlike-siblings", ("gpu2",))]


@pytest.mark.parametrize("plan", [{"quick": True}, {"budget_seconds": 6}])
def test_a_short_plan_can_be_held_to_a_default_baseline(plan):
    baseline = simulated(BRIDGED)
    healthy = against(baseline, simulated(BRIDGED, **plan))
    assert (healthy.verdict, covered(healthy)["gpu-pairs"]) == ("pass", ("judged", 12, 12))
    assert against(baseline, simulated(BRIDGED, "slow-all:0.1", **plan)).verdict == "fail"


def test_captures_with_no_size_in_common_are_not_compared():
    comparison = against(simulated(BRIDGED), simulated(BRIDGED, quick=True, sizes=(64 * MIB,)))
    assert (comparison.verdict, covered(comparison)["gpu-pairs"]) == ("inconclusive", ("unjudged", 0, 12))


def test_a_quick_check_can_meet_the_policy_that_a_default_capture_starts(tmp_path):
    (tmp_path / "start.toml").write_text(starting_policy(analyze(simulated(BRIDGED))))
    assert analyze(simulated(BRIDGED, quick=True), load_policy(tmp_path / "start.toml")).verdict == "pass"


def test_a_corrupt_link_is_not_said_to_have_had_small_copies():
    pairs, *_ = analyze(simulated(PAIR, "corrupt:0-1", quick=True)).coverage
    assert (pairs.judged, pairs.reason) == (1, "gpu0 -> gpu1: copies failed or arrived wrong")


def test_a_floor_is_not_required_of_gpus_that_were_left_out(tmp_path):
    (tmp_path / "site.toml").write_text("format = 1\n[expect.links.direct-link]\nmin_gb_per_s = 200\n")
    policy = load_policy(str(tmp_path / "site.toml"))
    for faults, verdict in (((), "pass"), (("slow-all:0.7",), "fail")):
        capture = simulated("a100-bridged-4", *faults, quick=True, devices=("0", "1"))
        assert analyze(capture, policy).verdict == verdict


def test_a_machine_too_slow_to_finish_a_round_within_its_budget_still_fails():
    capture = simulated("h100-switch-8", "slow-all:0.02", budget_seconds=20)
    assert (capture.run.complete, capture.run.duration_seconds <= 20) == (False, True)
    assert "critical" in {alert.severity for alert in analyze(capture).alerts}
