"""The builds of torch that a wheel suits. Each of them gets an index."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from nativefix._model.frozen import frozen
from nativefix._releases.verdict import numbers
from nativefix._stacks.torch.builds import BUILDS

_BACKENDS = {"cpu": "CPU only", "xpu": "Intel GPUs", "rocm": "ROCm", "cuda": "CUDA"}


class TorchBuild(NamedTuple):
    release: str
    backend: str
    toolkit: tuple[int, ...] = ()

    @property
    def label(self) -> str:
        """Like "cu130torch2.14" or "rocm6.4torch2.9", as `repair` labels wheels."""
        prefix, dot = ("cu", "") if self.backend == "cuda" else (self.backend, ".")
        return f"{prefix}{dot.join(map(str, self.toolkit))}torch{self.release}"

    @property
    def hardware(self) -> str:
        """Like "CUDA 13.0"."""
        return f"{_BACKENDS[self.backend]} {'.'.join(map(str, self.toolkit))}".strip()

    def order(self) -> tuple[tuple[int, ...], int, tuple[int, ...]]:
        return numbers(self.release), list(_BACKENDS).index(self.backend), self.toolkit


@frozen
class Suits:
    """What one build in a wheel demands of torch. None and () leave a matter open."""

    oldest: str | None = None
    newest: str | None = None
    """Minor releases, like "2.9"."""
    backend: str | None = None
    toolkit: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        """Folders are named after these, and they may come from a stored file."""
        releases = filter(None, (self.oldest, self.newest))
        if not (
            all(re.fullmatch(r"[0-9]+\.[0-9]+", release) for release in releases)
            and self.backend in (None, *_BACKENDS)
            and all(isinstance(number, int) for number in self.toolkit)
        ):
            raise ValueError(f"{self} names no build of torch")

    def admits_release(self, release: str) -> bool:
        oldest, newest = self.oldest or release, self.newest or release
        return numbers(oldest) <= numbers(release) <= numbers(newest)

    def admits(self, build: TorchBuild) -> bool:
        return (
            self.admits_release(build.release)
            and self.backend in (None, build.backend)
            and build.toolkit[: len(self.toolkit)] == self.toolkit
        )


def builds_for(suits: Suits) -> Iterator[TorchBuild]:
    """The published builds that it admits, or else the one that it names."""
    if suits == Suits():
        return
    named = [release for release in (suits.oldest, suits.newest) if release]
    releases = list(filter(suits.admits_release, dict.fromkeys([*BUILDS, *named])))
    published = [x for release in releases for x in _published(release) if suits.admits(x)]
    yield from published
    if not published:
        for release in named or releases:
            yield TorchBuild(release, suits.backend or "cpu", suits.toolkit)


def _published(release: str) -> Iterator[TorchBuild]:
    """Of a release that is newer than this nativefix, the builds are taken to be the last known."""
    yield TorchBuild(release, "cpu")
    for cuda in BUILDS.get(release, [*BUILDS.values()][-1]).cuda:
        yield TorchBuild(release, "cuda", numbers(cuda))
