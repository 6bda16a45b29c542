"""Running a tool for its output. `children` runs other people's code, which may hang."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from nativefix._errors import NativefixError
from nativefix._support.ending import end_tree
from nativefix._support.progress import log


def run_tool(
    command: Sequence[str | Path], purpose: str, variables: Mapping[str, str] | None = None
) -> str:
    """Return what a command prints, or raise with its errors. `purpose` follows "could not"."""
    result = capture(command, variables)
    if result.returncode:
        raise NativefixError(f"could not {purpose}: {complaint(result)}")
    return result.stdout.strip()


def capture(
    command: str | Sequence[str | Path],
    variables: Mapping[str, str] | None = None,
    *,
    timeout: float | None = None,
    encoding: str = "utf-8",
) -> subprocess.CompletedProcess[str]:
    """Run a program with no input. A string is a Windows command line, passed on as it is."""
    with capturing(command, variables, timeout=timeout, encoding=encoding) as result:
        return result()


@contextmanager
def capturing(
    command: str | Sequence[str | Path],
    variables: Mapping[str, str] | None = None,
    *,
    timeout: float | None = None,
    encoding: str = "utf-8",
) -> Iterator[Callable[[], subprocess.CompletedProcess[str]]]:
    """Start what `capture` runs, and give a function that waits for it."""
    words = command if isinstance(command, str) else [str(word) for word in command]
    log.debug("running %s", words if isinstance(words, str) else " ".join(words))

    def result() -> subprocess.CompletedProcess[str]:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired as expired:
            end_tree(process, signal.SIGTERM)
            if sys.platform == "win32":  # Only there does the exception lack the output so far.
                expired.stdout, expired.stderr = process.communicate()
            raise
        except BaseException:
            end_tree(process, signal.SIGINT)  # On any other signal, pip leaves its files behind.
            raise
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    with subprocess.Popen(
        words,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding=encoding,
        errors="replace",
    ) as process:
        try:
            yield result
        finally:
            if process.returncode is None:  # Nobody has waited for it.
                end_tree(process, signal.SIGINT)


def complaint(result: subprocess.CompletedProcess[str]) -> str:
    """The lines of a failed tool's output that say what went wrong, as one line."""
    lines = [line.strip() for line in (result.stderr or result.stdout).splitlines() if line.strip()]
    errors = [line for line in lines if re.match(r"(?i)(error|fatal|critical)\b", line)]
    return " ".join(errors[:3] or lines[-3:]) or f"exit status {result.returncode}"


def without(variables: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    unwanted = set(names)
    return {name: value for name, value in variables.items() if name not in unwanted}


def search_path(*entries: str | Path) -> str:
    return os.pathsep.join(filter(None, map(str, entries)))


def variable(variables: Mapping[str, str], name: str) -> str:
    """Windows ignores case in the names of variables."""
    return next((value for key, value in variables.items() if key.lower() == name.lower()), "")
