"""Who finds an installed GPU library that the loader would miss: the package, or the hook."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from nativefix._core.catalog import kind_of
from nativefix._environment.discover import Environment
from nativefix._environment.hook import InstalledHook, active_hook, hooks_copy
from nativefix._model.frozen import frozen
from nativefix._model.load import Lookup, Module
from nativefix._platforms.process import Process
from nativefix._scene.target import Target


@frozen
class Finders:
    """Only an installed package has any: a wheel or a lone file may be used anywhere."""

    target: Target
    environment: Environment

    @cached_property
    def hook(self) -> InstalledHook | None:
        return active_hook(self.environment) if self.target.kind == "installed" else None

    def preload(self, process: Process, missing: Iterable[Lookup], *, by_python: bool) -> bool:
        """Load what they would find, with what that needs. Return whether there was anything.

        `by_python` says that Python starts the load, through an import or through ctypes.
        """
        return self._preload(process, missing, by_python, set())

    def _preload(
        self, process: Process, missing: Iterable[Lookup], by_python: bool, tried: set[str]
    ) -> bool:
        found = False
        for lookup in missing:
            if lookup.name not in tried and (module := self._find(lookup, by_python)):
                tried.add(lookup.name)
                attempt = process.fork().open(module, bind=False)
                self._preload(process, attempt.missing_libraries, by_python, tried)
                process.open(module, bind=False)
                found = True
        return found

    def _find(self, lookup: Lookup, by_python: bool) -> Module | None:
        target, name, user = self.target, lookup.name, lookup.needed_by
        if target.kind != "installed" or lookup.rejected or user is None:
            return None
        copies = self.environment.find_library(name) if kind_of(name) in ("cuda", "rocm") else ()
        searched = target.stack.finds(target, user.binary.format) if copies else ()
        path: Path | None = next((path for path, origin in copies if origin in searched), None)
        if path is None and self.hook and (by_python or self.hook.sees_compiled_code):
            path = hooks_copy(self.environment, name)
        return target.files.readable(path) if path else None
