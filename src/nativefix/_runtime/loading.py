"""Load, by full path, the libraries that the loader would get wrong."""

from __future__ import annotations

import os
import sys
from _frozen_importlib_external import EXTENSION_SUFFIXES

from .._core.catalog import exporter_of, identify, is_companion
from .._core.catalog_rows import LIBRARIES
from .._core.linkage import Linkage, linkage_of_file
from . import state, system
from .chooser import LibraryChooser
from .closure import ALREADY_LOADED, ChosenFile, LoadClosure, TorchConflict, library_of
from .late_imports import StandardImports, facts_of

_MODULE_ENDINGS = (EXTENSION_SUFFIXES[0], ".abi3.so", ".pyd")
_OPENMP = ("libgomp.so", "libgomp-")
"""Much of the scientific stack brings it. It opens plug-ins, and names no GPU library."""


def target_of(name: str | bytes | os.PathLike[str], is_module: bool) -> str:
    """The full path or the bare name that the loader takes this for."""
    target = os.fsdecode(name)
    if state.SYSTEM == "windows" and not os.path.splitext(target)[1]:
        target += ".dll"
    return os.path.abspath(target) if is_module or os.path.dirname(target) else target


def prepare(target: str) -> LibraryChooser | None:
    """Get the process ready to open `target`, which is a full path or a bare name.

    Returns what it found out on the way, which helps to explain a failure.
    """
    if state.change_path:
        _put_on_path(state.add_paths)
    if _needs_nothing(target):
        if state.was_debugging:
            state.log(f"{target}: nothing to preload")
        return None
    chooser = LibraryChooser()
    try:
        with state.AtWork():
            closure = chooser.closure([target])
        if _needs_torch_imported(closure, chooser):
            if "torch" not in sys.modules:
                state.log(f"{target}: importing torch, which it counts on")
            vars(__import__("torch"))  # That waits for another thread, and wakes a lazy module.
        # Most loads need no help, and need not wait for those that do.
        if closure.to_preload():
            with state.lock, state.AtWork():
                closure = chooser.closure([target])
                load(closure, closure.to_preload())
    except TorchConflict as conflict:
        state.log(f"{target}: left to the loader, because {conflict}")
        return chooser
    for choice in closure.choices.values():
        if library_of(choice.need.name):
            state.folders_in_use.add(choice.binary.folder)
        elif len(choice.need.chain) == 1 and not choice.need.lazy:
            chooser.ordinary.append(choice.need.name)
    if not closure.to_preload():
        state.log(f"{target}: nothing to preload")
    with state.AtWork():
        _load_what_is_opened_later(closure, chooser)
    return chooser


def is_torch_in_order() -> bool:
    """Whether `torch._C` may be tried as it is. Following its 30 libraries is our largest cost.

    torch was built to find them, and if the load fails after all, nothing is lost. So this only
    rules out what would go wrong in silence, or later.
    """
    if not system.SEARCH_IS_FIXED or system.loader_variables()[system.SEARCH_VARIABLE]:
        return False
    chooser = LibraryChooser()
    if state.added_folders() or not (state.folders_in_use and chooser.torch.folders):
        return False
    site = os.path.dirname(os.path.dirname(chooser.torch.folders[0]))
    spellings = (site + os.sep, system.real_path(site) + os.sep)
    if not all(folder.startswith(spellings) for folder in state.folders_in_use):
        return False
    paths = (chooser.torch.find(f"lib{key}.so") for key in LIBRARIES["torch_cuda"].companions)
    companions = filter(None, map(chooser.read, filter(None, paths)))
    with state.AtWork():
        return all(_will_load_later(each, chooser) for each in companions)


def _will_load_later(companion: Linkage, chooser: LibraryChooser) -> bool:
    """One that links torch itself is not followed further, as that would take in all the rest."""
    libraries = {name: library_of(name) for name in companion.needed}
    if any(each and each.kind == "torch" for each in libraries.values()):
        return all(chooser.torch.find(name) for name, each in libraries.items() if each)
    return not chooser.closure([companion.path]).to_preload()


