"""What a capture can say of itself without judging any speed."""

from __future__ import annotations

from linkprobe.schemas.capture import Capture
from linkprobe.schemas.failures import bad_calls, bad_checks, copy_is_broken, group_is_broken
from linkprobe.schemas.state import job_name
from linkprobe.schemas.units import format_size
from linkprobe.schemas.vocabulary import DeviceStatus, Fact, Outcome


def faults(capture: Capture) -> list[str]:
    """A line for each pair and size with wrong data, and for each pair, GPU or group that failed twice."""
    lines: dict[object, str] = {}
    for check in bad_checks(capture):
        where = f"{check.src} to {check.dst}, {format_size(check.bytes)}"
        if check.outcome is Outcome.UNTOUCHED:
            lines.setdefault(where, f"{where}: the copy delivered no data")
        elif check.outcome is Outcome.MISMATCH:
            evidence = check.detail or f"{check.wrong_bytes} wrong, the first at offset {check.first_offset}"
            lines.setdefault(where, f"{where}: bytes differ ({evidence})")
        elif copy_is_broken(capture, check):
            lines.setdefault(where, f"{where}: the copy {check.outcome} twice ({check.detail})")
    if group_is_broken(capture, failures := bad_calls(capture)):
        for call in failures:
            where = f"{call.collective or 'starting collectives'} on {', '.join(call.gpus)}"
            lines.setdefault(where, f"{where}: {call.outcome} ({call.detail})")
    failed = [device for device in capture.devices if device.status is DeviceStatus.FAILED]
    return [*(f"{device.id} failed: {device.status_detail}" for device in failed), *lines.values()]


def gaps(capture: Capture, if_busy: str = "add --include-busy") -> list[str]:
    """A line for each reason why the capture covers less than was asked."""
    run, lines = capture.run, []
    if run.runtime_error:
        lines.append(f"The runtime would not start: {run.runtime_error}. Run `linkprobe analyze` to see why.")
    if not run.complete:
        lines.append(f"The capture is partial: {run.stop_reason}.")
    for device in capture.devices:
        if device.status is DeviceStatus.NO_DRIVER:
            lines.append(f"{device.id} was skipped: {device.status_detail or 'the driver does not list it'}.")
        elif device.status is DeviceStatus.BUSY:
            jobs = {
                job_name(row) for row in capture.state if row.subject == device.id and row.name == Fact.JOB
            }
            signs = sorted(filter(None, [*jobs, device.status_detail]))
            holder = f": {', '.join(signs)}" if signs else ""
            lines.append(f"{device.id} was skipped, as a job is using it{holder}. Wait, or {if_busy}.")
    if not (lines or len(capture.checks) or capture.collectives or run.settings.keys() & {"passive", "soak"}):
        lines.append("Nothing could be measured.")
    return lines
