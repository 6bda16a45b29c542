"""A scratch environment that sees the target's packages and takes new ones in front of them."""

from __future__ import annotations

import importlib.util
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nativefix._environment.discover import Environment
from nativefix._errors import NativefixError
from nativefix._model.frozen import frozen
from nativefix._support.programs import run_tool, without
from nativefix._support.text import listing

# pip runs in the interpreter that it installs for, and ours has dropped the older ones.
_OLDEST_FOR_OUR_PIP = (3, 10)
_QUIET = ("--disable-pip-version-check", "--no-input")
_SCRIPTS = "Scripts" if os.name == "nt" else "bin"
_PRINT_FOLDERS = "import sys, sysconfig; print(sysconfig.get_path('platlib'), *sys.path, sep='\\n')"


@frozen
class Overlay:
    target: Environment
    python: Path
    site: Path

    @property
    def program_folders(self) -> tuple[Path, ...]:
        """What belongs at the front of PATH."""
        return (self.python.parent, self.target.python.prefix / _SCRIPTS)

    def environment(self, variables: Mapping[str, str]) -> Environment:
        """The target with what has been installed here. Remedies name the target's interpreter."""
        folders = (self.site, *self.target.path)
        python = replace(self.target.python, site_folders=folders, platlib=self.site)
        return Environment(python, variables)

    def install(self, requirements: Sequence[str], *options: str) -> None:
        """Install what is not met yet, holding torch at the target's version."""
        if not requirements:
            return
        if torch := self.target.distributions.get("torch"):
            constraints = self.site.parent / "constraints.txt"
            constraints.write_text(f"torch=={torch.version}\n", encoding="utf-8")
            options = (*options, "--constraint", str(constraints))
        install(self.python, requirements, *options)


def create_overlay(target: Environment, folder: Path) -> Overlay:
    python = create_venv(target.python.executable, folder, target.python.version)
    command = [str(python), "-I", "-X", "utf8", "-c", _PRINT_FOLDERS]
    site, *own = map(Path, run_tool(command, "start the scratch environment").splitlines())
    # To build an sdist, pip hides all that a .pth file adds, so that must not be the stdlib.
    added = (folder for folder in target.path if folder not in own)
    # addsitedir, unlike a plain path, also follows the .pth files of editable installs.
    lines = (f"import site; site.addsitedir({str(folder)!a})\n" for folder in added)
    (site / "zz_nativefix_target.pth").write_text("".join(lines), encoding="ascii")
    return Overlay(target, python, site)


def create_venv(
    python: Path, folder: Path, version: tuple[int, ...] = sys.version_info[:2]
) -> Path:
    """Make a virtual environment for a Python of that version, and return its interpreter."""
    options = ["--without-pip"] if version >= _OLDEST_FOR_OUR_PIP else []
    run_tool([python, "-I", "-m", "venv", *options, folder], "make a scratch environment")
    return interpreter(folder)


def interpreter(venv: Path) -> Path:
    return venv / _SCRIPTS / ("python.exe" if os.name == "nt" else "python")


def install(python: Path, requirements: Sequence[str], *options: str | Path) -> None:
    command = [*pip_command(python), "install", "--no-compile", *options, "--", *requirements]
    variables = installer_variables(os.environ)
    # A pip that has to be killed cannot remove its temporary files, so it gets a folder of ours.
    with tempfile.TemporaryDirectory(prefix="nativefix-", ignore_cleanup_errors=True) as scratch:
        variables["TMPDIR"] = scratch
        run_tool(command, f"install {listing(requirements)}", variables)


def installer_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Without those that would make an installer see, or change, another set of packages."""
    elsewhere = ("PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT")
    return {**without(variables, elsewhere), "PIP_USER": "0"}


def pip_command(python: Path) -> list[str | Path]:
    """The pip for one of our environments. It keeps the user's indexes and credentials."""
    return [python, "-m", "pip", *_QUIET] if any(python.parent.glob("pip3.*")) else our_pip(python)


def our_pip(python: Path) -> list[str | Path]:
    """The pip that nativefix depends on, aimed at another interpreter."""
    # By its place, since PYTHONPATH, which may be how we were found, is cleared for it.
    spec = importlib.util.find_spec("pip")
    if spec is None or spec.origin is None:
        raise NativefixError("pip, which nativefix depends on, is not installed beside it")
    return [sys.executable, Path(spec.origin).parent, "--python", python, *_QUIET]
