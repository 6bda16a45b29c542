"""Predicting how each package of an environment loads, and collecting what is wrong.

To add a check of the environment as a whole, write a function from a `Survey` to findings, and
name it in whole.py. A finding counts against the distribution in its `package`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from nativefix._checks import installation
from nativefix._checks.dependencies import absent_dependencies
from nativefix._checks.registry import check
from nativefix._commands.doctor import packages
from nativefix._commands.doctor.sifting import Sifted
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
    sifted: Iterator[Sifted] | None = None,
) -> Survey:
    """`machine` may be a function that waits for it, since predicting torch does not need it.

    `sifted` is what `sift` finds, if that is under way already. Each package is
    checked before the next is asked for, which gives that search the most time.
    """
    files = files or Files()
    detected = cache(machine if callable(machine) else lambda: machine)
    scenes, findings = [], []
    for each in _predict(names, environment, files, sifted):
        if isinstance(each, Scene):
            scenes.append(replace(each, machine=detected()))
            findings += _check(scenes[-1])
        else:
            findings.append(each)
    if not names:  # They came in the order in which two processes happened to find them.
        scenes.sort(key=lambda scene: _torch_first(scene.target.name))
        findings.sort(key=lambda finding: _torch_first(finding.package))
    result = Survey(environment, detected(), tuple(names), files, tuple(scenes), tuple(findings))
    more = [finding for each in ENVIRONMENT_CHECKS for finding in each(result)]
    return replace(result, findings=root_cause_first([*more, *findings]))


def _torch_first(name: str) -> tuple[bool, str]:
    return name != "torch", name


def _check(scene: Scene) -> list[Finding]:
    try:
        findings = check(scene)
        if not has_error(findings):
            findings += tuple(absent_dependencies(scene.target, scene.environment))
        return [replace(each, package=scene.target.name) for each in findings]
    except BadFileError as error:
        return [unreadable(error, scene.target.package)]


def _predict(
    names: Sequence[str],
    environment: Environment,
    files: Files,
    sifted: Iterator[Sifted] | None,
) -> Iterator[Scene | Finding]:
    """A file too damaged to read costs the verdict on its own package, and no other."""
    findings = [replace(x, package="torch") for x in installation.hidden_torch(environment)]
    if has_error(findings):
        yield from findings
        return
    first = startup = None
    try:
        findings += (replace(x, package="torch") for x in installation.recorded_torch(environment))
        if installed_torch(environment):
            first, startup = predict_import(environment, TORCH, files, Machine())
    except BadFileError as error:
        known = environment.distributions.get("torch")
        yield unreadable(error, installed(known) if known else Package("torch"))
        return
    yield from findings
    if first:
        yield first
    is_empty = first is None and "torch" not in environment.distributions
    for target in packages.chosen(names, environment, files, sifted):
        try:
            yield predict(target, environment, startup=startup)
            is_empty = False
        except BadFileError as error:
            yield unreadable(error, target.package)
    if is_empty:
        message = f"torch is not installed for {environment.python.executable}"
        yield Finding("unchecked", "note", "torch", message)


def unreadable(error: BadFileError, package: Package) -> Finding:
    actions = (Advice("Replace it with a sound copy:"), Reinstall(package))
    return Finding(
        "bad-binary", "error", error.file, str(error), actions=actions, package=package.name
    )
