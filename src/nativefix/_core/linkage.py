"""What a 64-bit library needs and offers. The full readers need packages that may be absent."""

from __future__ import annotations

import mmap
import os
import struct
from abc import ABC, abstractmethod
from typing import Any, Container, Iterator

from .cached import cached_property
from .elf_search import SearchPaths

_PT_LOAD, _PT_DYNAMIC, _SHT_DYNSYM = 1, 2, 11
_DT_NEEDED, _DT_STRTAB, _DT_STRSZ, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 10, 14, 15, 29
_STB_GLOBAL, _ELFCLASS64 = 1, 2
_ELF, _ELF_64, _DLOPEN = b"\x7fELF", b"\x7fELF\2", b"dlopen\0"
_PE32_PLUS = 0x20B
_EXPORTS, _IMPORTS, _DELAY_IMPORTS = 0, 1, 13
_ELF_DATA = (b".rodata", b".lrodata", b".data")
_PE_DATA = (b".rdata", b".data")
_HEADER, _ENTRY = struct.Struct("=4sB13xH12xQQ8xH2xH"), struct.Struct("=qQ")
_SEGMENT, _SECTION = struct.Struct("=I4xQQ8xQ16x"), struct.Struct("=II16xQQI20x")
_HEAD, _MAX_NAME, _MAX_TABLE = 1024, 1 << 16, 1 << 23
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
_UNREADABLE = (OSError, ValueError, LookupError, OverflowError, struct.error)


class Linkage(ABC):
    """The attributes come from the headers. The methods read large tables."""

    names_providers: bool
    """Whether it says from which library each symbol is to come."""
    machine: int
    soname: str | None = None
    needed: tuple[str, ...] = ()
    delayed: tuple[str, ...] = ()
    _rpath: str | None = None
    _runpath: str | None = None
    _exports: frozenset[str] | None = None
    path: str
    least_size = 0

    @cached_property
    def folder(self) -> str:
        return os.path.dirname(self.path)

    @cached_property
    def name(self) -> str:
        return os.path.basename(self.path)

    @cached_property
    def search_paths(self) -> SearchPaths:
        lists = (x if x is None else tuple(x.split(":")) for x in (self._rpath, self._runpath))
        return SearchPaths(self.name, self.folder, *lists)

    def mapped(self) -> mmap.mmap:
        return _mapped(self.path)

    def imports(self, library: str) -> list[str]:
        """The symbols that it may take from `library`. In ELF, that is all that it imports."""
        with self.mapped() as data:
            return list(self._read_imports(data, library))

    def exports(self) -> frozenset[str]:
        if self._exports is None:
            with self.mapped() as data:
                self._exports = frozenset(self._read_exports(data))
        return self._exports

    @abstractmethod
    def calls_loader(self) -> bool:
        """Whether it imports a function that opens libraries by name."""

    @abstractmethod
    def data_sections(self, data: mmap.mmap) -> list[tuple[int, int]]:
        """Where its strings may be: the start and end of each part. GPU code is not among them."""

    @abstractmethod
    def _read_imports(self, data: mmap.mmap, library: str) -> Iterator[str]: ...

    @abstractmethod
    def _read_exports(self, data: mmap.mmap) -> Iterator[str]: ...


