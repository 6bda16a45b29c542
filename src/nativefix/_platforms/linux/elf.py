"""ELF files of any architecture and byte order."""

from __future__ import annotations

import mmap
import re
import struct
from collections.abc import Collection, Mapping
from dataclasses import field
from functools import cached_property
from typing import ClassVar

from nativefix._gpu.fatbin import read_fatbins
from nativefix._gpu.offload import read_bundles
from nativefix._model.binary import Binary, Format, Import
from nativefix._model.frozen import frozen
from nativefix._model.gpu import Container, GpuCode
from nativefix._platforms.linux.elf_layout import Layout, Section, read_layout
from nativefix._platforms.linux.elf_tables import Definition, Tables, VersionNeed
from nativefix._support.source import Source, open_source

_MACHINES = {
    ("EM_386", 32, "<"): "i686",
    ("EM_X86_64", 64, "<"): "x86_64",
    ("EM_ARM", 32, "<"): "armv7l",
    ("EM_AARCH64", 64, "<"): "aarch64",
    ("EM_PPC64", 64, ">"): "ppc64",
    ("EM_PPC64", 64, "<"): "ppc64le",
    ("EM_S390", 64, ">"): "s390x",
    ("EM_RISCV", 64, "<"): "riscv64",
    ("EM_LOONGARCH", 64, "<"): "loongarch64",
}
_GPU_MACHINES = ("EM_CUDA", "EM_AMDGPU", "EM_BPF")
# On these, glibc takes a file with no PT_GNU_STACK to want an executable stack.
_EXECUTABLE_STACK = ("i686", "x86_64", "armv7l", "s390x")
_GPU_SECTIONS = {".nv_fatbin": read_fatbins, ".hip_fatbin": read_bundles}
_X86_ISA_NEEDED = struct.pack("<II", 0xC0008002, 4)  # The type and size of that property.
_LIBRARY_NAME = re.compile(rb"lib[\w+.-]{1,200}?\.so(?:\.\d+)*(?=\0)")
_STRINGS_PER_LOOKUP = 500
"""Reading this many bytes of names takes longer than one search of the hash table."""
_PF_X = 1
_DF_STATIC_TLS = 0x10
_DF_1_NOOPEN, _DF_1_NODEFLIB, _DF_1_PIE = 0x40, 0x800, 0x8000000


