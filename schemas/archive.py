"""A capture as one file, zip or tar. It is read in memory, and nothing is ever unpacked to disk."""

from __future__ import annotations

import gzip
import io
import os
import re
import shutil
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.input_files import (
    GZIP_MARK,
    STANDARD_INPUT,
    ZIP_MARK,
    is_tar,
    read_bytes,
    shown_path,
)
from linkprobe.schemas.layout import MAIN_TABLES, is_reserved
from linkprobe.schemas.text import printable
from linkprobe.schemas.units import MIB, format_size

SUFFIXES = (".zip", ".tar.gz", ".tgz", ".tar")

# Unpacked. A day's soak of eight GPUs takes under 10 MB.
MAX_BYTES = 512 * MIB
# An unfinished soak has three files for each minute.
MAX_FILES = 50_000

_HEAD_BYTES = 4096
_LARGEST_LIST_BYTES = 16 * MIB
_OUTSIDE = re.compile(r"^([/\\]|[A-Za-z]:)|(^|[/\\])\.\.([/\\]|$)")
_TOO_LARGE, _TOO_MANY = f"unpacks to over {format_size(MAX_BYTES)}", f"holds over {MAX_FILES:,} files"
_AS_FOLDER = "Give the capture's folder instead."


class _NoCapture(LinkprobeError):
    """The archive holds something else, as far as it can be read within the limits."""


class _PastLimit(Exception):
    """Its text follows the archive's name."""


class _Member(NamedTuple):
    name: str
    # Where it ends, once all before it is unpacked too.
    end: int
    # None for a folder, a symbolic link or a device.
    open: Callable[[], IO[bytes] | None] | None

    @property
    def path(self) -> Path:
        return Path(self.name.replace("\\", "/"))


class _Sips:
    """A file that refuses a large read. Both libraries read a list of files at once, however long it is."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def read(self, size: int = -1) -> bytes:
        if size > _LARGEST_LIST_BYTES:
            raise _PastLimit(_TOO_MANY)
        return bytes(self._stream.read(size))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def is_archive(path: str | Path) -> bool:
    """By its first bytes. A damaged one may lack them, so a file's name counts too."""
    head = b""
    with suppress(OSError, zlib.error):
        if path == STANDARD_INPUT:
            peek = getattr(sys.stdin and sys.stdin.buffer, "peek", None)
            head = peek(_HEAD_BYTES) if peek else b""
        elif Path(path).is_file():
            if os.fspath(path).lower().endswith(SUFFIXES):
                return True
            with Path(path).open("rb") as stream:
                head = stream.read(_HEAD_BYTES)
        if head.startswith(GZIP_MARK):
            head = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, _HEAD_BYTES)
            return is_tar(head)
    return head.startswith(ZIP_MARK) or is_tar(head)


def holds_no_capture(path: Path) -> bool:
    """Of one that is damaged, that is not known."""
    try:
        read_archive(path)
    except LinkprobeError as error:
        return isinstance(error, _NoCapture)
    return False


def read_archive(path: str | Path) -> dict[Path, bytes]:
    """The files of the one capture in it, by their paths within that capture."""
    name = shown_path(path)
    members: list[_Member] = []
    try:
        with _opened(path) as stream:
            # Every limit is held to before any file is kept.
            for member in _members(stream):
                members.append(member)
                if member.end > MAX_BYTES or len(members) > MAX_FILES:
                    raise _PastLimit(_TOO_LARGE if member.end > MAX_BYTES else _TOO_MANY)
            return _capture_among(name, members)
    except _PastLimit as limit:
        unrelated = members and not any(member.path.suffix == ".parquet" for member in members)
        raise (_NoCapture if unrelated else LinkprobeError)(
            f"{name} {limit}, the limit. {_AS_FOLDER}"
        ) from None
    except PermissionError:
        raise LinkprobeError(f"{name} cannot be read: permission denied. Ask for read access.") from None
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        EOFError,
        OSError,
        ValueError,
        KeyError,
    ) as error:
        raise LinkprobeError(
            f"{name} is cut short or damaged ({printable(str(error))}). Copy it again."
        ) from None
    except (RuntimeError, MemoryError) as error:  # a password, or a compression that is not read
        cause = printable(str(error)) or "there is too little memory"
        raise LinkprobeError(f"{name} cannot be unpacked ({cause}). {_AS_FOLDER}") from None


