"""The readings and frames topics."""

import binascii
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from .. import limits
from ..arrays import Doubles
from ..clock import LATEST_SECONDS, in_seconds, seconds_of
from ..errors import BadRecord, describe
from ..events import ERASED, ParsedReadings, Raw, RawFrame, Record, Unreadable, dead_letter
from ..extraction import FIRST_DATE
from ..records import FrameBox, Name, ReadingBurst, Topic
from . import arrow_ipc
from .gathering import Gatherer
from .samples import json_of, parse_json, split_to_size

NUMBER_TYPES = frozenset({float, int, bool, type(None)})
"""Of a channel's value. None is a missing one."""
_DOUBLE, _TEXT = pa.float64(), pa.string()
_FIELDS = frozenset(ReadingBurst.model_fields)
_BOXES, _NAME = TypeAdapter(list[FrameBox]), TypeAdapter(Name)
_SOURCE_BYTES = limits.ID_BYTES - 100
"""A source leaves room for the rest of its samples' ids."""
_MOST_TEXT_FIELDS, _LONGEST_TEXT_FIELD = 100, 80
"""How many names a poll keeps for each stream, and how many characters of each."""
_UNDATED = "the time is no date, so a restarted job could not cut the same windows; send seconds since 1970, or `first`"


def decode_raw(records: Iterable[Record]) -> Raw:
    """Decode a poll's readings and frames. A message that is bad in any part becomes a dead letter whole."""
    raw, gatherer = Raw(), Gatherer()
    for record in records:
        if record.decoded is not None:
            for readings in record.decoded.readings:
                gatherer.add(record, readings)
            for name, text_fields in record.decoded.text_fields.items():
                _note_text_fields(raw, name, text_fields)
            continue
        stream = None
        try:
            for message in _messages(record):
                stream = checked_name(message.get("stream"), "stream", limits.NAME_BYTES)
                if record.partition.topic == Topic.FRAMES:
                    raw.frames.append(_frame(record, stream, message))
                    continue
                if (channels := message.get("channels")) is None:
                    channels, text_fields = top_channels(message)
                    _note_text_fields(raw, stream, text_fields)
                gatherer.add(record, parse_readings(stream, message, channels))
        except BadRecord as error:
            place = record.partition, record.offset, record.value
            raw.letters.append((record.partition, dead_letter(error.reason, error.detail, *place, stream=stream)))
    raw.readings = gatherer.finish()
    return raw


def own_values(record: Record) -> list[bytes]:
    """Return a record as messages in labelsieve's own format. That of a gateway can make several, or none."""
    if record.decoded is None:
        return [record.value]
    values = []
    for stream, source, names, first, times, numbers in record.decoded.readings:
        if type(numbers) is not list:
            times, numbers = times.tolist(), numbers.T.tolist()
        message = {
            "stream": stream,
            "source": source,
            "time": times,
            "channels": dict(zip(names, numbers, strict=True)),
        }
        values.append(json_of(message | ({"first": first} if first else {})))
    return values


def encode_readings(
    stream: str, source: str, channels: Sequence[str], times: Doubles, values: Doubles, first: Sequence[float] | None
) -> list[bytes]:
    """Arrow messages of a size that Kafka takes."""
    about = {"stream": stream, "source": source} | ({"first": ",".join(map(repr, first))} if first else {})
    own = pa.StructArray.from_arrays(list(np.ascontiguousarray(values.T)), channels)
    rows = pa.record_batch([times, own], ["time", "channels"])
    return [arrow_ipc.write(part.replace_schema_metadata(about)) for part in split_to_size(rows)]


