"""How often classes meet across each kind of edge, and the edge potentials made from that."""

from collections.abc import Mapping

import numpy as np

from ..schemas.arrays import Floats
from .graph import Graph, Kind, Relation


def count_pairs(graph: Graph, beliefs: Mapping[str, Floats]) -> dict[Relation, Floats]:
    """Counts by the likeliest class at each end. Only undirected links count both ways."""
    likeliest = {task: each.argmax(axis=1) for task, each in beliefs.items()}
    counts = {}
    for relation, (start, end) in graph.relations.items():
        kind, start_task, end_task = relation
        if start_task in beliefs and end_task in beliefs:
            shape = beliefs[start_task].shape[1], beliefs[end_task].shape[1]
            pairs = np.ravel_multi_index((likeliest[start_task][start], likeliest[end_task][end]), shape)
            table = np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape).astype(np.float32)
            counts[relation] = table + table.T if kind == Kind.LINK and start_task == end_task else table
    return counts


def potential(counts: Floats) -> Floats:
    """ψ_ab = (N_ab + 1) / (N·r_a·c_b + 1): how much more often two classes meet than by chance.

    The paper's raw counts hold the class frequencies, which every edge would multiply in again.
    """
    total = counts.sum()
    rows = (counts.sum(axis=1) + 1) / (total + counts.shape[0])
    columns = (counts.sum(axis=0) + 1) / (total + counts.shape[1])
    return np.asarray((counts + 1) / (total * np.outer(rows, columns) + 1), np.float32)
