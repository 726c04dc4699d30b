"""The start and end of each row of a log, in seconds."""

import math
import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..datasets.columns import SHEET_DATES, Columns
from ..datasets.formats.chunks import Chunk
from ..datasets.values.fields import FieldReader

_STILL_GOING = ("", "open", "ongoing", "now")
_CLOCK_ALONE = re.compile(r"\d\d?:\d\d[\d:.,]*\s*([ap]\.?m\.?)?", re.IGNORECASE)
"""`14:05`, `2:05:30 PM`."""
_DATE_ALONE = re.compile(r"(?=.*\d)[^\W_]+(?:(?:[-/.,] ?| )[^\W_]+){2,3}")
"""`2025-03-14`, `14 Mar 2025`."""


def read_log_times(path: Path, rows: list[dict[str, Any]], columns: Columns) -> None:
    """Put seconds in each row's `start` and `end`. A time that cannot be read is NaN, and an open end is infinite.

    An end that is a date includes that day.
    """
    if not rows:
        return
    starts = [_written(row, "start") for row in rows]
    ends, seconds_to_add = zip(*(_including_day(_written(row, "end"), columns) for row in rows), strict=True)
    seconds = _as_seconds(path, [*starts, *ends], columns)
    for number, row in enumerate(rows):
        is_open = ends[number].casefold() in _STILL_GOING
        row["start"] = seconds[number]
        row["end"] = math.inf if is_open else seconds[len(rows) + number] + seconds_to_add[number]


def _including_day(end: str, columns: Columns) -> tuple[str, int]:
    """Return the text to read for an end, and the seconds to add to it, so that a date includes its whole day."""
    if columns.time_unit == SHEET_DATES and end.isdecimal():
        return str(int(end) + 1), 0
    if _DATE_ALONE.fullmatch(end):
        # Not every day has 24 hours, so its end is found by its last second.
        return f"{end} 23:59:59", 1
    return end, 0


def _written(row: dict[str, Any], edge: str) -> str:
    """Return a time as text, together with its date if that has a column of its own."""
    time, day = _text(row.get(edge)), _text(row.get(f"{edge}_date"))
    if not time:
        return day
    day = day or _text(row.get("date")) or _text(row.get("start_date"))
    return f"{day.removesuffix(' 00:00:00')} {time}" if day and _CLOCK_ALONE.fullmatch(time) else time


def _text(cell: Any) -> str:
    # Data frames write an empty cell as NaN.
    return "" if cell is None or cell != cell else str(cell).strip()


def _as_seconds(path: Path, cells: list[str], columns: Columns) -> list[float]:
    """Read all the times as one column, since a single date anywhere may show whether the day comes first."""
    name = columns.named.get("start") or "start"
    chunk = Chunk({name: pa.array([cell or None for cell in cells], pa.string())}, range(len(cells)))
    return list(FieldReader(path, columns).times(chunk, {"time": name}).values.tolist())
