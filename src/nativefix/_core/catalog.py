"""Looking up a file's name or a symbol in the catalog's rows."""

from __future__ import annotations

import re
from functools import lru_cache

from .catalog_rows import (
    CUDA_MAJORS,
    FFMPEG_4,
    LIBRARIES,
    OLDEST_ON_PYPI,
    PARTS,
    ROWS,
    Kind,
    Library,
)
from .record import NamedTuple


class Identity(NamedTuple):
    """What a file's name says about it."""

    library: Library
    version: tuple[int, ...]
    """The numbers in the name: (11, 0) for both libcudart.so.11.0 and cudart64_110.dll."""
    renamed: bool
    """A repair tool has put a hash into the name."""
    is_dll: bool = False

    @property
    def cuda(self) -> tuple[int, ...]:
        """The CUDA majors that ship a library of this name. Empty if the name does not tell."""
        if not self.version:
            return ()
        number = self.version[0]
        majors = (number,) if CUDA_MAJORS[-1] < number < 100 else CUDA_MAJORS
        return tuple(major for major in majors if number in self.library.numbers(major))

    @property
    def parts(self) -> tuple[str, ...]:
        """The sonames of the companions whose names it puts together at run time."""
        key, major = self.library.key, self.version[0] if self.version else 0
        return tuple(f"lib{key}_{part}.so.{major}" for part in PARTS.get((key, major), ()))

    def requirement(self, cuda: int) -> str | None:
        """The pip requirement that provides this very name for a CUDA major."""
        library, package = self.library, self.library.pip_package(cuda)
        if package is None or (library.in_toolkit and not library.numbers(cuda)):
            return None
        if not self._is_on_pypi(cuda):
            return None
        if not self.version:
            return package
        if library.key == "cupti" and len(self.version) > 1 and cuda == 11:
            return f"{package}=={self.version[0]}.{self.version[1]}.*"
        if library.specifier:
            return package + library.specifier.format(version=".".join(map(str, self.version[:2])))
        if library.in_toolkit and package.endswith(f"-cu{cuda}"):
            return package
        major = self.version[0] if library.package_major is None else library.package_major
        return f"{package}>={major},<{major + 1}"

    def _is_on_pypi(self, cuda: int) -> bool:
        """Whether a release of its pip package is known to hold a file of this name."""
        key = self.library.key
        if (self.is_dll and not self.library.dll_on_pypi) or (key, cuda) == ("cusparseLt", 11):
            return False
        if self.is_dll and key == "cusparseLt":  # Only the DLL for CUDA 13 has a number.
            return self.version[:1] == (() if cuda < 13 else (cuda,))
        if cuda == 11 and self.version:
            return self.version >= OLDEST_ON_PYPI.get(key, ())
        return True


_HASH = r"(?:[-.][0-9a-f]{8}|-[0-9a-f]{32})+"
_LINUX_PATTERNS = " ".join(row.linux for row in ROWS)
_PE_NAME = (
    r"(?P<stem>.+?)(?:32|64)?(?:_(?P<version>\d{1,9})(?:[._]\d{1,9})*)?"
    rf"(?P<hash>{_HASH})?\.dll"
)


@lru_cache(maxsize=4096)
def identify(name: str) -> Identity | None:
    """Recognise a library by its file name or soname, on either system."""
    return _identify_elf(name) or _identify_dll(name.lower())


def _identify_elf(name: str) -> Identity | None:
    """Most names need no pattern, which would take the hook a millisecond to compile."""
    start, _, end = name.rpartition(".so")
    stem, (rest, *numbers) = start[3:], end.split(".")
    if rest or start[:3] != "lib" or stem[:3] not in _LINUX_PATTERNS:
        return None
    if not all(x.isdecimal() and len(x) < 10 for x in numbers):
        return None
    hashed = _may_be_hashed(stem) and re.fullmatch(f"(.+?){_HASH}", stem)
    library = _row_named(hashed[1] if hashed else stem, "linux") if stem else None
    return library and Identity(library, tuple(map(int, numbers)), bool(hashed))


def _may_be_hashed(stem: str) -> bool:
    return ("-" in stem or "." in stem) and not stem[-8:].strip("0123456789abcdef")


def _identify_dll(name: str) -> Identity | None:
    match = name.endswith(".dll") and re.fullmatch(_PE_NAME, name)
    if not (match and (library := _row_named(match["stem"], "windows"))):
        return None
    version: tuple[int, ...] = (int(match["version"]),) if match["version"] else ()
    if version and library.in_toolkit and 90 <= version[0] < 1000:
        version = divmod(version[0], 10)
    return Identity(library, version, bool(match["hash"]), is_dll=True)


def kind_of(name: str) -> Kind | None:
    identity = identify(name)
    return identity.library.kind if identity else None


def ffmpeg_release(name: str) -> int | None:
    """The major release of FFmpeg that has a library of this name.

    FFmpeg is no row of `LIBRARIES`: packages bundle and rename it like any other software.
    """
    match = re.fullmatch(r"(?:lib)?([a-z]+)(?:\.so\.(\d{1,3})|-(\d{1,3})\.dll)", name.lower())
    first = FFMPEG_4.get(match[1]) if match else None
    return int(match[2] or match[3]) - first + 4 if match and first else None


def exporter_of(symbol: str) -> Library | None:
    """The GPU library whose C interface a symbol belongs to."""
    match = _any_symbol().match(symbol)
    return ROWS[match.lastindex - 1] if match and match.lastindex else None


def is_companion(name: str, *, of: str) -> bool:
    """Whether the library named `of` opens the file `name` by name at run time."""
    part, whole = identify(name), identify(of)
    if part is None or whole is None or part.renamed:
        return False
    return part.library.key in whole.library.companions and part.version[:1] == whole.version[:1]


def _row_named(stem: str, field: str) -> Library | None:
    """Compiling is what the hook pays for, so a pattern must first share the stem's initials."""
    own = getattr(LIBRARIES.get(stem), field, "")
    if own and (own == stem or (own.startswith(stem) and own.endswith("?"))):
        return LIBRARIES[stem]
    for row in ROWS:
        pattern = getattr(row, field)
        is_alike = len(stem) > 2 and stem[:3] in pattern
        may_match = is_alike and not pattern.replace("-", "_").isidentifier()
        if pattern == stem or (may_match and re.fullmatch(pattern, stem)):
            return row
    return None


@lru_cache(maxsize=None)
def _any_symbol() -> re.Pattern[str]:
    """The rows' patterns for symbols, as one with a group for each row."""
    return re.compile("|".join(f"({row.symbols or '(?!)'})" for row in ROWS))
