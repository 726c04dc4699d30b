"""Picks that stand for many doubtful rows which no label stands for yet (Bae, Oliveira and Sutherland, 2025)."""

import heapq

import numpy as np

from ....schemas.arrays import Floats, Indices, no_indices
from ...graph.neighbours import for_comparing, nearest
from ...models.novelty import nearest_distances

_NEIGHBOURS = 50
_WIDTH = 1.5
"""The Gaussian kernel's width, in squared distances to a typical row's farthest neighbour."""
_ROWS_A_PICK = 100
_FEWEST_ROWS = 1_500
_MOST_ROWS = 4_000
"""The search is quadratic, so it runs on a random sample of this size."""


def covering(features: Floats, doubt: Floats, labelled: Floats, count: int, rng: np.random.Generator) -> Indices:
    """Return the indices of `count` rows that best cover those which no `labelled` row is near.

    It repeatedly takes the row that brings its neighbours nearest to a label, each counted by its `doubt`.
    """
    if not count:
        return no_indices()
    size = max(min(_ROWS_A_PICK * count, _MOST_ROWS), _FEWEST_ROWS, 2 * count)
    rows = rng.permutation(len(features))[:size]
    if len(rows) <= count:
        return rows
    features, doubt = for_comparing(features[rows]), doubt[rows] + np.float32(1e-20)
    near, distances = nearest(features, min(_NEIGHBOURS, len(rows) - 1))
    sharpness = 1 / max(_WIDTH * float(np.median(distances.max(axis=1))), 1e-9)
    near, distances = np.column_stack([np.arange(len(rows)), near]), np.pad(distances, ((0, 0), (1, 0)))
    closeness, covered = np.exp(-sharpness * distances), np.zeros(len(rows), np.float32)
    if len(labelled):
        covered = np.exp(-sharpness * nearest_distances(features, for_comparing(labelled)).clip(0))

    def gains(of: int | slice) -> Floats:
        return np.asarray(((closeness[of] - covered[near[of]]).clip(0) * doubt[near[of]]).sum(axis=-1))

    # A gain can only fall, so one that still leads once it is brought up to date is the best.
    queue, picks = sorted(zip((-gains(slice(None))).tolist(), range(len(rows)), strict=True)), list[int]()
    while len(picks) < count:
        row = heapq.heappop(queue)[1]
        loss = -float(gains(row))
        if loss > queue[0][0]:
            heapq.heappush(queue, (loss, row))
        else:
            picks.append(row)
            reached = nearest_distances(features, features[[row]]).clip(0)
            np.maximum(covered, np.exp(-sharpness * reached), out=covered)
    return rows[picks]
