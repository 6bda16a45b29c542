"""The bulk tables of a dynamic ELF file: symbols and their versions.

These are read directly: libtorch_cpu's symbols take 25 times longer through pyelftools.
"""

from __future__ import annotations

import re
import struct
import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress, repeat
from mmap import mmap
from typing import NamedTuple

from nativefix._model.binary import Import
from nativefix._model.frozen import frozen
from nativefix._platforms.linux.gnu_hash import same_hashes
from nativefix._support.source import Source

MAX_SYMBOLS = 2_000_000
_MAX_VERSIONS = 10_000
_BATCH = 128
_MANY_BUCKETS = 1000
"""With fewer, there is little to gain, and an empty table says nothing of the imports."""
_IS_SET, _IS_GLOBAL = bytes(x > 0 for x in range(256)), bytes(x > 15 for x in range(256))
_HIDDEN = 0x8000
_STB_WEAK = 2
_VER_FLG_BASE, _VER_FLG_WEAK = 1, 2


class Definition(NamedTuple):
    """One version under which a symbol is exported."""

    version: str | None
    hidden: bool
    """Not the default version: `name@V` rather than `name@@V`."""
    oldest: bool
    """Unversioned, or of the library's first version."""


class VersionNeed(NamedTuple):
    library: str
    version: str
    weak: bool


