"""The latest events of a few sources, laid out along each one's time."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ...ledger.queries.sources import Source
from ...schemas.clock import rfc3339
from ...schemas.extraction import FIRST_DATE

_SOURCES = 6
_LANES = 8
_EVENTS_A_SOURCE = 60


class Bar(NamedTuple):
    """`left` and `width` are in percent."""

    left: float
    width: float
    about: str


class Timeline(NamedTuple):
    """A lane for each class, and None's for unknown."""

    source: str
    start: str
    end: str
    lanes: dict[str | None, list[Bar]]


def timelines(events: pa.RecordBatch, sources: Sequence[Source]) -> list[Timeline]:
    """Of the sources that have the most events, or else the most trouble."""
    by_source = defaultdict(list)
    for event in events.to_pylist():
        by_source[event["source"]].append(event)
    names = sorted((each.name for each in sources if each.name in by_source), key=lambda name: -len(by_source[name]))
    return [_timeline(name, by_source[name]) for name in names[:_SOURCES]]


def _timeline(source: str, events: list[dict[str, Any]]) -> Timeline:
    events = sorted(events, key=lambda each: each["last"])[-_EVENTS_A_SOURCE:]
    start, end = min(each["start"] for each in events), events[-1]["last"]
    scale, commonest = 100 / ((end - start) or 1), Counter(each["label"] for each in events).most_common(_LANES)
    lanes: dict[str | None, list[Bar]] = {label: [] for label, _ in commonest}
    for each in events:
        until = "and going on" if each["end"] is None else f"to {_moment(each['end'])}"
        place = scale * (each["start"] - start), scale * (each["last"] - each["start"])
        lanes.get(each["label"], []).append(Bar(*place, f"{_moment(each['start'])} {until}"))
    return Timeline(source, _moment(start), _moment(end), lanes)


def _moment(seconds: float) -> str:
    return rfc3339(seconds)[:19].replace("T", " ") if seconds >= FIRST_DATE else f"{seconds:,.10g}"
