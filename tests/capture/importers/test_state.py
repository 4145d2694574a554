"""Other tools' readings of machine state, and how they join a matrix's GPUs."""

import re

import pytest

from linkprobe.analyze.blame.advice import PCIE_STATUS, PCIE_TREE
from linkprobe.analyze.model.platforms import PLATFORMS
from linkprobe.analyze.node.judge import analyze
from linkprobe.schemas.errors import LinkprobeError
from tests.capture.importers import state_printers as tools
from tests.capture.importers.state_printers import machine
from tests.capture.importers.support import fixture, link, notes, state


def text(printer, *arguments):
    return "\n".join(printer(*arguments)[0]) + "\n"


def p2p(gpus):
    """A healthy matrix of these GPUs, which it numbers from 0."""
    numbers = range(len(gpus))
    lines = [
        f"Device: {n}, {gpu.model}, pciBusID: {gpu.bus:x}, pciDeviceID: 0, pciDomainID:0"
        for n, gpu in enumerate(gpus)
    ]
    lines += ["Unidirectional P2P=Enabled Bandwidth (P2P Writes) Matrix (GB/s)"]
    lines += ["D\\D " + " ".join(map(str, numbers))]
    lines += [f"{row} " + " ".join("1500.00" if row == n else "272.00" for n in numbers) for row in numbers]
    return "\n".join(lines) + "\n"


def failures(capture):
    return [(alert.rule, alert.gpus) for alert in analyze(capture).alerts if alert.severity != "note"]


def addresses(capture):
    return {device.id: device.bus_address for device in capture.devices}


@pytest.mark.parametrize("name", ["nvidia-smi-q.txt", "nvidia-smi-q.xml"])
def test_a_query_gives_the_rows_of_a_live_capture(imported, name):
    capture = imported(fixture(name))
    (gpu,) = capture.devices
    assert (gpu.model, gpu.pci_id, gpu.bus_address) == ("NVIDIA H200", "10de:2335", "0000:1b:00.0")
    assert (gpu.vendor_index, gpu.slot, gpu.hive_id, gpu.partition_mode) == (0, "module 4", "7", None)
    assert (gpu.pcie_max_generation, gpu.slot_max_generation, gpu.slot_max_width) == (5, 4, 16)
    assert (gpu.memory_bytes, capture.run.driver_version) == (1 << 30, "570.86.15")
    assert {fact: value for (_, fact), value in state(capture).items()} == {
        "virtualisation": "pass-through",
        "pcie_generation": 1,
        "pcie_width": 8,
        "pcie_replays": 31,
        "clock_mhz": 345,
        "max_clock_mhz": 1980,
        "memory_clock_mhz": 3201,
        "power_limit_watts": 700,
        "throttle_reasons": "hardware-slowdown",
        "bar_bytes": 1 << 28,
        "ecc_corrected": 11,
        "ecc_uncorrected": 5,
        "rows_remapped": 3,
        "remapping": "pending",
        "recovery_action": "reset",
        "fabric_state": "complete",
        "fabric_health": "degraded bandwidth",
    }


@pytest.mark.parametrize(
    ("lines", "fact", "value"),
    [
        ("GPU Reset Status\nReset Required : Yes", "recovery_action", "reset"),
        ("Reset Required : No\nDrain and Reset Recommended : Yes", "recovery_action", "drain and reset"),
        ("Product Name : NVIDIA H20\nPerformance State : GPU requires reset", "recovery_action", "reset"),
        ("Remapped Rows\nPending : Yes\nRemapping Failure Occurred : Yes", "remapping", "failed"),
        ("Retired Pages\nSingle Bit ECC : 2\nDouble Bit ECC : 1", "pages_retired", 3),
        ("Retired Pages\nPending Page Blacklist : Yes", "remapping", "pending"),
        ("Fabric\nState : In Progress\nStatus : N/A", "fabric_state", "in progress"),
        ("Fabric\nState : Completed\nStatus : Timeout", "fabric_state", "failed: Timeout"),
        ("Fabric\nState : Completed\nStatus : Succ", "fabric_state", "complete"),
        ("Fabric\nState : Not Supported", "fabric_state", None),
        ("GPU C2C Mode : Enabled\nLink Width\nMax : 16x\nCurrent : 1x", "pcie_width", None),
    ],
)
def test_each_drivers_wording(imported, lines, fact, value):
    assert state(imported(f"GPU 0000:1B:00.0\n{lines}\n")).get(("gpu0", fact)) == value


