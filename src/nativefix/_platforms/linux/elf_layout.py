"""The headers of an ELF file: segments, sections and the dynamic section."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nativefix._model.frozen import frozen
from nativefix._platforms.linux.elf_tables import MAX_SYMBOLS, Tables
from nativefix._support.source import Source

_MAX_DYNAMIC_ENTRIES = 10_000
_MAX_SEGMENTS = 1_000
_TAG_NAMES = {
    1: "DT_NEEDED",
    4: "DT_HASH",
    5: "DT_STRTAB",
    6: "DT_SYMTAB",
    10: "DT_STRSZ",
    14: "DT_SONAME",
    15: "DT_RPATH",
    29: "DT_RUNPATH",
    30: "DT_FLAGS",
    0x6FFFFEF5: "DT_GNU_HASH",
    0x6FFFFEFB: "DT_DEPAUDIT",
    0x6FFFFEFC: "DT_AUDIT",
    0x6FFFFFF0: "DT_VERSYM",
    0x6FFFFFFB: "DT_FLAGS_1",
    0x6FFFFFFC: "DT_VERDEF",
    0x6FFFFFFE: "DT_VERNEED",
    0x7FFFFFFD: "DT_AUXILIARY",
    0x7FFFFFFF: "DT_FILTER",
}
_SEGMENT_TYPES = {
    1: "PT_LOAD",
    2: "PT_DYNAMIC",
    3: "PT_INTERP",
    7: "PT_TLS",
    0x6474E551: "PT_GNU_STACK",
}
# Importing pyelftools takes longer than reading a hundred files, so it names only what is rare.
_USUAL_NAMES = {
    "ENUM_E_TYPE": {2: "ET_EXEC", 3: "ET_DYN"},
    "ENUM_E_MACHINE": {3: "EM_386", 62: "EM_X86_64", 183: "EM_AARCH64"},
    "ENUM_EI_OSABI": {0: "ELFOSABI_SYSV", 3: "ELFOSABI_LINUX"},
}


class Header(NamedTuple):
    os_abi: str
    e_type: str
    e_machine: str
    e_phoff: int
    e_shoff: int
    e_phentsize: int
    e_phnum: int
    e_shnum: int
    e_shstrndx: int


class Section(NamedTuple):
    offset: int
    size: int


class Segment(NamedTuple):
    p_type: str
    p_offset: int
    p_vaddr: int
    p_filesz: int
    p_memsz: int
    p_flags: int
    p_align: int


@frozen
class Layout:
    order: str
    """`struct`'s prefix for the byte order."""
    bits: int
    header: Header
    segments: tuple[Segment, ...]

    def segment(self, kind: str) -> Any:
        return next((segment for segment in self.segments if segment.p_type == kind), None)

    def flags_offset(self, index: int) -> int:
        """Where the flags of a segment stand in the file."""
        return (
            self.header.e_phoff + index * self.header.e_phentsize + (4 if self.bits == 64 else 24)
        )

    def dynamic(self, source: Source) -> Mapping[str, list[int]]:
        """The values of the dynamic section's entries, by tag name."""
        segment = self.segment("PT_DYNAMIC")
        if segment is None:
            return {}
        entry = struct.Struct(self.order + ("QQ" if self.bits == 64 else "II"))
        count = min(segment.p_filesz // entry.size, _MAX_DYNAMIC_ENTRIES)
        values: dict[str, list[int]] = {}
        table = source.read(segment.p_offset, count * entry.size, "dynamic section")
        for tag, value in entry.iter_unpack(table):
            if not tag:
                return values
            values.setdefault(_TAG_NAMES.get(tag, ""), []).append(value)
        if count:
            raise source.error("corrupt: the dynamic section has no end")
        return values

    def offset_of(self, source: Source, addresses: list[int] | None) -> int | None:
        """The file offset that a dynamic entry points at."""
        if not addresses:
            return None
        for segment in self.segments:
            distance = addresses[-1] - segment.p_vaddr
            if segment.p_type == "PT_LOAD" and 0 <= distance < segment.p_filesz:
                return segment.p_offset + distance
        raise source.error("corrupt: the dynamic section points outside the loaded segments")

    def tables(self, source: Source, dynamic: Mapping[str, list[int]]) -> Tables:
        strings, *others = (
            self.offset_of(source, dynamic.get(f"DT_{tag}"))
            for tag in ("STRTAB", "SYMTAB", "VERSYM", "VERNEED", "VERDEF", "GNU_HASH")
        )
        size = dynamic.get("DT_STRSZ", [0])[-1]
        return Tables(self.order, self.bits, (strings or 0, size), *others)

    def sections(self, source: Source, if_any_has: bytes = b"") -> Mapping[str, Section]:
        """The sections that have bytes in the file. The loader needs none of them.

        It is quicker to find that no name has `if_any_has`, and then there are none.
        """
        header = self.header
        if not header.e_shoff or header.e_shstrndx >= header.e_shnum:
            return {}
        layout = struct.Struct(self.order + ("II16xQQ24x" if self.bits == 64 else "II8xII16x"))
        table = source.read(header.e_shoff, header.e_shnum * layout.size, "section table")
        _, _, offset, size = layout.unpack_from(table, header.e_shstrndx * layout.size)
        names = source.read(offset, size, "table of section names")
        entries = layout.iter_unpack(table) if if_any_has in names else ()
        return {
            names[name : name + 64].partition(b"\0")[0].decode("latin-1"): Section(offset, size)
            for name, kind, offset, size in entries
            if kind != 8  # SHT_NOBITS
        }

    def symbol_count(self, source: Source, tables: Tables, dynsym: Section | None) -> int:
        """The dynamic section does not state it: without sections, the hash tables tell."""
        size = 24 if self.bits == 64 else 16
        if tables.symbols is None:
            return 0
        if dynsym and dynsym.offset == tables.symbols:
            return dynsym.size // size
        dynamic = self.dynamic(source)
        if (table := self.offset_of(source, dynamic.get("DT_HASH"))) is not None:
            word = "Q" if self.header.e_machine == "EM_S390" and self.bits == 64 else "I"
            return int(source.unpack(self.order + word * 2, table, "hash table")[1])
        table = self.offset_of(source, dynamic.get("DT_GNU_HASH"))
        count = 0 if table is None else self._gnu_hash_end(source, table)
        # With no exports that table is empty. Linkers put the strings right after the symbols.
        return count or max(tables.strings[0] - tables.symbols, 0) // size

    def _gnu_hash_end(self, source: Source, table: int) -> int:
        buckets, first, bloom, _ = source.unpack(f"{self.order}4I", table, "hash table")
        table += 16 + bloom * self.bits // 8
        if buckets > MAX_SYMBOLS:
            raise source.error("corrupt: the hash table is too large")
        last = max(source.unpack(f"{self.order}{buckets}I", table, "hash table"), default=0)
        if last < max(first, 1):
            return 0
        for index in range(last, last + 100_000):
            entry = table + 4 * (buckets + index - first)
            if source.unpack(f"{self.order}I", entry, "hash table")[0] & 1:
                return index + 1
        raise source.error("corrupt: a chain of the hash table has no end")


def read_layout(source: Source) -> Layout:
    magic, elf_class, encoding, version = source.unpack("4sBBB", 0, "ELF header")
    if magic != b"\x7fELF" or elf_class not in (1, 2) or encoding not in (1, 2) or version != 1:
        raise source.error("invalid ELF header")
    bits = 32 * elf_class
    order = "<" if encoding == 1 else ">"
    header = _header(source, order, bits)
    segments = tuple(_segments(source, header, order, bits))
    for segment in segments:
        end = segment.p_offset + segment.p_filesz
        if segment.p_type == "PT_LOAD" and segment.p_filesz and end > source.size:
            raise source.error(f"truncated: it has {source.size} bytes of at least {end}")
    return Layout(order, bits, header, segments)


def _segments(source: Source, header: Header, order: str, bits: int) -> Iterator[Segment]:
    record = struct.Struct(order + ("IIQQ8xQQQ" if bits == 64 else "III4xIIII"))
    if header.e_phnum > _MAX_SEGMENTS or (header.e_phnum and header.e_phentsize != record.size):
        raise source.error("corrupt: invalid program headers")
    table = source.read(header.e_phoff, header.e_phnum * record.size, "program header table")
    for row in record.iter_unpack(table):
        if bits == 64:
            kind, flags, offset, address, stored, size, alignment = row
        else:
            kind, offset, address, stored, size, flags, alignment = row
        yield Segment(_SEGMENT_TYPES.get(kind, ""), offset, address, stored, size, flags, alignment)


def _header(source: Source, order: str, bits: int) -> Header:
    offsets = "8xQQ" if bits == 64 else "4xII"
    abi, kind, machine, *rest = source.unpack(f"{order}7xB8xHH4x{offsets}6xHH2xHH", 0, "ELF header")
    os_abi = _name("ENUM_EI_OSABI", abi).removeprefix("ELFOSABI_")
    return Header(os_abi, _name("ENUM_E_TYPE", kind), _name("ENUM_E_MACHINE", machine), *rest)


def _name(table: str, number: int) -> str:
    if usual := _USUAL_NAMES[table].get(number):
        return usual
    from elftools.elf import enums

    names = {value: name for name, value in getattr(enums, table).items() if isinstance(value, int)}
    return str(names.get(number, number))
