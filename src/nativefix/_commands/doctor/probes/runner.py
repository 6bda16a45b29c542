"""Running the probes in child processes, so that no abort, hang or poisoned context ends them."""

from __future__ import annotations

import queue
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Literal, NamedTuple, cast

from nativefix._commands.doctor.probes import worker
from nativefix._environment.discover import Environment
from nativefix._fixes.render import with_remedies
from nativefix._logs.judge import Judge
from nativefix._model.findings import Code, Finding, Severity
from nativefix._model.frozen import frozen
from nativefix._stacks.torch.installation import installed_torch
from nativefix._support.progress import log

Outcome = Literal["passed", "wrong", "failed", "crashed", "timed out", "skipped"]

TIME_LIMIT = 120.0
"""Seconds for each probe. On a new GPU, the driver may first have to compile a library's PTX."""

_VARIABLES = {
    "CUDA_LAUNCH_BLOCKING": "1",  # A fault must surface in the probe that caused it.
    "HIP_LAUNCH_BLOCKING": "1",
    "USE_PYTORCH_KERNEL_CACHE": "0",  # A cached kernel would leave NVRTC untried.
}
_KEPT_LINES = 400
PROBES = {
    "mm": ("cuBLAS", "rocBLAS"),
    "bmm": ("cuBLAS", "rocBLAS"),
    "overlapping_strides": ("cuBLAS", "rocBLAS"),
    "cat": ("torch_cuda", "torch_hip"),
    "unique": ("CUB", "rocPRIM"),
    "softmax": ("torch_cuda", "torch_hip"),
    "convolution": ("cuDNN", "MIOpen"),
    "gru": ("cuDNN", "MIOpen"),
    "runtime_compile": ("NVRTC", "hipRTC"),
    "solve": ("cuSOLVER", "hipSOLVER"),
    "fft": ("cuFFT", "rocFFT"),
}
"""By the method of `worker.Operations`: the library that it tries with CUDA, and with ROCm."""


@frozen
class ProbeResult:
    name: str
    library: str
    outcome: Outcome
    finding: Finding | None = None
    """When no probe can start, all of them carry the same one."""


class _Step(NamedTuple):
    outcome: Outcome
    detail: str
    output: bytes = b""


def run_probes(
    environment: Environment, *, device: str = "cuda", time_limit: float = TIME_LIMIT
) -> tuple[ProbeResult, ...]:
    """One child runs the probes in turn. After a failure, a new one takes on the rest."""
    torch = installed_torch(environment)
    on_amd = torch and torch.hip
    libraries = {name: rocm if on_amd else cuda for name, (cuda, rocm) in PROBES.items()}
    results: list[ProbeResult] = []
    obstacle = None
    if torch is None or not (torch.cuda or torch.hip or device == "cpu"):
        why = f"torch {torch.version} is a CPU build" if torch else "torch is not installed"
        obstacle = Finding("unchecked", "warning", "torch", f"no GPU probe ran: {why}")
    while not obstacle and (names := list(libraries)[len(results) :]):
        log.info("running %d GPU probes", len(names))
        with closing(_steps(environment, device, names, time_limit)) as steps:
            start = next(steps)
            if start.outcome != "passed":
                (obstacle,) = with_remedies([_cannot_start(start)], environment)
                break
            for name, step in zip(names, steps, strict=False):
                finding = _finding(name, libraries[name], step)
                finding = finding and with_remedies([finding], environment)[0]
                results.append(ProbeResult(name, libraries[name], step.outcome, finding))
    rest = list(libraries)[len(results) :]
    return (*results, *(ProbeResult(name, libraries[name], "skipped", obstacle) for name in rest))


def _steps(
    environment: Environment, device: str, names: Sequence[str], time_limit: float
) -> Generator[_Step, None, None]:
    """How the child started, and then each probe up to the first failure."""
    command = [str(environment.python.executable), worker.__file__, device, *names]
    child = subprocess.Popen(
        command,
        env={**environment.variables, **_VARIABLES},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    steps: queue.Queue[_Step] = queue.Queue()
    threading.Thread(target=_listen, args=(child, steps), daemon=True).start()
    try:
        while True:
            try:
                step = steps.get(timeout=time_limit)
            except queue.Empty:
                step = _Step("timed out", f"it did not end in {time_limit:g} seconds")
            yield step
            if step.outcome not in ("passed", "skipped"):
                return
    finally:
        child.kill()  # Not waited for: a process that hangs in the driver may never die.


def _listen(child: subprocess.Popen[bytes], steps: queue.Queue[_Step]) -> None:
    assert child.stdout
    output: deque[bytes] = deque(maxlen=_KEPT_LINES)
    with child.stdout as lines:
        for line in lines:
            if line.startswith(worker.MARK.encode()):
                event, _, detail = line.decode("ascii", "replace").partition(" ")
                steps.put(_Step(cast(Outcome, event.removeprefix(worker.MARK)), detail.strip()))
                output.clear()
            else:
                output.append(line)
    status, text = child.wait(), b"".join(output)
    last = text.strip().rpartition(b"\n")[2].decode("utf-8", "replace")[:300]
    if status == 1:
        steps.put(_Step("failed", last, text))
    else:
        how = signal.strsignal(-status) if status < 0 else f"exit code {status}"
        steps.put(_Step("crashed", f"{how}: {last}".rstrip(": "), text + f"\n{how}".encode()))


def _cannot_start(step: _Step) -> Finding:
    causes = Judge().read([step.output]).causes()
    # What is absent from torch itself suggests many causes, and proves none.
    if not causes or (step.detail.startswith("AttributeError") and causes[0].status != "likely"):
        message = "no GPU probe ran: torch could not start on the GPU"
        return Finding("import-failed", "error", "torch", message, (step.detail,))
    cause = causes[0]
    no_gpu = cause.code == "library-missing" and cause._beyond_doctor
    code: Code = "unchecked" if no_gpu else cause.code
    severity: Severity = "warning" if no_gpu else "error"
    message = f"no GPU probe ran: {cause.message}"
    return Finding(code, severity, "torch", message, cause.evidence, actions=cause.actions)


def _finding(name: str, library: str, step: _Step) -> Finding | None:
    if step.outcome == "passed":
        return None
    if step.outcome == "skipped":
        return Finding("unchecked", "note", library, f"{library} was not probed: {step.detail}")
    how = "gave wrong numbers" if step.outcome == "wrong" else step.outcome
    what = f"the {name} probe of {library} {how}"
    # The probes' own arguments are sound, so of those causes only one that is spelled out counts.
    for cause in Judge().read([step.output]).causes():
        if cause.code != "bad-arguments" or cause.status == "likely":
            said = (f"{what}; probably {cause.message}", cause.evidence)
            return Finding(cause.code, "error", library, *said, actions=cause.actions)
    advice = (
        f"Mend any other error in this report first. If there is none, {library} has a bug on this "
        "GPU: try a newer torch and driver."
    )
    return Finding("kernel-bug", "error", library, what, (step.detail,), advice)
