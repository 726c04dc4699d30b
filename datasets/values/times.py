"""Reads times as people write them, and moves local ones out of their zone. All come out as seconds."""

import logging
import math
import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from pyarrow import types

from ...schemas.arrays import Doubles, Indices, Mask
from ...schemas.arrow_types import is_text
from ...schemas.errors import LabelsieveError
from ...schemas.samples import to_mask
from ..columns import SHEET_DATES, TIME_UNITS
from .numbers import NumberReader, Parsed, cast_or_none, tidied
from .time_names import checked_zone

_LOG = logging.getLogger(__name__)
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_CLOCK = (
    r"^(?P<before>.*?)t?(?P<hours>\d{1,2}):(?P<minutes>\d\d)(?::(?P<seconds>\d\d))?(?:[.,:](?P<fraction>\d+))?"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?(?P<after>.*)$"
)
"""The time of day in tidied text such as `14 mar 2025 3:09:26.5 pm utc`, with what stands before and after it."""
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
"""A date that may start with either, such as `03/04/2025` or `3.4.25`."""
_ZONE = re.compile(r"(?:\b(?:z|utc|gmt)\b ?|(?=[-+]))(?:([-+])(\d\d?):?(\d\d)?)?(?: ?[(\[].*[)\]]| [a-z][\w/]+$)?")
"""What follows the time of day in tidied text: `z`, `+01:00`, `gmt+0100 (cet)`."""
_PLACE = r"^(?P<clock>.*:\d\d[\d.]*) ?\[?(?P<zone>[A-Z]\w+/[\w/+-]+|UTC)\]?$"
"""The local time and its zone in `2025-03-14T15:09:26[Europe/Berlin]`."""
_OWN_ZONE = r"(?i):\d\d([.,]\d+)?\s*([ap]\.?m\.?)?\s*(z\b|utc|gmt|[-+]\d\d|\[?[a-z]+/[a-z])"
"""The end of a time that states its zone: `:26Z`, `:09 PM UTC`, `:26+01:00`."""
_DAYS = re.compile(r"(\d+) days?")
"""The start of a duration as pandas writes it: `2 days 03:00:00`."""
_COUNT = r"^\s*[-+]?\d*[.,]?\d+([eE][-+]?\d+)?\s*$"
"""A time that is a bare number, such as `1741964966.5`."""
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)
_LATEST_SECONDS = 1e11
"""A larger count since 1970 is in a smaller unit."""
_SHEET_1970 = 25_569
"""1 January 1970 as a spreadsheet's date."""
_SHEET_YEARS = 36_526, 51_136
"""The years 2000 and 2040 as a spreadsheet's dates."""


