"""Cuts a large graph into groups that can be predicted apart, each with the rows that give it context."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ...schemas.arrays import Indices
from .graph import REACH_IN_TIME, Edges, Kind
from .recent import HOPS

_SMALLEST_SHARE = 1 / 8
"""Of the rows that fit. A smaller group would see farther along its links, but the groups would take too long."""


def neighbourhoods(edges: Edges, count: int, most_rows: int) -> Iterator[tuple[Indices, Indices]]:
    """Yield each group's rows, and up to `most_rows` ascending rows that hold them and their nearest neighbours."""
    if count <= most_rows:
        yield np.arange(count), np.arange(count)
        return
    linked, in_time = _adjacency(edges.start, edges.end, count), edges.kind == Kind.NEXT
    steps = [linked] * HOPS + [_adjacency(edges.start[in_time], edges.end[in_time], count)] * REACH_IN_TIME
    # This order keeps linked rows close, however the file was shuffled.
    order = np.asarray(reverse_cuthill_mckee(linked, symmetric_mode=True), np.int64)
    groups = np.array_split(order, -(-2 * count // most_rows))
    while groups:
        group = groups.pop()
        needed = _nearest_first(group, steps, most_rows)
        if len(needed) > most_rows and len(group) > max(_SMALLEST_SHARE * most_rows, 1):
            groups += np.array_split(group, 2)
        else:
            yield group, np.sort(needed[:most_rows])


def _adjacency(start: Indices, end: Indices, count: int) -> sparse.csr_array:
    both = np.concatenate([start, end], dtype=np.int32), np.concatenate([end, start], dtype=np.int32)
    return sparse.csr_array((np.ones(len(both[0]), bool), both), (count, count))


def _nearest_first(group: Indices, steps: list[sparse.csr_array], most_rows: int) -> Indices:
    """Return a group's rows, and then those that each further step reaches, until they pass `most_rows`."""
    rings, met = [group], np.zeros(steps[0].shape[0], bool)
    for step in steps:
        met[rings[-1]] = True
        reached = step[rings[-1]].indices
        rings.append(np.unique(reached[~met[reached]]).astype(np.int64))
        if not len(rings[-1]) or sum(map(len, rings)) > most_rows:
            break
    return np.concatenate(rings)
