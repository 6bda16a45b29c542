"""The libraries that a target gets from the distributions that it requires."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from packaging.utils import canonicalize_name

from nativefix._core.catalog import identify
from nativefix._environment.discover import Environment
from nativefix._environment.distributions import Distribution, find_distributions
from nativefix._environment.requirements import applying, has_variant, marker_values
from nativefix._model.binary import Binary
from nativefix._model.frozen import frozen
from nativefix._model.load import Module
from nativefix._platforms.hashed_names import is_hashed
from nativefix._platforms.registry import platform_of
from nativefix._scene.alternatives import named_torch
from nativefix._scene.target import Target
from nativefix._scene.target_readers import from_distribution
from nativefix._scene.traits import abi_suffix, is_extension

if TYPE_CHECKING:
    from packaging.requirements import Requirement


class RequiredLibrary(NamedTuple):
    distribution: Distribution
    path: str
    """From its site folder. Some, like MKL, install into the prefix's lib, which is above."""
    module: Module


@frozen
class RequiredLibraries:
    target: Target
    environment: Environment

    def find(self, name: str, user: Binary, seen: Module | None = None) -> RequiredLibrary | None:
        """`seen` is a copy that a search came to. It may lie in a build's own environment."""
        for distribution in (*self._installed, *self.hosts, *self._around(seen)):
            if found := self._in(distribution, name, user):
                return found
        return None

    @cached_property
    def hosts(self) -> list[Distribution]:
        """For an installed package of plug-ins alone, those into whose folders it puts them."""
        target = self.target
        if not self._has_only_plug_ins:
            return []
        folders = tuple({f"{x.partition('/')[0]}/" for x in target.members} - {"../", "nvidia/"})
        return [
            each
            for each in self.environment.distributions.values()
            if each.name != target.name and any(x.startswith(folders) for x in each.binaries)
        ]

    def absent_host(self, missing: Iterable[str]) -> str | None:
        """The package that such a one and a library that it lacks are named after.

        openmm-cuda-12 needs libOpenMM.so, and does not require openmm.
        """
        host = self.target.name.partition("-")[0]
        if host in self.environment.distributions or not self._has_only_plug_ins or self.hosts:
            return None
        return host if any(_stem(name) == host and not identify(name) for name in missing) else None

    @cached_property
    def _has_only_plug_ins(self) -> bool:
        target = self.target
        if target.kind != "installed" or any(map(abi_suffix, target.members)) or target.sources():
            return False
        return not any(map(is_extension, target.members.values()))

    def extra_with(self, file: Path) -> str | None:
        """The distribution that a file belongs to, if only an extra of the target brings that."""
        for name in {canonicalize_name(each.name) for each in self.target.requires}:
            installed = self.environment.distributions.get(name)
            if installed and name != self.target.name and file in installed.binaries.values():
                return name
        return None

    def is_imported(self, distribution: Distribution) -> bool:
        """Whether the target's code imports it, which is what loads its libraries."""
        names = "|".join(map(re.escape, sorted(distribution.top_level)))
        pattern = rf"\b(?:import(?: [\w.]+,)*|from) (?:{names})\b"
        return bool(names) and self.target.mentions(pattern.encode())

    def is_loaded(self, library: RequiredLibrary) -> bool:
        """Whether it is in the process before the target's binaries come.

        Code that opens libraries may name it, or call a `load_library` that leads to its owner's.
        """
        target, owner = self.target, library.distribution
        if owner in self.hosts or self.is_imported(owner):
            return True
        stem = re.escape(library.module.path.name.partition(".")[0])
        named = rf"""["'/]{stem}\.""".encode()
        return target.loads_libraries and (
            target.mentions(named)
            or from_distribution(owner, self.environment, target.files).mentions(named)
        )

    def awaited(self, name: str) -> list[Requirement]:
        """The requirements that are not installed, and whose names suggest this library, or a
        package that its users have on their search path.

        So does the target's own version: that is how the parts of one project require each other.
        """
        members = self.target.members.values()
        hints = [_stem(name)]
        hints += (x for user in members if name in user.binary.needed for x in self._searched(user))
        stems = {canonicalize_name(hint) for hint in hints} - {"torch", "nvidia"}

        def suggests(requirement: Requirement, own: str) -> bool:
            spellings = (f"-{own}-", f"-{own.removeprefix('lib')}-")
            named = any(f"-{x}-" in each or own == f"py{x}" for x in stems for each in spellings)
            is_part = str(requirement.specifier) == f"=={self.target.version}"
            is_prefix = any(x.startswith(f"{own}-") for x in stems)  # mkl_rt comes with mkl.
            return named or ((is_part or is_prefix) and not identify(name))

        return [each for each in self.absent if suggests(each, canonicalize_name(each.name))]

    @cached_property
    def unmet(self) -> list[Requirement]:
        """The absent requirements that do no harm to install. A build of torch must be chosen."""
        installed = ("torch", *self.environment.distributions)
        return [each for each in self.absent if not has_variant(each.name, installed)]

    @cached_property
    def absent(self) -> list[Requirement]:
        """The requirements that are not installed."""
        installed = self.environment.distributions
        return [x for x in self.target.requirements if canonicalize_name(x.name) not in installed]

    def _searched(self, user: Module) -> Iterator[str]:
        """The other packages that a binary's RPATH leads into."""
        site = self.target.site
        for entry in user.binary.search_path:
            written = re.sub(r"\$\{?ORIGIN\}?", lambda _: str(user.path.parent), entry)
            folder = Path(os.path.normpath(written))
            if site in folder.parents:
                package = folder.relative_to(site).parts[0]
                if not user.path.is_relative_to(site / package):
                    yield package

    @cached_property
    def _installed(self) -> list[Distribution]:
        names = brought_by(self.target.requirements, self.environment) - {self.target.name}
        return [self.environment.distributions[name] for name in sorted(names)]

    def _around(self, seen: Module | None) -> Iterator[Distribution]:
        wanted = {canonicalize_name(each.name) for each in self.target.requirements}
        for each in find_distributions(seen.path.parents) if seen and wanted else ():
            if each.name in wanted:
                yield each

    def _in(self, distribution: Distribution, name: str, user: Binary) -> RequiredLibrary | None:
        key = user.key
        torch = self.environment.distributions.get("torch")
        release = tuple(torch.version.split(".")[:2]) if torch else None
        stem, files = key(name).split(".")[0], distribution.binaries
        namesakes = (path for path in files if key(files[path].name).split(".")[0] == stem)
        # Of its builds for several torches, it loads that for the installed one.
        for path in sorted(namesakes, key=lambda path: named_torch(path) != release):
            file = files[path]
            # What a repair tool bundled is private, unless the target was linked to that very copy.
            if ".libs/" in path and not is_hashed(name) and distribution not in self.hosts:
                continue
            module = self.target.files.readable(file)
            if (
                module
                and key(name) in (key(file.name), key(module.link_name))
                and (module.binary.format, module.binary.machine) == (user.format, user.machine)
                and not platform_of(user).comes_with_system(module)
            ):
                return RequiredLibrary(distribution, path, module)
        return None


def brought_by(requirements: Iterable[Requirement], environment: Environment) -> set[str]:
    """The names of the installed distributions that these requirements bring, however far down."""
    seen: set[tuple[str, str]] = set()
    pending, values = list(requirements), marker_values(environment.python)
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen and name in environment.distributions:
                seen.add((name, extra))
                pending += applying(environment.distributions[name].requires, values, extra)
    return {name for name, _ in seen}


def _stem(library: str) -> str:
    return re.sub(r"^lib|\.(?:so|dll).*", "", library.lower())
