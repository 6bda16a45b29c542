"""Packages that each load well alone, and not in one process.

A loader keeps one library under each name. Whichever package asks first decides for the others.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from nativefix._errors import BadFileError
from nativefix._model.actions import Action, Advice, Package, Replace, SetVariable
from nativefix._model.binary import Binary
from nativefix._model.findings import Finding
from nativefix._model.frozen import frozen
from nativefix._model.load import Module
from nativefix._platforms.hashed_names import is_hashed
from nativefix._platforms.process import Process
from nativefix._scene.scene import Scene
from nativefix._support.demangle import demangle
from nativefix._support.grouping import grouped
from nativefix._support.text import listing


class Want(NamedTuple):
    """The file that a package gets under a name when it is alone, and which binaries need it."""

    library: Module
    users: list[Module]


@frozen(eq=False)
class Guest:
    """A package, as far as others in its process feel it."""

    package: Package
    modules: Sequence[Module]
    wants: Mapping[str, Want]
    """By the name as the loader compares it."""
    predicted: bool
    """Its loads were predicted in full. If not, only its headers were read."""


def from_scene(scene: Scene) -> Guest:
    """What the interpreter or a stack has loaded before it is no choice of this package."""
    loads = [x for x in scene.used_loads.values() if x.ok and x.root not in scene.standalone]
    modules = dict.fromkeys(module for load in loads for module in load.mapped)
    wants: dict[str, Want] = {}
    for lookup in dict.fromkeys(lookup for load in loads for lookup in load.lookups):
        if lookup.module in modules and lookup.needed_by in modules and not lookup.lazy:
            key = lookup.module.binary.key(lookup.name)
            wants.setdefault(key, Want(lookup.module, [])).users.append(lookup.needed_by)
    return Guest(scene.target.package, list(modules), wants, predicted=True)


def from_headers(package: Package, modules: Sequence[Module], bare: Process) -> Guest:
    """`bare` is the interpreter, before any import."""
    loaded = {x.binary.key(x.link_name) for x in bare.modules}
    own = {x.binary.key(x.path.name): x for x in modules}
    needs = ((x.binary.key(name), x) for x in modules for name in x.binary.needed)
    wants = {}
    for name, group in grouped(needs, lambda need: need[0]).items():
        if name in loaded or is_hashed(name):  # Two files of one hashed name are alike.
            continue
        users = [user for _, user in group]
        asking = max(users, key=lambda user: len(user.binary.search_path))
        if library := own.get(name) or bare.lookup(name, asking).module:
            wants[name] = Want(library, users)
    return Guest(package, modules, wants, predicted=False)


def clashes(guests: Sequence[Guest]) -> Iterator[Finding]:
    by_name: dict[str, dict[Binary, list[Guest]]] = {}
    for guest in guests:
        for name, want in guest.wants.items():
            by_name.setdefault(name, {}).setdefault(want.library.binary, []).append(guest)
    for name, sides in by_name.items():
        if len(sides) > 1:
            with suppress(BadFileError):  # Damaged files have a check of their own.
                yield from _clash(name, sides)


def _clash(name: str, sides: Mapping[Binary, Sequence[Guest]]) -> Iterator[Finding]:
    """One finding for each name: about the best-known package that a foreign copy fails."""
    guests = sorted((x for side in sides.values() for x in side), key=lambda x: not x.predicted)
    lacking = {
        (guest, copy): symbols
        for guest in guests
        for copy in sides
        if (symbols := _lacking(name, guest.wants[name], copy))
    }
    for (victim, copy), symbols in list(lacking.items())[:1]:
        culprits = [guest for guest in guests if guest in sides[copy]]
        own, other = victim.wants[name].library, culprits[0].wants[name].library
        has_order = not any((guest, own.binary) in lacking for guest in culprits)
        first, late = listing((x.package.name for x in culprits), 2), victim.package.name
        certain = victim.predicted and culprits[0].predicted
        yield Finding(
            "library-shadowed",
            "error" if certain and not has_order else "warning",
            name,
            f"{late} fails after {first}: they want different files under the name {name}"
            + ("" if has_order else ", and the other order fails too"),
            (
                f"{culprits[0].package.name} loads {other.path}, which lacks {listing(symbols, 2)}",
                f"{late} needs {own.path}",
            ),
            actions=_order(late, first, own) if has_order else _part(victim, culprits[0]),
            package=late,
        )


def _lacking(name: str, want: Want, copy: Binary) -> list[str]:
    """What the users take from their own file, and would not find in the other."""
    own = want.library.binary
    if copy is own or copy.machine != own.machine:
        return []
    lacking = []
    versions = own.version_definitions - copy.version_definitions
    for symbol in (x for user in want.users for x in user.binary.imports if not x.weak):
        if symbol.library and own.key(symbol.library) != name:
            continue
        if copy.version_definitions and symbol.version in versions:
            lacking.append(f"version {symbol.version}")
        elif symbol.name in own.exports and symbol.name not in copy.exports:
            lacking.append(symbol.name)
    return [demangle(x) for x in list(dict.fromkeys(lacking))[:3]]


def _order(late: str, first: str, library: Module) -> tuple[Action, ...]:
    advice = f"Import {late} before {first}"
    if library.binary.binds_by_library:
        return (Advice(f"{advice}."),)
    preload = SetVariable("LD_PRELOAD", (str(library.path),))
    return Advice(f"{advice}, or have its copy loaded first:"), preload


def _part(*guests: Guest) -> tuple[Action, ...]:
    replacements = (Replace(x.package) for x in guests if x.package.name != "torch")
    advice = "Use them in separate processes, or get a build whose copy has a name of its own:"
    return Advice(advice), *replacements