@frozen(eq=False)
class ElfBinary(Binary):
    format: ClassVar[Format] = "elf"
    binds_by_library: ClassVar[bool] = False

    interpreter: str | None
    rpath: tuple[str, ...] | None
    runpath: tuple[str, ...] | None
    """None when absent. Even an empty one makes glibc ignore RPATH."""
    filters: tuple[str, ...]
    """The libraries that stand in for its symbols. Like `needed`, they must be found."""
    auxiliaries: tuple[str, ...]
    """Those that do so if they are found."""
    auditors: tuple[str, ...]
    """Those that a program has the loader open to watch it."""
    no_default_paths: bool
    no_dlopen: bool
    os_abi: str
    executable_stack: bool
    static_tls: int
    """The bytes that it takes from the process's fixed reserve of thread-local storage."""
    _layout: Layout = field(repr=False)
    _tables: Tables = field(repr=False)
    _looked_up: dict[str, tuple[Definition, ...]] = field(default_factory=dict, repr=False)

    @property
    def search_path(self) -> tuple[str, ...]:
        """Whichever of RUNPATH and RPATH is in effect."""
        return (self.rpath if self.runpath is None else self.runpath) or ()

    @cached_property
    def libc(self) -> str | None:
        """ "glibc" or "musl", if the file tells."""
        names = (*self.needed, (self.interpreter or "").rpartition("/")[2])
        if any(name == "libc.so" or name.startswith(("libc.musl-", "ld-musl-")) for name in names):
            return "musl"
        glibc = ("libc.so.6", "libm.so.6", "libpthread.so.0", "ld-linux", "ld64.so")
        return "glibc" if any(name.startswith(glibc) for name in names) else None

    @cached_property
    def sections(self) -> Mapping[str, Section]:
        with open_source(self.file) as source:
            return self._layout.sections(source)

    @cached_property
    def isa_level(self) -> int:
        """The x86-64 level, 1 to 4, that the file is marked as needing."""
        if self.machine != "x86_64" or ".note.gnu.property" not in self.sections:
            return 1
        with open_source(self.file) as source:
            note = source.read(*self.sections[".note.gnu.property"], "property note")
        _, found, levels = note.partition(_X86_ISA_NEEDED)
        return max(levels[0].bit_length(), 1) if found and levels else 1

    @property
    def version_needs(self) -> tuple[VersionNeed, ...]:
        return tuple(self._needs.values())

    @cached_property
    def version_definitions(self) -> frozenset[str]:
        return frozenset(self._definitions.values())

    @cached_property
    def _needs(self) -> Mapping[int, VersionNeed]:
        with open_source(self.file) as source:
            return self._tables.needs(source)

    @cached_property
    def _definitions(self) -> Mapping[int, str]:
        with open_source(self.file) as source:
            return self._tables.definitions(source)

    @cached_property
    def imports(self) -> tuple[Import, ...]:
        return self.imports_except(None)

    def imports_except(self, pattern: re.Pattern[bytes] | None) -> tuple[Import, ...]:
        with open_source(self.file) as source:
            count = self._symbol_count(source)
            if not (self.is_program or self.interpreter):
                count = self._tables.unhashed(source, count)
            return self._tables.imports(source, count, self._needs, pattern)

    @cached_property
    def exports(self) -> Mapping[str, tuple[Definition, ...]]:
        with open_source(self.file) as source:
            return self._tables.exports(source, self._symbol_count(source), self._definitions)

    def exports_for(self, names: Collection[str]) -> Mapping[str, tuple[Definition, ...]]:
        """Search the hash table, until that has cost as much as reading all names would."""
        known = self._looked_up
        is_cheaper = self._tables.strings[1] > _STRINGS_PER_LOOKUP * (len(known) + len(names))
        if "exports" in vars(self) or self._tables.gnu_hash is None or not is_cheaper:
            return self.exports
        if new := {name: () for name in names if name not in known}:
            with open_source(self.file) as source:
                known.update(new | self._tables.look_up(source, new, self._definitions))
        return {name: known[name] for name in names if known[name]}

    @cached_property
    def gpu(self) -> GpuCode:
        containers: list[Container] = []
        with open_source(self.file) as source:
            sections = self._layout.sections(source, if_any_has=b"_fatbin")
            for name, read in _GPU_SECTIONS.items():
                if name in sections:
                    containers += read(source, *sections[name])
        return GpuCode(tuple(containers))

    @cached_property
    def named_libraries(self) -> tuple[str, ...]:
        with (
            self.file.open("rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            names = dict.fromkeys(name.decode() for name in _LIBRARY_NAME.findall(data))
        return tuple(name for name in names if name not in (self.soname, *self.needed))

    @property
    def fatbin_ranges(self) -> tuple[tuple[int, int], ...]:
        names = (".nv_fatbin", "__nv_relfatbin")
        return tuple(self.sections[name] for name in names if name in self.sections)

    @property
    def dense_ranges(self) -> tuple[tuple[int, int], ...]:
        return tuple(self.sections[x] for x in (".text", ".rela.dyn") if x in self.sections)

    @property
    def constant_ranges(self) -> tuple[tuple[int, int], ...]:
        if ".rodata" in self.sections:
            return (self.sections[".rodata"],)
        loaded = (each for each in self._layout.segments if each.p_type == "PT_LOAD")
        return tuple((each.p_offset, each.p_filesz) for each in loaded)

    @property
    def debug_size(self) -> int:
        debug = (name for name in self.sections if name.startswith((".debug_", ".zdebug_")))
        return sum(self.sections[name][1] for name in debug)

    @property
    def advised_edits(self) -> tuple[tuple[int, bytes], ...]:
        """Clearing the flag that asks for an executable stack."""
        layout = self._layout
        return tuple(
            (layout.flags_offset(index), struct.pack(f"{layout.order}I", segment.p_flags | _PF_X))
            for index, segment in enumerate(layout.segments)
            if segment.p_type == "PT_GNU_STACK" and not self.executable_stack
        )

    def imports_all(self, *names: str) -> bool:
        with open_source(self.file) as source:
            strings = source.read(*self._tables.strings, "string table")
        return all(f"{name}\0".encode() in strings for name in names)

    def may_import(self, pattern: re.Pattern[bytes]) -> bool:
        with open_source(self.file) as source:
            return pattern.search(source.read(*self._tables.strings, "string table")) is not None

    def _symbol_count(self, source: Source) -> int:
        return self._layout.symbol_count(source, self._tables, self.sections.get(".dynsym"))


def read_elf(source: Source) -> ElfBinary:
    layout = read_layout(source)
    header = layout.header
    on_cpu = header.e_machine not in _GPU_MACHINES
    dynamic = layout.dynamic(source) if on_cpu else {}
    tables = layout.tables(source, dynamic)

    def names(tag: str) -> tuple[str, ...]:
        return tuple(tables.string(source, index) for index in dynamic.get(tag, ()))

    def folders(tag: str) -> tuple[str, ...] | None:
        if tag not in dynamic:
            return None
        return tuple(value.split(":")) if (value := names(tag)[-1]) else ()

    flags, more_flags = (dynamic.get(tag, [0])[-1] for tag in ("DT_FLAGS", "DT_FLAGS_1"))
    machine = _machine(layout)
    stack, tls = layout.segment("PT_GNU_STACK"), layout.segment("PT_TLS")
    debug_only = layout.segment("PT_DYNAMIC") is not None and not dynamic
    return ElfBinary(
        file=source.path,
        machine=machine,
        is_program=header.e_type == "ET_EXEC" or bool(more_flags & _DF_1_PIE),
        soname=next(reversed(names("DT_SONAME")), None),
        needed=names("DT_NEEDED"),
        loadable=on_cpu and not debug_only and header.e_type in ("ET_EXEC", "ET_DYN"),
        interpreter=_interpreter(source, layout),
        rpath=folders("DT_RPATH"),
        runpath=folders("DT_RUNPATH"),
        filters=names("DT_FILTER"),
        auxiliaries=names("DT_AUXILIARY"),
        auditors=(*(folders("DT_AUDIT") or ()), *(folders("DT_DEPAUDIT") or ())),
        no_default_paths=bool(more_flags & _DF_1_NODEFLIB),
        no_dlopen=bool(more_flags & _DF_1_NOOPEN),
        os_abi=header.os_abi,
        executable_stack=bool(stack.p_flags & _PF_X) if stack else machine in _EXECUTABLE_STACK,
        static_tls=tls.p_memsz if tls and flags & _DF_STATIC_TLS else 0,
        _layout=layout,
        _tables=tables,
    )


def _machine(layout: Layout) -> str:
    name = layout.header.e_machine
    order = "le" if layout.order == "<" else "be"
    unusual = f"{name.removeprefix('EM_').lower()}-{layout.bits}{order}"
    return _MACHINES.get((name, layout.bits, layout.order), unusual)


def _interpreter(source: Source, layout: Layout) -> str | None:
    segment = layout.segment("PT_INTERP")
    if segment is None or not segment.p_filesz:
        return None
    path = source.read(segment.p_offset, min(segment.p_filesz, 4096), "interpreter's path")
    return path.partition(b"\0")[0].decode("utf-8", "surrogateescape")
