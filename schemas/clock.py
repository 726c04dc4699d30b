"""Times are seconds since 1970 inside the program and RFC 3339 on the wire."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from .arrays import Doubles, Mask

_Time = TypeVar("_Time", float, "Doubles")
LATEST_SECONDS = 1e11
"""The year 5138. A later time is in milliseconds, microseconds or nanoseconds."""
_FIRST, _LAST = -62_135_596_800, 253_402_300_799
"""The years 1 to 9999. A zone can put a timestamp just outside them."""


def rfc3339(seconds: float) -> str:
    """Return seconds since 1970 as a timestamp in UTC, such as `2025-03-14T15:09:26.500Z`."""
    seconds = min(max(seconds, _FIRST), _LAST)
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def seconds_of(timestamp: str) -> float:
    """Read an RFC 3339 timestamp; one without a zone is in UTC. Raises ValueError."""
    moment = datetime.fromisoformat(timestamp.strip().upper())
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def in_seconds(time: _Time) -> _Time:
    """Scale a time in milliseconds or finer to seconds, or each of an array. One too large for any unit stays."""
    while True:
        is_finer = (abs(time) >= LATEST_SECONDS) & (abs(time) < LATEST_SECONDS * 1e9)
        if not _any(is_finer):
            return time
        # Through a float, so that one whole number rounds as it would in an array.
        time = time / 1_000.0**is_finer


def _any(marked: "bool | Mask") -> bool:
    # `np.any` of one value takes as long as reading a whole message.
    return marked if isinstance(marked, bool) else bool(marked.any())


def utc_day(seconds: float) -> str:
    """Return the date in UTC, such as `2025-03-14`."""
    return rfc3339(seconds)[:10]
