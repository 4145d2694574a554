"""The `topo` command and its tables."""

import io
import json
import subprocess
import sys
from dataclasses import replace

import pytest
from rich.console import Console

from linkprobe.analyze.model.layout import nearest_gpus
from linkprobe.analyze.views.terminal.topology import print_topology
from linkprobe.analyze.views.topology import device_table, topology_matrices
from linkprobe.capture.simulator.backend import Simulation
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.tables import Device, Link, Run
from linkprobe.schemas.vocabulary import DeviceStatus, Origin
from linkprobe.schemas.write import write_capture
from tests.support import SHARED, needs_shared

AMD_TITLES = [
    "Class",
    "Link type",
    "Hops",
    "Weight",
    "Peer access",
    "Cache coherency",
    "Atomics (bits)",
    "DMA",
    "Bidirectional",
]


def described(machine):
    topology = Simulation(machine).open_topology().discover()
    return Capture(Run(origin=Origin.SIMULATED), topology.devices, topology.links)


def printed(capture, **options):
    console = Console(file=io.StringIO(), color_system=None, **options)
    print_topology(console, capture)
    return console.file.getvalue()


def matrix(text, title):
    """The rows under a title, split into words."""
    return [line.split() for line in text.split(f"\n{title}\n")[1].split("\n\n")[0].splitlines()]


def test_an_amd_machine_has_every_matrix_in_order(cli):
    code, out, _ = cli("topo", "--simulate", "mi250x-8")
    sections = ["NUMA nodes", *AMD_TITLES, "Nearest GPUs, nearest first"]
    assert code == 0
    assert [line for line in out.splitlines() if line in sections] == sections
    assert "Simulated" in out.splitlines()[1]
    rows = matrix(out, "Class")[1:]
    assert [row[number + 1] for number, row in enumerate(rows)] == ["X"] * 8
    assert sorted(rows[0][2:]) == ["direct-link"] * 3 + ["multi-hop"] * 4


def test_a_matrix_that_the_vendor_lacks_is_left_out():
    titles = {matrix.title for matrix in topology_matrices(described("v100-mesh-8"))}
    assert {"Class", "Link type", "Peer access"} <= titles
    assert not titles & {"Hops", "Weight", "Cache coherency", "DMA", "Bidirectional"}


def test_unknown_is_not_no():
    links = (
        Link(src="gpu0", dst="gpu1", dma=False, atomics_32=True, atomics_64=False),
        Link(src="gpu1", dst="gpu0"),
    )
    capture = Capture(Run(origin=Origin.MEASURED), (Device(id="gpu0"), Device(id="gpu1")), links)
    assert {
        matrix.title: tuple(map(tuple, matrix.rows.values())) for matrix in topology_matrices(capture)
    } == {
        "Atomics (bits)": (("X", "32"), ("N/A", "X")),
        "DMA": (("X", "no"), ("N/A", "X")),
    }
    assert device_table(capture).columns == []


def test_nearest_gpus_have_the_most_links_first_and_need_access():
    capture = described("v100-mesh-8")
    counts = {link.dst: link.link_count for link in capture.links if link.src == "gpu0"}
    first = nearest_gpus(capture)[0]
    assert (first.link_type, [counts[peer.id] for peer in first.peers]) == ("nvlink", [2, 2, 1, 1])
    assert nearest_gpus(described("geforce-2")) == ()


def test_a_narrow_slot_and_a_missing_gpu_stand_out():
    capture = described("geforce-bridged-4")
    lost = Device(
        id="gpu4", bus_address="0000:f0:00.0", status=DeviceStatus.NO_DRIVER, status_detail="GPU is lost"
    )
    out = printed(replace(capture, devices=(*capture.devices, lost)))
    assert "pcie Gen4 x4 (card Gen4 x16)" in out
    assert "gpu4: on the PCI bus, but the driver lacks it: GPU is lost" in out


def test_a_narrow_terminal_gets_slices_and_a_pipe_whole_rows():
    capture = described("v100-switch-16")
    narrow = printed(capture, force_terminal=True, width=60)
    assert max(map(len, narrow.splitlines())) <= 60
    assert narrow.count("direct-link") == 16 * 15
    assert len(matrix(printed(capture, force_terminal=False, width=60), "Class")[1]) == 17


def test_a_capture_gives_the_links_that_it_stored_and_its_text_stays_text(cli, tmp_path):
    capture = described("nvlink-pair-2")
    hostile = "[red]\x1b]0;title\x07"
    devices = tuple(replace(gpu, model=hostile, slot=hostile, bus_address=hostile) for gpu in capture.devices)
    run = replace(capture.run, host=hostile, notes=(hostile,))
    write_capture(replace(capture, run=run, devices=devices), tmp_path / "node")
    code, out, _ = cli("topo", tmp_path / "node", "--json", tmp_path / "topo.json")
    assert (code, "\x1b" in out, "[red]" in out) == (0, False, True)
    document = json.loads((tmp_path / "topo.json").read_text())
    assert list(document) == ["schema", "origin", "run", "devices", "links", "nearest", "ports"]
    assert document["origin"] == "simulated"
    assert document["nearest"][0] == {"gpu": "gpu0", "link_type": "nvlink", "gpus": ["gpu1"]}


def test_one_gpu_has_no_matrices():
    assert "no matrices" in printed(described("single-gpu"))


@needs_shared
def test_another_tools_output_says_that_it_was_imported(cli):
    code, out, _ = cli("topo", *(SHARED / "field/two-hives-of-4-showtopo").glob("*.txt"))
    assert (code, "Imported: " in out) == (0, True)
    assert matrix(out, "Link type")[1] == [
        "gpu0",
        "X",
        "xgmi",
        "xgmi",
        "xgmi",
        "pcie",
        "pcie",
        "pcie",
        "pcie",
    ]


@needs_shared
def test_rates_alone_ask_for_a_topology(cli):
    out = cli("topo", SHARED / "field/p100x4-pcie/p2p.txt").out
    assert "These files hold no topology" in out
    assert "\nClass\n" not in out


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [(("folder", "--simulate", "geforce-2"), "one or the other"), (("--simulate", "h100"), "h100-switch-8")],
)
def test_bad_usage(cli, arguments, complaint):
    code, out, err = cli("topo", *arguments)
    assert (code, out, complaint in err) == (2, "", True)


def test_live_through_the_real_binding_with_nothing_but_json_on_standard_output(nvidia_node):
    node = nvidia_node("a100-bridged-4")
    command = [sys.executable, "-m", "linkprobe", "topo", "--json", "-"]
    done = subprocess.run(command, env=node.environment(), capture_output=True, text=True, check=True)
    document = json.loads(done.stdout)
    gpus = [gpu for gpu in document["devices"] if gpu["status"] == "included"]
    assert document["origin"] == "measured"
    assert [gpu["bus_address"] for gpu in gpus] == node.system.addresses
    assert [link["link_count"] for link in document["links"] if link["class"] == "direct-link"] == [12] * 4
