"""One machine against one machine."""

import random
import re
from dataclasses import replace

import pytest

from linkprobe.analyze.compare.result import Difference
from linkprobe.analyze.model.parts import Part, PartKind
from linkprobe.analyze.node.rules.fast_path_unused import FAST_PATH_UNUSED
from linkprobe.analyze.policy.file import Margins, Policy
from linkprobe.analyze.stats.shortfall import Change
from linkprobe.analyze.views.json import comparison_document
from linkprobe.schemas.tables import State
from linkprobe.schemas.units import MIB
from linkprobe.schemas.vocabulary import DeviceStatus, Fact, LinkClass, Origin, Phase, Suite
from tests.analyze.compare.support import (
    against,
    full,
    node,
    redacted,
    renamed,
    scaled,
    scaled_under_load,
    to_host,
    with_links,
    with_run,
    without_gpu1,
)

BOTH_WAYS = (("gpu0", "gpu1"), ("gpu1", "gpu0"))


@pytest.mark.parametrize(("host", "matching"), [("a", "identity"), ("b", "position")])
def test_a_healthy_machine_passes(host, matching):
    result = against(full("a"), full(host, seed=2))
    assert (result.verdict, result.matching, result.alerts) == ("pass", matching, ())
    assert result.differences == result.uncompared == ()
    assert {row.ratio.change for row in result.rows} <= {Change.SAME, Change.UNDECIDED}


@pytest.mark.parametrize("machine", ["h100-switch-8", "a100-bridged-4"])
def test_a_tenth_off_every_link_is_caught_in_few_alerts(machine):
    result = against(full("a", machine=machine), full("b", "slow-all:0.9", machine=machine, seed=2))
    assert result.verdict == "fail"
    assert 1 <= len(result.alerts) <= 3
    assert all(alert.rule == "regression" and not alert.gpus for alert in result.alerts)
    assert result.rows[0].ratio.ratio == pytest.approx(0.9, abs=0.015)


def test_a_driver_regression_is_one_alert_that_names_the_driver():
    before = with_run(full("a", machine="mi300x-8"), driver_version="6.10")
    after = with_run(full("b", "slow-to-host:0.9", machine="mi300x-8", seed=2), driver_version="6.12")
    result = against(before, after)
    (alert,) = result.alerts
    assert alert.summary.startswith("GPU to host, DMA")
    assert alert.summary.endswith("slower on all 8 GPUs")
    assert all(to_host(*pair) for pair in alert.pairs)
    assert "6.10 -> 6.12" in alert.causes[0]
    assert result.differences == (Difference("driver", None, "6.10", "6.12"),)


def test_a_faster_machine_passes_and_says_so():
    result = against(full("a", "slow-all:0.9", seed=2), full("a"))
    assert result.verdict == "pass"
    assert result.rows[0].ratio.change is Change.FASTER


@pytest.mark.parametrize(
    ("fault", "gpus", "pairs"),
    [
        ("slow:0-1:0.5", (), {("gpu0", "gpu1")}),
        ("staged:0-1", (), {("gpu0", "gpu1")}),
        ("corrupt:2-0", (), {("gpu2", "gpu0")}),
        ("error:2-0", (), {("gpu2", "gpu0")}),
        ("misclassed:0-1", (), set(BOTH_WAYS)),
        ("lanes-down:0:6", (), set(BOTH_WAYS)),
        ("slow-gpu:3:0.5", ("gpu3",), None),
        ("pcie-width:3:8", ("gpu3",), None),
    ],
)
def test_one_fault_is_one_alert_that_places_it(fault, gpus, pairs):
    (alert,) = against(full("a"), full("a", fault, seed=2)).alerts
    assert alert.gpus == gpus
    assert set(alert.pairs) == pairs if pairs else all("gpu3" in pair for pair in alert.pairs)


def test_a_port_is_held_to_the_pooled_margin():
    before, after = (node("a", machine="h100-switch-8", seed=seed) for seed in (1, 2))
    after = scaled(
        after, 0.9, lambda src, dst: "gpu3" in (src, dst) and src != dst and "host" not in src + dst
    )
    assert [alert.gpus for alert in against(before, after).alerts] == [("gpu3",)]


def test_a_shift_does_not_hide_a_link_that_is_far_worse():
    after = scaled(full("a", "slow-all:0.9", seed=2), 0.5, lambda *pair: pair == ("gpu2", "gpu3"))
    pairs = [alert.pairs for alert in against(full("a"), after).alerts]
    assert len(pairs) == 2
    assert (("gpu2", "gpu3"),) in pairs


