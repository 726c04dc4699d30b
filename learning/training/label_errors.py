"""The labels that the model most disbelieves.

A model believes what it was fitted on, so each label is judged by one that was fitted without it.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Floats, Mask
from ...schemas.learning_settings import LearningSettings
from ...schemas.tasks import TaskKey
from ..data.marks import UNKNOWN
from ..data.scaling import Scaler
from ..graph.context import OTHER
from ..models.classifier import scale
from ..models.label_kinds import kind_of
from .state import TrainState
from .task_fit import fit_task
from .training_set import TrainingSet

FOLDS = 5
"""Each label is then judged by a model of 80% of the labels, at five fits."""


class LabelError(NamedTuple):
    """`belief` is the probability of the label given, and `confidence` that of the `suggested` one."""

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
    on_fold: Callable[[], None] = lambda: None,
    suspect: Collection[int] = (),
) -> list[LabelError]:
    """The labels in training to which another class is preferred, by the widest margin first.

    Those with the `suspect` keys come before all others, and no model that judges is fitted on them.
    """
    found, suspect = {}, set(suspect)
    for task, examples in state.human.items():
        classes = state.classes[task]
        beliefs = _held_out_beliefs(task, classes, examples, settings, on_fold, ~np.isin(examples.keys, list(suspect)))
        kind = kind_of(examples.targets)
        both = examples.targets, np.where(examples.targets == UNKNOWN, UNKNOWN, kind.decide(beliefs))
        given, best = (kind.chance(beliefs, each) for each in both)
        label, suggested = (kind.texts(each, classes).to_pylist() for each in both)
        for row in np.flatnonzero((best > given) & beliefs.any(axis=1)):
            sample = (key := int(examples.keys[row])), examples.ids[row].as_py(), task.task, label[row]
            found[key] = LabelError(*sample, float(given[row]), suggested[row], float(best[row]))
    return sorted(found.values(), key=lambda error: (error.key not in suspect, error.belief - error.confidence))


def _held_out_beliefs(
    task: TaskKey,
    classes: list[str],
    examples: TrainingSet,
    settings: LearningSettings,
    on_fold: Callable[[], None],
    trusted: Mask,
) -> Floats:
    """(rows, classes), and zeros where the other folds hold too little to fit."""

    def scaler_of(source: str, _: int) -> Scaler | None:
        block = examples.own if source == task else examples.blocks[OTHER + source]
        return Scaler.of(block[given]) if (given := ~np.isnan(block[:, 0])).any() else None

    beliefs = np.zeros((len(examples), len(classes)), np.float32)
    # Each class is dealt evenly over the folds, so that a rare one is not missing from the model that judges it.
    folds = np.argsort(np.lexsort((examples.keys, examples.labels))) % FOLDS
    for fold in np.unique(folds):
        held, rest = np.flatnonzero(folds == fold), np.flatnonzero((folds != fold) & trusted)
        if len(np.unique(examples.labels[rest])) > 1:
            # No pseudo-labels, neighbours' labels or earlier weights: all have seen the held rows.
            classifier = fit_task(task, classes, {}, examples.take(rest), None, scaler_of, settings).classifier
            beliefs[held] = classifier.probabilities(scale(examples.take(held).blocks, classifier.scalers))
        on_fold()
    return beliefs
