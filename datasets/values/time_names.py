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
_UNIT = "|".join(_SPELLINGS.values())
_TIME = r"(?:date|elapsed|relative|rel|unix|epoch|sample|local)?time(?:stamp|elapsed)?|elapsed|epoch|t"
_WITH_UNIT = re.compile(rf"(?:{_TIME})(?:in)?({_UNIT})")
_BRACKETS = re.compile(r"[(\[]([^()\[\]]*)[)\]]\s*$")
_OFFSET = re.compile(r"(?i)(?:(?<![a-z])(?:utc|gmt)(?![a-z])|(?=[-+−]\d\d:\d\d))(?: ?([-+−]) ?(\d\d?):?(\d\d)?)?")
_PLACE = re.compile(r"\b[A-Z][A-Za-z]+(?:/[A-Z][\w+-]+)+")
_ABBREVIATION = re.compile(
    r"(?<![A-Za-z])([ECMP][SD]?T|AK?[SD]T|[BHIJK]ST|[CEW]ES?T|MES?Z|MSK|A[ECW][SD]T|NZ[SD]T|SGT|HKT|SAST)(?![A-Za-z])"
)


def unit_named(word: str) -> str | None:
    """`ms` for `[ms]` or `Milliseconds`."""
    key = "" if re.search(r"[\d/]", word) else name_key(word)
    return next((unit for unit, spellings in _SPELLINGS.items() if re.fullmatch(spellings, key)), None)


def unit_in(name: str) -> str | None:
    if match := _WITH_UNIT.fullmatch(name_key(name)):
        return unit_named(match[1])
    return unit_named(match[1] if (match := _BRACKETS.search(name)) else name)


def zone_in(name: str) -> str | None:
    """As it is written. An abbreviation may stand for several zones, and need not follow the seasons."""
    place = _PLACE.search(name)
    match = _OFFSET.search(name) or (place if place and checked_zone(place[0]) else _ABBREVIATION.search(name))
    return match[0] if match else None


def checked_zone(text: str) -> str | None:
    """An offset such as -05:00 or a name such as Europe/Paris, as Arrow takes them. None for anything else."""
    if offset := _OFFSET.fullmatch(text):
        sign, hours, minutes = "+" if offset[1] in (None, "+") else "-", int(offset[2] or 0), int(offset[3] or 0)
        return f"{sign}{hours:02}:{minutes:02}" if hours < 24 and minutes < 60 else None
    try:
        return ZoneInfo(text).key if "/" in text else None
    except (LookupError, ValueError, OSError):
        return None


def is_time_name(name: str) -> bool:
    """Whether it is a name for times with a unit, a zone or a format, as `Time (sec)` is."""
    bare = re.sub(r"[(\[][\w /.-]*\w:\w[^)\]]*[)\]]", "", name.replace(zone_in(name) or "", ""))
    key = name_key(bare)
    return bool((bare != name and re.fullmatch(_TIME, key)) or (key != "ts" and _WITH_UNIT.fullmatch(key)))
