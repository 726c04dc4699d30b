"""Times are seconds since 1970 inside the program and RFC 3339 on the wire."""

from datetime import UTC, datetime


def rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def seconds_of(timestamp: str) -> float:
    """Read an RFC 3339 timestamp; one without a zone is in UTC. Raises ValueError."""
    moment = datetime.fromisoformat(timestamp.strip().upper())
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def utc_day(seconds: float) -> str:
    return rfc3339(seconds)[:10]
