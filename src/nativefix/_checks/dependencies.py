"""Packages whose import needs another that is not installed, as after `pip install --no-deps`.

An unmet requirement alone is no fault, and many a package imports what it does not require. So the
code decides, and the metadata only tells what to install.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice

from nativefix._checks.certain_imports import Sources, certain_imports, files_run_from
from nativefix._checks.dependency_advice import provides, remedy_for
from nativefix._environment.discover import Environment
from nativefix._model.findings import Finding
from nativefix._scene.entry_modules import modules_of
from nativefix._scene.import_lines import files_run_for, seeming_imports
from nativefix._scene.import_path import ImportPath
from nativefix._scene.on_disk import reader_under, sources_on_disk
from nativefix._scene.python_imports import imported_paths
from nativefix._scene.required import RequiredLibraries
from nativefix._scene.target import Target
from nativefix._stacks.registry import FRAMEWORKS

_SUPPLIES_MODULES = rb"sys\.path\b(?!\s*[:)])|meta_path|addsitedir"


def absent_dependencies(target: Target, environment: Environment) -> Iterator[Finding]:
    """At most one finding, whose remedy brings all that the package requires."""
    distribution = environment.distributions.get(target.name)
    if distribution is None or distribution.site != target.site:
        return
    if not target.members:  # Nothing has told where its code is, as with jax.
        packages = {top: target.site / top for top in distribution.product_packages}
        target = replace(target, sources=sources_on_disk(packages))
    sources, entries = _sources(target, environment)
    found, may_supply = ImportPath(environment, target.files), cache(partial(_may_supply, target))
    is_vendored = cache(partial(_is_vendored, target, environment))

    def lacked(path: str) -> str:
        module = found.absent(path.removesuffix("/*"))
        return module if module and not may_supply(module) else ""

    def has_submodules(path: str) -> bool:
        return f"{path}/__init__.py" in sources or found.is_namespace(path)

    glance = seeming_imports(sources, entries, has_submodules)
    faults: dict[str, tuple[str, int]] = {}
    for name in (name for name, paths in glance if any(map(lacked, paths))):
        for statement in certain_imports(environment, sources, name):
            paths = () if getattr(statement, "level", 0) else imported_paths(statement, [])
            module = next(filter(None, map(lacked, paths)), "")
            if module and not is_vendored(module):
                faults.setdefault(name, (module, statement.lineno))
    run = files_run_from(environment, sources, entries) if faults else ()
    for name in islice(filter(faults.__contains__, run), 1):
        module, line = faults[name]
        # A folder on PYTHONPATH is often one of several that are put together only later.
        is_staged = target.site in environment.given_path
        yield Finding(
            "unchecked" if is_staged else "import-failed",
            "note" if is_staged else "error",
            name,
            f"{target.label} imports {module}, which is not installed",
            (f"in {name}, line {line}",),
            actions=remedy_for(target, environment, module),
        )


def _sources(target: Target, environment: Environment) -> tuple[Sources, list[str]]:
    """And those of them that its import starts with."""
    if target.name in FRAMEWORKS:  # Its first file must do, since the rest are thousands.
        first = f"{target.name}/__init__.py"
        return {first: partial(reader_under(target.site), first)}, [first]
    paths = [name.replace(".", "/") for name in modules_of(target.name, environment)]
    # The source of a compiled module may lie beside it, and import Cython.
    compiled = {f"{name.partition('.')[0]}.py" for name in target.members}
    sources = {name: read for name, read in target.sources().items() if name not in compiled}
    return sources, [file for path in paths for file in files_run_for(path) if file in sources]


def _may_supply(target: Target, module: str) -> bool:
    """Whether the package may make it importable itself. It would not, if it requires it."""
    registers = rf"""modules\W+(?:setdefault\W+)?{re.escape(module)}["']""".encode()
    if target.mentions(registers):
        return True
    is_required = any(provides(each.name, module) for each in target.requirements)
    return not is_required and target.mentions(_SUPPLIES_MODULES)


def _is_vendored(target: Target, environment: Environment, module: str) -> bool:
    """By a package that it imports. setuptools and Ray put such copies on the path."""
    copy = re.compile(rf"/_?(?:vendor|third_?party)\w*/{re.escape(module)}(?:/__init__)?\.py,")
    required = RequiredLibraries(target, environment)
    owners = (each for each in environment.distributions.values() if copy.search(each.record.text))
    return any(each.name != target.name and required.is_imported(each) for each in owners)
