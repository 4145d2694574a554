"""`linkprobe history`: when each machine's links got slower, and what changed then."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from linkprobe.commands.shared import report as reporting
from linkprobe.commands.shared.many import SchedulerOption, reading_bar, roots_of
from linkprobe.commands.shared.outputs import Outputs
from linkprobe.schemas.errors import stop_reason_of

if TYPE_CHECKING:
    from linkprobe.analyze.history.result import History

EXAMPLE = "linkprobe history captures/ --host node7 --html history.html"

_RENDERERS = {"--json": "json:render_json", "--html": "html.history:render_history"}


def command(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Captures, or folders above them.")],
    host: Annotated[str | None, typer.Option("--host", metavar="NAME", help="Only this host.")] = None,
    scheduler: SchedulerOption = None,
    html: reporting.HtmlOption = None,
    json: reporting.JsonOption = None,
    policy: reporting.PolicyOption = None,
) -> int:
    """Say when each machine got slower, and what changed then. Exits 1 if a regression still stands."""
    outputs = Outputs({"--json": json, "--html": html}, (policy,), searched=paths)
    with reporting.never_stale(outputs, _RENDERERS, _unjudged):
        from linkprobe.analyze.history.judge import judge_history
        from linkprobe.analyze.model.alert import exit_code
        from linkprobe.analyze.policy.load import load_policy
        from linkprobe.load import load_history

        rules = load_policy(policy)
        with reading_bar() as progress:
            found = load_history(roots_of(paths, policy, html, json), scheduler=scheduler, progress=progress)
        history = judge_history(*found, host=host, policy=rules)
        reporting.deliver(history, outputs, _RENDERERS, "terminal.history:print_history")
    return exit_code(history.verdict)


def _unjudged(error: BaseException) -> History:
    from linkprobe.analyze.history.result import History
    from linkprobe.analyze.model.alert import Verdict

    return History(verdict=Verdict.INCONCLUSIVE, remarks=(f"No host was judged: {stop_reason_of(error)}.",))
