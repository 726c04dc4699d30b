"""Requests as vendors see them."""

from collections.abc import Iterator

from sqlalchemy import Connection

from ...labeling.messages import RequestWriter
from ...labeling.stats import StreamStats
from ...schemas.records import LabelRequest
from ...schemas.settings import StreamSettings
from ..database.tables import IS_PENDING, SAME_SAMPLE, labels, requests
from ..stores.records import REQUESTS, SAMPLES, read_request, read_sample


def open_requests(
    connection: Connection, stream: str, stats: StreamStats, settings: StreamSettings
) -> Iterator[LabelRequest]:
    query = REQUESTS.add_columns(*SAMPLES.selected_columns).join_from(requests, labels, SAME_SAMPLE)
    writer, split = RequestWriter(stream, stats, settings), len(REQUESTS.selected_columns)
    for row in connection.execute(query.where(requests.c.stream == stream, IS_PENDING).order_by(requests.c.number)):
        yield writer.message(read_request(row[:split]), read_sample(row[split:]))
