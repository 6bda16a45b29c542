"""A Python environment: its interpreter, its packages and its GPU libraries."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from nativefix._core.catalog_rows import TORCH_FOLDER
from nativefix._core.installers import made_by_uv
from nativefix._core.locations import LAYOUTS, Provider, find_locations
from nativefix._environment.distributions import Distribution, find_distributions
from nativefix._environment.interpreter import Interpreter, finding_interpreter
from nativefix._environment.site_files import find_package, site_path
from nativefix._model.frozen import frozen


class Provided(NamedTuple):
    """A library or a folder of them, and what installed it."""

    path: Path
    origin: Provider


@frozen(eq=False)
class Environment:
    """Each part is read when first asked for."""

    python: Interpreter
    variables: Mapping[str, str]

    @cached_property
    def given_path(self) -> tuple[Path, ...]:
        """The entries of PYTHONPATH, if that interpreter reads it."""
        given = self.variables.get("PYTHONPATH", "") if self.python.reads_pythonpath else ""
        return tuple(Path(os.path.abspath(entry)) for entry in given.split(os.pathsep) if entry)

    @cached_property
    def path(self) -> tuple[Path, ...]:
        """`sys.path` as that interpreter would have it, less the current folder."""
        folders = [*self.given_path, *self.python.library_path]
        folders += (folder for site in self.python.site_folders for folder in site_path(site))
        return tuple(folder for folder in dict.fromkeys(folders) if os.path.isdir(folder))

    @cached_property
    def all_distributions(self) -> tuple[Distribution, ...]:
        return tuple(find_distributions(self.path))

    @cached_property
    def distributions(self) -> Mapping[str, Distribution]:
        """By canonical name: the first of each on the import path."""
        first: dict[str, Distribution] = {}
        for distribution in self.all_distributions:
            first.setdefault(distribution.name, distribution)
        return first

    def hiding(self, distribution: Distribution) -> Path | None:
        """What Python imports in place of a distribution's package, from earlier on the path."""
        earlier = self.path[: self.path.index(distribution.site)]
        if all(folder in self.python.library_path for folder in earlier):
            return None
        for folder in earlier:
            for name in sorted(distribution.own_packages):
                if os.path.isfile(folder / name / "__init__.py"):
                    return folder / name
                if os.path.isfile(folder / f"{name}.py"):
                    return folder / f"{name}.py"
        return None

    def package_folders(self, name: str) -> tuple[Path, ...]:
        """The folder that `import name` would load, then the others of that name.

        An editable install keeps its built files in the site folder, apart from its sources.
        """
        folder = find_package(name, self.path)
        return (folder, *(entry / name for entry in self.path)) if folder else ()

    @cached_property
    def torch_library_folder(self) -> Path | None:
        folders = [folder / TORCH_FOLDER for folder in self.package_folders("torch")]
        built = [folder for folder in folders if any(folder.glob("*c10.*"))]
        return next(iter(built or folders), None)

    @cached_property
    def installer(self) -> Literal["pip", "uv", "conda"]:
        """What installed torch; without torch, what manages the environment."""
        prefix = self.python.prefix
        if torch := self.distributions.get("torch"):
            if torch.installer == "uv":
                return "uv"
            return "conda" if any(prefix.glob("conda-meta/pytorch-[0-9]*.json")) else "pip"
        return "uv" if made_by_uv(prefix) else "pip"

    @cached_property
    def library_folders(self) -> tuple[Provided, ...]:
        """Nearest to torch first: its own, pip's, conda's, then the system's toolkits."""
        folders = [Provided(own, "torch")] if (own := self.torch_library_folder) else []
        for provider, _, found in find_locations(
            list(LAYOUTS.values()),
            sites=map(str, self.path),
            prefixes=map(str, [self.python.prefix, self.python.base_prefix]),
            variables=self.variables,
        ):
            folders += (Provided(Path(folder), provider) for folder in found)
        unique: dict[str, Provided] = {}
        for folder in folders:
            if os.path.isdir(folder.path):
                unique.setdefault(os.path.realpath(folder.path), folder)
        return tuple(unique.values())

    def find_library(self, name: str) -> tuple[Provided, ...]:
        """Every installed copy of a library, in the order of `library_folders`."""
        key = name.lower() if name.lower().endswith(".dll") else name
        return tuple(self.libraries.get(key, ()))

    @property
    def prefix_folders(self) -> tuple[Path, ...]:
        """Where wheels put the libraries that they share, as those of TBB, MKL and MPICH do."""
        return self.python.prefix / "lib", self.python.prefix / "Library" / "bin"

    def has_library(self, name: str) -> bool:
        """Whether it is installed, though the loader may not look there."""
        return bool(self.find_library(name)) or any(
            os.path.isfile(folder / name) for folder in self.prefix_folders
        )

    @cached_property
    def libraries(self) -> Mapping[str, list[Provided]]:
        """What `library_folders` hold, by name; the names of DLLs in lower case."""
        found: dict[str, list[Provided]] = {}
        for folder, origin in self.library_folders:
            for file in sorted(folder.glob("*")):
                key = file.name.lower() if file.suffix.lower() == ".dll" else file.name
                found.setdefault(key, []).append(Provided(file, origin))
        return found


def discover(
    python: str | os.PathLike[str] | None = None, variables: Mapping[str, str] | None = None
) -> Environment:
    """The environment of `python`; by default the active virtual or conda one, else our own."""
    with discovering(python, variables) as discovered:
        return discovered()


@contextmanager
def discovering(
    python: str | os.PathLike[str] | None = None, variables: Mapping[str, str] | None = None
) -> Iterator[Callable[[], Environment]]:
    """For a caller with other work to do while the interpreter starts."""
    own = dict(os.environ if variables is None else variables)
    with finding_interpreter(python, own) as found:
        yield lambda: Environment(found(), own)
