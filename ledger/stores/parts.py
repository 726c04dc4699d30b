"""State as immutable parts, so that a commit writes only those that are new."""

import uuid
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import sqlalchemy as sql
from sqlalchemy import Connection

from ...learning.data.storage import pack, unpack
from ..database.rows import is_in
from ..database.tables import parts

# Names are unique, so a part that any stage of this process holds need not be read again.
_in_use: WeakValueDictionary[str, Any] = WeakValueDictionary()


class Parts:
    """Tracks the parts that some of a stream's state was last stored as. A part is known by its identity."""

    def __init__(self, stream: str, names: Sequence[str]) -> None:
        self.names = list(names)
        self._ours = parts.c.stream == stream
        self._stream = stream
        self._held: dict[str, Any] = {}

    @property
    def held(self) -> list[Any]:
        return list(self._held.values())

    def release(self) -> None:
        """Let go of the parts in memory. They must be loaded again before they are saved."""
        self._held = {}

    def load(self, connection: Connection) -> list[Any]:
        """Return the parts in order. Their names must have been read under the same lock, or in the same snapshot."""
        loaded = {name: part for name in self.names if (part := _in_use.get(name)) is not None}
        if missing := [name for name in self.names if name not in loaded]:
            query = sql.select(parts.c.name, parts.c.data).where(self._ours, is_in(connection, parts.c.name, missing))
            for name, data in connection.execute(query):
                loaded[name] = _in_use[name] = unpack(data)
        self._held = loaded
        return [loaded[name] for name in self.names if name in loaded]

    def take_over(self, connection: Connection, names: Sequence[str]) -> list[Any]:
        """Load parts that were stored for someone else. The next save keeps or deletes them as it does its own."""
        others = Parts(self._stream, names)
        loaded = others.load(connection)
        self.names, self._held = [*self.names, *names], self._held | others._held
        return loaded

    def save(self, connection: Connection, current: Sequence[Any]) -> int:
        """Write the parts that are new, and delete those that are gone. Return the bytes that were written."""
        stored = {id(part): name for name, part in self._held.items()}
        by_name = {stored.get(id(part)) or uuid.uuid4().hex: part for part in current}
        if gone := set(self.names) - by_name.keys():
            connection.execute(parts.delete().where(self._ours, is_in(connection, parts.c.name, gone)))
        written = 0
        # One at a time, since a pool's parts are large and packing copies them.
        for name in [name for name in by_name if name not in self._held]:
            data = pack(by_name[name], npz=False)
            connection.execute(parts.insert(), {"stream": self._stream, "name": name, "data": data})
            written += len(data)
        _in_use.update(by_name)
        self.names, self._held = list(by_name), by_name
        return written
