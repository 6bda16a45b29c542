"""A process that exists only on paper."""

from __future__ import annotations

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from nativefix._core.catalog import kind_of
from nativefix._core.catalog_rows import Kind
from nativefix._model.binary import Binary
from nativefix._model.frozen import frozen
from nativefix._model.load import Load, Lookup, Module
from nativefix._platforms.files import Files

_Self = TypeVar("_Self", bound="Process")


@frozen
class OpenFile:
    """Load a binary by its full path, as Python and ctypes do. One that is not there is skipped."""

    path: Path
    global_scope: bool = False
    also_search: tuple[Path, ...] = ()
    """Folders to put on the search variable for good, where a running process can do that."""


@frozen
class AddFolder:
    """`os.add_dll_directory`. Loaders that have no such call ignore it."""

    path: Path


@frozen
class CountOn:
    """Let a library answer to its name as if preloaded, yet be mapped by the load that needs it."""

    path: Path


Step = OpenFile | AddFolder | CountOn


class Build(NamedTuple):
    """Binaries that were linked together, and so have what they take from one another."""

    binaries: frozenset[Binary]
    kind: Kind
    symbols: re.Pattern[bytes]
    """Matches the start of the names that are theirs."""

    def vouches_for(self, binary: Binary, lookups: Iterable[Lookup]) -> bool:
        """Not if the search for one of them, or of their kind, ends elsewhere."""
        if binary not in self.binaries:
            return False
        names = {each.file.name for each in self.binaries}
        found = (x.module for x in lookups if x.name in names or kind_of(x.name) == self.kind)
        return all(module and module.binary in self.binaries for module in found)


@dataclass(eq=False, repr=False)
class Process(ABC):
    """What is loaded so far decides what the next load does, so order matters here too."""

    files: Files
    machine: str
    variables: Mapping[str, str]
    is_system: Callable[[str], bool] = lambda name: False
    """The libraries to take on trust when no file here can stand for them."""
    extra: Sequence[Path] = ()
    """The folders of `--add-path`."""

    def __post_init__(self) -> None:
        self.preloads: tuple[str, ...] = ()
        """The entries of LD_PRELOAD, where the loader reads that."""
        self.build: Build | None = None
        self._loaded: dict[Binary, Module] = {}
        self._names: dict[str, Module] = {}
        self._lookups: dict[Module, tuple[Lookup, ...]] = {}

    @property
    def modules(self) -> tuple[Module, ...]:
        """Everything loaded, in load order."""
        return tuple(self._loaded.values())

    @abstractmethod
    def open(self, module: Module, *, global_scope: bool = False, bind: bool = True) -> Load:
        """Load a binary by its full path, with all that it needs.

        Whatever was found stays loaded even if the load fails, so that faults behind the first
        come to light; `fork` first to try something out. Without `bind`, symbols go unchecked.
        """

    @abstractmethod
    def lookup(self, name: str, caller: Module | None = None) -> Lookup:
        """Search as for a library that `caller` opens by name at run time. Nothing is loaded."""

    def open_by_name(self, module: Module) -> Load:
        """Load what `lookup` has found, as a program's own call to the loader would."""
        return self.open(module, bind=False)

    def copies(self, name: str, caller: Module | None) -> Iterator[Module]:
        """Every usable file that the search would come to if it went on to the end."""
        return filter(None, [self.lookup(name, caller).module])

    def take(self, step: Step, *, bind: bool = False) -> Load | None:
        if isinstance(step, OpenFile) and (module := self.files.readable(step.path)):
            return self.open(module, global_scope=step.global_scope, bind=bind)
        return None

    def run(self, steps: Iterable[Step], *, bind: bool = False) -> tuple[Load, ...]:
        """Take each step before asking for the next, so a generator may look at the process."""
        return tuple(filter(None, (self.take(step, bind=bind) for step in steps)))

    def fork(self: _Self) -> _Self:
        """An independent copy. State must be kept in flat lists, sets and dictionaries."""
        other = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list | set | dict):
                setattr(other, name, copy.copy(value))
        return other

    def _walk(
        self, scope: list[Module], link: Callable[[Module], Iterable[Lookup]]
    ) -> tuple[Lookup, ...]:
        """Add to `scope` all that it needs, breadth-first. `link` finds a new module's needs."""
        lookups: list[Lookup] = []
        seen = set(scope)
        for module in scope:  # It grows as we go.
            if module not in self._lookups:
                self._lookups[module] = tuple(link(module))
            for lookup in self._lookups[module]:
                lookups.append(lookup)
                if lookup.module and lookup.module not in seen:
                    seen.add(lookup.module)
                    scope.append(lookup.module)
        return tuple(lookups)
