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
"""The field that each flag such as `--id-column` names in a file of labels."""
_LOG_NAMES = {
    "source": ("source",),
    "start": ("start", "starttime", "from", "begin", "started", "startedat"),
    "end": ("end", "endtime", "to", "stop", "until", "finish", "ended", "endedat"),
    "start_date": ("startdate",),
    "end_date": ("enddate",),
    "date": ("date", "day"),
}
"""By field, the keys of the names under which a log of periods may have it."""
_OF_REQUESTS = ("requested_at", "model_version", "suggested_periods", "annotation_id")
"""Columns that show a table to be a copy of requests, or of their tasks in Label Studio."""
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
    """A row's place in its file, such as `line 3`, and its cells. One with a `problem` could not be read."""

    place: str
    cells: dict[str, Any]
    problem: str | None = None


class _Table(NamedTuple):
    """Rows with their cells by the file's own column `names`."""

    names: list[str]
    rows: list[LabelRow]


def read_label_rows(path: Path, columns: Columns, *, with_times: bool) -> list[LabelRow]:
    """Return a file's rows, with their cells by field. A fault of the whole file raises LabelsieveError.

    `with_times`, any date in `answered_at` becomes RFC 3339. Otherwise a row that has a `start` and an `end` in place
    of an id gets those in seconds.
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
    """Return the field of each column that has one."""
    flagged = {_FLAGS.get(flag, flag): name and column_named(name, names, path) for flag, name in columns.named.items()}
    keys = {name: name_key(name) for name in names if name not in flagged.values()}
    fields = _named_fields(keys, flagged)
    present = set(fields.values())
    if present.isdisjoint(LABEL_FIELDS) and (label := _usual_label(keys)):
        fields[label] = "label"
    if not present.isdisjoint((*_IDS, "annotation_id")):
        return fields | _edges_beside_id(keys, flagged)
    return fields | _id_or_period(path, keys, flagged, present, is_export=EXPORTED in names)


def _named_fields(keys: dict[str, str], flagged: dict[str, str]) -> dict[str, str]:
    """Return the columns that are named as fields, by their `keys` or by a flag. A flag overrules its field's kin."""
    overruled = {*flagged, *(_IDS if "sample_id" in flagged else ()), *(LABEL_FIELDS if "label" in flagged else ())}
    by_key = {name: _FIELD_BY_KEY[key] for name, key in keys.items() if key in _FIELD_BY_KEY}
    fields = {name: field for name, field in by_key.items() if field not in overruled}
    return fields | {name: field for field, name in flagged.items() if name}


def _usual_label(keys: dict[str, str]) -> str | None:
    return next((name for usual in USUAL_NAMES["label"] for name, key in keys.items() if key == usual), None)


def _id_or_period(
    path: Path, keys: dict[str, str], flagged: Collection[str], present: set[str], *, is_export: bool
) -> dict[str, str]:
    """Return the columns that say what each row labels, in a table that has neither `request_id` nor `sample_id`.

    An annotation tool numbers its own rows as `id`, so that is the sample's only if nothing else is. `present` are
    the fields that have a column already.
    """
    ids = {name: "sample_id" for name, key in keys.items() if key == "id" and "sample_id" not in flagged}
    log = _log_columns(keys, flagged)
    if not _has_edges({*present, *log.values()}):
        return ids
    if is_export:
        return log | dict.fromkeys(ids, "period_id")
    if not ids or not present.isdisjoint(_PERIOD):
        return log
    if "source" not in log.values():
        return ids | _edges_beside_id(keys, flagged)
    raise LabelsieveError(
        f"{path}: give --id-column {min(ids)!r} if that names samples, "
        "or --id-column '' to label all that lie between each start and end"
    )


def _log_columns(keys: dict[str, str], flagged: Collection[str]) -> dict[str, str]:
    """Return the columns that are named as those of a log, for the fields that no flag names."""
    fields = _LOG_NAMES.keys() - flagged
    return {name: field for name, key in keys.items() for field in fields if key in _LOG_NAMES[field]}


