"""Adding wheels to a site of static indexes."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from nativefix._commands.index.catalog import PLAIN_FILENAME, Catalog, Entry, name_of, read_catalog
from nativefix._commands.index.demands import exact_torch, suits_of
from nativefix._commands.index.front_page import front_page, install_commands
from nativefix._commands.index.pages import FILES, index_pages
from nativefix._errors import BadFileError, InputError
from nativefix._model.findings import Finding
from nativefix._model.frozen import frozen
from nativefix._options.cascade import cascading
from nativefix._options.kinds import StrPath
from nativefix._releases.front_page import CATALOG
from nativefix._support.lock import locked
from nativefix._support.output import atomic_output, writing_to
from nativefix._wheel.archive import open_wheel

# It is printed in commands, so it holds nothing that a shell would act on, and no credentials.
_ADDRESS = re.compile(r"(https?://[\w.:-]+|file://)(/[\w.~%+:/-]*)?", re.ASCII)


@dataclass(frozen=True)
class WrittenIndex:
    name: str
    """Its folder, like "cu130torch2.14", or "any" for the wheels that suit every torch."""
    wheels: tuple[str, ...]
    commands: tuple[str, ...]
    """Those that the front page gives. Empty while the site's address is unknown."""


@dataclass(frozen=True)
class IndexResult:
    front_page: Path
    indexes: tuple[WrittenIndex, ...]
    """All of the site's, not only those that have changed."""
    uploads: tuple[Path, ...]
    """The files that must be put at `files_url`."""
    findings: tuple[Finding, ...] = ()


@frozen
class _Addition:
    path: Path
    entry: Entry
    metadata: bytes


@cascading
def index(
    wheels: Sequence[StrPath],
    output: StrPath,
    *,
    url: str | None = None,
    files_url: str | None = None,
    upload_metadata: bool = False,
) -> IndexResult:
    """Add wheels to the indexes in `output`, which will be served at `url`.

    With `files_url` the wheels are not copied, and their links point there.
    """
    folder, url, files_url = Path(output), _address(url), _address(files_url)
    if upload_metadata and not files_url:
        raise InputError("--upload-metadata is for wheels on a release page; add --files-url")
    if folder.exists() and not folder.is_dir():
        raise BadFileError(folder, "not a folder")
    additions = _distinct(_read(Path(wheel), files_url, upload_metadata) for wheel in wheels)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, "index"):
        earlier = _earlier(folder)
        catalog = Catalog(url or earlier.url, _joined(earlier.wheels, additions))
        # Files come before the pages that link to them, so the site is sound wherever this stops.
        uploads = [file for each in additions for file in _store(each, folder / FILES)]
        pages = {CATALOG: catalog.as_json(), **index_pages(catalog)}
        for name, text in {**pages, "index.html": front_page(catalog)}.items():
            _write(folder / name, text.encode())
    indexes = (
        WrittenIndex(
            name_of(build),
            tuple(entry.filename for entry in entries),
            tuple(install_commands(build, entries, catalog.url)) if catalog.url else (),
        )
        for build, entries in catalog.indexes().items()
    )
    return IndexResult(folder / "index.html", tuple(indexes), tuple(uploads))


def _address(url: str | None) -> str | None:
    if url and not _ADDRESS.fullmatch(url):
        raise InputError(
            f"{url.rpartition('@')[2].partition('?')[0]}: expected the address of a folder, like "
            "https://example.org/whl, without credentials or a query; percent-encode other signs"
        )
    return url.removesuffix("index.html").rstrip("/") + "/" if url else None


def _earlier(folder: Path) -> Catalog:
    if (folder / CATALOG).exists():
        return read_catalog(folder / CATALOG)
    if (folder / "index.html").exists():
        cause = f"it has an index.html but no {CATALOG}, so pages would be lost; choose another"
        raise BadFileError(folder, cause)
    return Catalog()


def _read(path: Path, files_url: str | None, upload_metadata: bool) -> _Addition:
    with open_wheel(path, outlines=True) as wheel:
        if not PLAIN_FILENAME.fullmatch(path.name):
            raise BadFileError(path, "its name has signs that no wheel's name may have")
        try:
            suits = suits_of(wheel)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise BadFileError(path, "its manifest is damaged, or of a later nativefix") from error
        metadata = wheel.read(f"{wheel.dist_info}/METADATA")
        is_served = upload_metadata or not files_url
        entry = Entry(
            path.name,
            _sha256(path),
            path.stat().st_size,
            " ".join(wheel.metadata.get("Requires-Python", "").split()) or None,
            exact_torch(wheel),
            any(x.name.lower() != "torch" and "extra" not in str(x.marker) for x in wheel.requires),
            suits,
            files_url,
            hashlib.sha256(metadata).hexdigest() if is_served else None,
        )
    return _Addition(path, entry, metadata)


def _distinct(additions: Iterable[_Addition]) -> list[_Addition]:
    by_name: dict[str, _Addition] = {}
    for each in additions:
        first = by_name.setdefault(each.entry.filename, each)
        if first.entry.sha256 != each.entry.sha256:
            cause = f"another wheel of this name is given, {first.path}"
            raise BadFileError(each.path, f"{cause}; label each build with --local-version")
    return list(by_name.values())


def _joined(earlier: Sequence[Entry], additions: Sequence[_Addition]) -> tuple[Entry, ...]:
    entries = {entry.filename: entry for entry in earlier}
    for each in additions:
        if entries.get(each.entry.filename, each.entry).sha256 != each.entry.sha256:
            raise BadFileError(
                each.path,
                "another wheel of this name is listed, and lock files may hold its hash; "
                "give this one a new version, or a label with --local-version",
            )
        entries[each.entry.filename] = each.entry
    return tuple(entries[name] for name in sorted(entries))


def _store(addition: _Addition, folder: Path) -> list[Path]:
    """Return the files that are left for the user to upload."""
    entry, metadata = addition.entry, []
    if entry.metadata_sha256:
        metadata.append(folder / f"{entry.filename}.metadata")
        _write(metadata[0], addition.metadata)
    if entry.files_url:
        return [addition.path, *metadata]
    with atomic_output(folder / entry.filename, addition.path) as copy:
        if _sha256(addition.path, copy) != entry.sha256:
            raise BadFileError(addition.path, "the file changed while it was being read")
    return []


def _sha256(path: Path, copy: BinaryIO | None = None) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
            if copy:
                copy.write(block)
    return digest.hexdigest()


def _write(path: Path, data: bytes) -> None:
    with atomic_output(path, source=path.parent) as stream:
        stream.write(data)
