"""musl's rules for finding libraries and binding symbols.

Unlike glibc it puts LD_LIBRARY_PATH first, inherits RUNPATH, knows only $ORIGIN, ignores sonames
and symbol versions, and stops at the first file of the right name, usable or not.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from nativefix._core.elf_search import musl_folders, musl_order
from nativefix._core.search import Rule
from nativefix._model.binary import Import
from nativefix._model.load import Module, Reason
from nativefix._platforms.linux.elf_tables import Definition
from nativefix._platforms.linux.loader import ElfProcess

_ARCHITECTURES = {"i686": "i386", "armv7l": "armhf", "ppc64le": "powerpc64le", "ppc64": "powerpc64"}
_PART_OF_LIBC = re.compile(r"lib(?:c|pthread|rt|m|dl|util|xnet)\.|ld-musl-")


class MuslProcess(ElfProcess):
    def __post_init__(self) -> None:
        super().__post_init__()
        architecture = _ARCHITECTURES.get(self.machine, self.machine)
        self._libc = Path(f"/lib/ld-musl-{architecture}.so.1")
        try:
            self._system_path = Path(f"/etc/ld-musl-{architecture}.path").read_text("utf-8")
        except OSError:
            self._system_path = "/lib:/usr/local/lib:/usr/lib" if self._libc.exists() else ""

    def _candidates(self, name: str, caller: Module | None) -> Iterator[tuple[Path, Reason]]:
        if _PART_OF_LIBC.match(name):
            yield self._libc, Reason(Rule.PART_OF_MUSL)
        elif "/" in name:
            yield self._at(name), Reason(Rule.BY_PATH)
        else:
            for folder, rule, owner in musl_order(self._search_paths(caller), self._library_path):
                yield self.files.folder(folder) / name, Reason(Rule(rule), owner)
            for folder in musl_folders(self._system_path):
                yield self.files.folder(folder) / name, Reason(Rule.SYSTEM)

    def _matches(self, symbol: Import, definitions: tuple[Definition, ...]) -> bool:
        return any(not each.hidden for each in definitions)
