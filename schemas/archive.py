"""A capture as one file, zip or tar. It is read in memory, and nothing is ever unpacked to disk."""

from __future__ import annotations

import io
import os
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.input_files import (
    GZIP_MARK,
    STANDARD_INPUT,
    ZIP_MARK,
    is_tar,
    read_bytes,
    shown_path,
    unpacked,
)
from linkprobe.schemas.layout import is_reserved, table_file
from linkprobe.schemas.text import printable
from linkprobe.schemas.units import MIB, format_size

SUFFIXES = (".zip", ".tar.gz", ".tgz", ".tar")

# Packed or not. A day's soak of eight GPUs takes a twentieth of that.
MAX_BYTES = 512 * MIB
# An unfinished soak has three files for each minute.
MAX_FILES = 50_000

_HEAD_BYTES = 4096
_ZIP_ENTRY_MARK = b"PK\x01\x02"
_OUTSIDE = re.compile(r"^([/\\]|[A-Za-z]:)|(^|[/\\])\.\.([/\\]|$)")
_AGAIN = "Copy it again."
_AS_FOLDER = "Give the capture's folder instead."


class _NoCapture(LinkprobeError):
    """The archive is whole, and holds something else."""


class _Member(NamedTuple):
    name: str
    size: int
    # None for a folder, a link or a device.
    read: Callable[[], bytes] | None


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
    try:
        members = _listed(name, read_bytes(path, MAX_BYTES))
        files = {Path(PurePosixPath(one.name.replace("\\", "/"))): one.read for one in members if one.read}
        folders = [file.parent for file in files if file == table_file(file.parent, "run")]
        if not folders:
            raise _NoCapture(
                f"{name} is an archive with no capture in it. Extract it, and give the files inside."
            )
        if len(folders) > 1:
            raise LinkprobeError(f"{name} holds {len(folders)} captures. Extract it, or pack each by itself.")
        return {
            file.relative_to(folders[0]): read()
            for file, read in files.items()
            if is_reserved(file, folders[0])
        }
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError, ValueError) as error:
        raise LinkprobeError(f"{name} is cut short or damaged ({printable(str(error))}). {_AGAIN}") from None
    except RuntimeError as error:  # a password, or a compression that Python lacks
        raise LinkprobeError(f"{name} cannot be unpacked ({printable(str(error))}). {_AS_FOLDER}") from None


def _listed(name: str, data: bytes | None) -> list[_Member]:
    """Every limit is held to before any file is unpacked."""
    too_large = LinkprobeError(f"{name} unpacks to over {format_size(MAX_BYTES)}, the limit. {_AS_FOLDER}")
    too_many = LinkprobeError(f"{name} holds over {MAX_FILES:,} files, the limit. {_AS_FOLDER}")
    if data and data.startswith(GZIP_MARK):
        data = unpacked(name, data, MAX_BYTES, _AGAIN)
    if data is None:
        raise too_large
    if not is_tar(data) and data.count(_ZIP_ENTRY_MARK) > MAX_FILES:  # a zip's whole list is loaded at once
        raise too_many
    members = list(islice(_tar_members(data) if is_tar(data) else _zip_members(data), MAX_FILES + 1))
    if len(members) > MAX_FILES:
        raise too_many
    if sum(member.size for member in members) > MAX_BYTES:
        raise too_large
    if stray := next((member.name for member in members if _OUTSIDE.search(member.name)), None):
        raise LinkprobeError(f"{name} holds {stray!r:.200}, a path that leads outside it. Pack it again.")
    return members


def _zip_members(data: bytes) -> Iterator[_Member]:
    archive = zipfile.ZipFile(io.BytesIO(data))

    def read(entry: zipfile.ZipInfo) -> bytes:
        # Only for these does Python stop at the size that the entry declares.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise NotImplementedError("its compression is not zip's usual one")
        with archive.open(entry) as stream:
            return stream.read(entry.file_size + 1)

    for entry in archive.infolist():
        yield _Member(entry.filename, entry.file_size, None if entry.is_dir() else partial(read, entry))


def _tar_members(data: bytes) -> Iterator[_Member]:
    archive = tarfile.TarFile(fileobj=io.BytesIO(data))

    def read(entry: tarfile.TarInfo) -> bytes:
        return (archive.extractfile(entry) or io.BytesIO()).read()

    for entry in archive:
        yield _Member(entry.name, entry.size, partial(read, entry) if entry.isfile() else None)
        if entry.issym() or entry.islnk():
            yield _Member(entry.linkname, 0, None)
    if not data.endswith(bytes(2 * tarfile.BLOCKSIZE)):
        raise EOFError("its end is missing")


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
