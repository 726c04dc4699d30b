"""A stream's named columns, which all its shards share."""

from collections.abc import Callable
from functools import lru_cache

import sqlalchemy as sql
from sqlalchemy import Connection

from ...learning.columns.stream_columns import StreamColumns
from ...learning.data.storage import pack, unpack
from ..database.connections import Database
from ..database.tables import stream_columns

_READ = sql.select(stream_columns.c.data).where(stream_columns.c.stream == sql.bindparam("name"))


class SqlColumns:
    """Implements `stages.ports.ColumnStore` for one transaction."""

    def __init__(self, database: Database, connection: Connection, stream: str) -> None:
        self._database, self._connection, self._stream = database, connection, stream

    def read(self) -> StreamColumns:
        return _unpacked(self._connection.scalar(_READ, {"name": self._stream}))

    def change(self, change: Callable[[StreamColumns], StreamColumns]) -> StreamColumns:
        row = {"stream": self._stream, "data": b""}
        self._connection.execute(self._database.insert(stream_columns).on_conflict_do_nothing(), row)
        changed = change(_unpacked(self._connection.scalar(_READ.with_for_update(), {"name": self._stream})))
        update = stream_columns.update().where(stream_columns.c.stream == self._stream)
        self._connection.execute(update.values(data=pack(changed, npz=False)))
        return changed


@lru_cache(maxsize=128)
def _unpacked(data: bytes | None) -> StreamColumns:
    return unpack(data) if data else StreamColumns()
