"""What has been fetched of wheels, kept by their hash.

The folder's name has the version of its format. Each wheel has a folder in it, whose parts appear
whole or not at all, when they are first needed:

    METADATA        as the wheel has it
    no-ranges       empty; present if the whole wheel had to be fetched for that
    members.json    the wheel's size, the day of its build, and the size of each binary
    site/           its binaries, Python files and metadata, as they would be installed
    sample/         the same, with only the smallest binaries
    header          of a torch, the header that names the GPUs that it was built for
    NAME.whl        the wheel itself
"""

from __future__ import annotations

import csv
import hashlib
import json
import os
import shutil
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

from packaging.metadata import RawMetadata, parse_email
from packaging.utils import canonicalize_name
from unearth import Link

from nativefix._environment.distributions import Distribution
from nativefix._environment.record import looks_binary
from nativefix._errors import BadFileError
from nativefix._model.frozen import frozen
from nativefix._releases.candidate import File
from nativefix._releases.network import IndexFailure, Network
from nativefix._releases.partial_wheel import PartialWheel
from nativefix._releases.remote import RemoteFile
from nativefix._support.cache import cache_folder, fill_once, partial_path
from nativefix._support.output import writing_to
from nativefix._support.source import file_digest
from nativefix._wheel.names import site_path

FORMAT = 1
MAX_SIZE = 10 << 30
_IN_USE_SECONDS = 900


@frozen
class Members:
    """What a wheel's zip directory tells."""

    size: int
    built: str | None
    """The day of its newest member, like "2025-11-12"."""
    binaries: Mapping[str, int]
    """The size of each, by the path that it is installed under."""


