"""Binaries that load only if something else was loaded first, and nothing sees to that."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile

from nativefix._checks.case import Case
from nativefix._checks.plug_ins import (
    is_for_other_code,
    is_named_by_others,
    is_plain_library,
    possible_hosts,
)
from nativefix._core.catalog import exporter_of
from nativefix._model.actions import Advice, InstallHook, Repair
from nativefix._model.findings import Finding
from nativefix._model.load import Module
from nativefix._scene.python_imports import EagerImport, eager_imports
from nativefix._scene.required import RequiredLibraries
from nativefix._scene.traits import abi_suffix, calls_gpu_library, is_extension
from nativefix._support.text import listing


def siblings(case: Case) -> Iterator[Finding]:
    hosts = cache(lambda: list(possible_hosts(case.scene)))  # That reads every binary.
    eager = cache(lambda: list(eager_imports(case.target, case.target.members)))
    required = RequiredLibraries(case.target, case.environment)
    missing = (each.name for each in case.lookups if each.missing)
    if case.scene.needs_preload and (required.hosts or required.absent_host(missing)):
        return  # In which order they are opened is for another package to say.
    for name, first in case.scene.needs_preload.items():
        if name not in case.loads or case.target.manifest or case.target.loads_libraries:
            continue
        if is_extension(case.loads[name].root) and _comes_after(case, name, first, eager()):
            continue
        # A plug-in need not find what its host has loaded.
        own_hosts = hosts() if is_plain_library(case.loads[name].root) else ()
        shared = [host.intersection(first) for host in own_hosts]
        if set(first) not in shared and not _is_part_of_cycle(case, name, first):
            is_extra = any(shared) or is_for_other_code(case.scene, case.loads[name])
            is_extra = is_extra or _is_idle(case, case.loads[name].root)
            yield Finding(
                "library-not-on-path",
                "warning" if is_extra else "error",
                name,
                f"{name} needs {listing(first)}, but the loader does not look there",
                actions=(Advice("Have it repaired:"), Repair(case.package)),
            )


def _comes_after(case: Case, name: str, first: Sequence[str], eager: Sequence[EagerImport]) -> bool:
    """Whether its package's import is certain to bring in `first` before it, by other modules."""
    scene, top = case.scene, name.partition("/")[0]
    certain = (x.member for x in eager if x.package == top and x.is_in_turn)
    earlier = takewhile(lambda member: member != name, certain)
    loads = (scene.loads[x] for x in earlier if x not in scene.needs_preload)
    loaded = {module.binary for load in loads for module in load.mapped}
    return all(case.target.members[x].binary in loaded for x in first)


def _is_idle(case: Case, library: Module) -> bool:
    """In an installed package with modules, a library that nothing links or names."""
    target = case.target
    has_modules = target.kind == "installed" and any(map(abi_suffix, target.members))
    if not (has_modules and is_plain_library(library)):
        return False
    stem = re.escape(library.path.name.partition(".")[0].removeprefix("lib"))
    return not (target.mentions(stem.encode()) or is_named_by_others(target, library))


def _is_part_of_cycle(case: Case, name: str, first: Sequence[str]) -> bool:
    """A plug-in links one of two libraries that use each other, and its host has loaded both."""
    root, members = case.loads[name].root, case.target.members
    linked = [x for x in members.values() if x.link_name in root.binary.needed]

    def is_partner(other: Module) -> bool:
        lower = (x.binary for x in linked if x.link_name in other.binary.needed)
        uses_it = any(x.name in other.binary.exports for each in lower for x in each.imports)
        return uses_it and other not in linked

    return is_plain_library(root) and all(is_partner(members[x]) for x in first)


def torch_first(case: Case) -> Iterator[Finding]:
    """Most packages import torch before their extension, and then all is well."""
    target = case.target
    dependent = (
        []
        if target.manifest or case.scene.has_hook
        else [x for x in case.loads if _needs_torch_first(case, x)]
    )
    if not dependent:
        return
    too_early = {x.member: x.package for x in eager_imports(target, dependent) if x.unprepared}
    fix = Repair(case.package) if target.wheel else InstallHook()
    for name in dependent:
        exposed = target.kind == "file" or (target.kind != "installed" and "/" not in name)
        if name in too_early or exposed:
            fails = f"; `import {too_early[name]}` on its own fails" if name in too_early else ""
            yield Finding(
                "library-not-on-path",
                "error" if fails else "warning",
                name,
                f"{name} finds torch's libraries only after `import torch`{fails}",
                actions=(Advice("Import torch first, or have that done for you:"), fix),
            )


def _needs_torch_first(case: Case, name: str) -> bool:
    load, startup = case.loads[name], case.scene.startup
    if not (load.ok and startup.loads and is_extension(load.root)):
        return False
    if name in case.scene.needs_preload:
        return False
    # torch puts the CUDA runtime into the global scope, where underlinked modules find it.
    without_torch = startup.bare.fork().open(load.root, bind=calls_gpu_library(load.root.binary))
    borrowed = (x for x in without_torch.missing_symbols if x.module is load.root)
    return bool(without_torch.missing_libraries or without_torch.missing_versions) or any(
        exporter_of(each.symbol.name) for each in borrowed
    )
