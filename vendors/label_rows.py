"""The rows of a file of labels or answers, in any format and from any tool, with their cells by field."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic import ValidationError
from pydantic_core import from_json, to_jsonable_python

from ..datasets.columns import USUAL_NAMES, Columns, column_named, listed
from ..datasets.formats.any_format import is_binary, is_json, read_avro, read_chunks
from ..datasets.formats.chunks import Chunk
from ..datasets.formats.delimited import read_sheet
from ..datasets.formats.json_rows import JSON_ASIDE
from ..datasets.formats.workbooks import WORKBOOKS, open_sheets
from ..datasets.storage.text import read_lines, suffix_of
from ..datasets.values.fields import EXPORTED, FieldReader
from ..datasets.values.formula_guard import unguarded
from ..datasets.values.label_cells import why_numbered, why_vectors
from ..schemas.arrays import Doubles
from ..schemas.clock import rfc3339
from ..schemas.errors import LabelsieveError, describe
from ..schemas.records import Answer
from ..schemas.spelling import name_key
from .label_studio.annotations import GUESS, NONE, TYPED, Task
from .log_times import read_log_times
from .tool_ranges import audacity_rows, studio_rows

LABEL_FIELDS = ("label", "choice", TYPED, GUESS, NONE)
_EXPORT_FIELDS = ("annotation_id", "updated_at", "voters", "excluded_users", "multi_label")
"""Columns of Label Studio's flat exports, as are all the label fields."""
_SHEET_FIELDS = ("skip", "task", "unknown_classes", "shown_from", "given")
_FIELDS = tuple(dict.fromkeys((*Answer.model_fields, *_SHEET_FIELDS, *LABEL_FIELDS, *_EXPORT_FIELDS)))
_FIELD_BY_KEY = {name_key(name): name for name in _FIELDS}
_FLAGS = {"id": "sample_id", "label": "label", "annotator": "annotator", "time": "answered_at"}
_LOG_NAMES = {
    "source": ("source",),
    "start": ("start", "starttime", "from", "begin", "started", "startedat"),
    "end": ("end", "endtime", "to", "stop", "until", "finish", "ended", "endedat"),
    "start_date": ("startdate",),
    "end_date": ("enddate",),
    "date": ("date", "day"),
}
_OF_REQUESTS = ("requested_at", "model_version", "suggested_periods", "annotation_id")
_STUDIO_PERIODS = ("regions", "first_frame", "last_frame")
"""The bridge's controls for periods, which its flat exports do not give in full."""
_EDGES = {"start", "end"}
_PERIOD = {"source", *_EDGES}
_IDS = {"request_id", "sample_id"}
_NEEDS = "a `label` column, and `request_id` or `sample_id`, or in a table of periods `start` and `end`"
_ADVICE = "name others with --id-column and --label-column, or with --start-column and --end-column"
_EARLIEST, _LATEST = 1e8, 1e11
"""From 1973. An earlier time is a clock without its date, or a day's number."""


class LabelRow(NamedTuple):
    """A row that has a `problem` could not be split into cells."""

    place: str
    cells: dict[str, Any]
    problem: str | None = None


class _Table(NamedTuple):
    """Its rows have their cells by the file's own `names`."""

    names: list[str]
    rows: list[LabelRow]


def read_label_rows(path: Path, columns: Columns, *, with_times: bool) -> list[LabelRow]:
    """A fault of the whole file raises LabelsieveError. `with_times`, any date in `answered_at` becomes RFC 3339.

    Otherwise a row that has a `start` and an `end` in place of an id gets those in seconds.
    """
    rows = [row for table in _tables(path, columns) for row in _by_field(path, _by_range(table), columns)]
    if why := why_vectors(row.cells.get("label") for row in rows):
        raise LabelsieveError(f"{path}: {why}")
    if with_times:
        return _with_times(path, rows, columns)
    read_log_times(path, [row.cells for row in rows if _is_of_log(row.cells)], columns)
    return rows


