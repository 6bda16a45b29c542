"""From source to a wheel that has been repaired and imported."""

from __future__ import annotations

import inspect
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

from packaging.utils import parse_wheel_filename

from nativefix._commands.build.backend import build_wheel, no_torch
from nativefix._commands.build.cache import (
    keep_beside,
    new_record_folder,
    objects_folder,
    scratch_folder,
)
from nativefix._commands.build.contents import (
    debug_findings,
    early_findings,
    expects_kernels,
    gpu_findings,
    read_contents,
)
from nativefix._commands.build.jobs import parallel_jobs
from nativefix._commands.build.matrix import local_label
from nativefix._commands.build.objects import prune
from nativefix._commands.build.portability import chosen_plat, portability_findings
from nativefix._commands.build.pretend import install_stand_in
from nativefix._commands.build.project import Project
from nativefix._commands.build.remedies import failure, for_this_build
from nativefix._commands.build.shell_record import without_toolchain
from nativefix._commands.build.source import fetch
from nativefix._commands.build.toolchain import Toolchain, prepare
from nativefix._commands.repair.api import repair
from nativefix._commands.repair.intake import check_options
from nativefix._commands.repair.options import RepairOptions
from nativefix._commands.torches import torch_environment
from nativefix._commands.verify.api import Check, verify
from nativefix._environment.discover import Environment, discover
from nativefix._environment.overlay import Overlay, create_overlay
from nativefix._errors import InputError
from nativefix._fixes.render import with_remedies
from nativefix._model.actions import Advice, InstallWheel
from nativefix._model.findings import Finding, has_error, root_cause_first
from nativefix._model.frozen import frozen
from nativefix._model.gpu import spelled
from nativefix._options.cascade import cascading, parameters_from, resolve
from nativefix._options.kinds import CudaMode, PinMode, StrPath
from nativefix._options.settings import load_settings
from nativefix._platforms.layout import LayoutOptions
from nativefix._stacks.torch.installation import installed_torch
from nativefix._support.cache import partial_path
from nativefix._support.progress import log
from nativefix._support.text import count


@dataclass(frozen=True)
class BuildResult:
    output: Path | None
    """The repaired and verified wheel. None if any step found an error."""
    rejected: Path | None
    """The wheel that repair or verify refused, kept so that the compilation is not lost."""
    log: Path
    torch: str | None
    """None if the target has none, and the project needs none."""
    architectures: tuple[str, ...]
    """The GPU code that the wheel holds."""
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...]


@frozen
class BuildOptions(LayoutOptions):
    """The parameters of `build()`. What is left empty, the project's settings may fill in."""

    source: StrPath
    wheel_dir: StrPath = "wheelhouse"
    _: KW_ONLY
    python: StrPath | None = None
    settings: StrPath | None = None
    torch: str | None = None
    index_url: str | None = None
    gpus: Sequence[str] = ()
    driver: str | None = None
    jobs: int | None = None
    config_settings: Mapping[str, str | Sequence[str]] | None = None
    include: Sequence[str] = ()
    cuda: CudaMode | None = None
    pin: PinMode | None = None
    local_version: bool | str = False
    ignore_record: bool = False
    allow_pure_python_wheel: bool = False
    test: str | None = None
    test_requires: Sequence[str] = ()


@cascading
@parameters_from(BuildOptions)
def build(options: BuildOptions) -> BuildResult:
    """Build a folder, an sdist, a git URL or a requirement against the target torch.

    The target is the torch in `python`, or the version `torch` in a cached environment. The
    keywords are merged with the project's `[tool.nativefix]`, or with that of `settings`.
    """
    source, wheel_dir = os.fspath(options.source), Path(options.wheel_dir)
    with scratch_folder(source) as scratch:
        project = Project(fetch(source, scratch / "source"))
        options = with_settings(options, source if os.path.isdir(source) else project.folder)
        check_options(RepairOptions(source, **_passed_on(options, repair)))
        target = target_of(options, project)
        environment = Environment(target.python, without_toolchain(target.variables))
        options = replace(options, plat=chosen_plat(options.plat, environment))
        wheel_dir.mkdir(parents=True, exist_ok=True)
        result, gpus = _compile(project, environment, options, scratch)
        if not has_error(result.findings):
            result = _prove(result, project.folder, environment, options, gpus, scratch)
        result = _deliver(result, wheel_dir, environment)
    findings = (for_this_build(finding, vars(options)) for finding in result.findings)
    return replace(result, findings=with_remedies(findings, environment))


def with_settings(options: BuildOptions, project: StrPath) -> BuildOptions:
    if options.settings is not None:
        return options
    # Nothing tells an option that was left out from one that was given its default.
    unset = vars(BuildOptions(source=""))
    given = {name: value for name, value in vars(options).items() if value != unset[name]}
    return BuildOptions(**resolve(build, {**given, "settings": project}))


def target_of(options: BuildOptions, project: Project) -> Environment:
    environment = discover(options.python)
    if options.torch:
        return torch_environment(options.torch, options.index_url, environment)
    if options.index_url:
        raise InputError("--index-url says where --torch comes from, so it needs --torch")
    if installed_torch(environment) is None and project.needs_torch:
        raise no_torch(environment)
    return environment


