"""Files of answers as people save them: delimited text, Excel workbooks, JSON and Label Studio's exports."""

import datetime
import io
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

from pydantic import ValidationError
from pydantic_core import from_json, to_jsonable_python

from ..datasets.cells import unguarded
from ..datasets.delimited import name_key, read_sheet
from ..datasets.formats import read_avro
from ..datasets.text import read_lines, without_compression
from ..schemas.errors import LabelsieveError, describe
from ..schemas.records import Answer, as_text
from .label_studio.annotations import GUESS, NONE, TYPED, Task, Voter, label_set

_LABEL_FIELDS = ("label", "choice", TYPED, GUESS, NONE)
_EXPORT_FIELDS = ("annotation_id", "updated_at", "voters", "excluded_users", "multi_label")
"""Columns of Label Studio's flat exports, as are all the label fields."""
_FIELDS = tuple(dict.fromkeys((*Answer.model_fields, "skip", *_LABEL_FIELDS, *_EXPORT_FIELDS)))
_FIELD_BY_KEY = {name_key(name): name for name in _FIELDS}
_SKIPS = {"skip": True, "skipped": True}
_STATUSES = _SKIPS | dict.fromkeys(("", "ok"), False)
_MARKS = (
    _SKIPS
    | dict.fromkeys(("x", "y", "yes", "true", "1", "✓", "✔"), True)
    | dict.fromkeys(("", "n", "no", "false", "0"), False)
)
_NEEDS = "a `label` column, and `request_id` or `sample_id`"


class Entry(NamedTuple):
    """A row of the file. With neither an answer nor a problem, it was left blank."""

    place: str
    answer: Answer | None = None
    problem: str | None = None


class Defaults(NamedTuple):
    """For rows that do not say."""

    annotator: str | None = None
    stream: str | None = None


class _Spoilt(NamedTuple):
    """A workbook's cell that no longer holds what was typed."""

    problem: str


def read_answers(path: Path, defaults: Defaults) -> Iterator[Entry]:
    """A fault of the whole file raises LabelsieveError; a fault of a row is that row's problem."""
    suffix = without_compression(path).suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise LabelsieveError(f"{path}: save it again as .xlsx or .csv")
    if suffix in (".xlsx", ".xlsm"):
        return _from_workbook(path, defaults)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _from_json(path, defaults)
    if suffix == ".avro":
        records = enumerate(to_jsonable_python(list(read_avro(path)), bytes_mode="hex"), 1)
        return (entry for number, record in records for entry in _from_record(f"record {number}", record, defaults))
    sheet = read_sheet(path, _FIELDS)
    return _from_table(path, sheet.header.cells, ((f"line {line}", cells) for line, cells in sheet.rows), defaults)


def _fields_of(names: Iterable[Any]) -> list[str | None]:
    return [_FIELD_BY_KEY.get(name_key(str(name))) for name in names]


def _is_header(fields: Sequence[str | None]) -> bool:
    return bool({"request_id", "sample_id"} & set(fields) and set(_LABEL_FIELDS) & set(fields))


def _from_table(
    path: Path, header: Sequence[Any], rows: Iterable[tuple[str, Sequence[Any]]], defaults: Defaults
) -> Iterator[Entry]:
    fields = _fields_of(header)
    if not _is_header(fields):
        raise LabelsieveError(f"{path}: needs {_NEEDS}; its columns are {', '.join(header):.200}")
    if twice := next((name for name in fields if name and fields.count(name) > 1), None):
        raise LabelsieveError(f"{path}: two columns are named {twice}; delete or rename one")
    for place, cells in rows:
        if any(cell.strip() for cell in cells[len(fields) :]):
            yield Entry(place, problem="has more cells than the header; put quotes around text that holds a separator")
        else:
            row = {name: cell for name, cell in zip(fields, cells, strict=False) if name}
            yield _entry(
                place,
                {name: unguarded(cell) if isinstance(cell, str) else cell for name, cell in row.items()},
                defaults,
            )


def _from_workbook(path: Path, defaults: Defaults) -> Iterator[Entry]:
    """Every visible sheet that has the columns."""
    sheets = []
    for title, rows in _read_workbook(path).items():
        if header := next((line for line, cells in enumerate(rows, 1) if _is_header(_fields_of(cells))), None):
            sheets.append((title, rows, header))
    if not sheets:
        raise LabelsieveError(f"{path}: no sheet has {_NEEDS}")
    for title, rows, header in sheets:
        prefix = f"sheet {title!r}, " if len(sheets) > 1 else ""
        names = rows[header - 1]
        below = (
            (f"{prefix}line {line}", cells[: len(names)])
            for line, cells in enumerate(rows[header:], header + 1)
            if any(cell is not None for cell in cells) and cells != names
        )
        yield from _from_table(path, names, below, defaults)


def _read_workbook(path: Path) -> dict[str, list[list[Any]]]:
    from openpyxl import load_workbook

    sheets = {}
    content = io.BytesIO(path.read_bytes())
    try:
        with warnings.catch_warnings(action="ignore"), closing(load_workbook(content, True, data_only=True)) as book:
            for sheet in book.worksheets:
                if sheet.sheet_state == "visible":
                    # Some programs state a sheet's size wrongly, which would hide rows.
                    sheet.reset_dimensions()
                    sheets[sheet.title] = [[_value_of(cell) for cell in row] for row in sheet.iter_rows()]
    except (BadZipFile, KeyError, ValueError, SyntaxError, EOFError, zlib.error) as error:
        raise LabelsieveError(f"{path}: not an Excel workbook, or a damaged or locked one ({error})") from None
    return sheets


def _value_of(cell: Any) -> Any:
    return _Spoilt(f"holds the error {cell.value}") if cell.data_type == "e" else cell.value


