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
_USUAL = rb"http://schemas.openxmlformats.org/\1/2006/"


@contextmanager
def open_workbook(path: Path, expected: Collection[str], header_row: int | None, name: str | None) -> Iterator[Sheet]:
    """The sheet of this name, or else the only visible one that holds a table."""
    with open_sheets(path, name) as sheets:
        (sheet := _only_table(path, sheets)).check_calculated()
        yield _table(path, _rows(sheet), expected, header_row)


@contextmanager
def open_sheets(path: Path, name: str | None) -> Iterator[list[SheetCells]]:
    """The sheet of this name, or else the visible ones."""
    from openpyxl import load_workbook

    try:
        with path.open("rb") as given, _in_usual_form(given) as file, ZipFile(file) as archive:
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
    if not (found := [sheet for sheet in sheets if sheet.title.casefold() == name.casefold()]):
        raise LabelsieveError(f"{path}: there is no sheet {name!r}; it has {listed([s.title for s in sheets])}")
    return found


def _only_table(path: Path, sheets: list[SheetCells]) -> SheetCells:
    heads = {sheet: list(islice(_rows(sheet), HEAD_ROWS)) for sheet in sheets}
    tables = [sheet for sheet, rows in heads.items() if sum(sum(map(bool, row.cells)) > 1 for row in rows) > 1]
    if not (found := tables or [sheet for sheet, rows in heads.items() if rows]):
        raise LabelsieveError(f"{path}: the file is empty")
    if len(found) > 1:
        raise LabelsieveError(f"{path}: say with --sheet which of {listed([s.title for s in found])} to read")
    return found[0]


def _table(path: Path, rows: Iterator[Row], expected: Collection[str], header_row: int | None) -> Sheet:
    rows = dropwhile(lambda row: row.line < (header_row or 0), rows)
    if not (head := list(islice(rows, PREAMBLE_ROWS))):
        raise LabelsieveError(
            f"{path}: there is nothing from line {header_row} on" if header_row else f"{path}: the sheet is empty"
        )
    cells = [row.cells for row in head]
    place = 0 if header_row else preamble_length(cells) or header_place(cells[:HEAD_ROWS], expected)
    line, names = head[place]
    # A cell keeps its column in a workbook, so no row is short, and a note beside the table spoils none.
    width = len(names)
    below = (Row(row.line, (row.cells + [""] * width)[:width]) for row in chain(head[place + 1 :], rows))
    filled = (row for row in below if any(row.cells) and not (row.cells[0].startswith("# ") and not any(row.cells[1:])))
    return Sheet(Row(line, [name.strip() for name in names]), Header(path, names).rows_under(filled))


def _rows(sheet: SheetCells) -> Iterator[Row]:
    """Those with anything in them, up to their last cell that has."""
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
