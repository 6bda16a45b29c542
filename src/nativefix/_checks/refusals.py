"""Packages whose import refuses the installed release of something that they require.

Most requirements that are not met do no harm, so the metadata only tells where to look. It takes a
check in the package's code as well, which its import is certain to run and to fail.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from packaging.utils import canonicalize_name

from nativefix._checks.certain_imports import is_run_by_import
from nativefix._environment.discover import Environment
from nativefix._environment.distributions import Distribution
from nativefix._environment.requirements import applying, marker_values
from nativefix._model.actions import Advice, Replace, Require
from nativefix._model.findings import Finding
from nativefix._platforms.faults import installed
from nativefix._scene.on_disk import sources_on_disk
from nativefix._scene.python_imports import parse_source
from nativefix._stacks.registry import FRAMEWORKS, stack_of
from nativefix._support.text import numbers

_OPERATORS: Mapping[type, Callable[[Any, Any], bool]]
_OPERATORS = {ast.Lt: operator.lt, ast.Gt: operator.gt, ast.GtE: operator.ge}
_CONSTANT = re.compile(r"\(\d+(?:, \d+)+\)|[\w.]+\('\d+(?:\.\d+)+'\)")
_NAME = re.compile(r"(?<![\w.'])[A-Za-z_]\w*")
_LONGEST = 200


def refused_requirements(environment: Environment, package: Distribution) -> Iterator[Finding]:
    for requirement in applying(package.bounds, marker_values(environment.python)):
        other = environment.distributions.get(canonicalize_name(requirement.name))
        if other is None or requirement.specifier.contains(other.version, prereleases=True):
            continue
        if where := _refusal(environment, package, other):
            # Another torch would cost more than this package is likely to be worth.
            its_way = () if other.name in FRAMEWORKS else (Require((str(requirement),)),)
            yield Finding(
                "import-failed",
                "error",
                package.name,
                f"{package.name} {package.version} refuses to import "
                f"beside {other.name} {other.version}",
                (f"it requires {requirement}, and checks that {where}",),
                actions=(
                    Advice("Make them agree. Do one of:"),
                    Replace(installed(package), source_may_do=False),
                    *its_way,
                ),
                package=package.name,
            )


def _refusal(environment: Environment, package: Distribution, other: Distribution) -> str | None:
    """Where the package's code does so."""
    stack = stack_of(package.name)
    if (stack.name, stack.plugs_into) == (package.name, other.name):
        return "on import"
    sources = sources_on_disk({top: package.site / top for top in package.own_packages})()
    for name, read in sources.items():
        text = read()
        if b"raise" in text and (b"__version__" in text or b"version(" in text):
            for line, left, comparison, right in _guards(parse_source(text) or [], {}):
                fails = _fails(other, left, comparison, right)
                if fails and is_run_by_import(environment, sources, name):
                    return f"in {name}, line {line}"
    return None


def _fails(other: Distribution, left: str, comparison: ast.cmpop, right: str) -> bool:
    tops = "|".join(map(re.escape, other.top_level))
    its_version = rf"\b(?:{tops})\.__version__\b|version\('?(?:{tops})'?\)"
    compare = _OPERATORS.get(type(comparison))
    if compare and re.search(its_version, left) and _CONSTANT.fullmatch(right):
        limit = numbers(right[right.index("(") :])
        return compare((*numbers(other.version), 0, 0)[: len(limit)], limit)
    return False


def _guards(
    statements: list[ast.stmt], known: Mapping[str, str], *, in_function: bool = False
) -> Iterator[tuple[int, str, ast.cmpop, str]]:
    """The comparisons that are certain to be made, and to raise if they hold, with their lines.

    Their operands are spelled out: a name gives way to what was imported as it or assigned to it.
    """
    values, functions = dict(known), dict[str, list[ast.stmt]]()

    def spelled(node: ast.expr) -> str:
        return _NAME.sub(lambda name: values.get(name[0], name[0]), ast.unparse(node))[:_LONGEST]

    for statement in statements:
        match statement:
            case ast.FunctionDef(name, body=body, decorator_list=[]):
                functions[name] = body
            case ast.Expr(ast.Call(ast.Name(name), [], [])):
                yield from _guards(functions.pop(name, []), values, in_function=True)
            case ast.Import(names):
                values |= {x.asname: x.name for x in names if x.asname}
            case ast.ImportFrom(module, names):
                values |= {x.asname or x.name: f"{module}.{x.name}" for x in names}
            case ast.Assign([ast.Name(name)], value):
                values[name] = spelled(value)
            case _:
                for test in _raising_tests(statement):
                    left, right = spelled(test.left), spelled(test.comparators[0])
                    yield test.lineno, left, test.ops[0], right
                nodes = list(ast.walk(statement))
                if in_function and any(isinstance(node, ast.Return) for node in nodes):
                    return
                used = (node for node in nodes if isinstance(node, ast.Name))
                values |= {each.id: "?" for each in used if isinstance(each.ctx, ast.Store)}


def _raising_tests(statement: ast.stmt) -> Iterator[ast.Compare]:
    """Those of an `if` and its `elif`s, up to the first arm that does not end in `raise`."""
    if isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Raise):
        if isinstance(statement.test, ast.Compare) and len(statement.test.ops) == 1:
            yield statement.test
        for other in statement.orelse[:1]:
            yield from _raising_tests(other)
