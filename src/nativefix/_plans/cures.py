"""What each kind of action adds to a plan."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nativefix._core.catalog import identify
from nativefix._model import actions as do
from nativefix._plans.choices import (
    MAX_REASONS,
    MAX_TRIED,
    Chooser,
    RuledOut,
    choosing,
    passed_over,
    within,
)
from nativefix._plans.conda import CondaInstaller, left_to_pixi
from nativefix._plans.demands import Demand, Packages
from nativefix._plans.owners import owner_of
from nativefix._plans.plan import Assessment, Conflict, Plan, ProjectSource
from nativefix._plans.resolution import Resolver
from nativefix._plans.sources import is_from_wheel_file, own_source
from nativefix._releases.finder import Finder
from nativefix._stacks.registry import TORCH


class Cures:
    """Each method returns a larger plan, or raises `Conflict`."""

    def __init__(
        self, target: Assessment, finder: Finder, keep: Collection[str], ruled_out: RuledOut
    ) -> None:
        self._target, self._finder, self._ruled_out = target, finder, ruled_out
        self._environment, self._keep = target.environment, keep
        self._installed = target.environment.distributions
        self._resolver = Resolver(target.environment, finder, keep)
        self._choose = Chooser(self._resolver, finder, ruled_out)
        self._conda = CondaInstaller(target.environment)

    def add(self, plan: Plan, action: do.Action) -> Plan:  # noqa: C901 (it is a table)
        match action:
            case do.InstallHook():
                return replace(plan, hook=True)
            case do.Delete(paths):
                return replace(plan, deletions=tuple(dict.fromkeys((*plan.deletions, *paths))))
            case do.InOrder(steps):
                return self._in_order(plan, steps)
            case do.Remove(names):
                return self._remove(plan, names)
            case do.Require(requirements):
                for requirement in map(Requirement, requirements):
                    plan = self._require(plan, requirement)
                return plan
            case do.RequireLibrary():
                return self._library(plan, action)
            case do.RequireTorch():
                return self._torch(plan, action)
            case do.RequireTorchForGpu():
                return self._torch(plan, do.RequireTorch())
            case do.Reinstall(package):
                return self._reinstall(plan, package.name)
            case do.Replace(package):
                return self._replace(plan, package.name)
            case do.Rebuild(package, gpus):
                return self._rebuild(plan, package.name, gpus)
            case do.Conda(verb, specs):
                return self._through_conda(plan, verb, specs)
        raise TypeError(f"no plan can hold {action!r}")

    def _in_order(self, plan: Plan, steps: Iterable[do.Action]) -> Plan:
        """Of two that share files, one that must stay does no harm once the other is restored."""
        restores = any(isinstance(step, do.Reinstall) for step in steps)
        for step in steps:
            with suppress(*([Conflict] if restores and isinstance(step, do.Remove) else ())):
                plan = self.add(plan, step)
        return plan

    def _remove(self, plan: Plan, names: Iterable[str]) -> Plan:
        for name in map(canonicalize_name, names):
            if name in self._keep:
                raise Conflict(f"{name} is kept")
            if package := self._conda.package_of(self._installed.get(name)):
                plan = self._through_conda(plan, "remove", [package.name])
            elif name in self._installed and name not in plan.wheels:
                plan = replace(plan, removals=plan.removals | {name})
        return self._resolver.settle(plan)

    def _require(self, plan: Plan, requirement: Requirement) -> Plan:
        name = canonicalize_name(requirement.name)
        if name == "torch" and name not in self._installed:
            return plan if name in plan.chosen else self._torch(plan, do.RequireTorch())
        if Packages(self._environment, plan).meets(Demand("", requirement)):
            return plan
        self._choose.require_movable(plan, name)
        if package := self._conda.package_of(self._installed.get(name)):
            return self._through_conda(plan, "install", [f"{package.name}{requirement.specifier}"])
        return self._choose.search(plan, requirement, self._choose.demands(plan, name))

    def _library(self, plan: Plan, wanted: do.RequireLibrary) -> Plan:
        identity = identify(wanted.name)
        text = identity and identity.requirement(wanted.cuda)
        if not (identity and text):
            raise Conflict(f"no package has {wanted.name}")
        if self._environment.installer == "conda":
            specs = [identity.library.conda_package, f"cuda-version={wanted.cuda}"]
            return self._through_conda(plan, "install", specs)
        requirement = Requirement(text)
        name = canonicalize_name(requirement.name)
        if name in plan.wheels:
            return plan
        # What torch pins counts even while it is not met: that is the fault.
        demands = Packages(self._environment, plan).on(name)
        narrowed, installed = within(requirement, demands), self._installed.get(name)
        if installed and installed.lost_binaries and installed.version in narrowed.specifier:
            return self._reinstall(plan, name)
        self._choose.require_movable(plan, name)
        others = filter(self._choose.is_untried, self._finder.files(narrowed))
        described = map(self._finder.describe, others)
        nothing = [f"no other wheel of {narrowed} is published for this Python", *map(str, demands)]
        return self._choose.pick(plan, name, described, lambda: nothing)

    def _reinstall(self, plan: Plan, name: str) -> Plan:
        installed = self._installed.get(name)
        if name in plan.wheels or name in plan.builds:
            return plan
        if installed is None or own_source(installed):
            raise Conflict()
        if package := self._conda.package_of(installed):
            again = dict.fromkeys((*plan.conda.again, *self._conda.with_parts(package)))
            return replace(plan, conda=replace(plan.conda, again=tuple(again)))
        files = self._finder.files(Requirement(f"{name}=={installed.version}"))
        if (same := next(filter(self._choose.is_installed, files), None)) is None:
            raise Conflict(f"no index has a wheel of {name} {installed.version} for this Python")
        return replace(plan, wheels={**plan.wheels, name: self._finder.describe(same)})

    def _replace(self, plan: Plan, name: str, *, settle: bool = True) -> Plan:
        self._choose.require_movable(plan, name)
        installed = self._installed.get(name)
        if installed is None:
            raise Conflict(f"no installer has a record of {name}, so its origin is unknown")
        if package := self._conda.package_of(installed):
            failed = (x[1] for x in self._ruled_out if isinstance(x, tuple) and x[0] == name)
            others = ",".join(f"!={version}" for version in (package.version, *failed))
            plan = self._through_conda(plan, "install", [f"{package.name}{others}"])
            version = next(x.version for x in plan.conda.link if x.name == package.name)
            return replace(plan, chosen={**plan.chosen, name: version})
        if self._environment.installer == "conda" and name in TORCH.partners:
            with suppress(Conflict):  # No wheel was built for conda's torch.
                return self._back_to_conda(plan, name)
        if is_from_wheel_file(installed) and not self._choose.is_published(name, installed.version):
            raise Conflict(f"{name} came from a wheel file, and the index's may be another project")
        demands = self._choose.demands(plan, name)
        return self._choose.search(plan, Requirement(name), demands, settle=settle)

    def _back_to_conda(self, plan: Plan, name: str) -> Plan:
        plan = replace(plan, removals=plan.removals | {name})
        if package := self._conda.recorded(name):
            return replace(plan, conda=replace(plan.conda, again=(*plan.conda.again, package)))
        return self._through_conda(plan, "install", [name])

    def _torch(self, plan: Plan, wanted: do.RequireTorch) -> Plan:
        """Another build of the wanted release, and failing that the newest release that fits."""
        self._choose.require_movable(plan, "torch")
        if self._environment.installer == "conda":
            spec = "pytorch-gpu" if wanted.cuda else "pytorch"
            cuda = [f"cuda-version={wanted.cuda}"] if wanted.cuda else []
            version = wanted.version and f"={wanted.version}"
            plan = self._through_conda(plan, "install", [spec + version, *cuda])
            new = next((x.version for x in plan.conda.link if x.name == "pytorch"), "")
            return replace(plan, chosen={**plan.chosen, "torch": new})
        installed, texts = self._installed.get("torch"), ["torch"]
        if wanted.version:
            # Another release than the installed one is wanted by a package, which takes no other.
            for_machine = installed and installed.version.partition("+")[0] == wanted.version
            texts = [f"torch=={wanted.version}", *(texts if for_machine else ())]
        searches = [self._finder.search(Requirement(text)) for text in texts]
        fitting = (x for x in chain(*searches) if self._choose.is_untried(x.file))
        reasons: list[str] = []
        for candidate in islice(fitting, MAX_TRIED):
            try:
                return self._resolver.settle(self._with_partners(choosing(plan, candidate)))
            except Conflict as conflict:
                reasons += (f"with torch {candidate.file.version}, {x}" for x in conflict.args)
        reasons = [*self._choose.failures("torch"), *reasons[:MAX_REASONS]]
        nothing = "no torch on the indexes fits; name one with other builds by --extra-index-url"
        raise Conflict(*reasons or [nothing, *passed_over("torch", searches[-1])])

    def _with_partners(self, plan: Plan) -> Plan:
        """Move whatever would not load beside the plan's torch."""
        after = Packages(self._environment, plan)
        objecting = {x.by for x in after.on("torch") if not after.meets(x)}
        for name in sorted((objecting | self._target.torch_users) & set(self._installed)):
            same = Requirement(f"{name}=={self._installed[name].version}")
            if name not in objecting and any(self._choose.beside(plan).search(same)):
                continue
            try:
                plan = self._replace(plan, name, settle=False)
            except Conflict:
                if own_source(self._installed[name]):
                    plan = self._rebuild(plan, name, ())
                elif name in objecting or self._target.statuses.get(name) != "broken":
                    raise
        return plan

    def _rebuild(self, plan: Plan, name: str, gpus: tuple[str, ...]) -> Plan:
        installed = self._installed.get(name)
        if installed is None or name in plan.chosen or self._conda.package_of(installed):
            raise Conflict()
        source = own_source(installed)
        if source is None:
            same = Requirement(f"{name}=={installed.version.partition('+')[0]}")
            search = self._choose.beside(plan).search(same)
            if search.source is None:
                raise Conflict(f"{name} {installed.version} has no source to rebuild it from")
            source = ProjectSource(search.source)
        return replace(plan, builds={**plan.builds, name: replace(source, gpus=gpus)})

    def _through_conda(self, plan: Plan, verb: str, specs: Iterable[str]) -> Plan:
        if (owner := owner_of(self._environment)) and owner.tool == "pixi":
            return replace(plan, conda=left_to_pixi(plan.conda, verb, specs))
        if plan.conda.unlink and (verb == "remove" or not plan.conda.link):
            raise Conflict("conda cannot install and remove in one step; run this again afterwards")
        specs = (*plan.conda.specs, *specs)
        moves_torch = any(spec.startswith("pytorch") for spec in specs)
        names = {*self._keep, *(() if moves_torch else ["torch"])}
        kept = [x for name in names if (x := self._conda.package_of(self._installed.get(name)))]
        solved = self._conda.solve(verb, [*specs, *(x.spec for x in kept if verb != "remove")])
        if lost := {x.name for x in kept} & {x.name for x in solved.unlink}:
            raise Conflict(f"conda would remove {min(lost)}, which is kept")
        return replace(plan, conda=replace(solved, specs=specs, again=plan.conda.again))