def test_a_lost_peer_flag_is_a_regression_and_a_gained_one_is_not():
    without = with_links(node(), BOTH_WAYS, peer_access=False)
    (alert,) = against(node(), without).alerts
    assert (alert.pairs, "peer access is lost" in alert.summary) == (BOTH_WAYS, True)
    assert against(without, node()).verdict == "pass"


def test_a_fault_that_was_there_before_is_no_regression():
    result = against(node("a", "no-op:0-1", seed=1), node("a", "no-op:0-1", seed=2))
    assert result.alerts == ()
    assert any("wrong or failed in BEFORE" in remark for remark in result.remarks)


def test_a_runtime_that_no_longer_starts_is_critical():
    broken = replace(node(), samples=node().samples.slice(0, 0), checks=node().checks.slice(0, 0))
    (alert,) = against(node(), with_run(broken, runtime_error="system not yet initialized")).alerts
    assert (alert.severity, "system not yet initialized" in alert.message) == ("critical", True)


@pytest.mark.parametrize("disguise", [lambda capture: capture, redacted])
def test_gpus_keep_their_identity_when_one_is_lost(disguise):
    lumpy = scaled(node(), 0.5, lambda *pair: "gpu2" in pair)
    result = against(disguise(lumpy), disguise(without_gpu1(lumpy)))
    assert result.matching == "identity"
    assert [alert.summary for alert in result.alerts] == [
        f"whole machine: lost gpu1 ({lumpy.devices[1].bus_address})"
    ]
    assert all(cell.ratio.ratio == pytest.approx(1) for row in result.rows for cell in row.cells)
    assert result.uncompared


def test_a_gpu_that_the_driver_has_lost_is_blamed():
    devices = [replace(d, status=DeviceStatus.NO_DRIVER) if d.id == "gpu2" else d for d in node().devices]
    (alert,) = against(node(), replace(node(), devices=tuple(devices))).alerts
    assert (alert.severity, alert.gpus) == ("critical", ("gpu2",))


def test_cards_that_changed_slots_are_followed_and_lose_no_link():
    before = scaled(node(), 0.5, lambda src, dst: src == dst == "gpu1")
    after = scaled(node(), 0.5, lambda src, dst: src == dst == "gpu2")
    first, second, third, fourth = after.devices
    moved = [replace(a, uuid=b.uuid, serial=b.serial) for a, b in ((second, third), (third, second))]
    result = against(before, replace(after, devices=(first, *moved, fourth)))
    assert result.alerts == ()
    assert any("gpu1 is now gpu2" in remark for remark in result.remarks)


def test_a_replaced_card_stands_for_the_one_in_its_slot():
    first, *others = node().devices
    after = replace(node(), devices=(replace(first, uuid="GPU-new", serial="7"), *others))
    result = against(node(), after)
    assert result.differences == (Difference("serial", "gpu0", first.serial, "7"),)
    assert (result.alerts, result.uncompared) == ((), ())


@pytest.mark.parametrize("machine", ["a100-bridged-4", "v100-mesh-8", "mi250x-8"])
@pytest.mark.parametrize("seed", range(3))
def test_another_machine_is_matched_by_position_whatever_its_numbering(machine, seed):
    other = node("b", machine=machine)
    gpus = [device.id for device in other.devices]
    names = dict(zip(gpus, random.Random(seed).sample(gpus, len(gpus)), strict=True))
    result = against(node("a", machine=machine), renamed(other, names | {"host0": "host1", "host1": "host0"}))
    assert (result.verdict, result.matching, result.uncompared) == ("pass", "position", ())


def test_unlike_machines_are_compared_by_class_and_say_so():
    result = against(node(machine="h100-switch-8"), node("b", machine="nvlink-pair-2"))
    assert (result.verdict, result.matching) == ("fail", "class")
    assert any("by class" in remark for remark in result.remarks)
    assert Difference("GPUs", None, "8", "2") in result.differences
    assert result.rows[0].measure.link_class == "direct-link"
    assert result.rows[0].ratio.ratio < 0.2


def test_a_modest_gap_between_unlike_models_is_a_note():
    other = scaled(node("b"), 0.8)
    other = replace(other, devices=tuple(replace(device, model="Another GPU") for device in other.devices))
    result = against(node(), other)
    assert result.verdict == "pass"
    assert {alert.severity for alert in result.alerts} == {"note"}


