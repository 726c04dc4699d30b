"""One stream's labelled samples and their features, inside a transaction."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import sqlalchemy as sql
from pydantic_core import to_json
from sqlalchemy import Connection

from ...labeling.history import Sample
from ...labeling.targets import Target, decode
from ...learning.selection.candidates import Candidates
from ...schemas.arrays import Floats, Keys, Mask
from ...schemas.identity import content_keys
from ...schemas.tasks import TaskKey
from ...stages.ports import Cover, HeldOutSample, LabelRows
from ..database.rows import is_in, scalars_in, upsert
from ..database.tables import IS_HELD_OUT, SAME_KEY, features, labels
from .records import SAMPLE_COLUMNS, SAMPLES, read_sample, sample_rows

_ROWS_A_READ = 5_000


class SqlLabels:
    """Implements `LabelStore`. `held_out_cache` has each stream's `held_out_samples`, which are slow to read."""

    def __init__(self, connection: Connection, stream: str, held_out_cache: dict[str, Any] | None = None) -> None:
        self._held_out_cache = {} if held_out_cache is None else held_out_cache
        self._connection = connection
        self._stream = stream
        self._ours = labels.c.stream == stream
        self._keys = sql.select(labels.c.key).where(self._ours)

    def find(self, keys: Collection[int]) -> dict[int, Sample]:
        if not keys:
            return {}
        query = SAMPLES.where(self._ours, is_in(self._connection, labels.c.key, keys))
        return {row[0]: read_sample(row) for row in self._connection.execute(query)}

    def put(self, samples: Iterable[Sample]) -> None:
        # In the order of the index, which is far quicker than the order of hashes.
        rows = sample_rows(self._stream, sorted(samples, key=attrgetter("key")))
        upsert(self._connection, labels, ["stream", *SAMPLE_COLUMNS], rows)

    def delete(self, keys: Collection[int]) -> None:
        if not keys:
            return
        for table in labels, features:
            gone = table.c.stream == self._stream, is_in(self._connection, table.c.key, keys)
            self._connection.execute(table.delete().where(*gone))

    def among(self, keys: Keys) -> Mask:
        return np.isin(keys, scalars_in(self._connection, self._keys, labels.c.key, keys.tolist()))

    def keys_of(self, *, task: str | None = None, sources: Collection[str] | None = None) -> list[int]:
        query = self._keys if task is None else self._keys.where(labels.c.task == task)
        if sources is not None:
            query = query.where(is_in(self._connection, labels.c.source, sources))
        return list(self._connection.scalars(query))

    def places(self) -> Iterable[tuple[int, str | None, float | None]]:
        return self._connection.execute(self._keys.add_columns(labels.c.source, labels.c.time))

    def between(self, source: str, start: float, end: float) -> list[Sample]:
        query = SAMPLES.where(self._ours, labels.c.source == source, labels.c.time.between(start, end))
        return list(map(read_sample, self._connection.execute(query)))

    def covers(self, sources: Collection[str], start: float, end: float) -> list[Cover]:
        columns = (labels.c[name] for name in Cover._fields)
        query = sql.select(*columns).where(self._ours, labels.c.covers_to >= start, labels.c.covers_from <= end)
        of_sources = is_in(self._connection, labels.c.source, sources)
        return [Cover(*row) for row in self._connection.execute(query.where(of_sources))]

    def held_out(self) -> list[int]:
        return list(self._connection.scalars(self._keys.where(IS_HELD_OUT)))

    def held_out_samples(self) -> list[HeldOutSample]:
        digest = sql.select(sql.func.count(), sql.func.sum(labels.c.revision)).where(self._ours, IS_HELD_OUT)
        state, cached = tuple(self._connection.execute(digest).one()), self._held_out_cache.get(self._stream)
        if not cached or cached[0] != state:
            places = labels.c.sample_id, labels.c.source, labels.c.time, labels.c.end_time
            query = sql.select(labels.c.task, features.c.extractor, features.c.width, features.c.data, *places)
            rows = self._connection.execute(query.join_from(labels, features, SAME_KEY).where(self._ours, IS_HELD_OUT))
            samples = [HeldOutSample._make([*row[4:], *_content(*row[:4])]) for row in rows]
            cached = self._held_out_cache[self._stream] = state, samples
        return list(cached[1])

    def standing(self) -> list[tuple[int, str, Target]]:
        query = self._keys.add_columns(labels.c.task, labels.c.label).where(labels.c.source.is_not(None))
        rows = self._connection.execute(query.where(labels.c.label.is_not(None)))
        return [(key, task, target) for key, task, label in rows if (target := decode(label)) is not None]

    def annotators(self, most: int) -> list[tuple[int, str]]:
        query = self._keys.add_columns(sql.func.coalesce(labels.c.annotator, "")).where(labels.c.label.is_not(None))
        rows = self._connection.execute(query.order_by(labels.c.revision.desc()).limit(most)).all()
        return [(key, name) for key, name in reversed(rows)]

    def touched_by(self, annotator: str) -> list[int]:
        named = labels.c.history.contains(to_json(annotator).decode(), autoescape=True)
        return list(self._connection.scalars(self._keys.where(named)))

    def counts(self, task: str | None) -> list[tuple[Target, str, int]]:
        kinds = labels.c.label, labels.c.origin
        query = sql.select(*kinds, sql.func.count()).where(self._ours).group_by(*kinds)
        rows = self._connection.execute(query if task is None else query.where(labels.c.task == task))
        return [(target, origin, count) for label, origin, count in rows if (target := decode(label)) is not None]

    def add_features(self, samples: Candidates, keys: Collection[int], may_have: Collection[int]) -> set[int]:
        added: set[int] = set()
        for task, members in samples.rows.members.items():
            task_keys, width = samples.rows.keys[members], samples.rows.features[task].shape[1]
            stored = sql.select(features.c.key).where(
                features.c.stream == self._stream, features.c.extractor == task.extractor, features.c.width == width
            )
            wanted = np.isin(task_keys, np.fromiter(keys, np.int64, len(keys)))
            if may_have:
                wanted &= ~np.isin(task_keys, scalars_in(self._connection, stored, features.c.key, may_have))
            if len(places := np.flatnonzero(wanted)):
                places = places[np.argsort(task_keys[places], kind="stable")]
                layout, data = encode_blocks({name: block[places] for name, block in samples.blocks(task).items()})
                new = task_keys[places].tolist()
                rows = zip(new, data, strict=True)
                values = [(self._stream, key, task.extractor, width, layout, vector) for key, vector in rows]
                upsert(self._connection, features, features.c.keys(), values)
                added.update(new)
        return added

    def drop_context(self, keys: Collection[int]) -> None:
        without_context = {
            "data": sql.func.substr(features.c.data, 1, 4 * features.c.width),
            "layout": '{"own":' + sql.cast(features.c.width, sql.Text) + "}",
        }
        wider = (features.c.stream == self._stream) & (sql.func.length(features.c.data) > 4 * features.c.width)
        self._connection.execute(
            features.update().where(wider, is_in(self._connection, features.c.key, keys)).values(without_context)
        )

    def extractors(self) -> list[tuple[str, str | None]]:
        counts = sql.func.count(labels.c.label), sql.func.count()
        query = sql.select(features.c.extractor, sql.func.max(labels.c.uri)).join_from(labels, features, SAME_KEY)
        query = query.where(self._ours).group_by(features.c.extractor)
        return list(self._connection.execute(query.order_by(*(column.desc() for column in counts))).all())

    def own_features(self, keys: list[int], extractor: str) -> dict[int, Floats]:
        query = sql.select(features.c.key, features.c.width, features.c.data)
        query = query.where(features.c.stream == self._stream, features.c.extractor == extractor)
        rows = self._connection.execute(query.where(is_in(self._connection, features.c.key, keys)))
        return {key: np.frombuffer(data, "<f4", width) for key, width, data in rows}

    def changes(self, after: int, until: int) -> Iterator[LabelRows]:
        columns = [labels.c[name] for name in ("key", "sample_id", "label", "origin", "seen_at", "source", "time")]
        query = (
            sql.select(labels.c.task, features.c.extractor, features.c.layout, *columns, features.c.data)
            .join_from(labels, features, SAME_KEY)
            .where(self._ours, labels.c.revision > after, labels.c.revision <= until, labels.c.origin.is_not(None))
            .order_by(labels.c.revision, labels.c.seen_at, labels.c.key)
        )
        for rows in self._connection.execute(query.execution_options(yield_per=_ROWS_A_READ)).partitions():
            groups: defaultdict[Any, list[Any]] = defaultdict(list)
            for kind, run in groupby(rows, itemgetter(slice(3))):
                groups[kind] += run
            for (task, extractor, layout), group in groups.items():
                _, _, _, keys, ids, encoded, origins, seen_at, sources, times, data = zip(*group, strict=True)
                targets, blocks = list(map(decode, encoded)), decode_blocks(layout, data)
                yield LabelRows(
                    TaskKey.of(task, extractor), keys, ids, targets, origins, seen_at, sources, times, blocks
                )


