"""glibc's rules for finding libraries and binding symbols, and this machine's settings."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

from nativefix._core.elf_search import SearchedFolder, expand_tokens, glibc_order
from nativefix._core.glibc_host import CACHE_FILE, SHELL, GlibcHost, ask_loader, read_cache
from nativefix._core.search import Rule
from nativefix._errors import BadFileError
from nativefix._model.binary import Import
from nativefix._model.load import MissingVersion, Module, Reason
from nativefix._platforms.linux.elf import ElfBinary
from nativefix._platforms.linux.elf_tables import Definition
from nativefix._platforms.linux.loader import ElfProcess, elf
from nativefix._platforms.registry import read_binary


@dataclass(eq=False, repr=False)
class GlibcProcess(ElfProcess):
    host: GlibcHost = field(kw_only=True)
    loads_filters = True

    def _candidates(self, name: str, caller: Module | None) -> Iterator[tuple[Path, Reason]]:
        chain = self._search_paths(caller)
        name = expand_tokens(name, chain[0].origin, lambda: self.host)
        if "/" in name:
            yield self._at(name), Reason(Rule.BY_PATH)
            return
        yield from self._search(name, glibc_order(chain, self._library_path, lambda: self.host))
        barred = bool(caller and elf(caller).no_default_paths)
        system = self.host.system_folders
        for path in self.host.cache.get(name, ()):
            if not (barred and path.startswith(tuple(f"{folder}/" for folder in system))):
                yield Path(path), Reason(Rule.CACHE)
        if not barred:
            yield from self._search(name, (SearchedFolder(x, Rule.SYSTEM.value) for x in system))

    def _search(self, name: str, order: Iterable[SearchedFolder]) -> Iterator[tuple[Path, Reason]]:
        for text, step, inherited_from in order:
            folder, rule = self.files.folder(text), Rule(step)
            present = self.files.names(folder)
            for subfolder in self.host.subfolders:
                if subfolder.partition("/")[0] in present:
                    yield folder / subfolder / name, Reason(rule, inherited_from, subfolder)
            yield folder / name, Reason(rule, inherited_from)

    def _passes_over(self, unusable: Module) -> bool:
        return unusable.binary.format == "elf" and unusable.binary.machine != self.machine

    def _aliases(self, module: Module) -> Iterable[str]:
        return filter(None, [module.binary.soname])

    def _matches(self, symbol: Import, definitions: tuple[Definition, ...]) -> bool:
        return _binds(symbol.version, definitions)

    def _complete_versions(self, module: Module) -> set[tuple[str, str]]:
        """glibc never takes a symbol out of a version that it has released."""
        return {
            (library, version)
            for library, version, _ in elf(module).version_needs
            if version.startswith("GLIBC_2.") and library in self._names
            if version in elf(self._names[library]).version_definitions
        }

    def _missing_versions(self, module: Module) -> Iterator[MissingVersion]:
        for library, version, weak in elf(module).version_needs:
            provider = self._names.get(library)
            # A library with no versions at all earns only a warning from the loader.
            defined = elf(provider).version_definitions if provider else None
            if provider and defined and version not in defined and not weak:
                yield MissingVersion(module, provider, version)


@lru_cache(maxsize=4096)  # torch's 15,000 imports ask a few hundred different questions.
def _binds(version: str | None, definitions: tuple[Definition, ...]) -> bool:
    if version is None:
        return any(each.oldest or not each.hidden for each in definitions)
    return any(
        each.version == version or (each.version is None and not each.hidden)
        for each in definitions
    )


def host_runs(machine: str, libc: str) -> bool:
    """Whether this machine's system libraries are of that kind."""
    shell = _shell()
    return shell is not None and (shell.machine, shell.libc) == (machine, libc)


@cache
def glibc_host(machine: str) -> GlibcHost:
    shell = _shell()
    if shell is None:
        return GlibcHost(platform=machine)
    if not host_runs(machine, "glibc"):
        folders = (f"/lib/{machine}-linux-gnu", f"/usr/lib/{machine}-linux-gnu")
        return GlibcHost("lib", machine, (), folders, read_cache(CACHE_FILE))
    return ask_loader(str(shell.interpreter), machine)


@cache
def _shell() -> ElfBinary | None:
    try:
        shell = read_binary(Path(SHELL)) if sys.platform == "linux" else None
    except BadFileError:
        return None
    return shell if isinstance(shell, ElfBinary) else None
