"""pip and uv: resolving what a plan still needs, and changing the environment."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from nativefix._core.installers import made_by_uv
from nativefix._environment.discover import Environment
from nativefix._environment.overlay import installer_variables, our_pip, pip_command
from nativefix._model.frozen import frozen
from nativefix._plans.plan import Conflict
from nativefix._support.programs import capture, complaint

Command = list[str | Path]


@frozen
class Installer(ABC):
    environment: Environment

    def resolve(
        self, requirements: Sequence[str], constraints: Sequence[str], indexes: Mapping[str, str]
    ) -> dict[str, str]:
        """The versions that it would install. `indexes` are the variables that name them."""
        variables = {**installer_variables(self.environment.variables), **indexes}
        with tempfile.TemporaryDirectory(prefix="nativefix-") as scratch:
            file = Path(scratch, "constraints.txt")
            file.write_text("\n".join(constraints), encoding="utf-8")
            # Resolving a source archive would run its code.
            words = [
                "--dry-run",
                "--only-binary=:all:",
                f"--constraint={file}",
                "--",
                *requirements,
            ]
            no_index = ["--no-index"] if indexes.get("PIP_NO_INDEX") else []  # uv has no variable.
            result = capture(self._resolver([*no_index, *words]), variables)
        if result.returncode:
            raise Conflict(self._objection(result.stdout + result.stderr) or complaint(result))
        pins = self._resolved(result.stdout, result.stderr)
        return {canonicalize_name(name): version for name, version in pins}

    def offline_variables(self, scratch: Path) -> dict[str, str]:
        """With these, it takes the wheels that were rehearsed, and no cached copy of them."""
        variables = installer_variables(self.environment.variables).items()
        own = {name: value for name, value in variables if not name.startswith(("PIP_", "UV_"))}
        cache = str(scratch / "cache")
        return {**own, "PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1", "UV_CACHE_DIR": cache}

    @abstractmethod
    def install(self, folder: Path, pins: Sequence[str]) -> Command:
        """The command that installs wheels from a folder. By name, no path is recorded."""

    @abstractmethod
    def uninstall(self, names: Sequence[str]) -> Command: ...

    @abstractmethod
    def _resolver(self, words: Sequence[str]) -> Command: ...

    @abstractmethod
    def _resolved(self, output: str, errors: str) -> list[tuple[str, str]]: ...

    @abstractmethod
    def _objection(self, output: str) -> str: ...


class Pip(Installer):
    def install(self, folder: Path, pins: Sequence[str]) -> Command:
        offline = ("--no-index", "--no-deps", "--find-links", folder.as_uri())
        return [*self._program, "install", "--force-reinstall", *offline, *pins]

    def uninstall(self, names: Sequence[str]) -> Command:
        return [*self._program, "uninstall", "--yes", *names]

    def _resolver(self, words: Sequence[str]) -> Command:
        # The environment's own may be too old to give a report.
        python = self.environment.python
        pip = our_pip(python.executable) if python.version >= (3, 10) else self._program
        with_ranges = "--use-feature=fast-deps"  # Otherwise it downloads what it considers.
        return [*pip, "install", "--quiet", "--report=-", with_ranges, *words]

    def _resolved(self, output: str, errors: str) -> list[tuple[str, str]]:
        report = json.loads(output[output.index("{") :])
        return [(x["metadata"]["name"], x["metadata"]["version"]) for x in report["install"]]

    def _objection(self, output: str) -> str:
        causes = re.search(r"The conflict is caused by:\n((?: +.+\n)+)", output)
        return "; ".join(line.strip() for line in causes[1].splitlines()) if causes else ""

    @property
    def _program(self) -> Command:
        return pip_command(self.environment.python.executable)


@frozen
class Uv(Installer):
    program: str

    def install(self, folder: Path, pins: Sequence[str]) -> Command:
        offline = ("--no-index", "--no-deps", "--find-links", folder.as_uri())
        return [*self._pip("install"), "--reinstall", *offline, *pins]

    def uninstall(self, names: Sequence[str]) -> Command:
        return [*self._pip("uninstall"), *names]

    def _resolver(self, words: Sequence[str]) -> Command:
        return [*self._pip("install"), *words]

    def _resolved(self, output: str, errors: str) -> list[tuple[str, str]]:
        return re.findall(r"(?m)^ \+ ([\w.-]+)==(\S+)", errors)

    def _objection(self, output: str) -> str:
        because = re.search(r"Because .+?\.(?=\n\n|\s*\Z)", output, re.DOTALL)
        return " ".join(because[0].split()) if because else ""

    def _pip(self, verb: str) -> Command:
        python = self.environment.python.executable
        return [self.program, "--color=never", "pip", verb, "--python", python]


def installer_of(environment: Environment) -> Installer:
    """uv where it made the environment or installed torch, if it is at hand."""
    variables = environment.variables
    uv = shutil.which("uv", path=variables.get("PATH", "")) or variables.get("UV")
    if uv and (environment.installer == "uv" or made_by_uv(environment.python.prefix)):
        return Uv(environment, uv)
    return Pip(environment)
