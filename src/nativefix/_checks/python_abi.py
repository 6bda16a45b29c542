"""Modules that were built for another Python."""

from __future__ import annotations

import re
from collections.abc import Iterator

from nativefix._checks.case import Case
from nativefix._core.catalog import kind_of
from nativefix._core.symbols import is_python_library, is_python_symbol
from nativefix._environment.interpreter import Interpreter
from nativefix._model.actions import Action, Advice, Reinstall, Replace
from nativefix._model.findings import Finding
from nativefix._model.load import MissingSymbol
from nativefix._scene.guarded_loads import is_guarded
from nativefix._scene.startup import accepts_wheel
from nativefix._scene.traits import abi_suffix, is_extension, is_for_another_python, is_foreign
from nativefix._support.grouping import grouped
from nativefix._support.text import count, dotted, listing

_MOST_NAMED = 3
"""Of a package with more foreign modules than this, one stands for all."""


def python_abi(case: Case) -> Iterator[Finding]:
    target, here = case.target, _name(case.environment.python)
    if not case.scene.startup.has_python:
        if not accepts_wheel(case.environment, target):
            tags = listing(sorted({f"{tag.interpreter}-{tag.abi}" for tag in target.tags}))
            message = f"{target.label} is for {tags}, so it was not checked against this {here}"
            yield Finding("python-abi-mismatch", "note", target.name, message)
        return
    foreign = [name for name in case.members if is_foreign(name, case.environment.python)]
    findings = [*_by_suffix(case, foreign), *_by_needs(case, foreign)]
    yield from findings or _by_tags(case)


def _by_suffix(case: Case, foreign: list[str]) -> Iterator[Finding]:
    python, target = case.environment.python, case.target
    if not foreign:
        return
    # Where other modules do import, as in torchao's abi3 wheel, only a part is lost.
    usable = any(abi_suffix(x) and not is_foreign(x, python) for x in target.members)
    has_fallback = all(_is_dispensable(case, name) for name in foreign)
    others = foreign[1:] if len(foreign) > _MOST_NAMED else []
    for name in foreign[:1] if others else foreign:
        if abi_suffix(name) in python.extension_suffixes:
            outcome, why = "crashes on it", "the stable ABI holds only for builds with the GIL"
        else:
            outcome = "will not import it"
            why = f"it imports files that end in {listing(python.extension_suffixes)}"
        yield Finding(
            "python-abi-mismatch",
            "warning" if usable or has_fallback else "error",
            name,
            f"{name} was built for another Python; {_name(python)} {outcome}",
            (why, *([f"so were {count(len(others), 'other module')}"] if others else [])),
            actions=() if usable else _cure(case),
        )


def _is_dispensable(case: Case, name: str) -> bool:
    """A speed-up that has a twin in Python, or that is imported inside `try`."""
    if abi_suffix(name) in case.environment.python.extension_suffixes:
        return False
    has_twin = f"{name.partition('.')[0]}.py" in case.target.sources()
    return has_twin or (not case.scene.uses_torch and is_guarded(case.target, name))


def _by_needs(case: Case, foreign: list[str]) -> Iterator[Finding]:
    here, fix = _name(case.environment.python), _cure(case)
    for lookup in case.take_libraries(lambda lookup: is_python_library(lookup.name)):
        if (name := case.subject(lookup.needed_by)) not in foreign:
            message = f"{name} needs {lookup.name}, which this {here} does not have"
            yield Finding("python-abi-mismatch", "error", name, message, actions=fix)
    symbols = case.take_symbols(lambda each: _is_due_from_python(case, each))
    for module, group in grouped(symbols, lambda each: each.module).items():
        name = case.subject(module)
        # A library that is inspected alone is not in a Python process at all.
        if name not in foreign and case.load_of(module).root not in case.standalone:
            message = f"{name} needs {count(len(group), 'symbol')} that {here} lacks"
            evidence = listing(each.symbol.name for each in group)
            yield Finding("python-abi-mismatch", "error", name, message, (evidence,), actions=fix)


def _is_due_from_python(case: Case, fault: MissingSymbol) -> bool:
    """Other libraries export names like Python's too, as shiboken does PyEnumMeta_Check."""
    if not is_python_symbol(fault.symbol.name):
        return False
    if fault.module.binary.binds_by_library:
        return is_python_library(fault.symbol.library or "")
    unread = (x.name for x in case.load_of(fault.module).lookups if not (x.module or x.lazy))
    return all(
        kind_of(name)
        or is_python_library(name)
        or case.platform.is_system(name, fault.module.binary)
        for name in unread
    )


def _by_tags(case: Case) -> Iterator[Finding]:
    """Any Python tries a module whose name has no tag. Simple ones survive another version."""
    python, target = case.environment.python, case.target
    recorded = case.environment.distributions.get(target.name)
    if target.kind != "installed" or recorded is None or recorded.version != target.version:
        return
    if not is_for_another_python(recorded.tags, python):
        return
    threaded = any(re.match(r"\w+-cp3\d+t-", tag) for tag in recorded.tags)
    for name in [x for x in case.members if is_extension(case.members[x])][:1]:
        yield Finding(
            "python-abi-mismatch",
            "warning" if threaded == python.free_threaded else "error",
            name,
            f"{name} was built for another Python than this {_name(python)}",
            (f"its wheel was for {listing(recorded.tags, 2)}",),
            actions=_cure(case),
        )


def _cure(case: Case) -> tuple[Action, ...]:
    """Few of the releases that came before free threading have a build for it."""
    python, recorded = case.environment.python, case.environment.distributions.get(case.target.name)
    tags = recorded.tags if recorded and case.target.kind == "installed" else ()
    if tags and all(tag.endswith("-none-any") for tag in tags):  # That would come again.
        return Advice(f"Install a release with a build for {_name(python)}:"), Replace(case.package)
    newer = (Replace(case.package),) if python.free_threaded else ()
    return Advice(f"Install a build for {_name(python)}:"), Reinstall(case.package), *newer


def _name(python: Interpreter) -> str:
    return "free-threaded " * python.free_threaded + f"Python {dotted(python.version)}"
