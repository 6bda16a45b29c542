"""A glance at the packages that have nothing to do with GPUs.

Predicting all their loads would take seconds. Their names and headers tell which deserve that.
"""

from __future__ import annotations

import re
from contextlib import suppress

from nativefix._environment.discover import Environment
from nativefix._environment.distributions import Distribution
from nativefix._errors import BadFileError
from nativefix._model.load import Module
from nativefix._platforms.files import Files
from nativefix._platforms.registry import platform_of
from nativefix._scene.traits import abi_suffix, is_for_another_python, is_foreign
from nativefix._stacks import numpy

_MOST_MODULES = 6
_GPU_WORDS = ("gpu", "cuda", "hip", "rocm", "torch")
_GPU_PREFIX = re.compile(r"\b_?(?:cu|nv)")


def sample(distribution: Distribution) -> list[str]:
    """Its libraries, the modules whose names speak of GPUs, and the largest of the others.

    SciPy alone has a hundred modules, which were all built alike.
    """
    sizes = distribution.recorded_binaries
    telling = [name for name in distribution.binaries if _is_telling(name)]
    rest = sorted(distribution.binaries.keys() - set(telling), key=lambda x: (sizes.get(x) or 0, x))
    return [*rest[-_MOST_MODULES:], *telling]


def speaks_of_gpus(distribution: Distribution) -> bool:
    """Whether the name of one of its binaries does."""
    return _has_gpu_word(" ".join(distribution.binaries).lower())


def _is_telling(name: str) -> bool:
    """One pattern for all of this would take five times as long."""
    name = name.lower()
    is_library = name.rpartition("/")[2].startswith("lib") or name.endswith(".dll")
    return is_library or _has_gpu_word(name) or _GPU_PREFIX.search(name) is not None


def _has_gpu_word(text: str) -> bool:
    return any(map(text.__contains__, _GPU_WORDS))


def modules_of(distribution: Distribution, files: Files) -> list[Module]:
    """Those of the sample."""
    found = filter(None, (files.readable(distribution.binaries[x]) for x in sample(distribution)))
    return [module for module in found if module.binary.loadable]


def looks_foreign(distribution: Distribution, environment: Environment, files: Files) -> bool:
    """Whether it seems to be for another Python or system."""
    # Debuggers and the like carry binaries for many systems in a wheel for any.
    if all(tag.endswith("-any") for tag in distribution.tags or [""]):
        return False
    names = [x for x in distribution.binaries if abi_suffix(x) or x.endswith(".pyd")]
    return (
        (bool(names) and all(is_foreign(name, environment.python) for name in names))
        or is_for_another_python(distribution.tags, environment.python)
        or _is_for_another_machine(distribution, environment, files, has_modules=bool(names))
    )


def is_for_numpy_1(distribution: Distribution, environment: Environment, files: Files) -> bool:
    """And stands beside NumPy 2."""
    if distribution.name == "numpy" or not numpy.installed_numpy_2(environment):
        return False
    modules, requires_it = modules_of(distribution, files), distribution.may_require("numpy")
    return numpy.built_for_numpy_1(modules, cython=requires_it) is not None


def _is_for_another_machine(
    distribution: Distribution, environment: Environment, files: Files, *, has_modules: bool
) -> bool:
    """Modules that cannot be read at all count too: those of macOS are among them."""
    python = None
    with suppress(BadFileError):
        python = files.module(environment.python.executable)
    if python is None:  # A script, such as a version manager's shim.
        return False
    here = platform_of(python.binary)
    binaries = [module.binary for module in modules_of(distribution, files)]
    native = (x.format == here.format and here.accepts(python.binary, x) for x in binaries)
    return not any(native) and (has_modules or bool(binaries and distribution.tags))
