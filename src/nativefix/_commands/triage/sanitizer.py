"""Finding NVIDIA's compute-sanitizer, and reading its report."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import PureWindowsPath

from nativefix._core.catalog import identify
from nativefix._environment.discover import Environment
from nativefix._logs.reader import read_lines
from nativefix._model.frozen import frozen

OPTIONS = ("--tool", "memcheck", "--target-processes", "all")
VARIABLES = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
"""Inside the large blocks of torch's allocator, an access out of bounds looks valid."""

_MARK = "========="
_FAULT = re.compile(
    r"Invalid __\w+__ |Invalid (?:managed|atomic)|(?:Warp|Lane) |Out-of-range |Misaligned "
    r"|Illegal |Stack overflow|Device-side assert|Hardware exception",
    re.IGNORECASE,
)
_TROUBLE = re.compile(r"(?i)(?:Internal Sanitizer )?Error: (?!process didn't terminate)")
# Since CUDA 12.4: "at kernel(int)+0x70 in file.cu:6". Before: "at 0x70 in file.cu:6:kernel(int)".
_PLACES = (
    re.compile(r"(?P<name>.+)\+0x[0-9a-f]+(?: in (?P<source>.+:\d+))?$"),
    re.compile(r"(?:0x[0-9a-f]+ in )?(?:(?P<source>.+?:\d+):)?(?P<name>.+?)(?: \[0x\w+\])?$"),
)
# Frames that launch code which NVRTC, Triton or the like has just compiled. They hold none of it.
_RUN_TIME_LAUNCHER = re.compile(
    r"__triton_launcher|cuda_utils\.|launch_jitted_|StaticCudaLauncher|libtorch_python\."
    r"|\b(?:libffi|_ctypes|_?(?:cy)?driver|function|warp)[.-]\S*(?:so|pyd|dll)\b"
    r"|xla_cuda_plugin|libtvm"
)
_MOST_REPORTS = 1000


@dataclass(frozen=True)
class KernelFault:
    kernel: str
    library: str
    """The binary that holds it. Empty if that is unknown, or if it was compiled at run time."""
    access: str
    """Like "Invalid __global__ write of size 4 bytes"."""
    details: tuple[str, ...]
    source: str
    """File and line, for code that was compiled with -lineinfo."""
    launcher: str = ""
    """The binary that launched it."""
    compiled_at_run_time: bool = False

    @property
    def is_assertion(self) -> bool:
        return "assert" in self.access.lower() or self.kernel.startswith("__assertfail")


@frozen
class SanitizerReport:
    fault: KernelFault | None = None
    """The first, from which the others follow."""
    failed_call: str = ""
    """The last CUDA call that returned an error. Libraries recover from many earlier ones."""
    trouble: str = ""
    """Why the sanitizer could not do its work."""


def find_sanitizer(environment: Environment) -> str | None:
    folders = [environment.variables.get("PATH", os.defpath)]
    for folder, _ in environment.library_folders:
        folders += (str(folder.parent / name) for name in ("bin", "compute-sanitizer"))
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def read_report(output: Iterable[bytes]) -> SanitizerReport:
    """`output` may hold the program's own lines too."""
    fault, call, trouble, finished = None, "", "", False
    for heading, *lines in islice(_entries(output), _MOST_REPORTS):
        if _FAULT.match(heading):
            fault = fault or _fault(heading, lines)
        elif heading.startswith("Program hit"):
            call = heading
        elif _TROUBLE.match(heading):
            trouble = trouble or heading
        finished = finished or heading.startswith("ERROR SUMMARY")
    if not (trouble or finished or fault):
        trouble = "it gave no report"
    return SanitizerReport(fault, call, trouble)


def _entries(output: Iterable[bytes]) -> Iterator[list[str]]:
    """A heading, and the indented lines below it."""
    entry: list[str] = []
    for line in chain.from_iterable(read_lines(output)):
        text = line.partition(f"{_MARK} ")[2]
        if text.startswith(" ") and entry:
            entry.append(text.strip())
        elif text.strip():
            yield from filter(None, [entry])
            entry = [text.strip()]
    yield from filter(None, [entry])


def _fault(heading: str, lines: list[str]) -> KernelFault:
    top = [line[3:] for line in lines if line.startswith("at ")][:1]
    callers = [line.partition(":")[2].strip() for line in lines if line.startswith("Device Frame")]
    places = [_PLACES[0].match(each) or _PLACES[1].match(each) for each in (*top, *callers)]
    found = list(filter(None, places))
    details = " ".join(line for line in lines if re.match("by |Address|Access|and is", line))
    kernel, source = (found[-1]["name"], found[0]["source"] or "") if found else ("", "")
    launcher, frame = _launcher(lines)
    at_run_time = bool(
        _RUN_TIME_LAUNCHER.search(frame)
        or kernel.startswith(("triton_", "cupy_"))
        or re.search(r"(?:\.py|default_program):\d+$", source)
    )
    return KernelFault(
        kernel,
        "" if at_run_time else launcher,
        heading,
        tuple(re.split(r" (?=Address|Access)", details)) if details else (),
        source,
        launcher,
        at_run_time,
    )


def _launcher(lines: list[str]) -> tuple[str, str]:
    """The first binary in the host's stack that does more than pass the call on, and its frame."""
    for above, line in pairwise(["", *lines]):
        frame = re.match(r"(?:Host Frame:.*\[0x\w+\] )?in (.+)", line)
        name = PureWindowsPath(frame[1]).name if frame else ""
        identity = identify(name)
        passes_it_on = identity and identity.library.key in ("cuda", "cudart", "nvidia")
        if frame and not passes_it_on and "sanitizer-" not in name:
            # Older sanitizers put the function on the line above the file.
            return frame[1], f"{above} {line}" if line.startswith("in ") else line
    return "", ""
