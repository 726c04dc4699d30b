"""The latest events of a few sources, laid out along each one's time."""

from collections.abc import Sequence
from contextlib import suppress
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
    """`left` and `width` are in percent."""

    left: float
    width: float
    about: str


class Lane(NamedTuple):
    """The events of one class. One that `is_trouble` has the unknown ones, or a sensor's problem."""

    name: str
    is_trouble: bool
    bars: list[Bar]


class Timeline(NamedTuple):
    source: str
    start: str
    end: str
    lanes: list[Lane]


def timelines(ledger: Ledger, stream: str, sources: Sequence[Source]) -> list[Timeline]:
    """Return those of the first few sources that have events."""
    if not (names := [each.name for each in sources[:_SOURCES]]):
        return []
    events = _latest_events(ledger, stream, names)
    by_source = {name: events.filter(pc.equal(events["source"], name))[-_EVENTS_A_SOURCE:] for name in names}
    return [_timeline(name, own.to_pylist()) for name, own in by_source.items() if len(own)]


def _latest_events(ledger: Ledger, stream: str, sources: list[str]) -> pa.Table:
    """Where the topics cannot be read, the samples in the ledger will do."""
    streams = SqlStreams(ledger)
    with suppress(LabelsieveError), open_topics(ledger.settings, ledger, create=False) as topics:
        return streams.read(stream, lambda work: read_record(work, topics, sources, _NEWEST_MESSAGES)).events
    return streams.read(stream, lambda work: read_record(work, None, sources, _NEWEST_MESSAGES)).events


def _timeline(source: str, events: list[dict[str, Any]]) -> Timeline:
    start, end = events[0]["start"], max(each["start"] if each["end"] is None else each["end"] for each in events)
    scale, kinds = 100 / ((end - start) or 1), [(each["label"] is None, event_name(each)) for each in events]
    bars: dict[tuple[bool, str], list[Bar]] = {kind: [] for kind in sorted(set(kinds))}
    for kind, each in zip(kinds, events, strict=True):
        last, until = (end, "and going on") if each["end"] is None else (each["end"], f"to {moment(each['end'])}")
        place = scale * (each["start"] - start), scale * (last - each["start"])
        bars[kind].append(Bar(*place, f"{moment(each['start'])} {until}"))
    lanes = [Lane(name, is_trouble, own) for (is_trouble, name), own in bars.items()]
    return Timeline(source, moment(start), moment(end), lanes)
