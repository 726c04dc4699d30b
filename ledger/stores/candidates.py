"""One stream's shortlists and pool, inside a transaction."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import sqlalchemy as sql
from sqlalchemy import Connection

from ...learning.data.storage import pack, unpack
from ...learning.selection.candidate_pool import CandidatePool, PoolStatus
from ...learning.selection.candidates import Candidates
from ...stages.score.state import Shortlist
from ..database.rows import is_in
from ..database.tables import shortlists
from .parts import Parts

_DATA = sql.select(shortlists.c.data).where(shortlists.c.number == sql.bindparam("number"))


def put_shortlist(connection: Connection, stream: str, shortlist: Shortlist) -> None:
    """Store a shortlist for Decide. Its candidates are parts, so that the pool need not write them again."""
    parts = Parts(stream, [])
    parts_bytes = parts.save(connection, shortlist.candidates)
    data = pack(replace(shortlist, candidates=[], parts=parts.names), npz=False)
    row = {"stream": stream, "samples": shortlist.samples, "bytes": len(data) + parts_bytes, "data": data}
    connection.execute(shortlists.insert(), row)


class StoredPool:
    """Holds a stream's pool as parts. It is loaded when first used, and kept between transactions."""

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self._pool: CandidatePool | None = None
        self._saved: list[object] | None = []
        self._status = PoolStatus(np.empty(0, np.int8))

    def load(self, connection: Connection) -> CandidatePool:
        if self._pool is None:
            *segments, self._status = self.parts.load(connection) or [self._status]
            self._pool, self._saved = CandidatePool(segments, self._status), list(segments)
        return self._pool

    def take_over(self, connection: Connection, names: Sequence[str]) -> list[Candidates]:
        """Return a shortlist's candidates, whose parts the next `save` keeps or deletes with the pool's."""
        self.load(connection)
        if names:
            self._saved = None
        return self.parts.take_over(connection, names)

    def save(self, connection: Connection) -> bool:
        """Store the pool if it has changed, and return whether it had."""
        if (pool := self._pool) is None:
            return False
        pool.release()
        if pool.segments == self._saved and np.array_equal(pool.status, self._status.values):
            return False
        self._saved, self._status = list(pool.segments), PoolStatus(pool.status.copy())
        self.parts.save(connection, [*pool.segments, self._status] if len(pool) else [])
        return True


class SqlCandidates:
    """Implements `stages.ports.CandidateStore` for one transaction."""

    def __init__(self, connection: Connection, stream: str, pool: StoredPool) -> None:
        self._connection = connection
        self._stream = stream
        self._pool = pool

    @property
    def pool(self) -> CandidatePool:
        return self._pool.load(self._connection)

    def take_shortlists(self) -> Iterator[Shortlist]:
        query = sql.select(shortlists.c.number).where(shortlists.c.stream == self._stream).order_by(shortlists.c.number)
        numbers = self._connection.scalars(query).all()
        for number in numbers:
            shortlist: Shortlist = unpack(self._connection.execute(_DATA, {"number": number}).scalar_one())
            shortlist.candidates += self._pool.take_over(self._connection, shortlist.parts)
            yield shortlist
        if numbers:
            self._connection.execute(shortlists.delete().where(is_in(self._connection, shortlists.c.number, numbers)))
