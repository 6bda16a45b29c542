"""Which GPU libraries a frozen application needs. This runs on the machine that builds it.

Freezers follow imports along the loader's path, so they miss what the hook would have found.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from types import CodeType
from typing import Any, Iterable, Iterator, NamedTuple

from .._core.catalog import is_companion
from .._core.catalog_rows import LIBRARIES
from .._core.linkage import Linkage, read_linkage
from .._core.locations import LAYOUTS, folders_below
from .._core.opened import library_named, opened_libraries, stem_of
from . import state, system
from .closure import library_of
from .installations import find_file, site_folders, torch_installation
from .other_installations import other_installations

_OUR_PACKAGES = ("nativefix", "nativefix_hook")


class _Wish(NamedTuple):
    stem: str
    name: str | None
    """None stands for any version."""


def gpu_include_files(*packages: str, libraries: Iterable[str] = ()) -> list[tuple[str, str]]:
    """The GPU libraries that some installed packages need, as cx_Freeze's `include_files`.

    `libraries` adds short names like "nvrtc", for what your own code opens. Prints what the files
    weigh. Raises ValueError for a package that is not installed, or an unknown library.
    """
    binaries: list[str] = []
    for package in packages:
        spec = find_spec(package)
        if spec is None:
            raise ValueError(f"no package named {package!r} is installed")
        for folder in spec.submodule_search_locations or ():
            binaries += _libraries_below(folder)
        binaries += filter(None, [spec.origin])
    files = list(dict.fromkeys([*needed_files(binaries), *whole_packages(libraries)]))
    print(weight(files))
    return [(file, os.path.join("lib", _place(file), os.path.basename(file))) for file in files]


def pyinstaller_hook(api: Any, libraries: Iterable[str] | None, log: Any) -> None:
    """`api` is what PyInstaller gives a hook. `libraries` overrules what the application shows."""
    if libraries is None:
        binaries, codes = _application(api.module_graph.iter_graph())
        files = needed_files(binaries, codes)
    else:
        files = whole_packages(libraries)
    log.info("%s", weight(files))
    api.add_binaries([(file, _place(file) or os.curdir) for file in files])


def needed_files(binaries: Iterable[str], codes: Iterable[CodeType] = ()) -> list[str]:
    """The installed GPU libraries that `binaries` link or open, or that Python `codes` name."""
    installed = _installed()
    if not installed:
        return []
    users = [x for x in map(read_linkage, binaries) if x and x.path not in installed.values()]
    chains: list[tuple[Linkage, ...]] = [(user,) for user in users]
    seen = {os.path.realpath(user.path) for user in users}
    files: dict[str, None] = {}

    def follow(path: str, chain: tuple[Linkage, ...]) -> None:
        binary = None if os.path.realpath(path) in seen else read_linkage(path)
        seen.add(os.path.realpath(path))
        if binary:
            chains.append((*chain, binary))

    def grant(wishes: Iterable[_Wish]) -> None:
        for name in _granted(list(wishes), installed):
            files[installed[name]] = None
            follow(installed[name], ())

    grant(wish for code in codes for wish in _named_by(code))
    for chain in chains:
        binary = chain[-1]
        folders = (binary.folder, *system.own_folders(chain, lazy=True))
        for name in (*binary.needed, *binary.delayed):
            path = None if system.name_key(name) in installed else find_file(name, folders)
            if path and os.path.dirname(path) != system.SYSTEM_FOLDER:
                follow(path, chain)
        is_gpus = binary.path in files
        grant(x for x in _wishes(binary) if is_gpus or not _is_shipped(x, binary))
    return list(files)


def whole_packages(libraries: Iterable[str]) -> list[str]:
    """Every library of the packages to which some short names belong."""
    known = {key.lower(): row.package for key, row in LIBRARIES.items() if row.package}
    packages = set()
    for name in libraries:
        if name.lower() not in known:
            raise ValueError(f"unknown library {name!r}; choose from {', '.join(sorted(known))}")
        packages.add(known[name.lower()])
    rows = ((library_of(name), path) for name, path in _installed().items())
    return [path for row, path in rows if row and row.package in packages]


def weight(files: Iterable[str]) -> str:
    sizes = {os.path.basename(file): os.path.getsize(file) / 1e6 for file in files}
    if not sizes:
        return "nativefix: the application needs none of the installed GPU libraries"
    each = (f"\n{sizes[x]:8.1f} MB  {x}" for x in sorted(sizes, key=lambda x: -sizes[x]))
    return f"nativefix: collecting {sum(sizes.values()):.1f} MB of GPU libraries:{''.join(each)}"


def _installed() -> dict[str, str]:
    """The best copy for each name. What lies in torch's own folder goes along with torch."""
    if not state.SYSTEM:
        return {}
    keys = {key for key, row in LIBRARIES.items() if row.kind in ("cuda", "rocm")}
    torchs = torch_installation().folders[:1]
    files: dict[str, str] = {}
    for place in other_installations():
        for name, _ in place.files_of(keys):
            if (path := place.find(name)) and not find_file(name, torchs):
                files.setdefault(system.name_key(name), path)
    return files


