"""The options that say what to measure, and the capture that they lead to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from linkprobe.commands.shared.clock import command_started
from linkprobe.measuring import choose_backend, choose_seed, read_option
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.text import printable
from linkprobe.schemas.units import parse_duration

if TYPE_CHECKING:
    from linkprobe.schemas.capture import Capture

OUTPUT_HELP = "A new or empty folder for the capture; {host} and {time} are filled in."

SuiteOption = Annotated[
    str | None,
    typer.Option(
        "--suite", metavar="LIST", help="Any of peer,host,memory,load (the default) and collective; or all."
    ),
]
DevicesOption = Annotated[
    str | None,
    typer.Option("--devices", metavar="LIST", help="GPU numbers, bus addresses or UUIDs. Default: all."),
]
SizesOption = Annotated[
    str | None, typer.Option("--sizes", metavar="LIST", help="Copy sizes. Default: 1MiB,16MiB,256MiB.")
]
RoundsOption = Annotated[
    int | None,
    typer.Option("--rounds", metavar="N", help="Rounds of measurements. Default: 8."),
]
QuickOption = Annotated[bool, typer.Option("--quick", help="Measure only what a verdict needs.")]
BudgetOption = Annotated[
    str | None,
    typer.Option("--budget", metavar="TIME", help="Plan the work to end within this time, such as 20s."),
]
TimeoutOption = Annotated[
    str | None,
    typer.Option("--timeout", metavar="TIME", help="Stop and keep a partial capture. Default: 10m."),
]
SoakOption = Annotated[
    str | None,
    typer.Option("--soak", metavar="TIME", help="Then keep all links loaded this long, checking every copy."),
]
HeatOption = Annotated[bool, typer.Option("--heat", help="Heat the GPUs with a compute kernel in the soak.")]
IncludeBusyOption = Annotated[bool, typer.Option("--include-busy", help="Measure GPUs that jobs hold too.")]
PassiveOption = Annotated[
    bool, typer.Option("--passive", help="Copy nothing: read only the topology, state, kernel log and cards.")
]
SinceOption = Annotated[
    str | None,
    typer.Option("--since", metavar="TIME", help="How far back to read the kernel log. Default: 24h."),
]
LabelOption = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="KEY=VALUE", help="Store a label, such as rack=12. Repeatable."),
]
RedactOption = Annotated[
    bool, typer.Option("--redact", help="Leave out host, user and process names, serials and UUIDs.")
]
SeedOption = Annotated[
    int | None,
    typer.Option("--seed", metavar="N", help="Fixes the order and data. Default: random; 0 if simulated."),
]
SimulateOption = Annotated[
    str | None,
    typer.Option("--simulate", metavar="MACHINE", help="A simulated machine: a name or a TOML file."),
]
FaultOption = Annotated[
    list[str] | None,
    typer.Option("--fault", metavar="FAULT", help="A fault to simulate, such as staged:0-1. Repeatable."),
]


class Measuring:
    """The capture that was asked for. Options that cannot be read are refused here."""

    def __init__(
        self,
        *,
        suite: SuiteOption = None,
        devices: DevicesOption = None,
        sizes: SizesOption = None,
        rounds: RoundsOption = None,
        quick: QuickOption = False,
        budget: BudgetOption = None,
        timeout: TimeoutOption = None,
        soak: SoakOption = None,
        heat: HeatOption = False,
        include_busy: IncludeBusyOption = False,
        passive: PassiveOption = False,
        since: SinceOption = None,
        label: LabelOption = None,
        redact: RedactOption = False,
        seed: SeedOption = None,
        simulate: SimulateOption = None,
        fault: FaultOption = None,
    ) -> None:
        from linkprobe.capture.options import CaptureOptions, parse_names, parse_sizes, parse_suites

        self._options = CaptureOptions(
            **read_option("--suite", suite, parse_suites) or {},
            devices=read_option("--devices", devices, parse_names),
            sizes=read_option("--sizes", sizes, parse_sizes),
            rounds=rounds,
            quick=quick,
            budget_seconds=read_option("--budget", budget, parse_duration),
            timeout_seconds=read_option("--timeout", timeout, parse_duration),
            soak_seconds=read_option("--soak", soak, parse_duration),
            heat=heat,
            include_busy=include_busy,
            passive=passive,
            since_seconds=read_option("--since", since, parse_duration) or CaptureOptions.since_seconds,
            labels=parse_labels(label),
            redact=redact,
            seed=choose_seed(simulate) if seed is None else seed,
        )
        self._backend = choose_backend(simulate, fault, self._options.seed)

    def run(
        self, folder: Path | None, needed_after: Sequence[str] = (), *, keeps_timings: bool = True
    ) -> Capture:
        """With a progress bar, and with the time counted from the start of the command."""
        from linkprobe.capture.sweep.handle import started_early

        with started_early(self._backend) as start_worker:
            from linkprobe.capture.run import capture_node
            from linkprobe.commands.shared.progress import ProgressBar
            from linkprobe.schemas.write import CaptureFolder

            claimed, started = None if folder is None else CaptureFolder(folder), command_started()
            with closing(ProgressBar(self._backend.origin)) as bar:
                return capture_node(
                    self._backend,
                    self._options,
                    claimed,
                    progress=bar,
                    start_worker=start_worker,
                    started=started,
                    needed_after=needed_after,
                    keeps_timings=keeps_timings,
                )

    def unmeasured(self, error: BaseException) -> Capture:
        from linkprobe.capture.run import unmeasured

        return unmeasured(self._backend.origin, self._options, error)


def parse_labels(texts: Iterable[str] | None) -> dict[str, str]:
    labels: dict[str, str] = {}
    for text in texts or ():
        key, equals, value = (part.strip() for part in printable(text).partition("="))
        if not (key and equals):
            raise LinkprobeError(f"--label {text!r} is not KEY=VALUE. Give one such as rack=12.")
        if labels.setdefault(key, value) != value:
            raise LinkprobeError(f"--label gives {key!r} two values. Give each key once.")
    return labels
