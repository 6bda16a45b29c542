"""The values that `repair` exchanges with a platform's packager."""

from __future__ import annotations

import os
import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from nativefix._core.catalog import identify
from nativefix._model.binary import Binary
from nativefix._model.findings import Finding
from nativefix._model.frozen import frozen
from nativefix._model.load import Module
from nativefix._platforms.registry import SYSTEMS, platform_named, platform_of

if TYPE_CHECKING:
    from nativefix._platforms.base import Platform
    from nativefix._platforms.packager import Packager
    from nativefix._wheel.archive import Wheel

Provider = Literal[
    "wheel",
    "system",
    "driver",
    "torch",
    "requirement",
    "optional",
    "bundled",
    "excluded",
    "missing",
]


@dataclass(frozen=True)
class Dependency:
    """A library that the wheel needs, and who provides it once the wheel is repaired."""

    name: str
    """As the binaries ask for it."""
    provider: Provider
    needed_by: tuple[str, ...] = ()
    """Members of the wheel, and the `name`s of bundled libraries."""
    lazy: bool = False
    """Somebody opens it after load time: a delay import, a companion, or one from `include`."""
    keep_name: bool = False
    """It must not be renamed: it is opened by name, or torch's copy is to win over it."""
    member: str | None = None
    """For "wheel": the member that provides it, unless the package chooses among several."""
    requirement: str | None = None
    """For "requirement": what to add to Requires-Dist."""
    included: bool = False
    """The option `include` names it."""
    installed_as: str | None = None
    """For "requirement", if the wheel has one already that brings it: its path in site-packages."""
    subfolder: str = ""
    """For "bundled": where a plug-in lies, seen from the library that opens it."""
    _module: Module | None = field(default=None, repr=False, compare=False)
    """For "bundled", and perhaps for "excluded": the library on this machine."""

    @property
    def found_at(self) -> Path | None:
        return self._module.path if self._module else None

    @property
    def module(self) -> Module:
        assert self._module is not None
        return self._module


class Plugin(NamedTuple):
    """A library that another may open by name, though the catalog does not know of it."""

    name: str
    module: Module
    subfolder: str = ""
    obstacle: str = ""
    """Why it cannot be bundled unasked, if it cannot."""


@dataclass(frozen=True)
class Copy:
    """A file of this machine that becomes a member."""

    source: Path
    member: str


@dataclass(frozen=True)
class Edit:
    """Every change to one binary, be it a member of the input or a `Copy`."""

    member: str
    rename: Mapping[str, str] = field(default_factory=dict)
    """New names for needed libraries."""
    strip: bool = False
    # ELF only:
    remove: tuple[str, ...] = ()
    """Needed libraries to forget."""
    soname: str | None = None
    rpath: tuple[str, ...] | None = None
    clear_executable_stack: bool = False

    @property
    def changes_something(self) -> bool:
        return self != Edit(self.member)


@frozen
class WheelLayout:
    """The part of a plan that depends on the operating system."""

    platforms: tuple[str, ...]
    """The platform tags of the result."""
    copies: tuple[Copy, ...] = ()
    edits: tuple[Edit, ...] = ()
    moves: Mapping[str, str] = field(default_factory=dict)
    """New names for members of the input. An `Edit` uses the old one."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Small members to add or replace."""
    dll_folders: tuple[str, ...] = ()
    """For the loader to register with Windows, relative to site-packages."""
    preloads: tuple[str, ...] = ()
    """For the loader to open by full path, in order, relative to site-packages.

    torch's and pip's GPU libraries need no entry: they follow from the dependencies.
    """
    findings: tuple[Finding, ...] = ()
    """An error among them refuses the wheel."""


@frozen(kw_only=True)
class LayoutOptions:
    """The options of `repair` that shape the repaired wheel's files."""

    add_paths: Sequence[str | os.PathLike[str]] = ()
    exclude: Sequence[str] = ()
    lib_sdir: str = ".libs"
    strip: bool = False
    compression_level: int | None = None
    namespace_packages: Sequence[str] = ()
    plat: str | None = None
    only_plat: bool = False
    update_tags: bool = True
    ldpaths: Sequence[str | os.PathLike[str]] | None = None
    isa_check: bool = True
    no_mangle: Sequence[str] = ()
    no_mangle_all: bool = False
    ignore_existing: bool = False
    with_mangle: bool = False
    analyze_existing: bool = False
    analyze_existing_exes: bool = False
    custom_patch: bool = False
    include_symbols: bool = False
    include_imports: bool = False


@frozen
class Job:
    wheel: Wheel
    binaries: Mapping[str, Binary]
    """By member: those of the wheel's own format and architecture."""
    options: LayoutOptions
    platform: Platform
    machine: str
    mentions_torch: bool
    """The wheel requires torch, or one of its binaries links to it."""
    variables: Mapping[str, str]

    @property
    def packager(self) -> Packager:
        return self.platform.packager

    def is_bundled(self, member: str) -> bool:
        """Whether some repair tool, rather than the maintainer, put this binary here."""
        identity = identify(posixpath.basename(member))
        folder = posixpath.dirname(self.wheel.site_path(member) or member)
        is_ours = (
            folder == self.library_folder and f"{folder}/__init__.py" not in self.wheel.members
        )
        return is_ours or folder.endswith(".libs") or bool(identity and identity.renamed)

    @property
    def library_folder(self) -> str:
        """Where bundled libraries go, relative to site-packages."""
        return self.wheel.path.name.partition("-")[0] + self.options.lib_sdir

    @property
    def platforms(self) -> tuple[str, ...]:
        """The platform tags of the input, in the order of its file name."""
        return tuple(self.wheel.path.stem.rpartition("-")[2].split("."))


def binaries_to_load(
    binaries: Mapping[str, Binary], tags: Sequence[str], plat: str | None = None
) -> Mapping[str, Binary]:
    """Wheels also carry binaries as data, such as launchers for other systems."""
    suitable = (x for x in binaries.values() if platform_of(x).packager.suits(x, tags))
    kinds = Counter((x.format, x.machine) for x in suitable)
    if not kinds:
        return {}
    (format, machine), _ = kinds.most_common(1)[0]
    own = {name: x for name, x in binaries.items() if (x.format, x.machine) == (format, machine)}
    return platform_named(SYSTEMS[format]).packager.loaded_together(own, [plat or "", *tags])
