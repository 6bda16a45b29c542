"""Predicting how each package of an environment loads, and collecting what is wrong.

To add a check of the environment as a whole, write a function from a `Survey` to findings, and
name it in whole.py. A finding counts against the distribution in its `package`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import chain

from nativefix._checks import installation
from nativefix._checks.registry import check
from nativefix._commands.doctor import packages
from nativefix._commands.doctor.whole import ENVIRONMENT_CHECKS
from nativefix._environment.discover import Environment
from nativefix._errors import BadFileError
from nativefix._model.actions import Advice, Package, Reinstall
from nativefix._model.findings import Finding, has_error, root_cause_first
from nativefix._model.frozen import frozen
from nativefix._model.gpu import Machine
from nativefix._platforms.faults import installed
from nativefix._platforms.files import Files
from nativefix._scene.prediction import predict
from nativefix._scene.scene import Scene
from nativefix._scene.stack_import import predict_import
from nativefix._stacks.registry import TORCH
from nativefix._stacks.torch.installation import installed_torch


@frozen
class Survey:
    environment: Environment
    machine: Machine
    names: tuple[str, ...]
    """The packages that were asked about. Empty for the whole environment."""
    files: Files
    scenes: tuple[Scene, ...]
    """One for each package that was checked, with torch first."""
    findings: tuple[Finding, ...]
    """They have actions, and no `remedy` yet."""


def survey(
    environment: Environment,
    machine: Machine | Future[Machine],
    names: Sequence[str] = (),
    files: Files | None = None,
    sifted: Iterator[packages.Sifted] | None = None,
) -> Survey:
    """`sifted` comes from `packages.sift`, if another process is at work on that."""
    files = files or Files()
    findings: list[Finding] = []
    predicted = _predict(names, environment, files, sifted, findings)
    if not isinstance(machine, Machine):
        predicted, machine = _ahead_of(machine, predicted), machine.result()
    # Each is checked before the next is asked for, which may mean waiting for that process.
    checked = {x: _check(x) for x in (replace(each, machine=machine) for each in predicted)}
    scenes = tuple(checked if names else sorted(checked, key=_torch_first))
    findings += (finding for scene in scenes for finding in checked[scene])
    result = Survey(environment, machine, tuple(names), files, scenes, tuple(findings))
    more = [finding for each in ENVIRONMENT_CHECKS for finding in each(result)]
    return replace(result, findings=root_cause_first([*more, *findings]))


def _ahead_of(detection: Future[Machine], scenes: Iterator[Scene]) -> Iterator[Scene]:
    """The same scenes. Predicting does not need the machine, so it goes on until that is known."""
    early = []
    while not detection.done() and (scene := next(scenes, None)):
        early.append(scene)
    return chain(early, scenes)


def _torch_first(scene: Scene) -> tuple[bool, str]:
    return scene.target.name != "torch", scene.target.name


def _check(scene: Scene) -> list[Finding]:
    try:
        return [replace(each, package=scene.target.name) for each in check(scene)]
    except BadFileError as error:
        return [unreadable(error, scene.target.package)]


def _predict(
    names: Sequence[str],
    environment: Environment,
    files: Files,
    sifted: Iterator[packages.Sifted] | None,
    findings: list[Finding],
) -> Iterator[Scene]:
    """What it finds on the way is added to `findings`.

    A file too damaged to read costs the verdict on its own package, and no other.
    """
    startup = None
    findings += (replace(x, package="torch") for x in installation.hidden_torch(environment))
    if has_error(findings):
        return
    try:
        findings += (replace(x, package="torch") for x in installation.recorded_torch(environment))
        if installed_torch(environment):
            first, startup = predict_import(environment, TORCH, files, Machine())
            yield first
    except BadFileError as error:
        known = environment.distributions.get("torch")
        findings[:] = [unreadable(error, installed(known) if known else Package("torch"))]
        return
    is_empty = startup is None and "torch" not in environment.distributions
    for target in packages.chosen(names, environment, files, sifted):
        try:
            yield predict(target, environment, startup=startup)
            is_empty = False
        except BadFileError as error:
            findings.append(unreadable(error, target.package))
    if is_empty:
        message = f"torch is not installed for {environment.python.executable}"
        findings.append(Finding("unchecked", "note", "torch", message))


def unreadable(error: BadFileError, package: Package) -> Finding:
    actions = (Advice("Replace it with a sound copy:"), Reinstall(package))
    return Finding(
        "bad-binary", "error", error.file, str(error), actions=actions, package=package.name
    )