def test_other_sizes_are_listed_and_never_mixed_in():
    before, after = (node(sizes=(size * MIB,), suites=(Suite.PEER,)) for size in (32, 64))
    result = against(before, scaled(after, 0.5))
    assert (result.verdict, result.rows) == ("inconclusive", ())
    assert {item.reason for item in result.uncompared} == {
        "only in BEFORE; AFTER has other sizes (64 MiB)",
        "only in AFTER; BEFORE has other sizes (32 MiB)",
    }


def test_other_origins_are_listed_and_never_mixed_in():
    measured = with_run(node(), origin=Origin.MEASURED)
    result = against(measured, scaled(node(), 0.5))
    assert (result.verdict, result.rows, len(result.uncompared)) == ("inconclusive", (), 2)
    result = against(measured, [measured, scaled(node(), 0.5)])
    assert (result.verdict, len(result.uncompared)) == ("pass", 1)
    assert comparison_document(result).origin == "simulated"


def test_undecided_rows_are_inconclusive_only_when_none_is_decided():
    once = {"machine": "single-gpu", "rounds": 1}
    result = against(node(seed=1, **once), node(seed=2, **once))
    assert {row.ratio.change for row in result.rows} == {Change.UNDECIDED}
    assert result.verdict == "inconclusive"

    steady = node(machine="single-gpu")
    result = against(steady, scaled(steady, 0.949, to_host))
    assert {row.ratio.change for row in result.rows} >= {Change.SAME, Change.UNDECIDED}
    assert result.verdict == "pass"
    assert any(remark.startswith("Looks slower") for remark in result.remarks)


def test_a_single_round_still_shows_a_collapse():
    (alert,) = against(node(seed=1, rounds=1), node("a", "staged:0-1", seed=2, rounds=1)).alerts
    assert alert.pairs == (("gpu0", "gpu1"),)


def test_a_partial_capture_never_passes():
    assert against(node(), with_run(node(), complete=False)).verdict == "inconclusive"
    assert against(node(), with_run(scaled(node(), 0.5), complete=False)).verdict == "fail"


def test_a_busy_gpu_is_never_blamed():
    after = scaled(node(), 0.3, lambda *pair: "gpu3" in pair)
    after = replace(after, state=(*after.state, State("gpu3", Phase.BEFORE, Fact.JOB, 42, "train")))
    result = against(node(), after)
    assert (result.verdict, result.alerts) == ("inconclusive", ())
    assert "gpu3" in result.remarks[0]


def test_repeats_set_the_interval():
    def repeats(*factors):
        return [scaled(node(), factor) for factor in factors]

    steady = against(repeats(1.0, 1.0, 1.0), repeats(0.9, 0.9, 0.9))
    unsteady = against(repeats(0.9, 1.0, 1 / 0.9), repeats(0.81, 0.9, 1.0))
    assert (steady.verdict, unsteady.alerts) == ("fail", ())
    # Three a side with a standard deviation of ln(1/0.9): t(4) = 2.776 standard errors.
    reach = 2.776 * 0.10536 * (2 / 3) ** 0.5
    ratio = unsteady.rows[0].ratio
    assert (ratio.ratio, ratio.high / ratio.ratio) == pytest.approx((0.9, 2.71828**reach), rel=1e-3)


def test_a_slower_latency_has_a_ratio_below_one():
    result = against(full(), scaled(full(), 0.25))
    ratio = next(row.ratio for row in result.rows if row.measure.is_latency)
    assert (ratio.ratio, ratio.after / ratio.before, ratio.change) == (
        pytest.approx(0.25),
        pytest.approx(4),
        "slower",
    )


def test_state_and_settings_are_differences():
    after = node("a", "pcie-width:3:8")
    variable = State("machine", Phase.BEFORE, Fact.ENVIRONMENT, None, "HSA_ENABLE_SDMA=0")
    devices = tuple(replace(device, firmware="2.0") for device in after.devices)
    after = with_run(replace(after, state=(*after.state, variable), devices=devices), kernel_version="7.0")
    found = {d.what: (d.where, d.before, d.after) for d in against(node(), after).differences}
    assert found["kernel"][2] == "7.0"
    assert found["firmware"][::2] == ("all 4 GPUs", "2.0")
    assert found["environment HSA_ENABLE_SDMA"] == (None, None, "0")
    assert found["PCIe width under load"][1:] == ("16", "8")


def test_the_policy_sets_margins_and_silences():
    slower = scaled(node(), 0.9)
    assert against(node(), slower).verdict == "fail"
    assert against(node(), slower, Policy(Margins(compare_pooled=0.2, compare_cell=0.3))).verdict == "pass"
    result = against(node(), slower, Policy(silenced={"regression": "known"}))
    assert result.alerts == ()
    assert "The policy silences regression: known" in result.remarks


