"""The one model under every command: a process, predicted or observed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from functools import cached_property
from typing import cast

from nativefix._core.catalog import kind_of
from nativefix._environment.discover import Environment
from nativefix._model.frozen import frozen
from nativefix._model.gpu import Machine
from nativefix._model.load import Load, Module
from nativefix._platforms.base import Adjustments
from nativefix._platforms.process import Process
from nativefix._scene.alternatives import alternatives, choose
from nativefix._scene.startup import Startup
from nativefix._scene.target import Target
from nativefix._scene.traits import abi_suffix, cuda_major, is_extension
from nativefix._stacks.base import Framework
from nativefix._stacks.registry import TORCH
from nativefix._stacks.torch.installation import Torch
from nativefix._stacks.torch.release import Fit, fit


@frozen(eq=False)
class Scene:
    target: Target
    environment: Environment
    machine: Machine
    startup: Startup
    """The process just before the target's binaries load."""
    loads: Mapping[str, Load]
    """For every member."""
    entries: tuple[str, ...]
    """The members that no other brings in. Only their loads say what was mapped and unbound."""
    after: Mapping[Module, Process]
    """By the root of an entry's load, the process that it leaves behind."""
    needs_preload: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For an entry that cannot find other members, those that must be loaded before it."""
    adjustments: Adjustments = field(default_factory=Adjustments)
    observed: bool = False
    """The files are those that a real process mapped."""
    first_use: Mapping[str, Load] = field(default_factory=dict)
    """For an entry that goes on to open GPU libraries by name, its load with those added."""
    has_hook: bool = False
    """The import hook is installed, and was taken into account."""

    @property
    def torch(self) -> Torch | None:
        """The environment's torch, if it is for the same platform as the target."""
        return cast(Torch | None, self.startup.stacks.get(TORCH.name))

    @cached_property
    def alternatives(self) -> tuple[tuple[str, ...], ...]:
        return () if self.observed else alternatives(self.target.members)

    @cached_property
    def unused(self) -> frozenset[str]:
        """The alternatives that would be passed over, and other systems' binaries."""
        own, members = self.startup.platform.format, self.target.members
        foreign = frozenset(name for name in members if members[name].binary.format != own)
        return foreign.union(
            name
            for group in self.alternatives
            for name in set(group) - {choose(group, self.loads, self.torch, self.environment)}
        )

    @cached_property
    def used(self) -> Mapping[str, Module]:
        return {name: m for name, m in self.target.members.items() if name not in self.unused}

    @property
    def used_loads(self) -> Mapping[str, Load]:
        return {name: self.loads[name] for name in self.entries if name not in self.unused}

    @cached_property
    def opened_later(self) -> frozenset[str]:
        """The names that `first_use` adds to the loads."""
        return frozenset(
            lookup.name
            for name, load in self.first_use.items()
            for lookup in load.lookups[len(self.loads[name].lookups) :]
            if not lookup.lazy
        )

    @cached_property
    def standalone(self) -> frozenset[Module]:
        """The members that load outside Python."""
        return frozenset(x for x in self.target.members.values() if stands_alone(self.target, x))

    @cached_property
    def uses_torch(self) -> bool:
        return builds_on(self.target, TORCH)

    @cached_property
    def fit(self) -> Fit:
        """The torch releases that it was built for."""
        target = self.target
        binaries = [] if target.name == "torch" else [x.binary for x in self.used.values()]
        return fit(binaries, target.requirements, target.name, target.version)

    @cached_property
    def cuda(self) -> int | None:
        """The CUDA major that it was built with."""
        return next(filter(None, (cuda_major(x.binary) for x in self.used.values())), None)

    def name_of(self, module: Module) -> str:
        """A member's name; for any other module, its path."""
        return self.target.member_names.get(module.binary) or str(module.path)


def builds_on(target: Target, stack: Framework) -> bool:
    return target.requirement(stack.name) is not None or any(
        stack.is_linked_by(module.binary) for module in target.members.values()
    )


def stands_alone(target: Target, module: Module) -> bool:
    """Whether it loads outside Python: a program, a lone library that names its own needs, or
    one that its package puts into LD_PRELOAD.
    """
    # Where imports name their library, as on Windows, it is the process that supplies the folders.
    lone = target.kind == "file" and not module.binary.binds_by_library
    return (
        module.binary.is_program
        or (lone and not (abi_suffix(module.path.name) or is_extension(module)))
        or _is_for_preloading(target, module)
    )


def _is_for_preloading(target: Target, module: Module) -> bool:
    if target.kind != "installed" or "preload" not in module.path.name:
        return False
    needs_python = is_extension(module) or "torch" in map(kind_of, module.binary.needed)
    return not needs_python and target.mentions(rb"LD_PRELOAD")
