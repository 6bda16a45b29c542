"""The target interpreter, and where it looks for packages."""

from __future__ import annotations

import ast
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from nativefix._errors import BadFileError, InputError
from nativefix._model.binary import format_of
from nativefix._model.frozen import frozen
from nativefix._support.programs import capturing, without
from nativefix._support.source import open_source
from nativefix._support.text import text_if_any

# With -S and these stubs, `site` works out the folders but runs no .pth file and no
# sitecustomize: either could import the very packages that are being inspected. A ._pth file,
# which embedded Pythons have, states the whole path by itself.
_PROBE = """\
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import _imp, os, site
sites = []
site.addsitedir = lambda folder, *rest, **more: sites.append(folder)
site.execsitecustomize = site.execusercustomize = lambda: None
beside = os.listdir(os.path.dirname(sys.executable)) if sys.flags.isolated else []
if not any(name.endswith("._pth") for name in beside):
    site.main()
import sysconfig
print(ascii((sys.executable, sys.platform, sys.version_info[:2], sys.prefix, sys.base_prefix,
    _imp.extension_suffixes(), sys.path, sites, sysconfig.get_path("platlib"),
    not sys.flags.ignore_environment)))
"""
_TAG_OF_PE_MACHINE = {0x8664: "win_amd64", 0x14C: "win32", 0xAA64: "win_arm64"}


@frozen
class Interpreter:
    executable: Path
    system: str
    """ "linux", "windows", or what else `sys.platform` says."""
    version: tuple[int, int]
    prefix: Path
    base_prefix: Path
    extension_suffixes: tuple[str, ...]
    library_path: tuple[Path, ...]
    """The part of `sys.path` that comes with the interpreter."""
    site_folders: tuple[Path, ...]
    platlib: Path
    """Where a wheel would be installed."""
    reads_pythonpath: bool = True
    """False for an embedded Python, and for a script that starts one with -E or -I."""

    @property
    def free_threaded(self) -> bool:
        return f"3{self.version[1]}t" in self.extension_suffixes[0]


def find_interpreter(
    python: str | os.PathLike[str] | None, variables: Mapping[str, str]
) -> Interpreter:
    """`python` is a program, a name or version on PATH, or an environment's folder."""
    with finding_interpreter(python, variables) as found:
        return found()


@contextmanager
def finding_interpreter(
    python: str | os.PathLike[str] | None, variables: Mapping[str, str]
) -> Iterator[Callable[[], Interpreter]]:
    """Start to ask it, and give a function that waits for what `find_interpreter` returns."""
    executable = _executable(python, variables)
    with open_source(executable) as source:
        head = source.read(0, min(4, source.size), "header")
    if os.name != "nt" and format_of(head) == "pe":
        yield partial(_read_windows_layout, executable)
        return
    command = [str(executable), "-S", "-B", "-c", _PROBE]
    with ExitStack() as stack:
        try:
            result = stack.enter_context(
                capturing(command, without(variables, ["PYTHONPATH"]), timeout=120)
            )
        except OSError as error:
            raise _unusable(executable, f"cannot be run: {error.strerror}") from error
        yield partial(_from_answer, executable, result)


def _executable(python: str | os.PathLike[str] | None, variables: Mapping[str, str]) -> Path:
    if python is None:
        return _active(variables)
    path = Path(python)
    if chosen := path if path.is_file() else _in_prefix(path):
        return chosen.absolute()
    name = re.sub(r"^(?=3\.\d+t?$)", "python", os.fspath(python))  # As uv takes "3.12".
    if on_path := shutil.which(name, path=variables.get("PATH")):
        return Path(on_path).absolute()
    cause = _lost_base(path) or _lost_base(path.parent.parent)
    raise InputError(f"{python}: {cause or 'no such Python interpreter; check --python'}")


def _active(variables: Mapping[str, str]) -> Path:
    """A conda environment may well have no Python, but a virtual one is then broken."""
    if venv := variables.get("VIRTUAL_ENV"):
        if found := _in_prefix(Path(venv)):
            return found
        cause = _lost_base(Path(venv)) or "it has no Python; deactivate it, or pass --python"
        raise InputError(f"{venv}, which VIRTUAL_ENV names: {cause}")
    conda = variables.get("CONDA_PREFIX")
    return (_in_prefix(Path(conda)) if conda else None) or Path(sys.executable)