def test_row_order_does_not_matter():
    after = node("a", "slow:0-1:0.5")
    order = random.Random(0).sample(range(len(after.samples)), len(after.samples))
    shuffled = replace(after, samples=after.samples.take(order), links=after.links[::-1])
    assert comparison_document(against(node(), shuffled)) == comparison_document(against(node(), after))


def test_the_cards_say_whether_it_is_one_machine_whatever_the_names():
    assert against(node("a"), with_run(node("a"), host="pod-7f3c")).matching == "identity"
    assert against(node("a"), with_run(node("b"), host="a")).matching == "position"


def test_new_bus_addresses_lose_no_gpu():
    addresses = [device.bus_address for device in node().devices[1:]] + ["0000:ff:00.0"]
    devices = (replace(d, bus_address=address) for d, address in zip(node().devices, addresses, strict=True))
    result = against(node(), replace(node(), devices=tuple(devices)))
    assert (result.alerts, result.uncompared) == ((), ())
    assert {difference.what for difference in result.differences} == {"bus address"}


def switch_node(*faults):
    return node("a", *faults, machine="h100-switch-8", seed=len(faults))


def loss_of(alert):
    return int(re.search(r"(\d+)% slower", alert.summary)[1])


@pytest.mark.parametrize("gpu", [5, 0])
def test_two_regressions_are_two_findings_each_with_its_own_size_and_command(gpu):
    after = switch_node("staged:0-1", f"slow-gpu:{gpu}:0.8")
    direction, port = against(switch_node(), after).alerts
    assert (direction.part, direction.gpus) == (Part(PartKind.DIRECTION, ("gpu0", "gpu1")), ())
    assert (port.part.kind, port.gpus) == (PartKind.FABRIC_PORT, (f"gpu{gpu}",))
    assert (loss_of(direction), loss_of(port)) == (pytest.approx(92, abs=2), pytest.approx(20, abs=1))
    assert port.next == f"nvidia-smi nvlink -s -i {after.devices[gpu].bus_address}"
    assert (direction.next, "through the host" in direction.causes[0]) == ("nvidia-smi topo -p2p n", True)


def test_two_slow_gpus_do_not_take_each_others_size():
    alerts = against(switch_node(), switch_node("slow-gpu:2:0.8", "slow-gpu:6:0.6")).alerts
    losses = {alert.gpus: loss_of(alert) for alert in alerts}
    assert losses == pytest.approx({("gpu2",): 20, ("gpu6",): 40}, abs=1)


def test_each_fault_of_the_demo_is_a_finding_with_only_its_own_causes():
    after = full("a", "staged:0-1", "lanes-down:3:2", "pcie-width:6:8", machine="h100-switch-8", seed=2)
    alerts = {alert.part: alert for alert in against(full("a", machine="h100-switch-8"), after).alerts}
    host_link = alerts.pop(Part(PartKind.HOST_LINK, ("gpu6",)))
    assert alerts.keys() == {
        Part(PartKind.DIRECTION, ("gpu0", "gpu1")),
        Part(PartKind.FABRIC_PORT, ("gpu3",)),
    }
    assert (loss_of(host_link), "PCIe width" in host_link.causes[0]) == (pytest.approx(50, abs=5), True)
    assert not any("the change in" in cause for alert in alerts.values() for cause in alert.causes)


def test_classes_that_slow_by_different_amounts_are_separate_findings():
    after = scaled(scaled(node(), 0.6, to_host), 0.85, lambda src, dst: src == dst)
    assert [loss_of(alert) for alert in against(node(), after).alerts] == [40, 15]
    assert [loss_of(alert) for alert in against(node(), scaled(node(), 0.85)).alerts] == [15]


@pytest.mark.parametrize(
    ("machine", "faults", "gpus"),
    [
        ("a100-bridged-4", ("no-op:0-3", "slow-gpu:2:0.5"), ("gpu2",)),
        ("geforce-bridged-4", ("slow-gpu:2:0.5",), ("gpu2",)),
        ("geforce-2", ("pcie-width:1:8",), ("gpu1",)),
        ("geforce-2", ("slow-to-host:0.5",), ()),
    ],
)
def test_a_small_class_is_not_blamed_for_another_parts_fault(machine, faults, gpus):
    alerts = against(node(machine=machine), node("a", *faults, machine=machine, seed=2)).alerts
    assert (len(alerts), alerts[-1].gpus) == (len(faults), gpus)


