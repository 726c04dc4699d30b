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
"""Whether each word of a `status` column means a skip."""
_MARKS = (
    _SKIPS
    | dict.fromkeys(("x", "y", "yes", "true", "1", "✓", "✔"), True)
    | dict.fromkeys(("", "n", "no", "false", "0"), False)
)
"""Whether each word of a `skip` column means a skip."""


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
    """The annotator and the stream of rows that name none."""

    annotator: str | None = None
    stream: str | None = None


class _Said(NamedTuple):
    label: str | list[str] | None
    annotator: str | None
    skipped: bool = False


class Period(NamedTuple):
    """The time that a row of a log covers, in seconds.

    An open `end` is infinite. `exported_id` is the id that `labels export --periods` gave the row.
    """

    source: str | None
    start: float
    end: float
    exported_id: str | None = None


class FileLabel(NamedTuple):
    """A row of a file of labels.

    In `given`, the label is empty if it was left blank, and the sample's id is empty if there is a `period` in its
    place.
    """

    stream: str | None
    given: GivenLabel
    period: Period | None = None


def read_answers(path: Path, defaults: Defaults, columns: Columns | None = None) -> Iterator[Entry]:
    """Yield an entry for each row. A fault of the whole file raises LabelsieveError, and a row's is its `problem`."""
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
    """Return the rows of a file of labels by sample id, or of a log. Any bad row raises LabelsieveError."""
    labels, faults = [], []
    for place, cells, problem in read_label_rows(path, columns or Columns(), with_times=False):
        try:
            if problem:
                raise ValueError(problem)
            if cells:
                labels.append(_file_label(f"{path}, {place}", cells))
        except ValueError as error:
            faults.append(f"{place}: {describe(error) if isinstance(error, ValidationError) else error}")
    if faults:
        more = f"; and {len(faults) - _FAULTS_NAMED:,} more" if faults[_FAULTS_NAMED:] else ""
        raise LabelsieveError(f"{path}, {'; '.join(faults[:_FAULTS_NAMED])}{more}")
    return labels


def read_labels(paths: Sequence[Path]) -> dict[str, str | None]:
    """Return the files' labels by sample id. A later label replaces an earlier one.

    A row left blank gives None: it was looked at, and is not asked again.
    """
    labels: dict[str, str | None] = {}
    for path in paths:
        for _, row, period in read_file_labels(path):
            if period:
                raise LabelsieveError(f"{path}: needs a `sample_id` column; only `labels import` takes periods")
            labels[row.sample_id] = row.label or labels.get(row.sample_id)
    return labels


def _file_label(place: str, row: Mapping[str, Any]) -> FileLabel:
    said, sample_id = _said(row), _text(row, "sample_id") or ""
    period = _period_of_log(row, sample_id)
    if period and said.label is not None:
        _check_times(period)
    label = "" if said.skipped else label_text(said.label) or ""
    unknown = tuple(_texts(row, "unknown_classes")) if row.get("unknown_classes") != "[]" else ()
    file_label = GivenLabel(place, sample_id, label, _text(row, "task"), said.annotator, unknown)
    return FileLabel(_text(row, "stream"), file_label, period)


def _period_of_log(row: Mapping[str, Any], sample_id: str) -> Period | None:
    """Return the period that a row has in place of an id, or None if it has an id. Raises ValueError."""
    is_of_request = bool(row.get("request_id"))
    if not sample_id:
        if is_of_request or "start" not in row:
            raise ValueError("the id is missing")
        return Period(_text(row, "source"), row["start"], row["end"], _text(row, "period_id"))
    if is_of_request and (_marks_period(row) or row.get("periods")):
        raise ValueError("marks a period of a request, which `answers import` takes")
    return None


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
    """Return a row's label, its annotator, and whether it is a skip. Raises ValueError."""
    label, annotator = _label_in(row), _text(row, "annotator")
    if "annotation_id" in row:
        # A flat export gives the number of an annotation's maker. The bridge has noted who saved it last.
        if voters := _voters_of_annotation(row):
            annotator = voters[-1]
        elif annotator in _listed(row, "excluded_users"):
            return _Said(None, None)
    skipped = _flag(row, "status", _STATUSES, "ok or skipped")
    if _flag(row, "skip", _MARKS, "x or nothing"):
        if label is not None:
            raise ValueError("has both a label and a skip; clear one")
        skipped = True
    return _Said(label, annotator, skipped)


