"""A text file's lines, many at a time, without an object for each."""

import codecs
import io
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Indices
from .text import as_text_errors, open_bytes

_READ_BYTES = 2**18


class Span(NamedTuple):
    """Whole lines of UTF-8, with their `numbers` in the file and their `ends` in the `content`."""

    content: bytes
    ends: Indices
    numbers: range

    @property
    def lines(self) -> list[str]:
        return io.StringIO(self.content.decode(), newline="").readlines()


class Lines:
    """They keep their endings, whichever kind the file uses. `number` is the next one's."""

    def __init__(self, path: Path) -> None:
        self._pieces = _pieces(path)
        self._content, self._ends = memoryview(b""), np.empty(0, np.int64)
        self.number = 1

    def __iter__(self) -> Iterator[str]:
        while lines := self.take(1).lines:
            yield lines[0]

    def rest(self) -> Iterator[str]:
        """Far quicker than one by one, as it takes many ahead."""
        while lines := self.take_past(_READ_BYTES).lines:
            yield from lines

    def ahead(self) -> Iterator[str]:
        """They stay to be taken."""
        for place in count():
            self._hold(place + 1, 0)
            if place == len(self._ends):
                return
            yield str(self._content[self._ends[place - 1] if place else 0 : self._ends[place]], "utf-8")

    def size(self, lines: int) -> int:
        """The mean characters of the next few, or 0 at the end of the file."""
        sizes = list(map(len, islice(self.ahead(), lines)))
        return sum(sizes) // max(len(sizes), 1)

    def take(self, lines: int) -> Span:
        """Fewer only at the end of the file."""
        self._hold(lines, 0)
        ends = self._ends[:lines]
        size = int(ends[-1]) if len(ends) else 0
        span = Span(bytes(self._content[:size]), ends, range(self.number, self.number + len(ends)))
        self._content, self._ends, self.number = self._content[size:], self._ends[lines:] - size, span.numbers.stop
        return span

    def take_past(self, size: int) -> Span:
        """Up to the line that passes this many bytes."""
        self._hold(0, size + 1)
        return self.take(int(np.searchsorted(self._ends, size, side="right")) + 1)

    def _hold(self, lines: int, size: int) -> None:
        contents, ends = [self._content], [self._ends]
        held, length = len(self._ends), len(self._content)
        while (held < lines or length < size) and (piece := next(self._pieces, None)):
            contents.append(memoryview(piece))
            ends.append(_line_ends(piece) + length)
            held, length = held + len(ends[-1]), length + len(piece)
        if len(contents) > 1:
            self._content, self._ends = memoryview(b"".join(contents)), np.concatenate(ends)


def _pieces(path: Path) -> Iterator[bytes]:
    """Of whole lines."""
    with open_bytes(path) as file, as_text_errors(path):
        held = [file.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)]
        while content := file.read(_READ_BYTES):
            # A return at the very end may be the first half of a line's ending.
            if end := content.rfind(b"\n") + 1 or content.rfind(b"\r", 0, -1) + 1:
                yield _checked(b"".join([*held, memoryview(content)[:end]]))
                held = []
            held.append(content[end:])
        yield _checked(b"".join(held))


def _checked(content: bytes) -> bytes:
    if not content.isascii():
        content.decode()
    return content


def _line_ends(content: bytes) -> Indices:
    codes = np.frombuffer(content, np.uint8)
    is_end = codes == ord("\n")
    if b"\r" in content:
        is_end[:-1] |= (codes[:-1] == ord("\r")) & ~is_end[1:]
    is_end[-1] = True
    return np.flatnonzero(is_end) + 1
