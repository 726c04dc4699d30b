"""Turns a message in a producer's own shape into one of labelsieve's."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from ..clock import rfc3339
from ..errors import BadRecord
from ..records import Envelope, Topic
from ..settings import InputSettings, Paths
from . import arrow_ipc
from .columns import from_rows
from .logical_types import connect_reader
from .samples import json_of

LIST_SUFFIX = "_list"
"""Protobuf has no field that is a text or a list, so such a field has a second one with this suffix."""
_ARROW_ROWS = 50
"""From this many rows, a message of its own in columns is cheaper than JSON that is gathered with others."""
LATEST_SECONDS = 1e11
"""The year 5138. A later time is in milliseconds, microseconds or nanoseconds."""
_ENVELOPE = tuple(Envelope.model_fields)
_TIMES = ("time", "answered_at")
_ABSENT = object()


def without_envelope(message: dict[str, Any]) -> Any:
    """The payload of Kafka Connect's JSON envelope, and any other message as it is. Raises BadRecord."""
    return connect_reader(message["schema"])(message["payload"]) if message.keys() == {"schema", "payload"} else message


def optional_paths(topic: Topic, source: InputSettings | None) -> tuple[list[str], list[str]]:
    """The paths at which a zero, and those at which an empty list, is Protobuf's default and not a producer's word."""
    fields = source.fields if source else {}

    def paths(*names: str) -> list[str]:
        if not fields:
            return [*names, *(f"samples.{name}" for name in names)]
        rows = f"{fields['samples']}." if "samples" in fields else ""
        return [f"{'' if name in _ENVELOPE else rows}{fields[name]}" for name in names if name in fields]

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


def own_message(topic: Topic, content: Any, source: InputSettings | None = None, *, has_nulls: bool = True) -> bytes:
    """A decoded message of an input topic, as labelsieve's own producers would send it. Raises BadRecord.

    If its format `has_nulls`, a feature that is absent is a column that it lacks, and not a missing value.
    """
    if not isinstance(content, dict):
        raise BadRecord("undecodable", "the message is not an object")
    if source and source.fields:
        content = _mapped(content, source.fields, _ABSENT if has_nulls else None)
    else:
        content |= {name: _time(name, content[name]) for name in _TIMES if name in content}
    if content.get("part") == 0 and "parts" not in content:
        # Protobuf's default, beside a `parts` that was not set.
        del content["part"]
    if source and source.stream and content.get("stream") is None:
        content["stream"] = source.stream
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


def _mapped(message: dict[str, Any], fields: Mapping[str, Paths], absent: Any) -> dict[str, Any]:
    if "samples" not in fields:
        return _picked(message, fields, absent)
    content = _picked(message, {name: path for name, path in fields.items() if name in (*_ENVELOPE, "samples")}, None)
    if not isinstance(rows := content.get("samples"), list):
        raise BadRecord("bad_envelope", f"{fields['samples']} must be a list")
    own = {name: path for name, path in fields.items() if name not in (*_ENVELOPE, "samples")}
    return content | {"samples": [_picked(row, own, absent) for row in rows]}


def _picked(record: Any, fields: Mapping[str, Paths], absent: Any) -> dict[str, Any]:
    picked = {}
    for name, path in fields.items():
        value: Any = _at(record, path) if isinstance(path, str) else _gathered(record, name, path, absent)
        if value is not None:
            picked[name] = _time(name, value) if name in _TIMES else value
    return picked


@cache
def _by_last_step(paths: tuple[str, ...]) -> dict[str, str]:
    """Or by the whole path, if two end alike."""
    named = {each.rpartition(".")[2]: each for each in paths}
    return named if len(named) == len(paths) else dict(zip(paths, paths, strict=True))


def _time(name: str, value: Any) -> Any:
    if type(value) not in (int, float) or not abs(value) < LATEST_SECONDS * 1e9:
        return value
    while abs(value) >= LATEST_SECONDS:
        value /= 1_000
    return rfc3339(max(value, 0)) if name == "answered_at" else value


def _gathered(record: Any, name: str, paths: tuple[str, ...] | Mapping[str, str], absent: Any) -> Any:
    """Features are named for their paths, unless a table names them."""
    if name == "channels" and not isinstance(paths, Mapping):
        paths = _by_last_step(paths)
    if name != "features" and not isinstance(paths, Mapping):
        return [_at(record, path) for path in paths]
    named = paths.items() if isinstance(paths, Mapping) else zip(paths, paths, strict=True)
    return {own: value for own, path in named if (value := _at(record, path, absent)) is not _ABSENT}


def _at(value: Any, path: str, absent: Any = None) -> Any:
    """A name that has dots in it beats the nested fields that it could also mean."""
    while True:
        if isinstance(value, dict) and path in value:
            return value[path]
        step, dot, path = path.partition(".")
        if isinstance(value, list | memoryview) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict) and step in value:
            value = value[step]
        else:
            return absent
        if value is None or not dot:
            return value
