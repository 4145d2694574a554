"""What does a simulated soak catch, and what does it cost? Exits 1 if a target is missed.

python -m benchmarks.soak_faults [--seeds 100] [--jobs 2]    faults in 10 minutes on the 4-GPU machines
python -m benchmarks.soak_faults --cost                      memory, files and page on 8 GPUs
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from linkprobe.analyze.node.judge import analyze
from linkprobe.schemas.read import MAX_ROWS, read_capture
from tests.simulation import simulate

MACHINES = ("a100-bridged-4", "gb200-4", "geforce-bridged-4", "mi300a-4")
FIRST_SEED = 1000

# Each fault's rule, the GPUs that it blames, and words that its finding must have.
FAULTS = {
    "hot:3:0.5": ("intermittent", ("gpu3",), "follows the temperature"),
    "flaky:0-1:0.05": ("intermittent", (), "gpu0 -> gpu1: "),
    "rare-corrupt:0-1:0.001": ("corrupt-copy", (), "gpu0 -> gpu1: "),
}


def outcome(fault, seed):
    machine = MACHINES[seed % len(MACHINES)]
    capture = simulate(machine, filter(None, [fault]), seed=seed, soak_seconds=600, heat=seed % 8 > 3)
    analysis = analyze(capture, summaries=False)
    failing = [alert for alert in analysis.alerts if alert.fails]
    if fault:
        rule, gpus, words = FAULTS[fault]
        right = [(one.rule, one.gpus, words in one.summary + one.message) for one in failing] == [
            (rule, gpus, True)
        ]
    else:
        right = analysis.verdict == "pass"
    if not right:
        print(
            machine, fault, seed, analysis.verdict, [one.summary for one in analysis.alerts], file=sys.stderr
        )
    return right


def score(seeds, jobs):
    met = True
    with ProcessPoolExecutor(jobs) as pool:
        for fault in (None, *FAULTS):
            count = sum(pool.map(partial(outcome, fault), range(FIRST_SEED, FIRST_SEED + seeds)))
            target = 0.95 if fault else 1
            print(f"{fault or 'healthy'}: {count} of {seeds} right, target {target:.0%}", flush=True)
            met &= count >= target * seeds
    return met


def peak_mb(*arguments):
    """Of the larger of the command's two processes."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", "linkprobe", *arguments], **quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    print(
        f"{' '.join(map(str, arguments[:3]))}: {usage.ru_maxrss / 1000:.0f} MB, {usage.ru_utime:.0f} s of CPU"
    )
    return usage.ru_maxrss / 1000


def cost():
    with tempfile.TemporaryDirectory() as scratch:
        machine = ["--heat", "--simulate", "h100-switch-8"]
        short, day = (
            peak_mb("capture", "--soak", n, *machine, "-o", f"{scratch}/{n}") for n in ("2.4h", "24h")
        )
        folder, page = Path(scratch, "24h"), Path(scratch, "day.html")
        peak_mb("analyze", folder, "--html", page)
        capture = read_capture(folder)
        fullest = max(len(capture.table(name)) / most for name, most in MAX_ROWS.items() if name != "run")
        figures = {
            "memory of a day over that of a tenth of one": (day / short, 1.2),
            "a day's files, MB": (sum(file.stat().st_size for file in folder.iterdir()) / 1e6, 500),
            "its fullest table, as a share of the limit": (fullest, 1),
            "its page, MB": (page.stat().st_size / 1e6, 10),
        }
    for name, (figure, most) in figures.items():
        print(f"{name}: {figure:.2f}, target at most {most}")
    return all(figure <= most for figure, most in figures.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--cost", action="store_true")
    options = parser.parse_args()
    return int(not (cost() if options.cost else score(options.seeds, options.jobs)))


if __name__ == "__main__":
    sys.exit(main())
