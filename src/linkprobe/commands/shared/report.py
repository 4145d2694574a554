"""How a result is delivered, and the options that shape the report of `analyze` and `check`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any

import typer

from linkprobe.commands.shared.outputs import STANDARD_OUTPUT, Outputs
from linkprobe.schemas.errors import LinkprobeError, NothingToMeasure

if TYPE_CHECKING:
    from linkprobe.analyze.node.result import Analysis
    from linkprobe.analyze.policy.file import Policy
    from linkprobe.analyze.views.headings import Result
    from linkprobe.schemas.capture import Capture

# For each flag, the function in `analyze.views` that renders an analysis.
_RENDERERS = {
    "--json": "json:render_json",
    "--csv": "csv:render_csv",
    "--junit": "junit:render_junit",
    "--prometheus": "prometheus:render_prometheus",
    "--html": "html.node:render_report",
    "--table": "table:render_table",
}

TableOption = Annotated[
    bool, typer.Option("--table", help="Print a row for each ordered pair and size, in place of the report.")
]
HtmlOption = Annotated[
    str | None, typer.Option("--html", metavar="FILE", help="Write a report that opens offline in a browser.")
]
JsonOption = Annotated[
    str | None, typer.Option("--json", metavar="FILE", help="Write everything as JSON; - is standard output.")
]
CsvOption = Annotated[str | None, typer.Option("--csv", metavar="FILE", help="Write a row for each figure.")]
JunitOption = Annotated[
    str | None, typer.Option("--junit", metavar="FILE", help="Write JUnit XML, with a test for each rule.")
]
PrometheusOption = Annotated[
    str | None,
    typer.Option(
        "--prometheus", metavar="FILE", help="Write metrics for node_exporter's textfile collector."
    ),
]
PolicyOption = Annotated[
    str | None,
    typer.Option(
        "--policy",
        metavar="FILE.toml|NAME",
        help="What the machine should be: a file, or a name such as hgx-h100.",
    ),
]
FailOnOption = Annotated[
    str | None,
    typer.Option(
        "--fail-on",
        metavar="warning|critical",
        help="Exit 1 only for a finding of this level or worse, and 0 otherwise, even if inconclusive.",
    ),
]


class Report:
    """The outputs that were asked for. What can be refused is refused here, before anything is measured."""

    def __init__(
        self,
        inputs: Iterable[str | None] = (),
        new_capture: Path | None = None,
        *,
        table: TableOption = False,
        html: HtmlOption = None,
        json: JsonOption = None,
        csv: CsvOption = None,
        junit: JunitOption = None,
        prometheus: PrometheusOption = None,
        policy: PolicyOption = None,
        fail_on: FailOnOption = None,
    ) -> None:
        self._fail_on = None if fail_on is None else _parse_level(fail_on)
        files = {"--html": html, "--json": json, "--csv": csv, "--junit": junit, "--prometheus": prometheus}
        destinations = {"--table": STANDARD_OUTPUT if table else None, **files}
        self._outputs = Outputs(destinations, [*inputs, policy], new_capture=new_capture)
        self._policy_file = policy

    @property
    def inconclusive_exit_code(self) -> int:
        """For a command that ends with nothing to analyse. With --fail-on, that must not drain a node."""
        return NothingToMeasure.exit_code if self._fail_on is None else 0

    def deliver(self, obtain: Callable[[], Capture], stand_in: Callable[[BaseException], Capture]) -> int:
        """Analyse a capture, write the files, print the report, and return the exit code.

        After an error, the files hold the analysis of the `stand_in`.
        """
        with never_stale(self._outputs, _RENDERERS, lambda error: _analyze(stand_in(error))):
            from linkprobe.analyze.model.alert import Severity, exit_code
            from linkprobe.analyze.policy.load import load_policy

            policy = load_policy(self._policy_file)
            analysis = _analyze(obtain(), policy)
            deliver(analysis, self._outputs, _RENDERERS, "terminal.node:print_report")
        fail_on = Severity(self._fail_on) if self._fail_on else None
        return exit_code(analysis.verdict, analysis.alerts, fail_on)


def _analyze(capture: Capture, policy: Policy | None = None) -> Analysis:
    from linkprobe.analyze.node.judge import analyze

    return analyze(capture, policy)


def deliver(result: Result, outputs: Outputs, renderers: Mapping[str, str], printer: str) -> None:
    """Write the outputs and print the report. Views are given by name, so that only those in use load."""
    from linkprobe.analyze.views.terminal.console import open_console
    from linkprobe.analyze.views.terminal.sections import print_summary

    try:
        outputs.write({flag: partial(_call_view, name, result) for flag, name in renderers.items()})
    finally:
        # An output that cannot be written must not cost the findings.
        if outputs.takes_standard_output:
            print_summary(open_console(stderr=True), result)
        else:
            _call_view(printer, open_console(), result)


@contextmanager
def never_stale(
    outputs: Outputs, renderers: Mapping[str, str], stand_in: Callable[[BaseException], Result]
) -> Iterator[None]:
    """If the block ends in an error or an interrupt, the outputs that it has not written say so."""
    try:
        yield
    except BaseException as error:
        # First, so that an earlier result is gone even where nothing can be written.
        outputs.remove_stale()
        for flag in outputs.unwritten:
            # The error to report is the first one.
            with suppress(Exception):
                outputs.write({flag: partial(_call_view, renderers[flag], stand_in(error))})
        raise


def _call_view(name: str, *arguments: object) -> Any:
    return resolve_name(f"linkprobe.analyze.views.{name}")(*arguments)


def _parse_level(text: str) -> str:
    level = text.strip().lower()
    if level not in ("warning", "critical"):
        raise LinkprobeError(f"--fail-on does not know the level {text!r}. Give warning or critical.")
    return level
