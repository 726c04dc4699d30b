"""The topics' Avro and Protobuf schemas, made from the record types. `json_schemas` writes them to files.

A Protobuf field's number is its place in its type, so new fields go last.
"""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from .codecs.mapping import LIST_SUFFIX
from .codecs.protobuf import TEXT_LIST
from .records import (
    INPUT_TOPICS,
    Answer,
    DeadLetter,
    Event,
    LabelRequest,
    PredictionBatch,
    SampleBatch,
    Topic,
    VersionNote,
)

_RECORDS: dict[Topic, Any] = {
    Topic.SAMPLES: SampleBatch,
    Topic.LABEL_REQUESTS: LabelRequest,
    Topic.LABELS: Answer,
    Topic.PREDICTIONS: PredictionBatch,
    Topic.MODEL_VERSIONS: VersionNote,
    Topic.DEAD_LETTERS: DeadLetter,
    Topic.EVENTS: Event,
}
_AVRO = {"string": "string", "integer": "long", "number": "double", "boolean": "boolean", "null": "null"}
_PROTOBUF = {"string": "string", "integer": "int64", "number": "double", "boolean": "bool"}
_EMPTY = {"string": "", "integer": 0, "number": 0.0, "boolean": False, "array": [], "object": {}}
_LIST_NUMBERS = 1_000
"""Added to a field's number for its second field, the list."""


@cache
def record_schema(topic: Topic) -> dict[str, Any]:
    """Return the JSON Schema of the one record type that a topic has in Avro and Protobuf."""
    return TypeAdapter(_RECORDS[topic]).json_schema()


def avro_schema(topic: Topic) -> str:
    """Return the text of a topic's `.avsc` file."""
    schema = record_schema(topic)

    def kind(part: dict[str, Any], name: str = "") -> Any:
        if "$ref" in part:
            return record(schema["$defs"][part["$ref"].rpartition("/")[2]])
        if part["type"] == "array":
            return {"type": "array", "items": "float" if name == "features" else kind(_forms(part["items"])[0])}
        if part["type"] == "object":
            return {"type": "map", "values": kind(_forms(part["additionalProperties"])[0])}
        return _AVRO[part["type"]]

    def field(name: str, part: dict[str, Any], required: bool) -> dict[str, Any]:
        kinds = [kind(form, name) for form in _forms(part)]
        if not required or {"type": "null"} in part.get("anyOf", ()):
            return {"name": name, "type": ["null", *kinds], "default": None}
        # With a default, a field that a release adds to an output is one that a registry accepts.
        default = {} if topic in INPUT_TOPICS else {"default": _EMPTY[_forms(part)[0]["type"]]}
        return {"name": name, "type": kinds if kinds[1:] else kinds[0], **default}

    def record(part: dict[str, Any]) -> dict[str, Any]:
        fields = [
            field(name, field_schema, name in part.get("required", ()))
            for name, field_schema in part["properties"].items()
        ]
        return {"type": "record", "name": part["title"], "namespace": "labelsieve", "fields": fields}

    return json.dumps(record(schema), indent=2) + "\n"


def protobuf_schema(topic: Topic) -> str:
    """Return the text of a topic's `.proto` file."""
    schema = record_schema(topic)

    def item(part: dict[str, Any]) -> str:
        form = _forms(part)[0]
        if "$ref" in form:
            return str(form["$ref"].rpartition("/")[2])
        return TEXT_LIST if form["type"] == "array" else _PROTOBUF[form["type"]]

    def fields(record: dict[str, Any]) -> Iterator[str]:
        for number, (name, part) in enumerate(record["properties"].items(), 1):
            first, *others = _forms(part)
            if first.get("type") == "array":
                yield f"repeated {'float' if name == 'features' else item(first['items'])} {name} = {number}"
            elif first.get("type") == "object":
                yield f"map<string, {item(first['additionalProperties'])}> {name} = {number}"
            else:
                yield f"optional {item(first)} {name} = {number}"
            for other in others:
                yield f"repeated {item(other['items'])} {name}{LIST_SUFFIX} = {_LIST_NUMBERS + number}"

    messages = {record["title"]: list(fields(record)) for record in [schema, *schema.get("$defs", {}).values()]}
    if any(TEXT_LIST in line for lines in messages.values() for line in lines):
        messages[TEXT_LIST] = ["repeated string values = 1"]
    bodies = {name: "".join(f"  {line};\n" for line in lines) for name, lines in messages.items()}
    return 'syntax = "proto3";\n\npackage labelsieve;\n' + "".join(
        f"\nmessage {name} {{\n{body}}}\n" for name, body in bodies.items()
    )


def _forms(part: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the first type that a field's JSON Schema allows, and then its list if it may also be one."""
    if "anyOf" not in part:
        return [part]
    first, *others = (form for choice in part["anyOf"] if choice.get("type") != "null" for form in _forms(choice))
    if first.get("type") == "array":
        return [first]
    return [first, *[form for form in others if form.get("type") == "array"][:1]]
