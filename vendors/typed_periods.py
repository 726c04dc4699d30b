"""Joins the rows of a sheet that each mark a period of a request's stretch into one answer."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, time, tzinfo
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from ..datasets.columns import Columns
from ..datasets.values.numbers import NumberReader
from ..datasets.values.times import TimeReader, lack_zone
from ..schemas.clock import in_seconds, seconds_of
from ..schemas.codecs.answers import target_of
from ..schemas.errors import BadRecord, LabelsieveError, describe
from ..schemas.records import Answer, AnswerPeriod
from .answer_files import Entry, TypedPeriod
from .readable_times import is_date, zone_named

_DAY = 86_400
_SECONDS = re.compile(r"([-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d\d?)?) ?(?:s|secs?|seconds?)?", re.IGNORECASE)
"""`12.5`, `3,5 s`, `90 seconds`."""
_OFFSET = re.compile(r"(?<=\d)[-+]\d\d:\d\d$")
"""The `+01:00` at the end of a time that the sheet showed."""


class Shown(NamedTuple):
    """The time that a request showed, in seconds."""

    start: float
    end: float

    def distance_to(self, seconds: float) -> float:
        return max(self.start - seconds, seconds - self.end, 0)


def join_periods(entries: Iterable[Entry], shown_for: Callable[[Answer], Shown], columns: Columns) -> list[Entry]:
    """Return the entries with one in place of all that an annotator wrote for a request, if that includes periods."""
    groups: defaultdict[object, list[Entry]] = defaultdict(list)
    for number, entry in enumerate(entries):
        if entry.answer and (target := target_of(entry.answer)):
            groups[target, (entry.answer.annotator or "").strip()].append(entry)
        else:
            groups[number].append(entry)
    joined = []
    for rows in groups.values():
        joined += [_one_answer(rows, shown_for, columns)] if any(row.period for row in rows) else rows
    return joined


def _one_answer(rows: list[Entry], shown_for: Callable[[Answer], Shown], columns: Columns) -> Entry:
    """Join one annotator's rows for a request. One bad row rejects them all, as the rest would pass for the whole."""
    periods, label, answers = [], None, [row.answer for row in rows if row.answer]
    for row, answer in zip(rows, answers, strict=True):
        try:
            if answer.status == "skipped":
                raise ValueError("a request cannot be both skipped and given periods; clear one")
            if row.period:
                periods.append(_period(row.period, answer, shown_for(answer), columns))
            else:
                label = answer.label
        except (ValueError, BadRecord, LabelsieveError) as error:
            problem = describe(error) if isinstance(error, ValidationError) else getattr(error, "detail", str(error))
            others = "; the other rows of this answer wait for it" if rows[1:] else ""
            return Entry(row.place, problem=problem + others)
    latest = max(answers, key=_answered_at)
    try:
        return Entry(rows[0].place, Answer.model_validate(latest.model_dump() | {"label": label, "periods": periods}))
    except ValidationError as error:
        return Entry(rows[0].place, problem=describe(error))


def _answered_at(answer: Answer) -> float:
    return seconds_of(answer.answered_at) if answer.answered_at else 0


def _period(typed: TypedPeriod, answer: Answer, shown: Shown, columns: Columns) -> AnswerPeriod:
    if answer.label is None:
        raise ValueError("has a start or an end, but no label")
    if typed.start is None or typed.end is None:
        raise ValueError("a period needs both a start and an end, which are the same for an instant")
    offset = _OFFSET.search(typed.shown_from or "")
    zone = zone_named(columns.time_zone or (offset[0] if offset else None))
    start, end = (_seconds(cell, shown, zone, columns) for cell in (typed.start, typed.end))
    if end < start:
        raise ValueError(f"the period ends before it starts ({typed.start} to {typed.end})")
    return AnswerPeriod(start=start, end=end, label=answer.label)


def _seconds(cell: Any, shown: Shown, zone: tzinfo, columns: Columns) -> float:
    """Return the time that a cell means. Of several that it could mean, that is the nearest to the stretch."""
    text = str(cell).strip()
    if not columns.time_unit and (number := _SECONDS.fullmatch(text)):
        seconds = in_seconds(float(number[1].replace(",", ".")))
        return shown.start + seconds if is_date(shown.start) and not is_date(seconds) else seconds
    meanings = []
    for written in _as_written(text, columns):
        if is_date(shown.start):
            is_local = bool(lack_zone(pa.array([text]), columns.time_unit)[0])
            meanings += _on_dated_clock(written, shown, zone, is_local=is_local)
        else:
            meanings += [written, written / 60] if _may_be_minutes(cell) else [written]
    if not meanings:
        raise ValueError(f"cannot read {text!r:.60} as a time; write it as 14:05:30, with its date, or in seconds")
    return min(meanings, key=shown.distance_to)


def _as_written(text: str, columns: Columns) -> Iterator[float]:
    """Yield the seconds of a time read as if in UTC, for each order of day and month that the flags leave open."""
    orders = (True, False) if columns.day_first is None else (columns.day_first,)
    for day_first in orders:
        reader = TimeReader(NumberReader(text, ()), text, columns.time_unit, day_first)
        seconds = float(reader.read(pa.array([text])).values[0])
        if not np.isnan(seconds):
            yield seconds


def _may_be_minutes(cell: Any) -> bool:
    """Return whether a cell such as 1:05, which a spreadsheet takes for hours and minutes, may be a recording's."""
    return str(cell).count(":") == 1 or (isinstance(cell, time) and not cell.second)


def _on_dated_clock(written: float, shown: Shown, zone: tzinfo, *, is_local: bool) -> list[float]:
    """Return what a time could be that was read as if in UTC. A time of day may be of any day near the stretch."""
    times = [written]
    if not is_date(written):
        first, last = (int(edge // _DAY) for edge in shown)
        if last > first + 1 or shown.end - shown.start > _DAY:
            raise ValueError("the stretch is longer than a day, so write each time with its date")
        times = [day * _DAY + written for day in range(first - 1, last + 2)]
    if not is_local:
        return times
    meanings = []
    for seconds in times:
        with suppress(ValueError, OverflowError):
            clock = datetime.fromtimestamp(seconds, zone_named(None))
            meanings += [clock.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)]
    return meanings
