"""One task's model as an ONNX graph, for a row on its own. Each function restates its namesake in `learning`."""

import numpy as np
import onnx

from ...schemas.errors import LabelsieveError
from ..columns import preparation
from ..columns.categories import OFF, ON
from ..columns.task_columns import TaskColumns
from ..data.scaling import CLIP, Scaler
from ..graph.context import AROUND, OWN, View
from ..models import novelty
from ..models.ensemble import Ensemble
from ..models.forest import DEEPEST, TREES, Forest
from ..models.label_kinds import ODDS_FLOOR
from ..models.model import TaskModel
from ..models.outside import WithOutside
from ..models.probability import TINY
from ..models.set_model import LARGEST_LOGIT, SIZES
from ..models.softmax import Landmarks, SoftmaxGroup
from .tensors import Builder, Tensor

_ON, _OFF = float(ON), float(OFF)


def to_onnx(model: TaskModel, columns: TaskColumns | None, metadata: dict[str, str]) -> onnx.ModelProto:
    """From `features`, and a table's `categories`, to `probabilities`, and `novelty` if the model can tell it."""
    inner = model.classifier.inner if isinstance(model.classifier, WithOutside) else model.classifier
    if not isinstance(inner, Ensemble):
        raise LabelsieveError("only the learners ensemble and softmax can be written as ONNX; export a folder instead")
    builder, ensemble = Builder(), inner.by_view[View.ALONE]
    vectors = _encoded(builder, columns) if columns else builder.input("features", onnx.TensorProto.FLOAT, model.width)
    scalers = {name: each for name, each in ensemble.scalers.items() if name in (OWN, AROUND)}
    prepared = {name: _prepared(vectors, each) for name, each in scalers.items()}
    scaled = {name: _scaled(prepared[name], each) for name, each in scalers.items()}
    found = _tilted(_ensemble(ensemble, prepared[OWN], scaled), model)
    served, outputs = _served(found, model), {}
    if model.novelty:
        remoteness = _remoteness(model.novelty, vectors, scaled[OWN], model.width)
        known = (remoteness.op("Pow", -3.0) * 0.5).op("Min", 1.0)
        served = served * known + (1.0 - known) / (2.0 if model.multi_label else float(len(model.classes)))
        outputs["novelty"] = _novelty(remoteness, found, model), ["rows"]
    return builder.model({"probabilities": (served, ["rows", len(model.classes)])} | outputs, metadata)


def _encoded(builder: Builder, columns: TaskColumns) -> Tensor:
    parts = []
    if columns.numbers:
        numbers = builder.input("features", onnx.TensorProto.FLOAT, len(columns.numbers))
        parts.append(numbers.op("IsNaN").where(columns.fills, numbers))
    if columns.categories:
        cells = builder.input("categories", onnx.TensorProto.STRING, len(columns.categories))
        places = [place for place, each in enumerate(columns.categories) for _ in range(each.slots)]
        values = [own for each in columns.categories for own in (*each.values, *[""] * (each.slots - len(each.values)))]
        matches = cells.columns(places).op("Equal", np.array(values, object))
        parts.append(matches.op("And", np.array(values, object) != "").where(_ON, _OFF))
    vectors = parts[0].beside(*parts[1:])
    spare = columns.width - len(columns.numbers) - sum(each.slots for each in columns.categories)
    return vectors.op("Pad", np.array([0, 0, 0, spare], np.int64), _OFF)


def _prepared(vectors: Tensor, scaler: Scaler) -> Tensor:
    if not (own := scaler.preparation):
        return vectors
    if not len(own.fills):
        return vectors.columns(own.slots)
    numbers = vectors.columns(range(len(own.fills)))
    gaps, reach = numbers.op("Equal", own.fills), preparation.CLIP * own.spread
    missing, standard = gaps.cast(), gaps.where(0.0, (numbers - own.mean).clip(-reach, reach) / own.spread)
    if own.precision is not None:
        direction = residual = standard @ -own.precision * missing
        size = residual.reduce("SumSquare")
        for _ in range(preparation.STEPS):
            moved = direction @ own.precision * missing
            step = size / ((direction * moved).reduce() + 1e-12)
            standard, residual = standard + step * direction, residual - step * moved
            size, before = residual.reduce("SumSquare"), size
            direction = residual + size / (before + 1e-12) * direction
    flags = [vectors.columns(own.slots)] * bool(len(own.slots))
    flags += [gaps.columns(own.telling).where(_ON, _OFF)] if len(own.telling) else []
    return gaps.where(standard * own.spread + own.mean, numbers).beside(*flags)


def _scaled(rows: Tensor, scaler: Scaler) -> Tensor:
    if scaler.sparse:
        return rows / rows.reduce("L2").op("Max", 1e-30)
    rows = rows if scaler.bounds is None else rows.clip(*scaler.bounds)
    rows = rows if scaler.knees is None else rows / (rows.op("Abs") + scaler.knees).op("Sqrt")
    factors, shrink = scaler.factors
    return (rows.op("Sub", scaler.mean.astype(np.float32)) * factors).clip(-CLIP * shrink, CLIP * shrink)


