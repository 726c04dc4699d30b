"""Turns a message in a producer's own shape into one of labelsieve's."""

import base64
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from ..clock import LATEST_SECONDS, in_seconds, rfc3339
from ..errors import BadRecord
from ..input_settings import InputSettings, Paths
from ..paths import MESSAGE, parse_path
from ..records import Envelope, Topic
from . import arrow_ipc
from .columns import from_rows
from .logical_types import connect_reader
from .lookup import ABSENT, Scope, scope_finder
from .samples import json_of

LIST_SUFFIX = "_list"
"""Protobuf has no field that is a text or a list, so such a field has a second one with this suffix."""
_ARROW_ROWS = 50
"""From this many rows, a message of its own in columns is cheaper than JSON that is gathered with others."""
_ENVELOPE = tuple(Envelope.model_fields)
_TIMES = ("time", "answered_at")
_DATE_DIGITS = 8
"""Text of more digits counts from 1970, as a header's does. With these or fewer it may be a date, as in 20260301."""


def without_envelope(message: Any) -> Any:
    """Return the payload of Kafka Connect's JSON envelope, and any other message as it is. Raises BadRecord."""
    if type(message) is not dict or message.keys() != {"schema", "payload"}:
        return message
    schema, payload = message["schema"], message["payload"]
    if type(payload) is str and type(schema) is dict and schema.get("type") == "bytes" and not schema.get("name"):
        with suppress(ValueError):
            return base64.b64decode(payload, validate=True)
    return connect_reader(schema)(payload)


def optional_paths(topic: Topic, source: InputSettings | None) -> tuple[list[str], list[str]]:
    """Return the paths at which a zero, and those at which an empty list, is only Protobuf's default."""

    def paths(*names: str) -> list[str]:
        if not (source and source.fields):
            return [*names, *(f"samples.{name}" for name in names)]
        rows = "".join(f"{path.steps}." for path in source.paths("samples") if path.steps)
        return [
            ("" if name in _ENVELOPE else rows) + path.plain_steps
            for name in names
            for path in source.paths(name)
            if path.root == MESSAGE
        ]

    # An answer's empty list says that no class applies.
    if topic is Topic.LABELS:
        return paths("answered_at"), []
    return paths("time", "parent", "parts", "start", "rate"), paths("label", "time")


def is_deletion(content: Any) -> bool:
    """Return whether this is Debezium's event for a deleted row or an emptied table, whole or flattened."""
    if not isinstance(content, dict):
        return False
    is_event = content.get("op") in ("d", "t") and isinstance(content.get("source"), dict)
    return (is_event and content.get("after") is None) or content.get("__deleted") in ("true", True)


def own_message(
    topic: Topic,
    content: Any,
    source: InputSettings | None = None,
    *,
    has_nulls: bool = True,
    metadata: Scope = (ABSENT, ABSENT, ABSENT),
) -> bytes:
    """Return a decoded message of an input topic as labelsieve's own producers would send it. Raises BadRecord.

    If its format `has_nulls`, a feature that is absent is a column that it lacks, and not a missing value. `metadata`
    is the record's key, headers and timestamp.
    """
    message = _with_own_fields(content, source, metadata, has_nulls)
    if message.get("part") == 0 and "parts" not in message:
        # Protobuf's default, beside a `parts` that was not set.
        del message["part"]
    if source:
        _fill_in_defaults(message, source)
    if topic is Topic.SAMPLES and isinstance(message.get("samples"), list):
        return _batch_message(message)
    if topic is Topic.LABELS and isinstance(message.get("periods"), list):
        message["periods"] = _each_with_lists(message["periods"])
    return json_of(_with_lists(message))


def _with_own_fields(content: Any, source: InputSettings | None, metadata: Scope, has_nulls: bool) -> dict[str, Any]:
    """Return a new dict with labelsieve's names for the fields, and its units for the times."""
    if source and source.fields and isinstance(content, dict | list):
        return _mapped((content, *metadata), source.fields, ABSENT if has_nulls else None)
    if not isinstance(content, dict):
        raise BadRecord("undecodable", "the message is not an object")
    return content | {name: _time(name, content[name]) for name in _TIMES if name in content}


