"""Which of a finding's actions a plan may take, the smallest change first."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from nativefix._environment.requirements import has_variant
from nativefix._model import actions as do
from nativefix._model.findings import Finding
from nativefix._plans.demands import Packages
from nativefix._plans.plan import Assessment

_AUTOMATIC = (
    *(do.InstallHook, do.Delete),
    *(do.Remove, do.Require, do.RequireLibrary, do.RequireTorch, do.RequireTorchForGpu),
    *(do.Reinstall, do.Replace, do.Rebuild, do.Conda),
)
_TORCH = (do.RequireTorch, do.RequireTorchForGpu)


def wants_cure(finding: Finding) -> bool:
    return finding.severity == "error" or bool(_harmless(finding))


def _harmless(finding: Finding) -> list[do.Action]:
    """What is short of an error is cured only if that changes no package."""
    if finding.code == "bad-record":
        return [action for action in finding.actions if isinstance(action, do.Delete)]
    matters = finding.severity == "warning" or finding.gpu_only
    return [action for action in finding.actions if matters and isinstance(action, do.InstallHook)]


def alternatives(finding: Finding, seen: Assessment, keep: Collection[str]) -> list[do.Action]:
    offered = dict.fromkeys(x for action in finding.actions for x in _with_fallbacks(action))
    if finding.severity != "error":
        return _harmless(finding)
    for_machine = _machine_demands_torch(finding, seen)

    def is_allowed(action: do.Action) -> bool:
        if not isinstance(action, _TORCH):
            return is_automatic(action)
        return for_machine or finding.package in keep or _most_agree_on(action, seen)

    def rank(action: do.Action) -> int:
        if isinstance(action, do.Require):  # One NumPy 1 is less than several new packages.
            return 1 if len(_asking_for(action, seen)) > 1 else 3
        if isinstance(action, _TORCH):
            return 0 if for_machine else 4
        return {do.InstallHook: 0, do.Rebuild: 5, do.Delete: 6}.get(type(action), 2)

    return [*_absent_requirements(finding, seen), *sorted(filter(is_allowed, offered), key=rank)]


def is_automatic(action: do.Action) -> bool:
    """The others are for the user, such as setting a variable."""
    if isinstance(action, do.InOrder):
        return all(map(is_automatic, action.steps))
    return isinstance(action, _AUTOMATIC)


def _with_fallbacks(action: do.Action) -> Iterator[do.Action]:
    """Where one build of a package fails, another release or a build of our own may do."""
    if not isinstance(action, do.Reinstall | do.Replace | do.Rebuild | do.Repair):
        yield action
    elif action.package.name == "torch":
        yield do.Reinstall(action.package)
    elif isinstance(action, do.Replace) and not action.source_may_do:
        yield action
    else:
        if isinstance(action, do.Reinstall):
            yield action
        yield do.Replace(action.package)
        yield action if isinstance(action, do.Rebuild) else do.Rebuild(action.package)


def _absent_requirements(finding: Finding, seen: Assessment) -> list[do.Action]:
    """An import may fail only because its package was installed without them."""
    if finding.code != "import-failed" or any(map(is_automatic, finding.actions)):
        return []
    packages = Packages(seen.environment)
    own = (each for each in packages.demands if each.by == finding.package)
    absent = tuple(str(x.requirement) for x in own if not has_variant(x.name, packages.versions))
    return [do.Require(absent)] if absent else []


def _machine_demands_torch(finding: Finding, seen: Assessment) -> bool:
    if "torch" not in seen.environment.distributions:
        return True
    if finding.code == "cpu-only-torch":
        return bool(seen.machine.gpus)
    return finding.package == "torch" and finding.code in ("gpu-arch-missing", "driver-too-old")


def _most_agree_on(torch: do.Action, seen: Assessment) -> bool:
    """The installed torch has its own vote, and those of the packages that work with it."""
    return len(_asking_for(torch, seen)) > 1 + len(seen.content_with_torch)


def _asking_for(action: do.Action, seen: Assessment) -> set[str]:
    return {x.package for x in seen.findings if x.severity == "error" and action in x.actions}
