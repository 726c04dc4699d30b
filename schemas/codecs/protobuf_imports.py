"""The `.proto` files that a schema imports with no reference: registries have them built in, and serve none."""

import importlib
import re
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto as File

_GOOGLE = re.compile(r"google/(protobuf|type)/(\w+)\.proto")
_DECIMAL = "confluent/type/decimal.proto"
_META_NUMBER = 1088
_META_OPTIONS = {"file": "File", "message": "Message", "field": "Field", "enum": "Enum", "enum_value": "EnumValue"}


def built_in(name: str) -> Any:
    """Return the descriptor of a built-in file, or None for any other. Raises ImportError."""
    if google := _GOOGLE.fullmatch(name):
        return File.FromString(importlib.import_module(f"google.{google[1]}.{google[2]}_pb2").DESCRIPTOR.serialized_pb)
    if name == _DECIMAL:
        return _file("confluent.type", _message("Decimal", value="bytes", precision="uint32", scale="int32"))
    if name == "confluent/types/decimal.proto":
        return File(syntax="proto3", dependency=[_DECIMAL], public_dependency=[0])
    if name == "confluent/type/variant.proto":
        return _file("confluent.type", _message("Variant", metadata="bytes", value="bytes"))
    return _meta() if name == "confluent/meta.proto" else None


def _meta() -> Any:
    """Return the file of options that Kafka Connect writes on fields. Only the compiler reads them."""
    file = _file(
        "confluent",
        _message("Meta", doc="string", params="repeated Param", tags="repeated string", rules="repeated Rule"),
        _message("Param", key="string", value="string"),
        _message("Rule", name="string", doc="string", expr="string", sql="string"),
    )
    file.dependency.append("google/protobuf/descriptor.proto")
    for name, options in _META_OPTIONS.items():
        file.extension.add(
            **_field(f"{name}_meta", _META_NUMBER, "Meta"), extendee=f".google.protobuf.{options}Options"
        )
    return file


def _file(package: str, *messages: dict[str, Any]) -> Any:
    return File(syntax="proto3", package=package, message_type=messages)


def _message(title: str, /, **fields: str) -> dict[str, Any]:
    return {"name": title, "field": [_field(name, number, fields[name]) for number, name in enumerate(fields, 1)]}


def _field(name: str, number: int, declared: str) -> dict[str, Any]:
    repeated, _, kind = declared.rpartition(" ")
    field = {"name": name, "number": number, "label": Field.LABEL_REPEATED if repeated else Field.LABEL_OPTIONAL}
    if kind.islower():
        return field | {"type": f"TYPE_{kind.upper()}"}
    return field | {"type": Field.TYPE_MESSAGE, "type_name": f".confluent.{kind}"}
