"""An Excel workbook's table, as the rows that a CSV of it would have."""

import datetime
import warnings
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from ..schemas.errors import LabelsieveError
from .columns import listed
from .delimited import FILLER, Sheet
from .headers import HEAD_ROWS, PREAMBLE_ROWS, Header, Row, header_place, preamble_length

WORKBOOKS = (".xlsx", ".xlsm")


@contextmanager
def open_workbook(path: Path, expected: Collection[str], header_row: int | None, name: str | None) -> Iterator[Sheet]:
    """The sheet of this name, or else the only visible one that holds a table."""
    with open_sheets(path, name) as sheets:
        yield _table(path, _rows(_only_table(path, sheets)), expected, header_row)


@contextmanager
def open_sheets(path: Path, name: str | None) -> Iterator[list[Any]]:
    """The sheet of this name, or else the visible ones."""
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore"):
                book = load_workbook(file, read_only=True, data_only=True)
            with closing(book):
                for sheet in (sheets := _chosen(path, book.worksheets, name)):
                    # Some programs state a sheet's size wrongly, which would hide rows.
                    sheet.reset_dimensions()
                yield sheets
    except (BadZipFile, KeyError, ValueError, SyntaxError, EOFError, zlib.error) as error:
        raise LabelsieveError(f"{path}: not an Excel workbook, or a damaged or locked one ({error!s:.200})") from None


def _chosen(path: Path, sheets: list[Any], name: str | None) -> list[Any]:
    if name is None:
        return [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    if not (found := [sheet for sheet in sheets if sheet.title.casefold() == name.casefold()]):
        raise LabelsieveError(f"{path}: there is no sheet {name!r}; it has {listed([s.title for s in sheets])}")
    return found


def _only_table(path: Path, sheets: list[Any]) -> Any:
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


def _rows(sheet: Any) -> Iterator[Row]:
    """Those with anything in them, up to their last cell that has."""
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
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
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return str(value)
