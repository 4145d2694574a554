"""`linkprobe compare`: before against after, or one machine against another."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from linkprobe.commands.shared import report as reporting
from linkprobe.commands.shared.outputs import Outputs
from linkprobe.schemas.errors import LinkprobeError, stop_reason_of
from linkprobe.schemas.text import as_text

if TYPE_CHECKING:
    from linkprobe.analyze.compare.result import Comparison

EXAMPLE = "linkprobe compare old-driver/ new-driver/ --html upgrade.html"

_RENDERERS = {"--json": "json:render_json", "--html": "html.compare:render_comparison"}
_SIDE = "A capture, a folder of captures (repeats, or many hosts), or another tool's output."


def command(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=_SIDE)],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="Likewise.")],
    html: reporting.HtmlOption = None,
    json: reporting.JsonOption = None,
    policy: reporting.PolicyOption = None,
) -> int:
    """Say what differs between two captures. Exits 1 if AFTER has regressed."""
    if before == after == "-":
        raise LinkprobeError("Standard input can be only one side. Save the other to a file.")
    outputs = Outputs({"--json": json, "--html": html}, inputs=(before, after, policy))
    with reporting.never_stale(outputs, _RENDERERS, partial(_uncompared, before, after)):
        from linkprobe.analyze.compare.judge import compare_sides
        from linkprobe.analyze.model.alert import exit_code
        from linkprobe.analyze.policy.load import load_policy
        from linkprobe.load import load_side

        rules = load_policy(policy)
        comparison = compare_sides(load_side(before), load_side(after), rules)
        reporting.deliver(comparison, outputs, _RENDERERS, "terminal.compare:print_comparison")
    return exit_code(comparison.verdict)


def _uncompared(before: str, after: str, error: BaseException) -> Comparison:
    from linkprobe.analyze.compare.result import Comparison, Matching, Side
    from linkprobe.analyze.model.alert import Verdict

    side = partial(Side, origins=(), machine="not known", host=None, hosts=0, captures=0)
    return Comparison(
        verdict=Verdict.INCONCLUSIVE,
        before=side(name=as_text(before)),
        after=side(name=as_text(after)),
        matching=Matching.CLASS,
        remarks=(f"Nothing was compared: {stop_reason_of(error)}.",),
    )
