"""A model version as one ONNX file."""

import json
from pathlib import Path

from ...datasets.storage.paths import write_file
from ...learning.graph.context import OWN
from ...schemas.errors import LabelsieveError
from ...schemas.extras import needed
from ...stages.train.differences import Alone, alone
from ..ledger import Ledger, StreamRow
from ..stores.streams import SqlStreams
from .model_export import inputs_of


def export_onnx(ledger: Ledger, row: StreamRow, version: int, task: str | None, path: Path) -> Alone | None:
    """Write one task of a version to `path`. If it reads a sample's neighbours, return how it does without them."""
    needed("onnx", "onnx", "this format")
    from ...learning.export.onnx_model import to_onnx

    model = ledger.model(row.name, version)
    chosen = [key for key in model.tasks if task in (None, key.task, key.extractor)]
    if len(chosen) != 1:
        choices = ", ".join(key.description for key in model.tasks)
        raise LabelsieveError(f"a file holds one task, so name it or its extractor with --task; there are {choices}")
    [key] = chosen
    task_model = model.tasks[key]
    about = {
        "stream": row.name,
        "version": version,
        "classes": task_model.classes,
        "multi_label": task_model.multi_label,
    }
    metadata = {name: json.dumps(value) for name, value in (about | inputs_of(model, key, row)).items()}
    write_file(path, to_onnx(task_model, model.columns.get(key), metadata).SerializeToString())
    if set(task_model.encoder.scalers) == {OWN}:
        return None
    return SqlStreams(ledger).read(row.name, lambda work: alone(work, model, key))
