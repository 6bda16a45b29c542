"""Whether Python would find a module that stands outside any regular package."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from nativefix._environment.discover import Environment
from nativefix._environment.site_files import find_package, may_provide_unseen
from nativefix._platforms.files import Files

_SUFFIXES = (".py", ".pyc", ".so", ".pyd")
_REMOVED = {
    (3, 12): "asynchat asyncore distutils imp smtpd",
    (3, 13): "aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap msilib nis nntplib "
    "ossaudiodev pipes sndhdr spwd sunau telnetlib uu xdrlib",
}
REMOVED_IN = {name: version for version, names in _REMOVED.items() for name in names.split()}
"""The releases of Python that dropped modules of the standard library."""


class ImportPath:
    """A module is given as a path, like "cuda/bindings". Any doubt counts as found."""

    def __init__(self, environment: Environment, files: Files) -> None:
        self._environment, self._files = environment, files
        self._known: dict[str, tuple[Path, ...] | None] = {"": environment.path}
        self._stems: dict[Path, set[str]] = {}

    def absent(self, path: str) -> str:
        """The dotted name of the first part that is not there, or an empty string."""
        if not path or self._portions(path) != ():
            return ""
        return self.absent(path.rpartition("/")[0]) or path.replace("/", ".")

    def is_namespace(self, path: str) -> bool:
        return bool(self._portions(path))

    def _portions(self, path: str) -> tuple[Path, ...] | None:
        """The folders of a namespace package, and so none for what is absent. Else None."""
        if path not in self._known:
            parent, _, name = path.rpartition("/")
            above = self._portions(parent)
            found = self._search(name, above) if above else above
            is_excused = found == () and above and self._may_come_from_elsewhere(path)
            self._known[path] = None if is_excused else found
        return self._known[path]

    def _search(self, name: str, folders: tuple[Path, ...]) -> tuple[Path, ...] | None:
        if any(name in self._modules_in(folder) for folder in folders):
            return None
        inner = tuple(folder / name for folder in folders if name in self._files.names(folder))
        return None if any("__init__" in self._modules_in(folder) for folder in inner) else inner

    def _modules_in(self, folder: Path) -> set[str]:
        if folder not in self._stems:
            files = (name for name in self._files.names(folder) if name.endswith(_SUFFIXES))
            self._stems[folder] = {name.partition(".")[0] for name in files}
        return self._stems[folder]

    def _may_come_from_elsewhere(self, path: str) -> bool:
        """From the interpreter itself, an archive, or code that runs at start-up."""
        environment, top = self._environment, path.partition("/")[0]
        if top in REMOVED_IN:
            has_stand_in = top == "distutils" and "setuptools" in environment.distributions
            return has_stand_in or environment.python.version < REMOVED_IN[top]
        # Another release of Python has other built-in modules, but those are private.
        if top in sys.stdlib_module_names or path.rpartition("/")[2].startswith("_"):
            return True
        sites = (x for x in environment.path if x not in environment.python.library_path)
        entries = (name for folder in environment.path for name in self._files.names(folder))
        return (
            any(map(os.path.isfile, environment.given_path))
            or any(name.endswith(".egg") for name in entries)
            or any(top in x.top_level for x in environment.all_distributions if x.is_editable)
            or any(may_provide_unseen(site, top) for site in sites)
            or find_package(top, environment.path) is not None
        )
