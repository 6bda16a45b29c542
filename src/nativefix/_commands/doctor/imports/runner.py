"""Importing packages in parallel child processes, so that no crash or hang ends the others."""

from __future__ import annotations

import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from nativefix._checks.dependency_advice import provides, remedy_for
from nativefix._commands.doctor.imports import worker
from nativefix._core.catalog import kind_of
from nativefix._environment.discover import Environment
from nativefix._logs.judge import Cause, Judge
from nativefix._model.actions import Action, Advice, InstallHook, Package, Replace
from nativefix._model.findings import Finding
from nativefix._model.frozen import frozen
from nativefix._platforms.faults import installed
from nativefix._platforms.files import Files
from nativefix._scene.entry_modules import modules_of
from nativefix._scene.target_readers import from_distribution
from nativefix._support.children import started
from nativefix._support.progress import log
from nativefix._support.workers import stop_if_abandoned, thread_count, thread_pool

TIME_LIMIT = 120.0
"""Seconds for each package. A first import of torch may have to compile its bytecode."""

_MAX_CHILDREN = 8
"""Each may take a gigabyte, and a context on the GPU."""
_KEPT_BYTES = 1 << 16
_VARIABLES = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONIOENCODING": "utf-8"}
_LIBRARY = r"([\w.+-]+\.(?:so[.\d]*|dll))"
_NOT_LOADED = re.compile(
    _LIBRARY + r"(?:: cannot open shared| is not found| cannot be loaded|\" which is missing"
    r"|: undefined symbol|: version `)"
)
_SURROUNDINGS = re.compile(r"\w+Error: \[Errno \d+\]|KeyError: '[A-Z][A-Z\d_]+'")


@frozen
class Trial:
    name: str
    outcome: Literal["passed", "import failed", "GPU part failed", "nothing to import"]
    finding: Finding | None = None
    """An error, for either kind of failure. It has actions, and no remedy yet."""


class _Ending(NamedTuple):
    stage: str
    """The last that the child entered; empty during the imports."""
    status: int | None
    """None if it ran out of time."""
    output: str


def try_imports(
    environment: Environment, names: Sequence[str], *, time_limit: float = TIME_LIMIT
) -> tuple[Trial, ...]:
    """One trial for each distribution, by its canonical name. This runs the packages' code."""
    with thread_pool(min(_MAX_CHILDREN, thread_count())) as pool:
        return tuple(pool.map(partial(_try, environment, time_limit), names))


def _try(environment: Environment, time_limit: float, name: str) -> Trial:
    modules = modules_of(name, environment)
    if not modules:
        return Trial(name, "nothing to import")
    statement = f"`import {', '.join(modules)}`"
    log.info("trying %s", statement)
    ending = _run(environment, modules, time_limit)
    if ending.stage == worker.DONE:
        return Trial(name, "passed")
    # Once its libraries are loaded, a GPU part may end in any way for want of a driver.
    if ending.stage == worker.GPU_WITHOUT_DRIVER and not _unloaded(ending):
        return Trial(name, "passed")
    causes = Judge().read([ending.output.encode()]).causes()
    known = environment.distributions.get(name)
    package = installed(known) if known else Package(name)
    what = f"the GPU part of {name}" if ending.stage else statement
    finding = Finding(
        "import-failed",
        "error",
        name,
        f"{what} {_how(ending, time_limit)}",
        (*_last_words(ending), *(f"{x} could not be loaded" for x in _unloaded(ending)[:1])),
        actions=_cure(ending, package, causes, environment),
        package=name,
        gpu_only=bool(ending.stage),
    )
    return Trial(name, "GPU part failed" if ending.stage else "import failed", finding)