@pytest.mark.parametrize("loss", ["slow:0-2:0.5", "slow-gpu:3:0.5", "acs", "class"])
def test_pcie_pairs_get_no_advice_on_nvlink(loss):
    before = node(machine="pcie-dual-socket-8")
    if loss == "class":
        after = with_links(before, BOTH_WAYS, link_class=LinkClass.CROSS_SOCKET)
    else:
        after = node("a", loss, machine="pcie-dual-socket-8", seed=2)
    (alert,) = against(before, after).alerts
    assert not re.search("nvlink|bridge|module", " ".join([alert.next, *alert.causes]), re.IGNORECASE)


def test_a_new_driver_is_the_least_likely_cause_of_one_slow_link():
    after = with_run(node("a", "slow:0-1:0.5", seed=2), driver_version="new")
    (alert,) = against(node(), after).alerts
    assert ["driver" in cause for cause in alert.causes] == [False, False, True]


TWO_LINKS = {*BOTH_WAYS, ("gpu2", "gpu3"), ("gpu3", "gpu2")}


def test_two_links_that_lose_their_class_are_not_taken_for_all_links():
    after = with_links(switch_node(), TWO_LINKS, link_class=LinkClass.PCIE_HOST)
    parts = {alert.part for alert in against(switch_node(), after).alerts}
    assert parts == {Part(PartKind.LINK, ("gpu0", "gpu1")), Part(PartKind.LINK, ("gpu2", "gpu3"))}


@pytest.mark.parametrize("pairs", [TWO_LINKS, {("gpu0", "gpu1"), ("gpu0", "gpu2")}])
def test_without_a_topology_two_slow_links_blame_neither_a_gpu_nor_the_machine(pairs):
    before = replace(switch_node(), links=())
    alerts = against(before, scaled(before, 0.5, lambda *pair: pair in pairs)).alerts
    assert {frozenset(alert.part.gpus) for alert in alerts} == set(map(frozenset, pairs))
    assert all("nvlink" in alert.next for alert in alerts)


@pytest.mark.parametrize("hosts", [{"host0"}, {"host0", "host1"}])
def test_slow_host_memory_is_not_put_down_to_a_change_in_a_gpu(hosts):
    after = scaled(full("a", "pcie-width:3:8", seed=2), 0.3, lambda *pair: set(pair) <= hosts)
    after = replace(after, devices=(replace(after.devices[0], firmware="2.0"), *after.devices[1:]))
    (alert,) = (alert for alert in against(full(), after).alerts if "host memory" in alert.summary)
    assert not any("the change in" in cause for cause in alert.causes)


def test_a_slower_class_gets_the_command_of_the_vendor_that_the_models_name():
    before = with_run(switch_node(), vendor=None)
    (alert,) = against(before, scaled(before, 0.5, to_host)).alerts
    assert alert.next == "nvidia-smi -q"


@pytest.mark.parametrize("other", [("gpu0", "gpu0"), ("gpu0", "gpu1")])
def test_a_host_link_that_is_slower_under_load_is_not_lost_behind_an_unrelated_fault(other):
    after = scaled(scaled_under_load(full(), 0.4, "gpu3"), 0.5, lambda *pair: pair == other)
    alerts = against(full(), after).alerts
    assert (len(alerts), alerts[-1].part) == (2, Part(PartKind.HOST_LINK, ("gpu3",)))


def test_like_findings_come_in_the_order_of_their_gpus():
    pairs = [("gpu0", "gpu1"), ("gpu2", "gpu3"), ("gpu4", "gpu5"), ("gpu6", "gpu7")]
    after = scaled(switch_node(), 0.5, lambda *pair: pair in pairs)
    assert [alert.part.gpus for alert in against(switch_node(), after).alerts] == pairs


def test_a_port_that_went_down_is_a_difference():
    before, after = (
        node("a", *faults, machine="h100-switch-8", passive=True) for faults in ((), ("nic-down:2",))
    )
    (difference,) = against(before, after).differences
    assert (difference.before, difference.after) == ("active at 400 Gb/s", "down")


def test_modules_that_fall_to_the_rate_of_pcie_look_staged_with_no_topology_too():
    def unmapped(*faults):
        return replace(node("a", *faults, machine="gb200-4"), links=())

    (alert,) = against(unmapped(), scaled(unmapped(), 0.05, lambda *pair: pair == ("gpu0", "gpu1"))).alerts
    assert set(alert.causes) & set(FAST_PATH_UNUSED.causes)
