"""Which installed packages to check."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from nativefix._commands.doctor.sifting import Sifted, is_relevant, sift
from nativefix._environment.discover import Environment
from nativefix._environment.record import looks_binary
from nativefix._errors import InputError
from nativefix._platforms.files import Files
from nativefix._scene.target import Target
from nativefix._scene.target_readers import (
    from_distribution,
    from_import_name,
    from_name,
)
from nativefix._stacks.registry import FRAMEWORKS, stack_of


def chosen(
    names: Sequence[str],
    environment: Environment,
    files: Files,
    sifted: Iterator[Sifted] | None = None,
) -> Iterator[Target]:
    """`sifted` is what `sift` finds, if that is under way already."""
    if not names:
        yield from _relevant(environment, files, sifted or sift(environment, files, count()))
    seen = set(FRAMEWORKS)
    for name in names:
        target = from_name(name, environment, files)
        if target is None:
            raise InputError(f"{name}: not installed for {environment.python.executable}")
        if target.name not in seen:
            seen.add(target.name)
            yield target
        if target.name == target.stack.name:  # Its GPU part may come in other distributions.
            for each in environment.distributions.values():
                if stack_of(each.name) is target.stack and each.name not in seen:
                    seen.add(each.name)
                    yield from_distribution(each, environment, files)


def _relevant(environment: Environment, files: Files, sifted: Iterator[Sifted]) -> Iterator[Target]:
    distributions, seen = environment.distributions, set()
    for step in sifted:
        step.hand_over(environment, files)
        # One that is installed meanwhile may be known to the other process alone.
        for each in (distributions[x] for x in step.names if x in distributions and x not in seen):
            seen.add(each.name)
            if place := environment.hiding(each):
                yield from _hider(place, environment, files)
            else:
                yield from_distribution(each, environment, files)
    for name in _unowned(environment, files):
        stray = from_import_name(name, environment, files)
        if stray and is_relevant(stray) and not _is_renamed_copy(stray, environment):
            yield stray


def _hider(place: Path, environment: Environment, files: Files) -> Iterator[Target]:
    """Another distribution's package has its own turn."""
    others = (x for x in environment.distributions.values() if x.site == place.parent)
    if not any(place.stem in each.top_level for each in others):
        hider = from_import_name(place.stem, environment, files)
        yield from [hider] if hider and is_relevant(hider) else ()


def _is_renamed_copy(stray: Target, environment: Environment) -> bool:
    """Like torch_old. Its code imports itself under the old name, so nobody can be using it."""
    inside = {name.partition("/")[2] for name in stray.members}
    return any(
        f"{package}/{name}" in each.recorded_binaries
        for each in environment.distributions.values()
        for package in each.own_packages
        if package.lower() in stray.name.lower()
        for name in inside
    )


def _unowned(environment: Environment, files: Files) -> Iterator[str]:
    """Top-level packages and extensions that no installer put there, as after an in-place build."""
    owned = set(FRAMEWORKS).union(*(each.top_level for each in environment.all_distributions))
    for folder in environment.path:
        if folder in environment.python.library_path:
            continue
        for entry in sorted(files.names(folder)):
            name = entry.partition(".")[0]
            if name in owned or not name.isidentifier():
                continue
            if looks_binary(entry) or os.path.isfile(Path(folder, entry, "__init__.py")):
                owned.add(name)
                yield name
