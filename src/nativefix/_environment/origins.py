"""Where a bundled file came from: its package, for the SBOM, and its licence."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from nativefix._environment.distributions import find_distributions
from nativefix._model.frozen import frozen

_LICENCE = re.compile(r"(?i)(?:licen[cs]e|copying|copyright|eula|notice)(?:[-._][\w.-]*)?")
# A licence stands at the top of an installation, above folders like these.
_INNER_FOLDER = re.compile(
    r"(?i)lib(?:32|64)?|\.libs|bin|build|release|targets|x64|x86_64|\w+-linux(?:-gnu)?"
)


@frozen
class FileOrigin:
    name: str
    version: str | None = None
    purl: str | None = None
    licences: tuple[Path, ...] = ()

    def licence_files(self) -> dict[str, Path]:
        """By paths under a folder of its name. torch, for one, has dozens called LICENSE."""
        files = self.licences
        top = os.path.commonpath([file.parent for file in files]) if files else ""
        return {f"{self.name}/{file.relative_to(top).as_posix()}": file for file in files}


def origin_of(file: Path) -> FileOrigin:
    file = file.resolve()
    return (
        _from_pip(file)
        or conda_origin(file, file.parents)
        or _from_system(file)
        or FileOrigin(file.name.partition(".")[0], licences=_licences_near(file))
    )


def _from_pip(file: Path) -> FileOrigin | None:
    for site in file.parents:
        for owner in find_distributions([site]):
            if file.relative_to(site).as_posix() in owner.recorded_binaries:
                folder = owner.metadata_folder
                files = [*_licences_in(folder), *_files_under(folder / "licenses")]
                purl = f"pkg:pypi/{owner.name}@{quote(owner.version)}"
                return FileOrigin(owner.name, owner.version, purl, tuple(files))
    return None


def conda_origin(file: Path, prefixes: Iterable[Path]) -> FileOrigin | None:
    """The conda package that installed a file into one of these prefixes."""
    for prefix in filter(file.is_relative_to, prefixes):
        quoted = json.dumps(file.relative_to(prefix).as_posix())
        for record in sorted(prefix.glob("conda-meta/*.json")):
            text = record.read_text("utf-8", "replace").replace("\\\\", "/")
            if quoted in text and record.stem.count("-") >= 2:
                name, version, _build = record.stem.rsplit("-", 2)
                unpacked = re.search(r'"extracted_package_dir":\s*"([^"]+)"', text)
                licences = _files_under(Path(unpacked[1], "info", "licenses")) if unpacked else ()
                return FileOrigin(
                    name, version, f"pkg:conda/{name}@{quote(version)}", tuple(licences)
                )
    return None


def _from_system(file: Path) -> FileOrigin | None:
    if file.parts[1] not in ("usr", "lib", "lib64", "opt"):
        return None  # Asking the package manager takes long.
    from whichprovides import whichprovides

    package = whichprovides(str(file)).get(str(file))
    if package is None:
        return None
    name = package.package_name
    licences = _licences_in(Path("/usr/share/doc", name))
    licences += _files_under(Path("/usr/share/licenses", name))
    found = tuple(licences) or _licences_near(file)
    return FileOrigin(name, package.package_version, package.purl, found)


def _licences_near(file: Path) -> tuple[Path, ...]:
    for folder in file.parents:
        if licences := tuple(_licences_in(folder)):
            return licences
        if not _INNER_FOLDER.fullmatch(folder.name):
            break
    return ()


def _licences_in(folder: Path) -> list[Path]:
    return sorted(x for x in folder.glob("*") if _LICENCE.fullmatch(x.name) and x.is_file())


def _files_under(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, folder.rglob("*")))
