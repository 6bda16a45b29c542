"""Finding the cause in a build log. The last error is mostly an echo of an earlier one."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import islice, takewhile

from nativefix._model.frozen import frozen

_CAUSE = re.compile(
    r"^\S.*?[:(]\d+[:)\d,]* ?:? (?:fatal |catastrophic )?error\b"  # gcc, clang, nvcc, MSVC
    r"|^(?:nvcc|ptxas|nvlink|fatbinary)\b.*?\b(?:fatal|error) *:"
    r"|^\S+ ?: (?:fatal |internal compiler )?error\b(?!: ld returned)"  # drivers, linkers
    r"|^\S*\bld(?:\.\w+)?: cannot find "
    r"|: (?:undefined reference to|multiple definition of) "
    r"|^CMake Error\b"
    r"|^\S*make(?:\[\d+\])?: (?:\*\*\* No (?:rule|targets)|\S+: No such file)"
    r"|\b(?:make|cmake|ninja|nvcc): (?:command )?not found$"
    r"|^Killed$"
)
# Builds that succeed print these too, or they only say that a step failed.
_SYMPTOM = re.compile(
    r"^(?:[\w.]*(?:Error|Exception|Unavailable):|error:|ERROR\b|FAILED:|\S*make.*\*\*\*)"
)
_ECHO = re.compile(r"CalledProcessError|subprocess-exited|ModuleNotFoundError: .*'numpy'")
_CONTEXT = re.compile(r"\s+\S|.*\bnote: ")
_CONTEXT_LINES = 4
_WIDTH = 400

_ADVICE = {
    r"Python\.h: No such file": "Install Python's headers, like Debian's python3-dev.",
    r"No module named": "Add the module's package to build-system.requires, or install it.",
    r"(?:Feature|Instruction) '.*' (?:requires|not supported on) .*\.target": (
        "The source uses instructions that one of the chosen GPUs lacks. Choose only those that "
        "the project supports; some need a variant, like sm_90a."
    ),
    r"cannot find -l|\.h(?:pp)?: No such file": (
        "Install the development package that has it. If it belongs to the project, an sdist may "
        "have left it out, or a git submodule is not checked out."
    ),
    r"\b(?:make|cmake): (?:command )?not found": "Install that program.",
    r"has no member|is not a member of|no matching function": (
        "If the name is torch's, the project may not support this torch release; try the one "
        "that it names."
    ),
}


@frozen
class BuildError:
    line: int
    text: str
    context: tuple[str, ...] = ()

    @property
    def lines(self) -> tuple[str, ...]:
        return (self.text, *self.context)

    @property
    def is_out_of_memory(self) -> bool:
        return re.search(r"Killed|out of memory|died due to signal 9", self.text) is not None

    @property
    def lacks_torch(self) -> bool:
        return re.search(r"No module named 'torch'", self.text) is not None

    @property
    def advice(self) -> str:
        return next((text for sign, text in _ADVICE.items() if re.search(sign, self.text)), "")


def first_error(log: Iterable[str]) -> BuildError | None:
    """The first error of a compiler, linker or CMake; failing that, what ended the build."""
    lines = enumerate((re.sub(r"\x1b\[[0-9;]*[mK]", "", line).rstrip() for line in log), 1)
    symptom = last = None
    for number, line in lines:
        if _CAUSE.search(line[:_WIDTH]):
            following = (text for _, text in islice(lines, _CONTEXT_LINES))
            context = (text[:_WIDTH].expandtabs() for text in takewhile(_CONTEXT.match, following))
            return BuildError(number, line[:_WIDTH], tuple(context))
        if line:
            last = BuildError(number, line[:_WIDTH])
        if symptom is None and _SYMPTOM.search(line[:_WIDTH]) and not _ECHO.search(line):
            symptom = last
    return symptom or last