def _lost_base(prefix: Path) -> str | None:
    """What to tell the user, if this is a virtual environment whose own Python is gone."""
    home = re.search(r"(?m)^home\s*=\s*(.*\S)", text_if_any(prefix / "pyvenv.cfg"))
    links = (prefix / "bin" / name for name in ("python", "python3"))
    gone = [os.path.realpath(link) for link in links if link.is_symlink() and not link.exists()]
    if home is None or (os.path.isdir(home[1]) and not gone):
        return None
    return (
        f"this virtual environment was made from {gone[0] if gone else home[1]}, which is gone; "
        "install that Python again, or make the environment anew"
    )


def _in_prefix(prefix: Path) -> Path | None:
    names = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe", "python")
    places = (prefix / name for name in names)
    return next((place.absolute() for place in places if place.is_file()), None)


def _unusable(executable: Path, cause: str) -> BadFileError:
    return BadFileError(executable, _lost_base(executable.parent.parent) or cause)


def _from_answer(
    executable: Path, wait: Callable[[], subprocess.CompletedProcess[str]]
) -> Interpreter:
    try:
        result = wait()
    except subprocess.TimeoutExpired as error:
        raise _unusable(executable, "cannot be run: it does not answer") from error
    try:
        answer = ast.literal_eval(result.stdout.splitlines()[-1])
        real, platform, version, prefix, base, suffixes, path, sites, platlib, reads = answer
    except (ValueError, SyntaxError, TypeError, IndexError):
        said = result.stderr.strip().rpartition("\n")[2]
        cause = "not a working Python interpreter" + (f": {said}" if said else "")
        raise _unusable(executable, cause) from None
    return Interpreter(
        Path(real),
        "windows" if platform == "win32" else platform,
        version,
        Path(prefix),
        Path(base),
        tuple(suffixes),
        tuple(map(Path, path)),
        tuple(dict.fromkeys(map(Path, sites))),
        Path(platlib),
        reads,
    )


def _read_windows_layout(executable: Path) -> Interpreter:
    """A Windows interpreter cannot be asked on another system, but its files tell the same."""
    with open_source(executable) as source:
        (header,) = source.unpack("<I", 0x3C, "header")
        (machine,) = source.unpack("<H", header + 4, "header")
        text = source.read(0, min(source.size, 1 << 22), "program").decode("latin-1")
    prefix = executable.parent
    text = " ".join(re.findall(r"(?i)python3\d+t?\.dll", text))
    if (config := prefix.parent / "pyvenv.cfg").is_file():
        prefix, text = prefix.parent, config.read_text("utf-8", "replace")
    match = re.search(r"(?i)(?:python|version(?:_info)?\s*=\s*)3\.?(\d+)(?:t?\.dll|\.\d)", text)
    if match is None:
        raise BadFileError(executable, "not a Python interpreter")
    threaded = "t" if re.search(r"(?i)python3\.?\d+t\.(?:dll|exe)", text) else ""
    tag = f".cp3{match[1]}{threaded}-{_TAG_OF_PE_MACHINE.get(machine)}.pyd"
    site = prefix / "Lib" / "site-packages"
    own = (prefix / "DLLs", prefix / "Lib")
    version = (3, int(match[1]))
    python = Interpreter(
        executable, "windows", version, prefix, prefix, (tag, ".pyd"), own, (site,), site
    )
    stated = next(iter(sorted(executable.parent.glob("python*._pth"))), None)
    return _embedded(python, stated) if stated else python


def _embedded(python: Interpreter, file: Path) -> Interpreter:
    """A ._pth file lists the whole path. Site folders count only if it says `import site`."""
    lines = [line.partition("#")[0].strip() for line in text_if_any(file).splitlines()]
    entries = (x.replace("\\", "/") for x in lines if x and not x.startswith("import "))
    return replace(
        python,
        library_path=tuple(Path(os.path.normpath(file.parent / entry)) for entry in entries),
        site_folders=python.site_folders if "import site" in lines else (),
        reads_pythonpath=False,
    )
