"""How many labels a stream may buy now, and how many of those that its strategy wants are still worth buying."""

import calendar
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from fractions import Fraction

from ..schemas.settings import StreamSettings
from ..schemas.stats import Blocker, Pace, StreamStats

Caps = dict[Blocker, int]

_FEWEST_OPEN = 10
"""One round of answers is then still enough for a fit."""
_MOST_OPEN = 1_000
"""A longer queue fills with the picks of a model that is out of date by the time they are answered."""
_SHRINK = 0.9
_SHRINK_SECONDS = 60
"""While requests wait, the open limit loses a tenth each minute."""

_LABELS_A_TASK = 200
_LABELS_A_CLASS = 100
"""About where the learning curves of the benchmark sets flatten."""
_LEAST_SHARE = 0.02
"""Some spending always goes on, or a slow change would never be learnt."""


def room(stats: StreamStats, settings: StreamSettings, shared: Mapping[Blocker, int], *, paced: bool = True) -> Caps:
    """What each cap in force still allows, the most lasting first. `shared` are those kept outside the stream.

    The caps on open requests count requests, and the others labels. With `paced` off, only `max_open` limits them.
    """
    caps: Caps = {cap: left for cap, left in shared.items() if cap in ("paused", "restore_gap")}
    if settings.max_labels is not None:
        caps["max_labels"] = settings.max_labels - stats.spent
    caps |= shared
    if paced and stats.pace.silent:
        caps["vendor_silent"] = 1 - stats.pending
    if settings.max_open is not None or paced:
        caps["max_open"] = open_limit(stats, settings) - stats.pending
    if settings.rate is not None:
        # In binary, 0.07 × 100 is a little over 7 and would round up to 8.
        earned = math.ceil(Fraction(str(settings.rate)) * (stats.samples - stats.labelled_samples))
        caps["rate"] = earned - stats.spent
    return {cap: max(count, 0) for cap, count in caps.items()}


def in_requests(caps: Caps, votes: int) -> Caps:
    return {cap: left if cap in ("vendor_silent", "max_open") else left // votes for cap, left in caps.items()}


def blocked_by(stats: StreamStats, settings: StreamSettings, shared: Mapping[Blocker, int]) -> Blocker | None:
    """The cap that would stop a request if a batch came now. A rate earns more with each batch, unless it is 0."""
    caps = in_requests(room(stats, settings, shared), settings.votes)
    return next((cap for cap, count in caps.items() if not count and (cap != "rate" or not settings.rate)), None)


def open_limit(stats: StreamStats, settings: StreamSettings) -> int:
    if settings.max_open is not None:
        return settings.max_open
    return min(int(stats.pace.limit) + stats.pace.passed_over, _MOST_OPEN)


def follow_vendor(pace: Pace, pending: int, now: float) -> None:
    """Allow twice what the vendor clears between picks, and less for each minute that requests wait.

    Most of the queue counts as all of it: otherwise a few requests that nobody answers would fill every slot.
    """
    if pace.cleared >= max(pending - pace.passed_over, 1):
        pace.limit = min(max(pace.limit, 2 * pace.cleared), _MOST_OPEN)
        pace.passed_over, pace.cleared_at = pending, now
    if pending <= pace.passed_over:
        pace.waiting_since = None
    elif pace.waiting_since is None:
        pace.waiting_since = now
    elif now - pace.waiting_since >= _SHRINK_SECONDS:
        pace.limit, pace.waiting_since = max(pace.limit * _SHRINK, _FEWEST_OPEN), now


def note_expired(pace: Pace, count: int) -> None:
    """Each request that was paid for in vain takes two slots away, as an answered one can add two."""
    pace.limit, pace.cleared = max(pace.limit - 2 * count, _FEWEST_OPEN), 0


def spending_share(stats: StreamStats) -> float:
    """Falls from 1 as answers pile up without drift or a new class."""
    classes = [len(each.counts) for each in stats.classes.values() if each.counts] or [0]
    enough = sum(_LABELS_A_TASK + _LABELS_A_CLASS * count for count in classes)
    calm = max(stats.statuses["answered"] - stats.surprised_at, enough)
    return 1.0 if stats.drifting else max((enough / calm) ** 2, _LEAST_SHARE)


def paced_labels(budget: float, spent: float, price: float, now: float) -> int | None:
    """The labels that a month's money allows now: by the end of each day, that share of the month. None if free."""
    if not price:
        return None
    today = datetime.fromtimestamp(now, UTC)
    allowed = budget * today.day / calendar.monthrange(today.year, today.month)[1]
    return max(math.floor((allowed - spent) / price + 1e-6), 0)


def fair_share(left: int, spent: int, others: Sequence[tuple[int, int]]) -> int:
    """A stream's part of what is `left` today, given what it has `spent`, and each other's spending and demand.

    All that want more are brought to one level (max-min fairness), so what one leaves goes to the rest.
    """
    low, high = spent, spent + max(left, 0)
    while low < high:
        level = (low + high) // 2
        if level - spent + sum(min(max(level - used, 0), wanted) for used, wanted in others) >= left:
            high = level
        else:
            low = level + 1
    return low - spent
