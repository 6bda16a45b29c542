"""What the ELF loaders have in common: breadth-first loading, and binding in two scopes."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast
from weakref import WeakKeyDictionary

from nativefix._core.elf_search import SearchPaths
from nativefix._core.search import Rule
from nativefix._core.symbols import is_python_library
from nativefix._errors import BadFileError
from nativefix._model.binary import Binary, Import
from nativefix._model.load import Load, Lookup, Miss, MissingSymbol, MissingVersion, Module, Reason
from nativefix._platforms.linux.elf import ElfBinary
from nativefix._platforms.linux.elf_tables import Definition
from nativefix._platforms.process import Process


def elf(module: Module) -> ElfBinary:
    return cast(ElfBinary, module.binary)


class ElfProcess(Process):
    """The `extra` folders are searched last."""

    loads_filters = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._library_path = self.variables.get("LD_LIBRARY_PATH", "")
        self._program: Module | None = None
        self._loaders: dict[Module, Module | None] = {}
        self._global: dict[Module, None] = {}
        # Which binaries once met all of a binary's imports. Forks share this.
        self._providers: WeakKeyDictionary[Binary, set[Binary]] = WeakKeyDictionary()

    def start(self, program: Module, preloads: Iterable[str] = (), *, bind: bool = True) -> Load:
        """Load the main program, as the kernel and the loader do before it runs.

        A library in its place comes after the preloads, which must not inherit its RPATH.
        """
        self.preloads = tuple(preloads)
        self._program = self._add(program, None) if program.binary.is_program else None
        found = (self._need(name, self._program) for name in self.preloads)
        reason = Reason(Rule.LD_PRELOAD)
        lookups = [replace(x, needed_by=program, reason=reason) for x in found if x.module]
        if self._program is None and lookups and lookups[0].module:
            self._load(lookups[0].module, 0, lookups[1:], True, False)
        self._program = self._add(program, None)
        return self._load(self._program, 0, lookups, True, bind)

    def open(self, module: Module, *, global_scope: bool = False, bind: bool = True) -> Load:
        before = len(self._loaded)
        return self._load(self._add(module, None), before, [], global_scope, bind)

    def lookup(self, name: str, caller: Module | None = None) -> Lookup:
        if name in self._names:
            return Lookup(name, caller, self._names[name], Reason(Rule.ALREADY_LOADED))
        tried: list[Miss] = []
        for path, reason in self._all_candidates(name, caller):
            try:
                module = self.files.module(path)
            except BadFileError as error:
                miss = Miss(path, reason, error.cause)
                return Lookup(name, caller, None, None, (*tried, miss), rejected=miss)
            if module is None:
                tried.append(Miss(path, reason))
            elif (objection := self._objection(module)) is None:
                return Lookup(name, caller, module, reason, tuple(tried))
            else:
                tried.append(Miss(path, reason, objection))
                if not self._passes_over(module):
                    return Lookup(name, caller, None, None, tuple(tried), rejected=tried[-1])
        if self.is_system(name):
            reason = Reason(Rule.TARGET_SYSTEM)
            return Lookup(name, caller, None, reason, tuple(tried), assumed=True)
        return Lookup(name, caller, None, None, tuple(tried))

    def copies(self, name: str, caller: Module | None) -> Iterator[Module]:
        for path, _ in self._candidates(name, caller):
            module = self.files.readable(path)
            if module and not self._objection(module):
                yield module

    @abstractmethod
    def _candidates(self, name: str, caller: Module | None) -> Iterator[tuple[Path, Reason]]:
        """The paths to try, in order, each with its reason."""

    def _passes_over(self, unusable: Module) -> bool:
        """Whether the search goes on after meeting this file."""
        return False

    def _aliases(self, module: Module) -> Iterable[str]:
        """The names that a loaded module answers to, besides those it was found by."""
        return ()

    def _missing_versions(self, module: Module) -> Iterable[MissingVersion]:
        return ()

    def _complete_versions(self, module: Module) -> Collection[tuple[str, str]]:
        """The libraries and versions that it needs, of which no symbol can be lacking."""
        return ()

    @abstractmethod
    def _matches(self, symbol: Import, definitions: tuple[Definition, ...]) -> bool: ...

    def _search_paths(self, module: Module | None) -> list[SearchPaths]:
        """Of a module, the one that brought it in, and so on; last of the main program."""
        chain: list[Module | None] = [module]
        while chain[-1] and (loader := self._loaders.get(chain[-1])):
            chain.append(loader)
        if chain[-1] is not self._program:
            chain.append(self._program)
        return [
            SearchPaths(x.path.name, os.path.dirname(x.file), elf(x).rpath, elf(x).runpath)
            if x
            else SearchPaths()
            for x in chain
        ]

    def _all_candidates(self, name: str, caller: Module | None) -> Iterator[tuple[Path, Reason]]:
        yield from self._candidates(name, caller)
        if "/" not in name:
            yield from ((folder / name, Reason(Rule.ADD_PATH)) for folder in self.extra)

    def _at(self, path: str) -> Path:
        folder, _, name = path.rpartition("/")
        return self.files.folder(folder or "/") / name

    def _objection(self, module: Module) -> str | None:
        binary = module.binary
        if not isinstance(binary, ElfBinary):
            return "invalid ELF header"
        if binary.machine != self.machine:
            return f"built for {binary.machine}, not {self.machine}"
        usable = binary.loadable and (not binary.is_program or binary in self._loaded)
        return None if usable else "not a shared library"

    def _add(self, module: Module, loader: Module | None) -> Module:
        if module.binary not in self._loaded:
            self._loaded[module.binary] = module
            self._loaders[module] = loader
            for name in self._aliases(module):
                self._names.setdefault(name, module)
        return self._loaded[module.binary]

    def _need(self, name: str, caller: Module | None) -> Lookup:
        lookup = self.lookup(name, caller)
        if lookup.module is None:
            return lookup
        module = self._add(lookup.module, caller)
        if "/" not in name:
            self._names[name] = module
        return Lookup(name, caller, module, lookup.reason, lookup.tried)

    def _link(self, module: Module) -> list[Lookup]:
        lookups = [self._need(name, module) for name in module.binary.needed]
        if self.loads_filters:
            lookups += (self._need(name, module) for name in elf(module).filters)
            auxiliaries = (self._need(name, module) for name in elf(module).auxiliaries)
            lookups += (each for each in auxiliaries if each.module)
        return lookups

    def _load(
        self, root: Module, before: int, lookups: list[Lookup], global_scope: bool, bind: bool
    ) -> Load:
        scope = [root, *(lookup.module for lookup in lookups if lookup.module)]
        lookups += self._walk(scope, self._link)
        mapped = self.modules[before:]
        visible = dict.fromkeys(module.binary for module in (*scope, *self._global))
        if global_scope:
            self._global.update(dict.fromkeys(scope))
        symbols = [
            MissingSymbol(module, symbol)
            for module in (mapped if bind else ())
            for symbol in self._unbound(module, visible)
        ]
        versions = (each for module in mapped for each in self._missing_versions(module))
        return Load(root, tuple(lookups), mapped, tuple(symbols), tuple(versions))

    def _unbound(self, module: Module, visible: dict[Binary, None]) -> list[Import]:
        known = self._providers.get(module.binary)
        if known is not None and all(provider in visible for provider in known):
            return []
        lookups = (lookup for each in self._lookups.values() for lookup in each)
        if self.build and self.build.vouches_for(module.binary, lookups):
            # Looking up the 8,000 symbols that pass within torch would double its load's time.
            imports = elf(module).imports_except(self.build.symbols)
            providers = set(self.build.binaries.intersection(visible))
        else:
            imports, providers = module.binary.imports, set()
        complete = self._complete_versions(module)
        pending = [x for x in imports if not (x.weak or (x.library, x.version) in complete)]
        done = {self._names[name].binary for name, _ in complete}
        for binary in sorted(self._likely_first(module, pending, visible), key=done.__contains__):
            if not pending:
                break
            exports = cast(ElfBinary, binary).exports_for([each.name for each in pending])
            rest = [
                symbol
                for symbol in pending
                if symbol.name not in exports or not self._matches(symbol, exports[symbol.name])
            ]
            if len(rest) < len(pending):
                providers.add(binary)
            pending = rest
        if not pending:
            self._providers[module.binary] = providers
        return pending

    def _likely_first(
        self, module: Module, symbols: list[Import], visible: dict[Binary, None]
    ) -> Iterable[Binary]:
        """Which definition wins does not change whether there is one.

        So those that the symbols name come first, then Python, then the module's dependencies.
        That spares reading the other tables.
        """
        named = map(self._names.get, filter(None, dict.fromkeys(x.library for x in symbols)))
        python: list[Module | None] = []
        if self._program and any(x.name.startswith("Py") for x in symbols):
            linked = self._lookups.get(self._program, ())
            python = [self._program, *(x.module for x in linked if is_python_library(x.name))]
        own = [lookup.module for lookup in self._lookups[module]]
        likely = (x.binary for x in (*named, *python, *own) if x and x.binary in visible)
        return dict.fromkeys((*likely, *visible))
