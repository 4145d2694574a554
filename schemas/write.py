"""Writes a capture so that, whenever the writer dies, the finished rounds can be read."""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.layout import ROUND_TABLES, ROUNDS_FOLDER, round_file, round_files, table_file

if TYPE_CHECKING:
    import pyarrow as pa

    from linkprobe.schemas.capture import Capture

# `run` goes last, since it vouches for the others.
_MACHINE_TABLES = ("devices", "links", "attributes", "state", "events", "ports", "collectives", "run")

# The rounds that are in memory at once while they are merged.
_MERGED_AT_ONCE = 16


class CaptureFolder:
    """Claims a new or empty folder. Making `rounds/` is the claim, so two captures cannot both win it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rounds = 0
        taken = LinkprobeError(f"{path} is not empty, and a capture never overwrites. Give -o a new folder.")
        with self._reporting():
            self._made = not path.exists()
            if not self._made and not path.is_dir():
                raise LinkprobeError(f"{path} is a file, and a capture is a folder. Give -o a new folder.")
            path.mkdir(parents=True, exist_ok=True)
            try:
                (path / ROUNDS_FOLDER).mkdir()
            except FileExistsError:
                raise taken from None
            if any(entry.name != ROUNDS_FOLDER for entry in path.iterdir()):
                (path / ROUNDS_FOLDER).rmdir()
                raise taken

    def describe(self, capture: Capture) -> None:
        """Write every table but the timings and their checks."""
        for name in _MACHINE_TABLES:
            self._write(table_file(self.path, name), capture.table(name))

    def add_round(self, tables: Mapping[str, pa.Table]) -> None:
        for name in filter(tables.__contains__, ROUND_TABLES):
            self._write(round_file(self.path, name, self._rounds), tables[name])
        self._rounds += 1

    def finish(self, capture: Capture, *, from_rounds: bool = False) -> None:
        """With `from_rounds`, the timings and their checks are those on disk, and not the capture's."""
        for name in ROUND_TABLES:
            file, table = table_file(self.path, name), capture.table(name)
            if from_rounds:
                self._write(file, table.slice(0, 0), _in_batches(round_files(self.path, name)))
            else:
                self._write(file, table)
        self.describe(capture)
        shutil.rmtree(self.path / ROUNDS_FOLDER, ignore_errors=True)

    def release(self) -> None:
        """Give the folder up, if nothing was written to it."""
        if not any(self.path.glob("*.parquet")):
            with suppress(OSError):
                (self.path / ROUNDS_FOLDER).rmdir()
                if self._made:
                    self.path.rmdir()

    def _write(self, file: Path, table: pa.Table, more: Iterable[pa.Table] = ()) -> None:
        with self._reporting(), replacing(file) as stream:
            _write_parquet(stream, table, more)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kept = (
                f" The {self._rounds} finished rounds are there and can be analysed." if self._rounds else ""
            )
            raise LinkprobeError(
                f"Cannot write the capture to {self.path}: {error.strerror or error}.{kept} "
                "Give -o a writable folder with free space."
            ) from None


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """What is written appears under that name whole, or not at all."""
    draft = draft_of(file)
    try:
        with draft.open("wb") as stream:
            yield stream
            # A sick node may lose power next: a name must not reach the disk before its data.
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def draft_of(file: Path) -> Path:
    return file.with_name(f".linkprobe-{os.getpid()}.tmp")


def _write_parquet(stream: BinaryIO, table: pa.Table, more: Iterable[pa.Table] = ()) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(stream, table.schema, compression="zstd") as writer:
        for part in chain([table], more):
            writer.write_table(part)


def _in_batches(files: list[Path]) -> Iterator[pa.Table]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    for start in range(0, len(files), _MERGED_AT_ONCE):
        batch = (pa.BufferReader(file.read_bytes()) for file in files[start : start + _MERGED_AT_ONCE])
        yield pa.concat_tables(pq.ParquetFile(stream).read(use_threads=False) for stream in batch)


def write_capture(capture: Capture, path: Path) -> None:
    CaptureFolder(path).finish(capture)


def files_of(capture: Capture) -> dict[str, bytes]:
    """What its folder would hold, by name."""
    files = {}
    for name in (*ROUND_TABLES, *_MACHINE_TABLES):
        _write_parquet(stream := io.BytesIO(), capture.table(name))
        files[table_file(Path(), name).name] = stream.getvalue()
    return files
