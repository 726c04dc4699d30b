"""Reads delimited text as people save it: any usual separator, titles above the header, and empty rows.

Python's `csv` module splits the lines into rows, which `sheet_chunks.py` then turns into columns.
"""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, TypeVar

from ...schemas.errors import LabelsieveError
from ...schemas.spelling import name_key
from ..storage.lines import Lines, Span
from .arff import arff_rows, is_arff
from .chunks import holds
from .headers import HEAD_ROWS, PREAMBLE_ROWS, Header, Row, header_place, matches, preamble_length

_Quick = TypeVar("_Quick")
_SEPARATORS = "\t;,|"
_PREAMBLE_CHARACTERS = 2**17
_LINES_AT_ONCE = 1_000
_CELL_CHARACTERS = 16 * 2**20
_END = "\uffff"
"""A non-character that is fed to the parser after the last line. An unclosed quote swallows it, and so shows."""
FILLER = " \t\xa0-=\x1a"
"""What an empty or ruled row is made of. DOS ends a file with the last of these."""
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
"""A quoted cell, such as `"a ""big"" one"`."""
_MISSING = r"NA|NaN|NULL|<NA>|\\N"
"""How R, pandas and databases write a missing value: `NA`, `NULL`."""
_BARE = re.compile(rf"(?<![^\s;,|])(?:{_MISSING})(?![^\s;,|])")
"""One of those as a whole cell without quotes, as in `"a",NA,"b"`."""
_MARK = "\ufffe"
"""Put before a missing value that has no quotes, as the parser does not tell which cells had them."""
_NO_TEXT = re.compile(rf"\s*({_MISSING}|TRUE|FALSE|-?Inf|[-+.,\d: eE]*|[{_MARK}{_END}])[\s;]*")
"""A cell that needs no quotes even where all text has them, such as `1.5`, `TRUE` or `NA`; or a marked one."""


class Sheet:
    """A header, and the rows below it, which can be read once. A row may be shorter or longer than the header."""

    separator = ","

    def __init__(self, header: Row, rows: Iterator[Row]) -> None:
        self.header = header
        self._rows = rows

    @property
    def rows(self) -> Iterator[Row]:
        """The rows below the header."""
        return self._rows

    def parts(self, size: Callable[[int], int], quick: Callable[[Span], _Quick | None]) -> Iterator[_Quick | list[Row]]:
        """Yield the rows in parts: ten, and as many more as `size` gives for the mean characters of those ten."""
        while first_rows := list(islice(self._rows, 10)):
            characters = sum(len(cell) + 1 for row in first_rows for cell in row.cells) // len(first_rows)
            yield first_rows + list(islice(self._rows, size(characters)))


class TextSheet(Sheet):
    """A sheet of delimited text, whose header is the next of `lines`."""

    def __init__(self, path: Path, lines: Lines, separator: str) -> None:
        self._path, self._lines, self.separator = path, lines, separator
        head, start = _head(lines), lines.number
        [_, names], *below = islice(_parse(path, lines.ahead(), separator, start), HEAD_ROWS)
        # Free text may well end in punctuation.
        self._end = "" if name_key(names[-1]) == "text" else _row_end(head[1:], separator)
        unnamed = [""] * _has_row_names(names, [row.cells for row in below], head[1:], separator)
        self._quoted = _quoted_columns(f"row{separator}" * len(unnamed) + "".join(head), separator)
        names = self._rows_from(lines.take(1))[0].cells
        self.header = Row(start, [cell.strip() for cell in unnamed + names])
        self.names = Header(path, names)

    @property
    def rows(self) -> Iterator[Row]:
        while (span := self._lines.take(_LINES_AT_ONCE)).content:
            yield from self.names.rows_under(self._rows_from(span))

    def parts(self, size: Callable[[int], int], quick: Callable[[Span], _Quick | None]) -> Iterator[_Quick | list[Row]]:
        """Yield the rows in parts.

        `quick` is offered the lines on which no rule here bears, and returns None to decline.
        """
        while characters := self._lines.size(10):
            span = self._lines.take(10 + size(characters))
            is_plain = not (self._end or (self._quoted and _has_bare_gap(span.content)))
            part = quick(span) if is_plain else None
            if part is not None:
                yield part
            elif rows := list(self.names.rows_under(self._rows_from(span))):
                yield rows

    def _rows_from(self, span: Span) -> list[Row]:
        """Return the rows that start in these lines. A quoted cell may run on into later ones."""
        source: Iterator[str] = chain(span.lines, self._lines)
        if self._quoted:
            source = (_BARE.sub(_MARK + r"\g<0>", line) if "N" in line else line for line in source)
        reader = _reader(chain(source, [_END]), self.separator)
        rows = list(_rows_of(self._path, reader, span.numbers.start, self._end, len(span.numbers)))
        return [_unmarked(row, self._quoted) for row in rows] if self._quoted else rows


