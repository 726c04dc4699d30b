"""Format 3: class ids, a history for each sample, the journal of edits, and stats as records."""

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from operator import add
from typing import Any

import pyarrow as pa
import sqlalchemy as sql
from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Connection, Double, Integer, Text, false

from labelsieve.labeling import votes
from labelsieve.labeling.classes import Classes
from labelsieve.labeling.history import Act, Entry, History
from labelsieve.labeling.kinds import TaskKind, task_kind
from labelsieve.labeling.requests import Request
from labelsieve.labeling.stats import StreamStats
from labelsieve.labeling.stats.classes import ClassEntry, ClassTable
from labelsieve.labeling.stats.labels import Annotator
from labelsieve.labeling.targets import ClassBits, Target, bits_of, classes_in, encode
from labelsieve.learning.data.storage import pack, unpack
from labelsieve.ledger.stores.records import write_history
from labelsieve.schemas import limits
from labelsieve.schemas.edits import Edit, Erasure, Removal
from labelsieve.schemas.label_sets import members
from labelsieve.schemas.tasks import TaskKey
from labelsieve.stages.progress import Progress

revision = "0003"
down_revision = "0002"

_ROWS = 5_000
_RECORDS = ("intake", "changes", "requests", "purchases", "picking", "backlog", "training")
"""These take their fields from the old stats by name."""


def upgrade() -> None:
    _add_columns()
    connection, tables = op.get_bind(), sql.MetaData()
    tables.reflect(connection)
    for row in connection.execute(sql.select(tables.tables["streams"])).all():
        _Stream(connection, tables.tables, row).migrate()
    op.drop_table("answers")
    dropped = {
        "streams": ["pinned"],
        "requests": ["seen_at", "closed_at", "votes", "arrival"],
        "labels": ["published", "erased", "known"],
    }
    for table, names in dropped.items():
        with op.batch_alter_table(table) as batch:
            for name in names:
                batch.drop_column(name)
    held_out = sql.text("origin = 'holdout'")
    op.create_index("labels_held_out", "labels", ["stream"], sqlite_where=held_out, postgresql_where=held_out)


def _add_columns() -> None:
    op.alter_column("requests", "offered", new_column_name="arrival")
    op.add_column("requests", Column("edition", Integer, nullable=False, server_default="0"))
    op.add_column("requests", Column("offered", Text, nullable=False, server_default="0"))
    for name in ("tied", "cancelled"):
        op.add_column("requests", Column(name, Boolean, nullable=False, server_default=false()))
    op.add_column("labels", Column("history", Text, nullable=False, server_default="[]"))
    op.create_table(
        "edits",
        Column("stream", Text, primary_key=True),
        Column("number", Integer, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("id", "kind", "edit")),
        *(Column(name, Boolean, nullable=False) for name in ("sent", "finished")),
    )
    op.create_index("edits_by_id", "edits", ["id"])
    op.create_table(
        "extracted",
        Column("partition", Text, primary_key=True),
        *(Column(name, Integer, primary_key=True) for name in ("slots", "slot")),
        *(Column(name, BigInteger, nullable=False) for name in ("done", "read")),
        Column("read_at", Double, nullable=False),
    )
    op.create_table("topic_ids", Column("name", Text, primary_key=True), Column("id", Text, nullable=False))
    op.create_table(
        "stream_columns", Column("stream", Text, primary_key=True), Column("data", sql.LargeBinary, nullable=False)
    )


