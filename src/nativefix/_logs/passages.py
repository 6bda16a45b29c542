"""Finding phrases in lines, however those were wrapped, quoted or prefixed.

Phrases are searched for in the text's letters and digits alone, all at once. Only the few lines
around a hit are then put together again.
"""

from __future__ import annotations

import re
import string
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, compress, count, islice

from nativefix._logs.phrases import Phrases
from nativefix._model.frozen import frozen

REACH = 6
"""How many lines on either side of a phrase belong to its passage."""

_HITS = 6
"""Of each phrase in a batch, this many are read from either end: errors repeat by the million."""

_FLOOD = 50
_NOISE = bytes(set(range(256)) - set((string.ascii_letters + string.digits + "\n").encode()))
_DIGITS = string.digits.encode()
_ZEROES = bytes.maketrans(_DIGITS, b"0" * 10)
_LETTER = re.compile("[A-Za-z0-9]")
_PREFIX = re.compile(
    r"""\n(?:(?:
        \[[^\]\n]{1,60}\](?:<std(?:out|err)>)?:?(?<!\ \d{3}\])(?<!\ \d{4}\])  # not [WinError 126]
      | \([\w:.\ -]{0,40}pid=[^)\n]{1,60}\)                    # Ray, vLLM
      | [\d-]{8,10}[T\ ][\d:.,]{5,18}(?:Z|[+-][\d:]{4,5})?:?   # a date and a time
      | \d\d:\d\d:\d\d[\d.,]*
      | (?:ERROR|INFO)(?:\ [\d-]{5}\ [\d:]{8})?(?=\ )
      | \#\d+\ \d+\.\d+                                        # docker build
      | [\w.-]{1,40}\ +\|                                      # docker compose
      | \ {0,3}\d{1,4}:(?=\ )                                  # srun
      | E\ \ (?=\ ) | [>|\u2502\u2503]
    )\ ?)+""",
    re.VERBOSE,
)
_BORDERS = "\u2502\u2503"
_USUAL_WIDTHS = frozenset({60, 64, 70, 72, 76, 78, 79, 80, 99, 100, 119, 120, 132, 160, 200})
_SURE_START = re.compile(
    r"$|\s\s|Traceback|Aborted|Segmentation|terminate |[\w.]+(?:Error|Warning): "
    r"|compilation terminated|collect2: |ninja: |[\d.]+(?:\s+[\d.]+)+$"
)
_LIKELY_START = re.compile(r"[\t\[($>#*=]|(?:[A-Z][a-z]+)+(?::|\s|$)|make\b|error:")


@frozen
class Passage:
    """A phrase as the text has it, between the lines around it. Wrapped lines are joined."""

    key: bytes
    before: str
    words: str
    after: str
    after_as_saved: str

    @property
    def text(self) -> str:
        return self.before + self.words + self.after

    @property
    def start(self) -> str:
        """The line up to the phrase."""
        return self.before.rpartition("\n")[2]

    @property
    def rest(self) -> str:
        """The line after the phrase."""
        return self.after.partition("\n")[0]

    @property
    def line(self) -> str:
        """The phrase's own line, as far as it is near."""
        return self.start[-200:] + self.words + self.rest[:200]

    @property
    def quote(self) -> str:
        start = self.start if len(self.start) <= 90 else "..." + self.start[-87:]
        rest = self.rest if len(self.rest) <= 130 else self.rest[:127] + "..."
        line = " ".join((start + self.words + rest).split())
        return line.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def key_of(text: str) -> bytes:
    """The letters, digits and line breaks."""
    return text.encode("ascii", "ignore").translate(None, _NOISE).lower()


class PhraseFinder:
    """Takes a text's lines in batches, and gives each passage once its last line has come."""

    def __init__(self, phrases: Phrases) -> None:
        self._phrases = phrases
        self._held: list[str] = []
        self._done = 0

    def feed(self, lines: Sequence[str], *, last: bool = False) -> Iterator[Passage]:
        saved = [*self._held, *_without_floods(lines)]
        first, end = self._done, len(saved) if last else max(len(saved) - REACH, self._done)
        self._held, self._done = saved[max(end - REACH, 0) :], min(end, REACH)
        bare = _PREFIX.sub("\n", "\n" + "\n".join(saved))[1:]
        keyed = key_of(bare)
        letters = keyed.replace(b"\n", b"")
        hits = self._phrases.offsets_in(letters)
        if not hits:
            return
        starts = [0, *accumulate(map(len, keyed.split(b"\n")))]
        page = _Page(saved, bare.split("\n"), letters, starts)
        span = range(page.offsets[first], page.offsets[end])
        chosen = [
            (offset, key)
            for key, offsets in hits.items()
            for offset in page.varied([offset for offset in offsets if offset in span])
        ]
        for offset, key in sorted(chosen):
            yield page.passage(offset, key)


