"""The rules on what the driver reports, where nothing was copied or a GPU was not measured."""

from dataclasses import replace

import pytest

from linkprobe.analyze.node.judge import analyze
from linkprobe.capture.simulator.spec import MACHINES
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.tables import Device, Port, Run
from linkprobe.schemas.units import MIB
from linkprobe.schemas.vocabulary import MACHINE, Fact, Origin, Phase, Suite, gpu_id, link_id
from tests.analyze.node.editing import failures, only_failure, outcome, with_devices, with_state
from tests.support import simulated

H100, V100, B200 = "NVIDIA H100 80GB HBM3", "Tesla V100-SXM2-32GB", "NVIDIA B200"
BEFORE, AFTER = [Phase.BEFORE], [Phase.AFTER]


def passive(machine, *faults):
    return simulated(machine, *faults, passive=True)


def edited(capture, *rows):
    for subject, fact, value in rows:
        capture = with_state(capture, subject, fact, value, BEFORE)
    return capture


def pasted(model, facts, **device):
    """An import of one reading. `facts` is by GPU number."""
    devices = tuple(Device(id=gpu_id(number), model=model, **device) for number in facts)
    rows = [(gpu_id(number), *item) for number, own in facts.items() for item in own.items()]
    return edited(Capture(Run(origin=Origin.IMPORTED), devices, ()), *rows)


def links(up, down=None):
    return {Fact.LINKS_UP: up} | ({} if down is None else {Fact.LINKS_DOWN: down})


def only_note(capture):
    (alert,) = analyze(capture).alerts
    assert alert.severity == "note"
    return alert


@pytest.mark.parametrize("machine", MACHINES)
def test_a_healthy_machine_passes_passively(machine):
    analysis = analyze(passive(machine))
    assert analysis.verdict == "pass"
    by_design = ("GPU in an x", "peer access")
    assert all(any(word in alert.summary for word in by_design) for alert in analysis.alerts), analysis.alerts


@pytest.mark.parametrize("fault", ["pcie-width:3:8", "lanes-down:3:2", "fabric-degraded:3"])
def test_an_unmeasured_gpu_has_its_state_judged(fault):
    quick = {"suites": (Suite.HOST,), "sizes": (64 * MIB,), "rounds": 1, "devices": ("gpu2", "gpu3")}
    for capture in (passive("h100-switch-8", fault), simulated("h100-switch-8", fault, "busy:3", **quick)):
        alert = only_failure(capture)
        assert (alert.rule, alert.gpus) == ("link-degraded", ("gpu3",))
        assert "Under load" not in alert.message


def test_a_narrow_uplink_is_trusted_at_idle_and_a_slow_one_is_not():
    capture = passive("pcie-dual-socket-8")
    uplink = capture.devices[0].pcie_bridges[1]
    assert only_failure(edited(capture, (uplink, Fact.PCIE_WIDTH, 8))).part.name == uplink
    assert outcome(edited(capture, (uplink, Fact.PCIE_GENERATION, 1))) == outcome(capture)


@pytest.mark.parametrize(
    ("model", "fails"),
    [
        (H100, True),
        ("NVIDIA L40S", True),
        ("AMD Instinct MI300X", True),
        ("AMD Instinct MI210", False),
        ("NVIDIA GeForce RTX 4090", False),
        ("Tesla T4", False),
        (None, False),
    ],
)
def test_cards_that_may_save_lanes_at_idle_get_a_note(model, fails):
    capture = pasted(model, {0: {Fact.PCIE_WIDTH: 16}, 1: {Fact.PCIE_WIDTH: 4}}, slot_max_width=16)
    (alert,) = analyze(capture).alerts
    assert (alert.gpus, alert.severity) == (("gpu1",), "warning" if fails else "note")


def test_a_card_at_x8_is_a_note_unless_its_slot_is_known_to_be_real_and_wider():
    capture = pasted("NVIDIA L40S", {0: {Fact.PCIE_WIDTH: 8}}, slot_max_width=16)
    assert "may be a guest" in only_note(capture).message
    assert "emulated" in only_note(edited(capture, (MACHINE, Fact.VIRTUALISATION, "kvm"))).message
    bare = edited(capture, (MACHINE, Fact.VIRTUALISATION, "none"))
    assert only_failure(bare).gpus == ("gpu0",)
    assert "not known" in only_note(with_devices(bare, slot_max_width=None, pcie_max_width=16)).message


