"""What the failure of each binary costs its package: everything, the GPU, or an extra."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from enum import Enum, auto
from itertools import chain

from nativefix._checks.habits import dwarfs_the_rest, is_side_module_for_torch, is_superseded
from nativefix._checks.plug_ins import is_only_tried, is_plug_in
from nativefix._core.catalog import ffmpeg_release, identify, kind_of
from nativefix._model.findings import Finding, Severity
from nativefix._model.load import Load, library_stem
from nativefix._scene.guarded_loads import is_guarded
from nativefix._scene.python_imports import eager_imports
from nativefix._scene.scene import Scene
from nativefix._scene.traits import abi_suffix, is_extension, is_named_for_gpu, links_torch, vendor
from nativefix._stacks.registry import FRAMEWORKS, UNKNOWN

_FOR_GPU = re.compile(r"(?i)gpu|cuda|cu\d|(?<![a-z])hip|rocm|kernel")
_GPU_KINDS = ("cuda", "rocm", "driver")


class Part(Enum):
    CORE = auto()
    GPU = auto()
    """The package imports without it, and cannot use a GPU."""
    GUARDED = auto()
    """The package loads it inside `try`."""
    PLUG_IN = auto()
    """It waits for software that the user may not want, though nothing says so for certain."""
    OPTIONAL = auto()
    """A back end that the package is known to do without."""


def parts_of(scene: Scene) -> dict[Part, dict[str, Load]]:
    """The scene's loads, by part. Only those that lack libraries are told from the core."""
    target, loads = scene.target, scene.used_loads
    parts: dict[Part, dict[str, Load]] = {part: {} for part in Part}
    is_site = target.kind == "folder" and (target.site / "torch").is_dir()
    is_foreign = scene.startup.platform.system != scene.environment.python.system
    if (
        not (is_site or (target.kind == "installed" and not is_foreign))
        or target.name in FRAMEWORKS
    ):
        for name, load in loads.items():
            is_extra = target.kind == "wheel" and is_plug_in(scene, load)
            is_extra = is_extra or is_only_tried(scene, load)
            parts[Part.PLUG_IN if is_extra else Part.CORE][name] = load
        return parts
    failing = [name for name, load in loads.items() if _lacks_libraries(load)]
    eager = {each.member for each in eager_imports(target, failing)}
    for name, load in loads.items():
        if _is_spare_copy(scene, load) or is_superseded(scene, name):
            part = Part.OPTIONAL
        elif name in failing and name not in eager:
            part = _part(scene, name, loads)
        else:
            part = Part.CORE
        if part is Part.CORE and not load.ok and is_side_module_for_torch(scene, name):
            part = Part.PLUG_IN if scene.torch else Part.OPTIONAL
        parts[part][name] = load
    return parts


def as_gpu_faults(
    scene: Scene, loads: Iterable[Load], findings: Iterable[Finding], *, guarded: bool = False
) -> Iterator[Finding]:
    """Losing the GPU part is an error if the package exists for the GPU, or if there is one."""
    target, machine, torch = scene.target, scene.machine, scene.torch
    present = {gpu.vendor for gpu in machine.gpus} | ({"cuda"} if machine.driver else set())
    wanted = set(map(_vendor_of, loads))
    for_gpu = target.stack.for_gpu or is_named_for_gpu(target.name)
    # Whoever has chosen a torch for the CPU alone is told so once, and not for every package.
    on_cpu_torch = guarded and torch is not None and not (torch.cuda or torch.hip)
    matters = for_gpu or (present & wanted and not on_cpu_torch)
    for finding in findings:
        if finding.severity == "error":
            # Libraries that are installed show that somebody meant to use them.
            meant = finding.code != "library-missing" and not guarded
            severity: Severity = "error" if matters else "warning" if meant else "note"
            yield replace(finding, severity=severity, gpu_only=True)
        elif not guarded:
            yield finding


def is_for_other_vendor(scene: Scene, load: Load) -> bool:
    """Whether it serves GPUs that are not here, in a package with a part for those that may be."""
    has_amd = any(gpu.vendor == "rocm" for gpu in scene.machine.gpus)
    own = "rocm" if has_amd or (scene.torch and scene.torch.hip) else "cuda"
    if _vendor_of(load) == own or any(x.vendor == _vendor_of(load) for x in scene.machine.gpus):
        return False
    loads = [
        x
        for x in (*scene.used_loads.values(), *scene.first_use.values())
        if x.root is not load.root
    ]
    linked = (x.name for each in loads for x in each.lookups if x.needed_by in each.mapped)
    opened = (name for each in loads for name in scene.target.files.library_names(each.root.binary))
    return any(x.library.vendor == own for x in filter(None, map(identify, chain(linked, opened))))


