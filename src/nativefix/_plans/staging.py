"""Everything that a plan installs, fetched or built and then unpacked in a scratch folder."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from nativefix._environment.discover import Environment
from nativefix._environment.record import looks_binary
from nativefix._errors import BadFileError
from nativefix._model.frozen import frozen
from nativefix._plans.conda import CondaInstaller
from nativefix._plans.journal import Footprint
from nativefix._plans.plan import CondaChanges, CondaPackage, Plan, ProjectSource
from nativefix._plans.scratch import Layer, compose, own_sites, unpack
from nativefix._plans.sources import recorded_files, records_of
from nativefix._releases.candidate import File
from nativefix._releases.finder import Finder
from nativefix._support.progress import Heartbeat, log

Builder = Callable[[ProjectSource, Environment, Path], Path]
"""Builds a wheel for an environment into a folder, and returns it. It may raise `BuildFailure`."""


class Unusable(Exception):
    """A package cannot be built or unpacked, so another may take its place."""

    def __init__(self, name: str, why: str) -> None:
        super().__init__(name, why)
        self.name, self.why = name, why


class BuildFailure(Exception):
    pass


@frozen
class Staged:
    target: Environment
    plan: Plan
    wheels: Mapping[str, Path]
    layers: Mapping[str, Layer]
    """By the name of the wheel's package. Those of conda share the empty name."""

    def scratch_environment(self, folder: Path) -> Environment:
        gone = {*self._replaced_files(), *self.plan.deletions}
        gone |= {file.parent / "__pycache__" for file in gone if file.suffix == ".py"}
        return compose(self.target, folder, list(self.layers.values()), gone)

    @property
    def installed_wheels(self) -> dict[str, Path]:
        """An editable install stays as it is, and only gets new binaries."""
        editable = {name for name, source in self.plan.builds.items() if source.editable}
        return {name: wheel for name, wheel in self.wheels.items() if name not in editable}

    def editable_binaries(self) -> Iterator[tuple[Path, Path]]:
        """Each binary that was built for an editable install, and its place among the sources."""
        for name in self.wheels.keys() - self.installed_wheels.keys():
            site, old = self.layers[name].site, self.target.distributions[name].binaries
            folders = {Path(member).parent: file.parent for member, file in old.items()}
            for file in site.rglob("*"):
                folder = folders.get(file.parent.relative_to(site))
                if folder and looks_binary(file.name):
                    yield file, folder / file.name

    def new_files(self) -> Iterator[Path]:
        for name in self.installed_wheels:
            yield from self.layers[name].destinations(self.target)

    def footprint(self, more: Iterable[Path]) -> Footprint:
        files = {*more, *self.new_files(), *(place for _, place in self.editable_binaries())}
        files |= {*self._replaced_files(), *self.plan.deletions}
        files |= {file for path in self.plan.deletions for file in path.rglob("*")}
        files.add(self.target.python.prefix / ".lock")  # uv leaves it there.
        if self.plan.conda != CondaChanges():
            files.add(self.target.python.prefix / "conda-meta" / "history")
            files.update(self.layers[""].destinations(self.target) if "" in self.layers else ())
        return Footprint(files, own_sites(self.target), self.plan.changed)

    def _replaced_files(self) -> Iterator[Path]:
        """Packages outside the environment's own folders are only hidden by the new ones."""
        for each in records_of({*self.wheels, *self.plan.removals}, own_sites(self.target)):
            yield from recorded_files(each)
        for package in (*self.plan.conda.unlink, *self.plan.conda.again):
            yield from CondaInstaller(self.target).files_of(package.name)


class Stage:
    """It keeps what it has made, for the plans that follow a failed one."""

    def __init__(self, target: Environment, finder: Finder, build: Builder, folder: Path) -> None:
        self._target, self._finder, self._build, self._folder = target, finder, build, folder
        self._unpacked: dict[Path, Layer] = {}
        self._built: dict[tuple[ProjectSource, str | None], Path] = {}
        self._conda: dict[tuple[CondaPackage, ...], Layer] = {}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def prepare(self, plan: Plan) -> Staged:
        """Builds come last, and are made against what the rest of the plan installs."""
        wheels, layers, heartbeat = {}, {}, Heartbeat()
        for number, (name, candidate) in enumerate(plan.wheels.items(), 1):
            heartbeat.say("preparing %s, %d of %d", name, number, len(plan.wheels))
            wheels[name] = self._finder.download(candidate.file)
            layers[name] = self._layer(name, wheels[name])
        if packages := (*plan.conda.link, *plan.conda.again):
            layers[""] = self._conda_layer(packages)
        for name, source in plan.builds.items():
            key = (source, plan.chosen.get("torch"))
            if key not in self._built:
                so_far = Staged(self._target, plan, wheels, layers)
                self._built[key] = self._wheel_from(name, source, so_far)
            wheels[name], layers[name] = self._built[key], self._layer(name, self._built[key])
        return Staged(self._target, plan, wheels, layers)

    def _wheel_from(self, name: str, source: ProjectSource, so_far: Staged) -> Path:
        if isinstance(source.location, File):
            source = replace(source, location=str(self._finder.download(source.location)))
        log.info("building %s", name)
        environment = so_far.scratch_environment(self.new_folder()) if so_far.layers else None
        try:
            return self._build(source, environment or self._target, self.new_folder())
        except BuildFailure as failure:
            raise Unusable(name, f"rebuilding {name} failed: {failure}") from None

    def _layer(self, name: str, wheel: Path) -> Layer:
        if wheel not in self._unpacked:
            try:
                self._unpacked[wheel] = unpack(wheel, self.new_folder(), self._target)
            except BadFileError as error:
                raise Unusable(name, str(error)) from None
        return self._unpacked[wheel]

    def _conda_layer(self, packages: tuple[CondaPackage, ...]) -> Layer:
        if packages not in self._conda:
            prefix, python = self.new_folder() / "prefix", self._target.python
            CondaInstaller(self._target).unpack(packages, prefix)
            site = prefix / python.platlib.relative_to(python.prefix)
            self._conda[packages] = Layer(site, prefix)
        return self._conda[packages]
