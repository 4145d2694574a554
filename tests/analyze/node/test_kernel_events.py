"""What the rules make of a kernel log, simulated or pasted."""

import json
from dataclasses import replace

import pytest

from linkprobe.analyze.model.kernel_events import meanings
from linkprobe.analyze.node.judge import analyze
from linkprobe.capture.importers.merge import import_files
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.read import read_capture
from linkprobe.schemas.tables import Event
from linkprobe.schemas.vocabulary import DeviceStatus, Fact
from tests.analyze.node.editing import only_failure, outcome, with_devices, with_state
from tests.support import simulated

A, B, C = "0000:1b:00", "0000:43:00", "0000:c3:00"
LINK_5 = "NVLink: fatal error detected on link 5(0x0, 0x0, 0x10000, 0x0, 0x0, 0x0, 0x0)"
SWITCH_FAILED = "detected NVSwitch fatal error 23001 on NVSwitch pci bus id 00000000:86:00.0 port 3"
BOOT = "[    0.000000] Linux version 6.8.0-45-generic (buildd@builder) #45 SMP"


def xid(seconds, address, code, text="pid=7, name=train, something"):
    return f"[{seconds:12.6f}] NVRM: Xid (PCI:{address}): {code}, {text}"


def bus_error(driver, address, severity, status=0x40, device="8086:352a"):
    return (
        f"{driver} {address}: PCIe Bus Error: severity={severity}, type=Data Link Layer, (Receiver ID)\n"
        f"{driver} {address}:   device [{device}] error status/mask={status:08x}/00002000"
    )


def firmware_report(severity, vendor):
    fields = (
        f"event severity: {severity}",
        "port_type: 0, PCIe end point",
        f"device_id: {A}.0",
        f"vendor_id: 0x{vendor}",
        "aer_uncor_severity: 0x00462030",
    )
    return [f"{{1}}[Hardware Error]:  {field}" for field in fields]


def limited(driver, speed, width):
    return (
        f"{driver} {A}.0: 32.000 Gb/s available PCIe bandwidth, limited by {speed} GT/s PCIe x{width} link "
        f"at {B}.0 (capable of 504.112 Gb/s with 32.0 GT/s PCIe x16 link)"
    )


@pytest.fixture
def pasted(tmp_path):
    def read(*lines):
        (tmp_path / "dmesg.txt").write_text("\n".join(lines) + "\n")
        return import_files([str(tmp_path / "dmesg.txt")])

    return read


def summaries(capture):
    return [(alert.severity, alert.summary) for alert in analyze(capture).alerts]


def passive(machine, *faults, **options):
    return simulated(machine, *faults, passive=True, **options)


@pytest.mark.parametrize("machine", ["h100-switch-8", "v100-mesh-8", "a100-bridged-4", "single-gpu"])
@pytest.mark.parametrize(
    ("code", "kind", "severity"), [(74, "fabric-port", "warning"), (79, "gpu", "critical")]
)
def test_a_logged_fault_is_one_finding_on_its_gpu(machine, code, kind, severity):
    alert = only_failure(passive(machine, f"xid:0:{code}"))
    assert (alert.rule, alert.severity, alert.gpus, alert.part.kind) == (
        "kernel-event",
        severity,
        ("gpu0",),
        kind,
    )
    assert f"Xid {code}" in alert.summary


def test_the_log_the_driver_and_the_timings_make_one_finding():
    (alert,) = analyze(simulated("h100-switch-8", "xid:3:74", "lanes-down:3:2", quick=True)).alerts
    assert alert.gpus == ("gpu3",)
    assert "16 of 18 links up; Xid 74 on link " in alert.summary and "% behind" in alert.summary