def _is_of_log(cells: dict[str, Any]) -> bool:
    return not {"start", "start_date"}.isdisjoint(cells) and all(cells.get(name) in (None, "") for name in _IDS)


def _fields_of(path: Path, names: Sequence[str], columns: Columns) -> dict[str, str]:
    """By column. An annotation tool numbers its own rows as `id`, so that is the sample's only if nothing else is."""
    given = {_FLAGS.get(flag, flag): name and column_named(name, names, path) for flag, name in columns.named.items()}
    overruled = {*given, *(_IDS if "sample_id" in given else ()), *(LABEL_FIELDS if "label" in given else ())}
    keys = {name: name_key(name) for name in names if name not in given.values()}
    fields = {name: field for name, key in keys.items() if (field := _FIELD_BY_KEY.get(key)) and field not in overruled}
    fields |= {name: field for field, name in given.items() if name}
    found = set(fields.values())
    if found.isdisjoint(LABEL_FIELDS):
        fields |= dict.fromkeys(
            [name for usual in USUAL_NAMES["label"] for name in keys if keys[name] == usual][:1], "label"
        )
    if not found.isdisjoint((*_IDS, "annotation_id")):
        return fields | _edges_beside_id(keys, given)
    ids = {name: "sample_id" for name, key in keys.items() if key == "id" and "sample_id" not in given}
    log = {name: field for name, key in keys.items() for field in _LOG_NAMES.keys() - given if key in _LOG_NAMES[field]}
    if not _has_edges({*found, *log.values()}):
        return fields | ids
    if EXPORTED in names:
        return fields | log | dict.fromkeys(ids, "period_id")
    if ids and found.isdisjoint(_PERIOD):
        if "source" not in log.values():
            return fields | ids | _edges_beside_id(keys, given)
        raise LabelsieveError(
            f"{path}: give --id-column {min(ids)!r} if that names samples, "
            "or --id-column '' to label all that lie between each start and end"
        )
    return fields | log


def _edges_beside_id(keys: dict[str, str], given: Collection[str]) -> dict[str, str]:
    """Return the columns of an answer's periods. In a copy of a request or its task, they are its stretch."""
    if not set(keys.values()).isdisjoint(map(name_key, _OF_REQUESTS)):
        return {}
    return {name: key for name, key in keys.items() if key in _EDGES and key not in given}


def _has_edges(fields: Collection[str]) -> bool:
    return all(edge in fields or f"{edge}_date" in fields for edge in _EDGES)


def _is_header(fields: Collection[str]) -> bool:
    has_place = not _IDS.isdisjoint(fields) or _has_edges(fields)
    return has_place and not {*LABEL_FIELDS, "periods"}.isdisjoint(fields)


def _by_field(path: Path, table: _Table, columns: Columns) -> Iterator[LabelRow]:
    fields = _fields_of(path, table.names, columns)
    found = list(fields.values())
    # Records may hold nothing but skips.
    only_skips = not _IDS.isdisjoint(found) and any(row.cells.get("status") == "skipped" for row in table.rows)
    only_regions = "annotation_id" in found and "regions" in table.names
    if table.names and not (_is_header(found) or only_skips or only_regions):
        unread = [name for name in table.names if name not in fields]
        raise LabelsieveError(f"{path}: needs {_NEEDS}; its columns are {listed([*unread, *fields], 20)}; {_ADVICE}")
    if "label" in found and "label" not in columns.named:
        label = next(name for name, field in fields.items() if field == "label")
        labelled = [row.cells for row in table.rows if row.cells.get(label) not in (None, "")]
        if labelled and (why := why_numbered(label, (cells[label] for cells in labelled), labelled[0])):
            raise LabelsieveError(f"{path}: {why}")
    for place, cells, problem in table.rows:
        own = {field: cells[name] for name, field in fields.items() if name in cells}
        if (
            not problem
            and own.keys().isdisjoint((*LABEL_FIELDS, "periods", "status", "skip", "annotation_id"))
            and cells
        ):
            problem = f"has no `label`; its fields are {', '.join(cells):.200}"
        if "annotation_id" in own and any(cells.get(name) not in (None, "") for name in _STUDIO_PERIODS):
            problem = "has periods, which only Label Studio's full JSON export gives; export that"
        yield LabelRow(place, own, problem)


