"""What is concluded about one wheel, and what that suggests about its neighbours."""

from __future__ import annotations

from typing import Literal

from nativefix._model.findings import Finding
from nativefix._model.frozen import frozen

Lean = Literal["newer", "older"]


@frozen
class Objection:
    code: str
    reason: str
    """A clause, like "it requires torch==2.8.0"."""
    lean: Lean | None = None
    """Whether the wheel was made for something newer or older than what is here."""
    doubt: Finding | None = None
    """Set if the wheel may load all the same. It is then offered last, with this warning."""


@frozen
class Verdict:
    objection: Objection | None = None
    findings: tuple[Finding, ...] = ()
    is_costly: bool = False
    """It took more than the wheel's metadata, so its neighbours' are not to be asked lightly."""


def lean_of(theirs: tuple[int, ...], ours: tuple[int, ...]) -> Lean | None:
    return "newer" if theirs > ours else "older" if theirs < ours else None


def numbers(release: str) -> tuple[int, ...]:
    """Of a minor release, like "2.9"."""
    return tuple(map(int, release.split(".")))
