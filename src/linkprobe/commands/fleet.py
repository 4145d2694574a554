"""`linkprobe fleet`: judge many nodes, each by its own rules and against like nodes."""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from linkprobe.commands.shared import report as reporting
from linkprobe.commands.shared.many import SchedulerOption, reading_bar, roots_of
from linkprobe.commands.shared.outputs import Outputs
from linkprobe.measuring import read_option
from linkprobe.schemas.errors import stop_reason_of
from linkprobe.schemas.units import parse_duration

if TYPE_CHECKING:
    from linkprobe.analyze.fleet.result import Fleet

EXAMPLE = "linkprobe fleet captures/ --expect hosts.txt --by driver --html fleet.html"

_RENDERERS = {
    "--json": "json:render_json",
    "--parquet": "parquet:render_parquet",
    "--csv": "sheet:render_sheet",
    "--prometheus": "prometheus:render_prometheus",
    "--html": "html.fleet:render_fleet",
}


def command(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Captures, folders above them, or tools' output.")
    ],
    by: Annotated[
        str | None,
        typer.Option(
            "--by", metavar="KEY", help="Compare nodes by driver, runtime, kernel, firmware, nccl or a label."
        ),
    ] = None,
    expect: Annotated[
        str | None,
        typer.Option("--expect", metavar="HOSTS.txt", help="The hosts that should be there, one a line."),
    ] = None,
    scheduler: SchedulerOption = None,
    max_age: Annotated[
        str | None,
        typer.Option(
            "--max-age",
            metavar="TIME",
            help="Fail a node whose latest capture is older, such as 2d. Default: a week older than most.",
        ),
    ] = None,
    html: reporting.HtmlOption = None,
    json: reporting.JsonOption = None,
    csv: Annotated[
        str | None, typer.Option("--csv", metavar="FILE", help="Write a row for each GPU.")
    ] = None,
    parquet: Annotated[
        str | None, typer.Option("--parquet", metavar="FILE", help="Write a row for each node.")
    ] = None,
    prometheus: reporting.PrometheusOption = None,
    policy: reporting.PolicyOption = None,
) -> int:
    """Judge many nodes, and list the worst first. Each is judged by itself and against like nodes."""
    files = {"--json": json, "--csv": csv, "--parquet": parquet, "--prometheus": prometheus, "--html": html}
    outputs = Outputs(files, (expect, policy), searched=paths)
    age = read_option("--max-age", max_age, lambda text: timedelta(seconds=parse_duration(text)))
    roots = roots_of(paths, expect, policy, *files.values())
    with reporting.never_stale(outputs, _RENDERERS, _unjudged):
        from linkprobe.analyze.fleet.judge import judge_fleet
        from linkprobe.analyze.model.alert import exit_code
        from linkprobe.analyze.policy.load import load_policy
        from linkprobe.hostlist import read_hosts
        from linkprobe.load import load_fleet

        expected = () if expect is None else read_hosts(Path(expect))
        rules = load_policy(policy)
        with reading_bar() as progress:
            found = load_fleet(
                roots,
                rules,
                scheduler=scheduler,
                progress=progress,
                allow_none=bool(expected),
                with_gpus=csv is not None,
            )
        fleet = judge_fleet(*found, by=by, expected=expected, max_age=age, policy=rules)
        reporting.deliver(fleet, outputs, _RENDERERS, "terminal.fleet:print_fleet")
    return exit_code(fleet.verdict)


def _unjudged(error: BaseException) -> Fleet:
    from linkprobe.analyze.fleet.result import Fleet
    from linkprobe.analyze.model.alert import Verdict

    return Fleet(verdict=Verdict.INCONCLUSIVE, remarks=(f"No node was judged: {stop_reason_of(error)}.",))
