"""Reading and writing many rows at once."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Table

_KEYS_A_QUERY = 5_000


def in_groups(keys: Collection[int]) -> Iterator[list[int]]:
    listed = sorted(keys)
    return (listed[start : start + _KEYS_A_QUERY] for start in range(0, len(listed), _KEYS_A_QUERY))


def scalars_in(connection: Connection, query: Any, column: Any, keys: Collection[int]) -> list[Any]:
    """The query's one column, for the rows whose `column` has one of the keys."""
    return [each for some in in_groups(keys) for each in connection.scalars(query.where(column.in_(some)))]


def upsert(connection: Connection, table: Table, names: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> None:
    """Rows are tuples of the named columns: building and binding a dict for each takes as long as storing it."""
    if not rows:
        return
    marks = ", ".join(["?" if connection.dialect.paramstyle == "qmark" else "%s"] * len(names))
    statement = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({marks})"
    if set(key := table.primary_key.columns.keys()) <= set(names):
        changes = ", ".join(f"{name} = excluded.{name}" for name in names if name not in key)
        statement += f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"
    connection.exec_driver_sql(statement, list(rows))
