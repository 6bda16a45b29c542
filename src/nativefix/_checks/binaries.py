"""Binaries that cannot be loaded at all, or not by this Python."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from nativefix._checks.case import Case
from nativefix._model.actions import Action, Advice, Move, Rebuild, Reinstall, Replace
from nativefix._model.findings import Finding
from nativefix._platforms.faults import installed
from nativefix._platforms.registry import platform_of
from nativefix._scene.python_imports import eager_imports
from nativefix._scene.traits import abi_suffix, is_extension
from nativefix._support.grouping import grouped
from nativefix._support.text import listing


def damaged(case: Case) -> Iterator[Finding]:
    fix = (Advice("Replace it with a sound copy:"), Reinstall(case.package))
    file_names = {name.rpartition("/")[2] for name in case.target.damaged}
    case.take_libraries(lambda lookup: lookup.name in file_names)
    for name, cause in case.target.damaged.items():
        yield Finding("bad-binary", "error", name, f"{name} cannot be loaded: {cause}", actions=fix)


def lost(case: Case) -> Iterator[Finding]:
    """Images are slimmed on purpose, so a file that is gone counts only if it is wanted."""
    target = case.target
    if not target.lost:
        return
    names = {name.rpartition("/")[2]: name for name in target.lost}
    wanted = [names[x.name] for x in case.take_libraries(lambda lookup: lookup.name in names)]
    if case.own_stack:
        wanted += (name for name in target.lost if name.startswith(case.own_stack.entry_files))
    else:
        wanted += (each.member for each in eager_imports(target, target.lost))
    if wanted:
        yield Finding(
            "library-missing",
            "error",
            wanted[0],
            f"{target.name} has lost {listing(dict.fromkeys(wanted), 2)} since it was installed",
            actions=(Advice("Restore it:"), Reinstall(case.package)),
        )


def misnamed(case: Case) -> Iterator[Finding]:
    """A module whose file was renamed, or whose name in the build differs from that in its code."""
    hooks = {
        name: [symbol for symbol in module.binary.exports if symbol.startswith("PyInit_")]
        for name, module in case.members.items()
        if abi_suffix(name) and not is_extension(module)
    }
    for _, name, *_ in eager_imports(case.target, [name for name in hooks if hooks[name]]):
        stem = case.members[name].path.name.partition(".")[0]
        yield Finding(
            "bad-binary",
            "error",
            name,
            f"{name} defines {listing(hooks[name])}; Python looks for PyInit_{stem}",
            actions=(Advice("Give both one name, and build it again:"), Rebuild(case.package)),
        )


def rejected(case: Case) -> Iterator[Finding]:
    lookups = case.take_libraries(lambda lookup: lookup.rejected)
    for miss, group in grouped(lookups, lambda lookup: lookup.rejected).items():
        user = group[0].needed_by
        if miss and user:
            yield Finding(
                "bad-binary",
                "error",
                case.subject(user),
                f"{case.name(user)} needs {group[0].name}, and the loader stops at {miss.path}: "
                f"{miss.why}",
                (f"found through {miss.reason}",),
                actions=_replace(case, miss.path),
            )


def _replace(case: Case, file: Path) -> tuple[Action, ...]:
    for each in case.environment.distributions.values():
        if file in each.binaries.values():
            return Advice("Restore it:"), Reinstall(installed(each))
    move = Move(file, Path(f"{file}.broken"))
    return Advice("Reinstall what it belongs to, or move it out of the way:"), move


def other_machine(case: Case) -> Iterator[Finding]:
    """An installed package must be for the interpreter's machine; a wheel may be for any."""
    python = case.files.readable(case.environment.python.executable)
    if case.target.kind != "installed" or python is None:
        return
    here = platform_of(python.binary)
    libraries = {name: x.binary for name, x in case.members.items() if not x.binary.is_program}
    if libraries and not any(
        here is case.platform and here.accepts(python.binary, each) for each in libraries.values()
    ):
        name, binary = next(iter(libraries.items()))
        case.take_libraries(bool)
        case.take_symbols(bool)
        yield Finding(
            "bad-binary",
            "error",
            name,
            f"{name} was built for {case.platform.describe(binary)}; "
            f"this Python is for {here.describe(python.binary)}",
            actions=(Advice("Install it for this machine:"), _for_this_machine(case)),
        )


def _for_this_machine(case: Case) -> Action:
    """A wheel that claims to suit every machine would only be installed again."""
    recorded = case.environment.distributions.get(case.target.name)
    for_any = recorded and any(tag.endswith("-any") for tag in recorded.tags)
    return Replace(case.package) if for_any else Reinstall(case.package)
