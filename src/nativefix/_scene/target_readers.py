"""Making a `Target` of a wheel, an installed package, a folder or a file."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from nativefix._environment.discover import Environment
from nativefix._environment.distributions import Distribution
from nativefix._environment.record import looks_binary
from nativefix._environment.requirements import marker_values
from nativefix._environment.site_files import find_package
from nativefix._errors import BadFileError
from nativefix._model.load import Module
from nativefix._platforms.files import Files
from nativefix._scene.manifest import is_manifest, parse_manifest
from nativefix._scene.merged import chosen_build, store_name
from nativefix._scene.on_disk import (
    binaries_under,
    is_linker_script,
    manifest_on_disk,
    reader_under,
    sources_on_disk,
)
from nativefix._scene.target import Target
from nativefix._scene.traits import abi_suffix
from nativefix._support.text import text_if_any
from nativefix._wheel.names import site_path

if TYPE_CHECKING:
    from packaging.requirements import Requirement

    from nativefix._wheel.archive import Wheel


def from_wheel(wheel: Wheel, environment: Environment) -> Target:
    """The wheel as if it were installed. It must stay open while the result is used."""
    site, prefix = environment.python.platlib, environment.python.prefix

    def place(name: str) -> Path:
        if inside := wheel.site_path(name):
            return site / inside
        scheme, _, rest = name.partition("/")[2].partition("/")
        return prefix / {"scripts": "bin", "headers": "include"}.get(scheme, "") / rest

    def sources() -> dict[str, Callable[[], bytes]]:
        return {
            inside: partial(wheel.read, name)
            for name in wheel.members
            if name.endswith(".py") and (inside := wheel.site_path(name))
        }

    places = {name: place(name) for name in wheel.binaries}
    files = Files({places[name]: file for name, file in wheel.binaries.items()})
    members, damaged = read_members(files, places)
    manifests = (parse_manifest(wheel.read(n)) for n in wheel.members if is_manifest(n))
    target = Target(
        "wheel",
        wheel.name,
        site,
        files,
        members,
        {**_impostors(wheel), **damaged},
        sources,
        wheel.version,
        wheel.requires,
        wheel.tags,
        next(manifests, None),
        wheel.path,
        marker_values=marker_values(environment.python, wheel.tags),
    )
    return as_chosen(target, environment, lambda path: sources().get(path, bytes)())


def from_distribution(distribution: Distribution, environment: Environment, files: Files) -> Target:
    return _from_installed(
        distribution, distribution.binaries, distribution.requires, environment, files
    )


def from_sample(
    distribution: Distribution, names: Iterable[str], environment: Environment, files: Files
) -> Target:
    """Enough to tell what kind of package it is: some binaries, and no requirements."""
    places = {name: distribution.binaries[name] for name in names}
    return _from_installed(distribution, places, (), environment, files)


def _from_installed(
    distribution: Distribution,
    places: Mapping[str, Path],
    requires: tuple[Requirement, ...],
    environment: Environment,
    files: Files,
) -> Target:
    tops = {x.partition("/")[0]: x for x in places if "/" in x and not x.startswith(("..", "/"))}
    packages = {top: places[name].parents[name.count("/") - 1] for top, name in tops.items()}
    if any("/" not in name for name in places):  # The code that loads those lies elsewhere.
        packages |= {top: distribution.site / top for top in distribution.product_packages}
    members, damaged = read_members(files, places)
    manifest, broken = manifest_on_disk(files, distribution.site, distribution.name)
    target = Target(
        "installed",
        distribution.name,
        distribution.site,
        files,
        members,
        {**damaged, **broken},
        sources_on_disk(packages),
        distribution.version,
        requires,
        manifest=manifest,
        lost=distribution.lost_binaries,
        marker_values=marker_values(environment.python),
        description=partial(text_if_any, distribution.metadata_folder / "METADATA"),
    )
    return as_chosen(target, environment, reader_under(distribution.site))


def folder_as_chosen(folder: Path, environment: Environment) -> Target:
    """Like `from_folder`, for one that may hold merged wheels, or be the package of one."""
    target = from_folder(folder)
    is_site = target.site == Path(os.path.abspath(folder))
    for store in sorted(target.site.glob("_nativefix_*_builds")):
        if is_site or any((build / target.name).is_dir() for build in store.iterdir()):
            target = as_chosen(target, environment, reader_under(target.site), store.name)
    return target


def as_chosen(
    target: Target, environment: Environment, read: Callable[[str], bytes], store: str = ""
) -> Target:
    """Of a merged wheel, only the build that would load, as if it had been installed alone.

    `read` gives a Python file by its path in site-packages, or nothing if there is none.
    """
    store = store or store_name(target.name)
    text = read(f"{store}/manifest.py")
    if not text:
        return target
    choice = chosen_build(text, store, environment)
    if choice is None:
        damage = {f"{store}/manifest.py": "it is damaged, or of a later nativefix"}
        return replace(target, members={}, damaged=damage, manifest=None)
    binaries = [path for path in choice.stored if not path.endswith(".py")]
    stored = {target.site / path: target.site / choice.stored[path] for path in binaries}
    files = target.files.with_aliases(stored)
    members, damaged = read_members(files, {path: target.site / path for path in binaries})

    def is_shared(name: str) -> bool:
        path = site_path(name) or name
        return path not in choice.placeholders and not path.startswith(f"{store}/")

    def sources() -> dict[str, Callable[[], bytes]]:
        own = {x: partial(read, file) for x, file in choice.stored.items() if x.endswith(".py")}
        return {x: reader for x, reader in target.sources().items() if is_shared(x)} | own

    loader = f"{store.removesuffix('_builds')}/manifest.py"
    manifest = parse_manifest(read(choice.stored.get(loader, loader)))
    if manifest and choice.refused_for:
        needs = [manifest["torch"], *(each["torch"] for each in manifest["binaries"].values())]
        for each in filter(None, needs):
            each["built_for"] = choice.refused_for
    return replace(
        target,
        files=files,
        members={x: each for x, each in target.members.items() if is_shared(x)} | members,
        damaged={x: why for x, why in target.damaged.items() if is_shared(x)} | damaged,
        sources=cache(sources),
        manifest=manifest,
        lost=tuple(x for x in target.lost if is_shared(x) or x in choice.stored.values()),
    )


def from_name(name: str, environment: Environment, files: Files) -> Target | None:
    """An installed package, by the name that it is installed or imported under."""
    if not re.fullmatch(r"[\w.-]+", name):
        return None
    owners = (each for each in environment.distributions.values() if name in each.top_level)
    distribution = environment.distributions.get(canonicalize_name(name)) or next(owners, None)
    if distribution and (place := environment.hiding(distribution)):
        return from_import_name(place.stem, environment, files) or Target(
            "installed", place.stem, place.parent, files, {}, {}
        )
    if distribution:
        return from_distribution(distribution, environment, files)
    return from_import_name(name, environment, files)


def from_import_name(name: str, environment: Environment, files: Files) -> Target | None:
    """A package or an extension module on the import path that has no metadata."""
    if folder := find_package(name, environment.path):
        return replace(from_folder(folder, files), kind="installed")
    for site in environment.path:
        if places := {x.name: x for x in site.glob(f"{name}.*") if looks_binary(x.name)}:
            return Target("installed", name, site, files, *read_members(files, places))
    return None


def from_folder(folder: Path, files: Files | None = None) -> Target:
    """A package's folder is read as a package; any other as a site folder."""
    folder = Path(os.path.abspath(folder))
    site = folder.parent if (folder / "__init__.py").is_file() else folder
    places = {path.relative_to(site).as_posix(): path for path in binaries_under(folder)}
    files = files or Files()
    tops = {name.partition("/")[0] for name in places if "/" in name}
    sources = sources_on_disk({top: site / top for top in tops})
    manifest, _ = manifest_on_disk(files, site, "*" if site == folder else folder.name)
    return Target(
        "folder", folder.name, site, files, *read_members(files, places), sources, manifest=manifest
    )


