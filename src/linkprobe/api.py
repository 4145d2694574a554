"""The public functions. Each does what a command does, prints nothing, and raises LinkprobeError."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from linkprobe.paths import local
from linkprobe.schemas.text import as_text

if TYPE_CHECKING:
    import pandas as pd


PathLike = str | os.PathLike[str]


def make_capture(
    folder: PathLike,
    *,
    suites: Sequence[str] | None = None,
    devices: Sequence[int | str] | None = None,
    sizes: Sequence[int | str] | None = None,
    rounds: int | None = None,
    quick: bool = False,
    budget_seconds: float | None = None,
    timeout_seconds: float | None = None,
    soak_seconds: float | None = None,
    heat: bool = False,
    include_busy: bool = False,
    passive: bool = False,
    since_seconds: float | None = None,
    labels: Mapping[str, str] | None = None,
    redact: bool = False,
    seed: int | None = None,
    simulate: str | None = None,
    faults: Sequence[str] = (),
) -> Path:
    """Measure this node, as `linkprobe capture` does, and return the folder.

    A wrong copy or a partial capture raises nothing: it is recorded, and `analyze_sources` reports it.
    """
    from linkprobe.capture.options import CaptureOptions, parse_names, parse_sizes, parse_suites
    from linkprobe.capture.run import capture_node
    from linkprobe.measuring import choose_backend, choose_seed, output_folder, read_option
    from linkprobe.schemas.write import CaptureFolder

    options = CaptureOptions(
        **read_option("suites", suites, parse_suites) or {},
        devices=read_option("devices", devices, parse_names),
        sizes=read_option("sizes", sizes, parse_sizes),
        rounds=rounds,
        quick=quick,
        budget_seconds=None if budget_seconds is None else float(budget_seconds),
        timeout_seconds=None if timeout_seconds is None else float(timeout_seconds),
        soak_seconds=None if soak_seconds is None else float(soak_seconds),
        heat=heat,
        include_busy=include_busy,
        passive=passive,
        since_seconds=CaptureOptions.since_seconds if since_seconds is None else float(since_seconds),
        labels={_label(key): _label(value) for key, value in (labels or {}).items()},
        redact=redact,
        seed=choose_seed(simulate) if seed is None else seed,
    )
    backend = choose_backend(simulate, [faults] if isinstance(faults, str) else faults, options.seed)
    path = output_folder(os.fspath(folder))
    capture_node(backend, options, CaptureFolder(path), keeps_timings=soak_seconds is None)
    return path


def analyze_sources(*sources: PathLike, policy: PathLike | None = None) -> dict[str, Any]:
    """What `linkprobe analyze --json` prints, for a capture folder or for other tools' output files."""
    from linkprobe.analyze.node.judge import analyze
    from linkprobe.analyze.policy.load import load_policy
    from linkprobe.analyze.views.json import analysis_document, to_builtins
    from linkprobe.load import load_sources

    capture = load_sources([local(source) for source in sources])
    return dict(to_builtins(analysis_document(analyze(capture, load_policy(policy and local(policy))))))


def compare_sources(before: PathLike, after: PathLike, *, policy: PathLike | None = None) -> dict[str, Any]:
    """What `linkprobe compare --json` prints."""
    from linkprobe.analyze.compare.judge import compare_sides
    from linkprobe.analyze.policy.load import load_policy
    from linkprobe.analyze.views.json import comparison_document, to_builtins
    from linkprobe.load import load_side

    sides = load_side(local(before)), load_side(local(after))
    return dict(
        to_builtins(comparison_document(compare_sides(*sides, load_policy(policy and local(policy)))))
    )


def read_tables(*sources: PathLike) -> dict[str, pd.DataFrame]:
    """A capture's tables by name, checked. It reads unfinished captures and other tools' output too."""
    from linkprobe.load import load_sources
    from linkprobe.schemas.tables import TABLES

    capture = load_sources([local(source) for source in sources])
    return {name: capture.table(name).to_pandas() for name in TABLES}


def read_measurements(*paths: PathLike) -> pd.DataFrame:
    """A row for each figure of every capture under the paths. One that cannot be read is an error."""
    from linkprobe.analyze.views.frame import measurement_frame
    from linkprobe.load import find_sources, load_sources
    from linkprobe.schemas.errors import LinkprobeError

    sources, closed = find_sources([Path(local(path)) for path in paths])
    if closed:
        raise LinkprobeError(closed[0].reason)
    return measurement_frame((as_text(source), load_sources([str(source)])) for source in sources)


def _label(text: object) -> str:
    from linkprobe.schemas.text import printable

    return printable(str(text)).strip()
