"""Each kind of member's part of an ONNX graph. A member of your own registers its part with `probabilities`."""

from functools import singledispatch

import numpy as np

from ...schemas.errors import LabelsieveError
from ..models.forest import DEEPEST, TREES, Forest
from ..models.set_model import LARGEST_LOGIT, SIZES
from ..models.softmax import KernelSoftmax, Softmax
from .tensors import Tensor


@singledispatch
def probabilities(member: object, features: Tensor) -> Tensor:
    """Return what the member's own `probabilities` does."""
    raise LabelsieveError(
        f"only the built-in members can be written as ONNX, and this version has one of class {type(member).__name__};"
        " export a folder instead"
    )


@probabilities.register
def _softmax(member: Softmax, features: Tensor) -> Tensor:
    logits = features @ member.coefficients[:, :-1].T + member.coefficients[:, -1]
    if member.multi_label:
        return _marginals(logits, len(member.coefficients) - SIZES)
    return logits.op("Softmax", axis=1)


def _marginals(logits: Tensor, classes: int) -> Tensor:
    """Restate `set_model.marginals`: return each class's chance of being in the set."""
    one = np.float64(1)
    all_odds = logits.clip(-float(LARGEST_LOGIT), float(LARGEST_LOGIT)).cast(np.float64).op("Exp")
    odds, none_odds, one_odds = (all_odds.columns(places) for places in (range(classes), [classes], [classes + 1]))
    none = (odds + one).op("Log").reduce().op("Neg").op("Exp")
    alone = none * odds * (one_odds - one)
    return ((odds / (odds + one) + alone) / (none * (none_odds - one) + alone.reduce() + one)).cast().clip(0.0, 1.0)


@probabilities.register
def _kernel_softmax(member: KernelSoftmax, features: Tensor) -> Tensor:
    landmarks = member.landmarks
    landmark_rows, rows = landmarks.placed(landmarks.rows), features
    if landmarks.metric is not None:
        rows = features @ landmarks.metric
    elif landmarks.columns is not None:
        rows = features.columns(landmarks.columns) * landmarks.scales
    distances = rows @ (-2 * landmark_rows.T) + np.square(landmark_rows).sum(axis=1) + rows.reduce("SumSquare")
    return _softmax(member.linear, (distances * -float(landmarks.sharpness)).clip(-30.0, 0.0).op("Exp"))


@probabilities.register
def _forest(forest: Forest, rows: Tensor) -> Tensor:
    """Return the shares of the trees' votes.

    Every row takes as many steps as the deepest tree has, and a leaf leads to itself.
    """
    leaves, builder = forest.left == 0, rows.builder
    left, cuts = np.where(leaves, np.arange(len(leaves)), forest.left), np.where(leaves, np.inf, forest.cuts)
    tables = [
        builder.op("Identity", table) for table in (left, forest.columns.astype(np.int64), cuts.astype(np.float32))
    ]
    nodes = rows.columns([0]).op("IsNaN").cast(np.int64) * np.int64(0) + np.arange(TREES)
    for _ in range(DEEPEST):
        first, column, cut = (table.op("Gather", nodes) for table in tables)
        nodes = first + (rows.op("GatherElements", column, axis=1) > cut).cast(np.int64)
    votes = builder.op("Gather", np.eye(forest.classes, dtype=np.float32), builder.op("Gather", forest.votes, nodes))
    return votes.op("ReduceMean", np.array([1], np.int64), keepdims=0)
