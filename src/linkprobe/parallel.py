"""Runs one function over many captures: in this process, on the local cores, or on a Dask cluster.

Every way gives the results in the order of the paths, so nothing that follows can tell them apart.
"""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from linkprobe.capture.runtime.numa import permitted_cpus
from linkprobe.schemas.errors import LinkprobeError
from linkprobe.schemas.version import VERSION

Result = TypeVar("Result")

# A process takes about a second to start, in which one that is running already does this many captures.
_CAPTURES_PER_PROCESS = 24
# Windows cannot wait on more, and beyond this the file system is the limit.
_MAX_PROCESSES = 60
# Enough to spread the cost of a task, and little to redo when a worker dies.
_BATCH = 8

CONNECT_SECONDS = 10
# How long a cluster may be without any worker: one that died is usually started again.
NO_WORKER_SECONDS = 60


def map_locally(function: Callable[[Path], Result], paths: Sequence[Path]) -> Iterator[Result]:
    processes = min(len(permitted_cpus()), len(paths) // _CAPTURES_PER_PROCESS, _MAX_PROCESSES)
    if processes < 2:
        yield from map(function, paths)
        return
    # Arrow has threads of its own, which a forked child would inherit in a broken state.
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield from pool.map(function, paths, chunksize=_BATCH)
    except BrokenProcessPool:
        raise LinkprobeError(
            "A process that reads the captures died, most likely for want of memory. Use fewer cores, as "
            "with `taskset`. A Python script must make this call under `if __name__ == '__main__':`."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    """Leave Ctrl-C to the parent, and end when it does, however it ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)


def map_on_cluster(
    function: Callable[[Path], Result], paths: Sequence[Path], address: str
) -> Iterator[Result]:
    """The workers must see the same files at the same absolute paths. Dask redoes what a dead one held."""
    with _connected(address) as client:
        _check_workers(client, address, paths[0])
        batches = [paths[start : start + _BATCH] for start in range(0, len(paths), _BATCH)]
        futures = client.map(partial(_run_batch, function), batches, pure=False, key="linkprobe-fleet")
        futures.reverse()
        while futures:
            yield from _result_of(futures.pop(), client, address)


def _run_batch(function: Callable[[Path], Result], paths: Sequence[Path]) -> list[Result]:
    return [function(path) for path in paths]


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise LinkprobeError(
            '--scheduler needs Dask. Install it with `pip install "linkprobe[cluster]"`, '
            "or leave --scheduler out to use this machine's cores."
        ) from None
    # Dask logs a traceback for each failure that is reported here in a sentence.
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        # An empty address would make Dask start a cluster of its own.
        if not address.strip():
            raise ValueError("the address is empty")
        client: Any = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        logger.setLevel(level)
        cause = (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")
        raise LinkprobeError(
            f"Cannot reach a Dask scheduler at {address!r}: {cause}. "
            "Start one with `dask scheduler`, and give the address that it prints."
        ) from None
    try:
        yield client
    except distributed.KilledWorker:
        raise LinkprobeError(
            f"The workers at {address} keep dying on the same captures. See their logs; memory is the "
            "usual cause."
        ) from None
    except (OSError, distributed.CancelledError, distributed.TimeoutError):
        raise LinkprobeError(
            f"The Dask scheduler at {address} went away before the work was done. Start it again, "
            "or leave --scheduler out to use this machine's cores."
        ) from None
    finally:
        client.close(timeout=CONNECT_SECONDS)
        logger.setLevel(level)


def _check_workers(client: Any, address: str, capture: Path) -> None:
    """Refuse a cluster that would give another result than this machine's."""
    _await_worker(client, address)
    remedy = f"Install linkprobe {VERSION} where `dask worker` runs."

    # A nested function travels by value, so it runs even where linkprobe cannot be imported.
    def inspect(folder: str) -> tuple[str | None, bool]:
        from pathlib import Path

        try:
            from linkprobe.schemas.version import VERSION
        except ImportError:
            return None, False
        return VERSION, Path(folder).exists()

    # A worker that died just now gives an exception here, and will be given no work.
    for worker, answer in client.run(inspect, str(capture), on_error="return").items():
        if not isinstance(answer, BaseException):
            version, sees_capture = answer
            if version != VERSION:
                has = f"has linkprobe {version}" if version else "lacks linkprobe"
                raise LinkprobeError(f"The Dask worker {worker} {has}. {remedy}")
            if not sees_capture:
                raise LinkprobeError(
                    f"The Dask worker {worker} cannot see {capture}. "
                    "Keep the captures on a file system that the workers share, at the same path."
                )


def _await_worker(client: Any, address: str) -> None:
    from distributed import TimeoutError as WaitedTooLong

    try:
        client.wait_for_workers(1, timeout=NO_WORKER_SECONDS)
    except WaitedTooLong:
        raise LinkprobeError(
            f"The Dask scheduler at {address} has had no worker for {NO_WORKER_SECONDS} s. "
            f"Start some with `dask worker {address}`."
        ) from None


def _result_of(future: Any, client: Any, address: str) -> Any:
    from distributed import TimeoutError as WaitedTooLong

    while True:
        try:
            return future.result(timeout=CONNECT_SECONDS)
        except WaitedTooLong:
            _await_worker(client, address)
