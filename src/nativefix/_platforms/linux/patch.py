"""Editing an ELF file: all edits at once, and the result parsed again before it is accepted.

Edits that only take something away are made in place, and patchelf runs at most once for the
rest. It needs twice a file's size in memory and most of the time that deflating it does, so large
libraries get their new names without it.
"""

from __future__ import annotations

import os
import shutil
import stat
import sysconfig
from collections.abc import Collection, Iterable, Mapping
from dataclasses import field, replace
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

from nativefix._errors import BadFileError, NativefixError
from nativefix._model.frozen import frozen
from nativefix._platforms.linux.elf import ElfBinary, read_elf
from nativefix._platforms.linux.elf_layout import read_layout
from nativefix._platforms.linux.patch_dynamic import (
    DT_NEEDED,
    DT_RPATH,
    DT_RUNPATH,
    DT_SONAME,
    DynamicSection,
    plain_stack,
)
from nativefix._support.output import write_at
from nativefix._support.programs import capture
from nativefix._support.source import open_source

_LARGE = 16 << 20


@frozen
class ElfEdits:
    soname: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    """Of needed libraries, as is `remove`."""
    remove: Collection[str] = ()
    rpath: tuple[str, ...] | None = None
    runpath: tuple[str, ...] | None = None
    """For both, None leaves it alone and () removes it. Setting either removes the other."""
    clear_executable_stack: bool = False
    strip: bool = False


class _State(NamedTuple):
    """What edits can change."""

    soname: str | None
    needed: tuple[str, ...]
    rpath: tuple[str, ...] | None
    runpath: tuple[str, ...] | None
    executable_stack: bool

    @classmethod
    def of(cls, binary: ElfBinary) -> _State:
        return cls(*(getattr(binary, name) for name in cls._fields))

    def after(self, edits: ElfEdits) -> _State:
        if edits.runpath:
            edits = replace(edits, rpath=())
        elif edits.rpath:
            edits = replace(edits, runpath=())
        return _State(
            edits.soname or self.soname,
            tuple(edits.rename.get(name, name) for name in self.needed if name not in edits.remove),
            self.rpath if edits.rpath is None else tuple(edits.rpath) or None,
            self.runpath if edits.runpath is None else tuple(edits.runpath) or None,
            self.executable_stack and not edits.clear_executable_stack,
        )


def patch_elf(path: Path, edits: ElfEdits) -> bool:
    """Edit the file at `path`, and return whether it had to change. After an error, discard it."""
    before = _read(path)
    if not edits.rename.keys().isdisjoint((*before.filters, *before.auxiliaries)):
        return _patch_filter(path, edits)
    wanted = _State.of(before).after(edits)
    strip = edits.strip and _has_symbols_to_strip(before)
    if wanted == _State.of(before) and not strip:
        return False
    for need in before.version_needs:
        if need.library in edits.remove:  # glibc would abort on the orphaned version.
            raise NativefixError(
                f"{path.name}: cannot drop {need.library}, whose version {need.version} it needs"
            )
    interface = _interface(before, edits.rename)
    payload = _payload(path)
    path.chmod(path.stat().st_mode | stat.S_IWUSR)
    if strip:  # First, because `strip` misplaces the segments that patchelf adds.
        _strip(path)
    _shrink(path, edits, wanted)
    _append(_read(path), edits, wanted)
    if options := _patchelf_options(_State.of(_read(path)), wanted):
        _patchelf(path, options)
    if payload.strip(b"\0") and not _payload(path).endswith(payload):
        write_at(path, {path.stat().st_size: payload})
    _check(path, wanted, interface)
    return True


def _patch_filter(path: Path, edits: ElfEdits) -> bool:
    """patchelf renames only needed libraries, so the filter's entries pass for such meanwhile."""

    def retag(tags: Iterable[int]) -> list[tuple[int, str]]:
        with open_source(path) as source:
            section = DynamicSection(source, read_layout(source))
            links, writes = section.links(), section.with_link_tags(tags)
        write_at(path, writes)
        return links

    path.chmod(path.stat().st_mode | stat.S_IWUSR)
    links = retag(repeat(DT_NEEDED))
    patch_elf(path, edits)
    retag(tag for tag, name in links if name not in edits.remove)
    return True


def _read(path: Path) -> ElfBinary:
    with open_source(path) as source:
        return read_elf(source)


def _payload(path: Path) -> bytes:
    """What follows the ELF file proper, like an archive that it looks for at its own end."""
    with open_source(path) as source:
        layout = read_layout(source)
        ends = [each.offset + each.size for each in layout.sections(source).values()]
    ends += (each.p_offset + each.p_filesz for each in layout.segments)
    ends.append(layout.header.e_shoff + layout.header.e_shnum * (64 if layout.bits == 64 else 40))
    with path.open("rb") as file:
        file.seek(min(max(ends), path.stat().st_size))
        return file.read()


