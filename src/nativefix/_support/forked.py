"""Python code on a second core, which threads cannot give it."""

from __future__ import annotations

import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count, islice
from typing import BinaryIO, NoReturn, TypeVar

from nativefix._support.workers import core_count

_T = TypeVar("_T")


@contextmanager
def in_a_fork(work: Callable[[], Iterator[_T]]) -> Iterator[Iterator[_T]]:
    """Start `work`, which must only read, and give its results as they come.

    Where there is no fork to be had, or the fork fails, the caller does the work when it asks for
    a result, and so gets what the work raises. Only a program that knows its own threads may call
    this.
    """
    started = _start(work) if _can_fork() else None
    if started is None:
        yield work()
        return
    child, pipe = started
    try:
        with pipe:
            yield _received(pipe, work)
    finally:
        with suppress(ProcessLookupError, ChildProcessError):  # As where SIGCHLD is ignored.
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _received(pipe: BinaryIO, work: Callable[[], Iterator[_T]]) -> Iterator[_T]:
    """Each result comes in a list, and an empty one says that the work has ended well."""
    for number in count():
        try:
            results = pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):
            yield from islice(work(), number, None)
            return
        if not results:
            return
        yield from results


def _can_fork() -> bool:
    return hasattr(os, "fork") and core_count() > 1 and threading.active_count() == 1


def _start(work: Callable[[], Iterator[object]]) -> tuple[int, BinaryIO] | None:
    reading, writing = os.pipe()
    try:
        child = os.fork()
        if child == 0:
            _as_child(work, reading, writing)
    except OSError:  # The limit on processes, or on memory.
        os.close(reading)
        return None
    finally:
        os.close(writing)
    return child, open(reading, "rb")


def _as_child(work: Callable[[], Iterator[object]], reading: int, writing: int) -> NoReturn:
    """It runs none of the parent's clean-up, and prints nothing."""
    try:
        os.close(reading)
        with open(writing, "wb") as pipe:
            for result in work():
                pickle.dump([result], pipe)
                pipe.flush()
            pickle.dump([], pipe)
    finally:
        os._exit(0)
