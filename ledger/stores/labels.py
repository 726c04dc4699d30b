"""One stream's labels and their samples' features, inside a transaction."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import fields
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sql
from sqlalchemy import Connection

from ...labeling.labels import Label, decode_blocks, encode_blocks
from ...learning.data import segments
from ...learning.data.marks import PRESENT, UNKNOWN, marks_of
from ...learning.data.segments import KeySegment
from ...learning.graph.context import BELIEF, PRIOR
from ...learning.graph.graph import UNLABELLED
from ...learning.selection.candidates import Candidates
from ...learning.training.training_set import Origin, TrainingSet
from ...schemas.arrays import Floats, Keys, Mask
from ...schemas.stats import StreamStats, TaskClasses
from ...schemas.tasks import TaskKey
from ..database.rows import in_groups, upsert
from ..database.tables import features, labels
from ..label_counts import SAME_KEY

_NAMES = [each.name for each in fields(Label)]
_LABELS = sql.select(*(labels.c[name] for name in _NAMES))
_values = attrgetter(*_NAMES)
_ROWS_A_READ = 5_000


class LabelStore:
    def __init__(self, connection: Connection, stream: str) -> None:
        self._connection = connection
        self._stream = stream
        self._ours = labels.c.stream == stream

    def find(self, keys: Collection[int]) -> dict[int, Label]:
        return {label.key: label for some in in_groups(list(keys)) for label in self.where(labels.c.key.in_(some))}

    def where(self, condition: Any) -> list[Label]:
        return [Label(*row) for row in self._connection.execute(_LABELS.where(self._ours, condition))]

    def by_annotator(self, annotator: str) -> list[Label]:
        return self.where(labels.c.annotator == annotator)

    def among(self, keys: Keys) -> Mask:
        query = sql.select(labels.c.key).where(self._ours)
        found = [
            key
            for some in in_groups(keys.tolist())
            for key in self._connection.scalars(query.where(labels.c.key.in_(some)))
        ]
        return np.isin(keys, np.array(found, np.int64))

    def put(self, changed: Iterable[Label]) -> None:
        # In the order of the index, which is far quicker than the order of hashes.
        rows = [(self._stream, *_values(label)) for label in sorted(changed, key=attrgetter("key"))]
        upsert(self._connection, labels, ["stream", *_NAMES], rows)

    def set_known(self, keys: list[int], known: int) -> None:
        for some in in_groups(keys):
            self._connection.execute(labels.update().where(self._ours, labels.c.key.in_(some)).values(known=known))

    def add_features(self, samples: Candidates, keys: Collection[int], *, first: bool = False) -> set[int]:
        """Store what these samples lack, and return their keys. With `first`, none can have any yet."""
        added = set()
        for task, members in samples.rows.members.items():
            own, width = samples.rows.keys[members], samples.rows.features[task].shape[1]
            wanted = set(keys).intersection(own.tolist())
            held = sql.select(features.c.key).where(
                features.c.stream == self._stream, features.c.extractor == task.extractor, features.c.width == width
            )
            for some in () if first else in_groups(list(wanted)):
                wanted -= set(self._connection.scalars(held.where(features.c.key.in_(some))))
            if len(places := np.flatnonzero(np.isin(own, list(wanted)))):
                layout, data = encode_blocks({name: block[places] for name, block in samples.blocks(task).items()})
                rows = sorted(zip(own[places].tolist(), data, strict=True))
                upsert(
                    self._connection,
                    features,
                    features.c.keys(),
                    [(self._stream, key, task.extractor, width, layout, each) for key, each in rows],
                )
            added |= wanted
        return added

    def own_features(self, keys: list[int], extractor: str) -> dict[int, Floats]:
        query = sql.select(features.c.key, features.c.width, features.c.data)
        query = query.where(features.c.stream == self._stream, features.c.extractor == extractor)
        return {
            key: np.frombuffer(data, "<f4", width)
            for some in in_groups(keys)
            for key, width, data in self._connection.execute(query.where(features.c.key.in_(some)))
        }

    def changes(self, since: int, stats: StreamStats, tasks: Collection[str]) -> Iterator[tuple[TaskKey, TrainingSet]]:
        """The labels that changed after one revision and up to that of `stats`, by task key, a few at a time."""
        columns = [labels.c[name] for name in ("key", "sample_id", "task", "label", "known", "origin", "seen_at")]
        query = (
            sql.select(*columns, features.c.extractor, features.c.layout, features.c.data)
            .join_from(labels, features, SAME_KEY)
            .where(self._ours, labels.c.revision > since, labels.c.revision <= stats.revision)
            .where(labels.c.origin.is_not(None))
            .order_by(labels.c.revision, labels.c.seen_at, labels.c.key)
        )
        for rows in self._connection.execute(query.execution_options(yield_per=_ROWS_A_READ)).partitions():
            groups = defaultdict(list)
            for row in rows:
                groups[row.task, row.extractor, row.layout].append(row)
            for (task, extractor, layout), group in groups.items():
                if TaskKey.of(task, extractor) in tasks:
                    yield (
                        TaskKey.of(task, extractor),
                        _training_set(group, layout, stats.classes.get(task, TaskClasses())),
                    )


def _training_set(rows: list[Any], layout: str, classes: TaskClasses) -> TrainingSet:
    numbers, marks = {name: n for n, name in enumerate(classes.counts)}, None
    if classes.multi_label:
        numbers = {row.label: 0 for row in rows if row.label is not None}
        marks = marks_of([row.label for row in rows], list(classes.counts))
        late = np.less.outer([row.known for row in rows], [classes.arrivals.get(name, 0) for name in classes.counts])
        marks[late & (marks != PRESENT)] = UNKNOWN
    blocks = decode_blocks(layout, [row.data for row in rows])
    if any(blocks[name].shape[1] > len(classes.counts) for name in blocks.keys() & {PRIOR, BELIEF}):
        # They are a model's from before classes were merged or dropped.
        blocks = {name: block for name, block in blocks.items() if name not in (PRIOR, BELIEF)}
    return TrainingSet(
        pa.array([row.sample_id for row in rows], pa.string()),
        np.array([row.key for row in rows], np.int64),
        np.array([numbers.get(row.label, UNLABELLED) for row in rows], np.int64),
        np.array([Origin[row.origin.upper()] for row in rows], np.int64),
        np.array([row.seen_at for row in rows], np.int64),
        blocks,
        marks,
    )


class KnownKeys:
    """The keys of a stream's labels table, read as it grows."""

    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._revision = -1
        self._segments: list[KeySegment] = []

    def among(self, connection: Connection, revision: int, keys: Keys) -> Mask:
        if revision != self._revision:
            query = sql.select(labels.c.key).where(labels.c.stream == self._stream, labels.c.revision > self._revision)
            new = np.array(connection.scalars(query).all(), np.int64)
            new = new[~segments.look_up(self._segments, new)[0]]
            self._segments, self._revision = segments.remember(self._segments, new, new, 2**62), revision
        return segments.look_up(self._segments, keys)[0]
