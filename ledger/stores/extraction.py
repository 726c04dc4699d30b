"""How far each worker has turned readings and frames into samples."""

from collections.abc import Mapping

import sqlalchemy as sql

from ...schemas.partition import Partition
from ...stages.edits.rules import Rules
from ..database.tables import edits, extracted
from ..ledger import Ledger
from .journal import read_rules
from .sharding import reached


class SqlExtraction:
    """For the worker `slot` out of `slots`."""

    def __init__(self, ledger: Ledger, slot: int, slots: int) -> None:
        self.slot = slot
        self._ledger = ledger
        self._key = {"slot": slot, "slots": slots}
        self._rules: dict[str, tuple[int, Rules]] = {}

    def rules(self, stream: str) -> Rules:
        with self._ledger.database.reading() as connection:
            last = connection.scalar(sql.select(sql.func.max(edits.c.number)).where(edits.c.stream == stream)) or 0
            if stream not in self._rules or self._rules[stream][0] != last or not self._rules[stream][1].settled:
                self._rules[stream] = last, read_rules(connection, stream)
        return self._rules[stream][1]

    def counted(self) -> tuple[dict[str, int], float]:
        """Where the workers were divided otherwise before, that is as far as all of them had read."""
        with self._ledger.database.reading() as connection:
            query = sql.select(extracted.c.partition, extracted.c.read).filter_by(**self._key)
            own = dict(connection.execute(query).all())
            offsets = {name: max(at, own.get(name, 0)) for name, at in (own | reached(connection, "read")).items()}
            return offsets, connection.scalar(sql.select(sql.func.max(extracted.c.read_at))) or 0

    def save(self, done: Mapping[Partition, int], read: Mapping[Partition, int], now: float) -> None:
        database = self._ledger.database
        with database.writing() as connection:
            for each in sorted(read):
                offsets = {"done": done[each], "read": read[each]}
                higher = {
                    name: sql.case((extracted.c[name] > at, extracted.c[name]), else_=at)
                    for name, at in offsets.items()
                }
                higher["read_at"] = sql.case((extracted.c.read < read[each], now), else_=extracted.c.read_at)
                insert = database.insert(extracted).values(
                    self._key | offsets | {"partition": str(each), "read_at": now}
                )
                connection.execute(insert.on_conflict_do_update(index_elements=extracted.primary_key, set_=higher))