def _opened(path: str | Path) -> IO[bytes]:
    if path != STANDARD_INPUT:
        return Path(path).open("rb")
    if (data := read_bytes(path, MAX_BYTES)) is None:
        raise _PastLimit(_TOO_LARGE)
    return io.BytesIO(data)


def _members(stream: IO[bytes]) -> Iterator[_Member]:
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    if head.startswith(GZIP_MARK):
        return _tar_members(_Sips(gzip.GzipFile(fileobj=stream)))
    return _tar_members(_Sips(stream)) if is_tar(head) else _zip_members(_Sips(stream))


def _zip_members(stream: Any) -> Iterator[_Member]:
    archive, end = zipfile.ZipFile(stream), 0

    def opened(entry: zipfile.ZipInfo) -> IO[bytes]:
        # Only for these does Python stop at the size that the entry declares.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise NotImplementedError("its compression is not zip's usual one")
        return archive.open(entry)

    for entry in archive.infolist():
        end += entry.file_size
        yield _Member(entry.filename, end, None if entry.is_dir() else partial(opened, entry))


def _tar_members(stream: Any) -> Iterator[_Member]:
    archive, end = tarfile.TarFile(fileobj=stream), 0
    for entry in archive:
        end = max(end + entry.size, archive.offset)
        is_file = entry.isfile() or entry.islnk()
        yield _Member(entry.name, end, partial(archive.extractfile, entry) if is_file else None)
    # Reading on to the end also has gzip check its sum.
    stream.seek(archive.offset)
    if len(stream.read(MIB)) < 2 * tarfile.BLOCKSIZE:
        raise EOFError("its end is missing")


def _capture_among(name: str, members: list[_Member]) -> dict[Path, bytes]:
    folders = {one.path.parent for one in members if one.path.name in MAIN_TABLES}
    if not folders:
        raise _NoCapture(
            f"{name} is an archive with no capture in it. Extract it, and give the files inside."
        )
    if stray := next((member.name for member in members if _OUTSIDE.search(member.name)), None):
        raise LinkprobeError(f"{name} holds {stray!r:.200}, a path that leads outside it. Pack it again.")
    if len(folders) > 1:
        raise LinkprobeError(f"{name} holds {len(folders)} captures. Extract it, or pack each by itself.")
    folder, files, size = folders.pop(), {}, 0
    for member in members:
        if member.open and is_reserved(member.path, folder) and (source := member.open()):
            shutil.copyfileobj(source, sink := io.BytesIO())
            files[member.path.relative_to(folder)] = sink.getvalue()
            if (size := size + sink.tell()) > MAX_BYTES:  # by way of hard links
                raise _PastLimit(_TOO_LARGE)
    return files


def packed(files: Mapping[str, bytes], name: str) -> bytes:
    """A zip, or a tar where the name asks for one. The tables are compressed already."""
    sink = io.BytesIO()
    if name.lower().endswith(SUFFIXES[1:]):
        with tarfile.open(fileobj=sink, mode="w" if name.lower().endswith(".tar") else "w:gz") as tar:
            for file, data in files.items():
                entry = tarfile.TarInfo(file)
                entry.size = len(data)
                tar.addfile(entry, io.BytesIO(data))
    else:
        with zipfile.ZipFile(sink, "w") as archive:
            for file, data in files.items():
                archive.writestr(file, data)
    if sum(map(len, files.values())) > MAX_BYTES - MIB:
        raise LinkprobeError(
            f"The capture is over {format_size(MAX_BYTES)}, the limit for one file. Keep its folder."
        )
    return sink.getvalue()
