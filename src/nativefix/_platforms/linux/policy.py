"""What the manylinux and musllinux tags promise.

scripts/snapshot_system_libraries.py writes policies.json from auditwheel's policies.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

from nativefix._model.frozen import frozen
from nativefix._support.text import listing

Libc = Literal["glibc", "musl"]

_FAMILIES: Mapping[Libc, str] = {"glibc": "manylinux", "musl": "musllinux"}
_LOADERS = ("ld-linux", "ld64.so.", "ld-musl-")
# Alpine, whose soname for the C library musllinux uses, has its own names for these.
_ALPINE_MACHINES = {"i686": "x86", "armv7l": "armv7"}


@frozen(eq=False)
class Policy:
    tag: str
    aliases: tuple[str, ...]
    libraries: frozenset[str]
    _libc: Libc
    _machine: str
    _versions: Mapping[str, Collection[str]]
    """By family: {"GLIBC": ["2.2.5", ...]}."""
    _forbidden: Mapping[str, Collection[str]]
    """By library, the symbols that some distributions leave out."""

    @property
    def tags(self) -> tuple[str, ...]:
        return (self.tag, *self.aliases)

    def provides(self, soname: str) -> bool:
        return soname in self.libraries or soname.startswith(_LOADERS)

    def objections(
        self, needed: Collection[str], versions: Mapping[str, Iterable[str]], symbols: Iterable[str]
    ) -> tuple[str, ...]:
        """Say why a binary cannot carry this tag, given what it needs and imports.

        Libraries that no policy lists are for the caller to bundle or to exclude.
        """
        unlisted = (
            f"needs {name}, which {self.tag} does not provide"
            for name in needed
            if is_system_library(name, self._libc, self._machine) and not self.provides(name)
        )
        return (*unlisted, *self._too_new(versions), *self._not_everywhere(needed, symbols))

    def _too_new(self, versions: Mapping[str, Iterable[str]]) -> Iterator[str]:
        def allowed(version: str) -> bool:
            family, _, number = version.partition("_")
            return family not in self._versions or number in self._versions[family]

        for library, names in versions.items():
            refused = sorted({name for name in names if not allowed(name)})
            if refused and not library.startswith(_LOADERS):
                yield f"needs {listing(refused)} from {library}"

    def _not_everywhere(self, needed: Collection[str], symbols: Iterable[str]) -> Iterator[str]:
        imported = set(symbols)
        for library in needed:
            if used := imported.intersection(self._forbidden.get(library, ())):
                yield f"uses {listing(sorted(used))}, which not every {library} has"


@cache
def policies(libc: Libc, machine: str) -> tuple[Policy, ...]:
    """The policies that exist for a machine, the most widely installable first."""
    entries = (entry for entry in _data()[_FAMILIES[libc]] if machine in entry["symbol_versions"])
    return tuple(_policy(entry, libc, machine) for entry in entries)


def policy_named(tag: str) -> Policy | None:
    known = (
        policy
        for libc, family in _FAMILIES.items()
        if tag.startswith(family)
        for machine in {name for entry in _data()[family] for name in entry["symbol_versions"]}
        for policy in policies(libc, machine)
    )
    return next((policy for policy in known if tag in policy.tags), None)


def is_system_library(soname: str, libc: Libc, machine: str) -> bool:
    """Whether any policy provides it. Each provides all that the one before it does."""
    known = policies(libc, machine) or policies(libc, "x86_64")
    return known[-1].provides(soname)


def libc_in_name(file_name: str) -> Libc | None:
    """Before 3.11, CPython gave its modules the suffix for glibc on musl too."""
    if re.search(r"-linux-musl\w*\.so$", file_name):
        return "musl"
    match = re.search(r"\.cpython-3(\d+)[\w-]*-linux-gnu\w*\.so$", file_name)
    return "glibc" if match and int(match[1]) >= 11 else None


def libc_of(needed: Collection[str], platforms: Iterable[str] = ()) -> Libc | None:
    """Tell the C library from the libraries that binaries need, or else from a wheel's tags."""
    if any(name == "libc.so" or name.startswith(("libc.musl-", "ld-musl-")) for name in needed):
        return "musl"
    if "libc.so.6" in needed:
        return "glibc"
    tagged = (libc for tag in platforms for libc, name in _FAMILIES.items() if tag.startswith(name))
    return next(tagged, None)


def isa_objection(machine: str, level: int) -> str | None:
    """Every tag promises to run on the architecture's baseline processor."""
    if machine == "x86_64" and level > 1:
        return f"needs the x86-64-v{level} instruction set, which not every x86_64 machine has"
    return None


def _policy(entry: Mapping[str, Any], libc: Libc, machine: str) -> Policy:
    libraries = set(entry["libraries"].split())
    if libc == "musl":
        libraries.add(f"libc.musl-{_ALPINE_MACHINES.get(machine, machine)}.so.1")
    return Policy(
        tag=f"{entry['name']}_{machine}",
        aliases=tuple(f"{alias}_{machine}" for alias in entry["aliases"]),
        libraries=frozenset(libraries),
        _libc=libc,
        _machine=machine,
        _versions={key: text.split() for key, text in entry["symbol_versions"][machine].items()},
        _forbidden={key: text.split() for key, text in entry["forbidden_symbols"].items()},
    )


@cache
def _data() -> Any:
    return json.loads(Path(__file__).with_name("policies.json").read_bytes())
