"""What a stream's requests add up to. The database does the counting, so few rows leave it."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from ...labeling.targets import Target, decode
from ...schemas.records import VersionNote
from ..database.tables import days, requests, versions
from ..ledger import Ledger

_TIME_STEPS = 400
_VERSIONS_PLOTTED = 200
_IS_AUDIT = requests.c.reason == "audit"


class Purchase(NamedTuple):
    """The labels bought in a short interval that ends `at`."""

    at: float
    labels: int


class Outcome(NamedTuple):
    """How many requests got `label` where the model had `predicted`, and how many of them were audits."""

    task: str
    label: Target | None
    predicted: Target | None
    requests: int
    audits: int


@dataclass(frozen=True)
class Totals:
    """`versions` are evenly spaced, end at the newest, and have an accuracy."""

    purchases: list[Purchase]
    versions: list[VersionNote]
    outcomes: list[Outcome]


def guess_since(version: int) -> Any:
    """Return the column of each request's predicted label, which is null if an earlier version made it."""
    # PostgreSQL cannot group by an expression with a parameter.
    return sql.case((requests.c.model_version >= sql.literal_column(f"{version:d}"), requests.c.predicted))


def read_totals(ledger: Ledger, stream: str, newest_version: int, first_version: int = 0) -> Totals:
    """Return the totals. Only guesses from the `first_version` on count."""
    labelled = _in_stored_order(stream) & requests.c.label.is_not(None)
    kinds = requests.c.task, requests.c.label, guess_since(first_version)
    outcomes = sql.select(*kinds, sql.func.count(), _count(_IS_AUDIT)).where(labelled).group_by(*kinds)
    spaced = range(newest_version, 0, -(newest_version // _VERSIONS_PLOTTED + 1))
    notes = sql.select(versions.c.note).where(versions.c.stream == stream, versions.c.version.in_(spaced))
    with ledger.database.reading() as connection:
        parsed = map(json.loads, connection.scalars(notes.order_by(versions.c.version)).all())
        return Totals(
            _purchases(connection, stream),
            [note for note in parsed if note["audit_answers"]],
            [
                Outcome(task, decode(label), decode(guess), *counts)
                for task, label, guess, *counts in connection.execute(outcomes)
            ],
        )


def read_days(ledger: Ledger, newest: int) -> list[tuple[str, int]]:
    """Return the labels that the whole job bought on each UTC day with any, newest first."""
    with ledger.database.reading() as connection:
        rows = connection.execute(sql.select(days).order_by(days.c.day.desc()).limit(newest))
        return [(row.day, row.spent) for row in rows]


def _purchases(connection: Connection, stream: str) -> list[Purchase]:
    of_stream, at = _in_stored_order(stream), requests.c.requested_at
    first, last = (
        connection.scalar(sql.select(at).where(of_stream).order_by(order).limit(1))
        for order in (requests.c.number, requests.c.number.desc())
    )
    if first is None or last is None:
        return []
    interval = sql.cast((at - first) / max(abs(last - first) / _TIME_STEPS, 0.001), sql.BigInteger)
    query = sql.select(sql.func.max(at), sql.func.sum(requests.c.votes_wanted))
    return sorted(Purchase(*row) for row in connection.execute(query.where(of_stream).group_by(interval)))


def _in_stored_order(stream: str) -> Any:
    """Return the condition for a stream's requests.

    The bound on `number` makes SQLite walk the primary key. By the index of hashes it would jump about the file.
    """
    return (requests.c.stream == stream) & (requests.c.number >= 0)


def _count(condition: Any) -> Any:
    return sql.func.count().filter(condition)
