"""The start of an ONNX graph: from its inputs to the blocks that members read. It restates `models.encoder`."""

import numpy as np
import onnx

from ...schemas.arrays import Floats
from ..columns import preparation
from ..columns.categories import OFF, ON
from ..columns.task_columns import TaskColumns
from ..data.scaling import CLIP, Scaler
from ..graph.context import AROUND, OWN
from ..models.encoder import RAW, Encoder
from ..models.task_model import TaskModel
from .categories import category_slots
from .tensors import Builder, Tensor

_ON, _OFF = float(ON), float(OFF)


def input_vectors(builder: Builder, model: TaskModel, columns: TaskColumns | None) -> Tensor:
    """Declare the graph's inputs, and return the vectors that the model takes."""
    if columns:
        return _table_vectors(builder, columns, model.encoder.own.preparation)
    return _finite(builder.input("features", onnx.TensorProto.FLOAT, model.width))


def encoded(encoder: Encoder, vectors: Tensor) -> dict[str, Tensor]:
    """Return the blocks of a row without neighbours, which has zeros for theirs."""
    prepared = _prepared(vectors, encoder.own)
    blocks = {RAW: prepared, OWN: _scaled(prepared, encoder.own)}
    for name, scaler in encoder.scalers.items():
        if name == AROUND:
            blocks[name] = _scaled(_prepared(vectors, scaler), scaler)
        elif name != OWN:
            blocks[name] = blocks[OWN].columns([0] * scaler.width) * 0.0
    return blocks


def _finite(features: Tensor) -> Tensor:
    """Fail the run at a NaN or an infinity, as `predict` does. Any probabilities for it would be read as a class."""
    # ONNX has no assertion, but a runtime refuses an index that is out of range, and names the node.
    is_bad = (features * 0.0).reduce().op("IsNaN").cast(np.int64)
    return features * features.builder.op("Gather", np.ones(1, np.float32), is_bad, name="features must be finite")


def _table_vectors(builder: Builder, columns: TaskColumns, prepared: preparation.Preparation | None) -> Tensor:
    """Declare a named table's inputs, and return its vectors as `TaskColumns.encoded` makes them."""
    parts = []
    if columns.numbers:
        numbers = builder.input("features", onnx.TensorProto.FLOAT, len(columns.numbers))
        parts.append(_finite(numbers.op("IsNaN").where(columns.fills, numbers)))
    if columns.categories:
        cells = builder.input("categories", onnx.TensorProto.STRING, len(columns.categories))
        late = prepared.late if prepared else None
        for place, (column, span) in enumerate(zip(columns.categories, columns.spans, strict=True)):
            flagged = set(late.numbers[late.slots == span.stop - 1].astype(int).tolist()) if late else set()
            parts.append(category_slots(cells.columns([place]), column, flagged))
    vectors = parts[0].beside(*parts[1:])
    spare = columns.width - len(columns.numbers) - sum(category.slots for category in columns.categories)
    return vectors.op("Pad", np.array([0, 0, 0, spare], np.int64), _OFF)


def _prepared(vectors: Tensor, scaler: Scaler) -> Tensor:
    """Restate `Scaler.prepared`: return the numbers with their gaps filled, and then the flags."""
    fitted = scaler.preparation
    if not fitted:
        return vectors
    flags = []
    if len(fitted.slots):
        flags.append(vectors.columns(fitted.slots))
    if fitted.late:
        flags.append(vectors.columns(fitted.late.slots).op("Equal", fitted.late.numbers).where(_ON, _OFF))
    if not len(fitted.fills):
        return flags[0].beside(*flags[1:])
    numbers = vectors.columns(range(len(fitted.fills)))
    gaps, reach = numbers.op("Equal", fitted.fills), preparation.CLIP * fitted.spread
    missing, standard = gaps.cast(), gaps.where(0.0, (numbers - fitted.mean).clip(-reach, reach) / fitted.spread)
    if fitted.precision is not None:
        standard = _with_gaps_filled(standard, missing, fitted.precision)
    if len(fitted.telling):
        flags.append(gaps.columns(fitted.telling).where(_ON, _OFF))
    return gaps.where(standard * fitted.spread + fitted.mean, numbers).beside(*flags)


def _with_gaps_filled(standard: Tensor, missing: Tensor, precision: Floats) -> Tensor:
    """Return the z-scores with the likeliest values where `missing` is 1, by a fixed number of conjugate gradients."""
    direction = residual = standard @ -precision * missing
    size = residual.reduce("SumSquare")
    for _ in range(preparation.STEPS):
        moved = direction @ precision * missing
        step = size / ((direction * moved).reduce() + 1e-12)
        standard, residual = standard + step * direction, residual - step * moved
        size, before = residual.reduce("SumSquare"), size
        direction = residual + size / (before + 1e-12) * direction
    return standard


def _scaled(rows: Tensor, scaler: Scaler) -> Tensor:
    """Restate `Scaler.apply`, for rows that are already prepared."""
    if scaler.sparse:
        return rows / rows.reduce("L2").op("Max", 1e-30)
    rows = rows if scaler.bounds is None else rows.clip(*scaler.bounds)
    rows = rows if scaler.knees is None else rows / (rows.op("Abs") + scaler.knees).op("Sqrt")
    factors, shrink = scaler.factors
    return (rows.op("Sub", scaler.mean.astype(np.float32)) * factors).clip(-CLIP * shrink, CLIP * shrink)
