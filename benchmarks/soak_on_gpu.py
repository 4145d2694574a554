"""Soaks one real GPU with --heat, and says how busy that kept its host link and how much power it drew.

    python -m benchmarks.soak_on_gpu [--soak 3m] [--keep FOLDER]

Each copy of the load is put between two events, and the link is busy for the time between them. Exits 1
unless the soak passes, with the link busy for 85% of the whole capture and the power at 90% of its limit.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter, deque
from pathlib import Path

from linkprobe.capture.hardware import Hardware
from linkprobe.capture.options import CaptureOptions
from linkprobe.capture.run import capture_node
from linkprobe.schemas.units import parse_duration
from linkprobe.schemas.vocabulary import Load
from linkprobe.schemas.write import CaptureFolder

BUSY_TARGET, POWER_TARGET = 0.85, 0.90
# Far more copies than are ever queued at once, so the oldest has ended.
UNREAD = 100


class TimedLink(Hardware):
    """Writes to a file the seconds for which the soak's copies ran, each way."""

    def __init__(self, file):
        self.file = file

    def open_runtime(self):
        runtime, busy, spans = super().open_runtime(), Counter(), deque()
        copy, keep_busy = runtime.copy, runtime.keep_busy

        def count_oldest():
            way, *events = spans.popleft()
            busy[way] += runtime.elapsed_seconds(*events)
            return events

        def timed_copy(dst, src, stream):
            start, end = (
                count_oldest() if len(spans) > UNREAD else map(runtime.create_event, [stream.device] * 2)
            )
            runtime.record(start, stream)
            copy(dst, src, stream)
            runtime.record(end, stream)
            spans.append(("to the host" if dst.device is None else "to the GPU", start, end))

        def timed_load(*arguments):
            runtime.copy = timed_copy
            counts, runtime.copy = keep_busy(*arguments), copy
            self.file.write_text(json.dumps(busy))
            return counts

        runtime.keep_busy = timed_load
        return runtime


def main():
    from benchmarks.soak_on_gpu import TimedLink  # by a name that the measuring process can import
    from linkprobe.analyze.node.judge import analyze

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soak", default="3m", type=parse_duration)
    parser.add_argument("--keep", type=Path, help="a new folder for the capture")
    arguments = parser.parse_args()
    options = CaptureOptions(devices=("0",), soak_seconds=arguments.soak, heat=True)
    with tempfile.TemporaryDirectory() as scratch:
        link = TimedLink(Path(scratch, "busy.json"))
        analysis = analyze(
            capture_node(link, options, CaptureFolder(arguments.keep or Path(scratch, "capture")))
        )
        seconds = analysis.capture.run.duration_seconds
        busy = {way: own / seconds for way, own in json.loads(link.file.read_text()).items()}
    soak, (gpu,) = analysis.soak, analysis.soak.gpus
    duplex = {
        cell.dst: one.gb_per_s for cell, one in analysis.estimates.items() if cell.load is Load.BIDIRECTIONAL
    }
    power = gpu.typical_watts / gpu.power_limit_watts
    print(analysis.verdict, *(alert.summary for alert in analysis.alerts), sep="; ")
    print(
        f"{seconds:.0f} s in all; {soak.verified_bytes / 1e12:.1f} TB verified; {gpu.highest_celsius:.0f} C"
    )
    for way, share in busy.items():
        print(f"Busy {way} for {share:.1%} of that; target {BUSY_TARGET:.0%} for the link")
    for one in soak.links:
        print(f"To {one.dst}: {one.loaded.typical_gb_per_s:.1f} GB/s, and {duplex[one.dst]:.1f} unchecked")
    print(f"{gpu.typical_watts:.0f} W, or {power:.1%} of the limit; target {POWER_TARGET:.0%}")
    return int(analysis.verdict != "pass" or max(busy.values()) < BUSY_TARGET or power < POWER_TARGET)


if __name__ == "__main__":
    sys.exit(main())