def test_a_grepped_query_is_read_in_order(imported):
    sections = (
        f"    Fabric\n  State : {word}\n  Status : N/A\n--\n" for word in ("Completed", "In Progress")
    )
    capture = imported("".join(sections))
    assert failures(capture) == [("link-degraded", ("gpu1",))] and "assumed to be in order" in notes(capture)


def test_a_gpu_that_is_lost_after_its_matrix_was_measured_fails(imported):
    gpus = machine(4)
    lost = text(tools.query, gpus).replace(f"{gpus[1].uuid}\n", f"{gpus[1].uuid}\nFan Speed : GPU is lost\n")
    assert failures(imported(p2p(gpus), lost)) == [("runtime-failed", ("gpu1",))]


def test_a_query_of_one_gpu_takes_its_number_from_the_command(imported):
    one = text(tools.query, machine(8)[5:6], 8)
    assert list(addresses(imported(f"$ nvidia-smi -q -i 5\n{one}"))) == ["gpu5"]
    capture = imported(one)
    assert capture.devices[0].vendor_index is None and "go by the bus address" in notes(capture)


@pytest.mark.parametrize(
    "ending", ["GPU2: 0000:3A:00.0: Unknown Error", "GPU 0000:3A:00.0: GPU is lost.  Reboot the system"]
)
def test_a_gpu_without_a_handle_is_lost(imported, ending):
    gpus = machine(4)
    listing = text(tools.query, [*gpus[:2], gpus[3]], 4)
    capture = imported(f"{listing}Unable to determine the device handle for {ending}\n")
    assert addresses(capture) == {gpu.id: gpu.address for gpu in gpus}
    assert failures(capture) == [("runtime-failed", ("gpu2",))]


def test_nvlink_5s_counters_are_not_added_twice_and_its_traffic_is_no_error(imported):
    capture = imported(fixture("nvidia-smi-nvlink.txt"))
    assert state(capture) == {
        ("gpu0/link0", "link_crc_errors"): 9,
        ("gpu0/link0", "link_recoveries"): 3,
        ("gpu0/link1", "link_crc_errors"): 20,
        ("gpu0", "link_crc_errors"): 29,
        ("gpu0", "link_recoveries"): 3,
        ("gpu0", "link_errors"): 32,
        ("gpu1", "links_up"): 0,
        ("gpu1", "links_down"): 18,
    }
    assert [device.status for device in capture.devices] == ["included", "included", "no-driver"]


def test_links_that_were_cut_from_a_paste_are_not_down(imported):
    lines, _ = tools.nvlink_status(machine(4))
    for kept in (lines[:5], lines[:-3], [*lines[:3], "...", *lines[12:]], [*lines[:3], *lines[13:16]]):
        assert not failures(imported("\n".join(kept)))


BOARD_MODELS = {
    "hgx-2": "Tesla V100-SXM3-32GB",
    "v100-sxm2": "Tesla V100-SXM2-16GB",
    "hgx-a100": "NVIDIA A100-SXM4-80GB",
    "hgx-a800": "NVIDIA A800-SXM4-80GB",
    "hgx-h100": "NVIDIA H100 80GB HBM3",
    **{f"hgx-{name.lower()}": f"NVIDIA {name}" for name in ("H200", "H800", "H20", "B200", "B300")},
    **{name.lower(): f"NVIDIA {name}" for name in ("GH200", "GB200", "GB300")},
}
BOARDS = [one for one in PLATFORMS if one.gpus and one.links and one.pci_ids[0].startswith("10de")]


@pytest.mark.parametrize("platform", BOARDS, ids=lambda platform: platform.name)
def test_a_lone_gpus_list_of_links_is_whole_only_with_its_platforms_count(imported, platform):
    def listed(count):
        heading = f"GPU 0: {BOARD_MODELS[platform.name]} (UUID: GPU-00000001-aaaa-bbbb-cccc-0123456789ab)\n"
        return imported(heading + "".join(f"Link {link}: 25 GB/s\n" for link in range(count)))

    assert state(listed(platform.links))["gpu0", "links_up"] == platform.links
    cut = listed(platform.links - 2)
    assert not failures(cut) and f"GPU 0's {platform.links} links" in notes(cut)


def test_a_link_that_only_one_gpu_does_not_list_is_down(imported):
    lines, _ = tools.nvlink_status(machine(8))
    del lines[16]
    assert failures(imported("\n".join(lines))) == [("link-degraded", ("gpu1",))]


