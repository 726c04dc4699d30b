"""Which labels lack features. It loads no maths, so that `status` starts quickly."""

from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection

from ..schemas.stats import StreamStats
from .database.tables import features, labels

SAME_KEY = (features.c.stream == labels.c.stream) & (features.c.key == labels.c.key)


def count_lacking(connection: Connection, stream: str, stats: StreamStats) -> int:
    """How many labels have no features from their task's newest extractor."""
    if not stats.awaits_features and len({key.task for key in stats.widths}) == len(stats.widths):
        return 0
    standing = (labels.c.stream == stream) & labels.c.label.is_not(None)
    return connection.scalar(sql.select(sql.func.count()).where(standing, lacks_newest(stats))) or 0


def lacks_newest(stats: StreamStats) -> Any:
    newest = {task.task: task.extractor for task in stats.widths}
    wanted = sql.case(newest, value=labels.c.task, else_="") if newest else ""
    return ~sql.exists().where(SAME_KEY, features.c.extractor == wanted)
