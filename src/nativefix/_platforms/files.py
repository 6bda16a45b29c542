"""The file system as a loader would see it."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from nativefix._core.linkage import read_linkage
from nativefix._core.opened import names_in
from nativefix._errors import BadFileError
from nativefix._model.binary import Binary
from nativefix._model.load import Module
from nativefix._platforms.registry import read_binary


class Readings(NamedTuple):
    """What is slow to read, and worth handing to another view or another process."""

    binaries: dict[tuple[int, int], Binary]
    """By device and inode."""
    library_names: dict[str, list[str]]


class Files:
    """Reads each folder and each binary once.

    `overlay` maps the places at which files would be installed to where their bytes are now, so
    that a wheel is judged as if installed. Two paths to one file share one `Binary`.
    """

    def __init__(self, overlay: Mapping[Path, Path] | None = None) -> None:
        self._overlay = dict(overlay or {})
        self._added: dict[Path, set[str]] = {}
        for path in self._overlay:
            for child in (path, *path.parents[:-1]):
                self._added.setdefault(child.parent, set()).add(child.name)
        self._aliases: dict[Path, Path] = {}
        self._folders: dict[str, Path] = {}
        self._names: dict[Path, frozenset[str]] = {}
        self._modules: dict[Path, Module | None] = {}
        self.readings = Readings({}, {})

    def adopt(self, readings: Readings) -> None:
        """Take what another process has read. A file that is known here keeps its `Binary`."""
        for key, binary in readings.binaries.items():
            self.readings.binaries.setdefault(key, binary)
        self.readings.library_names.update(readings.library_names)

    def with_overlay(self, overlay: Mapping[Path, Path]) -> Files:
        """Another view of the file system, which does not read again what this one has read."""
        other = Files(overlay)
        other.readings = self.readings
        return other

    def with_aliases(self, aliases: Mapping[Path, Path]) -> Files:
        """Another view, in which each alias holds what this one has at the place that it names."""
        more = {alias: self._overlay.get(place, place) for alias, place in aliases.items()}
        other = self.with_overlay({**self._overlay, **more})
        other._aliases = {**self._aliases, **aliases}
        return other

    def names(self, folder: Path) -> frozenset[str]:
        """What a folder holds; nothing if it does not exist."""
        if folder not in self._names:
            try:
                present = os.listdir(folder)
            except (OSError, ValueError):
                present = []
            self._names[folder] = frozenset(present).union(self._added.get(folder, ()))
        return self._names[folder]

    def folder(self, text: str) -> Path:
        """An absolute path without "..", which steps out of a link's target as the kernel does.

        A path that leads through a missing folder stays as it is, and so holds nothing.
        """
        if text not in self._folders:
            self._folders[text] = self._walk(Path(text).absolute())
        return self._folders[text]

    def _walk(self, written: Path) -> Path:
        path = Path(written.anchor)
        for part in written.parts[1:]:
            if part != "..":
                path /= part
            elif os.path.islink(path):
                path = Path(os.path.realpath(path)).parent
            elif path in self._added or os.path.isdir(path):
                path = path.parent
            else:
                return written
        return path

    def module(self, path: Path) -> Module | None:
        """The binary at `path`, or None if nothing is there. Anything else is a `BadFileError`."""
        if path not in self._modules:
            self._modules[path] = self._read(path)
        return self._modules[path]

    def readable(self, path: Path) -> Module | None:
        """Like `module`, where a damaged file is as good as none."""
        try:
            return self.module(path)
        except BadFileError:
            return None

    def library_names(self, binary: Binary) -> list[str]:
        """The strings in its data that may name libraries, if it can open any."""
        file, known = str(binary.file), self.readings.library_names
        if file not in known:
            linkage = read_linkage(file)
            known[file] = names_in(linkage) if linkage and linkage.calls_loader() else []
        return known[file]

    def _read(self, path: Path) -> Module | None:
        file = self._overlay.get(path, path)
        try:
            status = file.stat()
        except (OSError, ValueError):
            return None
        if not stat.S_ISREG(status.st_mode):
            raise BadFileError(path, "not a regular file")
        # Some Windows file systems number every file 0.
        key = (status.st_dev, status.st_ino or hash(file))
        known = self.readings.binaries
        if key not in known:
            try:
                known[key] = read_binary(file)
            except BadFileError as error:
                raise BadFileError(path, error.cause) from error
        return Module(path, known[key], self._aliases.get(path))
