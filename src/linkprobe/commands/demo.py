"""`linkprobe demo`: the main job on a simulated node with planted faults, so that it needs no GPU."""

from __future__ import annotations

from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from linkprobe.commands.shared.capturing import Measuring
from linkprobe.commands.shared.report import Report
from linkprobe.paths import filled, local
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.text import printable

EXAMPLE = "linkprobe demo -o linkprobe-demo"

MACHINE = "h100-switch-8"
FAULTS = {
    "staged:0-1": "copies from gpu0 to gpu1 quietly go through the host",
    "lanes-down:3:2": "gpu3 has lost two NVLinks",
    "xid:3:74": "and the kernel logged that, an hour ago",
    "pcie-width:6:8": "gpu6's PCIe link has trained at x8",
}


def command(
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="DIR", help="The folder for the report and the capture.")
    ] = "linkprobe-demo",
) -> int:
    """Find planted faults in a simulated 8-GPU node. Needs no GPU."""
    parent = Path(filled(local(output)))
    try:
        parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LinkprobeError(f"Cannot make {output}: {error.strerror}. Give -o a writable folder.") from None
    folder, page = _unused_names(parent)
    report = Report(html=str(page))
    print(f"Simulating {MACHINE} with these faults, which the analysis must find from the evidence:")
    for fault, meaning in FAULTS.items():
        print(f"  {fault:16}{meaning}")
    measuring = Measuring(simulate=MACHINE, fault=list(FAULTS))
    report.deliver(lambda: measuring.run(folder), measuring.unmeasured)
    print(printable(f"The simulated capture is in {folder}. Open {page} in a browser."))
    return 0


def _unused_names(output: Path) -> tuple[Path, Path]:
    """A second demo goes beside the first, since nothing is ever overwritten."""
    suffixes = (f"-{number}" if number > 1 else "" for number in count(1))
    names = ((output / f"capture{suffix}", output / f"report{suffix}.html") for suffix in suffixes)
    return next(paths for paths in names if not any(path.exists() for path in paths))
