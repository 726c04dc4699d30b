"""A stream's labels as tables that can be published to another job."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sql
from sqlalchemy import Connection

from ...learning.models.label_kinds import kind_of
from ...learning.train import TrainState
from ...schemas.clock import rfc3339
from ...schemas.label_sets import members
from ...schemas.samples import feature_column
from ...schemas.stats import StreamStats
from ..database.tables import features, labels, streams
from ..label_counts import lacks_newest
from ..stores.parts import Parts

SCHEMA = pa.schema(
    dict.fromkeys(("stream", "id", "task", "label", "origin", "annotator"), pa.string())
    | {"votes": pa.int32(), "price": pa.float64(), "labelled_at": pa.string(), "source": pa.string()}
    | {"time": pa.float64(), "uri": pa.string(), "text": pa.string(), "extractor": pa.string()}
    | {"features": pa.list_(pa.float32())}
)
_VALUES_A_TABLE = 2**20
_MOST_ROWS = 2_000
"""A `uri` can hold a picture."""
_COLUMNS = [labels.c["sample_id" if name == "id" else name] for name in SCHEMA.names[:-2]]


def schema_for(streams: Iterable[StreamStats]) -> pa.Schema:
    """Sets are lists, with their `unknown_classes`. Beside single labels, they are the lists' JSON."""
    kinds = {each.multi_label for stats in streams for each in stats.classes.values() if each.labels}
    schema = SCHEMA.append(pa.field("unknown_classes", pa.list_(pa.string()))) if True in kinds else SCHEMA
    place = SCHEMA.get_field_index("label")
    return schema.set(place, pa.field("label", pa.list_(pa.string()))) if kinds == {True} else schema


def labels_of(
    connection: Connection,
    stream: str,
    stats: StreamStats,
    schema: pa.Schema,
    *,
    lacking: bool = False,
    pseudo: bool = False,
) -> Iterator[pa.Table]:
    """Each with the features of the newest extractor that has them. With `lacking`, those that the newest lacks."""
    newest = {task.extractor: age for age, task in enumerate(stats.widths)}
    widest = max((width for counts in stats.widths.values() for width in counts), default=1)
    size = min(max(_VALUES_A_TABLE // widest, 1), _MOST_ROWS)
    query = sql.select(labels.c.key, *_COLUMNS, labels.c.known)
    query = query.where(labels.c.stream == stream, labels.c.label.is_not(None))
    query = (query.where(lacks_newest(stats)) if lacking else query).order_by(labels.c.key).limit(size)
    stored = sql.select(features.c.key, features.c.extractor, features.c.width, features.c.data)
    rows = connection.execute(query).all()
    while rows:
        held = connection.execute(stored.where(features.c.stream == stream, features.c.key.in_([r.key for r in rows])))
        best = {each.key: each for each in sorted(held, key=lambda each: newest.get(each.extractor, -1))}
        table = _table(rows, [best.get(row.key) for row in rows])
        yield _in_schema(table, schema, (stats.classes[row.task].unknown_to(row.label, row.known) for row in rows))
        rows = connection.execute(query.where(labels.c.key > rows[-1].key)).all()
    if pseudo:
        yield from (_in_schema(table, schema, [[]] * len(table)) for table in _pseudo_labels(connection, stream))


def _in_schema(table: pa.Table, schema: pa.Schema, unknown: Iterable[list[str]]) -> pa.Table:
    if schema == SCHEMA:
        return table
    columns = dict(zip(table.column_names, table.columns, strict=True)) | {"unknown_classes": list(unknown)}
    if pa.types.is_list(schema.field("label").type):
        columns["label"] = list(map(members, table["label"].to_pylist()))
    return pa.table(columns, schema)


def _table(rows: Sequence[Any], stored: Sequence[Any]) -> pa.Table:
    columns = dict(zip(SCHEMA.names, list(zip(*rows, strict=True))[1:-1], strict=False))
    values = np.frombuffer(b"".join(each.data[: 4 * each.width] for each in stored if each), "<f4")
    offsets = np.cumsum([0, *(each.width if each else 0 for each in stored)], dtype=np.int32)
    return pa.table(
        columns
        | {
            "labelled_at": [None if at is None else rfc3339(at) for at in columns["labelled_at"]],
            "extractor": [(each and each.extractor) or None for each in stored],
            "features": pa.ListArray.from_arrays(offsets, values, mask=pa.array([not each for each in stored])),
        },
        SCHEMA,
    )


def _pseudo_labels(connection: Connection, stream: str) -> Iterator[pa.Table]:
    name = connection.scalar(sql.select(streams.c.training).where(streams.c.name == stream))
    [state] = Parts(stream, [name] if name else []).load(connection) or [TrainState()]
    for task, own in state.pseudo.items():
        shared = {"stream": stream, "task": task.task, "origin": "pseudo", "extractor": task.extractor or None}
        given = {"id": own.ids, "label": kind_of(own.targets).texts(own.targets, state.classes[task])}
        given |= {name: pa.repeat(pa.scalar(value, pa.string()), len(own)) for name, value in shared.items()}
        given["features"] = feature_column(own.own)
        yield pa.table([given.get(each.name, pa.nulls(len(own), each.type)) for each in SCHEMA], schema=SCHEMA)
