"""How far each worker has turned readings and frames into samples."""

from collections.abc import Mapping

import sqlalchemy as sql

from ...schemas.partition import Partition
from ...stages.edits.rules import Rules
from ..database.tables import edits, extracted, sources
from ..ledger import Ledger
from .journal import read_rules
from .sharding import reached


class SqlExtraction:
    """Implements `Extraction` for the worker `slot` out of `slots`."""

    def __init__(self, ledger: Ledger, slot: int, slots: int) -> None:
        self.slot, self.slots = slot, slots
        self._ledger = ledger
        self._key = {"slot": slot, "slots": slots}
        self._rules: dict[str, tuple[int, Rules]] = {}

    def rules(self, stream: str) -> Rules:
        with self._ledger.database.reading() as connection:
            last = connection.scalar(sql.select(sql.func.max(edits.c.number)).where(edits.c.stream == stream)) or 0
            if stream not in self._rules or self._rules[stream][0] != last or not self._rules[stream][1].settled:
                self._rules[stream] = last, read_rules(connection, stream)
        return self._rules[stream][1]

    def streams(self) -> list[str]:
        with self._ledger.database.reading() as connection:
            return list(connection.scalars(sql.select(sources.c.stream).distinct()))

    def counted(self) -> dict[str, int]:
        """Return how far this worker had read, or how far all had if the workers were divided otherwise before."""
        with self._ledger.database.reading() as connection:
            query = sql.select(extracted.c.partition, extracted.c.read).filter_by(**self._key)
            saved = dict(connection.execute(query).all())
            return {name: max(at, saved.get(name, 0)) for name, at in (saved | reached(connection, "read")).items()}

    def save(self, read: Mapping[Partition, int]) -> None:
        database = self._ledger.database
        with database.writing() as connection:
            for partition, at in sorted(read.items()):
                columns = extracted.c.done, extracted.c.read
                higher = {column.name: sql.case((column > at, column), else_=at) for column in columns}
                insert = database.insert(extracted).values(**self._key, partition=str(partition), done=at, read=at)
                connection.execute(insert.on_conflict_do_update(index_elements=extracted.primary_key, set_=higher))
