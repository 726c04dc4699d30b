"""Notices when a class has changed its meaning, so that its older labels can be set aside.

Confident mistakes raise a suspicion. They also come from any unusual scene, so a model fitted on the labels from
before must then go on failing at that class, over several refits, with one other class in its place.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ...schemas.arrays import Doubles, Floats, Indices, Mask
from ..data.scaling import Scaler
from ..data.storage import stored
from ..models.softmax_fit import fit_softmax
from .training_set import TrainingSet

_RIGHT_AFTER_A_CHANGE = 0.2
_RIGHT_BEFORE = 0.75
_SUREST = 0.95
"""The chances of a right prediction that the test weighs. The cap keeps one wrong label from counting for much."""
_MOST_A_REFIT = 4.0
"""Under the evidence for a suspicion, so that one odd scene cannot raise it alone."""
_WORTH_A_LOOK = 3.0
_SUSPECTED = 6.0
_CERTAIN = 9.0
"""Natural logarithms of the odds of a change."""
_REFITS_WATCHED = 10
_REFITS_IF_MOVED = 3
_REFITS_IF_GONE = 7
"""A class that turns up elsewhere has surely changed. One that only vanished may be having a pause."""
_FEWEST_LABELS = 4
"""Fewer labels of a class, or in a refit, say nothing."""
_SUCCESSOR_SHARE = 0.5
_NEW_SUCCESSOR_SHARE = 0.7
_NEARER = 0.7
"""Its successor must hold most of its old place, and lie clearly nearer to that than to its own."""
_ROWS_COMPARED = 2_000
"""This bounds the time of the trial fit."""
_LABELS_REMEMBERED = 500
"""How slowly trust in the confidence moves, so that a change is not absorbed before it is noticed."""
_STALE_WEIGHT = 0.02
"""Above 0, so that a class keeps a place in the model until it has new labels."""


class _Labelled(NamedTuple):
    features: Floats
    labels: Indices


@stored("watch")
@dataclass(frozen=True, eq=False)
class DriftDetector:
    """A CUSUM test for each class. Times are counts of samples seen.

    A class's `evidence` has been building up `since` a time, and its labels from before `changed_at` are stale.
    `marks` are the times at which each refit's labels began, while a suspicion is being followed up.
    `right` over `claimed` is how far the model's confidence has been borne out, which wrong labels lower.
    """

    evidence: Doubles
    since: Indices
    changed_at: Indices
    marks: tuple[int, ...] = ()
    right: float = 10
    claimed: float = 10
    changes: int = 0

    @classmethod
    def blank(cls) -> Self:
        """Return a detector that has seen no label."""
        return cls(np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int64))

    @property
    def suspicious(self) -> bool:
        return bool((self.evidence > _SUSPECTED).any())

    def after(self, probabilities: Floats, labels: Indices, seen_at: Indices) -> Self:
        """Weigh new labels against what a model that has not learnt them predicts."""
        classes = probabilities.shape[1]
        added = 0, classes - len(self.evidence)
        evidence, since, changed_at = (
            np.pad(self.evidence, added),
            np.pad(self.since, added),
            np.pad(self.changed_at, added),
        )
        predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
        right = predicted == labels
        expected = (confidence * min(self.right / self.claimed, 1)).clip(_RIGHT_AFTER_A_CHANGE, _SUREST)
        start = int(seen_at.min())
        since[evidence == 0] = start
        gained = np.bincount(predicted, _odds_of_change(right, expected), classes).clip(max=_MOST_A_REFIT)
        evidence = (evidence + gained).clip(0, _CERTAIN)
        marks = self.marks if len(self.marks) < _REFITS_WATCHED else ()
        if not marks and (evidence > _WORTH_A_LOOK).any():
            marks = (int(since[evidence > _WORTH_A_LOOK].min()),)
        if marks and len(labels) >= _FEWEST_LABELS and start > marks[-1]:
            marks += (start,)
        calm = evidence[predicted] == 0
        kept = float(np.exp(-len(labels) / _LABELS_REMEMBERED))
        # A class that is no longer predicted would otherwise stay suspected for good.
        evidence[np.bincount(predicted, minlength=classes) == 0] *= kept**5
        return replace(
            self,
            evidence=evidence,
            since=since,
            changed_at=changed_at,
            marks=marks,
            right=kept * self.right + float(right[calm].sum()) + 1e-3,
            claimed=kept * self.claimed + float(confidence[calm].sum()) + 1e-3,
        )

    def followed_up(self, human: TrainingSet, scaler: Scaler) -> Self:
        """Return it with any change confirmed, by trying a model of the labels before the suspicion on later ones."""
        if len(self.marks) < _REFITS_IF_MOVED:
            return self
        by_time = np.argsort(human.seen_at)
        by_time = by_time[~self.stale(human.labels, human.seen_at)[by_time]]
        old, new = np.split(by_time, [np.searchsorted(human.seen_at[by_time], self.marks[0])])
        if not len(old) or not len(new):
            return self
        old, new = (rows[:: -(-len(rows) // _ROWS_COMPARED)] for rows in (old, new))
        before, after = (_Labelled(scaler.apply(human.own[rows]), human.labels[rows]) for rows in (old, new))
        changed = self._changed_classes(before, after, human.seen_at[new])
        if not any(odds > _CERTAIN for odds, _ in changed.values()):
            return self
        changed_at = self.changed_at.copy()
        changed_at[list(changed)] = [time for _, time in changed.values()]
        return replace(self, evidence=0 * self.evidence, changed_at=changed_at, marks=(), changes=self.changes + 1)

    def stale(self, labels: Indices, seen_at: Indices) -> Mask:
        """Return which labels are from before their class changed."""
        return np.asarray(seen_at < np.append(self.changed_at, 0)[np.minimum(labels, len(self.changed_at))])

    def weights(self, labels: Indices, seen_at: Indices) -> Floats:
        """Return each label's weight in a fit: 1, or next to nothing if it is stale."""
        return np.where(self.stale(labels, seen_at), np.float32(_STALE_WEIGHT), np.float32(1))

    def _changed_classes(self, before: _Labelled, after: _Labelled, times: Indices) -> dict[int, tuple[float, int]]:
        """Return the log odds and the time of the change, for each class whose old place another seems to have."""
        predicted, changed = _predicted(before, after.features), {}
        for number in np.flatnonzero(np.bincount(before.labels)[: len(self.evidence)] >= _FEWEST_LABELS).tolist():
            odds, time = self._change(predicted == number, after.labels == number, times)
            rows = (predicted == number) & (times >= time)
            if odds > _CERTAIN / 2 and _taken_over(number, before, _Labelled(after.features[rows], after.labels[rows])):
                changed[number] = odds, time
        return changed

    def _change(self, predicted: Mask, labelled: Mask, times: Indices) -> tuple[float, int]:
        """Return the log odds that a class has left its old place, and the likeliest time."""
        if not predicted.any():
            return 0, 0
        odds = _odds_of_change(labelled[predicted], _RIGHT_BEFORE)[::-1].cumsum()[::-1]
        time = int(times[predicted][odds.argmax()])
        refits = len(np.unique(np.searchsorted(self.marks, times[predicted & (times >= time)], side="right")))
        found_again = predicted[labelled & (times >= time)]
        moved = len(found_again) >= _FEWEST_LABELS and found_again.mean() <= _RIGHT_AFTER_A_CHANGE
        return float(odds.max()) * (refits >= (_REFITS_IF_MOVED if moved else _REFITS_IF_GONE)), time


