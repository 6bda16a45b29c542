"""Which of its extension modules a package is certain to import, read from its source."""

from __future__ import annotations

import ast
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from nativefix._scene.import_lines import files_run_for, seeming_imports
from nativefix._scene.load_statements import IMPORTERS, called
from nativefix._scene.target import Target

_NEVER_IMPORT_TORCH = sys.stdlib_module_names | {"numpy", "packaging", "typing_extensions"}
_DEFINITION = re.compile(rb"\n(?:def |class |@)")


class EagerImport(NamedTuple):
    package: str
    member: str
    unprepared: bool
    """Nothing that ran before it can have imported torch or loaded a library."""
    is_in_turn: bool
    """Nothing that ran before it can have imported another of the package's modules unseen."""


def eager_imports(target: Target, members: Collection[str]) -> Iterator[EagerImport]:
    """Those of `members` that unconditional imports lead to from a top-level package."""
    # A folder may be a whole site, whose other packages would take seconds to follow.
    tops = {name.partition("/")[0] for name in members}
    follow_all = target.kind != "folder" or not tops.isdisjoint(members)
    sources = target.sources() if members else {}
    extensions = {name.partition(".")[0]: name for name in (*target.lost, *target.members)}
    may_lead_to = _glance_for(sources, members)
    for name in sources:
        package, _, rest = name.partition("/")
        is_entry = rest == "__init__.py" and (follow_all or package in tops)
        if is_entry and may_lead_to(name):
            prepared, walk = False, _Walk(sources, extensions)
            for member in walk.module(package):
                if member is None:
                    prepared = True
                elif member in members:
                    yield EagerImport(package, member, not prepared, walk.has_seen_all)


def _glance_for(
    sources: Mapping[str, Callable[[], bytes]], members: Collection[str]
) -> Callable[[str], bool]:
    """A quick test of whether running a file may import one of the members."""
    wanted = {name.partition(".")[0] for name in members}
    inits = (file for path in (*sources, *wanted) for file in files_run_for(path)[1:])
    folders = {file.rpartition("/")[0] for file in inits}
    within = tuple(f"{path}/" for path in wanted)

    def may_lead_to(entry: str) -> bool:
        glance = seeming_imports(sources, [entry], folders.__contains__)
        return any(f"{path}/".startswith(within) for _, paths in glance for path in paths)

    return may_lead_to


def imports_package(target: Target, package: str) -> bool:
    """Whether importing the target imports another package, wherever that is installed."""
    if not target.mentions(rf" {package}\b(?:(?<=import {package})|(?<=from {package}))".encode()):
        return False
    sources = target.sources()
    pending = [name for name in sources if name.partition("/")[2] == "__init__.py"]
    for name in pending:  # It grows as we go.
        for statement in _imports_that_are_tried(_up_to_last_import(sources[name]())):
            for path in imported_paths(statement, name.split("/")[:-1]):
                if path.partition("/")[0] == package:
                    return True
                pending += [x for x in files_run_for(path) if x in sources and x not in pending]
    return False


def _up_to_last_import(source: bytes) -> list[ast.stmt]:
    """Most of a module is definitions that follow its imports, and parsing them is slow."""
    last = max(source.rfind(start) for start in (b"\nimport", b"\nfrom", b"\ntry"))
    end = _DEFINITION.search(source, max(last, 0))
    # A cut that falls within a string leaves text that does not parse.
    return (end and parse_source(source[: end.start()])) or parse_source(source) or []


def _imports_that_are_tried(statements: list[ast.stmt]) -> Iterator[ast.Import | ast.ImportFrom]:
    for statement in statements:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            yield statement
        elif isinstance(statement, ast.Try):
            yield from _imports_that_are_tried(statement.body)


class _Walk:
    """Yields the members imported, in order, and None where code runs that could do anything."""

    def __init__(
        self, sources: Mapping[str, Callable[[], bytes]], extensions: Mapping[str, str]
    ) -> None:
        self._sources = sources
        self._extensions = extensions
        self._seen: set[str] = set()
        self.has_seen_all = True
        """So far, no code has run that may import the package's own modules in other ways."""

    def module(self, path: str, depth: int = 0) -> Iterator[str | None]:
        if path in self._seen or depth > 50:
            return
        self._seen.add(path)
        parent = path.rpartition("/")[0]
        if parent:
            yield from self.module(parent, depth + 1)
        if f"{path}/__init__.py" in self._sources:
            yield from self._source(f"{path}/__init__.py", depth)
        elif path in self._extensions:
            yield self._extensions[path]
        elif f"{path}.py" in self._sources:
            yield from self._source(f"{path}.py", depth)
        elif not parent and path not in _NEVER_IMPORT_TORCH:
            yield None

    def _source(self, name: str, depth: int) -> Iterator[str | None]:
        statements = parse_source(self._sources[name]())
        if statements is None:
            self.has_seen_all = False
            yield None
            return
        importers = set(IMPORTERS)
        for statement in statements:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                for path in imported_paths(statement, name.split("/")[:-1]):
                    yield from self.module(path, depth + 1)
            elif isinstance(statement, ast.FunctionDef):
                if self.has_seen_all and _may_import(statement, name, importers):
                    importers.add(statement.name)
            elif any(
                isinstance(node, ast.Call | ast.Import | ast.ImportFrom)
                for node in ast.walk(statement)
            ):
                self.has_seen_all &= not _may_import(statement, name, importers)
                yield None


def _may_import(code: ast.stmt, source: str, importers: Collection[str]) -> bool:
    """Whether it imports from the package of its `source` file, or calls one of `importers`."""
    *package, _ = source.split("/")
    for node in ast.walk(code):
        if isinstance(node, ast.Import | ast.ImportFrom):
            if any(path.split("/")[:1] == package[:1] for path in imported_paths(node, package)):
                return True
        elif isinstance(node, ast.Call) and called(node) in importers:
            return True
    return False


def parse_quietly(source: bytes) -> ast.Module:
    """The compiler's warnings about a package's code are not ours to print."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)


def parse_source(source: bytes) -> list[ast.stmt] | None:
    try:
        return parse_quietly(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def imported_paths(statement: ast.Import | ast.ImportFrom, package: list[str]) -> list[str]:
    if isinstance(statement, ast.Import):
        return [alias.name.replace(".", "/") for alias in statement.names]
    base = package[: len(package) - statement.level + 1] if statement.level else []
    module = "/".join([*base, *filter(None, (statement.module or "").split("."))])
    return [module, *(f"{module}/{alias.name}" for alias in statement.names)]
