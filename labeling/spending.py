"""What has been spent today and this month, and what that leaves each stream."""

import calendar
import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from ..schemas.settings import Settings, StreamSettings
from .budget import Caps

DAY = 86_400


class Demand(NamedTuple):
    """The `labels` that a stream would buy now but for the job's caps, and between which times it may want more."""

    labels: int = 0
    wants_from: float = 0
    wants_until: float = 0


class Claim(NamedTuple):
    """A stream's demand on the job's caps, and the labels that it has `bought` today.

    One that is `undecided` has samples that it has not picked from yet.
    """

    bought: int
    demand: Demand
    undecided: bool = False


@dataclass(frozen=True)
class Spending:
    """The labels that the job has bought `today`, and the money that it has spent `this_month`.

    `labels` and `money` have the same by stream, for those that were read. With `gap`, some purchases may be unknown.
    """

    now: float
    today: int
    this_month: float
    labels: dict[str, int]
    money: dict[str, float]
    gap: bool

    def of_job(self, job: Settings, price: float | None) -> Caps:
        """Return the labels at this price that the job's caps leave to all streams together."""
        month = self._month(job.max_spend_per_month, self.this_month, price)
        return month | {"max_per_day": job.max_per_day - self.today}

    def of_stream(self, stream: str, settings: StreamSettings) -> Caps:
        """Return the labels that a stream's own daily and monthly caps leave it."""
        caps = self._month(settings.max_spend_per_month, self.money.get(stream, 0), settings.price)
        if settings.max_per_day is not None:
            caps["max_per_day"] = settings.max_per_day - self.labels.get(stream, 0)
        return caps

    def caps(self, stream: str, settings: StreamSettings, of_job: Caps, *, paused: bool) -> Caps:
        """Return the caps that are kept outside a stream's own counts, each the lower of the stream's and the job's."""
        caps: Caps = {cap: 0 for cap, applies in (("paused", paused), ("restore_gap", self.gap)) if applies}  # type: ignore[misc]
        of_stream = self.of_stream(stream, settings)
        return caps | {
            cap: min(left[cap] for left in (of_stream, of_job) if cap in left) for cap in {**of_job, **of_stream}
        }

    def _month(self, budget: float | None, spent: float, price: float | None) -> Caps:
        labels = None if budget is None else paced_labels(budget, spent, price or 0, self.now)
        return {} if labels is None else {"max_spend_per_month": labels}


def paced_labels(budget: float, spent: float, price: float, now: float) -> int | None:
    """Return the labels that a month's money allows now, or None if they are free.

    By the end of each day, that day's share of the month may have been spent.
    """
    if not price:
        return None
    today = datetime.fromtimestamp(now, UTC)
    allowed = budget * today.day / calendar.monthrange(today.year, today.month)[1]
    return max(math.floor((allowed - spent) / price + 1e-6), 0)
