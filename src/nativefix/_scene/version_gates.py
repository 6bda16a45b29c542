"""A package's own check of torch's version, after which it warns and does without its binaries.

The top level of `__init__.py` is followed for one version of torch at a time. Nothing is executed:
only constants, versions and comparisons have values. Any other `if`, such as one on a variable of
the environment, counts as not taken, but for the binaries that it may load.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from packaging.version import Version

from nativefix._scene.load_statements import OPENERS, called
from nativefix._scene.python_imports import eager_imports, imported_paths, parse_source
from nativefix._scene.target import Target
from nativefix._stacks.torch import index as torch_index

_WARNINGS = ("warn", "warning", "warn_once", "warning_once")
_PARSES = re.compile(r"(?i)parse|^version$")
_COMPARISONS: Mapping[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda x, among: x in among,
    ast.NotIn: lambda x, among: x not in among,
}
_UNKNOWN: Any = object()
_MAX_STEPS = 10_000


class Refusal(NamedTuple):
    file: str
    line: int
    """That of the warning."""
    accepted: tuple[str, ...]
    """The published versions of torch beside which it loads them and does not warn."""


def refusal_of(target: Target, torch: str) -> Refusal | None:
    """None too if the outcome does not turn on torch's version, or cannot be told."""
    if not re.fullmatch(r"\d+\.\d+\.\d+(?:\+.*)?", torch):  # Each has its own rule for nightlies.
        return None
    for file, statements in _gated_files(target):
        refused = _Run(target, file, torch).through(statements)
        if refused and refused.warnings and not refused.may_load:
            known = (each.version for each in torch_index.index().versions)
            runs = {x: _Run(target, file, x).through(statements) for x in known}
            line = refused.warnings[-1]
            accepted = [x for x, r in runs.items() if r and r.may_load and line not in r.warnings]
            if accepted and not any(eager_imports(target, target.members)):
                return Refusal(file, line, tuple(accepted))
    return None


def _gated_files(target: Target) -> Iterator[tuple[str, list[ast.stmt]]]:
    for name, read in target.sources().items():
        if name.partition("/")[2] == "__init__.py" and b"torch.__version__" in (text := read()):
            yield name, parse_source(text) or []


class _Undecided(Exception):
    pass


class _TorchVersion(str):
    """Unlike other strings, `torch.__version__` is compared by its numbers."""


