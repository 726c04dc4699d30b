"""The first paper's graph for rows that have no links: each row joined to its nearest in feature space."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...schemas.arrays import Floats, Indices
from ...schemas.tasks import TaskKey
from ..data.scaling import NARROW, Scaler
from .graph import Edges, Graph, Kind, once_a_pair

_BLOCK_ROWS = 2_048
"""The search is quadratic, so a large batch is searched in blocks."""
_ROWS_AT_ONCE = 256


def with_nearest(graph: Graph, count: int, scalers: Mapping[TaskKey, Scaler]) -> Graph:
    """Return the graph with an edge from each row to its `count` nearest, in the tasks that have a scaler.

    Exact search is quadratic, so neighbours are sought within blocks of consecutive rows.
    """
    if not count:
        return graph
    edges = [graph.edges]
    for task, members in graph.rows.members.items():
        if task not in scalers:
            continue
        for block in np.array_split(np.arange(len(members)), -(-len(members) // _BLOCK_ROWS)):
            near, _ = nearest(scalers[task].apply(graph.rows.features[task][block]), min(count, len(block) - 1))
            start, end = np.repeat(members[block], near.shape[1]), members[block][near.ravel()]
            edges.append(Edges(start, end, np.full(len(start), Kind.NEAR)))
    return replace(graph, edges=once_a_pair(Edges(*map(np.concatenate, zip(*edges, strict=True))), len(graph)))


def nearest(features: Floats, count: int) -> tuple[Indices, Floats]:
    """Return (rows, count) indices of each row's nearest others, in any order, and their squared distances."""
    lengths, doubled = np.einsum("ij,ij->i", features, features), -2 * features.T
    indices, distances = np.empty((len(features), count), np.int64), np.empty((len(features), count), np.float32)
    for start in range(0, len(features), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        partial = features[rows] @ doubled
        partial += lengths
        np.fill_diagonal(partial[:, rows], np.inf)
        indices[rows] = np.argpartition(partial, count, axis=1)[:, :count]
        distances[rows] = np.take_along_axis(partial, indices[rows], axis=1) + lengths[rows, None]
    return indices, distances.clip(0)


def for_comparing(scaled: Floats) -> Floats:
    """Return the rows for measuring distances. Embeddings and word counts are compared by their direction."""
    if scaled.shape[1] <= NARROW:
        return scaled
    return np.asarray(scaled / np.linalg.norm(scaled, axis=1, keepdims=True).clip(1e-9))