@frozen
class Tables:
    """Where the tables are, as file offsets."""

    order: str
    bits: int
    strings: tuple[int, int]
    symbols: int | None
    symbol_versions: int | None
    version_needs: int | None
    version_definitions: int | None
    gnu_hash: int | None

    def string(self, source: Source, index: int) -> str:
        start, size = self.strings
        for length in (256, 1 << 16):
            text = source.read(start + index, min(length, size - index), "string table")
            if b"\0" in text:
                return text[: text.index(0)].decode("utf-8", "surrogateescape")
        raise source.error("corrupt: a name in the string table has no end")

    def needs(self, source: Source) -> dict[int, VersionNeed]:
        """The versions required of other libraries, by version index."""
        needs: dict[int, VersionNeed] = {}
        seen = 0
        for offset, (_, _, file, first, _) in self._chain(source, self.version_needs, "HHIII"):
            library = self.string(source, file)
            for _, (_, flags, index, name, _) in self._chain(source, offset + first, "IHHII"):
                weak = bool(flags & _VER_FLG_WEAK)
                needs[index & ~_HIDDEN] = VersionNeed(library, self.string(source, name), weak)
                if (seen := seen + 1) > _MAX_VERSIONS:
                    raise source.error(f"more than {_MAX_VERSIONS} symbol versions")
        return needs

    def definitions(self, source: Source) -> dict[int, str]:
        """The versions defined here, by version index."""
        names = {}
        for offset, entry in self._chain(source, self.version_definitions, "HHHHIII"):
            _, flags, index, _, _, first, _ = entry
            if not flags & _VER_FLG_BASE:
                (name,) = source.unpack(f"{self.order}I", offset + first, "version table")
                names[index] = self.string(source, name)
        return names

    def imports(
        self,
        source: Source,
        count: int,
        needs: Mapping[int, VersionNeed],
        skip: re.Pattern[bytes] | None,
    ) -> tuple[Import, ...]:
        starts, infos, indexes = columns = self._symbols(source, count, defined=False)
        if skip:
            with source.mapped(*self.strings, "string table") as data:
                kept = [not skip.match(data, self.strings[0] + start) for start in starts]
            starts, infos, indexes = (list(compress(column, kept)) for column in columns)
        rests = {
            (info, index): (*needs.get(index & ~_HIDDEN, (None, None))[:2], info >> 4 == _STB_WEAK)
            for info, index in set(zip(infos, indexes, strict=True))
        }
        rows = zip(self._names(source, starts), zip(infos, indexes, strict=True), strict=True)
        return tuple([tuple.__new__(Import, (name, *rests[key])) for name, key in rows])

    def unhashed(self, source: Source, count: int) -> int:
        """How many symbols come before the hashed ones. A library's imports are all among them."""
        if self.gnu_hash is None:
            return count
        buckets, first = source.unpack(f"{self.order}II", self.gnu_hash, "hash table")
        return min(int(first), count) if buckets > _MANY_BUCKETS else count

    def exports(
        self, source: Source, count: int, versions: Mapping[int, str]
    ) -> Mapping[str, tuple[Definition, ...]]:
        starts, _, indexes = self._symbols(source, count, defined=True)
        shared: dict[int, tuple[Definition, ...]]
        shared = {index: (_definition(versions, index),) for index in set(indexes)}
        names = self._names(source, starts)
        exports = dict(zip(names, map(shared.__getitem__, indexes), strict=True))
        if len(exports) < len(names):  # Some names have several versions.
            for name, index in zip(names, indexes, strict=True):
                if shared[index][0] not in exports[name]:
                    exports[name] += shared[index]
        return exports

    def look_up(
        self, source: Source, names: Iterable[str], versions: Mapping[int, str]
    ) -> dict[str, tuple[Definition, ...]]:
        """The part of `exports` that has these names, found through the hash table."""
        found: dict[str, tuple[Definition, ...]] = {}
        with source.mapped(*self.strings, "string table") as data:
            try:
                for name, index in self._defined(data, names):
                    found[name] = (*found.get(name, ()), _definition(versions, index))
            except struct.error as error:
                raise source.error("corrupt: the hash table leads outside the file") from error
        return found

    def _defined(self, data: mmap, names: Iterable[str]) -> Iterator[tuple[str, int]]:
        """Each definition of one of the names, with its version index."""
        record = struct.Struct(self.order + ("IBxH16x" if self.bits == 64 else "I8xBxH"))
        half, versions = struct.Struct(f"{self.order}H"), self.symbol_versions
        for name, number in same_hashes(data, self.gnu_hash or 0, self.order, self.bits, names):
            place = (self.symbols or 0) + number * record.size
            start, info, section = record.unpack_from(data, place)
            start += self.strings[0]
            spelled = data[start : start + len(name) + 1].decode("latin-1")
            if section and _IS_GLOBAL[info] and spelled == f"{name}\0":
                yield name, half.unpack_from(data, versions + 2 * number)[0] if versions else 1

    def _symbols(
        self, source: Source, count: int, *, defined: bool
    ) -> tuple[list[int], list[int], list[int]]:
        """Of the symbols that are not local: where the names start, `st_info`, and the versions.

        Working in columns keeps the loops out of Python code, which halves the time.
        """
        if self.symbols is None:
            return [], [], []
        if count > MAX_SYMBOLS:
            raise source.error(f"more than {MAX_SYMBOLS} dynamic symbols")
        size, info_at, section_at = (24, 4, 6) if self.bits == 64 else (16, 12, 14)
        table = source.read(self.symbols, count * size, "symbol table")
        infos = table[info_at::size]
        # These numbers hold one byte for each symbol, which is 1 or 0.
        in_section = _flags(table[section_at::size]) | _flags(table[section_at + 1 :: size])
        is_global = int.from_bytes(infos.translate(_IS_GLOBAL), "big")
        wanted = (is_global & (in_section if defined else ~in_section)).to_bytes(count, "big")
        wanted = wanted.rstrip(b"\0")  # Imports come first, and may be one in a hundred.
        indexes: Iterable[int] = repeat(1)
        if self.symbol_versions:
            versions = source.read(self.symbol_versions, 2 * count, "symbol version table")
            indexes = self._column(versions, "H", 0, 2)
        starts = list(compress(self._column(table, "I", 0, size), wanted))
        return starts, list(compress(infos, wanted)), list(compress(indexes, wanted))

    def _column(self, table: bytes, code: str, offset: int, size: int) -> Sequence[int]:
        """The field at `offset` of every record of `size` bytes."""
        words = array(code, table)
        column = words[offset // words.itemsize :: size // words.itemsize]
        if (self.order == "<") != (sys.byteorder == "little"):
            column.byteswap()
        return column

    def _names(self, source: Source, starts: Sequence[int]) -> list[str]:
        table, size = self.strings
        # Names may overlap, so a small corrupt table could otherwise spell out gigabytes.
        budget = 4 * size + (1 << 20)
        names: list[str] = []
        with source.mapped(table, size, "string table") as data:
            for first in range(0, len(starts), _BATCH):
                batch = [table + start for start in starts[first : first + _BATCH]]
                ends = list(map(data.find, repeat(b"\0"), batch, repeat(table + size)))
                budget -= sum(ends) - sum(batch)
                if -1 in ends or budget < 0:
                    raise source.error("corrupt: a symbol's name has no end")
                # Latin-1 takes any bytes, and symbol names only have to compare equal.
                names += [data[x:end].decode("latin-1") for x, end in zip(batch, ends, strict=True)]
        return names

    def _chain(
        self, source: Source, offset: int | None, layout: str
    ) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Follow records whose last field is the distance to the next."""
        if offset is None:
            return
        for _ in range(_MAX_VERSIONS):
            entry = source.unpack(self.order + layout, offset, "version table")
            yield offset, entry
            if not entry[-1]:
                return
            offset += entry[-1]
        raise source.error(f"more than {_MAX_VERSIONS} symbol versions")


def _definition(versions: Mapping[int, str], index: int) -> Definition:
    number = index & ~_HIDDEN
    return Definition(versions.get(number), index >= _HIDDEN, number < 3)


def _flags(column: bytes) -> int:
    return int.from_bytes(column.translate(_IS_SET), "big")
