"""What has been spent today and this month, and what that leaves each stream."""

from dataclasses import dataclass
from typing import Self

import sqlalchemy as sql
from sqlalchemy import Connection

from ...labeling.budget import Caps, fair_share, paced_labels
from ...schemas.clock import utc_day
from ...schemas.partition import NO_STREAM
from ...schemas.settings import Settings, StreamSettings
from ..database.connections import Database
from ..database.tables import days, outputs, shortlists, spending, streams

DAY = 86_400


class Overspent(Exception):
    """Another worker took the rest of the job's allowance meanwhile, so the picks must be made again."""


@dataclass(frozen=True)
class Spending:
    """By stream, `labels` bought today and `money` spent this month. With `gap`, some purchases may be unknown."""

    now: float
    today: int
    labels: dict[str, int]
    money: dict[str, float]
    gap: bool

    @classmethod
    def read(cls, connection: Connection, now: float) -> Self:
        day = utc_day(now)
        today = sql.func.sum(sql.case((spending.c.day == day, spending.c.labels), else_=0))
        query = sql.select(spending.c.stream, today, sql.func.sum(spending.c.money)).group_by(spending.c.stream)
        rows = connection.execute(query.where(spending.c.day.between(f"{day[:7]}-01", f"{day[:7]}-31"))).all()
        return cls(
            now,
            connection.scalar(sql.select(days.c.spent).where(days.c.day == day)) or 0,
            {stream: int(labels) for stream, labels, _ in rows},
            {stream: money for stream, _, money in rows},
            bool(connection.scalar(sql.select(sql.func.max(outputs.c.lost)))),
        )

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

    def shared_out(self, connection: Connection, stream: str, job: Settings, settings: StreamSettings) -> Caps:
        """`of_job`, less what is kept for the other streams."""
        caps = self.of_job(job, settings.price)
        if min(caps.values()) <= 0:
            return caps
        undecided = streams.c.name.in_(sql.select(shortlists.c.stream).where(shortlists.c.samples > 0))
        columns = streams.c.name, streams.c.demand, streams.c.wants_from, streams.c.wants_until, undecided
        others = connection.execute(
            sql.select(*columns).where(
                streams.c.name.not_in([stream, NO_STREAM]), ~streams.c.removed, ~streams.c.paused
            )
        ).all()
        spent, rest_of_day = self.labels.get(stream, 0), 1 - self.now % DAY / DAY
        for cap, left in caps.items():
            # A stream that is likely to want more keeps an even share, less of it as the day goes by.
            kept = (left + self.today) / (len(others) + 1)
            demands = []
            for name, demand, first, last, waiting in others:
                used = self.labels.get(name, 0)
                likely = round(max(kept - used, 0) * rest_of_day) * (first <= self.now < last)
                demands.append((used, left if waiting else max(demand, likely)))
            # Whole requests, or small shares would buy nothing at all.
            caps[cap] = min(-(-fair_share(left, spent, demands) // settings.votes) * settings.votes, left)
        return caps

    def _month(self, budget: float | None, spent: float, price: float | None) -> Caps:
        labels = None if budget is None else paced_labels(budget, spent, price or 0, self.now)
        return {} if labels is None else {"max_spend_per_month": labels}


def spend(
    database: Database, connection: Connection, stream: str, at: float, labels: int, money: float, job: Settings | None
) -> None:
    """Raises Overspent past the `job`'s caps. It takes a lock that every stream needs, so it goes last."""
    day = utc_day(at)
    connection.execute(database.insert(days).values(day=day, spent=0).on_conflict_do_nothing())
    add = days.update().where(days.c.day == day).values(spent=days.c.spent + labels)
    if not connection.execute(add.where(days.c.spent <= job.max_per_day - labels) if job else add).rowcount:
        raise Overspent
    capped = job if job and money and job.max_spend_per_month is not None else None
    if capped and Spending.read(connection, at).of_job(capped, money / labels)["max_spend_per_month"] < labels:
        raise Overspent
    added = {"labels": spending.c.labels + labels, "money": spending.c.money + money}
    insert = database.insert(spending).values(day=day, stream=stream, labels=labels, money=money)
    connection.execute(insert.on_conflict_do_update(index_elements=["day", "stream"], set_=added))
