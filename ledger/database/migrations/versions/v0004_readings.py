"""Format 4: each source's open windows, and counts that account for every reading."""

import json

import sqlalchemy as sql
from alembic import op
from sqlalchemy import BigInteger, Column, Double, LargeBinary, Text

revision = "0004"
down_revision = "0003"

_STREAMS = sql.table("streams", sql.column("name"), sql.column("stats"))


def upgrade() -> None:
    op.create_table(
        "sources",
        Column("stream", Text, primary_key=True),
        Column("key", BigInteger, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("name", "read", "counts")),
        Column("step", Double),
        Column("state", LargeBinary, nullable=False),
    )
    with op.batch_alter_table("extracted") as batch:
        batch.drop_column("read_at")
    connection = op.get_bind()
    for name, stored in connection.execute(sql.select(_STREAMS)).all():
        stats = json.loads(stored)
        received, late, left_out = (
            stats["intake"].pop(each, 0) for each in ("readings", "late_readings", "windows_left_out")
        )
        # Format 3 told no other outcomes apart.
        outcomes = {"late": late, "in_windows": received - late} if received else {}
        stats["readings"] = {"received": received, "outcomes": outcomes, "windows_left_out": left_out}
        # The learner has changed, so a stream that has a model is fitted anew.
        stats["backlog"]["urgent"] = stats["backlog"].get("urgent", 0) + (stats["controls"].get("serving", 0) > 0)
        connection.execute(_STREAMS.update().where(_STREAMS.c.name == name).values(stats=json.dumps(stats)))
