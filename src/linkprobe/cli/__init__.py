"""The command line: registers the commands, and turns every way of ending into its exit code."""

from __future__ import annotations

import gc
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from types import FrameType
from typing import Annotated, NoReturn

import typer

from linkprobe.cli import start_up
from linkprobe.cli.streams import sturdy
from linkprobe.commands.shared import clock
from linkprobe.paths import at_one_moment
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.text import printable
from linkprobe.schemas.version import VERSION

# Each module has a function `command` that returns the exit code, and a string `EXAMPLE`.
COMMANDS = {
    "check": "check",
    "capture": "capture",
    "analyze": "analyze",
    "compare": "compare",
    "fleet": "fleet",
    "history": "history",
    "import": "import_files",
    "pack": "pack",
    "policy": "policy",
    "topo": "topo",
    "info": "info",
    "demo": "demo",
}

INTERNAL_ERROR = 4

# The signals received. An import that one interrupts can fail with some other error, which is then no bug.
_signals: list[int] = []


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"linkprobe {VERSION}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Check that every link in a GPU node does what its topology says, and name the part to blame.

    Start with `linkprobe check` on the node, or `linkprobe demo` anywhere.

    Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive, 4 internal error.
    """


def build_app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name, module_name in COMMANDS.items():
        module = import_module(f"linkprobe.commands.{module_name}")
        app.command(name, epilog=f"\b\nExample:\n  {module.EXAMPLE}")(module.command)
    return app


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    try:
        command = typer.main.get_command(build_app())
        with at_one_moment(), command.make_context("linkprobe", list(arguments)) as context:
            return int(command.invoke(context) or 0)
    except typer.Exit as stop:
        return stop.exit_code
    except LinkprobeError as error:
        print(f"linkprobe: {printable(str(error))}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt as interrupt:
        return _interrupted(str(interrupt))
    except Exception as error:
        if _signals:
            return _interrupted("")
        # Typer's usage errors share no public base class across its versions, only this method.
        if hasattr(error, "format_message") and hasattr(error, "show"):
            error.show()
            return LinkprobeError.exit_code
        for line in traceback.format_exc().splitlines():
            print(printable(line), file=sys.stderr)
        print("linkprobe: internal error. Please report it, with the lines above.", file=sys.stderr)
        return INTERNAL_ERROR


def _interrupted(remark: str) -> int:
    print(f"linkprobe: interrupted. {printable(remark)}".rstrip(), file=sys.stderr)
    return 128 + (signal.SIGINT if _signals[:1] in ([], [signal.SIGINT]) else signal.SIGTERM)


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    """Every way of being told to stop gets the clean-up of Ctrl-C."""
    _signals.append(number)
    raise KeyboardInterrupt


def main() -> NoReturn:
    clock.count_from_process_start()
    start_up.shorten()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # One that is ignored stays so, as under nohup.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:
            signal.signal(getattr(signal, name), _interrupt)
    sys.stdout, sys.stderr = sturdy(sys.stdout, must_arrive=True), sturdy(sys.stderr, must_arrive=False)
    code = run(sys.argv[1:])
    gc.freeze()  # or the interpreter would search all its modules for garbage as it ends
    sys.exit(code)
