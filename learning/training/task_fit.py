"""Fits one task's model, link by link.

A renewal fits every link afresh, and holds labels out to choose the mixture. It is due once the labels have
doubled. The fits in between keep the encoder and the shares, and only go on fitting the members that serve.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Floats, Indices
from ...schemas.learning_settings import LearningSettings
from ...schemas.tasks import TaskKey
from ..data.marks import UNKNOWN
from ..data.scaling import Scaler
from ..graph.context import OTHER, OUTSIDE, OWN, VERDICTS, View, rows_of
from ..graph.jumps import Jumps
from ..models.calibration import Calibration
from ..models.encoder import Encoder
from ..models.estimator import check_estimator
from ..models.examples import evenly_by_class
from ..models.members import Problem, members_for
from ..models.mixture import Mixture, Shares
from ..models.novelty import EXEMPLARS, Novelty
from ..models.outside import OutsideModel
from ..models.smoother import Smoother
from ..models.spreading import NeighbourGraph
from ..models.task_model import LabelSet, TaskModel
from . import pseudo_labels
from .class_factors import class_factors
from .drift import DriftDetector
from .held_out import (
    FOLDS,
    MOST_HELD_OUT,
    FitData,
    Members,
    evenly_spaced_by_class,
    folds_of,
    hold_out,
    present_classes,
)
from .training_set import Origin, TrainingSet

NEWEST_LABELS = 50
"""How many labels stand for the stream as it is now, when a scaler is checked."""
_FEWEST_TO_HOLD_OUT = 15
"""With fewer labels a split tells no member apart."""


@dataclass(frozen=True)
class Task:
    """What a fit knows of its task, besides the labels.

    `outside` numbers the classes that samples' own probabilities name, and `families` has the columns of each kind.
    `scaler_of` measures the features of a task, given their width. `unlabelled` holds recent rows, if labels are few.
    """

    key: TaskKey
    classes: list[str]
    settings: LearningSettings
    scaler_of: Callable[[str, int], Scaler | None]
    outside: Mapping[str, int] = field(default_factory=dict)
    families: Mapping[str, Indices] = field(default_factory=dict)
    unlabelled: Floats | None = None


class _Choices(NamedTuple):
    """What a renewal chooses from held-out labels."""

    shares: list[Shares]
    outside: OutsideModel | None
    calibration: Calibration | None
    labels_to_renewal: int
    warm_start: Mixture | None = None
    """Between renewals, the mixture whose members the next go on from."""


def check_learner(settings: LearningSettings) -> None:
    """Raise an error for a learner that cannot be used."""
    if settings.learner not in ("ensemble", "softmax"):
        check_estimator(settings)


def fit_task(
    task: Task, examples: TrainingSet, before: TaskModel | None, jumps_of: Callable[[Encoder, Floats], Jumps | None]
) -> TaskModel:
    """Return the model of these examples. `jumps_of` measures a recording's steps, given some scaled labelled rows."""
    drift = before.drift if before else DriftDetector.blank()
    kept = before if before and _still_suits(before, task, examples) else None
    encoder = kept.encoder if kept else fit_encoder(task, examples)
    data = fit_data(task, examples, encoder, drift)
    members = members_of(task, data, encoder)
    human_rows = np.flatnonzero(examples.origins != Origin.PSEUDO)
    human, human_data = examples.take(human_rows), data.take(human_rows)

    choices = _kept_choices(kept, members) or _choose(task, members, human, human_data)
    mixture = _fit_mixture(members, data, choices.shares, choices.warm_start)
    exemplars = human_data.encoded[OWN][evenly_by_class(human.labels, EXEMPLARS)]
    # The directions of jumps mean nothing under another scaler.
    jumps = jumps_of(encoder, exemplars) or (kept.smoother.jumps if kept else None)
    class_weights = np.array([task.settings.class_weights.get(name, 1) for name in task.classes], np.float32)
    membership = data.membership()
    is_late = folds_of(human.labels, np.argsort(human.seen_at, kind="stable")) == FOLDS - 1
    return TaskModel(
        classes=task.classes,
        width=examples.own.shape[1],
        encoder=encoder,
        mixture=mixture,
        outside=choices.outside,
        class_factors=class_factors(data, class_weights, balanced=task.settings.objective == "balanced"),
        smoother=Smoother.fit(jumps, members_read_neighbours=len(encoder.scalers) > 1),
        calibration=_tested_calibration(before, task, examples) or choices.calibration,
        novelty=Novelty.fit(human.own, human_data.encoded[OWN], human.labels, is_late, human.seen_at),
        trained_on=LabelSet(examples.ids, examples.labels, examples.origins, examples.marks),
        class_weights=class_weights,
        class_means=membership @ data.encoded[OWN] / np.maximum(membership.sum(axis=1), 1e-9)[:, None],
        exemplars=exemplars,
        drift=drift,
        teacher_gain=before.teacher_gain if before else 0.0,
        labels_to_renewal=choices.labels_to_renewal,
    )


def fit_encoder(task: Task, examples: TrainingSet) -> Encoder:
    """Return an encoder for the blocks of these examples that the learner reads."""
    scalers = {}
    for name in _block_names(task, examples):
        source = name.removeprefix(OTHER) if name.startswith(OTHER) else task.key
        if scaler := task.scaler_of(source, examples.blocks[name].shape[1]):
            scalers[name] = scaler
    return Encoder(scalers)


