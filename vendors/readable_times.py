"""Times as sheets and messages show them to people."""

from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from ..datasets.values.time_names import checked_zone
from ..schemas.clock import LATEST_SECONDS
from ..schemas.errors import LabelsieveError
from ..schemas.extraction import FIRST_DATE


def is_date(seconds: float) -> bool:
    """Return whether a time counts from 1970, and not from the start of a recording."""
    return FIRST_DATE <= seconds < LATEST_SECONDS


def readable_time(seconds: float, zone: tzinfo = UTC) -> str:
    """Return a date and time, or plain seconds if the clock is no date.

    The offset also keeps a spreadsheet from making a date cell of it, which it would save without its seconds.
    """
    if not is_date(seconds):
        return f"{seconds:.6f}".rstrip("0").rstrip(".")
    moment = datetime.fromtimestamp(seconds, zone)
    if moment.microsecond % 1_000:
        return moment.isoformat(" ", "microseconds")
    return moment.isoformat(" ", "milliseconds" if moment.microsecond else "seconds")


def zone_named(name: str | None) -> tzinfo:
    """Return the zone that `--time-zone` names, or UTC."""
    if name is None:
        return UTC
    if not (known := checked_zone(name)):
        raise LabelsieveError(f"--time-zone: write it as -05:00, UTC or America/Chicago (got {name!r:.60})")
    return ZoneInfo(known) if "/" in known else datetime.strptime(known, "%z").tzinfo or UTC
