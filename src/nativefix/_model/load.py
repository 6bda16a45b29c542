"""The predicted outcome of loading a binary, for every loader."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from nativefix._core.search import Rule
from nativefix._model.binary import Binary, Import
from nativefix._model.frozen import frozen


class Reason(NamedTuple):
    """Why the loader came to a place."""

    rule: Rule
    inherited_from: str = ""
    """The file whose search path it is, unless that is the one that asks."""
    subfolder: str = ""
    """One of glibc's hwcaps folders."""

    def __str__(self) -> str:
        owner = self.inherited_from and f" of {self.inherited_from}"
        return self.rule.value + owner + (self.subfolder and f", {self.subfolder}")


@frozen(eq=False)
class Module:
    """A binary at the place that it is loaded from."""

    path: Path
    binary: Binary
    stored_at: Path | None = None
    """Where the loader really opens it, if `path` only stands for that, as in a merged wheel."""

    @property
    def file(self) -> Path:
        return self.stored_at or self.path

    @property
    def link_name(self) -> str:
        """The name under which others ask for it."""
        return self.binary.soname or self.path.name


def library_stem(name: str) -> str:
    """What a library's names have in common: libz for libz.so and for libz.so.1."""
    return name.partition(".")[0].lower()


class Miss(NamedTuple):
    """A place where the loader looked in vain."""

    path: Path
    reason: Reason
    why: str = "no such file"


@frozen
class Lookup:
    """One search for a library by name."""

    name: str
    needed_by: Module | None
    module: Module | None
    """None when the search failed, or when `assumed`."""
    reason: Reason | None
    """Why the file won, or is taken on trust. None if the search failed."""
    tried: tuple[Miss, ...] = ()
    assumed: bool = False
    """The target system provides it, but there is no file here to read."""
    lazy: bool = False
    """Looked for on first use, not at load time: a delay import, or a library opened by name."""
    rejected: Miss | None = None
    """The unusable file on which the loader gave up."""

    @property
    def rule(self) -> Rule | None:
        return self.reason.rule if self.reason else None

    @property
    def missing(self) -> bool:
        return self.module is None and not self.assumed


class MissingSymbol(NamedTuple):
    module: Module
    symbol: Import


class MissingVersion(NamedTuple):
    """`provider` was found, but lacks a symbol version that `module` requires of it."""

    module: Module
    provider: Module
    version: str


@frozen
class Load:
    """What opening one binary would do to a process."""

    root: Module
    lookups: tuple[Lookup, ...]
    """Every dependency of every module in the closure, in load order."""
    mapped: tuple[Module, ...]
    """The modules that were not in the process before, in load order."""
    missing_symbols: tuple[MissingSymbol, ...] = ()
    """Of the mapped modules. In ELF, it includes what a missing or assumed library may have."""
    missing_versions: tuple[MissingVersion, ...] = ()

    @property
    def libraries(self) -> tuple[Lookup, ...]:
        """The first lookup of each name."""
        first: dict[str, Lookup] = {}
        for lookup in self.lookups:
            first.setdefault(self.root.binary.key(lookup.name), lookup)
        return tuple(first.values())

    @property
    def missing_libraries(self) -> tuple[Lookup, ...]:
        return tuple(lookup for lookup in self.lookups if lookup.missing and not lookup.lazy)

    @property
    def symbols_certain(self) -> bool:
        """Whether no unread library could provide the missing symbols after all."""
        return self.root.binary.binds_by_library or all(each.module for each in self.lookups)

    @property
    def ok(self) -> bool:
        unbound = self.missing_symbols and self.symbols_certain
        return not (self.missing_libraries or unbound or self.missing_versions)
