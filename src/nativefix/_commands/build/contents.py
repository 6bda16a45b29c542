"""Whether a wheel holds what was asked for, by reading it."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from nativefix._commands.build.architectures import Origin
from nativefix._commands.build.project import Project
from nativefix._commands.build.toolchain import Toolchain
from nativefix._errors import BadFileError
from nativefix._gpu.compatibility import runs
from nativefix._model.actions import Action, AddOptions, Advice
from nativefix._model.findings import Finding
from nativefix._model.frozen import frozen
from nativefix._model.gpu import Architecture, Container, GpuCode, spelled
from nativefix._platforms.registry import read_binary
from nativefix._support.text import listing
from nativefix._wheel.archive import open_wheel


@frozen
class BuiltContents:
    name: str
    file_names: frozenset[str]
    has_binaries: bool
    code: tuple[Architecture, ...]
    size: int
    debug_size: int

    @property
    def architectures(self) -> tuple[str, ...]:
        """The machine code, and any PTX that is for other GPUs."""
        numbers = {each.number for each in self.code if not each.ptx}
        return spelled(each for each in self.code if not (each.ptx and each.number in numbers))


def read_contents(path: Path) -> BuiltContents:
    containers: list[Container] = []
    debug_size = 0
    with open_wheel(path) as wheel:
        for file in wheel.binaries.values():
            try:
                binary = read_binary(file)
                containers += binary.gpu.containers
                debug_size += binary.debug_size
            except BadFileError:
                continue  # The repair reports it.
        return BuiltContents(
            path.name,
            frozenset(map(posixpath.basename, wheel.members)),
            bool(wheel.binaries),
            GpuCode(tuple(containers)).targets,
            sum(member.entry.size for member in wheel.members.values()),
            debug_size,
        )


def expects_kernels(project: Project, toolchain: Toolchain) -> bool:
    return bool(toolchain.gpus and project.gpu_sources) and not toolchain.is_for_cpu


def gpu_findings(
    contents: BuiltContents, project: Project, toolchain: Toolchain
) -> Iterator[Finding]:
    if contents.code:
        yield from _lacking(contents.code, toolchain, "has")
        return
    # Sources that the wheel carries and that no script names are compiled at run time.
    shipped = all(file.name in contents.file_names for file in project.gpu_sources)
    carried = any(name.endswith((".cubin", ".fatbin", ".ptx")) for name in contents.file_names)
    is_for_later = carried or (shipped and not project.compiles_kernels)
    if expects_kernels(project, toolchain) and not is_for_later:
        yield _no_kernels(project, "has")


def early_findings(project: Project, toolchain: Toolchain) -> Iterator[Finding]:
    """Why the build was stopped, if it was."""
    if toolchain.verdict.exists():
        # Several compilers may have written the file at once.
        verdict, _ = json.JSONDecoder().raw_decode(toolchain.verdict.read_text("utf-8") or "{}")
        if code := list(filter(None, map(Architecture.parse, verdict.get("code", ())))):
            yield from _lacking(code, toolchain, "would have")
        elif verdict:
            yield _no_kernels(project, "would have")


def debug_findings(contents: BuiltContents) -> Iterator[Finding]:
    if 2 * contents.debug_size > contents.size:
        share, size = contents.debug_size / contents.size, contents.size / (1 << 20)
        message = f"debug information is {share:.0%} of the wheel's {size:.1f} MiB, unpacked"
        actions = (Advice("To leave it out, add:"), AddOptions(("--strip",)))
        yield Finding("wheel-too-large", "note", contents.name, message, actions=actions)


def _no_kernels(project: Project, verb: str) -> Finding:
    sources = listing([file.as_posix() for file in project.gpu_sources])
    advice = (
        "See what its build scripts want before they compile these, such as a variable or a "
        "-C setting. If the wheel is meant for the CPU alone, set FORCE_CUDA=0."
    )
    message = f"the project has GPU sources, but its wheel {verb} no GPU code"
    evidence, actions = (f"GPU sources: {sources}",), (Advice(advice),)
    return Finding("cpu-only-build", "error", "build", message, evidence, actions=actions)


def _lacking(code: Sequence[Architecture], toolchain: Toolchain, verb: str) -> Iterator[Finding]:
    origin = toolchain.origin
    lacking = [gpu for gpu in toolchain.gpus if not _serves(code, gpu, origin)]
    if origin is Origin.DEFAULT or not lacking:
        return
    actions: tuple[Action, ...]
    if origin is Origin.OPTION or lacking[0].vendor == "rocm":
        advice = (
            "The project fixes its own list where no flag reaches it, or its sources compile "
            "only for those. See whether it has a variable or a -C setting for the list."
        )
        actions = (Advice(advice),)
    else:
        words = tuple(word for gpu in toolchain.gpus for word in ("--gpu", str(gpu)))
        actions = (Advice("The project has its own list. To replace it, add:"), AddOptions(words))
    message = f"the wheel {verb} no code for {listing(spelled(lacking))} (from {origin.value})"
    evidence = (f"it {verb} {', '.join(spelled(code))}",)
    yield Finding("gpu-arch-missing", "error", "build", message, evidence, actions=actions)


def _serves(code: Sequence[Architecture], gpu: Architecture, origin: Origin) -> bool:
    """A GPU that is merely present makes do with PTX. One that was named gets machine code."""
    machine_code = tuple(each for each in code if each.vendor == "cuda" and not each.ptx)
    ptx = tuple(each for each in code if each.ptx and origin is Origin.MACHINE)
    amdgpu = tuple(each for each in code if each.vendor == "rocm")
    return runs(Container(machine_code, ptx, amdgpu), gpu)
