"""A plan, and what it is made from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from nativefix._environment.discover import Environment
from nativefix._model.actions import Action
from nativefix._model.findings import Finding
from nativefix._model.frozen import frozen
from nativefix._model.gpu import Machine
from nativefix._releases.candidate import Candidate, File


class Conflict(Exception):
    """An action cannot be part of the plan. Its arguments are the reasons, as clauses."""


@frozen
class Assessment:
    """What is known about an environment, real or rehearsed."""

    environment: Environment
    machine: Machine
    findings: tuple[Finding, ...]
    statuses: Mapping[str, str]
    torch_users: frozenset[str]
    """The packages whose binaries link torch."""

    @property
    def content_with_torch(self) -> set[str]:
        """Those of them that have no error."""
        return {*self.torch_users} - {x.package for x in self.findings if x.severity == "error"}


@frozen
class ProjectSource:
    """What a package is built from."""

    location: str | File
    """A folder or a URL as pip takes it, or an index's source archive."""
    editable: bool = False
    gpus: tuple[str, ...] = ()


class CondaPackage(NamedTuple):
    name: str
    version: str
    build: str
    url: str
    size: int

    @property
    def spec(self) -> str:
        return f"{self.name}=={self.version}={self.build}"


@frozen
class CondaChanges:
    specs: tuple[str, ...] = ()
    """What was asked of the solver."""
    link: tuple[CondaPackage, ...] = ()
    unlink: tuple[CondaPackage, ...] = ()
    again: tuple[CondaPackage, ...] = ()
    """Those to install again as they are."""


@frozen
class Cure:
    """Why a plan holds some of its changes."""

    finding: Finding
    action: Action
    chosen: Mapping[str, str]
    """The versions that it picked. If one fails, another may do."""
    changed: frozenset[str]
    """Those packages, and whatever they bring."""


class Unsolved(NamedTuple):
    finding: Finding
    reasons: tuple[str, ...]
    """Why each cure is impossible. Empty if only the user can cure it."""


@frozen
class Plan:
    wheels: Mapping[str, Candidate] = field(default_factory=dict)
    builds: Mapping[str, ProjectSource] = field(default_factory=dict)
    removals: frozenset[str] = frozenset()
    conda: CondaChanges = CondaChanges()
    deletions: tuple[Path, ...] = ()
    hook: bool = False
    chosen: Mapping[str, str] = field(default_factory=dict)
    """The versions that cures picked. The other wheels are their dependencies."""
    cures: tuple[Cure, ...] = ()
    unsolved: tuple[Unsolved, ...] = ()

    @property
    def changed(self) -> frozenset[str]:
        conda = (x.name for x in (*self.conda.link, *self.conda.unlink, *self.conda.again))
        return frozenset((*self.wheels, *self.builds, *self.removals, *self.chosen, *conda))


@dataclass(frozen=True)
class Change:
    """One line of a plan."""

    kind: Literal["install", "reinstall", "remove", "rebuild", "delete", "hook"]
    name: str
    """A package; for `delete`, a path."""
    old: str | None = None
    new: str | None = None
    size: int = 0
    """Of the download, in bytes."""
    source: str | None = None
    """For `rebuild`, what is built; "conda" for a package that goes through conda."""


def changes_of(plan: Plan, environment: Environment) -> tuple[Change, ...]:
    """What the cures picked stands before what that brings."""
    versions = {name: each.version for name, each in environment.distributions.items()}
    changes = [Change("remove", name, versions.get(name)) for name in sorted(plan.removals)]
    for name in sorted(plan.wheels, key=lambda name: (name not in plan.chosen, name)):
        old, new = versions.get(name), str(plan.wheels[name].file.version)
        size = plan.wheels[name].size
        changes.append(Change("reinstall" if old == new else "install", name, old, new, size))
    for name, source in plan.builds.items():
        place, old = source.location, versions.get(name)
        if isinstance(place, File):
            changes.append(Change("rebuild", name, old, str(place.version), 0, place.filename))
        else:
            changes.append(Change("rebuild", name, old, old, 0, place))
    unlinked = {each.name: each.version for each in plan.conda.unlink}
    for each in plan.conda.link:
        old = unlinked.pop(each.name, None)
        changes.append(Change("install", each.name, old, each.version, each.size, "conda"))
    changes += (Change("remove", name, old, source="conda") for name, old in unlinked.items())
    for each in plan.conda.again:
        changes.append(
            Change("reinstall", each.name, each.version, each.version, each.size, "conda")
        )
    changes += (Change("delete", str(path)) for path in plan.deletions)
    return (*changes, *([Change("hook", "import hook")] if plan.hook else ()))
