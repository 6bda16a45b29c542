"""From a survey to the report: the trials that were asked for, the verdicts and the advice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nativefix._commands.doctor.advice import advised
from nativefix._commands.doctor.next_step import next_step
from nativefix._commands.doctor.result import (
    DoctorReport,
    EnvironmentReport,
    PackageReport,
    ProbeReport,
)
from nativefix._commands.doctor.survey import Survey, unreadable
from nativefix._commands.doctor.verdicts import verdicts
from nativefix._commands.report import BinaryReport, TorchReport
from nativefix._errors import BadFileError
from nativefix._fixes.render import with_remedies
from nativefix._model.findings import root_cause_first
from nativefix._model.gpu import spelled
from nativefix._scene.scene import Scene
from nativefix._support.text import dotted


def conclude(
    surveyed: Survey,
    flags: Sequence[str],
    *,
    gpu_probes: bool,
    real_imports: bool,
    strict: bool,
    in_detail: bool,
) -> DoctorReport:
    """`flags` are those that described the machine, which a command that we print must repeat."""
    environment, scenes, machine = surveyed.environment, surveyed.scenes, surveyed.machine
    findings = list(surveyed.findings)
    binaries: list[BinaryReport] = []
    for each in scenes if in_detail else ():
        from nativefix._commands.binary_reports import binary_reports

        try:
            binaries += binary_reports(each)
        except BadFileError as error:
            findings.append(unreadable(error, each.target.package))
    if real_imports:
        from nativefix._commands.doctor.imports.findings import import_findings

        findings += import_findings(surveyed)
    probes: list[ProbeReport] = []
    if gpu_probes:
        from nativefix._commands.doctor.probes.runner import run_probes

        for result in run_probes(environment):
            probes.append(ProbeReport(result.name, result.library, result.outcome))
            findings += filter(None, [result.finding])
    judged = verdicts(replace(surveyed, findings=tuple(findings)))
    step = next_step(root_cause_first(findings), environment, flags)
    findings = list(advised(findings, surveyed, judged, flags))
    if strict:
        findings = [
            replace(x, severity="error") if x.severity == "warning" else x for x in findings
        ]
    torch = scenes[0].torch if scenes else None
    releases = _common_releases(scenes) if in_detail else ()
    return DoctorReport(
        with_remedies(root_cause_first(findings), environment),
        TorchReport(releases, "", torch.version if torch else None),
        tuple(binaries),
        EnvironmentReport(
            environment.python.executable,
            dotted(environment.python.version),
            environment.installer,
            dotted(torch.cuda) if torch and torch.cuda else None,
            dotted(torch.hip) if torch and torch.hip else None,
            spelled(machine.gpus),
            dotted(machine.driver) if machine.driver else None,
            tuple(each.target.label for each in scenes),
        ),
        tuple(probes),
        tuple(PackageReport(each.name, each.version, each.status) for each in judged.values()),
        step,
    )


def _common_releases(scenes: Sequence[Scene]) -> tuple[str, ...]:
    """The releases of torch that would suit every package at once."""
    fits = [x.fit.releases for x in scenes if x.target.name != "torch" and x.fit.symbols]
    return tuple(x for x in fits[0] if all(x in fit for fit in fits)) if fits else ()
