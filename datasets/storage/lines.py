"""A text file's lines, many at a time and without an object for each, for the readers of CSV and JSON Lines."""

import io
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Indices
from .text import open_text

_READ_BYTES = 2**18


class Span(NamedTuple):
    """Whole lines of UTF-8, with their `numbers` in the file and their `ends` in the `content`."""

    content: bytes
    ends: Indices
    numbers: range

    @property
    def lines(self) -> list[str]:
        """The lines as text, with their endings."""
        return io.StringIO(self.content.decode(), newline="").readlines()


class Lines:
    """A queue of a file's lines, which can be looked at before they are taken.

    Lines keep their endings, whichever kind the file uses. `number` is that of the next line, from 1.
    """

    def __init__(self, path: Path) -> None:
        self._pieces = _pieces(path)
        self._content, self._ends = memoryview(b""), np.empty(0, np.int64)
        self.number = 1

    def __iter__(self) -> Iterator[str]:
        while lines := self.take(1).lines:
            yield lines[0]

    def rest(self) -> Iterator[str]:
        """Take and yield all the remaining lines. This is far quicker than iterating, as it takes many at once."""
        while lines := self.take_past(_READ_BYTES).lines:
            yield from lines

    def ahead(self) -> Iterator[str]:
        """Yield the remaining lines without taking them."""
        for place in count():
            self._hold(place + 1, 0)
            if place == len(self._ends):
                return
            yield str(self._content[self._ends[place - 1] if place else 0 : self._ends[place]], "utf-8")

    def size(self, lines: int) -> int:
        """Return the mean length of the next `lines` lines in characters, or 0 at the end of the file."""
        sizes = list(map(len, islice(self.ahead(), lines)))
        return sum(sizes) // max(len(sizes), 1)

    def take(self, lines: int) -> Span:
        """Take this many lines, or as many as are left."""
        self._hold(lines, 0)
        ends = self._ends[:lines]
        size = int(ends[-1]) if len(ends) else 0
        span = Span(bytes(self._content[:size]), ends, range(self.number, self.number + len(ends)))
        self._content, self._ends, self.number = self._content[size:], self._ends[lines:] - size, span.numbers.stop
        return span

    def take_past(self, size: int) -> Span:
        """Take lines up to and including the one that passes `size` bytes."""
        self._hold(0, size + 1)
        return self.take(int(np.searchsorted(self._ends, size, side="right")) + 1)

    def _hold(self, lines: int, size: int) -> None:
        """Read on until the buffer has this many `lines` and `size` bytes, or the file ends."""
        contents, ends = [self._content], [self._ends]
        line_count, length = len(self._ends), len(self._content)
        while (line_count < lines or length < size) and (piece := next(self._pieces, None)):
            contents.append(memoryview(piece))
            ends.append(_line_ends(piece) + length)
            line_count, length = line_count + len(ends[-1]), length + len(piece)
        if len(contents) > 1:
            self._content, self._ends = memoryview(b"".join(contents)), np.concatenate(ends)


def _pieces(path: Path) -> Iterator[bytes]:
    """Yield the file's text in blocks of whole lines, as the UTF-8 that Arrow takes."""
    with open_text(path) as file:
        while text := file.read(_READ_BYTES) + file.readline():
            yield text.encode()


def _line_ends(content: bytes) -> Indices:
    """Return the offset just past each line. The last line needs no ending."""
    codes = np.frombuffer(content, np.uint8)
    is_end = codes == ord("\n")
    if b"\r" in content:
        is_end[:-1] |= (codes[:-1] == ord("\r")) & ~is_end[1:]
    is_end[-1] = True
    return np.flatnonzero(is_end) + 1
