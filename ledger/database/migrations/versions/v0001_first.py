"""The first format."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Text, text

revision = "0001"
down_revision = None

_Serial = BigInteger().with_variant(Integer, "sqlite")
_PENDING = text("status = 'pending'")


def upgrade() -> None:
    op.create_table(
        "streams",
        Column("name", Text, primary_key=True),
        Column("sequence", BigInteger, nullable=False),
        Column("paused", Boolean, nullable=False),
        Column("pinned", Integer),
        Column("updated_at", Double, nullable=False),
        Column("floors", Text, nullable=False),
        Column("done", Text, nullable=False),
        Column("settings", Text, nullable=False),
        Column("tally", Text, nullable=False),
        Column("layout", Text, nullable=False),
    )
    op.create_table(
        "parts",
        Column("stream", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "partitions",
        Column("name", Text, primary_key=True),
        Column("start", BigInteger, nullable=False),
        Column("lag", BigInteger, nullable=False),
        Column("read_at", Double, nullable=False),
        Column("reading", Boolean, nullable=False),
    )
    op.create_table(
        "requests",
        Column("stream", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("key", BigInteger, nullable=False),
        Column("sample_id", Text, nullable=False),
        Column("task", Text, nullable=False),
        Column("reason", Text, nullable=False),
        Column("seen_at", BigInteger, nullable=False),
        Column("requested_at", Double, nullable=False),
        Column("due_at", Double, nullable=False),
        Column("votes_wanted", Integer, nullable=False),
        Column("predicted", Text),
        Column("status", Text, nullable=False),
        Column("label", Text),
        Column("closed_at", Double),
        Column("votes", Text, nullable=False),
        Index("requests_by_key", "stream", "key", unique=True),
        Index("requests_pending", "stream", "due_at", sqlite_where=_PENDING, postgresql_where=_PENDING),
    )
    op.create_table(
        "tickets",
        Column("stream", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("layout", Text, nullable=False),
        Column("ticket", LargeBinary, nullable=False),
        Column("message", LargeBinary, nullable=False),
    )
    op.create_table(
        "answers",
        Column("number", _Serial, primary_key=True),
        Column("stream", Text, nullable=False),
        Column("request", BigInteger, nullable=False),
        Column("annotator", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("label", Text),
        Column("answered_at", Double, nullable=False),
        Column("received_at", Double, nullable=False),
    )
    op.create_index("answers_by_request", "answers", ["stream", "request"])
    op.create_table(
        "versions",
        Column("stream", Text, primary_key=True),
        Column("version", Integer, primary_key=True),
        Column("note", Text, nullable=False),
        Column("weights", LargeBinary),
    )
    op.create_table(
        "outbox",
        Column("name", Text, primary_key=True),
        Column("created_at", Double, nullable=False),
        Column("messages", LargeBinary, nullable=False),
    )
    op.create_table(
        "dead_letters",
        Column("number", _Serial, primary_key=True),
        Column("stream", Text, nullable=False),
        Column("reason", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("resent_at", Double),
        Column("letter", Text, nullable=False),
    )
    op.create_table(
        "days",
        Column("day", Text, primary_key=True),
        Column("spent", BigInteger, nullable=False),
    )