def _messages(record: Record) -> Iterator[dict[str, Any]]:
    """Arrow's metadata has the fields that its rows share. Its readings come by source, in arrays."""
    if type(record.value) is Unreadable:
        raise record.value.error
    if not arrow_ipc.is_arrow(record.value):
        yield from () if record.value == ERASED else [parse_json(record.value)]
        return
    table = arrow_ipc.read(record.value)
    schema = table.schema
    try:
        shared: dict[str, Any] = {name.decode(): text.decode() for name, text in (schema.metadata or {}).items()}
        shared |= {name: np.array(shared[name].split(","), float).tolist() for name in ("first",) if name in shared}
        if "time" in schema.names and pa.types.is_timestamp(schema.field("time").type):
            micros = table["time"].cast(pa.timestamp("us"), safe=False).cast(pa.int64()).to_numpy()
            table = table.drop_columns("time").append_column("time", pa.array(micros // 10**6 + micros % 10**6 / 1e6))
        if record.partition.topic == Topic.FRAMES:
            messages = [shared | row for row in table.to_pylist()]
        else:
            messages = [shared | burst for burst in _bursts(table)]
    except (ValueError, KeyError, pa.ArrowException) as error:
        raise BadRecord("bad_field", f"the Arrow message cannot be read: {error!s:.200}") from None
    yield from messages


def _bursts(table: pa.Table) -> Iterator[dict[str, Any]]:
    if "source" in (names := table.schema.names):
        sources = table["source"].combine_chunks().dictionary_encode(null_encoding="encode")
        order = np.argsort(sources.indices, kind="stable")
        for source, rows in zip(
            sources.dictionary.to_pylist(), np.split(order, np.bincount(sources.indices).cumsum()[:-1]), strict=False
        ):
            yield from (each | {"source": source} for each in _bursts(table.drop_columns("source").take(rows)))
        return
    own = table.select(["channels"]).flatten() if "channels" in names else table
    channels = {
        name.removeprefix("channels."): (column if kind == _DOUBLE else column.cast(_DOUBLE)).to_numpy()
        for name, column in zip(own.schema.names, own.columns, strict=True)
        if name not in _FIELDS and (kind := column.type) != _TEXT
    }
    yield {"channels": channels} | ({"time": table.column("time").to_numpy()} if "time" in names else {})


def top_channels(message: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """Return the channels of a message without `channels`, which are its other numbers, and its text fields' names."""
    channels, text_fields = {}, set()
    for name, value in message.items():
        if name in _FIELDS:
            continue
        if type(value) in NUMBER_TYPES or type(value) in (list, memoryview):
            channels[name] = value
        elif type(value) is str:
            text_fields.add(name)
    return channels, text_fields


def _note_text_fields(raw: Raw, stream: str, names: Collection[str]) -> None:
    if not names:
        return
    noted = raw.text_fields.setdefault(stream, set())
    if len(noted) < _MOST_TEXT_FIELDS and not noted.issuperset(names):
        for name in sorted(names):
            if len(noted) < _MOST_TEXT_FIELDS:
                shown = name[:_LONGEST_TEXT_FIELD]
                noted.add(shown if shown.isprintable() else repr(shown)[:_LONGEST_TEXT_FIELD])


def parse_readings(stream: str, message: dict[str, Any], channels: Any) -> ParsedReadings:
    """Check the values of `channels` by name, and the source and times that `message` gives them. Raises BadRecord."""
    if not (isinstance(channels, dict) and 0 < len(channels) <= limits.CHANNELS):
        raise BadRecord("bad_field", f"channels must give the values of 1 to {limits.CHANNELS:,} channels by name")
    first = None if message.get("first") is None else _first_reading(message["first"])
    source = checked_name(message.get("source"), "source", _SOURCE_BYTES)
    start = message.get("start")
    time: Any = start if message.get("time") is None else message["time"]
    if type(time) is str:
        time = _seconds(time)
    if type(time) in (float, int) and _is_one_reading(values := list(channels.values())):
        seconds = time if time < LATEST_SECONDS else in_seconds(time)
        if (0 if first else FIRST_DATE) <= seconds < LATEST_SECONDS:
            return ParsedReadings(stream, source, tuple(channels), first, seconds, values)
    times, matrix = _burst(message, time if start is None else start, channels)
    if len(times) and not first and times.min() < FIRST_DATE:
        raise BadRecord("bad_field", _UNDATED)
    return ParsedReadings(stream, source, tuple(channels), first, times, matrix)


def _first_reading(given: Any) -> tuple[float, ...] | None:
    """Return what names a recording. A missing value is 0, as NaN would not equal itself in the next message."""
    numbers = _numbers(given, "first").tolist()
    if not numbers:
        return None
    if not abs(numbers[0]) < LATEST_SECONDS:
        raise BadRecord("bad_field", "first must begin with the time of the recording's first reading, in seconds")
    return tuple(0.0 if math.isnan(number) else number for number in numbers)


def _is_one_reading(values: list[Any]) -> bool:
    """Return whether each value is missing or a number that fits a float, and not all are missing."""
    has_number = False
    for value in values:
        if type(value) is float or (type(value) in (int, bool) and abs(value) < 1e300):
            has_number = True
        elif value is not None:
            return False
    return has_number


def checked_rate(rate: Any, count: int) -> float:
    """Return the readings a second of `count` readings that share one time. Raises BadRecord."""
    rates = _numbers(rate, "rate")
    if not (len(rates) == 1 and 0 < rates[0] < np.inf):
        raise BadRecord("bad_field", f"{count:,} readings need a time each, or a positive rate")
    return float(rates[0])


def _burst(message: dict[str, Any], start: Any, channels: dict[str, Any]) -> tuple[Doubles, Doubles]:
    given = {
        name: _numbers(value, f"the channel {name!r:.80}") for name, value in channels.items() if value is not None
    }
    if len(sizes := set(map(len, given.values()))) != 1:
        raise BadRecord("bad_features", "the channels differ in length" if sizes else "no channel has a value")
    [count] = sizes
    if count * len(channels) > limits.JSON_VALUES:
        raise BadRecord("too_large", f"the message has more values than the limit of {limits.JSON_VALUES:,}")
    if start is None:
        raise BadRecord("bad_field", "a reading needs a time, or a start and a rate")
    times = _times(start)
    if len(times) == 1 < count:
        times = times[0] + np.arange(count) / checked_rate(message.get("rate"), count)
    if len(times) != count:
        raise BadRecord("bad_field", f"there are {len(times):,} times for {count:,} readings")
    return times, np.array([given[name] if name in given else np.full(count, np.nan) for name in channels]).T.copy()


def _frame(record: Record, stream: str, message: dict[str, Any]) -> RawFrame:
    image, uri, boxes = message.get("image") or None, message.get("uri") or None, message.get("boxes") or []
    if not (isinstance(image, str | bytes) or (image is None and isinstance(uri, str))):
        raise BadRecord("bad_field", "a frame needs an image, or the uri of one")
    if not isinstance(boxes, list) or len(boxes) > limits.BOXES:
        raise BadRecord("too_large", f"boxes must be a list of at most {limits.BOXES:,}")
    try:
        if isinstance(image, str):
            image = binascii.a2b_base64(image.rpartition(",")[2].replace("-", "+").replace("_", "/") + "==")
        named = [dict(zip(FrameBox.model_fields, each, strict=False)) if type(each) is list else each for each in boxes]
        found = [tuple(dict(each).values()) for each in _BOXES.validate_python(named)]
        label = None if message.get("label") in (None, "") else _NAME.validate_python(message["label"])
    except ValidationError as error:
        raise BadRecord("bad_field", f"boxes or label: {describe(error)}") from None
    except ValueError:
        raise BadRecord("bad_field", "image must be base64") from None
    times = [None] if message.get("time") is None else _times(message["time"]).tolist()
    if len(times) != 1:
        raise BadRecord("bad_field", "a frame has one time")
    source = checked_name(message.get("source"), "source", _SOURCE_BYTES)
    return RawFrame(stream, source, record.partition, record.offset, times[0], image, uri, found, label)


def checked_name(value: Any, name: str, most: int) -> str:
    """Return the value of the field `name` as text of at most `most` bytes. Raises BadRecord."""
    text = str(value) if type(value) is int else value
    if not (type(text) is str and text and "\0" not in text and len(text.encode()) <= most):
        reason = "bad_envelope" if name == "stream" else "bad_field"
        raise BadRecord(reason, f"{name} must be text of 1 to {most:,} bytes, with no NUL character")
    return text


def _seconds(timestamp: str) -> float:
    try:
        return float(timestamp) if timestamp.replace(".", "", 1).isdecimal() else seconds_of(timestamp)
    except ValueError:
        raise BadRecord("bad_field", f"{timestamp!r:.60} is not a time") from None


def _times(given: Any) -> Doubles:
    if type(given) in (float, int) and 0 <= given < LATEST_SECONDS:
        return np.array([given], np.float64)
    each = given if isinstance(given, list | np.ndarray) else [given]
    if len(each) and isinstance(each[0], str):
        each = [_seconds(own) if isinstance(own, str) else own for own in each]
    times = _numbers(each, "time")
    if not (latest := np.abs(times).max(initial=0)) < LATEST_SECONDS * 1e9:
        raise BadRecord("bad_field", "a time is missing, or is no moment")
    return times if latest < LATEST_SECONDS else in_seconds(times)


def _numbers(value: Any, what: str) -> Doubles:
    try:
        if (numbers := np.array(value, np.float64, copy=None, ndmin=1)).ndim == 1:
            return numbers
    except (ValueError, TypeError, OverflowError):
        pass
    raise BadRecord("bad_features", f"{what} must be a number or a list of numbers")
