"""Making the changes of a rehearsed plan, with the environment's own installers."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from packaging.utils import parse_wheel_filename

from nativefix._environment.discover import Environment
from nativefix._errors import NativefixError
from nativefix._plans.conda import CondaInstaller
from nativefix._plans.installers import installer_of
from nativefix._plans.plan import CondaChanges
from nativefix._plans.scratch import link_file, own_sites
from nativefix._plans.sources import recorded_files, records_of
from nativefix._plans.staging import Staged
from nativefix._support.children import started
from nativefix._support.programs import complaint
from nativefix._support.progress import log
from nativefix._support.text import text_if_any


def apply(staged: Staged, scratch: Path, lock: Sequence[int]) -> None:
    """All but the hook. `lock` has the descriptors that installers must inherit."""
    target, plan = staged.target, staged.plan
    origins = _origins(staged)
    for path in plan.deletions:
        _delete(path)
    # All are uninstalled first, so that none takes away what another has just put in its place.
    _uninstall({*plan.removals, *staged.installed_wheels}, target, scratch, lock)
    for command in (
        CondaInstaller(target).commands(plan.conda) if plan.conda != CondaChanges() else ()
    ):
        _run(command, target.variables, lock)
    if staged.installed_wheels:
        _install(staged, scratch, lock)
    for built, place in staged.editable_binaries():
        place.unlink(missing_ok=True)
        shutil.copy2(built, place)
    for each in records_of(origins, own_sites(target)):
        if origins[each.name]:
            _record_origin(each.metadata_folder, origins[each.name])


def _uninstall(
    names: Collection[str], target: Environment, scratch: Path, lock: Sequence[int]
) -> None:
    installer, old = installer_of(target), list(records_of(names, own_sites(target)))
    files = [file for each in old for file in recorded_files(each)]
    if recorded := sorted({each.name for each in old if each.record}):
        _run(installer.uninstall(recorded), installer.offline_variables(scratch), lock)
    # Installers leave what has a stale record, or none. The rehearsal went without it.
    for file in files:
        if file.is_relative_to(target.python.prefix) and file.is_file():
            file.unlink()
    for each in old:
        _delete(each.metadata_folder)


def _install(staged: Staged, scratch: Path, lock: Sequence[int]) -> None:
    installer, wheels = installer_of(staged.target), staged.installed_wheels.values()
    for name in staged.installed_wheels:
        staged.layers[name].discard()
    for file in staged.new_files():  # One that is a hard link must not be written into.
        file.unlink(missing_ok=True)
    for wheel in wheels:
        link_file(str(wheel), str(scratch / wheel.name))
    pins = ["{}=={}".format(*parse_wheel_filename(wheel.name)[:2]) for wheel in wheels]
    _run(installer.install(scratch, pins), installer.offline_variables(scratch), lock)


def _origins(staged: Staged) -> dict[str, str]:
    """A rebuilt package must go on saying where its source is."""
    names = staged.plan.builds.keys() & staged.installed_wheels.keys()
    installed = (staged.target.distributions[name] for name in names)
    return {x.name: text_if_any(x.metadata_folder / "direct_url.json") for x in installed}


def _record_origin(metadata: Path, origin: str) -> None:
    (metadata / "direct_url.json").write_text(origin, encoding="utf-8")
    with (metadata / "RECORD").open("a", encoding="utf-8") as record:
        record.write(f"{metadata.name}/direct_url.json,,\n")


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _run(command: Sequence[str | Path], variables: Mapping[str, str], lock: Sequence[int]) -> None:
    """However the wait ends, the installer has ended too, and so cannot race with an undo."""
    words = [str(word) for word in command]
    log.debug("running %s", " ".join(words))
    with tempfile.TemporaryFile() as output:
        with started(words, None, variables, output, inherit=lock) as process:
            status = process.wait()
        output.seek(0)
        said = output.read().decode("utf-8", "replace")
    if status:
        result = subprocess.CompletedProcess(words, status, said, "")
        raise NativefixError(f"the installer failed: {complaint(result)}")
