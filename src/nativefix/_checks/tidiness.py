"""What lies about in an environment, and what Python imports in place of what was installed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from nativefix._environment.discover import Environment
from nativefix._environment.distributions import Distribution
from nativefix._environment.record import looks_binary
from nativefix._model.actions import Advice, Delete, Move, Reinstall
from nativefix._model.findings import Finding
from nativefix._platforms.faults import installed
from nativefix._platforms.files import Files
from nativefix._support.text import listing


def leftovers(environment: Environment, files: Files) -> Iterator[Finding]:
    """pip renames what it is about to remove, torch to ~orch, and may be stopped just then."""
    sites = dict.fromkeys(each.site for each in environment.all_distributions)
    names = (site / x for site in sites for x in sorted(files.names(site)) if x.startswith("~"))
    if folders := tuple(filter(os.path.isdir, names)):
        yield Finding(
            "bad-record",
            "note",
            str(folders[0]),
            f"an interrupted pip left {listing(x.name for x in folders)}, which Python ignores",
            actions=(Advice("To free the space:"), Delete(folders)),
        )


def stale_records(environment: Environment, distribution: Distribution) -> Iterator[Finding]:
    """Installers, and packages that ask for a version, may go by the wrong one."""
    stale = [
        each
        for each in environment.all_distributions
        if each.name == distribution.name and each is not distribution
        if each.site == distribution.site and each.metadata_folder.suffix == ".dist-info"
    ]
    if stale:
        yield Finding(
            "bad-record",
            "warning",
            str(stale[0].metadata_folder),
            f"{distribution.name} is also recorded as {listing(x.version for x in stale)}, "
            f"but the files are those of {distribution.version}",
            actions=(
                Advice("Delete the stale record:"),
                Delete(tuple(each.metadata_folder for each in stale)),
            ),
            package=distribution.name,
        )


def gutted(distribution: Distribution, *, is_checked: bool) -> Iterator[Finding]:
    """Uninstalling one of two that share a package leaves the other a folder with no code.

    Where the folder is gone too, someone has removed the package by hand and left its record.
    """
    for name in sorted(distribution.own_packages):
        folder = distribution.site / name
        if not any(os.path.isfile(folder / x) for x in ("__init__.py", "__init__.pyc")):
            remains = os.path.isdir(folder)
            if remains and distribution.record.entries(name)[f"{name}/__init__.py"].size == 0:
                continue  # The folder serves as well without it.
            what = f"{name}/__init__.py" if remains else f"the folder {name}"
            forget = () if remains else (Delete((distribution.metadata_folder,)),)
            yield Finding(
                "library-missing",
                "error" if remains or is_checked else "warning",
                name,
                f"{distribution.name} is recorded as installed, but {what} is gone",
                actions=(
                    Advice("Restore it:" if remains else "Restore it, or delete the record:"),
                    Reinstall(installed(distribution)),
                    *forget,
                ),
                package=distribution.name,
            )
            return


def hidden(
    environment: Environment, distribution: Distribution, *, is_checked: bool
) -> Iterator[Finding]:
    """Another build earlier on the path is judged in its place.

    A source tree cannot stand in for an extension of torch. For many other packages it can.
    """
    place = environment.hiding(distribution)
    if place is None:
        return
    label = f"{distribution.name} {distribution.version}"
    message = f"`import {place.stem}` gets {place} in place of {label}"
    if is_built(place):
        yield Finding("library-shadowed", "note", str(place), message)
        return
    yield Finding(
        "library-shadowed",
        "error" if is_checked or distribution.may_require("torch") else "warning",
        str(place),
        message,
        ("it has no binaries",),
        actions=(
            Advice("Rename it, or keep its folder off the import path:"),
            Move(place, place.with_stem(f"my_{place.stem}")),
        ),
        package=distribution.name,
    )


def is_built(package: Path) -> bool:
    return any(looks_binary(name) for _, _, names in os.walk(package) for name in names)


def ignored_pythonpath(environment: Environment) -> Iterator[Finding]:
    python = environment.python
    if environment.variables.get("PYTHONPATH") and not python.reads_pythonpath:
        message = f"{python.executable} ignores PYTHONPATH, so what lies there was not judged"
        advice = Advice("An embedded Python takes its path from the ._pth file beside it.")
        yield Finding("unused-option", "note", "PYTHONPATH", message, actions=(advice,))