class _Task:
    """Turns one task's class names into ids.

    Classes get their ids in the order that models number them. A name that is no class was dropped.
    """

    def __init__(self, old: dict[str, Any]) -> None:
        counts, renamed = old.get("counts", {}), old.get("renamed", {})
        self._ids = {name: each for each, name in enumerate(counts)}
        self._ids |= {name: self._ids[new] for name, new in renamed.items() if new in self._ids}
        self._arrivals = [old.get("arrivals", {}).get(name, 0) for name in counts]
        self._entries = [
            ClassEntry((*((0, earlier) for earlier, new in renamed.items() if new == name), (0, name)))
            for name in counts
        ]
        self._classes = Classes(ClassTable())
        for name in renamed:
            self._id(name)
        labels = sum(counts.values()) - old.get("extra", 0)
        self._table = ClassTable(
            labels=labels,
            counts={self._ids[name]: count for name, count in counts.items() if count},
            multi_label=True if old.get("multi_label") else False if labels else None,
            outside={name: self._ids[means] for name, means in old.get("outside", {}).items() if means in counts},
            named={who: self.known(arrival).bit_length() for who, arrival in old.get("named", {}).items()},
        )

    @property
    def table(self) -> ClassTable:
        return self._table.with_entries(self._entries)

    @property
    def kind(self) -> TaskKind:
        if (
            len(self._classes.table.entries) < len(self._entries)
            or self._classes.table.multi_label != self._table.multi_label
        ):
            self._classes = Classes(self.table)
        return task_kind(self._classes)

    def known(self, arrival: int) -> int:
        """Return the bits of the classes that had come by this number of format 2's arrivals."""
        return bits_of(class_id for class_id, came_at in enumerate(self._arrivals) if came_at <= arrival)

    def target(self, label: str | None, arrival: int = 0) -> Target | None:
        if label is None or not self._table.multi_label:
            return None if label is None else self._id(label)
        present = bits_of(map(self._id, members(label)))
        return ClassBits(present, self.known(arrival) & ~present)

    def ids(self, label: str | None) -> tuple[int, ...] | None:
        return None if (target := self.target(label)) is None else classes_in(target)

    def _id(self, name: str) -> int:
        if name not in self._ids:
            self._ids[name] = len(self._entries)
            self._entries.append(ClassEntry(((0, name),), ended=0))
        return self._ids[name]


