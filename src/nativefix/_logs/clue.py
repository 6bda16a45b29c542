"""What one passage of a log suggests."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import field

from nativefix._logs.tables import Subject, Weights
from nativefix._model.actions import Action
from nativefix._model.frozen import frozen

FILE_NAME = re.compile(
    r"(?i)(?<![\w+.-])[\w+-][\w+.-]{0,200}?\.(?:so(?:\.\d+)*|dll|pyd|dylib)(?![a-z0-9_])"
)


@frozen
class Clue:
    causes: Weights
    facts: tuple[str, ...] = ()
    library: str = ""
    """The file at fault."""
    user: str = ""
    """The file that needed it."""
    actions: Mapping[str, Action] = field(default_factory=dict)
    """By cause: an action that the facts make possible."""
    symbol: str = ""
    """A symbol of torch's that was undefined."""
    absent: bool = False
    """The loader did not find `library` itself."""
    subject: Subject | None = None
    """The package or the vendor whose error it is."""
    narrower: Mapping[str, str] = field(default_factory=dict)
    """By cause: a diagnosis of the same code, whose remedy fits this text better."""

    @property
    def files(self) -> list[str]:
        return [name for name in (self.library, self.user) if name]


def last_file(text: str) -> str:
    """The last name of a library in `text`, without its folder."""
    names: list[str] = FILE_NAME.findall(text[-600:])
    return names[-1] if names else ""


def first_file(text: str) -> str:
    match = FILE_NAME.search(text[:600])
    return match[0] if match else ""