def _from_json(path: Path, defaults: Defaults) -> Iterator[Entry]:
    """One document, which may be a list, or else a record a line."""
    lines = list(read_lines(path))
    written = [(f"line {number}", line) for number, line in enumerate(lines, 1) if line.strip()]
    if not written:
        raise LabelsieveError(f"{path}: the file is empty")
    try:
        whole = from_json("".join(lines))
    except ValueError as error:
        if written[0][1].strip()[0] == "[":
            raise LabelsieveError(f"{path}: not valid JSON: {error}") from None
        for place, line in written:
            try:
                yield from _from_record(place, from_json(line), defaults)
            except ValueError as fault:
                yield Entry(place, problem=f"not valid JSON: {str(fault).replace('line 1 ', '')}")
        return
    if not isinstance(whole, list):
        yield from _from_record(written[0][0], whole, defaults)
        return
    for number, record in enumerate(whole, 1):
        yield from _from_record(f"record {number}", record, defaults)


def _from_record(place: str, record: Any, defaults: Defaults) -> list[Entry]:
    if not isinstance(record, dict):
        return [Entry(place, problem="is not a JSON object")]
    if "data" in record and "annotations" in record:
        try:
            rows = list(Task.model_validate(record).rows())
        except ValidationError as error:
            return [Entry(place, problem=describe(error))]
        return [_entry(place, row, defaults) for row in rows] or [Entry(place)]
    row = {name: value for name, value in zip(_fields_of(record), record.values(), strict=True) if name}
    if row.keys().isdisjoint((*_LABEL_FIELDS, "status", "skip", "annotation_id")):
        return [Entry(place, problem=f"has no `label`; its fields are {', '.join(record):.200}")]
    return [_entry(place, row, defaults)]


def _entry(place: str, row: Mapping[str, Any], defaults: Defaults) -> Entry:
    try:
        return Entry(place, answer_of(row, defaults))
    except ValidationError as error:
        return Entry(place, problem=describe(error))
    except ValueError as error:
        return Entry(place, problem=str(error))


def answer_of(row: Mapping[str, Any], defaults: Defaults) -> Answer | None:
    """None if the row was left blank. Raises ValueError."""
    label: str | list[str] | None
    if str(row.get("multi_label")).casefold() == "true":
        label = label_set([text for name in _LABEL_FIELDS for text in _texts(row, name)])
    elif isinstance(row.get("label"), list) and len(row["label"]) != 1 and "multi_label" not in row:
        label = _texts(row, "label")
    else:
        label = _text(row, TYPED) or _text(row, "label" if "label" in row else "choice") or _text(row, GUESS)
    annotator = _text(row, "annotator")
    if "annotation_id" in row:
        # A flat export gives the number of an annotation's maker. The bridge has noted who saved it last.
        voters = [Voter.model_validate(each) for each in _listed(row, "voters")]
        ours = [voter.name for voter in voters if str(voter.annotation) == _text(row, "annotation_id")]
        if not ours and annotator in _listed(row, "excluded_users"):
            return None
        annotator = ours[-1] if ours else annotator
    skipped = _flag(row, "status", _STATUSES, "ok or skipped")
    if _flag(row, "skip", _MARKS, "x or nothing"):
        if label is not None:
            raise ValueError("has both a label and a skip; clear one")
        skipped = True
    if label is None and not skipped:
        return None
    return Answer(
        request_id=_text(row, "request_id"),
        stream=_text(row, "stream") or defaults.stream,
        sample_id=_text(row, "sample_id") if not _text(row, "request_id") else None,
        label=None if skipped else label,
        annotator=annotator or defaults.annotator,
        answered_at=_text(row, "updated_at" if "annotation_id" in row else "answered_at"),
        status="skipped" if skipped else "ok",
        class_version=_text(row, "class_version"),
    )


def _flag(row: Mapping[str, Any], name: str, meanings: Mapping[str, bool], choices: str) -> bool:
    word = _text(row, name) or ""
    if (meaning := meanings.get(word.strip().casefold())) is None:
        raise ValueError(f"{name}: write {choices} (got {word!r:.80})")
    return meaning


def _listed(row: Mapping[str, Any], name: str) -> list[Any]:
    """A cell that holds a JSON list."""
    value = row.get(name) or []
    value = from_json(value) if isinstance(value, str) else value
    if not isinstance(value, list):
        raise ValueError(f"{name}: must be a list")
    return value


def _text(row: Mapping[str, Any], name: str) -> str | None:
    """A cell as text, or None if it is blank."""
    if len(texts := _texts(row, name)) > 1:
        raise ValueError(f"{name}: has {len(texts)} values, and a request takes one")
    return texts[0] if texts else None


def _texts(row: Mapping[str, Any], name: str) -> list[str]:
    value = row.get(name)
    if isinstance(value, str) and value.startswith(('{"choices":', '{"text":', '["')) and "annotation_id" in row:
        value = from_json(value)
    if isinstance(value, dict):
        value = value.get("choices", value.get("text", value))
    return [text for each in (value if isinstance(value, list) else [value]) if (text := _as_text(each, name))]


def _as_text(value: Any, name: str) -> str | None:
    if isinstance(value, _Spoilt):
        raise ValueError(f"{name}: {value.problem}")
    if isinstance(value, datetime.date) and name.endswith("_at"):
        return value.isoformat()
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        raise ValueError(f"{name}: the spreadsheet made a date of it ({value}); format the column as text")
    # Data frames write an empty cell as NaN.
    if value is None or value != value:
        return None
    text = as_text(value)
    if not isinstance(text, str):
        raise ValueError(f"{name}: must be text or a number")
    return text if text.strip() else None
