"""Verdicts on collectives: simulated ones, and other tools' figures."""

from dataclasses import replace

import pytest

from linkprobe.analyze.node.judge import analyze
from linkprobe.analyze.node.starting_policy import starting_policy
from linkprobe.analyze.policy.load import load_policy
from linkprobe.capture.options import parse_suites
from linkprobe.capture.simulator.spec import MACHINES
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.tables import Device, GroupCall, Run, State
from linkprobe.schemas.units import GIB, MIB
from linkprobe.schemas.vocabulary import Collective, Fact, Origin, Outcome, Phase, Suite, Vendor
from tests.analyze.node.editing import only_failure
from tests.support import simulated

H100 = "NVIDIA H100 80GB HBM3"


def with_collectives(machine, *faults, **options):
    return simulated(machine, *faults, **parse_suites("all") | {"quick": True} | options)


def scaled(capture, factor, only=tuple(Collective)):
    calls = (
        replace(c, seconds=c.seconds / factor) if c.collective in only else c for c in capture.collectives
    )
    return replace(capture, collectives=tuple(calls))


def printed(model, count, rates, collective=Collective.ALL_REDUCE, state=()):
    """`rates` are by size, or one rate at 8 GiB."""
    gpus = tuple(f"gpu{number}" for number in range(count))
    rows = rates if isinstance(rates, dict) else {8 * GIB: rates}
    return Capture(
        Run(origin=Origin.IMPORTED, vendor=Vendor.AMD if "MI" in model else Vendor.NVIDIA),
        tuple(Device(id=gpu, model=model) for gpu in gpus),
        state=tuple(State(subject, Phase.LOAD, fact, text=text) for subject, fact, text in state),
        collectives=tuple(
            GroupCall(collective=collective, gpus=gpus, bytes=size, printed_gb_per_s=rate, tool="nccl-tests")
            for size, rate in rows.items()
        ),
    )


def said(capture, policy=None):
    analysis = analyze(capture, policy)
    return analysis.verdict, [(alert.rule, alert.severity) for alert in analysis.alerts]


@pytest.mark.parametrize(
    "machine", [name for name in MACHINES if name not in ("single-gpu", "v100-switch-16")]
)
def test_a_healthy_machine_passes_and_covers_them(machine):
    analysis = analyze(with_collectives(machine))
    assert analysis.verdict == "pass" and not any("collective" in alert.rule for alert in analysis.alerts)
    assert analysis.coverage[-1].status == "judged"


@pytest.mark.parametrize(
    ("machine", "fault", "rule", "gpus", "words"),
    [
        ("gb200-4", "nccl-shm", "fast-path-unused", (), "sets NCCL_P2P_DISABLE=1"),
        ("mi300a-4", "nccl-shm", "fast-path-unused", (), "RCCL chose SHM"),
        ("h100-switch-8", "nccl-hang:3", "collective-failed", ("gpu3",), "gpu3 failed with"),
        ("nvlink-pair-2", "nccl-hang:1", "collective-failed", (), "hung as it started"),
        ("h100-switch-8", "slow-gpu:3:0.5", "slow-link", ("gpu3",), "All-reduce on 8 GPUs"),
        ("gb200-4", "lanes-down:1:9", "link-degraded", ("gpu1",), "All-reduce on 4 GPUs"),
        ("mi300a-4", "slow:0-1:0.5", "slow-link", (), "All-reduce on 4 GPUs"),
        ("gb200-4", "slow-all:0.5", "below-nominal", (), "All-reduce on 4 GPUs"),
        ("a100-bridged-4", "pcie-width:1:2", "link-degraded", ("gpu1",), "All-reduce on 4 GPUs"),
        ("gb200-4", "corrupt:0-1", "corrupt-copy", (), "gave a wrong result"),
        ("gb200-4", "error:0-1", "copy-failed", (), "All-reduce failed"),
    ],
)
def test_one_fault_is_one_finding_with_the_collective_as_evidence(machine, fault, rule, gpus, words):
    alert = only_failure(with_collectives(machine, fault))
    assert (alert.rule, alert.gpus) == (rule, gpus) and words in alert.message


@pytest.mark.parametrize(
    ("fault", "rule"), [("corrupt:0-1", "corrupt-copy"), ("hang:0-1", "collective-failed")]
)
def test_trials_name_the_link_with_no_copies(fault, rule):
    alert = only_failure(simulated("gb200-4", fault, suites=(Suite.COLLECTIVE,), rounds=3))
    assert alert.rule == rule and alert.summary.startswith("gpu0 <-> gpu1")


def test_with_healthy_links_it_is_the_software():
    alert = only_failure(scaled(with_collectives("gb200-4"), 0.5))
    assert (alert.rule, alert.gpus) == ("collective-slow", ()) and "software" in alert.message


def test_a_slightly_slow_link_does_not_explain_a_collapse():
    rules = [rule for rule, _ in said(scaled(with_collectives("gb200-4", "slow-gpu:3:0.85"), 0.2))[1]]
    assert sorted(rules) == ["collective-slow", "slow-link"]


def test_another_gpus_fault_does_not_explain_a_hang():
    alerts = analyze(with_collectives("gb200-4", "nccl-hang:3", "error:0-1")).alerts
    assert {alert.rule for alert in alerts} == {"copy-failed", "collective-failed"}