def fit_data(task: Task, examples: TrainingSet, encoder: Encoder, drift: DriftDetector) -> FitData:
    """Return the examples encoded, and weighted for what each label is worth."""
    weights, marks = examples.run_weights(), examples.marks
    if marks is None:
        weights *= drift.weights(examples.labels, examples.seen_at)
    else:
        # Of an old set, only what it says of the class that changed is stale.
        is_stale = drift.stale(np.arange(len(task.classes)), examples.seen_at[:, None])
        marks = np.where(is_stale, np.int8(UNKNOWN), marks)
    weights[examples.origins == Origin.PSEUDO] *= pseudo_labels.PSEUDO_WEIGHT
    data = FitData(encoder.encode(examples.blocks), examples.labels, marks, weights, len(task.classes))
    if task.unlabelled is None:
        return data
    rows = np.vstack([data.encoded[OWN], encoder.own.apply(task.unlabelled)])
    return replace(data, graph=NeighbourGraph(rows), places=np.arange(len(data)))


def members_of(task: Task, data: FitData, encoder: Encoder) -> Members:
    """Return the members that suit the task."""
    problem = Problem(encoder, task.families, len(data.present), data.marks is not None, data.graph is not None)
    return members_for(problem, task.settings)


def _block_names(task: Task, examples: TrainingSet) -> list[str]:
    """Return the blocks that the learner reads. Only the ensemble reads neighbours."""
    if task.settings.learner != "ensemble":
        return [OWN]
    return [name for name in examples.blocks if not name.startswith(OUTSIDE) and name not in VERDICTS]


def _still_suits(before: TaskModel, task: Task, examples: TrainingSet) -> bool:
    """Return whether the last renewal still holds."""
    if before.labels_to_renewal <= 0 or before.classes != task.classes or not before.mixture:
        return False
    newest = examples.own[np.argsort(examples.seen_at)[-NEWEST_LABELS:]]
    return (
        np.array_equal(before.mixture.present, present_classes(examples.labels, examples.marks))
        and set(_block_names(task, examples)) == set(before.encoder.scalers)
        and (before.outside.classes if before.outside else {}) == task.outside
        and before.encoder.own.fits(newest)
    )


def _tested_calibration(before: TaskModel | None, task: Task, examples: TrainingSet) -> Calibration | None:
    """Return the calibration that new labels gave the last model, unless that model is quite unlike the next.

    Labels that came after a fit test the whole chain as it serves, so their evidence is better than held-out labels'.
    """
    if not (before and before.calibration and before.calibration.is_tested):
        return None
    is_alike = before.classes == task.classes and len(examples) < 4 * len(before.trained_on.ids)
    return before.calibration if is_alike else None


def _kept_choices(kept: TaskModel | None, members: Members) -> _Choices | None:
    """Return the last renewal's choices, unless there are none to keep or a member that serves no longer suits."""
    if not (kept and kept.mixture and kept.mixture.members.keys() <= {member.name for member, _ in members}):
        return None
    return _Choices(kept.mixture.shares, kept.outside, kept.calibration, kept.labels_to_renewal, kept.mixture)


def _choose(task: Task, members: Members, examples: TrainingSet, data: FitData) -> _Choices:
    """Hold the labels out, and choose from how the members then do. With too few, all members count alike."""
    order = examples.in_recording_order()
    drawn = order[evenly_spaced_by_class(examples.labels[order], MOST_HELD_OUT)]
    some = data.take(drawn)
    folds = folds_of(some.labels, np.arange(len(some))) if len(some) >= _FEWEST_TO_HOLD_OUT else np.full(len(some), -1)
    held_out = hold_out(members, some, folds)
    shares = held_out.shares(members)
    by_view = [held_out.mixed(view_shares) for view_shares in shares]

    outside = OutsideModel(dict(task.outside), data.marks is not None) if task.outside else None
    if outside and not data.has_two_classes:
        outside = replace(outside, shares=np.array([0, 1, 0], np.float32))
    elif outside:
        blocks = rows_of(some.encoded, held_out.rows)
        outside = outside.fit(by_view[View.WHOLE], blocks, held_out.targets, held_out.weights)
        by_view = [outside.mixed(mixed, blocks) for mixed in by_view]
    is_picked = examples.origins[drawn[held_out.rows]] == Origin.BOUGHT
    calibration = Calibration().after(by_view, held_out.targets, held_out.weights, is_picked)
    return _Choices(shares, outside, calibration, labels_to_renewal=len(examples))


def _fit_mixture(
    members: Members, data: FitData, shares: list[Shares], previous: Mixture | None = None
) -> Mixture | None:
    """Fit the members that have a share in any view on all the data. Return None with fewer than two classes."""
    if not data.has_two_classes:
        return None
    fitted = {
        member.name: data.fit(member, inputs, previous.members[member.name].model if previous else None)
        for member, inputs in members
        if any(member.name in view_shares for view_shares in shares)
    }
    return Mixture(data.class_count, data.present, fitted, shares)