def test_mig_turns_the_links_off_by_design(imported):
    gpus = machine(8)
    listing = f"{gpus[7].heading}\n  MIG 1g.10gb     Device  0: (UUID: MIG-1234)\n"
    status = f"{gpus[7].heading}\nNVML: Unable to retrieve NVLink information as all links are inActive\n"
    assert failures(imported(text(tools.nvlink_status, gpus[:7]) + status))
    assert not failures(imported(text(tools.nvlink_status, gpus[:7]) + status, listing))


@pytest.mark.parametrize("command", [None, PCIE_TREE])
def test_lspci_gives_the_gpus_and_their_bridges(imported, command):
    kept = command.split("'")[1] if command else ""
    capture = imported("\n".join(line for line in fixture("lspci.txt").split("\n") if re.search(kept, line)))
    (gpu,) = capture.devices
    assert (gpu.model, gpu.pci_id) == ("H100 SXM5 80GB", "10de:2330")
    assert gpu.pcie_bridges == ("0000:10:01.0", "0000:11:00.0", "0000:12:00.0")
    assert (gpu.pcie_max_generation, gpu.slot_max_generation, gpu.slot_max_width) == (5, 4, 16)
    rows = state(capture)
    assert [rows[subject, "pcie_width"] for subject in ("gpu0", "0000:11:00.0")] == [16, 8]
    assert rows["0000:12:00.0", "acs"] == "redirect"
    assert [(p.model, p.pcie_width, p.pcie_max_width) for p in capture.ports] == [("ConnectX-7", 8, 16)]
    assert failures(capture) == [("link-degraded", ("gpu0",))]


def test_lspci_shows_a_network_card_that_trained_narrower_than_its_like(imported):
    def card(bus, width):
        links = f"LnkCap: Port #0, Speed 32GT/s, Width x16\nLnkSta: Speed 32GT/s, Width x{width}\n"
        return f"{bus}:00.0 Infiniband controller: Mellanox Technologies MT2910 Family [ConnectX-7]\n{links}"

    gpus = text(tools.lspci, machine(1)) + "\n"
    assert failures(imported(gpus + card("e1", 16) + card("e2", 16))) == []
    # Its slot is not shown, so it takes three like cards to show that this one is amiss.
    two = gpus + card("e1", 16) + card("e2", 8)
    assert [alert.severity for alert in analyze(imported(two)).alerts] == ["note"]
    assert failures(imported(two + card("e3", 16) + card("e4", 16))) == [("nic-degraded", ())]


def test_lspci_and_ibstat_are_joined_by_a_cards_guid(imported):
    bus = "".join(
        f"{bus}:00.0 Infiniband controller: Mellanox Technologies MT2910 Family [ConnectX-7]\n"
        f"LnkSta: Speed 32GT/s, Width x16\n[V3] Vendor specific: 0123456789abee1180000002c90000{bus}\n"
        for bus in ("e1", "e2")
    )
    ports = "CA 'mlx5_0'\nSystem image GUID: 0x0002c903000000e2\nPort 1:\nState: Active\nRate: 400\n"
    assert {(p.id, p.bus_address, p.pcie_width, p.state) for p in imported(bus, ports).ports} == {
        ("0000:e1:00.0", "0000:e1:00.0", 16, None),
        ("mlx5_0/1", "0000:e2:00.0", 16, "active"),
    }


MISMATCH = "Failed to initialize NVML: Driver/library version mismatch\n"
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver. Make sure that\n"


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (MISMATCH, "upgraded"),
        (NO_DRIVER, "not installed"),
        ("NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.\n", "not installed"),
    ],
)
def test_a_driver_that_does_not_answer_fails_unless_it_is_seen_to_work(imported, error, cause):
    gpus = machine(2)
    (alert,) = analyze(imported(text(tools.lspci, gpus) + error * 2)).alerts
    assert (alert.rule, alert.severity) == ("runtime-failed", "critical") and cause in alert.causes[0]
    old_log = "Mar  3 10:00:00 n1 kernel: NVRM: loading\nMar  3 10:00:01 n1 job[7]: "
    for other in (p2p(gpus), text(tools.query, gpus), fixture("amd-smi-xgmi.txt"), old_log):
        capture = imported(other + error)
        assert capture.run.runtime_error is None and error[:20] in notes(capture)


def test_nvidia_smis_error_alone_fails_only_if_it_shows_a_driver(imported):
    assert failures(imported(MISMATCH)) == [("runtime-failed", ())]
    for error in (NO_DRIVER, "No devices were found\n"):
        with pytest.raises(LinkprobeError, match="sudo lspci -vv"):
            imported(error)


