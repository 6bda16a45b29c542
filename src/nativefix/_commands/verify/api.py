"""Installing a wheel into a scratch folder and really loading everything in it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nativefix._checks.registry import check
from nativefix._commands.torches import torch_environment
from nativefix._commands.verify.failures import judge_failure, told_once
from nativefix._commands.verify.isolation import user_variables
from nativefix._commands.verify.loading import Attempt, Loadable, Order, attempt, subjects_of
from nativefix._commands.verify.project_test import run_test
from nativefix._environment.discover import Environment, discover
from nativefix._environment.overlay import Overlay, create_overlay
from nativefix._environment.requirements import applying, marker_values
from nativefix._errors import InputError
from nativefix._fixes.render import with_remedies
from nativefix._model.actions import Advice
from nativefix._model.findings import Finding, has_error, root_cause_first
from nativefix._options.cascade import cascading
from nativefix._options.kinds import StrPath
from nativefix._scene.observation import observe_member
from nativefix._scene.prediction import predict
from nativefix._scene.scene import Scene
from nativefix._scene.target_readers import from_wheel
from nativefix._stacks.torch.installation import installed_torch
from nativefix._support.cores import core_count
from nativefix._support.progress import Progress, log
from nativefix._support.text import count
from nativefix._support.workers import thread_pool
from nativefix._wheel.archive import Wheel, open_wheel

# Each process may import torch, which takes half a gigabyte.
_PARALLEL = 4

Outcome = Literal["passed", "failed", "unchecked"]


@dataclass(frozen=True)
class Check:
    """One fresh process."""

    subject: str
    """A member of the wheel, or the test command."""
    how: str
    """One of "alone", "before torch", "after torch" and "test"."""
    outcome: Outcome
    torch: str | None = None
    """The version beside which it ran, if `verify` was given some to choose."""


@dataclass(frozen=True)
class VerifyResult:
    wheel: Path
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...]


@cascading
def verify(
    wheel: StrPath,
    *,
    python: StrPath | None = None,
    exclude: Iterable[str] = (),
    test: str | None = None,
    test_requires: Iterable[str] = (),
    project: StrPath = ".",
    torch: str | Iterable[str] = (),
    index_url: str | None = None,
    settings: StrPath | None = None,
) -> VerifyResult:
    """Load each of a wheel's binaries beside the packages of `python`. This runs its code.

    `exclude` has patterns for the libraries that users provide. `test` is a shell command, in
    which `{project}` stands for the folder `project`. With `torch`, all is done beside each of
    those versions instead, in a cached environment.
    """
    if index_url and not torch:
        raise InputError("--index-url says where --torch comes from, so it needs --torch")
    environment = discover(python)
    options = _VerifyOptions(tuple(exclude), test, tuple(test_requires), Path(project))
    with open_wheel(Path(wheel)) as opened:
        if not torch:
            return _verify_in(environment, opened, options)
        checks, findings = list[Check](), list[Finding]()
        for version in dict.fromkeys(torch):
            result = _verify_in(torch_environment(version, index_url, environment), opened, options)
            checks += (replace(each, torch=version) for each in result.checks)
            beside = f"beside torch {version}"
            findings += (replace(x, evidence=(*x.evidence, beside)) for x in result.findings)
        return VerifyResult(opened.path, tuple(checks), root_cause_first(findings))


class _VerifyOptions(NamedTuple):
    exclude: tuple[str, ...]
    test: str | None
    test_requires: tuple[str, ...]
    project: Path


def _verify_in(target: Environment, wheel: Wheel, options: _VerifyOptions) -> VerifyResult:
    if refusal := _refuse_target(wheel, target):
        return VerifyResult(wheel.path, (), with_remedies([refusal], target))
    with tempfile.TemporaryDirectory(prefix="nativefix-", ignore_cleanup_errors=True) as scratch:
        overlay = create_overlay(target, Path(scratch).resolve() / "environment")
        alone = ("--no-deps", "--no-index", "--ignore-installed")
        overlay.install([str(wheel.path.absolute())], *alone)
        overlay.install([str(each) for each in _requirements(wheel, target, torch=False)])
        variables = user_variables(overlay)
        checks, findings = _load_everything(wheel, overlay, variables, options.exclude)
        if options.test and not has_error(findings):
            overlay.install(options.test_requires)
            failure = run_test(options.test, options.project, overlay, variables)
            checks.append(Check(options.test, "test", "failed" if failure else "passed"))
            findings += filter(None, [failure])
    return VerifyResult(
        wheel.path, tuple(checks), with_remedies(root_cause_first(findings), target)
    )


def _refuse_target(wheel: Wheel, target: Environment) -> Finding | None:
    """Verifying never installs a torch, so the target must have one that the wheel accepts."""
    torch = installed_torch(target)
    for wanted in _requirements(wheel, target, torch=True):
        if torch is None:
            raise InputError(
                f"{wheel.path.name} requires torch, which {target.python.executable} lacks; "
                "name an interpreter that has it with --python, or a version with --torch"
            )
        if not wanted.specifier.contains(torch.version, prereleases=True):
            message = f"{wheel.name} requires {wanted}; this environment has torch {torch.version}"
            advice = (
                Advice("Name an interpreter that has such a torch with --python, or use --torch."),
            )
            return Finding("torch-version-mismatch", "error", wheel.name, message, actions=advice)
    return None


def _requirements(wheel: Wheel, target: Environment, *, torch: bool) -> list[Requirement]:
    wanted = applying(wheel.requires, marker_values(target.python))
    return [each for each in wanted if (canonicalize_name(each.name) == "torch") == torch]


def _load_everything(
    wheel: Wheel, overlay: Overlay, variables: Mapping[str, str], exclude: tuple[str, ...]
) -> tuple[list[Check], list[Finding]]:
    environment = overlay.environment(variables)
    target = from_wheel(wheel, environment)
    predicted = predict(
        target, environment, assume=lambda name: any(fnmatch(name, x) for x in exclude)
    )
    subjects = subjects_of(predicted, wheel)
    with_torch = installed_torch(environment) and predicted.uses_torch
    orders = get_args(Order) if with_torch else ("alone",)
    log.info("verifying %s of %s", count(len(subjects), "binary", "binaries"), wheel.path.name)
    attempts = _attempt_all(subjects, orders, overlay.python, variables)

    by_torch = {file for each in attempts for file in each.mapped_by_torch}
    checks, findings, failures = [], list[Finding](), []
    for subject in subjects:
        tried = [each for each in attempts if each.subject is subject]
        failure = judge_failure(tried, predicted)
        failures.append(failure)
        lacking = failure is not None and failure.code == "unchecked"
        for each in tried:
            mapped = _would_map(subject, predicted) if each.errors and lacking else each.mapped
            foreign: Sequence[Finding] = ()
            if lacking or not each.errors:
                foreign = check(
                    observe_member(predicted, subject.name, mapped, by_torch, each.opened)
                )
            findings += foreign
            checks.append(Check(subject.name, each.order, _outcome(each, lacking, foreign)))
    findings += (*told_once(filter(None, failures)), *_predicted_faults(predicted, attempts))
    if not subjects:
        message = f"{wheel.path.name} holds no extension module or library to load"
        findings.append(Finding("unchecked", "warning", wheel.name, message))
    return checks, findings


def _attempt_all(
    subjects: Sequence[Loadable],
    orders: Sequence[Order],
    python: Path,
    variables: Mapping[str, str],
) -> list[Attempt]:
    # An operator library is loaded by torch, so it has one order only.
    plan = [
        (subject, order)
        for subject in subjects
        for order in (orders[-1:] if subject.kind == "operators" else orders)
    ]
    progress = Progress("importing", len(plan))

    def run(step: tuple[Loadable, Order]) -> Attempt:
        result = attempt(*step, python, variables)
        progress.advance()
        return result

    with thread_pool(min(_PARALLEL, core_count())) as pool:
        return list(pool.map(run, plan))


def _outcome(tried: Attempt, lacking: bool, foreign: Sequence[Finding]) -> Outcome:
    if foreign or (tried.errors and not lacking):
        return "failed"
    return "unchecked" if tried.errors else "passed"


def _would_map(subject: Loadable, predicted: Scene) -> frozenset[Path]:
    """What the process would have mapped, had the loader not stopped for want of the driver."""
    return frozenset(each.path.resolve() for each in predicted.loads[subject.name].mapped)


def _predicted_faults(predicted: Scene, attempts: Sequence[Attempt]) -> Iterator[Finding]:
    """The model of the loader names the cause of a failure, and sees what no import reached."""
    failed = {each.subject.name for each in attempts if each.errors}
    cleared = {each.subject.name for each in attempts} - failed
    sound = not failed and not predicted.target.damaged
    programs = {name for name, member in predicted.used.items() if member.binary.is_program}
    for finding in check(predicted) if programs or not sound else ():
        if finding.severity != "error" or finding.subject in cleared:
            continue
        if finding.subject in programs:  # The package may start it with a search path of its own.
            yield replace(finding, severity="warning")
        elif not sound:
            yield finding