@pytest.mark.parametrize(
    ("machine", "faults", "start"),
    [
        ("a100-bridged-4", ("xid:3:74", "lanes-down:3:2"), "gpu2 <-> gpu3: 2 links down; Xid 74"),
        ("a100-bridged-4", ("xid:3:74", "xid:2:74"), "gpu2 <-> gpu3: Xid 74"),
        ("v100-mesh-8", ("xid:3:79", "lanes-down:3:6"), "gpu3 ("),
        ("a100-bridged-4", ("xid:3:48", "ecc:3"), "gpu3 ("),
    ],
)
def test_one_fault_that_shows_on_several_parts_is_one_finding(machine, faults, start):
    assert only_failure(simulated(machine, *faults, quick=True)).summary.startswith(start)


def test_a_logged_fault_does_not_hide_another():
    alerts = analyze(
        simulated("a100-bridged-4", "xid:0:48", "slow:2-3:0.5", "pcie-width:0:8", quick=True)
    ).alerts
    assert sorted(alert.rule for alert in alerts if alert.fails) == [
        "kernel-event",
        "link-degraded",
        "slow-link",
    ]


@pytest.mark.parametrize("code", [13, 31, 43, 45, 94, 999])
def test_a_programs_own_xid_or_an_unknown_one_is_a_note(code):
    assert outcome(passive("h100-switch-8", f"xid:3:{code}")) == ("pass", ["kernel-event"])


def test_only_what_was_asked_for_is_held_against_the_node():
    assert outcome(passive("h100-switch-8", "xid:3:74", since_seconds=1800)) == ("pass", [])
    assert outcome(passive("h100-switch-8", "xid:3:74", devices=("0", "1"))) == ("pass", ["kernel-event"])


def test_a_gpu_that_is_skipped_as_busy_is_judged_by_the_log():
    assert only_failure(simulated("nvlink-pair-2", "busy:1", "xid:1:79", "busy:0")).gpus == ("gpu1",)


def test_a_lost_gpu_that_the_driver_lacks_too_is_one_finding():
    capture = with_devices(passive("h100-switch-8", "xid:3:79"), {"gpu3"}, status=DeviceStatus.NO_DRIVER)
    alert = only_failure(capture)
    assert alert.gpus == ("gpu3",) and "Xid 79" in alert.summary and "driver lacks" in alert.message


def test_pcie_errors_are_placed_by_the_tree_and_other_devices_are_ignored():
    capture = passive("pcie-dual-socket-8")
    root_port, switch, *_, own_port = capture.devices[2].pcie_bridges

    def judged(address):
        return replace(capture, events=(Event(kind="aer", code="error", grade="fatal", bus_address=address),))

    assert only_failure(judged(own_port)).gpus == ("gpu2",)
    assert only_failure(judged(capture.devices[2].bus_address[:-1] + "1")).gpus == ("gpu2",)
    assert only_failure(judged(switch)).gpus == only_failure(judged(root_port)).gpus == ("gpu2", "gpu3")
    assert outcome(judged("0000:ee:00.0")) == ("pass", [])
    integrated = Event(kind="amdgpu", code="lost", bus_address="0000:ee:00.0")
    assert outcome(replace(capture, events=(integrated,))) == ("pass", [])


def test_a_lost_gpu_takes_its_peers_and_its_switches_events_whichever_comes_first(pasted):
    switch = "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 9 LTSSM Fault Up"
    capture = pasted(
        xid(500, A, 74, LINK_5), xid(501, B, 79), f"[ 513.000000] {switch}", xid(9000, C, 74, LINK_5)
    )
    ((severity, summary),) = summaries(capture)
    assert severity == "critical" and summary.startswith(f"GPU {B}.0: Xid 79")


def test_faults_that_are_hours_apart_on_two_gpus_are_two(pasted):
    assert len(summaries(pasted(xid(500, A, 74, LINK_5), xid(9000, B, 74, LINK_5)))) == 2
    assert len(summaries(pasted(xid(500, A, 74, LINK_5), xid(9000, A, 74, LINK_5)))) == 1


