"""What new labels say of the model that has not learnt them yet: of its confidence, its teacher, and of drift."""

from dataclasses import replace

import numpy as np

from ...schemas.arrays import Floats
from ..graph.context import BELIEF, PRIOR, Blocks, View
from ..models.calibration import Calibration
from ..models.label_kinds import OneClass
from ..models.task_model import TaskModel
from . import pseudo_labels
from .drift import DriftDetector
from .held_out import MOST_HELD_OUT
from .training_set import Origin, TrainingSet


def evaluated(model: TaskModel, new: TrainingSet, human: TrainingSet, latest: int) -> TaskModel:
    """Return the model with the evidence of the `new` labels. `human` has all the labels, with those among them.

    Only samples from after `latest`, the newest that it was fitted on, can show that the stream has changed.
    """
    # The windows of one period are wrong together, and would look like many signs of a change.
    is_evidence = (new.seen_at > latest) & (new.origins != Origin.PERIOD)
    drift = _drift_after(model, new.take(np.flatnonzero(is_evidence)).single_labelled(), human)
    if drift.changes > model.drift.changes:
        model = replace(model, teacher_gain=0, labels_to_renewal=0)
    return replace(
        model,
        drift=drift,
        calibration=_calibration_after(model, new),
        teacher_gain=_teacher_gain_after(model, new),
        labels_to_renewal=model.labels_to_renewal - len(new),
    )


def _drift_after(model: TaskModel, later: TrainingSet, human: TrainingSet) -> DriftDetector:
    """Return the drift detector once it has weighed the `later` labels, and followed up any suspicion."""
    # Only the mixture is asked, since an outside model's mistakes say nothing of whether our labels are out of date.
    if not (model.mixture and len(later)):
        return model.drift
    encoded, view_shares = model.encoder.encode(later.blocks), model.smoother.view_shares(later.blocks)
    drift = model.drift.after(model.mixture.probabilities(encoded, view_shares), later.labels, later.seen_at)
    return drift.followed_up(human.single_labelled(), model.encoder.own)


def _teacher_gain_after(model: TaskModel, new: TrainingSet) -> float:
    if BELIEF not in new.blocks:
        return model.teacher_gain
    priors, beliefs = new.blocks[PRIOR], new.blocks[BELIEF]
    scored = ~np.isnan(priors[:, 0] + beliefs[:, 0])
    return pseudo_labels.teacher_gain(model.teacher_gain, priors[scored], beliefs[scored], new.targets[scored])


def _calibration_after(model: TaskModel, new: TrainingSet) -> Calibration | None:
    if not model.calibration:
        return None
    some = np.arange(len(new))[:: len(new) // MOST_HELD_OUT + 1]
    weights, new = new.run_weights()[some], new.take(some)
    encoded = model.encoder.encode(new.blocks)
    by_view = [model.probabilities(new.blocks, encoded, view) for view in View]
    # The beliefs may have come from later rows, which the narrower views must not see.
    if BELIEF in new.blocks:
        beliefs = _with_messages(model.kind, by_view[View.WHOLE], new.blocks)
        by_view[View.WHOLE] = model.smoother.with_beliefs(new.blocks, by_view[View.WHOLE], beliefs)
    return model.calibration.after(by_view, new.targets, weights, new.origins == Origin.BOUGHT)


def _with_messages(kind: OneClass, probabilities: Floats, blocks: Blocks) -> Floats:
    """Return the beliefs that come of the messages which the rows had from their neighbours when they were asked."""
    logits, shared = np.log(kind.odds(probabilities)), min(blocks[BELIEF].shape[1], probabilities.shape[1])
    messages = kind.odds(blocks[BELIEF][:, :shared]) / kind.odds(blocks[PRIOR][:, :shared])
    logits[:, :shared] += np.nan_to_num(np.log(messages))
    return kind.of_logits(logits)