def _edges_beside_id(keys: dict[str, str], flagged: Collection[str]) -> dict[str, str]:
    """Return the columns of an answer's periods. In a copy of a request or its task, they are its stretch."""
    if not set(keys.values()).isdisjoint(map(name_key, _OF_REQUESTS)):
        return {}
    return {name: key for name, key in keys.items() if key in _EDGES and key not in flagged}


def _has_edges(fields: Collection[str]) -> bool:
    return all(edge in fields or f"{edge}_date" in fields for edge in _EDGES)


def _is_header(fields: Collection[str]) -> bool:
    """Return whether these fields say both what a row is about and what its label is."""
    has_place = not _IDS.isdisjoint(fields) or _has_edges(fields)
    return has_place and not {*LABEL_FIELDS, "periods"}.isdisjoint(fields)


def _by_field(path: Path, table: _Table, columns: Columns) -> Iterator[LabelRow]:
    """Yield the table's rows with their cells by field, once its columns are checked."""
    fields = _fields_of(path, table.names, columns)
    _check_has_fields(path, table, fields)
    if "label" not in columns.named:
        _check_not_numbered(path, table, fields)
    for row in table.rows:
        by_field = {field: row.cells[name] for name, field in fields.items() if name in row.cells}
        yield LabelRow(row.place, by_field, _problem_of(row, by_field))


def _check_has_fields(path: Path, table: _Table, fields: dict[str, str]) -> None:
    present = fields.values()
    # Records may hold nothing but skips.
    only_skips = not _IDS.isdisjoint(present) and any(row.cells.get("status") == "skipped" for row in table.rows)
    only_regions = "annotation_id" in present and "regions" in table.names
    if table.names and not (_is_header(present) or only_skips or only_regions):
        unread = [name for name in table.names if name not in fields]
        raise LabelsieveError(f"{path}: needs {_NEEDS}; its columns are {listed([*unread, *fields], 20)}; {_ADVICE}")


def _check_not_numbered(path: Path, table: _Table, fields: dict[str, str]) -> None:
    """Raise if the labels are class numbers whose names stand in another column."""
    label = next((name for name, field in fields.items() if field == "label"), None)
    if label is None:
        return
    labelled = [row.cells for row in table.rows if row.cells.get(label) not in (None, "")]
    if labelled and (why := why_numbered(label, (cells[label] for cells in labelled), labelled[0])):
        raise LabelsieveError(f"{path}: {why}")


def _problem_of(row: LabelRow, by_field: dict[str, Any]) -> str | None:
    """Return why a row cannot be used, or None."""
    if "annotation_id" in by_field and any(row.cells.get(name) not in (None, "") for name in _STUDIO_PERIODS):
        return "has periods, which only Label Studio's full JSON export gives; export that"
    says_nothing = by_field.keys().isdisjoint((*LABEL_FIELDS, "periods", "status", "skip", "annotation_id"))
    if row.cells and says_nothing and not row.problem:
        return f"has no `label`; its fields are {', '.join(row.cells):.200}"
    return row.problem


def _with_times(path: Path, rows: list[LabelRow], columns: Columns) -> list[LabelRow]:
    """Rewrite each row's `answered_at` as RFC 3339. A cell that is no date stays as it is, and has its row refused."""
    dated = [place for place, row in enumerate(rows) if row.cells.get("answered_at") not in (None, "")]
    if not dated:
        return rows
    name = columns.named.get("time") or "answered_at"
    chunk = Chunk({name: pa.array([str(rows[place].cells["answered_at"]) for place in dated])}, dated)

    def read(day_first: bool | None) -> Doubles:
        return FieldReader(path, replace(columns, day_first=day_first)).times(chunk, {"time": name}).values

    try:
        seconds = others = read(columns.day_first)
    except LabelsieveError:
        # The order of day and month does not show, which is a problem only for the rows where it matters.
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
    """Read a file in whichever format it has. Only a workbook can give more than one table."""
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
    return [_from_delimited(path, columns)]


def _from_delimited(path: Path, columns: Columns) -> _Table:
    sheet = read_sheet(
        path, [*_FIELDS, *_PERIOD, "id", *USUAL_NAMES["label"], *columns.named.values()], columns.header_row
    )
    # Spaces around a cell are the file's, unless this program wrote it.
    strip = str if {EXPORTED, "request_id"} & set(sheet.header.cells) else str.strip
    rows = ((f"line {line}", list(map(strip, cells))) for line, cells in sheet.rows)
    return _under_header(path, sheet.header.cells, rows)


