"""The dead letters that the ledger keeps."""

import json
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from ...schemas.records import DeadLetter
from ..database.rows import is_in
from ..database.tables import dead_letters
from ..ledger import Ledger

_KEPT = 10_000


class KeptLetter(NamedTuple):
    """A dead letter with its number in the ledger, and when it was made and sent again, in seconds since 1970."""

    number: int
    created_at: float
    resent_at: float | None
    letter: DeadLetter


def find_letters(
    ledger: Ledger, stream: str | None = None, reason: str | None = None, *, with_resent: bool = False
) -> list[KeptLetter]:
    """Return the kept letters, oldest first, perhaps only those of one stream or reason."""
    query = sql.select(*(dead_letters.c[name] for name in KeptLetter._fields)).order_by(dead_letters.c.number)
    if stream is not None:
        query = query.where(dead_letters.c.stream == stream)
    if reason is not None:
        query = query.where(dead_letters.c.reason == reason)
    if not with_resent:
        query = query.where(dead_letters.c.resent_at.is_(None))
    with ledger.database.reading() as connection:
        rows = connection.execute(query).all()
    return [KeptLetter(row.number, row.created_at, row.resent_at, json.loads(row.letter)) for row in rows]


def keep_letters(connection: Connection, letters: Sequence[DeadLetter], now: float) -> None:
    """Store letters, and delete all but the newest `_KEPT`."""
    if letters:
        rows = [
            {
                "stream": letter["stream"] or "",
                "reason": letter["reason"],
                "created_at": now,
                "letter": json.dumps(letter),
            }
            for letter in letters[-_KEPT:]
        ]
        connection.execute(dead_letters.insert(), rows)
        newest = sql.select(sql.func.max(dead_letters.c.number)).scalar_subquery()
        connection.execute(dead_letters.delete().where(dead_letters.c.number <= newest - _KEPT))


def drop_letters(connection: Connection, unwanted: Callable[[DeadLetter], bool]) -> None:
    rows = connection.execute(sql.select(dead_letters.c.number, dead_letters.c.letter))
    numbers = [number for number, letter in rows if unwanted(json.loads(letter))]
    connection.execute(dead_letters.delete().where(is_in(connection, dead_letters.c.number, numbers)))


def mark_resent(ledger: Ledger, numbers: Collection[int], now: float) -> None:
    with ledger.database.writing() as connection:
        resent = is_in(connection, dead_letters.c.number, numbers)
        connection.execute(dead_letters.update().where(resent).values(resent_at=now))
