"""One task's model as an ONNX graph, for a row on its own. Each function writes one link of `models.task_model`."""

import numpy as np
import onnx

from ...schemas.errors import LabelsieveError
from ..columns.task_columns import TaskColumns
from ..graph.context import OWN, View
from ..models import novelty
from ..models.label_kinds import ODDS_FLOOR
from ..models.mixture import Mixture
from ..models.probability import TINY
from ..models.task_model import TaskModel
from . import members
from .inputs import encoded, input_vectors
from .tensors import Builder, Tensor


def to_onnx(model: TaskModel, columns: TaskColumns | None, metadata: dict[str, str]) -> onnx.ModelProto:
    """Return the graph from `features`, and a table's `categories`, to `probabilities` and `novelty`.

    A model from too few labels cannot tell novelty, and has only the first output.
    """
    if not model.mixture:
        raise LabelsieveError(
            "this version has only an outside model's probabilities, so wait for labels of two classes"
        )
    if columns:
        _refuse_hashed_categories(model, columns)
    builder = Builder()
    vectors = input_vectors(builder, model, columns)
    blocks = encoded(model.encoder, vectors)
    tilted = _tilted(_mixed(model.mixture, blocks), model)
    served, outputs = _calibrated(tilted, model), {}
    if model.novelty:
        remoteness = _remoteness(model.novelty, vectors, blocks[OWN], model.width)
        served = _lowered_if_unknown(served, remoteness, model)
        outputs["novelty"] = _novelty(remoteness, tilted, model), ["rows"]
    return builder.model({"probabilities": (served, ["rows", len(model.classes)])} | outputs, metadata)


def _refuse_hashed_categories(model: TaskModel, columns: TaskColumns) -> None:
    """Raise an error if the model reads a slot that several categories share.

    A column from before format 4 may know categories only by their hashes, which ONNX cannot compute.
    """
    preparation = model.encoder.own.preparation
    used = preparation.slots if preparation else ()
    for column, span in zip(columns.categories, columns.spans, strict=True):
        if not column.has_number_slot and any(span.start + column.own_slots <= slot < span.stop for slot in used):
            raise LabelsieveError(
                f"the column {column.name!r:.80} was stored by an earlier release, which knew only "
                f"{column.own_slots} of its categories by name, so an ONNX file would give other predictions: "
                "export a folder, or publish the samples and their labels to a new stream"
            )


def _mixed(mixture: Mixture, blocks: dict[str, Tensor]) -> Tensor:
    """Return the mixture's probabilities for a row without neighbours."""
    parts = []
    for name, share in mixture.shares[View.ALONE].items():
        member = mixture.members[name]
        taken = member.inputs.columns
        first, *others = (
            blocks[block] if taken is None else blocks[block].columns(taken) for block in member.inputs.blocks
        )
        features = first.beside(*others) * float(member.inputs.scale)
        parts.append(members.probabilities(member.model, features) * float(share))
    return parts[0].op("Sum", *parts[1:]) @ np.eye(mixture.class_count, dtype=np.float32)[mixture.present]


def _tilted(mixed: Tensor, model: TaskModel) -> Tensor:
    """Return the probabilities after the class weights."""
    if model.class_factors is None:
        return mixed
    weighted = mixed * model.class_factors.astype(np.float32)
    return weighted / ((weighted + (1.0 - mixed).op("Relu") if model.multi_label else weighted.reduce()) + TINY)


def _calibrated(tilted: Tensor, model: TaskModel) -> Tensor:
    if not model.calibration:
        return tilted
    odds = (tilted + ODDS_FLOOR) / (1.0 - tilted + ODDS_FLOOR) if model.multi_label else tilted + ODDS_FLOOR
    logits: Tensor = odds.op("Log") * model.calibration.powers[View.ALONE]
    return logits.op("Sigmoid") if model.multi_label else logits.op("Softmax", axis=1)


def _lowered_if_unknown(served: Tensor, remoteness: Tensor, model: TaskModel) -> Tensor:
    """Return the probabilities lowered for unknown rows, so that the largest is a prediction's `confidence`.

    Those of a set move towards a half.
    """
    known = (remoteness.op("Pow", -3.0) * 0.5).op("Min", 1.0)
    return (served - 0.5) * known + 0.5 if model.multi_label else served * known


def _remoteness(fitted: novelty.Novelty, raw: Tensor, scaled: Tensor, width: int) -> Tensor:
    """Restate `Novelty.remoteness`."""
    rows = scaled - fitted.centre if fitted.metric is None else (scaled - fitted.centre) @ fitted.metric
    partial = (rows if fitted.axes is None else rows @ fitted.axes) @ (-2 * fitted.exemplars.T)
    distances: Tensor = (partial + np.square(fitted.exemplars).sum(axis=1)).reduce("Min") + rows.reduce("SumSquare")
    remoteness = (distances / float(fitted.limit)).clip(1e-6, float(novelty.FARTHEST))
    if fitted.knows_flat or width < novelty.FLAT_WIDTH:
        return remoteness
    return (raw.reduce("Max") > raw.reduce("Min")).where(remoteness, float(novelty.FARTHEST))


def _novelty(remoteness: Tensor, tilted: Tensor, model: TaskModel) -> Tensor:
    """Restate `novelty_of`, with one value for each row."""
    confidence = tilted.op("Max", 1.0 - tilted).reduce("Prod") if model.multi_label else tilted.reduce("Max")
    odds = remoteness.op("Pow", (remoteness > 1.0).where(2.0, confidence.op("Max", 0.05) * 2.0))
    return (odds / (odds + 1.0)).op("Squeeze", np.array([1], np.int64))
