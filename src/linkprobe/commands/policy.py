"""`linkprobe policy`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from linkprobe.commands.shared.outputs import Outputs, is_stream
from linkprobe.paths import filled
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.text import printable

EXAMPLE = "linkprobe policy good-node -o site.toml"


def command(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="A known-good machine's capture or other tools' output; or a platform, such as hgx-h100.",
        ),
    ],
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="F.toml", help="A new file. Default: standard output.")
    ] = "-",
) -> int:
    """Write a policy to edit, from a good machine or a platform.

    It declares the GPU count and model, the links of each class, PCIe widths and rate floors. Edit it, and
    give it to --policy.
    """
    output = filled(output)
    outputs = Outputs({"-o": output}, sources)
    if not is_stream(output) and Path(output).is_file():
        raise LinkprobeError(f"{output} exists, and may hold your edits. Give -o a new file, or remove it.")

    from linkprobe.analyze.policy.load import shipped_text

    # A capture may be called after its platform.
    is_name = len(sources) == 1 and not os.path.lexists(sources[0])
    text = (is_name and shipped_text(sources[0])) or _from_machine(sources)
    outputs.write({"-o": lambda: text})
    if not outputs.takes_standard_output:
        print(printable(f"Wrote {output}. Use it with: linkprobe check --policy {output}"))
    return 0


def _from_machine(sources: list[str]) -> str:
    from linkprobe.analyze.model.alert import Verdict
    from linkprobe.analyze.node.judge import analyze
    from linkprobe.analyze.node.starting_policy import starting_policy
    from linkprobe.load import load_sources

    analysis = analyze(load_sources(sources), summaries=False)
    if not analysis.capture.devices:
        raise LinkprobeError(
            "The source lists no GPU, so there is nothing to declare. Give a capture of a good machine."
        )
    if analysis.verdict is not Verdict.PASS:
        reason = analysis.alerts[0].summary if analysis.verdict is Verdict.FAIL else analysis.remarks[0]
        warning = f"warning: the source's verdict is {analysis.verdict}, so check what the policy declares"
        print(printable(f"{warning}: {reason}"), file=sys.stderr)
    return starting_policy(analysis)
