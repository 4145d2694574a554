"""Where reports go: files that appear whole or not at all, pipes, or standard output for `-`."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from linkprobe.commands.shared.protected import Protected
from linkprobe.paths import filled, local
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.write import draft_of, replacing

STANDARD_OUTPUT = "-"


class Outputs:
    """The destinations that a command was given, by flag. They are checked before any work is done.

    `inputs`, `searched` and `new_capture` are what they may not replace: see `Protected`.
    """

    def __init__(
        self,
        destinations: Mapping[str, str | None],
        inputs: Iterable[str | None] = (),
        *,
        searched: Iterable[str] = (),
        new_capture: Path | None = None,
    ) -> None:
        protected = Protected(inputs, searched, new_capture)
        self._destinations: dict[str, str] = {}
        self._folders_to_make: set[Path] = set()
        flags_by_place: dict[str, str] = {}
        for flag, given in destinations.items():
            if given is None:
                continue
            if not given or given.startswith("--"):
                raise LinkprobeError(
                    f"{flag} needs a file name, or - for standard output, and got {given!r}."
                )
            path = filled(local(given))
            path = self._destinations[flag] = STANDARD_OUTPUT if _is_standard_output(path) else path
            place = path if path == STANDARD_OUTPUT else os.path.realpath(path)
            other = flags_by_place.setdefault(place, flag)
            if other != flag:
                raise LinkprobeError(f"{other} and {flag} both write to {given}. Give each its own file.")
            if path == STANDARD_OUTPUT:
                continue
            try:
                if what := protected.describe(path):
                    raise LinkprobeError(f"{flag} would write over {path}, {what}. Give it another file.")
                folder = Path(place).parent
                if protected.makes(folder) and not folder.exists():
                    self._folders_to_make.add(folder)
                else:
                    _check_writable(flag, path)
            except OSError as error:
                raise _unwritable(flag, path, error) from None
        # Files come first, since a pipe waits for its reader.
        self._unwritten = sorted(self._destinations, key=lambda flag: is_stream(self._destinations[flag]))

    @property
    def takes_standard_output(self) -> bool:
        """If so, the command prints nothing else there."""
        return STANDARD_OUTPUT in self._destinations.values()

    @property
    def unwritten(self) -> tuple[str, ...]:
        return tuple(self._unwritten)

    def write(self, renderers: Mapping[str, Callable[[], str | bytes]]) -> None:
        """Render and write those not yet written. One that cannot be written does not cost the others."""
        failures = []
        for flag in self.unwritten:
            if flag in renderers:
                try:
                    self._write(flag, renderers[flag]())
                except LinkprobeError as failure:
                    failures.append(str(failure))
        if failures:
            raise LinkprobeError(" ".join(failures))

    def remove_stale(self) -> None:
        """Remove an earlier run's files, where this run has not replaced them."""
        for flag in self._unwritten:
            with suppress(OSError):
                if not is_stream(self._destinations[flag]):
                    Path(os.path.realpath(self._destinations[flag])).unlink()

    def _write(self, flag: str, content: str | bytes) -> None:
        path = self._destinations[flag]
        data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        try:
            if is_stream(path):
                # What has gone into a stream cannot be taken back, so it gets no second try.
                self._unwritten.remove(flag)
                _send(path, data)
            else:
                file = Path(os.path.realpath(path))
                if file.parent in self._folders_to_make:
                    file.parent.mkdir(parents=True, exist_ok=True)
                with replacing(file) as stream:
                    stream.write(data)
                self._unwritten.remove(flag)
        except OSError as error:
            raise _unwritable(flag, path, error) from None


def is_stream(path: str) -> bool:
    """A device, a pipe or an open descriptor, which must be written to and never replaced."""
    if _is_standard_output(path) or _descriptor(path) is not None:
        return True
    return os.path.exists(path) and not os.path.isfile(path)  # noqa: PTH110, PTH113 (these never raise)


def _is_standard_output(path: str) -> bool:
    """By any of its names, and wherever it was redirected."""
    return path == STANDARD_OUTPUT or (
        path != os.devnull and os.path.realpath(path) == os.path.realpath("/dev/stdout")
    )


def _descriptor(path: str) -> int | None:
    match = re.fullmatch(r"/dev/stderr|/(?:dev|proc/self)/fd/([0-9]{1,9})", path)
    return int(match[1] or 2) if match else None


def _check_writable(flag: str, path: str) -> None:
    if Path(path).is_dir():
        raise LinkprobeError(f"{flag} needs a file name, and {path} is a folder. Name a file in it.")
    if is_stream(path):
        Path(path).stat()
    else:
        draft = draft_of(Path(os.path.realpath(path)))
        draft.touch()
        draft.unlink()


def _send(path: str, data: bytes) -> None:
    if path == STANDARD_OUTPUT:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    elif (descriptor := _descriptor(path)) is not None:
        # Opening it by name would empty the file behind it.
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(data)
    else:
        Path(path).write_bytes(data)


def _unwritable(flag: str, path: str, error: OSError) -> LinkprobeError:
    return LinkprobeError(
        f"Cannot write {path}: {error.strerror}. Give {flag} a file in a writable folder with free space."
    )
