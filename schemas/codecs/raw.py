"""The readings and frames topics."""

import binascii
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from .. import limits
from ..arrays import Doubles
from ..elements import ERASED, Raw, RawFrame, Record, Unreadable, by_partition, dead_letter
from ..errors import BadRecord, describe
from ..records import FrameBox, Name, Topic
from . import arrow_ipc
from .gathering import Gatherer
from .reading_fields import OWN_FIELDS, SOURCE_BYTES, checked_name, checked_times, parse_readings, top_channels
from .samples import json_of, parse_json, split_to_size
from .single_readings import decode_singles

_DOUBLE, _TEXT = pa.float64(), pa.string()
_BOXES, _NAME = TypeAdapter(list[FrameBox]), TypeAdapter(Name)
_MOST_TEXT_FIELDS, _LONGEST_TEXT_FIELD = 100, 80
"""How many names a poll keeps for each stream, and how many characters of each."""


def decode_raw(records: Iterable[Record]) -> Raw:
    """Decode a poll's readings and frames. A message that is bad in any part becomes a dead letter whole."""
    raw, gatherer = Raw(), Gatherer()
    for partition, own in by_partition(records).items():
        together = decode_singles(own) if partition.topic == Topic.READINGS else None
        if together is None:
            for record in own:
                _decode_record(record, raw, gatherer)
            continue
        raw.readings += together.readings
        for stream, text_fields in together.text_fields.items():
            _note_text_fields(raw, stream, text_fields)
    raw.readings += gatherer.finish()
    return raw


def _decode_record(record: Record, raw: Raw, gatherer: Gatherer) -> None:
    """Give the record's readings to the gatherer, and all else to `raw`."""
    if record.decoded is not None:
        for readings in record.decoded.readings:
            gatherer.add(record, readings)
        for name, text_fields in record.decoded.text_fields.items():
            _note_text_fields(raw, name, text_fields)
        return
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
        if name not in OWN_FIELDS and (kind := column.type) != _TEXT
    }
    yield {"channels": channels} | ({"time": table.column("time").to_numpy()} if "time" in names else {})


def _note_text_fields(raw: Raw, stream: str, names: Collection[str]) -> None:
    if not names:
        return
    noted = raw.text_fields.setdefault(stream, set())
    if len(noted) < _MOST_TEXT_FIELDS and not noted.issuperset(names):
        for name in sorted(names):
            if len(noted) < _MOST_TEXT_FIELDS:
                shown = name[:_LONGEST_TEXT_FIELD]
                noted.add(shown if shown.isprintable() else repr(shown)[:_LONGEST_TEXT_FIELD])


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
    times = [None] if message.get("time") is None else checked_times(message["time"]).tolist()
    if len(times) != 1:
        raise BadRecord("bad_field", "a frame has one time")
    source = checked_name(message.get("source"), "source", SOURCE_BYTES)
    return RawFrame(stream, source, record.partition, record.offset, times[0], image, uri, found, label)
