"""Reading and writing many rows at once."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import sqlalchemy as sql
from pydantic_core import to_json
from sqlalchemy import Connection, Table

_JSON_VALUES = sql.text("SELECT value FROM json_each(:keys)").columns(sql.column("value"))


def is_in(connection: Connection, column: Any, keys: Iterable[int] | Iterable[str]) -> Any:
    """Return the condition that a column has one of the keys. A statement can have only one such.

    The keys are a single parameter, which has no limit and is several times as quick.
    """
    listed = sorted(keys)
    if connection.dialect.name == "sqlite":
        return column.in_(_JSON_VALUES.bindparams(keys=to_json(listed).decode()))
    kind: Any = sql.Text if isinstance(column.type, sql.Text) else sql.BigInteger
    return column == sql.any_(sql.literal(listed, sql.ARRAY(kind)))


def scalars_in(connection: Connection, query: Any, column: Any, keys: Iterable[int]) -> Sequence[Any]:
    """Return the query's one column, for the rows whose `column` has one of the keys."""
    return connection.scalars(query.where(is_in(connection, column, keys))).all()


def upsert(connection: Connection, table: Table, names: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert or replace rows, as tuples of the named columns. A dict for each would take as long as storing it."""
    if not rows:
        return
    columns, mark = list(zip(*rows, strict=True)), "?" if connection.dialect.paramstyle == "qmark" else "%s"
    # Python's SQLite driver takes ten times as long to bind None as to bind a number.
    bound = [
        first is not None or column.count(None) < len(rows) for first, column in zip(rows[0], columns, strict=True)
    ]
    marks = ", ".join(mark if is_bound else "NULL" for is_bound in bound)
    statement = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({marks})"
    if set(key := table.primary_key.columns.keys()) <= set(names):
        changes = ", ".join(f"{name} = excluded.{name}" for name in names if name not in key)
        statement += f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"
    connection.exec_driver_sql(statement, list(zip(*compress(columns, bound), strict=True)))
