"""`fleet --scheduler`, against a real Dask scheduler and real workers on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from linkprobe import parallel as workers
from linkprobe.analyze.views.json import dump_json, fleet_document
from linkprobe.schemas.errors import LinkprobeError
from tests.analyze.compare.support import healthy, node, save, survey, with_run
from tests.support import ROOT

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
PATIENCE_SECONDS = 120


class Cluster:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (file.exists() and file.read_text(encoding="utf-8").rstrip().endswith("}")):
            assert self.scheduler.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        self.address = json.loads(file.read_text(encoding="utf-8"))["address"]

    def add_worker(self):
        options = ("--no-nanny", "--nthreads", "1", "--local-directory", self._folder)
        return self._start("worker", self.address, *options)

    def _start(self, *arguments):
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK],
            cwd=self._folder,
            env={**os.environ, "PYTHONPATH": str(ROOT / "src")},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process


@pytest.fixture
def cluster(tmp_path):
    pytest.importorskip("distributed", reason="needs the `cluster` extra")
    (tmp_path / "dask").mkdir()
    with ExitStack() as stack:
        yield Cluster(tmp_path / "dask", stack)


def test_a_cluster_that_loses_a_worker_midway_gives_the_same_json(cluster, cli, tmp_path, monkeypatch):
    import distributed

    monkeypatch.chdir(tmp_path)
    nodes = [with_run(healthy(8)[number % 8], host=f"n{number:02}") for number in range(62)]
    save(tmp_path / "fleet", [*nodes, node("slow", "slow-all:0.9"), node("torn")])
    (tmp_path / "fleet" / "torn" / "links.parquet").write_bytes(b"")
    monkeypatch.setattr(workers, "_BATCH", 1)
    monkeypatch.setattr(workers, "permitted_cpus", lambda: {0})

    monkeypatch.setattr(workers, "NO_WORKER_SECONDS", 0.2)
    result = cli("fleet", "fleet", "--scheduler", cluster.address)
    assert (result.code, "no worker" in result.err) == (2, True)
    monkeypatch.setattr(workers, "NO_WORKER_SECONDS", PATIENCE_SECONDS)

    processes = {process.pid: process for process in (cluster.add_worker(), cluster.add_worker())}
    unfinished = []
    with distributed.Client(cluster.address, set_as_default=False) as observer:
        observer.wait_for_workers(2, timeout=PATIENCE_SECONDS)
        pids = observer.run(os.getpid)

        def kill_a_worker(done, total):
            if done == 1:
                # One that has work in hand, or results that have not been fetched.
                held, running = observer.has_what(), observer.processing()
                victim = max(pids, key=lambda worker: len(held[worker]) + len(running[worker]))
                unfinished.extend([*held[victim], *running[victim]])
                processes[pids[victim]].kill()

        fleet = survey([Path("fleet")], scheduler=cluster.address, progress=kill_a_worker)
        assert len(observer.nthreads()) == 1

    assert len(unfinished) > 1
    assert (len(fleet.nodes), len(fleet.skipped), fleet.nodes[0].name) == (63, 1, "slow")
    assert dump_json(fleet_document(fleet)) == cli("fleet", "fleet", "--json", "-").out

    monkeypatch.setattr(workers, "CONNECT_SECONDS", 1)
    with pytest.raises(LinkprobeError, match="went away"):
        survey(
            [Path("fleet")], scheduler=cluster.address, progress=lambda done, total: cluster.scheduler.kill()
        )


def test_an_unreachable_scheduler_is_one_clear_error(cli, tmp_path, monkeypatch):
    pytest.importorskip("distributed", reason="needs the `cluster` extra")
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.3)
    save(tmp_path, [node()])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{closed.getsockname()[1]}", "127.0.0.1:port", ""):
            result = cli("fleet", tmp_path, "--scheduler", address)
            assert (result.code, len(result.err.splitlines())) == (2, 1)
            assert "Cannot reach a Dask scheduler" in result.err


def test_a_missing_extra_is_one_clear_error(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = cli("fleet", save(tmp_path, [node()]), "--scheduler", f"127.0.0.1:{closed.getsockname()[1]}")
    assert (result.code, "[cluster]" in result.err) == (2, True)
