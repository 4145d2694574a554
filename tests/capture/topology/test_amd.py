"""The real amdsmi wrappers against the stand-in library, and the KFD tree in their place."""

import shutil
from ctypes import c_uint32, c_uint64
from itertools import combinations
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from linkprobe.capture.simulator.spec import Fabric, Gpu, PciePeers, load_machine
from linkprobe.capture.simulator.wiring import places
from linkprobe.capture.topology.amd.smi import AmdSmiCalls, AmdSmiDriver
from linkprobe.schemas.errors import NothingToMeasure
from linkprobe.schemas.units import GIB
from linkprobe.schemas.vocabulary import Fact, Phase
from tests.capture.topology.stand_ins.amd import (
    DISABLED,
    DOWN,
    FIRST_HIVE_ID,
    KFD,
    NO_PERMISSION,
    NOT_KNOWN,
    UP,
    Part,
    handle,
    packed,
)
from tests.capture.topology.stand_ins.node import Node
from tests.support import SHARED, needs_shared

MI250X = load_machine("mi250x-8")
TWO_HIVES = replace(
    MI250X,
    gpus=tuple(Gpu(numa_node=number // 4) for number in range(8)),
    fabric=Fabric(
        link_gb_per_s=50,
        pairs=tuple((*pair, 1) for first in (0, 4) for pair in combinations(range(first, first + 4), 2)),
    ),
)
PCIE_ONLY = replace(
    MI250X,
    gpus=(Gpu(switches=("a",)), Gpu(switches=("a",), pcie_width=8), Gpu(), Gpu(numa_node=1)),
    fabric=None,
    pcie_peer_access=PciePeers.SAME_NODE,
    runtime_order=(2, 0, 3, 1),
)


@pytest.fixture
def rocm7(rocm_for):
    return rocm_for("amdsmi7")


def hives(seen):
    members = {}
    for number, gpu in enumerate(seen.devices):
        members.setdefault(gpu.hive_id, []).append(number)
    return list(members.values())


def test_mi300x_is_xgmi_throughout_in_every_version(amd_node, rocm):
    node = amd_node(rocm, "mi300x-8")
    node.system.remove(KFD)  # so that every answer is amdsmi's own
    seen = node.probe()
    assert (seen.topology.source, seen.topology.driver_version, seen.topology.notes) == (
        "amdsmi",
        "6.14.14",
        (),
    )
    assert seen.classes() == {"direct-link": 56}
    link = seen.peers[2, 6]
    assert (link.link_type, link.hops, link.weight, link.link_count, link.nominal_gb_per_s) == (
        "xgmi",
        1,
        15,
        1,
        64,
    )
    flags = {link.coherent, link.atomics_32, link.atomics_64, link.dma, link.bidirectional}
    assert flags == {True if rocm.has("topo_get_p2p_status") else None}
    assert [gpu.bus_address for gpu in seen.devices] == sorted(node.system.addresses)
    assert [gpu.vendor_index for gpu in seen.devices] == [1, 3, 2, 0, 5, 7, 6, 4]
    gpu = seen.devices[5]
    assert (gpu.model, gpu.serial, gpu.slot, gpu.numa_node) == ("AMD Instinct MI300X", "692305", "OAM 5", 1)
    assert (gpu.partition_mode, gpu.memory_partition_mode, gpu.card) == ("SPX", "NPS1", None)
    assert (gpu.hive_id, gpu.memory_bytes) == (str(FIRST_HIVE_ID), 192 * GIB)
    assert seen.link("host1", "gpu5").nominal_gb_per_s == 63.01
    assert seen.facts("gpu5") == {
        "rows_remapped": 0,
        "remapping": "none",
        "pcie_generation": 5,
        "pcie_width": 16,
        "pcie_replays": 3,
        "clock_mhz": 2100,
        "max_clock_mhz": 2100,
        "memory_clock_mhz": 1300,
        "power_limit_watts": 750,
        "ecc_corrected": 2,
        "ecc_uncorrected": 0,
        "link_errors": 5,
        "bar_bytes": 64 * GIB,
        "iommu": "off",
    } | ({"links_up": 7, "links_down": 0} if rocm.has("get_gpu_xgmi_link_status") else {})
    assert not [call for call in seen.calls if "set_" in call or "violation" in call or "xgmi_error" in call]
    assert not seen.modules & {"numpy", "pandas", "pyarrow", "cupy"}


def check_mi250x(seen):
    wired = {
        pair: count for one, other, count in MI250X.fabric.pairs for pair in ((one, other), (other, one))
    }
    assert set(wired.values()) == {1, 2, 4}
    for pair, link in seen.peers.items():
        expected = ("direct-link", wired[pair], 50 * wired[pair]) if pair in wired else ("multi-hop", None, 0)
        assert (link.link_class, link.link_count, link.nominal_gb_per_s) == expected
    nearest = sorted(
        (link.nearest_rank, link.link_count) for (src, _), link in seen.peers.items() if src == 0
    )
    assert nearest == list(enumerate([4, 2, 1, None, None, None, None]))


def test_mi250x_has_pairs_of_one_two_four_and_no_links(amd_node, rocm):
    node = amd_node(rocm, MI250X)
    node.system.remove(KFD)
    check_mi250x(node.probe())


def test_two_hives_meet_over_pcie(amd_node, rocm):
    seen = amd_node(rocm, TWO_HIVES).probe()
    assert hives(seen) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert seen.classes() == {"direct-link": 24, "cross-socket": 32}
    across = seen.peers[0, 4]
    assert (across.link_type, across.hops, across.weight, across.nominal_gb_per_s) == ("pcie", 3, 72, 31.5)
    assert (across.coherent, across.atomics_64) == (False, True)  # from KFD, on 6.2
    assert [seen.peers[0, dst].nearest_rank for dst in range(1, 8)] == [0, 1, 2, 0, 1, 2, 3]


def test_partitions_belong_to_their_card(amd_node, rocm):
    node = amd_node(rocm, "mi300x-8", partitions=2)
    seen = node.probe()
    assert [gpu.card for gpu in seen.devices] == [
        address for address in node.system.addresses for _ in range(2)
    ]
    assert seen.classes() == {"on-device": 16, "direct-link": 224}
    second = seen.devices[3]
    assert (second.bus_address[-2:], second.partition_mode, second.model) == (
        ".1",
        "DPX",
        "AMD Instinct MI300X",
    )
    assert (second.memory_bytes, second.memory_limit_gb_per_s, second.slot_max_width) == (96 * GIB, None, 16)
    assert seen.facts("gpu3") == seen.facts("gpu2")


@pytest.mark.parametrize("kfd", [True, False])
def test_partitions_that_amdsmi_gives_one_address(amd_node, rocm7, kfd):
    node = amd_node(rocm7, "mi300x-8", partitions=2)
    for part in node.parts:
        node.answer("get_gpu_device_bdf", part, c_uint64(packed(node.system.addresses[part.card])))
    if not kfd:
        node.system.remove(KFD)
    seen = node.probe()
    assert seen.classes() == {"on-device": 16, "direct-link": 224}
    assert len({gpu.bus_address for gpu in seen.devices}) == (16 if kfd else 8)
    assert any("one bus address" in note for note in seen.topology.notes) != kfd


def test_pcie_routes_and_slots_come_from_the_bus(amd_node, rocm):
    seen = amd_node(rocm, PCIE_ONLY).probe()
    assert [(seen.peers[0, dst].link_class, seen.peers[0, dst].peer_access) for dst in (1, 2, 3)] == [
        ("pcie-switch", True),
        ("pcie-host", True),
        ("cross-socket", False),
    ]
    assert (seen.peers[0, 3].dma, seen.peers[0, 3].nearest_rank) == (None, None)
    assert [gpu.slot_max_width for gpu in seen.devices] == [16, 8, 16, 16]
    assert {gpu.hive_id for gpu in seen.devices} == {None}
    assert not {"links_up", "link_errors"} & set(seen.facts("gpu0"))


def test_a_virtual_machine_that_supports_little_blanks_only_those_fields(amd_node, rocm):
    node = amd_node(rocm, "mi300x-8", virtual_machine=True)
    node.system.remove(KFD)
    listing = ("init", "get_socket_handles", "get_processor_handles", "get_gpu_device_bdf")
    node.table.keep_only(*(f"amdsmi_{query}" for query in (*listing, "topo_get_link_type")))
    seen = node.probe()
    link = {name: value for name, value in vars(seen.peers[0, 1]).items() if value is not None}
    assert link == {"src": "gpu0", "dst": "gpu1", "link_class": "direct-link", "link_type": "xgmi", "hops": 1}
    assert (seen.devices[0].model, seen.devices[0].numa_node) == (None, None)
    assert seen.facts("gpu0") == {"bar_bytes": 64 * GIB, "iommu": "off"}


def test_fields_of_all_ones_are_unknown(amd_node, rocm):
    node = amd_node(rocm, "mi300x-8", virtual_machine=True)
    unknown = {"pcie_width": 2**16 - 1, "pcie_speed": 2**32 - 1, "pcie_replay_count": 2**64 - 1}
    node.answer("get_pcie_info", Part(0), {"pcie_metric": unknown})
    node.answer("get_clock_info", Part(0), None, {"clk": 2**32 - 1, "max_clk": 2**32 - 1})
    node.answer("get_gpu_asic_info", Part(0), {"market_name": "0x74a1", "oam_id": 2**16 - 1})
    node.answer("topo_get_p2p_status", Part(0), handle(Part(1)), None, {"is_iolink_dma": 255})
    node.system.remove(KFD)
    seen = node.probe()
    assert not {"pcie_width", "pcie_generation", "pcie_replays", "clock_mhz"} & set(seen.facts("gpu0"))
    assert (seen.devices[0].model, seen.devices[0].slot, seen.devices[0].architecture) == (None, None, None)
    assert seen.peers[0, 1].dma is None


def test_zero_weights_and_bandwidths_everywhere_do_not_mean_no_links(amd_node, rocm):
    node = amd_node(rocm, "mi300x-8")
    node.system.remove(KFD)
    node.table.add("amdsmi_topo_get_link_weight", None, None, c_uint64(0))
    node.table.add("amdsmi_get_minmax_bandwidth_between_processors", None, None, c_uint64(0), c_uint64(0))
    seen = node.probe()
    assert seen.classes() == {"direct-link": 56}
    from_ports = "def amdsmi_get_link_metrics" in (rocm.package / "amdsmi_interface.py").read_text()
    assert {(link.weight, link.link_count, link.nominal_gb_per_s) for link in seen.peers.values()} == {
        (None, 1, 64) if from_ports else (None, None, None)
    }


def test_a_lost_link_is_down_and_its_pair_goes_round(amd_node, rocm7):
    seen = amd_node(rocm7, "mi300x-8", lost_links=[3]).probe()
    assert [pair for pair, link in seen.peers.items() if link.link_class == "multi-hop"] == [(0, 3), (3, 0)]
    assert (seen.facts("gpu3")["links_up"], seen.facts("gpu3")["links_down"]) == (6, 1)


def link_counts(seen, gpu):
    facts = seen.facts(gpu)
    return facts.get("links_up"), facts.get("links_down")


@pytest.mark.parametrize(
    ("guest", "ports", "counts"),
    [
        (True, [DOWN] * 8, (None, None)),
        (True, [NOT_KNOWN] * 8, (None, None)),
        (True, [UP] * 6 + [DOWN, DISABLED], (6, 1)),
        (False, [DOWN] * 7 + [DISABLED], (0, 7)),  # KFD still lists the peers that it found at boot
    ],
)
def test_only_a_guest_is_doubted_when_all_its_links_are_down(amd_node, rocm7, guest, ports, counts):
    node = amd_node(rocm7, "mi300x-8", virtual_machine=guest)
    node.ports(Part(3), ports)
    assert link_counts(node.probe(), "gpu3") == counts


def test_a_guests_gpu_with_no_peers_has_its_links_down(amd_node, rocm7):
    seen = amd_node(rocm7, "mi300x-8", lost_links=[3] * 7, virtual_machine=True).probe()
    assert (link_counts(seen, "gpu3"), link_counts(seen, "gpu4")) == ((0, 7), (6, 1))


def test_a_job_with_two_gpus_sees_all_their_ports(amd_node, rocm):
    node = amd_node(rocm, "mi300x-8", lost_links=[1])
    node.confine([1, 2], listed=False)
    seen = node.probe()
    expected = [(6, 1), (7, 0)] if rocm.has("get_gpu_xgmi_link_status") else [(None, None)] * 2
    assert [link_counts(seen, gpu) for gpu in ("gpu1", "gpu2")] == expected


def test_the_rate_is_the_best_that_the_hive_reports_and_not_an_old_drivers_constant(amd_node, rocm):
    node = amd_node(rocm, "mi300x-8", fabric=replace(load_machine("mi300x-8").fabric, link_gb_per_s=50))
    for part in node.parts:
        node.metrics(part, xgmi_link_speed=32, xgmi_link_width=8 if part.card == 3 else 16)
    assert {(link.link_count, link.nominal_gb_per_s) for link in node.probe().peers.values()} == {(1, 64)}


def test_links_that_all_run_narrow_do_not_lower_the_nominal_rate(amd_node, rocm7):
    node = amd_node(rocm7, "mi300x-8")
    for part in node.parts:
        node.metrics(part, xgmi_link_width=8)
    assert {link.nominal_gb_per_s for link in node.probe().peers.values()} == {64}


def statuses(seen):
    return [gpu.status for gpu in seen.devices]


def test_gpus_that_amdsmi_lists_and_a_cgroup_forbids_are_hidden(amd_node, rocm7):
    node = amd_node(rocm7, "mi300x-8")
    node.confine([2, 3], listed=True)
    seen = node.probe()
    assert statuses(seen) == ["hidden"] * 2 + ["included"] * 2 + ["hidden"] * 4
    assert (set(seen.peers), seen.devices[5].serial) == ({(2, 3), (3, 2)}, "692305")


def test_a_job_that_was_given_no_gpu_is_told_to_ask(amd_node, rocm7):
    node = amd_node(rocm7, "mi300x-8")
    node.confine([], listed=True)
    with pytest.raises(NothingToMeasure, match="has 8 AMD GPUs, but this process may not use any"):
        node.probe()


@pytest.mark.parametrize("amdsmi", [True, False])
def test_a_partition_with_no_render_node_is_hidden(amd_node, rocm7, amdsmi):
    node = amd_node(rocm7 if amdsmi else None, "mi300x-8", partitions=2)
    node.system.remove(node.render_file(Part(1)))
    seen = node.probe(without=[] if amdsmi else ["amdsmi"])
    assert statuses(seen) == ["included"] * 2 + ["hidden"] + ["included"] * 13
    assert seen.devices[2].status_detail == "this process cannot open /dev/dri/renderD134"
    assert seen.facts("gpu3") == seen.facts("gpu1")


def test_a_gpu_that_kfd_never_took_is_not_called_hidden(amd_node, rocm7):
    node = amd_node(rocm7, "mi300x-8")
    node.system.remove(f"{KFD}/topology/nodes/{node.kfd_node(Part(3))}")
    assert statuses(node.probe()) == ["included"] * 8


def test_a_user_outside_the_render_group_still_sees_the_topology(amd_node):
    node = amd_node(None, "mi300x-8")
    node.system.remove("dev")
    assert node.probe(without=["amdsmi"]).classes() == {"direct-link": 56}


@pytest.mark.parametrize(
    ("tables", "reasons"),
    [
        # Ticks of the clock, of the power cap and of memory heat, and then the older flag.
        ([(1, 10, 4, 0), (2, 90, 4, 0), (3, 90, 4, 0)], [None, "power-cap", ""]),
        ([(1, 10, 4, 0), (2, 90, 4, 0), (3, 90, 5, 0)], [None, "power-cap", "memory-thermal"]),
        ([(1, 10, 4, 0), (1, 10, 4, 0)], [None, None]),
        ([(1, 10, 4, 0), (), (3, 90, 4, 0)], [None, None, None]),
        ([("N/A", "N/A", "N/A", flag) for flag in (False, True, False)], ["", "unspecified", ""]),
    ],
    ids=["before the load", "during it", "a cached table", "a failed reading", "one flag"],
)
def test_throttle_reasons_are_those_since_the_reading_before(tmp_path, tables, reasons):
    keys = ("accumulation_counter", "ppt_residency_acc", "hbm_thm_residency_acc", "throttle_status")
    amdsmi = SimpleNamespace(
        AmdSmiMemoryType={"VRAM": 0},
        AmdSmiClkType={"GFX": 0, "MEM": 4},
        amdsmi_get_processor_handles=lambda: [1],
        amdsmi_get_gpu_device_bdf=lambda _: "0000:0c:00.0",
    )
    driver = AmdSmiDriver(AmdSmiCalls(amdsmi), tmp_path)
    (gpu,) = driver.gpus()
    answers = (dict(zip(keys, table, strict=False)) for table in tables)
    amdsmi.amdsmi_get_gpu_metrics_info = lambda _: next(answers)
    assert [driver.link_and_clocks(gpu)[Fact.THROTTLE_REASONS] for _ in tables] == reasons


def test_throttling_is_read_without_sleeping(amd_node, rocm7):
    node = amd_node(rocm7, "mi300x-8")
    for card in (0, 1):
        node.metrics(Part(card), ppt_residency_acc=10, hbm_thm_residency_acc=4)
    node.metrics(Part(2), throttle_status=1)
    node.later()
    node.metrics(Part(1), ppt_residency_acc=90, hbm_thm_residency_acc=4)
    seen = node.probe()
    reasons = [seen.facts(f"gpu{number}", Phase.LOAD).get("throttle_reasons") for number in range(4)]
    assert reasons == ["", "power-cap", "unspecified", None]


def test_a_job_holds_only_the_gpu_where_it_has_a_queue_or_memory(amd_node, rocm7):
    node = amd_node(rocm7, "mi300x-8")
    node.run(4242, Part(3), vram_bytes=0)
    node.run(4243, Part(5), vram_bytes=20 * GIB, queue=False)
    node.run(4244, Part(6), vram_bytes=8192, queue=False)
    node.system.add_process(4242, "python3")
    assert node.probe().processes(Fact.JOB) == [("gpu3", 4242, "python3"), ("gpu5", 4243, "name not visible")]


def test_amdsmi_lists_jobs_where_kfd_cannot_be_read(amd_node, rocm):
    node = amd_node(rocm, "mi300x-8")
    node.system.remove(KFD)
    node.answer(
        "get_gpu_process_list", Part(2), c_uint32(1), {"pid": 65535, "memory_usage": {"vram_mem": GIB}}
    )
    assert node.probe().processes(Fact.JOB) == [("gpu2", 65535, "name not visible")]


def test_xgmi_to_the_cpu_is_the_host_link_and_has_no_nominal_rate(amd_node, rocm7):
    link = amd_node(rocm7, "mi300a-4").probe().link("gpu2", "host2")
    assert (link.link_class, link.link_type, link.nominal_gb_per_s) == ("host-local", "xgmi", None)


def test_an_installed_wrapper_serves_where_rocm_has_none(amd_node, rocm7, tmp_path):
    node = amd_node(rocm7, "mi300x-8")
    shutil.copytree(rocm7.folder / "lib", tmp_path / "bare-rocm/lib")
    node.variables["ROCM_PATH"] = str(tmp_path / "bare-rocm")
    assert node.probe().topology.source == "amdsmi"


def test_a_wrapper_of_the_wrong_version_gives_way_to_kfd(amd_node, rocm_for, tmp_path):
    older = rocm_for("amdsmi6")
    node = amd_node(older, MI250X)
    shutil.copytree(older.folder / "lib", tmp_path / "bare-rocm/lib")
    node.variables["ROCM_PATH"] = str(tmp_path / "bare-rocm")
    seen = node.probe()
    assert seen.topology.source == "kfd"
    assert "its version does not match libamd_smi.so" in seen.topology.notes[0]


def test_a_library_that_will_not_start_gives_way_to_kfd(amd_node, rocm7):
    node = amd_node(rocm7, MI250X)
    node.refuse("init", NO_PERMISSION)
    node.system.remove("dev/kfd")
    seen = node.probe()
    assert seen.topology.source == "kfd"
    assert "AMDSMI_STATUS_NO_PERM" in seen.topology.notes[0]
    assert "cannot open /dev/kfd" in seen.topology.notes[1]


def test_a_wrapper_with_no_library_gives_way_to_kfd_and_prints_nothing(amd_node, rocm, tmp_path):
    node = amd_node(None, MI250X)
    shutil.copytree(rocm.folder / "share", tmp_path / "bare-rocm/share", symlinks=True)
    node.variables["ROCM_PATH"] = str(tmp_path / "bare-rocm")
    assert "(libamd_smi.so was not found)" in node.probe().topology.notes[0]


def test_kfd_alone_describes_mi250x_and_says_so(amd_node):
    seen = amd_node(None, MI250X).probe(without=["amdsmi"])
    check_mi250x(seen)
    assert (seen.topology.source, seen.topology.driver_version) == ("kfd", "6.12.12")
    assert "(it is not installed), so this was read from the KFD tree" in seen.topology.notes[0]
    assert (seen.devices[0].architecture, seen.devices[0].vendor_index) == ("gfx90a", None)


def test_kfd_alone_sees_partitions(amd_node):
    seen = amd_node(None, "mi300x-8", partitions=2).probe(without=["amdsmi"])
    assert seen.classes() == {"on-device": 16, "direct-link": 224}


def test_kfd_alone_reads_the_link_at_the_slot_and_not_inside_the_card(amd_node):
    node = amd_node(None, PCIE_ONLY)
    sensors = {"freq1_input": 1_700_000_000, "power1_cap": 300_000_000}
    sensors |= {"power1_average": 41_000_000, "temp2_input": 52_000}
    node.system.set(
        node.system.addresses[1],
        product_name="Instinct MI210",
        pp_dpm_sclk="0: 500Mhz\n1: 1700Mhz *",
        pcie_replay_count=12,
        **{f"hwmon/hwmon3/{name}": value for name, value in sensors.items()},
    )
    seen = node.probe(without=["amdsmi"])
    assert [gpu.model for gpu in seen.devices[:2]] == ["AMD gfx90a (device 740c)", "Instinct MI210"]
    assert seen.facts("gpu1", Phase.LOAD) == {
        "pcie_generation": 4,
        "pcie_width": 8,
        "clock_mhz": 1700,
        "max_clock_mhz": 1700,
        "power_watts": 41,
        "temperature_celsius": 52,
        "power_limit_watts": 300,
    }
    assert seen.facts("gpu1")["pcie_replays"] == 12
    bridges = {row.subject for row in seen.state if row.name == Fact.ACS}
    assert bridges == {bridge for place in places(PCIE_ONLY) for bridge in place.bridges}
    assert (seen.peers[0, 3].link_class, seen.peers[0, 3].peer_access) == ("cross-socket", False)


@needs_shared
def test_a_published_kfd_tree_is_two_hives_of_four(tmp_path):
    node = Node(tmp_path)
    node.system.link(f"{KFD}/topology/nodes", SHARED / "layouts/kfd-mi210-two-hives/nodes")
    for name in ("online", "has_cpu", "has_memory"):
        node.system.write(f"sys/devices/system/node/{name}", "0-1")
    seen = node.probe(without=["amdsmi"])
    assert hives(seen) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    for (src, dst), link in seen.peers.items():
        expected = (
            ("direct-link", 1, 50, True) if src // 4 == dst // 4 else ("cross-socket", None, None, False)
        )
        assert (link.link_class, link.link_count, link.nominal_gb_per_s, link.coherent) == expected
    assert len(seen.peers) == 56
    assert [gpu.bus_address[5:7] for gpu in seen.devices] == ["03", "26", "43", "63", "83", "a3", "c3", "e3"]
    assert [gpu.numa_node for gpu in seen.devices] == [0] * 4 + [1] * 4
    assert {gpu.pci_id for gpu in seen.devices} == {"1002:740f"}
