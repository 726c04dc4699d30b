"""Predicts old audits again with a model as good as the newest, but fitted without them."""

import math
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Floats
from ...schemas.learning_settings import LearningSettings
from ...schemas.tasks import TaskKey
from ..data.marks import PRESENT, UNKNOWN
from ..graph.context import AROUND
from ..models.model import TaskModel
from .task_fit import fit_without
from .training_set import TrainingSet

Repredicted = dict[int, tuple[TaskKey, list[int]] | None]
"""By sample key, the class numbers that are now predicted for an audit, or None for one that no longer counts."""

_LAG = 1.25
"""Labels may grow by this factor before audits are predicted again, so the extra fits are logarithmically few."""
_LEFT_OUT = 0.2
_MOST_FOLDS = 3
"""A fold should leave out no more than this share of the labels, or its model is visibly worse than the real one."""
_FEWEST_AUDITS = 5
"""The interval from fewer is too wide to be worth a fit."""


class Audited(NamedTuple):
    """`labels_then` has, for each answered audit's key, how many labels the model had that predicted it."""

    labels_then: dict[int, int]
    labels_now: int


def repredict_audits(
    task: TaskKey,
    model: TaskModel,
    examples: TrainingSet,
    audited: Audited,
    settings: LearningSettings,
    unlabelled: Floats | None,
    *,
    changed: bool,
) -> Repredicted:
    """Nothing, unless the audits' predictions have fallen behind or the model has `changed` in kind.

    Audits of linked samples keep the prediction made when they were asked. Their neighbours have been labelled since,
    which would flatter any later model.
    """
    audits = audited.labels_then
    rows = np.flatnonzero(np.isin(examples.keys, list(audits)))
    stale = examples.seen_at[rows] < model.drift.changed_at.max(initial=0)
    found: Repredicted = dict.fromkeys(examples.keys[rows[stale]].tolist())
    rows = rows[~stale]
    if len(rows) < _FEWEST_AUDITS or AROUND in examples.blocks or len(model.classifier.scalers) > 1:
        return found
    if not changed and _LAG * fmean(audits[key] for key in examples.keys[rows].tolist()) > audited.labels_now:
        return found

    folds = min(math.ceil(len(rows) / len(examples) / _LEFT_OUT), _MOST_FOLDS)
    for held in (rows[fold::folds] for fold in range(folds)):
        if without := fit_without(model, examples, held, settings, unlabelled):
            best = model.kind.decide(without.probabilities(examples.take(held).blocks))
            # An answer cannot speak against a class that came after it.
            named = (best == PRESENT) & (examples.targets[held] != UNKNOWN)
            numbers = [np.flatnonzero(row).tolist() for row in named] if model.multi_label else best[:, None].tolist()
            found |= {key: (task, own) for key, own in zip(examples.keys[held].tolist(), numbers, strict=True)}
    return found
