"""Translates between the formats on the topics and labelsieve's own JSON and Arrow."""

import struct
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from uuid import UUID

from ..schemas import limits
from ..schemas.codecs import arrow_ipc
from ..schemas.codecs.gateways import GatewayReader
from ..schemas.codecs.logical_types import connect_reader
from ..schemas.codecs.lookup import ABSENT, Scope, opened
from ..schemas.codecs.mapping import is_deletion, optional_paths, own_message, without_envelope
from ..schemas.codecs.outputs import rows_of
from ..schemas.codecs.samples import json_of, parse_any_json, parse_json
from ..schemas.elements import Message, Record, Unreadable
from ..schemas.errors import BadRecord, LabelsieveError, too_large_message
from ..schemas.input_settings import InputSettings
from ..schemas.partition import FIRST_EXTERNAL
from ..schemas.paths import HEADERS, KEY
from ..schemas.records import INPUT_TOPICS, Topic
from ..schemas.settings import Settings

if TYPE_CHECKING:
    from .registry import Registry, Schema

_HEADER = struct.Struct(">xI")
"""Confluent's wire format: a zero byte, then the schema's id."""
_FRAME_BYTES = {b"\0": _HEADER.size, b"\1": 17}
"""By the first byte. After a one comes the schema's GUID."""
_UNKNOWN_SECONDS = 5
"""How long a schema id that could not be read is not asked for again."""
_MOST_SCHEMAS = 1_000
_KEY_SCHEMA_HEADER = b"__key_schema_id"

_Decode = Callable[[bytes], Any]


