"""One task's classifier: evaluated on its new labels first, and then fitted on all that are held."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ...schemas.arrays import Floats, Indices
from ...schemas.learning_settings import LearningSettings
from ...schemas.tasks import TaskKey
from ..data.marks import PRESENT, UNKNOWN, Marks, mark_weights
from ..data.scaling import WIDE_CLIP, Scaler
from ..graph.context import BELIEF, OTHER, OUTSIDE, OWN, PRIOR, VERDICTS, View, apart_of
from ..models.calibration import Calibration
from ..models.classifier import Classifier, FitData, evenly_by_class, last_third, scale
from ..models.ensemble import Ensemble
from ..models.estimator import Estimator, check_estimator
from ..models.model import LabelSet, TaskModel
from ..models.novelty import Novelty
from ..models.outside import WithOutside
from . import pseudo_labels
from .drift import DriftDetector
from .training_set import Origin, TrainingSet

NEWEST_LABELS = 50
"""How many labels stand for the stream as it is now, when a scaler is checked."""
_OWN_LEARNERS = ("ensemble", "softmax")
_ALWAYS_AFRESH = 500
"""Up to this many labels, a fit from nothing is as quick as a warm start."""
_FEWEST_TO_HOLD_OUT = 30
_MOST_TO_HOLD_OUT = 2_000
"""With fewer labels a split tells no member apart, and with more it only costs time."""
_EXEMPLARS = 256
"""Enough to tell that a row is unlike all that were labelled, and few enough to compare a pool with."""
_MOST_TO_CALIBRATE = 500
_FIRST_BELIEF_SHARE = 0.5
"""Until answers say otherwise, for a classifier that reads its neighbours itself. One that does not needs them all."""
_SET_TILT = 0.5
"""The power of a class's rarity by which its odds are raised. At 0 it is missed, and at 1 it is named too often."""


def check_learner(settings: LearningSettings) -> None:
    if settings.learner not in _OWN_LEARNERS:
        check_estimator(settings)


def evaluated(model: TaskModel, new: TrainingSet, held: TrainingSet, latest: int) -> TaskModel:
    """The old model with its evidence brought up to date, before it learns from these labels.

    Only samples from after `latest`, the newest that it was fitted on, can show that the stream has changed.
    """
    classifier, drift = model.classifier, model.drift
    scaled = scale(new.blocks, classifier.scalers)
    later = new.take(np.flatnonzero(new.seen_at > latest)).single_labelled()
    # An outside model's mistakes say nothing of whether our labels are out of date.
    if (inner := _inner(classifier)) and len(later):
        drift = drift.after(inner.probabilities(scale(later.blocks, classifier.scalers)), later.labels, later.seen_at)
        drift = drift.followed_up(held.single_labelled(), classifier.scalers[OWN])
    if drift.changes > model.drift.changes:
        model = replace(model, labels_to_renewal=0, teacher_gain=0)

    model = _calibrated(model, new)
    inner = inner.evaluated(scaled, new.targets) if isinstance(inner, Ensemble) else inner
    if isinstance(classifier, WithOutside):
        # Without a model of our own there is nothing to compare with.
        classifier = replace(classifier.evaluated(scaled, new.targets), inner=inner) if inner else classifier
    else:
        classifier = inner or classifier
    model = replace(model, classifier=classifier, drift=drift, labels_to_renewal=model.labels_to_renewal - len(new))
    if BELIEF not in new.blocks:
        return model
    scored = ~np.isnan(new.blocks[BELIEF][:, 0] + new.blocks[PRIOR][:, 0])
    evidence = new.blocks[PRIOR][scored], new.blocks[BELIEF][scored], new.targets[scored]
    return replace(model, teacher_gain=pseudo_labels.teacher_gain(model.teacher_gain, *evidence))