def _label_in(row: Mapping[str, Any]) -> str | list[str] | None:
    """Return a row's class or classes. A list of one is that class, so that it does not make a task multi-label."""
    if str(row.get("multi_label")).casefold() == "true":
        return _ticked_and_typed(row)
    cell = _cell(row, "label")
    if isinstance(cell, list) and len(cell) != 1 and "multi_label" not in row:
        return _texts(row, "label")
    return _text(row, TYPED) or _text(row, "label" if "label" in row else "choice") or _text(row, GUESS)


def _ticked_and_typed(row: Mapping[str, Any]) -> list[str] | None:
    ticked = [text for name in LABEL_FIELDS if name != TYPED for text in _texts(row, name)]
    typed = [name for line in _texts(row, TYPED) for name in typed_names(line)]
    return label_set(ticked + typed)


def _voters_of_annotation(row: Mapping[str, Any]) -> list[str]:
    """Return the names of those who saved the annotation in a row of Label Studio's flat export, the newest last."""
    voters = list(map(Voter.model_validate, _listed(row, "voters")))
    return [voter.name for voter in voters if str(voter.annotation) == _text(row, "annotation_id")]


def answer_of(row: Mapping[str, Any], defaults: Defaults) -> Answer | None:
    """Return the answer in a row's cells by field, or None if the row was left blank. Raises ValueError."""
    label, annotator, skipped = _said(row)
    periods = _listed(row, "periods")
    if label is None and not (skipped or periods or _marks_period(row)):
        return None
    request_id, sample_id = _ids_in(row)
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


def _ids_in(row: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """Return a row's request id or else its sample id, with None for the other."""
    if request_id := _text(row, "request_id"):
        return request_id, None
    sample_id = _text(row, "sample_id")
    # A column that a flag names may hold either.
    return (sample_id, None) if sample_id and parse_request_id(sample_id) else (None, sample_id)


def _flag(row: Mapping[str, Any], name: str, meanings: Mapping[str, bool], choices: str) -> bool:
    """Return what the word in a cell means. For an unknown word, raise a ValueError that offers the `choices`."""
    word = _text(row, name) or ""
    if (meaning := meanings.get(word.strip().casefold())) is None:
        raise ValueError(f"{name}: write {choices} (got {word!r:.80})")
    return meaning


def _listed(row: Mapping[str, Any], name: str) -> list[Any]:
    """Return the list in a cell, which may hold it as JSON."""
    value = row.get(name) or []
    value = from_json(value) if isinstance(value, str) else value
    if not isinstance(value, list):
        raise ValueError(f"{name}: must be a list")
    return value


def _text(row: Mapping[str, Any], name: str) -> str | None:
    """Return a cell as text, or None if it is blank. Raises ValueError if it holds several values."""
    texts = _texts(row, name)
    if len(texts) > 1:
        raise ValueError(f"{name}: has {len(texts)} values, and a request takes one")
    return texts[0] if texts else None


def _cell(row: Mapping[str, Any], name: str) -> Any:
    try:
        return decoded(row.get(name)) if name in (*LABEL_FIELDS, "unknown_classes") else row.get(name)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _texts(row: Mapping[str, Any], name: str) -> list[str]:
    """Return the values in a cell that are not blank, as text."""
    cell = _cell(row, name)
    texts = [_as_text(value, name) for value in (cell if isinstance(cell, list) else [cell])]
    return [text for text in texts if text]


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
