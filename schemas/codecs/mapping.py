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
    """The payload of Kafka Connect's JSON envelope, and any other message as it is. Raises BadRecord."""
    if type(message) is not dict or message.keys() != {"schema", "payload"}:
        return message
    schema, payload = message["schema"], message["payload"]
    if type(payload) is str and type(schema) is dict and schema.get("type") == "bytes" and not schema.get("name"):
        with suppress(ValueError):
            return base64.b64decode(payload, validate=True)
    return connect_reader(schema)(payload)


def optional_paths(topic: Topic, source: InputSettings | None) -> tuple[list[str], list[str]]:
    """The paths at which a zero, and those at which an empty list, is Protobuf's default and not a producer's word."""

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
    """Debezium's event for a deleted row or an emptied table, whole or flattened."""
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
    """A decoded message of an input topic, as labelsieve's own producers would send it. Raises BadRecord.

    If its format `has_nulls`, a feature that is absent is a column that it lacks, and not a missing value. `metadata`
    is the record's key, headers and timestamp.
    """
    if source and source.fields and isinstance(content, dict | list):
        content = _mapped((content, *metadata), source.fields, ABSENT if has_nulls else None)
    elif not isinstance(content, dict):
        raise BadRecord("undecodable", "the message is not an object")
    else:
        content = content | {name: _time(name, content[name]) for name in _TIMES if name in content}
    if content.get("part") == 0 and "parts" not in content:
        # Protobuf's default, beside a `parts` that was not set.
        del content["part"]
    if source and source.stream and content.get("stream") is None:
        content["stream"] = source.stream
    if source and source.source and content.get("source") is None:
        content["source"] = source.source
    if topic is Topic.LABELS and isinstance(periods := content.get("periods"), list):
        content["periods"] = [_with_lists(each) if isinstance(each, dict) else each for each in periods]
    rows = content.get("samples")
    if topic is not Topic.SAMPLES or not isinstance(rows, list):
        return json_of(_with_lists(content))
    if rows and isinstance(rows[0], dict) and any(name.endswith(LIST_SUFFIX) for name in rows[0]):
        rows = content["samples"] = [_with_lists(row) if isinstance(row, dict) else row for row in rows]
    envelope = {name: content[name] for name in _ENVELOPE if content.get(name) is not None}
    if len(rows) >= _ARROW_ROWS and set(map(type, envelope.values())) <= {str, int}:
        samples, faults = from_rows(rows)
        # A value of the wrong type cannot stand in a column, and its dead letter should show it.
        if not faults:
            used = samples.select([name for name in samples.schema.names if samples[name].null_count < len(rows)])
            if used.num_columns:
                return arrow_ipc.write(used.replace_schema_metadata({k: str(v) for k, v in envelope.items()}))
    return json_of(content)


def _with_lists(record: dict[str, Any]) -> dict[str, Any]:
    lists = {name.removesuffix(LIST_SUFFIX): record[name] for name in record if name.endswith(LIST_SUFFIX)}
    return {name: items for name, items in lists.items() if items} | record


def _mapped(record: Scope, fields: Mapping[str, Paths], absent: Any) -> dict[str, Any]:
    if "samples" not in fields:
        return _picked(record, fields, absent)
    content = _picked(record, {name: path for name, path in fields.items() if name in (*_ENVELOPE, "samples")}, None)
    if not isinstance(rows := content.get("samples"), list):
        raise BadRecord("bad_envelope", f"{fields['samples']} must be a list")
    own = {name: path for name, path in fields.items() if name not in (*_ENVELOPE, "samples")}
    metadata = record[1:]
    return content | {"samples": [_picked((row, *metadata), own, absent) for row in rows]}


def _picked(record: Scope, fields: Mapping[str, Paths], absent: Any) -> dict[str, Any]:
    picked = {}
    for name, path in fields.items():
        value: Any = _at(record, path) if isinstance(path, str) else _gathered(record, name, path, absent)
        if value is not None:
            picked[name] = _time(name, value) if name in _TIMES else value
    return picked


def _time(name: str, value: Any) -> Any:
    if type(value) is str and len(value) > _DATE_DIGITS and value.isdecimal():
        value = float(value)
    if type(value) not in (int, float) or not abs(seconds := in_seconds(value)) < LATEST_SECONDS:
        return value
    return rfc3339(max(seconds, 0)) if name == "answered_at" else seconds


def _gathered(record: Scope, name: str, paths: tuple[str, ...] | Mapping[str, str], absent: Any) -> Any:
    """Features are named for their paths, unless a table names them."""
    if name != "features" and not isinstance(paths, Mapping):
        return [_at(record, path) for path in paths]
    named = paths.items() if isinstance(paths, Mapping) else zip(paths, paths, strict=True)
    return {own: value for own, path in named if (value := _at(record, path, absent)) is not ABSENT}


def _at(record: Scope, path: str, absent: Any = None) -> Any:
    value = _compiled(path)(record)
    return absent if value is ABSENT else value


@cache
def _compiled(path: str) -> Callable[[Scope], Any]:
    return scope_finder(parse_path(path))
