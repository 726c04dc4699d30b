"""The serving version's accuracy on recent samples, from its audits. `status` reads this, so it imports no NumPy."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from statistics import NormalDist, covariance, fmean, variance
from typing import Any, NamedTuple

from .stats import StreamStats
from .stats.audits import Audit
from .stats.train import ClassGrowth
from .targets import ClassId

AUDITS_KEPT = 400
"""Enough for an interval of about three points either way, and still small beside the rest of a stream's counts."""
_Z = NormalDist().inv_cdf(0.975)
_FEWEST = 15
"""Fewer audits than this show no change, gain or slope."""
_CLEAR_CHANGE = 12
"""Twice a log-likelihood ratio. Every split is tried, so the usual 3.84 would find changes that are not there."""
_JUST_NOW = 50
"""In audits: for this long after a fall, a stream counts as drifting."""
OUTDATED = 3
"""A model that had under a third of today's labels says little about today's."""
_FEW = 0.02
_LEAST_VARIANCE_LEFT = 0.5
"""A handful of mistakes can match the confidence by luck, so it is never credited with more than this."""
_FEWEST_COMPARISONS = 50
"""Of one vote with another, before the annotators' error rate is believed."""


class Share(NamedTuple):
    """Holds an estimated share, its 95% interval, and the number of answers behind it."""

    estimate: float
    low: float
    high: float
    answers: int


class Accuracy(NamedTuple):
    """Holds a version's accuracy `overall`, and its `recall` by task and class, or None where no audit has met one.

    All measure agreement with the annotators, but `overall` may be `corrected` for their mistakes.
    """

    overall: Share | None
    recall: dict[str, dict[str, Share | None]]
    corrected: bool

    @property
    def recall_by_name(self) -> dict[str, Share | None]:
        """The recall by class name. With several tasks, a name is `task/class`."""
        several = len(self.recall) > 1
        return {
            f"{task}/{n}" if several else n: share
            for task, by_class in self.recall.items()
            for n, share in by_class.items()
        }

    def as_dict(self) -> dict[str, Any]:
        """Return the figures as `Sieve.accuracy` gives them."""
        overall, recall = self.overall or Share(math.nan, 0, 1, 0), self.recall_by_name
        return overall._asdict() | {
            "estimate": overall.estimate if overall.answers else None,
            "recall": {name: share.estimate for name, share in recall.items() if share},
            "recall_interval": {name: (share.low, share.high) if share else (0, 1) for name, share in recall.items()},
            "corrected": self.corrected,
        }


