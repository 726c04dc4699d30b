"""Requests as a CSV file or an Excel workbook, with empty columns for the answers."""

import csv
import io
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..datasets.storage.paths import signed_link, write_file
from ..datasets.values.formula_guard import guarded
from ..features.previews.addresses import PLOT, plot_in
from ..schemas.errors import LabelsieveError
from ..schemas.label_sets import NONE_OF_THESE

# A reader that does not expect a byte order mark misnames the first column, so no answer depends on that one.
REQUEST_COLUMNS = (
    *("batch", "stream", "task", "sample_id", "uri", "text", "suggested", "label", "skip", "annotator"),
    *("classes", "source", "time", "due_at", "class_version", "request_id"),
)
_SHOWN_COLUMNS = ("shown_from", "shown_to", "picked_from", "picked_to")
_BESIDE_PICTURE = ("label", "start", "end", "skip", "uri", "suggested", *_SHOWN_COLUMNS)
_WIDTHS = {"uri": 24, "text": 50, "label": 18, "skip": 6, "classes": 30, "due_at": 25, "request_id": 32}
_WIDTHS |= dict.fromkeys(_SHOWN_COLUMNS, 26)
_PIXELS_A_CHARACTER, _WIDEST_COLUMN, _POINTS_A_PIXEL = 7, 255, 0.75
_CELL_CHARACTERS = 32_000
"""Just under Excel's limit, past which it spills the rest of a cell into new rows."""
_SHEET_ROWS = 2**20 - 1
_PICTURE_PIXELS = 128

SheetRow = Mapping[str, Any]


