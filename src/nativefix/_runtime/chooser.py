"""Choose a file for every library that a load will need, and see where the loader would differ."""

from __future__ import annotations

import os
from collections import deque
from functools import lru_cache
from typing import TYPE_CHECKING, Callable, Iterable, Iterator

from .._core.cached import cached_property
from .._core.catalog import is_companion
from .._core.linkage import Linkage, read_linkage
from . import state, system
from .closure import (
    ADD_PATHS,
    ALREADY_LOADED,
    TORCH,
    ChosenFile,
    LoadClosure,
    NeededName,
    TorchConflict,
    library_of,
)
from .installations import (
    FolderGroup,
    find_file,
    torch_installation,
)
from .late_imports import StandardImports

if TYPE_CHECKING:
    _Places = Callable[[NeededName, Iterable[str], LoadClosure], Iterable[FolderGroup]]
    """Where to look for a GPU library after torch, given the names needed along with it."""


class LibraryChooser:
    """Holds what one load has found out about the files and the installations."""

    def __init__(self) -> None:
        self.read = lru_cache(maxsize=None)(read_linkage)
        self._search_folders = lru_cache(maxsize=None)(system.search_folders)
        self.passed_over: dict[str, str] = {}
        """Files, each with a symbol that it lacks."""
        self.ordinary: list[str] = []
        """The libraries outside the catalog that the target links. Its load will settle them."""

    @cached_property
    def torch(self) -> FolderGroup:
        return torch_installation()

    @cached_property
    def torch_cuda(self) -> int | None:
        runtimes = self.torch.files_of({"cudart"})
        return next((major for _, identity in runtimes for major in identity.cuda), None)

    @cached_property
    def others(self) -> list[FolderGroup]:
        with StandardImports():
            from .other_installations import other_installations
        return [group for group in other_installations() if group.folders]

    def closure(self, targets: list[str]) -> LoadClosure:
        """Each target is a full path or a bare name. Raises `TorchConflict`."""
        return self.closure_of([NeededName(target, ()) for target in targets])

    def closure_of(self, targets: list[NeededName]) -> LoadClosure:
        ours = self._walk(targets, self._best_places)
        if not ours.is_open_to_doubt():
            return ours
        with StandardImports():
            from .suitability import displaces_newer, lacking_symbols, serves_as_well
        while unsuitable := next(lacking_symbols(ours), None):
            self._pass_over(*unsuitable)
            ours = self._walk(targets, self._best_places)
        if any(map(displaces_newer, ours.choices.values())):
            # A process has one copy of a library, and a later load may need the newer one.
            loaders = self._walk(targets, _loaders_places)
            if serves_as_well(loaders, ours):
                state.log(f"{targets[0].name}: the loader's own copies are newer")
                return loaders
        return ours

    def loaders_choice(self, need: NeededName) -> str | None:
        """The file that it would take before it came to the system's own."""
        folders = iter(self._search_folders(need.chain, need.lazy))
        while path := find_file(need.name, folders):
            binary = self.read(path)
            foreign = binary and need.chain and binary.machine != need.chain[0].machine
            if not (foreign and system.GLIBC):
                return path
        return None

    def loaders_copy(self, need: NeededName) -> Linkage | None:
        """The file that it would take, be that the system's own."""
        path = self.loaders_choice(need) or find_file(need.name, system.cached_folders(need.name))
        return self.read(path) if path else None

    def _pass_over(self, choice: ChosenFile, symbol: str) -> None:
        if choice.source == TORCH and library_of(choice.need.name):
            raise TorchConflict(choice.binary.folder, symbol)
        state.log(f"passing over {choice.binary.path}, which lacks {symbol}")
        self.passed_over[choice.binary.path] = symbol

    def _walk(self, targets: list[NeededName], places: _Places) -> LoadClosure:
        closure = LoadClosure({}, [])
        for user in (target.chain[-1] for target in targets if target.chain):
            closure.choices[system.name_key(user.name)] = ChosenFile(
                NeededName(user.name, ()), user, ""
            )
        queue, first = deque(targets), [target.name for target in targets]
        seen: set[str] = set()
        while queue:
            need = queue.popleft()
            name = system.name_key(os.path.basename(need.name))
            if name in seen or system.is_virtual(name):
                continue
            seen.add(name)
            together = first if need in targets else need.chain[-1].needed
            choice = self._choose(need, places(need, together, closure), closure)
            if choice:
                closure.choices[name] = choice
                if system.GLIBC and choice.binary.soname:  # It answers to that name as well.
                    seen.add(choice.binary.soname)
                queue.extend(_needs_of(choice, seen | state.settled))
        return closure

    def _choose(
        self, need: NeededName, places: Iterable[FolderGroup], closure: LoadClosure
    ) -> ChosenFile | None:
        """None for a library that is the system's business."""
        if os.path.dirname(need.name):
            binary = None if need.chain else self.read(need.name)
            named = need._replace(name=os.path.basename(need.name))
            return ChosenFile(named, binary, "its path") if binary else None
        loaded = system.loaded_path(need.name)
        if loaded:
            if not library_of(need.name):
                state.settled.add(need.name)
                return None
            binary = self.read(loaded)
            return ChosenFile(need, binary, ALREADY_LOADED) if binary else None
        for installation in self._installations(need, places):
            path = installation.find(need.name)
            if path and os.path.dirname(path) == system.SYSTEM_FOLDER:
                return None
            binary = self.read(path) if path and path not in self.passed_over else None
            choice = self._weigh(need, binary, installation.source) if binary else None
            if choice:
                return choice
        closure.missing.append(need)
        return None

    def _weigh(self, need: NeededName, binary: Linkage, source: str) -> ChosenFile | None:
        """None if the loader would not take `binary` for the needed name, even once loaded."""
        if need.chain and binary.machine != need.chain[0].machine:
            return None
        default = self.loaders_choice(need)
        if default == binary.path or (default and os.path.samefile(default, binary.path)):
            return ChosenFile(need, binary, source)
        if not system.answers_to(binary, need.name):
            return None
        return ChosenFile(need, binary, source, True, self.loaders_copy(need))

    def _installations(
        self, need: NeededName, places: Iterable[FolderGroup]
    ) -> Iterator[FolderGroup]:
        """Where to look for a library, best first."""
        library = library_of(need.name)
        if library is None:
            yield from self._plain_installations(need)
            return
        parent = library_of(need.chain[-1].name) if need.chain else None
        if parent and (parent.kind, parent.package) == (library.kind, library.package):
            # The parts of one package fit only each other.
            yield FolderGroup(f"beside {need.chain[-1].name}", _folders_of(need.chain[-1]))
        yield self.torch
        if library.kind == "torch" and self.torch.folders and not need.lazy:
            raise TorchConflict(self.torch.folders[0], need.name)
        yield from places

    def _best_places(
        self, need: NeededName, together: Iterable[str], closure: LoadClosure
    ) -> Iterator[FolderGroup]:
        yield FolderGroup("its own folders", system.own_folders(need.chain, need.lazy))
        names = [name for name in together if library_of(name)]
        chosen = [c.binary for c in closure.choices.values() if library_of(c.need.name)]
        in_use = state.folders_in_use.union(binary.folder for binary in chosen)
        yield from sorted(
            self.others,
            key=lambda other: (
                sum(other.find(name) is None for name in names),
                in_use.isdisjoint(other.folders),
            ),
        )

    def _plain_installations(self, need: NeededName) -> Iterator[FolderGroup]:
        """For any other library, the loader's own choice comes first."""
        if default := self.loaders_choice(need):
            yield FolderGroup("its own folders", (os.path.dirname(default),))
        guesses = not system.SEARCH_IS_FIXED  # Then a binary cannot say where its needs lie.
        if guesses:
            yield FolderGroup("its own folders", system.own_folders(need.chain, lazy=True))
        yield FolderGroup(ADD_PATHS, state.added_folders())
        if guesses and any(library_of(n) for binary in need.chain for n in binary.needed):
            yield self.torch


def _loaders_places(need: NeededName, *_: object) -> Iterator[FolderGroup]:
    folders = system.search_folders(need.chain, need.lazy) + system.cached_folders(need.name)
    yield FolderGroup("the loader's search", system.trusted(folders))


def _needs_of(choice: ChosenFile, seen: set[str]) -> Iterator[NeededName]:
    binary = choice.binary
    chain = (*choice.need.chain, binary)
    yield from (NeededName(name, chain) for name in binary.needed if name not in seen)
    yield from (NeededName(name, chain, lazy=True) for name in binary.delayed)
    name = binary.soname or binary.name
    library = library_of(name)
    if library and library.companions:
        for folder in _folders_of(binary):
            for file in sorted(os.listdir(folder)):
                if is_companion(file, of=name):
                    yield NeededName(file, chain, lazy=True)


def _folders_of(binary: Linkage) -> tuple[str, ...]:
    if os.path.islink(binary.path):
        return binary.folder, os.path.dirname(system.real_path(binary.path))
    return (binary.folder,)
