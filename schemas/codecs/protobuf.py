"""Protobuf messages as a schema registry's clients frame them, read with the writer's schema."""

import base64
import calendar
import importlib.util
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError

from .. import limits
from ..errors import BadRecord
from ..extras import missing_extra
from .columns import packed
from .logical_types import decimal_number
from .protobuf_imports import built_in

TEXT_LIST = "TextList"
"""Holds a list where Protobuf allows none: as a map's value."""
_MAIN = "labelsieve-main.proto"
_MESSAGE_BYTES = limits.JSON_VALUES // 2
"""Two bytes can be an empty message, which takes a hundred once it is read."""
_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)""")
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")
_NO_CHOICE = re.compile(r"(^|_)(UNSPECIFIED|UNKNOWN|UNDEFINED|UNSET|NOT_?SET)$", re.IGNORECASE)
"""The names that an enum's zero has when it is only there to be the default."""
_VALUES: dict[str, Callable[[Any], Any]] = {
    "google.protobuf.Timestamp": lambda time: time.seconds + time.nanos / 1e9,
    "google.type.Date": lambda date: _date_seconds(date.year, date.month, date.day),
    "confluent.type.Decimal": lambda number: decimal_number(number.value, number.scale),
    # Debezium's, which Kafka Connect declares inside each schema that uses it.
    "VariableScaleDecimal": lambda number: decimal_number(number.value, number.scale),
}
"""Messages that stand for one value."""


class ProtobufCodec:
    """Reads and writes the messages of one schema. Raises BadRecord.

    Schemas are `.proto` text or base64 descriptors. `imports` are by name, each after its own.

    Dates and timestamps are read as seconds, and enums as their names. Without presence, a field that was not set
    cannot be told from a zero or an empty list. `optional` and `optional_lists` are the paths at which those count as
    not set.
    """

    def __init__(
        self,
        schema: str,
        imports: Mapping[str, str] | None = None,
        optional: Collection[str] = (),
        optional_lists: Collection[str] = (),
    ) -> None:
        self._pool = descriptor_pool.DescriptorPool()
        self._files: dict[str, Any] = {}
        self._optional, self._optional_lists = optional, optional_lists
        try:
            for name, text in {**(imports or {}), _MAIN: schema}.items():
                if _BASE64.fullmatch(text):
                    self._add(name, descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text)))
                else:
                    self._add_built_in(_IMPORT.findall(text))
                    self._add(name, _compile(text, self._files))
        except (DecodeError, TypeError, ValueError, ImportError) as error:
            raise BadRecord("undecodable", f"its Protobuf schema cannot be read: {error!s:.300}") from None
        self._readers: dict[Any, _MessageReader] = {}

    def decode(self, data: bytes) -> Any:
        """Return a message, which starts with its indexes in the schema, as plain data."""
        if len(data) > _MESSAGE_BYTES:
            raise BadRecord("too_large", f"the Protobuf message is over the limit of {_MESSAGE_BYTES:,} bytes")
        try:
            path, at = _message_path(data)
            kind = self._class(path)
            if kind not in self._readers:
                self._readers[kind] = _MessageReader(kind.DESCRIPTOR, self._optional, self._optional_lists)
            return self._readers[kind].content(kind.FromString(data[at:]))
        except (DecodeError, IndexError, ValueError, ArithmeticError) as error:
            raise BadRecord("undecodable", f"not valid Protobuf for its schema: {error!s:.200}") from None

    def encode(self, content: dict[str, Any]) -> bytes:
        """Return the content as the schema's first message, after its index."""
        kind = self._class([0])
        fields = kind.DESCRIPTOR.fields_by_name
        known = {name: value for name, value in content.items() if name in fields}
        for name, value in known.items():
            if isinstance(value, dict) and _is_map(fields[name]):
                known[name] = {key: {"values": item} if isinstance(item, list) else item for key, item in value.items()}
        return b"\0" + bytes(kind(**known).SerializeToString())

    def _add(self, name: str, file: Any) -> None:
        file.name = name
        self._add_built_in(file.dependency)
        if name not in self._files:
            self._pool.Add(file)
            self._files[name] = file

    def _add_built_in(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._files and (file := built_in(name)) is not None:
                self._add(name, file)

    def _class(self, path: list[int]) -> Any:
        """Return the class of the message at these indexes, each within the one before."""
        file = self._files[_MAIN]
        names, kinds = [file.package], file.message_type
        for index in path:
            names.append(kinds[index].name)
            kinds = kinds[index].nested_type
        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(".".join(filter(None, names))))


