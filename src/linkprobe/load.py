"""Finds and opens what the user names: a capture, other tools' output, or folders of captures."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from linkprobe.analyze.compare.judge import Captures
from linkprobe.analyze.compare.result import Skipped
from linkprobe.analyze.compare.snapshot import Snapshot, take_snapshot
from linkprobe.analyze.fleet.profile import Profile, profile_of
from linkprobe.analyze.history.series import sharing_with, slim_snapshot
from linkprobe.analyze.model.wording import listed
from linkprobe.analyze.policy.file import Policy
from linkprobe.parallel import map_locally, map_on_cluster
from linkprobe.schemas.archive import SUFFIXES, holds_no_capture, is_archive
from linkprobe.schemas.capture import Capture
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.layout import ROUNDS_FOLDER, is_capture
from linkprobe.schemas.read import read_capture
from linkprobe.schemas.text import as_text

Reduced = TypeVar("Reduced", Snapshot, Profile)
# It is told how many captures are done, and of how many.
Progress = Callable[[int, int], None]


def load_sources(sources: Sequence[str]) -> Capture:
    """One capture, as a folder or packed; or any number of other tools' files, folders of them, and `-`."""
    captures = [source for source in sources if _is_capture(source)]
    if captures:
        capture = read_capture(Path(captures[0]))
        if len(sources) > 1:
            raise LinkprobeError(
                f"{captures[0]} is a capture, which cannot be merged with other sources. Give it alone; use "
                "`linkprobe compare` for two, or `linkprobe fleet` for many."
            )
        return capture

    from linkprobe.capture.importers.merge import import_files

    return import_files(sources)


def _is_capture(source: str) -> bool:
    """Refuses a part of a capture, and a folder of captures, by naming what to give instead."""
    path = Path(source)
    try:
        if source == "-" or not source:
            return source == "-" and is_archive(source)
        if is_capture(path) or is_archive(source):
            return True
        folder = path.parent.parent if path.parent.name == ROUNDS_FOLDER else path.parent
        if path.suffix == ".parquet" and path.is_file() and is_capture(folder):
            raise LinkprobeError(f"{source} is one table of a capture. Give its folder, {folder}.")
        entries = list(path.iterdir()) if path.is_dir() else []
        loose = any(entry.is_file() and not _is_packed(entry) for entry in entries)
        if entries and not loose and (any(map(is_capture, entries)) or any(_archives(path))):
            raise LinkprobeError(
                f"{source} is a folder of captures. Name one, or use `linkprobe fleet {source}`."
            )
    except OSError as error:
        raise LinkprobeError(
            f"Cannot read {source}: {error.strerror}. Check the path and its permissions."
        ) from None
    return False


def find_captures(roots: Iterable[Path]) -> tuple[list[Path], list[Skipped]]:
    """Each capture once, in order of path, and the folders that could not be searched.

    Links are followed, since a folder of links is an easy way to choose captures. Hidden folders are not
    entered: file servers keep their snapshots there.
    """
    captures: list[Path] = []
    closed: list[Skipped] = []
    seen: set[str] = set()
    pending = list(roots)[::-1]
    while pending:
        folder = pending.pop()
        place = os.path.realpath(folder)
        if place in seen:
            continue
        seen.add(place)
        try:
            # A capture that died before its first table has left only its claim on the folder.
            if folder.is_file() or is_capture(folder) or _is_bare_claim(folder):
                captures.append(folder)
            else:
                pending += sorted([*_subfolders(folder), *_archives(folder)], reverse=True)
        except OSError as error:
            closed.append(_skipped(folder, f"{folder} cannot be searched: {error.strerror}."))
    return captures, closed


def _skipped(path: Path, reason: str) -> Skipped:
    return Skipped(as_text(path), as_text(reason))


def _is_bare_claim(folder: Path) -> bool:
    claim = folder / ROUNDS_FOLDER
    return (
        claim.is_dir() and _subfolders(folder) == [claim] and not _subfolders(claim) and not is_capture(claim)
    )


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return [folder / entry.name for entry in entries if entry.is_dir() and not entry.name.startswith(".")]


def _is_packed(file: Path) -> bool:
    return file.name.lower().endswith(SUFFIXES) and not file.name.startswith(".")