@pytest.mark.parametrize(
    "restart",
    [
        BOOT,
        "-- Reboot --",
        "-- Boot 0123abcd --",
        "[  9000.5000] NVRM: loading NVIDIA UNIX x86_64",
        xid(90, C, 13),
    ],
)
def test_a_fault_from_before_the_last_restart_is_a_note(pasted, restart):
    assert summaries(pasted(xid(8000, A, 79), restart))[0][0] == "note"
    assert summaries(pasted(restart, xid(9500, A, 79)))[0][0] == "critical"


def test_a_gpu_that_is_found_lost_as_the_driver_loads_stays_lost_until_it_loads_again(pasted):
    lost = [f"NVRM: The NVIDIA GPU {A}.0", "NVRM: fallen off the bus and is not responding to commands."]
    loading = "NVRM: loading NVIDIA UNIX x86_64"
    assert summaries(pasted(*lost, loading))[0][0] == "critical"
    assert summaries(pasted(*lost, loading, loading))[0][0] == "note"


def test_a_second_search_of_the_same_log_is_no_restart(pasted):
    again = ["$ dmesg | grep AER", "[    1.200000] pcieport 0000:00:01.0: AER: enabled with IRQ 26"]
    assert summaries(pasted(xid(8000, A, 79), *again))[0][0] == "critical"


@pytest.mark.parametrize("heading", ["-> Kernel messages:", "/var/log/kern.log.1:"])
def test_a_bug_reports_old_logs_are_not_of_this_boot(pasted, heading):
    capture = pasted("Start of NVIDIA bug report log file.", heading, xid(700, A, 79), "dmesg:", BOOT)
    assert summaries(capture)[0][0] == "note"


def test_a_gpu_that_the_driver_has_started_since_is_no_fault():
    capture = passive("nvlink-pair-2")
    event = Event(kind="nvrm", code="no-start", bus_address=capture.devices[1].bus_address)
    assert outcome(replace(capture, events=(event,))) == ("pass", [])


def test_a_lost_gpu_that_was_left_out_does_not_excuse_the_links_that_it_took_down():
    assert only_failure(passive("a100-bridged-4", "xid:3:79", devices=("1", "2"))).gpus == ("gpu3",)
    assert outcome(passive("a100-bridged-4", "xid:3:79", devices=("0", "1"))) == ("pass", ["kernel-event"])


def test_a_tool_that_gives_no_addresses_shows_the_same_fault(pasted):
    status = ["$ nvidia-smi nvlink -s"]
    for gpu in range(4):
        status.append(
            f"GPU {gpu}: NVIDIA A100-SXM4-80GB (UUID: GPU-{gpu}0000000-0000-0000-0000-000000000000)"
        )
        status += [f"\t Link {n}: {'<inactive>' if (gpu, n) == (2, 5) else '25 GB/s'}" for n in range(12)]
    alert = only_failure(pasted(*status, xid(500, A, 74, LINK_5)))
    assert alert.gpus == ("gpu2",) and "11 of 12 links up; Xid 74" in alert.summary


def test_a_kernel_version_that_was_pasted_after_the_log_is_no_restart(pasted):
    assert (
        summaries(pasted(xid(8000, A, 79), "$ cat /proc/version", BOOT.partition("] ")[2]))[0][0]
        == "critical"
    )


def test_a_bug_report_has_its_logs_out_of_order_and_more_than_once(pasted):
    today, old = xid(700, A, 74, LINK_5), xid(90000, B, 79)
    sections = ["/var/log/kern.log:", old, BOOT, today, "journalctl -b -0:", today, "journalctl -b -1:", old]
    capture = pasted("Start of NVIDIA bug report log file.", *sections, "dmesg:", BOOT, today)
    assert [(event.code, event.count, event.boots_ago) for event in capture.events] == [
        ("79", 1, 1),
        ("74", 1, 0),
    ]
    assert [severity for severity, _ in summaries(capture)] == ["warning", "note"]


