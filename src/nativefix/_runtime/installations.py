"""Groups of folders from which libraries can come, and first of all torch's."""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from typing import Container, Iterable, Iterator

from .._core.catalog import Identity, identify
from .._core.catalog_rows import TORCH_FOLDER
from .._core.linkage import read_linkage
from .._core.record import NamedTuple
from . import state, system
from .closure import TORCH
from .late_imports import StandardImports, facts_of


class FolderGroup(NamedTuple):
    source: str
    """What a person would call it."""
    folders: tuple[str, ...]

    def find(self, name: str) -> str | None:
        return find_file(name, self.folders)

    def files_of(self, keys: Container[str]) -> Iterator[tuple[str, Identity]]:
        """Its files of some libraries of the catalog, under the names that loaders ask for."""
        for folder in filter(os.path.isdir, self.folders):
            # The shortest name is the main library: cufft, not cufftw.
            for name in sorted(sorted(os.listdir(folder), reverse=True), key=len):
                identity = identify(name)
                if identity and identity.library.key in keys and not identity.renamed:
                    binary = read_linkage(os.path.join(folder, name))
                    if binary and system.answers_to(binary, name):
                        yield name, identity


def find_file(name: str, folders: Iterable[str]) -> str | None:
    """Most folders lack it, which `access` tells in a fraction of the time."""
    for folder in folders:
        may_exist = os.sep in name or os.access(f"{folder or os.curdir}{os.sep}{name}", os.F_OK)
        if may_exist and os.path.isfile(path := os.path.join(folder, name)):
            return path
    return None


def torch_installation() -> FolderGroup:
    """torch's own folder, then those in which it was built to find its GPU libraries."""
    for package in _torch_packages():
        folder = os.path.abspath(os.path.join(package, TORCH_FOLDER))
        if os.path.isdir(folder):
            return _torch_in(folder)
    return FolderGroup(TORCH, ())


@lru_cache(maxsize=None)
def _torch_in(folder: str) -> FolderGroup:
    entry = read_linkage(os.path.join(folder, "libtorch_global_deps.so"))
    linked = system.trusted(system.own_folders((entry,), lazy=False)) if entry else ()
    return FolderGroup(TORCH, (folder, *map(system.real_path, linked)))


def _torch_packages() -> list[str]:
    if sys.modules.get("torch") is not None:  # It may be a mock.
        return list(facts_of(sys.modules["torch"]).get("__path__", ()))
    finders = (x for x in sys.meta_path if hasattr(x, "find_spec") and "torch" not in sys.modules)
    spec = next(filter(None, (finder.find_spec("torch", None) for finder in finders)), None)
    packages = (spec and spec.submodule_search_locations) or ()
    return [package for package in packages if site_folders([os.path.dirname(package)])]


def variable_folders() -> tuple[str, ...]:
    """What the search variable names or has named, whether or not the loader looks there."""
    values = (x.get(system.SEARCH_VARIABLE, "") for x in (system.loader_variables(), os.environ))
    return system.trusted(entry.strip('"') for entry in os.pathsep.join(values).split(os.pathsep))


def install_command(*requirements: str) -> str:
    """For this interpreter."""
    with StandardImports():
        from .._core.installers import running_installer  # It is slow to import.

    return running_installer().install(*requirements)


def site_folders(entries: Iterable[str]) -> list[str]:
    """The entries of `sys.path` that hold installed packages, not the user's working files."""
    sites = []
    for entry in (entry for entry in entries if isinstance(entry, str)):
        try:
            entry = os.path.abspath(entry)
        except (OSError, ValueError):  # The current folder is gone, or this is no path.
            continue
        installed = os.path.basename(entry) in ("site-packages", "dist-packages")
        if entry not in state.STANDARD_FOLDERS and (
            installed or entry in frozen_folder() or system.trusted([entry])
        ):
            sites.append(entry)
    return sites


def frozen_folder() -> list[str]:
    return [vars(sys)["_MEIPASS"]] if "_MEIPASS" in vars(sys) else []
