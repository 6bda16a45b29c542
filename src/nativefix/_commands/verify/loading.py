"""What to load from a wheel, in which orders, and what a fresh process made of each."""

from __future__ import annotations

import itertools
import json
import os
import re
import signal
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from nativefix._commands.verify import probe
from nativefix._model.frozen import frozen
from nativefix._scene.scene import Scene
from nativefix._scene.traits import abi_suffix, links_torch
from nativefix._support.children import started
from nativefix._support.workers import stop_if_abandoned
from nativefix._wheel.archive import Wheel

Kind = Literal["module", "operators", "library"]
Order = Literal["alone", "before torch", "after torch"]

_TIMEOUT = 300
_HOOKS = ("PyInit_", "PyModExport_")
_IMPORT_TORCH = ("module", "torch", "")


@frozen
class Loadable:
    name: str
    kind: Kind
    module: str
    """What to import: the extension itself, or the package that holds a library."""
    file: Path
    siblings: tuple[Path, ...] = ()
    """The wheel's libraries that the package's own code has to load before this one."""


@frozen
class Attempt:
    subject: Loadable
    order: Order
    errors: tuple[str, ...]
    """Empty if it loaded. Of a chain of exceptions, the first cause comes first."""
    mapped: frozenset[Path] = frozenset()
    mapped_by_torch: frozenset[Path] = frozenset()
    """What the process had mapped after `import torch` alone."""
    torch_failed: bool = False
    opened: tuple[tuple[str, Path], ...] = ()
    """Each binary that Python code asked for, by name or by path, with the file of that code."""


def subjects_of(scene: Scene, wheel: Wheel) -> list[Loadable]:
    """Every extension module, and each library that no other binary brings in.

    Of a set of alternative backends, only the one that suits this environment counts.
    """
    subjects = []
    for name, member in scene.used.items():
        path = wheel.site_path(name)
        if path is None or member.binary.is_program:
            continue
        *folders, file_name = path.split("/")
        package = list(itertools.takewhile(str.isidentifier, folders))
        stem = file_name.partition(".")[0]
        parts = folders if stem == "__init__" else [*folders, stem]
        first = tuple(scene.target.members[x].path for x in scene.needs_preload.get(name, ()))
        if package == folders and parts and _is_module(scene, name, parts[-1]):
            first = tuple(x for x in first if _is_opened_by_name(scene, x))
            subjects.append(Loadable(name, "module", ".".join(parts), member.file, first))
        elif name in scene.entries and not any(each.endswith(".libs") for each in folders):
            kind: Kind = "operators" if links_torch(member.binary) else "library"
            subjects.append(Loadable(name, kind, ".".join(package), member.path, first))
    return subjects


def _is_opened_by_name(scene: Scene, library: Path) -> bool:
    stem = re.escape(os.fsencode(library.name.partition(".")[0]))
    return scene.target.loads_libraries and scene.target.mentions(rb"\b%s\b" % stem)


def _is_module(scene: Scene, member: str, name: str) -> bool:
    """One whose entry point has another name counts too, unless its package loads it by hand."""
    exports = scene.target.members[member].binary.exports
    if any(hook + name in exports for hook in _HOOKS):
        return True
    misnamed = abi_suffix(member) and any(symbol.startswith(_HOOKS) for symbol in exports)
    return bool(misnamed) and not scene.target.mentions(rb"load_library|LoadLibrary|DLL\(")


def attempt(subject: Loadable, order: Order, python: Path, variables: Mapping[str, str]) -> Attempt:
    kind, holder = subject.kind, subject.module
    if kind == "module":
        kind, holder = "library", holder.rpartition(".")[0]
    own: list[tuple[str, str, str]] = [(kind, holder, str(file)) for file in subject.siblings]
    own.append((subject.kind, subject.module, str(subject.file)))
    steps = {
        "alone": own,
        "before torch": [*own, _IMPORT_TORCH],
        "after torch": [_IMPORT_TORCH, *own],
    }[order]
    with tempfile.TemporaryDirectory(prefix="nativefix-", ignore_cleanup_errors=True) as folder:
        file = Path(folder, "report.json")
        command = [str(python), "-I", "-B", probe.__file__, json.dumps(steps), str(file)]
        ending = _run(command, folder, variables)
        report = json.loads(file.read_bytes()) if file.exists() else None
    if report is None:
        return Attempt(subject, order, (ending or "the process ended during the import",))
    mapped = [frozenset(Path(os.path.realpath(name)) for name in each) for each in report["mapped"]]
    torch_first = order == "after torch"
    return Attempt(
        subject,
        order,
        tuple(report["errors"] or ([f"it loaded, but at exit {ending}"] if ending else [])),
        mapped[-1],
        mapped[0] if torch_first else frozenset(),
        torch_failed=torch_first and len(mapped) == 1,
        opened=tuple((name, Path(os.path.realpath(code))) for name, code in report["opened"]),
    )


def _run(command: list[str], folder: str, variables: Mapping[str, str]) -> str | None:
    """Return how the process ended, unless it ended well."""
    file, deadline = Path(folder, "output"), time.monotonic() + _TIMEOUT
    with file.open("wb") as output, started(command, folder, variables, output) as process:
        while (status := process.poll()) is None:
            stop_if_abandoned()
            time.sleep(0.02)
            if time.monotonic() > deadline:
                return f"the process hung for {_TIMEOUT} seconds"
    if not status:
        return None
    how = signal.strsignal(-status) if status < 0 else f"status {status:#x}"
    said = re.findall(r"(?m)^(?!frame #)\s*(\S.*?)\s*$", file.read_text("utf-8", "replace"))
    return " ".join([f"the process died ({how})", *said[-3:]])
