"""The libraries that a load will need, each with the file that was chosen for it."""

from __future__ import annotations

from typing import Iterable

from .._core.catalog import identify
from .._core.catalog_rows import Library
from .._core.linkage import Linkage
from .._core.record import NamedTuple
from . import system

ALREADY_LOADED, TORCH, ADD_PATHS = "already loaded", "torch", "add_paths"
"""Sources of a file, as `preload` and the log tell them."""
_MANAGED = ("torch", "cuda", "rocm")


class TorchConflict(Exception):
    """torch's libraries do not suit this load, and others must not take their place."""

    def __init__(self, place: str, lacks: str) -> None:
        super().__init__(f"{place} lacks {lacks}")
        self.place, self.lacks = place, lacks


class NeededName(NamedTuple):
    name: str
    chain: tuple[Linkage, ...]
    """Who needs it: from the file being opened, down to the one that names it."""
    lazy: bool = False


class ChosenFile(NamedTuple):
    need: NeededName
    binary: Linkage
    source: str
    needs_preload: bool = False
    """Left alone, the loader would take another file, or find none."""
    displaced: Linkage | None = None
    """That other file, if we know of it."""

    @property
    def is_settled(self) -> bool:
        return self.source in (TORCH, ALREADY_LOADED)

    @property
    def has_alternatives(self) -> bool:
        return self.needs_preload or not (self.is_settled or library_of(self.need.name) is None)


class LoadClosure(NamedTuple):
    choices: dict[str, ChosenFile]
    """By `system.name_key` of the name, in the loader's order."""
    missing: list[NeededName]
    """What is nowhere that we look. On Linux, the system may still have it."""

    def to_preload(self) -> list[ChosenFile]:
        return [choice for choice in self.choices.values() if choice.needs_preload]

    def is_open_to_doubt(self) -> bool:
        """Whether symbols might speak for other files. None are expected of an unlinked library."""
        binaries = [choice.binary for choice in self.choices.values()]
        linked = {system.name_key(name) for x in binaries for name in x.needed + x.delayed}
        return any(
            choice.needs_preload or (choice.has_alternatives and name in linked)
            for name, choice in self.choices.items()
        )

    def in_dependency_order(self, wanted: Iterable[ChosenFile]) -> list[ChosenFile]:
        """`wanted` and all that they need, each after its own needs."""
        ordered: list[ChosenFile] = []
        seen: set[str] = set()

        def visit(name: str) -> None:
            choice = self.choices.get(system.name_key(name))
            if choice and system.name_key(name) not in seen:
                seen.add(system.name_key(name))
                for needed in choice.binary.needed:
                    visit(needed)
                ordered.append(choice)

        for choice in wanted:
            visit(choice.need.name)
        return ordered


def library_of(name: str) -> Library | None:
    """The torch or GPU library that we manage under this name. The driver is the system's."""
    identity = identify(name)
    if identity is None or identity.renamed or identity.library.kind not in _MANAGED:
        return None
    return identity.library
