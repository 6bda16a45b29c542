"""A scratch environment that looks as the real one would after a plan.

It is a tree of links: first to the unpacked wheels, then to every file that the plan leaves. So a
new library lies beside the old ones, where `$ORIGIN` finds it, and a removed one is really gone.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast
from zipfile import BadZipFile, ZipFile

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelContentElement, WheelFile

from nativefix._environment.discover import Environment, discover
from nativefix._environment.overlay import interpreter
from nativefix._errors import BadFileError
from nativefix._support.programs import run_tool
from nativefix._support.progress import Progress
from nativefix._wheel.names import site_path
from nativefix._wheel.zipreader import ZipReader


class Layer:
    """Packages that have been unpacked somewhere else."""

    def __init__(self, site: Path, prefix: Path) -> None:
        """`prefix` has what belongs under the environment's own: scripts, headers and data."""
        self.site, self.prefix = site, prefix
        self._in_site = list(_files(site))
        self._in_prefix = [x for x in _files(prefix) if not (prefix / x).is_relative_to(site)]

    def destinations(self, environment: Environment) -> Iterator[Path]:
        """Where an installer may put its files. Some systems keep pure packages apart."""
        yield from (site / name for site in own_sites(environment) for name in self._in_site)
        yield from (environment.python.prefix / name for name in self._in_prefix)

    def discard(self) -> None:
        """Make room for the real installation. The destinations stay known."""
        for folder in (self.site, self.prefix):
            shutil.rmtree(folder, ignore_errors=True)


def own_sites(environment: Environment) -> list[Path]:
    """The site folders that the environment's installer writes to."""
    python = environment.python
    inside = (site for site in python.site_folders if site.is_relative_to(python.prefix))
    unique: dict[Path, Path] = {}
    for site in (python.platlib, *filter(Path.is_dir, inside)):
        unique.setdefault(site.resolve(), site)
    return list(unique.values())


def unpack(wheel: Path, folder: Path, environment: Environment) -> Layer:
    python, site, prefix = environment.python, folder / "site", folder / "prefix"
    headers = "include/site/python{}.{}/".format(*python.version) + wheel.name.partition("-")[0]
    places = {"purelib": site, "platlib": site, "data": prefix}
    places["scripts"] = interpreter(prefix).parent
    places["headers"] = prefix / headers
    destination = SchemeDictionaryDestination(
        {scheme: str(place) for scheme, place in places.items()},
        str(python.executable),
        "win-amd64" if sys.platform == "win32" else "posix",
    )
    try:
        with ZipFile(wheel) as archive, wheel.open("rb") as stream:
            installer.install(_QuickWheel(archive, ZipReader(wheel, stream)), destination, {})
    except (BadZipFile, FileExistsError, KeyError, ValueError, AssertionError) as error:
        raise BadFileError(wheel.name, f"it cannot be installed: {error}") from error
    return Layer(site, prefix)


class _QuickWheel(WheelFile):
    """Its packages come through our own reader, which inflates faster, and shows progress."""

    def __init__(self, archive: ZipFile, reader: ZipReader) -> None:
        super().__init__(archive)
        self._reader = reader

    def get_contents(self) -> Iterator[WheelContentElement]:
        # Scripts are left alone, since the installer seeks in them.
        ours = {x.name: x for x in self._reader.entries if site_path(x.name)}
        progress = Progress(f"unpacking {self.distribution}", sum(x.size for x in ours.values()))
        for record, stream, is_executable in super().get_contents():
            entry = ours.get(record[0])
            quick = entry and cast(BinaryIO, _Blocks(self._reader.blocks(entry), progress))
            yield record, quick or stream, is_executable


class _Blocks:
    """As much of a stream as it takes to copy one."""

    def __init__(self, blocks: Iterator[bytes], progress: Progress) -> None:
        self._blocks, self._progress = blocks, progress

    def read(self, size: int = -1) -> bytes:
        block = next(self._blocks, b"")
        self._progress.advance(len(block))
        return block


def compose(
    target: Environment, folder: Path, layers: Sequence[Layer], gone: Collection[Path]
) -> Environment:
    """`gone` has the files of the target that the plan takes away."""
    python = target.python
    venv = ("-I", "-m", "venv", "--without-pip")
    run_tool([python.executable, *venv, folder], "make a scratch environment")
    site = discover(interpreter(folder), target.variables).python.platlib
    skipped = {str(path) for path in gone}
    for layer_site in filter(Path.is_dir, (layer.site for layer in layers)):
        _link_tree(str(layer_site), str(site), ())
    for own in filter(Path.is_dir, own_sites(target)):
        _link_tree(str(own), str(site), skipped)
    for prefix in (*(layer.prefix for layer in layers), python.prefix):
        _link_libraries(prefix, folder, skipped)
    others = [str(x) for x in python.site_folders if x not in own_sites(target) and x.is_dir()]
    # Unlike a plain line, addsitedir also follows that folder's .pth files.
    lines = (f"import site; site.addsitedir({other!a})\n" for other in others)
    (site / "zz_nativefix_others.pth").write_text("".join(lines), encoding="utf-8")
    return discover(interpreter(folder), target.variables)


def _link_tree(source: str, destination: str, skipped: Collection[str]) -> None:
    """Folders are made anew, so that nothing can be written through them. The first file wins."""
    entries = [x for x in os.scandir(source) if x.path not in skipped]
    files = [x for x in entries if not x.is_dir(follow_symlinks=False)]
    if files:
        os.makedirs(destination, exist_ok=True)
    for entry in files:
        link_file(entry.path, os.path.join(destination, entry.name))
    for entry in (x for x in entries if x.is_dir(follow_symlinks=False)):
        if not os.path.islink(link := os.path.join(destination, entry.name)):
            _link_tree(entry.path, link, skipped)


def _link_libraries(prefix: Path, folder: Path, skipped: Collection[str]) -> None:
    """conda's packages, and a few wheels, reach from the site folder up to the prefix's own."""
    for pattern in ("lib/*.so*", "Library/bin/*.dll"):
        for file in prefix.glob(pattern):
            if str(file) not in skipped:
                link = folder / file.relative_to(prefix)
                link.parent.mkdir(parents=True, exist_ok=True)
                link_file(str(file), str(link))


def link_file(file: str, link: str) -> None:
    """Symbolic links come first: in a container, a hard link copies the file out of its image."""
    # Windows lets few users make the first kind, and the second only within a drive.
    for make in (os.symlink, os.link):
        with suppress(OSError):
            make(file, link)
        if os.path.lexists(link):
            return
    shutil.copy2(file, link)


def _files(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        yield from (Path(parent, name).relative_to(folder) for name in names)
