"""The hook under a real Slurm of one node, whose four GPUs are simulated."""

import getpass
import json
import os
import re
import shlex
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.hooks.support import (
    BROKEN_INSTALL,
    find,
    free_ports,
    install_hook,
    lines_of,
    linux_only,
    program,
    run,
    server,
    simulating,
    wait_for,
)

pytestmark = linux_only

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/pgid
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=4 Gres=gpu:4
PartitionName=all Nodes=node1 Default=YES
"""
EPILOG = "Epilog={folder}/check-node.sh"
# slurmd also runs it once as it starts, and that is the run which the tests see.
HEALTH_CHECK = "HealthCheckProgram={folder}/check-node.sh\nHealthCheckInterval=300"


class Cluster:
    def __init__(self, folder, environment):
        self.folder, self._environment = folder, environment

    def ask(self, name, *arguments):
        result = run(find(name), *arguments, env=self._environment, cwd=self.folder)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def wait_for(self, condition):
        return wait_for(condition, self.folder / "daemons.log")

    def node(self):
        return tuple(self.ask("sinfo", "--noheader", "--format=%T|%E").split("|", 1))

    def submit(self, *options, script="true"):
        return self.ask("sbatch", "--parsable", *options, "--wrap", script)

    def wait_until(self, job, state):
        self.wait_for(lambda: self.ask("squeue", "-h", "--states=all", "-j", job, "--format=%T") == state)

    def run_job(self, *options):
        """A job is COMPLETING until its epilog has ended."""
        job = self.submit(*options)
        self.wait_until(job, "COMPLETED")
        return job

    def cancel_jobs(self):
        """Their processes are not slurmd's children, and would outlive it."""
        self.ask("scancel", "--partition=all")
        self.wait_for(lambda: not self.ask("squeue", "--noheader"))

    def kept(self):
        return list(self.folder.glob("kept/*"))


def named_localhost():
    """Slurm can listen only on every address or on that of the host's name, so it is given another name."""
    environment = {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_HOSTNAME": "localhost"}
    if run(find("hostname"), env=environment).stdout.strip() != "localhost":
        pytest.skip("needs libnss-wrapper to keep Slurm on loopback, which .ci/run installs")
    return environment


@contextmanager
def slurm(hook, linkprobe):
    munged, slurmctld, slurmd, scontrol = map(find, ["munged", "slurmctld", "slurmd", "scontrol"])
    with ExitStack() as stack:
        # Shorter than pytest's folders, since it holds sockets.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        log, configuration, key = folder / "daemons.log", folder / "slurm.conf", folder / "munge.key"
        environment = {"PATH": os.defpath, "SLURM_CONF": str(configuration), **named_localhost()}
        values = {"folder": folder, "ports": free_ports(2), "user": getpass.getuser()}
        configuration.write_text(f"{CONFIGURATION}{hook}\n".format(**values), encoding="utf-8")
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n", encoding="utf-8")
        # Nothing here uses cgroups, and this plugin alone starts without them and without systemd.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n", encoding="utf-8")
        for number in range(4):
            (folder / f"gpu{number}").symlink_to(os.devnull)
        for name in ("state", "spool", "metrics"):
            (folder / name).mkdir()
        key.write_bytes(os.urandom(128))
        key.chmod(0o600)

        install_hook(folder)
        program(folder / "linkprobe", f'echo "$*" >> {folder}/linkprobe.log\n{linkprobe}')
        # A health check is not told where the configuration is.
        program(folder / "scontrol", f'SLURM_CONF={configuration} exec {shlex.quote(scontrol)} "$@"')

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        munge = [munged, "--foreground", "--force", f"--socket={folder}/munge.socket", *files]
        stack.enter_context(server(munge, log, listens=False))
        wait_for((folder / "munge.socket").exists, log)
        stack.enter_context(server([slurmctld, "-D"], log, environment=environment))
        stack.enter_context(server([slurmd, "-D", "-N", "node1"], log, environment=environment))
        cluster = Cluster(folder, environment)
        cluster.wait_for(lambda: cluster.node()[0] in ("idle", "drained"))
        stack.callback(cluster.cancel_jobs)
        yield cluster


def test_a_healthy_node_runs_job_after_job():
    with slurm(f"{EPILOG}\n{HEALTH_CHECK}", simulating()) as cluster:
        cluster.run_job("--gpus=4")
        cluster.run_job()
        assert (cluster.node(), cluster.kept()) == (("idle", "none"), [])
        # The hook logs all but a pass, and the job with no GPU is not followed by a check.
        assert lines_of(cluster.folder / "logger.log") == []
        calls = lines_of(cluster.folder / "linkprobe.log")
        assert [call.split()[2] for call in calls if "--passive" not in call] == ["0,1,2,3"]
        metrics = cluster.folder / "metrics" / "linkprobe.prom"
        assert any(line.endswith('verdict="pass"} 1.0') for line in lines_of(metrics))


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("pcie-width:1:8", "gpu1 .* trained at x8 of x16"),
        ("lanes-down:1:4", "gpu0 <-> gpu1: 4 links down"),
        ("slow-gpu:1:0.3", "gpu1 .* GB/s"),
    ],
)
def test_the_epilog_drains_with_the_finding_and_keeps_its_capture(fault, finding, cli):
    with slurm(EPILOG, simulating(fault)) as cluster:
        job = cluster.run_job("--gpus=4")
        (capture,) = cluster.kept()
        analysis = json.loads(cli("analyze", capture, "--json", "-").out)
        assert cluster.node() == ("drained", analysis["summary"])
        assert re.match(rf"linkprobe fail \(simulated\): {finding}", analysis["summary"])
        assert analysis["run"]["labels"] == {"job": job, "node": "node1"}


def test_the_epilog_measures_only_its_own_jobs_gpus(cli):
    with slurm(EPILOG, simulating("pcie-width:3:8")) as cluster:
        first = cluster.submit("--gpus=2", script="exec sleep 300")
        cluster.wait_until(first, "RUNNING")
        cluster.run_job("--gpus=2")
        (capture,) = cluster.kept()
        devices = json.loads(cli("analyze", capture, "--json", "-").out)["devices"]
        assert [gpu["id"] for gpu in devices if gpu["status"] == "included"] == ["gpu2", "gpu3"]
        assert cluster.node()[0] == "draining"


def test_the_health_check_drains_an_idle_node_and_leaves_an_earlier_reason():
    with slurm(HEALTH_CHECK, simulating("pcie-width:1:8")) as cluster:
        cluster.wait_for(lambda: cluster.node()[0] == "drained")
        assert re.fullmatch(r"linkprobe fail \(simulated\): gpu1 .* x8 of x16", cluster.node()[1])
        cluster.ask("scontrol", "update", "NodeName=node1", "State=DRAIN", "Reason=new riser ordered")
        assert run(cluster.folder / "check-node.sh", env={"SLURMD_NODENAME": "node1"}).returncode == 0
        assert (cluster.node(), len(cluster.kept())) == (("drained", "new riser ordered"), 1)


def test_a_broken_install_does_not_drain():
    with slurm(f"{EPILOG}\n{HEALTH_CHECK}", BROKEN_INSTALL) as cluster:
        cluster.run_job("--gpus=4")
        assert (cluster.node(), cluster.kept()) == (("idle", "none"), [])
        complaint = "not judged (exit 1): ModuleNotFoundError: No module named 'linkprobe'"
        assert lines_of(cluster.folder / "logger.log").count(complaint) >= 2
