"""Requests as a CSV file or an Excel workbook, with empty columns for the answers."""

import csv
import io
from base64 import b64decode
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..datasets.cells import guarded
from ..datasets.paths import signed_link, write_file
from ..features.previews.addresses import plot_in
from ..schemas.errors import LabelsieveError
from ..schemas.label_sets import NONE_OF_THESE

# A reader that does not expect a byte order mark misnames the first column, so no answer depends on that one.
REQUEST_COLUMNS = (
    *("batch", "stream", "task", "sample_id", "uri", "text", "suggested", "label", "skip", "annotator"),
    *("classes", "source", "time", "due_at", "class_version", "request_id"),
)
_WIDTHS = {"uri": 24, "text": 50, "label": 18, "skip": 6, "classes": 30, "due_at": 25, "request_id": 32}
_CELL_CHARACTERS = 32_000
"""Just under Excel's limit, past which it spills the rest of a cell into new rows."""
_SHEET_ROWS = 2**20 - 1
_PICTURE_PIXELS = 128

SheetRow = Mapping[str, Any]


def check_sheet_name(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise LabelsieveError(f"{path}: the name must end in .csv or .xlsx")


def write_sheet(
    path: Path, rows: Sequence[SheetRow], columns: Sequence[str] = REQUEST_COLUMNS, buckets: Collection[str] = ()
) -> None:
    """A row's `classes` is a list. A `uri` in `buckets` gets a signed `link`. The file appears whole or not at all."""
    check_sheet_name(path)
    rows = [_with_sets(row) if row.get("multi_label") else row for row in rows]
    links = [signed_link(row.get("uri"), buckets) for row in rows]
    if any(links):
        rows = [{**row, "link": link} for row, link in zip(rows, links, strict=True)]
        columns = [each for name in columns for each in (("uri", "link") if name == "uri" else (name,))]
    write_file(path, _workbook(rows, columns) if path.suffix.lower() == ".xlsx" else _csv(rows, columns))


def _with_sets(row: SheetRow) -> SheetRow:
    """An empty cell is a blank, so the empty set needs a name."""
    shown = {**row, "suggested": row.get("suggested_labels", row["suggested"])}
    shown |= {name: NONE_OF_THESE for name in ("given", "suggested") if shown.get(name) == []}
    return shown | {"classes": [*row["classes"], NONE_OF_THESE]}


def _text(value: Any) -> str:
    return " | ".join(value) if isinstance(value, list) else "" if value is None else str(value)


def _fitted(text: str) -> str:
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
        for name, letter in letters.items():
            shown = name == "uri" and _show_picture(sheet, row.get(name) or "", letter, line)
            _put(sheet[f"{letter}{line}"], "" if shown else _text(row.get(name)))
        sheet[f"{letters['label']}{line}"].fill = to_fill
        if row.get("link"):
            sheet[f"{letters['link']}{line}"].hyperlink = row["link"]
        if "text" in letters:
            sheet[f"{letters['text']}{line}"].alignment = wrapped
    _offer_classes(book, rows, letters["label"])
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _put(cell: Any, text: str) -> Any:
    """The text format also keeps what is typed later, such as `007` or `1-2`, from becoming a number or a date."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    cell.number_format = "@"
    if text:
        cell.value = _fitted(ILLEGAL_CHARACTERS_RE.sub("\ufffd", text).translate({0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD}))
        cell.data_type = "s"
    return cell


def _show_picture(sheet: Any, uri: str, letter: str, line: int) -> bool:
    """Draws the picture that a data URI or a window's address holds. Nothing is ever fetched."""
    from openpyxl.drawing.image import Image as Drawing
    from PIL import Image, ImageOps

    kind, _, payload = uri.partition(";base64,")
    if not ((plot := plot_in(uri)) or kind.startswith("data:image/")):
        return False
    content = io.BytesIO()
    try:
        picture = Image.open(io.BytesIO(plot or b64decode(payload)), formats=["PNG", "JPEG", "GIF", "WEBP"])
        if picture.width * picture.height > 2**24:
            return False
        # Twice the size that it is shown at, so that it stays sharp when zoomed.
        picture_shown = ImageOps.contain(picture.convert("RGBA"), (2 * _PICTURE_PIXELS, 2 * _PICTURE_PIXELS))
        picture_shown.save(content, "PNG")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False
    drawing = Drawing(content)
    drawing.width, drawing.height = picture_shown.width // 2, picture_shown.height // 2
    sheet.add_image(drawing, f"{letter}{line}")
    sheet.row_dimensions[line].height = max(0.75 * drawing.height + 4, 15)
    return True


def _offer_classes(book: Any, rows: Sequence[SheetRow], letter: str) -> None:
    """A drop-down list in each label cell. Other labels can still be typed."""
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
