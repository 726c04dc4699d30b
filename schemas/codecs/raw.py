"""The readings and frames topics."""

import binascii
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from .. import limits
from ..arrays import Doubles
from ..clock import seconds_of
from ..errors import BadRecord, describe
from ..events import ERASED, Raw, RawFrame, RawReadings, Record, Unreadable, dead_letter
from ..extraction import FIRST_DATE
from ..partition import Partition
from ..records import FrameBox, Name, ReadingBurst, Topic
from . import arrow_ipc
from .mapping import LATEST_SECONDS
from .samples import parse_json, split_to_size

_DOUBLE, _TEXT = pa.float64(), pa.string()
_FIELDS = frozenset(ReadingBurst.model_fields)
_NUMBERS = {float, int, bool, type(None)}
_BOXES, _NAME = TypeAdapter(list[FrameBox]), TypeAdapter(Name)
_UNDATED = "the time is no date, so a restarted job could not cut the same windows; send seconds since 1970, or `first`"


class _Series(NamedTuple):
    stream: str
    source: str
    channels: tuple[str, ...]
    first: tuple[float, ...] | None
    partition: Partition


@dataclass
class _Singles:
    """Messages of one reading each, which are gathered since arrays of one would cost more than all else."""

    offsets: list[int] = field(default_factory=list)
    rows: list[list[Any]] = field(default_factory=list)
    stamp: float = 0


def decode_raw(records: Iterable[Record]) -> Raw:
    """A message that is bad in any part becomes a dead letter whole."""
    raw, singles = Raw(), defaultdict[_Series, _Singles](_Singles)
    for record in records:
        stream = None
        try:
            for message in _messages(record):
                stream = _name(message, "stream", limits.NAME_BYTES)
                if record.partition.topic == Topic.FRAMES:
                    raw.frames.append(_frame(record, stream, message))
                else:
                    _add_readings(record, stream, message, raw, singles)
        except BadRecord as error:
            place = record.partition, record.offset, record.value
            raw.letters.append((record.partition, dead_letter(error.reason, error.detail, *place, stream=stream)))
    raw.readings = list(_joined(raw.readings))
    for series, own in singles.items():
        rows = np.array(own.rows, np.float64)
        raw.readings.append(RawReadings(*series, own.stamp, np.array(own.offsets), rows[:, 0], rows[:, 1:]))
    return raw


def _joined(bursts: list[RawReadings]) -> Iterator[RawReadings]:
    """A source's bursts that follow each other, as one. Each costs as much to take in as a thousand readings."""
    latest: dict[tuple[str, str], list[RawReadings]] = {}
    runs: list[list[RawReadings]] = []
    for burst in bursts:
        run = latest.get(burst[:2])
        if not (run and run[-1][:5] == burst[:5] and run[-1].times[-1] < burst.times[0]):
            runs.append(run := [])
            latest[burst[:2]] = run
        run.append(burst)
    for run in runs:
        columns = zip(*(each[6:] for each in run), strict=True)
        yield run[0] if len(run) == 1 else RawReadings(*run[-1][:6], *map(np.concatenate, columns))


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


def _add_readings(
    record: Record, stream: str, message: dict[str, Any], raw: Raw, singles: defaultdict[_Series, _Singles]
) -> None:
    if (channels := message.get("channels")) is None:
        own = (each for each in message.items() if each[0] not in _FIELDS)
        channels = {name: value for name, value in own if type(value) in _NUMBERS or type(value) is list}
    if not (isinstance(channels, dict) and 0 < len(channels) <= limits.CHANNELS):
        raise BadRecord("bad_field", f"channels must give the values of 1 to {limits.CHANNELS:,} channels by name")
    first = None if message.get("first") is None else tuple(_numbers(message["first"], "first").tolist())
    series = _Series(stream, _name(message, "source"), tuple(channels), first, record.partition)
    time, values = message.get("time"), list(channels.values())
    if type(time) is str:
        time = _seconds(time)
    is_plain = type(time) in (float, int) and FIRST_DATE <= time < LATEST_SECONDS  # type: ignore[operator]
    if is_plain and set(map(type, values)) <= _NUMBERS and all(each is None or abs(each) < 1e300 for each in values):
        if values.count(None) == len(values):
            raise BadRecord("bad_features", "no channel has a value")
        own_singles = singles[series]
        own_singles.offsets.append(record.offset)
        own_singles.rows.append([time, *values])
        own_singles.stamp = record.timestamp
        return
    times, matrix = _burst(message, time, channels)
    if len(times):
        if not first and times.min() < FIRST_DATE:
            raise BadRecord("bad_field", _UNDATED)
        raw.readings.append(RawReadings(*series, record.timestamp, np.full(len(times), record.offset), times, matrix))


def _burst(message: dict[str, Any], time: Any, channels: dict[str, Any]) -> tuple[Doubles, Doubles]:
    given = {
        name: _numbers(value, f"the channel {name!r:.80}") for name, value in channels.items() if value is not None
    }
    if len(sizes := set(map(len, given.values()))) != 1:
        raise BadRecord("bad_features", "the channels differ in length" if sizes else "no channel has a value")
    [count] = sizes
    if count * len(channels) > limits.JSON_VALUES:
        raise BadRecord("too_large", f"the message has more values than the limit of {limits.JSON_VALUES:,}")
    start = time if message.get("start") is None else message["start"]
    if start is None:
        raise BadRecord("bad_field", "a reading needs a time, or a start and a rate")
    times = _times(start)
    if len(times) == 1 < count:
        rate = _numbers(message.get("rate"), "rate")
        if not (len(rate) == 1 and 0 < rate[0] < np.inf):
            raise BadRecord("bad_field", f"{count:,} readings need a time each, or a positive rate")
        times = times[0] + np.arange(count) / rate[0]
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
    return RawFrame(
        stream, _name(message, "source"), record.partition, record.offset, times[0], image, uri, found, label
    )


def _name(message: dict[str, Any], name: str, most: int = limits.ID_BYTES - 100) -> str:
    """A source leaves room for the rest of its samples' ids."""
    text = str(value) if type(value := message.get(name)) is int else value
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
    each = given if isinstance(given, list | np.ndarray) else [given]
    if len(each) and isinstance(each[0], str):
        each = [_seconds(own) if isinstance(own, str) else own for own in each]
    times = _numbers(each, "time")
    if not (latest := np.abs(times).max(initial=0)) < LATEST_SECONDS * 1e9:
        raise BadRecord("bad_field", "a time is missing, or is no moment")
    while latest >= LATEST_SECONDS and (finer := np.abs(times) >= LATEST_SECONDS).any():
        times = np.where(finer, times / 1_000, times)
    return times


def _numbers(value: Any, what: str) -> Doubles:
    try:
        if (numbers := np.array(value, np.float64, copy=None, ndmin=1)).ndim == 1:
            return numbers
    except (ValueError, TypeError, OverflowError):
        pass
    raise BadRecord("bad_features", f"{what} must be a number or a list of numbers")
