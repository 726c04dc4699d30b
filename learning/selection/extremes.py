"""Finds rows in which a few features lie far outside all that were labelled.

A new fault may move one band of a spectrum and nothing else. Among hundreds of features it is then not unknown, and
the model is sure of the nearest class, so nothing else would ask about it.
"""

import numpy as np

from ...schemas.arrays import Floats, Indices, cached_rows, no_indices
from ..graph.context import OWN
from .strategies.protocol import Pool

_BEYOND = 0.25
"""A value is extreme this far outside its feature's range among the labelled rows, as a share of that range."""
_FEWEST_FEATURES = 4
_MOST_PICKS = 2
"""For one task in one round. Each pick widens the ranges, so they soon cease."""


def extreme_picks(pool: Pool) -> Indices:
    """Return the positions of the most extreme rows that are known. Unknown ones have pickers of their own."""
    scores, picks = pool.scores, [no_indices()]
    for task, positions, places in pool.by_task():
        exemplars, features = scores.model.tasks[task].exemplars, scores.scaled[task][OWN]
        if exemplars is None:
            continue
        members = scores.graph.rows.members[task]
        asked = features[:0] if pool.asked is None else features[pool.asked[members]]
        seen = np.vstack([exemplars, asked])
        is_known = ~scores.unknown[members[places]]
        positions, places = positions[is_known], places[is_known]
        for _ in range(_MOST_PICKS):
            counts = _features_beyond(features, places, seen)
            is_extreme = counts >= _FEWEST_FEATURES
            if not is_extreme.any():
                break
            best = counts.argmax()
            picks.append(positions[[best]])
            seen = np.vstack([seen, features[places[best]]])
            positions, places = positions[is_extreme], places[is_extreme]
    return np.concatenate(picks)


def _features_beyond(features: Floats, places: Indices, seen: Floats) -> Indices:
    """Count each row's features that lie well outside the range `seen`.

    A feature that never varied, such as a rare word, has no range and does not count.
    """
    low, high = seen.min(axis=0), seen.max(axis=0)
    margin = np.where(high > low, _BEYOND * (high - low), np.inf).astype(np.float32)
    counts = np.zeros(len(places), np.int64)
    for rows in cached_rows(len(places), len(low)):
        some = features[places[rows]]
        counts[rows] = ((some < low - margin) | (some > high + margin)).sum(axis=1)
    return counts