@pytest.mark.parametrize(
    ("model", "facts", "blamed"),
    [
        (B200, {2: links(0)}, [("gpu2",)]),
        (H100, {0: links(16, 2)}, [("gpu0",)]),
        (H100, {0: links(0)}, []),  # a guest with one GPU prints the same
        (H100, {0: links(6, 12), 1: links(6, 12)}, []),
        (H100, {n: links(17, 1) if n < 2 else links(18, 0) for n in range(8)}, [("gpu0",), ("gpu1",)]),
        ("NVIDIA H100 PCIe", {0: links(12, 6), 1: links(12, 6)}, []),
        ("NVIDIA RTX A6000", {3: links(0)}, []),
        (V100, dict(enumerate([links(4, 2), links(4, 2), links(5, 1), links(5, 1)])), []),  # half of a mesh
        (V100, {n: links(5, 1) if n else links(3, 3) for n in range(4)}, [("gpu0",)]),
        (V100, {0: links(6, 0), 1: links(6, 0), 2: links(0)}, [("gpu2",)]),
        (V100, {n: links(5, 1) if n else links(6, 0) for n in range(4)}, [("gpu1", "gpu2", "gpu3")]),
    ],
)
def test_pasted_link_counts(model, facts, blamed):
    assert [alert.gpus for alert in failures(pasted(model, facts))] == blamed


def test_a_live_guest_with_one_gpu_of_a_board_passes():
    capture = with_devices(passive("single-gpu"), model=H100)
    assert outcome(edited(capture, ("gpu0", Fact.LINKS_UP, 0), ("gpu0", Fact.LINKS_DOWN, 18))) == ("pass", [])


def test_a_lost_gpu_takes_its_peers_links_and_their_reboot_with_it():
    rows = [("gpu3", Fact.FABRIC_STATE, "GPU is lost"), ("gpu3", Fact.REMAPPING, "failed")]
    for peer in ("gpu0", "gpu1", "gpu2"):
        rows += [(peer, Fact.LINKS_UP, 6), (peer, Fact.LINKS_DOWN, 1), (peer, Fact.RECOVERY_ACTION, "reboot")]
    rows += [(f"gpu{peer}", Fact.LINKS_UP, 7) for peer in range(4, 8)]
    (alert,) = analyze(edited(passive("mi300x-8"), *rows)).alerts
    assert (alert.rule, alert.part.kind, alert.gpus) == ("runtime-failed", "gpu", ("gpu3",))
    assert alert.summary.endswith("the GPU is lost")
    assert "reboot" in alert.message


def rising(capture, gpu, link, fact, count):
    capture = with_state(with_state(capture, gpu, fact, 0, BEFORE), gpu, fact, count, AFTER)
    return with_state(capture, link_id(gpu, link), fact, count, AFTER)


def test_rising_errors_name_their_link_and_both_ends_are_one_finding():
    alert = only_failure(rising(passive("h100-switch-8"), "gpu3", 5, Fact.LINK_RECOVERIES, 2))
    assert "link recoveries rose by 2 on link 5" in alert.summary
    capture = rising(passive("v100-mesh-8"), "gpu0", 3, Fact.LINK_REPLAYS, 500)
    alert = only_failure(rising(capture, "gpu2", 0, Fact.LINK_CRC_ERRORS, 9000))
    assert (alert.part.kind, alert.part.gpus) == ("link", ("gpu0", "gpu2"))


def test_a_large_total_is_a_note_that_names_each_link():
    zero = {Fact.LINK_REPLAYS: 0, Fact.LINK_CRC_ERRORS: 0}
    rows = [("gpu1/link4", Fact.LINK_REPLAYS, 3100), ("gpu3/link2", Fact.LINK_CRC_ERRORS, 40_000)]
    capture = pasted(V100, {0: zero, 1: {Fact.LINK_CRC_ERRORS: 0}, 3: {Fact.LINK_REPLAYS: 90}})
    alert = only_note(edited(capture, *rows))
    assert alert.gpus == ("gpu1", "gpu3")
    assert "3,100 link replays on link 4" in alert.message
    assert "40,000 link CRC errors on link 2" in alert.message
    assert "during the capture" not in alert.message


@pytest.mark.parametrize(
    ("totals", "noted"),
    [((40, 180, 90), []), ((0, 180, 0), []), ((4000, 9000, 6000), []), ((40, 9000, 90), [("gpu1",)])],
)
def test_totals_of_pcie_replays_are_ordinary_unless_one_stands_out(totals, noted):
    capture = pasted(H100, {number: {Fact.PCIE_REPLAYS: total} for number, total in enumerate(totals)})
    assert [alert.gpus for alert in analyze(capture).alerts] == noted
    assert not failures(capture)


