"""Checks the fields of one message of readings, whatever format or shape it came in."""

import math
from typing import Any

import numpy as np

from .. import limits
from ..arrays import Doubles
from ..clock import LATEST_SECONDS, in_seconds, seconds_of
from ..elements import ParsedReadings
from ..errors import BadRecord
from ..extraction import FIRST_DATE
from ..records import ReadingBurst

NUMBER_TYPES = frozenset({float, int, bool, type(None)})
"""The types of a channel's value. None is a missing one."""
OWN_FIELDS = frozenset(ReadingBurst.model_fields)
"""The fields of a message that are no channels."""
SOURCE_BYTES = limits.ID_BYTES - 100
"""A source leaves room for the rest of its samples' ids."""
_UNDATED = "the time is no date, so a restarted job could not cut the same windows; send seconds since 1970, or `first`"


def top_channels(message: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """Return the channels of a message without `channels`, which are its other numbers, and its text fields' names."""
    channels, text_fields = {}, set()
    for name, value in message.items():
        if name in OWN_FIELDS:
            continue
        if type(value) in NUMBER_TYPES or type(value) in (list, memoryview):
            channels[name] = value
        elif type(value) is str:
            text_fields.add(name)
    return channels, text_fields


def parse_readings(stream: str, message: dict[str, Any], channels: Any) -> ParsedReadings:
    """Check the values of `channels` by name, and the source and times that `message` gives them. Raises BadRecord."""
    if not (isinstance(channels, dict) and 0 < len(channels) <= limits.CHANNELS):
        raise BadRecord("bad_field", f"channels must give the values of 1 to {limits.CHANNELS:,} channels by name")
    first = None if message.get("first") is None else _first_reading(message["first"])
    source = checked_name(message.get("source"), "source", SOURCE_BYTES)
    start = message.get("start")
    time: Any = start if message.get("time") is None else message["time"]
    if type(time) is str:
        time = _seconds(time)
    values = list(channels.values())
    # One sound reading is the usual message, and needs no arrays.
    if type(time) in (float, int) and _is_one_reading(values):
        seconds = time if time < LATEST_SECONDS else in_seconds(time)
        if (0 if first else FIRST_DATE) <= seconds < LATEST_SECONDS:
            return ParsedReadings(stream, source, tuple(channels), first, seconds, values)
    times, matrix = _burst(message, time if start is None else start, channels)
    if len(times) and not first and times.min() < FIRST_DATE:
        raise BadRecord("bad_field", _UNDATED)
    return ParsedReadings(stream, source, tuple(channels), first, times, matrix)


def checked_name(value: Any, name: str, most: int) -> str:
    """Return the value of the field `name` as text of at most `most` bytes. Raises BadRecord."""
    text = str(value) if type(value) is int else value
    if not (type(text) is str and text and "\0" not in text and len(text.encode()) <= most):
        reason = "bad_envelope" if name == "stream" else "bad_field"
        raise BadRecord(reason, f"{name} must be text of 1 to {most:,} bytes, with no NUL character")
    return text


def checked_rate(rate: Any, count: int) -> float:
    """Return the readings a second of `count` readings that share one time. Raises BadRecord."""
    rates = _numbers(rate, "rate")
    if not (len(rates) == 1 and 0 < rates[0] < np.inf):
        raise BadRecord("bad_field", f"{count:,} readings need a time each, or a positive rate")
    return float(rates[0])


def checked_times(value: Any) -> Doubles:
    """Return a time, or each of a list, in seconds. Raises BadRecord."""
    if type(value) in (float, int) and 0 <= value < LATEST_SECONDS:
        return np.array([value], np.float64)
    listed = value if isinstance(value, list | np.ndarray) else [value]
    if len(listed) and isinstance(listed[0], str):
        listed = [_seconds(time) if isinstance(time, str) else time for time in listed]
    times = _numbers(listed, "time")
    latest = np.abs(times).max(initial=0)
    if not latest < LATEST_SECONDS * 1e9:
        raise BadRecord("bad_field", "a time is missing, or is no moment")
    return times if latest < LATEST_SECONDS else in_seconds(times)


def _first_reading(first: Any) -> tuple[float, ...] | None:
    """Return what names a recording. A missing value is 0, as NaN would not equal itself in the next message."""
    numbers = _numbers(first, "first").tolist()
    if not numbers:
        return None
    if not abs(numbers[0]) < LATEST_SECONDS:
        raise BadRecord("bad_field", "first must begin with the time of the recording's first reading, in seconds")
    return tuple(0.0 if math.isnan(number) else number for number in numbers)


def _is_one_reading(values: list[Any]) -> bool:
    """Return whether each value is missing or a number that fits a float, and not all are missing."""
    has_number = False
    for value in values:
        if type(value) is float or (type(value) in (int, bool) and abs(value) < 1e300):
            has_number = True
        elif value is not None:
            return False
    return has_number


def _burst(message: dict[str, Any], start: Any, channels: dict[str, Any]) -> tuple[Doubles, Doubles]:
    """Return the times and the (readings, channels) values of lists. `start` is one time, or one for each."""
    columns = {
        name: _numbers(value, f"the channel {name!r:.80}") for name, value in channels.items() if value is not None
    }
    sizes = set(map(len, columns.values()))
    if len(sizes) != 1:
        raise BadRecord("bad_features", "the channels differ in length" if sizes else "no channel has a value")
    [count] = sizes
    if count * len(channels) > limits.JSON_VALUES:
        raise BadRecord("too_large", f"the message has more values than the limit of {limits.JSON_VALUES:,}")
    if start is None:
        raise BadRecord("bad_field", "a reading needs a time, or a start and a rate")
    times = checked_times(start)
    if len(times) == 1 < count:
        times = times[0] + np.arange(count) / checked_rate(message.get("rate"), count)
    if len(times) != count:
        raise BadRecord("bad_field", f"there are {len(times):,} times for {count:,} readings")
    return times, np.array([columns[name] if name in columns else np.full(count, np.nan) for name in channels]).T.copy()


def _seconds(timestamp: str) -> float:
    try:
        return float(timestamp) if timestamp.replace(".", "", 1).isdecimal() else seconds_of(timestamp)
    except ValueError:
        raise BadRecord("bad_field", f"{timestamp!r:.60} is not a time") from None


def _numbers(value: Any, what: str) -> Doubles:
    """Return a number or a list of them as an array. `what` names it in the BadRecord for anything else."""
    try:
        if (numbers := np.array(value, np.float64, copy=None, ndmin=1)).ndim == 1:
            return numbers
    except (ValueError, TypeError, OverflowError):
        pass
    raise BadRecord("bad_features", f"{what} must be a number or a list of numbers")
