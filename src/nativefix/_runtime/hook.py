"""The import hook: stand before every load of an extension module or a ctypes library.

Every start of the application pays for this module, so the rest is imported on first use.
"""

import sys
from _frozen_importlib_external import ExtensionFileLoader, PathFinder, SourceFileLoader

from . import state
from .state import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    from .chooser import LibraryChooser

_replaced: "list[tuple[object, str, object, object]]" = []
_imported: "dict[str, Any]" = {}


def install(
    *, add_paths: "Iterable[str | os.PathLike[str]]" = (), change_path: bool = False
) -> None:
    """Make extension modules and ctypes libraries find the right torch and GPU libraries.

    Libraries are also looked for in `add_paths`. With `change_path`, on Windows, those and the
    folder of each preloaded library go onto PATH, for code that opens other files by name.
    Calling this again adds to the earlier call.
    """
    folders = [add_paths] if isinstance(add_paths, (str, os.PathLike)) else add_paths
    with state.lock:
        state.add_paths[:] = dict.fromkeys([*state.add_paths, *map(os.path.abspath, folders)])
        state.change_path |= change_path
        if _replaced or not state.SYSTEM:
            return
        if other := state.of_active_copy():
            _take_over(other)
        setattr(sys, state.ACTIVE, uninstall)
        _replace(ExtensionFileLoader, "create_module", _create_module)
        _watch_ctypes()
        if state.SYSTEM == "windows":
            _replace(sys.modules["os"], "add_dll_directory", _add_dll_directory)
    state.log("the hook is on")


def uninstall() -> None:
    """Remove the hook, and what it put on PATH. Libraries that it loaded stay loaded."""
    with state.lock:
        active = vars(sys).pop(state.ACTIVE, uninstall)
        if active is not uninstall:
            active()
        while _replaced:
            owner, name, original, wrapper = _replaced.pop()
            if vars(owner)[name] is wrapper:
                setattr(owner, name, original)
        if state.path_additions:
            entries = os.environ.get("PATH", "").split(os.pathsep)
            kept = [entry for entry in entries if entry not in state.path_additions]
            os.environ["PATH"] = os.pathsep.join(kept)
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder not in state.finders]
        state.finders.clear()
        _stop_watching()
        state.add_paths.clear()
        state.path_additions.clear()
        state.change_path = False


def _take_over(other: "Any") -> None:
    """Several packages may each carry a copy. What they asked of theirs must go on holding."""
    state.add_paths[:] = dict.fromkeys([*other.add_paths, *state.add_paths])
    state.change_path |= other.change_path
    state.dll_directories[:] = dict.fromkeys([*other.dll_directories, *state.dll_directories])
    state.folders_in_use |= other.folders_in_use
    state.path_additions += other.path_additions
    other.path_additions.clear()
    vars(sys)[state.ACTIVE]()


class _CtypesWatcher:
    """Waits for ctypes to be imported, which would take longer than all the rest of `install`."""

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        spec = PathFinder.find_spec(name) if name == "ctypes" else None
        if spec and isinstance(loader := spec.loader, SourceFileLoader):

            def exec_module(module: "ModuleType") -> None:
                del vars(loader)["exec_module"]
                loader.exec_module(module)
                _wrap_ctypes()

            vars(loader)["exec_module"] = exec_module
        return spec


_watcher = _CtypesWatcher()


def _watch_ctypes() -> None:
    if "ctypes" not in sys.modules and state.STANDARD_FOLDERS:
        sys.meta_path.insert(0, _watcher)
        return
    try:
        with state.AtWork():
            import ctypes  # noqa: F401 - Another thread may be in the middle of it.
    except ImportError:
        state.log("this Python has no ctypes, so the hook can do nothing")
    _wrap_ctypes()


def _wrap_ctypes() -> None:
    """It takes no lock: `install` may hold ours while it waits for this import of ctypes."""
    library = getattr(sys.modules.get("ctypes"), "PyDLL", None)
    # In a frozen application, each of ctypes' classes is a subclass of the original.
    base = library.__mro__[-2] if isinstance(library, type) else None
    if base and _replaced and not any(entry[0] is base for entry in _replaced):
        _replace(base, "__init__", _open_library)
        _stop_watching()
        for name in ("CDLL", "WinDLL") if hasattr(sys, "_MEIPASS") else ():
            own = getattr(sys.modules["ctypes"], name, base)
            if own is not base and "__init__" in vars(own):
                _replace(own, "__init__", _open_in_pyinstaller)


def _stop_watching() -> None:
    # The list is not changed in place, as an import may be walking it.
    if _watcher in sys.meta_path:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not _watcher]