class ElfLinkage(Linkage):
    names_providers = False

    _names: bytes | None = b""
    """The dynamic strings, unless they are many."""

    def __init__(self, path: str, file: int, head: bytes) -> None:
        self.path = path
        magic, width, self.machine, _, table, _, rows = _HEADER.unpack_from(head)
        if magic != _ELF:
            raise ValueError("not an ELF file")
        if width != _ELFCLASS64:  # Of a 32-bit file, only the machine matters.
            return
        self.least_size = table + rows * _SECTION.size
        if dynamic := _dynamic_section(file, head):
            self._read_names(file, *dynamic)

    def _read_names(self, file: int, needed: list[int], last: dict[int, int], start: int) -> None:
        self._start, self._size = start, last[_DT_STRSZ]
        self._names = _read(file, start, self._size) if self._size <= _MAX_NAME else None
        self.needed = tuple([self._name(file, at) for at in needed])
        if _DT_SONAME in last:
            self.soname = self._name(file, last[_DT_SONAME])
        if _DT_RPATH in last:
            self._rpath = self._name(file, last[_DT_RPATH])
        if _DT_RUNPATH in last:
            self._runpath = self._name(file, last[_DT_RUNPATH])

    def _name(self, file: int, at: int) -> str:
        if self._names is not None:
            return _text(self._names, at)
        start = _read_at(file, _HEAD, self._start + at)
        return _text(start if 0 in start else _read_at(file, _MAX_NAME, self._start + at), 0)

    def calls_loader(self) -> bool:
        if self._names is not None:
            return _DLOPEN in self._names
        with self.mapped() as data:
            return data.find(_DLOPEN, self._start, self._start + self._size) >= 0

    def data_sections(self, data: mmap.mmap) -> list[tuple[int, int]]:
        sections, (index,) = _elf_sections(data), struct.unpack_from("=H", data, 62)
        titles = sections[index][2] if index < len(sections) else 0
        return [
            (offset, offset + size)
            for title, _, offset, size, _ in sections
            if data[titles + title : titles + title + 9].partition(b"\0")[0] in _ELF_DATA
        ]

    def _table(self, data: mmap.mmap, wanted: int, row: str) -> tuple[list[Any], int]:
        """The rows of a section, and where its strings start."""
        sections = _elf_sections(data)
        for _, kind, offset, size, link in sections:
            if kind == wanted:
                rows = struct.iter_unpack(row, data[offset : offset + size])
                return list(rows), sections[link][2]
        return [], 0

    def _read_imports(self, data: mmap.mmap, library: str) -> Iterator[str]:
        symbols, strings = self._table(data, _SHT_DYNSYM, "=IBxH16x")
        for name, info, section in symbols:
            if not section and info >> 4 == _STB_GLOBAL:
                yield _text(data, strings + name)

    def _read_exports(self, data: mmap.mmap) -> Iterator[str]:
        symbols, strings = self._table(data, _SHT_DYNSYM, "=IBxH16x")
        return (_text(data, strings + name) for name, _, section in symbols if section)


class PeLinkage(Linkage):
    names_providers = True

    def __init__(self, path: str) -> None:
        self.path = path
        with self.mapped() as data:
            self._read_tables(data)

    def _read_tables(self, data: mmap.mmap) -> None:
        (start,) = struct.unpack_from("<I", data, 0x3C)
        signature, self.machine, count, size, magic = struct.unpack_from(
            "<4sHH12xH2xH", data, start
        )
        if signature != b"PE\0\0":
            raise ValueError("not a PE file")
        optional = start + 24
        sections = range(optional + size, optional + size + count * 40, 40)
        self._sections = [struct.unpack_from("<8s4xIII", data, offset) for offset in sections]
        # Of a 32-bit file, only the machine matters.
        directories = data[optional + 112 : optional + size] if magic == _PE32_PLUS else b""
        self._tables = dict(enumerate(rva for (rva,) in struct.iter_unpack("<I4x", directories)))
        rows = self._rows(data, self._tables.get(_IMPORTS), "<I8xII")
        needed = {self._string(data, name): lookup or addresses for lookup, name, addresses in rows}
        rows = self._rows(data, self._tables.get(_DELAY_IMPORTS), "<4xI8xI12x")
        delayed = {self._string(data, name): lookup for name, lookup in rows}
        self.needed, self.delayed = tuple(needed), tuple(delayed)
        self._thunks = {**needed, **delayed}

    def calls_loader(self) -> bool:
        owners = ("kernel32.", "api-ms-win-core-libraryloader-")
        libraries = [name for name in self.needed if name.lower().startswith(owners)]
        symbols = (symbol for name in libraries for symbol in self.imports(name))
        try:
            return any(symbol.startswith("LoadLibrary") for symbol in symbols)
        except (ValueError, struct.error):  # The table is damaged, so it will never run.
            return False

    def data_sections(self, data: mmap.mmap) -> list[tuple[int, int]]:
        return [
            (offset, offset + size)
            for title, _, size, offset in self._sections
            if title.rstrip(b"\0") in _PE_DATA
        ]

    def _offset(self, rva: int) -> int:
        for _, address, size, offset in self._sections:
            if address <= rva < address + size:
                return int(rva - address + offset)
        raise ValueError("an address lies outside the file")

    def _string(self, data: mmap.mmap, rva: int) -> str:
        return _text(data, self._offset(rva))

    def _rows(self, data: mmap.mmap, rva: int | None, row: str) -> Iterator[tuple[int, ...]]:
        """A table that ends with a row of zeros."""
        if rva:
            for offset in range(self._offset(rva), len(data), struct.calcsize(row)):
                values = struct.unpack_from(row, data, offset)
                if not any(values):
                    return
                yield values

    def _read_imports(self, data: mmap.mmap, library: str) -> Iterator[str]:
        for (thunk,) in self._rows(data, self._thunks.get(library), "<q"):
            if thunk > 0:  # The sign bit marks an ordinal.
                yield self._string(data, thunk + 2)

    def _read_exports(self, data: mmap.mmap) -> Iterator[str]:
        if directory := self._tables.get(_EXPORTS):
            count, names = struct.unpack_from("<24xI4xI", data, self._offset(directory))
            for rva in struct.unpack_from(f"<{count}I", data, self._offset(names)) if count else ():
                yield self._string(data, rva)