def _interface(binary: ElfBinary, rename: Mapping[str, str]) -> object:
    """What no edit may disturb, but for the new names of libraries."""
    imports = {(each.name, each.version, each.weak) for each in binary.imports}
    versions = {(rename.get(library, library), name) for library, name, _ in binary.version_needs}
    return imports, versions, binary.exports, binary.interpreter


def _check(path: Path, wanted: _State, interface: object) -> None:
    try:
        after = _read(path)
        with open_source(path) as source:
            loads = [each for each in read_layout(source).segments if each.p_type == "PT_LOAD"]
        faults = {
            "is not what was asked for": _State.of(after) != wanted,
            "has other symbols than before": _interface(after, {}) != interface,
            "has a misaligned segment": any(
                (each.p_vaddr - each.p_offset) % max(each.p_align, 1) for each in loads
            ),
        }
    except BadFileError as error:
        faults = {f"cannot be read ({error.cause})": True}
    for fault, found in faults.items():
        if found:
            raise NativefixError(f"{path.name}: cannot be edited safely: the result {fault}")


def _shrink(path: Path, edits: ElfEdits, wanted: _State) -> None:
    absent = {DT_RPATH: wanted.rpath is None, DT_RUNPATH: wanted.runpath is None}
    with open_source(path) as source:
        layout = read_layout(source)
        writes = plain_stack(layout) if edits.clear_executable_stack else {}
        if layout.dynamic(source):
            tags = [tag for tag, is_absent in absent.items() if is_absent]
            writes |= DynamicSection(source, layout).without(tags, edits.remove)
    write_at(path, writes)


def _append(binary: ElfBinary, edits: ElfEdits, wanted: _State) -> None:
    """Give a large library its new names, where its layout allows."""
    names = {}
    if wanted.soname and wanted.soname != binary.soname:
        names[DT_SONAME] = wanted.soname
    if wanted.rpath and wanted.rpath != binary.rpath:
        names[DT_RPATH] = ":".join(wanted.rpath)
    if wanted.runpath and wanted.runpath != binary.runpath:
        names[DT_RUNPATH] = ":".join(wanted.runpath)
    if not names and wanted.needed == binary.needed:
        return
    with open_source(binary.file) as source:
        layout = read_layout(source)
        is_library = not (binary.is_program or binary.interpreter) and layout.dynamic(source)
        if source.size < _LARGE or layout.bits != 64 or not is_library:
            return
        writes = DynamicSection(source, layout).with_names(names, edits.rename)
    write_at(binary.file, writes or {})


def _patchelf_options(now: _State, wanted: _State) -> list[str]:
    options = []
    if wanted.soname and wanted.soname != now.soname:
        options += ["--set-soname", wanted.soname]
    for old, new in dict(zip(now.needed, wanted.needed, strict=True)).items():
        if old != new:
            options += ["--replace-needed", old, new]
    if (now.rpath, now.runpath) != (wanted.rpath, wanted.runpath):
        options += ["--set-rpath", ":".join(wanted.runpath or wanted.rpath or ())]
        options += [] if wanted.runpath else ["--force-rpath"]
    if now.executable_stack != wanted.executable_stack:  # There is no PT_GNU_STACK to change.
        options.append("--clear-execstack")
    return options


def _patchelf(path: Path, options: list[str]) -> None:
    # Under pipx and uvx, the programs of our own environment are not on PATH.
    own = shutil.which("patchelf", path=sysconfig.get_path("scripts"))
    program = own or shutil.which("patchelf")
    if program is None:
        raise NativefixError(f"{path.name}: editing it takes patchelf, which is not installed")
    if complaint := _run(program, options, path):
        raise NativefixError(f"{path.name}: patchelf failed: {complaint}")


def _has_symbols_to_strip(binary: ElfBinary) -> bool:
    return binary.loadable and any(
        name.startswith((".symtab", ".debug_", ".zdebug_")) for name in binary.sections
    )


def _strip(path: Path) -> None:
    complaint: str | None = "neither strip nor llvm-strip is installed"
    # GNU strip often knows only the host's architecture.
    for program in filter(None, map(shutil.which, ("strip", "llvm-strip"))):
        if not (complaint := _run(program, ["-s"], path)):
            return
    raise NativefixError(f"{path.name}: cannot strip it: {complaint}")


def _run(program: str, options: list[str], path: Path) -> str | None:
    """Return the program's complaint if it fails."""
    result = capture([program, *options, os.path.abspath(path)])
    if result.returncode == 0:
        return None
    return result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
