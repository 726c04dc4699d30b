"""What the streams have spent, and want to spend."""

from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection

from ...labeling.spending import Claim, Demand, Spending
from ...schemas.clock import utc_day
from ...schemas.partition import NO_STREAM
from ...schemas.settings import Settings
from ..database.connections import Database
from ..database.tables import days, outputs, shortlists, spending, streams

_TODAY = sql.bindparam("today", type_=sql.Text)
_MONTH = sql.bindparam("first_day", type_=sql.Text), sql.bindparam("last_day", type_=sql.Text)
_OF_JOB = sql.select(
    sql.select(days.c.spent).where(days.c.day == _TODAY).scalar_subquery(),
    sql.select(sql.func.sum(days.c.money)).where(days.c.day.between(*_MONTH)).scalar_subquery(),
    sql.select(sql.func.max(outputs.c.lost)).scalar_subquery(),
)
_OF_EACH_STREAM = (
    sql.select(
        spending.c.stream,
        sql.func.sum(sql.case((spending.c.day == _TODAY, spending.c.labels), else_=0)),
        sql.func.sum(spending.c.money),
    )
    .where(spending.c.day.between(*_MONTH))
    .group_by(spending.c.stream)
)
_OF_ONE_STREAM = _OF_EACH_STREAM.where(spending.c.stream == sql.bindparam("stream"))
_CLAIMS = (
    sql.select(
        streams.c.name,
        sql.func.coalesce(spending.c.labels, 0),
        streams.c.name.in_(sql.select(shortlists.c.stream).where(shortlists.c.samples > 0)),
        streams.c.demand,
        streams.c.wants_from,
        streams.c.wants_until,
    )
    .outerjoin_from(streams, spending, (spending.c.stream == streams.c.name) & (spending.c.day == _TODAY))
    .where(streams.c.name != NO_STREAM, ~streams.c.removed, ~streams.c.paused)
)


class Overspent(Exception):
    """Another worker took the rest of the job's allowance meanwhile, so the picks must be made again."""


class _Payment(NamedTuple):
    day: str
    labels: int
    money: float
    capped: bool


def read_spending(connection: Connection, now: float, stream: str | None = None) -> Spending:
    """Return what the job has spent, and each of its streams or only one."""
    day = utc_day(now)
    asked = {"today": day, "first_day": f"{day[:7]}-01", "last_day": f"{day[:7]}-31", "stream": stream}
    today, this_month, lost = connection.execute(_OF_JOB, asked).one()
    rows = connection.execute(_OF_EACH_STREAM if stream is None else _OF_ONE_STREAM, asked).all()
    return Spending(
        now,
        today or 0,
        this_month or 0,
        {name: int(labels) for name, labels, _ in rows},
        {name: money for name, _, money in rows},
        bool(lost),
    )


def read_claims(connection: Connection, now: float) -> dict[str, Claim]:
    """Return the claims on the job's caps of the streams that may buy."""
    rows = connection.execute(_CLAIMS, {"today": utc_day(now)}).all()
    return {name: Claim(bought, Demand(*demand), undecided) for name, bought, undecided, *demand in rows}


class SqlSpending:
    """Implements `SpendingStore`. Payments are gathered, and only `save` makes them."""

    def __init__(self, connection: Connection, stream: str, now: float, demand: Demand) -> None:
        self.demand = demand
        self._connection = connection
        self._stream = stream
        self._now = now
        self._payments: list[_Payment] = []

    def read(self) -> Spending:
        return read_spending(self._connection, self._now, self._stream)

    def pay(self, at: float, labels: int, money: float, *, capped: bool) -> None:
        self._payments.append(_Payment(utc_day(at), labels, money, capped))

    def save(self, database: Database, job: Settings) -> None:
        """Make the payments, or raise Overspent. It takes a lock that every stream needs, so it goes last."""
        for payment in self._payments:
            self._charge_job(database, job, payment)
            row = {"day": payment.day, "stream": self._stream, "labels": payment.labels, "money": payment.money}
            added = {"labels": spending.c.labels + payment.labels, "money": spending.c.money + payment.money}
            insert = database.insert(spending).values(row)
            self._connection.execute(insert.on_conflict_do_update(index_elements=["day", "stream"], set_=added))

    def _charge_job(self, database: Database, job: Settings, payment: _Payment) -> None:
        """Add a payment to the job's day, or raise Overspent.

        The first update locks the day's row, so no other worker can pay between a check and the commit.
        """
        execute, (day, labels, money, capped) = self._connection.execute, payment
        execute(database.insert(days).values(day=day, spent=0).on_conflict_do_nothing())
        update = days.update().where(days.c.day == day)
        add_labels = update.values(spent=days.c.spent + labels)
        if not execute(add_labels.where(days.c.spent <= job.max_per_day - labels) if capped else add_labels).rowcount:
            raise Overspent
        if money:
            by_month = capped and job.max_spend_per_month is not None
            if by_month and self.read().of_job(job, money / labels)["max_spend_per_month"] < labels:
                raise Overspent
            execute(update.values(money=days.c.money + money))
