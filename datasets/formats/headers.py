"""Which row of a table is its header, and what to make of another one further down."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...schemas.errors import LabelsieveError
from ...schemas.spelling import name_key

HEAD_ROWS = 60
"""How many of a table's first rows are searched for its header."""
PREAMBLE_ROWS = 1_000
"""How many rows of settings may stand above a wider table."""
_NUMBER = re.compile(r"\s*[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")
"""`12`, `-0,5`, `1,234.5e3`."""
_DATE_OR_CLOCK = re.compile(r"\s*\d{1,4}([-/.]\d\d?[-/.]|:)\d\d")
"""The start of `2025-03-14`, `14/3/25` or `15:09`."""


class Row(NamedTuple):
    """`line` is where the row starts in the file, from 1."""

    line: int
    cells: list[str]


class FilledRow(Row):
    """A row that was short, and had to be filled up with blanks to be put in the header's order."""


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def matches(cells: Sequence[str], expected: Collection[str]) -> int:
    """Return how many of the `expected` names are among the cells, in any spelling."""
    return len({name_key(cell) for cell in cells if len(cell) < 200} & set(map(name_key, expected)))


def header_place(rows: Sequence[Sequence[str]], expected: Collection[str] = ()) -> int:
    """Return the index of the header among a table's first rows: that with most expected names, else the first full."""
    filled = [sum(map(bool, map(str.strip, row))) for row in rows]
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    first_full = next(place for place, count in enumerate(filled) if count > usual / 2 or not usual)

    def merit(place: int) -> tuple[int, bool, int]:
        row = rows[place]
        is_data = place > first_full and any(map(is_number, row))
        is_setting = filled[place] == 2 and any(map(_DATE_OR_CLOCK.match, row))
        return 0 if is_data or is_setting else matches(row, expected), place >= first_full, -place

    return max(range(len(rows)), key=merit)


def preamble_length(rows: Sequence[Sequence[str]]) -> int:
    """Return how many rows of titles and settings, such as `Date,2025-03-14`, stand above a wider table of numbers."""
    widest = 0
    for place, row in enumerate(rows):
        width = _filled_width(row)
        if place > 1 and width > max(widest, 1) and _starts_table(rows, place, width):
            return place
        if width > 1 and _is_value(row[0]):
            return 0
        widest = max(widest, width)
    return 0


def _filled_width(row: Sequence[str]) -> int:
    """Return the number of cells up to the last that is not blank."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)


def _starts_table(rows: Sequence[Sequence[str]], place: int, width: int) -> bool:
    """Return whether the row at `place` holds new names, above rows that are mostly as wide and hold numbers."""
    if any(map(_is_value, rows[place])):
        return False
    below = [row for row in rows[place + 1 : place + HEAD_ROWS] if any(row)]
    with_numbers = sum(len(row) >= width and any(map(is_number, row)) for row in below)
    # An earlier header of the same table, to which columns were added, is no preamble.
    return 2 * with_numbers > len(below) and all(matches(above, _named(rows[place])) < 2 for above in rows[:place])


def _named(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if name_key(cell)]


def _is_value(cell: str) -> bool:
    return is_number(cell) or bool(_DATE_OR_CLOCK.match(cell))


class Header:
    """A table's column names, and the repeats of them that a logger writes when it restarts.

    A repeat may have another order. `order` then says where each column now is. `words` are the names that are no
    numbers.
    """

    def __init__(self, path: Path, names: list[str]) -> None:
        self._path = path
        self._names = names
        self._keys = list(map(name_key, names))
        self.words = [name.strip() for name in _named(names) if not is_number(name)]
        self._spellings = {case(word) for word in self.words for case in (str, str.lower, str.upper, str.title)}
        self._has_numbers: bool | None = None
        self.order: list[int] | None = None

    def rows_under(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows less comments and further headers, with their cells in this header's order."""
        width = len(self._names)
        for row in rows:
            if row.cells[0].startswith("# ") and len(row.cells) < width:
                continue
            if not self._spellings.isdisjoint(row.cells) and self._follows(row):
                continue
            if self._has_numbers is None:
                self._has_numbers = any(map(is_number, row.cells))
            if self.order is None:
                yield row
            else:
                cells = row.cells + [""] * (width - len(row.cells))
                kind = FilledRow if len(row.cells) < width else Row
                yield kind(row.line, [cells[place] for place in self.order] + cells[width:])

    def _follows(self, row: Row) -> bool:
        """Whether this row is a header, which then holds for the rows below it."""
        if row.cells == self._names:
            self.order = None
            return True
        if any(map(is_number, row.cells)):
            return False
        keys = list(map(name_key, row.cells))
        if keys == self._keys or (sorted(keys) == sorted(self._keys) and len(set(keys)) == len(keys)):
            self.order = None if keys == self._keys else list(map(keys.index, self._keys))
            return True
        half_of_names = max(min(len(keys), len(self._keys)) / 2, 1)
        # In a table of text alone, a row of data may hold the same words as the header.
        if self._has_numbers is not False and matches(row.cells, self.words) > half_of_names:
            raise LabelsieveError(
                f"{self._path}, line {row.line}: the columns change to {', '.join(row.cells)!r:.200}; "
                "split the file there, or give every part the same columns"
            )
        return False
