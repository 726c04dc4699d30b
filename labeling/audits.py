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
    """With its 95% interval, and the number of answers behind it."""

    estimate: float
    low: float
    high: float
    answers: int


class Accuracy(NamedTuple):
    """`recall` is by task and class, and None for a class that no audit has met.

    All measure agreement with the annotators, but `overall` may be `corrected` for their mistakes.
    """

    overall: Share | None
    recall: dict[str, dict[str, Share | None]]
    corrected: bool

    @property
    def recall_by_name(self) -> dict[str, Share | None]:
        """With several tasks, a name is `task/class`."""
        several = len(self.recall) > 1
        return {f"{task}/{n}" if several else n: each for task, own in self.recall.items() for n, each in own.items()}

    def as_dict(self) -> dict[str, Any]:
        overall, recall = self.overall or Share(math.nan, 0, 1, 0), self.recall_by_name
        return overall._asdict() | {
            "estimate": overall.estimate if overall.answers else None,
            "recall": {name: each.estimate for name, each in recall.items() if each},
            "recall_interval": {name: (each.low, each.high) if each else (0, 1) for name, each in recall.items()},
            "corrected": self.corrected,
        }


def wilson(right: float, total: float) -> tuple[float, float]:
    """The 95% Wilson score interval, which holds up for few answers and for shares near 0 or 1."""
    centre = (right + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(max(right * (total - right), 0) / total + _Z**2 / 4) / (total + _Z**2)
    return max(centre - reach, 0), min(centre + reach, 1)


def with_audits(audits: Mapping[int, Audit], new: Mapping[int, Audit]) -> dict[int, Audit]:
    return dict(list({**audits, **new}.items())[-AUDITS_KEPT:])


def answered(stats: StreamStats) -> list[Audit]:
    return [audit for audit in stats.audits.values() if audit.label is not None]


def accuracy_of(stats: StreamStats, votes: int) -> Accuracy:
    audits, by_class = _current(stats), defaultdict(list)
    for audit in audits:
        for each in audit.label or ():
            if audit.version >= _growth(stats, audit.task, each).version:
                by_class[audit.task, each].append(each in (audit.predicted or ()))
    recall = {
        task: {own.entries[each].name: _share(by_class[task, each]) for each in own.in_use}
        for task, own in stats.classes.items()
    }
    overall = _prediction_powered(audits) if len(audits) >= _FEWEST else _share([audit.right for audit in audits])
    if overall and (chances := _label_chances(stats, votes)):
        right, each_wrong = chances
        ends = (min(max((each - each_wrong) / (right - each_wrong), 0), 1) for each in overall[:3])
        return Accuracy(Share(next(ends), next(ends), next(ends), overall.answers), recall, True)
    return Accuracy(overall, recall, False)


def accuracy_fell(stats: StreamStats) -> bool:
    """Whether the latest audits are worse than the earlier ones by more than chance."""
    right = [audit.right for audit in answered(stats)]
    start = _last_change(right)
    return start > 0 and len(right) - start <= _JUST_NOW and fmean(right[start:]) < fmean(right[:start])


def favour_rival(stats: StreamStats) -> tuple[int, int] | None:
    """On how many of the latest audits only the version that is kept back is right, and on how many only the serving
    one, if the first leads by more than chance.
    """
    judged = [each for each in answered(stats) if each.rival is not None][-2 * _JUST_NOW :]
    wins = sum(each.rival == each.label and not each.right for each in judged)
    losses = sum(each.rival != each.label and each.right for each in judged)
    return (wins, losses) if stats.review.kept_back and wins and wilson(wins, wins + losses)[0] > 0.5 else None


def target_is_met(stats: StreamStats, target: float | None, votes: int) -> bool:
    """From when the interval's low end reaches the target until the estimate falls under it, so it does not flicker."""
    if target is None or not (overall := accuracy_of(stats, votes).overall):
        return False
    return (overall.estimate if stats.picking.target_met == target else overall.low) >= target


def first_with_all_classes(stats: StreamStats) -> int:
    """Return the first version that knew all of the serving one's classes. Earlier guesses say little about it."""
    growth = stats.training.class_growth
    return max((_growth(stats, task, each).first_version for task in growth for each in growth[task]), default=0)


def _current(stats: StreamStats) -> list[Audit]:
    """The audits that stand for the serving version, and for the stream as it is now."""
    audits = answered(stats)
    if pinned := stats.controls.pinned:
        audits = [each for each in audits if each.version == pinned]
    elif not stats.review.kept_back:
        recent = [each for each in audits if each.labels * OUTDATED >= stats.fitted_labels]
        audits = _since_new_class(recent if len(recent) >= _FEWEST else audits[-_FEWEST:], stats)
    return audits[_last_change([each.right for each in audits]) :]


def _since_new_class(audits: list[Audit], stats: StreamStats) -> list[Audit]:
    """Leave out the audits of versions that did not know a class, if that class makes up many of them."""
    firsts = [
        max((_growth(stats, each.task, own).first_version for own in each.label or ()), default=0) for each in audits
    ]
    unknown = [first for each, first in zip(audits, firsts, strict=True) if each.version < first]
    return [each for each in audits if each.version >= max(unknown)] if len(unknown) > _FEW * len(audits) else audits


def _growth(stats: StreamStats, task: str, class_id: ClassId) -> ClassGrowth:
    """An older version may be serving, of which later growth says nothing."""
    is_newest = not (stats.controls.pinned or stats.review.kept_back)
    return (stats.training.class_growth.get(task, {}) if is_newest else {}).get(class_id, ClassGrowth(0, 0, 0))


def _last_change(right: Sequence[bool]) -> int:
    """Where the share that is right last changed, by binary segmentation, or 0."""
    sums = [0, *accumulate(right)]

    def fit(start: int, end: int) -> float:
        hits, count = sums[end] - sums[start], end - start
        return sum(each * math.log(each / count) for each in (hits, count - hits) if each)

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
    """Takes out the luck of having drawn samples of which the model is more or less sure than of the rest.

    The slope is fitted (Angelopoulos, Duchi and Zrnic, 2023), so a confidence that says nothing changes nothing.
    """
    right, offsets, count = [each.right for each in audits], [each.confidence_offset for each in audits], len(audits)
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
    """That a majority names the true class, and a given wrong one, if annotators err independently and evenly."""
    agreed = sum(each.agreed for each in stats.requests.annotators.values())
    compared = sum(each.compared for each in stats.requests.annotators.values())
    classes = max((len(each.counts) for each in stats.classes.values()), default=0)
    # Where one vote is asked for, a second is a reviewer's, who looks at the doubtful ones.
    if votes < 2 or compared < _FEWEST_COMPARISONS or classes * agreed <= compared:
        return None
    if any(each.multi_label for each in stats.classes.values()):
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
