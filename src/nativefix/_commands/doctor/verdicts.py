"""One status for each package, from the findings that bear on it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nativefix._commands.doctor.result import Status
from nativefix._commands.doctor.survey import Survey
from nativefix._commands.doctor.whole import uses_cuda
from nativefix._model.findings import Finding, has_error
from nativefix._model.frozen import frozen
from nativefix._scene.scene import Scene
from nativefix._scene.traits import vendor
from nativefix._stacks.registry import UNKNOWN, stack_of


@frozen
class PackageVerdict:
    name: str
    version: str | None
    status: Status
    findings: tuple[Finding, ...]
    scene: Scene | None
    """None if its loading was not predicted, and only a check of the environment names it."""


def verdicts(survey: Survey) -> dict[str, PackageVerdict]:
    """For each package that was checked, or that a finding names."""
    scenes = {scene.target.name: scene for scene in survey.scenes}
    result: dict[str, PackageVerdict] = {}
    for name in dict.fromkeys([*scenes, *(x.package for x in survey.findings if x.package)]):
        scene, recorded = scenes.get(name), survey.environment.distributions.get(name)
        version = scene.target.version if scene else recorded.version if recorded else None
        findings = tuple(each for each in survey.findings if _bears_on(each, name, scene))
        result[name] = PackageVerdict(name, version, _status(findings, scene), findings, scene)
    return {name: _in_company(verdict, result) for name, verdict in result.items()}


def _bears_on(finding: Finding, name: str, scene: Scene | None) -> bool:
    """A fault of the driver names no package, and bears on all that use it."""
    is_of_driver = finding.gpu_only and not finding.package
    return finding.package == name or (is_of_driver and scene is not None and uses_cuda(scene))


def _status(findings: Sequence[Finding], scene: Scene | None) -> Status:
    if has_error(findings):
        return "broken"
    if any(each.gpu_only for each in findings) or (scene and _is_built_for_cpu(scene)):
        return "cpu-only"
    return "unchecked" if _has_gaps(findings) else "works"


def _in_company(verdict: PackageVerdict, others: Mapping[str, PackageVerdict]) -> PackageVerdict:
    """A package is no better than the framework that it imports, or a stack than its back end."""
    scene = verdict.scene
    if scene is None or verdict.status == "broken":
        return verdict
    imported = (others[each.name] for each in scene.startup.imported if each.name in others)
    errors = [x for each in imported for x in each.findings if x.severity == "error"]
    if any(not error.gpu_only for error in errors):
        return replace(verdict, status="broken")
    if errors and scene.uses_torch:
        return replace(verdict, status="cpu-only")
    stack = scene.target.stack
    if verdict.name == stack.name and not scene.target.members:
        parts = [
            x.status for x in others.values() if x is not verdict and stack_of(x.name) is stack
        ]
        return replace(verdict, status="works" if set(parts) == {"works"} else "cpu-only")
    return verdict


def _is_built_for_cpu(scene: Scene) -> bool:
    """A stack that has builds for GPUs, in one that is not."""
    target, torch = scene.target, scene.torch
    if target.name == "torch":
        return torch is not None and not (torch.cuda or torch.hip)
    is_stack = target.stack is not UNKNOWN and bool(target.members)
    has_gpu_part = scene.first_use or any(vendor(x.binary) for x in scene.used.values())
    return is_stack and not has_gpu_part


def _has_gaps(findings: Iterable[Finding]) -> bool:
    return any(each.code == "unchecked" for each in findings)
