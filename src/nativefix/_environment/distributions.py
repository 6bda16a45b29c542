"""Installed distributions, read from files alone."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from nativefix._environment.record import Record, looks_binary
from nativefix._environment.site_files import finder_mapping, names_in, path_entries
from nativefix._model.frozen import frozen
from nativefix._support.grouping import grouped
from nativefix._support.text import text_if_any

if TYPE_CHECKING:
    from packaging.requirements import Requirement

NOT_THE_PRODUCT = frozenset({"tests", "test", "benchmarks", "examples", "docs", "scripts", "setup"})

_METADATA_FOLDER = re.compile(r"([A-Za-z0-9][\w.]*)(?:-([^-]+).*)?\.(?:dist|egg)-info")
_BOUND = re.compile(r"[^;]*[<>=](?!.*\bextra ?==)")

Summary = Mapping[str, object]


@frozen
class Distribution:
    name: str
    """In canonical form."""
    version: str
    metadata_folder: Path

    @property
    def site(self) -> Path:
        return self.metadata_folder.parent

    @cached_property
    def installer(self) -> str:
        return self._text("INSTALLER").strip()

    @cached_property
    def requires(self) -> tuple[Requirement, ...]:
        return _parsed(self._requirement_lines)

    @cached_property
    def bounds(self) -> tuple[Requirement, ...]:
        """Those that limit a version, outside any extra. They are a small part of all."""
        return _parsed(x for x in self._requirement_lines if _BOUND.match(x))

    def may_require(self, name: str) -> bool:
        """Whether a requirement names it, outside any extra. It is quicker than `requires`."""
        lines = (x for x in self._requirement_lines if x[: len(name)].lower() == name)
        return any(not re.match(r"[\w.-]|.*\bextra ?==", line[len(name) :]) for line in lines)

    @property
    def always_required(self) -> set[str]:
        """The names of its requirements that have no marker, which is as quick."""
        names = (re.match(r"[\w.-]+", line) for line in self._requirement_lines if ";" not in line)
        return {canonicalize_name(name[0]) for name in names if name}

    @cached_property
    def _requirement_lines(self) -> list[str]:
        headers = self._text("METADATA").partition("\n\n")[0]
        return re.findall(r"\n(?i:Requires-Dist):\s*(.+)", f"\n{headers}")

    @cached_property
    def record(self) -> Record:
        return Record(self.metadata_folder / "RECORD")

    @cached_property
    def tags(self) -> tuple[str, ...]:
        """Those of the wheel that it was installed from."""
        return tuple(re.findall(r"(?m)^Tag:\s*(\w[\w.]*-[\w.]+-[\w.]+)", self._text("WHEEL")))

    @cached_property
    def own_packages(self) -> frozenset[str]:
        """The top-level packages that hold its binaries, namespace packages apart."""
        tops = {name.partition("/")[0] for name in self.recorded_binaries}
        return frozenset(top for top in tops if self.has_package(top))

    @property
    def product_packages(self) -> list[str]:
        """Its top-level packages, but for those that projects install by mistake."""
        tops = sorted(self.record.top_level - NOT_THE_PRODUCT)
        return [top for top in tops if self.has_package(top)]

    def has_package(self, path: str) -> bool:
        """Whether it installed that regular package. NVIDIA's share theirs, and need no file."""
        return path != "nvidia" and f"{path}/__init__.py" in self.record

    @cached_property
    def recorded_binaries(self) -> Mapping[str, int | None]:
        """The size that each binary had when it was installed, by its path under `site`."""
        return {name: entry.size for name, entry in self.record.binaries.items()}

    @cached_property
    def lost_binaries(self) -> tuple[str, ...]:
        return tuple(x for x in self.recorded_binaries if not os.path.exists(self.binaries[x]))

    @cached_property
    def binaries(self) -> Mapping[str, Path]:
        """Its libraries and extension modules, by the path that they are imported under."""
        found = {
            name: Path(os.path.normpath(self.site / name)) if ".." in name else self.site / name
            for name in self.recorded_binaries
        }
        for name, place in self._unrecorded:
            files = place.rglob("*") if place.is_dir() else place.parent.glob(f"{place.name}.*")
            for file in files:
                if looks_binary(file.name):
                    inside = file.relative_to(place).as_posix() if place.is_dir() else None
                    found[f"{name}/{inside}" if inside else file.name] = file
        return found

    @cached_property
    def top_level(self) -> frozenset[str]:
        """The names that it is imported under."""
        return self.record.top_level.union(name for name, _ in self._unrecorded)

    @cached_property
    def is_editable(self) -> bool:
        return re.search(r'"editable":\s*true', self._text("direct_url.json")) is not None

    @cached_property
    def _unrecorded(self) -> list[tuple[str, Path]]:
        """The packages whose files RECORD does not list: editable installs, and eggs."""
        return list(self._places()) if self.is_editable or not self.record else []

    def _places(self) -> Iterator[tuple[str, Path]]:
        record = self.record.text
        roots = [] if record else [self.site]
        for name in re.findall(r'(?m)^"?([^/,\n]+\.(?:pth|py))"?,', record):
            roots += path_entries(self.site / name) if name.endswith(".pth") else ()
            yield from finder_mapping(self.site / name).items()
        for name in self._text("top_level.txt").split() or [self.name.replace("-", "_")]:
            yield from ((name, root / name) for root in roots)

    def summary(self) -> Summary:
        """What is asked of every distribution, for another process to `adopt`."""
        names = ["record", "own_packages", "top_level", "is_editable", "_unrecorded"]
        names += ["_requirement_lines"] if self.own_packages else []
        return {name: getattr(self, name) for name in names}

    def adopt(self, summary: Summary) -> None:
        vars(self).update(summary)

    def _text(self, name: str) -> str:
        return text_if_any(self.metadata_folder / name)


def _parsed(lines: Iterable[str]) -> tuple[Requirement, ...]:
    requirements = []
    for line in lines:
        from packaging.requirements import InvalidRequirement, Requirement  # Slow to import.

        # Installers of the past accepted it, and it is not ours to judge.
        with suppress(InvalidRequirement):
            requirements.append(Requirement(line))
    return tuple(requirements)


def find_distributions(path: Iterable[Path]) -> Iterator[Distribution]:
    """All of them, in the order of the import path. A name may come more than once.

    Where a folder has several records of one name, that of the files in place comes first.
    """
    for folder in path:
        found = (
            Distribution(
                canonicalize_name(match[1]),
                match[2] or _stated_version(folder / match[0]),
                folder / match[0],
            )
            for match in filter(None, map(_METADATA_FOLDER.fullmatch, names_in(folder)))
        )
        for namesakes in grouped(found, lambda each: each.name).values():
            yield from sorted(namesakes, key=_fit, reverse=True) if namesakes[1:] else namesakes


def _fit(distribution: Distribution) -> tuple[float, float]:
    """How well a record describes the files that are there; then how recent it is."""
    entries = distribution.record.entries()
    code = [x for x in entries if x.endswith(".py") or looks_binary(x)]
    # Two releases may differ in nothing but the digits of their version.
    matching = sum(
        entries[x].describes(distribution.site / x, by_hash="version" in x) for x in code
    )
    try:
        return matching / max(len(code), 1), distribution.metadata_folder.stat().st_mtime
    except OSError:
        return 0, 0


def _stated_version(metadata: Path) -> str:
    match = re.search(r"(?m)^Version:\s*(\S+)", text_if_any(metadata / "PKG-INFO"))
    return match[1] if match else ""
