"""Predicts old audits again with a model as good as the newest, but fitted without them."""

import math
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ...schemas.tasks import TaskKey
from ..data.marks import PRESENT, UNKNOWN
from ..graph.context import AROUND, View, rows_of
from ..models.task_model import TaskModel
from .held_out import hold_out
from .task_fit import Task, fit_data, members_of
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
    task: Task,
    model: TaskModel,
    examples: TrainingSet,
    audited: Audited,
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
    if len(rows) < _FEWEST_AUDITS or AROUND in examples.blocks or len(model.encoder.scalers) > 1 or not model.mixture:
        return found
    if not changed and _LAG * fmean(audits[key] for key in examples.keys[rows].tolist()) > audited.labels_now:
        return found

    count = min(math.ceil(len(rows) / len(examples) / _LEFT_OUT), _MOST_FOLDS)
    folds = np.full(len(examples), -1)
    folds[rows] = np.arange(len(rows)) % count
    data, shares = fit_data(task, examples, model.encoder, model.drift), model.mixture.shares[View.ALONE]
    held = hold_out([each for each in members_of(task, data, model.encoder) if each[0].name in shares], data, folds)
    best = model.kind.decide(model.adjusted(held.mixed(shares), rows_of(data.encoded, held.rows)))
    # An answer cannot speak against a class that came after it.
    named = (best == PRESENT) & (held.targets != UNKNOWN)
    numbers = [np.flatnonzero(row).tolist() for row in named] if model.multi_label else best[:, None].tolist()
    return found | {key: (task.key, own) for key, own in zip(examples.keys[held.rows].tolist(), numbers, strict=True)}
