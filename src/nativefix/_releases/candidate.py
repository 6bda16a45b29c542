"""What a search for a release yields."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime

from packaging.requirements import Requirement
from packaging.version import Version

from nativefix._model.findings import Finding
from nativefix._model.frozen import frozen


@frozen
class File:
    """A wheel or a source archive, as an index lists it."""

    name: str
    """Of the project, in canonical form."""
    version: Version
    filename: str
    url: str
    """Without credentials, so it may be shown."""
    sha256: str | None = None
    yanked: str | None = None
    """Why it was yanked, which may be empty; None if it was not."""
    requires_python: str | None = None
    uploaded: datetime | None = None
    has_metadata: bool = field(default=False, repr=False)
    """Whether the index says that it serves the wheel's metadata by itself."""
    has_variants: bool = field(default=False, repr=False)
    """Whether there are builds of its version with a label, which "==" would match as well."""
    is_listed_for_torch: bool = field(default=False, repr=False, compare=False)
    """Whether a front page lists it for the installed torch, whichever its label names."""

    @property
    def pin(self) -> str:
        return f"{self.name}{'===' if self.has_variants else '=='}{self.version}"


@frozen
class Candidate:
    """A wheel that will load."""

    file: File
    size: int
    requires: tuple[Requirement, ...]
    """Those that apply to this interpreter and the extras asked for, without their markers."""
    findings: tuple[Finding, ...] = ()
    """What would remain to be done once it is installed, such as installing the hook."""


@dataclass(frozen=True)
class PassedOver:
    """A release that was not chosen."""

    version: str
    reason: str
    """A clause for people, like "it requires torch==2.8.0"."""
    code: str
    """The code of a finding, or "yanked", "pre-release", "no-wheel" or "requirement"."""
