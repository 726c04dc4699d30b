"""What every learner reads and returns: scaled blocks in, probabilities over a task's classes out."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from ...schemas.arrays import Floats, Indices, Mask
from ..data.marks import PRESENT, Marks, Targets
from ..data.scaling import Scaler
from ..graph.context import AROUND, BEFORE, OUTSIDE, OWN, Blocks, Lazy, block_or_default

RAW = "raw"
"""Among scaled blocks, a row's own features as they came."""
CHANGE = "change"
"""Among scaled blocks, RAW beside how far it is from the rows before it."""
NARROW = 100
"""Up to this width, features are taken for separate readings. Wider ones are embeddings or word counts."""
LEAST_WEIGHT = 0.25
"""A learner that takes no weights leaves out the rows below this, which are those from before a drift."""
_FEW_A_CLASS = 15
_MOST_FEW = 1_500
"""Searches for neighbours run only up to this many labels, so a long stream does not pay for them."""
_CONTEXT_WEIGHT = 0.7
"""Neighbours count for about half as much as the row itself, in squared distance."""


class Classifier(Protocol):
    @property
    def scalers(self) -> dict[str, Scaler]:
        """The scaler of each block that it reads."""

    def probabilities(self, scaled: Blocks) -> Floats:
        """(rows, classes), from blocks that went through `scale`."""


class FitData(NamedTuple):
    """Rows to fit on, of a task with `class_count` classes. `pseudo` marks the pseudo-labels.

    `labels` and `marks` are as in a TrainingSet. `unlabelled` rows are scaled, and only there while labels are few.
    A fit that `is_copy` of a model only predicts, with that model's mixture.
    """

    scalers: dict[str, Scaler]
    scaled: Blocks
    labels: Indices
    weights: Floats
    pseudo: Mask
    class_count: int
    marks: Marks | None = None
    unlabelled: Floats | None = None
    is_copy: bool = False

    @property
    def targets(self) -> Targets:
        return self.labels if self.marks is None else self.marks

    def over_present_classes(self) -> tuple[Indices, Targets]:
        """The classes that have examples, and the targets with no others."""
        if self.marks is None:
            return np.unique(self.labels, return_inverse=True)
        return (present := np.flatnonzero((self.marks == PRESENT).any(axis=0))), self.marks[:, present]

    def take(self, rows: Indices) -> "FitData":
        scaled = {name: block[rows] for name, block in self.scaled.items()}
        marks = None if self.marks is None else self.marks[rows]
        return self._replace(
            scaled=scaled, marks=marks, labels=self.labels[rows], weights=self.weights[rows], pseudo=self.pseudo[rows]
        )


def scale(blocks: Blocks, scalers: Mapping[str, Scaler]) -> Blocks:
    """RAW and a sample's own probabilities pass as they are."""
    unscaled = {name: partial(blocks.__getitem__, name) for name in blocks if name.startswith(OUTSIDE)}
    unscaled[RAW] = partial(_unscaled, blocks, scalers)
    if BEFORE in scalers and scalers[OWN].width <= NARROW:
        unscaled[CHANGE] = partial(_with_change, blocks, scalers[OWN])
    return Lazy({name: partial(_scaled, blocks, name, scaler) for name, scaler in scalers.items()} | unscaled)


def evenly_by_class(labels: Indices, count: int) -> Indices:
    """The places of up to `count` rows: the last of each class, then the last but one of each, and so on."""
    order = np.argsort(labels, kind="stable")
    from_end = np.searchsorted(labels[order], labels[order], side="right") - np.arange(len(labels))
    return np.sort(order[np.argsort(from_end, kind="stable")[:count]])


def has_few_labels(counts: Indices) -> bool:
    """Whether the shape of the unlabelled rows still says more than the borders that these labels by class draw."""
    return bool(counts.sum() < min(_FEW_A_CLASS * np.count_nonzero(counts), _MOST_FEW))


def last_third(labels: Indices) -> Mask:
    """Of each class's rows, since a file may be sorted by its labels. A class of one or two rows has none."""
    order, late = np.argsort(labels, kind="stable"), np.empty(len(labels), bool)
    ranks = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    late[order] = ranks >= 2 / 3 * np.bincount(labels)[labels[order]]
    return late


def over_all_classes(probabilities: Floats, present: Indices, class_count: int) -> Floats:
    """Widen (rows, present classes) with zeros for the classes that had no examples."""
    if len(present) == class_count:
        return np.ascontiguousarray(probabilities, np.float32)
    widened = np.zeros((len(probabilities), class_count), np.float32)
    widened[:, present] = probabilities
    return widened


def _unscaled(blocks: Blocks, scalers: Mapping[str, Scaler]) -> Floats:
    return scalers[OWN].prepared(blocks[OWN])


def _with_change(blocks: Blocks, scaler: Scaler) -> Floats:
    own, before = (scaler.prepared(block_or_default(blocks, name, scaler.given_width)) for name in (OWN, BEFORE))
    return np.hstack([own, np.nan_to_num(own - before, copy=False)])


def _scaled(blocks: Blocks, name: str, scaler: Scaler) -> Floats:
    block = scaler.apply(block_or_default(blocks, name, scaler.given_width))
    if name not in (OWN, AROUND):
        block[np.isnan(block[:, 0])] = 0
        block *= np.float32(_CONTEXT_WEIGHT)
    return block
