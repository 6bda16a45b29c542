"""What an installer recorded about the files of a distribution.

An environment's records have some 100,000 rows, so rows are parsed only when they are asked for.
"""

from __future__ import annotations

import base64
import csv
import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from nativefix._support.source import file_digest

_MAX_ROW = 10_000
_BINARY_NAME = re.compile(r"\.(?:so(?:\.\d[\d.]*)?|pyd|dll)$", re.IGNORECASE)
_BINARY_SUFFIX = re.compile(r'\.(?:so[.\d]*|pyd|dll)(?=[",\r\n])')
# One match for a whole run of rows in one top-level folder.
_TOP_LEVEL = re.compile(r'\n"?(\w+)(?:[/\\].*(?:\n\1/.*)*|\.[^/,\n]*,)')


def looks_binary(name: str) -> bool:
    return _BINARY_NAME.search(name) is not None


class RecordedFile(NamedTuple):
    digest: str
    """SHA-256 as RECORD spells it, or empty."""
    size: int | None

    def describes(self, file: Path, *, by_hash: bool = False) -> bool:
        """Whether the file is there, and as recorded. What was not recorded is taken on trust."""
        try:
            if self.size not in (None, os.stat(file).st_size):
                return False
            return not (by_hash and self.digest) or _spelled(file_digest(file)) == self.digest
        except OSError:
            return False

    def describes_edited(self, file: Path, edit: tuple[int, bytes]) -> bool:
        """Whether the file would be as recorded with these bytes at that offset of its headers."""
        return _spelled(file_digest(file, edit)) == self.digest


class Record:
    def __init__(self, file: Path) -> None:
        self._file = str(file)

    def __getstate__(self) -> dict[str, object]:
        """Its text is quicker to read again than to send."""
        return {name: value for name, value in vars(self).items() if name != "_lines"}

    @property
    def text(self) -> str:
        return self._lines[1:-1]

    @cached_property
    def _lines(self) -> str:
        """The text, with a line end before and after it."""
        try:
            with open(self._file, "rb", buffering=0) as stream:
                # Rows keep their "\r", since translating line ends takes longer than all the rest.
                text = stream.read().decode("utf-8", "replace").removeprefix("\ufeff")
        except OSError:
            text = ""
        return "\n{}\n".format(text if "\n" in text else text.replace("\r", "\n"))

    def __bool__(self) -> bool:
        return self._lines != "\n\n"

    def __contains__(self, name: str) -> bool:
        return f"\n{name}," in self._lines

    @cached_property
    def top_level(self) -> frozenset[str]:
        return frozenset(_TOP_LEVEL.findall(self._lines))

    @cached_property
    def binaries(self) -> Mapping[str, RecordedFile]:
        text = self._lines
        places = (match.start() for match in _BINARY_SUFFIX.finditer(text))
        rows = _parse(text[text.rfind("\n", 0, at) + 1 : text.find("\n", at)] for at in places)
        return {name: entry for name, entry in rows.items() if looks_binary(name)}

    def entries(self, top_level: str = "") -> Mapping[str, RecordedFile]:
        """All rows, or those of one top-level package or module."""
        start = rf'"?{re.escape(top_level)}[/.]' if top_level else "."
        return _parse(re.findall(rf"\n({start}.*)", self._lines))


def _parse(lines: Iterable[str]) -> dict[str, RecordedFile]:
    entries = {}
    for line in (each.rstrip("\r") for each in lines):
        if 0 < len(line) < _MAX_ROW and "\0" not in line and "\r" not in line:
            # Line by line, so that a stray quote spoils no other.
            name, *rest = next(csv.reader([line])) if '"' in line else line.split(",")
            digest, size = ["", "", *rest][-2:]
            algorithm, _, value = digest.partition("=")
            entries[posixpath.normpath(name.replace("\\", "/"))] = RecordedFile(
                value.rstrip("=") if algorithm == "sha256" else "",
                int(size[:20]) if size.isdecimal() else None,
            )
    return entries


def _spelled(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
