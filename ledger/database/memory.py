"""The ledger's tables in this process's memory, for `Sieve` and replay."""

import sqlalchemy as sql

from .connections import Database
from .tables import metadata


class MemoryDatabase(Database):
    """An empty SQLite database in memory, behind the one connection that all transactions share."""

    def __init__(self) -> None:
        self.is_sqlite, self.name = True, "in memory"
        options = {"check_same_thread": False, "isolation_level": None}
        self._engine = sql.create_engine("sqlite://", poolclass=sql.StaticPool, connect_args=options)
        metadata.create_all(self._engine)
