"""Avro's binary encoding, read with the writer's schema: https://avro.apache.org/docs/1.12.0/specification/.

fastavro only writes. Its reader makes a Python float of every feature, which is slower than JSON, and lets a few bytes
claim an array of any length. Its parser refuses schemas that registries accept, such as one with an invalid default.
"""

import io
import json
import struct
import uuid
from collections.abc import Callable, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

import fastavro

from .. import limits
from ..errors import BadRecord
from .logical_types import CONNECT_DATES, DAY_SECONDS, VARIABLE_DECIMAL, decimal_number

_UNITS_A_SECOND = {"timestamp-millis": 1e3, "timestamp-micros": 1e6, "timestamp-nanos": 1e9}
_NAMED = ("record", "error", "enum", "fixed")
_FORMATS = {"float": "f", "double": "d"}


class _Cursor:
    """A place in a message's bytes. Each method reads on from it."""

    __slots__ = ("at", "data", "values_left")

    def __init__(self, data: bytes) -> None:
        self.data, self.at, self.values_left = data, 0, limits.JSON_VALUES

    def long(self) -> int:
        """Read a zigzag varint."""
        byte = self.data[self.at]
        self.at += 1
        number, shift = byte & 0x7F, 7
        while byte & 0x80:
            if shift > 63:
                raise ValueError("a number is too long")
            byte = self.data[self.at]
            self.at += 1
            number |= (byte & 0x7F) << shift
            shift += 7
        return (number >> 1) ^ -(number & 1)

    def take(self, size: int) -> bytes:
        taken = self.data[self.at : self.at + size]
        if len(taken) != size:
            raise ValueError("it ends too soon")
        self.at += size
        return taken

    def text(self) -> str:
        return self.take(self.long()).decode()

    def block(self) -> int:
        """Read how many items of an array or map come next. A negative count is followed by their size."""
        if (count := self.long()) < 0:
            self.long()
        self.count(abs(count))
        return abs(count)

    def count(self, values: int) -> None:
        """Count values against the message's limit, before they are made."""
        self.values_left -= values
        if self.values_left < 0:
            raise BadRecord("too_large", f"the message has more values than the limit of {limits.JSON_VALUES:,}")


_Read = Callable[[_Cursor], Any]
_PRIMITIVES: dict[str, _Read] = {
    "null": lambda _: None,
    "boolean": lambda cursor: cursor.take(1) != b"\0",
    "int": _Cursor.long,
    "long": _Cursor.long,
    "float": lambda cursor: struct.unpack("<f", cursor.take(4))[0],
    "double": lambda cursor: struct.unpack("<d", cursor.take(8))[0],
    "bytes": lambda cursor: cursor.take(cursor.long()),
    "string": _Cursor.text,
}


