"""What the name of a column of times says of their unit and zone."""

import re
from zoneinfo import ZoneInfo

from ...schemas.spelling import name_key

_SPELLINGS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|millisecs?|milliseconds?",
    "us": "[uμ]s|[uμ]secs?|micros|microsecs?|microseconds?",
    "ns": "ns|nsecs?|nanos|nanoseconds?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    "days": "days?",
}
"""By unit, a pattern for the keys of its names."""
_UNIT = "|".join(_SPELLINGS.values())
_TIME = r"(?:date|elapsed|relative|rel|unix|epoch|sample|local)?time(?:stamp|elapsed)?|elapsed|epoch|t"
"""The key of `Time`, `unix_timestamp` or `elapsed`."""
_WITH_UNIT = re.compile(rf"(?:{_TIME})(?:in)?({_UNIT})")
"""The key of `time_ms` or `Elapsed in seconds`."""
_BRACKETS = re.compile(r"[(\[]([^()\[\]]*)[)\]]\s*$")
"""What stands in the last brackets of `Uptime [ms]`."""
_OFFSET = re.compile(r"(?i)(?:(?<![a-z])(?:utc|gmt)(?![a-z])|(?=[-+−]\d\d:\d\d))(?: ?([-+−]) ?(\d\d?):?(\d\d)?)?")
"""`UTC`, `GMT+1` or `-05:00`."""
_PLACE = re.compile(r"\b[A-Z][A-Za-z]+(?:/[A-Z][\w+-]+)+")
"""`Europe/Berlin`."""
_ABBREVIATION = re.compile(
    r"(?<![A-Za-z])([ECMP][SD]?T|AK?[SD]T|[BHIJK]ST|[CEW]ES?T|MES?Z|MSK|A[ECW][SD]T|NZ[SD]T|SGT|HKT|SAST)(?![A-Za-z])"
)
"""`EST`, `CEST`."""
_FORMAT = re.compile(r"[(\[][\w /.-]*\w:\w[^)\]]*[)\]]")
"""The brackets of `Time (hh:mm:ss)`."""
_NO_PLAIN_UNIT = re.compile(r"[\d/]")
"""Found in `10 ms` and `m/s`, whose keys would pass for units of time."""


def unit_named(word: str) -> str | None:
    """Return the unit of time that a word names, such as `ms` for `[ms]` or `Milliseconds`, or else None."""
    key = "" if _NO_PLAIN_UNIT.search(word) else name_key(word)
    return next((unit for unit, spellings in _SPELLINGS.items() if re.fullmatch(spellings, key)), None)


def unit_in(name: str) -> str | None:
    """Return the unit of time in a column's name, such as `time_ms`, `Uptime [s]` or `seconds`, or else None."""
    if match := _WITH_UNIT.fullmatch(name_key(name)):
        return unit_named(match[1])
    bracketed = _BRACKETS.search(name)
    return unit_named(bracketed[1] if bracketed else name)


def zone_in(name: str) -> str | None:
    """Return the time zone in a column's name as it is written, or None.

    An abbreviation may stand for several zones, and need not follow the seasons.
    """
    place = _PLACE.search(name)
    match = _OFFSET.search(name) or (place if place and checked_zone(place[0]) else _ABBREVIATION.search(name))
    return match[0] if match else None


def checked_zone(text: str) -> str | None:
    """Return an offset such as -05:00 or a name such as Europe/Paris as Arrow takes it, or None for anything else."""
    if offset := _OFFSET.fullmatch(text):
        sign, hours, minutes = "+" if offset[1] in (None, "+") else "-", int(offset[2] or 0), int(offset[3] or 0)
        return f"{sign}{hours:02}:{minutes:02}" if hours < 24 and minutes < 60 else None
    try:
        return ZoneInfo(text).key if "/" in text else None
    except (LookupError, ValueError, OSError):
        return None


def is_time_name(name: str) -> bool:
    """Whether it is a name for times with a unit, a zone or a format, as `Time (sec)` is."""
    bare = _FORMAT.sub("", name.replace(zone_in(name) or "", ""))
    key = name_key(bare)
    return bool((bare != name and re.fullmatch(_TIME, key)) or (key != "ts" and _WITH_UNIT.fullmatch(key)))
