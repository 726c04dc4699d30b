"""Samples that a stream still holds, though they have no label."""

import numpy as np
import pyarrow as pa

from ...learning.data.validation import contents_of
from ...learning.selection.candidates import Candidates
from ...schemas.arrays import Floats, Keys
from ...schemas.tasks import TaskKey
from ..work import StreamWork


def remembered(work: StreamWork, keys: Keys) -> list[Candidates]:
    """Those of these samples that are candidates, and then those among the recent rows, which have no fields."""
    found, pool = [], work.candidates.pool
    if len(pool) and len(rows := np.flatnonzero(np.isin(pool.all.rows.keys, keys))):
        found.append(pool.all.take(rows))
    if not len(keys):
        return found
    for segment in work.shards.recent_rows():
        own = segment.take(np.flatnonzero(np.isin(segment.keys, keys)))
        if count := len(own):
            fields = dict.fromkeys(("source", "uri", "text"), pa.nulls(count, pa.string()))
            ones, seen_at = np.ones(count, np.float32), np.full(count, work.stats.intake.samples)
            context: dict[TaskKey, dict[str, Floats]] = {task: {} for task in own.members}
            found.append(Candidates(own, context, fields, contents_of(own), seen_at, ones, ones, ones))
    return found