class AvroCodec:
    """Reads and writes the messages of one schema. Raises BadRecord.

    `references` are the schemas that `schema` names, each after its own.

    Dates and timestamps are read as seconds, and arrays of floats as `columns.packed` views. A record's null fields
    are left out unless `keep_nulls` is set.
    """

    def __init__(self, schema: str, references: Sequence[str] = (), *, keep_nulls: bool = False) -> None:
        self._keep_nulls = keep_nulls
        self._text = schema
        self._named: dict[str, _Read] = {}
        try:
            for text in [*references, schema]:
                self._read = self._reader(json.loads(text), "")
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise BadRecord("undecodable", f"its Avro schema cannot be read: {error!r:.200}") from None

    def decode(self, data: bytes) -> Any:
        """Return a message, less the registry's prefix, as plain data."""
        cursor = _Cursor(data)
        try:
            content = self._read(cursor)
        except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
            raise BadRecord("undecodable", f"not valid Avro for its schema: {error!s:.200}") from None
        if cursor.at != len(data):
            raise BadRecord("undecodable", "not valid Avro for its schema: bytes are left over")
        return content

    def encode(self, content: dict[str, Any]) -> bytes:
        sink = io.BytesIO()
        fastavro.schemaless_writer(sink, self._schema, content)
        return sink.getvalue()

    @cached_property
    def _schema(self) -> Any:
        return fastavro.parse_schema(json.loads(self._text))

    def _reader(self, schema: Any, namespace: str) -> _Read:
        """Compile a schema into a function that reads one value of it."""
        if isinstance(schema, str):
            return _PRIMITIVES.get(schema) or self._named.get(f"{namespace}.{schema}") or self._named[schema]
        if isinstance(schema, list):
            branches = {place: self._reader(branch, namespace) for place, branch in enumerate(schema)}
            return lambda cursor: branches[cursor.long()](cursor)
        if schema["type"] not in _NAMED:
            return _logical_reader(schema, self._plain_reader(schema, namespace))
        name = schema["name"]
        if "." not in name and (namespace := schema.get("namespace", namespace)):
            name = f"{namespace}.{name}"
        # Known before its fields are, as they may name it.
        self._named[name] = lambda cursor: read(cursor)
        read = _logical_reader(schema | {"name": name}, self._plain_reader(schema, name.rpartition(".")[0]))
        self._named[name] = read
        return read

    def _plain_reader(self, schema: dict[str, Any], namespace: str) -> _Read:
        """Like `_reader`, for a schema that is an object, and without regard to its logical type."""
        match schema["type"]:
            case "record" | "error":
                return _record_reader(
                    [(field["name"], self._reader(field["type"], namespace)) for field in schema["fields"]],
                    self._keep_nulls,
                )
            case "enum":
                symbols = dict(enumerate(schema["symbols"]))
                return lambda cursor: symbols[cursor.long()]
            case "fixed":
                return lambda cursor: cursor.take(schema["size"])
            case "map":
                value = self._reader(schema["values"], namespace)
                return lambda cursor: {cursor.text(): value(cursor) for n in iter(cursor.block, 0) for _ in range(n)}
            case "array" if isinstance(schema["items"], str) and schema["items"] in _FORMATS:
                return _numbers_reader(_FORMATS[schema["items"]])
            case "array":
                item = self._reader(schema["items"], namespace)
                return lambda cursor: [item(cursor) for n in iter(cursor.block, 0) for _ in range(n)]
        return self._reader(schema["type"], namespace)


def _logical_reader(schema: dict[str, Any], read: _Read) -> _Read:
    """Wrap `read` so that it converts the schema's logical type.

    One that is unknown or invalid is ignored, as the specification asks.
    """
    kind, logical, scale = schema["type"], str(schema.get("logicalType")), schema.get("scale", 0)
    if kind == "long" and (units := _UNITS_A_SECOND.get(logical.removeprefix("local-"))):
        return lambda cursor: read(cursor) / units
    if kind == "int" and (logical == "date" or schema.get("connect.name") in CONNECT_DATES):
        return lambda cursor: read(cursor) * DAY_SECONDS
    if kind in ("bytes", "fixed") and logical == "decimal" and type(scale) is int:
        return lambda cursor: decimal_number(read(cursor), scale)
    if kind == "record" and schema["name"] == VARIABLE_DECIMAL:
        return lambda cursor: decimal_number(*itemgetter("value", "scale")(read(cursor)))
    if kind == "fixed" and logical == "uuid" and schema["size"] == 16:
        return lambda cursor: str(uuid.UUID(bytes=read(cursor)))
    return read


def _record_reader(fields: list[tuple[str, _Read]], keep_nulls: bool) -> _Read:
    def read(cursor: _Cursor) -> dict[str, Any]:
        cursor.count(len(fields) + 3)
        return {name: value for name, field in fields if (value := field(cursor)) is not None or keep_nulls}

    return read


def _numbers_reader(code: Any) -> _Read:
    size = struct.calcsize(code)

    def read(cursor: _Cursor) -> Any:
        blocks = []
        while count := cursor.block():
            blocks.append(cursor.take(count * size))
        return memoryview(b"".join(blocks)).cast(code)

    return read
