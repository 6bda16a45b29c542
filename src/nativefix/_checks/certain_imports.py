"""The import statements that a package's import is certain to run, and cannot do without."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile

from nativefix._environment.discover import Environment
from nativefix._scene.import_lines import files_run_for
from nativefix._scene.python_imports import imported_paths, parse_source

Sources = Mapping[str, Callable[[], bytes]]
ImportStatement = ast.Import | ast.ImportFrom


def is_run_by_import(environment: Environment, sources: Sources, wanted: str) -> bool:
    """By that of one of the top-level packages."""
    entries = (name for name in sources if name.partition("/")[2] == "__init__.py")
    return wanted in files_run_from(environment, sources, entries)


def files_run_from(
    environment: Environment, sources: Sources, entries: Iterable[str]
) -> Iterator[str]:
    """The entries, and then each file as soon as it is known to be imported."""
    yield from (reached := list(entries))
    for name in reached:  # It grows as we go.
        statements = certain_imports(environment, sources, name)
        inside = name.split("/")[:-1]
        for statement in statements:
            first, *members = imported_paths(statement, inside)
            if isinstance(statement, ast.ImportFrom):
                members = [
                    x for x in members if f"{x}.py" not in sources or not _is_bound(sources, x)
                ]
            for path in (first, *members):
                new = [x for x in files_run_for(path) if x in sources and x not in reached]
                if f"{path}/__init__.py" in sources and f"{path}.py" in new:  # The package wins.
                    new.remove(f"{path}.py")
                yield from new
                reached += new


def _is_bound(sources: Sources, path: str) -> bool:
    """Whether the package has something else of that name, which is taken in the module's place."""
    package, _, name = path.rpartition("/")
    text = sources.get(f"{package}/__init__.py", bytes)().decode("utf-8", "replace")
    own = rf"(?:\.|{re.escape(package.replace('/', '.'))}) "
    imported = rf"from (?!{own})\S+ import (?:\([^)]*|.*)\b{name}\b"
    return re.search(rf"(?m)^(?:(?:def |class ){name}\b|{name} =|{imported})", text) is not None


def certain_imports(
    environment: Environment, sources: Sources, name: str
) -> Iterator[ImportStatement]:
    """Those at the top level of a file, or in the blocks that it is certain to enter from there.

    These are an `if` that only asks whether a package is there, a `try` whose every handler
    raises, and a function that it calls, up to where that may return.
    """
    pending = list(reversed(parse_source(sources[name]()) or []))
    functions: dict[str, list[ast.stmt]] = {}
    while pending:
        match statement := pending.pop():
            case ast.Import() | ast.ImportFrom():
                yield statement
            case ast.If(test, body, orelse) if any(
                isinstance(x, ImportStatement) for x in (*body, *orelse)
            ):
                holds = _holds(environment, sources, ast.unparse(test))
                if holds is not None:
                    pending += reversed(body if holds else orelse)
            case ast.Try(body, handlers) if all(map(_raises, handlers)):
                pending += reversed(body)
            case ast.FunctionDef(function, body=body, decorator_list=[]):
                functions[function] = body
            case ast.Expr(ast.Call(ast.Name(function))):
                pending += reversed(_before_return(functions.pop(function, [])))


def _raises(handler: ast.ExceptHandler) -> bool:
    return isinstance(handler.body[-1], ast.Raise) and not _has(handler, ast.Return)


def _before_return(body: list[ast.stmt]) -> list[ast.stmt]:
    """Calling a generator runs none of it."""
    if any(_has(statement, ast.Yield, ast.YieldFrom) for statement in body):
        return []
    return list(takewhile(lambda statement: not _has(statement, ast.Return), body))


def _has(code: ast.AST, *kinds: type[ast.AST]) -> bool:
    return any(isinstance(node, kinds) for node in ast.walk(code))


def _holds(environment: Environment, sources: Sources, test: str, depth: int = 0) -> bool | None:
    """Decides `find_spec("name")`, and a function that returns nothing else. None for the rest."""
    if depth > 3:
        return None
    if negated := re.fullmatch(r"not ([\w.]+\([^()]*\))", test):
        holds = _holds(environment, sources, negated[1], depth + 1)
        return None if holds is None else not holds
    asked = re.fullmatch(r"""[\w.]*find_spec\(["'](\w+)["']\)( is None| is not None)?""", test)
    if asked and any(os.path.isdir(site / asked[1]) for site in environment.path):
        return asked[2] != " is None"
    if called := re.fullmatch(r"(\w+)\(\)", test):
        definition = re.compile(rf"def {called[1]}\(\)[^:\n]*:\s+(.*)".encode())
        bodies = [body for read in sources.values() for body in definition.findall(read())]
        if len(bodies) == 1 and bodies[0].startswith(b"return "):
            returned = bodies[0].removeprefix(b"return ").decode(errors="replace").strip()
            return _holds(environment, sources, returned, depth + 1)
    return None