def _with_times(path: Path, rows: list[LabelRow], columns: Columns) -> list[LabelRow]:
    """A cell that is no date stays as it is, and has its row refused."""
    if not (dated := [place for place, row in enumerate(rows) if row.cells.get("answered_at") not in (None, "")]):
        return rows
    name = columns.named.get("time") or "answered_at"
    chunk = Chunk({name: pa.array([str(rows[place].cells["answered_at"]) for place in dated])}, dated)

    def read(day_first: bool | None) -> Doubles:
        return FieldReader(path, replace(columns, day_first=day_first)).times(chunk, {"time": name}).values

    try:
        seconds = others = read(columns.day_first)
    except LabelsieveError:
        seconds, others = read(True), read(False)
    for place, one, other in zip(dated, seconds.tolist(), others.tolist(), strict=True):
        cells = rows[place].cells
        if abs(one - other) > 0:
            problem = f"answered_at: say with --day-first or --month-first how to read {cells['answered_at']!r:.60}"
            rows[place] = rows[place]._replace(problem=problem)
        elif _EARLIEST < one < _LATEST:
            cells["answered_at"] = rfc3339(one)
    return rows


def _tables(path: Path, columns: Columns) -> Iterable[_Table]:
    path.stat()
    if suffix_of(path) in WORKBOOKS:
        return _from_workbook(path, columns)
    if suffix_of(path) == ".avro":
        records = enumerate(to_jsonable_python(list(read_avro(path)), bytes_mode="hex"), 1)
        return [_of_records(row for number, record in records for row in _from_record(f"record {number}", record))]
    if is_binary(path):
        return [_from_chunks(path, columns)]
    if is_json(path):
        return [_of_records(_from_json(path))]
    if track := audacity_rows(path):
        return [_of_records(LabelRow(*row) for row in track)]
    sheet = read_sheet(
        path, [*_FIELDS, *_PERIOD, "id", *USUAL_NAMES["label"], *columns.named.values()], columns.header_row
    )
    # Spaces around a cell are the file's, unless this program wrote it.
    strip = str if {EXPORTED, "request_id"} & set(sheet.header.cells) else str.strip
    rows = ((f"line {line}", list(map(strip, cells))) for line, cells in sheet.rows)
    return [_under_header(path, sheet.header.cells, rows)]


def _by_range(table: _Table) -> _Table:
    """Return a row for each range of a flat export from Label Studio, and any other table as it is."""
    if "annotation_id" not in table.names:
        return table
    ranges = [LabelRow(row.place, cells) for row in table.rows for cells in studio_rows(row.cells)]
    return _of_records([*ranges, *(row for row in table.rows if row.problem)]) if ranges else table


def _under_header(path: Path, names: list[str], rows: Iterable[tuple[str, Sequence[Any]]]) -> _Table:
    fields = [_FIELD_BY_KEY.get(name_key(name), name if name_key(name) == "id" else None) for name in names]
    if twice := next((name for name in fields if name and fields.count(name) > 1), None):
        raise LabelsieveError(f"{path}: two columns are named {twice}; delete or rename one")
    table = _Table(names, [])
    for place, cells in rows:
        if any(cell.strip() for cell in cells[len(names) :]):
            problem = "has more cells than the header; put quotes around text that holds a separator"
            table.rows.append(LabelRow(place, {}, problem))
        else:
            plain = [unguarded(cell) if isinstance(cell, str) else cell for cell in cells]
            table.rows.append(LabelRow(place, dict.fromkeys(names) | dict(zip(names, plain, strict=False))))
    return table


