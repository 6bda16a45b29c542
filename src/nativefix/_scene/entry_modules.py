"""The modules that the users of a distribution import."""

from __future__ import annotations

import os
import re

from nativefix._environment.discover import Environment
from nativefix._environment.distributions import NOT_THE_PRODUCT, Distribution
from nativefix._environment.site_files import names_in
from nativefix._platforms.files import Files
from nativefix._scene.traits import is_extension, links_torch
from nativefix._support.text import text_if_any

_ONLY_A_VERSION = re.compile(r"(?:#.*\n|\n|from \S+ import __version__\n|__version__ = .*\n)*")


def modules_of(name: str, environment: Environment) -> tuple[str, ...]:
    """In the order of import. A name without metadata is taken for that of a module."""
    distribution = environment.distributions.get(name)
    if distribution is None:
        return (name,)
    own = name.replace("-", "_")
    packages = _packages_with_binaries(distribution)
    tops = sorted(x for x in distribution.top_level - NOT_THE_PRODUCT if x.isidentifier())
    # cupy-cuda12x is imported as cupy, and cupy_backends is a part that cupy imports.
    named = [x for x in tops if f"{own}_".startswith(f"{x.lower()}_")][-1:]
    if named and not any(x.startswith(f"{named[0]}.") for x in packages):
        packages = named
    chosen = [_within_shell(distribution, x) for x in packages]
    chosen = chosen or [x for x in tops if not x.startswith("_")]
    return ("torch", *chosen) if _is_bare_torch_extension(distribution, chosen) else tuple(chosen)


def _packages_with_binaries(distribution: Distribution) -> list[str]:
    """The outermost regular package around each binary, which may lie in a namespace package."""
    found: dict[str, None] = {}
    for name, path in distribution.binaries.items():
        folders = name.split("/")[:-1]
        for depth, folder in enumerate(folders, 1):
            if not folder.isidentifier() or folder in NOT_THE_PRODUCT:
                break
            if name in distribution.recorded_binaries:  # Another may own the package above.
                is_package = distribution.has_package("/".join(folders[:depth]))
            else:
                is_package = os.path.isfile(path.parents[len(folders) - depth] / "__init__.py")
            if is_package:
                found[".".join(folders[:depth])] = None
                break
    return list(found)


def _within_shell(distribution: Distribution, package: str) -> str:
    """Its one subpackage, if it offers only that and a version, as cuda.core 0.3 does."""
    path = package.replace(".", "/")
    binaries = (x.removeprefix(f"{path}/") for x in distribution.binaries)
    inner = {name.partition("/")[0] for name in binaries}
    if len(inner) != 1 or not distribution.has_package(f"{path}/{(child := inner.pop())}"):
        return package
    init, folder = f"{path}/__init__.py", distribution.site / path
    if not _ONLY_A_VERSION.fullmatch(text_if_any(distribution.site / init)):
        return package
    others = (x for x in names_in(folder) if x.endswith(".py") or os.path.isdir(folder / x))
    is_alone = [x for x in others if not x.startswith("_")] == [child]
    return f"{package}.{child}" if is_alone and child.isidentifier() else package


def _is_bare_torch_extension(distribution: Distribution, modules: list[str]) -> bool:
    """With no Python code around it, it is for its users to import torch first."""
    files = Files()
    bare = (name for name in distribution.binaries if "/" not in name)
    places = (distribution.binaries[name] for name in bare if name.partition(".")[0] in modules)
    found = filter(None, map(files.readable, places))
    return any(is_extension(module) and links_torch(module.binary) for module in found)
