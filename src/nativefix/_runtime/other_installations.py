"""The installations of GPU libraries besides torch's, best first. Most loads never ask."""

from __future__ import annotations

import os
import sys
from typing import Iterator

from .._core.catalog_rows import CUDA_MAJORS, LIBRARIES
from .._core.locations import LAYOUTS, find_locations
from . import state, system
from .closure import ADD_PATHS
from .installations import FolderGroup, frozen_folder, site_folders, variable_folders


def other_installations() -> Iterator[FolderGroup]:
    layouts = [LAYOUTS[state.SYSTEM]]
    sites, prefixes = site_folders(sys.path), (sys.prefix, sys.base_prefix)
    found = list(find_locations(layouts, sites=sites, prefixes=prefixes, variables=os.environ))

    def folders_of(provider: str) -> tuple[str, ...]:
        return tuple(x for each in found if each.provider == provider for x in each.folders)

    yield FolderGroup(ADD_PATHS, state.added_folders())
    pip = folders_of("pip")
    for cuda in reversed(CUDA_MAJORS if pip else ()):  # A site may hold several majors' packages.
        folders = (x for row in LIBRARIES.values() for x in row.pip_folders(cuda, state.SYSTEM))
        endings = tuple(folder.replace("/", os.sep) for folder in folders)
        yield FolderGroup("pip", tuple(folder for folder in pip if folder.endswith(endings)))
    yield FolderGroup("pip", pip)
    yield FolderGroup("the frozen application", tuple(frozen_folder()))
    yield FolderGroup("conda", folders_of("conda"))
    for folder in variable_folders():
        yield FolderGroup(system.SEARCH_VARIABLE, (folder,))
    for location in found:
        if location.provider in ("toolkit", "rocm"):
            yield FolderGroup("the toolkit", system.trusted(location.folders))
