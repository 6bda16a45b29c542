"""The search for the distributions that deserve a check, which two processes can share."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from nativefix._checks.installation import is_gpu_package
from nativefix._commands.doctor import bystanders
from nativefix._core.catalog import kind_of
from nativefix._core.catalog_rows import GPU_SYMBOL_PATTERN
from nativefix._core.symbols import ELF_TORCH_PATTERN
from nativefix._environment.discover import Environment
from nativefix._environment.distributions import Distribution, Summary
from nativefix._environment.requirements import marker_values, requirement_on
from nativefix._errors import BadFileError
from nativefix._model.binary import Binary
from nativefix._model.load import Module
from nativefix._platforms.files import Files, Readings
from nativefix._scene.first_use import opens_gpu_library
from nativefix._scene.target import Target
from nativefix._scene.target_readers import from_sample
from nativefix._scene.traits import calls_gpu_library, is_named_for_gpu, links_torch
from nativefix._stacks.registry import FRAMEWORKS, UNKNOWN, stack_of
from nativefix._support.forked import Turns
from nativefix._support.grouping import grouped

_GPU_OR_TORCH_NAME = re.compile(rf"\0(?:{GPU_SYMBOL_PATTERN}|{ELF_TORCH_PATTERN})".encode())


class Sifted(NamedTuple):
    """A step of `sift`, with what was read on the way."""

    names: Sequence[str]
    """Of distributions that deserve a check."""
    readings: Readings
    summaries: Mapping[str, Summary]

    def hand_over(self, environment: Environment, files: Files) -> None:
        files.adopt(self.readings)
        for name in self.summaries.keys() & environment.distributions.keys():
            environment.distributions[name].adopt(self.summaries[name])


def sift(environment: Environment, files: Files, turns: Turns) -> Iterator[Sifted]:
    """First those that their metadata gives away, and then, a turn each, those that binaries do.

    The likeliest come first, to be judged while the search goes on.
    """
    kinds = grouped(_candidates(environment), lambda each: _is_evident(each, environment))
    summaries = {name: each.summary() for name, each in environment.distributions.items()}
    yield Sifted([each.name for each in kinds.get(True, ())], Readings({}, {}), summaries)
    ordered = sorted(kinds.get(False, ()), key=bystanders.speaks_of_gpus, reverse=True)
    for each in (ordered[turn] for turn in takewhile(lambda turn: turn < len(ordered), turns)):
        known = len(files.readings.binaries)
        sample = from_sample(each, bystanders.sample(each), environment, files)
        deserves = (
            bystanders.looks_foreign(each, environment, files)
            or is_relevant(sample)
            or bystanders.is_for_numpy_1(each, environment, files)
        )
        own = (module.binary for module in _own(sample) if deserves)  # Its prediction will ask.
        names = {str(binary.file): files.library_names(binary) for binary in own}
        headers = dict(islice(files.readings.binaries.items(), known, None))
        yield Sifted([each.name] if deserves else [], Readings(headers, names), {})


def _candidates(environment: Environment) -> Iterator[Distribution]:
    """The GPU libraries' own packages are judged by what loads them: they are full of plug-ins."""
    for each in environment.distributions.values():
        is_stack = stack_of(each.name) is not UNKNOWN
        if each.name not in FRAMEWORKS and not is_gpu_package(each) and (each.binaries or is_stack):
            yield each


def _is_evident(distribution: Distribution, environment: Environment) -> bool:
    """Whether its metadata alone calls for a check, or something is imported in its place."""
    if stack_of(distribution.name) is not UNKNOWN or environment.hiding(distribution):
        return True
    required = distribution.always_required if is_named_for_gpu(distribution.name) else set()
    if required - environment.distributions.keys():  # It may be those that link GPU libraries.
        return True
    return distribution.may_require("torch") and (
        "torch" in distribution.always_required  # That spares importing the parser of markers.
        or bool(requirement_on("torch", distribution.requires, marker_values(environment.python)))
    )


def is_relevant(target: Target) -> bool:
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
