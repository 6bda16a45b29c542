"""Which of a package's requirements hold in an environment."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from nativefix._environment.interpreter import Interpreter

if TYPE_CHECKING:
    from packaging.requirements import Requirement
    from packaging.tags import Tag

_VARIANT = (
    r"-(?:gpu|cpu|cu\d+|cuda\d+x?|rocm[\d-]*|directml|openvino|windows"
    r"|headless|contrib|simd|binary|nightly)\b"
)
_LINUX = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
_WINDOWS = {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"}
_WINDOWS_MACHINES = {"win_amd64": "AMD64", "win32": "x86", "win_arm64": "ARM64"}


def marker_values(python: Interpreter, tags: Iterable[Tag] = ()) -> dict[str, str]:
    """Those of the interpreter, but for what a wheel's tags say. The rest are this machine's."""
    version = "{}.{}".format(*python.version)
    values = dict({"linux": _LINUX, "windows": _WINDOWS}.get(python.system, {}))
    for tag, machine in _WINDOWS_MACHINES.items():
        if tag in python.extension_suffixes[0]:
            values["platform_machine"] = machine
    for each in sorted(tags, key=str)[:1]:
        if each.platform in _WINDOWS_MACHINES:
            values.update(_WINDOWS, platform_machine=_WINDOWS_MACHINES[each.platform])
        elif linux := re.fullmatch(r"\w*linux(?:\d+|_\d+_\d+)?_(\w+)", each.platform):
            values.update(_LINUX, platform_machine=linux[1])
        if minor := re.match(r"cp3(\d+)", each.abi):
            version = f"3.{minor[1]}"
    return {**values, "python_version": version, "python_full_version": f"{version}.99"}


def applying(
    requires: Iterable[Requirement], values: Mapping[str, str], extra: str = ""
) -> list[Requirement]:
    """Those whose markers hold, without the markers: such a requirement is as good as any."""
    found = []
    for requirement in requires:
        try:
            if requirement.marker and not requirement.marker.evaluate({**values, "extra": extra}):
                continue
        except (ValueError, KeyError):
            continue  # No installer can evaluate it either.
        found.append(copy.copy(requirement))
        found[-1].marker = None
    return found


def has_variant(name: str, installed: Iterable[str]) -> bool:
    """Whether a build under another name stands in for it, as onnxruntime-gpu may for onnxruntime.

    Both would install the same files.
    """
    plain = re.sub(_VARIANT, "", canonicalize_name(name))
    return any(re.sub(_VARIANT, "", each) == plain for each in installed)


def requirement_on(
    name: str, requires: Iterable[Requirement], values: Mapping[str, str]
) -> Requirement | None:
    """The first of those that apply, by a canonical name."""
    named = (each for each in requires if canonicalize_name(each.name) == name)
    return next(iter(applying(named, values)), None)
