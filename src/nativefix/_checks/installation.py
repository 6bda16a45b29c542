"""Faults of the installation itself, which show in its records rather than in any one load."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nativefix._core.locations import LAYOUTS
from nativefix._environment.discover import Environment
from nativefix._environment.distributions import Distribution
from nativefix._model.actions import Advice, Conda, Move, Reinstall
from nativefix._model.findings import Finding
from nativefix._platforms.faults import installed
from nativefix._scene.traits import abi_suffix
from nativefix._stacks.torch.installation import installed_torch
from nativefix._support.text import listing

# How the paths begin that lie in the folders of pip's GPU packages.
_GPU_FOLDERS = tuple({f"{x}/".partition("*")[0] for each in LAYOUTS.values() for x in each.pip})


def hidden_torch(environment: Environment) -> Iterator[Finding]:
    """Something else named torch, such as a script or a source tree, that Python finds first."""
    recorded = environment.distributions.get("torch")
    if recorded is None or not (recorded.site / "torch" / "version.py").is_file():
        return
    # Only some ways of starting Python put the current folder on the path.
    earlier = environment.path[: environment.path.index(recorded.site)]
    for folder in dict.fromkeys((*earlier, Path(os.path.abspath(os.curdir)))):
        package, module = folder / "torch", folder / "torch.py"
        place = package if os.path.isfile(package / "__init__.py") else module
        if folder != recorded.site and os.path.exists(place) and not _is_built(place):
            yield Finding(
                "library-shadowed",
                "error" if folder in earlier else "warning",
                str(place),
                f"`import torch` gets {place} in place of torch {recorded.version}",
                () if folder in earlier else ("if Python is started in this folder",),
                actions=(
                    Advice("Rename it, or keep its folder off the import path:"),
                    Move(place, place.with_stem("my_torch")),
                ),
            )


def _is_built(package: Path) -> bool:
    return os.path.isfile(package / "version.py")


def recorded_torch(environment: Environment) -> Iterator[Finding]:
    """Where the installer's records of torch and what Python would import differ."""
    copies = [each for each in environment.all_distributions if each.name == "torch"]
    torch = installed_torch(environment)
    if torch is None and copies:
        message = f"torch {copies[0].version} is recorded as installed, but its files are gone"
        fix = (Advice("Restore it:"), Reinstall(installed(copies[0])))
        yield Finding("library-missing", "error", "torch", message, actions=fix)
    elif torch and len({each.version for each in copies}) > 1:
        yield Finding(
            "duplicate-torch",
            "note",
            "torch",
            f"torch is installed more than once; Python imports {torch.folder}",
            tuple(f"{each.version} in {each.site}" for each in copies),
        )


def deleted(distributions: Sequence[Distribution]) -> Iterator[Finding]:
    """Uninstalling one of two packages that share files leaves the other without them.

    Images are also slimmed on purpose, so this is an error only where a load says so.
    """
    for distribution in distributions:
        if gone := distribution.lost_binaries:
            yield Finding(
                "library-missing",
                "warning",
                gone[0],
                f"{distribution.name} has lost {listing(gone, 2)} since it was installed",
                actions=(Advice("Restore it:"), Reinstall(installed(distribution))),
            )


def conda_openmp(environment: Environment) -> Iterator[Finding]:
    """torch imports NumPy, and conda's NumPy brings MKL with an OpenMP runtime of its own."""
    copies = environment.find_library("libiomp5md.dll")
    records = [file.name for file in environment.python.prefix.glob("conda-meta/*.json")]
    mkl_numpy = all(any(re.match(rf"{x}-\d", name) for name in records) for x in ("mkl", "numpy"))
    if mkl_numpy and {"torch", "conda"} <= {origin for _, origin in copies}:
        yield Finding(
            "duplicate-openmp",
            "warning",
            "libiomp5md.dll",
            "torch and conda's MKL each have Intel's OpenMP; using both aborts with OMP: Error #15",
            tuple(str(path) for path, _ in copies),
            actions=(
                Advice("Use a NumPy without MKL:"),
                Conda("install", ("libblas=*=*openblas",)),
            ),
        )


def is_gpu_package(distribution: Distribution) -> bool:
    """Whether it holds a vendor's libraries alone. DALI and others have modules in `nvidia` too."""
    names = distribution.recorded_binaries
    return bool(names) and all(x.startswith(_GPU_FOLDERS) and not abi_suffix(x) for x in names)