@pytest.mark.parametrize(
    ("model", "architecture", "facts", "expected"),
    [
        (H100, "sm_90", {Fact.REMAPPING: "none", Fact.ROWS_REMAPPED: 3, Fact.RECOVERY_ACTION: "none"}, []),
        (H100, "sm_90", {Fact.REMAPPING: "failed"}, ["critical memory-errors"]),
        (H100, "sm_90", {Fact.REMAPPING: "pending"}, ["warning memory-errors"]),
        (H100, "sm_90", {Fact.ROWS_REMAPPED: 63}, ["note memory-errors"]),
        (V100, None, {Fact.PAGES_RETIRED: 63}, ["warning memory-errors"]),
        (H100, "sm_90", {Fact.ECC_UNCORRECTED: 2}, ["note memory-errors"]),
        (H100, "sm_90", {Fact.RECOVERY_ACTION: "reset"}, ["warning runtime-failed"]),
        ("AMD Instinct MI300X", "gfx942", {Fact.REMAPPING: "pending"}, ["note memory-errors"]),
    ],
)
def test_memory_health(model, architecture, facts, expected):
    alerts = analyze(pasted(model, {0: facts}, architecture=architecture)).alerts
    assert [f"{alert.severity} {alert.rule}" for alert in alerts] == expected
    assert not any("during the capture" in alert.message for alert in alerts)


def test_a_recovery_action_is_evidence_of_the_fault_behind_it():
    reset = ("gpu3", Fact.RECOVERY_ACTION, "reset")
    memory = [("gpu3", Fact.ECC_UNCORRECTED, 2), ("gpu3", Fact.REMAPPING, "pending")]
    for capture, rule in (
        (edited(passive("h100-switch-8"), reset, *memory), "memory-errors"),
        (edited(passive("h100-switch-8", "lanes-down:3:2"), reset), "link-degraded"),
    ):
        (alert,) = analyze(capture).alerts
        assert (alert.rule, alert.gpus) == (rule, ("gpu3",))
        assert "recovery action for gpu3 is: reset" in alert.message


@pytest.mark.parametrize(
    ("faults", "reason", "expected"),
    [
        ((), "power-brake", ["note"]),
        ((), "hardware-slowdown", []),
        (("busy:3",), "thermal", ["warning"]),
        (("busy:3",), "power-cap", []),
    ],
)
def test_a_clock_that_was_not_read_under_load_needs_a_grave_reason(faults, reason, expected):
    rows = [("gpu3", Fact.CLOCK_MHZ, 345), ("gpu3", Fact.THROTTLE_REASONS, reason)]
    capture = edited(passive("h100-switch-8", *faults), *rows)
    assert [alert.severity for alert in analyze(capture).alerts] == expected


def detours(capture):
    return [alert for alert in analyze(capture).alerts if "ACS" in alert.message or "IOMMU" in alert.message]


def test_acs_is_a_note_where_pairs_meet_in_a_switch():
    capture = passive("pcie-dual-socket-8", "acs")
    assert [alert.severity for alert in detours(capture)] == ["note"]
    assert not detours(edited(capture, (MACHINE, Fact.VIRTUALISATION, "kvm")))
    healthy = passive("pcie-dual-socket-8")
    assert not detours(edited(healthy, *((d.pcie_bridges[0], Fact.ACS, "redirect") for d in healthy.devices)))
    assert "IOMMU translates" in detours(edited(healthy, ("gpu0", Fact.IOMMU, "translating")))[0].summary


def test_a_warning_of_nccls_does_not_hide_acs():
    capture = edited(passive("pcie-dual-socket-8", "acs"), (MACHINE, Fact.NCCL_WARNING, "no libnccl-net.so"))
    assert any("ACS redirects" in alert.summary for alert in detours(capture))


def test_acs_that_the_timings_show_is_one_alert():
    gpus = ("gpu0", "gpu1", "gpu2")
    (alert,) = analyze(simulated("pcie-dual-socket-8", "acs", suites=(Suite.PEER,), devices=gpus)).alerts
    assert alert.severity != "note"
    assert "ACS redirects" in alert.message


def test_between_modules_only_a_working_network_card_pays_for_acs():
    capture = replace(passive("h100-switch-8"), ports=())
    bridges = capture.devices[0].pcie_bridges
    capture = edited(capture, (bridges[-1], Fact.ACS, "redirect"), ("gpu0", Fact.IOMMU, "translating"))
    assert not detours(capture)
    port = Port(id="mlx5_0/1", pcie_bridges=(*bridges[:-1], "0000:ee:01.0"), nearest_gpus=("gpu0",))
    (note,) = detours(replace(capture, ports=(replace(port, state="active"),)))
    assert "gpu0 and mlx5_0/1" in note.message
    assert not detours(replace(capture, ports=(replace(port, state="down"),)))
