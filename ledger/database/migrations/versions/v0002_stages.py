"""Format 2: shards beside each stream, a table of labels and one of their features, and spending by stream."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import sqlalchemy as sql
from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Connection, Double, Integer, LargeBinary, Text, false, text

from labelsieve.learning.data.storage import pack, unpack
from labelsieve.learning.training.state import TrainState
from labelsieve.learning.training.training_set import Origin
from labelsieve.ledger.stores.labels import encode_blocks
from labelsieve.schemas.clock import utc_day
from labelsieve.schemas.identity import content_keys

revision = "0002"
down_revision = "0001"

_Serial = BigInteger().with_variant(Integer, "sqlite")
_TIED = text("tie_break = 1")
_FITTED, _UNFITTED = 1, 2
"""The revisions that labels start with."""
_ROWS = 5_000


def upgrade() -> None:
    _change_tables()
    connection, tables = op.get_bind(), sql.MetaData()
    tables.reflect(connection)
    for slot, row in enumerate(connection.execute(sql.select(tables.tables["streams"])).all()):
        _Stream(connection, tables.tables, row).migrate(slot)
    op.drop_table("tickets")


def _required(kind: Any, *names: str, default: Any = None) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False, server_default=default) for name in names]


def _key(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, primary_key=True) for name, kind in kinds.items()]


def _change_tables() -> None:
    op.alter_column("streams", "floors", new_column_name="committed")
    op.alter_column("streams", "tally", new_column_name="stats")
    added = {
        "streams": [
            Column("training", Text),
            *_required(Integer, "version", default="0"),
            *_required(Boolean, "removed", default=false()),
            *_required(BigInteger, "demand", default="0"),
            *_required(Double, "wants_until", "wants_from", default="0"),
        ],
        "requests": [
            *_required(Text, "batch", default=""),
            Column("confidence", Double),
            *_required(Integer, "model_version", default="0"),
            Column("content", BigInteger),
            Column("price", Double),
            *_required(Integer, "tie_break", "offered", default="0"),
        ],
        "partitions": [Column("leader_epoch", Integer)],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)
    op.create_table(
        "shards",
        *_key(stream=Text, number=Integer),
        *_required(BigInteger, "generation"),
        *_required(Integer, "slot"),
        *_required(BigInteger, "sequence"),
        *_required(Text, "committed", "done", "state", "spans"),
    )
    op.create_table(
        "shortlists",
        *_key(number=_Serial),
        *_required(Text, "stream"),
        *_required(BigInteger, "samples", "bytes"),
        *_required(LargeBinary, "data"),
    )
    op.create_table("outputs", *_key(name=Text), *_required(BigInteger, "known", "lost"))
    op.create_table(
        "labels",
        *_key(stream=Text, key=BigInteger),
        *_required(Text, "sample_id", "task"),
        *_required(BigInteger, "seen_at", "revision"),
        *_required(Integer, "known", default="0"),
        *(Column(name, Text) for name in ("source", "uri", "text", "label", "origin", "annotator", "published")),
        *(Column(name, Double) for name in ("time", "price", "labelled_at")),
        *_required(Integer, "votes"),
        *_required(Boolean, "erased"),
    )
    op.create_table(
        "features",
        *_key(stream=Text, key=BigInteger, extractor=Text),
        *_required(Integer, "width"),
        *_required(Text, "layout"),
        *_required(LargeBinary, "data"),
    )
    op.create_table(
        "spending", *_key(day=Text, stream=Text), *_required(BigInteger, "labels"), *_required(Double, "money")
    )
    op.create_index("shortlists_by_stream", "shortlists", ["stream"])
    op.create_index("labels_by_revision", "labels", ["stream", "revision"])
    op.create_index("requests_by_content", "requests", ["stream", "content"])
    op.create_index("requests_tied", "requests", ["stream", "number"], sqlite_where=_TIED, postgresql_where=_TIED)
    if op.get_bind().dialect.name == "postgresql":
        # Features hardly compress, and these rows are soon deleted. Trying took most of the server's time.
        for table, name in (("shortlists", "data"), ("parts", "data"), ("outbox", "messages")):
            op.execute(f"ALTER TABLE {table} ALTER COLUMN {name} SET STORAGE EXTERNAL")


class _Stream:
    """Moves one stream of format 1 into the new tables."""

    def __init__(self, connection: Connection, tables: Any, row: Any) -> None:
        self._connection, self._tables, self._row = connection, tables, row
        self._name: str = row.name
        self._price: float | None = json.loads(row.settings).get("price")
        self._stats = json.loads(row.stats)
        layout = json.loads(row.layout)
        self._memory, self._parts = defaultdict(dict, layout["memory"]), layout["parts"]
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._classes = {task: list(self._load(place)) for task, place in self._memory["classes"].items()}

    def migrate(self, slot: int) -> None:
        memory, streams = self._memory, self._tables["streams"]
        fitted, pseudo = ({task: self._load(at) for task, at in memory[kind].items()} for kind in ("fitted", "pseudo"))
        unfitted = {task: list(map(self._load, places)) for task, places in memory["unfitted"].items()}
        waiting = {key for runs in unfitted.values() for run in runs for key in run.keys.tolist()}
        scalers = {task: self._load(place) for task, place in memory["scalers"].items()}
        widths = {task: {scaler.width: max(int(scaler.count), 1)} for task, scaler in scalers.items()}

        self._move_requests(waiting)
        published = sum(
            self._move_published(task, run, waiting)
            for task in scalers
            for run in reversed([*([fitted[task]] if task in fitted else []), *unfitted.get(task, [])])
        )
        self._add_shard(slot, widths)
        classes = {task: self._classes.get(task, []) for task in scalers}
        training = TrainState(_FITTED, classes, fitted, pseudo, {task: each.width for task, each in scalers.items()})
        part = f"training-{time.time_ns()}"
        self._insert("parts", [{"name": part, "data": pack(training)}])

        stats = self._new_stats(widths, fitted, len(waiting), published)
        values = {"stats": json.dumps(stats), "layout": "[]", "training": part, "version": stats["model_version"]}
        self._connection.execute(streams.update().where(streams.c.name == self._name).values(values))

    def _add_shard(self, slot: int, widths: dict[str, dict[int, int]]) -> None:
        """Give the stream one shard with its ids and recent rows, and delete all its other parts."""
        memory, parts = self._memory, self._tables["parts"]
        kept = {kind: [self._parts[place] for place in memory[kind]] for kind in ("seen", "recent")}
        linked = any(len(self._load(place).link_keys) for place in memory["recent"])
        state = kept | {"widths": widths, "intake": 0, "offered": 0, "linked": linked}
        shard = {"number": 0, "generation": time.time_ns(), "slot": slot, "sequence": 0, "state": json.dumps(state)}
        self._insert("shards", [shard | {"committed": self._row.committed, "done": self._row.done, "spans": "[]"}])
        unused = parts.c.name.not_in([*kept["seen"], *kept["recent"]])
        self._connection.execute(parts.delete().where(parts.c.stream == self._name, unused))

    def _new_stats(self, widths: dict[str, Any], fitted: dict[str, Any], unfitted: int, published: int) -> Any:
        """Return the stream's stats in format 2, given how many labels are `unfitted` and `published`."""
        priced = 0 if self._price is None else self._stats["spent"]
        if self._stats["fit_error"]:
            self._stats |= {"unfitted": max(unfitted, 1), "unfitted_since": 0}
        return self._stats | {
            "widths": widths,
            "final_widths": {
                task: examples.own.shape[1] for task, examples in fitted.items() if len(set(examples.labels)) > 1
            },
            "classes": {
                task: {"counts": {name: self._counts[task][name] for name in names}}
                for task, names in self._classes.items()
            },
            "revision": _UNFITTED,
            "labelled_samples": published,
            "priced": priced,
            "cost": priced * (self._price or 0),
        }

    def _move_requests(self, unfitted: set[int]) -> None:
        """Give each request its new columns, a row of `labels` and one of `features`, and sum up the spending."""
        requests, now = self._tables["requests"], time.time()
        this = (requests.c.stream == self._name) & (requests.c.number == sql.bindparam("which"))
        days: Counter[str] = Counter()
        for rows in self._requests():
            changes, labels, features = [], [], []
            for row in rows:
                message, width = json.loads(row.message), json.loads(row.layout)["own"]
                # A time to come would make every correction look older.
                votes = {who: [v[0], min(v[1], now), *v[2:]] for who, v in json.loads(row.votes).items()}
                # A vote is a list that starts with its label, time, offset and whether it is retracted.
                standing = {who: vote for who, vote in votes.items() if vote[0] is not None and not vote[3]}
                self._count_request(row, standing, message["model_version"])
                content = content_keys(row.task, np.frombuffer(row.ticket, "<f4", width)[None])[0]
                changes.append(
                    {name: message[name] for name in ("batch", "confidence", "model_version")}
                    | {"which": row.number, "content": int(content), "price": self._price, "votes": json.dumps(votes)}
                )
                labels.append(
                    self._label(row.key, row.sample_id, row.task, row.seen_at, row.label, unfitted)
                    | {name: message[name] for name in ("source", "time", "uri", "text")}
                    | self._provenance(row, standing, has_votes=bool(votes))
                )
                features.append(
                    {"key": row.key, "extractor": "", "width": width, "layout": row.layout, "data": row.ticket}
                )
                days[utc_day(row.requested_at)] += row.votes_wanted
            self._connection.execute(requests.update().where(this), changes)
            self._insert("labels", labels)
            self._insert("features", features)
        self._insert(
            "spending", [{"day": day, "labels": n, "money": n * (self._price or 0)} for day, n in days.items()]
        )

    def _count_request(self, row: Any, standing: dict[str, list[Any]], version: int) -> None:
        """Add a request to the stats' disputes if its `standing` votes are tied, and to their audits if it is one."""
        top = [count for _, count in Counter(vote[0] for vote in standing.values()).most_common(2)]
        tied = row.votes_wanted > 1 and len(top) == 2 and top[0] == top[1]
        self._stats["disputed"] = self._stats.get("disputed", 0) + tied
        if str(row.number) in self._stats["audit"]:
            audit = [row.task, version, row.number, row.predicted, 0, row.number]
            self._stats.setdefault("audits", {})[row.key] = [*audit, row.predicted, row.label]

    def _provenance(self, row: Any, standing: dict[str, list[Any]], *, has_votes: bool) -> dict[str, Any]:
        """Return the columns that say who gave a request's label, when, and at what price."""
        agreeing = {who: vote for who, vote in standing.items() if vote[0] == row.label}
        return {
            "origin": ("audit" if row.reason == "audit" else "bought") if has_votes else None,
            "annotator": ", ".join(filter(None, agreeing)) or None,
            "votes": len(agreeing),
            "price": None if self._price is None else self._price * row.votes_wanted,
            "labelled_at": max((vote[1] for vote in agreeing.values()), default=None),
        }

    def _requests(self) -> Iterator[list[Any]]:
        requests, tickets = self._tables["requests"], self._tables["tickets"]
        same = (requests.c.stream == tickets.c.stream) & (requests.c.number == tickets.c.number)
        query = sql.select(requests, tickets.c.layout, tickets.c.ticket, tickets.c.message).join(tickets, same)
        query, after = query.where(requests.c.stream == self._name).order_by(requests.c.number).limit(_ROWS), -1
        while rows := self._connection.execute(query.where(requests.c.number > after)).all():
            yield list(rows)
            after = rows[-1].number

    def _move_published(self, task: str, run: Any, unfitted: set[int]) -> int:
        """Store the published labels of one training buffer, and return how many got a new row.

        Format 1 kept them nowhere else. The newest buffer must come first.
        """
        labels, count = self._tables["labels"], 0
        published = np.flatnonzero((run.origins == Origin.PUBLISHED) & (run.labels >= 0))[::-1]
        for start in range(0, len(published), _ROWS):
            some = run.take(published[start : start + _ROWS])
            is_among = (labels.c.stream == self._name) & labels.c.key.in_(some.keys.tolist())
            stored: dict[int, str | None] = dict(
                self._connection.execute(sql.select(labels.c.key, labels.c.label).where(is_among)).all()
            )
            layout, data = encode_blocks(some.blocks)
            rows, features = [], []
            for place, (key, sample_id) in enumerate(zip(some.keys.tolist(), some.ids.to_pylist(), strict=True)):
                name = self._classes[task][some.labels[place]]
                if stored.get(key) is not None:
                    continue
                provenance = {"origin": "published", "votes": 1, "published": name, "labelled_at": self._row.updated_at}
                label = self._label(key, sample_id, task, int(some.seen_at[place]), name, unfitted) | provenance
                if key in stored:
                    self._connection.execute(labels.update().where(is_among, labels.c.key == key).values(label))
                else:
                    rows.append(label)
                    width = some.own.shape[1]
                    features.append(
                        {"key": key, "extractor": "", "width": width, "layout": layout, "data": data[place]}
                    )
                stored[key] = name
            self._insert("labels", rows)
            self._insert("features", features)
            count += len(rows)
        return count

    def _label(
        self, key: int, sample_id: str, task: str, seen_at: int, label: str | None, unfitted: set[int]
    ) -> dict[str, Any]:
        if label is not None:
            self._counts[task][label] += 1
        sample = {"key": key, "sample_id": sample_id, "task": task, "seen_at": seen_at}
        return sample | {"label": label, "erased": False, "revision": _UNFITTED if key in unfitted else _FITTED}

    def _load(self, place: int) -> Any:
        parts = self._tables["parts"]
        query = sql.select(parts.c.data).where(parts.c.stream == self._name, parts.c.name == self._parts[place])
        return unpack(self._connection.execute(query).scalar_one())

    def _insert(self, table: str, rows: list[dict[str, Any]]) -> None:
        if rows:
            self._connection.execute(self._tables[table].insert(), [row | {"stream": self._name} for row in rows])
