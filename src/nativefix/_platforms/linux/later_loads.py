"""Checking the libraries that are opened by name, long after a successful start or import."""

from __future__ import annotations

from collections.abc import Iterator

from nativefix._core.catalog import Identity, identify, kind_of
from nativefix._environment.hook import active_hook
from nativefix._model.actions import Action, Advice, InstallHook, Repair, RequireLibrary
from nativefix._model.findings import Finding
from nativefix._model.load import Module
from nativefix._platforms.faults import Faults
from nativefix._platforms.linux.companions import is_linked_with_builtins, required_companions
from nativefix._support.text import listing


def check_later_loads(faults: Faults) -> Iterator[Finding]:
    told: set[str] = set()
    for module in faults.mapped:
        identity = identify(module.path.name)
        if identity and (names := required_companions(module)):
            load = faults.load_of(module)
            process, scope = faults.after[load.root], (x.module for x in load.lookups if x.module)
            names = tuple(name for name in names if name not in faults.opened_later)
            absent = [name for name in names if process.lookup(name, module).missing]
            if absent and not is_linked_with_builtins(module, scope):
                told.update(absent)
                if not (_is_for_hook(faults, module, absent) and active_hook(faults.environment)):
                    yield _no_companion(faults, module, identity, absent)
    for name, user in ((x.name, x.needed_by) for x in faults.lookups if x.lazy and x.missing):
        if name not in told and kind_of(name) != "driver":
            told.add(name)
            message = f"{faults.name(user)} may open {name}, which was not found"
            fix = faults.provide(name, user)
            yield Finding("library-missing", "warning", faults.subject(user), message, actions=fix)


def _no_companion(faults: Faults, module: Module, identity: Identity, names: list[str]) -> Finding:
    listed = faults.files.names(module.path.parent)
    near = [x for x in sorted(listed) if x in names or _is_renamed(x, identity)]
    beside = f"{listing(near)} lies beside it, where it is not looked for by that name"
    return Finding(
        "library-not-on-path" if near else "library-missing",
        "error",
        faults.subject(module),
        f"{faults.name(module)} opens {listing(names)} by name on first use, and will not find it",
        (beside,) if near else (),
        actions=_cure(faults, module, identity, names),
    )


def _is_whole(faults: Faults, module: Module, names: list[str]) -> bool:
    """Whether another installed package has it, with these parts beside it."""
    is_shared = faults.package.installed and module.binary not in faults.member_names
    return is_shared and faults.files.names(module.path.parent).issuperset(names)


def _is_for_hook(faults: Faults, module: Module, names: list[str]) -> bool:
    """The hook may not see a plug-in that compiled code opens."""
    tagged = tuple(x for x in faults.environment.python.extension_suffixes if x != ".so")
    root = faults.load_of(module).root
    return root.path.name.endswith(tagged) and _is_whole(faults, module, names)


def _cure(
    faults: Faults, module: Module, identity: Identity, names: list[str]
) -> tuple[Action, ...]:
    if _is_whole(faults, module, names):
        hook = [InstallHook()] if _is_for_hook(faults, module, names) else []
        variable = faults.search_first("LD_LIBRARY_PATH", module.path.parent)
        return Advice("Have it found:"), *hook, variable
    cuda = next(iter(identity.cuda), faults.cuda)
    action: Action = Repair(faults.package)
    if cuda and identity.requirement(cuda) and module.binary not in faults.member_names:
        action = RequireLibrary(module.path.name, cuda)
    return Advice("Restore what belongs with it:"), action


def _is_renamed(name: str, owner: Identity) -> bool:
    identity = identify(name)
    return bool(identity and identity.renamed and identity.library.key in owner.library.companions)