def _without_floods(lines: Sequence[str]) -> Sequence[str]:
    """Of many lines that differ only in their digits, the first and the last say it all."""
    shapes = "\n".join(lines).encode("ascii", "ignore").translate(_ZEROES).split(b"\n")
    counts = Counter(shapes)
    if max(counts.values()) < _FLOOD:
        return lines
    rare = {shape for shape, times in counts.items() if times < _FLOOD}
    kept = set(compress(count(), map(rare.__contains__, shapes))) if rare else set()
    kept.update(dict(zip(shapes, count(), strict=False)).values())
    row = 0
    for shape in counts:  # They are in the order in which they first appear.
        row = shapes.index(shape, row)
        kept.add(row)
    return [lines[row] for row in sorted(kept)]


@frozen
class _Page:
    saved: Sequence[str]
    bare: Sequence[str]
    """Without prefixes."""
    letters: bytes
    offsets: Sequence[int]
    """How many letters and digits stand before each line."""

    def varied(self, hits: list[int]) -> list[int]:
        """A few of the hits. Those whose surroundings differ in more than numbers come first."""
        if len(hits) <= 2 * _HITS:
            return hits
        shapes = {}
        for hit in hits:
            before = self.letters[max(hit - 80, 0) : hit].translate(None, _DIGITS)[-16:]
            shapes[before, self.letters[hit : hit + 120].translate(None, _DIGITS)[:48]] = hit
        kept = list(shapes.values())
        return list({*kept[:_HITS], *kept[-_HITS:], *hits[:2], *hits[-2:]})

    def passage(self, offset: int, key: bytes) -> Passage:
        top, left = self._place(offset)
        bottom, right = self._place(offset + len(key) - 1)
        rows = range(max(top - REACH, 0), min(bottom + REACH + 1, len(self.saved)))
        pieces = [self._piece(row) for row in rows]
        # A continuation keeps what only looked like a prefix, so count from each line's end.
        start, end = (
            sum(map(len, pieces[: row - rows.start]))
            + len(self._line(row))
            - len(self.bare[row])
            + column
            for row, column in ((top, left), (bottom, right + 1))
        )
        text = "".join(pieces)
        below = [self.bare[bottom][right + 1 :], *self.bare[bottom + 1 : rows.stop]]
        as_saved = "\n".join(line.rstrip(f" {_BORDERS}") for line in below)
        return Passage(key, text[:start], text[start:end], text[end:], as_saved)

    def _place(self, offset: int) -> tuple[int, int]:
        row = bisect_right(self.offsets, offset) - 1
        letters = _LETTER.finditer(self.bare[row])
        return row, next(islice(letters, offset - self.offsets[row], None)).start()

    def _line(self, row: int) -> str:
        continues = row > 0 and self._is_wrapped(row - 1)
        if continues and self.bare[row - 1] == self.saved[row - 1]:
            return self.saved[row]
        return self.bare[row]

    def _piece(self, row: int) -> str:
        line = self._line(row)
        if line.endswith(tuple(_BORDERS)):  # In a box, a full line has one space left.
            full = not line[:-1].endswith("  ")
            return line[:-1].rstrip() + ("" if full else "\n")
        return line if self._is_wrapped(row) else line + "\n"

    def _is_wrapped(self, row: int) -> bool:
        """Whether the line was cut at a fixed width, perhaps in the middle of a word."""
        width = len(self.saved[row])
        if width < 40 or row + 1 == len(self.saved) or len(self.saved[row + 1]) > width:
            return False
        following = self.bare[row + 1]
        if _SURE_START.match(following) or following[:7] == self.bare[row][:7]:
            return False
        if self.bare[row].endswith((".dll", ".pyd", ".dylib")) and following[0].isalnum():
            return False
        equally_long = [len(line) for line in self.saved[max(row - 1, 0) : row + 2]].count(width)
        return width in _USUAL_WIDTHS or equally_long > 1 or not _LIKELY_START.match(following)
