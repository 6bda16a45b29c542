"""What error messages mean. The knowledge itself is in `error_tables/`."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from enum import IntEnum
from functools import cache
from importlib.resources import files
from typing import Any

from nativefix._model import actions as do
from nativefix._model.findings import Code
from nativefix._model.frozen import frozen

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Weights = Mapping[str, float]
"""By the key of a `Diagnosis`: roughly, how often it is the truth behind a message."""
Step = Mapping[str, str]
"""One kind of action, and its argument."""

_DIAGNOSES = (
    "diagnoses",
    "diagnoses_building",
    "diagnoses_loading",
    "diagnoses_machine",
    "diagnoses_narrower",
    "diagnoses_releases",
    "diagnoses_running",
    "diagnoses_stacks",
)


class Tier(IntEnum):
    """How much a signature says. An error of one tier silences the later tiers."""

    SPECIFIC = 0
    VAGUE = 1
    GUESS = 2
    GUESS_AT_A_WARNING = 3


_SIGNATURES = {
    Tier.SPECIFIC: (
        "loading",
        "importing",
        "running",
        "building",
        "linking",
        "devices",
        "stacks",
        "releases",
        "context",
    ),
    Tier.VAGUE: ("vague", "wording", "wording_building", "wording_gpu", "wording_inputs"),
    Tier.GUESS: ("guess",),
}


@frozen
class Diagnosis:
    """One way to go wrong. `message` may name the `{library}` and its `{user}`."""

    code: Code
    message: str
    check: str
    """May name the `{python}` that was inspected, and the `{target}` option that selects it."""
    advice: str
    steps: Sequence[Step] = ()
    """Alternatives."""
    beyond_doctor: bool = False
    """Reading an environment's binaries cannot show it."""
    wants_a_build: bool = False
    """The cure is the right build of the package, so it helps to say where those are."""
    topic: str = ""
    """A name that tells doctor's finding of this fault from others with its code."""

    def check_for(self, python: str = "", quoted: str = "") -> str:
        """`python` is the interpreter as the start of a command, and `quoted` as an argument."""
        return self.check.format(python=python or "python", target=quoted and f" --python {quoted}")

    def actions(self, *specific: do.Action, package: str = "") -> tuple[do.Action, ...]:
        """What the facts of a log make possible comes before the general steps."""
        general = (action_of(step, package) for step in self.steps)
        sentences = [each for each in specific if isinstance(each, do.Advice)]
        commands = [each for each in specific if each not in sentences]
        return (*sentences, do.Advice(self.advice), *commands, *general)


@frozen
class Subject:
    """A package or a vendor whose errors have remedies of their own."""

    name: str
    pattern: str
    package: str = ""
    instead: Mapping[str, str] = field(default_factory=dict)
    """By the key of a diagnosis, that of a narrower one."""
    builds: str = ""
    """A sentence on where its builds for a GPU come from."""


@frozen
class Signature:
    """Words that mark an error. Case, spaces and punctuation do not count in `phrases`."""

    phrases: Sequence[str]
    causes: Weights = field(default_factory=dict)
    near: Sequence[str] = ()
    """Patterns that must all match within a few lines."""
    line: str = ""
    """A pattern that must match in the phrase's own line."""
    unless: str = ""
    """A pattern that must not match the rest of the message."""
    reads: str = ""
    """The kind of fact that stands beside the phrase, and that decides the causes."""
    scales: Weights = field(default_factory=dict)
    """Context, which is no error in itself, scales the causes that other signatures suggest."""
    offers: Mapping[str, Step] = field(default_factory=dict)
    """By diagnosis: a step that this context makes possible."""
    tier: Tier = Tier.SPECIFIC
    note: str = ""


@frozen
class FactRule:
    """What a fact means when each of its parts matches the pattern in `when`."""

    when: Mapping[str, str]
    causes: Weights
    note: str = ""
    step: Step = field(default_factory=dict)
    """What cures the first of the causes."""


@frozen
class WindowsError:
    name: str
    numbers: Sequence[int]
    """The Win32 error, and the NTSTATUS with which a program that cannot start exits."""
    texts: Sequence[str]
    """A telling part of the message, in many languages."""
    causes: Weights
    names_the_culprit: bool = False
    """The causes are about the file that the message names, not about one that it loads."""


@cache
def table(name: str) -> dict[str, Any]:
    return tomllib.loads(
        (files("nativefix._logs") / "error_tables" / f"{name}.toml").read_text("utf-8")
    )


