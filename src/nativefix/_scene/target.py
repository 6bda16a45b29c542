"""What is being inspected: a binary, a folder, a wheel or an installed package."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from nativefix._environment.requirements import applying, requirement_on
from nativefix._model.actions import Package
from nativefix._model.binary import Binary
from nativefix._model.frozen import frozen
from nativefix._model.load import Module
from nativefix._platforms.files import Files
from nativefix._stacks.base import Stack
from nativefix._stacks.registry import UNKNOWN, stack_of

if TYPE_CHECKING:
    from packaging.requirements import Requirement
    from packaging.tags import Tag

    from nativefix._runtime.wheel_manifest import Manifest

# Each starts with fixed bytes, which makes the search faster than that for all at once.
_LOADS_LIBRARIES = (
    rb"DLL(?:(?<=CDLL)|(?<=WinDLL))",
    rb"LoadLibrary",
    rb"load_(?:library|nvidia_dynamic)",
    rb"add_dll_directory",
)


@frozen(eq=False)
class Target:
    kind: Literal["file", "folder", "wheel", "installed", "process"]
    name: str
    site: Path
    """The folder that its packages are, or would be, imported from."""
    files: Files
    members: Mapping[str, Module]
    """Its binaries, by the name that the user knows them under."""
    damaged: Mapping[str, str]
    """What is wrong with each binary that cannot be read."""
    sources: Callable[[], Mapping[str, Callable[[], bytes]]] = dict
    """Readers for its Python files, by their path under `site`."""
    version: str | None = None
    requires: tuple[Requirement, ...] = ()
    tags: frozenset[Tag] = frozenset()
    manifest: Manifest | None = None
    """What its loader does, if nativefix has repaired it."""
    wheel: Path | None = None
    lost: tuple[str, ...] = ()
    """The binaries that were installed with it, and are gone."""
    marker_values: Mapping[str, str] = field(default_factory=dict)
    description: Callable[[], str] = str
    """A reader for the text of its metadata."""

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name

    @cached_property
    def stack(self) -> Stack:
        """What is known of its habits. Only an installed package is judged by them."""
        return stack_of(self.name) if self.kind == "installed" else UNKNOWN

    @property
    def package(self) -> Package:
        installed = self.kind == "installed" and self.version is not None
        return Package(self.name, self.version, installed, self.wheel)

    @cached_property
    def requirements(self) -> list[Requirement]:
        """What it requires where it runs, with no extra."""
        return applying(self.requires, self.marker_values)

    @cached_property
    def member_names(self) -> Mapping[Binary, str]:
        return {module.binary: name for name, module in self.members.items()}

    @cached_property
    def loads_libraries(self) -> bool:
        """Whether its Python code opens libraries itself, in ways that no binary tells."""
        return any(map(self.mentions, _LOADS_LIBRARIES))

    def mentions(self, pattern: bytes) -> bool:
        """Whether its own Python code has a match, the loader that nativefix added apart."""
        own = (read for name, read in self.sources().items() if not name.startswith("_nativefix_"))
        search = re.compile(pattern).search
        return any(search(read()) for read in own)

    def requirement(self, name: str) -> Requirement | None:
        return requirement_on(name, self.requires, self.marker_values)
