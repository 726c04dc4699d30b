"""One stream's requests, inside a transaction."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import sqlalchemy as sql
from sqlalchemy import Connection

from ...labeling.requests import REQUEST_FIELDS, Request
from ...schemas.arrays import Keys, Mask
from ..database.rows import is_in, scalars_in, upsert
from ..database.tables import IS_PENDING, SAME_SAMPLE, labels, requests
from .records import REQUESTS, read_request, request_row

_MOST_OVERDUE = 5_000
_OPEN_COMPARED = 1_000


class SqlRequests:
    """Implements `stages.ports.RequestStore` for one transaction."""

    def __init__(self, connection: Connection, stream: str) -> None:
        self._connection = connection
        self._stream = stream
        self._ours = requests.c.stream == stream
        self._keys = sql.select(requests.c.key).where(self._ours)

    def find(self, keys: Collection[int]) -> dict[int, Request]:
        if not keys:
            return {}
        query = REQUESTS.where(self._ours, is_in(self._connection, requests.c.key, keys))
        return {row[0]: read_request(row) for row in self._connection.execute(query)}

    def put(self, changed: Iterable[Request]) -> None:
        rows = [
            (self._stream, *request_row(request)) for request in sorted(changed, key=lambda request: request.number)
        ]
        upsert(self._connection, requests, ["stream", *REQUEST_FIELDS], rows)

    def were_made(self, keys: Keys, contents: Keys) -> Mask:
        made = np.isin(keys, scalars_in(self._connection, self._keys, requests.c.key, keys.tolist()))
        query = sql.select(requests.c.content).where(self._ours)
        asked_contents = scalars_in(self._connection, query, requests.c.content, contents.tolist())
        return made | np.isin(contents, asked_contents) if len(contents) else made

    def newest_open_keys(self) -> Keys:
        query = self._keys.where(IS_PENDING).order_by(requests.c.due_at.desc())
        return np.array(self._all(query.limit(_OPEN_COMPARED)), np.int64)

    def next_due(self) -> float | None:
        due: float | None = self._connection.scalar(
            sql.select(sql.func.min(requests.c.due_at)).where(self._ours, IS_PENDING)
        )
        return due

    def overdue(self, now: float) -> list[int]:
        return self._all(self._keys.where(IS_PENDING, requests.c.due_at <= now).limit(_MOST_OVERDUE))

    def tied(self) -> list[int]:
        return self._all(self._keys.where(requests.c.tied))

    def wanting_tie_break(self, limit: int) -> list[int]:
        wanting = requests.c.tie_break == sql.literal_column("1")
        return self._all(self._keys.where(wanting).order_by(requests.c.number).limit(limit))

    def of_several_votes(self, first_number: int) -> list[int]:
        several = (requests.c.number >= first_number) & (requests.c.votes_wanted > 2) & requests.c.label.is_not(None)
        # The label of a set has all votes behind it, and that of a class only those that agree.
        split = (labels.c.votes < requests.c.votes_wanted) | requests.c.label.contains("/")
        return self._all(self._keys.join_from(requests, labels, SAME_SAMPLE).where(several, split))

    def _all(self, query: Any) -> list[int]:
        return list(self._connection.scalars(query))
