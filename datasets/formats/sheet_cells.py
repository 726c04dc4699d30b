"""The values of a worksheet's cells, as Excel shows them."""

import datetime
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

from ...schemas.errors import LabelsieveError

_BLOCK_BYTES = 2**22
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell\s+ref="([A-Z]+\d+:[A-Z]+\d+)"')
"""The range in `<mergeCell ref="A2:A5"/>`."""
# A formula's cell up to its value, as in `<c r="B2"><f>A2*2</f>`, unless it has a result that is text.
_FORMULA = rb'<(?:\w+:)?c\s(?![^>]*t="str"[^>]*>\s*<[^>]*>[^<]*</[^>]*>\s*<(?:\w+:)?v)(?=[^>]*?\br="(\w+)")[^>]*>\s*'
_FORMULA += rb"<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*</[^>]*>)\s*"
_WITHOUT_VALUE = re.compile(_FORMULA + rb"(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v></|</)")
"""The cell's name in `<c r="B2"><f>A2*2</f><v/></c>`."""
_WITH_VALUE = re.compile(_FORMULA + rb"<(?:\w+:)?v>([^<]+)</")
"""The cell's name and value in `<c r="B2"><f>A2*2</f><v>0</v></c>`."""
_NEVER_CALCULATED = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
"""`fullCalcOnLoad="1"`, by which a program says that the results that it stored are placeholders."""
_PADDING = re.compile(r'(?P<prefix>(?:"[^"]*"|\\.)*)(?P<digits>0[0\\ -]*0)(?:_.)?(?:;@)?')
"""A number format that pads with zeros, such as `000` or `"P"00-00`."""
_FORMAT_QUOTING = re.compile(r'"|\\(.)')
"""The quotes in a format's `"P"`, or a backslash and the character that it escapes."""


class SheetCells:
    """One sheet of a workbook that openpyxl has opened for reading, beside the `archive` that it is in."""

    def __init__(self, path: Path, archive: ZipFile, sheet: Any) -> None:
        self.title: str = sheet.title
        self._path, self._archive, self._sheet = path, archive, sheet
        # Some programs state a sheet's size wrongly, which would hide rows.
        sheet.reset_dimensions()

    def rows(self) -> Iterator[list[Any]]:
        """Yield every line's values. A cell that is merged down over several lines gives its value to each."""
        merged_down: dict[int, tuple[int, Any]] = {}
        merges = self._merges()
        for line, cells in enumerate(self._sheet.iter_rows(), 1):
            values = list(map(_shown, cells))
            # A line that only continues the one above is no second row.
            if all(value is None for value in values):
                yield values
                continue
            for column, last_line in merges.get(line, ()):
                merged_down[column] = last_line, values[column] if column < len(values) else None
            for column, (last_line, value) in merged_down.items():
                if line <= last_line:
                    values += [None] * (column + 1 - len(values))
                    values[column] = value
            yield values

    def check_calculated(self) -> None:
        """Raise LabelsieveError if a formula has no result. Programs that write one leave it blank, or write 0."""
        is_stale = self._is_stale()
        first_zeros: dict[bytes, bytes] = {}
        calculated_columns = set()
        for block in self._blocks():
            if b"f>" not in block:
                continue
            if blank := _WITHOUT_VALUE.search(block):
                self._refuse(blank[1])
            if not is_stale:
                continue
            for cell, value in _WITH_VALUE.findall(block):
                column = cell.rstrip(b"0123456789")
                if value == b"0":
                    first_zeros.setdefault(column, cell)
                else:
                    calculated_columns.add(column)
        for column, cell in first_zeros.items():
            if column not in calculated_columns:
                self._refuse(cell)

    def _is_stale(self) -> bool:
        """Return whether the workbook asks to be calculated when it is next opened."""
        names = (name for name in self._archive.namelist() if name.endswith("workbook.xml"))
        return any(_NEVER_CALCULATED.search(self._archive.read(name)) for name in names)

    def _refuse(self, cell: bytes) -> None:
        # LibreOffice keeps a stored 0 unless it is told to recalculate.
        raise LabelsieveError(
            f"{self._path}: the formula in {cell.decode()} of the sheet {self.title!r} was never calculated; open the"
            " workbook in Excel, or in LibreOffice and press Ctrl+Shift+F9, and save it"
        )

    def _merges(self) -> dict[int, list[tuple[int, int]]]:
        """Return, by first line, the column and last line of each range that is merged downwards."""
        from openpyxl.utils import range_boundaries

        merges: dict[int, list[tuple[int, int]]] = {}
        for block in self._blocks():
            if b"mergeCell" not in block:
                continue
            for cells in _MERGED.findall(block):
                column, first_line, _, last_line = range_boundaries(cells.decode())
                if last_line > first_line:
                    merges.setdefault(first_line, []).append((column - 1, last_line))
        return merges

    def _blocks(self) -> Iterator[bytes]:
        """Yield the sheet's XML, which openpyxl reads nothing but values of in this mode, in whole rows."""
        with self._archive.open(self._sheet._worksheet_path) as file:
            yield from _in_whole_rows(file)


def _in_whole_rows(file: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while block := file.read(_BLOCK_BYTES):
        whole, end, rest = (rest + block).rpartition(b"row>")
        yield whole + end
    yield rest


def _shown(cell: Any) -> Any:
    """Return a cell's value as Excel shows it.

    Only its format tells a date from its midnight, and the id `007` from the number 7.
    """
    value = cell.value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value if "h" in cell.number_format.lower() else value.date()
    if type(value) is int and value >= 0 and (padding := _padding(cell.number_format)):
        return _padded(value, *padding)
    return value


@lru_cache(maxsize=256)
def _padding(number_format: str) -> tuple[str, str] | None:
    """Return the text before a number and the pattern of its digits, for a format such as `000` or `"P"00-00`."""
    if not (match := _PADDING.fullmatch(number_format)):
        return None
    prefix = _FORMAT_QUOTING.sub(r"\1", match["prefix"])
    is_money = any(unicodedata.category(character) == "Sc" for character in prefix)
    return None if is_money else (prefix, match["digits"].replace("\\", ""))


def _padded(value: int, prefix: str, pattern: str) -> str:
    places = pattern.count("0")
    digits = str(value).zfill(places)
    last = iter(digits[-places:])
    return prefix + digits[:-places] + "".join(next(last) if character == "0" else character for character in pattern)
