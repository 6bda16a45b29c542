"""Windows DLLs and programs of any machine type, on any host."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import takewhile
from typing import ClassVar, NamedTuple

from nativefix._errors import BadFileError
from nativefix._gpu.fatbin import read_fatbins
from nativefix._gpu.offload import read_bundles
from nativefix._model.binary import Binary, Format, Import
from nativefix._model.frozen import frozen
from nativefix._model.gpu import Container, GpuCode
from nativefix._platforms.hashed_names import without_hash
from nativefix._platforms.windows.pe_image import Directory, Image, PeSection
from nativefix._support.source import Source, open_source

# The linker cuts the names of sections to eight characters.
_GPU_SECTIONS = {b".nv_fatb": read_fatbins, b"__nv_rel": read_fatbins, b".hip_fat": read_bundles}
_EXECUTABLE, _DISCARDABLE = 0x20000000, 0x02000000
_MAX_DLLS = 4096
_VERSION_RESOURCE = 16
_FIXED_FILE_INFO = b"\xbd\x04\xef\xfe"
_SCAN_STEP, _LONGEST_NAME = 1 << 20, 256
_SUFFIX = re.compile(rb"\.(?:dll\0|DLL\0|\0d\0l\0l\0\0\0|\0D\0L\0L\0\0\0)")
# After a space, a name is part of a message; after a per cent sign, of a format.
_LAST_NAME = re.compile(r"(?<![ %\w.+-])\w[\w.+-]*\Z", re.ASCII)


class Forwarder(NamedTuple):
    """An export that stands for another DLL's. An ordinal is named like "#12"."""

    library: str
    name: str


class _Exports(NamedTuple):
    by_name: dict[str, Forwarder | None]
    by_ordinal: dict[int, Forwarder | None]


@frozen(eq=False)
class PeBinary(Binary):
    format: ClassVar[Format] = "pe"
    binds_by_library: ClassVar[bool] = True

    linker_version: tuple[int, int]
    """Like (14, 44) from Microsoft's linker, where it is the version of the toolset."""
    signed: bool
    search_flags: int
    """DependentLoadFlags: if not 0, the only places where its imports are looked for."""

    @staticmethod
    def key(name: str) -> str:
        return name.lower()

    @cached_property
    def imports(self) -> tuple[Import, ...]:
        with self._image() as image:
            return tuple(
                Import(name, table.library, weak=table.delayed)
                for table in _import_tables(image)
                for name in _imported_names(image, table)
            )

    @property
    def exports(self) -> Mapping[str, Forwarder | None]:
        return self._exports.by_name

    @property
    def ordinals(self) -> Mapping[int, Forwarder | None]:
        """Every export by its number, those that have no name included."""
        return self._exports.by_ordinal

    @cached_property
    def file_version(self) -> tuple[int, int, int, int] | None:
        """From the version resource. The loader ignores that, so a damaged one is no error."""
        with self._image() as image:
            return _file_version(image)

    @cached_property
    def named_libraries(self) -> tuple[str, ...]:
        known = {name.lower() for name in (*self.needed, *self.delayed, self.file.name)}
        # A repair tool that renames an import leaves the old name behind.
        known.update([without_hash(name) for name in known])
        with self._image() as image:
            known.add(_own_name(image).lower())
            names = {
                name.lower(): name
                for section in image.sections
                if _holds_strings(section)
                for name in _dll_names(image.source, section)
            }
        return tuple(name for key, name in sorted(names.items()) if key not in known)

    @property
    def fatbin_ranges(self) -> tuple[tuple[int, int], ...]:
        with self._image() as image:
            sections = (x for x in image.sections if _GPU_SECTIONS.get(x.name) is read_fatbins)
            return tuple((x.offset, x.size) for x in sections)

    @property
    def dense_ranges(self) -> tuple[tuple[int, int], ...]:
        with self._image() as image:
            return tuple((x.offset, x.size) for x in image.sections if x.name == b".text")

    @property
    def constant_ranges(self) -> tuple[tuple[int, int], ...]:
        with self._image() as image:
            return tuple((x.offset, x.size) for x in image.sections if _holds_strings(x))

    @cached_property
    def gpu(self) -> GpuCode:
        containers: list[Container] = []
        with self._image() as image:
            for section in image.sections:
                if read := _GPU_SECTIONS.get(section.name):
                    containers += read(image.source, section.offset, section.size)
        return GpuCode(tuple(containers))

    @cached_property
    def _exports(self) -> _Exports:
        with self._image() as image:
            return _read_exports(image)

    @contextmanager
    def _image(self) -> Iterator[Image]:
        with open_source(self.file) as source:
            yield Image(source)


def read_pe(source: Source) -> PeBinary:
    image = Image(source)
    tables, flags_at = _import_tables(image), search_flags_address(image)
    return PeBinary(
        file=source.path,
        machine=image.machine,
        is_program=image.is_program,
        # The loader knows a DLL by the name of its file, never by the name inside.
        soname=None,
        loadable=True,
        needed=_distinct(table.library for table in tables if not table.delayed),
        delayed=_distinct(table.library for table in tables if table.delayed),
        linker_version=image.linker_version,
        signed=all(image.directory(Directory.CERTIFICATE)),
        search_flags=image.unpack("<H", flags_at, "load configuration")[0] if flags_at else 0,
    )


class _ImportTable(NamedTuple):
    library: str
    address: int
    delayed: bool
    base: int = 0
    """What its addresses are relative to, if not to the image."""


