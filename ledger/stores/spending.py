"""What the streams have spent, and want to spend."""

import sqlalchemy as sql
from sqlalchemy import Connection

from ...labeling.spending import Demand, Spending
from ...schemas.clock import utc_day
from ...schemas.partition import NO_STREAM
from ...schemas.settings import Settings
from ..database.connections import Database
from ..database.tables import days, outputs, shortlists, spending, streams


class Overspent(Exception):
    """Another worker took the rest of the job's allowance meanwhile, so the picks must be made again."""


def read_spending(connection: Connection, now: float) -> Spending:
    day = utc_day(now)
    today = sql.func.sum(sql.case((spending.c.day == day, spending.c.labels), else_=0))
    query = sql.select(spending.c.stream, today, sql.func.sum(spending.c.money)).group_by(spending.c.stream)
    rows = connection.execute(query.where(spending.c.day.between(f"{day[:7]}-01", f"{day[:7]}-31"))).all()
    return Spending(
        now,
        connection.scalar(sql.select(days.c.spent).where(days.c.day == day)) or 0,
        {stream: int(labels) for stream, labels, _ in rows},
        {stream: money for stream, _, money in rows},
        bool(connection.scalar(sql.select(sql.func.max(outputs.c.lost)))),
    )


class SqlSpending:
    def __init__(self, connection: Connection, stream: str, now: float, demand: Demand) -> None:
        self.demand = demand
        self._connection = connection
        self._stream = stream
        self._now = now
        self._payments: list[tuple[float, int, float, bool]] = []

    def read(self) -> Spending:
        return read_spending(self._connection, self._now)

    def demands(self) -> dict[str, Demand]:
        undecided = streams.c.name.in_(sql.select(shortlists.c.stream).where(shortlists.c.samples > 0))
        query = sql.select(streams.c.name, streams.c.demand, streams.c.wants_from, streams.c.wants_until, undecided)
        query = query.where(streams.c.name.not_in([self._stream, NO_STREAM]), ~streams.c.removed, ~streams.c.paused)
        return {row[0]: Demand._make(row[1:]) for row in self._connection.execute(query).all()}

    def note_demand(self, demand: Demand) -> None:
        self.demand = demand

    def pay(self, at: float, labels: int, money: float, *, capped: bool) -> None:
        self._payments.append((at, labels, money, capped))

    def save(self, database: Database, job: Settings) -> None:
        """Raises Overspent. It takes a lock that every stream needs, so it goes last."""
        execute = self._connection.execute
        for at, labels, money, capped in self._payments:
            execute(database.insert(days).values(day=(day := utc_day(at)), spent=0).on_conflict_do_nothing())
            add = days.update().where(days.c.day == day).values(spent=days.c.spent + labels)
            if not execute(add.where(days.c.spent <= job.max_per_day - labels) if capped else add).rowcount:
                raise Overspent
            by_month = capped and money and job.max_spend_per_month is not None
            if by_month and self.read().of_job(job, money / labels)["max_spend_per_month"] < labels:
                raise Overspent
            added = {"labels": spending.c.labels + labels, "money": spending.c.money + money}
            insert = database.insert(spending).values(day=day, stream=self._stream, labels=labels, money=money)
            execute(insert.on_conflict_do_update(index_elements=["day", "stream"], set_=added))