class Store:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._root = cache_folder(f"releases-{FORMAT}")
        # A file with no hash may change under its URL, so it is kept for this run alone.
        self._run = os.urandom(8).hex()
        self._passing: set[Path] = set()
        self._without_metadata: set[str] = set()
        self._has_grown = False

    def metadata(self, file: File) -> RawMetadata:
        kept = self._folder(file) / "METADATA"
        if not _describes(_bytes_if_any(kept), file):
            if text := self._served_metadata(file):
                _write(kept, text)
            else:
                with self._opened(file) as wheel:
                    _write(kept, wheel.metadata())
                if self._has_whole(file):
                    _write(kept.with_name("no-ranges"), b"")
        return parse_email(kept.read_bytes())[0]

    def prefetch_metadata(self, file: File) -> None:
        """Fetch it if it is served by itself. A failure can wait until it is needed."""
        kept = self._folder(file) / "METADATA"
        with suppress(IndexFailure):
            if not kept.exists() and (text := self._served_metadata(file)):
                _write(kept, text)

    def members(self, file: File) -> Members:
        with suppress(ValueError, TypeError):
            return Members(**json.loads(_bytes_if_any(self._folder(file) / "members.json")))
        with self._opened(file) as wheel:
            return _members_of(wheel)

    def header(self, file: File, name: str) -> str:
        """One member, which is always the same for a project. Empty if the wheel lacks it."""
        kept = self._folder(file) / "header"
        if not kept.exists():
            with self._opened(file) as wheel:
                _write(kept, wheel.read(name) if name in wheel.entries else b"")
        return kept.read_text("latin-1")

    def unpacked(self, file: File, sample: Collection[str] = ()) -> Distribution:
        """Enough of the wheel to predict how it loads, or with only a `sample` of its binaries."""
        site = self._folder(file) / ("sample" if sample else "site")
        info = f"{file.name.replace('-', '_')}-{file.version}.dist-info"
        sizes = self.members(file).binaries
        binaries = set(sample or sizes)
        if site.exists() and any(_size(site / name) != sizes[name] for name in binaries):
            shutil.rmtree(site, ignore_errors=True)

        def fill(new: Path) -> None:
            with self._opened(file) as wheel:
                wanted = {
                    name: place
                    for name in wheel.entries
                    if (place := site_path(name)) and (place in binaries or place.endswith(".py"))
                }
                wheel.extract({name: new / place for name, place in wanted.items()})
                _write(new / info / "METADATA", wheel.metadata())
                rows = [(place, "", wheel.entries[name].size) for name, place in wanted.items()]
            with (new / info / "RECORD").open("w", encoding="utf-8", newline="") as record:
                csv.writer(record).writerows(rows)

        with writing_to(site):
            return Distribution(file.name, str(file.version), fill_once(site, fill) / info)

    def download(self, file: File) -> Path:
        path = self._whole(file)
        if path and file.sha256 not in (None, file_digest(path).hex()):
            if Link(file.url).is_file:
                raise BadFileError(path, "it does not have the hash that the index gives")
            path.unlink()
        if not self._whole(file):
            with self._fetching(file) as (remote, _):
                remote.fetch_whole()
        return self._whole(file) or self._folder(file) / file.filename

    def is_metadata_costly(self, file: File) -> bool:
        """Whether it took the whole wheel, as it then will for the project's other releases."""
        return (self._folder(file) / "no-ranges").exists()

    def _has_whole(self, file: File) -> bool:
        return (self._folder(file) / file.filename).exists()

    def close(self) -> None:
        for folder in self._passing:
            shutil.rmtree(folder, ignore_errors=True)
        if self._has_grown:
            with suppress(OSError):  # Another run may be doing the same.
                _prune(self._root)

    def _folder(self, file: File) -> Path:
        key, link = file.sha256, Link(file.url)
        if key is None:
            state = _state(link.file_path) if link.is_file else self._run
            key = hashlib.sha256(f"{file.url} {state}".encode()).hexdigest()
        folder = self._root / key[:32]  # Paths on Windows are short.
        if not (file.sha256 or link.is_file):
            self._passing.add(folder)
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
            os.utime(folder)
        return folder

    def _whole(self, file: File) -> Path | None:
        if (link := Link(file.url)).is_file:
            _state(link.file_path)
            return link.file_path
        return self._folder(file) / file.filename if self._has_whole(file) else None

    def _served_metadata(self, file: File) -> bytes | None:
        """Mirrors often serve these files without saying so, so each host gets one try."""
        parts = urlsplit(file.url)
        in_vain = parts.netloc in self._without_metadata and not file.has_metadata
        if in_vain or self._whole(file):
            return None
        url = parts._replace(path=f"{parts.path}.metadata").geturl()
        try:
            if _describes(text := self._network.get(url, self._network.body), file):
                return text
        except IndexFailure as failure:
            if failure.status is None:
                raise
        self._without_metadata.add(parts.netloc)
        return None

    @contextmanager
    def _opened(self, file: File) -> Iterator[PartialWheel]:
        with ExitStack() as stack:
            if path := self._whole(file):
                wheel = PartialWheel(file.filename, stack.enter_context(path.open("rb")), None)
            else:
                remote, copy = stack.enter_context(self._fetching(file))
                remote.fetch_directory()
                wheel = PartialWheel(file.filename, copy, remote)
            members = json.dumps(asdict(_members_of(wheel))).encode()
            _write(self._folder(file) / "members.json", members)
            self._has_grown = True
            yield wheel

    @contextmanager
    def _fetching(self, file: File) -> Iterator[tuple[RemoteFile, BinaryIO]]:
        """The copy is kept if it ends up whole."""
        folder, self._has_grown = self._folder(file), True
        with writing_to(folder), partial_path(folder) as scratch:
            scratch.mkdir()
            partial = scratch / "wheel"
            with partial.open("w+b") as copy:
                remote = RemoteFile(file, self._network, copy)
                yield remote, copy
            if remote.is_whole:
                partial.replace(folder / file.filename)


def _members_of(wheel: PartialWheel) -> Members:
    places = ((site_path(name), entry.size) for name, entry in wheel.entries.items())
    binaries = {place: size for place, size in places if place and looks_binary(place)}
    return Members(wheel.size, wheel.built, binaries)


def _describes(metadata: bytes, file: File) -> bool:
    return canonicalize_name(parse_email(metadata)[0].get("name", "")) == file.name


def _state(file: Path) -> Sequence[int]:
    try:
        status = file.stat()
    except OSError as error:
        raise BadFileError(file, str(error.strerror)) from error
    return status.st_size, status.st_mtime_ns, status.st_ino


def _size(file: Path) -> int | None:
    return file.stat().st_size if file.is_file() else None


def _bytes_if_any(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _write(file: Path, contents: bytes) -> None:
    partial = file.with_name(f"{os.urandom(8).hex()}.part")
    with writing_to(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(contents)
        partial.replace(file)


def _prune(root: Path) -> None:
    """Drop what was used longest ago, but nothing that another run may be using."""
    total = 0
    for folder in sorted(root.iterdir(), key=lambda folder: -folder.stat().st_mtime):
        total += sum(file.stat().st_size for file in folder.rglob("*"))
        if total > MAX_SIZE and time.time() - folder.stat().st_mtime > _IN_USE_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)
