"""Collecting a log's clues, and ranking the causes that they suggest."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

from nativefix._logs import gpu, guesses, hints, libraries, modules, sources, symbols
from nativefix._logs import tables as errors
from nativefix._logs.clue import Clue
from nativefix._logs.passages import Passage, PhraseFinder, key_of
from nativefix._logs.phrases import Phrases
from nativefix._logs.reader import read_lines
from nativefix._logs.tables import Tier
from nativefix._model.actions import Advice
from nativefix._model.findings import Code, Finding
from nativefix._model.frozen import frozen

Status = Literal["confirmed", "likely", "possible", "ruled out"]

_READERS: Mapping[str, Callable[[Passage], Clue | None]] = {
    "": lambda _: Clue({}),
    "assertion": gpu.assertion,
    "blas": gpu.blas,
    "built-for": gpu.built_for,
    "check": gpu.failed_check,
    "cudnn-versions": gpu.cudnn_versions,
    "entry-point-in-line": libraries.entry_point_in_line,
    "file-after": libraries.file_after,
    "file-before": libraries.file_before,
    "file-user": libraries.file_user,
    "guess": guesses.guess,
    "library-after": libraries.library_after,
    "library-before": libraries.library_before,
    "library-in-line": libraries.library_in_line,
    "newest-gcc": sources.newest_gcc,
    "no-gpu": gpu.no_gpu,
    "python-error": modules.python_error,
    "registered-twice": sources.registered_twice,
    "removed-api": sources.removed,
    "status": gpu.status,
    "symbol-after": symbols.symbol_after,
    "symbol-before": symbols.symbol_before,
    "unmet-requirement": modules.unmet_requirement,
    "version": libraries.symbol_version,
    "windows-error": libraries.windows_error,
}
_WARNING = re.compile(
    r"(?i)\bwarn|Warning\b|(?-i:\bW (?:tensorflow|external)/|^W\d{4} |\[W[:\]])|\w+ing without"
    r"|Error\s*caught\s*was"
)
_SUPPOSED = re.compile(
    r"(?i)\b(?:if(?:\s*you\s*\w+)?|avoid|prevent|(?:may|can)\s*(?:cause|lead\s*to|result\s*in))"
    r"\s+(?:an?\s+)?\W?(?:CUDA\s*|GPU\s*)?$"
)
"""Advice like "if you run into X" reports no X."""
_WARNING_WEIGHT = 0.6
"""A program goes on after a warning, so an error elsewhere in the log matters more."""
_CLEAR = 0.8
"""From this weight on, a text is taken to name its cause, unless another one comes close."""
_KEPT = 4
"""Passages for each cause."""


@dataclass(frozen=True)
class Cause(Finding):
    """A finding that may lie behind an error text."""

    status: Status = "possible"
    """The text alone makes it likely or possible; the environment confirms it or rules it out."""
    check: str = ""
    """How to confirm it."""
    _clue: Clue = field(default=Clue({}), repr=False, compare=False)
    _diagnosis: errors.Diagnosis | None = field(default=None, repr=False, compare=False)

    @property
    def _beyond_doctor(self) -> bool:
        return self._diagnosis is not None and self._diagnosis.beyond_doctor

    @property
    def _topic(self) -> str:
        return self._diagnosis.topic if self._diagnosis else ""

    @property
    def is_installation(self) -> bool:
        return self.code not in ("out-of-memory", "bad-arguments", "kernel-bug")


@frozen
class _Support:
    weight: float
    quote: str
    clue: Clue
    tier: Tier


class Judge:
    """Reads any number of texts about one failure. With `guess`, unknown messages count too."""

    def __init__(self, *, guess: bool = False) -> None:
        self._support: dict[str, list[_Support]] = {}
        self._context: list[errors.Signature] = []
        self._last_tier = max(Tier) if guess else Tier.VAGUE

    def read(self, chunks: Iterable[bytes]) -> Judge:
        finder = PhraseFinder(_phrases())
        for lines in read_lines(chunks):
            self._weigh(finder.feed(lines))
        self._weigh(finder.feed([], last=True))
        return self

    def causes(self) -> tuple[Cause, ...]:
        """The likeliest first, and one for each finding code."""
        scores = {key: self._score(key) for key, kept in self._support.items() if kept}
        best: dict[Code, str] = {}
        for key in sorted(scores, key=lambda key: -scores[key]):
            best.setdefault(errors.diagnoses()[key].code, key)
        if not best:
            return ()
        first, *others = best.values()
        top = scores[first]
        clear = top >= _CLEAR and all(scores[key] < 0.7 * top for key in others)
        # Long shots are left out, but a text that does not decide keeps its three best.
        others = [
            key
            for rank, key in enumerate(others)
            if scores[key] >= 0.26 * top or (rank < 2 and not clear)
        ]
        return (
            replace(self._cause(first), severity="error", status="likely" if clear else "possible"),
            *map(self._cause, others),
        )

    def _weigh(self, passages: Iterable[Passage]) -> None:
        for passage in passages:
            if _SUPPOSED.search(passage.start[-60:]) or _harmless().search(passage.line):
                continue
            for signature in _signatures()[passage.key]:
                if signature.tier > self._last_tier:
                    continue
                if signature in self._context or not _applies(signature, passage):
                    continue
                if signature.scales:
                    self._context.append(signature)
                elif clue := _READERS[signature.reads](passage):
                    facts = tuple(filter(None, (*clue.facts, signature.note)))
                    causes = clue.causes or signature.causes
                    around = passage.before[-600:] + passage.words + passage.rest[:300]
                    # In a wrapped message, the library may be named on a later line.
                    subject = errors.subject_of(around) or errors.subject_of(clue.library)
                    clue = replace(clue, causes=causes, facts=facts, subject=subject)
                    self._add(hints.with_hints(clue, passage), passage, signature.tier)

    def _add(self, clue: Clue, passage: Passage, tier: Tier) -> None:
        factor, silences_after = 1.0, tier
        rest = passage.words + passage.rest[:200] if tier == Tier.GUESS else ""
        if _WARNING.search(passage.start + rest):
            tier = Tier.GUESS_AT_A_WARNING if tier == Tier.GUESS else tier
            factor, silences_after = _WARNING_WEIGHT, max(tier, Tier.GUESS)
        if tier > self._last_tier:
            return
        if silences_after < self._last_tier:
            self._last_tier = silences_after
            for kept in self._support.values():
                kept[:] = [each for each in kept if each.tier <= silences_after]
        for key, weight in clue.causes.items():
            kept = self._support.setdefault(key, [])
            if not any(each.clue == clue and each.weight >= weight * factor for each in kept):
                kept.append(_Support(weight * factor, passage.quote, clue, tier))
                kept.sort(key=lambda each: (-each.weight, -len(each.clue.facts)))
                del kept[_KEPT:]

    def _score(self, key: str) -> float:
        """The strongest passage decides. Other lines add little: errors come in cascades."""
        strongest, *others = self._support[key]
        rest = {each.quote: each.weight for each in others if each.quote != strongest.quote}
        score = strongest.weight + 0.1 * (1 - strongest.weight) * sum(rest.values())
        scaled = score
        for signature in self._context:
            scaled *= signature.scales.get(key, 1)
        return min(scaled, max(score, _CLEAR - 0.01))  # Context alone never makes a case clear.

    def _cause(self, key: str) -> Cause:
        support = self._support[key]
        clue = support[0].clue
        narrow = clue.narrower.get(key, key)
        diagnosis = errors.diagnoses()[narrow]
        strong = [each for each in support if each.weight >= 0.7 * support[0].weight]
        evidence: list[str] = []
        quotes: dict[str, str] = {}  # Two phrases of one long line cut it at different places.
        for each in strong:
            start = each.quote[:120] if each.quote.endswith("...") else each.quote
            quote = quotes.setdefault(start, each.quote)
            evidence += (f"the log says: {quote}", *each.clue.facts)
        context = [x for x in self._context if x.scales.get(key, 1) > 1 or narrow in x.offers]
        evidence += (each.note for each in context)
        specific = [clue.actions[key]] if key in clue.actions else []
        specific += (errors.action_of(x.offers[narrow]) for x in context if narrow in x.offers)
        if diagnosis.wants_a_build and clue.subject and clue.subject.builds:
            specific.append(Advice(clue.subject.builds))
        return Cause(
            diagnosis.code,
            "warning",
            _subject(diagnosis.message, clue),
            diagnosis.message.format(
                library=clue.library or "a library", user=clue.user or "a compiled package"
            ),
            tuple(dict.fromkeys(evidence)),
            actions=diagnosis.actions(
                *specific, package=clue.subject.package if clue.subject else ""
            ),
            check=diagnosis.check_for(),
            _clue=clue,
            _diagnosis=diagnosis,
        )


def _subject(message: str, clue: Clue) -> str:
    return (clue.user or clue.library) if "{user}" in message else (clue.library or clue.user)


def _applies(signature: errors.Signature, passage: Passage) -> bool:
    if signature.unless and re.search(signature.unless, passage.rest):
        return False
    if not re.search(signature.line, passage.line):
        return False
    return all(re.search(pattern, passage.text) for pattern in signature.near)


@cache
def _signatures() -> Mapping[bytes, Sequence[errors.Signature]]:
    by_key: dict[bytes, list[errors.Signature]] = {}
    for signature in errors.signatures():
        for key in dict.fromkeys(map(key_of, signature.phrases)):
            by_key.setdefault(key, []).append(signature)
    return by_key


@cache
def _harmless() -> re.Pattern[str]:
    return re.compile(errors.table("context")["harmless"])


@cache
def _phrases() -> Phrases:
    return Phrases(_signatures())