def _odds_of_change(right: Mask, expected: Floats | float) -> Doubles:
    """Return the log odds of a change that each prediction gives, if it was `expected` to be right so often."""
    odds = np.where(right, _RIGHT_AFTER_A_CHANGE / expected, (1 - _RIGHT_AFTER_A_CHANGE) / (1 - expected))
    return np.asarray(np.log(odds), np.float64)


def _taken_over(number: int, before: _Labelled, in_its_place: _Labelled) -> bool:
    """Return whether one other class now fills this class's old place, and not merely the border between the two."""
    counts = np.bincount(in_its_place.labels)
    successor, share = counts.argmax(), counts.max() / counts.sum()
    if not (before.labels == successor).any():
        return bool(share >= _NEW_SUCCESSOR_SHARE)
    centre = in_its_place.features[in_its_place.labels == successor].mean(axis=0)
    to_old_place, to_successors_place = (
        np.square(centre - before.features[before.labels == label].mean(axis=0)).sum() for label in (number, successor)
    )
    return bool(share >= _SUCCESSOR_SHARE and to_old_place < _NEARER * to_successors_place)


def _predicted(before: _Labelled, others: Floats) -> Indices:
    """Return the classes that a linear model of the labels from `before` gives to other rows."""
    features, (present, labels) = before.features, np.unique(before.labels, return_inverse=True)
    start = np.zeros((len(present), features.shape[1] + 1), np.float32)
    model = fit_softmax(features, labels, np.ones(len(labels), np.float32), 30, start)
    return np.asarray(present[(others @ model[:, :-1].T + model[:, -1]).argmax(axis=1)])
