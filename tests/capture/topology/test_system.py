"""What is read from sysfs and /proc, with no driver involved."""

import sys

import pytest

from linkprobe.capture.topology.linux.host import NumaNodes, chassis_serial, virtualisation
from linkprobe.capture.topology.linux.pci import PciBus
from linkprobe.capture.topology.linux.sysfs import parse_ranges
from tests.capture.topology.stand_ins.system import (
    ACS_REDIRECT,
    ATI,
    BRIDGE,
    COMPUTE,
    INTEL,
    VGA,
    System,
    config_space,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the pretend sysfs needs Linux")

PORT, UPSTREAM, DOWNSTREAM, GPU = "0000:00:01.0", "0000:01:00.0", "0000:02:00.0", "0000:03:00.0"
AMD_CPU_SIDE = 0x1022


def one_gpu(root, switch_vendor=ATI, kind=COMPUTE):
    system = System(root)
    path = ["pci0000:00"]
    for address, vendor in ((PORT, INTEL), (UPSTREAM, switch_vendor), (DOWNSTREAM, switch_vendor)):
        path.append(address)
        system.add_function(path, vendor, BRIDGE, (4, 16))
    system.add_function([*path, GPU], ATI, kind, (4, 16))
    return system, PciBus(root)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (config_space(ACS_REDIRECT), "redirect"),
        (config_space(0x0001), "off"),  # source validation alone redirects nothing
        (bytes(4096), "off"),
        (b"\xff" * 4096, None),  # a bridge that has stopped answering
        (bytes(256), None),
    ],
    ids=["redirect", "validation", "no-capability", "dead", "plain-pci"],
)
def test_acs(tmp_path, config, expected):
    system, bus = one_gpu(tmp_path)
    system.set(PORT, config=config)
    assert bus.acs(PORT) == expected


def test_acs_needs_root_where_the_file_ends_before_its_size(tmp_path):
    """Every sysfs file claims 4 KiB and gives less, as `config` does to an ordinary user."""
    system, bus = one_gpu(tmp_path)
    system.link(f"sys/bus/pci/devices/{PORT}/config", "/sys/devices/system/cpu/online")
    if (tmp_path / f"sys/bus/pci/devices/{PORT}/config").stat().st_size < 4096:
        pytest.skip("this sandbox's sysfs is not the kernel's")
    assert bus.acs(PORT) == "needs root"


@pytest.mark.parametrize(
    ("kind", "expected"), [("identity", "passthrough"), ("DMA-FQ", "translating"), ("unmanaged", None)]
)
def test_iommu(tmp_path, kind, expected):
    system, bus = one_gpu(tmp_path)
    assert (bus.iommu(GPU), bus.iommu("0000:ff:00.0")) == ("off", None)
    system.set(GPU, **{"iommu_group/type": kind})
    assert bus.iommu(GPU) == expected


def test_a_link_that_is_down_or_garbled_is_unknown(tmp_path):
    system, bus = one_gpu(tmp_path)
    system.set(GPU, current_link_speed="Unknown", current_link_width=63, numa_node=b"\xff", resource="junk")
    system.set(PORT, current_link_speed="8 GT/s", current_link_width=0)
    assert (bus.current_link(GPU), bus.current_link(PORT)) == ((None, None), (3, None))
    assert (bus.numa_node(GPU), bus.largest_bar_bytes(GPU)) == (None, None)


def test_error_totals_and_slot(tmp_path):
    system, bus = one_gpu(tmp_path)
    assert (bus.errors(GPU), bus.slot(GPU)) == (None, None)
    system.set(GPU, aer_dev_correctable="BadTLP 5\nTOTAL_ERR_COR 5", aer_dev_fatal="TOTAL_ERR_FATAL 1")
    system.write("sys/bus/pci/slots/7/address", "0000:01:00")
    assert (bus.errors(GPU), bus.slot(GPU)) == (6, "7")


@pytest.mark.parametrize(
    ("switch_vendor", "kind", "edge"),
    [
        (ATI, VGA, UPSTREAM),
        (AMD_CPU_SIDE, COMPUTE, UPSTREAM),
        (AMD_CPU_SIDE, VGA, GPU),
        (INTEL, COMPUTE, GPU),
    ],
)
def test_only_an_amd_cards_own_switch_is_inside_the_slot(tmp_path, switch_vendor, kind, edge):
    assert one_gpu(tmp_path, switch_vendor, kind)[1].edge(GPU) == edge


def test_numa_nodes_need_cpus_memory_and_permission(tmp_path):
    system = System(tmp_path)
    for name, nodes in {"online": "0-4", "has_cpu": "0-3", "has_memory": "0,2,4"}.items():
        system.write(f"sys/devices/system/node/{name}", nodes)
    system.write("sys/devices/system/node/node3/distance", "32 32 16 10 12")
    system.write("proc/self/status", "Mems_allowed_list:\t2-4")
    nodes = NumaNodes(tmp_path)
    assert nodes.permitted == (2,)
    assert [nodes.nearest(node) for node in (0, 3, 1, None)] == [0, 2, None, None]


def test_a_machine_without_numa_has_one_node(tmp_path):
    assert (NumaNodes(tmp_path).permitted, NumaNodes(tmp_path).nearest(None)) == ((0,), 0)
    assert parse_ranges("0-2,8,x") == {0, 1, 2, 8}


@pytest.mark.parametrize(
    ("cpuinfo", "vendor", "product", "expected"),
    [
        ("flags : fpu hypervisor", "QEMU", "Standard PC", "kvm"),
        ("flags : fpu", "Amazon EC2", "g4dn.metal", "none"),
        ("Features : fp asimd", "Amazon EC2", "g5g.metal", "none"),
        ("Features : fp asimd", "Amazon EC2", "g5g.xlarge", "amazon"),
        ("Features : fp asimd", "Supermicro", "ARS-111GL", "none"),
        ("", "", "", None),
    ],
)
def test_virtualisation(tmp_path, cpuinfo, vendor, product, expected):
    system = System(tmp_path)
    system.write("proc/cpuinfo", cpuinfo)
    system.write("sys/class/dmi/id/sys_vendor", vendor)
    system.write("sys/class/dmi/id/product_name", product)
    assert virtualisation(tmp_path) == expected


@pytest.mark.parametrize(
    ("product", "chassis", "expected"),
    [("7XK2Q14", "C123", "7XK2Q14"), ("To Be Filled By O.E.M.", "C123", "C123"), ("0123456789", "", None)],
)
def test_the_chassis_serial_is_never_a_placeholder(tmp_path, product, chassis, expected):
    system = System(tmp_path)
    system.write("sys/class/dmi/id/product_serial", product)
    system.write("sys/class/dmi/id/chassis_serial", chassis)
    assert chassis_serial(tmp_path) == expected
