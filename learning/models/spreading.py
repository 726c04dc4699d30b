"""The ensemble's weak teacher: labels spread over the nearest neighbours among unlabelled rows (Zhou et al., 2004)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ...schemas.arrays import Floats, Indices
from ..graph.neighbours import for_comparing, nearest

_NEIGHBOURS = 10
_PASSED_ON = 0.9
"""The share of its labels that a row passes on in each round: α of the paper."""
_WEIGHT = 0.1
"""The weight of a spread label that is certain, where a person's has 1."""


@dataclass(frozen=True, eq=False)
class NeighbourGraph:
    """Links each of some scaled `rows`, labelled or not, to its nearest. It is built once for all of a fit's folds."""

    rows: Floats

    @cached_property
    def _step(self) -> sparse.csr_array:
        """The matrix that passes each row's labels on to its neighbours."""
        count = len(self.rows)
        near, _ = nearest(for_comparing(self.rows), min(_NEIGHBOURS, count - 1))
        starts = np.arange(count + 1) * near.shape[1]
        links = sparse.csr_array((np.ones(near.size, np.float32), near.ravel(), starts), (count, count))
        links = links + links.T
        shrink = sparse.diags_array(np.sqrt(_PASSED_ON / links.sum(axis=1)))
        return shrink @ links @ shrink

    def spread(self, places: Indices, labels: Indices, weights: Floats) -> tuple[Indices, Floats]:
        """Return a label and a weight for every row, given those at some `places`. A row out of reach weighs 0."""
        seeds = np.zeros((len(self.rows), labels.max() + 1), np.float32)
        seeds[places, labels] = weights
        reached = seeds
        # By then, under an eighth of each label is still being passed on.
        for _ in range(20):
            reached = self._step @ reached + seeds
        # A class with more labels would otherwise flood its neighbours.
        reached /= np.sqrt(reached.sum(axis=0) + 1e-9)
        spread_labels = reached.argmax(axis=1)
        sureness = np.asarray(_WEIGHT * reached.max(axis=1) / (reached.sum(axis=1) + 1e-20), np.float32)
        spread_labels[places], sureness[places] = labels, weights
        return spread_labels, sureness
