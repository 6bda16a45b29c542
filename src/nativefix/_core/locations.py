"""Where GPU libraries get installed, whether or not a loader looks there.

To add a place, add a pattern to a row of `LAYOUTS`. Patterns use "/" and, once in a name, "*".
"""

from __future__ import annotations

import os
from typing import Iterable, Iterator, Literal, Mapping, Sequence

from .record import NamedTuple

Provider = Literal["torch", "pip", "conda", "toolkit", "rocm"]

CUDA_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT")
ROCM_VARIABLES = ("ROCM_HOME", "ROCM_PATH", "HIP_PATH")
# NVIDIA's installer for Windows sets one for each toolkit, like CUDA_PATH_V12_8.
_VERSIONED_CUDA_VARIABLE = "CUDA_PATH_V"

PROGRAM_FOLDERS = ("bin", "Library/bin", "nvidia/cu*/bin")
"""Where nvcc lies in a toolkit, a conda prefix or a site folder."""


class InstallLayout(NamedTuple):
    """The places of one system. The first four are library folders, relative to a root."""

    pip: tuple[str, ...]
    conda: tuple[str, ...]
    toolkit: tuple[str, ...]
    rocm: tuple[str, ...]
    usual_toolkits: tuple[str, ...]
    """Absolute patterns. One may start with a variable, like $PROGRAMFILES."""
    usual_rocm: tuple[str, ...]
    nvcc: str


LAYOUTS = {
    "linux": InstallLayout(
        pip=("nvidia/*/lib", "cusparselt/lib", "cutensor/lib", "tensorrt_libs", "_rocm_sdk_*/lib"),
        conda=("lib",),
        toolkit=("lib64", "lib", "extras/CUPTI/lib64"),
        rocm=("lib",),
        usual_toolkits=("/usr/local/cuda", "/usr/local/cuda*", "/opt/cuda"),
        usual_rocm=("/opt/rocm", "/opt/rocm*"),
        nvcc="nvcc",
    ),
    "windows": InstallLayout(
        pip=(
            "nvidia/*/bin",
            "nvidia/*/bin/x86_64",
            "nvidia/*/bin/x64",
            "cusparselt/bin",
            "cutensor/bin",
            "tensorrt_libs",
            "_rocm_sdk_*/bin",
        ),
        conda=("Library/bin/x64", "Library/bin", "bin"),
        toolkit=("bin/x64", "bin", "extras/CUPTI/lib64"),
        rocm=("bin",),
        usual_toolkits=("$PROGRAMFILES/NVIDIA GPU Computing Toolkit/CUDA/v*",),
        usual_rocm=("$PROGRAMFILES/AMD/ROCm/*",),
        nvcc="nvcc.exe",
    ),
}


class Location(NamedTuple):
    """One installation. Its folders exist, and hold libraries that were made for each other."""

    provider: Provider
    root: str
    folders: tuple[str, ...]


def find_locations(
    layouts: Sequence[InstallLayout],
    *,
    sites: Iterable[str],
    prefixes: Iterable[str],
    variables: Mapping[str, str],
) -> Iterator[Location]:
    """Nearest to torch first: pip's packages, conda's, then CUDA toolkits and ROCm.

    `sites` are entries of `sys.path`, and `prefixes` those of the interpreter. The hook passes the
    layout of its own system. The tool passes all, since it reads any system's files anywhere.
    """
    conda = [root for root in prefixes if os.path.isdir(os.path.join(root, "conda-meta"))]
    roots: dict[Provider, Iterable[str]] = {
        "pip": sites,
        "conda": conda,
        "toolkit": [root for layout in layouts for root in cuda_toolkits(layout, variables)],
        "rocm": [root for layout in layouts for root in rocm_installations(layout, variables)],
    }
    for provider, candidates in roots.items():
        patterns = [pattern for layout in layouts for pattern in getattr(layout, provider)]
        for root in dict.fromkeys(candidates):
            if folders := folders_below(root, patterns):
                yield Location(provider, root, folders)


def cuda_toolkits(layout: InstallLayout, variables: Mapping[str, str]) -> list[str]:
    """Those that the variables name, then the one whose nvcc is on PATH, then the usual places."""
    versioned = sorted(name for name in variables if name.startswith(_VERSIONED_CUDA_VARIABLE))
    roots = [variables[name] for name in (*CUDA_VARIABLES, *versioned) if variables.get(name)]
    folders = filter(os.path.isabs, variables.get("PATH", "").split(os.pathsep))
    programs = (os.path.join(folder, layout.nvcc) for folder in folders)
    if nvcc := next(filter(os.path.isfile, programs), None):
        root = os.path.dirname(os.path.dirname(os.path.realpath(nvcc)))
        if os.path.isdir(os.path.join(root, "nvvm")):  # Otherwise that nvcc is only a wrapper.
            roots.append(root)
    return roots + _usual(layout.usual_toolkits, variables)


def rocm_installations(layout: InstallLayout, variables: Mapping[str, str]) -> list[str]:
    named = [variables[name] for name in ROCM_VARIABLES if variables.get(name)]
    return named + _usual(layout.usual_rocm, variables)


def folders_below(root: str, patterns: Iterable[str]) -> tuple[str, ...]:
    """This does without `glob`, which would double what the search costs the hook."""
    found = []
    for pattern in patterns if os.path.isdir(root or os.curdir) else ():
        paths = [root]
        for part in pattern.split("/"):
            paths = [
                os.path.join(path, name)
                for path in paths
                for name in (_names(path, part) if "*" in part else [part])
            ]
        found += paths
    return tuple(filter(os.path.isdir, dict.fromkeys(found)))


def _names(folder: str, pattern: str) -> list[str]:
    start, _, end = pattern.partition("*")
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return sorted(name for name in names if name.startswith(start) and name.endswith(end))


def _usual(patterns: Iterable[str], variables: Mapping[str, str]) -> list[str]:
    """Of several versions that one pattern matches, the last by name comes first."""
    roots: list[str] = []
    for pattern in patterns:
        start, _, rest = pattern.partition("/")
        if root := variables.get(start[1:]) if start else "/":
            roots += reversed(folders_below(root, [rest]))
    return list(dict.fromkeys(roots))
