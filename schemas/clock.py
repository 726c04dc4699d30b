"""Times are seconds since 1970 inside the program and RFC 3339 on the wire."""

from datetime import UTC, datetime

LATEST_SECONDS = 1e11
"""The year 5138. A later time is in milliseconds, microseconds or nanoseconds."""
_FIRST, _LAST = -62_135_596_800, 253_402_300_799
"""The years 1 to 9999. A zone can put a timestamp just outside them."""


def rfc3339(seconds: float) -> str:
    seconds = min(max(seconds, _FIRST), _LAST)
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def seconds_of(timestamp: str) -> float:
    """Read an RFC 3339 timestamp; one without a zone is in UTC. Raises ValueError."""
    moment = datetime.fromisoformat(timestamp.strip().upper())
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def in_seconds(time: float) -> float:
    """Scale a time in milliseconds or finer to seconds. One that is too large for any unit stays as it is."""
    while LATEST_SECONDS <= abs(time) < LATEST_SECONDS * 1e9:
        time /= 1_000
    return time


def utc_day(seconds: float) -> str:
    return rfc3339(seconds)[:10]
