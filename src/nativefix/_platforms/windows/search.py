"""The folders in which Windows looks for a DLL, in the order of each kind of search."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import NamedTuple

from nativefix._core.dll_search import LoadFlags, windows_order
from nativefix._core.search import Rule
from nativefix._model.frozen import frozen
from nativefix._platforms.files import Files
from nativefix._platforms.windows.pe import PeBinary
from nativefix._platforms.windows.system_dlls import is_msvc_runtime, is_system
from nativefix._support.programs import variable


class Place(NamedTuple):
    folder: Path | None
    """None for a system folder that is not on this machine."""
    rule: Rule


@frozen
class Folders:
    files: Files
    windows: Path | None
    system: Path | None
    path: tuple[Path, ...]
    extra: tuple[Path, ...]
    spare: tuple[Path, ...]
    application: Path | None = None
    added: tuple[Path, ...] = ()
    _listings: dict[Path, dict[str, str]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        files: Files,
        machine: str,
        variables: Mapping[str, str],
        extra: Sequence[Path],
        spare: Sequence[Path],
    ) -> Folders:
        root = variable(variables, "SystemRoot")
        windows = Path(root) if root and files.names(Path(root)) else None
        # A process of the other width sees its system folder under the first of these names.
        names = ("SysWOW64" if machine == "i686" else "Sysnative", "System32")
        system = next((windows / x for x in names if windows and files.names(windows / x)), None)
        return cls(files, windows, system, path_folders(variables), tuple(extra), tuple(spare))

    def order(self, search: LoadFlags, dll_folder: Path | None) -> list[Place]:
        """`dll_folder` holds the DLL that was asked for, and counts for its whole closure."""
        folders: dict[Rule, Sequence[Path | None]] = {
            Rule.DLL_FOLDER: [dll_folder],
            Rule.PROGRAM_FOLDER: [self.application],
            Rule.ADDED_FOLDER: self.added,
            Rule.SYSTEM: [self.system],
            Rule.WINDOWS_FOLDER: [self.windows],
            Rule.PATH: self.path,
        }
        places = (Place(folder, rule) for rule in windows_order(search) for folder in folders[rule])
        return [place for place in places if place.folder or place.rule == Rule.SYSTEM]

    def with_extra(self, places: Sequence[Place], name: str) -> list[Place]:
        """The folders to take DLLs from outrank all but the DLL's own."""
        if not (self.extra or self.spare) or is_system(name):
            return list(places)
        own = [place for place in places[:1] if place.rule == Rule.DLL_FOLDER]
        rest = [Place(folder, Rule.ADD_PATH) for folder in self.extra]
        rest += [Place(x, Rule.PATH if x in self.path else Rule.ENVIRONMENT) for x in self.spare]
        rest += places[len(own) :]
        if is_msvc_runtime(name):
            # Old copies lie about in many programs' folders, and the newest serves every module.
            rest.sort(key=lambda place: self._version(place.folder, name), reverse=True)
        return own + rest

    def given(self) -> dict[str, str]:
        """The listings of the folders from `--add-path`, as one."""
        return {key: name for folder in self.extra for key, name in self.listing(folder).items()}

    def listing(self, folder: Path) -> Mapping[str, str]:
        """The names in a folder by their lower case, which is how Windows compares them."""
        if folder not in self._listings:
            names = sorted(self.files.names(folder), reverse=True)
            self._listings[folder] = {name.lower(): name for name in names}
        return self._listings[folder]

    def spelling(self, folder: Path, name: str) -> Path:
        return folder / self.listing(folder).get(name.lower(), name)

    def _version(self, folder: Path | None, name: str) -> tuple[int, ...]:
        module = folder and self.files.readable(self.spelling(folder, name))
        if module and isinstance(module.binary, PeBinary):
            return module.binary.file_version or module.binary.linker_version
        return ()


def path_folders(variables: Mapping[str, str]) -> tuple[Path, ...]:
    entries = variable(variables, "PATH").split(os.pathsep)
    return tuple(dict.fromkeys(Path(entry.strip('"')).absolute() for entry in entries if entry))
