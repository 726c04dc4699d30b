"""What the ledger knows of the answers to some requests."""

from collections.abc import Collection
from dataclasses import dataclass, field

import sqlalchemy as sql

from ..labeling.labels import IMPORTED
from ..labeling.requests import Vote
from .database.rows import in_groups
from .database.tables import answers, labels, requests
from .ledger import Ledger
from .stores.requests import read_votes


@dataclass
class History:
    """`votes` holds each annotator's latest answer, and `said` every (annotator, label) ever applied."""

    task: str
    votes_wanted: int
    votes: dict[str, Vote]
    said: set[tuple[str, str | None]] = field(default_factory=set)


def histories(ledger: Ledger, stream: str, keys: Collection[int]) -> dict[int, History]:
    """By key, for those samples that were asked about."""
    found = {}
    columns = [requests.c[name] for name in ("number", "key", "task", "votes_wanted", "votes")]
    with ledger.database.reading() as connection:
        by_number = {}
        for some in in_groups(list(keys)):
            query = sql.select(*columns).where(requests.c.stream == stream, requests.c.key.in_(some))
            for number, key, task, wanted, votes in connection.execute(query):
                found[key] = by_number[number] = History(task, wanted, read_votes(votes))
        log = sql.select(answers.c.request, answers.c.annotator, answers.c.label).where(answers.c.stream == stream)
        for some in in_groups([number for number, history in by_number.items() if history.votes]):
            for number, annotator, label in connection.execute(log.where(answers.c.request.in_(some))):
                by_number[number].said.add((annotator, label))
    return found


def annotators(ledger: Ledger, streams: Collection[str]) -> list[str]:
    query = sql.select(answers.c.annotator).where(answers.c.stream.in_(streams)).distinct()
    imported = sql.select(labels.c.annotator).where(labels.c.stream.in_(streams), labels.c.origin == IMPORTED)
    with ledger.database.reading() as connection:
        return sorted(connection.scalars(query.union(imported.where(labels.c.annotator.is_not(None)))))
