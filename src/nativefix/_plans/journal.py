"""What it takes to put an environment back as it was, with no installer and no network.

Each applied plan has a numbered folder in `.nativefix-journal`, in the environment's prefix:

    saved/N        the earlier copy of the Nth file that the plan may replace or delete
    journal.json   written before anything changes: what existed, and where the plan may write
    result.json    written when the plan has been applied: what it added
    undoing.json   result.json, renamed when an undo begins

Undoing only deletes and renames, so it needs no free space, and may be repeated if it is cut short.
Paths are relative to the prefix where they lie inside it, so a copied environment undoes itself.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nativefix._environment.distributions import find_distributions
from nativefix._errors import BadFileError, NativefixError
from nativefix._model.frozen import frozen
from nativefix._support.output import writing_to
from nativefix._support.text import listing

FOLDER = ".nativefix-journal"
FORMAT = 1

_INSTALLERS_LITTER = ("~", ".tmp")
"""How the folders begin that pip and uv leave in a site folder when they are killed."""


@frozen
class Footprint:
    """Where a plan writes."""

    files: Collection[Path]
    """Those that it may add, replace or delete."""
    sites: Sequence[Path]
    distributions: Collection[str]


@frozen
class Journal:
    prefix: Path
    folder: Path
    record: Mapping[str, Any]

    @property
    def changes(self) -> list[dict[str, Any]]:
        return list(self.record["changes"])

    @property
    def is_finished(self) -> bool:
        return (self.folder / "result.json").exists()

    def finish(self) -> None:
        """From here on, an undo spares whatever else gets installed."""
        result = {"added": self._added(), "distributions": self._distributions()}
        with writing_to(self.folder):
            _write(self.folder / "result.json", result)

    def undo(self) -> None:
        result, undoing = self.folder / "result.json", self.folder / "undoing.json"
        if result.exists():
            self._require_unchanged(_read(result, "added", "distributions")["distributions"])
            result.replace(undoing)
        added = _read(undoing, "added")["added"] if undoing.exists() else self._added()
        with writing_to(self.prefix):
            for name in sorted(added, reverse=True):
                _remove(self.prefix / name)
            for name in self.record["folders"]:
                (self.prefix / name).mkdir(parents=True, exist_ok=True)
            for number, name in enumerate(self.record["saved"]):
                _put_back(self.folder / "saved" / str(number), self.prefix / name)
            (self.folder / "journal.json").unlink()
        _discard(self.folder)

    def _added(self) -> list[str]:
        earlier = {*self.record["files"], *self.record["folders"], *self.record["litter"]}
        roots = [*(self.prefix / x for x in self.record["roots"]), *_litter(self._sites)]
        names = (_name(path, self.prefix) for root in roots for path in _tree(root))
        return [name for name in dict.fromkeys(names) if name not in earlier]

    def _distributions(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {name: [] for name in self.record["distributions"]}
        for each in find_distributions(self._sites):
            found.get(each.name, []).append(each.version)
        return found

    def _require_unchanged(self, then: Mapping[str, list[str]]) -> None:
        changed = [name for name, now in self._distributions().items() if now != then.get(name)]
        if changed:
            pins = [f"{name}=={version}" for name in changed for version in then.get(name, ())]
            raise NativefixError(
                f"{listing(changed)} changed after the fix, so undoing it would mix two versions"
                + (f"; install {' '.join(pins)} again first" if pins else "; uninstall it first")
            )

    @property
    def _sites(self) -> list[Path]:
        return [self.prefix / name for name in self.record["sites"]]


def begin(prefix: Path, footprint: Footprint, changes: Sequence[Mapping[str, Any]]) -> Journal:
    """Save what the plan may destroy. When this returns, the journal is on the disk."""
    folder = prefix / FOLDER / str(max(_numbers(prefix), default=0) + 1)
    roots = sorted({_root(file, footprint.sites) for file in footprint.files})
    existing = list(dict.fromkeys(path for root in roots for path in _tree(root)))
    folders = {path for path in existing if _is_folder(path)}
    files = [path for path in existing if path not in folders]
    touched = set(footprint.files)
    caches = {file.parent / "__pycache__" for file in touched if file.suffix == ".py"}
    saved = [file for file in files if file in touched or file.parent in caches]
    litter = [path for root in _litter(footprint.sites) for path in _tree(root)]
    lists = {"sites": footprint.sites, "roots": roots, "folders": sorted(folders)}
    lists |= {"files": files, "saved": saved, "litter": litter}
    record = {
        "format": FORMAT,
        "changes": list(changes),
        "distributions": sorted(footprint.distributions),
        **{key: [_name(path, prefix) for path in paths] for key, paths in lists.items()},
    }
    try:
        with writing_to(folder):
            (folder / "saved").mkdir(parents=True)
            for number, file in enumerate(saved):
                _save(file, folder / "saved" / str(number))
            _write(folder / "journal.json", record)
    except BaseException:
        _discard(folder)
        raise
    return Journal(prefix, folder, record)


def latest(prefix: Path) -> Journal | None:
    for number in sorted(_numbers(prefix), reverse=True):
        folder = prefix / FOLDER / str(number)
        file = folder / "journal.json"
        if not file.exists():  # Its run ended before it changed anything, or after its undo.
            _discard(folder)
            continue
        if _read(file, "format")["format"] != FORMAT:
            raise BadFileError(file, "a later nativefix wrote this journal; undo it with that one")
        keys = ("changes", "distributions", "sites", "roots", "folders", "files", "saved", "litter")
        return Journal(prefix, folder, _read(file, *keys))
    return None


def _root(file: Path, sites: Sequence[Path]) -> Path:
    """The place to watch: an installer also writes beside the files of a package."""
    for site in sites:
        if file.is_relative_to(site):
            return site / file.relative_to(site).parts[0]
    while not file.parent.exists():
        file = file.parent
    return file


def _tree(root: Path) -> Iterator[Path]:
    if os.path.lexists(root):
        yield root
    for parent, folders, files in os.walk(root) if _is_folder(root) else ():
        yield from (Path(parent, name) for name in (*folders, *files))


def _litter(sites: Iterable[Path]) -> list[Path]:
    return [x for site in sites for x in site.glob("*") if x.name.startswith(_INSTALLERS_LITTER)]


def _save(file: Path, copy: Path) -> None:
    """A hard link will do, since installers replace files. These few they edit in place."""
    if file.parent.name != "conda-meta" and file.suffix != ".pth" and not file.is_symlink():
        with suppress(OSError):
            os.link(file, copy)
            return
    shutil.copy2(file, copy, follow_symlinks=False)


def _put_back(copy: Path, file: Path) -> None:
    if os.path.lexists(copy):  # Otherwise an earlier attempt has done it.
        if _is_folder(file):
            shutil.rmtree(file)
        file.unlink(missing_ok=True)
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(copy, file)


def _remove(path: Path) -> None:
    """A folder stays if something else has been installed into it since."""
    if not _is_folder(path):
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
        for compiled in path.parent.glob("__pycache__/*.pyc") if path.suffix == ".py" else ():
            if compiled.name.startswith(f"{path.stem}."):
                compiled.unlink()
        return
    for folder in (path / "__pycache__", path):
        with suppress(OSError):
            folder.rmdir()


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _name(path: Path, prefix: Path) -> str:
    return (path.relative_to(prefix) if path.is_relative_to(prefix) else path).as_posix()


def _numbers(prefix: Path) -> list[int]:
    return [int(each.name) for each in (prefix / FOLDER).glob("*") if each.name.isdecimal()]


def _discard(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.parent.rmdir()


def _write(file: Path, content: object) -> None:
    partial = file.with_suffix(".part")
    with partial.open("w", encoding="ascii") as stream:
        json.dump(content, stream)
        stream.flush()
        os.fsync(stream.fileno())
    partial.replace(file)


def _read(file: Path, *keys: str) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
        return {key: content[key] for key in keys}
    except (ValueError, KeyError, TypeError):
        cause = "the journal is damaged; delete its folder to go on without it"
        raise BadFileError(file, cause) from None
