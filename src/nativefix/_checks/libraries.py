"""Libraries that are absent, or out of the loader's sight."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nativefix._checks.case import Case
from nativefix._core.catalog import kind_of
from nativefix._core.opened import stem_of
from nativefix._core.search import Rule
from nativefix._model.actions import (
    Advice,
    InOrder,
    InstallHook,
    Require,
    RequireLibrary,
    Run,
)
from nativefix._model.findings import Finding, Severity
from nativefix._model.load import Lookup, Module
from nativefix._scene.required import RequiredLibraries
from nativefix._stacks.registry import UNKNOWN
from nativefix._support.grouping import grouped
from nativefix._support.text import count, listing

# With another name written out, it is rather asking about itself.
_ASKS_METADATA = (
    rb"importlib[._]metadata",
    rb"""\b(?:distribution|files|requires)\((?!["'](?!nvidia))""",
)
_NAMES_A_PLACE = r"""["'/]nvidia["'/.]|(?:import|from) nvidia[\s.,]|CUDA_(?:HOME|PATH)"""


def absent_host(case: Case) -> Iterator[Finding]:
    """Without the package that opens them, nothing else about its plug-ins can be judged."""
    missing = (x.name for x in case.lookups if x.missing and not _installed_at(case, x))
    host = RequiredLibraries(case.target, case.environment).absent_host(missing)
    if host and (lookups := case.take_libraries(bool)):
        case.take_symbols(bool)
        yield Finding(
            "library-missing",
            "error",
            case.subject(lookups[0].needed_by),
            f"{case.target.label} has only plug-ins for {host}, which is not installed",
            actions=(Advice(f"Install the {host} that it was released with, or uninstall it."),),
        )


def missing(case: Case) -> Iterator[Finding]:
    """Every library that no cause before has accounted for."""
    lookups = grouped(case.take_libraries(bool), lambda lookup: lookup.name)
    places = {name: _installed_at(case, group[0]) for name, group in lookups.items()}
    for name, group in lookups.items():
        if kind_of(name) == "driver":
            yield _no_driver(case, group[0])
            places.pop(name)
    own = [name for name, place in places.items() if place and kind_of(name) == "cuda"]
    if own and _may_preload(case, own[0]):
        yield Finding(
            "library-not-on-path",
            "note",
            case.subject(lookups[own[0]][0].needed_by),
            f"{case.target.label} finds {listing(own)} only if its Python code loads them first",
            actions=(Advice("If they are reported missing, have them found:"), InstallHook()),
        )
        places = {name: place for name, place in places.items() if name not in own}

    # One finding for each member and folder keeps seven FFmpeg libraries from filling the screen.
    def key(name: str) -> tuple[object, Path | None]:
        place, user = places[name], lookups[name][0].needed_by
        if _is_for_hook(case, name, user):  # One step cures them all, wherever they are.
            return "hook" if place else "pip", None
        by_kind = case.own_stack or case.load_of(user).root.binary.is_program
        return kind_of(name) if by_kind else case.subject(user), place and place.parent

    for names in grouped(places, key).values():
        firsts = [lookups[name][0] for name in names]
        folders = [place.parent for name in names if (place := places[name])]
        if folders:
            yield _not_on_path(case, firsts, list(dict.fromkeys(folders)))
        else:
            yield _not_installed(case, firsts)


def _is_for_hook(case: Case, name: str, user: Module | None) -> bool:
    in_python = case.load_of(user).root not in case.standalone
    is_package = case.target.kind == "installed" and not case.own_stack
    return is_package and in_python and kind_of(name) in ("cuda", "rocm")


def _may_preload(case: Case, name: str) -> bool:
    """Whether Python code that we cannot follow may load a library before it is needed."""
    target = case.target
    if kind_of(name) == "cuda" and RequiredLibraries(target, case.environment).hosts:
        return True  # That is up to another package's code.
    if not target.loads_libraries or (target.stack is not UNKNOWN and not case.own_stack):
        return False
    if target.kind != "installed" or kind_of(name) != "cuda":
        return True
    requires_nvidia = any(each.name.startswith("nvidia") for each in target.requirements)
    if requires_nvidia and all(map(target.mentions, _ASKS_METADATA)):
        return True  # It may ask where those packages are, by names from a data file.
    stem = re.escape(stem_of(name).removeprefix("lib"))
    return target.mentions(f"{_NAMES_A_PLACE}|(?i:{stem})".encode())


def _needs(case: Case, lookups: Sequence[Lookup]) -> str:
    """The start of a message: who needs which libraries, and when."""
    subjects = {case.subject(lookup.needed_by) for lookup in lookups}
    later = all(lookup.name in case.opened_later for lookup in lookups)
    who = case.subject(lookups[0].needed_by)
    if later or (len(subjects) > 1 and not case.own_stack):
        who = case.target.label
    return f"{who} needs {_names(lookups)}" + " when it first uses the GPU" * later


def _installed_at(case: Case, lookup: Lookup) -> Path | None:
    assert lookup.needed_by is not None
    beside = [lookup.needed_by.path.parent] if not case.target.wheel else []
    if case.target.kind == "installed" or (case.target.wheel and case.target.loads_libraries):
        beside += case.environment.prefix_folders
    elsewhere = case.platform.unsearched_folders(case.environment.variables)
    required = RequiredLibraries(case.target, case.environment)
    found = None if kind_of(lookup.name) else required.find(lookup.name, lookup.needed_by.binary)
    return found.module.path if found else case.installed_copy(lookup, [*elsewhere, *beside])


def _not_on_path(case: Case, lookups: Sequence[Lookup], folders: Sequence[Path]) -> Finding:
    target, first, folder = case.target, lookups[0], folders[0]
    root = case.load_of(first.needed_by).root
    for_hook = kind_of(first.name) and root not in case.standalone
    if root.binary.is_program or target.wheel or for_hook:
        action = case.preload(first.needed_by, folder)
    else:
        action = case.platform.have_found(folder, case)
    evidence = [f"installed in {listing(map(str, folders), 2)}", *_trail(case, first)]
    if may_preload := _may_preload(case, first.name):
        evidence.append("this is no fault if the package's Python code loads it first")
    return Finding(
        "library-not-on-path",
        "warning" if may_preload else "error",
        case.subject(first.needed_by),
        f"{_needs(case, lookups)}, but the loader does not look where it is installed",
        tuple(evidence),
        actions=(Advice("Have it found:"), action),
    )


def _not_installed(case: Case, lookups: Sequence[Lookup]) -> Finding:
    subject = case.subject(lookups[0].needed_by)
    fixes = [case.provide(lookup.name, lookup.needed_by) for lookup in lookups]
    fix = fixes[0]
    if len(fixes) > 1 and all(isinstance(each[-1], RequireLibrary) for each in fixes):
        fix = (*fix[:-1], InOrder(tuple(each[-1] for each in fixes)))
    group = next((each for each in case.scene.alternatives if subject in each), ())
    others = [f"none of its {count(len(group) - 1, 'alternative')} fits better"] if group else []
    if awaited := _awaited_requirements(case, lookups[0]):
        others.append(f"it may come from {listing(awaited)}, which it requires")
        fix = (Advice("Check it again with its requirements:"), Require(tuple(awaited)))
    elif case.target.kind == "installed" and not kind_of(lookups[0].name):
        required = RequiredLibraries(case.target, case.environment)
        if any(each in required.unmet for each in required.awaited(lookups[0].name)):
            fix = (Advice("Install what it requires:"), Require(tuple(map(str, required.unmet))))
    return Finding(
        "library-missing",
        "warning" if awaited else "error",
        subject,
        f"{_needs(case, lookups)}, which {'were' if lookups[1:] else 'was'} not found",
        (*_trail(case, lookups[0]), *others),
        actions=fix,
    )


def _awaited_requirements(case: Case, lookup: Lookup) -> list[str]:
    """A wheel's RPATH or loader may point into a package that pip would install along with it."""
    target = case.target
    if target.kind != "wheel":
        return []
    folders = (
        miss.path.parent for miss in lookup.tried if miss.reason.rule in (Rule.RPATH, Rule.RUNPATH)
    )
    elsewhere = any(x.is_relative_to(target.site) and not target.files.names(x) for x in folders)
    opened = (
        [x["name"] for x in target.manifest["libraries"] if x["fix"]] if target.manifest else []
    )
    required = RequiredLibraries(target, case.environment)
    awaited = (
        required.absent if elsewhere or lookup.name in opened else required.awaited(lookup.name)
    )
    return [f"{x.name}{x.specifier}" for x in awaited]


def _no_driver(case: Case, lookup: Lookup) -> Finding:
    subject = case.subject(lookup.needed_by)
    # Only an installed package is bound to run on this very machine.
    here = case.target.kind == "installed" and not case.scene.machine.gpus
    severity: Severity = "error" if here else "warning"
    return Finding(
        "library-missing",
        severity,
        subject,
        f"{subject} needs {lookup.name} from the GPU driver, which this machine does not have",
        actions=(
            Advice("Install the NVIDIA driver, or start the container with GPU access. To check:"),
            Run(("nvidia-smi",)),
        ),
    )


def _trail(case: Case, lookup: Lookup) -> Iterator[str]:
    user = lookup.needed_by
    assert user is not None
    if user.binary not in case.member_names:
        yield f"it is {user.path} that asks for it"
    for miss in lookup.tried:
        if miss.why != "no such file":
            yield f"passed over {miss.path}: {miss.why}"
    if lookup.tried:
        yield f"searched: {listing(dict.fromkeys(str(miss.reason) for miss in lookup.tried), 6)}"
    yield from case.platform.missing_library_symptoms


def _names(lookups: Iterable[Lookup]) -> str:
    return listing((lookup.name for lookup in lookups), 7)
