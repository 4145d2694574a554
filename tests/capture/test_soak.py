import os
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace

import pytest

from linkprobe import analyze_sources, make_capture, read_tables
from linkprobe.capture.options import CaptureOptions
from linkprobe.capture.run import capture_node
from linkprobe.capture.runtime import feeder
from linkprobe.capture.runtime.interface import Lane, Relay
from linkprobe.capture.runtime.pattern import Pattern
from linkprobe.capture.simulator.backend import Simulation
from linkprobe.capture.simulator.runtime import SimulatedRuntime
from linkprobe.capture.simulator.spec import MACHINES
from linkprobe.capture.sweep.rounds import Progress
from linkprobe.capture.topology.interface import LogText
from linkprobe.schemas.capture import to_records, to_table
from linkprobe.schemas.layout import round_files
from linkprobe.schemas.read import read_capture
from linkprobe.schemas.tables import Sample
from linkprobe.schemas.units import MIB, format_duration, format_volume
from linkprobe.schemas.vocabulary import Suite
from linkprobe.schemas.write import CaptureFolder, write_capture
from tests.simulation import InlineHandle, InlineSimulation
from tests.support import python_environment, simulated


def soak(machine, *faults, seconds=30, **options):
    return simulated(machine, *faults, quick=True, soak_seconds=seconds, **options)


def loaded_pairs(capture):
    return {(row["src"], row["dst"]) for row in capture.soak.to_pylist() if row["load"] == "soak"}


@pytest.mark.parametrize("machine", MACHINES)
def test_every_link_is_loaded_both_ways_and_nothing_is_left_held(machine):
    backend = InlineSimulation(machine)
    capture = capture_node(backend, CaptureOptions(quick=True, soak_seconds=2), start_worker=InlineHandle)
    assert capture.run.complete
    links = {
        (link.src, link.dst) for link in capture.links if link.peer_access or link.link_class == "host-local"
    }
    assert loaded_pairs(capture) == links
    assert [runtime.ledger.leftovers() for runtime in backend.runtimes] == [[]]


def test_it_lasts_its_time_and_every_timed_copy_is_verified():
    capture = soak("a100-bridged-4", seconds=60)
    timings, first = capture.soak.to_pylist(), int(capture.run.settings["rounds"])
    starts = [row["start_seconds"] for row in timings]
    assert 59 < max(starts) - min(starts) < 62

    def copies(rows):
        counts = Counter()
        for row in rows:
            counts[row["src"], row["dst"], row["load"], row["round"]] += row["copies"] or 1
        return counts

    assert copies(timings) == copies(row for row in capture.checks.to_pylist() if row["round"] >= first)


def test_each_round_has_its_readings():
    capture = soak("nvlink-pair-2", heat=True)
    rounds = set(capture.soak["round"].to_pylist())
    for name in ("temperature_celsius", "power_watts", "clock_mhz", "pcie_width", "links_up", "link_errors"):
        rows = [
            row for row in capture.readings.to_pylist() if (row["subject"], row["name"]) == ("gpu1", name)
        ]
        assert sorted(row["round"] for row in rows) == sorted(rounds)


def test_the_suites_choose_the_links():
    assert loaded_pairs(soak("nvlink-pair-2", suites=(Suite.PEER,))) == {("gpu0", "gpu1"), ("gpu1", "gpu0")}
    stopped = soak("geforce-2", suites=(Suite.PEER,)).run
    assert (stopped.complete, stopped.stop_reason) == (
        False,
        "a soak needs the host suite, or GPUs with peer access",
    )


@pytest.mark.parametrize("fault", ["hang:0-1", "error:0-1"])
def test_a_broken_pair_is_left_out_and_the_rest_are_soaked(fault):
    capture = soak("gb200-4", fault)
    assert capture.run.complete
    assert loaded_pairs(soak("gb200-4")) - loaded_pairs(capture) == {("gpu0", "gpu1")}


def test_only_a_soak_has_the_newer_format():
    assert soak("single-gpu").run.format_version == 2
    assert simulated("single-gpu", quick=True).run.format_version == 1


