"""A stream's labels as tables that can be published to another job."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sql
from sqlalchemy import Connection

from ...labeling.classes import classes_of
from ...labeling.kinds import task_kind
from ...labeling.stats import StreamStats
from ...labeling.targets import decode
from ...learning.columns.task_columns import TaskColumns
from ...learning.models.label_kinds import kind_of
from ...learning.training.state import TrainState
from ...schemas.clock import rfc3339
from ...schemas.label_sets import members
from ...schemas.samples import feature_column, feature_matrix, rows_by_task, widths
from ...schemas.tasks import TaskKey
from ..database.rows import is_in
from ..database.tables import features, labels, streams
from ..ledger import Ledger, StreamRow
from ..stores.parts import Parts
from .activity import lacks_newest

SCHEMA = pa.schema(
    dict.fromkeys(("stream", "id", "task", "label", "origin", "annotator"), pa.string())
    | {"votes": pa.int32(), "price": pa.float64(), "labelled_at": pa.string(), "source": pa.string()}
    | {"time": pa.float64(), "uri": pa.string(), "text": pa.string(), "extractor": pa.string()}
    | {"features": pa.list_(pa.float32())}
)
_NAMED = {"feature_names": pa.list_(pa.string()), "categories": pa.map_(pa.string(), pa.string())}
_VALUES_A_TABLE = 2**20
_MOST_ROWS = 2_000
"""A `uri` can hold a picture."""
_COLUMNS = [labels.c["sample_id" if name == "id" else name] for name in SCHEMA.names[:-2]]


def schema_for(streams: Iterable[StreamStats], *, named: bool = False) -> pa.Schema:
    """Return the schema for these streams' labels. With `named`, it has columns for features by name.

    Sets are lists, with their `unknown_classes`. Beside single labels, they are the lists' JSON.
    """
    multi = {bool(table.multi_label) for stats in streams for table in stats.classes.values() if table.labels}
    schema = SCHEMA.append(pa.field("unknown_classes", pa.list_(pa.string()))) if True in multi else SCHEMA
    if named:
        for name, kind in _NAMED.items():
            schema = schema.append(pa.field(name, kind))
    place = SCHEMA.get_field_index("label")
    return schema.set(place, pa.field("label", pa.list_(pa.string()))) if multi == {True} else schema


def labels_of(
    ledger: Ledger, stream: StreamRow, schema: pa.Schema, *, lacking: bool = False, pseudo: bool = False
) -> Iterator[pa.Table]:
    """Yield a stream's labels, each with the features of the newest extractor that has any.

    With `lacking`, only those that the newest lacks. With `pseudo`, the last fit's pseudo-labels follow.
    """
    kind_of_task = cache(lambda task: task_kind(classes_of(task, stream.stats, stream.settings)))
    columns, size = ledger.columns(stream), _rows_a_table(stream.stats)
    query = sql.select(labels.c.key, *_COLUMNS).where(labels.c.stream == stream.name, labels.c.label.is_not(None))
    query = (query.where(lacks_newest(stream.stats)) if lacking else query).order_by(labels.c.key).limit(size)

    @cache
    def named(task: str, label: str) -> tuple[str, list[str]] | None:
        kind = kind_of_task(task)
        target = kind.current(decode(label))
        return None if target is None else (kind.text(target), kind.classes.names(kind.unknown_in(target)))

    with ledger.database.reading() as connection:
        page = connection.execute(query).all()
        while page:
            if rows := [(row, *names) for row in page if (names := named(row.task, row.label))]:
                samples, texts, unknown = zip(*rows, strict=True)
                stored = _newest_features(connection, stream, [sample.key for sample in samples])
                yield _in_schema(_table(samples, texts, stored), schema, unknown, columns)
            page = connection.execute(query.where(labels.c.key > page[-1].key)).all()
    if pseudo:
        for table in _pseudo_labels(ledger, stream.name):
            yield _in_schema(table, schema, [[]] * len(table), columns)


def _rows_a_table(stats: StreamStats) -> int:
    widest = max((width for counts in stats.intake.widths.values() for width in counts), default=1)
    return min(max(_VALUES_A_TABLE // widest, 1), _MOST_ROWS)


def _newest_features(connection: Connection, stream: StreamRow, keys: list[int]) -> list[Any]:
    """Return each sample's row of `features` from the newest extractor that has one, or None."""
    order = {task.extractor: number for number, task in enumerate(stream.stats.intake.widths)}
    query = sql.select(features.c.key, features.c.extractor, features.c.width, features.c.data)
    rows = connection.execute(query.where(features.c.stream == stream.name, is_in(connection, features.c.key, keys)))
    newest = {row.key: row for row in sorted(rows, key=lambda row: order.get(row.extractor, -1))}
    return [newest.get(key) for key in keys]


