"""Whether labels still pay: what the latest gained, and what as many again would."""

import math
from typing import Literal, NamedTuple

from .audit_pace import AFTER_A_CHANGE, audits_since_change, is_suspicious
from .audits import accuracy_of
from .stats import StreamStats
from .stats.train import Gain

_Z = 1.96
_BELIEF_WORTH = 25
"""The later model's calibrated view of the rows where the two differ counts as this many labels on them."""
_NEXT_DOUBLING = 0.5
"""Learning curves flatten: each doubling of the labels gains about this share of what the last did."""
WORTH_GOING_ON = 0.01
"""The gain from as many labels again."""

_FEW_UNKNOWN = 0.03
_FEW_SAMPLES = 100

Advice = Literal["go_on", "stop", "too_early"]
Doubt = Literal["open_requests", "unseen_samples", "unknown_samples", "drift", "few_audits"]


class Differences(NamedTuple):
    """Two models are compared on some `rows`. On those where they `differ`, the later expects a `lead` in accuracy.

    Among random labelled samples that neither has learnt and where they differ, it has `wins` and `losses`.
    """

    rows: int
    differ: int
    lead: float
    labelled: int
    wins: int
    losses: int


class Forecast(NamedTuple):
    """What as many `labels` again would gain."""

    labels: int
    estimate: float
    low: float
    high: float
    advice: Advice


def gain_of(differences: Differences, before: int, after: int, doubt: float) -> Gain:
    """Return the gain in accuracy from a model of `before` labels to one of `after`.

    Accuracy can change only where the two differ, so that share bounds the gain.
    """
    share, weight = differences.differ / differences.rows, _BELIEF_WORTH + differences.labelled
    lead = (_BELIEF_WORTH * differences.lead + differences.wins - differences.losses) / weight
    sampled = (differences.differ + 1) / differences.rows**2
    reach = _Z * math.sqrt(share**2 / weight + sampled)
    return Gain(before, after, share * lead, share * lead - reach, share * lead + reach, doubt)


def forecast_of(gain: Gain) -> Forecast:
    """Return what the next doubling of the labels would gain, given what the last ones did."""
    doublings = math.log2(gain.after / gain.before)
    # From the gain over those doublings to that of the next one.
    scale = _NEXT_DOUBLING**doublings * (1 - _NEXT_DOUBLING) / (1 - _NEXT_DOUBLING**doublings)
    low, estimate, high = (min(scale * gained, gain.doubt) for gained in (gain.low, gain.estimate, gain.high))
    # A curve may flatten sooner than most.
    low = min(low, low / 3)
    if high < 2 * WORTH_GOING_ON and estimate < WORTH_GOING_ON:
        return Forecast(gain.after, estimate, low, high, "stop")
    return Forecast(gain.after, estimate, low, high, "go_on" if low > 0 and estimate >= WORTH_GOING_ON else "too_early")


def doubt_about_stopping(stats: StreamStats) -> Doubt | None:
    """Return what could still show that more labels would pay. The model's own confidence never settles that."""
    if stats.intake.unknown_share > _FEW_UNKNOWN:
        return "unknown_samples"
    if stats.requests.pending or stats.backlog.unfitted:
        return "open_requests"
    if stats.intake.samples - stats.picking.last_pick.samples > _FEW_SAMPLES and stats.picking.candidates:
        return "unseen_samples"
    if stats.training.drifting or is_suspicious(stats):
        return "drift"
    return "few_audits" if audits_since_change(stats) < AFTER_A_CHANGE else None


def forecast_for(stats: StreamStats) -> Forecast | None:
    """Return the stream's forecast, which advises a stop only on evidence about its present data."""
    if not (gain := stats.review.gain):
        return None
    audits = accuracy_of(stats, 1).overall
    forecast = forecast_of(gain._replace(doubt=max(gain.doubt, 1 - audits.estimate) if audits else gain.doubt))
    is_doubted = forecast.advice == "stop" and doubt_about_stopping(stats)
    return forecast._replace(advice="too_early") if is_doubted else forecast
