"""Confirming the causes that a text suggests, or ruling them out, in an environment."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import get_args

from packaging.utils import canonicalize_name

from nativefix._commands.doctor.api import doctor
from nativefix._commands.doctor.result import DoctorReport
from nativefix._core.catalog import identify
from nativefix._core.shells import detect_shell
from nativefix._environment.discover import Environment, discover
from nativefix._environment.gpus import machine
from nativefix._fixes.render import with_remedies
from nativefix._logs.clue import Clue
from nativefix._logs.judge import Cause, Status
from nativefix._model.findings import Code, Finding, Severity
from nativefix._model.gpu import Machine
from nativefix._options.kinds import StrPath
from nativefix._platforms.files import Files
from nativefix._stacks.torch.installation import Torch, installed_torch
from nativefix._support.demangle import demangle
from nativefix._support.signatures import differs_only_in_string_abi, nearest
from nativefix._support.text import listing

Answer = tuple[Status, str]

_DEPEND_ON_THE_PROCESS = ("library-shadowed", "static-tls", "duplicate-openmp", "duplicate-torch")
"""They come of what the program had loaded before, and of the variables that it started with."""


def confirm(
    causes: Sequence[Cause], python: StrPath, gpus: Sequence[str], driver: str | None
) -> tuple[Cause, ...]:
    environment = discover(python)
    causes = [_with_check(cause, environment) for cause in with_remedies(causes, environment)]
    if all(cause._beyond_doctor for cause in causes):
        return tuple(causes)
    faults, checked = _examine(causes, environment, gpus, driver)
    found = [_from_doctor(fault) for fault in faults if is_behind(fault, causes)]
    about_gpus = any(cause.code in ("gpu-arch-missing", "driver-too-old") for cause in causes)
    here = machine(gpus, driver, detect=about_gpus)
    judged = [
        _judged(cause, *_answer(cause, environment, here, checked))
        for cause in causes
        if not any(x.code == cause.code or (cause._topic and is_behind(x, [cause])) for x in found)
    ]
    first, *others = sorted([*found, *judged], key=lambda x: get_args(Status).index(x.status))
    return (first if first.status == "ruled out" else replace(first, severity="error"), *others)


def _examine(
    causes: Sequence[Cause], environment: Environment, gpus: Sequence[str], driver: str | None
) -> tuple[list[Finding], set[str]]:
    """Doctor's findings, and the packages that it checked in full. Those in the text are added."""
    examine = partial(doctor, python=environment.python.executable, gpus=gpus, driver=driver)
    reports = [examine()]
    named = {name for cause in causes for name in _owners(cause._clue, environment)}
    if others := sorted(named - _checked(reports[0])):
        reports.append(examine(*others))
    faults = list(dict.fromkeys(fault for report in reports for fault in report.findings))
    # A package with one error has not been followed to where a second would show.
    in_part = {
        x.package or x.subject for x in faults if x.code == "unchecked" or x.severity == "error"
    }
    return faults, {name for report in reports for name in _checked(report)} - in_part


def _checked(report: DoctorReport) -> set[str]:
    return {canonicalize_name(label.partition(" ")[0]) for label in report.environment.packages}


def is_behind(fault: Finding, causes: Iterable[Cause]) -> bool:
    """Whether one of doctor's findings accounts for the text, and not for some other failure."""
    said = " ".join([fault.subject, fault.message, *fault.evidence]).lower()
    for cause in causes:
        names = [name.lower() for name in cause._clue.files]
        if any(name in said for name in names):
            matters = fault.severity == "warning" or fault.gpu_only
            if fault.severity == "error" or (matters and fault.code == cause.code):
                return True
        elif cause._topic:  # Even a warning: torch imports beside NumPy 2, and fails later.
            if fault.code in (cause.code, "python-abi-mismatch") and cause._topic in said:
                return True
        elif not names and fault.code == cause.code and fault.severity == "error":
            subject = cause._clue.subject
            if not (subject and subject.package) or subject.package in said.replace("_", "-"):
                return True
    return False


def _with_check(cause: Cause, environment: Environment) -> Cause:
    assert cause._diagnosis
    python = environment.python
    shell = detect_shell(environment.variables, windows=python.system == "windows")
    check = cause._diagnosis.check_for(shell.run(python.executable), shell.word(python.executable))
    return replace(cause, check=check)


def _from_doctor(fault: Finding) -> Cause:
    said = (fault.subject, fault.message, fault.evidence, fault.remedy)
    return Cause(fault.code, "error", *said, "confirmed", actions=fault.actions)


def _judged(cause: Cause, status: Status, reason: str) -> Cause:
    if status == "ruled out":
        cause = replace(cause, remedy="", actions=())
        return replace(cause, severity="note", status=status, evidence=(reason,))
    evidence = (*cause.evidence, reason) if reason else cause.evidence
    severity: Severity = "error" if status == "confirmed" else "warning"
    return replace(cause, severity=severity, status=status, evidence=evidence)


