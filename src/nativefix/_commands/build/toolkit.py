"""Choosing the CUDA toolkit, or the ROCm installation, that matches the target torch."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from nativefix._commands.build.host import HOST
from nativefix._commands.build.provision import cached_toolkits, provision_toolkit
from nativefix._core.locations import (
    CUDA_VARIABLES,
    LAYOUTS,
    PROGRAM_FOLDERS,
    cuda_toolkits,
    folders_below,
    rocm_installations,
)
from nativefix._environment.discover import Environment
from nativefix._errors import NativefixError
from nativefix._model.frozen import frozen
from nativefix._model.gpu import Architecture
from nativefix._support.programs import capture, complaint, run_tool
from nativefix._support.progress import log
from nativefix._support.text import dotted

_LAYOUT = LAYOUTS[HOST.system]
NVCC = _LAYOUT.nvcc
_DEFAULT_CUDA = (13, 0)

Version = tuple[int, int]
Note = Callable[[str], object]


@frozen
class Toolkit:
    version: Version
    programs: Path
    """Holds the real nvcc, which the one on PATH may only start."""
    nvvm: Path
    headers: tuple[Path, ...]
    libraries: tuple[Path, ...]
    architectures: tuple[int, ...]


def choose_toolkit(environment: Environment, cuda: Version, compiler: str, note: Note) -> Toolkit:
    """Prefer an installed nvcc of torch's own CUDA version, then a fetched one.

    Another minor version serves only when neither can be had. Another major never does.
    """
    others: dict[Path, Version] = {}
    torch_has = f"torch was built with CUDA {dotted(cuda)}"
    with_libraries = not pip_headers(environment, cuda)
    for nvcc, origin in _candidates(environment, cached_toolkits(with_libraries=with_libraries)):
        version = _version(nvcc)
        if version == cuda:
            return _describe(nvcc, version, compiler, environment)
        if version:
            others[nvcc] = version
        if version and origin:
            note(f"passed over {nvcc} ({origin}), which is CUDA {dotted(version)}: {torch_has}")
    try:
        prefix = provision_toolkit(cuda, with_libraries=with_libraries)
    except NativefixError as error:
        near = [nvcc for nvcc, version in others.items() if version[0] == cuda[0]]
        if not near:
            raise NativefixError(f"{torch_has}, and no nvcc here matches it; {error}") from None
        nvcc = min(near, key=lambda nvcc: abs(others[nvcc][1] - cuda[1]))
        log.warning("%s", error)
        note(f"used {nvcc} after all, which is CUDA {dotted(others[nvcc])}: {torch_has}")
        return _describe(nvcc, others[nvcc], compiler, environment)
    return _describe(next(_nvcc_under(prefix)), cuda, compiler, environment)


def cuda_without_torch(environment: Environment) -> Version:
    """For a project that no torch binds: the version of the first nvcc here, if there is one."""
    found = _candidates(environment, cached_toolkits(with_libraries=True))
    return next(filter(None, (_version(nvcc) for nvcc, _ in found)), _DEFAULT_CUDA)


def pip_headers(environment: Environment, cuda: Version) -> list[Path]:
    """The header folders of the NVIDIA packages that pip installed with torch."""
    return [headers for root in pip_roots(environment, cuda) for headers in root.glob("include")]


def pip_roots(environment: Environment, cuda: Version) -> list[Path]:
    """Their folders, less those of another CUDA major that may lie beside them."""
    roots = []
    for name, distribution in environment.distributions.items():
        major = re.search(r"-cu(\d+)$", name)
        if name.startswith("nvidia-") and (major is None or int(major[1]) == cuda[0]):
            for binary in distribution.recorded_binaries:
                match = re.match(r"nvidia/(?:cu(\d+)|\w+)(?=/)", binary)
                if match and int(match[1] or cuda[0]) == cuda[0]:
                    roots.append(distribution.site / match[0])
    return list(dict.fromkeys(roots))


def _describe(nvcc: Path, version: Version, compiler: str, environment: Environment) -> Toolkit:
    """Ask nvcc for its folders, since NVIDIA, pip, conda and Debian each lay them out anew."""
    command = ["--dryrun", "-ccbin", compiler, "-E", "unread.cu"]
    result = capture([nvcc, *command], environment.variables)
    values = dict(re.findall(r"(?m)^#\$ (\w+)=(.*?)\s*$", result.stdout + result.stderr))
    if "_HERE_" not in values or "NVVMIR_LIBRARY_DIR" not in values:
        raise NativefixError(f"{nvcc} is not part of a whole toolkit: {complaint(result)}")
    top = Path(values.get("TOP") or Path(values["_HERE_"]).parent)
    headers = re.findall(r'"-I([^"]+)"', values.get("INCLUDES", ""))
    libraries = re.findall(r'"(?:-L|/LIBPATH:)([^"]+)"', values.get("LIBRARIES", ""))
    codes = run_tool([nvcc, "--list-gpu-code"], f"ask {nvcc} for its architectures")
    return Toolkit(
        version,
        Path(values["_HERE_"]).resolve(),
        Path(values["NVVMIR_LIBRARY_DIR"]).resolve().parent,
        _existing(*headers),
        # pip's nvcc looks in lib64, while its packages install into lib.
        _existing(*(each for each in libraries if Path(each).name != "stubs"), top / "lib"),
        tuple(sorted({each.number for each in map(Architecture.parse, codes.split()) if each})),
    )


def choose_rocm(environment: Environment, hip: Version, note: Note) -> Path:
    """Return the ROCm installation nearest to torch's, within its major version."""
    roots = [Path(root) for root in rocm_installations(_LAYOUT, environment.variables)]
    if hipcc := shutil.which("hipcc", path=environment.variables.get("PATH")):
        roots.append(Path(hipcc).resolve().parent.parent)
    roots += [entry / "_rocm_sdk_devel" for entry in environment.path]
    versions = {root: version for root in roots if (version := _hip_version(root))}
    near = [root for root, version in versions.items() if version[0] == hip[0]]
    if not near:
        seen = "".join(f"; {root} is {dotted(version)}" for root, version in versions.items())
        raise NativefixError(
            f"torch was built with ROCm {dotted(hip)}: install that version's HIP SDK, "
            f"or point ROCM_HOME at it{seen}"
        )
    root = min(near, key=lambda root: abs(versions[root][1] - hip[1]))
    if versions[root] != hip:
        note(f"used {root}, which is ROCm {dotted(versions[root])}: torch has {dotted(hip)}")
    return root


