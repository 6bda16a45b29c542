"""Checking torch, its GPU libraries and the packages that link them, without importing any."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from nativefix._commands.doctor.result import DoctorReport
from nativefix._environment.discover import discovering
from nativefix._environment.gpus import detecting
from nativefix._options.cascade import cascading
from nativefix._options.kinds import StrPath


@cascading
def doctor(
    *names: str,
    python: StrPath | None = None,
    gpus: Sequence[str] = (),
    driver: str | None = None,
    gpu_probes: bool = False,
    real_imports: bool = False,
    strict: bool = False,
    settings: StrPath | None = None,
) -> DoctorReport:
    """Check torch and the named packages; with no names, all that link torch or GPU libraries.

    Only `real_imports` and `gpu_probes` run any of it, in child processes. `strict` makes errors
    of warnings.
    """
    return examine(
        names,
        python,
        gpus,
        driver,
        gpu_probes=gpu_probes,
        real_imports=real_imports,
        strict=strict,
        in_detail=True,
    )


def examine(
    names: Sequence[str],
    python: StrPath | None,
    gpus: Sequence[str],
    driver: str | None,
    *,
    gpu_probes: bool,
    real_imports: bool = False,
    strict: bool,
    in_detail: bool,
    may_fork: bool = False,
) -> DoctorReport:
    """`in_detail` adds the binaries and torch's releases, which are slow and change no verdict.

    Importing takes a quarter of the time, so it is done while the interpreter, the driver and the
    fork are at work. Waking the driver can take as long as all the rest.
    """
    with discovering(python) as discovered, detecting(gpus, driver) as detected:
        from nativefix._commands.doctor.sifting import sift
        from nativefix._platforms.files import Files
        from nativefix._support.forked import in_a_fork

        environment, files = discovered(), Files()
        files.readable(environment.python.executable)  # Or a fork too would import its platform.
        forks = may_fork and not names
        with in_a_fork(partial(sift, environment, files)) if forks else nullcontext() as sifted:
            from nativefix._commands.doctor.conclusion import conclude
            from nativefix._commands.doctor.survey import survey

            surveyed = survey(environment, detected, names, files, sifted)
    flags = [word for gpu in gpus for word in ("--gpu", gpu)]
    flags += ["--driver", driver] if driver else []
    return conclude(
        surveyed,
        flags,
        gpu_probes=gpu_probes,
        real_imports=real_imports,
        strict=strict,
        in_detail=in_detail,
    )
