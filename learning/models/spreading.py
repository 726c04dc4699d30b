"""The ensemble's weak teacher: labels spread over the nearest neighbours among unlabelled rows (Zhou et al., 2004)."""

import numpy as np
from scipy import sparse

from ...schemas.arrays import Floats, Indices
from ..graph.neighbours import for_comparing, nearest

_NEIGHBOURS = 10
_PASSED_ON = 0.9
_ROUNDS = 20
_WEIGHT = 0.1
"""Of a spread label that is certain, beside a person's."""


def with_spread_labels(
    features: Floats, labels: Indices, weights: Floats, unlabelled: Floats
) -> tuple[Floats, Indices, Floats]:
    """The labelled rows and then the others, with a label and a weight each. One that no label reaches weighs 0."""
    rows = np.vstack([features, unlabelled])
    near, _ = nearest(for_comparing(rows), min(_NEIGHBOURS, len(rows) - 1))
    starts = np.arange(len(rows) + 1) * near.shape[1]
    links = sparse.csr_array((np.ones(near.size, np.float32), near.ravel(), starts), (len(rows),) * 2)
    links = links + links.T
    shrink = sparse.diags_array(np.sqrt(_PASSED_ON / links.sum(axis=1)))
    step, given = shrink @ links @ shrink, np.zeros((len(rows), labels.max() + 1), np.float32)
    given[np.arange(len(labels)), labels] = weights
    reached = given
    for _ in range(_ROUNDS):
        reached = step @ reached + given
    # A class with more labels would otherwise flood its neighbours.
    reached = (reached / np.sqrt(reached.sum(axis=0) + 1e-9))[len(labels) :]
    sure = reached.max(axis=1) / (reached.sum(axis=1) + 1e-20)
    return rows, np.append(labels, reached.argmax(axis=1)), np.append(weights, _WEIGHT * sure).astype(np.float32)