def _calibrated(model: TaskModel, new: TrainingSet) -> TaskModel:
    """With its results on labels that it was not fitted on."""
    if not model.calibration:
        return model
    new = new.take(np.arange(len(new))[:: len(new) // _MOST_TO_CALIBRATE + 1])
    scaled = scale(new.blocks, model.classifier.scalers)
    by_view = [model.probabilities(new.blocks, scaled, view) for view in View]
    messages = np.zeros_like(by_view[0])
    if BELIEF in new.blocks:
        shared = min(new.blocks[BELIEF].shape[1], messages.shape[1])
        ratios = model.kind.odds(new.blocks[BELIEF][:, :shared]) / model.kind.odds(new.blocks[PRIOR][:, :shared])
        messages[:, :shared] = np.nan_to_num(np.log(ratios)) * (1 - apart_of(new.blocks))[:, None]
    picked = np.asarray(new.origins == Origin.BOUGHT)
    return replace(model, calibration=model.calibration.after(by_view, messages, new.targets, picked))


def with_first_calibration(
    model: TaskModel, examples: TrainingSet, settings: LearningSettings, unlabelled: Floats | None
) -> TaskModel:
    """Labels that came all at once were never predicted, so a copy is fitted without the newest of each class."""
    if not model.calibration or model.calibration.tested or len(examples) < _FEWEST_TO_HOLD_OUT:
        return model
    rows = np.argsort(examples.seen_at, kind="stable")
    rows = rows[last_third(examples.labels[rows])]
    rows = rows[:: len(rows) // _MOST_TO_CALIBRATE + 1]
    if len(rows) and (without := fit_without(model, examples, rows, settings, unlabelled)):
        return replace(model, calibration=_calibrated(without, examples.take(rows)).calibration)
    return model


def fit_task(
    task: TaskKey,
    classes: list[str],
    outside: Mapping[str, int],
    examples: TrainingSet,
    before: TaskModel | None,
    scaler_of: Callable[[str, int], Scaler | None],
    settings: LearningSettings,
    unlabelled: Floats | None = None,
) -> TaskModel:
    """Scalers and landmarks are kept until the labels have doubled or turned over, so that most fits start warm.

    `outside` numbers the classes that samples' own probabilities name.
    """
    drift = before.drift if before else DriftDetector.blank()
    pseudo = examples.origins == Origin.PSEUDO
    names = [name for name in examples.blocks if not name.startswith(OUTSIDE) and name not in VERDICTS]
    names = names if settings.learner == "ensemble" else [OWN]
    if before and _still_suits(before, names, examples):
        scalers, labels_to_renewal = before.classifier.scalers, before.labels_to_renewal
    else:
        sources = {name: name.removeprefix(OTHER) if name.startswith(OTHER) else task for name in names}
        scalers = {
            name: scaler for name in names if (scaler := scaler_of(sources[name], examples.blocks[name].shape[1]))
        }
        labels_to_renewal = int((~pseudo).sum())
        labels_to_renewal *= labels_to_renewal > _ALWAYS_AFRESH

    data = _fit_data(examples, scalers, drift, len(classes), unlabelled)
    present = examples.labels == np.arange(len(classes))[:, None] if data.marks is None else data.marks.T == PRESENT
    membership = present * data.weights
    class_weights = np.array([settings.class_weights.get(name, 1) for name in classes], np.float32)
    factors = class_weights / membership.sum(axis=1).clip(1) if settings.objective == "balanced" else class_weights
    if data.marks is not None:
        factors = class_weights * _set_factors(data.marks, data.weights, settings)
    human = np.flatnonzero(~pseudo)
    exemplars = examples.own[human[evenly_by_class(examples.labels[human], _EXEMPLARS)]]
    human = human[np.argsort(examples.seen_at[human], kind="stable")]
    return TaskModel(
        classes=classes,
        width=examples.own.shape[1],
        classifier=_classifier(data, outside, before.classifier if before else None, settings),
        class_means=membership @ data.scaled[OWN] / np.maximum(membership.sum(axis=1), 1e-9)[:, None],
        context_gain=0,
        teacher_gain=before.teacher_gain if before else 0.0,
        trained_on=LabelSet(examples.ids, examples.labels, examples.origins, examples.marks),
        drift=drift,
        labels_to_renewal=labels_to_renewal,
        exemplars=scalers[OWN].apply(exemplars, WIDE_CLIP),
        class_weights=class_weights,
        class_factors=None if (factors == 1).all() else factors,
        novelty=Novelty.fit(examples.own[human], data.scaled[OWN][human], examples.labels[human]),
        calibration=(before and before.calibration)
        or Calibration.blank(_FIRST_BELIEF_SHARE if len(scalers) > 1 else 1),
        jumps=before.jumps if before else None,
    )


def fit_without(
    model: TaskModel, examples: TrainingSet, left_out: Indices, settings: LearningSettings, unlabelled: Floats | None
) -> TaskModel | None:
    """The same model from fewer rows, or None if they have one class. It keeps the scalers and the mixture."""
    rest = examples.take(np.setdiff1d(np.arange(len(examples)), left_out))
    if len(np.unique(rest.labels)) < 2:
        return None
    # Another dict of scalers rules out a warm start, from coefficients that have seen the rows.
    data = _fit_data(rest, dict(model.classifier.scalers), model.drift, len(model.classes), unlabelled)
    outside = model.classifier.classes if isinstance(model.classifier, WithOutside) else {}
    return replace(model, classifier=_classifier(data._replace(is_copy=True), outside, model.classifier, settings))


def _fit_data(
    examples: TrainingSet, scalers: dict[str, Scaler], drift: DriftDetector, classes: int, unlabelled: Floats | None
) -> FitData:
    pseudo = examples.origins == Origin.PSEUDO
    weights, marks = drift.weights(examples.labels, examples.seen_at), examples.marks
    if marks is not None:
        # Of an old set, only what it says of the class that changed is stale.
        stale = drift.stale(np.arange(classes), examples.seen_at[:, None])
        weights, marks = np.ones(len(marks), np.float32), np.where(stale, np.int8(UNKNOWN), marks)
    weights[pseudo] *= pseudo_labels.PSEUDO_WEIGHT
    others = None if unlabelled is None else scalers[OWN].apply(unlabelled)
    return FitData(scalers, scale(examples.blocks, scalers), examples.labels, weights, pseudo, classes, marks, others)


def _set_factors(marks: Marks, weights: Floats, settings: LearningSettings) -> Floats:
    """At even odds a rare class would hardly ever be predicted."""
    each = mark_weights(marks, weights)
    present, absent = (each * (marks == PRESENT)).sum(axis=0), (each * (marks != PRESENT)).sum(axis=0)
    return np.asarray(
        ((absent + 1) / (present + 1)) ** (1 if settings.objective == "balanced" else _SET_TILT), np.float32
    )


def _still_suits(before: TaskModel, names: list[str], examples: TrainingSet) -> bool:
    scalers = before.classifier.scalers
    newest = np.argsort(examples.seen_at)[-NEWEST_LABELS:]
    return before.labels_to_renewal > 0 and set(names) == set(scalers) and scalers[OWN].fits(examples.own[newest])


def _inner(classifier: Classifier | None) -> Classifier | None:
    return classifier.inner if isinstance(classifier, WithOutside) else classifier


def _classifier(
    data: FitData, outside: Mapping[str, int], before: Classifier | None, settings: LearningSettings
) -> Classifier:
    if not outside:
        return _own_classifier(data, _inner(before), settings)
    inner = _own_classifier(data, _inner(before), settings) if len(np.unique(data.labels)) > 1 else None
    held_out = before.held_out if isinstance(before, WithOutside) else np.empty((3, 0), np.float32)
    mixed = WithOutside(data.scalers, inner, data.class_count, dict(outside), held_out, data.marks is not None)
    if inner and not held_out.shape[1] and (split := _first_split(data)) and len(np.unique(split[0].labels)) > 1:
        early = replace(mixed, inner=_own_classifier(split[0], None, settings))
        return replace(early.evaluated(split[1].scaled, split[1].targets), inner=inner)
    return mixed


def _own_classifier(data: FitData, before: Classifier | None, settings: LearningSettings) -> Classifier:
    if settings.learner not in _OWN_LEARNERS:
        return Estimator.fit(data, settings)
    single = settings.learner == "softmax"
    ensemble = Ensemble.fit(data, before if isinstance(before, Ensemble) else None, single=single)
    if ensemble.held_out or single or not (split := _first_split(data)):
        return ensemble
    early = Ensemble.fit(split[0], None, single=False)
    return replace(ensemble, held_out=early.evaluated(split[1].scaled, split[1].targets).held_out)


def _first_split(data: FitData) -> tuple[FitData, FitData] | None:
    """Labels that came all at once were never predicted, so a copy is fitted on two thirds and tested on the rest."""
    rows = np.flatnonzero(~data.pseudo)
    if len(rows) < _FEWEST_TO_HOLD_OUT:
        return None
    rows = rows[:: -(-len(rows) // _MOST_TO_HOLD_OUT)]
    late = last_third(data.labels[rows])
    return (data.take(rows[~late]), data.take(rows[late])) if late.any() else None
