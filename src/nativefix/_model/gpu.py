"""GPU code in a binary, and the machine that has to run it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from nativefix._core.catalog_rows import Vendor
from nativefix._model.frozen import frozen

_NVIDIA = re.compile(r"(?:sm_?|(compute_))?([1-9][0-9]?)\.?([0-9])([af]?)")
_AMD = re.compile(r"(?:gfx([1-9][0-9a-f]*)|(?=gfx|amdgcn))([0-9a-z-]*)((?::[a-z]+[+-])*)")


@dataclass(frozen=True, order=True)
class Architecture:
    """A GPU, or what a piece of code was compiled for. Older ones sort first."""

    vendor: Vendor
    number: int
    """90 for sm_90a, 0x90a for gfx90a, and 0 for an AMD target that has no number."""
    variant: str = ""
    """What follows the number: "a" for one GPU alone, "f" for its family, or like "-generic"."""
    ptx: bool = False
    """NVIDIA's intermediate code, which the driver compiles, rather than machine code."""
    features: tuple[tuple[str, bool], ...] = ()
    """AMD's settings, like ("xnack", False)."""

    @classmethod
    def parse(cls, text: str) -> Architecture | None:
        """Read a name like sm_90a, compute_80, 8.9, gfx90a:xnack- or gfx11-generic."""
        if match := _NVIDIA.fullmatch(text):
            return cls("cuda", int(match[2] + match[3]), match[4], ptx=bool(match[1]))
        if match := _AMD.fullmatch(text):
            features = tuple((each[:-1], each[-1] == "+") for each in match[3].split(":")[1:])
            return cls("rocm", int(match[1] or "0", 16), match[2], features=features)
        return None

    @property
    def name(self) -> str:
        """Without the features."""
        if self.vendor == "cuda":
            return f"{'compute' if self.ptx else 'sm'}_{self.number}{self.variant}"
        return f"gfx{self.number:x}{self.variant}" if self.number else self.variant

    def __str__(self) -> str:
        return self.name + "".join(f":{name}{'+' if on else '-'}" for name, on in self.features)


def spelled(architectures: Iterable[Architecture]) -> tuple[str, ...]:
    """As results and messages show them."""
    return tuple(map(str, architectures))


@frozen
class Container:
    """The code of one translation unit: a CUDA fatbin container or an AMD offload bundle."""

    sass: tuple[Architecture, ...] = ()
    ptx: tuple[Architecture, ...] = ()
    amdgpu: tuple[Architecture, ...] = ()
    toolkit: tuple[int, int] | None = None
    """The CUDA toolkit that compiled it."""
    zstd: frozenset[Architecture] = field(default=frozenset(), compare=False)
    """The CUDA code that is stored with zstd, which not every driver can decompress."""

    @property
    def vendor(self) -> Vendor:
        return (self.sass or self.ptx or self.amdgpu)[0].vendor


@frozen
class GpuCode:
    containers: tuple[Container, ...] = ()

    @property
    def sass(self) -> tuple[Architecture, ...]:
        return _union(container.sass for container in self.containers)

    @property
    def ptx(self) -> tuple[Architecture, ...]:
        return _union(container.ptx for container in self.containers)

    @property
    def amdgpu(self) -> tuple[Architecture, ...]:
        return _union(container.amdgpu for container in self.containers)

    @property
    def targets(self) -> tuple[Architecture, ...]:
        return self.sass + self.ptx + self.amdgpu

    @property
    def toolkit(self) -> tuple[int, int] | None:
        """The newest CUDA toolkit that compiled any of the code."""
        return max((each.toolkit for each in self.containers if each.toolkit), default=None)


NO_ANSWER = -1


@frozen
class Machine:
    """The GPUs to judge against. With none, code is not judged."""

    gpus: tuple[Architecture, ...] = ()
    driver: tuple[int, int] | None = None
    """The newest CUDA version that the driver supports."""
    driver_status: int = 0
    """What this machine's own driver said when it was started: one of CUDA's, or `NO_ANSWER`."""


def _union(groups: Iterable[tuple[Architecture, ...]]) -> tuple[Architecture, ...]:
    return tuple(sorted({each for group in set(groups) for each in group}))
