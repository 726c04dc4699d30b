"""Predicts old audits again with a model as good as the newest, but fitted without them.

The accuracy estimate rests on audits, and would otherwise describe the weaker models that first predicted them.
"""

import math
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Indices
from ...schemas.tasks import TaskKey
from ..data.marks import PRESENT, UNKNOWN
from ..graph.context import AROUND, View, rows_of
from ..models.mixture import Shares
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
    """Return new predictions for the audits if theirs have fallen behind, or the model has `changed` in kind.

    Audits of linked samples keep the prediction made when they were asked. Their neighbours have been labelled since,
    which would flatter any later model. Audits from before a drift no longer count.
    """
    audits = audited.labels_then
    rows = np.flatnonzero(np.isin(examples.keys, list(audits)))
    stale = examples.seen_at[rows] < model.drift.changed_at.max(initial=0)
    outdated: Repredicted = dict.fromkeys(examples.keys[rows[stale]].tolist())
    rows = rows[~stale]
    is_linked = AROUND in examples.blocks or len(model.encoder.scalers) > 1
    if len(rows) < _FEWEST_AUDITS or is_linked or not model.mixture:
        return outdated
    if not changed and _LAG * fmean(audits[key] for key in examples.keys[rows].tolist()) > audited.labels_now:
        return outdated
    return outdated | _predicted_without(task, model, model.mixture.shares[View.ALONE], examples, rows)


def _predicted_without(
    task: Task, model: TaskModel, shares: Shares, examples: TrainingSet, rows: Indices
) -> Repredicted:
    """Return the classes of some `rows` of the examples, by the members with `shares` when fitted without them."""
    count = min(math.ceil(len(rows) / len(examples) / _LEFT_OUT), _MOST_FOLDS)
    folds = np.full(len(examples), -1)
    folds[rows] = np.arange(len(rows)) % count
    data = fit_data(task, examples, model.encoder, model.drift)
    serving = [(member, inputs) for member, inputs in members_of(task, data, model.encoder) if member.name in shares]
    held_out = hold_out(serving, data, folds)
    best = model.kind.decide(model.adjusted(held_out.mixed(shares), rows_of(data.encoded, held_out.rows)))
    # An answer cannot speak against a class that came after it.
    named = (best == PRESENT) & (held_out.targets != UNKNOWN)
    numbers = [np.flatnonzero(row).tolist() for row in named] if model.multi_label else best[:, None].tolist()
    keys = examples.keys[held_out.rows].tolist()
    return {key: (task.key, classes) for key, classes in zip(keys, numbers, strict=True)}
