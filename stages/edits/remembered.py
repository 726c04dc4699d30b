"""Samples that a stream still holds, though they have no label."""

import numpy as np
import pyarrow as pa

from ...learning.selection.candidates import Candidates
from ...schemas.arrays import Keys
from ..unscored import unscored_candidates
from ..work import StreamWork


def remembered(work: StreamWork, keys: Keys) -> list[Candidates]:
    """Return those of these samples that are in the pool, and then those in the recent rows, which have no fields."""
    parts, pool = [], work.candidates.pool
    if len(pool) and len(in_pool := np.flatnonzero(np.isin(pool.all.rows.keys, keys))):
        parts.append(pool.all.take(in_pool))
    if not len(keys):
        return parts
    for segment in work.shards.recent_rows():
        rows = segment.take(np.flatnonzero(np.isin(segment.keys, keys)))
        if len(rows):
            fields = dict.fromkeys(("source", "uri", "text"), pa.nulls(len(rows), pa.string()))
            parts.append(unscored_candidates(rows, fields, seen_at=np.full(len(rows), work.stats.intake.samples)))
    return parts
