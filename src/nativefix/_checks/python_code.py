"""Imports in a package's Python code that are certain to fail.

A package that was written for another release of torch or Triton often imports a submodule that
the installed one lacks. Python can conjure modules in many ways, so any doubt acquits.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from nativefix._checks.case import Case
from nativefix._checks.certain_imports import ImportStatement, certain_imports, is_run_by_import
from nativefix._environment.discover import Environment
from nativefix._model.actions import Advice, Replace
from nativefix._model.findings import Finding
from nativefix._platforms.files import Files
from nativefix._support.text import text_if_any

_DOTTED_IMPORT = re.compile(rb"\n(?:    )?(?:from|import) (\w+(?:\.\w+)+)")
_FINDS_MODULES_ITSELF = re.compile(r"meta_path|__path__\s*(?:\+?=|\.|\[:)|declare_namespace")


def absent_submodules(case: Case) -> Iterator[Finding]:
    target = case.target
    if target.kind != "installed" or case.is_torch:
        return
    sources = target.sources()
    own = {name.partition("/")[0] for name in sources}
    lacked = cache(partial(_lacked, case.environment, case.files))
    for name, read in sources.items():
        # Parsing every file would take longer than all the other checks.
        named = map(bytes.decode, _DOTTED_IMPORT.findall(b"\n" + read()))
        suspects = {x for x in named if x.partition(".")[0] not in own and lacked(x)}
        if not suspects:
            continue
        for statement in certain_imports(case.environment, sources, name):
            for module in suspects.intersection(_modules(statement)):
                absent = lacked(module)
                supplied = target.mentions(rf"""modules\W+{re.escape(absent)}["']""".encode())
                if not supplied and is_run_by_import(case.environment, sources, name):
                    yield _finding(case, name, statement.lineno, absent)
                    return


def _finding(case: Case, source: str, line: int, absent: str) -> Finding:
    package = absent.partition(".")[0]
    owners = (x for x in case.environment.distributions.values() if package in x.top_level)
    owner = next((f"{each.name} {each.version}" for each in owners), package)
    return Finding(
        "import-failed",
        "error",
        source,
        f"{case.target.label} imports {absent}, which {owner} does not have",
        (f"in {source}, line {line}; Python says: No module named '{absent}'",),
        actions=(
            Advice(f"Install a release that works with {owner}:"),
            Replace(case.package, source_may_do=False),
        ),
    )


def _lacked(environment: Environment, files: Files, module: str) -> str:
    """The first part of a dotted name that an installed package lacks, or an empty string."""
    top, *rest = module.split(".")
    sites = (x for x in environment.path if x not in environment.python.library_path)
    folder = next((site / top for site in sites if top in files.names(site)), None)
    parents: list[Path] = []
    for depth, part in enumerate(rest, 1):
        names = files.names(folder) if folder else frozenset()
        if folder is None or "__init__.py" not in names:
            return ""
        parents.append(folder)
        if part not in names:
            is_file = any(name.startswith(f"{part}.") for name in names)
            absent = ".".join([top, *rest[:depth]])
            return "" if is_file or _may_conjure(parents, part, names) else absent
        folder /= part
    return ""


def _may_conjure(parents: list[Path], part: str, beside: frozenset[str]) -> bool:
    """Whether a package may provide a submodule that has no file."""
    texts = [text_if_any(folder / "__init__.py") for folder in parents]
    if any(map(_FINDS_MODULES_ITSELF.search, texts)) or re.search(rf"\b{part}\b", texts[-1]):
        return True
    # Names that are registered at run time, such as torch.npu, are meant for the public.
    has_binary = any(name.endswith((".so", ".pyd")) for name in beside)
    return (has_binary or "sys.modules" in texts[-1]) and not part.startswith("_")


def _modules(statement: ImportStatement) -> list[str]:
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    return [] if statement.level else [statement.module or ""]