def _content(task: str, extractor: str, width: int, data: bytes) -> tuple[int, bool]:
    """Return a vector's key, and whether several of its values have over one decimal."""
    vector = np.frombuffer(data, "<f4", width)
    is_measured = np.count_nonzero(np.abs(vector - vector.round(1)) > 1e-4) > 1
    return int(content_keys(TaskKey.of(task, extractor), vector[None])[0]), bool(is_measured)


def encode_blocks(blocks: Mapping[str, Floats]) -> tuple[str, list[bytes]]:
    """Return the layout of some rows' blocks as JSON, and each row's bytes. `decode_blocks` undoes it."""
    matrix = np.hstack(list(blocks.values())).astype("<f4", copy=False)
    layout = json.dumps({name: block.shape[1] for name, block in blocks.items()}, separators=(",", ":"))
    return layout, np.ascontiguousarray(matrix).view(f"V{4 * matrix.shape[1]}").ravel().tolist()


def decode_blocks(layout: str, rows: Sequence[bytes]) -> dict[str, Floats]:
    widths = json.loads(layout)
    matrix = np.frombuffer(b"".join(rows), "<f4").reshape(len(rows), -1)
    return dict(zip(widths, np.split(matrix, np.cumsum(list(widths.values()))[:-1], axis=1), strict=True))