@pytest.mark.parametrize(
    "device",
    [
        "3D controller: NVIDIA Corporation GP108M [GeForce MX150]",
        "Bridge: NVIDIA Corporation Device 22a3",
        "Infiniband controller: Mellanox Technologies MT2910 Family [ConnectX-7]",
    ],
)
def test_a_silent_device_that_may_be_switched_off_is_a_note(imported, device):
    capture = imported(text(tools.lspci, machine(1)) + f"e1:00.0 {device} (rev ff)\n")
    assert not failures(capture) and "0000:e1:00.0 does not answer" in notes(capture)


@pytest.mark.parametrize(("driver", "blamed"), [("nvidia", []), ("vfio-pci", []), ("nouveau", [("gpu1",)])])
def test_a_gpu_that_another_driver_has_taken_is_lost(imported, driver, blamed):
    bus = "".join(
        f"{bus}:00.0 3D controller: NVIDIA Corporation Device 20f1\n"
        f"Kernel driver in use: {name}\nKernel modules: nouveau, nvidia\n"
        for bus, name in (("3b", "nvidia"), ("af", driver))
    )
    assert [gpus for _, gpus in failures(imported(bus))] == blamed


def test_lspci_of_one_address_is_placed_by_its_device_line_or_its_command(imported):
    gpus = machine(4, gpu2={"width": 4})
    command = PCIE_STATUS.format(bus=f" -s {gpus[2].address}")
    lines = [line for line in tools.lspci(gpus[2:3])[0] if re.search(command.split("'")[1], line)]
    for paste in (lines, [f"$ {command}", *lines[1:]]):
        assert failures(imported(p2p(gpus), "\n".join(paste))) == [("link-degraded", ("gpu2",))]
    with pytest.raises(LinkprobeError, match="lacks the line that names its device"):
        imported("\n".join(lines[1:]))


AMD = "Advanced Micro Devices, Inc."


@pytest.mark.parametrize(
    ("bridge", "gpu", "width"),
    [
        (f"PCI bridge: {AMD} [AMD] Device 1500", f"Processing accelerators: {AMD} [AMD/ATI] Device 74a1", 8),
        (f"PCI bridge: {AMD} [AMD/ATI] Device 1478", f"VGA compatible controller: {AMD} [AMD/ATI] Navi", 8),
        (f"PCI bridge: {AMD} [AMD] Matisse", f"VGA compatible controller: {AMD} [AMD/ATI] Ellesmere", 2),
        ("0604: 1002:1478", "0300: 1002:73bf", 8),
        ("0604: 1022:57ad", "0300: 1002:67df", 2),
    ],
    ids=["instinct", "radeon", "radeon-behind-chipset", "numbers", "numbers-behind-chipset"],
)
def test_an_amd_gpus_link_is_that_of_its_own_switch_and_never_the_chipsets(imported, bridge, gpu, width):
    def function(address, name, width, below=None):
        bus = f"Bus: primary=00, secondary={below}, subordinate=04\n" if below else ""
        links = f"LnkCap: Port #0, Speed 32GT/s, Width x16\nLnkSta: Speed 32GT/s, Width x{width}\n"
        return f"{address} {name}\n{bus}{links}"

    capture = imported(
        function("01:01.0", "PCI bridge: Intel Corporation Device 352a", 8, "02")
        + function("02:00.0", bridge, 8, "03")
        + function("03:00.0", bridge, 2, "04")
        + function("04:00.0", gpu, 2)
    )
    assert (capture.run.vendor, state(capture)["gpu0", "pcie_width"]) == ("amd", width)
    assert "74a1" not in gpu or capture.devices[0].pci_id == "1002:74a1"


def test_a_gpu_that_only_the_bus_has_fails_if_it_is_silent(imported):
    gpus = machine(4)
    driver, bus = text(tools.query, gpus[:3]), text(tools.lspci, gpus)
    capture = imported(driver, bus)
    assert capture.devices[3].status == "hidden" and not failures(capture)
    assert "0000:4a:00.0" in notes(capture)
    silent = "(rev ff)".join(bus.rsplit("(rev a1)", 1))
    assert failures(imported(driver, silent)) == [("runtime-failed", ("gpu3",))]


