"""Find the folders that a program lacks, by letting the loader's model try them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import NamedTuple

from nativefix._core.catalog import exporter_of, kind_of
from nativefix._core.search import Rule
from nativefix._environment.discover import Environment
from nativefix._errors import InputError
from nativefix._model.frozen import frozen
from nativefix._model.load import Load, Lookup, Module
from nativefix._options.kinds import StrPath
from nativefix._platforms.base import Adjustments, Platform, Setting
from nativefix._platforms.files import Files
from nativefix._platforms.registry import platform_of
from nativefix._scene.program import program_scene, start_program
from nativefix._scene.scene import Scene
from nativefix._stacks.torch.installation import installed_torch
from nativefix._support.programs import variable

SYSTEM_RULES = (Rule.CACHE, Rule.SYSTEM)
_C10 = ("libc10.so", "c10.dll")
_LIBTORCH_HINTS = ("LIBTORCH", "Torch_DIR", "CMAKE_PREFIX_PATH")
# Enough for project/libtorch beside project/out/build/Release/app.exe.
_LEVELS = 4


class Located(NamedTuple):
    folders: tuple[Path, ...]
    """What must stand first in the loader's search variable."""
    load: Load
    scene: Scene


def with_folders(
    variables: Mapping[str, str], folders: Sequence[Path], platform: Platform
) -> dict[str, str]:
    """An empty entry would mean the current folder, so none is ever added."""
    for folder in folders:
        if os.pathsep in str(folder) or ";" in str(folder):
            raise InputError(f"{folder}: a folder with this name cannot be on a search path")
    name = platform.search_variable
    entries = [*map(str, folders), *filter(None, [variables.get(name)])]
    return {**variables, name: os.pathsep.join(entries)} if folders else dict(variables)


def given_folders(add_paths: Iterable[StrPath]) -> tuple[Path, ...]:
    """The user's folders. For the root of a libtorch, that means its library folder too."""
    folders = []
    for folder in map(Path, map(os.path.abspath, add_paths)):
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder; check --add-path")
        libraries = libtorch_folders(None, {"LIBTORCH": str(folder)})
        folders += [folder, *(each for each in libraries if each.parent == folder)]
    return tuple(dict.fromkeys(folders))


def libtorch_folders(program: Path | None, variables: Mapping[str, str]) -> list[Path]:
    """Those that variables name, the one that CMake used, then those nearby."""
    above = program.parents[:_LEVELS] if program else ()
    entries = os.pathsep.join(variable(variables, x) for x in _LIBTORCH_HINTS).split(os.pathsep)
    hints = [Path(os.path.abspath(entry)) for entry in entries if entry]
    hints += (hint for folder in above for hint in _in_cmake_cache(folder))
    folders = [root / "lib" for hint in hints for root in (hint, *hint.parents[:3])]
    folders += (folder / "libtorch" / "lib" for folder in above)
    return [x for x in dict.fromkeys(folders) if any(os.path.isfile(x / name) for name in _C10)]


def _in_cmake_cache(folder: Path) -> Iterator[Path]:
    cache = folder / "CMakeCache.txt"
    if os.path.isfile(cache):
        text = cache.read_text("utf-8", "replace")
        yield from map(Path, re.findall(r"(?m)^Torch_DIR:\w+=(.+)$", text))


@frozen
class Locator:
    environment: Environment
    given: tuple[Path, ...]
    prefer_pip: bool = False
    """The user named an interpreter, so its torch comes before any unpacked libtorch."""
    files: Files = field(default_factory=Files)

    def torch_folders(self, program: Path | None) -> list[Path]:
        torch = installed_torch(self.environment)
        pip = [torch.library_folder] if torch else []
        unpacked = libtorch_folders(program, self.environment.variables)
        return list(dict.fromkeys(pip + unpacked if self.prefer_pip else unpacked + pip))

    def general_folders(self, program: Path | None) -> tuple[Path, ...]:
        """For a command that may start anything: one torch, and the GPU libraries from pip."""
        has_torch = any(kind_of(n) == "torch" for f in self.given for n in self.files.names(f))
        torch = [] if has_torch else self.torch_folders(program)[:1]
        pip = [
            folder
            for folder, origin in self.environment.library_folders
            if origin == "pip" and any(map(kind_of, self.files.names(folder)))
        ]
        return tuple(dict.fromkeys([*self.given, *torch, *pip]))

    def locate(
        self, program: Module, plugins: Sequence[Module] = (), extra: Sequence[Path] = ()
    ) -> Located:
        """Take the first torch with which the program loads; failing that, the first."""
        others = [f.path for f in self.environment.library_folders if f.origin != "torch"]
        attempts = []
        for torch in [[folder] for folder in self.torch_folders(program.path)] or [[]]:
            attempts.append(self._attempt(program, plugins, extra, [*torch, *others]))
            if _starts(attempts[-1].load):
                return attempts[-1]
        return attempts[0]

    def _attempt(
        self, program: Module, plugins: Sequence[Module], extra: Sequence[Path], places: list[Path]
    ) -> Located:
        def is_at_hand(name: str) -> bool:
            nearby = [*self.given, *(places if kind_of(name) else ())]
            return self._holder(name, program, nearby) is not None

        folders = list(self.given)
        platform = platform_of(program.binary)
        # A bundle never holds the driver, and no folder can stand in for it.
        adjustments = Adjustments(lambda name: kind_of(name) == "driver", extra)
        while True:
            variables = with_folders(self.environment.variables, folders, platform)
            environment = replace(self.environment, variables=variables)
            setting = Setting(self.files, environment, adjustments)
            process, load = start_program(setting, program, is_at_hand, plugins)
            better = (self._better_folder(lookup, load, places) for lookup in load.lookups)
            new = next((folder for folder in better if folder and folder not in folders), None)
            if new is None:
                return Located(tuple(folders), load, program_scene(setting, process, load))
            folders.append(new)

    def _better_folder(self, lookup: Lookup, load: Load, places: list[Path]) -> Path | None:
        kind = kind_of(lookup.name)
        if kind == "driver":  # What a toolkit holds under the driver's name is a stub.
            return None
        beside = [lookup.needed_by.path.parent] if lookup.needed_by else []
        if lookup.missing:
            return self._holder(lookup.name, load.root, [*beside, *places])
        if not (kind and lookup.module and lookup.rule in (*SYSTEM_RULES, Rule.PATH)):
            return None
        # The system has a copy, but what lies with its user or came with torch fits better.
        folder = self._holder(lookup.name, load.root, [*beside, *self._brought_by_torch(load)])
        own = folder and lookup.module.path.parent.samefile(folder)
        return None if own else folder

    def _brought_by_torch(self, load: Load) -> list[Path]:
        used = [each.path.parent for each in load.mapped if kind_of(each.path.name) == "torch"]
        torch = installed_torch(self.environment)
        if torch and torch.library_folder in used:
            used += [f.path for f in self.environment.library_folders if f.origin == "pip"]
        return used

    def _holder(self, name: str, user: Module, folders: Iterable[Path]) -> Path | None:
        key = user.binary.key
        holding = (x for x in folders if key(name) in map(key, self.files.names(x)))
        return next(holding, None)


def _starts(load: Load) -> bool:
    """Whether nothing but the lack of a GPU driver could keep the program from starting."""
    exporters = (exporter_of(each.symbol.name) for each in load.missing_symbols)
    bound = all(library and library.kind == "driver" for library in exporters)
    return bound and not (load.missing_libraries or load.missing_versions)
