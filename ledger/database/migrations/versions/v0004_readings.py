"""Format 4: each source's open windows, counts that account for every reading, and periods."""

import json
import re
from typing import Any

import sqlalchemy as sql
from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

revision = "0004"
down_revision = "0003"

_STREAMS = sql.table("streams", sql.column("name"), sql.column("stats"), sql.column("settings"))


def upgrade() -> None:
    op.create_table(
        "sources",
        Column("stream", Text, primary_key=True),
        Column("key", BigInteger, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("name", "read", "counts", "problems")),
        Column("step", Double),
        Column("has_problem", Boolean, nullable=False),
        Column("state", LargeBinary, nullable=False),
    )
    with op.batch_alter_table("extracted") as batch:
        batch.drop_column("read_at")
    connection = op.get_bind()
    _add_periods()
    _add_money_by_day()
    if connection.dialect.name == "postgresql":
        # Readings hardly compress, and trying takes as much CPU time as the whole job.
        for table, column in ("chunks", "data"), ("sources", "state"):
            op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} SET STORAGE EXTERNAL")
    for name, stored, settings in connection.execute(sql.select(_STREAMS)).all():
        stats = json.loads(stored)
        stats["periods"] = {"covers_time": _make_windows_periods(connection, name)}
        stats["sensor"] = {"grids": _grids(json.loads(settings), name)}
        received, late, left_out = (
            stats["intake"].pop(each, 0) for each in ("readings", "late_readings", "windows_left_out")
        )
        # Format 3 told no other outcomes apart.
        outcomes = {"late": late, "in_windows": received - late} if received else {}
        stats["readings"] = {"received": received, "outcomes": outcomes, "windows_left_out": left_out}
        # The learner has changed, so a stream that has a model is fitted anew.
        stats["backlog"]["urgent"] = stats["backlog"].get("urgent", 0) + (stats["controls"].get("serving", 0) > 0)
        connection.execute(_STREAMS.update().where(_STREAMS.c.name == name).values(stats=json.dumps(stats)))


def _add_money_by_day() -> None:
    op.add_column("days", Column("money", Double, nullable=False, server_default="0"))
    op.execute("UPDATE days SET money = (SELECT coalesce(sum(money), 0) FROM spending WHERE spending.day = days.day)")
    op.create_index("spending_by_stream", "spending", ["stream", "day"])


def _add_periods() -> None:
    for name in "shown_from", "shown_to":
        op.add_column("requests", Column(name, Double))
    for name in "end_time", "covers_from", "covers_to":
        op.add_column("labels", Column(name, Double))
    op.add_column("labels", Column("periods", Integer, nullable=False, server_default="0"))
    for index, column, needed in ("labels_by_place", "time", "source"), ("labels_covering", "covers_to", "covers_to"):
        where = sql.text(f"{needed} IS NOT NULL")
        op.create_index(index, "labels", ["stream", "source", column], sqlite_where=where, postgresql_where=where)
    op.create_table(
        "chunks",
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("stream", "kind")),
        Column("is_recent", Boolean, nullable=False),
        Column("bucket", BigInteger, nullable=False),
        Column("source", Text),
        *(Column(name, Double, nullable=False) for name in ("first_time", "last_time")),
        Column("bytes", BigInteger, nullable=False),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_index("chunks_by_time", "chunks", ["stream", "kind", "bucket", "last_time", "first_time"])
    op.create_index("chunks_by_age", "chunks", ["stream", "is_recent", "number", "bytes"])
    op.create_table(
        "recordings",
        *(Column(name, Text, primary_key=True) for name in ("stream", "tag")),
        Column("recording", Text, nullable=False),
    )


def _make_windows_periods(connection: sql.Connection, stream: str) -> bool:
    """Give each window its end, which its extractor's name tells. Return whether the stream has any."""
    extractors = sql.text("SELECT DISTINCT extractor FROM features WHERE stream = :stream")
    update = sql.text(
        "UPDATE labels SET end_time = time + :seconds, covers_from = time, covers_to = time + :seconds,"
        " periods = CASE WHEN label IS NULL THEN 0 ELSE 1 END"
        " WHERE stream = :stream AND source IS NOT NULL AND time IS NOT NULL"
        " AND key IN (SELECT key FROM features WHERE stream = :stream AND extractor = :extractor)"
    )
    windows = 0
    for extractor in connection.scalars(extractors, {"stream": stream}).all():
        if length := re.match(r"sensor-(\d+(?:\.\d+)?(?:e-\d+)?)s-\d+ch-", extractor):
            values = {"stream": stream, "extractor": extractor, "seconds": float(length[1])}
            windows += connection.execute(update, values).rowcount
    return windows > 0


def _grids(settings: dict[str, Any], stream: str) -> list[tuple[float, float]]:
    """Return the window and hop that the job last ran with, if it made the stream's windows."""
    sensor = (settings.get("sensor") or {}) | (settings.get("streams", {}).get(stream, {}).get("sensor") or {})
    return [(sensor["window"], sensor.get("hop") or sensor["window"])] if sensor else []
