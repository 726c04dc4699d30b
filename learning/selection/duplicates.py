"""Keeps copies of what has been asked away from the strategy."""

import numpy as np
from scipy.spatial import KDTree

from ...schemas.arrays import Keys, Mask
from ..data.scaling import Scaler
from ..graph.context import OWN
from ..models.scores import Scores

_SKETCH_WIDTH = 8
"""A random projection keeps distances roughly, and this few dimensions make a tree search fast."""
_NEAR = 0.02
"""In units where two unrelated rows lie about 1.4 apart."""


def distinct(contents: Keys, free: Mask) -> Mask:
    """Return a mask with one free row for each of the `contents`, unless a row that is not free has it."""
    order = np.argsort(free, kind="stable")
    wanted = np.zeros(len(free), bool)
    wanted[order[np.unique(contents[order], return_index=True)[1]]] = True
    return wanted & free


def near(scores: Scores, asked: Mask, wanted: Mask) -> Mask:
    """Return those of the `wanted` rows that nearly equal one that was `asked` about."""
    is_near = np.zeros(len(asked), bool)
    for task, members in scores.graph.rows.members.items():
        if asked[members].any() and wanted[members].any():
            features = scores.graph.rows.features[task]
            scaled = scores.scaled[task][OWN] if task in scores.scaled else Scaler.of(features).apply(features)
            directions = np.random.default_rng(0).standard_normal((scaled.shape[1], _SKETCH_WIDTH), np.float32)
            sketch = scaled @ directions / np.sqrt(_SKETCH_WIDTH)
            distances, _ = KDTree(sketch[asked[members]]).query(sketch[wanted[members]], distance_upper_bound=_NEAR)
            is_near[members[wanted[members]]] = np.isfinite(distances)
    return is_near