class _Stream:
    """Moves one stream of format 2 into the new columns."""

    def __init__(self, connection: Connection, tables: Any, row: Any) -> None:
        self._execute, self._tables, self._row = connection.execute, tables, row
        self._old = json.loads(row.stats)
        self._tasks = defaultdict(
            lambda: _Task({}), {task: _Task(old_classes) for task, old_classes in self._old.get("classes", {}).items()}
        )
        self._annotators: dict[str, Annotator] = {}
        self._erased: list[int] = []
        self._disputed = self._open_tie_breaks = 0

    def migrate(self) -> None:
        for rows in self._pages():
            self._move_samples(rows)
        self._move_shortlists()
        edition, streams = self._add_edits(self._move_shards()), self._tables["streams"]
        stats = self._stats(edition)
        values = {"stats": stats.model_dump_json(), "version": stats.controls.serving}
        self._execute(streams.update().where(streams.c.name == self._row.name).values(values))

    def _stats(self, edition: int) -> StreamStats:
        old, row = self._old, self._row
        audits = {
            key: (task, version, labels, ids(predicted), offset, ids(label))
            for key, (task, version, labels, predicted, offset, _, _, label) in old.get("audits", {}).items()
            if (ids := self._tasks[task].ids)
        }
        counted = {"annotators": self._annotators, "disputed": self._disputed, "open_tie_breaks": self._open_tie_breaks}
        since = old.get("unfitted_since")
        # Earlier versions have no novelty or calibration, so a stream that has one is fitted anew.
        flat = old | counted | {"since": since, "urgent": int(row.version > 0 or (since is not None and since < 0))}
        controls = {
            "serving": row.pinned or row.version,
            "pinned": row.pinned,
            "paused": row.paused,
            "removed": row.removed,
        }
        return StreamStats.model_validate(
            dict.fromkeys(_RECORDS, flat)
            | {name: old[name] for name in ("pace", "dead_letters") if name in old}
            | {"classes": {name: task.table for name, task in self._tasks.items() if task.table.entries}}
            | {"audits": audits, "controls": controls | {"edition": edition}}
        )

    def _pages(self) -> Iterator[list[Any]]:
        labels, features = self._tables["labels"], self._tables["features"]
        has_features = sql.exists().where(features.c.stream == labels.c.stream, features.c.key == labels.c.key)
        columns = [each for each in labels.c if each.name not in ("uri", "text")]
        query = sql.select(*columns, has_features.label("has_features")).where(self._ours(labels))
        rows = self._execute(query := query.order_by(labels.c.key).limit(_ROWS)).all()
        while rows:
            yield list(rows)
            rows = self._execute(query.where(labels.c.key > rows[-1].key)).all()

    def _move_samples(self, rows: list[Any]) -> None:
        """Give a page of samples their histories and encoded labels. Delete those that were erased or removed."""
        labels, requests = self._tables["labels"], self._tables["requests"]
        asked, log = self._requests_and_answers([row.key for row in rows])
        samples, changes, gone = [], [], []
        for row in rows:
            request = asked.get(row.key)
            # A removal took the features of a sample that was asked about, and left its row.
            if row.erased or (request and request.content is not None and not row.has_features and row.label is None):
                gone.append(row.key)
                self._erased += [row.key] * row.erased
                continue
            task, history = self._tasks[row.task], History()
            if request and request.task == row.task:
                history = _votes(task, request, log[request.number])
                changes.append(self._request(task, request, history))
            elif request:
                self._cancel([row.key])
            label = encode(task.target(row.label, row.known))
            samples.append(
                {"which": row.key, "label": label, "history": write_history(_with_given(task, row, history))}
            )
        for table, values in ((labels, samples), (requests, changes)):
            if values:
                self._execute(table.update().where(self._ours(table), table.c.key == sql.bindparam("which")), values)
        self._cancel(gone)
        self._execute(labels.delete().where(self._ours(labels), labels.c.key.in_(gone)))

    def _requests_and_answers(self, keys: list[int]) -> tuple[dict[int, Any], defaultdict[int, list[Any]]]:
        """Return these samples' requests by key, and their logged answers by request number."""
        requests, answers = self._tables["requests"], self._tables["answers"]
        rows = self._execute(sql.select(requests).where(self._ours(requests), requests.c.key.in_(keys)))
        asked, log = {row.key: row for row in rows}, defaultdict(list)
        numbers = [row.number for row in asked.values()]
        query = sql.select(answers).where(self._ours(answers), answers.c.request.in_(numbers))
        for answer in self._execute(query.where(answers.c.kind != "retracted").order_by(answers.c.number)):
            log[answer.request].append(answer)
        return asked, log

    def _request(self, task: _Task, row: Any, history: History) -> dict[str, Any]:
        """Return a request's new columns, and add it to the stream's counts."""
        known = max((vote[7] for vote in json.loads(row.votes).values() if len(vote) > 7), default=0)
        label, predicted = task.target(row.label, known), task.target(row.predicted)
        request = Request(row.key, "", "", "", row.requested_at, 0, row.votes_wanted, None, 0, label=label)
        kind = task.kind
        tied = votes.count_votes(request, history, kind, {})[1]
        self._disputed += tied
        self._open_tie_breaks += row.status == "pending" and row.tie_break == 2
        for who, part in votes.tally(request, history, kind).items():
            if who in self._annotators or len(self._annotators) < limits.ANNOTATORS:
                self._annotators[who] = Annotator._make(map(add, self._annotators.get(who, Annotator()), part))
        offered = task.known(row.arrival) if row.arrival else 0
        return {
            "which": row.key,
            "label": encode(label),
            "predicted": encode(predicted),
            "offered": f"{offered:x}",
            "tied": tied,
        }

    def _cancel(self, keys: list[int]) -> None:
        requests = self._tables["requests"]
        values = {"cancelled": True, "label": None, "predicted": None}
        self._execute(requests.update().where(self._ours(requests), requests.c.key.in_(keys)).values(values))

    def _move_shortlists(self) -> None:
        table = self._tables["shortlists"]
        for number in self._execute(sql.select(table.c.number).where(self._ours(table))).scalars().all():
            shortlist = unpack(self._execute(sql.select(table.c.data).where(table.c.number == number)).scalar_one())
            for place, samples in enumerate(shortlist.labelled):
                fields = {"edition": pa.repeat(0, len(samples)), "arrived": pa.repeat(time.time(), len(samples))}
                fields |= {
                    "repeat": pa.array(samples.odds == 0),
                    "unknown_classes": pa.nulls(len(samples), pa.list_(pa.string())),
                }
                shortlist.labelled[place] = replace(samples, fields=samples.fields | fields)
            self._execute(table.update().where(table.c.number == number).values(data=pack(shortlist, npz=False)))

    def _move_shards(self) -> dict[str, int]:
        """Move the shards' states, and return how far they have read.

        The ids of several tasks stay together, under the task that has no name.
        """
        shards, parts, ends = self._tables["shards"], self._tables["parts"], dict[str, int]()
        for row in self._execute(sql.select(shards).where(self._ours(shards))).all():
            state = json.loads(row.state)
            tasks = list(map(TaskKey, state["widths"]))
            first, *others = tasks if len(tasks) == 1 else {TaskKey.of("", each.extractor) for each in tasks} or [""]
            seen = {first: state["seen"]} | {each: [uuid.uuid4().hex for _ in state["seen"]] for each in others}
            for name, copy in (pair for each in others for pair in zip(state["seen"], seen[each], strict=True)):
                original = sql.select(parts.c.stream, sql.literal(copy), parts.c.data)
                original = original.where(self._ours(parts), parts.c.name == name)
                self._execute(parts.insert().from_select(["stream", "name", "data"], original))
            spans = [["other_width" if kind == "outvoted" else kind, *rest] for kind, *rest in json.loads(row.spans)]
            values = {"state": json.dumps(state | {"seen": seen, "earlier": {}}), "spans": json.dumps(spans)}
            self._execute(shards.update().where(self._ours(shards), shards.c.number == row.number).values(values))
            ends |= {n: max(end, ends.get(n, 0)) for n, end in Progress(row.committed, row.done).ends().items()}
        return ends

    def _add_edits(self, ends: dict[str, int]) -> int:
        """Write edits for what was erased or removed, so that it stays so. Return how many that takes."""
        changes: list[Erasure | Removal] = [Erasure(keys=self._erased)] if self._erased else []
        if self._row.removed:
            changes.append(Removal(task=None))
        for number, change in enumerate(changes, 1):
            edit = Edit(
                id=uuid.uuid4().hex, stream=self._row.name, number=number, at=time.time(), ends=ends, change=change
            )
            row = {"stream": edit.stream, "number": number, "id": edit.id, "kind": change.kind}
            self._execute(
                self._tables["edits"].insert(), row | {"edit": edit.model_dump_json(), "sent": True, "finished": True}
            )
        return len(changes)

    def _ours(self, table: Any) -> Any:
        return table.c.stream == self._row.name


