"""How often classes meet across each kind of edge, and the edge potentials made from that.

Each fit counts the pairs among the recent rows, and the version stores the counts for `propagation`.
"""

from collections.abc import Mapping

import numpy as np

from ...schemas.arrays import Floats
from .graph import Kind, Relation
from .propagation import Ends

_ENOUGH_PAIRS = 10
"""A class with this many recent pairs needs none of its earlier counts."""
_NEAR_POWER = 0.15
"""Nearest neighbours repeat what the classifier already saw, and at full strength they drown it."""


def count_pairs(relations: Mapping[Relation, Ends], beliefs: Mapping[str, Floats]) -> dict[Relation, Floats]:
    """Return each relation's (start classes, end classes) counts, by the likeliest class at each end.

    Only undirected links count both ways.
    """
    likeliest = {task: probabilities.argmax(axis=1) for task, probabilities in beliefs.items()}
    counts = {}
    for relation, (start, end) in relations.items():
        kind, start_task, end_task = relation
        if start_task in beliefs and end_task in beliefs:
            shape = beliefs[start_task].shape[1], beliefs[end_task].shape[1]
            pairs = np.ravel_multi_index((likeliest[start_task][start], likeliest[end_task][end]), shape)
            table = np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape).astype(np.float32)
            counts[relation] = table + table.T if kind in (Kind.LINK, Kind.NEAR) and start_task == end_task else table
    return counts


def with_absent_classes(counts: dict[Relation, Floats], earlier: Mapping[Relation, Floats]) -> dict[Relation, Floats]:
    """Keep the earlier counts of classes that are rare among the recent rows, or have left them."""
    merged = {}
    for relation, now in counts.items():
        old = np.zeros_like(now)
        if relation in earlier:
            old[: len(earlier[relation]), : earlier[relation].shape[1]] = earlier[relation]
        rows, columns = (1 - now.sum(axis) / old.sum(axis).clip(1e-9, _ENOUGH_PAIRS) for axis in (1, 0))
        merged[relation] = now + old * np.maximum.outer(rows, columns).clip(min=0)
    return merged


def potential(relation: Relation, counts: Floats) -> Floats:
    """Return how much more often two classes meet than by chance: ψ_ab = (N_ab + 1) / (N·r_a·c_b + 1).

    The paper's raw counts hold the class frequencies, which every edge would multiply in again.
    """
    total = counts.sum()
    rows = (counts.sum(axis=1) + 1) / (total + counts.shape[0])
    columns = (counts.sum(axis=0) + 1) / (total + counts.shape[1])
    ratio = (counts + 1) / (total * np.outer(rows, columns) + 1)
    return np.asarray(ratio**_NEAR_POWER if relation[0] == Kind.NEAR else ratio, np.float32)
