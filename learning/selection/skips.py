"""Finds the candidates that an annotator would probably skip, such as the moments between two activities.

The model learns nothing from a skip, so it goes on doubting such rows, and they would be bought for ever.
"""

import numpy as np

from ...schemas.arrays import Mask, cached_rows
from ..graph.context import OWN
from ..models.scores import Scores

_NEIGHBOURS = 5
_MOST_SKIPPED = 3
_ROWS_COMPARED = 500


def likely_skips(scores: Scores, skipped: Mask, answered: Mask) -> Mask:
    """Return the rows whose nearest closed requests were mostly skipped. An unknown row may be a new class."""
    is_likely = np.zeros(len(skipped), bool)
    for task, scaled in scores.scaled.items():
        members = scores.graph.rows.members[task]
        closed = np.flatnonzero((skipped | answered)[members])[-_ROWS_COMPARED:]
        was_skipped = skipped[members[closed]]
        if was_skipped.sum() < _MOST_SKIPPED or len(closed) <= _NEIGHBOURS:
            continue
        others = scaled[OWN][closed]
        lengths = np.square(others).sum(axis=1)
        for rows in cached_rows(len(members), len(closed) // 8):
            nearest = np.argpartition(lengths - 2 * scaled[OWN][rows] @ others.T, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
            is_likely[members[rows]] = was_skipped[nearest].sum(axis=1) >= _MOST_SKIPPED
    return is_likely & ~scores.unknown if is_likely.any() else is_likely
