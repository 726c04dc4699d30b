"""A model version as a folder that stands without the job."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...datasets.output.writer import write_tables
from ...datasets.storage.paths import write_file
from ...features.sensor.samples import Describer
from ...learning.data.marks import UNKNOWN
from ...learning.data.storage import pack
from ...learning.models.model import Model
from ...learning.models.task_model import TaskModel
from ...learning.training.training_set import Origin
from ...schemas.errors import LabelsieveError
from ...schemas.identity import text_keys
from ...schemas.label_sets import members
from ...schemas.samples import feature_column
from ...schemas.tasks import TaskKey
from ..ledger import Ledger, StreamRow
from ..stores.labels import SqlLabels

_MODEL, _LABELS, _NOTE = "model.npz", "labels.parquet", "version.json"
_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "task": pa.string(),
        "label": pa.string(),
        "human": pa.bool_(),
        "origin": pa.string(),
        "features": pa.list_(pa.float32()),
    }
)


def export_version(ledger: Ledger, stream: str, version: int, folder: Path) -> pa.Table:
    """Write the weights, the note and the labelled set, and return that set. Only an earlier export is replaced."""
    taken = [name for name in (_MODEL, _LABELS, _NOTE) if (folder / name).exists()]
    if taken and _MODEL not in taken:
        raise LabelsieveError(f"{folder / taken[0]} is not from an earlier export; choose another --out")
    model = ledger.model(stream, version)
    labels = _labelled_set(ledger, stream, model)
    write_file(folder / _MODEL, pack(model))
    row = ledger.stream(stream)
    inputs = [inputs_of(model, task, row) for task in model.tasks]
    note = {**ledger.version(stream, version)[0], "inputs": inputs}
    write_file(folder / _NOTE, json.dumps(note, indent=2).encode() + b"\n")
    write_tables(folder / _LABELS, [labels])
    return labels


def _labelled_set(ledger: Ledger, stream: str, model: Model) -> pa.Table:
    """Return the rows that a version was fitted on. The labels are lists if all its tasks take sets."""
    with ledger.database.reading() as connection:
        store = SqlLabels(connection, stream)
        labels = pa.Table.from_batches(
            [_labelled(task, task_model, store) for task, task_model in model.tasks.items()], _SCHEMA
        )
    if model.tasks and all(task_model.multi_label for task_model in model.tasks.values()):
        sets = pa.array(map(members, labels["label"].to_pylist()), pa.list_(pa.string()))
        labels = labels.set_column(_SCHEMA.get_field_index("label"), "label", sets)
    if model.multi_label:
        unknown = [names for task_model in model.tasks.values() for names in _unknown_classes(task_model)]
        labels = labels.append_column("unknown_classes", pa.array(unknown, pa.list_(pa.string())))
    return labels


def inputs_of(model: Model, task: TaskKey, row: StreamRow) -> dict[str, Any]:
    """Return what a task's samples hold, and how the job makes them if it does. What is not known is None."""
    columns = model.columns.get(task)
    recipe, names = _recipe_of(task.extractor, row) if task.extractor else (None, None)
    if names is None and columns:
        names = list(columns.numbers)
    return {
        "task": task.task,
        "width": len(columns.numbers) if columns else model.tasks[task].width,
        "features": names,
        "categories": {column.name: column.values for column in columns.categories} if columns else {},
        "extractor": task.extractor or None,
        "recipe": recipe,
    }


def _recipe_of(extractor: str, row: StreamRow) -> tuple[dict[str, Any] | None, list[str] | None]:
    """Return the settings by which the job makes a stream's samples, and the features' names if they tell those."""
    sensor, video = row.settings.sensor, row.settings.video
    if not sensor:
        return {"video": video.model_dump(include={"model", "every"})} if video else None, None
    described, names = sensor.model_dump(exclude={"lateness"}), None
    recipe = sensor.recipe(sensor.channels) if sensor.channels else row.stats.sensor.recipe
    if recipe:
        describer = Describer(recipe)
        if describer.extractor == extractor:
            names, described["channels"] = describer.names, sensor.channels or recipe.channels
    return {"sensor": described}, names


def _labelled(task: TaskKey, model: TaskModel, labels: SqlLabels) -> pa.RecordBatch:
    rows = model.trained_on
    columns = [
        rows.ids,
        pa.repeat(task.task, len(rows.ids)),
        model.kind.texts(rows.targets, model.classes),
        pa.array(rows.origins != Origin.PSEUDO),
        pa.array([origin.name.lower() for origin in sorted(Origin)]).take(rows.origins),
        _features(text_keys(rows.ids).tolist(), task, model.width, labels),
    ]
    return pa.record_batch(columns, _SCHEMA)


def _unknown_classes(model: TaskModel) -> list[list[str]]:
    marks = model.trained_on.marks
    if marks is None:
        return [[]] * len(model.trained_on.ids)
    return [[model.classes[number] for number in np.flatnonzero(row == UNKNOWN)] for row in marks]


def _features(keys: list[int], task: TaskKey, width: int, labels: SqlLabels) -> pa.Array:
    """Return the samples' features, which the ledger keeps for those with a human label. The others are null."""
    stored = labels.own_features(keys, task.extractor)
    matrix = np.zeros((len(keys), width), np.float32)
    is_stored = np.array([len(stored.get(key, ())) == width for key in keys], bool)
    for place in np.flatnonzero(is_stored).tolist():
        matrix[place] = stored[keys[place]]
    return feature_column(matrix).take(pa.array(np.arange(len(keys)), mask=~is_stored))
