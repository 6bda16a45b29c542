"""What a machine's glibc loader has built in, and what its cache holds."""

from __future__ import annotations

import os
import re
import struct
from io import FileIO
from typing import Mapping

from .record import NamedTuple

CACHE_FILE = "/etc/ld.so.cache"
SHELL = "/bin/sh"

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER = struct.Struct("=20sI24x")
_CACHE_ENTRY = struct.Struct("=4xII4xQ")


class GlibcHost(NamedTuple):
    """The defaults describe a machine of which nothing is known."""

    lib: str = "lib"
    platform: str = ""
    subfolders: tuple[str, ...] = ()
    """The hwcaps folders that this CPU may use, best first."""
    system_folders: tuple[str, ...] = ()
    cache: Mapping[str, tuple[str, ...]] = {}


def ask_loader(loader: str, machine: str) -> GlibcHost:
    """The settings depend on the distribution, the glibc version and the CPU, so ask the system's
    own loader how it would search for the system's own shell.
    """
    import subprocess  # Slow to import, and the hook seldom comes here.

    trace = subprocess.run(
        [loader, "--inhibit-cache", "--list", SHELL],
        env={
            "LD_DEBUG": "libs",
            "LD_LIBRARY_PATH": "/dev/null/@$LIB@$PLATFORM@",
            "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", ""),
        },
        capture_output=True,
        text=True,
        check=False,
    ).stderr
    marked = re.findall(r"/dev/null/@([^@]*)@([^@]*)@/?([^:\s]*)", trace.partition("trying")[0])
    lib, platform, _ = marked[0] if marked else ("lib64", machine, "")
    subfolders = tuple(dict.fromkeys(subfolder for _, _, subfolder in marked if subfolder))
    system = re.search(r"search path=(\S+)\s+\(system search path\)", trace)
    suffixes = tuple(f"/{subfolder}" for subfolder in subfolders)
    listed = system[1].split(":") if system else [f"/{lib}", f"/usr/{lib}"]
    system_folders = tuple(folder for folder in listed if not folder.endswith(suffixes))
    return GlibcHost(lib, platform, subfolders, system_folders, read_cache(CACHE_FILE, subfolders))


def read_cache(
    file: str | os.PathLike[str], subfolders: tuple[str, ...] = (), only: str | None = None
) -> dict[str, tuple[str, ...]]:
    """The paths for each name, best first. Like the loader, take a damaged cache for none."""
    ranked: dict[str, list[tuple[int, str]]] = {}
    wanted = os.fsencode(f"{only}\0" if only else "")
    try:
        with FileIO(file) as stream:
            data = stream.read()
        data = data[data.index(_CACHE_MAGIC) :]  # Before glibc 2.32 an older table came first.
        _, count = _CACHE_HEADER.unpack_from(data)
        table = data[_CACHE_HEADER.size :][: count * _CACHE_ENTRY.size]
        entries = (
            row for row in _CACHE_ENTRY.iter_unpack(table) if data.startswith(wanted, row[0])
        )
        for key, value, hwcap in entries:
            name, path = (os.fsdecode(data[at : data.index(0, at)]) for at in (key, value))
            if not hwcap:
                ranked.setdefault(name, []).append((len(subfolders), path))
                continue
            folder = path.rpartition("/")[0]
            if ranks := [i for i, each in enumerate(subfolders) if folder.endswith(f"/{each}")]:
                ranked.setdefault(name, []).append((ranks[0], path))
    except (OSError, ValueError, struct.error):
        return {}
    return {
        name: tuple(path for _, path in sorted(paths, key=lambda entry: entry[0]))
        for name, paths in ranked.items()
    }