def _fill_in_defaults(message: dict[str, Any], source: InputSettings) -> None:
    if source.stream and message.get("stream") is None:
        message["stream"] = source.stream
    if source.source and message.get("source") is None:
        message["source"] = source.source


def _batch_message(message: dict[str, Any]) -> bytes:
    """Encode a message that has a list of samples: as Arrow if it is long and sound, and else as JSON."""
    rows = message["samples"]
    if rows and isinstance(rows[0], dict) and any(name.endswith(LIST_SUFFIX) for name in rows[0]):
        message["samples"] = _each_with_lists(rows)
    as_arrow = _as_arrow(message) if len(rows) >= _ARROW_ROWS else None
    return as_arrow or json_of(message)


def _as_arrow(message: dict[str, Any]) -> bytes | None:
    """Encode a message of samples in columns. Return None if any value is bad, as its dead letter should show it."""
    envelope = {name: message[name] for name in _ENVELOPE if message.get(name) is not None}
    if not set(map(type, envelope.values())) <= {str, int}:
        return None
    samples, faults = from_rows(message["samples"])
    used = [name for name in samples.schema.names if samples[name].null_count < len(samples)]
    if faults or not used:
        return None
    metadata = {name: str(value) for name, value in envelope.items()}
    return arrow_ipc.write(samples.select(used).replace_schema_metadata(metadata))


def _each_with_lists(items: list[Any]) -> list[Any]:
    return [_with_lists(item) if isinstance(item, dict) else item for item in items]


def _with_lists(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record with each filled field such as `label_list` also as `label`, unless it has that."""
    lists = {name.removesuffix(LIST_SUFFIX): record[name] for name in record if name.endswith(LIST_SUFFIX)}
    return {name: items for name, items in lists.items() if items} | record


def _mapped(record: Scope, fields: Mapping[str, Paths], absent: Any) -> dict[str, Any]:
    """Return the message that the paths in `fields` describe. `absent` stands for a feature that is not found."""
    if "samples" not in fields:
        return _picked(record, fields, absent)
    content = _picked(record, {name: path for name, path in fields.items() if name in (*_ENVELOPE, "samples")}, None)
    if not isinstance(rows := content.get("samples"), list):
        raise BadRecord("bad_envelope", f"{fields['samples']} must be a list")
    row_fields = {name: path for name, path in fields.items() if name not in (*_ENVELOPE, "samples")}
    metadata = record[1:]
    return content | {"samples": [_picked((row, *metadata), row_fields, absent) for row in rows]}


def _picked(record: Scope, fields: Mapping[str, Paths], absent: Any) -> dict[str, Any]:
    """Return those of the `fields` that the record has a value for."""
    picked = {}
    for name, path in fields.items():
        value: Any = _at(record, path) if isinstance(path, str) else _gathered(record, name, path, absent)
        if value is not None:
            picked[name] = _time(name, value) if name in _TIMES else value
    return picked


def _time(name: str, value: Any) -> Any:
    """Return a count since 1970, in any unit, as the field `name` takes it. Any other value stays as it is."""
    if type(value) is str and len(value) > _DATE_DIGITS and value.isdecimal():
        value = float(value)
    if type(value) not in (int, float):
        return value
    seconds = in_seconds(value)
    if not abs(seconds) < LATEST_SECONDS:
        return value
    return rfc3339(max(seconds, 0)) if name == "answered_at" else seconds


def _gathered(record: Scope, name: str, paths: tuple[str, ...] | Mapping[str, str], absent: Any) -> Any:
    """Return the values at several paths: by name for features or a table of paths, and else as a list."""
    if name != "features" and not isinstance(paths, Mapping):
        return [_at(record, path) for path in paths]
    named = paths.items() if isinstance(paths, Mapping) else zip(paths, paths, strict=True)
    return {key: value for key, path in named if (value := _at(record, path, absent)) is not ABSENT}


def _at(record: Scope, path: str, absent: Any = None) -> Any:
    value = _compiled(path)(record)
    return absent if value is ABSENT else value


@cache
def _compiled(path: str) -> Callable[[Scope], Any]:
    return scope_finder(parse_path(path))
