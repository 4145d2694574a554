"""Helps to word messages, and makes text from outside safe to show."""

import os
import re
from collections.abc import Iterable
from difflib import get_close_matches

# Control codes, which drive terminals and break XML; line separators; direction overrides; lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """The text on one line, with each control character spelt out as an escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def did_you_mean(word: str, choices: Iterable[str], likeness: float = 0.5) -> str:
    """A sentence, with a leading space, that offers the choice most like a mistyped word; or nothing."""
    matches = get_close_matches(word.lower(), list(choices), n=1, cutoff=likeness)
    return f" Did you mean {matches[0]}?" if matches else ""


def as_text(path: str | os.PathLike[str]) -> str:
    """With an escape for each byte that is not UTF-8, which JSON and Parquet cannot hold."""
    return os.fspath(path).encode(errors="backslashreplace").decode()
