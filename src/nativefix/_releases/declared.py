"""Judging a wheel by what it says of itself: its version's label and its requirements."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from nativefix._checks.gpu_code import check_driver
from nativefix._core.catalog_rows import CUDA_MAJORS, LIBRARIES, cuda_row
from nativefix._environment.discover import Environment
from nativefix._environment.requirements import applying, marker_values
from nativefix._model.findings import Finding
from nativefix._model.gpu import Machine
from nativefix._releases.candidate import File
from nativefix._releases.verdict import Lean, Objection, lean_of, numbers
from nativefix._stacks.torch.installation import installed_cuda, installed_torch
from nativefix._stacks.torch.labels import parse_label

_BACKENDS = {"cuda": "CUDA", "rocm": "ROCm", "xpu": "Intel's GPUs", "cpu": "the CPU alone"}
_CUDA_OF_PACKAGE = {
    package: major
    for major in CUDA_MAJORS
    for library in LIBRARIES.values()
    if not library.optional and (package := library.pip_package(major))
}


class Demands:
    """What an environment and a machine demand of the releases of one project."""

    def __init__(self, name: str, environment: Environment, machine: Machine) -> None:
        self._name, self._environment, self._machine = name, environment, machine
        self.torch = None if name == "torch" else installed_torch(environment)

    @cached_property
    def pinned_by_torch(self) -> Mapping[str, SpecifierSet]:
        """To change one of these is to have the installer replace torch."""
        recorded = self._environment.distributions.get("torch") if self.torch else None
        values = marker_values(self._environment.python)
        return {
            canonicalize_name(each.name): each.specifier
            for each in applying(recorded.requires if recorded else (), values)
            if any(part.operator in ("==", "~=") for part in each.specifier)
        }

    def label_preference(self, file: File) -> tuple[int, ...]:
        """Among the builds of one version: for this very toolkit, then the nearest older one."""
        label, own = parse_label(file.version.local or ""), self._toolkit or self._machine.driver
        toolkit = (*label.toolkit, 0, 0)[:2]
        is_newer = own is not None and toolkit > own
        return (
            label.torch is not None,
            bool(label.toolkit),
            not is_newer,
            *(-number if is_newer else number for number in toolkit),
        )

    def of_label(self, file: File) -> Objection | None:
        label, torch = parse_label(file.version.local or ""), self.torch
        if torch and label.torch and label.torch != torch.release and not file.is_listed_for_torch:
            reason = f"it is labelled for torch {label.torch}"
            lean = lean_of(numbers(label.torch), numbers(torch.release))
            return Objection("torch-version-mismatch", reason, lean)
        if torch and {label.cxx11_abi, torch.cxx11_abi} == {True, False}:
            return Objection("cxx11-abi-mismatch", "it is labelled for the other C++ string ABI")
        return self._of_backend(file, label.backend, label.toolkit) if label.backend else None

    def _of_backend(self, file: File, backend: str, toolkit: tuple[int, ...]) -> Objection | None:
        reason = f"it is labelled for {_BACKENDS[backend]}"
        if backend == "cpu":
            if self._backends <= {"cpu"}:
                return None
            message = f"{file.name} {file.version} cannot use the GPU"
            doubt = Finding("gpu-arch-missing", "warning", file.filename, message)
            return Objection(doubt.code, reason, doubt=doubt)
        if self._backends and backend not in self._backends:
            code = "cpu-only-torch" if self._backends == {"cpu"} else "cuda-version-mismatch"
            return Objection(code, reason)
        if backend == "cuda":
            return self._of_cuda(toolkit[0], "it is labelled for", brings_it=not self.torch)
        if toolkit and self._toolkit and toolkit[0] != self._toolkit[0]:
            return Objection("cuda-version-mismatch", f"{reason} {toolkit[0]}")
        return None

    def of_requirements(
        self, file: File, applied: Sequence[Requirement], stated: Sequence[Requirement]
    ) -> Objection | None:
        """`applied` would be installed with it. `stated` includes those of its extras."""
        if objection := self.of_held(applied):
            return objection
        is_pure = file.filename.endswith("-any.whl")
        own = _cuda_majors(applied)
        majors = own or (set() if is_pure else _cuda_majors(stated))
        if len(majors) != 1:
            return None
        uses_torch = any(canonicalize_name(each.name) == "torch" for each in applied)
        brings_it = bool(own) and not (uses_torch and self.torch)
        return self._of_cuda(min(majors), "it asks for the libraries of", brings_it=brings_it)

    def of_held(self, requirements: Iterable[Requirement]) -> Objection | None:
        """If one of them would replace a package that must stay."""
        for requirement in requirements:
            name = canonicalize_name(requirement.name)
            held = self._held.get(name)
            if held and not _allows(requirement.specifier, held):
                code = "torch-version-mismatch" if name == "torch" else "requirement"
                reason = f"it requires {name}{requirement.specifier}, and {held} is installed"
                return Objection(code, reason, _lean(requirement, held))
        return None

    @cached_property
    def cuda(self) -> int | None:
        return None if self._name == "torch" else installed_cuda(self._environment)

    def _of_cuda(self, major: int, words: str, *, brings_it: bool) -> Objection | None:
        reason = f"{words} CUDA {major}"
        for finding in check_driver("it", major, self._machine):
            return Objection(finding.code, f"{reason}, which the driver is too old for", "newer")
        for gpu in self._machine.gpus:
            if gpu.vendor == "cuda" and gpu.number < cuda_row(major).oldest_gpu:
                return Objection("gpu-arch-missing", f"{reason}, which has dropped {gpu}", "newer")
        if brings_it or self.cuda is None or self.cuda == major:
            return None
        lean = lean_of((major,), (self.cuda,))
        return Objection("cuda-version-mismatch", f"{reason}, and {self.cuda} is installed", lean)

    @cached_property
    def _held(self) -> Mapping[str, Version]:
        """The packages that stay as they are."""
        installed = self._environment.distributions
        names = ("numpy", *self.pinned_by_torch)
        texts = {name: installed[name].version for name in names if name in installed}
        if self.torch:
            texts["torch"] = self.torch.version
        held = {}
        for name, text in texts.items():
            with suppress(InvalidVersion):
                held[name] = Version(text)
        return held

    @property
    def _toolkit(self) -> tuple[int, int] | None:
        return (self.torch.cuda or self.torch.hip) if self.torch else None

    @cached_property
    def _backends(self) -> set[str]:
        """Those that a build may be for. Empty if nothing tells."""
        if torch := self.torch:
            stated = parse_label(torch.version.partition("+")[2]).backend
            return {"cuda" if torch.cuda else "rocm" if torch.hip else stated or "cpu"}
        return {gpu.vendor for gpu in self._machine.gpus}


def _allows(specifier: SpecifierSet, version: Version) -> bool:
    return specifier.contains(version, prereleases=True)


def _lean(requirement: Requirement, held: Version) -> Lean:
    bounds = (x.version for x in requirement.specifier if x.operator in (">=", ">", "==", "~="))
    return "newer" if any(Version(x.removesuffix(".*")) > held for x in bounds) else "older"


def _cuda_majors(requirements: Iterable[Requirement]) -> set[int]:
    """NVIDIA's packages have the CUDA major in their name, or else in the runtime's version."""
    majors = set()
    for requirement in requirements:
        name = canonicalize_name(requirement.name)
        if name in _CUDA_OF_PACKAGE:
            majors.add(_CUDA_OF_PACKAGE[name])
        elif name == "cuda-toolkit":
            bounds = (x.version for x in requirement.specifier if x.operator in ("==", "~="))
            majors.update(int(x[0]) for bound in bounds if (x := re.match(r"\d+", bound)))
    return majors
