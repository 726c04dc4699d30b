"""Decodes many JSON messages of one reading each together, a field at a time.

Messages with the same fields are turned into one message of lists, which is checked as a burst is. If anything is
unusual, `raw.py` decodes the records one by one, and so finds which of them is bad.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from .. import limits
from ..arrays import Indices
from ..elements import ParsedReadings, Raw, RawReadings, Record
from ..errors import BadRecord
from .gathering import in_order_of_arrival
from .reading_fields import NUMBER_TYPES, OWN_FIELDS, SOURCE_BYTES, checked_name, parse_readings, top_channels

_FEWEST_ALIKE = 8
"""With fewer messages for each set of fields, making arrays costs more than it saves."""
_LONGEST_MESSAGE = 2**16
_BURST_FIELDS = OWN_FIELDS - {"stream", "source", "time", "channels"}

_Object = dict[str, Any]


class _UnusualError(Exception):
    """The messages are not all plain single readings."""


def decode_singles(records: Sequence[Record]) -> Raw | None:
    """Decode the records of one partition if each is a sound JSON message of one reading, and else return None."""
    if len(records) < _FEWEST_ALIKE:
        return None
    try:
        # The first message alone tells a feed of bursts, which would otherwise be parsed twice.
        _as_burst(_parsed(records[:1]))
        return _decoded(records)
    except (_UnusualError, BadRecord):
        return None


def _decoded(records: Sequence[Record]) -> Raw:
    """Decode messages of one reading each. Those that are alike are read as one burst, and then split by source."""
    messages, raw = _parsed(records), Raw()
    offsets = np.array([record.offset for record in records])
    by_source: defaultdict[tuple[str, str], list[RawReadings]] = defaultdict(list)
    for rows in _alike(messages):
        alike = [messages[row] for row in rows]
        burst, text_fields = _as_burst(alike)
        raw.text_fields.setdefault(burst.stream, set()).update(text_fields)
        places = np.array(rows)
        for source, source_rows in _by_source([message["source"] for message in alike]):
            last = records[rows[source_rows[-1]]]
            columns = offsets[places[source_rows]], burst.times[source_rows], burst.values[source_rows]
            part = RawReadings(burst.stream, source, burst.channels, None, last.partition, last.timestamp, *columns)
            by_source[burst.stream, source].append(part)
    for parts in by_source.values():
        raw.readings += in_order_of_arrival(parts, [part.offsets.tolist() for part in parts])
    return raw


def _parsed(records: Sequence[Record]) -> list[_Object]:
    """Parse each record as a JSON object."""
    values = [record.value for record in records if record.decoded is None]
    if len(values) < len(records) or _types(values) != {bytes} or max(map(len, values)) > _LONGEST_MESSAGE:
        raise _UnusualError
    try:
        messages = list(map(from_json, values))
    except ValueError:
        raise _UnusualError from None
    if _types(messages) != {dict}:
        raise _UnusualError
    return messages


def _alike(messages: list[_Object]) -> list[list[int]]:
    """Group the messages' places by their stream, and the names of their fields and channels."""
    streams, channels = (list(map(dict.get, messages, repeat(name))) for name in ("stream", "channels"))
    if not (_types(streams) <= {str, int} and _types(channels) <= {dict, type(None)}):
        raise _UnusualError
    groups = defaultdict(list)
    channel_names = [tuple(names or ()) for names in channels]
    for row, names in enumerate(zip(streams, map(tuple, messages), channel_names, strict=True)):
        groups[names].append(row)
    if len(groups) * _FEWEST_ALIKE > len(messages):
        raise _UnusualError
    return list(groups.values())


def _as_burst(alike: list[_Object]) -> tuple[ParsedReadings, set[str]]:
    """Return the readings of messages that have the same fields, under the first one's source, and the text fields."""
    first, fields = alike[0], _columns(alike)
    time_types = _types(fields.get("time", [None]))
    if _BURST_FIELDS & first.keys() or not (time_types <= {int, float} or time_types == {str}):
        raise _UnusualError
    if "channels" in fields:
        channels, text_fields = _columns(fields["channels"]), set[str]()
    else:
        names, text_fields = top_channels(first)
        channels = {name: fields[name] for name in names}
        if any(len(_types(fields[name])) > 1 for name in fields.keys() - names - OWN_FIELDS):
            raise _UnusualError
    if not all(_types(values) <= NUMBER_TYPES for values in channels.values()):
        raise _UnusualError
    stream = checked_name(first.get("stream"), "stream", limits.NAME_BYTES)
    burst = parse_readings(stream, first | {"time": fields["time"]}, channels)
    if np.isnan(burst.values).all(axis=1).any():
        raise _UnusualError
    return burst, text_fields


def _columns(objects: Sequence[_Object]) -> dict[str, list[Any]]:
    """Return the values of each field, of objects that have the same fields in the same order."""
    if _types(objects) != {dict}:
        raise _UnusualError
    names, values = objects[0], list(chain.from_iterable(map(dict.values, objects)))
    return {name: values[place :: len(names)] for place, name in enumerate(names)}


def _by_source(sources: list[Any]) -> Iterator[tuple[str, Indices]]:
    """Yield each source with its places in the list."""
    if not _types(sources) <= {str, int}:
        raise _UnusualError
    encoded = pa.array(list(map(str, sources)), pa.string()).dictionary_encode()
    codes = encoded.indices.to_numpy()
    places = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
    for source, source_places in zip(encoded.dictionary.to_pylist(), places, strict=True):
        yield checked_name(source, "source", SOURCE_BYTES), source_places


def _types(values: Sequence[Any]) -> set[type]:
    return set(map(type, values))
