"""What is to differ between a wheel and its rewritten form, and what that means for metadata."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from nativefix._errors import InputError
from nativefix._model.frozen import frozen
from nativefix._wheel.archive import Wheel

_REST_OF_LINE = rb"[^\r\n]*(?:\r\n|\r|\n|\Z)"
# A field with the indented lines that continue it, as installers' `email` parser delimits it.
_FIELD = re.compile(rb"(?:From |[!-9;-~]*:|[ \t])%s(?:[ \t]%s)*" % (_REST_OF_LINE, _REST_OF_LINE))

Content = bytes | Path | Callable[[], Path]
"""A function makes its file while the others are made or hashed."""


@frozen
class Changes:
    """Names use the input's `.dist-info` and `.data` folders, whatever the new version."""

    put: Mapping[str, Content] = field(default_factory=dict)
    """New or replaced contents, by the name that a member has after `move`."""
    move: Mapping[str, str] = field(default_factory=dict)
    remove: Collection[str] = ()
    requires: Sequence[Requirement] | None = None
    """All of Requires-Dist."""
    platforms: Sequence[str] | None = None
    """All of the platform tags."""
    local_version: str | None = None
    """Replaces the label after the "+". An empty one removes it."""


def output_name(wheel: Wheel, changes: Changes) -> str:
    name, version, *middle, platforms = wheel.path.stem.split("-")
    if changes.local_version is not None:
        version = _version(wheel, changes.local_version)
    if changes.platforms is not None:
        platforms = ".".join(sorted(set(changes.platforms)))
    return "-".join([name, version, *middle, platforms]) + ".whl"


def renamed_folders(wheel: Wheel, changes: Changes) -> dict[str, str]:
    """The top-level folders whose names hold the version."""
    if changes.local_version is None:
        return {}
    stem = "-".join(output_name(wheel, changes).split("-")[:2])
    return {wheel.dist_info: f"{stem}.dist-info", wheel.data_folder: f"{stem}.data"}


def edited_metadata(wheel: Wheel, changes: Changes) -> dict[str, bytes]:
    """Return METADATA and WHEEL by member name. Lines that need no change keep their bytes."""
    metadata_name, wheel_name = f"{wheel.dist_info}/METADATA", f"{wheel.dist_info}/WHEEL"
    metadata, description = wheel.read(metadata_name), wheel.read(wheel_name)
    if changes.local_version is not None:
        metadata = _set_field(metadata, "Version", [_version(wheel, changes.local_version)])
    if changes.requires is not None:
        metadata = _set_field(metadata, "Requires-Dist", _spelled(wheel, changes.requires))
    if changes.platforms is not None:
        pairs = {f"{tag.interpreter}-{tag.abi}" for tag in wheel.tags}
        tags = {f"{pair}-{platform}" for pair in pairs for platform in changes.platforms}
        description = _set_field(description, "Tag", sorted(tags))
        if wheel.binaries and "any" not in changes.platforms:
            description = _set_field(description, "Root-Is-Purelib", ["false"])
    return {metadata_name: metadata, wheel_name: description}


def _version(wheel: Wheel, label: str) -> str:
    if not label:
        return Version(wheel.version).public
    try:
        return str(Version(f"{Version(wheel.version).public}+{label.removeprefix('+')}"))
    except InvalidVersion as error:
        message = f"{label} is not a local version label: use letters, digits and dots"
        raise InputError(message) from error


def _spelled(wheel: Wheel, requires: Iterable[Requirement]) -> list[str]:
    lines = wheel.metadata.get_all("Requires-Dist", [])
    as_declared = dict(zip(map(str, wheel.requires), lines, strict=True))
    return [as_declared.get(str(requirement), str(requirement)) for requirement in requires]


def _set_field(document: bytes, name: str, values: Iterable[str]) -> bytes:
    """Replace all fields of a name, at the place of the first or else after the last field."""
    document = document.removeprefix(codecs.BOM_UTF8)
    newline = b"\r\n" if document.partition(b"\n")[0].endswith(b"\r") else b"\n"
    fields, end = [], 0
    while match := _FIELD.match(document, end):
        fields.append(match[0] if match[0].endswith((b"\r", b"\n")) else match[0] + newline)
        end = match.end()
    prefix = f"{name}:".lower().encode()
    is_replaced = [each.lower().startswith(prefix) for each in fields]
    place = is_replaced.index(True) if any(is_replaced) else len(fields)
    kept = [each for each, replaced in zip(fields, is_replaced, strict=True) if not replaced]
    kept[place:place] = [f"{name}: {value}".encode() + newline for value in values]
    return b"".join(kept) + document[end:]
