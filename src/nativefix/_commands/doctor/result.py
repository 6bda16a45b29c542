"""What `doctor` returns. These classes are public, and are the JSON as well."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nativefix._commands.report import Report

Status = Literal["works", "cpu-only", "broken", "unchecked"]


@dataclass(frozen=True)
class EnvironmentReport:
    """The environment and the machine that were judged."""

    python: Path
    python_version: str
    installer: str
    cuda: str | None
    """That of torch, as is `rocm`."""
    rocm: str | None
    gpus: tuple[str, ...]
    driver: str | None
    packages: tuple[str, ...]
    """Those that were checked, with their versions."""


@dataclass(frozen=True)
class ProbeReport:
    """One trial of a library on the GPU."""

    name: str
    library: str
    outcome: str


@dataclass(frozen=True)
class PackageReport:
    """The verdict on one package."""

    name: str
    version: str | None
    status: Status


@dataclass(frozen=True)
class DoctorReport(Report):
    """A report on a whole environment."""

    environment: EnvironmentReport
    probes: tuple[ProbeReport, ...] = ()
    packages: tuple[PackageReport, ...] = ()
    next_step: str | None = None
    """The command to run, if there is something to cure and a command can help."""