@pytest.mark.parametrize(("machine", "hung"), [("gb200-4", (0, 1)), ("h100-switch-8", (2, 5))])
def test_two_gpus_that_hang_are_both_named_and_both_avoided(machine, hung):
    capture = simulated(machine, *(f"nccl-hang:{n}" for n in hung), suites=(Suite.COLLECTIVE,), rounds=3)
    alerts = analyze(capture).alerts
    assert sorted(alert.gpus for alert in alerts) == [(f"gpu{number}",) for number in hung]
    uuids = [capture.devices[number].uuid[:12] for number in hung]
    assert not any(uuid in (alert.workaround or "") for uuid in uuids for alert in alerts)


@pytest.mark.parametrize("fault", ["slow:0-1:0.5", "slow-gpu:1:0.5", "staged:0-1"])
def test_one_bad_link_does_not_explain_host_memory_between_all(fault):
    alerts = analyze(with_collectives("gb200-4", fault, "nccl-shm")).alerts
    assert len(alerts) == 2 and sum("direct links unused" in alert.summary for alert in alerts) == 1


def test_a_job_excuses_a_slow_collective():
    verdict, alerts = said(scaled(with_collectives("gb200-4", "busy:1", include_busy=True), 0.5))
    assert (verdict, alerts) == ("inconclusive", [("disturbed", "note")])


def test_a_failure_that_does_not_repeat_is_a_note():
    capture = with_collectives("gb200-4")
    failure = GroupCall(gpus=capture.collectives[0].gpus, outcome=Outcome.HUNG)
    recovered = replace(capture, collectives=(failure, *capture.collectives))
    assert said(recovered) == ("pass", [("collective-failed", "note")])
    assert said(replace(capture, collectives=(failure,)))[0] == "inconclusive"


SLOW, NOTED = ("fail", [("collective-slow", "warning")]), ("pass", [("collective-slow", "note")])


@pytest.mark.parametrize(
    ("model", "count", "rates", "outcome"),
    [
        (H100, 8, 480, ("pass", [])),
        (H100, 8, 366, NOTED),
        (H100, 8, 300, SLOW),
        (H100, 4, 367, ("pass", [])),
        (H100, 4, 270, SLOW),
        (H100, 2, 345, ("pass", [])),
        (H100, 2, 180, SLOW),
        (H100, 8, {MIB: 30, 8 * MIB: 150}, ("inconclusive", [])),
        (H100, 8, {MIB: 1, GIB: 465, 2 * GIB: 120}, ("pass", [])),
        (H100, 8, {128 * MIB: 200}, SLOW),
        ("NVIDIA A100-SXM4-80GB", 4, 220, ("pass", [])),
        ("NVIDIA H100 PCIe", 2, 116, SLOW),
        ("NVIDIA H100 PCIe", 2, 16, ("inconclusive", [])),
        ("NVIDIA L40S", 8, 12, ("inconclusive", [])),
        ("AMD Instinct MI300X", 2, 47, ("pass", [])),
        ("AMD Instinct MI300X", 4, 140, ("pass", [])),
        ("AMD Instinct MI300X", 8, 220, SLOW),
    ],
)
def test_a_printed_rate_is_held_to_its_count_and_size(model, count, rates, outcome):
    assert said(printed(model, count, rates)) == outcome


@pytest.mark.parametrize(("model", "verdict"), [(H100, "fail"), ("NVIDIA L40S", "inconclusive")])
def test_host_memory_is_a_fault_only_between_linked_gpus(model, verdict):
    assert said(printed(model, 2, {}, state=[("gpu0-gpu1", Fact.NCCL_TRANSPORT, "SHM")]))[0] == verdict


def test_sharp_shows_that_a_few_gpus_share_a_switch():
    assert said(printed(H100, 2, 110, state=[("machine", Fact.NCCL_SHARP, "on")])) == SLOW


@pytest.mark.parametrize(
    ("rates", "outcome"),
    [
        ((480, 478, 120, 121), ("inconclusive", [("intermittent", "note")])),
        ((480, 478, 120, 479), ("pass", [])),
    ],
)
def test_runs_that_disagree_do_not_pass(rates, outcome):
    runs = [printed(H100, 8, rate) for rate in rates]
    calls = tuple(replace(run.collectives[0], round=number) for number, run in enumerate(runs))
    assert said(replace(runs[0], collectives=calls)) == outcome


def test_an_unknown_warning_beside_good_rates_is_no_finding():
    warning = [("machine", Fact.NCCL_WARNING, "NUMA auto balancing enabled")]
    assert said(printed(H100, 8, 480, state=warning)) == ("pass", [])
    assert said(printed(H100, 8, {}, state=warning))[1] == [("collective-failed", "note")]


def policy(tmp_path, text):
    (tmp_path / "policy.toml").write_text(text)
    return load_policy(tmp_path / "policy.toml")


def test_a_policy_sets_a_floor(tmp_path):
    floor = policy(tmp_path, "format = 1\n[expect.collectives.all-reduce]\nmin_gb_per_s = 460\n")
    assert said(printed(H100, 8, 480), floor) == ("pass", [])
    assert said(printed(H100, 8, 366), floor) == ("fail", [("unexpected-topology", "warning")])
    assert said(printed("NVIDIA L40S", 8, 470), floor) == ("pass", [])
    assert said(simulated("gb200-4", quick=True), floor)[0] == "inconclusive"
    assert said(with_collectives("gb200-4", devices=("0", "1")), floor)[0] == "inconclusive"


def test_a_starting_policy_has_floors_that_its_machine_clears(tmp_path):
    capture = with_collectives("a100-bridged-4")
    floors = policy(tmp_path, starting_policy(analyze(capture)))
    assert said(capture, floors)[0] == "pass" and said(scaled(capture, 0.6), floors)[0] == "fail"