def _wishes(binary: Linkage) -> Iterator[_Wish]:
    name = binary.soname or binary.name
    names = [*binary.needed, *binary.delayed]
    parts = [file for file in os.listdir(binary.folder) if is_companion(file, of=name)]
    yield from (_Wish(stem_of(each), each) for each in names + parts)
    library = library_of(name)
    # Of NVIDIA's own libraries, the strings name many that they can do without.
    if library is None or (library.companions and not parts) or library.key == "cudnn-part":
        yield from (_Wish(opened.stem, opened.name) for opened in opened_libraries(binary))


def _is_shipped(wish: _Wish, user: Linkage) -> bool:
    """A package's own copy goes along with the package."""
    return bool(wish.name and find_file(wish.name, [user.folder]))


def _granted(wishes: list[_Wish], installed: dict[str, str]) -> Iterator[str]:
    for stem, name in wishes:
        if name is None:
            yield from (each for each in installed if stem_of(each) == stem)
        elif system.name_key(name) in installed:
            yield system.name_key(name)


def _named_by(code: CodeType) -> Iterator[_Wish]:
    """File names for ctypes, and short names for `preload`."""
    short = {key.lower(): key for key in LIBRARIES} if "preload" in code.co_names else {}
    constants = list(code.co_consts)
    for constant in constants:
        if isinstance(constant, CodeType):
            yield from _named_by(constant)
        elif isinstance(constant, tuple):
            constants += constant
        elif not isinstance(constant, str) or len(constant) > 200:
            continue
        elif constant.lower() in short:
            yield from (_Wish(prefix + constant.lower(), None) for prefix in ("", "lib"))
        elif ".so" in constant or "64_" in constant:
            named = library_named(constant) or library_named(f"{constant}.dll")
            yield from [_Wish(*named[1:])] if named else ()


def _application(nodes: Iterable[Any]) -> tuple[list[str], list[CodeType]]:
    """From PyInstaller's graph: the imported extension modules, the other libraries of the
    imported packages, and the Python code.
    """
    binaries, codes = [], []
    for node in nodes:
        kind, name = type(node).__name__, str(node.identifier)
        if kind != "Script" and not set(name.split(".")).isdisjoint(_OUR_PACKAGES):
            continue
        if kind in ("Extension", "ExtensionPackage"):
            binaries.append(node.filename)
        elif isinstance(getattr(node, "code", None), CodeType):
            codes.append(node.code)
        if kind == "Package" and "." not in name:
            files = _libraries_below(os.path.dirname(node.filename))
            binaries += (file for file in files if not file.endswith(EXTENSION_SUFFIXES[0]))
    return binaries, codes


def _libraries_below(folder: str) -> Iterator[str]:
    for parent, _, names in os.walk(folder):
        for name in sorted(names):
            if name.lower().endswith((".so", ".dll", ".pyd")) or ".so." in name:
                yield os.path.join(parent, name)


def _place(file: str) -> str:
    """pip's files keep their folders, for their RPATHs. Others go to the top."""
    patterns, folder = LAYOUTS[state.SYSTEM].pip, os.path.dirname(file)
    sites = (site for site in site_folders(sys.path) if folder in folders_below(site, patterns))
    return next((os.path.relpath(folder, site) for site in sites), "")