def _import_tables(image: Image) -> list[_ImportTable]:
    tables: list[_ImportTable] = []
    for table in _descriptors(image):
        if len(tables) == _MAX_DLLS:
            raise image.source.error(f"imports from more than the limit of {_MAX_DLLS} DLLs")
        if not 0 < len(table.library) < _LONGEST_NAME:
            raise image.source.error("corrupt: the import table holds an impossible DLL name")
        tables.append(table)
    return tables


def _descriptors(image: Image) -> Iterator[_ImportTable]:
    if address := image.directory(Directory.IMPORT)[0]:
        rows = image.records("<I8xII", address, "import table")
        for names, name, slots in takewhile(lambda row: row[1] and row[2], rows):
            yield _ImportTable(image.string(name, "import table"), names or slots, delayed=False)
    if address := image.directory(Directory.DELAY_IMPORT)[0]:
        rows = image.records("<II8xI12x", address, "delay import table")
        for attributes, name, names in takewhile(lambda row: row[1], rows):
            # Linkers before Visual C++ 7 wrote absolute addresses.
            base = 0 if attributes & 1 or name < image.base else image.base
            library = image.string(name - base, "delay import table")
            yield _ImportTable(library, names - base, True, base)


def _imported_names(image: Image, table: _ImportTable) -> Iterator[str]:
    layout, by_ordinal = ("<Q", 1 << 63) if image.is_64_bit else ("<I", 1 << 31)
    for (entry,) in takewhile(any, image.records(layout, table.address, "import table")):
        if entry & by_ordinal:
            yield f"#{entry & 0xFFFF}"
        else:
            yield image.string(entry - table.base + 2, "import table")


def _distinct(names: Iterator[str]) -> tuple[str, ...]:
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(name.lower(), name)
    return tuple(first.values())


def _read_exports(image: Image) -> _Exports:
    what = "export table"
    start, size = image.directory(Directory.EXPORT)
    if not start:
        return _Exports({}, {})
    first, functions, named, *tables = image.unpack("<16x6I", start, what)
    if max(functions, named) > 1 << 20:
        raise image.source.error(f"corrupt: the {what} has more entries than ordinals can number")
    by_ordinal = {
        # An address inside the table itself points to the name of another DLL's export.
        ordinal: _forwarder(image.string(address, what)) if 0 <= address - start < size else None
        for ordinal, address in enumerate(image.array("I", tables[0], functions, what), first)
        if address
    }
    names = image.array("I", tables[1], named, what)
    indexes = image.array("H", tables[2], named, what)
    by_name = {
        image.string(address, what): by_ordinal[first + index]
        for address, index in sorted(zip(names, indexes, strict=True))
        if first + index in by_ordinal
    }
    return _Exports(by_name, by_ordinal)


def _forwarder(text: str) -> Forwarder:
    library, _, name = text.rpartition(".")
    return Forwarder(library if "." in library else f"{library}.dll", name)


def _own_name(image: Image) -> str:
    start = image.directory(Directory.EXPORT)[0]
    address = image.unpack("<12xI", start, "export table")[0] if start else 0
    return image.string(address, "export table") if address else ""


def search_flags_address(image: Image) -> int | None:
    address = image.directory(Directory.LOAD_CONFIG)[0]
    position = 78 if image.is_64_bit else 54
    if not address or image.unpack("<I", address, "load configuration")[0] < position + 2:
        return None
    return address + position


def _file_version(image: Image) -> tuple[int, int, int, int] | None:
    """Descend the resource tree by type, then take the first name and the first language."""
    what = "version resource"
    root = node = image.directory(Directory.RESOURCE)[0]
    if not root:
        return None
    try:
        for wanted in (_VERSION_RESOURCE, None, None):
            entries = image.array("I", node + 16, 2 * sum(image.unpack("<12xHH", node, what)), what)
            pairs = zip(entries[::2], entries[1::2], strict=True)
            child = next((child for key, child in pairs if wanted in (key, None)), None)
            if child is None:
                return None
            node = root + (child & 0x7FFFFFFF)
        info = image.unpack("<I", node, what)[0]
        signature, minor, major, revision, build = image.unpack("<40x4s4x4H", info, what)
    except BadFileError:
        return None
    return (major, minor, build, revision) if signature == _FIXED_FILE_INFO else None


def _holds_strings(section: PeSection) -> bool:
    others = (*_GPU_SECTIONS, b".rsrc", b".pdata")
    return not section.flags & (_EXECUTABLE | _DISCARDABLE) and section.name not in others


def _dll_names(source: Source, section: PeSection) -> Iterator[str]:
    """Whole strings, narrow or wide, that are the name of a DLL or a path to one."""
    overlap = 2 * _LONGEST_NAME + 10
    for step in range(0, section.size, _SCAN_STEP):
        start = max(0, step - overlap)
        size = min(step + _SCAN_STEP, section.size) - start
        data = source.read(section.offset + start, size, "data section")
        for match in _SUFFIX.finditer(data, max(0, step - start - 9)):
            width, encoding = (2, "utf-16-le") if match[0][1] == 0 else (1, "latin-1")
            before = data[max(0, match.start() - width * _LONGEST_NAME) : match.start()]
            text = before[len(before) % width :].decode(encoding, "replace")
            if stem := _LAST_NAME.search(text):
                yield f"{stem[0]}.dll"
