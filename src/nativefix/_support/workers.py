"""Threads for hashing and compressing, both of which release the GIL."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

from nativefix._support.cores import core_count

_MAX_THREADS = 16
"""Each holds a few megabytes."""

_POOLS: ContextVar[tuple[threading.Event, ...]] = ContextVar("pools", default=())
"""For each pool that this thread works for, whether it has been abandoned."""


def thread_count() -> int:
    return min(_MAX_THREADS, core_count())


@contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """A pool whose unfinished work is abandoned on the way out, with that of pools within it.

    Signals reach only the main thread; this is how they end the others promptly.
    """
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(
        threads, initializer=_POOLS.set, initargs=((*_POOLS.get(), abandoned),)
    )
    try:
        yield pool
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def stop_if_abandoned() -> None:
    """For long loops to call now and then."""
    for abandoned in _POOLS.get():
        if abandoned.is_set():
            raise CancelledError
