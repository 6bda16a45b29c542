"""Which libraries of the catalog a binary opens at run time, itself or through its plug-ins.

Only its strings can tell. A plug-in is a library beside it, or below, that one of them names.
"""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Iterable, Iterator

from .catalog import identify
from .catalog_rows import Library
from .composed import composed_by
from .linkage import ElfLinkage, Linkage, PeLinkage, read_linkage
from .record import NamedTuple

if TYPE_CHECKING:
    from mmap import mmap

# Each starts with fixed bytes, which keeps the search fast. A name may stop before its version.
_ENDS: dict[type[Linkage], tuple[bytes, ...]] = {
    ElfLinkage: (rb"\.so(?:\.[\d.%{}disu]*)?\0",),
    PeLinkage: (rb"\.(?:dll\0|DLL\0|\0d\0l\0l\0\0\0|\0D\0L\0L\0\0\0)", rb"64_\0"),
}
# The linker may store a name as the end of a longer string, so a space may stand before it.
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.+-%{}/\\"
_LONGEST_NAME = 200
_WINDOW = 4096
_BLANK = r"%l?[disuS]|\{\d?\}"


class OpenedLibrary(NamedTuple):
    library: Library
    stem: str
    """What all versions of its name share, like "libcublas"."""
    name: str | None
    """None if the version is put into the name at run time."""
    chain: tuple[Linkage, ...]
    """The binary, and then each plug-in on the way to the one that names the library."""
    linked: bool = False
    """The last of `chain` is a plug-in that does not load without it."""


def opened_libraries(binary: Linkage) -> list[OpenedLibrary]:
    """Several names with one stem are alternatives, as for code that serves two CUDA majors."""
    found: list[OpenedLibrary] = []
    chains: list[tuple[Linkage, ...]] = [(binary,)]
    seen = {binary.path}
    for chain in chains:
        user, texts = chain[-1], names_in(chain[-1])
        named = dict.fromkeys(filter(None, map(library_named, texts)))
        paths = user.search_paths
        for library in composed_by(user.path, paths.runpath or paths.rpath or ()):
            named[library, stem_of(f"lib{library.key}.so"), None] = None
        own = set(map(stem_of, (user.name, *user.needed, *user.delayed))) if named else ()
        found += (OpenedLibrary(*each, chain) for each in named if each[1] not in own)
        if user is not binary:
            for name in (*user.needed, *user.delayed):
                if (identity := identify(name)) and not identity.renamed:
                    linked = name in user.needed
                    found.append(
                        OpenedLibrary(identity.library, stem_of(name), name, chain, linked)
                    )
        for path in _plug_ins(user, texts, with_needs=user is not binary):
            plug_in = None if path in seen else read_linkage(path)
            seen.add(path)
            if plug_in and plug_in.machine == binary.machine:
                chains.append((*chain, plug_in))
    return found


def names_in(binary: Linkage) -> list[str]:
    """The strings of its data that end like the name of a library of its own system."""
    endings = _ENDS[type(binary)]
    with binary.mapped() as data:
        spans = binary.data_sections(data)
        return list({text: 0 for span in spans for text in _file_names(data, *span, endings)})


def _file_names(
    data: bytes | mmap, start: int, end: int, endings: Iterable[bytes]
) -> Iterator[str]:
    """Each may have folders before it, written with "/", and the blanks of a format within it."""
    for pattern in endings:
        for match in _matches(pattern, data, start, end):
            width = 2 if match[0][1] == 0 else 1
            length = min(_LONGEST_NAME, (match.start() - start) // width)
            raw = data[match.start() - width * length : match.end() - width]
            text = raw.decode("utf-16-le" if width == 2 else "latin-1", "replace")
            text = text[len(text.rstrip(_NAME_CHARACTERS)) :].replace("\\", "/")
            yield text
            if width == 2:  # The end of a narrow string before it looks like one more character.
                yield text[1:]


def _matches(pattern: bytes, data: bytes | mmap, start: int, end: int) -> Iterator[re.Match[bytes]]:
    """`find` passes over the tables of a large library faster than a pattern does."""
    first, search = pattern.lstrip(b"\\")[:1], re.compile(pattern).finditer
    while (start := data.find(first, start, end)) >= 0:
        stop = start + _WINDOW
        found = search(data, start, min(stop + _LONGEST_NAME, end))
        yield from (match for match in found if match.start() < stop)
        start = stop


def library_named(text: str) -> tuple[Library, str, str | None] | None:
    """The first three fields of an `OpenedLibrary`, for one of `names_in`."""
    name = text.rpartition("/")[2]
    finished = re.sub(_BLANK, "0", name) if "%" in name or "{" in name else name
    finished += "0" if name.endswith(".") else "0.dll" if name.endswith("_") else ""
    identity = identify(finished)
    if identity is None or identity.renamed:
        return None
    return identity.library, stem_of(finished), name if name == finished else None


def stem_of(name: str) -> str:
    return re.split(r"\.so|\.dll|(?:64)?_\d|-[0-9a-f]{8}|-\d", name.lower())[0]


def _plug_ins(user: Linkage, texts: Iterable[str], *, with_needs: bool) -> Iterator[str]:
    names = [text for text in texts if text not in user.needed]
    for text in (*names, *user.needed) if with_needs else names:
        *folders, name = text.split("/")
        for folder in (user.folder, *(os.path.join(user.folder, x) for x in folders[-1:] if x)):
            for file in _filled_in(name, folder):
                path = os.path.normpath(os.path.join(folder, file))
                if os.path.isfile(path) and not identify(file):
                    yield path


def _filled_in(name: str, folder: str) -> list[str]:
    """The files that a format can name. One like "lib%s.so" says nothing of which are meant."""
    if "%" not in name and "{" not in name:
        return [name]
    parts = re.split(_BLANK, name)
    if re.fullmatch(r"(lib)?\W*(so|dll)\W*", "".join(parts)) or not os.path.isdir(folder):
        return []
    pattern = ".*".join(map(re.escape, parts))
    return [file for file in sorted(os.listdir(folder)) if re.fullmatch(pattern, file)]
