"""How many labels a stream may buy now, and how many of those that its strategy wants are still worth buying."""

import math
from collections.abc import Mapping
from fractions import Fraction

from ..schemas.settings import StreamSettings
from .audit_pace import awaits_audits, is_suspicious
from .stats import StreamStats
from .stats.decide import MOST_OPEN, Blocker
from .worth import forecast_of

Caps = dict[Blocker, int]
"""By the name of each cap in force, how much it still allows."""

_LABELS_A_TASK = 200
_LABELS_A_CLASS = 100
"""About where the learning curves of the benchmark sets flatten."""
_FULL_GAIN = 0.02
"""Spending falls once as many labels again are expected to gain less accuracy than this."""
_LEAST_SHARE = 0.02
"""Some spending always goes on, or a slow change would never be learnt."""


def room(stats: StreamStats, settings: StreamSettings, shared: Mapping[Blocker, int], *, paced: bool = True) -> Caps:
    """Return what each cap in force still allows, the most lasting first.

    `shared` has the caps that the stream's own stats do not give: a pause, a restore's gap, the day's and the month's.
    The caps on open requests count requests, and the others labels. With `paced` off, the vendor's pace is ignored, and
    only the setting `max_open` limits open requests.
    """
    caps: Caps = {cap: left for cap, left in shared.items() if cap in ("paused", "restore_gap")}
    if settings.max_labels is not None:
        caps["max_labels"] = settings.max_labels - stats.purchases.spent
    caps |= shared
    if paced and stats.pace.silent:
        caps["vendor_silent"] = 1 - stats.requests.pending
    if settings.max_open is not None or paced:
        caps["max_open"] = open_limit(stats, settings) - stats.requests.pending
    if settings.rate is not None:
        # In binary, 0.07 × 100 is a little over 7 and would round up to 8.
        earned = math.ceil(Fraction(str(settings.rate)) * (stats.intake.samples - stats.intake.labelled_samples))
        caps["rate"] = earned - stats.purchases.spent
    return {cap: max(count, 0) for cap, count in caps.items()}


def in_requests(caps: Caps, votes: int) -> Caps:
    """Return the caps as numbers of requests, of so many `votes` each."""
    return {cap: left if cap in ("vendor_silent", "max_open") else left // votes for cap, left in caps.items()}


def blocked_by(stats: StreamStats, settings: StreamSettings, shared: Mapping[Blocker, int]) -> Blocker | None:
    """Return the cap that would stop a request if a batch came now. A rate earns more with each batch, unless 0."""
    caps = in_requests(room(stats, settings, shared), settings.votes)
    return next((cap for cap, count in caps.items() if not count and (cap != "rate" or not settings.rate)), None)


def open_limit(stats: StreamStats, settings: StreamSettings) -> int:
    """Return how many requests may be open: by the settings, or else by the vendor's pace."""
    if settings.max_open is not None:
        return settings.max_open
    return min(int(stats.pace.limit) + stats.pace.passed_over, MOST_OPEN)


def tie_break_room(stats: StreamStats, settings: StreamSettings, caps: Caps) -> int:
    """Return how many tie-breaks may be bought.

    They take at most half the open limit, since there may be nobody who is allowed to answer them.
    """
    if "max_open" not in caps:
        return min(caps.values())
    return max(min(*caps.values(), max(open_limit(stats, settings) // 2, 1) - stats.requests.open_tie_breaks), 0)


def spending_share(stats: StreamStats, *, follows_gain: bool) -> float:
    """Return the share of what the strategy wants that is worth buying.

    It falls from 1 as replies pile up without drift or a new class, and if it `follows_gain`, as labels stop paying.
    """
    if stats.training.drifting:
        return 1
    tables = [table for table in stats.classes.values() if table.entries]
    live_classes = sum(entry.ended is None for table in tables for entry in table.entries)
    enough = _LABELS_A_TASK * max(len(tables), 1) + _LABELS_A_CLASS * live_classes
    calm = stats.requests.replied - stats.training.surprised_at
    by_gain = _share_by_gain(stats) if follows_gain and not awaits_audits(stats) else 1
    return max(min((enough / max(calm, enough)) ** 2, by_gain), _LEAST_SHARE)


def _share_by_gain(stats: StreamStats) -> float:
    """Return the share that the forecast gain of more labels is worth.

    A skip costs as much as a label, and gains nothing. A gain that reaches back past a change says nothing.
    """
    gain, requests = stats.review.gain, stats.requests
    if not gain or requests.replied - stats.training.surprised_at < gain.bought or is_suspicious(stats):
        return 1
    labelled_share = requests.statuses["answered"] / requests.replied if requests.replied else 1
    return min(max(forecast_of(gain).estimate, 0) * labelled_share / _FULL_GAIN, 1) ** 2