@cache
def diagnoses() -> Mapping[str, Diagnosis]:
    return {key: Diagnosis(**row) for name in _DIAGNOSES for key, row in table(name).items()}


@cache
def signatures() -> tuple[Signature, ...]:
    listed = (
        Signature(**row, tier=tier)
        for tier, names in _SIGNATURES.items()
        for name in names
        for row in table(name)["signature"]
    )
    names = [name for row in table("removed")["api"] for name in row.get("phrases", row["names"])]
    removed = Signature(names, reads="removed-api")
    return tuple(sorted((*listed, removed, *_status_signatures()), key=lambda each: each.tier))


@cache
def subjects() -> tuple[Subject, ...]:
    return tuple(Subject(name, **row) for name, row in table("subjects").items())


def subject_of(text: str) -> Subject | None:
    """The one that is named last, as the innermost frame of a traceback is."""
    named = [(match.end(), x) for x in subjects() for match in re.finditer(x.pattern, text)]
    last = max(named, key=lambda each: each[0])[1] if named else None
    return last if last and (last.package or last.instead or last.builds) else None


@cache
def windows_errors() -> tuple[WindowsError, ...]:
    return tuple(WindowsError(name, **row) for name, row in table("windows").items())


def is_compiled_package(name: str) -> bool:
    return bool(re.fullmatch(table("packages")["names"], name.replace("-", "_")))


def distribution_of(name: str) -> str:
    """The name on an index of a known package. Any other name there may belong to anyone."""
    distributions: Mapping[str, str] = table("packages")["distributions"]
    return distributions.get(name.lower().replace("-", "_"), "")


def rule_for(kind: str, /, **parts: str) -> FactRule | None:
    """The first rule that fits a fact. `kind` names a table of rules, like "symbol"."""
    for row in table(kind)["rule"]:
        if all(re.search(pattern, parts[part]) for part, pattern in row["when"].items()):
            return FactRule(**row)
    return None


def status_by_number(family: str, number: int) -> tuple[str, Weights] | None:
    """The name and the causes of a numbered status of "cuda", "cublas", "cudnn" and so on."""
    statuses = table("statuses")[family]
    for name, row in statuses["codes"].items():
        if number in row.get("numbers", ()):
            return statuses["prefixes"][0] + name, row["causes"]
    return None


def blas_argument(routine: str, number: int) -> str | None:
    """The name of an argument, counted from 1 as in the reference BLAS and LAPACK."""
    match = re.fullmatch(
        r"(cblas_|cublas)?[sdczhi]?(.+?)(?:_?(?:strided|batched|batch|ex|v2|64))*_?",
        routine.lower(),
    )
    names: list[str] = table("blas").get(match[2], "").split() if match else []
    if match and match[1] == "cblas_":
        names.insert(0, "layout")
    return names[number - 1] if 0 < number <= len(names) else None


def action_of(step: Step, name: str = "") -> do.Action:
    """`name` takes the place of the word PACKAGE."""
    ((kind, text),) = step.items()
    text = text.replace("PACKAGE", name or "PACKAGE")
    if kind == "swap":
        old, _, new = text.partition(" -> ")
        return do.InOrder((do.Remove(tuple(old.split())), do.Require((new,))))
    if kind == "run" and " && " in text:
        return do.InOrder(tuple(action_of({kind: each}) for each in text.split(" && ")))
    own, _, program = text.partition(" -- ")
    words = tuple(own.split())
    package, (variable, _, value) = do.Package(text, installed=True), text.partition("=")
    return {
        "conda": do.Conda("install", words),
        "nativefix": do.Nativefix(words, tuple(program.split())),
        "redownload": do.Reinstall(package, redownload=True),
        "reinstall": do.Reinstall(package),
        "require": do.Require(words),
        "run": do.Run(words),
        "set": do.SetVariable(variable, (value,) if value else ()),
        "upgrade": do.Require(("--upgrade", *words)),
    }[kind]


def _status_signatures() -> Iterator[Signature]:
    for family in table("statuses").values():
        for name, row in family["codes"].items():
            names = [prefix + name for prefix in family["prefixes"]]
            yield Signature(
                [*names, *row.get("phrases", ())], row["causes"], unless=row.get("unless", "")
            )
            if "words" in row:
                yield Signature(row["words"], row["causes"], near=[family["words_near"]])
