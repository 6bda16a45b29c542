"""What `show` and `doctor` return. These classes are public, and are the JSON as well."""

from __future__ import annotations

from dataclasses import dataclass, field

from nativefix._model.findings import Finding


@dataclass(frozen=True)
class LibraryReport:
    """One search for a library."""

    name: str
    path: str | None
    """None where the loader would find nothing here. For a member of a wheel, its name there."""
    needed_by: str
    rule: str
    """Why that file won. With no path, why it is taken on trust; empty if it is missing."""
    tried: tuple[str, ...]
    lazy: bool


@dataclass(frozen=True)
class GpuReport:
    """The GPU code in a binary."""

    sass: tuple[str, ...]
    ptx: tuple[str, ...]
    amdgpu: tuple[str, ...]
    toolkit: str | None
    sizes: dict[str, int] = field(default_factory=dict, kw_only=True, hash=False)
    """The bytes that the CUDA code for each architecture takes in the file."""


@dataclass(frozen=True)
class BinaryReport:
    """A binary, and how it would load."""

    path: str
    format: str
    machine: str
    cuda: int | None
    used: bool
    """False for an alternative, such as another backend, that would be passed over here."""
    libraries: tuple[LibraryReport, ...]
    gpu: GpuReport


@dataclass(frozen=True)
class TorchReport:
    """Which torch the binaries are for."""

    releases: tuple[str, ...]
    """The minor releases that export every torch symbol that is imported."""
    doubt: str
    installed: str | None


@dataclass(frozen=True)
class Report:
    """What was found, causes first, and the facts behind it."""

    findings: tuple[Finding, ...]
    torch: TorchReport
    binaries: tuple[BinaryReport, ...] = field(repr=False)
    platform_tag: str | None = field(default=None, kw_only=True)
    """For a Linux wheel, the best tag that its own binaries meet. What is bundled may need more."""
