"""Format 3: the ids that topics gained after the job had met them."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table("topic_ids", Column("name", Text, primary_key=True), Column("id", Text, nullable=False))
