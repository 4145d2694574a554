"""Where a capture's files lie.

Parquet writes its footer last, so a file that is still growing cannot be read. While a capture runs,
each finished round therefore goes to `rounds/` as whole files, and they are merged at the end.
"""

from pathlib import Path

ROUNDS_FOLDER = "rounds"

# Any of these shows that a folder is a capture.
MAIN_TABLES = ("run.parquet", "devices.parquet", "samples.parquet")

# Checks go to disk first, so that no timing is ever there without its verification.
ROUND_TABLES = ("checks", "readings", "soak", "samples")


def table_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.parquet"


def round_file(folder: Path, name: str, number: int) -> Path:
    return folder / ROUNDS_FOLDER / f"{name}-{number:05}.parquet"


def round_pattern(name: str) -> str:
    return f"{ROUNDS_FOLDER}/{name}-*.parquet"


def round_files(folder: Path, name: str) -> list[Path]:
    return sorted(folder.glob(round_pattern(name)))


def is_capture(path: Path) -> bool:
    """Whether the folder holds a capture, or what is left of one."""
    return any((path / name).is_file() for name in MAIN_TABLES)


def is_reserved(file: Path, folder: Path) -> bool:
    """Whether a capture in that folder has, or may come to have, a use for the path."""
    # Imported here, since declaring the tables would slow `--help`.
    from linkprobe.schemas.tables import TABLES

    return file.is_relative_to(folder / ROUNDS_FOLDER) or any(
        file == table_file(folder, name) for name in TABLES
    )


def is_table(file: Path) -> bool:
    """Whether the path is part of a capture, finished or not."""
    return any(is_capture(folder) and is_reserved(file, folder) for folder in file.parents[:2])
