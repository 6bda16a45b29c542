"""Keeping `doctor`'s advice for one package from harming the others."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from nativefix._commands.doctor.survey import Survey
from nativefix._commands.doctor.verdicts import PackageVerdict
from nativefix._environment.distributions import Distribution
from nativefix._environment.requirements import applying, marker_values
from nativefix._model.actions import (
    Action,
    Nativefix,
    Rebuild,
    Repair,
    Replace,
    Require,
    RequireTorch,
    RequireTorchForGpu,
    Run,
)
from nativefix._model.findings import Finding
from nativefix._scene.scene import Scene
from nativefix._stacks.registry import TORCH, UNKNOWN
from nativefix._stacks.torch import index as torch_index
from nativefix._stacks.torch.installation import installed_torch

_FOR_WANT_OF_PACKAGES = ("import-failed", "library-missing", "unchecked")


def advised(
    findings: Iterable[Finding],
    survey: Survey,
    verdicts: Mapping[str, PackageVerdict],
    machine: Sequence[str],
) -> Iterator[Finding]:
    """The findings that a user can act on, with the actions that cure and do no harm.

    `machine` has the flags with which the user described one.
    """
    for finding in findings:
        # What works here as it is needs no patch. Its authors are told by `show`.
        if finding.severity == "error" or not _is_for_authors(finding):
            kept = (_harmless(x, finding, survey, verdicts, machine) for x in finding.actions)
            yield replace(finding, actions=tuple(filter(None, kept)))


def _harmless(
    action: Action,
    finding: Finding,
    survey: Survey,
    verdicts: Mapping[str, PackageVerdict],
    machine: Sequence[str],
) -> Action | None:
    package = finding.package
    scene = verdicts[package].scene if package in verdicts else None
    # `fix` replaces no package for less than an error. torch's partners get a command of pip's.
    if (
        isinstance(action, Replace)
        and finding.severity != "error"
        and package not in TORCH.partners
    ):
        return Nativefix(("find", action.package.name, *machine))
    if isinstance(action, Replace | Rebuild) and scene and _has_no_source(scene):
        return Nativefix(("fix", action.package.name, *machine))
    torch = survey.environment.distributions.get("torch")
    if isinstance(action, Require) and torch and finding.code in _FOR_WANT_OF_PACKAGES:
        return _sparing(action, torch, survey, finding, machine)
    if isinstance(action, RequireTorch | RequireTorchForGpu):
        wanted = action if isinstance(action, RequireTorch) else RequireTorch()
        if set(_losers(wanted, survey, verdicts.values())) - {package}:
            # Where torch itself is at fault it must change, and the others with it.
            return Nativefix(("fix", *machine)) if package == "torch" else None
    return action


def _sparing(
    action: Require, torch: Distribution, survey: Survey, finding: Finding, machine: Sequence[str]
) -> Action:
    """What it installs may be built for a torch of its own, and would bring that.

    A pin does not do for torch's partners, whose build must match too, nor for a torch outside the
    environment's own site, which uv does not see.
    """
    has_partner = any(each.startswith(TORCH.partners) for each in action.requirements)
    if torch.site == survey.environment.python.platlib and not has_partner:
        return Require(tuple(dict.fromkeys((*action.requirements, f"torch=={torch.version}"))))
    return Nativefix(("fix", finding.package, *machine)) if finding.severity == "error" else action


def _is_for_authors(finding: Finding) -> bool:
    """Its remedy patches the package's files, or gives them another search path."""
    return any(
        (isinstance(each, Run) and each.words[0] == "patchelf")
        or (isinstance(each, Repair) and finding.code == "library-not-on-path")
        for each in finding.actions
    )


def _has_no_source(scene: Scene) -> bool:
    """The stacks publish wheels alone, and have build systems of their own."""
    return scene.target.stack is not UNKNOWN


def _losers(
    wanted: RequireTorch, survey: Survey, verdicts: Collection[PackageVerdict]
) -> Iterator[str]:
    """The packages that suit the installed torch, and would not suit the wanted one."""
    environment = survey.environment
    torch = installed_torch(environment)
    if torch is None:
        return
    release = ".".join(wanted.version.split(".")[:2])
    for verdict in verdicts:
        scene = verdict.scene
        if scene and verdict.status != "broken" and scene.fit.symbols:
            is_tied = release != torch.release and not scene.fit.stable_abi
            too_old = scene.fit.stable_abi and release and release not in scene.fit.releases
            if is_tied or too_old or (wanted.cuda and scene.cuda not in (None, wanted.cuda)):
                yield verdict.name
    markers = marker_values(environment.python)
    version = wanted.version or torch_index.index().versions[-1].version
    for distribution in environment.distributions.values():
        on_torch = (each for each in distribution.requires if each.name.lower() == "torch")
        for requirement in applying(on_torch, markers):
            allows = partial(requirement.specifier.contains, prereleases=True)
            if allows(torch.version) and not allows(version):
                yield distribution.name