def _needs_nothing(target: str) -> bool:
    """Most modules need only what is loaded, and an application imports hundreds of them."""
    binary = linkage_of_file(target) if os.sep in target else None
    if binary is None or binary.delayed:
        return False
    if not target.endswith(_MODULE_ENDINGS) and library_of(binary.soname or binary.name):
        return False
    for name in binary.needed:
        if name not in state.settled:
            if library_of(name) or not (system.is_virtual(name) or system.loaded_path(name)):
                return False
            state.settled.add(name)
    return not binary.calls_loader()


def _load_what_is_opened_later(closure: LoadClosure, chooser: LibraryChooser) -> None:
    """Plug-ins themselves are left to their host, which may have to prepare for them."""
    new = (choice for choice in closure.choices.values() if choice.source != ALREADY_LOADED)
    openers = [choice for choice in new if _may_open_more(choice.binary)]
    if not openers:
        return
    with StandardImports():
        from .by_name import missed_by_loader
    if missed := missed_by_loader(openers, closure, chooser):
        with state.lock:
            later = chooser.closure_of(missed)
            load(later, later.to_preload())
            state.folders_in_use.update(choice.binary.folder for choice in later.to_preload())


def _may_open_more(binary: Linkage) -> bool:
    """The catalog tells what its own libraries open, unless one has been parted from the rest."""
    name = binary.soname or binary.name
    identity = identify(name)
    if identity is None:
        return not name.startswith(_OPENMP) and binary.calls_loader()
    if not identity.parts:
        return False
    return not any(is_companion(file, of=name) for file in os.listdir(binary.folder))


def load(closure: LoadClosure, wanted: list[ChosenFile]) -> dict[ChosenFile, OSError | None]:
    """Load `wanted` and what they need, and return how each went.

    A failure stops nothing: a library may load only together with its user, or only with a driver.
    """
    choices = closure.in_dependency_order(wanted)
    choices = [choice for choice in choices if choice.source != ALREADY_LOADED]
    folders = list(dict.fromkeys(choice.binary.folder for choice in choices))
    outcomes: dict[ChosenFile, OSError | None] = {}
    for choice in choices:
        user = f" for {choice.need.chain[-1].name}" if choice.need.chain else ""
        try:
            # An earlier library may have brought another file of this name along.
            if not system.loaded_path(choice.need.name):
                system.load(choice.binary.path, folders)
        except OSError as error:
            state.log(f"could not preload {choice.binary.path}{user}: {error}")
            outcomes[choice] = error
        else:
            state.log(f"preloaded {choice.binary.path}{user} ({choice.source})")
            outcomes[choice] = None
    _put_on_path(folders)
    return outcomes


def _needs_torch_imported(closure: LoadClosure, chooser: LibraryChooser) -> bool:
    """Whether loading torch's libraries would not be enough.

    Its Python bindings crash when called before `import torch`, and extensions often call CUDA
    without linking it, counting on what that import puts into the global scope.
    """
    torch = facts_of(sys.modules.get("torch"))
    if "_C" in torch and not getattr(torch.get("__spec__"), "_initializing", False):
        return False
    choices = list(closure.choices.values())
    libraries = {library_of(choice.need.name): choice for choice in choices}
    torchs = {
        library.key
        for library, choice in libraries.items()
        if library and library.kind == "torch" and choice.is_settled
        if chooser.torch.find(choice.need.name)
    }
    if not torchs or "torch_python" in torchs:
        return bool(torchs)
    exporters = map(exporter_of, choices[0].binary.imports(""))
    return any(x and x.kind != "driver" and x not in libraries for x in exporters)


def _put_on_path(folders: list[str]) -> None:
    """If the application has asked for that."""
    if state.change_path and not system.SEARCH_IS_FIXED:
        with state.lock:
            entries = os.environ.get("PATH", "").split(os.pathsep)
            new = [folder for folder in folders if folder not in entries]
            state.path_additions.extend(new)
            os.environ["PATH"] = os.pathsep.join([*new, *entries])
