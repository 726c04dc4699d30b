"""Samples that a stream still holds, though they have no label."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sql
from sqlalchemy import Connection

from ..learning.data.rows import Rows
from ..learning.data.segments import look_up
from ..learning.data.validation import contents_of, extractor_salt
from ..learning.selection.candidates import Candidates
from ..schemas.arrays import Floats, Keys, Mask
from ..schemas.tasks import TaskKey
from .database.tables import shards
from .stores.parts import Parts
from .stores.streams import StreamTransaction


def recent_rows(connection: Connection, stream: str) -> list[Rows]:
    """As the shards last saved them. Shards that were divided from one start with the same rows."""
    found = _shard_parts(connection, stream, "recent")
    return list({(len(rows), rows.keys[:4].tobytes(), *rows.members): rows for rows in found}.values())


def remembered(step: StreamTransaction, keys: Keys) -> list[Candidates]:
    """Those of these samples that are candidates, and then those among the recent rows, which have no fields."""
    found = []
    if len(step.pool) and len(rows := np.flatnonzero(np.isin(step.pool.all.rows.keys, keys))):
        found.append(step.pool.all.take(rows))
    for segment in recent_rows(step.connection, step.name):
        if count := len(own := segment.take(np.flatnonzero(np.isin(segment.keys, keys)))):
            fields = dict.fromkeys(("source", "uri", "text"), pa.nulls(count, pa.string()))
            ones, seen_at = np.ones(count, np.float32), np.full(count, step.stats.samples)
            context: dict[TaskKey, dict[str, Floats]] = {task: {} for task in own.members}
            found.append(Candidates(own, context, fields, contents_of(own), seen_at, ones, ones, ones))
    return found


def were_seen(step: StreamTransaction, keys: Keys) -> Mask:
    """Which of these ids the shards remember, under any extractor."""
    seen, found = _shard_parts(step.connection, step.name, "seen"), np.zeros(len(keys), bool)
    for extractor in {key.extractor for key in step.stats.widths}:
        found |= look_up(seen, keys ^ extractor_salt(extractor))[0]
    return found


def _shard_parts(connection: Connection, stream: str, kind: str) -> list[Any]:
    states = connection.scalars(sql.select(shards.c.state).where(shards.c.stream == stream).order_by(shards.c.number))
    return [part for state in states.all() for part in Parts(stream, json.loads(state)[kind]).load(connection)]
