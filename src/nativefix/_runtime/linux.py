"""The loaders of glibc and musl, as `system.py` describes them."""

from __future__ import annotations

import _ctypes
import os
from contextlib import suppress
from functools import lru_cache
from io import FileIO
from typing import TYPE_CHECKING, Any, Iterable, Iterator, Mapping

from .._core.elf_search import SearchedFolder, SearchPaths, glibc_order, musl_order
from .._core.linkage import Linkage, read_linkage
from .late_imports import StandardImports

if TYPE_CHECKING:
    from .._core.glibc_host import GlibcHost

_RTLD_DI_LINKMAP = 2


# The package ctypes would take a fifth of the first load's time, and may be full of mocks.
class _Address(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "P"


class _Text(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "z"


class _Function(_ctypes.CFuncPtr):
    # It keeps the GIL, as Python's own dlopen does. A child that another thread forked in the
    # middle of one would crash in its first.
    _flags_, _restype_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_PYTHONAPI, _Address


def _function(name: str, library: str | None = None) -> Any:
    """It returns an address. None if there is no such function."""
    try:
        return _Function(_ctypes.dlsym(_ctypes.dlopen(library), name))  # type: ignore[arg-type]
    except OSError:
        return None


_dlopen, _dlerror, _dlinfo, _dlclose, _realpath, _free = map(
    _function, ("dlopen", "dlerror", "dlinfo", "dlclose", "realpath", "free")
)

SEARCH_VARIABLE, GLIBC = "LD_LIBRARY_PATH", _function("gnu_get_libc_version") is not None
SEARCH_IS_FIXED = True
SYSTEM_FOLDER = ""


def _taken(address: int | None) -> str | None:
    """A string that a function has allocated."""
    text = _Text(address).value
    _free(_Address(address))
    return text and os.fsdecode(text)


def real_path(path: str) -> str:
    """libc's is ten times as fast as Python's."""
    return _taken(_realpath(os.fsencode(path), None)) or path


def name_key(name: str) -> str:
    return name


def is_virtual(name: str) -> bool:
    return False


def answers_to(binary: Linkage, name: str) -> bool:
    return binary.soname == name


def failed_for(name: str, said: str, *, is_found: bool) -> bool:
    return said.startswith((f"{name}: ", f"Error loading shared library {name}: "))


@lru_cache(maxsize=None)
def loader_variables() -> dict[str, str]:
    """It reads these once, at start-up, and ignores later changes to `os.environ`."""
    variables: Mapping[str, str] = os.environ
    with suppress(OSError), FileIO("/proc/self/environ") as file:
        block = os.fsdecode(file.read())
        if "\0\0" not in block:  # Setting the title of a process wipes the block.
            variables = dict(entry.partition("=")[::2] for entry in block.split("\0"))
    return {name: variables.get(name, "") for name in ("LD_LIBRARY_PATH", "LD_PRELOAD")}


def cached_folders(name: str) -> tuple[str, ...]:
    """Where ld.so.cache has a library, which glibc tries after `search_folders`."""
    with StandardImports():
        from .._core.glibc_host import CACHE_FILE, read_cache
    cache = read_cache(CACHE_FILE, only=name) if GLIBC else {}
    return tuple(map(os.path.dirname, cache.get(name, ())))


def loaded_path(name: str | None) -> str | None:
    """The file that already answers to `name` in this process."""
    return None if name and _asking_would_bind(name) else _ask_loader(name)


def _asking_would_bind(name: str) -> bool:
    """Asked for a new name, glibc searches, and gives it to the file found if that is loaded.

    Its list of names is private, and walking its list of files is unsafe beside other threads.
    """
    for path in (f"{folder}/{name}" for folder in _programs_folders()):
        binary = read_linkage(path)
        if binary and binary.soname != name and _ask_loader(path):
            with FileIO("/proc/self/maps") as maps:
                files = {line[line.find("/") :] for line in os.fsdecode(maps.read()).split("\n")}
            loaded = filter(None, map(read_linkage, files))
            return not any(name in (each.soname, *each.needed) for each in loaded)
    return False


@lru_cache(maxsize=None)
def _programs_folders() -> tuple[str, ...]:
    return search_folders((), lazy=False)


def _ask_loader(name: str | None) -> str | None:
    flags = os.RTLD_NOLOAD | os.RTLD_LAZY
    handle, link_map = _Address(_dlopen(name and os.fsencode(name), flags)), _Address()
    if not handle:
        _dlerror()  # Left pending, it would be taken for the next caller's.
        return None
    _dlinfo(handle, _RTLD_DI_LINKMAP, _ctypes.byref(link_map))
    # The name is the second field, after an address.
    path = os.fsdecode(_Text.from_address(link_map.value + _ctypes.sizeof(_Address)).value)
    _dlclose(handle)
    return path


def own_folders(chain: tuple[Linkage, ...], lazy: bool) -> tuple[str, ...]:
    """The folders that belong to the last of `chain`, each of which needs the next."""
    return tuple(filter(os.path.isabs, (x.folder for x in _order(chain, SearchPaths(), ""))))


def search_folders(chain: tuple[Linkage, ...], lazy: bool) -> tuple[str, ...]:
    """Where the loader looks before the system's folders."""
    folders: list[str] = []
    order = _order(chain, _program(), loader_variables()[SEARCH_VARIABLE])
    for folder in {each.folder: None for each in order}:
        if folder.startswith("/"):
            folders += _with_hwcaps(folder)
        else:
            with suppress(OSError):  # The current folder may be gone.
                folders += _with_hwcaps(os.path.realpath(folder))
    return tuple(folders)


@lru_cache(maxsize=None)
def _with_hwcaps(folder: str) -> tuple[str, ...]:
    """glibc too looks only once for these subfolders."""
    has_some = GLIBC and os.access(f"{folder}/glibc-hwcaps/", os.F_OK)
    return (*(f"{folder}/{each}" for each in _host().subfolders), folder) if has_some else (folder,)


def _order(
    chain: tuple[Linkage, ...], program: SearchPaths, variable: str
) -> Iterator[SearchedFolder]:
    askers = [binary.search_paths for binary in reversed(chain)] or [SearchPaths()]
    if GLIBC:
        return glibc_order([*askers, program], variable, _host)
    return musl_order([*askers, program], variable)


@lru_cache(maxsize=None)
def _program() -> SearchPaths:
    program = read_linkage(real_path("/proc/self/exe"))
    return program.search_paths if program else SearchPaths()


@lru_cache(maxsize=None)
def _host() -> GlibcHost:
    """This starts a process, so it is only for a search that cannot do without it."""
    with StandardImports():
        from .._core.glibc_host import GlibcHost, ask_loader
    libc = read_linkage(_ask_loader("libc.so.6") or "")
    with suppress(OSError):
        if loader := libc and _ask_loader(libc.needed[0]):  # That is all that libc needs.
            with StandardImports():
                return ask_loader(loader, os.uname().machine)
    return GlibcHost()


def load(path: str, folders: Iterable[str]) -> None:
    _ctypes.dlopen(path, os.RTLD_LOCAL)


def demangle(symbol: str) -> str:
    """Loading a libstdc++ for this could keep a later import from getting the right one."""
    runtime = symbol.startswith("_Z") and loaded_path("libstdc++.so.6")
    if not runtime:
        return symbol
    return _taken(_function("__cxa_demangle", runtime)(symbol.encode(), None, None, None)) or symbol
