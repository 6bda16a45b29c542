"""Reading which build a merged wheel would load, and where that build's files are."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from nativefix._environment.discover import Environment
from nativefix._model.frozen import frozen
from nativefix._runtime.wheel_builds import FORMAT, backend_of, choose, described
from nativefix._scene.manifest import loader_package
from nativefix._stacks.torch.installation import installed_torch
from nativefix._support.text import dotted

if TYPE_CHECKING:
    from nativefix._runtime.wheel_builds import Builds

PLACEHOLDER = b"Written by nativefix. Each build has its own of this file in _nativefix_*_builds.\n"
_STORED = re.compile(r"_nativefix_\w+_builds/(?:[^/]+-torch[\d.]*|shared\d+)/")


@frozen
class Choice:
    placeholders: frozenset[str]
    stored: dict[str, str]
    """Where the build's file is for each placeholder. Both are paths in site-packages."""
    refused_for: str | None
    """If no build fits, this is the nearest; then, what all of them were built for."""


def store_name(project: str) -> str:
    """The package that holds the builds and the code that chooses among them."""
    return f"{loader_package(project)}_builds"


def is_stored(path: str) -> bool:
    """Whether a file lies in the folder of a build, or in one that several share."""
    return _STORED.match(path) is not None


def is_merged(members: Iterable[str]) -> bool:
    return any(map(is_stored, members))


def parse_builds(manifest_text: bytes) -> Builds:
    """Read the manifest without running it. Raises ValueError if it is not one of our format."""
    try:
        statement: Any = ast.parse(manifest_text).body[-1]
        manifest: Builds = ast.literal_eval(statement.value)
        if manifest["format"] == FORMAT:
            return manifest
    except (SyntaxError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError("the manifest is damaged") from error
    raise ValueError("the manifest is of another format")


def chosen_build(manifest_text: bytes, store: str, environment: Environment) -> Choice | None:
    """The wheel's own rule decides. None if the manifest is damaged or of another format."""
    torch = installed_torch(environment)
    cuda, hip = (x and dotted(x) for x in ((torch.cuda, torch.hip) if torch else (None, None)))
    try:
        manifest = parse_builds(manifest_text)
        builds = manifest["builds"]
        build, fits = choose(builds, torch.version if torch else None, backend_of(cuda, hip))
        stored = {path: "/".join([store, home, path]) for path, home in build["files"].items()}
        if any(".." in path.split("/") or "//" in path or "\0" in path for path in stored.values()):
            return None
        placeholders = frozenset(map(str, manifest["placeholders"]))
        return Choice(placeholders, stored, None if fits else described(builds))
    except (ValueError, TypeError, LookupError, AttributeError):
        return None