@pytest.mark.parametrize(
    ("lines", "severity"),
    [
        ([xid(1, A, 74, LINK_5.replace("0x0, 0x0, 0x10000", "0x1, 0x0, 0x0"))], "note"),
        ([xid(1, A, 74, LINK_5.replace("0x0, 0x0, 0x10000", "0x200001, 0x0, 0x0"))], "warning"),
        ([xid(1, A, 145, "RLW_SRC_TRACK Nonfatal XC1 i0 Link 03 (0x1 0x8)")], "note"),
        ([xid(1, A, 149, "NETIR_LINK_EVT  Fatal   XC0 i0 Link -1 (0x1 0x0)")], "warning"),
        ([xid(1, A, 45, "pid=7, name=train, Ch 00000001 caused by previous Xid 31")], "note"),
        (
            [xid(1, A, 154, "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)")],
            "warning",
        ),
        (
            [
                xid(1, A, 154, "from 0x0 (None) to 0x4 (Drain and Reset)"),
                xid(2, A, 154, "from 0x4 to 0x0 (None)"),
            ],
            "note",
        ),
        ([f"NVRM: Xid ({A}): 79, GPU has fallen off the bus."], "critical"),
        ([f"NVRM: Xid (PCI:{A} GPU-I:05): 119, Timeout waiting for RPC"], "warning"),
        (
            [
                f"NVRM: The NVIDIA GPU {A}.0",
                "NVRM: (PCI ID: 10de:2330) in this system has",
                "NVRM: fallen off the bus",
            ],
            "critical",
        ),
        (["NVRM: knvlinkDiscoverPostRxDetLinks_GH100: Getting peer0's postRxDetLinkMask failed!"], "warning"),
        ([SWITCH_FAILED], "warning"),
        (["nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20009, Non-fatal, Link 3 RX Short Error Rate"], "note"),
        ([bus_error("nvidia", f"{A}.0", "Corrected")], "note"),
        ([bus_error("nvidia", f"{A}.0", "Correctable")] * 481, "warning"),
        ([f"mlx5_core {A}.0: aer_status: 0x00002000, aer_mask: 0x00000000"] * 481, "note"),
        ([f"amdgpu {A}.0: amdgpu: Fatal error during GPU init"], "warning"),
        ([bus_error("nvidia", f"{A}.0", "Uncorrectable (Non-Fatal)", 0x100000)], "note"),
        ([bus_error("nvidia", f"{A}.0", "Uncorrected (Non-Fatal)", 0x4000)], "warning"),
        ([bus_error("vfio-pci", f"{A}.0", "Uncorrected (Fatal)", 0x20, "10de:2330")], "warning"),
        ([bus_error("mlx5_core", f"{A}.1", "Uncorrectable (Fatal)")], "warning"),
        ([bus_error("pcieport", "0000:16:02.0", "Uncorrectable (Fatal)")], "note"),
        (
            [
                f"pci {A}.0: [10de:2330] type 00 class 0x030200",
                "pci 0000:16:02.0: PCI bridge to [bus 17-1c]",
                "pcieport 0000:16:02.0: AER: Uncorrected (Fatal) error received: 0000:16:02.0",
            ],
            "warning",
        ),
        (
            [f"nvidia {A}.0: aer_status: 0x00004000, aer_mask: 0x00000000", "aer_uncor_severity: 0x00462030"],
            "warning",
        ),
        ([f"nvidia {A}.0: AER: aer_status: 0x00000041, aer_mask: 0x00000000"], "note"),
        (
            [f"nvidia {A}.0: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x000f address=0x1000 flags=0x0020]"],
            "warning",
        ),
        ([xid(1, A, 31), "DMAR: [DMA Write NO_PASID] Request device [1b:00.0] fault addr 0x1000"], "warning"),
        ([f"amdgpu {A}.0: 2 uncorrectable hardware errors detected in xgmi_wafl block"], "warning"),
        (
            [f"amdgpu {A}.0: {{4}}9 new correctable hardware errors detected in umc block"],
            "note",
        ),
        (
            [
                xid(1, A, 145, "RLW_RXPIPE Nonfatal XC0 i0 Link 3"),
                xid(2, A, 45, "Ch 01 caused by previous Xid 145"),
            ],
            "note",
        ),
        ([xid(1, A, 145, "pid=7, name=train,"), "> RLW_RXPIPE Nonfatal XC0 i0 Link 03 (0x1 0x8)"], "note"),
        ([f"> node kernel: NVRM: Xid (PCI:{A}):", "> 79, GPU has fallen off the bus."], "critical"),
        (
            [xid(1, A, 119), xid(2, B, 119), xid(3, C, 154, "from 0x0 to 0x2 (Node Reboot Required)")],
            "warning",
        ),
        ([xid(9000, A, 74, LINK_5), f"[Mar 03 2026 10:00:00] {SWITCH_FAILED}"], "warning"),
        ([f"nvidia-nvswitch0: SXid (PCI:{A}.0): 20009, Data {{0x1}}"], "note"),
        ([f"NVRM: GPU {A}.0: RmInitAdapter failed! (0x1:0x2:3)"], "warning"),
        ([f"amdgpu {A}.0: uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!"], "warning"),
        (firmware_report("fatal", "10de"), "warning"),
        (
            [
                f"nvidia {A}.0: aer_status: 0x00001000, aer_mask: 0x00000000",
                *firmware_report("corrected", "10de"),
            ],
            "note",
        ),
        (
            [
                bus_error("pcieport", "0000:16:02.0", "Uncorrected (Fatal)", 0x20),
                f"nvidia {A}.0: device has no AER-aware driver",
                "pcieport 0000:16:02.0: AER: Device recovery failed",
            ],
            "warning",
        ),
        (
            [f"nvidia {A}.0: enabling device", "DMAR: [DMA Read] Request device [0x1b:0x00.0] fault"],
            "warning",
        ),
        ([f"[    2.500000] nvidia {A}.0: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x1]"], "note"),
        ([f"nvidia {A}.0: enabling device", f"vfio-pci {A}.0: AMD-Vi: Event logged [IO_PAGE_FAULT]"], "note"),
        (
            [limited("mlx5_core", "32.0", 8)],
            "note",
        ),
    ],
)
def test_each_kind_of_line_is_one_finding_of_its_weight(pasted, lines, severity):
    found = [found for found, _ in summaries(pasted(*lines))]
    assert found[0] == severity and "warning" not in found[1:]