class _MessageReader:
    """Turns messages of the type `root` into plain data."""

    def __init__(self, root: Any, optional: Collection[str], optional_lists: Collection[str]) -> None:
        lists = [field for path in optional_lists if (field := _field_at(root, path)) and field.is_repeated]
        self._optional = {*lists, *(_field_at(root, path) for path in optional)}
        self._fields: dict[Any, list[tuple[str, Callable[[Any], Any], Callable[[Any], Any]]]] = {}

    def content(self, message: Any) -> Any:
        """Return a message as a dict of the fields that are set, or as the one value that it stands for."""
        kind = message.DESCRIPTOR
        if kind not in self._fields:
            if value := _VALUES.get(kind.full_name) or _VALUES.get(kind.name):
                return value(message)
            if kind.file.name == "google/protobuf/wrappers.proto":
                return message.value
            if kind.file.name == "google/protobuf/struct.proto":
                return json_format.MessageToDict(message)
            if kind.name == TEXT_LIST and kind.file.package.startswith("labelsieve"):
                return list(message.values)
            self._fields[kind] = [(field.name, self._is_set(field), self._reader(field)) for field in kind.fields]
        return {name: read(getattr(message, name)) for name, is_set, read in self._fields[kind] if is_set(message)}

    def _is_set(self, field: Any) -> Callable[[Any], Any]:
        """Return a test of whether a message has this field.

        A zero counts as a value, unless it is known to be a default.
        """
        zero = field.enum_type and not field.is_repeated and field.enum_type.values_by_number.get(0)
        no_choice = bool(zero and _NO_CHOICE.search(zero.name))
        if field.has_presence:
            has = methodcaller("HasField", field.name)
            return (lambda message: has(message) and getattr(message, field.name)) if no_choice else has
        is_text = field.type == field.TYPE_STRING and not field.is_repeated
        return attrgetter(field.name) if no_choice or is_text or field in self._optional else lambda _: True

    def _reader(self, field: Any) -> Callable[[Any], Any]:
        """Return a function that turns this field's value into plain data."""
        if _is_map(field):
            value = self._reader(field.message_type.fields_by_name["value"])
            return lambda entries: {str(key): value(entries[key]) for key in entries}
        names = {choice.number: choice.name for choice in field.enum_type.values} if field.enum_type else None
        item = self.content if field.message_type else lambda value: names.get(value, value) if names else value
        if not field.is_repeated:
            return item
        if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
            return lambda numbers: packed(numbers[:])
        return lambda items: list(map(item, items))


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _message_path(data: bytes) -> tuple[list[int], int]:
    """Return the indexes that say which of the schema's messages this is, and the byte at which it starts.

    They are zigzag varints, after a count. A count of 0 stands for the first message.
    """
    numbers: list[int] = []
    at = number = shift = 0
    while not numbers or len(numbers) <= numbers[0]:
        if at > 200:
            raise ValueError("its message indexes are too long")
        number, shift = number | (data[at] & 0x7F) << shift, shift + 7
        if data[at] < 0x80:
            numbers.append(number >> 1)
            number = shift = 0
        at += 1
    return numbers[1:] or [0], at


def _field_at(kind: Any, path: str) -> Any:
    """Return the field that a dotted path ends in, or None."""
    field = None
    for step in path.split("."):
        if not step.isdecimal():
            field = kind and kind.fields_by_name.get(step)
            kind = field and field.message_type
    return field


def _date_seconds(year: int, month: int, day: int) -> int | None:
    """Return a date as seconds since 1970. A part that is zero is not known, and without a year there is no date."""
    return calendar.timegm((year, month or 1, day or 1, 0, 0, 0)) if 0 < year <= 9_999 and 0 <= month <= 12 else None


def _compile(text: str, imports: Mapping[str, Any]) -> Any:
    """Return the descriptor of `.proto` text, by running protoc."""
    if importlib.util.find_spec("grpc_tools") is None:
        raise missing_extra("this Protobuf schema", "protobuf")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "schema.proto").write_text(text, encoding="utf-8")
        Path(folder, "in").write_bytes(descriptor_pb2.FileDescriptorSet(file=imports.values()).SerializeToString())
        flags = ["-I.", "--descriptor_set_in=in", "--descriptor_set_out=out", "schema.proto"]
        command = [sys.executable, "-m", "grpc_tools.protoc", *flags]
        protoc = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if protoc.returncode:
            raise ValueError(protoc.stderr.strip())
        return descriptor_pb2.FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file[0]
