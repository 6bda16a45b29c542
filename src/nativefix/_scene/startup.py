"""The process that a target's binaries arrive in: Python, its stacks, then the wheel's loader."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path

from nativefix._core.catalog import kind_of
from nativefix._core.search import Rule
from nativefix._environment.discover import Environment
from nativefix._model.binary import Binary
from nativefix._model.frozen import frozen
from nativefix._model.load import Load
from nativefix._platforms.base import Adjustments, Platform, Setting
from nativefix._platforms.process import AddFolder, Build, CountOn, OpenFile, Process, Step
from nativefix._platforms.registry import platform_of
from nativefix._runtime.wheel_loader import fallback_folders, files_in, pip_folders
from nativefix._scene.finders import Finders
from nativefix._scene.required import RequiredLibraries
from nativefix._scene.target import Target
from nativefix._stacks.base import Framework, InstalledStack
from nativefix._stacks.registry import FRAMEWORKS


@frozen
class Startup:
    platform: Platform
    process: Process
    bare: Process
    """The same process before anything was imported."""
    stacks: Mapping[str, InstalledStack] = field(default_factory=dict)
    """Those that are installed for the same kind of machine, imported or not."""
    imported: tuple[Framework, ...] = ()
    loads: tuple[Load, ...] = ()
    """What those imports loaded."""
    machine: str = ""

    @property
    def has_python(self) -> bool:
        """Whether the interpreter itself is in the process, rather than taken on trust."""
        return bool(self.bare.modules)


def setting_of(target: Target, environment: Environment, adjustments: Adjustments) -> Setting:
    binaries = [module.binary for module in target.members.values()]
    return Setting(
        target.files, environment, adjustments, binaries, [x.platform for x in target.tags]
    )


def import_stacks(
    target: Target,
    setting: Setting,
    wanted: Sequence[Framework],
    ready: Startup | None = None,
    *,
    bind: bool = False,
    build: Build | None = None,
) -> Startup:
    """Start Python and import the stacks, unless `ready` is the outcome of just that."""
    environment, assume = setting.environment, setting.adjustments.assume
    sample = _typical_binary(target, environment)
    platform = platform_of(sample)
    same = (platform, sample.machine, tuple(wanted))
    if ready and (ready.platform, ready.machine, ready.imported) == same:
        return ready
    stacks = {
        name: found
        for name, stack in FRAMEWORKS.items()
        if (found := stack.find(environment))
        and found.format == sample.format
        and found.machine in (None, sample.machine)
    }
    # With no stack to read, a wheel or a folder gets the benefit of the doubt.
    absent = [x for x in wanted if x.name not in stacks and target.kind != "installed"]
    kinds = {kind for stack in absent for kind in (stack.kind, *stack.brings)}
    lenient = setting.adjustments._replace(assume=lambda x: assume(x) or kind_of(x) in kinds)
    fits = accepts_wheel(environment, target)
    process = platform.start_python(setting._replace(adjustments=lenient), sample, fits=fits)
    process.build = build
    bare, loads = process.fork(), list[Load]()
    finders = Finders(target, environment)
    for installed in (stacks[stack.name] for stack in wanted if stack.name in stacks):
        if finders.hook:
            trial = process.fork()
            for load in trial.run(installed.import_steps(trial, environment, False)):
                finders.preload(process, load.missing_libraries, by_python=True)
        loads += process.run(installed.import_steps(process, environment, bind), bind=bind)
    return Startup(platform, process, bare, stacks, tuple(wanted), tuple(loads), sample.machine)


def prepare_package(target: Target, environment: Environment, startup: Startup) -> Startup:
    process = startup.process.fork()
    process.run(_own_steps(target, startup.platform))
    process.run(_loader_steps(target, environment, startup, process))
    process.run(_required_steps(target, environment, startup.platform, process))
    return replace(startup, process=process)


def _own_steps(target: Target, platform: Platform) -> Iterator[Step]:
    """Which folders a package's own code registers cannot be known, so assume the best."""
    folders = [target.site / x for x in (target.manifest["dll_folders"] if target.manifest else ())]
    own = [x.path.parent for x in target.members.values() if x.path.suffix.lower() == ".dll"]
    if own and target.mentions(rb"add_dll_directory|AddDllDirectory"):
        folders += own
    yield from map(AddFolder, dict.fromkeys(folders))
    if target.kind in ("file", "folder"):
        yield from platform.package_steps(target.files, target.members.values())


