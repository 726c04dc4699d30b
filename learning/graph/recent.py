"""The bounded memory of recent rows, through which links reach earlier batches.

Score keeps it for each shard, and Train measures its scalers and counts pairs of classes on it.
"""

from collections.abc import Sequence

import numpy as np

from ...schemas.arrays import Mask
from ...schemas.identity import NO_KEY
from ..data.rows import Rows
from ..data.segments import appended, in_parts, last_occurrences, newest
from .graph import REACH_IN_TIME, Edges, Kind, edges_of

_MOST_BYTES = 64 * 2**20
_SEGMENT_ROWS = 1_024
"""Small batches are merged up to this size, so that segments stay few and little is written twice."""
HOPS = 3
"""As far as context features look along links."""


def remember(segments: Sequence[Rows], rows: Rows, most_rows: int) -> list[Rows]:
    """Return the segments with a batch added. Of one that is too large, the end is kept, and the end of each source."""
    if not len(rows) or not most_rows:
        return list(segments)
    most_rows = max(min(most_rows, int(_MOST_BYTES * len(rows) / rows.nbytes)), 1)
    wanted = np.arange(len(rows)) >= len(rows) - most_rows
    timed = (rows.sources != NO_KEY) & ~np.isnan(rows.times)
    if not wanted.all() and timed.any():
        order = np.lexsort((rows.times, rows.sources))
        from_end = np.searchsorted(rows.sources[order], rows.sources[order], side="right") - np.arange(len(rows))
        wanted[order] |= timed[order] & (from_end <= REACH_IN_TIME)
    # A copy, or the rows would keep their whole message in memory.
    kept = np.flatnonzero(wanted)[-2 * most_rows :]
    for part in in_parts(len(kept), rows.nbytes * len(kept) / len(rows)):
        segments = appended(segments, rows.take(kept[part]), Rows.concat, min(_SEGMENT_ROWS, most_rows // 8))
    return newest(segments, max(most_rows, len(kept)))


def without_repeated_rows(segments: Sequence[Rows]) -> list[Rows]:
    """Return the segments with only the newest row that each sample has from each extractor."""
    masks = last_occurrences([segment.keys_with_extractor() for segment in segments])
    return [segment.take(np.flatnonzero(mask)) for segment, mask in zip(segments, masks, strict=True) if mask.any()]


def with_neighbours(segments: Sequence[Rows], rows: Rows) -> tuple[Rows, Edges]:
    """Return `rows` followed by the remembered rows within a few edges of them, and the edges among all these."""
    if not (rows.has_links or (rows.sources != NO_KEY).any() or any(segment.has_links for segment in segments)):
        return rows, Edges.none()
    everything = Rows.concat([part.without_features() for part in (rows, *segments)])
    # A row that is scored again stands in for its remembered copy.
    is_rescored = np.isin(everything.keys[len(rows) :], rows.keys)
    if is_rescored.any():
        return with_neighbours(_taken(segments, ~is_rescored), rows)
    edges = edges_of(everything)
    near = _within_reach(edges, len(everything), len(rows))
    return Rows.concat([rows, *_taken(segments, near[len(rows) :])]), edges.among(near)


def _taken(segments: Sequence[Rows], wanted: Mask) -> list[Rows]:
    """Return the `wanted` rows of each segment that has any. The mask runs over all the segments."""
    masks = np.split(wanted, np.cumsum([len(segment) for segment in segments], dtype=np.int64))
    return [segment.take(np.flatnonzero(mask)) for segment, mask in zip(segments, masks, strict=False) if mask.any()]


def _within_reach(edges: Edges, count: int, new_count: int) -> Mask:
    """Return which of `count` rows give context to the first `new_count`: HOPS along any edge, and farther in time."""
    near = np.arange(count) < new_count
    for _ in range(HOPS):
        touched = near[edges.start] | near[edges.end]
        near[edges.start[touched]] = near[edges.end[touched]] = True
    in_time = edges.kind == Kind.NEXT
    start, end = edges.start[in_time], edges.end[in_time]
    outside = ~near[start] | ~near[end]
    start, end = start[outside], end[outside]
    for _ in range(REACH_IN_TIME - HOPS):
        near[start[near[end]]] = True
    return near