def read_sheet(path: Path, expected: Collection[str] = (), header_row: int | None = None) -> Sheet:
    """Open a file. `expected` names columns that it may have, which help to tell the header from a title.

    Empty rows, ruled lines, comments and repeats of the header are left out. Cells are always text.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _CELL_CHARACTERS))
    lines = Lines(path)
    # NUL is valid UTF-8, so decoding lets UTF-16 through if it has no byte order mark.
    if "\0" in next(lines.ahead(), ""):
        raise LabelsieveError(f"{path}: not UTF-8 text; save it again with the encoding UTF-8")
    if is_arff(_head(lines)):
        arff = (Row(*row) for row in arff_rows(path, lines.rest()))
        return Sheet(next(arff, Row(1, [])), arff)
    above = header_row - 1 if header_row else _preamble_lines(lines.ahead())
    lines.take(above)
    separator = _separator(_head(lines), expected)
    first = list(islice(_parse(path, lines.ahead(), separator, above + 1), HEAD_ROWS))
    if not first:
        raise LabelsieveError(
            f"{path}: there is nothing from line {header_row} on" if above else f"{path}: the file is empty"
        )
    place = 0 if header_row or above else header_place([row.cells for row in first], expected)
    lines.take(first[place].line - above - 1)
    return TextSheet(path, lines, separator)


def _head(lines: Lines) -> list[str]:
    return list(islice(lines.ahead(), HEAD_ROWS))


def _has_bare_gap(content: bytes) -> bool:
    """Return whether some cell is a missing value without quotes. The quicker tests come first."""
    return b"N" in content and holds(content, _MISSING) and bool(_BARE.search(content.decode()))


def _preamble_lines(lines: Iterator[str]) -> int:
    """Return how many lines of titles and settings stand above the table, under any usual separator."""
    head, size = [], 0
    for line in islice(lines, PREAMBLE_ROWS):
        head.append(line)
        size += len(line)
        if size > _PREAMBLE_CHARACTERS:
            break
    # Split by hand, as a quote in a setting need not be closed.
    return max(
        preamble_length([line.replace('"', "").strip("\r\n").split(separator) for line in head])
        for separator in _SEPARATORS
    )


def _separator(head: list[str], expected: Collection[str]) -> str:
    """Return the separator under which the header has most expected names, and then most rows as long as itself."""

    def merit(separator: str) -> tuple[bool, int, int]:
        try:
            rows = [cells for cells in _reader(head, separator) if not _is_filler(cells)] or [[]]
        except csv.Error:
            return False, 0, 0
        header, *below = rows[header_place(rows, expected) :]
        return any(header[1:]), matches(header, expected), sum(0 <= len(row) - len(header) <= 1 for row in below)

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    best = max(merits, key=merits.__getitem__)
    if merits[best][0]:
        return best
    spaced = merit(" ")
    return " " if spaced[0] and spaced[1:] >= merits[best][1:] else ","


def _row_end(lines: list[str], separator: str) -> str:
    """Return the character with which a logger closes most of its rows, as in `1,2,3;`, or else ""."""
    ends = [line.rstrip()[-1] for line in lines if line.strip()]
    return next((end for end in ";,|" if end != separator and 2 * ends.count(end) > len(ends)), "")


def _has_row_names(names: list[str], rows: list[list[str]], lines: list[str], separator: str) -> bool:
    """Return whether each row starts with a name of its own, in a column that the header lacks, as R writes it."""
    has_extra_cell = {len(row) for row in rows} == {len(names) + 1} and any(row[-1].strip(" ;") for row in rows)
    if not has_extra_cell:
        return False
    first_cells = [row[0] for row in rows]
    if len(set(first_cells)) < len(rows):
        return False
    if lines[0].startswith('"'):
        return True
    # With commas, the extra cell may come of a decimal comma.
    return separator != "," and _are_row_names(first_cells)


def _are_row_names(cells: list[str]) -> bool:
    """Return whether the cells count from 1, or are all words."""
    return cells == [str(number + 1) for number in range(len(cells))] or all(cell[:1].isalpha() for cell in cells)


def _quoted_columns(table: str, separator: str) -> set[int]:
    """Return the columns that quote all their text, even where it needs no quotes.

    In them, a bare NA is a missing value.
    """
    # Each quoted cell becomes one character: _END if it needed its quotes, and _MARK if not.
    shapes = _QUOTED.sub(lambda cell: _END if set(cell[0][1:-1]) & {separator, '"', "\n", "\r"} else _MARK, table)
    if _MARK not in shapes:
        return set()
    rows = _reader(shapes.replace('"', "").splitlines(), separator)
    columns = enumerate(zip_longest(*rows, fillvalue=""))
    return {place for place, cells in columns if _MARK in "".join(cells) and all(map(_NO_TEXT.fullmatch, cells[1:]))}


def _unmarked(row: Row, quoted: Collection[int]) -> Row:
    """Take the marks out of a row, and blank the marked cells of the `quoted` columns."""
    if _MARK not in "".join(row.cells):
        return row
    for place, cell in enumerate(row.cells):
        is_missing = place in quoted and cell[:1] == _MARK and re.fullmatch(_MISSING, cell[1:].strip())
        row.cells[place] = "" if is_missing else cell.replace(_MARK, "")
    return row


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _parse(path: Path, lines: Iterable[str], separator: str, start: int) -> Iterator[Row]:
    return _rows_of(path, _reader(chain(lines, [_END]), separator), start)


def _rows_of(path: Path, reader: Any, start: int, end: str = "", lines: int | None = None) -> Iterator[Row]:
    """Yield the reader's rows, less empty and ruled ones, numbered from line `start`.

    `end` is stripped from each row's last cell. With `lines`, stop after the row that reaches that many lines.
    """
    line = start
    try:
        for cells in reader:
            if cells and cells[-1].endswith(_END):
                # A quote that is never closed takes in the rest of the file, and so also the mark of its end.
                if cells != [_END]:
                    raise LabelsieveError(f"{path}, line {line}: a quote is opened and never closed")
                return
            if end and cells:
                cells[-1] = cells[-1].rstrip(end + " ")
            if not _is_filler(cells):
                yield Row(line, cells)
            if lines and reader.line_num >= lines:
                return
            line = start + reader.line_num
    except csv.Error as error:
        raise LabelsieveError(f"{path}, line {line}: {error}; is a quote left open?") from None


def _is_filler(cells: list[str]) -> bool:
    """Return whether a row is empty, ruled, or the fence of a Markdown code block."""
    if len(cells) == 1 and cells[0].startswith("```"):
        return True
    return not (cells and (cells[0].strip(FILLER) or "".join(cells).strip(FILLER)))
