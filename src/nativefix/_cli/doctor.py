"""`nativefix doctor`"""

from __future__ import annotations

import argparse
import gc
import os
import platform
import re
from collections.abc import Iterator

from nativefix import __version__
from nativefix._cli import options, output
from nativefix._commands.doctor.api import doctor, examine
from nativefix._commands.doctor.result import DoctorReport
from nativefix._core.shells import printable
from nativefix._model.findings import Finding, has_error
from nativefix._options.cascade import resolve
from nativefix._support.text import count

_UNSEEN = "Reading cannot see a crash at start-up or most faults in Python code; --import can."
_HOME = re.compile(
    r"(?i)(?:/home|/Users|[a-z]:[\\/]+Users)[\\/]+[^\\/\n]+?(?=[\\/])|/root(?=/)|/home/[\w.-]+"
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "packages",
        nargs="*",
        metavar="PACKAGE",
        help="check torch and these (default: every package that links torch or CUDA)",
    )
    options.add_options(parser, doctor)
    form = parser.add_mutually_exclusive_group()
    options.add_json(form)
    form.add_argument(
        "--markdown", action="store_true", help="print a report for a bug, with home folders masked"
    )


def run(args: argparse.Namespace) -> int:
    chosen = resolve(doctor, options.keywords(args))
    del chosen["settings"]
    # Symbol tables are many small objects with no cycles, which the collector would keep visiting.
    gc.disable()
    try:
        report = examine(args.packages, **chosen, in_detail=args.json, may_fork=True)
    finally:
        gc.freeze()
        gc.enable()
    if args.json:
        output.print_json(**vars(report))
    elif args.markdown:
        print(_mask_homes("\n".join(_markdown(report))))
    else:
        for line in _summary(report):
            output.print_line(line)
        output.print_line()
        output.print_findings(each for each in report.findings if not _is_aside(each))
        checked = count(len(report.environment.packages), "package")
        output.print_verdict(report.findings, f"no error found in {checked}")
        if not (chosen["real_imports"] or has_error(report.findings)):
            output.print_line(f"    {_UNSEEN}")
        if report.next_step:
            output.print_line(f"Next: {report.next_step}")
    return output.exit_status(report.findings)


def _is_aside(finding: Finding) -> bool:
    """Why a package has no GPU part, where nobody misses it. Its own line says enough."""
    return finding.gpu_only and finding.severity == "note"


def _summary(report: DoctorReport) -> Iterator[str]:
    facts, torch = report.environment, report.torch.installed
    rocm = facts.rocm and f"ROCm {facts.rocm}"
    build = f"CUDA {facts.cuda}" if facts.cuda else rocm or "CPU only"
    driver = f", driver for CUDA {facts.driver}" if facts.driver else ""
    yield f"python   {facts.python_version}, {facts.python} ({facts.installer})"
    yield f"torch    {torch} ({build})" if torch else "torch    none"
    yield f"GPU      {', '.join(facts.gpus) or 'none found, so GPU code was not judged'}{driver}"
    for probe in report.probes:
        yield f"probe    {probe.name} ({probe.library}): {probe.outcome}"
    yield from _package_lines(report)


def _package_lines(report: DoctorReport) -> Iterator[str]:
    if not report.packages:
        return
    yield ""
    name_width = max(len(each.name) for each in report.packages)
    version_width = max(len(each.version or "") for each in report.packages)
    for each in report.packages:
        status: str = "CPU only" if each.status == "cpu-only" else each.status
        asides = (x.message for x in report.findings if x.package == each.name and _is_aside(x))
        if each.status == "cpu-only" and (reason := next(asides, None)):
            status += f": {reason.removeprefix(f'{each.name} {each.version} ')}"
        yield f"{each.name:{name_width}}  {each.version or '':{version_width}}  {status}"


def _markdown(report: DoctorReport) -> Iterator[str]:
    """Whatever comes from the environment stands in code blocks, where it is only text."""
    yield f"## nativefix {__version__} doctor"
    yield from _block([f"system   {platform.platform()}", *_summary(report)])
    for finding in report.findings:
        yield f"### {finding.severity}: `{finding.code}`"
        yield from _block([finding.message, *finding.evidence, *finding.remedy.splitlines()])
    if not report.findings:
        yield "No findings."


def _block(lines: list[str]) -> list[str]:
    longest = max(map(len, re.findall("`+", "\n".join(lines))), default=0)
    fence = "`" * max(3, longest + 1)
    return ["", f"{fence}text", *map(printable, lines), fence, ""]


def _mask_homes(text: str) -> str:
    own = os.path.expanduser("~").rstrip("/\\")
    if len(own) > 3:
        text = re.sub(rf"{re.escape(own)}(?![\w.-])", "~", text)
    return _HOME.sub("~", text)