def check_sheet_name(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise LabelsieveError(f"{path}: the name must end in .csv or .xlsx")


def request_columns(path: Path, rows: Sequence[SheetRow]) -> Sequence[str]:
    """Return the sheet's columns.

    Stretches add some, and as their pictures are wide, a workbook has the cells to fill in before them.
    """
    if not any(row.get("shown_from") for row in rows):
        return REQUEST_COLUMNS
    if is_workbook(path):
        return list(dict.fromkeys([REQUEST_COLUMNS[0], *_BESIDE_PICTURE, *REQUEST_COLUMNS]))
    return [*REQUEST_COLUMNS, *_SHOWN_COLUMNS, "start", "end"]


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() == ".xlsx"


def write_sheet(
    path: Path, rows: Sequence[SheetRow], columns: Sequence[str] = REQUEST_COLUMNS, buckets: Collection[str] = ()
) -> None:
    """Write the file whole or not at all.

    A row's `classes` is a list, and its `draw` makes the picture of its stretch. A `uri` in `buckets` gets a signed
    `link`.
    """
    check_sheet_name(path)
    rows = [_with_sets(row) if row.get("multi_label") else row for row in rows]
    links = [signed_link(row.get("uri"), buckets) for row in rows]
    if any(links):
        rows = [{**row, "link": link} for row, link in zip(rows, links, strict=True)]
        columns = [column for name in columns for column in (("uri", "link") if name == "uri" else (name,))]
    write_file(path, _workbook(rows, columns) if is_workbook(path) else _csv(rows, columns))


def _with_sets(row: SheetRow) -> SheetRow:
    """Return a multi-label row as it is shown. An empty cell is a blank, so the empty set needs a name."""
    shown = {**row, "suggested": row.get("suggested_labels", row["suggested"])}
    shown |= {name: NONE_OF_THESE for name in ("given", "suggested") if shown.get(name) == []}
    return shown | {"classes": [*row["classes"], NONE_OF_THESE]}


def _text(value: Any) -> str:
    if isinstance(value, list):
        return " | ".join(value)
    return "" if value is None else str(value)


def _fitted(text: str) -> str:
    """Return text that fits a cell, whose limit Excel counts in UTF-16 units."""
    units = text.encode("utf-16-le")
    if len(units) <= 2 * _CELL_CHARACTERS:
        return text
    if text.startswith("data:"):
        return "(too long for a cell; an .xlsx export shows pictures)"
    return units[: 2 * _CELL_CHARACTERS].decode("utf-16-le", "ignore") + "…"


def _csv(rows: Iterable[SheetRow], columns: Sequence[str]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows([_fitted(guarded(_text(row.get(name)))) for name in columns] for row in rows)
    # Without the mark, Excel reads UTF-8 as the system's legacy encoding.
    return text.getvalue().encode("utf-8-sig")


def _workbook(rows: Sequence[SheetRow], columns: Sequence[str]) -> bytes:
    """Return the rows as an .xlsx file, with the cells to fill in shaded and the classes on offer."""
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font, PatternFill
    from openpyxl.utils import get_column_letter

    if len(rows) > _SHEET_ROWS:
        raise LabelsieveError(f"a sheet holds at most {_SHEET_ROWS:,} rows; export a .csv file or one --stream")
    book = Workbook()
    sheet = book.active
    sheet.title = "requests"
    sheet.freeze_panes = "A2"
    letters = {name: get_column_letter(place) for place, name in enumerate(columns, 1)}
    for name, letter in letters.items():
        _put(sheet[f"{letter}1"], name).font = Font(bold=True)
        sheet.column_dimensions[letter].width = _WIDTHS.get(name, 14)
    to_fill, wrapped = PatternFill("solid", fgColor="FFF7D6"), Alignment(wrap_text=True)
    for line, row in enumerate(rows, 2):
        _put_row(sheet, row, letters, line)
        for name in ("label", "start", "end") if row.get("shown_from") else ("label",):
            sheet[f"{letters[name]}{line}"].fill = to_fill
        if row.get("link"):
            sheet[f"{letters['link']}{line}"].hyperlink = row["link"]
        if "text" in letters:
            sheet[f"{letters['text']}{line}"].alignment = wrapped
    _offer_classes(book, rows, letters["label"])
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _put_row(sheet: Any, row: SheetRow, letters: Mapping[str, str], line: int) -> None:
    """Fill a line's cells, with a picture in place of its `uri` if there is one. `letters` has each column's."""
    for name, letter in letters.items():
        has_picture = name == "uri" and _show_picture(sheet, row, letter, line)
        _put(sheet[f"{letter}{line}"], "" if has_picture else _text(row.get(name)))


def _put(cell: Any, text: str) -> Any:
    """Put text in a cell, and return it. The text format also keeps what is typed later, such as `007`, as it is."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    cell.number_format = "@"
    if text:
        cell.value = _fitted(ILLEGAL_CHARACTERS_RE.sub("\ufffd", text).translate({0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD}))
        cell.data_type = "s"
    return cell


def _show_picture(sheet: Any, row: SheetRow, letter: str, line: int) -> bool:
    """Put the row's picture in its cell and make room for it. Return whether it has one."""
    from openpyxl.drawing.image import Image as Drawing

    if not (scaled := _picture_of(row)):
        return False
    picture, scale = scaled
    content = io.BytesIO()
    picture.save(content, "PNG", compress_level=3)
    drawing = Drawing(content)
    drawing.width, drawing.height = round(picture.width / scale), round(picture.height / scale)
    sheet.add_image(drawing, f"{letter}{line}")
    sheet.row_dimensions[line].height = max(_POINTS_A_PIXEL * drawing.height + 4, 15)
    column = sheet.column_dimensions[letter]
    column.width = min(max(column.width, drawing.width / _PIXELS_A_CHARACTER + 1), _WIDEST_COLUMN)
    return True


def _picture_of(row: SheetRow) -> tuple[Any, float] | None:
    """Return the stretch, or else what a data URI or a window's address holds, with its pixels for each shown."""
    uri = row.get("uri") or ""
    if not (row.get("draw") or uri.startswith("data:image/") or PLOT.search(uri)):
        return None
    from PIL import Image, ImageOps

    from ..features.previews.stretch_picture import MOST_HEIGHT, SCALE, inline_picture

    if row.get("draw") and (stretch := row["draw"]()):
        return stretch, SCALE
    if plot := plot_in(uri):
        window = Image.open(io.BytesIO(plot))
        return window, max(window.height / MOST_HEIGHT, 1)
    if picture := inline_picture(uri):
        return ImageOps.contain(picture, (SCALE * _PICTURE_PIXELS, SCALE * _PICTURE_PIXELS)), SCALE
    return None


def _offer_classes(book: Any, rows: Sequence[SheetRow], letter: str) -> None:
    """Give each cell of the label column a drop-down list of its task's classes. Others can still be typed."""
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    classes: dict[tuple[str, str], dict[str, None]] = {}
    for row in rows:
        classes.setdefault((row["stream"], row["task"]), {}).update(dict.fromkeys(row["classes"]))
    sheet, lists = book.active, book.create_sheet("classes")
    lists.sheet_state = "hidden"
    cells: dict[tuple[str, str], list[str]] = {}
    for line, row in enumerate(rows, 2):
        cells.setdefault((row["stream"], row["task"]), []).append(f"{letter}{line}")
    for place, (task, names) in enumerate(classes.items(), 1):
        column = get_column_letter(place)
        for line, name in enumerate(names, 1):
            _put(lists[f"{column}{line}"], name)
        if names:
            source = f"classes!${column}$1:${column}${len(names)}"
            sheet.add_data_validation(
                DataValidation("list", formula1=source, allow_blank=True, sqref=" ".join(cells[task]))
            )
