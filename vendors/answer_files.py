"""What the rows of a file say: answers to requests, or labels by sample id."""

import datetime
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import from_json

from ..datasets.columns import Columns
from ..datasets.values.label_cells import decoded, is_error
from ..schemas.errors import LabelsieveError, describe
from ..schemas.identity import parse_request_id
from ..schemas.label_sets import label_text
from ..schemas.records import Answer, as_text
from ..stages.edits.imports import GivenLabel
from .label_rows import LABEL_FIELDS, read_label_rows
from .label_studio.annotations import GUESS, TYPED, Voter, label_set, typed_names

_FAULTS_NAMED = 5
_SHARED_BY_PERIODS = ("stream", "annotator", "class_version", "shown_from")
_SKIPS = {"skip": True, "skipped": True}
_STATUSES = _SKIPS | dict.fromkeys(("", "ok"), False)
_MARKS = (
    _SKIPS
    | dict.fromkeys(("x", "y", "yes", "true", "1", "✓", "✔"), True)
    | dict.fromkeys(("", "n", "no", "false", "0"), False)
)


class TypedPeriod(NamedTuple):
    """The cells of a row that marks a period. `shown_from` gives the time zone in which the sheet was written."""

    start: Any
    end: Any
    shown_from: str | None


class Entry(NamedTuple):
    """A row of the file. With neither an answer nor a problem, it was left blank.

    With a `period`, the answer's label is that period's. A row that `is_review` comes from `answers doubts`.
    """

    place: str
    answer: Answer | None = None
    problem: str | None = None
    period: TypedPeriod | None = None
    is_review: bool = False


class Defaults(NamedTuple):
    """For rows that do not say."""

    annotator: str | None = None
    stream: str | None = None


class _Said(NamedTuple):
    label: str | list[str] | None
    annotator: str | None
    skipped: bool = False


class Period(NamedTuple):
    """An open `end` is infinite. `exported_id` is the id that `labels export --periods` gave the row."""

    source: str | None
    start: float
    end: float
    exported_id: str | None = None


class FileLabel(NamedTuple):
    """The label is empty if it was left blank, and the sample's id if there is a `period` in its place."""

    stream: str | None
    given: GivenLabel
    period: Period | None = None


def read_answers(path: Path, defaults: Defaults, columns: Columns | None = None) -> Iterator[Entry]:
    """A fault of the whole file raises LabelsieveError; a fault of a row is that row's problem."""
    rows = list(read_label_rows(path, columns or Columns(), with_times=True))
    # People add a row for another period, and copy only the id into it. It may lie above the exported row too.
    _fill_period_rows(cells for _, cells, _ in rows)
    _fill_period_rows(cells for _, cells, _ in reversed(rows))
    for place, cells, problem in rows:
        yield Entry(place, problem=problem) if problem else _entry(place, cells, defaults)


def _fill_period_rows(rows: Iterable[dict[str, Any]]) -> None:
    """Fill the blank cells that an answer's rows share from the last row before with the same request."""
    last_rows: dict[str, Mapping[str, Any]] = {}
    for cells in rows:
        request = str(cells.get("request_id") or cells.get("sample_id"))
        if _marks_period(cells):
            before = last_rows.get(request, {})
            cells |= {name: before.get(name) for name in _SHARED_BY_PERIODS if _is_blank(cells.get(name))}
        last_rows[request] = cells


def read_file_labels(path: Path, columns: Columns | None = None) -> list[FileLabel]:
    """Any row that cannot be read raises LabelsieveError."""
    labels, faults = [], []
    for place, cells, problem in read_label_rows(path, columns or Columns(), with_times=False):
        try:
            if problem:
                raise ValueError(problem)
            labels += [_file_label(f"{path}, {place}", cells)] if cells else []
        except ValueError as error:
            faults.append(f"{place}: {describe(error) if isinstance(error, ValidationError) else error}")
    if faults:
        more = f"; and {len(faults) - _FAULTS_NAMED:,} more" if faults[_FAULTS_NAMED:] else ""
        raise LabelsieveError(f"{path}, {'; '.join(faults[:_FAULTS_NAMED])}{more}")
    return labels


def read_labels(paths: Sequence[Path]) -> dict[str, str | None]:
    """A later label replaces an earlier one. A row left blank is None: it was looked at, and is not asked again."""
    labels: dict[str, str | None] = {}
    for path in paths:
        for _, row, period in read_file_labels(path):
            if period:
                raise LabelsieveError(f"{path}: needs a `sample_id` column; only `labels import` takes periods")
            labels[row.sample_id] = row.label or labels.get(row.sample_id)
    return labels