def is_harmless_leftover(scene: Scene, finding: Finding) -> bool:
    """A module for another Python, in a package that only tries to load it."""
    target = scene.target
    is_about_name = (finding.code, finding.severity) == ("python-abi-mismatch", "warning")
    is_member = target.kind == "installed" and finding.subject in target.members
    return is_about_name and is_member and is_guarded(target, finding.subject)


def _vendor_of(load: Load) -> str:
    """A binary that opens all by name shows it only in what it lacks."""
    lacking = filter(None, (identify(lookup.name) for lookup in load.missing_libraries))
    vendors = (vendor(load.root.binary), *(each.library.vendor for each in lacking))
    return next(filter(None, vendors), "cuda")


def _lacks_libraries(load: Load) -> bool:
    lacking = load.missing_libraries
    return bool(lacking) and not any(lookup.rejected for lookup in lacking)


def _is_spare_copy(scene: Scene, load: Load) -> bool:
    """A GPU library that a stack ships, and that none of its binaries links any more."""
    return scene.target.stack is not UNKNOWN and kind_of(load.root.path.name) == "cuda"


def _part(scene: Scene, name: str, loads: Mapping[str, Load]) -> Part:
    target, load = scene.target, loads[name]
    stack, binary = target.stack, load.root.binary
    lacking = [identify(lookup.name) for lookup in load.missing_libraries]
    libraries = [each.library for each in lacking if each]
    if stack is not UNKNOWN:
        linked = (each.library for each in map(identify, binary.needed) if each)
        if any(
            each.optional or each.key in stack.does_without for each in linked if each in libraries
        ):
            return Part.OPTIONAL
        return Part.GPU if len(libraries) == len(lacking) else Part.PLUG_IN
    if (
        target.kind == "installed"
        and not _exists_for_its_binaries(scene)
        and is_guarded(target, name)
    ):
        is_extra = any(each.optional or each.key in stack.does_without for each in libraries)
        for_gpu = any(each.vendor for each in libraries) and not is_extra
        return Part.GUARDED if for_gpu or links_torch(binary) else Part.OPTIONAL
    # The libraries that a package bundles are of no use without any of its modules.
    needs_module = is_extension(load.root)
    if not any(x.ok and (is_extension(x.root) or not needs_module) for x in loads.values()):
        return Part.CORE
    is_module = needs_module or abi_suffix(name)
    is_plain = not (_FOR_GPU.search(name) or any(each.optional for each in libraries))
    if is_module and is_plain and dwarfs_the_rest(scene, load):
        return Part.CORE
    if _is_media_back_end(scene, load):
        return Part.OPTIONAL
    if links_torch(binary):
        if all(each.vendor for each in libraries) and _is_opened_on_demand(scene, load):
            return Part.GUARDED
        is_core = any(each.kind != "driver" and not each.optional for each in libraries)
        return Part.CORE if is_core else Part.PLUG_IN
    if any(each.optional for each in libraries):
        return Part.OPTIONAL
    only_gpu = len(libraries) == len(lacking) and all(x.kind in _GPU_KINDS for x in libraries)
    is_extra = all(each.key in stack.does_without for each in libraries)
    return Part.GPU if only_gpu and not is_extra and target.kind == "installed" else Part.PLUG_IN


def _is_opened_on_demand(scene: Scene, load: Load) -> bool:
    """Whether only compiled code knows of it, and that loads without it."""
    file = load.root.path.name
    others = (x.root.binary for x in scene.used_loads.values() if x.ok)
    is_opened = any(file in each.named_libraries for each in others)
    return is_opened and not scene.target.mentions(re.escape(library_stem(file)).encode())


def _is_media_back_end(scene: Scene, load: Load) -> bool:
    """torch's partners use FFmpeg and SoX where they find them, and have other ways besides."""
    names = (lookup.name for lookup in load.missing_libraries)
    only_media = all(ffmpeg_release(name) or name.startswith("libsox.") for name in names)
    return only_media and any(scene.target.name in each.partners for each in FRAMEWORKS.values())


def _exists_for_its_binaries(scene: Scene) -> bool:
    """A package that is released for each torch catches the failure only to report it later."""
    target = scene.target
    for framework in FRAMEWORKS.values():
        requirement = target.requirement(framework.name)
        pinned = requirement and any(each.operator == "==" for each in requirement.specifier)
        if pinned or target.name in framework.partners:
            return True
    return False