class _Run:
    def __init__(self, target: Target, file: str, torch: str) -> None:
        self._package, self._own_version = file.split("/")[:-1], target.version or _UNKNOWN
        self._modules = {name.partition(".")[0] for name in target.members}
        self._torch, self._loaders, self._steps = _TorchVersion(torch), set(OPENERS), 0
        self._values: dict[str, Any] = {}
        self.may_load = False
        self.warnings: list[int] = []

    def through(self, statements: list[ast.stmt]) -> _Run | None:
        try:
            self._block(statements)
        except (_Undecided, TypeError, ValueError, RecursionError):
            return None
        return self

    def _block(self, statements: list[ast.stmt]) -> ast.stmt | None:
        """Return the `break` or `continue` that ends it."""
        return next(filter(None, map(self._statement, statements)), None)

    def _statement(self, statement: ast.stmt) -> ast.stmt | None:
        self._steps += 1
        if self._steps > _MAX_STEPS or isinstance(statement, ast.Raise):
            raise _Undecided
        match statement:
            case ast.Break() | ast.Continue():
                return statement
            case ast.If(test, body, orelse):
                if (holds := self._value(test)) is _UNKNOWN:
                    self.may_load |= self._loads([test, *body])
                return self._block(body if holds and holds is not _UNKNOWN else orelse)
            case ast.Try(body, _, orelse, finalbody):
                return self._block([*body, *orelse, *finalbody])
            case ast.For(name, among, body, orelse) if type(items := self._value(among)) is tuple:
                return self._loop(name, items, body, orelse)
            case ast.FunctionDef(name, body=body):
                self._loaders.update([name] if self._loads(body) else ())
            case _:
                self._plain(statement)
        return None

    def _loop(
        self, name: ast.expr, items: tuple[Any, ...], body: list[ast.stmt], orelse: list[ast.stmt]
    ) -> ast.stmt | None:
        for item in items:
            self._bind(name, item)
            if isinstance(self._block(body), ast.Break):
                return None
        return self._block(orelse)

    def _plain(self, statement: ast.stmt) -> None:
        self.may_load |= self._loads([statement])
        match statement:
            case ast.Expr(call) if called(call) in _WARNINGS:
                self.warnings.append(statement.lineno)
            case ast.Assign([name], value) | ast.AnnAssign(name, _, ast.expr() as value):
                self._bind(name, self._value(value))
            case _:
                self._bind(statement, _UNKNOWN)

    def _bind(self, names: ast.AST, value: Any) -> None:
        if isinstance(names, ast.Name):
            self._values[names.id] = value
        elif isinstance(names, ast.Tuple) and type(value) is tuple:
            for name, part in zip(names.elts, value, strict=True):
                self._bind(name, part)
        else:
            used = (node for node in ast.walk(names) if isinstance(node, ast.Name))
            self._values |= {x.id: _UNKNOWN for x in used if isinstance(x.ctx, ast.Store)}

    def _loads(self, code: Collection[ast.AST]) -> bool:
        nodes = [node for each in code for node in ast.walk(each)]
        imports = (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
        paths = (path for each in imports for path in imported_paths(each, self._package))
        return not (
            self._loaders.isdisjoint(map(called, nodes)) and self._modules.isdisjoint(paths)
        )

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name("__version__"):
                return self._own_version
            case ast.Name(name):
                return self._values.get(name, _UNKNOWN)
            case ast.Attribute(ast.Name("torch"), "__version__"):
                return self._torch
            case ast.List(items) | ast.Tuple(items):
                return self._apply(lambda *values: values, *items)
            case ast.UnaryOp(ast.Not(), operand):
                return self._apply(operator.not_, operand)
            case ast.BoolOp(kind, operands):
                return _combined(list(map(self._value, operands)), isinstance(kind, ast.Or))
            case ast.Compare(left, [kind], [right]) if type(kind) in _COMPARISONS:
                return self._apply(lambda a, b: _compared(a, type(kind), b), left, right)
            case ast.Call(ast.Attribute(text, "startswith"), [start], []):
                return self._apply(str.startswith, text, start)
            case ast.Call(ast.Name("str"), [argument], []):
                return self._apply(str, argument)
            case ast.Call(_, [argument], []) if _PARSES.search(called(node)):
                return self._apply(_parsed, argument)
        return _UNKNOWN

    def _apply(self, function: Callable[..., Any], *arguments: ast.expr) -> Any:
        values = list(map(self._value, arguments))
        return _UNKNOWN if any(x is _UNKNOWN for x in values) else function(*values)


def _combined(values: list[Any], is_or: bool) -> Any:
    """What stands beside a version in one test may be meant to overrule it."""
    known = [bool(each) for each in values if each is not _UNKNOWN]
    if is_or in known or len(known) == len(values):
        return any(known) if is_or else all(known)
    if known:
        raise _Undecided
    return _UNKNOWN


def _compared(left: Any, kind: type, right: Any) -> Any:
    has_version = any(isinstance(each, Version | _TorchVersion) for each in (left, right))
    if has_version and kind not in (ast.In, ast.NotIn):
        left, right = _parsed(left), _parsed(right)
    return _UNKNOWN if _UNKNOWN in (left, right) else _COMPARISONS[kind](left, right)


def _parsed(value: Any) -> Any:
    """A version without its label, from a text or from a tuple of numbers."""
    text = ".".join(map(str, value)) if type(value) is tuple else str(value)
    return Version(text.partition("+")[0]) if text[:1].isdigit() else _UNKNOWN