def _run(environment: Environment, modules: Sequence[str], time_limit: float) -> _Ending:
    """The output goes to a file, which no process that the child leaves behind can hold open."""
    command = [str(environment.python.executable), worker.__file__, *modules]
    variables = {**environment.variables, **_VARIABLES}
    with tempfile.TemporaryFile() as stream:
        with started(command, None, variables, stream) as child:
            status = _wait(child, time_limit)
        stream.seek(0)
        stage, kept = "", b""
        for line in stream:
            if line.startswith(worker.MARK.encode()):
                stage, kept = line.decode().removeprefix(worker.MARK).strip(), b""
            else:
                kept = (kept + line)[-_KEPT_BYTES:]
    return _Ending(stage, status, kept.decode("utf-8", "replace"))


def _wait(child: subprocess.Popen[bytes], time_limit: float) -> int | None:
    for _ in range(max(1, round(time_limit * 5))):
        stop_if_abandoned()
        try:
            return child.wait(0.2)
        except subprocess.TimeoutExpired:
            continue
    return None


def _unloaded(ending: _Ending) -> list[str]:
    """The libraries that the output says could not be loaded, those of the driver apart."""
    lines = (line[:2000] for line in ending.output.splitlines())
    return [x for line in lines for x in _NOT_LOADED.findall(line) if kind_of(x) != "driver"]


def _how(ending: _Ending, time_limit: float) -> str:
    if ending.status is None:
        return f"did not end in {time_limit:g} seconds"
    if ending.status < 0:
        return f"crashes: {signal.strsignal(-ending.status)}"
    if ending.status > 0xFF:  # Windows ends a process with the code of its exception.
        return f"crashes with code {ending.status:#x}"
    return "fails" if ending.status == 1 else f"ends the process with status {ending.status}"


def _last_words(ending: _Ending) -> list[str]:
    """The exception; after a crash, what was said before it, and the line that was running."""
    said, crashed, stack = ending.output.partition("Fatal Python error:")
    lines = [line.strip() for line in said.splitlines() if line.strip()]
    raised = re.findall(r"(?m)^[\w.]*(?:Error|Exception)\b.*", said)
    frames = re.findall(r'(?m)^  File "([^<"][^"]*)", line (\d+)', stack)
    place = [x for x in frames if x[0] != worker.__file__ and "importlib" not in x[0]][:1]
    last = (lines if crashed else raised or lines)[-1:]
    return [line[:300] for line in last] + [f"in {file}, line {line}" for file, line in place]


def _cure(
    ending: _Ending, package: Package, causes: Sequence[Cause], environment: Environment
) -> tuple[Action, ...]:
    if any(map(environment.find_library, _unloaded(ending))):
        return Advice("The library is installed. Have it found:"), InstallHook()
    absent = re.findall(r"(?m)^ModuleNotFoundError: No module named '([\w.]+)'", ending.output)
    if absent and (actions := _from_metadata(package, absent[-1], environment)):
        return actions
    if absent and "." not in absent[-1]:
        advice = f"Install the package that provides the module {absent[-1]}, or another release:"
        return Advice(advice), Replace(package)
    likely = [each.actions for each in causes[:1] if each.status == "likely" and each.actions]
    if likely and ending.stage:
        return likely[0]
    if not causes and _is_about_surroundings(ending, environment):
        return (Advice("No other build would help. See to the file or the setting that it names."),)
    return Advice("Install a build that suits this environment:"), Replace(package)


def _is_about_surroundings(ending: _Ending, environment: Environment) -> bool:
    """Such as a cache folder that cannot be made. What an installer put there does not count."""
    said = "".join(_last_words(ending)[:1])
    is_installed = any(str(site) in said for site in environment.path)
    return _SURROUNDINGS.match(said) is not None and not is_installed


def _from_metadata(package: Package, module: str, environment: Environment) -> tuple[Action, ...]:
    """Empty unless its requirements tell what to install for a module that is absent."""
    if (known := environment.distributions.get(package.name)) is None:
        return ()
    if "." in module and not any(provides(each.name, module) for each in known.requires):
        return ()
    actions = remedy_for(from_distribution(known, environment, Files()), environment, module)
    return actions if actions[1:] else ()
