"""What has been spent today and this month, and what that leaves each stream."""

import calendar
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from ..schemas.settings import Settings, StreamSettings
from .budget import Caps

DAY = 86_400


class Demand(NamedTuple):
    """The `labels` that a stream would buy now but for the job's caps, and between which times it may want more.

    One that is `undecided` has samples that it has not picked from yet.
    """

    labels: int = 0
    wants_from: float = 0
    wants_until: float = 0
    undecided: bool = False


@dataclass(frozen=True)
class Spending:
    """By stream, `labels` bought today and `money` spent this month. With `gap`, some purchases may be unknown."""

    now: float
    today: int
    labels: dict[str, int]
    money: dict[str, float]
    gap: bool

    def of_job(self, job: Settings, price: float | None) -> Caps:
        """The labels at this price that the job's caps leave to all streams together."""
        month = self._month(job.max_spend_per_month, sum(self.money.values()), price)
        return month | {"max_per_day": job.max_per_day - self.today}

    def of_stream(self, stream: str, settings: StreamSettings) -> Caps:
        """The labels that a stream's own daily and monthly caps leave it."""
        own = self._month(settings.max_spend_per_month, self.money.get(stream, 0), settings.price)
        if settings.max_per_day is not None:
            own["max_per_day"] = settings.max_per_day - self.labels.get(stream, 0)
        return own

    def caps(self, stream: str, settings: StreamSettings, of_job: Caps, *, paused: bool) -> Caps:
        """The caps that are kept outside a stream's own counts."""
        caps: Caps = {cap: 0 for cap, held in (("paused", paused), ("restore_gap", self.gap)) if held}  # type: ignore[misc]
        own = self.of_stream(stream, settings)
        return caps | {cap: min(each[cap] for each in (own, of_job) if cap in each) for cap in {**of_job, **own}}

    def shared_out(
        self, stream: str, job: Settings, settings: StreamSettings, others: Callable[[], Mapping[str, Demand]]
    ) -> Caps:
        """`of_job`, less what is kept for the `others`."""
        caps = self.of_job(job, settings.price)
        if min(caps.values()) <= 0:
            return caps
        rivals = others()
        spent, rest_of_day = self.labels.get(stream, 0), 1 - self.now % DAY / DAY
        for cap, left in caps.items():
            # A stream that is likely to want more keeps an even share, less of it as the day goes by.
            kept = (left + self.today) / (len(rivals) + 1)
            demands = []
            for name, (demand, first, last, undecided) in rivals.items():
                used = self.labels.get(name, 0)
                likely = round(max(kept - used, 0) * rest_of_day) * (first <= self.now < last)
                demands.append((used, left if undecided else max(demand, likely)))
            # Whole requests, or small shares would buy nothing at all.
            caps[cap] = min(-(-fair_share(left, spent, demands) // settings.votes) * settings.votes, left)
        return caps

    def _month(self, budget: float | None, spent: float, price: float | None) -> Caps:
        labels = None if budget is None else paced_labels(budget, spent, price or 0, self.now)
        return {} if labels is None else {"max_spend_per_month": labels}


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
    low, high, alike = spent, spent + max(left, 0), Counter(others).items()
    while low < high:
        level = (low + high) // 2
        if level - spent + sum(count * min(max(level - used, 0), wanted) for (used, wanted), count in alike) >= left:
            high = level
        else:
            low = level + 1
    return low - spent
