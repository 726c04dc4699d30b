"""One stream's requests and answers, inside a transaction."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import fields
from operator import attrgetter
from typing import Any

import numpy as np
import sqlalchemy as sql
from pydantic_core import from_json, to_json
from sqlalchemy import Connection

from ...labeling.messages import RequestWriter
from ...labeling.requests import Request, Vote, standing
from ...schemas.arrays import Keys, Mask
from ...schemas.records import LabelRequest
from ...schemas.settings import StreamSettings
from ...schemas.stats import StreamStats
from ..database.rows import in_groups, upsert
from ..database.tables import answers, labels, requests
from ..ledger import IS_PENDING, SAME_SAMPLE

_ROWS_A_QUERY = 5_000
_DISPUTES_WATCHED = 10_000
_OPEN_COMPARED = 1_000
_NAMES = [each.name for each in fields(Request)]
_REQUESTS = sql.select(*(requests.c[name] for name in _NAMES))
_values = attrgetter(*_NAMES[:-1])


class RequestStore:
    def __init__(self, connection: Connection, stream: str) -> None:
        self._connection = connection
        self._stream = stream
        self._ours = requests.c.stream == stream

    def find(self, keys: Collection[int]) -> dict[int, Request]:
        return {each.key: each for some in in_groups(list(keys)) for each in self.where(requests.c.key.in_(some))}

    def where(self, condition: Any, limit: int | None = None) -> list[Request]:
        query = _REQUESTS.where(self._ours, condition)
        query = query.order_by(requests.c.number).limit(limit) if limit is not None else query
        return list(map(_request, self._connection.execute(query)))

    def messages(self, condition: Any, stats: StreamStats, settings: StreamSettings) -> Iterator[LabelRequest]:
        shown = [labels.c[name] for name in ("uri", "text", "source", "time")]
        query = _REQUESTS.add_columns(*shown).join_from(requests, labels, SAME_SAMPLE).where(self._ours, condition)
        writer = RequestWriter(self._stream, stats, settings)
        for row in self._connection.execute(query.order_by(requests.c.number)):
            yield writer.message(_request(row[: len(_NAMES)]), row)

    def with_contents(self, contents: Keys) -> Mask:
        """Which of these vectors have been asked about, under any id."""
        query = sql.select(requests.c.content).where(self._ours)
        found = [
            content
            for some in in_groups(contents.tolist())
            for content in self._connection.scalars(query.where(requests.c.content.in_(some)))
        ]
        return np.isin(contents, np.array(found, np.int64))

    def newest_open_keys(self) -> Keys:
        query = sql.select(requests.c.key).where(self._ours, IS_PENDING).order_by(requests.c.due_at.desc())
        return np.array(self._connection.scalars(query.limit(_OPEN_COMPARED)).all(), np.int64)

    def overdue(self, now: float) -> list[Request]:
        return self.where(IS_PENDING & (requests.c.due_at <= now), _ROWS_A_QUERY)

    def next_due(self) -> float | None:
        query = sql.select(sql.func.min(requests.c.due_at)).where(self._ours, IS_PENDING)
        due: float | None = self._connection.scalar(query)
        return due

    def wanting_tie_break(self, limit: int) -> list[Request]:
        return self.where(requests.c.tie_break == sql.literal_column("1"), limit)

    def answered_by(self, annotator: str) -> list[Request]:
        return self.answered_with(answers.c.annotator == annotator)

    def answered_with(self, condition: Any) -> list[Request]:
        theirs = sql.select(answers.c.request).where(answers.c.stream == self._stream, condition)
        return self.where(requests.c.number.in_(theirs))

    def split(self, requested: int) -> list[Request]:
        """The requests whose annotators disagree, among the newest of the stream's `requested`."""
        recent = (requests.c.number >= requested - _DISPUTES_WATCHED) & (requests.c.votes_wanted > 2)
        rows = self._connection.execute(sql.select(requests.c.key, requests.c.votes).where(self._ours, recent))
        keys = [key for key, votes in rows if len({vote.label for vote in standing(read_votes(votes)).values()}) > 1]
        return list(self.find(keys).values())

    def put(self, changed: Iterable[Request]) -> None:
        rows = [(self._stream, *_values(each), to_json(each.votes).decode()) for each in changed]
        upsert(self._connection, requests, ["stream", *_NAMES], rows)

    def log(self, votes: Iterable[tuple[Request, str, Vote]], now: float) -> None:
        rows = [(self._stream, each.number, who, _kind(vote), vote.label, vote.at, now) for each, who, vote in votes]
        upsert(self._connection, answers, answers.c.keys()[1:], rows)


def read_votes(stored: str) -> dict[str, Vote]:
    return {who: Vote(*vote) for who, vote in from_json(stored).items()}


def _request(row: Any) -> Request:
    request = Request(*row[:-1])
    request.votes = read_votes(row[-1])
    return request


def _kind(vote: Vote) -> str:
    return (
        "withdrawn" if vote.withdrawn else "retracted" if vote.retracted else "skipped" if vote.label is None else "ok"
    )
