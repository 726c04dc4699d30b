"""The edits that commands have made. Each waits here until the edits topic has it."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection

from ...schemas.edits import Edit, Import, PeriodImport, Retraction
from ...schemas.partition import NO_STREAM
from ...stages.edits.rules import KINDS, Rules
from ..database.tables import edits
from ..ledger import Ledger


class SqlJournal:
    """Implements `Journal`. In a ledger that has no topics, every record still to come is newer than an edit."""

    def __init__(self, connection: Connection, stream: str, rules: Rules | None, *, has_topics: bool) -> None:
        self.loaded = rules
        self._connection = connection
        self._stream = stream
        self._has_topics = has_topics

    def rules(self) -> Rules:
        if self.loaded is None:
            self.loaded = read_rules(self._connection, self._stream)
        return self.loaded

    def has(self, edit: Edit) -> bool:
        return self._connection.scalar(sql.select(edits.c.number).where(edits.c.id == edit.id)) is not None

    def add(self, edit: Edit, *, sent: bool) -> None:
        if not self._has_topics:
            edit, sent = edit.model_copy(update={"ends": {}}), True
        row = {"stream": self._stream, "number": edit.number, "id": edit.id, "kind": edit.change.kind}
        self._connection.execute(
            edits.insert(), row | _stored(edit, sent=sent) | {"finished": edit.change.kind != "erasure"}
        )
        self.loaded = None


def read_rules(connection: Connection, stream: str) -> Rules:
    condition = (
        edits.c.kind == "erasure" if stream == NO_STREAM else (edits.c.stream == stream) & edits.c.kind.in_(KINDS)
    )
    return Rules(_edits(connection, condition))


def unsent_edits(ledger: Ledger) -> list[Edit]:
    with ledger.database.reading() as connection:
        return _edits(connection, ~edits.c.sent, limit=20)


def set_ends(ledger: Ledger, ends: dict[str, int]) -> None:
    """Give the input topics' end offsets to the unsent edits that have none."""
    with ledger.database.writing(alone=True) as connection:
        for edit in _edits(connection, ~edits.c.sent):
            if edit.ends is None:
                values = _stored(edit.model_copy(update={"ends": ends}), sent=False)
                connection.execute(edits.update().where(edits.c.id == edit.id).values(values))


def note_sent(ledger: Ledger, sent: Sequence[Edit]) -> None:
    with ledger.database.writing() as connection:
        for edit in sent:
            connection.execute(edits.update().where(edits.c.id == edit.id).values(_stored(edit, sent=True)))


def erasure_ids(ledger: Ledger) -> dict[str, bool]:
    """Return the ids of the erasures that have been sent, with whether each is finished."""
    query = sql.select(edits.c.id, edits.c.finished).where(edits.c.kind == "erasure", edits.c.sent)
    with ledger.database.reading() as connection:
        return dict(connection.execute(query).all())


def find_edits(ledger: Ledger, ids: Collection[str]) -> list[Edit]:
    with ledger.database.reading() as connection:
        return _edits(connection, edits.c.id.in_(ids))


def note_finished(ledger: Ledger, finished: Sequence[Edit]) -> None:
    with ledger.database.writing() as connection:
        connection.execute(edits.update().where(edits.c.id.in_([edit.id for edit in finished])).values(finished=True))


def _edits(connection: Connection, condition: Any, limit: int | None = None) -> list[Edit]:
    query = sql.select(edits.c.edit).where(condition).order_by(edits.c.stream, edits.c.number).limit(limit)
    return list(map(Edit.model_validate_json, connection.scalars(query)))


def _stored(edit: Edit, *, sent: bool) -> dict[str, Any]:
    """Return an edit's columns. Once it is sent, its labels are left to the samples' histories."""
    if sent and isinstance(edit.change, Import | PeriodImport | Retraction):
        edit = edit.model_copy(update={"change": type(edit.change)(labels=[])})
    return {"edit": edit.model_dump_json(), "sent": sent}
