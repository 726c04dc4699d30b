"""An Excel workbook's table, as the rows that a CSV of it would have."""

import datetime
import re
import warnings
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from itertools import chain, dropwhile, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from ...schemas.errors import LabelsieveError
from ..columns import listed
from .delimited import FILLER, Sheet
from .headers import HEAD_ROWS, PREAMBLE_ROWS, Header, Row, header_place, preamble_length
from .sheet_cells import SheetCells

WORKBOOKS = (".xlsx", ".xlsm")
_STRICT = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/")
"""A namespace of Strict Open XML, such as `http://purl.oclc.org/ooxml/spreadsheetml/`. `_USUAL` replaces it."""
_USUAL = rb"http://schemas.openxmlformats.org/\1/2006/"


@contextmanager
def open_workbook(path: Path, expected: Collection[str], header_row: int | None, name: str | None) -> Iterator[Sheet]:
    """Yield the table in the sheet of this `name`, or else in the only visible sheet that holds one.

    Its header is on line `header_row` (from 1), or else is found with the help of the `expected` column names.
    """
    with open_sheets(path, name) as sheets:
        sheet = _only_table(path, sheets)
        sheet.check_calculated()
        yield _table(path, _rows(sheet), expected, header_row)


@contextmanager
def open_sheets(path: Path, name: str | None) -> Iterator[list[SheetCells]]:
    """Yield the sheet of this `name`, or else all the visible ones."""
    from openpyxl import load_workbook

    try:
        with path.open("rb") as original, _in_usual_form(original) as file, ZipFile(file) as archive:
            with warnings.catch_warnings(action="ignore"):
                book = load_workbook(file, read_only=True, data_only=True)
            with closing(book):
                yield [SheetCells(path, archive, sheet) for sheet in _chosen(path, book.worksheets, name)]
    except (BadZipFile, KeyError, ValueError, SyntaxError, EOFError, zlib.error) as error:
        raise LabelsieveError(f"{path}: not an Excel workbook, or a damaged or locked one ({error!s:.200})") from None


@contextmanager
def _in_usual_form(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """Yield the workbook, or if it is Strict Open XML, a copy with the only namespaces that openpyxl knows."""
    with ZipFile(file) as archive:
        if b"purl.oclc.org/ooxml" not in archive.read("_rels/.rels"):
            yield file
            return
        with TemporaryFile() as copy:
            with ZipFile(copy, "w") as usual:
                for name in archive.namelist():
                    usual.writestr(name, _STRICT.sub(_USUAL, archive.read(name)))
            yield copy


def _chosen(path: Path, sheets: list[Any], name: str | None) -> list[Any]:
    if name is None:
        return [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    if not (named := [sheet for sheet in sheets if sheet.title.casefold() == name.casefold()]):
        raise LabelsieveError(f"{path}: there is no sheet {name!r}; it has {listed([s.title for s in sheets])}")
    return named


def _only_table(path: Path, sheets: list[SheetCells]) -> SheetCells:
    """Return the one sheet that holds a table or, if none does, the one that holds anything."""
    heads = {sheet: list(islice(_rows(sheet), HEAD_ROWS)) for sheet in sheets}
    candidates = [sheet for sheet, rows in heads.items() if _is_table(rows)]
    candidates = candidates or [sheet for sheet, rows in heads.items() if rows]
    if not candidates:
        raise LabelsieveError(f"{path}: the file is empty")
    if len(candidates) > 1:
        raise LabelsieveError(f"{path}: say with --sheet which of {listed([s.title for s in candidates])} to read")
    return candidates[0]


def _is_table(rows: list[Row]) -> bool:
    """Return whether at least two rows have two filled cells each."""
    return sum(sum(map(bool, row.cells)) > 1 for row in rows) > 1


def _table(path: Path, rows: Iterator[Row], expected: Collection[str], header_row: int | None) -> Sheet:
    """Find the header among a worksheet's rows, and return it with the rows below."""
    rows = dropwhile(lambda row: row.line < (header_row or 0), rows)
    if not (head := list(islice(rows, PREAMBLE_ROWS))):
        raise LabelsieveError(
            f"{path}: there is nothing from line {header_row} on" if header_row else f"{path}: the sheet is empty"
        )
    cells = [row.cells for row in head]
    place = 0 if header_row else preamble_length(cells) or header_place(cells[:HEAD_ROWS], expected)
    line, names = head[place]
    below = _cut_to_width(chain(head[place + 1 :], rows), len(names))
    return Sheet(Row(line, [name.strip() for name in names]), Header(path, names).rows_under(below))


def _cut_to_width(rows: Iterator[Row], width: int) -> Iterator[Row]:
    """Yield the rows with `width` cells each, less those that are then empty or a comment.

    A cell keeps its column in a workbook, so no row is short, and a note beside the table spoils none.
    """
    for row in rows:
        cells = (row.cells + [""] * width)[:width]
        is_comment = cells[0].startswith("# ") and not any(cells[1:])
        if any(cells) and not is_comment:
            yield Row(row.line, cells)


def _rows(sheet: SheetCells) -> Iterator[Row]:
    """Yield the rows that hold anything, each up to its last filled cell."""
    for line, values in enumerate(sheet.rows(), 1):
        cells = list(map(_text, values))
        while cells and not cells[-1].strip():
            cells.pop()
        if "".join(cells).strip(FILLER):
            yield Row(line, cells)


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if type(value) is datetime.date:
        # Other cells of its column may have a time of day.
        return f"{value} 00:00:00"
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return str(value)
