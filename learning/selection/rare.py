"""Rows that may be of a class with few labels, or of one that has none yet.

These serve the pickers of the strategy `auto`. A class is thin if it has fewer labels than its share, and sought if it
is thin and the user has also given it a weight above 1.
"""

import numpy as np

from ...schemas.arrays import Floats, Indices, Mask, largest, no_indices
from ..models.novelty import Novelty, nearest_distances
from ..models.task_model import TaskModel

_THIN = 0.8
"""A class is thin below this share of the mean class's labels, times its weight."""
_TILT = 0.8
"""Probabilities are divided by this power of the label counts. At 1, a thin class claims too much of the others."""
_LEAST_CHANCE = 0.05
"""A row less likely than this to be of a thin class is left to the other picks."""
_AFTER_A_PICK = 0.7
"""What is left of a class's claim after each pick, so that thin classes take turns."""
_ROWS_COMPARED = 600
"""Only so many of the remotest rows are compared with each other, which bounds the time."""


def thin_class_rows(probabilities: Floats, model: TaskModel, count: int) -> Indices:
    """Return up to `count` rows on the border of a thin class with the rest, or inside one that is sought.

    Classes take turns by the labels that they lack, and are judged as if all were about equally common.
    `probabilities` are untilted.
    """
    missing, sought = _needs(model)
    thin = np.flatnonzero(missing)
    if not (count and len(thin)):
        return no_indices()
    # A class in a set competes with its own absence, which nearly every label is an example of.
    rivals = len(model.trained_on.ids) if model.multi_label else 1
    factors = (_weights(model) * (rivals / model.label_counts.clip(1)) ** _TILT).astype(np.float32)
    chances = model.kind.tilted(probabilities, factors)[:, thin]
    chances = np.where(sought[thin], chances, np.minimum(chances, 1 - chances))
    rows = np.flatnonzero(chances.max(axis=1) > _LEAST_CHANCE)
    # By class, so that a class's best row is one search away.
    worth = np.where(chances[rows] > _LEAST_CHANCE, chances[rows], 0).T.copy()
    claims, best, picks = missing[thin].astype(np.float64), worth.max(axis=1, initial=0), list[int]()
    while len(picks) < count and best.any():
        next_class = int((claims * best).argmax())
        row = int(worth[next_class].argmax())
        picks.append(row)
        claims[next_class] = max(claims[next_class] * _AFTER_A_PICK, 1e-9)
        lost_their_best = np.flatnonzero(worth[:, row] == best)
        worth[:, row] = 0
        best[lost_their_best] = worth[lost_their_best].max(axis=1)
    return rows[picks]


def sought_rows(probabilities: Floats, model: TaskModel) -> int:
    """Return how many rows are worth a label for their class alone, however sure the model is."""
    missing, sought = _needs(model)
    return int(np.minimum((probabilities[:, sought] > 0.5).sum(axis=0), np.ceil(missing[sought])).sum())


def farthest_rows(features: Floats, places: Indices, remoteness: Floats, novelty: Novelty, count: int) -> Indices:
    """Return up to `count` of the `places`, by position, that are unknown and would stay so after the other picks.

    A row is unknown at a `remoteness` above 1.
    """
    rows = largest(remoteness, min(int((remoteness > 1).sum()), _ROWS_COMPARED))
    placed, remoteness_left, picks = novelty.placed(features[places[rows]]), remoteness[rows], list[int]()
    while len(picks) < count and remoteness_left.max(initial=0) > 1:
        best = int(remoteness_left.argmax())
        picks.append(best)
        remoteness_left = np.minimum(
            remoteness_left, nearest_distances(placed, placed[[best]]) / np.float32(novelty.limit)
        )
        remoteness_left[best] = 0
    return rows[picks]


def rarity(remoteness: Floats, probabilities: Floats, model: TaskModel) -> Floats:
    """Return, from 0 to 1, how far each row is unknown or of a class that is sought."""
    unknown = np.nan_to_num(remoteness / 2).clip(max=1) ** 2
    return np.asarray(np.maximum(unknown, probabilities[:, _needs(model)[1]].max(axis=1, initial=0)), np.float32)


def _weights(model: TaskModel) -> Floats:
    return np.ones(len(model.classes), np.float32) if model.class_weights is None else model.class_weights


def _needs(model: TaskModel) -> tuple[Floats, Mask]:
    """Return the labels that each class lacks, and whether any example of it is sought."""
    counts, weights = model.label_counts, _weights(model)
    enough = _THIN * counts.sum() / max(np.count_nonzero(counts), 1) * weights
    missing = np.where(counts > 0, enough - counts, 0).clip(0).astype(np.float32)
    return missing, (missing > 0) & (weights > 1)
