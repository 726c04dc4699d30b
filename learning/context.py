"""Context features: what a row's neighbours look like. They are unscaled, so they outlive any model."""

import numpy as np
from scipy import sparse

from ..schemas.arrays import Floats, Indices
from .graph import Graph, Kind

Blocks = dict[str, Floats]
"""Named (rows, width) matrices that describe the same rows."""

OWN = "own"
AROUND = "around"
"""The row smoothed over its neighbours in the same task. Where this block is absent it equals OWN."""
OTHER = "other:"
"""Followed by a task: the mean of the linked rows of that task, or NaN."""

_REACH_IN_TIME = 3


def blocks_of(graph: Graph, task: str) -> Blocks:
    own = graph.rows.features[task]
    blocks = {OWN: own}
    linked = _adjacency(graph, task, task, (Kind.LINK, Kind.FOLLOWS, Kind.PARENT))
    in_time = graph.relations.get((Kind.NEXT, task, task))
    if in_time is not None:
        blocks[AROUND] = _averaging(_reach(*in_time, len(own))) @ own
    if linked is not None:
        step = _averaging(linked + sparse.eye_array(len(own), dtype=np.float32))
        smoothed = step @ (step @ own)
        if in_time is not None:
            alone = np.diff(linked.indptr) == 0
            smoothed[alone] = blocks[AROUND][alone]
        blocks[AROUND] = smoothed
    for other, features in graph.rows.features.items():
        across = _adjacency(graph, task, other, tuple(Kind)) if other != task else None
        if across is not None:
            blocks[OTHER + other] = _averaging(across) @ features
            blocks[OTHER + other][np.diff(across.indptr) == 0] = np.nan
    return blocks


def block_or_default(blocks: Blocks, name: str, width: int) -> Floats:
    if name in blocks:
        return blocks[name]
    return blocks[OWN] if name == AROUND else np.full((len(blocks[OWN]), width), np.nan, np.float32)


def _adjacency(graph: Graph, task: str, other: str, kinds: tuple[Kind, ...]) -> sparse.csr_array | None:
    """Which rows of `other` each row of `task` is joined to, in either direction."""
    pairs = [graph.relations[kind, task, other] for kind in kinds if (kind, task, other) in graph.relations]
    pairs += [graph.relations[kind, other, task][::-1] for kind in kinds if (kind, other, task) in graph.relations]
    if not pairs:
        return None
    shape = len(graph.rows.members[task]), len(graph.rows.members[other])
    return _ones(np.concatenate([pair[0] for pair in pairs]), np.concatenate([pair[1] for pair in pairs]), shape)


def _reach(earlier: Indices, later: Indices, count: int) -> sparse.csr_array:
    """Each row joined to itself and to the few rows before and after it."""
    following = np.full(count, -1)
    following[earlier] = later
    starts, ends = [earlier], [later]
    for _ in range(_REACH_IN_TIME - 1):
        further = following[ends[-1]]
        starts.append(starts[-1][further >= 0])
        ends.append(further[further >= 0])
    itself = [np.arange(count)]
    return _ones(np.concatenate(starts + ends + itself), np.concatenate(ends + starts + itself), (count, count))


def _ones(rows: Indices, columns: Indices, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _averaging(adjacency: sparse.csr_array) -> sparse.csr_array:
    degrees = np.diff(adjacency.indptr)
    weights = np.repeat((1 / np.maximum(degrees, 1)).astype(np.float32), degrees)
    return sparse.csr_array((weights, adjacency.indices, adjacency.indptr), adjacency.shape)