def _answer(cause: Cause, environment: Environment, here: Machine, checked: Set[str]) -> Answer:
    """For a cause that doctor did not find. It sees only installed packages, so look further."""
    clue, torch = cause._clue, installed_torch(environment)
    if cause._beyond_doctor:
        return cause.status, ""
    if cause.code == "cpu-only-torch" and torch:
        if torch.cuda or torch.hip:
            return "ruled out", f"torch {torch.version} is a GPU build"
        if cause.status == "likely" or "cuda" in clue.library + clue.symbol:
            return "confirmed", f"torch {torch.version} is a CPU build"
    answers = _by_symbol(clue, torch) if torch and clue.symbol else _by_library(clue, environment)
    if cause.code in answers:
        return answers[cause.code]
    if gap := _not_checked(cause, environment, here, checked):
        return cause.status, f"not checked: {gap}"
    return "ruled out", f"doctor finds no such fault in {listing(_owners(clue, environment))}"


def _not_checked(cause: Cause, environment: Environment, here: Machine, checked: Set[str]) -> str:
    """Why doctor's silence proves nothing. Empty if it has checked the very thing that failed."""
    clue = cause._clue
    owners = _owners(clue, environment)
    if cause.code in ("gpu-arch-missing", "driver-too-old") and not here.gpus:
        return "no GPU was found; describe one with --gpu and --driver"
    if cause.code == "driver-too-old" and not here.driver:
        return "the driver's version is unknown; give it with --driver"
    if cause.code in ("library-missing", "library-not-on-path") and (clue.library or not clue.user):
        return f"doctor cannot tell what opens {clue.library or 'the library'}"
    if not clue.files:
        return "doctor finds no such fault, but the text does not say which binary failed"
    if not owners:
        return f"{clue.user or clue.library} is in no installed package"
    if left_out := [name for name in owners if name not in checked]:
        return f"doctor could not check all of {listing(left_out)}"
    if cause.code in _DEPEND_ON_THE_PROCESS:
        return "doctor sees neither the program's variables nor what it had imported before"
    return ""


def _owners(clue: Clue, environment: Environment) -> list[str]:
    """The installed distributions that have the binary which failed to load."""
    name = clue.user or clue.library
    return [
        key
        for key, distribution in environment.distributions.items()
        if name
        and any(
            path.name.lower() == name.lower() or path.name.partition(".")[0] == name
            for path in distribution.binaries.values()
        )
    ]


def _by_symbol(clue: Clue, torch: Torch) -> dict[Code, Answer]:
    modules = filter(None, map(Files().readable, torch.libraries.values()))
    exports = [name for module in modules for name in module.binary.exports]
    release: Code = "torch-version-mismatch"
    abi: Code = "cxx11-abi-mismatch"
    if not exports or clue.symbol.startswith("?") != (torch.format == "pe"):
        return {}
    if clue.symbol in exports:
        return dict.fromkeys((release, abi), ("ruled out", f"torch {torch.version} has the symbol"))
    if "cuda" in clue.symbol and not (torch.cuda or torch.hip):
        return {}
    closest = nearest(clue.symbol, exports)
    has = f"torch {torch.version} " + (f"has {demangle(closest)}" if closest else "lacks it")
    if closest and differs_only_in_string_abi(clue.symbol, closest):
        return {abi: ("confirmed", has), release: ("ruled out", "only the string ABI differs")}
    return {release: ("confirmed", has), abi: ("ruled out", "more than the string ABI differs")}


def _by_library(clue: Clue, environment: Environment) -> dict[Code, Answer]:
    """Only for the libraries of torch and the GPU vendors, whose places are known."""
    identity, torch = identify(clue.library), installed_torch(environment)
    if identity is None or identity.library.kind == "driver" or not clue.absent:
        return {}
    if clue.library.lower().endswith(".dll") != (environment.python.system == "windows"):
        return {}
    if copies := environment.find_library(clue.library):
        there = f"it is at {copies[0].path}"
        return {
            "library-not-on-path": ("confirmed", there),
            "library-missing": ("ruled out", there),
            "cuda-version-mismatch": ("ruled out", there),
        }
    nowhere = f"this environment has no {clue.library}"
    answers: dict[Code, Answer] = {"library-not-on-path": ("ruled out", nowhere)}
    if torch and torch.cuda and identity.cuda:
        uses = f"torch {torch.version} uses CUDA {torch.cuda[0]}"
        if torch.cuda[0] not in identity.cuda:
            answers["library-missing"] = ("possible", f"{nowhere}, but it would be a second CUDA")
            return {**answers, "cuda-version-mismatch": ("confirmed", uses)}
        answers["cuda-version-mismatch"] = ("ruled out", f"{uses} too")
    if identity.library.kind != "torch":
        answers["library-missing"] = ("confirmed", nowhere)
    return answers