class WireFormats:
    """Reads Avro, Protobuf, Kafka Connect's JSON and others' messages as ours, and writes `output_format`."""

    def __init__(self, settings: Settings) -> None:
        if settings.output_format and not settings.kafka.registry_url:
            raise LabelsieveError(f"output_format = {settings.output_format!r} needs kafka.registry_url")
        self._settings = settings
        self._inputs = {Topic(name): source for name, source in settings.inputs.items()}
        self._reads_key = {topic for topic, source in self._inputs.items() if source.reads(KEY)}
        self._reads_headers = {topic for topic, source in self._inputs.items() if source.reads(HEADERS)}
        self._gateway = GatewayReader(self._inputs[Topic.READINGS]) if Topic.READINGS in self._inputs else None
        # By subject and frame: in two contexts, one id names two schemas.
        self._decoders: dict[tuple[str, bytes], _Decode] = {}
        self._unknown: dict[tuple[str, bytes], tuple[float, str, str]] = {}
        self._encoders: dict[Topic, tuple[bytes, Callable[[dict[str, Any]], bytes]]] = {}

    def read(self, records: list[Record]) -> list[Record]:
        """Return records in our own format, less tombstones. A bad one is `Unreadable`. Raises Outage."""
        translated = []
        for record in records:
            try:
                result = self._translate(record) if _needs_translating(record) else record
            except BadRecord as error:
                result = Record(*record[:3], Unreadable(record.value, error.with_traceback(None)))
            if result is not None:
                translated.append(result)
        return translated

    def write(self, message: Message) -> Message:
        """Return a message as it goes on the wire. Only outputs are translated."""
        if not self._settings.output_format or message.topic in INPUT_TOPICS:
            return message
        header, encode = self._encoders.get(message.topic) or self._register(message.topic)
        predictions = message.topic is Topic.PREDICTIONS
        content = {"predictions": rows_of(message.value)} if predictions else parse_json(message.value)
        return message._replace(value=header + encode(content))

    def close(self) -> None:
        if registry := self.__dict__.pop("_registry", None):
            registry.close()

    @cached_property
    def _registry(self) -> "Registry":
        from .registry import Registry

        return Registry(self._settings.kafka)

    def _translate(self, record: Record) -> Record | None:
        if len(record.value) > limits.MESSAGE_BYTES:
            raise too_large_message()
        if record.partition.number >= FIRST_EXTERNAL:
            return self._from_their_topic(record, self._inputs[record.partition.topic])
        return self._from_our_topic(record)

    def _from_our_topic(self, record: Record) -> Record | None:
        """Return a record of labelsieve's own topic without a schema's framing or envelope, or None for a deletion."""
        topic, value = record.partition.topic, record.value
        if size := _frame_size(value):
            content = self._decoder(topic, None, value[:size])(value[size:])
        else:
            try:
                message = parse_json(value)
            except BadRecord:
                return record
            if (content := without_envelope(message)) is message:
                return record
        if content is None or is_deletion(content):
            return None
        return Record(
            *record[:3], own_message(topic, content) if topic in INPUT_TOPICS else _own_output(topic, content)
        )

    def _from_their_topic(self, record: Record, source: InputSettings) -> Record | None:
        """Return a record of a topic in `inputs` reshaped as its settings say, or None for a deletion."""
        topic, value = record.partition.topic, record.value
        gateway = self._gateway if topic == Topic.READINGS else None
        if size := _frame_size(value):
            content = self._decoder(topic, source, value[:size])(value[size:])
        elif gateway and gateway.reads_bare_values:
            content = _text_content(value)
        else:
            content = without_envelope(parse_any_json(value))
        if type(content) is not dict:
            content = opened(content)
        if content is None or is_deletion(content):
            return None
        metadata = self._metadata(record, source)
        if gateway:
            return Record(*record[:4], None, None, gateway.read((content, *metadata), has_nulls=not size))
        return Record(*record[:3], own_message(topic, content, source, has_nulls=not size, metadata=metadata))

    def _metadata(self, record: Record, source: InputSettings) -> Scope:
        """Return the record's key, headers and timestamp as paths see them."""
        topic, key, headers = record.partition.topic, ABSENT, ABSENT
        if record.key is not None and topic in self._reads_key:
            framed = (record.headers or {}).get(_KEY_SCHEMA_HEADER, b"") + record.key
            size = _frame_size(framed)
            key = self._decoder(topic, source, framed[:size], "key")(framed[size:]) if size else _text_content(framed)
        if record.headers and topic in self._reads_headers:
            headers = {name.decode(errors="replace"): _text_content(value) for name, value in record.headers.items()}
        # Kafka marks a record that has no time with -1.
        return key, headers, record.timestamp if record.timestamp > 0 else ABSENT

    def _decoder(self, topic: Topic, source: InputSettings | None, frame: bytes, part: str = "value") -> _Decode:
        """Return what decodes a key or a value that starts with this `frame`, which names its schema."""
        key = f"{source.topic if source else self._settings.topic_prefix + topic}-{part}", frame
        if decoder := self._decoders.get(key):
            return decoder
        if not self._settings.kafka.registry_url:
            return _without_registry
        until, reason, detail = self._unknown.get(key, (0, "", ""))
        if time.monotonic() < until:
            raise BadRecord(reason, detail)
        for cache in (self._decoders, self._unknown):
            if len(cache) >= _MOST_SCHEMAS:
                cache.clear()
        try:
            # A gateway's null must be told from a path that finds nothing.
            keep_nulls = source is not None and topic == Topic.READINGS
            decoder = _decoder_for(self._schema(topic, *key), *optional_paths(topic, source), keep_nulls)
            self._decoders[key] = decoder
        except BadRecord as error:
            self._unknown[key] = time.monotonic() + _UNKNOWN_SECONDS, error.reason, error.detail
            raise
        return decoder

    def _schema(self, topic: Topic, subject: str, frame: bytes) -> "Schema":
        from .registry import Forbidden

        key = UUID(bytes=frame[1:]) if frame[0] else _HEADER.unpack(frame)[0]
        try:
            return self._registry.schema(key, subject)
        except Forbidden:
            # Only an input has dead letters. An output that is passed over would be lost without a word.
            if topic not in INPUT_TOPICS:
                raise
            detail = f"the schema registry does not let this user read the schema with the id {key}, or has none"
            raise BadRecord("unknown_schema", detail) from None

    def _register(self, topic: Topic) -> tuple[bytes, Callable[[dict[str, Any]], bytes]]:
        """Register an output topic's schema, and return the header and the encoder for its messages."""
        from ..schemas.codecs.avro import AvroCodec
        from ..schemas.codecs.protobuf import ProtobufCodec
        from ..schemas.registry_schemas import avro_schema, protobuf_schema

        kind = str(self._settings.output_format).upper()
        text = avro_schema(topic) if kind == "AVRO" else protobuf_schema(topic)
        codec = AvroCodec(text) if kind == "AVRO" else ProtobufCodec(text)
        number = self._registry.register(f"{self._settings.topic_prefix}{topic}-value", kind, text)
        self._encoders[topic] = _HEADER.pack(number), codec.encode
        return self._encoders[topic]


