"""Samples and requests as rows of their tables."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import cache
from operator import attrgetter
from typing import Any

import sqlalchemy as sql
from pydantic_core import from_json, to_json

from ...labeling.history import Entry, History, Label, Period, Sample
from ...labeling.requests import REQUEST_FIELDS, Request, request_values
from ...labeling.targets import decode, encode
from ..database.tables import labels, requests

_PLAIN_SAMPLE = [field.name for field in fields(Sample) if field.name not in ("history", "label")]
SAMPLE_COLUMNS = [*_PLAIN_SAMPLE, "history", "label", *Label._fields[1:]]
SAMPLES = sql.select(*(labels.c[name] for name in SAMPLE_COLUMNS))
_OFFERED, _PREDICTED, _LABEL = map(REQUEST_FIELDS.index, ("offered", "predicted", "label"))
REQUESTS = sql.select(*(requests.c[name] for name in REQUEST_FIELDS))
_of_sample = attrgetter(*_PLAIN_SAMPLE)


def sample_rows(stream: str, samples: Iterable[Sample]) -> list[tuple[Any, ...]]:
    """Return samples as rows of SAMPLE_COLUMNS, after their stream. A shared history is encoded once."""
    written = cache(lambda history, label: (write_history(history), encode(label.target), *label[1:]))
    return [(stream, *_of_sample(sample), *written(sample.history, sample.label)) for sample in samples]


def read_sample(row: Sequence[Any]) -> Sample:
    *plain, history, label, origin, annotator, votes, at = row
    return Sample(*plain, read_history(history), Label(decode(label), origin, annotator, votes, at))  # type: ignore[call-arg]


def request_row(request: Request) -> tuple[Any, ...]:
    row = list(request_values(request))
    row[_OFFERED] = f"{request.offered:x}"
    row[_PREDICTED], row[_LABEL] = encode(request.predicted), encode(request.label)
    return tuple(row)


def read_request(row: Sequence[Any]) -> Request:
    request = Request(*row)
    request.offered = int(row[_OFFERED], 16)
    request.predicted, request.label = decode(row[_PREDICTED]), decode(row[_LABEL])
    return request


def write_history(history: History) -> str:
    """Return a history as JSON. Each entry is a list of its fields, and then of its periods."""
    return to_json(
        [
            (int(act), encode(target), *fields, *((start, end, encode(label)) for start, end, label in periods))
            for act, target, *fields, periods in history
        ]
    ).decode()


def read_history(stored: str) -> History:
    return tuple(
        Entry(
            act,
            decode(target),
            who,
            tuple(given),
            arrived,
            edition,
            repeated and tuple(repeated),
            tuple(future),
            retracted and tuple(retracted),
            tuple(Period(start, end, label) for start, end, text in periods if (label := decode(text)) is not None),
        )
        for act, target, who, given, arrived, edition, repeated, future, retracted, *periods in from_json(stored)
    )
