"""The kernels' source as one text, and the launch shapes that it is compiled for."""

from __future__ import annotations

from pathlib import Path

THREADS = 256
CHUNK_BYTES = 16
COUNTERS = 64

# The 16-byte accesses that each thread makes: the fastest of 1, 2, 4 and 8 on an H100.
ACCESSES = {"fill": 1, "compare": 4, "copy": 1, "repeat_copy": 1}

KERNELS = (*ACCESSES, "chase", "gate", "heat")

_FOLDER = Path(__file__).parent / "kernels"


def kernel_source() -> str:
    shapes = [f"#define {name.upper()}_ACCESSES {count}" for name, count in ACCESSES.items()]
    files = ["common.h", *(f"{name}.cu" for name in KERNELS)]
    texts = [(_FOLDER / file).read_text(encoding="utf-8") for file in files]
    return "\n".join([f"#define THREADS {THREADS}", f"#define COUNTERS {COUNTERS}", *shapes, *texts])


def blocks_for(kernel: str, size: int) -> int:
    return -(-size // (THREADS * ACCESSES[kernel] * CHUNK_BYTES))
