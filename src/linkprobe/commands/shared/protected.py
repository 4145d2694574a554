"""The files that no output may replace."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from linkprobe.paths import local
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.layout import is_reserved, is_table


class Protected:
    """Every capture's tables, with those of `new_capture`, which is about to be written, and the `inputs`.

    An earlier report may lie in a folder of inputs, or among the `searched` paths. There, only another
    tool's output or an archive is an input.
    """

    def __init__(
        self, inputs: Iterable[str | None], searched: Iterable[str], new_capture: Path | None
    ) -> None:
        self._inputs = {_real("/dev/stdin" if path == "-" else local(path)) for path in inputs if path}
        self._searched = self._inputs | {_real(local(path)) for path in searched}
        self._new_capture = new_capture and _real(new_capture)

    def makes(self, folder: Path) -> bool:
        """Whether it is the new capture's folder, or one above that."""
        return self._new_capture is not None and self._new_capture.is_relative_to(folder)

    def describe(self, path: str) -> str | None:
        """What the path is, if it is protected."""
        file = _real(path)
        if is_table(file) or is_table(Path(path)):
            return "a part of a capture"
        if self._new_capture and (self.makes(file) or is_reserved(file, self._new_capture)):
            return "which -o needs for the capture"
        if file.is_file() and (file in self._inputs or (self._is_searched(file) and _is_tool_output(file))):
            return "an input"
        return None

    def _is_searched(self, file: Path) -> bool:
        """Whether it lies within those paths, or a link in one of them leads to it."""
        return any(file.is_relative_to(root) or file in map(_real, root.glob("*")) for root in self._searched)


def _real(path: str | Path) -> Path:
    """Unlike `Path.resolve`, it bears a loop of links."""
    return Path(os.path.realpath(path))


def _is_tool_output(file: Path) -> bool:
    from linkprobe.capture.importers.files import read_paths
    from linkprobe.schemas.archive import is_archive
    from linkprobe.schemas.input_files import WrongFile

    if is_archive(file):
        return True
    try:
        read_paths([str(file)])
    except LinkprobeError as error:
        return not isinstance(error, WrongFile)
    return True
