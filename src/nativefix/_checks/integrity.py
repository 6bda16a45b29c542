"""Installed binaries whose headers are intact, and whose contents are not.

Hashing a GPU environment takes many seconds. So a file is read in full only if something points
at it: its size, its time of change, or a blank spot in a few samples. People also edit binaries on
purpose, with strip or patchelf, so a change alone is no error.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from nativefix._environment.distributions import Distribution
from nativefix._environment.record import RecordedFile
from nativefix._errors import BadFileError
from nativefix._model.actions import Advice, Reinstall
from nativefix._model.binary import Binary
from nativefix._model.findings import Finding, Severity
from nativefix._platforms.faults import installed
from nativefix._platforms.files import Files
from nativefix._support.source import Source, open_source

Depth = Literal["status", "samples", "hashes"]
"""How far to look into files that have the recorded size and have not been written to since."""

_PAGE = 4096
_SAMPLES = 8
_SHORTEST_BLANK = 64
_BLOCK = 1 << 22
_EDITING_INSTALLERS = ("conda", "debian", "rpm")
"""They patch or strip binaries after the record is written."""


def corrupted(distribution: Distribution, files: Files, depth: Depth) -> Iterator[Finding]:
    """At most one finding, since one reinstall cures them all."""
    faults: list[tuple[Severity, str, str]] = []
    entries = distribution.record.binaries
    installed_at = _time_of_installation(distribution) if entries else None
    for name, entry in entries.items():
        path = distribution.binaries[name]
        try:
            status = os.stat(path)
        except OSError:
            continue
        resized = entry.size not in (None, status.st_size)
        touched = installed_at is not None and status.st_mtime > installed_at
        suspect = resized or (entry.digest and (touched or depth == "hashes"))
        sampled = not suspect and depth != "status" and _is_blank_in_a_sample(files, path)
        if (suspect or sampled) and (fault := _examine(files, path, entry, resized, distribution)):
            faults.append((fault[0], name, fault[1]))
    for severity, name, cause in sorted(faults)[:1]:
        yield Finding(
            "bad-binary",
            severity,
            name,
            f"{name} {cause}",
            tuple(f"{other} {why}" for _, other, why in sorted(faults)[1:4]),
            actions=(
                Advice("Replace it with a sound copy:"),
                Reinstall(installed(distribution), redownload=True),
            ),
            package=distribution.name,
        )


def _time_of_installation(distribution: Distribution) -> float | None:
    """Installers write RECORD last. None for an environment that was copied without its times."""
    try:
        written = os.stat(distribution.metadata_folder / "RECORD").st_mtime
        first = (distribution.site / x / "__init__.py" for x in distribution.own_packages)
        return None if any(os.stat(file).st_mtime > written for file in first) else written
    except OSError:
        return None


def _examine(
    files: Files, path: Path, entry: RecordedFile, resized: bool, distribution: Distribution
) -> tuple[Severity, str] | None:
    if entry.digest and entry.describes(path, by_hash=True):
        return None
    try:
        module = files.module(path)
        blank = module and _first_blank(module.binary)
    except BadFileError as error:
        return "error", f"cannot be loaded: {error.cause}"
    if blank:
        return "error", f"is damaged: its code is blank from byte {blank}"
    if resized or not entry.digest or distribution.installer in _EDITING_INSTALLERS:
        return None
    if module and any(entry.describes_edited(path, x) for x in module.binary.advised_edits):
        return None
    return "warning", "has changed since it was installed; unless it was patched, it is damaged"


def _is_blank_in_a_sample(files: Files, path: Path) -> bool:
    module = files.readable(path)
    if module is None:
        return False
    try:
        with open_source(path) as source:
            for offset, size in module.binary.dense_ranges:
                # A range of up to that many pages is read whole.
                step = max(size // _SAMPLES, 2 * _PAGE)
                for start in range(offset, offset + size, step):
                    length = min(2 * _PAGE, offset + size - start)
                    if _blank_at(source, start, length, _blank_length(size)) is not None:
                        return True
    except BadFileError:
        return True
    return False


def _first_blank(binary: Binary) -> int | None:
    with open_source(binary.file) as source:
        for offset, size in binary.dense_ranges:
            for start in range(offset, offset + size, _BLOCK):
                length = min(_BLOCK + _PAGE, offset + size - start)
                if (found := _blank_at(source, start, length, _blank_length(size))) is not None:
                    return found
    return None


def _blank_length(size: int) -> int:
    """Disks lose whole pages. A small file has less code than that."""
    return max(_SHORTEST_BLANK, min(_PAGE, size // 4))


def _blank_at(source: Source, start: int, length: int, run: int) -> int | None:
    """Lost blocks read as zeros, and as ones from flash memory."""
    data = source.read(start, length, "code")
    # A blank takes in three of these bytes in a row, and they are far quicker to search.
    spaced = data[:: run // 4]
    fills = (byte for byte in (b"\0", b"\xff") if byte * 3 in spaced)
    places = [at for byte in fills if (at := data.find(byte * run)) >= 0]
    return start + min(places) if places else None
