"""Paths as the user gives them, and as reports name them."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timezone

from linkprobe.schemas.errors import LinkprobeError

# A scheme of one letter would be a Windows drive.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")

_moment: ContextVar[datetime] = ContextVar("moment")


@contextmanager
def at_one_moment() -> Iterator[None]:
    """Within it, every path gets the same {time}."""
    token = _moment.set(datetime.now(timezone.utc))
    try:
        yield
    finally:
        _moment.reset(token)


def filled(template: str) -> str:
    """With this machine's name for {host}, and the time in UTC for {time}."""
    time = _moment.get(datetime.now(timezone.utc)).strftime("%Y%m%dT%H%M%SZ")
    return template.replace("{time}", time).replace("{host}", socket.gethostname().split(".")[0])


def local(path: str | os.PathLike[str]) -> str:
    """Refuses a URL. Call it before making a `Path`, which drops one of the two slashes."""
    text = os.fspath(path)
    if _URL.match(text):
        raise LinkprobeError(
            f"{text} is a URL, and linkprobe reads and writes only local paths. Give a local path, and copy "
            "the files with another tool."
        )
    return text