def _ensemble(ensemble: Ensemble, prepared: Tensor, scaled: dict[str, Tensor]) -> Tensor:
    members: list[Tensor] = []
    for name, group in ensemble.groups.items():
        shares = ensemble.shares[name]
        if isinstance(group, Forest):
            members += [_forest(group, prepared) * shares[0]] if shares.any() else []
        elif shares.any():
            inputs = _group_inputs(group, ensemble, scaled)
            members += [_member(group, inputs, member) * shares[member] for member in np.flatnonzero(shares).tolist()]
    widening = np.eye(ensemble.class_count, dtype=np.float32)[ensemble.present]
    return members[0].op("Sum", *members[1:]) @ widening


def _group_inputs(group: SoftmaxGroup, ensemble: Ensemble, scaled: dict[str, Tensor]) -> Tensor:
    """A row with no neighbours has zeros for their blocks."""
    blocks = [
        scaled[name] if name in scaled else scaled[OWN].columns([0] * ensemble.scalers[name].width) * 0.0
        for name in group.blocks
    ]
    rows = blocks[0].beside(*blocks[1:])
    return _closeness(group.landmarks, rows) if group.landmarks else rows


def _closeness(landmarks: Landmarks, rows: Tensor) -> Tensor:
    marks, metric = landmarks.rows, landmarks.metric
    marks, rows = (marks, rows) if metric is None else (marks @ metric, rows @ metric)
    distances: Tensor = rows @ (-2 * marks.T) + np.square(marks).sum(axis=1) + rows.reduce("SumSquare")
    return (distances * -float(landmarks.sharpness)).clip(-30.0, 0.0).op("Exp")


def _member(group: SoftmaxGroup, inputs: Tensor, member: int) -> Tensor:
    coefficients = group.coefficients[member]
    logits: Tensor = inputs @ coefficients[:, :-1].T + coefficients[:, -1]
    if not group.multi_label:
        return logits.op("Softmax", axis=1)
    classes, one = len(coefficients) - SIZES, np.float64(1)
    every = logits.clip(-float(LARGEST_LOGIT), float(LARGEST_LOGIT)).cast(np.float64).op("Exp")
    odds, none_odds, one_odds = (every.columns(each) for each in (range(classes), [classes], [classes + 1]))
    none = (odds + one).op("Log").reduce().op("Neg").op("Exp")
    alone = none * odds * (one_odds - one)
    return ((odds / (odds + one) + alone) / (none * (none_odds - one) + alone.reduce() + one)).cast().clip(0.0, 1.0)


def _forest(forest: Forest, rows: Tensor) -> Tensor:
    """Every row takes as many steps as the deepest tree has, and a leaf leads to itself."""
    leaves, builder = forest.left == 0, rows.builder
    left, cuts = np.where(leaves, np.arange(len(leaves)), forest.left), np.where(leaves, np.inf, forest.cuts)
    tables = [builder.op("Identity", each) for each in (left, forest.columns.astype(np.int64), cuts.astype(np.float32))]
    nodes = rows.columns([0]).op("IsNaN").cast(np.int64) * np.int64(0) + np.arange(TREES)
    for _ in range(DEEPEST):
        first, column, cut = (each.op("Gather", nodes) for each in tables)
        nodes = first + (rows.op("GatherElements", column, axis=1) > cut).cast(np.int64)
    votes = builder.op("Gather", np.eye(forest.classes, dtype=np.float32), builder.op("Gather", forest.votes, nodes))
    return votes.op("ReduceMean", np.array([1], np.int64), keepdims=0)


def _tilted(found: Tensor, model: TaskModel) -> Tensor:
    if model.class_factors is None:
        return found
    weighted = found * model.class_factors.astype(np.float32)
    return weighted / ((weighted + (1.0 - found).op("Relu") if model.multi_label else weighted.reduce()) + TINY)


def _served(found: Tensor, model: TaskModel) -> Tensor:
    if not model.calibration:
        return found
    odds = (found + ODDS_FLOOR) / (1.0 - found + ODDS_FLOOR) if model.multi_label else found + ODDS_FLOOR
    logits: Tensor = odds.op("Log") * model.calibration.chosen[1][View.ALONE]
    return logits.op("Sigmoid") if model.multi_label else logits.op("Softmax", axis=1)


def _remoteness(own: novelty.Novelty, raw: Tensor, scaled: Tensor, width: int) -> Tensor:
    rows = scaled - own.centre if own.metric is None else (scaled - own.centre) @ own.metric
    partial = (rows if own.axes is None else rows @ own.axes) @ (-2 * own.exemplars.T)
    distances: Tensor = (partial + np.square(own.exemplars).sum(axis=1)).reduce("Min") + rows.reduce("SumSquare")
    found = (distances / float(own.limit)).clip(1e-6, float(novelty.FARTHEST))
    if own.knows_flat or width < novelty.FLAT_WIDTH:
        return found
    return (raw.reduce("Max") > raw.reduce("Min")).where(found, float(novelty.FARTHEST))


def _novelty(remoteness: Tensor, found: Tensor, model: TaskModel) -> Tensor:
    confidence = found.op("Max", 1.0 - found).reduce("Prod") if model.multi_label else found.reduce("Max")
    odds = remoteness.op("Pow", (remoteness > 1.0).where(2.0, confidence.op("Max", 0.05) * 2.0))
    return (odds / (odds + 1.0)).op("Squeeze", np.array([1], np.int64))
