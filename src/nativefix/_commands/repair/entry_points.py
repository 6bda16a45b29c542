"""Making sure that the loader runs before any binary of the wheel that needs it.

A package gets one line in its __init__.py. An extension module outside any package gets a
stand-in package of the same name, which Python prefers to it, so the binary stays as it is.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import field
from pathlib import PurePosixPath
from tokenize import TokenError

from nativefix._commands.repair.python_source import with_statement
from nativefix._errors import BadFileError, NativefixError
from nativefix._model.frozen import frozen
from nativefix._platforms.layout import Job

_EXTENSION = re.compile(r"(?P<module>\w+)(?P<suffix>(?:\.[\w-]+)?\.(?:so|pyd))")
_SHARED_INIT = re.compile(rb"\b(?:extend_path|declare_namespace)\(")
OPENS_LIBRARY = re.compile(rb"CDLL|WinDLL|LoadLibrary|load_library|dlopen")
_CUSTOM_MARKER = rb"# *delvewheel *: *patch *(?![^\r\n])"
_STAND_IN = """\
# Added by nativefix. The extension module of this name takes this package's place.
import {loader}.manifest
import {loader}.wheel_stand_in

{loader}.activate({loader}.manifest.MANIFEST)
{loader}.wheel_stand_in.load_extension(globals(), {stem!a}{package})
"""
_COMPILED_INIT = "__init__-compiled"


@frozen
class EntryPoints:
    files: dict[str, bytes] = field(default_factory=dict)
    moves: dict[str, str] = field(default_factory=dict)


def entry_points(job: Job, binaries: Collection[str], loader: str, *, late: bool) -> EntryPoints:
    """`late` prefers a binary's innermost package to its outermost, which spares the import of
    the outer one an optional torch.
    """
    statement = loader_call(loader)
    if job.options.custom_patch:
        return EntryPoints(_at_custom_places(job, statement))
    tree = _Tree(job)
    result, sources, homeless = EntryPoints(), set[str](), not binaries
    for member in binaries:
        path = PurePosixPath(job.wheel.site_path(member) or "")
        packages = [folder for folder in path.parents if folder in tree.packages]
        if packages:
            sources.add(tree.packages[packages[0 if late else -1]])
        elif not _add_stand_in(job, member, loader, result):
            homeless = True
    if homeless:  # Any of the wheel's Python code may be what opens such a library.
        sources.update(tree.outermost())
    for member in sorted(sources):
        result.files[member] = _with_statement(job, member, statement)
    return result


def loader_call(loader: str) -> str:
    return f"import {loader}.manifest; {loader}.activate({loader}.manifest.MANIFEST); del {loader}"


class _Tree:
    """The packages whose __init__.py runs, and belongs to this wheel alone."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._paths = {
            PurePosixPath(path): member
            for member in job.wheel.members
            if (path := job.wheel.site_path(member)) and not path.startswith("_nativefix_")
        }
        compiled = {
            path.parent
            for path in self._paths
            if path.name.startswith("__init__") and path.suffix in (".so", ".pyd")
        }
        self.packages = {
            path.parent: member
            for path, member in self._paths.items()
            if path.name == "__init__.py"
            and path.parent.name
            and path.parent not in compiled
            and self._is_own(path.parent, member)
        }

    def outermost(self) -> Iterator[str]:
        """The source files that can be the first of the wheel's to run."""
        for path, member in self._paths.items():
            is_init = path.name == "__init__.py"
            if path.suffix != ".py" or any(x in self.packages for x in path.parents[is_init:]):
                continue
            # An __init__.py that opens a library is this wheel's, however shared it may look.
            is_shared = is_init and path.parent not in self.packages
            if not is_shared or OPENS_LIBRARY.search(self._job.wheel.read(member)):
                yield member

    def _is_own(self, folder: PurePosixPath, init: str) -> bool:
        name = ".".join(folder.parts)
        if any(f"{each}.".startswith(f"{name}.") for each in self._job.options.namespace_packages):
            return False
        source = self._job.wheel.read(init)
        return not (_SHARED_INIT.search(source) or is_stand_in(source))


def is_stand_in(source: bytes) -> bool:
    return source.startswith(_STAND_IN.partition("\n")[0].encode())


def _add_stand_in(job: Job, member: str, loader: str, result: EntryPoints) -> bool:
    """Return whether the binary is an extension module, and so could get one."""
    path = PurePosixPath(member.replace(f"/{_COMPILED_INIT}.", "/__init__."))
    match = _EXTENSION.fullmatch(path.name)
    if match is None:
        return False
    is_package = match["module"] == "__init__"
    package = path.parent if is_package else path.with_name(match["module"])
    if f"PyInit_{package.name}" not in job.binaries[member].exports:
        return False
    stem = package / _COMPILED_INIT if is_package else package
    init = f"{package}/__init__.py"
    if init in job.wheel.members and not is_stand_in(job.wheel.read(init)):
        if not is_package:  # That package hides the extension, so it is opened by its path.
            return False
        result.moves[init] = f"{stem}.py"  # The source that it was compiled from.
    if is_package and str(path) == member:  # It would win over the stand-in.
        result.moves[member] = f"{stem}{match['suffix']}"
    keyword = ", package=True" if is_package else ""
    text = _STAND_IN.format(loader=loader, stem=job.wheel.site_path(str(stem)), package=keyword)
    result.files[init] = text.encode()
    stub = f"{package}.pyi"
    if stub in job.wheel.members and f"{init}i" not in job.wheel.members:
        result.files[f"{init}i"] = job.wheel.read(stub)  # Type checkers prefer the package too.
    return True


def _with_statement(job: Job, member: str, statement: str) -> bytes:
    source = job.wheel.read(member)
    try:
        return source if statement.encode() in source else with_statement(source, statement)
    except (SyntaxError, TokenError, UnicodeError) as error:
        raise BadFileError(job.wheel.path, f"{member} is not valid Python: {error}") from error


def _at_custom_places(job: Job, statement: str) -> dict[str, bytes]:
    """delvewheel passes over an indented marker, so such count only in a wheel with no other."""
    names = (x for x in job.wheel.members if x.lower().endswith(".py") and job.wheel.site_path(x))
    sources = {name: job.wheel.read(name) for name in names}
    added = statement.encode() + b"  "
    for indentation in (rb"", rb"[ \t]+"):
        marker = rb"(?<![^\r\n])(%s)(?:%s)?(%s)" % (indentation, re.escape(added), _CUSTOM_MARKER)
        marked = {name: source for name, source in sources.items() if re.search(marker, source)}
        if marked:
            return {name: re.sub(marker, rb"\1%s\2" % added, x) for name, x in marked.items()}
    raise NativefixError(
        f"{job.wheel.path}: --custom-patch needs a line '# delvewheel: patch' in a .py file"
    )