def _from_workbook(path: Path, columns: Columns) -> Iterator[_Table]:
    """Every visible sheet that has the columns."""
    sheets = []
    with open_sheets(path, columns.sheet) as visible:
        for sheet in visible:
            rows = list(sheet.rows())
            lines = [columns.header_row] if columns.header_row else range(1, len(rows) + 1)
            if line := next((n for n in lines if n <= len(rows) and _heads(path, _texts(rows[n - 1]), columns)), None):
                sheet.check_calculated()
                sheets.append((sheet.title, rows, line))
    if not sheets:
        raise LabelsieveError(f"{path}: no sheet has {_NEEDS}; {_ADVICE}")
    for title, rows, header in sheets:
        prefix = f"sheet {title!r}, " if len(sheets) > 1 else ""
        names = rows[header - 1]
        below = (
            (f"{prefix}line {line}", cells[: len(names)])
            for line, cells in enumerate(rows[header:], header + 1)
            if any(cell is not None for cell in cells) and cells != names
        )
        yield _under_header(path, _texts(names), below)


def _texts(cells: list[Any]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in cells]


def _heads(path: Path, names: list[str], columns: Columns) -> bool:
    try:
        return _is_header(_fields_of(path, names, columns).values())
    except LabelsieveError:
        # A flag that names no column here, or a header that is unclear.
        return not columns.named


def _from_chunks(path: Path, columns: Columns) -> _Table:
    reader, rows = FieldReader(path, columns), []
    for chunk in read_chunks(path):
        fields = _fields_of(path, list(chunk.columns), columns)
        # Features would take far longer than the labels.
        wanted = {name: cells for name, cells in chunk.columns.items() if name in fields or cells.type == pa.string()}
        wanted |= {name: reader.labels(chunk, name) for name, field in fields.items() if field == "label"}
        if not _is_header(fields.values()):
            return _Table(list(chunk.columns), [])
        rows += [LabelRow(chunk.place(row), cells) for row, cells in enumerate(pa.table(wanted).to_pylist())]
    return _of_records(rows)


def _of_records(rows: Iterable[LabelRow]) -> _Table:
    rows = list(rows)
    return _Table(list(dict.fromkeys(chain.from_iterable(row.cells for row in rows))), rows)


def _from_json(path: Path) -> Iterator[LabelRow]:
    """One document, which may be a list, or else a record a line."""
    lines = list(read_lines(path))
    written = [(f"line {number}", line) for number, line in enumerate(lines, 1) if not JSON_ASIDE.match(line)]
    if not written:
        raise LabelsieveError(f"{path}: the file is empty")
    try:
        whole = from_json("".join("\n" if JSON_ASIDE.match(line) else line for line in lines))
    except ValueError as error:
        if written[0][1].strip()[0] == "[":
            raise LabelsieveError(f"{path}: not valid JSON: {error}") from None
        for place, line in written:
            try:
                yield from _from_record(place, from_json(line.strip().removesuffix(",")))
            except ValueError as fault:
                yield LabelRow(place, {}, f"not valid JSON: {str(fault).replace('line 1 ', '')}")
        return
    if not isinstance(whole, list):
        yield from _from_record(written[0][0], whole)
        return
    for number, record in enumerate(whole, 1):
        yield from _from_record(f"record {number}", record)


def _from_record(place: str, record: Any) -> list[LabelRow]:
    """The fields of an object inside it go by their paths, such as `meta.class`."""
    if not isinstance(record, dict):
        return [LabelRow(place, {}, "is not a JSON object")]
    if "data" in record and "annotations" in record:
        if ranges := studio_rows(record):
            return [LabelRow(place, cells) for cells in ranges]
        try:
            rows = list(Task.model_validate(record).rows())
        except ValidationError as error:
            return [LabelRow(place, {}, describe(error))]
        # A task of someone else's project that has no range and no choice says nothing.
        rows = [row for row in rows if any(row.get(name) for name in (*_IDS, "label"))]
        return [LabelRow(place, dict(row)) for row in rows] or [LabelRow(place, {})]
    inner = {
        f"{name}.{key}": each for name, own in record.items() if isinstance(own, dict) for key, each in own.items()
    }
    return [LabelRow(place, record | inner)]
