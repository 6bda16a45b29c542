"""Predicting how each package of an environment loads, and collecting what is wrong.

To add a check of the environment as a whole, write a function from a `Survey` to findings, and
name it in whole.py. A finding counts against the distribution in its `package`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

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
    machine: Machine | Callable[[], Machine],
    names: Sequence[str] = (),
    files: Files | None = None,
    sifted: Iterator[packages.Sifted] | None = None,
) -> Survey:
    """`machine` may be a function that waits for it, since predicting loads does not need it.

    `sifted` is what `packages.sifting` finds, if that is under way already.
    """
    files = files or Files()
    scenes, findings = _predict(names, environment, files, sifted)
    machine = machine() if callable(machine) else machine
    scenes = [replace(each, machine=machine) for each in scenes]
    for scene in scenes:
        try:
            findings += (replace(each, package=scene.target.name) for each in check(scene))
        except BadFileError as error:
            findings.append(unreadable(error, scene.target.package))
    result = Survey(environment, machine, tuple(names), files, tuple(scenes), tuple(findings))
    more = [finding for each in ENVIRONMENT_CHECKS for finding in each(result)]
    return replace(result, findings=root_cause_first([*more, *findings]))


def _predict(
    names: Sequence[str],
    environment: Environment,
    files: Files,
    sifted: Iterator[packages.Sifted] | None,
) -> tuple[list[Scene], list[Finding]]:
    """A file too damaged to read costs the verdict on its own package, and no other."""
    startup = None
    scenes = []
    findings = [replace(x, package="torch") for x in installation.hidden_torch(environment)]
    if has_error(findings):
        return [], findings
    try:
        findings += (replace(x, package="torch") for x in installation.recorded_torch(environment))
        if torch := installed_torch(environment):
            first, startup = predict_import(environment, TORCH, files, Machine())
            scenes.append(first)
    except BadFileError as error:
        known = environment.distributions.get("torch")
        return [], [unreadable(error, installed(known) if known else Package("torch"))]
    for target in packages.chosen(names, environment, files, sifted):
        try:
            scenes.append(predict(target, environment, startup=startup))
        except BadFileError as error:
            findings.append(unreadable(error, target.package))
    if not names:  # They came in the order in which two processes happened to find them.
        scenes.sort(key=lambda scene: (scene.target.name != "torch", scene.target.name))
        findings.sort(key=lambda finding: (finding.package != "torch", finding.package))
    if not scenes and torch is None and "torch" not in environment.distributions:
        message = f"torch is not installed for {environment.python.executable}"
        findings.append(Finding("unchecked", "note", "torch", message))
    return scenes, findings


def unreadable(error: BadFileError, package: Package) -> Finding:
    actions = (Advice("Replace it with a sound copy:"), Reinstall(package))
    return Finding(
        "bad-binary", "error", error.file, str(error), actions=actions, package=package.name
    )