def _hip_version(root: Path) -> Version | None:
    header = root / "include" / "hip" / "hip_version.h"
    text = header.read_text("utf-8", "replace") if header.is_file() else ""
    numbers = re.findall(r"#define HIP_VERSION_(?:MAJOR|MINOR) +(\d+)", text)
    return (int(numbers[0]), int(numbers[1])) if len(numbers) == 2 else None


def _candidates(environment: Environment, cached: list[Path]) -> Iterator[tuple[Path, str]]:
    """Each nvcc, with what names it if a build without nativefix would have used it."""
    variables = environment.variables
    found: dict[Path, str] = {}
    for name in CUDA_VARIABLES:
        for nvcc in _nvcc_under(Path(variables[name])) if variables.get(name) else ():
            found.setdefault(nvcc.absolute(), name)
    if on_path := shutil.which("nvcc", path=variables.get("PATH")):
        found.setdefault(Path(on_path).absolute(), "first on PATH")
    system = map(Path, cuda_toolkits(_LAYOUT, variables))
    for prefix in [*environment.path, environment.python.prefix, *cached, *system]:
        for nvcc in _nvcc_under(prefix):
            found.setdefault(nvcc, "")
    return iter(found.items())


def _nvcc_under(prefix: Path) -> Iterator[Path]:
    programs = (Path(folder, NVCC) for folder in folders_below(str(prefix), PROGRAM_FOLDERS))
    return filter(Path.is_file, programs)


def _version(nvcc: Path) -> Version | None:
    try:
        match = re.search(r"release (\d+)\.(\d+)", capture([nvcc, "--version"]).stdout)
    except OSError:
        return None
    return (int(match[1]), int(match[2])) if match else None


def _existing(*folders: str | Path) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(Path(each).resolve() for each in folders if os.path.isdir(each)))
