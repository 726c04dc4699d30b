"""How many audits a stream buys: enough for a useful interval, then a trickle, and more when something changes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..schemas.settings import StreamSettings
from .audits import AUDITS_KEPT, accuracy_of, answered, wilson
from .history import AUDIT
from .stats import StreamStats
from .stats.audits import Levels, Watch

FULL_SHARE = 0.02
"""Of the samples, while audits are wanted."""
AFTER_A_CHANGE = 20
"""This many audits show whether a change in the data has hurt the model."""
_URGENT = 4
"""Times as many, since only random samples show what a confident model now gets wrong."""
_USEFUL_WIDTH = 0.12
_FEWEST_USEFUL = 50
_AUDITS_AN_AGE = 15
_LEAST_SHARE = 2.5e-4
"""The trickle is so many audits for as many samples as the stream has been calm, plus this share."""
_WORSE_BY = 0.15
_SUSPICIOUS = 1.5
"""The log odds, that the error has risen by that much, from which audits follow it up."""
_RECENT_SAMPLES = 300
_RISE_FACTOR, _LEAST_RISE = 1.5, 0.03
_HALF_LIFE = 100_000
"""In samples, of the highest levels. A machine's daily round then stays within them."""


class AuditPace(NamedTuple):
    """A round audits this `share` of its new samples, and at `most` so many. Both are multiplied by the `boost`."""

    share: float
    most: float
    boost: float


def audit_pace(stats: StreamStats, settings: StreamSettings, spending_share: float) -> AuditPace:
    """Return the pace for the samples that have come since the last pick."""
    bought, samples = stats.purchases.reasons.get(AUDIT, 0), stats.intake.samples
    if (share := settings.audit_share) is not None:
        # Audits die down more slowly than the strategy's picks, since only they can find a confident mistake.
        boost = _URGENT if stats.training.drifting else math.sqrt(spending_share)
        return AuditPace(share, share * samples - bought, boost)
    if stats.training.drifting or is_suspicious(stats) or (stats.watch.is_settled and awaits_audits(stats)):
        return AuditPace(FULL_SHARE, FULL_SHARE * samples - bought, _URGENT)
    if awaits_audits(stats) or not has_useful_interval(stats, settings):
        return AuditPace(FULL_SHARE, FULL_SHARE * samples - bought, 1)
    share = min(_AUDITS_AN_AGE / max(samples - stats.watch.samples_at_change, 1) + _LEAST_SHARE, FULL_SHARE)
    return AuditPace(share, share * (samples - stats.picking.last_pick.samples), 1)


def audits_since_change(stats: StreamStats) -> int:
    """Return how many audits have been answered of those that were drawn since the data last changed."""
    bought = _bought_since_change(stats)
    return sum(audit.label is not None for audit in list(stats.audits.values())[-bought:]) if bought > 0 else 0


def awaits_audits(stats: StreamStats) -> bool:
    """Return whether the last change in the data still lacks audits. Skipped ones are replaced, up to a point."""
    bought, known = _bought_since_change(stats), audits_since_change(stats)
    return known + min(bought - known, stats.requests.pending) < AFTER_A_CHANGE and bought < 3 * AFTER_A_CHANGE


def has_useful_interval(stats: StreamStats, settings: StreamSettings) -> bool:
    """Return whether accuracy will be known well enough once the open audits are answered, or never will be."""
    if _bought_since_change(stats) >= AUDITS_KEPT:
        return True
    if not (overall := accuracy_of(stats, settings.votes).overall):
        return False
    count = overall.answers + min(len(stats.audits) - len(answered(stats)), stats.requests.pending)
    low, high = wilson(overall.estimate * count, count)
    is_target_open = settings.target_accuracy is not None and low < settings.target_accuracy <= overall.estimate
    return count >= _FEWEST_USEFUL and high - low <= _USEFUL_WIDTH and not is_target_open


def is_suspicious(stats: StreamStats) -> bool:
    """Return whether the latest audits have had more mistakes than the earlier ones, by a CUSUM test."""
    wrong = evidence = 0.0
    is_raised = False
    for count, audit in enumerate(answered(stats)):
        if count >= AFTER_A_CHANGE:
            usual = min((wrong + 1) / (count + 2), 1 - 2 * _WORSE_BY)
            odds = (1 - usual - _WORSE_BY) / (1 - usual) if audit.right else (usual + _WORSE_BY) / usual
            evidence = min(max(evidence + math.log(odds), 0), 2 * _SUSPICIOUS)
            is_raised = evidence >= _SUSPICIOUS or (is_raised and evidence > 0)
        wrong += not audit.right
    return is_raised


def watching(stats: StreamStats, settings: StreamSettings, levels: Sequence[float], samples: int) -> Watch:
    """Return the watch after so many new `samples`, which had these `Levels`.

    The data has changed if a level has risen well above its highest so far.
    """
    watch, weight = stats.watch, 1 - math.exp(-samples / _RECENT_SAMPLES)
    recent = Levels(*(old + weight * (new - old) for old, new in zip(watch.recent, levels, strict=True)))
    is_settled = watch.is_settled or has_useful_interval(stats, settings)
    # The levels of a model that is still learning say nothing of what is usual.
    kept = 0.5 ** (samples / (_HALF_LIFE if is_settled else _RECENT_SAMPLES))
    has_risen = any(now > _RISE_FACTOR * high + _LEAST_RISE for now, high in zip(recent, watch.highest, strict=True))
    # A level that creeps up must be noticed too, so the highest follow only a change.
    highest = [
        max(now, high) if has_risen or not is_settled else high for now, high in zip(recent, watch.highest, strict=True)
    ]
    highest = [min(high, now + kept * (high - now)) for now, high in zip(recent, highest, strict=True)]
    watch = watch.levels_measured(recent, Levels(*highest), is_settled=is_settled)
    return changed(watch, stats) if has_risen else watch


def changed(watch: Watch, stats: StreamStats) -> Watch:
    """Return the watch of a stream whose data has just changed."""
    return watch.data_changed(audits=stats.purchases.reasons.get(AUDIT, 0), samples=stats.intake.samples)


def _bought_since_change(stats: StreamStats) -> int:
    return stats.purchases.reasons.get(AUDIT, 0) - stats.watch.audits_at_change