def _loader_steps(
    target: Target, environment: Environment, startup: Startup, process: Process
) -> Iterator[Step]:
    """What the loader in a repaired wheel opens."""
    if target.manifest is None:
        return
    torch = startup.stacks.get("torch")
    torch_folder = str(torch.site / "torch") if torch else None
    path = [str(folder) for folder in environment.path]
    manifest, prefix = target.manifest, str(environment.python.prefix)
    fallback = list(fallback_folders(manifest, prefix, environment.variables))
    files: list[str] = []
    for library in manifest["libraries"]:
        found = files_in(pip_folders(library, str(target.site), path, torch_folder), library)
        files += found or files_in(fallback if library["fix"] else (), library)
    for file in (*files, *(str(target.site / x) for x in manifest["preloads"])):
        module = target.files.readable(Path(file))
        if module and process.lookup(module.path.name).rule is not Rule.ALREADY_LOADED:
            # Members are left unmapped, so that each is judged in a load of its own.
            yield (CountOn if module.binary in target.member_names else OpenFile)(module.path)


def _required_steps(
    target: Target, environment: Environment, platform: Platform, process: Process
) -> Iterator[Step]:
    """What the distributions that it requires, or plugs into, are taken to have loaded."""
    required = RequiredLibraries(target, environment)
    if not (target.requires or required.hosts):
        return
    members = [x for x in target.members.values() if x.binary.format == platform.format]
    users = {name: module for module in members for name in module.binary.needed}
    own = {name for module in members for name in (module.link_name, module.path.name)}
    for name, user in users.items():
        if name not in own and not kind_of(name) and process.lookup(name, user).missing:
            found = required.find(name, user.binary)
            if found and required.is_loaded(found):
                yield OpenFile(found.module.path)


def _typical_binary(target: Target, environment: Environment) -> Binary:
    """A stray launcher, or a binary for another system, must not decide what the target is for."""
    binaries = [module.binary for module in target.members.values()]
    binaries = [binary for binary in binaries if not binary.is_program] or binaries
    counts = Counter((binary.format, binary.machine) for binary in binaries)
    platforms = [tag.platform for tag in target.tags]
    system = target.marker_values.get("platform_system", "").lower() or environment.python.system

    def weight(binary: Binary) -> tuple[bool, bool, int]:
        tagged = any(platform.endswith(binary.machine) for platform in platforms)
        return platform_of(binary).system == system, tagged, counts[binary.format, binary.machine]

    return max(binaries, key=weight) if binaries else _own_interpreter(target, environment)


def _own_interpreter(target: Target, environment: Environment) -> Binary:
    """With no binary there is nothing to load, and any process will do."""
    places = (environment.python.executable, Path(sys.base_prefix, "python.exe"), Path("/bin/sh"))
    return next(filter(None, map(target.files.readable, places))).binary


def accepts_wheel(environment: Environment, target: Target) -> bool:
    """Whether the interpreter is of a version and kind that the wheel's tags name."""
    minor = environment.python.version[1]
    own = environment.python.extension_suffixes[0]
    threaded = f"3{minor}t" in own
    abi = f"cp3{minor}t" if threaded else f"cp3{minor}"
    return not target.tags or any(
        tag.abi in (abi, f"{abi}m", "none")
        or (
            tag.abi == "abi3"
            and not threaded
            and tag.interpreter[3:].isdecimal()
            and int(tag.interpreter[3:]) <= minor
        )
        for tag in target.tags
    )
