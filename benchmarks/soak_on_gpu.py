"""Soaks one real GPU with --heat, and says how busy that kept its host link and how much power it drew.

    python -m benchmarks.soak_on_gpu [--soak 3m] [--keep FOLDER]

Exits 1 unless it passes, with the link busy 85% of the time and the power at 90% of its limit.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from linkprobe.analyze.node.judge import analyze
from linkprobe.schemas.read import read_capture
from linkprobe.schemas.vocabulary import Load

BUSY_TARGET, POWER_TARGET = 0.85, 0.90


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soak", default="3m")
    parser.add_argument("--keep", type=Path, help="a new folder for the capture")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, start = arguments.keep or Path(scratch), time.perf_counter()
        options = ["--devices", "0", "--soak", arguments.soak, "--heat", "-o", folder]
        code = subprocess.run([sys.executable, "-m", "linkprobe", "check", *options], check=False).returncode
        seconds = time.perf_counter() - start
        analysis = analyze(read_capture(folder))
    soak, (gpu,) = analysis.soak, analysis.soak.gpus
    # What the link moves when it does nothing but copy both ways, by the same capture's earlier test.
    full = sum(one.gb_per_s for cell, one in analysis.estimates.items() if cell.load is Load.BIDIRECTIONAL)
    busy, power = soak.verified_bytes / 1e9 / full / seconds, gpu.typical_watts / gpu.power_limit_watts
    print(f"The command took {seconds:.0f} s, and had copies queued for {soak.loaded_share:.1%} of the soak.")
    print(
        f"It moved {busy:.1%} of what the link could at {full:.1f} GB/s both ways, target {BUSY_TARGET:.0%}."
    )
    print(f"It drew {gpu.typical_watts:.0f} W, or {power:.1%} of the limit, target {POWER_TARGET:.0%}.")
    return int(bool(code) or busy < BUSY_TARGET or power < POWER_TARGET)


if __name__ == "__main__":
    sys.exit(main())
