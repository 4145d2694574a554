"""`linkprobe info`: one GPU's attributes, and if asked its memory and host bandwidth."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from linkprobe.commands.shared.capturing import Measuring, SimulateOption
from linkprobe.commands.shared.outputs import Outputs
from linkprobe.commands.shared.report import JsonOption
from linkprobe.measuring import choose_backend
from linkprobe.schemas.errors import LinkprobeError, NothingToMeasure

if TYPE_CHECKING:
    from linkprobe.schemas.capture import Capture

EXAMPLE = "linkprobe info --device 0 --detail 2 --mem-bench"

_MAX_DETAIL = 3


def command(
    device: Annotated[
        str, typer.Option("--device", metavar="N", help="A GPU number, bus address or UUID.")
    ] = "0",
    detail: Annotated[
        int, typer.Option("--detail", metavar="0..3", help="0 lists no attributes, 1 the main ones, 3 all.")
    ] = 1,
    mem_bench: Annotated[
        bool, typer.Option("--mem-bench", "--mem_bench", help="Measure host, link and device bandwidth too.")
    ] = False,
    json: JsonOption = None,
    simulate: SimulateOption = None,
) -> int:
    """Show one GPU's attributes, and if asked measure its memory."""
    if not 0 <= detail <= _MAX_DETAIL:
        raise LinkprobeError(f"--detail is {detail}. Give 0 to {_MAX_DETAIL}.")
    outputs = Outputs({"--json": json}, inputs=[simulate])

    from linkprobe.capture.run import read_properties

    capture = _benchmark(device, simulate) if mem_bench else read_properties(choose_backend(simulate), device)
    if not len(capture.attributes):
        raise NothingToMeasure(
            f"The runtime cannot see GPU {device}. Check CUDA_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES, and "
            "`linkprobe topo`."
        )

    from linkprobe.analyze.node.info import describe_gpu
    from linkprobe.analyze.views.json import render_json
    from linkprobe.analyze.views.terminal.console import open_console
    from linkprobe.analyze.views.terminal.info import print_info

    info = describe_gpu(capture, detail)
    outputs.write({"--json": lambda: render_json(info)})
    if not outputs.takes_standard_output:
        print_info(open_console(), info)
    return 0


def _benchmark(device: str, simulate: str | None) -> Capture:
    from linkprobe.capture import problems

    measuring = Measuring(suite="host,memory", devices=device, sizes="256MiB", rounds=6, simulate=simulate)
    capture = measuring.run(None)
    if faults := problems.faults(capture):
        failure = LinkprobeError(f"{faults[0]}. Run `linkprobe check` for the diagnosis.")
        failure.exit_code = 1
        raise failure
    if gaps := problems.gaps(capture, if_busy="leave out --mem-bench"):
        raise NothingToMeasure(gaps[0])
    return capture