def _file_label(place: str, row: Mapping[str, Any]) -> FileLabel:
    said, sample_id = _said(row), _text(row, "sample_id") or ""
    period = _period(row) if "start" in row and not (sample_id or row.get("request_id")) else None
    if not (sample_id or period):
        raise ValueError("the id is missing")
    if row.get("request_id") and (_marks_period(row) or row.get("periods")):
        raise ValueError("marks a period of a request, which `answers import` takes")
    if period and said.label is not None:
        _check_times(period)
    label = "" if said.skipped else label_text(said.label) or ""
    unknown = tuple(_texts(row, "unknown_classes")) if row.get("unknown_classes") != "[]" else ()
    given = GivenLabel(place, sample_id, label, _text(row, "task"), said.annotator, unknown)
    return FileLabel(_text(row, "stream"), given, period)


def _period(row: Mapping[str, Any]) -> Period:
    return Period(_text(row, "source"), row["start"], row["end"], _text(row, "period_id"))


def _check_times(period: Period) -> None:
    if math.isnan(period.start):
        raise ValueError("the start is blank, or cannot be read as a time")
    if math.isnan(period.end):
        raise ValueError("the end cannot be read as a time; leave it blank if the period still goes on")
    if period.end < period.start:
        raise ValueError("the period ends before it starts")


def _marks_period(row: Mapping[str, Any]) -> bool:
    return not (_is_blank(row.get("start")) and _is_blank(row.get("end")))


def _is_blank(cell: Any) -> bool:
    return cell is None or cell != cell or not str(cell).strip()


def _entry(place: str, row: Mapping[str, Any], defaults: Defaults) -> Entry:
    try:
        period = None
        if _marks_period(row):
            start, end = (None if _is_blank(row.get(edge)) else row[edge] for edge in ("start", "end"))
            period = TypedPeriod(start, end, str(row.get("shown_from") or ""))
        return Entry(place, answer_of(row, defaults), period=period, is_review="given" in row)
    except ValidationError as error:
        return Entry(place, problem=describe(error))
    except ValueError as error:
        return Entry(place, problem=str(error))


def _said(row: Mapping[str, Any]) -> _Said:
    """A list of one class is that class, so that it does not make a task multi-label."""
    label: str | list[str] | None
    if str(row.get("multi_label")).casefold() == "true":
        ticked = [text for name in LABEL_FIELDS if name != TYPED for text in _texts(row, name)]
        label = label_set(ticked + [name for line in _texts(row, TYPED) for name in typed_names(line)])
    elif isinstance(given := _cell(row, "label"), list) and len(given) != 1 and "multi_label" not in row:
        label = _texts(row, "label")
    else:
        label = _text(row, TYPED) or _text(row, "label" if "label" in row else "choice") or _text(row, GUESS)
    annotator = _text(row, "annotator")
    if "annotation_id" in row:
        # A flat export gives the number of an annotation's maker. The bridge has noted who saved it last.
        voters = [Voter.model_validate(each) for each in _listed(row, "voters")]
        ours = [voter.name for voter in voters if str(voter.annotation) == _text(row, "annotation_id")]
        if not ours and annotator in _listed(row, "excluded_users"):
            return _Said(None, None)
        annotator = ours[-1] if ours else annotator
    skipped = _flag(row, "status", _STATUSES, "ok or skipped")
    if _flag(row, "skip", _MARKS, "x or nothing"):
        if label is not None:
            raise ValueError("has both a label and a skip; clear one")
        skipped = True
    return _Said(label, annotator, skipped)


def answer_of(row: Mapping[str, Any], defaults: Defaults) -> Answer | None:
    """None if the row was left blank. Raises ValueError."""
    label, annotator, skipped = _said(row)
    periods = _listed(row, "periods")
    if label is None and not (skipped or periods or _marks_period(row)):
        return None
    request_id = _text(row, "request_id")
    sample_id = None if request_id else _text(row, "sample_id")
    # A column that a flag names may hold either.
    if sample_id and parse_request_id(sample_id):
        request_id, sample_id = sample_id, None
    return Answer(
        request_id=request_id,
        stream=_text(row, "stream") or defaults.stream,
        sample_id=sample_id,
        label=None if skipped else label,
        annotator=annotator or defaults.annotator,
        answered_at=_text(row, "updated_at" if "annotation_id" in row else "answered_at"),
        status="skipped" if skipped else "ok",
        class_version=_text(row, "class_version"),
        periods=periods or None,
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


def _cell(row: Mapping[str, Any], name: str) -> Any:
    try:
        return decoded(row.get(name)) if name in (*LABEL_FIELDS, "unknown_classes") else row.get(name)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _texts(row: Mapping[str, Any], name: str) -> list[str]:
    value = _cell(row, name)
    return [text for each in (value if isinstance(value, list) else [value]) if (text := _as_text(each, name))]


def _as_text(value: Any, name: str) -> str | None:
    if isinstance(value, str) and is_error(value):
        raise ValueError(f"{name}: holds the error {value}")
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
