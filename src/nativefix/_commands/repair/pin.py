"""Which torch a wheel is built for: its requirement, its version label and its import guard."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field
from functools import cached_property
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.version import Version

from nativefix._commands.repair.providers import ProviderRules
from nativefix._core.catalog import identify
from nativefix._errors import InputError
from nativefix._fixes.render import stored_command
from nativefix._fixes.torch_builds import choose_build
from nativefix._model.actions import AddOptions, Advice, RequireTorch
from nativefix._model.findings import Finding
from nativefix._model.frozen import frozen
from nativefix._scene.traits import vendor
from nativefix._stacks.torch import index as torch_index
from nativefix._stacks.torch.builds import BUILDS, CUDA_ON_PYPI
from nativefix._stacks.torch.release import Fit, fit
from nativefix._support.text import dotted, listing

if TYPE_CHECKING:
    from nativefix._runtime.wheel_manifest import Install, TorchNeeds


@frozen
class Pin:
    """The target torch decides. With none at hand, the binaries' symbols and the metadata do."""

    rules: ProviderRules
    essential: frozenset[str] = field(repr=False)
    """The libraries from torch that the wheel cannot load without."""

    @cached_property
    def fit(self) -> Fit:
        wheel = self.rules.job.wheel
        return fit(self.rules.binaries, self.rules.requires.certain, wheel.name, wheel.version)

    @cached_property
    def bounds(self) -> tuple[str | None, str | None]:
        """The oldest and the newest version, like "2.9", or "2.9.1" for an exact pin."""
        torch, likely = self.rules.torch, self.fit.likely
        if self.rules.options.pin == "exact" and self.rules.uses_torch:
            return (self._exact_version(),) * 2
        if not self.fit.symbols:
            return None, None
        if self.fit.stable_abi and (torch or likely):
            return min([*likely[:1], *([torch.release] if torch else [])], key=Version), None
        if torch:
            return torch.release, torch.release
        if self.fit.newer_than_index:
            return _next_minor(torch_index.releases()[-1].minor), None
        return (likely[0], likely[-1]) if likely else (None, None)

    @cached_property
    def requirement(self) -> Requirement:
        oldest, newest = self.bounds
        if oldest is None or newest is None:
            return Requirement(f"torch>={oldest}" if oldest else "torch")
        if oldest != newest:
            return Requirement(f"torch>={oldest},<{_next_minor(newest)}")
        exact = self.rules.options.pin == "exact"
        return Requirement(f"torch=={oldest}" if exact else f"torch=={oldest}.*")

    @cached_property
    def cuda(self) -> tuple[int, int] | None:
        """The CUDA version of a torch build that suits the wheel's GPU code."""
        torch, majors = self.rules.torch, self.rules.cuda_majors
        release = torch_index.release(self.bounds[0]) if self.bounds[0] else None
        toolkits = (binary.gpu.toolkit for binary in self.rules.binaries)
        known = [torch and torch.cuda, release and release.cuda, *toolkits]
        if len(majors) != 1:
            return torch.cuda if torch and not majors else None
        return next((each for each in known if each and each[0] in majors), (min(majors), 0))

    @property
    def label(self) -> str:
        """Like cu130torch2.14. Installers choose by it, so it is never a guess."""
        if not self.rules.uses_torch:
            return self._backend_of_binaries()
        torch, likely = self.rules.torch, self.fit.likely
        if torch is None:
            if len(likely) != 1 or self.fit.stable_abi:
                raise self._doubtful(self.fit.doubt or "its binaries fit several torch releases")
            return f"{self._backend_of_release(likely[0])}torch{likely[0]}"
        is_indexed = torch_index.release(torch.release) is not None
        if likely and is_indexed and torch.release not in likely:
            raise self._doubtful(f"it points to torch {listing(likely)}, not {torch.release}")
        if torch.hip:
            return "rocm{}.{}torch{}".format(*torch.hip, torch.release)
        backend = "cu{}{}".format(*torch.cuda) if torch.cuda else "cpu"
        return f"{backend}torch{torch.release}"

    @cached_property
    def _toolkits(self) -> set[tuple[int, int]]:
        return {binary.gpu.toolkit for binary in self.rules.binaries if binary.gpu.toolkit}

    def _backend_of_binaries(self) -> str:
        majors = self.rules.cuda_majors
        if len(majors) > 1:
            raise self._doubtful("it has code for several CUDA majors")
        if majors:  # A library that is linked statically may come from an older toolkit.
            return "cu{}{}".format(*max(self._toolkits, default=(*majors, "")))
        return "rocm" if "rocm" in map(vendor, self.rules.binaries) else "cpu"

    def _backend_of_release(self, release: str) -> str:
        """The one published build of a torch release that the binaries can be made for."""
        if not any(map(vendor, self.rules.binaries)):
            return "cpu"
        known, system = BUILDS.get(release), self.rules.job.platform.system
        published = (*known.cuda, *known.extra_for(system)) if known else ()
        builds = [x for x in published if {Version(x).major} == self.rules.cuda_majors]
        toolkit = dotted(max(self._toolkits, default=(0, 0)))
        if toolkit not in builds and (self._toolkits or len(builds) != 1):
            raise self._doubtful(f"its binaries do not tell which GPU build of torch {release}")
        return "cu" + (toolkit if toolkit in builds else builds[0]).replace(".", "")

    def _doubtful(self, why: str) -> InputError:
        return InputError(
            f"{self.rules.job.wheel.path}: --local-version has no certain label, as {why}; "
            "pass --python with the torch that it was built with"
        )

    def guard(self) -> TorchNeeds:
        oldest, newest = self.bounds
        cuda = self.cuda if self._needs("cuda") else None
        rocm = self._needs("rocm")
        backend = f" with CUDA {cuda[0]}" if cuda else " with ROCm" if rocm else ""
        install = self._install(cuda[0] if cuda else None, rocm)
        return {
            "minimum": list(Version(oldest).release) if oldest else None,
            "maximum": list(Version(newest).release) if newest else None,
            "cuda": cuda[0] if cuda else None,
            "rocm": rocm,
            "cxx11_abi": self.fit.cxx11_abi,
            "optional": self.rules.requires.torch_is_optional,
            "built_for": self._described + backend,
            "fix": stored_command(install, self.rules.job.platform.system),
            "install": install,
        }

    def findings(self) -> Iterator[Finding]:
        wheel, doubt = self.rules.job.wheel, self.fit.doubt
        correct = Advice("Correct the requirement, or build and repair with the torch it names.")
        for line in self.rules.requires.conflicts(self.requirement):
            yield Finding(
                "torch-version-mismatch",
                "error",
                wheel.path.name,
                f"{wheel.name} requires {line}, but is being repaired for {self._described}",
                ("no torch could meet both",),
                actions=(correct,),
            )
        if self.rules.torch or not (self.fit.symbols or self.essential):
            return
        if self.fit.other_abi and not self.fit.releases:
            advice = (Advice("Build it again with -D_GLIBCXX_USE_CXX11_ABI=1."),)
            message = f"no torch can load {wheel.name}: {doubt}"
            yield Finding("cxx11-abi-mismatch", "error", wheel.path.name, message, actions=advice)
            return
        evidence = [f"the symbols that it imports point to {self._described}"] * any(self.bounds)
        add = Advice("To check it against a real torch, add:")
        yield Finding(
            "unchecked",
            "warning" if doubt else "note",
            wheel.path.name,
            "no torch is at hand, so its CUDA version and the GPU libraries' symbols are unchecked",
            (*evidence, *filter(None, [doubt])),
            actions=(add, AddOptions(("--python", "PATH"))),
        )

    @property
    def _described(self) -> str:
        oldest, newest = self.bounds
        if oldest is None or oldest == newest:
            return f"torch {oldest or ''}".strip()
        return f"torch {oldest} to {newest}" if newest else f"torch {oldest} or later"

    def _needs(self, vendor: str) -> bool:
        libraries = (identity.library for identity in map(identify, self.essential) if identity)
        return any(each.vendor == vendor for each in libraries)

    def _exact_version(self) -> str:
        wheel = self.rules.job.wheel
        if self.rules.torch:
            return self.rules.torch.public_version
        for clause in (x for line in self.rules.requires.declared("torch") for x in line.specifier):
            if clause.operator == "==" and not clause.version.endswith("*"):
                return Version(clause.version).public
        raise InputError(
            f"{wheel.path}: binaries do not show torch's patch release, "
            "so --pin exact needs --python with that torch installed"
        )

    def _install(self, cuda: int | None, rocm: bool) -> Install:
        if not (cuda or rocm):
            return {"words": [str(self.requirement)], "backend": None}
        wanted = RequireTorch(self.bounds[1] or "", cuda)
        on_pypi = self.rules.job.platform.system in CUDA_ON_PYPI
        build = choose_build(wanted, None, cuda_on_pypi=on_pypi) if cuda else None
        # A build for other GPUs would count as meeting the requirement already.
        words = ["--force-reinstall", str(self.requirement)]
        return {"words": words, "backend": build.backend if build else "auto"}


def _next_minor(release: str) -> str:
    version = Version(release)
    return f"{version.major}.{version.minor + 1}"
