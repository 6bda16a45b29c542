"""Running the command once, and keeping what it prints."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from nativefix._commands.launch.child import starting, wait_for
from nativefix._commands.triage.recorder import GlibcRecorder, Recorder
from nativefix._logs.reader import CHUNK
from nativefix._model.frozen import frozen

_LINGER = 2.0
"""Seconds to wait for output from processes that the program has left behind."""
_STOPS = (signal.SIGINT, signal.SIGTERM)
_CONTROL_C_EXIT = 0xC000013A
_TRACEBACK = b"Traceback (most recent call last)"
_CHILD_FAILED = re.compile("CalledProcessError|ChildFailedError|ProcessExitedException")


@frozen
class ProgramRun:
    returncode: int
    logs: tuple[Path, ...]
    """Its output. Streams that were kept apart are in a file each, with stderr last."""

    def output(self) -> Iterator[bytes]:
        for log in self.logs:
            with log.open("rb") as stream:
                while chunk := stream.read(CHUNK):
                    yield chunk
            yield b"\n"

    def tracebacks(self) -> Iterator[bytes]:
        """The output from its first Python traceback on."""
        chunks, seen = self.output(), b""
        for chunk in chunks:
            seen = seen[-len(_TRACEBACK) :] + chunk
            if _TRACEBACK in seen:
                yield seen[seen.index(_TRACEBACK) :]
                yield from chunks

    @property
    def raised(self) -> bool:
        """Whether it ended with a Python exception, and not one that passes on a child's end."""
        tail = self.tail()
        return _TRACEBACK.decode() in tail and not _CHILD_FAILED.search(tail)

    @property
    def was_stopped(self) -> bool:
        by_signal = any(self.returncode in (-number, 128 + number) for number in _STOPS)
        return by_signal or self.returncode == _CONTROL_C_EXIT

    def tail(self) -> str:
        with self.logs[-1].open("rb") as stream:
            stream.seek(max(self.logs[-1].stat().st_size - CHUNK // 8, 0))
            return stream.read().decode("utf-8", "replace")


def first_run(
    command: Sequence[str], variables: Mapping[str, str], folder: Path, stdout: int
) -> tuple[ProgramRun, list[list[Path]]]:
    """Pass the output on as it comes, and return the files that each process mapped."""
    recorder = _recorder(folder)
    with starting(command[0]):
        child = recorder.start(command, variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    logs = (folder / "stdout", folder / "stderr")
    copies = [
        threading.Thread(target=_copy, args=(pipe, log, target), daemon=True)
        for pipe, log, target in zip((child.stdout, child.stderr), logs, (stdout, 2), strict=True)
    ]
    for copy in copies:
        copy.start()
    returncode = wait_for(child)
    for copy in copies:
        copy.join(_LINGER)
    return ProgramRun(returncode, logs), recorder.processes()


def rerun(
    command: Sequence[str], variables: Mapping[str, str], log: Path, input_from: int | None
) -> ProgramRun:
    """Run quietly. `input_from` is where standard input began, if it can be read again."""
    if input_from is not None:
        os.lseek(0, input_from, os.SEEK_SET)
    stdin = subprocess.DEVNULL if input_from is None else None
    with log.open("wb") as output:
        child = subprocess.Popen(command, env=variables, stdin=stdin, stdout=output, stderr=output)
    return ProgramRun(wait_for(child), (log,))


def input_position() -> int | None:
    with suppress(OSError):
        return None if os.isatty(0) else os.lseek(0, 0, os.SEEK_CUR)
    return None


def _recorder(folder: Path) -> Recorder:
    if sys.platform == "win32":
        from nativefix._commands.triage.recorder_windows import WindowsRecorder

        return WindowsRecorder()
    return GlibcRecorder(folder)


def _copy(pipe: IO[bytes], log: Path, target: int) -> None:
    """When our reader leaves or its disk fills, the pipe closes, and so the program learns it."""
    with pipe, log.open("wb", buffering=0) as kept, suppress(OSError):
        while chunk := os.read(pipe.fileno(), CHUNK):
            kept.write(chunk)
            while chunk:
                chunk = chunk[os.write(target, chunk) :]