def _archives(folder: Path) -> Iterator[Path]:
    """Less those of other things, and any that lies beside the folder that it was packed from."""
    for file in filter(_is_packed, folder.iterdir()):
        stem = next(file.name[: -len(suffix)] for suffix in SUFFIXES if file.name.lower().endswith(suffix))
        if file.is_file() and not (is_capture(folder / stem) or holds_no_capture(file)):
            yield file


def load_side(source: str | os.PathLike[str]) -> Captures:
    """Of many captures, a damaged one is skipped and listed. Only the figures of each are kept in memory."""
    name = os.fspath(source)
    is_folder = name not in ("", "-") and os.path.isdir(name)  # noqa: PTH112, as it never raises
    folders, skipped = find_captures([Path(name)]) if is_folder else ([], [])
    if not folders:
        capture = load_sources([name])
        return Captures(as_text(name), [take_snapshot(capture)], notes=capture.run.notes)
    results = list(map_locally(partial(_reduced, take_snapshot), folders))
    snapshots = [result for result in results if isinstance(result, Snapshot)]
    skipped += [result for result in results if isinstance(result, Skipped)]
    if not snapshots:
        raise LinkprobeError(skipped[0].reason)
    return Captures(as_text(name), snapshots, skipped)


def _reduced(reduce: Callable[[Capture], Reduced], folder: Path) -> Reduced | Skipped:
    """The little that is kept of one capture among many, or why it cannot be read."""
    try:
        return reduce(read_capture(folder) if folder.is_dir() else load_sources([str(folder)]))
    except LinkprobeError as error:
        return _skipped(folder, str(error))
    except Exception as error:
        raise RuntimeError(f"while analysing {folder}") from error


def load_fleet(
    roots: Sequence[Path],
    policy: Policy | None = None,
    *,
    scheduler: str | None = None,
    progress: Progress = lambda done, total: None,
    allow_none: bool = False,
    with_gpus: bool = False,
) -> tuple[list[Profile], list[Skipped]]:
    """A profile of every capture under the paths."""
    captures, skipped = find_sources(roots, allow_none=allow_none)
    reduce = partial(profile_of, policy=policy or Policy(), with_gpus=with_gpus)
    results = _reduce_all(reduce, captures, skipped, scheduler, progress)
    return [profile.located(Path(as_text(path))) for path, profile in results], skipped


def load_history(
    roots: Sequence[Path], *, scheduler: str | None = None, progress: Progress = lambda done, total: None
) -> tuple[list[Snapshot], list[Skipped]]:
    captures, skipped = find_sources(roots)
    snapshots: list[Snapshot] = []
    last: dict[str | None, Snapshot] = {}
    for _, snapshot in _reduce_all(slim_snapshot, captures, skipped, scheduler, progress):
        snapshots.append(sharing_with(last.get(snapshot.run.host, snapshot), snapshot))
        last[snapshot.run.host] = snapshots[-1]
    return snapshots, skipped


def find_sources(roots: Sequence[Path], *, allow_none: bool = False) -> tuple[list[Path], list[Skipped]]:
    """Every capture under the paths, and the folders that could not be searched."""
    remedy = "Give the folders that `linkprobe capture -o` wrote, or a folder above them."
    for root in roots:
        if not root.exists():
            raise LinkprobeError(f"{root} does not exist. {remedy}")
    captures, skipped = find_captures(root for root in roots if root.is_dir())
    # A file is another tool's output for one node. If it is not, it is listed, and the fleet cannot pass.
    captures += dict.fromkeys(root for root in roots if not root.is_dir() and root not in captures)
    if not (captures or skipped or allow_none):
        raise LinkprobeError(
            f"No capture was found in {listed([str(root) for root in roots])}. {remedy} "
            "Name other tools' output files one by one."
        )
    return captures, skipped


def _reduce_all(
    reduce: Callable[[Capture], Reduced],
    captures: Sequence[Path],
    skipped: list[Skipped],
    scheduler: str | None,
    progress: Progress,
) -> Iterator[tuple[Path, Reduced]]:
    """Those that cannot be read are added to `skipped`."""
    work, absolute = partial(_reduced, reduce), [path.absolute() for path in captures]
    results = map_locally(work, absolute) if scheduler is None else map_on_cluster(work, absolute, scheduler)
    for done, (path, result) in enumerate(zip(captures, results, strict=True), 1):
        if isinstance(result, Skipped):
            skipped.append(_skipped(path, result.reason.replace(result.capture, str(path))))
        else:
            yield path, result
        progress(done, len(captures))