def _in_schema(
    table: pa.Table, schema: pa.Schema, unknown: Iterable[list[str]], named: Mapping[TaskKey, TaskColumns]
) -> pa.Table:
    if schema == SCHEMA:
        return table
    columns = dict(zip(table.column_names, table.columns, strict=True)) | {"unknown_classes": list(unknown)}
    if pa.types.is_list(schema.field("label").type):
        columns["label"] = list(map(members, table["label"].to_pylist()))
    return pa.table(columns | (_by_name(table, named) if "categories" in schema.names else {}), schema)


def _by_name(table: pa.Table, named: Mapping[TaskKey, TaskColumns]) -> dict[str, pa.Array]:
    """Return the columns of features as they were published, since another job would encode categories otherwise."""
    [samples] = table.combine_chunks().to_batches()
    parts = [{"features": samples["features"]} | {name: pa.nulls(len(table), kind) for name, kind in _NAMED.items()}]
    places, done = np.arange(len(table)), len(table)
    for task, rows in rows_by_task(samples).items():
        if task not in named:
            continue
        rows = rows[widths(samples)[rows] == named[task].width]
        if len(rows):
            part = {"categories": pa.nulls(len(rows), _NAMED["categories"])}
            part |= named[task].decoded(feature_matrix(samples, rows))
            part["feature_names"] = pa.repeat(pa.scalar(named[task].numbers, _NAMED["feature_names"]), len(rows))
            parts.append(part)
            places[rows], done = done + np.arange(len(rows)), done + len(rows)
    return {name: pa.concat_arrays([part[name] for part in parts]).take(places) for name in parts[0]}


def _table(rows: Sequence[Any], texts: Sequence[str], stored: Sequence[Any]) -> pa.Table:
    """Return rows of `labels` in SCHEMA, given each one's label as text and its row of `features`."""
    columns = dict(zip(SCHEMA.names, list(zip(*rows, strict=True))[1:], strict=False))
    values = np.frombuffer(b"".join(vector.data[: 4 * vector.width] for vector in stored if vector), "<f4")
    offsets = np.cumsum([0, *(vector.width if vector else 0 for vector in stored)], dtype=np.int32)
    return pa.table(
        columns
        | {
            "label": texts,
            "labelled_at": [None if at is None else rfc3339(at) for at in columns["labelled_at"]],
            "extractor": [(vector and vector.extractor) or None for vector in stored],
            "features": pa.ListArray.from_arrays(offsets, values, mask=pa.array([not vector for vector in stored])),
        },
        SCHEMA,
    )


def _pseudo_labels(ledger: Ledger, stream: str) -> Iterator[pa.Table]:
    with ledger.database.snapshot() as connection:
        name = connection.scalar(sql.select(streams.c.training).where(streams.c.name == stream))
        [state] = Parts(stream, [name] if name else []).load(connection) or [TrainState()]
    for task, examples in state.pseudo.items():
        shared = {"stream": stream, "task": task.task, "origin": "pseudo", "extractor": task.extractor or None}
        columns = {"id": examples.ids, "label": kind_of(examples.targets).texts(examples.targets, state.classes[task])}
        columns |= {name: pa.repeat(pa.scalar(value, pa.string()), len(examples)) for name, value in shared.items()}
        columns["features"] = feature_column(examples.own)
        yield pa.table(
            [columns.get(field.name, pa.nulls(len(examples), field.type)) for field in SCHEMA], schema=SCHEMA
        )