@pytest.mark.parametrize(
    "line",
    [
        bus_error("nvme", f"{A}.0", "Uncorrected (Fatal)", device="144d:a80a"),
        "pcieport 0000:00:1c.0: AER: Corrected error received: 0000:02:00.0\n"
        + bus_error("iwlwifi", "0000:02:00.0", "Corrected"),
        f"xhci_hcd {A}.0: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x000f address=0x1000 flags=0x0020]",
        "acpi PNP0A08:00: _OSC: platform does not support [SHPCHotplug AER LTR]",
        f"amdgpu {A}.0: amdgpu: 0 uncorrectable hardware errors detected in xgmi_wafl block",
        limited("nvidia", "2.5", 16),
        f"NVRM: The NVIDIA GPU {A}.0 (PCI ID: 10de:1180) is not supported by this driver",
        "\n".join(firmware_report("fatal", "144d")),
        "pcieport 0000:00:1c.0: AER: Uncorrected (Fatal) error received: id=0200\n"
        + bus_error("nvme", "0000:02:00.0", "Uncorrected (Fatal)"),
        "pcieport 0000:00:1c.0: pciehp: Slot(4): Link Down",
    ],
)
def test_what_is_no_fault_of_a_gpus_path_raises_nothing(pasted, line):
    analysis = analyze(pasted(BOOT, line))
    assert (analysis.verdict, analysis.alerts) == ("inconclusive", ())
    assert [row.status for row in analysis.coverage if row.area == "kernel-log"] == ["judged"]


