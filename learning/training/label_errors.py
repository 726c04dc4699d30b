"""The labels that the model most disbelieves.

A model believes what it was fitted on, so each label is judged by one that was fitted without it.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Floats, Indices, Mask
from ...schemas.learning_settings import LearningSettings
from ...schemas.tasks import TaskKey
from ..data.marks import UNKNOWN
from ..data.scaling import Scaler
from ..graph.context import OTHER, View
from ..models.label_kinds import kind_of
from .drift import DriftDetector
from .held_out import folds_of, hold_out
from .state import TrainState
from .task_fit import Task, fit_data, fit_encoder, members_of
from .training_set import TrainingSet

FOLDS = 5
"""Each label is then judged by a model of 80% of the labels, at five fits."""


class LabelError(NamedTuple):
    """A label to which the model prefers another.

    `belief` is the probability of the label given, and `confidence` that of the `suggested` one.
    """

    key: int
    sample_id: str
    task: str
    label: str
    belief: float
    suggested: str
    confidence: float


def label_errors(
    state: TrainState,
    settings: LearningSettings,
    families: Mapping[TaskKey, Mapping[str, Indices]],
    on_fold: Callable[[], None] = lambda: None,
    suspect: Collection[int] = (),
) -> list[LabelError]:
    """Return the labels in training to which another class is preferred, by the widest margin first.

    Those with the `suspect` keys come before all others, and no model that judges is fitted on them.
    """
    errors, suspect = {}, set(suspect)
    for task, examples in state.human.items():
        classes = state.classes[task]
        trusted = ~np.isin(examples.keys, list(suspect))
        beliefs = _held_out_beliefs(task, classes, families.get(task, {}), examples, settings, on_fold, trusted)
        kind = kind_of(examples.targets)
        both = examples.targets, np.where(examples.targets == UNKNOWN, UNKNOWN, kind.decide(beliefs))
        of_label, of_suggestion = (kind.chance(beliefs, targets) for targets in both)
        label, suggested = (kind.texts(targets, classes).to_pylist() for targets in both)
        for row in np.flatnonzero((of_suggestion > of_label) & beliefs.any(axis=1)):
            key = int(examples.keys[row])
            sample = key, examples.ids[row].as_py(), task.task, label[row]
            errors[key] = LabelError(*sample, float(of_label[row]), suggested[row], float(of_suggestion[row]))
    return sorted(errors.values(), key=lambda error: (error.key not in suspect, error.belief - error.confidence))


def _held_out_beliefs(
    key: TaskKey,
    classes: list[str],
    families: Mapping[str, Indices],
    examples: TrainingSet,
    settings: LearningSettings,
    on_fold: Callable[[], None],
    trusted: Mask,
) -> Floats:
    """Return (rows, classes) probabilities from fits without each row, or zeros where too little is left to fit."""

    def scaler_of(source: str, _: int) -> Scaler | None:
        block = examples.own if source == key else examples.blocks[OTHER + source]
        has_block = ~np.isnan(block[:, 0])
        return Scaler.of(block[has_block]) if has_block.any() else None

    task = Task(key, classes, settings, scaler_of, families=families)
    encoder = fit_encoder(task, examples)
    data = fit_data(task, examples, encoder, DriftDetector.blank())
    members = members_of(task, data, encoder)
    folds = folds_of(examples.labels, examples.in_recording_order(), FOLDS)
    # The only label of a class is often a slip.
    held_out = hold_out(members, data, folds, trusted=trusted, with_unmet=True, on_fold=on_fold)
    beliefs = np.zeros((len(examples), len(classes)), np.float32)
    beliefs[held_out.rows] = held_out.mixed(held_out.shares(members)[View.WHOLE])
    return beliefs