class TimeReader:
    """Reads one file's times. A date without a zone is in UTC, and a clock time alone counts from midnight."""

    def __init__(self, numbers: NumberReader, origin: str, unit: str | None, day_first: bool | None) -> None:
        self._numbers = numbers
        self._origin = origin
        self._unit = unit
        self._day_first = day_first

    def read(self, cells: pa.Array) -> Parsed:
        """Return a column of any type as seconds, which for dates count from 1970."""
        kind = cells.type
        if types.is_date(kind):
            return self.read(cells.cast(pa.timestamp("s")))
        if types.is_time(kind):
            return self.read(cells.cast(pa.string()))
        if types.is_timestamp(kind) or types.is_duration(kind):
            whole, ticks = np.divmod(np.asarray(cells.cast(pa.int64()).fill_null(0)), int(_PER_SECOND[kind.unit]))
            values = np.where(cells.is_valid(), whole + ticks / _PER_SECOND[kind.unit], np.nan)
            return Parsed(values, np.zeros(len(cells), bool))
        if (stamps := _iso_stamps(cells)) is not None:
            return self.read(stamps)
        values, unreadable = self._numbers.read(cells)
        values = np.where(np.isinf(values), np.nan, self._in_seconds(values))
        if unreadable.any() and is_text(kind):
            values[unreadable] = self._written_out(tidied(cells.filter(unreadable)))
        return Parsed(values, unreadable & np.isnan(values))

    def _in_seconds(self, values: Doubles) -> Doubles:
        """Convert numbers from the file's unit. If none is known, a count since 1970 shows it by its size."""
        if self._unit is None and np.isfinite(values).any():
            sizes = np.abs(values[np.isfinite(values)])
            usual = np.median(sizes)
            self._unit = next(
                (unit for unit, per_second in _PER_SECOND.items() if usual / per_second < _LATEST_SECONDS), "s"
            )
            if _SHEET_YEARS[0] < sizes.min() <= sizes.max() < _SHEET_YEARS[1]:
                _LOG.warning(
                    f"{self._origin}: times such as {sizes[0]:g} are read as seconds; "
                    f"if they are a spreadsheet's dates, give --time-unit {SHEET_DATES}"
                )
        if self._unit == SHEET_DATES:
            return ((values - _SHEET_1970) * TIME_UNITS["days"]).round(3)
        unit = TIME_UNITS[self._unit or "s"]
        return values / round(1 / unit) if unit < 1 else values * unit

    def _written_out(self, cells: pa.Array) -> Doubles:
        """Return the seconds of tidied text, or NaN. The clock is read for all rows at once, and the date and zone once
        for each that occurs.
        """
        parts = pc.extract_regex(cells, _CLOCK)
        text = dict(zip((group.name for group in parts.type), parts.flatten(), strict=True))
        hours, minutes, seconds, fraction = (
            np.asarray(pc.binary_join_element_wise(lead, text[name], "").cast(pa.float64()).fill_null(0))
            for name, lead in (("hours", "0"), ("minutes", "0"), ("seconds", "0"), ("fraction", "0."))
        )
        morning, afternoon, short = (
            np.asarray(pc.equal(text[name], value).fill_null(False))
            for name, value in (("half", "a"), ("half", "p"), ("seconds", ""))
        )
        hours = np.where(morning | afternoon, hours % 12 + 12 * afternoon, hours)
        # Spreadsheets show a time with fractions as 59:30.5, which is minutes and seconds.
        short = short & np.asarray(pc.not_equal(text["fraction"], "").fill_null(False))
        clock = np.where(short, hours * 60 + minutes, hours * 3_600 + minutes * 60 + seconds) + fraction
        clock[(minutes > 59) | (seconds > 60)] = np.nan
        around = pc.binary_join_element_wise(text["before"], text["after"], "\n")
        days = pc.coalesce(around, cells).dictionary_encode()
        pairs = [day.partition("\n")[::2] for day in days.dictionary.to_pylist()]
        self._learn_order([date for date, _ in pairs])
        midnights = np.array([self._midnight(date.strip(" ,_"), rest.strip()) for date, rest in pairs])
        return np.asarray(midnights[np.asarray(days.indices)] + clock, np.float64)

    def _learn_order(self, dates: list[str]) -> None:
        """Settle whether the day or the month comes first, or raise LabelsieveError if it matters and does not show."""
        if self._day_first is not None:
            return
        unclear = []
        for match in filter(None, map(_DAY_AND_MONTH.match, dates)):
            first, separator, second = int(match[1]), match[2], int(match[3])
            if first > 12 or second > 12 or separator == ".":
                self._day_first = second <= 12
                return
            if first != second:
                unclear.append(match[0])
        if unclear:
            raise LabelsieveError(
                f"{self._origin}: the date {unclear[0]} could start with its day or its month; "
                "say which with --day-first or --month-first"
            )

    def _midnight(self, date: str, rest: str) -> float:
        """Return the second at which a day starts, or NaN. `date` stood before the time of day, and `rest` after it."""
        ahead, rest = _split_offset(rest)
        if not (date or rest):
            return -ahead
        if days := _DAYS.fullmatch(date):
            return int(days[1]) * TIME_UNITS["days"]
        try:
            if not rest:
                date = self._year_first(date)
            # Whatever the text leaves out is taken from the default, so two defaults show whether it is a whole date.
            one, other = (parser.parse(f"{date} {rest}", default=default, ignoretz=True) for default in _DEFAULTS)
        except (ValueError, OverflowError):
            return math.nan
        return one.replace(tzinfo=UTC).timestamp() - ahead if one == other else math.nan

    def _year_first(self, date: str) -> str:
        """Rewrite a date such as `03/04/25` as year, month and day. Any other stays as it is."""
        match = _DAY_AND_MONTH.fullmatch(date)
        if not match:
            return date
        day, month = (match[1], match[3]) if self._day_first else (match[3], match[1])
        # As in POSIX, the years 69 to 99 are those of the last century.
        year = match[4] if len(match[4]) == 4 else datetime.strptime(match[4], "%y").year
        return f"{year}-{month}-{day}"