def _frame_size(value: bytes) -> int:
    """Return the length of what names the schema before the content, or 0."""
    size = _FRAME_BYTES.get(value[:1], 0)
    return size if len(value) >= size else 0


def _needs_translating(record: Record) -> bool:
    value = record.value
    if arrow_ipc.is_arrow(value) or type(value) is Unreadable:
        return False
    # Kafka Connect writes its envelope's schema first.
    return record.partition.number >= FIRST_EXTERNAL or _frame_size(value) > 0 or value.find(b'"schema"', 0, 32) > 0


def _text_content(data: bytes) -> Any:
    """Decode a key, header or bare value. It stays text, such as `007`, unless it is a JSON string or object."""
    content: Any = data
    if data[:1] in (b'"', b"{"):
        with suppress(BadRecord):
            content = without_envelope(parse_any_json(data))
    try:
        return content.decode() if type(content) is bytes else content
    except UnicodeDecodeError:
        return content


def _without_registry(data: bytes) -> Any:
    """Read a framed message as JSON, which needs no schema. Raises BadRecord for anything else."""
    with suppress(BadRecord):
        return parse_any_json(data)
    raise BadRecord("undecodable", "neither JSON nor Arrow; for Avro or Protobuf, set kafka.registry_url")


def _decoder_for(schema: "Schema", optional: list[str], optional_lists: list[str], keep_nulls: bool) -> _Decode:
    kind, text, references = schema
    if kind == "AVRO":
        from ..schemas.codecs.avro import AvroCodec

        return AvroCodec(text, list(references.values()), keep_nulls=keep_nulls).decode
    if kind == "PROTOBUF":
        from ..schemas.codecs.protobuf import ProtobufCodec

        return ProtobufCodec(text, references, optional, optional_lists).decode
    if kind == "JSON":
        read = connect_reader(parse_json(text.encode()) if "connect." in text else None)
        return lambda data: read(parse_any_json(data))
    raise BadRecord("undecodable", f"its schema is of the type {kind!s:.40}, and not Avro, Protobuf or JSON")


def _own_output(topic: Topic, content: Any) -> bytes:
    """Return a decoded record of an output topic as the JSON that the job would have written."""
    from ..schemas.registry_schemas import record_schema

    if not isinstance(content, dict):
        raise BadRecord("undecodable", "the message is not an object")
    schema = record_schema(topic)
    if topic is Topic.PREDICTIONS and isinstance(rows := content.get("predictions"), list):
        required = dict.fromkeys(schema["$defs"]["Prediction"]["required"])
        content["predictions"] = [_as_written(row, required) if isinstance(row, dict) else row for row in rows]
    if topic is Topic.LABEL_REQUESTS and isinstance(stretch := content.get("stretch"), dict):
        stretch["channels"] = [
            {"values": []} | _without_empty_lists(channel) for channel in stretch.get("channels", ())
        ]
        content["stretch"] = _without_empty_lists(stretch)
    return json_of(_as_written(content, dict.fromkeys(schema["required"])))


def _without_empty_lists(record: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if not isinstance(value, list | memoryview) or len(value)}


def _as_written(record: dict[str, Any], required: dict[str, None]) -> dict[str, Any]:
    """Return a decoded record with the fields that it was written with.

    The codecs leave nulls out, and Protobuf reads an optional list that was left out as empty.
    """
    record = required | {name: value for name, value in record.items() if value != [] or name in required}
    for one, several in (("label", "labels"), ("suggested", "suggested_labels")):
        if one in required and record[one] is None and record.get("confidence") is not None:
            # Only the empty set is predicted without a class.
            record.setdefault(several, [])
    return record
