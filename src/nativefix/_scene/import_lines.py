"""A glance at what a package's import runs, through the lines that look like imports.

It is ten times as quick as parsing, and takes in too much rather than too little. So it tells
whether parsing is worth it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

_MEMBERS = rb"(\s*\((?:#.*|[^)#]+)*|.*)"
_IMPORT = rb"(?:from\b *(\.*) *([\w.]*?) *\bimport\b" + _MEMBERS + rb"|import\b([\w., ]+))"
_ANYWHERE = re.compile(rb"\n *" + _IMPORT)
# At the start of a line, or alone in a `try` whose handler raises at once.
_AT_THE_TOP = re.compile(rb"\n(?:try:\s+(?=.*\nexcept.*\s+raise))?" + _IMPORT)
_NAME = re.compile(rb"#.*|\bas +\w+|([\w.]+)")


def seeming_imports(
    sources: Mapping[str, Callable[[], bytes]],
    entries: Sequence[str],
    has_submodules: Callable[[str], bool],
) -> Iterator[tuple[str, list[str]]]:
    """Each file that `entries` seem to lead to, with the paths like "a/b" that it imports.

    Of the entries themselves, the indented lines count too.
    """
    reached, seen = list(entries), set[str]()
    for name in reached:  # It grows as we go.
        lines = (_ANYWHERE if name in entries else _AT_THE_TOP).findall(_in_lines(sources[name]()))
        paths = list(_paths(lines, name.split("/")[:-1], has_submodules))
        yield name, paths
        for path in (each for each in paths if each not in seen):
            seen.add(path)
            reached += [x for x in files_run_for(path) if x in sources and x not in reached]


def _in_lines(source: bytes) -> bytes:
    """One statement to a line, and each line after a line end."""
    source = b"\n" + source.removeprefix(b"\xef\xbb\xbf")
    if b"\\" in source:
        source = re.sub(rb"\\\r?\n", b" ", source)
    return re.sub(rb"; *(?=import |from )", b"\n", source) if b";" in source else source


def _paths(
    lines: Iterable[tuple[bytes, ...]], package: list[str], has_submodules: Callable[[str], bool]
) -> Iterator[str]:
    for dots, module, members, plain in lines:
        if plain:
            yield from (name.replace(".", "/") for name in _names(plain))
            continue
        base = package[: len(package) - len(dots) + 1] if dots else []
        yield (path := "/".join([*base, *filter(None, module.decode().split("."))]))
        if has_submodules(path):
            yield from (f"{path}/{name}" for name in _names(members))


def _names(text: bytes) -> Iterator[str]:
    return (name.decode() for name in _NAME.findall(text) if name)


def files_run_for(path: str) -> list[str]:
    """Those that importing "a/b" runs, as far as they exist."""
    files = [f"{path}.py"]
    while path:
        files.append(f"{path}/__init__.py")
        path = path.rpartition("/")[0]
    return files