def from_file(file: Path) -> Target:
    files = Files()
    module = files.module(files.folder(str(file.parent)) / file.name)
    if module is None:
        raise BadFileError(file, "no such file")
    if not module.binary.loadable:
        raise BadFileError(file, "neither a shared library nor a program")
    return Target("file", file.name, module.path.parent, files, {str(file): module}, {})


def read_members(
    files: Files, places: Mapping[str, Path]
) -> tuple[dict[str, Module], dict[str, str]]:
    """A file that only starts like a binary, or that no loader is meant to load, is data."""
    members, damaged = {}, {}
    for name, path in sorted(places.items()):
        try:
            module = files.module(path)
        except BadFileError as error:
            if looks_binary(name) and not is_linker_script(path):
                damaged[name] = error.cause
            continue
        if module and module.binary.loadable:
            members[name] = module
        elif module and abi_suffix(name):
            damaged[name] = "it is debug information or an object file, not a shared library"
    return members, damaged


def _impostors(wheel: Wheel) -> dict[str, str]:
    """Members that Python would import as extension modules, though they are no binaries."""
    return {
        name: "not an ELF or PE binary" if member.size else "the file is empty"
        for name, member in wheel.members.items()
        if name not in wheel.binaries
        and re.search(r"\.(?:pyd|abi3\.so|cpython-[\w-]+-linux-\w+\.so)$", name)
    }
