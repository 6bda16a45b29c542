"""Which installed packages to check."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

from nativefix._checks.installation import is_gpu_package
from nativefix._commands.doctor import bystanders
from nativefix._core.catalog import kind_of
from nativefix._core.catalog_rows import GPU_SYMBOL_PATTERN
from nativefix._core.symbols import ELF_TORCH_PATTERN
from nativefix._environment.discover import Environment
from nativefix._environment.distributions import Distribution
from nativefix._environment.record import looks_binary
from nativefix._environment.requirements import marker_values, requirement_on
from nativefix._errors import BadFileError, InputError
from nativefix._model.binary import Binary
from nativefix._model.load import Module
from nativefix._platforms.files import Files, Readings
from nativefix._scene.first_use import opens_gpu_library
from nativefix._scene.target import Target
from nativefix._scene.target_readers import (
    from_distribution,
    from_import_name,
    from_name,
    from_sample,
)
from nativefix._scene.traits import calls_gpu_library, links_torch
from nativefix._stacks.registry import FRAMEWORKS, UNKNOWN, stack_of
from nativefix._support.forked import Turns

_GPU_OR_TORCH_NAME = re.compile(rf"\0(?:{GPU_SYMBOL_PATTERN}|{ELF_TORCH_PATTERN})".encode())


class Sifted(NamedTuple):
    """A step of `sifting`."""

    name: str | None
    """A distribution that deserves a check. The last step has none."""
    read: Readings


def chosen(
    names: Sequence[str],
    environment: Environment,
    files: Files,
    sifted: Iterator[Sifted] | None = None,
) -> Iterator[Target]:
    """`sifted` is what `sifting` finds, if that is under way already."""
    if not names:
        yield from _relevant(environment, files, sifted or sifting(environment, files)(count()))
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


def sifting(environment: Environment, files: Files) -> Callable[[Turns], Iterator[Sifted]]:
    """The search for the distributions that only their binaries give away.

    It takes longest in choosing, so two processes may take turns at it. The likeliest come first,
    to be judged while it goes on.
    """
    candidates = (x for x in _candidates(environment) if not environment.hiding(x))
    undecided = (each for each in candidates if not _is_evident(each, environment))
    ordered = sorted(undecided, key=bystanders.speaks_of_gpus, reverse=True)
    return partial(_sift, ordered, environment, files)


def _sift(
    ordered: Sequence[Distribution], environment: Environment, files: Files, turns: Turns
) -> Iterator[Sifted]:
    for each in (ordered[turn] for turn in takewhile(lambda turn: turn < len(ordered), turns)):
        sample = from_sample(each, bystanders.sample(each), environment, files)
        if (
            bystanders.looks_foreign(each, environment, files)
            or _is_relevant(sample)
            or bystanders.is_for_numpy_1(each, environment, files)
        ):
            binaries = (module.binary for module in _own(sample))  # Its prediction will ask.
            names = {str(binary.file): files.library_names(binary) for binary in binaries}
            yield Sifted(each.name, Readings({}, names))
    yield Sifted(None, files.readings)


def _candidates(environment: Environment) -> Iterator[Distribution]:
    """The GPU libraries' own packages are judged by what loads them: they are full of plug-ins."""
    for each in environment.distributions.values():
        is_stack = stack_of(each.name) is not UNKNOWN
        if each.name not in FRAMEWORKS and not is_gpu_package(each) and (each.binaries or is_stack):
            yield each


def _is_evident(distribution: Distribution, environment: Environment) -> bool:
    """Whether its metadata alone calls for a check."""
    if stack_of(distribution.name) is not UNKNOWN:
        return True
    return distribution.may_require("torch") and bool(
        requirement_on("torch", distribution.requires, marker_values(environment.python))
    )


def _relevant(environment: Environment, files: Files, sifted: Iterator[Sifted]) -> Iterator[Target]:
    """Those that are `sifted` come last, so that the rest can be judged in the meantime."""
    for each in _candidates(environment):
        if place := environment.hiding(each):
            yield from _hider(place, environment, files)
        elif _is_evident(each, environment):
            yield from_distribution(each, environment, files)
    for name in _unowned(environment, files):
        stray = from_import_name(name, environment, files)
        if stray and _is_relevant(stray) and not _is_renamed_copy(stray, environment):
            yield stray
    seen = set()
    for step in sifted:
        files.adopt(step.read)
        if step.name and step.name not in seen:
            seen.add(step.name)
            yield from_distribution(environment.distributions[step.name], environment, files)


def _hider(place: Path, environment: Environment, files: Files) -> Iterator[Target]:
    """Another distribution's package has its own turn."""
    others = (x for x in environment.distributions.values() if x.site == place.parent)
    if not any(place.stem in each.top_level for each in others):
        hider = from_import_name(place.stem, environment, files)
        yield from [hider] if hider and _is_relevant(hider) else ()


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


def _is_relevant(target: Target) -> bool:
    """Whether it links torch or GPU libraries, or opens them."""
    if target.manifest or target.stack is not UNKNOWN:
        return True
    if (target.damaged or target.lost) and target.mentions(rb"import torch|from torch"):
        return True
    own = _own(target)
    needed = {name for module in own for name in module.binary.needed}
    if any(map(kind_of, needed)):
        return True
    for module in own:
        with suppress(BadFileError):
            if module.binary.gpu.containers:
                return True
            # The symbols of bundled libraries, such as NumPy's BLAS, are too many to read.
            if module.path.name not in needed and _is_underlinked(module.binary):
                return True
            is_bundled = module.path.parent.suffix == ".libs"
            if not is_bundled and opens_gpu_library(target, module):
                return True
    return False


def _own(target: Target) -> list[Module]:
    return [x for x in target.members.values() if kind_of(x.path.name) in (None, "torch")]


def _is_underlinked(binary: Binary) -> bool:
    suspect = binary.may_import(_GPU_OR_TORCH_NAME)
    return suspect and (links_torch(binary) or calls_gpu_library(binary))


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
