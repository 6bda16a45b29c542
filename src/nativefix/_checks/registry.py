"""Running every check on a scene. It is the only source of findings about loading.

To add a check, write a function from a `Case` to findings, and give it a place in a list below.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from nativefix._checks import (
    binaries,
    coexistence,
    cuda,
    guard,
    libraries,
    load_order,
    machine,
    numpy_abi,
    python_abi,
    python_code,
    repeated,
    shadowing,
    stack_versions,
    symbols,
    torch,
)
from nativefix._checks.case import Case
from nativefix._checks.parts import (
    Part,
    as_gpu_faults,
    is_for_other_vendor,
    is_harmless_leftover,
    parts_of,
)
from nativefix._checks.plug_ins import as_plug_in_faults
from nativefix._model.findings import Finding, has_error, root_cause_first
from nativefix._model.load import Load
from nativefix._scene.scene import Scene
from nativefix._scene.traits import vendor

_Check = Callable[[Case], Iterable[Finding]]

# The order matters: each check takes the faults that it explains, and hides them from the rest.
_PREDICTED: tuple[_Check, ...] = (
    binaries.other_machine,
    binaries.damaged,
    binaries.lost,
    binaries.misnamed,
    lambda case: case.platform.check_files(case),
    binaries.rejected,
    python_abi.python_abi,
    numpy_abi.numpy_1,
    coexistence.second_torch,
    libraries.absent_host,
    torch.absent,
    torch.gpu_support,
    shadowing.shadowed,
    torch.release,
    torch.own_libtorch,
    cuda.major,
    cuda.mapped_major,
    cuda.rocm_major,
    cuda.other_version,
    cuda.minor,
    stack_versions.library_too_old,
    lambda case: case.platform.check_process(case),
    libraries.missing,
    symbols.underlinked,
    symbols.unbound,
    load_order.siblings,
    load_order.torch_first,
    python_code.absent_submodules,
    coexistence.openmp,
    repeated.repeated,
    machine.torch_vendor,
    machine.gpu_code,
)


def check(scene: Scene, *, has_failed: bool = False) -> tuple[Finding, ...]:
    """`has_failed` says that the loads were tried in vain, so that none counts as optional."""
    if scene.observed:
        return root_cause_first(_run(_observed_checks(scene), Case(scene, scene.used_loads)))
    if has_failed:
        case = Case(scene, scene.used_loads)
        return root_cause_first(guard.with_refusals(case, _run(_PREDICTED, case)))
    parts = parts_of(scene)
    case = Case(scene, parts[Part.CORE])
    findings = guard.with_refusals(case, _run(_PREDICTED, case))

    def further(loads: Mapping[str, Load]) -> list[Finding]:
        found = _run(_PREDICTED, Case(scene, loads)) if loads else []
        told = {each.message for each in findings}
        return [each for each in found if each.message not in told]

    unmet = {x: load for x, load in scene.first_use.items() if x in case.loads and not load.ok}
    gpu = {**parts[Part.GPU], **unmet}
    gpu = {name: load for name, load in gpu.items() if not is_for_other_vendor(scene, load)}
    findings += as_gpu_faults(scene, gpu.values(), further(gpu))
    findings += _guarded(scene, parts[Part.GUARDED], further(parts[Part.GUARDED]))
    findings += as_plug_in_faults(scene, further(parts[Part.PLUG_IN]))
    return root_cause_first(each for each in findings if not is_harmless_leftover(scene, each))


def _guarded(scene: Scene, loads: Mapping[str, Load], findings: list[Finding]) -> Iterable[Finding]:
    """A `try` allows for libraries that a machine lacks, but not for a build for another torch."""
    if has_error(x for x in findings if x.code in ("torch-version-mismatch", "cxx11-abi-mismatch")):
        return findings
    for_gpu = [load for load in loads.values() if vendor(load.root.binary)]
    return as_gpu_faults(scene, for_gpu, findings, guarded=True) if for_gpu else ()


def _observed_checks(scene: Scene) -> tuple[_Check, ...]:
    """What was mapped did load, so it remains to ask whether it belongs there, and together."""
    if scene.target.wheel:
        from nativefix._checks.provenance import undeclared  # Slow to import.

        return coexistence.second_torch, undeclared
    return coexistence.second_torch, coexistence.mixed_parts, cuda.mapped_major, machine.gpu_code


def _run(checks: Iterable[_Check], case: Case) -> list[Finding]:
    return [finding for each in checks for finding in each(case)]