def _iso_stamps(cells: pa.Array) -> pa.Array | None:
    """Return the cells as time stamps if they are ISO 8601 text, all with an offset or all without."""
    if not is_text(cells.type) or cells.null_count == len(cells):
        return None
    local = cast_or_none(cells, pa.timestamp("ns"))
    return cast_or_none(cells, pa.timestamp("ns", "UTC")) if local is None else local


def _split_offset(text: str) -> tuple[int, str]:
    """Return how many seconds the zone in the text is ahead of UTC, and the text without it."""
    zone = _ZONE.search(text)
    if not zone:
        return 0, text
    seconds = int(zone[2] or 0) * 3_600 + int(zone[3] or 0) * 60
    return -seconds if zone[1] == "-" else seconds, text.replace(zone[0], "").strip()


def lack_zone(cells: pa.Array, unit: str | None) -> Mask:
    """Return which cells give a local time. A count since 1970 is the same in every zone."""
    if not is_text(cells.type):
        is_local = not getattr(cells.type, "tz", None) and types.is_temporal(cells.type)
        return np.full(len(cells), unit == SHEET_DATES or (is_local and not types.is_duration(cells.type)))
    cells = cells.cast(pa.string())
    is_count = to_mask(pc.match_substring_regex(cells, _COUNT))
    return ~to_mask(pc.match_substring_regex(cells, _OWN_ZONE)) & (~is_count | (unit == SHEET_DATES))


def split_zone(cells: pa.Array) -> tuple[pa.Array, str] | None:
    """Return the local times and their zone, if the cells all end in one zone's name with no offset before it."""
    if not is_text(cells.type) or cells.null_count == len(cells) or not re.match(_PLACE, str(cells.drop_null()[0])):
        return None
    clocks, zones = pc.extract_regex(cells.cast(pa.string()), _PLACE).flatten()
    stamps = cast_or_none(clocks, pa.timestamp("ns"))
    if stamps is None or len(names := zones.drop_null().unique()) != 1:
        return None
    return stamps, names[0].as_py()


def from_zone(seconds: Doubles, local: Mask, zone: str, origin: str) -> tuple[Doubles, Doubles]:
    """Move the `local` times, which were read as if in UTC, to where they are.

    A time that the clock shows twice is moved to the first. Also returns how many seconds later the second is, or 0.
    """
    shifts = np.zeros(len(seconds))
    if not local.any():
        return seconds, shifts
    if not (known := checked_zone(zone)):
        raise LabelsieveError(
            f"{origin}: {zone} could be more than one offset; give --time-zone, such as -05:00 or America/Chicago"
        )
    whole = seconds[local].astype(np.int64)
    stamps = pa.array(whole, pa.timestamp("s"))
    try:
        first, second = _both_ways(stamps, known)
    except pa.ArrowInvalid as error:
        raise LabelsieveError(f"{origin}: write times with their offset: {error!s:.200}") from None
    # For a time that the clock skips, Arrow gives the last second before the jump and the first after it.
    if (skipped := second - first == 1).any():
        raise LabelsieveError(
            f"{origin}: there is no {stamps[int(skipped.argmax())]} in {zone}, as clocks were put forward; "
            "if this clock ignores summer time, give its fixed offset, such as --time-zone +01:00"
        )
    seconds = seconds.copy()
    seconds[local] += first - whole
    shifts[local] = second - first
    return seconds, shifts


def _both_ways(stamps: pa.Array, zone: str) -> tuple[Indices, Indices]:
    """Return the earliest and the latest second since 1970 that each local time could be."""

    def seconds(which: str) -> Indices:
        return np.asarray(pc.assume_timezone(stamps, zone, ambiguous=which, nonexistent=which).cast(pa.int64()))

    # Nearly every chunk has only plain times, and needs one pass.
    with suppress(pa.ArrowInvalid):
        plain = seconds("raise")
        return plain, plain
    return seconds("earliest"), seconds("latest")
