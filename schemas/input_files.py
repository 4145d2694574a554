"""Turns a user's file into text, however it was saved, and a TOML file into typed records."""

from __future__ import annotations

import gzip
import io
import logging
import re
import sys
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, BinaryIO, TypeVar, get_args, get_origin

import msgspec
from msgspec import inspect

from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.text import did_you_mean, printable
from linkprobe.schemas.units import MIB, format_size

Record = TypeVar("Record")

STANDARD_INPUT = "-"

# Hundreds of times the largest policy or machine description, so anything longer is some other file.
_MAX_TOML_BYTES = MIB

# For a file with no byte-order mark, the first that fits. Libraries that guess misread short UTF-8 files.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
# The last fits any bytes, but the decoder warns of an empty file as if none had.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)

GZIP_MARK, ZIP_MARK = b"\x1f\x8b", b"PK\x03\x04"
_TAR_MARKS, _TAR_MARK_OFFSET = (b"ustar\0", b"ustar  \0"), 257
_ARCHIVE_MARKS = (GZIP_MARK, ZIP_MARK, b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_PACKED = "If it is a packed capture, give it as a file."
# A tenth of random bytes are such codes; a terminal's log has a stray one at most.
_CONTROL_CODE = re.compile("\0\0|[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_BINARY_SHARE = 0.03
_SAMPLED_CHARACTERS = 8192

# A single character beyond U+FFFF makes Python store a text in four bytes each, so a large one loses them.
_LARGE_BYTES = 16 * MIB
_EMOJI = re.compile(rb"\xf0[\x90-\xbf][\x80-\xbf]{2}")

# Joiners and direction marks are part of the spelling of some words and emoji.
_JOINERS = "\u200c\u200d\u200e\u200f"
_INVISIBLE = f"\0\x1a\u200b\u2060\ufeff{_JOINERS}"
_PLAIN = dict.fromkeys(_INVISIBLE, "") | {"\r\r\n": "\n", "\r\n": "\n", "\r": "\n", "\xa0": " "}
_FENCE = re.compile("^```.*", re.MULTILINE)

_TYPE_NAMES = {
    inspect.IntType: "a whole number",
    inspect.FloatType: "a number",
    inspect.BoolType: "true or false, without quotes",
    inspect.StrType: "text in quotes",
    inspect.VarTupleType: "a list in square brackets",
}


class WrongFile(LinkprobeError):
    """The file can be read, but is not of the kind that was asked for."""


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a TOML file. The `title` of a field's `msgspec.Meta` tells the user what to give."""


Text = Annotated[str, msgspec.Meta(pattern=r"\S")]


def shown_path(path: str | Path) -> str:
    return "standard input" if path == STANDARD_INPUT else printable(str(path))


def read_text(path: str | Path, max_bytes: int, remedy: str, keep: str = "") -> str:
    """The text, with plain line ends and spaces, and no invisible characters but those in `keep`.

    `remedy` ends the message of a WrongFile.
    """
    from bs4 import UnicodeDammit  # slow to import, and a capture folder holds no text file

    name = shown_path(path)
    data = read_bytes(path, max_bytes)
    verb = "is"
    if data and data.startswith(GZIP_MARK):
        data, verb = _unpacked(name, data, max_bytes), "unpacks to"
    if data is None:
        raise WrongFile(f"{name} {verb} over {format_size(max_bytes)}, the limit for such a file. {remedy}")
    if data.startswith(b"PAR1"):
        raise WrongFile(f"{name} {verb} a Parquet file, not text. {remedy}")
    if is_tar(data):
        raise WrongFile(f"{name} {verb} a tar archive. Extract it, and give the files inside. {_PACKED}")
    if data.startswith(_ARCHIVE_MARKS):
        raise WrongFile(
            f"{name} {verb} a compressed binary file. Unpack it, and give the text inside. {_PACKED}"
        )
    if len(data) > _LARGE_BYTES and b"\0" not in data:  # a NUL is the mark of UTF-16
        data = _EMOJI.sub("\ufffd".encode(), data.replace(b"\r\n", b"\n"))
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    del data  # the replacements below need the room
    head = text[:_SAMPLED_CHARACTERS]
    if len(_CONTROL_CODE.findall(head)) > max(1, _BINARY_SHARE * len(head)):
        raise WrongFile(f"{name} {verb} a binary file. {remedy}")
    for odd, plain in _PLAIN.items():
        if odd not in keep and odd[0] in text:  # far faster than a replacement that finds nothing
            text = text.replace(odd, plain)
    return text


def is_tar(data: bytes) -> bool:
    return data.startswith(_TAR_MARKS, _TAR_MARK_OFFSET)


def read_bytes(path: str | Path, max_bytes: int) -> bytes | None:
    """None if there are more than `max_bytes`."""
    try:
        if path == STANDARD_INPUT:
            data = _drained(sys.stdin.buffer, max_bytes) if sys.stdin else b""
        elif Path(path).stat().st_size > max_bytes:
            return None
        else:
            with Path(path).open("rb") as stream:  # a pipe gives no size
                data = _drained(stream, max_bytes)
    except OSError as error:
        raise LinkprobeError(
            f"Cannot read {shown_path(path)}: {error.strerror or error}. Check the path and its permissions."
        ) from None
    return data if len(data) <= max_bytes else None


def _drained(stream: BinaryIO, max_bytes: int) -> bytes:
    """Up to a little past the limit. In pieces, since one read would reserve all that it might get."""
    sink = io.BytesIO()
    while sink.tell() <= max_bytes and sink.write(stream.read(MIB)):
        pass
    return sink.getvalue()


def _unpacked(name: str, data: bytes, max_bytes: int) -> bytes | None:
    """None if it unpacks to more than `max_bytes`. Seeking finds that out, and keeps nothing in memory."""
    try:
        with gzip.open(io.BytesIO(data)) as stream:
            if stream.seek(max_bytes + 1) > max_bytes:
                return None
            stream.seek(0)
            return stream.read()
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        # Not a WrongFile, which would be skipped: what is lost may be the fault.
        problem = "cut short" if isinstance(error, EOFError) else "damaged"
        raise LinkprobeError(
            f"{name} is a gzip file that is {problem}. Copy it again, or give what `zcat` can recover of it."
        ) from None


def without_fences(text: str) -> str:
    """A paste from a web page or a chat brings Markdown's fence round the code."""
    return _FENCE.sub("", text)


def read_toml(path: Path, kind: type[Record]) -> Record:
    """The file as a `kind`. An error names the file, the key and what to give."""
    return msgspec.convert(checked_toml(path, toml_text(path), kind), kind)


def toml_text(path: Path) -> str:
    return without_fences(read_text(path, _MAX_TOML_BYTES, "Give a TOML file.", keep=_JOINERS))


def checked_toml(path: str | Path, text: str, kind: type) -> dict[str, Any]:
    """Only the keys that the text has, once it is known to make a `kind`."""
    try:
        document: dict[str, Any] = msgspec.toml.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise LinkprobeError(f"{shown_path(path)} is not valid TOML: {error}. Correct that line.") from None
    if mistake := _mistake(kind, document, ""):
        raise LinkprobeError(printable(f"{path}: {mistake}"))
    return document


def _mistake(kind: Any, value: Any, key: str) -> str | None:
    """Words the innermost part that msgspec refuses. Its own message lacks the value, and a dict's key."""
    with suppress(msgspec.ValidationError):
        msgspec.convert(value, kind)
        return None
    if type(None) in get_args(kind):  # TOML has no null
        kind = get_args(kind)[0]
    if isinstance(value, list) and get_origin(kind) is tuple:
        items = (_mistake(get_args(kind)[0], item, f"{key}[{index}]") for index, item in enumerate(value))
        return next(filter(None, items))
    if isinstance(value, dict) and (known := _keys(kind, value)):
        prefix = f"{key}." if key else ""
        for name in known:
            if name in value and (mistake := _mistake(known[name], value[name], prefix + name)):
                return mistake
        for name in value:
            if name not in known:
                hint = did_you_mean(name, known)
                return f"unknown key {prefix}{name}.{hint} The keys there are {', '.join(known)}."
        absent = next(f for f in msgspec.structs.fields(kind) if f.required and f.name not in value)
        return f"{prefix}{absent.name} is missing. Give {_wanted(absent.type)}."
    shown = str(value).lower() if isinstance(value, bool) else f"{value!r:.60}"
    return f"{key} is {'empty' if value == '' else shown}. Give {_wanted(kind)}."


def _keys(kind: Any, given: Iterable[str]) -> dict[str, Any]:
    """The keys that a table may have, with their types. A mapping's keys are an enumeration, or free."""
    if get_origin(kind) is Mapping:
        words, entry = get_args(kind)
        return dict.fromkeys(given if words is str else (word.value for word in words), entry)
    is_table = isinstance(inspect.type_info(kind), inspect.StructType)
    return {field.name: field.type for field in msgspec.structs.fields(kind)} if is_table else {}


def _wanted(kind: Any) -> str:
    info = inspect.type_info(kind)
    if isinstance(info, inspect.Metadata):
        return str((info.extra_json_schema or {})["title"])
    if isinstance(info, inspect.EnumType):
        return f"one of {', '.join(word.value for word in info.cls)}"
    name = _TYPE_NAMES.get(type(info), "a table: its name in square brackets, and its keys below")
    if isinstance(info, inspect.IntType | inspect.FloatType):
        return name + (f" from {info.ge:.10g} to {info.le:.10g}" if info.le else "") + ", without quotes"
    return name