def test_a_log_of_several_hosts_is_refused(pasted):
    lines = [f"Mar  3 10:00:0{n} node{n} kernel: NVRM: Xid (PCI:{A}): 79, fell" for n in range(2)]
    with pytest.raises(LinkprobeError, match="2 hosts, such as node0 and node1"):
        pasted(*lines)
    assert pasted(*(lines[0].replace("node0", name) for name in ("localhost", "node0", "node0.lan"))).events


def test_every_entry_of_the_table_can_be_reached():
    for meaning in meanings():
        data = ", ".join(map(hex, meaning.only_bits)) or (meaning.data or "").partition("|")[0]
        code = str(meaning.codes[0]) if meaning.codes else "other"
        event = Event(kind=meaning.kind or "other", code=code, grade=meaning.grade, data=data)
        assert next(one for one in meanings() if one.fits(event)) is meaning


def test_a_lines_text_stays_text_in_every_output(cli, tmp_path):
    text = "pid=1, name=<img src=x>, [bold]</script>\x1b]0;title\x07=cmd"
    (tmp_path / "log").write_text(xid(5, A, 79, text))
    outputs = {kind: tmp_path / kind for kind in ("html", "json", "junit", "prometheus", "csv")}
    result = cli(
        "analyze", tmp_path / "log", *(word for kind, path in outputs.items() for word in (f"--{kind}", path))
    )
    assert result.code == 1 and "[bold]</script>" in result.out and "\x1b]" not in result.out
    page = outputs["html"].read_text()
    assert "<img src=x>" not in page and "&lt;img src=x&gt;" in page and 'id="events"' in page
    (event,) = json.loads(outputs["json"].read_text())["events"]
    assert (event["code"], event["fault"], event["stamp"]) == ("79", True, "5 s after boot")


def test_a_redacted_capture_keeps_the_events_and_none_of_their_text(cli, tmp_path):
    arguments = ("--simulate", "h100-switch-8", "--passive", "--fault", "xid:3:13", "--fault", "xid:2:74")
    assert cli("check", *arguments, "--redact", "-o", tmp_path / "c").code == 1
    assert [(event.code, event.text) for event in read_capture(tmp_path / "c").events] == [
        ("74", None),
        ("13", None),
    ]
    (tmp_path / "c/events.parquet").unlink()
    assert "events.parquet is missing" in cli("analyze", tmp_path / "c").err


def test_the_reset_that_the_driver_asks_for_is_part_of_the_logged_fault_and_heat_is_not():
    capture = passive("h100-switch-8", "xid:3:149")
    for gpu in ("gpu3", "gpu4"):
        capture = with_state(capture, gpu, Fact.RECOVERY_ACTION, "reset")
    alert = only_failure(capture)
    assert alert.gpus == ("gpu3",) and "recovery action" in alert.message
    hot = analyze(simulated("nvlink-pair-2", "xid:1:74", "throttle:1", quick=True))
    assert sorted(alert.rule for alert in hot.alerts if alert.fails) == ["kernel-event", "throttled"]


def test_a_network_cards_pcie_errors_and_its_narrow_link_are_one_finding():
    capture = passive("h100-switch-8", "nic-width:2:8")
    (port,) = (port for port in capture.ports if port.pcie_width == 8)
    event = Event(kind="aer", code="error", grade="fatal", bus_address=port.bus_address)
    alert = only_failure(replace(capture, events=(event,)))
    assert (alert.part.kind, alert.gpus) == ("network-card", ()) and "x8 of x16" in alert.message


def test_two_gpus_of_a_board_that_needs_a_switch_share_no_wire_though_the_driver_does_not_say():
    capture = passive("h100-switch-8", "xid:2:74", "xid:5:74")
    untold = replace(capture, links=tuple(replace(link, switched=None) for link in capture.links))
    assert sorted(gpu for alert in analyze(untold).alerts for gpu in alert.gpus) == ["gpu2", "gpu5"]
