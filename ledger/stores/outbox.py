"""Messages that are committed but not yet acknowledged by their topic."""

import uuid
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import sqlalchemy as sql
from sqlalchemy import Connection

from ...schemas.codecs import arrow_ipc
from ...schemas.codecs.outputs import dead_letter_message, prediction_messages, request_message, version_message
from ...schemas.events import Message, Outputs
from ...schemas.records import Topic
from ..database.tables import outbox
from ..ledger import Ledger
from .dead_letters import keep_letters

_SCHEMA = pa.schema({"topic": pa.string(), "key": pa.binary(), "value": pa.large_binary()})


class OutboxEntry(NamedTuple):
    """The messages of one commit. A ledger in memory has no topics, and hands over the `outputs` themselves."""

    name: str
    messages: Sequence[Message]
    outputs: Outputs | None = None


def put(ledger: Ledger, connection: Connection, stream: str, outputs: Outputs, now: float) -> list[OutboxEntry]:
    if ledger.in_memory:
        return [OutboxEntry("", [], outputs)]
    keep_letters(connection, outputs.letters, now)
    as_json = ledger.settings.predictions_format == "json"
    messages = [
        *map(request_message, outputs.requests),
        *(message for each in outputs.predictions for message in prediction_messages(stream, each, as_json)),
        *map(version_message, outputs.versions),
        *map(dead_letter_message, outputs.letters),
    ]
    if not messages:
        return []
    entry = OutboxEntry(uuid.uuid4().hex, messages)
    packed = arrow_ipc.write(pa.record_batch(list(zip(*messages, strict=True)), _SCHEMA))
    connection.execute(outbox.insert(), {"name": entry.name, "created_at": now, "messages": packed})
    return [entry]


def unsent(ledger: Ledger, before: float) -> list[OutboxEntry]:
    """The oldest entries committed before a time."""
    query = sql.select(outbox.c.name, outbox.c.messages).where(outbox.c.created_at <= before)
    with ledger.database.reading() as connection:
        rows = connection.execute(query.order_by(outbox.c.created_at).limit(100)).all()
    return [OutboxEntry(name, _unpack(packed)) for name, packed in rows]


def acknowledge(connection: Connection, names: Sequence[str]) -> int:
    """Returns how many of them were there."""
    return connection.execute(outbox.delete().where(outbox.c.name.in_(names))).rowcount


def _unpack(packed: bytes) -> list[Message]:
    columns = arrow_ipc.read_trusted(packed).to_pydict().values()
    return [Message(Topic(topic), key, value) for topic, key, value in zip(*columns, strict=True)]
