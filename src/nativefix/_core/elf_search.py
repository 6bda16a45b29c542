"""The order in which the loaders of Linux search."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Callable, Iterator, Sequence

from .record import NamedTuple

if TYPE_CHECKING:
    from .glibc_host import GlibcHost

_GLIBC_TOKEN = r"\$(?:\{(ORIGIN|LIB|PLATFORM)\}|(ORIGIN|LIB|PLATFORM)(?![A-Za-z0-9_]))"
_MUSL_ORIGIN = r"\$ORIGIN|\$\{ORIGIN\}"


class SearchPaths(NamedTuple):
    """What an ELF file adds to a search. None stands for a tag that the file does not have."""

    name: str = ""
    origin: str = "."
    rpath: Sequence[str] | None = None
    runpath: Sequence[str] | None = None


class SearchedFolder(NamedTuple):
    folder: str
    rule: str
    """The value of a `Rule`. The hook does without that class, which is slow to make."""
    inherited_from: str = ""


def glibc_order(
    chain: Sequence[SearchPaths], library_path: str, host: Callable[[], GlibcHost]
) -> Iterator[SearchedFolder]:
    """Where glibc looks before ld.so.cache and the system's folders.

    `chain` is the file that asks, the one that brought it in, and so on up to the program.
    `library_path` is LD_LIBRARY_PATH as it was when the process started.
    """
    asker = chain[0]
    for owner in chain if asker.runpath is None else ():
        origin, inherited_from = owner.origin, "" if owner is asker else owner.name
        for entry in (owner.rpath or ()) if owner.runpath is None else ():
            yield SearchedFolder(expand_tokens(entry, origin, host), "RPATH", inherited_from)
    for entry in library_path.replace(";", ":").split(":") if library_path else ():
        yield SearchedFolder(expand_tokens(entry, chain[-1].origin, host), "LD_LIBRARY_PATH")
    for entry in asker.runpath or ():
        yield SearchedFolder(expand_tokens(entry, asker.origin, host), "RUNPATH")


def expand_tokens(text: str, origin: str, host: Callable[[], GlibcHost]) -> str:
    """As glibc does. `host` is called only for $LIB and $PLATFORM."""
    first, slash, rest = text.partition("/")
    if first == "$ORIGIN" and "$" not in rest:  # The usual case, and much faster.
        return origin + slash + rest

    def value(token: re.Match[str]) -> str:
        name = token[1] or token[2]
        return origin if name == "ORIGIN" else host().lib if name == "LIB" else host().platform

    return re.sub(_GLIBC_TOKEN, value, text) if "$" in text else text


def musl_order(chain: Sequence[SearchPaths], library_path: str) -> Iterator[SearchedFolder]:
    """Where musl looks before the system's folders. The arguments are those of `glibc_order`."""
    yield from (SearchedFolder(each, "LD_LIBRARY_PATH") for each in musl_folders(library_path))
    for owner in chain:
        rule = "RPATH" if owner.runpath is None else "RUNPATH"
        parts = re.split(_MUSL_ORIGIN, ":".join(owner.runpath or owner.rpath or ()))
        if not any("$" in part for part in parts):  # Another token makes musl drop the whole list.
            for folder in musl_folders(owner.origin.join(parts)):
                yield SearchedFolder(folder, rule, "" if owner is chain[0] else owner.name)


def musl_folders(text: str) -> list[str]:
    return list(filter(None, re.split("[:\n]", text)))