def test_another_vendors_card_on_the_bus_is_no_second_machine(imported):
    capture = imported(fixture("amd-smi-xgmi.txt"), text(tools.lspci, machine(1)))
    assert len(capture.devices) == 2 and "another vendor's" in notes(capture)


def test_xgmi_gives_links_and_their_status(imported):
    capture = imported(fixture("amd-smi-xgmi.txt"))
    assert link(capture, "gpu1", "gpu0").nominal_gb_per_s == 64 and not len(capture.samples)
    assert [state(capture)[gpu, "links_up"] for gpu in ("gpu0", "gpu1")] == [7, 6]
    assert failures(capture) == [("link-degraded", ("gpu1",))]


def test_simplep2p_fails_on_wrong_data_alone(imported):
    assert [rule for rule, _ in failures(imported(fixture("simplep2p.txt")))] == ["corrupt-copy"]
    healthy = imported(fixture("simplep2p.txt").partition("Verification")[0])
    assert link(healthy, "gpu0", "gpu1").peer_access and not failures(healthy)


def test_state_follows_a_matrixs_numbers_by_address_and_then_by_uuid(imported):
    gpus = machine(8, gpu1={"down": (3, 4), "crc": 6})
    texts = [text(tools.nvlink_status, gpus), text(tools.nvlink_errors, gpus[1:2]), text(tools.query, gpus)]
    capture = imported(*texts, p2p(gpus[::-1]))
    assert state(capture)["gpu6/link1", "link_crc_errors"] == 6
    assert failures(capture) == [("link-degraded", ("gpu6",))]
    assert "assumed to be in the same order" not in notes(capture)


def test_gpus_that_a_matrix_lacks_are_judged_and_do_not_spoil_its_pass(imported):
    gpus = machine(8)
    capture = imported(p2p(gpus[6:]), text(tools.query, gpus), text(tools.nvlink_status, gpus))
    assert [device.vendor_index for device in capture.devices] == [6, 7, 2, 3, 4, 5, 0, 1]
    assert analyze(capture).verdict == "pass"
    narrow = text(tools.query, machine(8, gpu3={"width": 4}))
    assert failures(imported(p2p(gpus[6:]), narrow)) == [("link-degraded", ("gpu3",))]


def test_a_number_alone_is_placed_in_the_order_of_the_addresses(imported):
    gpus = machine(4, gpu1={"down": (0,)})
    for other, name in ((p2p(gpus[::-1]), "gpu2"), (text(tools.lspci, gpus), "gpu1")):
        capture = imported(other, text(tools.nvlink_status, gpus[1:2]))
        assert len(capture.devices) == 4 and addresses(capture)[name] == gpus[1].address
        assert state(capture)[name, "links_down"] == 1 and "assumed" in notes(capture)


def test_state_that_cannot_be_placed_is_left_out(imported):
    gpus = machine(4, gpu2={"width": 4})
    capture = imported(text(tools.nvlink_status, gpus), text(tools.lspci, gpus[2:3]))
    assert len(capture.devices) == 4 and "b.txt (lspci) is left out" in notes(capture)
    assert not [fact for _, fact in state(capture) if fact == "pcie_width"]


def test_a_second_reading_is_no_rise_and_hides_no_lost_link(imported):
    first, second = machine(2, gpu0={"down": (1,)}), machine(2, gpu0={"replays": 5000})
    texts = [text(tool, gpus) for gpus in (first, second) for tool in (tools.query, tools.nvlink_status)]
    for capture in (imported(*texts), imported("".join(reversed(texts)))):
        assert len(capture.state) == len(state(capture)) and {row.phase for row in capture.state} == {
            "before"
        }
        assert (state(capture)["gpu0", "pcie_replays"], state(capture)["gpu0", "links_up"]) == (5000, 11)


def test_the_state_of_two_machines_is_refused(imported):
    gpus = machine(2)
    for tool in (tools.query, tools.nvlink_status):
        with pytest.raises(LinkprobeError, match="different UUIDs"):
            imported(text(tool, gpus), text(tool, gpus).replace("-aaaa-", "-ffff-"))
    with pytest.raises(LinkprobeError, match="has none"):
        imported(p2p(machine(4)[2:]), text(tools.query, gpus))
    with pytest.raises(LinkprobeError, match="has none"):
        imported(fixture("amd-smi.txt"), fixture("amd-smi-xgmi.txt"))
    with pytest.raises(LinkprobeError, match="several hosts"):
        imported("".join(f"{host}: {line}\n" for host in ("n1", "n2") for line in tools.lspci(gpus)[0]))
