"""Messages that are committed but not yet acknowledged by their topic."""

import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import sqlalchemy as sql
from sqlalchemy import Connection

from ...schemas.codecs import arrow_ipc
from ...schemas.codecs.outputs import (
    dead_letter_message,
    event_messages,
    prediction_messages,
    request_message,
    version_message,
)
from ...schemas.elements import Message, Outputs
from ...schemas.partition import Partition
from ...schemas.records import DeadLetter, Topic
from ..database.tables import outbox
from ..ledger import Ledger
from .dead_letters import drop_letters, keep_letters
from .offsets import raise_known

_SCHEMA = pa.schema({"topic": pa.string(), "key": pa.binary(), "value": pa.large_binary()})


class OutboxEntry(NamedTuple):
    """The messages of one commit. A ledger in memory has no topics, and hands over the `outputs` themselves."""

    name: str
    messages: Sequence[Message]
    outputs: Outputs | None = None


class SqlOutbox:
    """Implements `stages.ports.Outbox` for one transaction."""

    def __init__(self, connection: Connection) -> None:
        self.outputs = Outputs()
        self._connection = connection

    def rewrite(self, change: Callable[[Message], Message | None]) -> None:
        for name in self._connection.scalars(sql.select(outbox.c.name)).all():
            messages = _messages(self._connection, name)
            if (kept := list(filter(None, map(change, messages)))) != messages:
                self._connection.execute(outbox.update().where(outbox.c.name == name).values(messages=_pack(kept)))

    def drop_letters(self, unwanted: Callable[[DeadLetter], bool]) -> None:
        drop_letters(self._connection, unwanted)


def put(ledger: Ledger, connection: Connection, stream: str, outputs: Outputs, now: float) -> list[OutboxEntry]:
    """Store a transaction's outputs as messages, and return the entry, if any, to send once it has committed."""
    if ledger.in_memory:
        return [OutboxEntry("", [], outputs)]
    keep_letters(connection, outputs.letters, now)
    as_json = ledger.settings.predictions_format == "json"
    messages = [
        *map(request_message, outputs.requests),
        *(message for batch in outputs.predictions for message in prediction_messages(stream, batch, as_json)),
        *(message for batch in outputs.events for message in event_messages(batch)),
        *map(version_message, outputs.versions),
        *map(dead_letter_message, outputs.letters),
    ]
    if not messages:
        return []
    entry = OutboxEntry(uuid.uuid4().hex, messages)
    connection.execute(outbox.insert(), {"name": entry.name, "created_at": now, "messages": _pack(messages)})
    return [entry]


def unsent(ledger: Ledger, before: float) -> list[OutboxEntry]:
    """Return the oldest entries that were committed before a time."""
    query = sql.select(outbox.c.name, outbox.c.messages).where(outbox.c.created_at <= before)
    with ledger.database.reading() as connection:
        rows = connection.execute(query.order_by(outbox.c.created_at).limit(100)).all()
    return [OutboxEntry(name, _unpack(packed)) for name, packed in rows]


def as_stored(ledger: Ledger, entry: OutboxEntry) -> OutboxEntry:
    """Return an entry as the ledger has it now, since an erasure may have changed it."""
    with ledger.database.reading() as connection:
        return entry._replace(messages=_messages(connection, entry.name))


def acknowledge(ledger: Ledger, names: Collection[str], ends: Mapping[Partition, int]) -> None:
    """Delete entries that have been sent. `ends` are the offsets just past their messages."""
    with ledger.database.writing() as connection:
        # A ledger that lacks one of these entries may have been restored, and not know what they bought.
        if connection.execute(outbox.delete().where(outbox.c.name.in_(names))).rowcount == len(names):
            raise_known(ledger, connection, ends)


def _messages(connection: Connection, name: str) -> list[Message]:
    packed = connection.scalar(sql.select(outbox.c.messages).where(outbox.c.name == name))
    return _unpack(packed) if packed else []


def _pack(messages: Sequence[Message]) -> bytes:
    return arrow_ipc.write(pa.record_batch(list(zip(*messages, strict=True)) or [(), (), ()], _SCHEMA), "lz4")


def _unpack(packed: bytes) -> list[Message]:
    columns = arrow_ipc.read_trusted(packed).to_pydict().values()
    return [Message(Topic(topic), key, value) for topic, key, value in zip(*columns, strict=True)]