def read_linkage(path: str) -> Linkage | None:
    """None for a file that is absent, damaged or no library."""
    binary = linkage_of_file(path) if os.path.isfile(path) else None
    # Loading a file that is cut short would kill the process.
    return binary if binary and binary.least_size <= os.path.getsize(path) else None


def linkage_of_file(path: str) -> Linkage | None:
    """For a path that is about to be opened anyway, be it that of a pipe or a device."""
    try:
        file = os.open(path, _READING)
        try:
            head = _read_at(file, _HEAD, 0)
            return PeLinkage(path) if head[:2] == b"MZ" else ElfLinkage(path, file, head)
        finally:
            os.close(file)
    except _UNREADABLE:
        return None


def needs_only(path: str, known: Container[str]) -> bool:
    """Whether this is a small ELF file that links only `known` libraries and can open no others.

    The hook asks this of every module, when the processor's caches are cold. So it makes no
    `Linkage`, which would take half as long again, and reads only what the loader will read.
    """
    try:
        file = os.open(path, _READING)
        try:
            head = _read_at(file, _HEAD, 0)
            dynamic = _dynamic_section(file, head) if head[:5] == _ELF_64 else None
            if dynamic is None:
                return False
            needed, last, start = dynamic
            if last[_DT_STRSZ] > _MAX_NAME:
                return False
            names = _read(file, start, last[_DT_STRSZ])
        finally:
            os.close(file)
        for at in needed:
            if names[at : names.index(0, at)].decode() not in known:
                return False
    except _UNREADABLE:
        return False
    return names.find(_DLOPEN) < 0


def _dynamic_section(file: int, head: bytes) -> tuple[list[int], dict[int, int], int] | None:
    """The values of DT_NEEDED, the last value of each tag, and where the strings start."""
    _, _, _, start, _, count, _ = _HEADER.unpack_from(head)
    end = start + count * _SEGMENT.size
    segments = head[start:end] if end <= len(head) else _read(file, start, end - start)
    for kind, offset, _, size in _SEGMENT.iter_unpack(segments):  # noqa: B007
        if kind == _PT_DYNAMIC:
            break
    else:
        return None
    needed, last = [], {}
    for tag, value in _ENTRY.iter_unpack(_read(file, offset, size)):
        if not tag:
            break
        if tag == _DT_NEEDED:
            needed.append(value)
        last[tag] = value
    start = last[_DT_STRTAB]
    for kind, offset, address, length in _SEGMENT.iter_unpack(segments):
        if kind == _PT_LOAD and address <= start < address + length:
            return needed, last, start - address + offset
    raise ValueError("an address lies outside the file")


def _elf_sections(data: mmap.mmap) -> list[tuple[int, ...]]:
    """The loader does without them, so a file may well have none."""
    width, start, count = struct.unpack_from("=4xB35xQ12xH", data)
    table = data[start : start + count * _SECTION.size] if width == _ELFCLASS64 else b""
    return list(_SECTION.iter_unpack(table)) if len(table) == count * _SECTION.size else []


def _mapped(path: str) -> mmap.mmap:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    finally:
        os.close(descriptor)


def _seek_and_read(file: int, size: int, offset: int) -> bytes:
    os.lseek(file, offset, os.SEEK_SET)
    return os.read(file, size)


_read_at = getattr(os, "pread", _seek_and_read)


def _read(file: int, offset: int, size: int) -> bytes:
    data = _read_at(file, size, offset) if size <= _MAX_TABLE else b""
    if len(data) < size:
        raise ValueError("the file is cut short")
    return data


def _text(data: bytes | mmap.mmap, offset: int) -> str:
    end = data.find(b"\0", offset, offset + _MAX_NAME)
    if end < 0:
        raise ValueError("a name has no end")
    return data[offset:end].decode("utf-8", "surrogateescape")
