"""Rows of any file as named columns, before anything is known of their meaning."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.errors import LabelsieveError

_USUAL_WIDTH, _MOST_GROWTH = 500, 4


class Flaw(NamedTuple):
    """Why a row could not be split into columns. `line` is given if it is not even JSON."""

    detail: str
    line: str | None = None


@dataclass(frozen=True)
class Chunk:
    """Rows of a file. `places` are their lines or row numbers, from 1, and `unit` says which."""

    columns: dict[str, pa.Array]
    places: Sequence[int]
    unit: str = "row"
    flaws: dict[int, Flaw] = field(default_factory=dict)
    """The rows that could not be split into columns, by their index in the chunk."""
    typed: bool = True
    """False if every cell is text, so that spaces around it mean nothing."""
    short: dict[int, Flaw] = field(default_factory=dict)
    """Rows that were filled up with blanks. Whether they left off their last cells or lost another does not show."""
    has_header: bool = True
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """By column, what its numbers stand for."""
    written: Callable[[], "Chunk"] | None = None
    """Reads it again with its numbers as text, in which 3.0 is not 3."""

    def __len__(self) -> int:
        return len(self.places)

    def having(self, names: Iterable[str]) -> Self:
        """Return the chunk with a blank column for each name that it lacks, as JSON rows may."""
        blank = pa.nulls(len(self), pa.string())
        return replace(self, columns=dict.fromkeys(names, blank) | self.columns)

    def without_first(self) -> Self:
        """Return the chunk less its first row."""
        flaws, short = ({row - 1: flaw for row, flaw in by_row.items() if row} for by_row in (self.flaws, self.short))
        columns = {name: column.slice(1) for name, column in self.columns.items()}
        return replace(self, columns=columns, places=self.places[1:], flaws=flaws, short=short)

    def place(self, row: int) -> str:
        """Return where a row of the chunk is in the file, such as `line 12`."""
        return f"{self.unit} {self.places[row]}"


def chunk_sizes(usual: int, width: Callable[[], int]) -> Iterator[int]:
    """Yield the size in bytes of each chunk to read. `width` gives the number of columns seen so far.

    Each column of a chunk has a fixed cost, so a very wide file's chunks grow once the first has been seen.
    """
    yield usual
    while True:
        yield usual * min(width() // _USUAL_WIDTH + 1, _MOST_GROWTH)


def holds(content: bytes | pa.Buffer, pattern: str) -> bool:
    """Return whether the pattern occurs in UTF-8 text. Arrow's engine is far quicker over megabytes than Python's."""
    offsets = pa.py_buffer(np.array([0, len(content)], np.int64))
    text = pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(content)])
    return bool(pc.match_substring_regex(text, pattern)[0].as_py())


def check_names(names: Sequence[str], path: Path) -> None:
    """Raise LabelsieveError if two columns have the same name."""
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise LabelsieveError(f"{path}: more than one column is named {repeated[0]!r:.80}")