def test_the_folder_is_the_same_whether_or_not_the_timings_were_kept(tmp_path):
    options, read = CaptureOptions(quick=True, soak_seconds=120), []
    for keeps in (True, False):
        folder, backend = (
            CaptureFolder(tmp_path / str(keeps)),
            InlineSimulation("nvlink-pair-2", ("corrupt:0-1",)),
        )
        returned = capture_node(backend, options, folder, start_worker=InlineHandle, keeps_timings=keeps)
        read.append(read_capture(folder.path))
    assert (returned.timings, set(returned.checks["outcome"].to_pylist())) == (0, {"mismatch"})
    for name in ("samples", "checks", "soak", "readings"):
        assert len(read[0].table(name)) and read[0].table(name) == read[1].table(name)


def test_an_event_that_is_logged_meanwhile_is_told_and_stored_before_the_end(tmp_path):
    seen = []

    class Logging(InlineSimulation):
        def kernel_log(self, since_seconds):
            if len(round_files(tmp_path, "soak")) < 2:
                return LogText("simulator", "", since_seconds)
            seen.append([event.code for event in read_capture(tmp_path).events])
            return Simulation("nvlink-pair-2", ("xid:1:74",)).kernel_log(since_seconds)

    class Told(Progress):
        def trouble(self, line):
            seen.append(line)

    options = CaptureOptions(quick=True, soak_seconds=30)
    capture_node(
        Logging("nvlink-pair-2"), options, CaptureFolder(tmp_path), start_worker=InlineHandle, progress=Told()
    )
    assert seen[0] == []
    assert seen[1].startswith("the kernel logged xid 74 for 0000:")
    assert seen[2:4] == [["74"], ["74"]]


def test_it_can_be_analysed_while_it_runs_and_after_it_is_killed(tmp_path):
    folder = tmp_path / "soak"
    options = ["--simulate", "nvlink-pair-2", "--fault", "rare-corrupt:0-1:0.01", "--soak", "7d", "--quick"]
    command = [sys.executable, "-m", "linkprobe", "capture", *options, "-o", folder]
    with subprocess.Popen(command, env=python_environment(), stderr=subprocess.PIPE, text=True) as running:
        while len(round_files(folder, "soak")) < 5:
            assert running.poll() is None
            time.sleep(0.05)
        meanwhile = analyze_sources(folder)
        os.kill(running.pid, signal.SIGKILL)
        assert "Trouble: gpu0 to gpu1: wrong bytes." in running.stderr.read()
    after = analyze_sources(folder)
    assert 5 <= meanwhile["soak"]["rounds"] <= after["soak"]["rounds"] == len(round_files(folder, "soak"))
    for result in (meanwhile, after):
        assert result["run"]["duration_seconds"] > 5
        assert (result["complete"], result["alerts"][0]["pairs"]) == (False, [["gpu0", "gpu1"]])


def test_it_shows_the_time_left_and_the_errors_so_far(cli, tmp_path):
    result = cli("capture", "--simulate", "single-gpu", "--quick", "--soak", "2m", "-o", tmp_path / "soak")
    assert result.code == 0
    assert "Soaking 1 simulated GPU for 2 min on the simulator's clock." in result.err
    assert 5 <= result.err.count(" verified, 0 errors.") == result.err.count(" left; ") <= 10
    assert result.out.startswith("Wrote a soak (simulated)")


def test_a_redacted_soak_names_no_job(tmp_path):
    options = {"simulate": "nvlink-pair-2", "faults": ["busy:1"], "include_busy": True, "quick": True}
    readings = read_tables(make_capture(tmp_path, soak_seconds=5, redact=True, **options))["readings"]
    assert (readings["name"] == "job").any()
    assert "python" not in readings.to_csv()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--heat"], "Add --soak"),
        (["--soak", "8d"], "at most 7d"),
        (["--soak", "soon"], "--soak: 'soon' is not a duration"),
        (["--soak", "1h", "--passive"], "Leave out --passive"),
        (["--soak", "1h", "--budget", "20s"], "Leave out --budget"),
        (["--soak", "1h", "--timeout", "10m"], "--timeout would end the soak early"),
        (["--soak", "1h", "--suite", "memory"], "Add peer or host"),
    ],
)
def test_options_that_do_not_go_together_are_refused(cli, options, words):
    result = cli("check", "--simulate", "single-gpu", *options)
    assert (result.code, words in result.err) == (2, True)


