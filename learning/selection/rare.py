"""Rows that may be of a class with few labels, or of one that has none yet."""

import numpy as np

from ...schemas.arrays import Floats, Indices, Mask, largest, no_indices
from ..data.scaling import WIDE_CLIP
from ..graph.context import OWN
from ..models.model import TaskModel
from ..models.novelty import nearest_distances

_THIN = 0.8
"""A class is thin below this share of the mean class's labels, times its weight."""
_TILT = 0.8
"""Probabilities are divided by this power of the label counts. At 1, a thin class claims too much of the others."""
_LEAST_CHANCE = 0.05
"""A row less likely than this to be of a thin class is left to the other picks."""
_AFTER_A_PICK = 0.7
"""What is left of a class's claim after each pick, so that thin classes take turns."""
_FAR = 3
_LEAST_FAR = 0.5
"""Far is this many times the usual squared distance to a labelled row, and a quarter of that between any two rows."""
_ROWS_COMPARED = 600
"""Only the rows farthest from every class mean are compared with the exemplars, which bounds the time."""
_OUTLYING = 8
"""A scaled row's squared length is 1 on average."""


def thin_class_rows(probabilities: Floats, model: TaskModel, count: int) -> Indices:
    """Up to `count` rows on the border of a thin class with the rest, or inside one that is sought.

    Classes take turns by the labels that they lack, and are judged as if all were about equally common.
    `probabilities` are untilted.
    """
    missing, sought = _needs(model)
    if not (count and len(thin := np.flatnonzero(missing))):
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
        turn = int((claims * best).argmax())
        picks.append(row := int(worth[turn].argmax()))
        claims[turn] = max(claims[turn] * _AFTER_A_PICK, 1e-9)
        taken, worth[:, row] = np.flatnonzero(worth[:, row] == best), 0
        best[taken] = worth[taken].max(axis=1)
    return rows[picks]


def sought_rows(probabilities: Floats, model: TaskModel) -> int:
    """How many rows are worth a label for their class alone, however sure the model is."""
    missing, sought = _needs(model)
    return int(np.minimum((probabilities[:, sought] > 0.5).sum(axis=0), np.ceil(missing[sought])).sum())


def far_rows(features: Floats, model: TaskModel, count: int) -> Indices:
    """Up to `count` rows that are far from the labelled ones and from each other, farthest first."""
    if not (count and len(features) and model.label_counts.any()) or model.exemplars is None:
        return no_indices()
    features = model.classifier.scalers[OWN].apply(features, WIDE_CLIP)
    usual = np.median(nearest_distances(features[:: len(features) // 100 + 1], model.exemplars))
    rows = largest(nearest_distances(features, model.class_means[model.label_counts > 0]), _ROWS_COMPARED)
    features, picks = features[rows], list[int]()
    distances = nearest_distances(features, model.exemplars)
    while len(picks) < count and distances.max() > max(_FAR * usual, _LEAST_FAR):
        picks.append(best := int(distances.argmax()))
        distances = np.minimum(distances, nearest_distances(features, features[[best]]))
        distances[best] = 0
    return rows[picks]


def rarity(features: Floats, probabilities: Floats, model: TaskModel) -> Floats:
    """From 0 to 1, and cheap enough for every row: whether it is outlying, or of a class that is sought."""
    outlying = (np.einsum("ij,ij->i", features, features) / _OUTLYING).clip(max=1) ** 2
    return np.asarray(np.maximum(outlying, probabilities[:, _needs(model)[1]].max(axis=1, initial=0)), np.float32)


def _weights(model: TaskModel) -> Floats:
    return np.ones(len(model.classes), np.float32) if model.class_weights is None else model.class_weights


def _needs(model: TaskModel) -> tuple[Floats, Mask]:
    """The labels that each class lacks, and whether any example of it is sought."""
    counts, weights = model.label_counts, _weights(model)
    enough = _THIN * counts.sum() / max(np.count_nonzero(counts), 1) * weights
    missing = np.where(counts > 0, enough - counts, 0).clip(0).astype(np.float32)
    return missing, (missing > 0) & (weights > 1)
