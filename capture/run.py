"""Runs a capture, from the first look at the machine to the last file, or only its first steps."""

from __future__ import annotations

import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from linkprobe.capture.options import CaptureOptions
from linkprobe.capture.plan.budget import choose_scope
from linkprobe.capture.plan.collectives import largest_size
from linkprobe.capture.plan.gpus import (
    included,
    join_runtime,
    require_mig_instance,
    require_peers,
    select,
    without_integrated,
)
from linkprobe.capture.plan.memory import TooLittleMemory, placement_notes, shortage_notes, size_buffers
from linkprobe.capture.plan.soak import plan_soak
from linkprobe.capture.plan.suites import Machine, Scope, fitted, make_plan
from linkprobe.capture.runtime.interface import Backend, RuntimeInfo
from linkprobe.capture.sweep.collectives import Collectives
from linkprobe.capture.sweep.handle import CallFailed, Killed, ProcessHandle, StartWorker
from linkprobe.capture.sweep.ranks import Ranks
from linkprobe.capture.sweep.recorder import Recorder
from linkprobe.capture.sweep.redact import Redactor
from linkprobe.capture.sweep.rounds import Progress, Rounds
from linkprobe.capture.sweep.setup import RestartFailed, Setup, SetupFailed
from linkprobe.capture.sweep.soak import Soak
from linkprobe.capture.sweep.turn import measuring_alone
from linkprobe.capture.sweep.visit import Visitor
from linkprobe.capture.sweep.watchdog import SETUP_PATIENCE_FACTOR, OutOfTime, Watchdog
from linkprobe.capture.worker.agent import Agent
from linkprobe.schemas.errors import NoGpu, NothingToMeasure, stop_reason_of
from linkprobe.schemas.tables import Attribute, Run, State
from linkprobe.schemas.text import counted
from linkprobe.schemas.version import FORMAT_VERSION
from linkprobe.schemas.vocabulary import (
    COPY_SUITES,
    MACHINE,
    DeviceStatus,
    Fact,
    Origin,
    Phase,
    Suite,
    Vendor,
    host_id,
)

if TYPE_CHECKING:
    from linkprobe.schemas.capture import Capture
    from linkprobe.schemas.write import CaptureFolder

_NEEDED_FOR_TABLES = ("pyarrow.compute", "pyarrow.parquet", "linkprobe.schemas.capture")

_STILL_RUNNING = "it was killed, or is still running"
_DRIVER_REMEDY = "Check that nvidia-smi or amd-smi answers promptly, and look for driver errors in dmesg."


class _DriverFailed(NothingToMeasure):
    """The driver hung or crashed its caller, twice. To a capture, that is a finding."""


def capture_node(
    backend: Backend,
    options: CaptureOptions,
    folder: CaptureFolder | None = None,
    *,
    progress: Progress | None = None,
    start_worker: StartWorker = ProcessHandle,
    started: float | None = None,
    needed_after: Sequence[str] = (),
    keeps_timings: bool = True,
) -> Capture:
    """Measure the machine, and write to the folder as rounds finish.

    `started` is the reading of `time.monotonic` from which --budget and --timeout count. `needed_after`
    names modules that the caller will need, to be imported while the runtime starts. Without
    `keeps_timings` they are left in the folder, so that a soak's memory stays flat: the result then has none,
    and only the checks that went wrong.
    """
    watchdog = Watchdog(backend, options, start_worker, started)
    with ExitStack() as ending:
        if folder:
            ending.callback(folder.release)
        # Before the processes are listed, or a run that is about to end would be taken for a job.
        if backend.origin is Origin.MEASURED and sys.platform == "linux" and not options.passive:
            ending.enter_context(
                measuring_alone(min(options.limit_seconds, watchdog.budget_left_seconds() / 2))
            )
        ending.callback(watchdog.stop, patient=False)
        if options.passive:  # there is no later wait to fill
            watchdog.meanwhile = _imports(needed_after)
        try:
            recorder, numa_nodes = _describe(watchdog, backend.origin)
        except _DriverFailed as failure:
            run = Run(origin=backend.origin, started_at=datetime.now(timezone.utc), host=socket.gethostname())
            recorder, numa_nodes = Recorder(replace(run, runtime_error=str(failure).rstrip("."))), ()
        redactor = Redactor(recorder.run, recorder.devices) if options.redact else None
        capturing = _Capturing(
            backend, watchdog, recorder, numa_nodes, options, folder, redactor, needed_after, keeps_timings
        )
        return capturing.run(progress or Progress())


