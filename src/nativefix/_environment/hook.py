"""The import hook that `nativefix hook install` has put into an environment."""

from __future__ import annotations

import json
from pathlib import Path

from nativefix._environment import embedded
from nativefix._environment.discover import Environment
from nativefix._environment.interpreter import Interpreter
from nativefix._model.frozen import frozen

PACKAGE = "_nativefix_hook"
# A Python that reads .start files (PEP 829) ignores the imports in a .pth file of the same name.
TRIGGERS = {
    "nativefix-hook.start": f"{PACKAGE}:start\n",
    "nativefix-hook.pth": f"import {PACKAGE}; {PACKAGE}.start()\n",
}


@frozen
class InstalledHook:
    version: str | None
    """Of the nativefix that installed it. None if its settings are damaged."""
    analyser: str | None
    """The interpreter that explains failures. None if the settings are not in our format."""
    files: tuple[str, ...]
    complete: bool
    blocked_by: Path | None
    """The ._pth file that keeps Python from starting it."""

    @property
    def sees_compiled_code(self) -> bool:
        """Whether it sees to the libraries that compiled code opens. The first release did not."""
        return "_core/opened.py" in self.files


def read_hook(python: Interpreter) -> InstalledHook | None:
    """A hook is judged by its own list of files. The first release kept none."""
    site = python.platlib
    if not any((site / name).exists() for name in TRIGGERS):
        return None
    # The hook's code is slow to import, and most environments have no hook.
    from nativefix._runtime.analysis import FORMAT, SETTINGS_FILE, stored_analyser

    try:
        settings = json.loads((site / PACKAGE / SETTINGS_FILE).read_bytes())
        ours = settings["format"] == FORMAT
        analyser = stored_analyser(settings, str(site / PACKAGE)).python if ours else None
        version = str(settings["version"])
        files = tuple(settings.get("files", ["__init__.py", "_runtime/hook.py"]))
    except (OSError, ValueError, TypeError, KeyError):
        version, analyser, files = None, None, ()
    parts = [*TRIGGERS, *(f"{PACKAGE}/{name}" for name in files)]
    complete = bool(files) and all((site / name).is_file() for name in parts)
    path_file = embedded.path_file(python)
    blocked = path_file and not embedded.imports_site(path_file.read_bytes())
    return InstalledHook(version, analyser, files, complete, path_file if blocked else None)


def active_hook(environment: Environment) -> InstalledHook | None:
    """The hook with which its interpreter starts."""
    off = environment.variables.get("NATIVEFIX_HOOK") == "0"
    hook = None if off else read_hook(environment.python)
    return hook if hook and hook.complete and not hook.blocked_by else None


def hooks_copy(environment: Environment, name: str) -> Path | None:
    """The file that a hook preloads for a torch or GPU library that the loader would miss.

    Every hook does so for what extension modules link, and for what ctypes opens.
    """
    from nativefix._runtime.closure import library_of

    copies = environment.find_library(name) if library_of(name) else ()
    return copies[0].path if copies else None
