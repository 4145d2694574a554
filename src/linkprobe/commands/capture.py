"""`linkprobe capture`: measure this node, and write the raw timings to a folder."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from linkprobe.commands.shared.capturing import OUTPUT_HELP, Measuring
from linkprobe.commands.shared.options import with_options_of
from linkprobe.measuring import output_folder
from linkprobe.schemas.errors import NothingToMeasure
from linkprobe.schemas.text import counted, printable

if TYPE_CHECKING:
    from linkprobe.schemas.capture import Capture

EXAMPLE = "linkprobe capture -o captures/{host}-{time} --label rack=12"

_MAX_FAULT_LINES = 20


@with_options_of(Measuring)
def command(
    output: Annotated[str, typer.Option("-o", "--output", metavar="DIR", help=OUTPUT_HELP)], **options: Any
) -> int:
    """Measure this node, and write the raw timings to a folder."""
    measuring = Measuring(**options)
    folder = output_folder(output)
    return _conclude(measuring.run(folder, keeps_timings=options["soak"] is None), folder)


def _conclude(capture: Capture, folder: Path) -> int:
    from linkprobe.capture import problems

    faults, gaps = problems.faults(capture), problems.gaps(capture)
    listed = faults[:_MAX_FAULT_LINES]
    if len(faults) > len(listed):
        listed.append(f"... and {len(faults) - len(listed)} more, in checks.parquet.")
    for line in (*capture.run.notes, *gaps, *listed):
        print(printable(line), file=sys.stderr)
    written = counted(capture.timings, f"{capture.run.origin} timing")
    if "passive" in capture.run.settings:
        written = f"a passive capture ({capture.run.origin})"
    elif "soak" in capture.run.settings:
        written = f"a soak ({capture.run.origin})"
    print(printable(f"Wrote {written} to {folder}. For the verdict: linkprobe analyze {folder}"))
    return 1 if faults else NothingToMeasure.exit_code if gaps else 0
