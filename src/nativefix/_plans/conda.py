"""Packages that conda installed go through conda, mamba or micromamba."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nativefix._environment.discover import Environment
from nativefix._environment.distributions import Distribution
from nativefix._environment.origins import conda_origin
from nativefix._errors import BadFileError
from nativefix._model.frozen import frozen
from nativefix._plans.plan import CondaChanges, CondaPackage, Conflict
from nativefix._support.programs import capture, complaint, run_tool


@frozen
class CondaInstaller:
    environment: Environment

    def package_of(self, distribution: Distribution | None) -> CondaPackage | None:
        """None for what pip or uv installed, even over a package of conda's."""
        if distribution is None or distribution.installer not in ("conda", ""):
            return None
        metadata = distribution.metadata_folder
        file = metadata / ("PKG-INFO" if metadata.suffix == ".egg-info" else "METADATA")
        origin = conda_origin(file, [self._prefix]) or conda_origin(metadata, [self._prefix])
        return _package(self._record(origin.name)) if origin else None

    def recorded(self, name: str) -> CondaPackage | None:
        """conda keeps its record of a package that pip has since overwritten."""
        try:
            return _package(self._record(name))
        except Conflict:
            return None

    def with_parts(self, package: CondaPackage) -> list[CondaPackage]:
        """conda splits a project: the libraries of pytorch are in libtorch, of the same version."""
        depends = (each.split() for each in self._record(package.name).get("depends", ()))
        parts = (
            name
            for name, *wanted in depends
            if wanted and package.version in wanted[0] and name[0] != "_"
        )
        found = (_package(self._record(name)) for name in parts)
        return [package, *(each for each in found if each.version == package.version)]

    def files_of(self, name: str) -> Iterator[Path]:
        yield self._record_file(name)
        yield from (self._prefix / file for file in self._record(name).get("files", ()))

    def solve(self, verb: str, specs: Sequence[str]) -> CondaChanges:
        more = () if verb == "remove" else (self._python.spec, *self._channels)
        command = self._command(verb, self._prefix, "--dry-run", "--json", *specs, *more)
        result = capture(command, self.environment.variables)
        try:
            answer = json.loads(result.stdout)
        except ValueError:
            raise Conflict(f"conda cannot {verb} {specs[0]}: {complaint(result)}") from None
        if result.returncode or not answer.get("success", True):
            said = answer.get("solver_problems") or [answer.get("message") or complaint(result)]
            raise Conflict(f"conda cannot {verb} {specs[0]}: {' '.join(' '.join(said).split())}")
        actions = answer.get("actions", {})
        fetched = {each["name"]: each for each in actions.get("FETCH", ())}
        link = (_package({**x, **fetched.get(x["name"], {})}) for x in actions.get("LINK", ()))
        return CondaChanges(
            tuple(specs), tuple(link), tuple(map(_package, actions.get("UNLINK", ())))
        )

    def unpack(self, packages: Sequence[CondaPackage], folder: Path) -> None:
        """Make a prefix of these alone. That also puts them into conda's cache."""
        # Python is there only to tell conda where the packages for every Python belong.
        specs = (each.spec for each in (*packages, self._python))
        command = self._command("create", folder, "--quiet", "--no-deps", *self._channels, *specs)
        run_tool(command, "fetch conda's packages", self.environment.variables)
        for record in folder.glob(f"conda-meta/python-{self._python.version}-*.json"):
            for name in (*json.loads(record.read_bytes())["files"], record):
                (folder / name).unlink(missing_ok=True)

    def commands(self, changes: CondaChanges) -> Iterator[list[str | Path]]:
        linked = {each.name for each in changes.link}
        install = self._command("install", self._prefix, "--quiet", "--no-deps", *self._channels)
        if removed := [each.name for each in changes.unlink if each.name not in linked]:
            yield self._command("remove", self._prefix, "--quiet", "--force", *removed)
        if changes.link:
            yield [*install, *(each.spec for each in changes.link)]
        if changes.again:
            yield [*install, "--force-reinstall", *(each.spec for each in changes.again)]

    def _command(self, verb: str, prefix: Path, *words: str) -> list[str | Path]:
        variables = self.environment.variables
        # Once set up, these programs are functions of the shell, and need not be on PATH.
        names = (variables.get("CONDA_EXE"), variables.get("MAMBA_EXE"), "conda", "mamba")
        for name in filter(None, (*names, "micromamba")):
            if program := shutil.which(name, path=variables.get("PATH", "")):
                return [program, verb, "--yes", "--prefix", prefix, *words]
        raise Conflict("conda installed it, and neither conda, mamba nor micromamba is on PATH")

    @property
    def _channels(self) -> tuple[str, ...]:
        """That of the environment's Python, before those that the user has configured."""
        channel = self._python.url.rsplit("/", 2)[0]
        return ("--channel", channel) if channel else ()

    @property
    def _python(self) -> CondaPackage:
        return _package(self._record("python"))

    @property
    def _prefix(self) -> Path:
        return self.environment.python.prefix

    def _record_file(self, name: str) -> Path:
        for file in self._prefix.glob(f"conda-meta/{name}-*.json"):
            if file.stem.rsplit("-", 2)[0] == name:
                return file
        raise Conflict(f"conda has no record of {name} in {self._prefix}")

    def _record(self, name: str) -> dict[str, Any]:
        file = self._record_file(name)
        try:
            return dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError):
            raise BadFileError(file, "conda's record is damaged") from None


def left_to_pixi(changes: CondaChanges, verb: str, specs: Iterable[str]) -> CondaChanges:
    """pixi solves for itself, so each package has what is asked of it in place of a version."""
    parts = (re.split(r"(?=[=!<>~])|$", spec, maxsplit=1) for spec in specs)
    asked = [CondaPackage(name, wanted, "*", "", 0) for name, wanted in parts]
    if verb == "remove":
        return replace(changes, unlink=(*changes.unlink, *asked))
    return replace(changes, link=tuple(dict.fromkeys((*changes.link, *asked))))


def _package(record: Mapping[str, Any]) -> CondaPackage:
    build = record.get("build") or record.get("build_string", "*")
    url, size = record.get("url") or "", record.get("size", 0)
    return CondaPackage(record["name"], record["version"], build, url, size)
