"""The releases of a package that will load in an environment, best first.

with open_finder(environment, machine) as finder:
    best = next(iter(finder.search(Requirement("xformers"))), None)
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from nativefix._environment.discover import Environment
from nativefix._errors import BadFileError
from nativefix._model.frozen import frozen
from nativefix._model.gpu import Machine
from nativefix._releases.candidate import Candidate, File, PassedOver
from nativefix._releases.declared import Demands
from nativefix._releases.indexes import Indexes, as_url, shown
from nativefix._releases.installable import best_wheels, newest_source
from nativefix._releases.judge import ReleaseJudge
from nativefix._releases.pip_settings import pip_settings
from nativefix._releases.repository import Repository
from nativefix._releases.search import Search
from nativefix._releases.uv_settings import uv_settings
from nativefix._stacks.torch.installation import Torch, installed_torch


@frozen
class Finder:
    _repository: Repository
    _environment: Environment
    _machine: Machine
    _awaited: tuple[Requirement, ...] = ()

    def search(self, requirement: Requirement) -> Search:
        """The installed torch and NumPy stay as they are, unless one of them is asked for."""
        repository, python = self._repository, self._environment.python
        name, pre = canonicalize_name(requirement.name), bool(repository.indexes.pre)
        judge = ReleaseJudge(
            requirement, repository, self._environment, self._machine, self._awaited
        )
        files = repository.listing.files(name, judge.demands.torch)
        choices = best_wheels(files, requirement.specifier, python, pre=pre)
        source = newest_source(files, requirement.specifier, python, pre=pre)
        return Search(_in_order(name, choices, judge.demands), source, judge)

    def files(self, requirement: Requirement) -> list[File]:
        """The best wheel of each release for this Python, newest first, and not judged."""
        return list(self._repository.wheels(requirement, self._torch))

    def describe(self, file: File) -> Candidate:
        """The size and the requirements of a wheel, which is not judged."""
        return self._repository.describe(file)

    def download(self, file: File) -> Path:
        """The whole file under its own name, checked against its hash. It must not be changed."""
        return self._repository.store.download(file)

    def beside(self, candidates: Sequence[Candidate]) -> Finder:
        """A finder that judges as if these were installed, such as another torch or NumPy."""
        sites = [str(self._repository.store.unpacked(each.file).site) for each in candidates]
        variables = self._environment.variables
        path = os.pathsep.join([*sites, variables.get("PYTHONPATH", "")])
        return replace(
            self,
            _environment=replace(self._environment, variables={**variables, "PYTHONPATH": path}),
            _awaited=(*self._awaited, *(x for each in candidates for x in each.requires)),
        )

    def within(self, environment: Environment) -> Finder:
        """A finder that judges in another environment, such as an overlay."""
        return replace(self, _environment=environment, _awaited=())

    @property
    def looks_where_pip_does(self) -> bool:
        return set(self._repository.indexes.urls) == set(pip_settings(self._environment).urls)

    def places(self, name: str) -> list[str]:
        """Where a project is looked for, without credentials."""
        indexes = self._repository.listing.index_urls(canonicalize_name(name))
        return [shown(url) for url in (*self._repository.indexes.find_links, *indexes)]

    @property
    def installer_variables(self) -> Mapping[str, str]:
        """PIP_* and UV_* variables that give an installer the same indexes. Never show them."""
        indexes = self._repository.indexes
        default, *others = self._behind(indexes.default) or [indexes.default]
        others += (x for url in indexes.extra for x in self._behind(url))
        extra = " ".join(filter(None, () if indexes.no_index else others))
        variables = {
            "PIP_INDEX_URL": default,
            "PIP_EXTRA_INDEX_URL": extra,
            "PIP_FIND_LINKS": " ".join(indexes.find_links),
            "PIP_NO_INDEX": "1" if indexes.no_index else None,
            "PIP_TRUSTED_HOST": " ".join(indexes.trusted_hosts),
            "UV_DEFAULT_INDEX": default,
            "UV_EXTRA_INDEX_URL": extra,
            "UV_FIND_LINKS": ",".join(indexes.find_links),
            "UV_INDEX_STRATEGY": None if indexes.first_only else "unsafe-best-match",
            "UV_INSECURE_HOST": " ".join(indexes.trusted_hosts),
        }
        return {name: value for name, value in variables.items() if value}

    def _behind(self, url: str | None) -> list[str | None]:
        """Installers know no front pages, so they are given the indexes that suit this torch."""
        if url is None or self._repository.indexes.no_index:
            return []
        return [*self._repository.listing.front_pages.indexes_at(url, self._torch)]

    @property
    def _torch(self) -> Torch | None:
        try:
            return installed_torch(self._environment)
        except BadFileError:  # A damaged torch may be the very thing that is being replaced.
            return None


@contextmanager
def open_finder(
    environment: Environment,
    machine: Machine,
    *,
    index_url: str | None = None,
    extra_index_urls: Sequence[str] = (),
    find_links: Sequence[str] = (),
    no_index: bool = False,
    pre: bool = False,
) -> Iterator[Finder]:
    """The keywords mean what pip's flags mean, and add to the installers' own settings."""
    given = Indexes(
        default=as_url(index_url) if index_url else None,
        extra=tuple(map(as_url, extra_index_urls)),
        find_links=tuple(map(as_url, find_links)),
        no_index=no_index or None,
        pre=pre or None,
    )
    with closing(Repository(given.over(configured(environment)), environment.python)) as repository:
        yield Finder(repository, environment, machine)


def configured(environment: Environment) -> Indexes:
    """The settings of pip and of uv. Where they differ, those of the environment's installer."""
    pip, uv = pip_settings(environment), uv_settings(environment.variables)
    if environment.installer == "uv":
        return uv.over(pip).over(Indexes(first_only=bool(uv.extra)))
    return pip.over(uv)


def _in_order(
    name: str, choices: Sequence[File | PassedOver], demands: Demands
) -> list[File | PassedOver]:
    """Newest first, and the builds of one version by how well their labels suit."""
    pin = demands.pinned_by_torch.get(name, SpecifierSet())

    def allowed(choice: File | PassedOver) -> File | PassedOver:
        if isinstance(choice, PassedOver) or pin.contains(choice.version, prereleases=True):
            return choice
        return PassedOver(str(choice.version), f"torch requires {name}{pin}", "requirement")

    def preference(choice: File | PassedOver) -> tuple[Version, tuple[int, ...]]:
        label = demands.label_preference(choice) if isinstance(choice, File) else ()
        return Version(Version(str(choice.version)).public), label

    return sorted(map(allowed, choices), key=preference, reverse=True)
