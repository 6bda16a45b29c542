"""The rules that say who is to provide a library, where the wheel itself does not."""

from __future__ import annotations

import os
from dataclasses import field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nativefix._commands.repair.options import RepairOptions
from nativefix._commands.repair.requirements import WheelRequirements
from nativefix._core.catalog import Identity, identify, kind_of
from nativefix._model.binary import Binary
from nativefix._model.frozen import frozen
from nativefix._platforms.layout import Job, Provider
from nativefix._scene.traits import cuda_major, links_torch
from nativefix._stacks.torch.builds import CUDA_ON_PYPI
from nativefix._stacks.torch.installation import Torch

# A second OpenMP runtime beside torch's would double its threads, or abort.
_TORCH_OPENMP = ("libgomp.so.1", "libiomp5md.dll")


@frozen
class ProviderRules:
    job: Job
    options: RepairOptions
    requires: WheelRequirements
    torch: Torch | None
    """The target torch, if one for the wheel's platform is at hand."""
    bundled: tuple[Binary, ...] = ()
    """The maintainer's libraries that are to be bundled, once they are known."""
    _system: dict[str, bool] = field(default_factory=dict, repr=False)

    @property
    def binaries(self) -> list[Binary]:
        return [*self.job.binaries.values(), *self.bundled]

    @cached_property
    def uses_torch(self) -> bool:
        """A wheel whose maintainer has put torch's libraries into it relies on no other."""
        own = (member for member in self.job.binaries if not self.job.is_bundled(member))
        if any(kind_of(PurePosixPath(member).name) == "torch" for member in own):
            return False
        return self.requires.requires_torch or any(map(links_torch, self.binaries))

    @cached_property
    def cuda_majors(self) -> frozenset[int]:
        """More than one if the wheel has a backend for each."""
        return frozenset(filter(None, map(cuda_major, self.binaries)))

    def exclusions(self, name: str, found: Path | None = None) -> list[str]:
        """The patterns that match a library's name, or the path at which it was found."""
        key, texts = self.job.platform.key, [name, PurePosixPath(name).name]
        texts += [str(found), os.path.realpath(found)] if found and self.options.exclude else []
        return [x for x in self.options.exclude if any(fnmatchcase(key(y), key(x)) for y in texts)]

    def provider(self, name: str, *, on_path: bool, found: Path | None = None) -> Provider:
        """`on_path` says that the maintainer's own search path leads to the library."""
        identity = identify(PurePosixPath(name).name)
        kind = identity.library.kind if identity and not identity.renamed else None
        if kind == "driver" or kind == "torch":
            return kind
        if name not in self._system:
            self._system[name] = self.job.packager.is_system(self.job, name)
        key = self.job.platform.key
        if self._system[name] and key(name) not in map(key, self.options.include):
            return "system"
        # Exclude lists that were kept for other tools name these too, so this comes first.
        if self.from_torch(name) and (kind != "cuda" or self.options.cuda == "auto"):
            return "torch"
        if self.exclusions(name, found):
            return "excluded"
        if identity and kind == "cuda" and self._should_require(identity, on_path):
            return "requirement"
        return "bundled"

    def from_torch(self, name: str) -> bool:
        """Whether every torch that the wheel can be used with brings the library."""
        identity = identify(PurePosixPath(name).name)
        if not self.uses_torch or (identity and identity.renamed):
            return False
        if identity is None:
            own = self.torch.libraries if self.torch else _TORCH_OPENMP
            return self.job.platform.key(name) in map(self.job.platform.key, own)
        if identity.library.kind == "cuda":
            return self._torch_has_cuda and self.job.platform.format in identity.library.with_torch
        return identity.library.kind != "driver"

    def cuda_for(self, identity: Identity) -> int | None:
        """A name may leave the major open, as libcurand.so.10 does; the rest of the wheel tells."""
        of_torch = self.torch.cuda[:1] if self.torch and self.torch.cuda else ()
        hints = (*sorted(self.cuda_majors, reverse=True), *of_torch, *reversed(identity.cuda))
        return next((each for each in hints if each in (identity.cuda or hints)), None)

    def requirement(self, identity: Identity) -> str | None:
        cuda = self.cuda_for(identity)
        return identity.requirement(cuda) if cuda else None

    def is_under_extra(self, identity: Identity) -> bool:
        """Whether an extra brings the library, by its own package or by cuda-toolkit's extra."""
        cuda, library = self.cuda_for(identity), identity.library
        package = canonicalize_name((library.pip_package(cuda) if cuda else None) or "")
        parts = {"all", library.key.lower(), library.package.removeprefix("cuda-")}
        lines = (line for line in self.job.wheel.requires if "extra ==" in str(line.marker))
        return any(
            (name := canonicalize_name(line.name)) == package
            or (name == "cuda-toolkit" and library.in_toolkit and not parts.isdisjoint(line.extras))
            for line in lines
        )

    @cached_property
    def _torch_has_cuda(self) -> bool:
        names = {name for binary in self.binaries for name in binary.needed}
        kinds = {(x.library.kind, x.library.vendor) for x in map(identify, names) if x}
        if ("torch", "cuda") in kinds or len(self.cuda_majors) > 1:
            return True
        return (
            self.torch.cuda is not None if self.torch else self.job.platform.system in CUDA_ON_PYPI
        )

    def _should_require(self, identity: Identity, on_path: bool) -> bool:
        requirement, mode = self.requirement(identity), self.options.cuda
        if requirement is None or mode == "bundle":
            return False
        if not self.job.packager.pip_can_bring(self.job, identity):
            return False
        # Without torch, "auto" bundles what auditwheel and delvewheel would have bundled.
        package = Requirement(requirement).name
        already = self.requires.declared(package) or self.is_under_extra(identity)
        return mode == "depend" or self.uses_torch or bool(already) or not on_path
