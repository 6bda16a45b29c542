"""Repairing ELF binaries: bundled libraries get names of their own and are reached by RPATH."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import cast

from nativefix._core.catalog import identify
from nativefix._model.actions import Advice
from nativefix._model.findings import Finding
from nativefix._model.frozen import frozen
from nativefix._platforms.layout import Copy, Dependency, Edit, Job
from nativefix._platforms.linux.bundled_names import BundledNames
from nativefix._platforms.linux.elf import ElfBinary
from nativefix._platforms.linux.executable_stack import judge_stack_flag
from nativefix._platforms.linux.plugins import ORIGIN, calls_dlopen, is_system_folder

LIBPYTHON = re.compile(r"(?:.*/)?libpython3(?:\.\d+[a-z]*)?\.so(?:\.\d+)*")
_SCRIPT = """\
#!python
# Added by nativefix: the program has moved to where it can find its libraries.
import os
import sys
from importlib.metadata import distribution

if __name__ == "__main__":
    os.execv(str(distribution({name!a}).locate_file({program!a})), sys.argv)
"""


@frozen
class _Destination:
    """Where a file is installed. No fixed path leads from site-packages to the prefix."""

    in_prefix: bool
    path: PurePosixPath

    def entry_for(self, folder: PurePosixPath | str) -> str:
        root = "/_" * len(PurePosixPath(folder).parts)  # Deep enough for every ".." in it.
        relative = posixpath.relpath(f"{root}/{folder}", f"{root}/{self.path.parent}")
        return "$ORIGIN" if relative == "." else f"$ORIGIN/{relative}"


@dataclass
class Draft:
    """The layout of a wheel, which grows as its members and their libraries are added."""

    job: Job
    dependencies: Mapping[str, Dependency]
    binaries: dict[str, ElfBinary] = field(default_factory=dict)
    copies: dict[str, Copy] = field(default_factory=dict)
    edits: list[Edit] = field(default_factory=list)
    moves: dict[str, str] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    _pending: list[tuple[str, Dependency, _Destination]] = field(default_factory=list)

    @cached_property
    def _names(self) -> BundledNames:
        return BundledNames(self.job, self.dependencies)

    def add_member(self, member: str, binary: ElfBinary) -> None:
        place = self._place(member)
        if place.in_prefix and member.split("/")[1] == "scripts":
            place = self._place_script(member, binary, place)
        kept = [entry for entry in binary.search_path if ORIGIN.match(entry)]
        self._add(member, binary.soname or place.path.name, binary, place, kept)
        self._add_bundled()

    def include(self, dependency: Dependency) -> None:
        self._copy(dependency, _Destination(False, PurePosixPath()))
        self._add_bundled()

    def _add_bundled(self) -> None:
        while self._pending:
            member, dependency, place = self._pending.pop()
            binary = cast(ElfBinary, dependency.module.binary)
            kept = [entry for entry in binary.search_path if entry == "$ORIGIN"]
            soname = None if self._names.is_kept(dependency) else place.path.name
            self._add(member, dependency.name, binary, place, kept, soname)

    def _add(
        self,
        member: str,
        name: str,
        binary: ElfBinary,
        place: _Destination,
        rpath: list[str],
        soname: str | None = None,
    ) -> None:
        rename = {}
        home = self.copies[member].source.parent if member in self.copies else None
        for dependency in self._needs(binary, member, name):
            file = self._file_for(dependency, place, rpath)
            linked = dependency.name in (*binary.needed, *binary.filters, *binary.auxiliaries)
            if file and linked and file.name != dependency.name:
                rename[dependency.name] = file.name
            folders = [file.parent] if file else self._outside(dependency, binary, place)
            reached = _folders(place, rpath)
            lost = dependency.member if not file and dependency.needed_by else None
            if lost and not any(x.startswith("..") for x in reached):
                self.findings.append(_out_of_reach(member, lost))
            rpath += [place.entry_for(each) for each in folders if str(each) not in reached]
            self.findings += (
                x for x in _cut_off(dependency, binary, home) if x not in self.findings
            )
        libpython = [name for name in binary.needed if LIBPYTHON.fullmatch(name)]
        clear_stack, findings = judge_stack_flag(member, binary)
        self.findings += findings
        self.binaries[member] = binary
        edit = Edit(
            member,
            rename,
            strip=self.job.options.strip,
            remove=() if binary.is_program else tuple(libpython),
            soname=soname,
            rpath=None if tuple(rpath) == binary.search_path else tuple(rpath),
            clear_executable_stack=clear_stack,
        )
        self.edits.append(edit)

    def _needs(self, binary: ElfBinary, *names: str) -> Iterator[Dependency]:
        yield from (self.dependencies[name] for name in binary.needed)
        others = (*binary.filters, *binary.auxiliaries)
        yield from (self.dependencies[name] for name in others if name in self.dependencies)
        for dependency in self.dependencies.values():
            # Nothing tells who opens a library from --include, so all that could must reach it.
            included = dependency.included and calls_dlopen(binary)
            if dependency.lazy and (included or not set(names).isdisjoint(dependency.needed_by)):
                yield dependency

    def _file_for(
        self, dependency: Dependency, needer: _Destination, rpath: Sequence[str]
    ) -> PurePosixPath | None:
        """Where the repaired wheel will hold a dependency, if a path can lead there."""
        if dependency.provider == "bundled":
            return self._copy(dependency, needer).path
        if dependency.member is None:
            return None
        # Of several libraries with one name, the one that it already finds must stay its own.
        for folder in (*_folders(needer, rpath), str(needer.path.parent)):
            nearby = _Destination(needer.in_prefix, PurePosixPath(folder, dependency.name))
            if self._member(nearby) in self.job.binaries:
                return nearby.path
        place = self._place(dependency.member)
        return place.path if place.in_prefix == needer.in_prefix else None

    def _outside(self, dependency: Dependency, binary: ElfBinary, place: _Destination) -> list[str]:
        """The folders of other packages to search. Our loader finds torch's and the GPU
        libraries, but a program runs without it.
        """
        if dependency.installed_as and not place.in_prefix:
            return [posixpath.dirname(dependency.installed_as) or "."]
        identity = identify(dependency.name)
        if not binary.is_program or place.in_prefix or identity is None:
            return []
        folders = ["torch/lib"] if dependency.provider == "torch" else []
        if dependency.provider in ("torch", "requirement", "optional"):
            for cuda in identity.cuda:
                folders += identity.library.pip_folders(cuda, "linux")
        return folders

    def _copy(self, dependency: Dependency, beside: _Destination) -> _Destination:
        folder = PurePosixPath("lib" if beside.in_prefix else "", self.job.library_folder)
        place = _Destination(beside.in_prefix, folder / self._names.of(dependency))
        member = self._member(place)
        if member not in self.copies and member not in self.job.binaries:
            self.copies[member] = Copy(dependency.module.path, member)
            self._pending.append((member, dependency, place))
        return place

    def _place_script(self, member: str, binary: ElfBinary, place: _Destination) -> _Destination:
        """Move a program that needs anything in site-packages there, as auditwheel does."""
        if not any(map(self._is_in_site, (self.dependencies[name] for name in binary.needed))):
            return place
        program = f"{self.job.wheel.path.name.partition('-')[0]}.scripts/{place.path.name}"
        self.moves[member] = program
        self.files[member] = _SCRIPT.format(name=self.job.wheel.name, program=program).encode()
        return _Destination(False, PurePosixPath(program))

    def _is_in_site(self, dependency: Dependency) -> bool:
        if dependency.member:
            return not self._place(dependency.member).in_prefix
        return dependency.provider in ("bundled", "torch", "requirement")

    def _place(self, member: str) -> _Destination:
        if (path := self.job.wheel.site_path(member)) is not None:
            return _Destination(False, PurePosixPath(path))
        _, scheme, *rest = member.split("/")
        return _Destination(True, PurePosixPath("bin" if scheme == "scripts" else "", *rest))

    def _member(self, place: _Destination) -> str:
        prefix = f"{self.job.wheel.data_folder}/data/" if place.in_prefix else ""
        return f"{prefix}{place.path}"


def _folders(place: _Destination, rpath: Sequence[str]) -> list[str]:
    origin = str(place.path.parent)
    return [posixpath.normpath(ORIGIN.sub(lambda _: origin, entry, 1)) for entry in rpath]


def _cut_off(dependency: Dependency, user: ElfBinary, home: Path | None) -> Iterator[Finding]:
    """A library that is left to the user, and that a search path has led to so far.

    `home` is the folder that `user` is copied from, if it gets bundled.
    """
    for entry in user.search_path if dependency.provider in ("excluded", "optional") else ():
        folder = os.path.normpath(ORIGIN.sub(lambda _: str(home), entry)) if home else entry
        holds_it = folder.startswith("/") and os.path.exists(f"{folder}/{dependency.name}")
        if holds_it and not is_system_folder(folder, user):
            message = f"{dependency.name} is not bundled, and no longer looked for in {folder}"
            advice = Advice("Have users put it on their search path, or load it first in Python.")
            yield Finding(
                "library-not-on-path", "warning", dependency.name, message, actions=(advice,)
            )


def _out_of_reach(member: str, library: str) -> Finding:
    message = f"{member} needs {library}, and no path between the two holds for every installation"
    advice = Advice("Install both into the package, or load the library first in Python code.")
    return Finding("library-not-on-path", "warning", member, message, actions=(advice,))
