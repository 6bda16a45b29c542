"""A stack is a package that loads GPU libraries. A framework is one that extensions build on.

A description holds only what the binaries do not tell.
To add one, describe it in a module beside this one, and name it in the registry.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from pathlib import Path
from typing import Protocol
from weakref import WeakKeyDictionary

from nativefix._core.catalog import kind_of
from nativefix._core.catalog_rows import Kind
from nativefix._core.locations import Provider
from nativefix._environment.discover import Environment
from nativefix._model.binary import Binary, Format
from nativefix._model.frozen import frozen
from nativefix._platforms.process import Process, Step

SIDE_LIBRARIES = frozenset(
    {"nccl", "nvshmem", "cupti", "nvtx", "cufile", "cusparseLt", "nvjpeg", "rccl"}
)
"""The catalog's keys of those that serve several GPUs, profiling, storage, sparsity and JPEG."""


class InstalledStack(Protocol):
    """One installation, read without importing it."""

    @property
    def version(self) -> str: ...

    @property
    def site(self) -> Path: ...

    @property
    def binaries(self) -> Mapping[str, Path]:
        """Those that its import may load, by their path under `site`."""

    @property
    def format(self) -> Format: ...

    @property
    def machine(self) -> str | None: ...

    def import_steps(
        self, process: Process, environment: Environment, bind: bool
    ) -> Iterator[Step]:
        """What its import does. Each step is taken in `process` before the next is asked for."""


class PackageCode(Protocol):
    """A release of a package, whose own code tells how it behaves."""

    def mentions(self, pattern: bytes) -> bool: ...


def found_by_pathfinder(package: PackageCode, format: Format) -> tuple[Provider, ...]:
    """NVIDIA's cuda-pathfinder looks wherever its libraries get installed."""
    return ("pip", "conda", "toolkit") if package.mentions(rb"load_nvidia_dynamic_lib") else ()


@frozen(kw_only=True, eq=False)
class Stack:
    name: str
    """Of its top-level package."""
    distributions: str
    """A pattern for the canonical names of the distributions that it comes in."""
    finds: Callable[[PackageCode, Format], tuple[Provider, ...]] = found_by_pathfinder
    """The installations in which its own code looks for GPU libraries."""
    opens: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By a pattern for its binaries, the libraries that they open through its Python code."""
    does_without: frozenset[str] = SIDE_LIBRARIES
    """The libraries whose lack costs it a feature, and not the GPU."""
    for_gpu: bool = False
    """It is of no use without a GPU, even where its distribution's name does not say so."""
    named_for_cuda: str = ""
    """The name of its distribution for a CUDA major, if each has its own."""
    refuses_older: frozenset[str] = frozenset()
    """The libraries that must be no older than its metadata says, be it for an extra."""
    plugs_into: str = ""
    """The distribution whose release all of its plug-ins must share."""


@frozen(kw_only=True, eq=False)
class Framework(Stack):
    find: Callable[[Environment], InstalledStack | None]
    kind: Kind
    """That of its own libraries in the catalog."""
    owns_symbol: Callable[[str], bool]
    elf_symbols: str
    """A pattern for the same on Linux, to search tables with."""
    brings: tuple[Kind, ...] = ()
    """The kinds of libraries that extensions may count on after its import."""
    entry_files: tuple[str, ...] = ()
    """How the paths begin of the binaries that its Python code opens."""
    partners: tuple[str, ...] = ()
    """The distributions that are released together with it."""
    _linked_by: WeakKeyDictionary[Binary, bool] = field(
        default_factory=WeakKeyDictionary, init=False, repr=False
    )

    def is_linked_by(self, binary: Binary) -> bool:
        """By name, or else underlinked and counting on a process that has the stack loaded."""
        if binary not in self._linked_by:
            by_name = any(kind_of(name) == self.kind for name in binary.needed)
            self._linked_by[binary] = by_name or any(
                not symbol.weak and self.owns_symbol(symbol.name) for symbol in binary.imports
            )
        return self._linked_by[binary]