def _by_range(table: _Table) -> _Table:
    """Return a row for each range of a flat export from Label Studio, and any other table as it is."""
    if "annotation_id" not in table.names:
        return table
    ranges = [LabelRow(row.place, cells) for row in table.rows for cells in studio_rows(row.cells)]
    return _of_records([*ranges, *(row for row in table.rows if row.problem)]) if ranges else table


def _under_header(path: Path, names: list[str], rows: Iterable[tuple[str, Sequence[Any]]]) -> _Table:
    """Return the table of `rows`, each a place and its cells, under a header of these `names`."""
    _check_distinct(path, names)
    table = _Table(names, [])
    for place, cells in rows:
        if any(cell.strip() for cell in cells[len(names) :]):
            problem = "has more cells than the header; put quotes around text that holds a separator"
            table.rows.append(LabelRow(place, {}, problem))
        else:
            plain = [unguarded(cell) if isinstance(cell, str) else cell for cell in cells]
            table.rows.append(LabelRow(place, dict.fromkeys(names) | dict(zip(names, plain, strict=False))))
    return table


def _check_distinct(path: Path, names: list[str]) -> None:
    fields = [_FIELD_BY_KEY.get(name_key(name), name if name_key(name) == "id" else None) for name in names]
    if twice := next((name for name in fields if name and fields.count(name) > 1), None):
        raise LabelsieveError(f"{path}: two columns are named {twice}; delete or rename one")


def _from_workbook(path: Path, columns: Columns) -> Iterator[_Table]:
    """Yield the table of every visible sheet that has the columns."""
    sheets = []
    with open_sheets(path, columns.sheet) as visible:
        for sheet in visible:
            rows = list(sheet.rows())
            if line := _header_line(path, rows, columns):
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


def _header_line(path: Path, rows: list[list[Any]], columns: Columns) -> int | None:
    """Return the line of a worksheet's header, from 1, or None if it has none."""
    lines = [columns.header_row] if columns.header_row else range(1, len(rows) + 1)
    return next((line for line in lines if line <= len(rows) and _heads(path, _texts(rows[line - 1]), columns)), None)


def _texts(cells: list[Any]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in cells]


def _heads(path: Path, names: list[str], columns: Columns) -> bool:
    """Return whether a row of these `names` is the header of a table of labels."""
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
    """Yield the rows of one JSON document, which may be a list, or else of a record a line."""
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
            yield from _from_line(place, line)
        return
    if not isinstance(whole, list):
        yield from _from_record(written[0][0], whole)
        return
    for number, record in enumerate(whole, 1):
        yield from _from_record(f"record {number}", record)


def _from_line(place: str, line: str) -> list[LabelRow]:
    try:
        return _from_record(place, from_json(line.strip().removesuffix(",")))
    except ValueError as error:
        return [LabelRow(place, {}, f"not valid JSON: {str(error).replace('line 1 ', '')}")]


def _from_record(place: str, record: Any) -> list[LabelRow]:
    """Return the rows of a JSON record. The fields of an object inside it go by their paths, such as `meta.class`."""
    if not isinstance(record, dict):
        return [LabelRow(place, {}, "is not a JSON object")]
    if "data" in record and "annotations" in record:
        return _from_task(place, record)
    objects = {name: value for name, value in record.items() if isinstance(value, dict)}
    inner = {f"{name}.{key}": value for name, fields in objects.items() for key, value in fields.items()}
    return [LabelRow(place, record | inner)]


def _from_task(place: str, record: dict[str, Any]) -> list[LabelRow]:
    """Return a row for each range or annotation of a task in Label Studio's full export."""
    if ranges := studio_rows(record):
        return [LabelRow(place, cells) for cells in ranges]
    try:
        rows = list(Task.model_validate(record).rows())
    except ValidationError as error:
        return [LabelRow(place, {}, describe(error))]
    # A task of someone else's project that has no range and no choice says nothing.
    rows = [row for row in rows if any(row.get(name) for name in (*_IDS, "label"))]
    return [LabelRow(place, dict(row)) for row in rows] or [LabelRow(place, {})]
