"""What a binary's names say about it."""

from __future__ import annotations

import re
from collections.abc import Iterable

from nativefix._core.catalog import Identity, identify
from nativefix._core.catalog_rows import GPU_SYMBOL_PATTERN
from nativefix._environment.interpreter import Interpreter
from nativefix._model.binary import Binary
from nativefix._model.load import Module
from nativefix._stacks.registry import TORCH

_TAGGED = re.compile(r"\.(?:abi3t?|(?:cpython-|cp|pypy|graalpy)[\w-]+)\.(?:so|pyd)$")
_NAMED_FOR_GPU = re.compile(r"(?:^|-)(?:gpu|cuda\d*x?|cu\d+x?|rocm)(?:$|-)")
_GPU_SYMBOL = re.compile(GPU_SYMBOL_PATTERN)

links_torch = TORCH.is_linked_by


def abi_suffix(name: str) -> str | None:
    """The part of a module's file name that ties it to a Python, like ".abi3.so"."""
    match = _TAGGED.search(name)
    return match[0] if match else None


def is_extension(module: Module) -> bool:
    """Whether Python imports it. torch's operator libraries often only look like that."""
    stem = module.path.name.partition(".")[0]
    hooks = (f"PyInit_{stem}", f"PyModExport_{stem}")
    return not module.binary.exports_for(hooks).keys().isdisjoint(hooks)


def calls_gpu_library(binary: Binary) -> bool:
    """Whether it imports their functions, be it linked to them or not."""
    return any(not each.weak and _GPU_SYMBOL.match(each.name) for each in binary.imports)


def gpu_libraries(names: Iterable[str]) -> list[Identity]:
    identities = filter(None, map(identify, names))
    return [identity for identity in identities if identity.library.kind in ("cuda", "rocm")]


def vendor(binary: Binary) -> str | None:
    """ "cuda" or "rocm", if it was built for GPUs."""
    for identity in filter(None, map(identify, binary.needed)):
        if identity.library.vendor:
            return identity.library.vendor
    return "rocm" if binary.gpu.amdgpu else "cuda" if binary.gpu.containers else None


def is_named_for_gpu(distribution: str) -> bool:
    return _NAMED_FOR_GPU.search(distribution) is not None


def cuda_in_name(distribution: str) -> int | None:
    """The CUDA major in a name like cupy-cuda12x, jax-cuda13-plugin or mxnet-cu117."""
    match = re.search(r"-cu(?:da)?(1\d)[\dx]?(?:$|-)", distribution)
    return int(match[1]) if match else None


def cuda_major(binary: Binary) -> int | None:
    """From the libraries that it links, or, linked statically, from its GPU code."""
    options = [set(each.cuda) for each in gpu_libraries(binary.needed) if each.cuda]
    common = set.intersection(*options) if options else set()
    if len(common) == 1:
        return common.pop()
    return binary.gpu.toolkit[0] if binary.gpu.toolkit else None


def is_foreign(name: str, python: Interpreter) -> bool:
    """A free-threaded Python does try modules of the stable ABI, whose objects differ from its."""
    suffix = abi_suffix(name)
    unstable = python.free_threaded and suffix == ".abi3.so"
    return unstable or (suffix is not None and suffix not in python.extension_suffixes)


def is_for_another_python(tags: Iterable[str], python: Interpreter) -> bool:
    """By the tags of the wheel that a package came from. No installer would have put it here."""
    own = f"cp3{python.version[1]}" + "t" * python.free_threaded
    abis = [abi for tag in tags for abi in tag.split("-")[1].split(".")]
    bound = [x for x in abis if re.fullmatch(r"cp3\d+t?", x) or (x == "abi3" and own[-1] == "t")]
    return bool(abis) and bound == abis and own not in abis
