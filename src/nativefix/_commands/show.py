"""`show`: what a binary, a wheel, a folder or an installed package needs, and whether it loads."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from nativefix._checks.registry import check
from nativefix._commands.binary_reports import binary_reports
from nativefix._commands.report import Report, TorchReport
from nativefix._environment.discover import Environment, discover
from nativefix._environment.gpus import machine as describe_machine
from nativefix._errors import InputError
from nativefix._fixes.render import with_remedies
from nativefix._model.actions import Advice
from nativefix._model.findings import Finding, root_cause_first
from nativefix._model.gpu import Machine
from nativefix._options.cascade import cascading
from nativefix._options.kinds import StrPath
from nativefix._platforms.files import Files
from nativefix._scene.prediction import predict
from nativefix._scene.scene import Scene
from nativefix._scene.stack_import import predict_import
from nativefix._scene.target import Target
from nativefix._scene.target_readers import folder_as_chosen, from_file, from_name, from_wheel
from nativefix._stacks.base import Framework
from nativefix._stacks.registry import FRAMEWORKS

if TYPE_CHECKING:
    from nativefix._wheel.archive import Wheel


@cascading
def show(
    target: StrPath,
    *,
    python: StrPath | None = None,
    add_paths: Sequence[StrPath] = (),
    gpus: Sequence[str] = (),
    driver: str | None = None,
    settings: StrPath | None = None,
    exclude: Sequence[str] = (),
    include: Sequence[str] = (),
    ldpaths: Sequence[StrPath] | None = None,
    isa_check: bool = True,
) -> Report:
    """Predict how `target` would load under `python`. Nothing of it is executed."""
    machine = describe_machine(gpus, driver)
    environment = _beside_own_torch(Path(target), discover(python))
    if ldpaths is not None:
        environment = replace(
            environment, variables={**environment.variables, "LD_LIBRARY_PATH": ""}
        )
    with _opened(target, environment) as (opened, wheel):
        if stack := _as_stack(opened, environment):
            result, _ = predict_import(environment, stack, opened.files, machine)
        else:
            result = predict(
                opened,
                environment,
                machine=machine,
                add_paths=[Path(folder).absolute() for folder in add_paths],
                system_folders=None if ldpaths is None else [Path(x).absolute() for x in ldpaths],
                assume=lambda name: any(fnmatchcase(name.lower(), x.lower()) for x in exclude),
            )
        findings = [*_faults_of_stacks(result), *check(result), *_not_included(result, include)]
        tag = None
        if wheel:
            from nativefix._commands.show_wheel import faults_of_wheel, platform_tag

            findings += faults_of_wheel(wheel, opened, findings)
            tag = platform_tag(wheel, opened, isa_check=isa_check)
        told = with_remedies(root_cause_first(findings), environment)
        version = result.torch.version if result.torch else None
        torch = TorchReport(result.fit.releases, result.fit.doubt, version)
        return Report(told, torch, tuple(binary_reports(result)), platform_tag=tag)


def _beside_own_torch(target: Path, environment: Environment) -> Environment:
    """A folder that is a torch, or holds one, is judged with that torch rather than another."""
    folder = Path(os.path.abspath(target))
    site = folder.parent if folder.name == "torch" else folder
    if not (target.is_dir() and (site / "torch" / "version.py").is_file()):
        return environment
    path = os.pathsep.join([str(site), environment.variables.get("PYTHONPATH", "")])
    return replace(environment, variables={**environment.variables, "PYTHONPATH": path})


def _as_stack(target: Target, environment: Environment) -> Framework | None:
    """The stack whose installation in this environment is the target."""
    stack = FRAMEWORKS.get(target.name)
    found = stack.find(environment) if stack else None
    same_folder = found and target.kind == "folder" and found.site == target.site
    return stack if found and (target.kind == "installed" or same_folder) else None


@contextmanager
def _opened(target: StrPath, environment: Environment) -> Iterator[tuple[Target, Wheel | None]]:
    path = Path(target)
    if not os.path.lexists(path):
        installed = from_name(os.fspath(target), environment, Files())
        if installed is None:
            raise InputError(f"{path}: no such file, folder or installed package")
        yield installed, None
    elif path.is_dir():
        yield folder_as_chosen(path, environment), None
    elif path.suffix.lower() != ".whl":
        yield from_file(path), None
    else:
        from nativefix._commands.show_wheel import open_to_show  # Slow to import.

        with open_to_show(path) as wheel:
            yield from_wheel(wheel, environment), wheel


def _not_included(scene: Scene, include: Sequence[str]) -> Iterator[Finding]:
    for name in include:
        if scene.startup.process.lookup(name).missing:
            advice = Advice("Name its folder with --add-path.")
            message = f"--include names {name}, which was not found"
            yield Finding("library-missing", "error", name, message, actions=(advice,))


def _faults_of_stacks(scene: Scene) -> Iterator[Finding]:
    """Nothing that imports a stack is sound if that does not load.

    Binding all of its symbols takes time, which a wheel spends only on suspicion.
    """
    loads, target = scene.startup.loads, scene.target
    if loads and not (target.wheel and all(load.ok for load in loads)):
        for stack in (each for each in scene.startup.imported if each.name in scene.startup.stacks):
            found = check(predict_import(scene.environment, stack, target.files, Machine())[0])
            yield from (finding for finding in found if finding.severity == "error")
