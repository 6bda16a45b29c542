"""The stored list of a site's wheels. All pages are made from it, not from the wheels."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from packaging.utils import parse_wheel_filename

from nativefix._commands.index.placement import Suits, TorchBuild, builds_for
from nativefix._errors import BadFileError
from nativefix._model.frozen import frozen
from nativefix._releases.front_page import FOR_ANY_TORCH

FORMAT = 1
PLAIN_FILENAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+!-]*\.whl")
"""A name that means nothing to a shell, a browser or a file system."""


@frozen
class Entry:
    filename: str
    sha256: str
    size: int
    requires_python: str | None
    exact_torch: str | None
    """Like "2.9.1", if it requires that very version."""
    needs_more_than_torch: bool
    suits: tuple[Suits, ...]
    files_url: str | None
    """The folder that serves the wheel. None if it lies in the site."""
    metadata_sha256: str | None
    """None if its metadata is not served beside it."""

    @property
    def project(self) -> str:
        return parse_wheel_filename(self.filename)[0]


@frozen
class Catalog:
    url: str | None = None
    """The address of the front page."""
    wheels: tuple[Entry, ...] = ()

    def indexes(self) -> dict[TorchBuild | None, list[Entry]]:
        """The wheels of each index, newest torch first. None is the index for any torch."""
        builds = {x for wheel in self.wheels for suits in wheel.suits for x in builds_for(suits)}
        indexes: dict[TorchBuild | None, list[Entry]] = {
            build: [x for x in self.wheels if any(suits.admits(build) for suits in x.suits)]
            for build in sorted(builds, key=TorchBuild.order, reverse=True)
        }
        if anywhere := [wheel for wheel in self.wheels if Suits() in wheel.suits]:
            indexes[None] = anywhere
        return indexes

    def as_json(self) -> str:
        names = [name_of(build) for build in self.indexes()]
        return json.dumps({"format": FORMAT, "indexes": names, **asdict(self)}, indent=1) + "\n"


def name_of(build: TorchBuild | None) -> str:
    return build.label if build else FOR_ANY_TORCH


def read_catalog(file: Path) -> Catalog:
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] != FORMAT:
            cause = f"it is of format {stored['format']}, and only {FORMAT} is known"
            raise BadFileError(file, f"{cause}; upgrade nativefix")
        catalog = Catalog(stored["url"], tuple(map(_entry, stored["wheels"])))
        catalog.indexes()
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = "the list of wheels is damaged; restore it, or index all wheels into a new folder"
        raise BadFileError(file, cause) from error
    return catalog


def _entry(stored: Mapping[str, Any]) -> Entry:
    suits = tuple(Suits(**{**x, "toolkit": tuple(x["toolkit"])}) for x in stored["suits"])
    entry = Entry(**{**stored, "suits": suits})
    if not (PLAIN_FILENAME.fullmatch(entry.filename) and entry.project):
        raise ValueError(entry.filename)
    return entry
