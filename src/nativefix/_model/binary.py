"""A shared library or a program, as every format presents it."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import field
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from nativefix._model.frozen import frozen
from nativefix._model.gpu import GpuCode

Format = Literal["elf", "pe"]
_MAGIC: Mapping[Format, bytes] = {"elf": b"\x7fELF", "pe": b"MZ"}


def format_of(head: bytes) -> Format | None:
    """The format that a file's first four bytes claim."""
    return next((name for name, magic in _MAGIC.items() if head.startswith(magic)), None)


class Import(NamedTuple):
    """A symbol that a binary takes from elsewhere. A PE ordinal is named like "#12"."""

    name: str
    library: str | None = None
    """Where it must come from: always known in PE, and in ELF for a versioned symbol."""
    version: str | None = None
    weak: bool = False
    """The binary loads without it: a weak ELF reference, or a PE delay import."""


@frozen(eq=False)
class Binary(ABC):
    """The fields come from the headers. The properties read large tables, once, when asked."""

    format: ClassVar[Format]
    binds_by_library: ClassVar[bool]
    """Whether each import names its library. If not, any loaded library may provide it."""

    file: Path
    """Where the bytes are. For a member of a wheel, this is a scratch copy."""
    machine: str
    """As Linux wheel tags spell it, in every format: x86_64, i686, aarch64, ..."""
    is_program: bool
    soname: str | None
    needed: tuple[str, ...]
    """The libraries that the loader must find before the binary can run, in order."""
    delayed: tuple[str, ...] = field(default=(), kw_only=True)
    """The libraries that are loaded on the first call into them. Only PE has such."""
    loadable: bool
    """False for object files, core dumps, detached debug information and GPU code objects."""

    @staticmethod
    def key(name: str) -> str:
        """A library's name as the loader compares it."""
        return name

    @property
    def version_definitions(self) -> frozenset[str]:
        return frozenset()

    @property
    def search_path(self) -> tuple[str, ...]:
        """The folders that the file itself names for its needs."""
        return ()

    @property
    @abstractmethod
    def dense_ranges(self) -> tuple[tuple[int, int], ...]:
        """The offset and size of the parts that are never blank: machine code, and relocations."""

    @property
    @abstractmethod
    def constant_ranges(self) -> tuple[tuple[int, int], ...]:
        """The same for the parts that hold its strings."""

    @property
    @abstractmethod
    def fatbin_ranges(self) -> tuple[tuple[int, int], ...]:
        """The same for its CUDA code, linked and relocatable."""

    @property
    def debug_size(self) -> int:
        """The bytes of debug information in the file itself."""
        return 0

    @property
    def advised_edits(self) -> tuple[tuple[int, bytes], ...]:
        """For each edit in place that our advice may have led to: where, and what stood there."""
        return ()

    def exports_for(self, names: Collection[str]) -> Mapping[str, object]:
        """`exports`, or a part of it that answers for these names and is quicker to get."""
        return self.exports

    def imports_all(self, *names: str) -> bool:
        """Whether it may import each of these symbols. It can be quicker than `imports`."""
        return {each.name for each in self.imports}.issuperset(names)

    def may_import(self, pattern: re.Pattern[bytes]) -> bool:
        """Whether a symbol that no library is named for may match. It is quicker than `imports`."""
        return False

    @property
    @abstractmethod
    def named_libraries(self) -> tuple[str, ...]:
        """The names of libraries in its data: it may open them at run time."""

    @property
    @abstractmethod
    def imports(self) -> tuple[Import, ...]: ...

    @property
    @abstractmethod
    def exports(self) -> Mapping[str, object]:
        """By symbol name. What is known about each symbol depends on the format."""

    @property
    @abstractmethod
    def gpu(self) -> GpuCode: ...
