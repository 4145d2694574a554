"""`linkprobe pack`."""

from __future__ import annotations

import os
import sys
from typing import Annotated

import typer

from linkprobe.commands.shared.capturing import RedactOption
from linkprobe.commands.shared.outputs import Outputs, is_stream
from linkprobe.paths import filled, local
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.text import printable

EXAMPLE = "linkprobe pack node17 -o node17.zip --redact"


def command(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A capture, or another tool's output.")],
    output: Annotated[
        str,
        typer.Option("-o", "--output", metavar="F.zip", help="A new .zip or .tar.gz; - is standard output."),
    ],
    redact: RedactOption = False,
) -> int:
    """Make a capture one file, which every command reads as it is."""
    output = filled(output)
    outputs = Outputs({"-o": output}, [source])
    if not is_stream(output) and os.path.lexists(output):
        raise LinkprobeError(f"{output} exists, and a capture never overwrites. Give -o a new file.")
    if outputs.takes_standard_output and sys.stdout.isatty():
        raise LinkprobeError("A packed capture is not text. Pipe it to a program, or give -o a file.")

    from linkprobe.capture.sweep.redact import redacted
    from linkprobe.load import load_sources
    from linkprobe.schemas.archive import packed
    from linkprobe.schemas.write import files_of

    capture = load_sources([local(source)])
    capture = redacted(capture) if redact else capture
    outputs.write({"-o": lambda: packed(files_of(capture), output)})
    if not outputs.takes_standard_output:
        facts = [
            capture.run.origin,
            *["redacted"] * capture.run.redacted,
            *["partial"] * (not capture.run.complete),
        ]
        print(printable(f"Wrote {output} ({', '.join(facts)}). For the verdict: linkprobe analyze {output}"))
    return 0
