"""Python code on a second core, which threads cannot give it."""

from __future__ import annotations

import mmap
import os
import pickle
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import BinaryIO, NoReturn, TypeVar

from nativefix._support.cores import core_count

_HEADER = 8
_PIPE_SIZE = 1 << 20

_T = TypeVar("_T")
Turns = Iterator[int]
"""The numbers of the tasks to do, from 0 and without end."""


@contextmanager
def in_a_fork(work: Callable[[Turns], Iterator[_T]]) -> Iterator[Iterator[_T]]:
    """Start `work`, which must only read, and give its results. One may come twice.

    Sooner than wait for a result, the caller joins in until no turn is left. Where there is no
    fork to be had, or the fork fails, it does all the work, and so gets what that raises. Only a
    program that knows its own threads may call this.
    """
    turns = _shared_turns(mmap.mmap(-1, 8))
    started = _start(lambda: work(turns)) if _can_fork() else None
    if started is None:
        yield work(count())
        return
    child, pipe = started
    try:
        with pipe:
            yield _results(pipe, work, turns)
    finally:
        with suppress(ProcessLookupError, ChildProcessError):  # As where SIGCHLD is ignored.
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _shared_turns(memory: mmap.mmap) -> Turns:
    """With no lock, both processes may take the same turn. But none is left out."""
    counter = memoryview(memory).cast("Q")
    while True:
        turn = counter[0]
        counter[0] = turn + 1
        yield turn


def _results(pipe: BinaryIO, work: Callable[[Turns], Iterator[_T]], turns: Turns) -> Iterator[_T]:
    """Each comes in a list, and an empty one says that the fork has ended well."""
    own, sent = work(turns), select.poll()
    sent.register(pipe, select.POLLIN)
    while True:
        if not sent.poll(0):
            yield from own
        try:
            results = pickle.loads(_read(pipe, int.from_bytes(_read(pipe, _HEADER), "big")))
        except EOFError:
            yield from work(count())
            return
        if not results:
            return
        yield from results


def _read(pipe: BinaryIO, size: int) -> bytes:
    """The pipe has no buffer, since `poll` would not see what waits in one."""
    data = b""
    while len(data) < size:
        if not (part := pipe.read(size - len(data))):
            raise EOFError
        data += part
    return data


def _write(pipe: BinaryIO, results: list[object]) -> None:
    data = pickle.dumps(results)
    pipe.write(len(data).to_bytes(_HEADER, "big") + data)
    pipe.flush()


def _can_fork() -> bool:
    return hasattr(os, "fork") and core_count() > 1 and threading.active_count() == 1


def _start(work: Callable[[], Iterator[object]]) -> tuple[int, BinaryIO] | None:
    reading, writing = os.pipe()
    _widen(writing)
    try:
        child = os.fork()
        if child == 0:
            _as_child(work, reading, writing)
    except OSError:  # The limit on processes, or on memory.
        os.close(reading)
        return None
    finally:
        os.close(writing)
    return child, open(reading, "rb", buffering=0)


def _widen(pipe: int) -> None:
    """Or the fork would stand still after 64 kB, until the caller has time to read."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)


def _as_child(work: Callable[[], Iterator[object]], reading: int, writing: int) -> NoReturn:
    """It runs none of the parent's clean-up, and prints nothing."""
    try:
        os.close(reading)
        with open(writing, "wb") as pipe:
            for result in work():
                _write(pipe, [result])
            _write(pipe, [])
    finally:
        os._exit(0)
