"""Times are seconds since 1970 inside the program and RFC 3339 on the wire."""

from datetime import UTC, datetime

_FIRST, _LAST = -62_135_596_800, 253_402_300_799
"""The years 1 to 9999. A zone can put a timestamp just outside them."""


def rfc3339(seconds: float) -> str:
    seconds = min(max(seconds, _FIRST), _LAST)
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def seconds_of(timestamp: str) -> float:
    """Read an RFC 3339 timestamp; one without a zone is in UTC. Raises ValueError."""
    moment = datetime.fromisoformat(timestamp.strip().upper())
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def utc_day(seconds: float) -> str:
    return rfc3339(seconds)[:10]