def unmeasured(origin: Origin, options: CaptureOptions, error: BaseException) -> Capture:
    """Stands for a capture that the error prevented."""
    run = Run(
        origin=origin,
        complete=False,
        stop_reason=stop_reason_of(error),
        started_at=datetime.now(timezone.utc),
        host=socket.gethostname(),
        labels=dict(options.labels),
        # Only then is the lack of devices a fact about the machine, which a policy may count.
        topology_source="sysfs" if isinstance(error, NoGpu) else None,
    )
    capture = Recorder(run).capture()
    return Redactor(run, ()).capture(capture) if options.redact else capture


def survey(backend: Backend) -> Capture:
    """Topology and state. Even these are read by a worker, since a sick driver can hang its caller."""
    watchdog = Watchdog(backend, CaptureOptions())
    try:
        return _describe(watchdog, backend.origin)[0].capture()
    finally:
        watchdog.stop()


def read_properties(backend: Backend, device: str) -> Capture:
    """With one GPU's attributes too. Asking disturbs nobody, so a GPU that a job holds is asked as well."""
    options = CaptureOptions(devices=(device,), include_busy=True)
    watchdog = Watchdog(backend, options)
    try:
        recorder, _ = _describe(watchdog, backend.origin)
        recorder.devices = select(recorder.devices, recorder.state_before, options)
        _start_runtime(watchdog, recorder)
    except (CallFailed, OutOfTime) as failure:
        raise NothingToMeasure(f"The runtime would not start: {failure}. Run `linkprobe check`.") from None
    finally:
        watchdog.stop()
    return recorder.capture()


def _imports(modules: Sequence[str]) -> list[Callable[[], object]]:
    return [partial(import_module, name) for name in (*modules, *_NEEDED_FOR_TABLES)]


def _describe(watchdog: Watchdog, origin: Origin) -> tuple[Recorder, tuple[int, ...]]:
    """What the driver says, and the NUMA nodes that may be used."""
    started_at = datetime.now(timezone.utc)
    try:
        topology = watchdog.insist(Agent.discover)
        state = watchdog.insist(Agent.state_before)
    except (CallFailed, OutOfTime) as failure:
        error = NothingToMeasure if isinstance(failure, Killed | OutOfTime) else _DriverFailed
        raise error(f"The GPU driver did not describe the machine: {failure}. {_DRIVER_REMEDY}") from None
    run = Run(
        origin=origin,
        started_at=started_at,
        host=topology.host,
        chassis_serial=topology.chassis_serial,
        vendor=topology.vendor,
        topology_source=topology.source,
        driver_version=topology.driver_version,
        kernel_version=topology.kernel_version,
        notes=topology.notes,
    )
    return Recorder(run, topology.devices, topology.links, state, ports=topology.ports), topology.numa_nodes


def _start_runtime(watchdog: Watchdog, recorder: Recorder) -> tuple[RuntimeInfo, dict[str, int]]:
    """Also finds the included GPUs' ordinals and attributes. It makes no context."""
    info = watchdog.insist(Agent.start_runtime)
    recorder.update_run(runtime_version=info.version, timer_tick_seconds=info.timer_tick_seconds)
    recorder.devices, ordinals = join_runtime(recorder.devices, info.bus_addresses, info.may_hide_gpus)
    for gpu, ordinal in ordinals.items():
        # A GPU that fails here is dealt with when it is opened.
        with suppress(CallFailed):
            attributes = watchdog.set_up(Agent.attributes, ordinal)
            recorder.attributes += [
                Attribute(device=gpu, name=name, value=value) for name, value in attributes.items()
            ]
            if attributes.get("integrated") == "1":
                recorder.update_device(gpu, integrated=True)
    return info, ordinals


