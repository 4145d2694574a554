"""What the commands that read many captures share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from linkprobe.paths import filled

SchedulerOption = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Use this Dask cluster, not the local cores."),
]


def roots_of(paths: Sequence[str], *own_files: str | None) -> list[Path]:
    """`results/*` also names the command's own lists and reports, if they lie beside the captures."""
    own = {os.path.realpath(filled(file)) for file in own_files if file}
    return [Path(path) for path in paths if os.path.realpath(path) not in own]


@contextmanager
def reading_bar() -> Iterator[Callable[[int, int], None]]:
    """On standard error, and only where that is a terminal."""
    from rich.progress import Progress

    from linkprobe.analyze.views.terminal.console import open_console

    console = open_console(stderr=True)
    if not console.is_terminal:
        yield lambda done, total: None
        return
    with Progress(console=console, transient=True) as bar:
        task = bar.add_task("Reading captures", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