def _compile(
    project: Project, environment: Environment, options: BuildOptions, scratch: Path
) -> tuple[BuildResult, tuple[str, ...]]:
    """Also return the architectures that were chosen."""
    torch = installed_torch(environment)
    jobs = options.jobs or parallel_jobs()
    folder = scratch / "toolchain"
    toolchain = prepare(
        environment, project, folder, options.gpus, jobs, resumable=True, plat=options.plat
    )
    overlay = _overlay(project, toolchain, environment, scratch / "environment")
    log_path = new_record_folder() / "build.log"
    version = torch.version if torch else None
    against = f"against torch {version}" if torch else "without torch"
    log.info("building %s with %s; log: %s", against, count(jobs, "job"), log_path)
    variables = {**toolchain.variables, **_temporary_files(toolchain, scratch / "tmp")}
    config, verdict = options.config_settings or {}, toolchain.verdict
    with log_path.open("w", encoding="utf-8", buffering=1) as log_file:
        wheel = build_wheel(
            project.folder, overlay, variables, config, log_file, toolchain.note, verdict
        )
    prune(objects_folder())
    contents = read_contents(wheel) if wheel else None
    if contents is None:
        findings = list(early_findings(project, toolchain))
        findings = findings or [failure(log_path, project.folder, jobs)]
    elif contents.has_binaries or options.allow_pure_python_wheel:
        findings = list(gpu_findings(contents, project, toolchain))
    else:
        findings = [_nothing_compiled(contents.name, log_path)]
    findings += (Finding("build-adjusted", "note", "build", x) for x in toolchain.adjustments())
    held = contents.architectures if contents else ()
    result = BuildResult(wheel, None, log_path, version, held, (), tuple(findings))
    return result, spelled(toolchain.gpus)


def _overlay(project: Project, toolchain: Toolchain, target: Environment, folder: Path) -> Overlay:
    overlay = create_overlay(target, folder)
    if toolchain.gpus and not toolchain.is_for_cpu:
        stops_early = expects_kernels(project, toolchain) and project.compiles_kernels
        verdict = toolchain.verdict if stops_early else None
        install_stand_in(overlay.site, toolchain.stand_ins, verdict)
    return overlay


def _temporary_files(toolchain: Toolchain, folder: Path) -> dict[str, str]:
    """What a killed compiler leaves is to go with the scratch folder."""
    if "sccache" in Path(toolchain.rules.launcher or "").name:
        return {}  # Its server outlives the build, and goes on using that folder.
    folder.mkdir()
    return dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))


def _nothing_compiled(wheel: str, log_path: Path) -> Finding:
    message = f"the build compiled nothing: {wheel} holds no binary"
    advice = "See whether the project skips its extension on a failure, or unless asked."
    evidence, actions = (f"see {log_path}",), (Advice(advice),)
    return Finding("build-failed", "error", "build", message, evidence, actions=actions)


def _prove(
    built: BuildResult,
    project: Path,
    target: Environment,
    options: BuildOptions,
    gpus: Sequence[str],
    scratch: Path,
) -> BuildResult:
    assert built.output is not None
    # From here on, even an exception leaves the wheel beside the log.
    raw = keep_beside(built.log, built.output)
    python = target.python.executable
    matrix = load_settings(options.settings or project).matrix
    label = options.local_version
    if label is True and built.torch:
        label = local_label(target, raw, matrix, project)
    log.info("repairing %s", raw)
    keywords = _passed_on(options, repair)
    keywords.update(local_version=label, gpus=gpus if options.gpus else ())
    repaired = repair(raw, scratch / "repaired", python=python, **keywords)
    findings = (*built.findings, *repaired.findings)
    if repaired.output is None:
        return replace(built, output=raw, findings=findings)
    keywords = _passed_on(options, verify)
    verified = verify(repaired.output, python=python, project=project, **keywords)
    raw.unlink()
    contents = read_contents(repaired.output)
    findings = (*findings, *verified.findings, *debug_findings(contents))
    findings += tuple(portability_findings(repaired.output, options.plat, target))
    return replace(built, output=repaired.output, checks=verified.checks, findings=findings)


def _passed_on(options: BuildOptions, step: Callable[..., object]) -> dict[str, Any]:
    """The options that a step takes too, other than those that `build` has used up."""
    names = inspect.signature(step).parameters.keys() - {"wheel_dir", "python", "settings"}
    names -= {"torch", "index_url"}
    return {name: x for name, x in vars(options).items() if name in names and x is not None}


def _deliver(result: BuildResult, wheel_dir: Path, environment: Environment) -> BuildResult:
    """Only a proven wheel reaches `wheel_dir`, where a later step may publish whatever it finds."""
    result = replace(result, findings=root_cause_first(result.findings))
    if result.output is None:
        return result
    if has_error(result.findings):
        kept = keep_beside(result.log, result.output)
        return replace(result, output=None, rejected=kept)
    with partial_path(wheel_dir) as partial:
        partial.mkdir()
        copy = Path(shutil.copy(result.output, Path(partial, "wheel")))
        output = copy.replace(wheel_dir / result.output.name)
    findings = (*result.findings, *_how_to_replace(output, environment))
    return replace(result, output=output, findings=findings)


def _how_to_replace(wheel: Path, environment: Environment) -> list[Finding]:
    """After a rebuild, a plain install would find the same version there and do nothing."""
    installed = environment.distributions.get(parse_wheel_filename(wheel.name)[0])
    if installed is None:
        return []
    message = f"the environment still has its earlier {installed.name} {installed.version}"
    actions = (Advice("Replace it with:"), InstallWheel(wheel))
    return [Finding("build-adjusted", "note", installed.name, message, actions=actions)]
