"""The first paper's graph for rows that have no links: each row joined to its nearest in feature space."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...schemas.arrays import Floats, Indices
from ...schemas.tasks import TaskKey
from ..data.scaling import Scaler
from .graph import Edges, Graph, Kind, once_a_pair

_BLOCK_ROWS = 2_048
"""The search is quadratic, so a large batch is searched in blocks."""


def with_nearest(graph: Graph, count: int, scalers: Mapping[TaskKey, Scaler]) -> Graph:
    """Exact search is quadratic, so neighbours are sought within blocks of consecutive rows."""
    if not count:
        return graph
    found = [graph.edges]
    for task, members in graph.rows.members.items():
        for block in (
            np.array_split(np.arange(len(members)), -(-len(members) // _BLOCK_ROWS)) if task in scalers else ()
        ):
            nearest = _nearest(scalers[task].apply(graph.rows.features[task][block]), min(count, len(block) - 1))
            start, end = np.repeat(members[block], nearest.shape[1]), members[block][nearest.ravel()]
            found.append(Edges(start, end, np.full(len(start), Kind.NEAR)))
    return replace(graph, edges=once_a_pair(Edges(*map(np.concatenate, zip(*found, strict=True))), len(graph)))


def _nearest(features: Floats, count: int) -> Indices:
    distances = np.einsum("ij,ij->i", features, features) - 2 * features @ features.T
    np.fill_diagonal(distances, np.inf)
    return np.argpartition(distances, count, axis=1)[:, :count]