def wilson(right: float, total: float) -> tuple[float, float]:
    """Return the 95% Wilson score interval, which holds up for few answers and for shares near 0 or 1."""
    centre = (right + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(max(right * (total - right), 0) / total + _Z**2 / 4) / (total + _Z**2)
    return max(centre - reach, 0), min(centre + reach, 1)


def with_audits(audits: Mapping[int, Audit], new: Mapping[int, Audit]) -> dict[int, Audit]:
    """Return the latest `AUDITS_KEPT` of the old and the new audits."""
    return dict(list({**audits, **new}.items())[-AUDITS_KEPT:])


def answered(stats: StreamStats) -> list[Audit]:
    """Return the audits that have a label, in the order in which they were asked."""
    return [audit for audit in stats.audits.values() if audit.label is not None]


def accuracy_of(stats: StreamStats, votes: int) -> Accuracy:
    """Return the serving version's accuracy. With several `votes` a request, it allows for annotators' mistakes."""
    audits = _current(stats)
    recall = _recall(audits, stats)
    overall = _prediction_powered(audits) if len(audits) >= _FEWEST else _share([audit.right for audit in audits])
    if overall and (chances := _label_chances(stats, votes)):
        right, each_wrong = chances
        estimate, low, high = (min(max((share - each_wrong) / (right - each_wrong), 0), 1) for share in overall[:3])
        return Accuracy(Share(estimate, low, high, overall.answers), recall, corrected=True)
    return Accuracy(overall, recall, corrected=False)


def _recall(audits: Sequence[Audit], stats: StreamStats) -> dict[str, dict[str, Share | None]]:
    """Return the recall by task and class name, from the audits of versions that had enough of that class."""
    hits = defaultdict(list)
    for audit in audits:
        for class_id in audit.label or ():
            if audit.version >= _growth(stats, audit.task, class_id).version:
                hits[audit.task, class_id].append(class_id in (audit.predicted or ()))
    return {
        task: {table.entries[class_id].name: _share(hits[task, class_id]) for class_id in table.in_use}
        for task, table in stats.classes.items()
    }


def accuracy_fell(stats: StreamStats) -> bool:
    """Return whether the latest audits are worse than the earlier ones by more than chance."""
    right = [audit.right for audit in answered(stats)]
    start = _last_change(right)
    return start > 0 and len(right) - start <= _JUST_NOW and fmean(right[start:]) < fmean(right[:start])


def favour_rival(stats: StreamStats) -> tuple[int, int] | None:
    """Return the wins and losses of the version that is kept back, if it leads by more than chance.

    A win is one of the latest audits on which only it is right, and a loss one on which only the serving version is.
    """
    judged = [audit for audit in answered(stats) if audit.rival is not None][-2 * _JUST_NOW :]
    wins = sum(audit.rival == audit.label and not audit.right for audit in judged)
    losses = sum(audit.rival != audit.label and audit.right for audit in judged)
    return (wins, losses) if stats.review.kept_back and wins and wilson(wins, wins + losses)[0] > 0.5 else None


def target_is_met(stats: StreamStats, target: float | None, votes: int) -> bool:
    """Return whether the serving version is accurate enough.

    That holds from when the interval's low end reaches the target until the estimate falls under it, so that it does
    not flicker.
    """
    if target is None or not (overall := accuracy_of(stats, votes).overall):
        return False
    return (overall.estimate if stats.picking.target_met == target else overall.low) >= target


def first_with_all_classes(stats: StreamStats) -> int:
    """Return the first version that knew all of the serving one's classes. Earlier guesses say little about it."""
    growth = stats.training.class_growth
    return max(
        (_growth(stats, task, class_id).first_version for task in growth for class_id in growth[task]), default=0
    )


def _current(stats: StreamStats) -> list[Audit]:
    """Return the audits that stand for the serving version, and for the stream as it is now."""
    audits = answered(stats)
    if pinned := stats.controls.pinned:
        audits = [audit for audit in audits if audit.version == pinned]
    elif not stats.review.kept_back:
        recent = [audit for audit in audits if audit.labels * OUTDATED >= stats.fitted_labels]
        audits = _since_new_class(recent if len(recent) >= _FEWEST else audits[-_FEWEST:], stats)
    return audits[_last_change([audit.right for audit in audits]) :]


def _since_new_class(audits: list[Audit], stats: StreamStats) -> list[Audit]:
    """Leave out the audits of versions that did not know a class, if that class makes up many of them."""
    firsts = [
        max((_growth(stats, audit.task, class_id).first_version for class_id in audit.label or ()), default=0)
        for audit in audits
    ]
    unknown = [first for audit, first in zip(audits, firsts, strict=True) if audit.version < first]
    return [audit for audit in audits if audit.version >= max(unknown)] if len(unknown) > _FEW * len(audits) else audits


def _growth(stats: StreamStats, task: str, class_id: ClassId) -> ClassGrowth:
    """Return a class's growth, or none if an older version serves, of which later growth says nothing."""
    is_newest = not (stats.controls.pinned or stats.review.kept_back)
    return (stats.training.class_growth.get(task, {}) if is_newest else {}).get(class_id, ClassGrowth(0, 0, 0))


def _last_change(right: Sequence[bool]) -> int:
    """Return where the share that is right last changed, by binary segmentation, or 0."""
    sums = [0, *accumulate(right)]

    def fit(start: int, end: int) -> float:
        hits, count = sums[end] - sums[start], end - start
        return sum(outcomes * math.log(outcomes / count) for outcomes in (hits, count - hits) if outcomes)

    start, end = 0, len(right)
    while splits := range(start + _FEWEST, end - _FEWEST + 1):
        best, split = max((fit(start, split) + fit(split, end), split) for split in splits)
        if 2 * (best - fit(start, end)) < _CLEAR_CHANGE:
            break
        start = split
    return start


def _share(right: Sequence[bool]) -> Share | None:
    return Share(fmean(right), *wilson(sum(right), len(right)), len(right)) if right else None


def _prediction_powered(audits: Sequence[Audit]) -> Share | None:
    """Return the accuracy, less the luck of having drawn samples of which the model is unusually sure or unsure.

    The slope is fitted (Angelopoulos, Duchi and Zrnic, 2023), so a confidence that says nothing changes nothing.
    """
    right = [audit.right for audit in audits]
    offsets = [audit.confidence_offset for audit in audits]
    count = len(audits)
    plain, spread, shared = _share(right), variance(offsets), covariance(right, offsets)
    if not plain or shared <= 0 or spread < 1e-9:
        return plain
    slope = min(shared / spread, 1)
    explained = (2 * slope * shared - slope**2 * spread) / (plain.estimate * (1 - plain.estimate) * count / (count - 1))
    worth = (count - 2) / max(1 - explained, _LEAST_VARIANCE_LEFT)
    estimate = min(max(plain.estimate - slope * fmean(offsets), 0), 1)
    low, high = wilson(estimate * worth, worth)
    return Share(estimate, low, high, count) if high - low < plain.high - plain.low else plain


def _label_chances(stats: StreamStats, votes: int) -> tuple[float, float] | None:
    """Return the chances that a majority names the true class, and a given wrong one, where they can be told.

    Annotators are taken to err independently, and evenly among the classes.
    """
    agreed = sum(annotator.agreed for annotator in stats.requests.annotators.values())
    compared = sum(annotator.compared for annotator in stats.requests.annotators.values())
    classes = max((len(table.counts) for table in stats.classes.values()), default=0)
    # Where one vote is asked for, a second is a reviewer's, who looks at the doubtful ones.
    if votes < 2 or compared < _FEWEST_COMPARISONS or classes * agreed <= compared:
        return None
    if any(table.multi_label for table in stats.classes.values()):
        return None
    # Two votes agree with a chance of q² + (1 − q)² / (classes − 1).
    q = (1 + math.sqrt((classes - 1) * (classes * agreed / compared - 1))) / classes
    odd = votes | 1
    right, wrong = (
        sum(math.comb(odd, n) * p**n * (1 - p) ** (odd - n) for n in range(odd // 2 + 1, odd + 1))
        for p in (q, (1 - q) / (classes - 1))
    )
    decided = right + (classes - 1) * wrong
    return right / decided, wrong / decided
