"""The topics that the job writes, and any topic's messages as rows."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from .. import limits
from ..elements import Message
from ..identity import text_key
from ..problems import Problem
from ..records import DeadLetter, Event, LabelRequest, Topic, VersionNote
from ..samples import DEFAULT_TASK, SCHEMA
from . import arrow_ipc
from .samples import parse_json, split_to_size

PREDICTIONS = pa.schema(
    {
        "stream": pa.string(),
        "batch": pa.string(),
        "id": pa.string(),
        "task": pa.string(),
        "label": pa.string(),
        "confidence": pa.float32(),
        "model_version": pa.int64(),
        "novelty": pa.float32(),
        "unknown": pa.bool_(),
        "source": pa.string(),
        "time": pa.float64(),
    }
)
EVENTS = pa.schema(
    dict.fromkeys(("event_id", "stream", "task", "source", "label"), pa.string())
    | {"start": pa.float64(), "end": pa.float64(), "samples": pa.int64(), "confidence": pa.float64()}
    | {"unknown": pa.bool_(), "problem": pa.string(), "channel": pa.string()}
)
LABELS = pa.field("labels", pa.list_(pa.string()))
"""One more column of predictions, where a stream has a multi-label task."""


def request_message(request: LabelRequest) -> Message:
    value = to_json(request)
    if len(value) > limits.PART_BYTES:
        # A message that the broker refuses would block the outbox; the class list is only a hint.
        value = to_json(request | {"classes": []})
    return Message(Topic.LABEL_REQUESTS, request["request_id"].encode(), value)


def prediction_messages(stream: str, predictions: pa.RecordBatch, as_json: bool) -> Iterator[Message]:
    """Yield a batch of predictions as messages that Kafka takes, in Arrow or `as_json`."""
    if not len(predictions):
        return
    # Field names and escapes can make JSON six times the size of the columns.
    for part in split_to_size(predictions, limits.PART_BYTES // (6 if as_json else 1)):
        value = to_json({"predictions": part.to_pylist()}) if as_json else arrow_ipc.write(part)
        yield Message(Topic.PREDICTIONS, stream.encode(), value)


def event_messages(events: pa.RecordBatch) -> Iterator[Message]:
    """Return a message for each event, keyed by source so that its events stay in order."""
    keys = pc.binary_join_element_wise(events["stream"], events["source"], "/").cast(pa.binary())
    return map(Message, repeat(Topic.EVENTS), keys.to_pylist(), map(to_json, event_rows(events)))


def event_rows(events: pa.RecordBatch) -> list[Event]:
    """Return the records of a batch, which are all of problems or all of none. Only the former have their fields."""
    has_problems = events["problem"].null_count < len(events)
    return list((events if has_problems else events.drop_columns(["problem", "channel"])).to_pylist())


def problem_events(stream: str, problems: Sequence[tuple[str, Problem]]) -> pa.RecordBatch:
    """Return a row of EVENTS for each source's problem."""
    shared = {"stream": stream, "task": DEFAULT_TASK, "samples": 0, "confidence": 1.0, "unknown": False}
    rows = [
        shared
        | {"event_id": f"e{text_key(repr((stream, source, kind, channel, start))) % 2**64:016x}", "source": source}
        | {"start": start, "end": end, "problem": kind, "channel": channel}
        for source, (kind, channel, start, end) in problems
    ]
    return pa.RecordBatch.from_pylist(rows, EVENTS)


def without_source(events: pa.RecordBatch) -> pa.RecordBatch:
    """Return the events as they read once their source is erased."""
    return events.set_column(EVENTS.get_field_index("source"), "source", pa.nulls(len(events), pa.string()))


def version_message(note: VersionNote) -> Message:
    value = to_json(note)
    if len(value) > limits.PART_BYTES:
        value = to_json(note | {"classes": {task: [] for task in note["classes"]}})
    return Message(Topic.MODEL_VERSIONS, note["stream"].encode(), value)


def dead_letter_message(letter: DeadLetter) -> Message:
    return Message(Topic.DEAD_LETTERS, (letter["stream"] or "").encode(), to_json(letter))


def rows_of(value: bytes) -> list[dict[str, Any]]:
    """Return a message of any topic as rows, each with its stream and batch. Raises BadRecord."""
    if arrow_ipc.is_arrow(value):
        return _arrow_rows(value)
    message = parse_json(value)
    rows = message.get("samples", message.get("predictions"))
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        return [message]
    envelope = {name: message[name] for name in ("stream", "batch") if name in message}
    return [envelope | row for row in rows]


def _arrow_rows(value: bytes) -> list[dict[str, Any]]:
    table = arrow_ipc.read(value, {*SCHEMA.names, *PREDICTIONS.names, LABELS.name})
    metadata = table.schema.metadata or {}
    envelope = {
        name: metadata[name.encode()].decode(errors="replace")
        for name in ("stream", "batch")
        if name.encode() in metadata
    }
    return [envelope | row for row in table.to_pylist()]
