"""Stand-in programs, the Slurm hook with its settings changed, and servers that end with their test."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address

import psutil
import pytest

from tests.support import ROOT

EXAMPLES = ROOT / "examples"
MANUAL = ROOT / "docs" / "hooks.md"
LINKPROBE = f"PYTHONPATH={shlex.quote(str(ROOT / 'src'))} exec {shlex.quote(sys.executable)} -m linkprobe"
# The real interpreter without its packages, which ends in a traceback and exit code 1.
BROKEN_INSTALL = f"{shlex.quote(sys.executable)} -I -S -c 'import linkprobe'"

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the hooks are for Linux")


def simulating(*faults):
    return f'{LINKPROBE} "$@" --simulate a100-bridged-4' + "".join(f" --fault {fault}" for fault in faults)


def program(path, body):
    # Renamed into place, since a daemon may start it at any moment.
    draft = path.with_suffix(".draft")
    draft.write_text(f"#!/bin/sh\n{body}\n", encoding="utf-8")
    draft.chmod(0o755)
    return draft.replace(path)


def recorder(path):
    """A program that appends its arguments to PATH.log, one on a line."""
    return program(path, f"printf '%s\\n' \"$@\" >> {shlex.quote(str(path))}.log")


def lines_of(path):
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []


def install_hook(folder, **changes):
    """The shipped script, set to find its programs and keep its files in the folder."""
    settings = {
        "PATH": f"{folder}:/usr/bin:/bin",
        "LINKPROBE": folder / "linkprobe",
        "KEEP": folder / "kept",
        "METRICS": folder / "metrics" / "linkprobe.prom",
        **changes,
    }
    script = (EXAMPLES / "slurm" / "check-node.sh").read_text(encoding="utf-8")
    for name, value in settings.items():
        script, count = re.subn(f"(?m)^{name}=.*$", f"{name}={shlex.quote(str(value))}", script)
        assert count == 1
    recorder(folder / "logger")
    return program(folder / "check-node.sh", script)


def find(*names):
    """The path of a program that has one of these names. Skips the test without it."""
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", str(ROOT / ".venv/prometheus/usr/bin")])
    found = [where for name in names if (where := shutil.which(name, path=path))]
    return found[0] if found else pytest.skip(f"needs {names[0]}, which .ci/run installs")


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def wait_for(condition, log):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline, "\n".join(lines_of(log)[-40:])
        time.sleep(0.1)
    return result


@contextmanager
def server(command, log, *, environment=None, listens=True):
    """Runs a daemon in the foreground. If it listens, that must be on loopback alone."""
    with log.open("ab") as file:
        process = psutil.Popen(command, env=environment, stdout=file, stderr=file, start_new_session=True)

    def addresses():
        assert process.poll() is None, "\n".join(lines_of(log))
        return [one.laddr.ip for one in process.net_connections() if one.status == psutil.CONN_LISTEN]

    try:
        if listens:
            assert all(ip_address(address).is_loopback for address in wait_for(addresses, log))
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.suspend()  # so that it starts no more children
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGKILL)
        process.wait()


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=120, **options)