def _votes(task: _Task, request: Any, log: list[Any]) -> History:
    """Return a request's history. The log has each annotator's earlier answers, and the request their last."""
    history = []
    for who, stored in json.loads(request.votes).items():
        padded: list[Any] = [*stored, *(False, (), False, (), 0)[len(stored) - 3 :]]
        label, at, offset, retracted, first, withdrawn, future, known = padded[:8]
        for each in [answer for answer in log if answer.annotator == who][:-1]:
            act = Act.WITHDRAWAL if each.kind == "withdrawn" else Act.VOTE
            history.append(Entry(act, task.target(each.label), who, (each.answered_at, 0), each.answered_at))
        act, given = Act.WITHDRAWAL if withdrawn else Act.VOTE, (first[0], int(first[1])) if first else (at, offset)
        claimed = tuple(when for when, claimed_label in future if claimed_label == label)
        repeated, taken_back = (at, offset) if first else None, (0, at) if retracted else None
        history.append(Entry(act, task.target(label, known), who, given, given[0], 0, repeated, claimed, taken_back))
    return tuple(history)


def _with_given(task: _Task, row: Any, history: History) -> History:
    """Return the history with the label that was last published, and the one that was imported if that stands."""
    at = max([row.labelled_at or 0, *(entry.arrived for entry in history)])
    if row.published is not None:
        arrived, retracted = at if row.origin == "published" else 0, (0, at) if row.label is None else None
        target = task.target(row.published, row.known)
        history += (Entry(Act.PUBLICATION, target, "", (row.labelled_at or 0, 0), arrived, retracted=retracted),)
    if row.origin == "imported" and row.label is not None:
        history += (
            Entry(Act.IMPORT, task.target(row.label, row.known), row.annotator or "", (row.labelled_at or 0, 0), at),
        )
    return history
