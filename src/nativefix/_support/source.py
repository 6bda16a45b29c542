"""Bounded reads from a file that may be damaged or hostile."""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from nativefix._errors import BadFileError

MAX_TABLE_SIZE = 128 << 20
"""Over ten times the largest symbol or string table in torch and the CUDA libraries."""
_BUFFER = 4096
_READ_AHEAD = 1 << 20


class Source:
    """Reads ranges, so that memory stays flat whatever the size of the file."""

    def __init__(self, path: Path, stream: BinaryIO) -> None:
        self.path = path
        self.size = os.fstat(stream.fileno()).st_size
        self._stream = stream

    def error(self, cause: str) -> BadFileError:
        return BadFileError(self.path, cause)

    def read(self, offset: int, size: int, what: str) -> bytes:
        """Return exactly `size` bytes, or raise an error that names `what` was to be read."""
        self._check(offset, size, what)
        self._stream.seek(offset)
        return self._stream.read(size)

    @contextmanager
    def mapped(self, offset: int, size: int, what: str) -> Iterator[mmap.mmap]:
        """The whole file, for many small reads within a range, which is checked."""
        self._check(offset, size, what)
        with mmap.mmap(self._stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout), what))

    def _check(self, offset: int, size: int, what: str) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise self.error(f"truncated or corrupt: the {what} lies outside the file")
        if size > MAX_TABLE_SIZE:
            raise self.error(f"the {what} exceeds the limit of {MAX_TABLE_SIZE >> 20} MiB")


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    try:
        # A stated size of the buffer spares asking whether the file is a terminal.
        with open(path, "rb", _BUFFER) as stream:
            source = Source(path, stream)
            if source.size > _READ_AHEAD:
                _expect_jumps(stream)
            yield source
    except OSError as error:
        raise BadFileError(path, error.strerror or str(error)) from error


def _expect_jumps(stream: BinaryIO) -> None:
    """Keep the system from reading ahead, which fills memory with what is skipped, even holes."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_RANDOM)


def file_digest(file: Path, edit: tuple[int, bytes] = (0, b"")) -> bytes:
    """Its SHA-256, as it would be with the bytes of `edit` at that offset of its headers."""
    import hashlib  # Slow to import, and a healthy environment needs no hash.

    offset, replacement = edit
    with file.open("rb") as stream:
        digest = hashlib.sha256(stream.read(offset) + replacement)
        stream.seek(offset + len(replacement))
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.digest()
