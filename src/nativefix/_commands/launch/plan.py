"""The command and the environment with which a program is to start."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nativefix._checks.registry import check
from nativefix._commands.launch.locate import Locator, given_folders, with_folders
from nativefix._core.catalog import kind_of
from nativefix._environment.discover import Environment, discover
from nativefix._errors import InputError
from nativefix._fixes.render import with_remedies
from nativefix._model.actions import AddOptions, Advice
from nativefix._model.findings import Finding
from nativefix._model.frozen import frozen
from nativefix._model.load import Module
from nativefix._options.kinds import StrPath
from nativefix._platforms.files import Files
from nativefix._platforms.registry import host_platform, platform_of
from nativefix._scene.scene import Scene

_PYTHON = re.compile(r"(?i)python[\d.]*t?(?:\.exe)?")


@frozen
class Launch:
    command: tuple[str, ...]
    """With the program's full path first. Empty if there was no command."""
    variables: Mapping[str, str]
    """The program's whole environment."""
    folders: tuple[Path, ...]
    """What was put at the front of LD_LIBRARY_PATH or PATH."""
    findings: tuple[Finding, ...]
    environment: Environment
    """Its variables are those from before."""


def plan_launch(
    command: Sequence[StrPath],
    add_paths: Iterable[StrPath] = (),
    python: StrPath | None = None,
    gpus: Sequence[str] = (),
    driver: str | None = None,
) -> Launch:
    """A program that links torch or a GPU library gets the folders that it lacks.

    Any other command, or none, gets all of them: it may be a script that starts such a program.
    """
    words = [os.fspath(word) for word in command]
    path = _find_program(words[0]) if words else None
    if python is None and path and _PYTHON.fullmatch(path.name):
        python = path
    environment = discover(python)
    locator = Locator(environment, given_folders(add_paths), prefer_pip=python is not None)
    program = _read_program(locator.files, path) if path else None
    located = locator.locate(program) if program else None
    folders = located.folders if located else ()
    if not (located and any(kind_of(lookup.name) for lookup in located.load.lookups)):
        folders = tuple(dict.fromkeys([*folders, *locator.general_folders(path)]))
    findings = check(_without_guesses(located.scene)) if located else ()
    if gpus or driver:
        mapped = [module.path for module in located.load.mapped] if located else []
        findings += _on_machine(mapped, locator, gpus, driver)
    return Launch(
        (str(path), *words[1:]) if path else (),
        with_folders(environment.variables, folders, host_platform()),
        folders,
        with_remedies(findings, environment),
        environment,
    )


def _on_machine(
    mapped: Sequence[Path], locator: Locator, gpus: Sequence[str], driver: str | None
) -> tuple[Finding, ...]:
    """Whether the GPU code of the program and its libraries runs on the machine described."""
    from nativefix._commands.triage.mapped import check_mapped, gpu_modules  # Few runs ask.
    from nativefix._environment.gpus import machine

    modules = gpu_modules([mapped], locator.files)
    if not modules:
        message = "the command links no GPU code to hold against --gpu and --driver"
        actions = Advice("To check what it loads as it runs, add:"), AddOptions(("--triage",))
        return (Finding("unchecked", "note", "run", message, actions=actions),)
    found = check_mapped(modules, locator.files, locator.environment, machine(gpus, driver))
    return tuple(x for x in found if x.code in ("gpu-arch-missing", "driver-too-old", "unchecked"))


def _without_guesses(scene: Scene) -> Scene:
    """A program may well set up the search for its own plug-ins before it opens them."""
    ((name, load),) = scene.loads.items()
    sure = (lookup for lookup in load.lookups if not lookup.lazy or kind_of(lookup.name))
    return replace(scene, loads={name: replace(load, lookups=tuple(sure))})


def _find_program(name: str) -> Path:
    if found := shutil.which(name):
        return Path(found).absolute()
    if not os.path.isfile(name):
        raise InputError(f"{name}: no such program")
    if os.path.dirname(name) or not os.access(name, os.X_OK):
        raise InputError(f"{name}: not executable")
    raise InputError(f"{name}: not on PATH; to start the file in this folder, write ./{name}")


def _read_program(files: Files, path: Path) -> Module | None:
    """None for a script. The loader takes $ORIGIN from where a link leads."""
    module = files.readable(path.resolve()) if os.access(path, os.R_OK) else None
    if module and platform_of(module.binary) is not host_platform():
        system = platform_of(module.binary).system.title()
        raise InputError(f"{path}: a {system} program; run nativefix on {system} to start it")
    return module
