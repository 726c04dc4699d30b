"""Times as people write them, as seconds."""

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
from ...schemas.errors import LabelsieveError
from ...schemas.samples import to_mask
from ..columns import SHEET_DATES, TIME_UNITS
from .numbers import NumberReader, Parsed, cast_or_none, is_text, tidied
from .time_names import checked_zone

_LOG = logging.getLogger(__name__)
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_CLOCK = (
    r"^(?P<before>.*?)t?(?P<hours>\d{1,2}):(?P<minutes>\d\d)(?::(?P<seconds>\d\d))?(?:[.,:](?P<fraction>\d+))?"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?(?P<after>.*)$"
)
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_ZONE = re.compile(r"(?:\b(?:z|utc|gmt)\b ?|(?=[-+]))(?:([-+])(\d\d?):?(\d\d)?)?(?: ?[(\[].*[)\]]| [a-z][\w/]+$)?")
_PLACE = r"^(?P<clock>.*:\d\d[\d.]*) ?\[?(?P<zone>[A-Z]\w+/[\w/+-]+|UTC)\]?$"
_OWN_ZONE = r"(?i):\d\d([.,]\d+)?\s*([ap]\.?m\.?)?\s*(z\b|utc|gmt|[-+]\d\d|\[?[a-z]+/[a-z])"
_DAYS = re.compile(r"(\d+) days?")
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)
_LATEST_SECONDS = 1e11
_SHEET_1970 = 25_569
_SHEET_YEARS = 36_526, 51_136
"""2000 and 2040."""


class TimeReader:
    """Reads one file's times. A date without a zone is in UTC, and a clock time alone counts from midnight."""

    def __init__(self, numbers: NumberReader, origin: str, unit: str | None, day_first: bool | None) -> None:
        self._numbers = numbers
        self._origin = origin
        self._unit = unit
        self._day_first = day_first

    def read(self, cells: pa.Array) -> Parsed:
        kind = cells.type
        if types.is_date(kind):
            return self.read(cells.cast(pa.timestamp("s")))
        if types.is_time(kind):
            return self.read(cells.cast(pa.string()))
        if types.is_timestamp(kind) or types.is_duration(kind):
            whole, ticks = np.divmod(np.asarray(cells.cast(pa.int64()).fill_null(0)), int(_PER_SECOND[kind.unit]))
            values = np.where(cells.is_valid(), whole + ticks / _PER_SECOND[kind.unit], np.nan)
            return Parsed(values, np.zeros(len(cells), bool))
        for zone in (None, "UTC") if is_text(kind) and cells.null_count < len(cells) else ():
            if (stamps := cast_or_none(cells, pa.timestamp("ns", zone))) is not None:
                return self.read(stamps)
        values, unreadable = self._numbers.read(cells)
        values = np.where(np.isinf(values), np.nan, self._in_seconds(values))
        if unreadable.any() and is_text(kind):
            values[unreadable] = self._written_out(tidied(cells.filter(unreadable)))
        return Parsed(values, unreadable & np.isnan(values))

    def _in_seconds(self, values: Doubles) -> Doubles:
        """A count since 1970 shows its unit by its size."""
        if self._unit is None and len(known := np.abs(values[np.isfinite(values)])):
            usual = np.median(known)
            self._unit = next((unit for unit, each in _PER_SECOND.items() if usual / each < _LATEST_SECONDS), "s")
            if _SHEET_YEARS[0] < known.min() <= known.max() < _SHEET_YEARS[1]:
                _LOG.warning(
                    f"{self._origin}: times such as {known[0]:g} are read as seconds; "
                    f"if they are a spreadsheet's dates, give --time-unit {SHEET_DATES}"
                )
        if self._unit == SHEET_DATES:
            return ((values - _SHEET_1970) * TIME_UNITS["days"]).round(3)
        unit = TIME_UNITS[self._unit or "s"]
        return values / round(1 / unit) if unit < 1 else values * unit

    def _written_out(self, cells: pa.Array) -> Doubles:
        """The clock is read for all rows at once, and the date and zone once for each that occurs."""
        parts = pc.extract_regex(cells, _CLOCK)
        text = dict(zip((each.name for each in parts.type), parts.flatten(), strict=True))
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
        pairs = [each.partition("\n")[::2] for each in days.dictionary.to_pylist()]
        self._learn_order([date for date, _ in pairs])
        midnights = np.array([self._midnight(date.strip(" ,_"), rest.strip()) for date, rest in pairs])
        return np.asarray(midnights[np.asarray(days.indices)] + clock, np.float64)

    def _learn_order(self, dates: list[str]) -> None:
        found = [match for date in dates if (match := _DAY_AND_MONTH.match(date))]
        for match in found if self._day_first is None else ():
            if int(match[1]) > 12 or int(match[3]) > 12 or match[2] == ".":
                self._day_first = int(match[3]) <= 12
                return
        if self._day_first is None and (unclear := [match[0] for match in found if int(match[1]) != int(match[3])]):
            raise LabelsieveError(
                f"{self._origin}: the date {unclear[0]} could start with its day or its month; "
                "say which with --day-first or --month-first"
            )

    def _midnight(self, date: str, rest: str) -> float:
        ahead = 0
        if zone := _ZONE.search(rest):
            ahead = (int(zone[2] or 0) * 3_600 + int(zone[3] or 0) * 60) * (-1 if zone[1] == "-" else 1)
            rest = rest.replace(zone[0], "").strip()
        if not (date or rest):
            return -ahead
        if days := _DAYS.fullmatch(date):
            return int(days[1]) * TIME_UNITS["days"]
        try:
            if match := _DAY_AND_MONTH.fullmatch(date) if not rest else None:
                day, month = (match[1], match[3]) if self._day_first else (match[3], match[1])
                # As in POSIX, the years 69 to 99 are those of the last century.
                year = match[4] if len(match[4]) == 4 else datetime.strptime(match[4], "%y").year
                date = f"{year}-{month}-{day}"
            # Whatever the text leaves out is taken from the default, so two defaults show whether it is a whole date.
            one, other = (parser.parse(f"{date} {rest}", default=each, ignoretz=True) for each in _DEFAULTS)
        except (ValueError, OverflowError):
            return math.nan
        return one.replace(tzinfo=UTC).timestamp() - ahead if one == other else math.nan


def lack_zone(cells: pa.Array, unit: str | None) -> Mask:
    """The cells that give a local time. A count since 1970 is the same in every zone."""
    if not is_text(cells.type):
        is_local = not getattr(cells.type, "tz", None) and types.is_temporal(cells.type)
        return np.full(len(cells), unit == SHEET_DATES or (is_local and not types.is_duration(cells.type)))
    cells = cells.cast(pa.string())
    is_count = to_mask(pc.match_substring_regex(cells, r"^\s*[-+]?\d*[.,]?\d+([eE][-+]?\d+)?\s*$"))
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