def _replace(owner: object, name: str, handler: "Callable[..., object]") -> None:
    original = vars(owner)[name]

    def wrapper(*args: object, **options: object) -> object:
        # If other code has wrapped this wrapper, it stays in place after `uninstall`.
        if entry not in _replaced or state.at_work():
            return original(*args, **options)
        return handler(original, *args, **options)

    entry = (owner, name, original, wrapper)
    wrapper.__wrapped__ = original  # type: ignore[attr-defined]
    _replaced.append(entry)
    setattr(owner, name, wrapper)


def _create_module(original: "Callable[..., object]", loader: object, spec: "ModuleSpec") -> object:
    if not spec.origin or _is_standard(spec.name, spec.origin):
        return original(loader, spec)
    if spec.name == "torch._C" and _is_torch_in_order():
        try:
            return original(loader, spec)
        except ImportError as error:  # If it did not load, it gets our help and a second try.
            if error.path != spec.origin:
                raise
    known = _prepare(spec.origin, True)
    try:
        module = original(loader, spec)
    except ImportError as error:
        if error.path == spec.origin:  # Otherwise the module loaded, and its own code failed.
            _explain(error, spec.origin, True, known)
        raise
    if known:
        state.settled.update(known.ordinary)
    return module


def _open_library(original: "Callable[..., object]", *args: "Any", **options: "Any") -> object:
    given = {**dict(zip(("self", "name", "mode", "handle"), args)), **options}
    name, mode = given.get("name"), given.get("mode")
    only_asks = isinstance(mode, int) and mode & getattr(os, "RTLD_NOLOAD", 0)
    loads = not only_asks and given.get("handle") is None
    if not (loads and name and isinstance(name, (str, bytes, os.PathLike))):
        return original(*args, **options)
    known = _prepare(name, False)
    try:
        return original(*args, **options)
    except OSError as error:
        _explain(error, name, False, known)
        raise


def _open_in_pyinstaller(
    original: "Callable[..., object]", *args: "Any", **options: "Any"
) -> object:
    """It puts a guess about the build in place of the error, and so of our words to the user."""
    try:
        return original(*args, **options)
    except OSError as error:
        if any(hasattr(part, "whole") for part in getattr(error.__cause__, "args", ())):
            error.args = (str(error.__cause__),)
        raise


def _add_dll_directory(original: "Callable[..., object]", *args: "Any", **options: "Any") -> object:
    directory = original(*args, **options)
    state.dll_directories.append(directory)
    return directory


def _is_standard(name: str, path: str) -> bool:
    """The standard library needs no help, and we could not import it while it is half loaded."""
    folder = path.rpartition(os.sep)[0].rpartition(os.sep)[2]
    return name in getattr(sys, "stdlib_module_names", ()) or folder in ("lib-dynload", "DLLs")


def _prepare(name: "str | bytes | os.PathLike[Any]", is_module: bool) -> "LibraryChooser | None":
    """Returns what it found out, which helps to explain a failure."""
    try:
        if "loading" not in _imported:
            _import_the_rest()
        is_routine = is_module and not (state.was_debugging or state.change_path)
        if is_routine and _imported["needs_only"](name, state.settled):
            return None
        loading = _imported["loading"]
        known: LibraryChooser | None = loading.prepare(loading.target_of(name, is_module))
        return known
    except Exception as error:  # Whatever goes wrong here, the load itself may still work.
        state.log(f"{name!s}: left to the loader after {error!r}")
        return None


def _import_the_rest() -> None:
    from .late_imports import StandardImports

    with StandardImports():
        from .._core.linkage import needs_only
        from . import loading
    _wrap_ctypes()  # Another finder may have come before the watcher.
    _imported.update(imports=StandardImports, needs_only=needs_only, loading=loading)


def _is_torch_in_order() -> bool:
    try:
        return "loading" in _imported and _imported["loading"].is_torch_in_order()
    except Exception:  # `_prepare` will meet it too, and tell of it.
        return False


def _explain(
    error: "ImportError | OSError",
    name: "str | bytes | os.PathLike[Any]",
    is_module: bool,
    known: "LibraryChooser | None",
) -> None:
    if "loading" not in _imported:
        return
    try:
        if "explain" not in _imported:
            with _imported["imports"]():
                from .failure import explain
            _imported["explain"] = explain
        with state.AtWork():
            _imported["explain"](error, _imported["loading"].target_of(name, is_module), known)
    except Exception as other:  # The caller must get the loader's exception, never ours.
        state.log(f"{name!s}: no explanation after {other!r}")
