"""What really importing the packages adds to what reading has found."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from nativefix._checks.parts import as_gpu_faults
from nativefix._commands.doctor.imports.runner import try_imports
from nativefix._commands.doctor.survey import Survey
from nativefix._commands.doctor.verdicts import verdicts
from nativefix._model.findings import Finding
from nativefix._scene.traits import abi_suffix, is_named_for_gpu


def import_findings(survey: Survey, names: Collection[str] | None = None) -> Iterator[Finding]:
    """A fault is told once: not if its cause is known already, nor for each user of torch.

    By default, the packages that were checked are imported, and those that are named for a GPU.
    """
    known = verdicts(survey)
    asked = dict.fromkeys((*known, *_named_for_gpu(survey))) if names is None else names
    pending = [x for x in asked if x not in known or known[x].status != "broken"]
    trials = try_imports(survey.environment, pending)
    failed = {trial.name for trial in trials if trial.outcome == "import failed"}
    for trial in trials:
        verdict, finding = known.get(trial.name), trial.finding
        scene = verdict.scene if verdict else None
        if finding is None or (scene and any(x.name in failed for x in scene.startup.imported)):
            continue
        if verdict is None or scene is None or not finding.gpu_only:
            yield finding
        elif not any(each.gpu_only for each in verdict.findings):
            yield from as_gpu_faults(scene, scene.used_loads.values(), [finding])


def _named_for_gpu(survey: Survey) -> Iterator[str]:
    """Their modules may reach it through another package, as cuda-core's do, and link nothing."""
    if survey.names:
        return
    for name, each in survey.environment.distributions.items():
        if is_named_for_gpu(name) and any(map(abi_suffix, each.binaries)):
            yield name
