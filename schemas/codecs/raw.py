"""The readings and frames topics: their records to what Extract takes in, and readings to messages."""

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
    for partition, partition_records in by_partition(records).items():
        together = decode_singles(partition_records) if partition.topic == Topic.READINGS else None
        if together is None:
            for record in partition_records:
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
    """Return one source's readings as Arrow messages of a size that Kafka takes.

    `times` are in seconds, and `values` is (readings, channels). `first` names a recording whose times are no dates.
    """
    about = {"stream": stream, "source": source} | ({"first": ",".join(map(repr, first))} if first else {})
    by_channel = pa.StructArray.from_arrays(list(np.ascontiguousarray(values.T)), channels)
    rows = pa.record_batch([times, by_channel], ["time", "channels"])
    return [arrow_ipc.write(part.replace_schema_metadata(about)) for part in split_to_size(rows)]


def _messages(record: Record) -> list[dict[str, Any]]:
    """Return a record as messages in the shape of the JSON ones. Raises BadRecord."""
    if type(record.value) is Unreadable:
        raise record.value.error
    if record.value == ERASED:
        return []
    if not arrow_ipc.is_arrow(record.value):
        return [parse_json(record.value)]
    table = arrow_ipc.read(record.value)
    try:
        shared = _shared_fields(table.schema)
        table = _with_time_in_seconds(table)
        messages = table.to_pylist() if record.partition.topic == Topic.FRAMES else _bursts(table)
        return [shared | message for message in messages]
    except (ValueError, KeyError, pa.ArrowException) as error:
        raise BadRecord("bad_field", f"the Arrow message cannot be read: {error!s:.200}") from None


def _shared_fields(schema: pa.Schema) -> dict[str, Any]:
    """Return the fields that all rows of an Arrow message share, which its metadata holds."""
    shared: dict[str, Any] = {name.decode(): text.decode() for name, text in (schema.metadata or {}).items()}
    if "first" in shared:
        shared["first"] = np.array(shared["first"].split(","), float).tolist()
    return shared


def _with_time_in_seconds(table: pa.Table) -> pa.Table:
    schema = table.schema
    if "time" not in schema.names or not pa.types.is_timestamp(schema.field("time").type):
        return table
    micros = table["time"].cast(pa.timestamp("us"), safe=False).cast(pa.int64()).to_numpy()
    return table.drop_columns("time").append_column("time", pa.array(micros // 10**6 + micros % 10**6 / 1e6))


def _bursts(table: pa.Table) -> Iterator[dict[str, Any]]:
    """Yield a table's readings as a message of arrays for each source."""
    names = table.schema.names
    if "source" in names:
        sources = table["source"].combine_chunks().dictionary_encode(null_encoding="encode")
        order = np.argsort(sources.indices, kind="stable")
        for source, rows in zip(
            sources.dictionary.to_pylist(), np.split(order, np.bincount(sources.indices).cumsum()[:-1]), strict=False
        ):
            yield from (burst | {"source": source} for burst in _bursts(table.drop_columns("source").take(rows)))
        return
    values = table.select(["channels"]).flatten() if "channels" in names else table
    channels = {
        name.removeprefix("channels."): (column if column.type == _DOUBLE else column.cast(_DOUBLE)).to_numpy()
        for name, column in zip(values.schema.names, values.columns, strict=True)
        if name not in OWN_FIELDS and column.type != _TEXT
    }
    yield {"channels": channels} | ({"time": table.column("time").to_numpy()} if "time" in names else {})


def _note_text_fields(raw: Raw, stream: str, names: Collection[str]) -> None:
    """Note the names of fields that were passed over, up to a limit and in a form that can be shown."""
    if not names:
        return
    noted = raw.text_fields.setdefault(stream, set())
    if len(noted) < _MOST_TEXT_FIELDS and not noted.issuperset(names):
        for name in sorted(names):
            if len(noted) < _MOST_TEXT_FIELDS:
                shown = name[:_LONGEST_TEXT_FIELD]
                noted.add(shown if shown.isprintable() else repr(shown)[:_LONGEST_TEXT_FIELD])


def _frame(record: Record, stream: str, message: dict[str, Any]) -> RawFrame:
    """Check the fields of a frame's message. Raises BadRecord."""
    image, uri, boxes = message.get("image") or None, message.get("uri") or None, message.get("boxes") or []
    if not (isinstance(image, str | bytes) or (image is None and isinstance(uri, str))):
        raise BadRecord("bad_field", "a frame needs an image, or the uri of one")
    if not isinstance(boxes, list) or len(boxes) > limits.BOXES:
        raise BadRecord("too_large", f"boxes must be a list of at most {limits.BOXES:,}")
    if isinstance(image, str):
        image = _from_base64(image)
    boxes, label = _boxes_and_label(boxes, message.get("label"))
    time = _frame_time(message.get("time"))
    source = checked_name(message.get("source"), "source", SOURCE_BYTES)
    return RawFrame(stream, source, record.partition, record.offset, time, image, uri, boxes, label)


def _from_base64(image: str) -> bytes:
    """Decode base64 in either alphabet, with or without its padding or the start of a `data:` address."""
    try:
        return binascii.a2b_base64(image.rpartition(",")[2].replace("-", "+").replace("_", "/") + "==")
    except ValueError:
        raise BadRecord("bad_field", "image must be base64") from None


def _boxes_and_label(boxes: list[Any], label: Any) -> tuple[list[tuple[Any, ...]], str | None]:
    """Check a frame's boxes, each an object or a list of its fields, and its label."""
    named = [dict(zip(FrameBox.model_fields, box, strict=False)) if type(box) is list else box for box in boxes]
    try:
        checked = [tuple(dict(box).values()) for box in _BOXES.validate_python(named)]
        return checked, None if label in (None, "") else _NAME.validate_python(label)
    except ValidationError as error:
        raise BadRecord("bad_field", f"boxes or label: {describe(error)}") from None


def _frame_time(time: Any) -> float | None:
    if time is None:
        return None
    times = checked_times(time)
    if len(times) != 1:
        raise BadRecord("bad_field", "a frame has one time")
    return float(times[0])