def test_the_default_timeout_leaves_room_for_the_soak():
    assert CaptureOptions(soak_seconds=4 * 3600).limit_seconds == 4 * 3600 + 600


def test_lengths_and_volumes_read_well():
    lengths = {0.2: "0 s", 59.6: "1 min", 90: "1 min 30 s", 3599.8: "1 h", 12010: "3 h 20 min", 7199: "2 h"}
    assert {seconds: format_duration(seconds) for seconds in lengths} == lengths
    volumes = {0: "0 B", 999: "999 B", 999_900: "1 MB", 18.24e12: "18.2 TB", 3e20: "300 EB"}
    assert {size: format_volume(size) for size in volumes} == volumes


class Fed(SimulatedRuntime):
    """Plays each copy that the real feeder queues, and raises where two streams would race."""

    heats = 0

    def is_pending(self, event):
        self.synchronize(event.device)
        return False

    def heat(self, stream):
        self.heats += 1


def lanes_on(*faults):
    """A lane from GPU 0 to GPU 1, and one of GPU 1 by way of the host."""
    runtime, pattern = Fed(Simulation("nvlink-pair-2", faults).node, 0), Pattern.unique_to("lane")

    def sources(device):
        runtime.open_device(device)
        buffers, stream = runtime.allocate(device, 2 * MIB).split(2), runtime.create_stream(device)
        for buffer, content in zip(buffers, (pattern, pattern.poison()), strict=True):
            runtime.fill(buffer, content, stream)
        runtime.synchronize(device)
        return buffers

    far, near = sources(0), sources(1)
    runtime.enable_peer_access(1, 0)
    events = ([runtime.create_event(1) for _ in range(2)] for _ in range(2))
    relay = Relay(runtime.allocate_host(0, 2 * MIB)[0].split(2), runtime.create_stream(1), *events)
    return runtime, [
        Lane(pattern, far, [runtime.allocate(1, MIB)], runtime.create_stream(1)),
        Lane(pattern, near, runtime.allocate(1, 2 * MIB).split(2), runtime.create_stream(1), relay),
    ]


def test_the_feeder_compares_every_copy_that_it_counts():
    (runtime, lanes), called = lanes_on(), []
    counts = feeder.keep_busy(runtime, lanes, [runtime.create_stream(1)], 0.002, lambda: called.append(1))
    assert (called, min(counts) > 6, runtime.heats > 3) == ([1], True, True)
    assert [runtime.take_comparison(lane.stream) for lane in lanes] == [(n * MIB, 0, None) for n in counts]


@pytest.mark.parametrize(("lane", "calls"), [(0, 9), (1, 18)])
def test_any_one_copy_that_moves_nothing_is_seen(lane, calls):
    for lost in range(calls):
        (runtime, lanes), made = lanes_on(), iter(range(calls))

        def copy(*arguments, real=runtime.copy, made=made, lost=lost):
            if next(made) != lost:
                real(*arguments)

        runtime.copy = copy
        for number in range(9):
            feeder.queue_copy(runtime, lanes[lane], number)
        assert runtime.take_comparison(lanes[lane].stream).wrong_bytes == MIB


def test_gpus_with_more_peers_than_cuda_allows_take_them_in_turns(tmp_path):
    card = (
        'model = "A100"\narchitecture = "sm_80"\nmemory_gib = 80\nmemory_gb_per_s = 1935\npcie_generation = 4'
    )
    (file := tmp_path / "ten.toml").write_text(f"gpus = [{'{ numa_node = 0 }, ' * 10}]\n[card]\n{card}")
    capture = soak(str(file), seconds=8, suites=(Suite.PEER,))
    assert (len(loaded_pairs(capture)), set(capture.checks["outcome"].to_pylist())) == (90, {"ok"})


@pytest.mark.parametrize(
    ("column", "value"), [("seconds", None), ("start_seconds", None), ("start_seconds", 1e18)]
)
def test_a_damaged_soak_is_refused(cli, tmp_path, column, value):
    first, *rest = to_records(Sample, soak("single-gpu").soak)
    write_capture(
        replace(soak("single-gpu"), soak=to_table(Sample, [replace(first, **{column: value}), *rest])),
        tmp_path,
    )
    result = cli("analyze", tmp_path)
    assert (result.code, "soak.parquet has a" in result.err) == (2, True)
