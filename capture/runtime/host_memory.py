"""Fills, checks and times host memory with the CPU. NumPy and ctypes release the GIL for its threads."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from linkprobe.capture.runtime import numa
from linkprobe.capture.runtime.interface import Buffer, Comparison
from linkprobe.capture.runtime.pattern import WORD_BYTES, WORD_MASK, Pattern

Words = NDArray[np.uint64]
Result = TypeVar("Result")

# Beyond this, handing the GIL round costs more than another thread brings.
MAX_THREADS = 16

# Small enough for the expected words to stay in cache, large enough that threads seldom queue for the GIL.
_BLOCK_WORDS = 2**18

# A GPU reads lines that a core still holds more slowly: 1 MiB copies to an H100 lost 5 to 12%. So after
# filling, each thread reads this much else, several times any core's own cache.
_EVICTOR_WORDS = 2**20


_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.CDLL(None))
)


def _bytes_of(buffer: Buffer) -> NDArray[np.uint8]:
    return np.frombuffer(memoryview((ctypes.c_char * buffer.size).from_address(buffer.address)), np.uint8)


def _words_of(buffer: Buffer) -> Words:
    return _bytes_of(buffer)[: buffer.size // WORD_BYTES * WORD_BYTES].view(np.uint64)


def _tail(buffer: Buffer, pattern: Pattern) -> tuple[int, NDArray[np.uint8]]:
    """Where the bytes after the last whole word start, and what they should be."""
    words, left = divmod(buffer.size, WORD_BYTES)
    expected = pattern.word(words).to_bytes(WORD_BYTES, "little")
    return words * WORD_BYTES, np.frombuffer(expected, np.uint8)[:left]


@cache
def _ramp(step: int) -> Words:
    """Adding a block's first word to this gives the whole block. There are three steps in all."""
    return np.arange(_BLOCK_WORDS, dtype=np.uint64) * np.uint64(step)


def _compared(found: NDArray[np.uint8], expected: NDArray[np.uint8], offset: int) -> Comparison:
    wrong = found != expected
    count = int(np.count_nonzero(wrong))
    return Comparison(len(found), count, offset + int(wrong.argmax()) if count else None)


class NodeThreads:
    """Threads on the CPUs of one NUMA node, so that its memory is not reached across sockets."""

    def __init__(self, node: int, threads: int) -> None:
        self._threads = threads
        self._evictor = np.ones(_EVICTOR_WORDS, np.uint64)
        # A block for each thread, kept since fresh pages would cost as much as the comparison.
        self._scratch = np.empty((threads, _BLOCK_WORDS), np.uint64)
        self._pool = ThreadPoolExecutor(threads, initializer=numa.run_on, initargs=(numa.cpus_of(node),))

    def close(self) -> None:
        self._pool.shutdown()

    def fill(self, buffer: Buffer, pattern: Pattern) -> None:
        words = _words_of(buffer)
        ramp = _ramp(pattern.step)

        def fill_share(start: int, share: Words) -> None:
            for at in range(0, len(share), _BLOCK_WORDS):
                block = share[at : at + _BLOCK_WORDS]
                np.add(ramp[: len(block)], np.uint64(pattern.word(start + at)), out=block)
            np.add.reduce(self._evictor)

        self._share_out(words, self._threads_for(words), fill_share)
        offset, expected = _tail(buffer, pattern)
        _bytes_of(buffer)[offset:] = expected

    def compare(self, buffer: Buffer, pattern: Pattern) -> Comparison:
        words = _words_of(buffer)
        ramp = _ramp(pattern.step)

        scratches = list(self._scratch)

        def compare_share(start: int, share: Words) -> Comparison:
            parts, scratch = [], scratches.pop()
            address = scratch.ctypes.data
            for at in range(0, len(share), _BLOCK_WORDS):
                block = share[at : at + _BLOCK_WORDS]
                first = np.uint64(pattern.word(start + at))
                expected = np.add(ramp[: len(block)], first, out=scratch[: len(block)])
                if not _memcmp(buffer.address + (start + at) * WORD_BYTES, address, block.nbytes):
                    parts.append(Comparison(block.nbytes, 0, None))
                else:
                    offset = (start + at) * WORD_BYTES
                    parts.append(_compared(block.view(np.uint8), expected.view(np.uint8), offset))
            return Comparison.total(parts)

        parts = self._share_out(words, self._threads_for(words), compare_share)
        offset, expected = _tail(buffer, pattern)
        return Comparison.total([*parts, _compared(_bytes_of(buffer)[offset:], expected, offset)])

    def write(self, buffer: Buffer, word: int, threads: int) -> float:
        byte = word & 0xFF
        return self._timed(
            buffer, threads, lambda share: ctypes.memset(share.ctypes.data, byte, share.nbytes)
        )[0]

    def read(self, buffer: Buffer, threads: int) -> tuple[float, int]:
        seconds, sums = self._timed(buffer, threads, lambda share: int(np.add.reduce(share)))
        return seconds, sum(sums) & WORD_MASK

    def _timed(
        self, buffer: Buffer, threads: int, work: Callable[[Words], Result]
    ) -> tuple[float, list[Result]]:
        """From when the first thread starts to when the last one ends."""
        ready = Barrier(threads)

        def time_share(start: int, share: Words) -> tuple[float, Result, float]:
            ready.wait()
            return time.perf_counter(), work(share), time.perf_counter()

        starts, results, ends = zip(*self._share_out(_words_of(buffer), threads, time_share), strict=True)
        return max(ends) - min(starts), list(results)

    def _threads_for(self, words: Words) -> int:
        return max(1, min(self._threads, len(words) // _BLOCK_WORDS))

    def _share_out(self, words: Words, threads: int, work: Callable[[int, Words], Result]) -> list[Result]:
        bounds = [len(words) * thread // threads for thread in range(threads + 1)]
        return list(self._pool.map(lambda at, end: work(at, words[at:end]), bounds[:-1], bounds[1:]))
