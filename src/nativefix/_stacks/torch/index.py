"""Which torch releases export which symbols. scripts/torch_index.py writes the data.

The file is `MAGIC`, the size of a header, the header as compressed JSON, and compressed blocks of
sorted lines "NAME MASK". Bit N of the hexadecimal mask stands for the header's Nth version. The
header says where each block lies and begins, so a query expands only the blocks that it needs.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import field
from functools import cache, lru_cache
from pathlib import Path

from nativefix._errors import BadFileError
from nativefix._model.binary import Format
from nativefix._model.frozen import frozen

FILE = Path(__file__).with_suffix(".dat")
MAGIC = b"nativefix torch index 1\n"

LIBRARIES: dict[Format, tuple[str, ...]] = {
    "elf": ("c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda", "torch_python"),
    "pe": ("c10", "torch", "torch_cpu", "torch_python"),
}
"""What the index covers. PyPI has no ROCm or XPU torch, and no CUDA torch for Windows."""

CUDA_BUILDS = {11: "<2.8", 12: ">=2.1", 13: ">=2.9"}
"""The releases that PyTorch has published for each CUDA major, on PyPI or its own index."""

STABLE_ABI = ">=2.9"
"""The releases that promise to keep their C interface."""


@frozen
class Release:
    """A version of torch, as PyPI has it for Linux x86-64."""

    version: str
    cuda: tuple[int, int]
    cxx11_abi: bool
    torchvision: str | None
    torchaudio: str | None
    published: str | None = field(default=None, compare=False)
    """The day of its upload, like "2025-11-12"."""

    @property
    def minor(self) -> str:
        return self.version.rpartition(".")[0]


class Index:
    """The symbols of every patch release. Sets of releases are bit masks over `versions`."""

    def __init__(self, file: Path) -> None:
        self._file = file
        start = len(MAGIC) + 4
        head = self._read(0, start)
        if not head.startswith(MAGIC):
            raise BadFileError(file, "not a torch index of this version; reinstall nativefix")
        size = int.from_bytes(head[len(MAGIC) :], "little")
        header = json.loads(self._expand(start, size))
        self.versions = tuple(
            Release(**{**fields, "cuda": tuple(fields["cuda"])}) for fields in header["versions"]
        )
        self._body = start + size
        self._blocks: dict[Format, list[tuple[str, int, int]]] = header["blocks"]
        self._block = lru_cache(maxsize=16)(self._expand)

    def mask(self, symbol: str, format: Format) -> int:
        number = bisect_right(self._blocks[format], symbol, key=lambda block: block[0]) - 1
        if number < 0 or not symbol.isascii() or not symbol.isprintable():
            return 0
        text, line = self._text(format, number), f"\n{symbol} "
        start = text.find(line) + len(line)
        return int(text[start : text.index("\n", start)], 16) if start >= len(line) else 0

    def starting_with(self, prefix: str, format: Format) -> Iterator[tuple[str, int]]:
        """Each such symbol, with its mask."""
        starts = [block[0] for block in self._blocks[format]]
        first = max(bisect_right(starts, prefix) - 1, 0)
        for number in range(first, bisect_left(starts, prefix + "\x7f")):
            text, end = self._text(format, number), 0
            while 0 < (start := text.find(f"\n{prefix}", end) + 1) < len(text):
                end = text.index("\n", start)
                name, _, mask = text[start:end].partition(" ")
                yield name, int(mask, 16)

    def select(self, mask: int) -> tuple[Release, ...]:
        return tuple(release for bit, release in enumerate(self.versions) if mask >> bit & 1)

    def minors(self, mask: int) -> tuple[str, ...]:
        return tuple(dict.fromkeys(release.minor for release in self.select(mask)))

    def _text(self, format: Format, number: int) -> str:
        _, offset, size = self._blocks[format][number]
        return self._block(self._body + offset, size)

    def _expand(self, offset: int, size: int) -> str:
        import zstandard

        try:
            return zstandard.decompress(self._read(offset, size)).decode("ascii")
        except zstandard.ZstdError as error:
            raise BadFileError(self._file, "it is damaged; reinstall nativefix") from error

    def _read(self, offset: int, size: int) -> bytes:
        try:
            with self._file.open("rb") as stream:
                stream.seek(offset)
                return stream.read(size)
        except OSError as error:
            raise BadFileError(self._file, f"{error.strerror}; reinstall nativefix") from error


@cache
def index() -> Index:
    return Index(FILE)


def releases() -> tuple[Release, ...]:
    """The newest patch release of each minor release, oldest first."""
    return tuple({release.minor: release for release in index().versions}.values())


def release(version: str) -> Release | None:
    """The entry for a version like "2.9.0+cpu", or else the newest of its minor release."""
    numbers = re.findall(r"\d+", version)[:3]
    same_minor = [each for each in index().versions if each.minor == ".".join(numbers[:2])]
    exact = [each for each in same_minor if each.version == ".".join(numbers)]
    return next(reversed(exact or same_minor), None)


def releases_with(symbol: str, format: Format) -> tuple[str, ...]:
    """The minor releases in which some patch release exports exactly this name."""
    return index().minors(index().mask(symbol, format))


def describe(minors: tuple[str, ...]) -> str:
    """Spell minor releases like "2.1, 2.4 to 2.6"."""
    order = [each.minor for each in releases()]
    runs: list[list[str]] = []
    for minor in minors:
        if runs and order.index(minor) == order.index(runs[-1][-1]) + 1:
            runs[-1].append(minor)
        else:
            runs.append([minor])
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs)