@dataclass
class _Capturing:
    backend: Backend
    watchdog: Watchdog
    recorder: Recorder
    numa_nodes: tuple[int, ...]
    options: CaptureOptions
    folder: CaptureFolder | None
    redactor: Redactor | None
    needed_after: Sequence[str]
    keeps_timings: bool
    has_begun: bool = False

    def run(self, progress: Progress) -> Capture:
        recorder, options = self.recorder, self.options
        recorder.devices = select(recorder.devices, recorder.state_before, options)
        recorder.update_run(
            labels=dict(options.labels), seed=options.seed, complete=False, stop_reason=_STILL_RUNNING
        )
        if options.passive:
            recorder.update_run(settings={"passive": "true"})
        if options.soak_seconds:
            recorder.update_run(format_version=FORMAT_VERSION)
        self._read_log()
        try:
            measures = included(recorder.devices) and not options.passive
            stop_reason = self._measure(progress) if measures else None
        except RestartFailed as failure:
            recorder.update_run(runtime_error=str(failure))
            stop_reason = "the runtime would not start again"
        except (OutOfTime, TooLittleMemory, SetupFailed, CallFailed) as stop:
            stop_reason = str(stop)
        except KeyboardInterrupt as interrupt:
            self.watchdog.stop(patient=False)
            if self.folder and self.has_begun:
                self._finish("it was interrupted")
                interrupt.args = (f"What was measured is in {self.folder.path}, marked as partial.",)
            raise
        except NothingToMeasure as stop:
            if not self.has_begun:
                raise
            stop_reason = str(stop).rstrip(".")
        return self._finish(stop_reason)

    def _read_log(self) -> None:
        since = self.options.since_seconds
        log = self.backend.kernel_log(since)
        self.recorder.take_log(log)
        if log.refusal:
            self.recorder.note(f"The kernel log could not be read ({log.refusal}).")
        elif log.seconds < since:
            self.recorder.note(f"The kernel log reaches back only {log.seconds / 60:.0f} minutes.")

    def _measure(self, progress: Progress) -> str | None:
        """Returns why the capture is partial, if it is."""
        watchdog, recorder, options = self.watchdog, self.recorder, self.options
        require_peers(recorder.devices, options)
        if recorder.run.origin is Origin.MEASURED and recorder.run.vendor is Vendor.NVIDIA:
            with suppress(CallFailed):
                watchdog.set_up(
                    Agent.head_start, [gpu.bus_address or "" for gpu in included(recorder.devices)]
                )
        watchdog.meanwhile = _imports(self.needed_after)
        try:
            runtime, ordinals = _start_runtime(watchdog, recorder)
        except Killed:
            raise
        except CallFailed as failure:
            require_mig_instance(recorder.devices, str(failure))
            recorder.update_run(runtime_error=str(failure))
            return None
        if not options.devices:
            recorder.devices = without_integrated(recorder.devices)
            ordinals = {gpu.id: ordinals[gpu.id] for gpu in included(recorder.devices)}
        if not ordinals:
            if any(device.status is DeviceStatus.NO_DRIVER for device in recorder.devices):
                return None
            raise NothingToMeasure(
                "CUDA or HIP cannot see any GPU that is both selected and free. Check --devices, and "
                "CUDA_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES."
            )
        require_peers(recorder.devices, options)
        if len(ordinals) == 1 and Suite.PEER in (options.suites or Suite):
            recorder.note("Peer copies need two GPUs, and only one could be measured.")
        self._find_collectives(len(ordinals))

        addresses = {device.id: device.bus_address for device in recorder.devices}
        setup = Setup(watchdog, addresses, ordinals, recorder.drop_gpu)
        free_bytes = self._open(setup)
        scope, machine = self._prepare(setup, runtime, free_bytes)
        plan = make_plan(scope, machine)
        if self.folder:
            self.folder.describe(self._capture())
        self.has_begun = True
        visitor = Visitor(
            watchdog, setup, recorder.measurements, options, keeps_access=machine.allows_all_access
        )
        rounds = Rounds(plan, machine, watchdog, visitor, options.seed)
        try:
            rounds.run(progress, self._end_round)
        except OutOfTime as stop:
            during = ", ".join(" to ".join(pair) for pair in visitor.measuring[:2])
            return f"{stop} while measuring {during}" if during else str(stop)
        if not rounds.finished:
            return f"--budget {options.budget_seconds:g}s is too short for one round on this machine"
        if rounds.finished < plan.rounds:
            recorder.note(f"The budget allowed {counted(rounds.finished, 'whole round')} of {plan.rounds}.")
        if rounds.lacks_controls:
            recorder.note("The budget ended before the last of the staged controls.")
        if options.soak_seconds and (stop_reason := self._soak(scope, machine, visitor, progress)):
            return stop_reason
        if self._wants_collectives and len(setup.ordinals) > 1:
            self._run_collectives(plan.rounds, largest_size(free_bytes), progress)
        try:
            # A new worker has its imports to do first.
            patience = options.patience_seconds * (1 if watchdog.has_worker else SETUP_PATIENCE_FACTOR)
            recorder.state_after = (
                watchdog.call(patience, Agent.state_after, addresses) or recorder.state_after
            )
        except (CallFailed, OutOfTime, NothingToMeasure) as failure:
            recorder.note(f"The machine's state could not be read after measuring: {failure}.")
        return None

    def _soak(self, scope: Scope, machine: Machine, visitor: Visitor, progress: Progress) -> str | None:
        """Returns why it ended early, if it did."""

        def catch_up() -> None:
            self._reread_log()
            self.recorder.update_run(duration_seconds=self.watchdog.elapsed_seconds())
            if self.folder:
                self.folder.describe(self._capture(with_rounds=False))

        def end_round() -> None:
            self._end_round()
            self.watchdog.meanwhile = [catch_up]

        plan = plan_soak(scope, machine, self.options.soak_seconds or 0, self.options.heat)
        if not plan.loads[0]:
            return "a soak needs the host suite, or GPUs with peer access"
        end_round()
        soak = Soak(plan, self.watchdog, visitor, self.recorder)
        ran = soak.run(machine.gpus, scope.rounds, progress, end_round)
        return None if ran else "the soak's load kept failing"

    @property
    def _wants_collectives(self) -> bool:
        return Suite.COLLECTIVE in (self.options.suites or ())

    def _find_collectives(self, gpu_count: int) -> None:
        """Before anything is measured, so that a missing library costs no time."""
        if not self._wants_collectives:
            return
        try:
            if gpu_count < 2:
                raise NothingToMeasure("Collectives need two GPUs, and only one could be measured.")
            version, variables = self.watchdog.insist(Agent.describe_collectives)
        except NothingToMeasure as missing:
            if not self.options.where_possible:
                raise
            self.recorder.note(str(missing))
            self.options = replace(self.options, suites=COPY_SUITES)
            return
        texts = [(Fact.NCCL_VERSION, version), *((Fact.NCCL_VARIABLE, text) for text in variables)]
        self.recorder.state_before += [State(MACHINE, Phase.BEFORE, fact, text=text) for fact, text in texts]
        if self.options.budget_seconds and self.options.suites != (Suite.COLLECTIVE,):
            self.watchdog.kept_back_seconds = self.watchdog.budget_left_seconds() / 2

    def _run_collectives(self, rounds: int, largest: int, progress: Progress) -> None:
        """The copies' worker ends first, since a GPU may allow only one process."""
        watchdog, recorder = self.watchdog, self.recorder
        watchdog.stop()
        watchdog.kept_back_seconds = 0
        addresses = {gpu.id: gpu.bus_address or "" for gpu in included(recorder.devices)}
        ranks = Ranks(watchdog, addresses, largest, self.options.patience_seconds)
        collectives = Collectives(watchdog, ranks, recorder.measurements, self.options, largest)
        collectives.run(list(addresses), rounds, progress)

    def _open(self, setup: Setup) -> int:
        """Records what the runtime knows better than the driver. Returns the least free bytes of any GPU."""
        recorder, opened = self.recorder, setup.open()
        flags = self.watchdog.set_up(Agent.peer_flags)
        recorder.links = tuple(
            replace(link, peer_access=flags.get((link.src, link.dst), link.peer_access))
            for link in recorder.links
        )
        for gpu, info in opened.items():
            if info.memory_limit_gb_per_s:
                recorder.update_device(gpu, memory_limit_gb_per_s=info.memory_limit_gb_per_s)
        return min(opened[gpu].free_bytes for gpu in setup.ordinals)

    def _prepare(self, setup: Setup, runtime: RuntimeInfo, free_bytes: int) -> tuple[Scope, Machine]:
        """Chooses what to measure, and leaves the worker ready for it."""
        recorder, options, numa_nodes = self.recorder, self.options, self.numa_nodes
        gpus = included(recorder.devices)
        machine_for = partial(size_buffers, gpus, recorder.links, numa_nodes, free_bytes, runtime)
        scope = choose_scope(options, self.watchdog.budget_left_seconds(), machine_for)
        machine = setup.allocate(machine_for(scope))
        for asked, found in setup.landed.items():
            recorder.state_before.append(State(host_id(asked), Phase.BEFORE, Fact.LANDED_NODE, found))
        recorder.note(*placement_notes(setup.landed, numa_nodes), *shortage_notes(scope, machine))
        setup.ready(machine)
        sizes = fitted(scope.sizes, machine.device_bytes)
        recorder.update_run(settings=options.settings(scope.suites, sizes, scope.rounds, machine.gpus))
        return scope, machine

    def _end_round(self) -> None:
        redact = self.redactor.text if self.redactor else str
        tables = self.recorder.measurements.close_round(redact, keep=self.keeps_timings)
        if self.folder and tables:
            self.folder.add_round(tables)

    def _reread_log(self) -> None:
        seconds = self.options.since_seconds + self.watchdog.elapsed_seconds()
        self.recorder.take_log(self.backend.kernel_log(seconds))

    def _capture(self, *, with_rounds: bool = True) -> Capture:
        capture = self.recorder.capture(with_rounds=with_rounds)
        return self.redactor.capture(capture) if self.redactor else capture

    def _finish(self, stop_reason: str | None) -> Capture:
        recorder = self.recorder
        self.watchdog.stop(patient=stop_reason is None)
        self._end_round()
        seconds = self.watchdog.elapsed_seconds()
        if not self.options.passive:
            self._reread_log()
        recorder.update_run(complete=stop_reason is None, stop_reason=stop_reason, duration_seconds=seconds)
        capture = self._capture()
        if self.folder:
            self.folder.finish(capture, from_rounds=not self.keeps_timings)
        return capture
