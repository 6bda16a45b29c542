"""An installed torch, read without importing it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from pathlib import Path

from nativefix._core.catalog import identify
from nativefix._environment.discover import Environment
from nativefix._environment.record import looks_binary
from nativefix._errors import BadFileError
from nativefix._model.binary import Binary, Format
from nativefix._model.frozen import frozen
from nativefix._platforms.process import Process, Step
from nativefix._platforms.registry import read_binary
from nativefix._stacks.torch.imports import IMPORT_STEPS


@frozen
class Torch:
    version: str
    """As `torch.__version__` has it, like "2.14.1+cu130"."""
    folder: Path
    library_folder: Path
    cuda: tuple[int, int] | None
    hip: tuple[int, int] | None

    @property
    def release(self) -> str:
        """The minor release, like "2.14"."""
        return ".".join(re.findall(r"\d+", self.version)[:2])

    @property
    def public_version(self) -> str:
        return self.version.partition("+")[0]

    @cached_property
    def libraries(self) -> Mapping[str, Path]:
        """The files in its library folder, by name."""
        files = sorted(self.library_folder.glob("*"))
        return {file.name: file for file in files if looks_binary(file.name)}

    @property
    def site(self) -> Path:
        return self.library_folder.parent.parent

    @property
    def binaries(self) -> Mapping[str, Path]:
        paths = [*self.libraries.values(), *self.library_folder.parent.glob("_C.*")]
        return {x.relative_to(self.site).as_posix(): x for x in paths if looks_binary(x.name)}

    def import_steps(
        self, process: Process, environment: Environment, bind: bool
    ) -> Iterator[Step]:
        return IMPORT_STEPS[self.format](self, process, environment, bind)

    @property
    def format(self) -> Format:
        return "pe" if any(name.endswith(".dll") for name in self.libraries) else "elf"

    @property
    def machine(self) -> str | None:
        return self._c10.machine if self._c10 else None

    @cached_property
    def cxx11_abi(self) -> bool | None:
        """Whether it uses libstdc++'s C++11 strings. None on Windows, or with no libc10."""
        if self._c10 is None or self.format != "elf":
            return None
        return any("__cxx11" in name for name in self._c10.exports if name.startswith("_ZN3c10"))

    @cached_property
    def _c10(self) -> Binary | None:
        file = self.libraries.get("libc10.so") or self.libraries.get("c10.dll")
        try:
            return read_binary(file) if file else None
        except BadFileError:
            return None  # The diagnosis meets it again when it loads torch, and reports it.


@lru_cache(maxsize=8)
def installed_torch(environment: Environment) -> Torch | None:
    places, library_folder = environment.package_folders("torch"), environment.torch_library_folder
    if library_folder is None:
        return None
    folder = places[0]
    version_file = next((p / "version.py" for p in places if (p / "version.py").is_file()), None)
    text = version_file.read_text("utf-8", "replace") if version_file else ""
    values = dict(re.findall(r"""(?m)^(\w+)\s*(?::[^=\n]*)?=\s*['"]([^'"\n]*)['"]""", text))
    if not re.match(r"\d+\.\d+", values.get("__version__", "")):
        cause = (
            "missing or without a version; this folder hides torch, or torch must be reinstalled"
        )
        raise BadFileError(folder / "version.py", cause)
    return Torch(
        values["__version__"],
        folder,
        library_folder,
        _two_numbers(values.get("cuda", "")),
        _two_numbers(values.get("hip", "")),
    )


def _two_numbers(version: str) -> tuple[int, int] | None:
    match = re.match(r"(\d+)\.(\d+)", version)
    return (int(match[1]), int(match[2])) if match else None


def installed_cuda(environment: Environment) -> int | None:
    """The CUDA major that torch uses, or else the only one that pip or conda has installed."""
    torch = installed_torch(environment)
    if torch and torch.cuda:
        return torch.cuda[0]
    majors = {
        identity.cuda[0]
        for name, copies in environment.libraries.items()
        if (identity := identify(name)) and len(identity.cuda) == 1
        if any(origin != "toolkit" for _, origin in copies)
    }
    return majors.pop() if len(majors) == 1 else None
