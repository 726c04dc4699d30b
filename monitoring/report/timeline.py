"""The latest events of a few sources, laid out along each one's time."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...ledger.ledger import Ledger
from ...ledger.queries.sources import Source
from ...ledger.stores.streams import SqlStreams
from ...messaging.topics import open_topics
from ...schemas.errors import LabelsieveError
from ..event_record import read_record
from ..event_text import event_name, moment

_SOURCES = 6
_EVENTS_A_SOURCE = 60
_NEWEST_MESSAGES = 300
"""Of each partition, so that a long topic does not hold the report up."""


class Bar(NamedTuple):
    """One event. `left` and `width` are in percent of the time line, and `about` is shown on hovering."""

    left: float
    width: float
    about: str


class Lane(NamedTuple):
    """The events of one class. One that `is_trouble` has the unknown ones, or a sensor's problem."""

    name: str
    is_trouble: bool
    bars: list[Bar]


class Timeline(NamedTuple):
    """One source's events as the report draws them, between the times `start` and `end`."""

    source: str
    start: str
    end: str
    lanes: list[Lane]


def timelines(ledger: Ledger, stream: str, sources: Sequence[Source]) -> list[Timeline]:
    """Return a time line for each of the first few sources that has events."""
    if not (names := [source.name for source in sources[:_SOURCES]]):
        return []
    events = _latest_events(ledger, stream, names)
    by_source = {name: events.filter(pc.equal(events["source"], name))[-_EVENTS_A_SOURCE:] for name in names}
    return [
        _timeline(name, source_events.to_pylist()) for name, source_events in by_source.items() if len(source_events)
    ]


def _latest_events(ledger: Ledger, stream: str, sources: list[str]) -> pa.Table:
    """Return the sources' latest events. Where the topics cannot be read, the samples in the ledger will do."""
    read = partial(SqlStreams(ledger).read, stream, snapshot=False)
    with suppress(LabelsieveError), open_topics(ledger.settings, ledger, create=False) as topics:
        return read(lambda work: read_record(work, topics, sources, _NEWEST_MESSAGES)).events
    return read(lambda work: read_record(work, None, sources, _NEWEST_MESSAGES)).events


def _timeline(source: str, events: list[dict[str, Any]]) -> Timeline:
    """Lay events out in lanes: the classes first, and then what is unknown or a problem."""
    start = events[0]["start"]
    end = max(event["start"] if event["end"] is None else event["end"] for event in events)
    bars: defaultdict[tuple[bool, str], list[Bar]] = defaultdict(list)
    for event in events:
        is_trouble = event["label"] is None
        bars[is_trouble, event_name(event)].append(_bar(event, start, end))
    lanes = [Lane(name, is_trouble, bars[is_trouble, name]) for is_trouble, name in sorted(bars)]
    return Timeline(source, moment(start), moment(end), lanes)


def _bar(event: dict[str, Any], line_start: float, line_end: float) -> Bar:
    if event["end"] is None:
        end, until = line_end, "and going on"
    else:
        end, until = event["end"], f"to {moment(event['end'])}"
    percent_a_second = 100 / ((line_end - line_start) or 1)
    left, width = percent_a_second * (event["start"] - line_start), percent_a_second * (end - event["start"])
    return Bar(left, width, f"{moment(event['start'])} {until}")
