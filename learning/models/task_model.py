"""One task's model, as a chain of links:

    encoder ─> mixture ─> outside model ─> class weights ─> beliefs ─> calibration ─> novelty

The smoother says how far each row trusts its neighbours, both in the mixture and in the beliefs.

`probabilities` runs the chain up to the beliefs, which `scores.Scores` spreads along links, and `served` the rest.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from ...schemas.arrays import Floats, Indices
from ...schemas.identity import text_keys
from ..data.marks import PRESENT, Marks, Targets
from ..data.segments import KeySegment
from ..data.storage import stored
from ..graph.context import OWN, Blocks, View, rows_of
from ..training.drift import DriftDetector
from ..training.training_set import Origin
from .calibration import Calibration
from .encoder import Encoder
from .label_kinds import OneClass, kind_of
from .mixture import Mixture
from .novelty import Novelty
from .outside import OutsideModel
from .smoother import Smoother

_VALUES_AT_ONCE, _FEWEST_AT_ONCE = 2**20, 256
"""Members make a dozen copies of the features that they read, so many wide rows are predicted in parts."""


@stored("label-set")
@dataclass(frozen=True, eq=False)
class LabelSet:
    """The labels that a model was fitted on, as in a TrainingSet."""

    ids: pa.Array
    labels: Indices
    origins: Indices
    marks: Marks | None = None

    @property
    def targets(self) -> Targets:
        return self.labels if self.marks is None else self.marks

    @cached_property
    def human(self) -> KeySegment:
        """The classes that people gave, or the rows of their `marks`, by sample key."""
        rows = np.flatnonzero(self.origins != Origin.PSEUDO)
        return KeySegment.of(text_keys(self.ids)[rows], self.labels[rows] if self.marks is None else rows)


@stored("linked-model")
@dataclass(frozen=True, eq=False)
class TaskModel:
    """The links, and what picking and the next fit need to know of the labels behind them."""

    classes: list[str]
    width: int
    encoder: Encoder
    mixture: Mixture | None
    """None while only an outside model knows two classes."""
    outside: OutsideModel | None
    class_factors: Floats | None
    """What the user's `class_weights` and the objective multiply each class's probability by."""
    smoother: Smoother
    calibration: Calibration | None
    novelty: Novelty | None

    trained_on: LabelSet
    class_weights: Floats | None
    """The user's weight of each class."""
    class_means: Floats
    """(classes, width): the mean of each class's scaled rows."""
    exemplars: Floats | None
    """Labelled rows of every class, scaled."""
    drift: DriftDetector
    teacher_gain: float
    """The running evidence that beliefs beat the mixture alone."""
    labels_to_renewal: int
    """After this many more labels, the encoder and the shares are fitted anew."""

    @property
    def kind(self) -> OneClass:
        """How its probabilities are read: as one class a row, or as sets."""
        return kind_of(self.trained_on.targets)

    @property
    def multi_label(self) -> bool:
        return self.trained_on.marks is not None

    @cached_property
    def label_counts(self) -> Indices:
        """How many labels people have given of each class."""
        human = self.trained_on.origins != Origin.PSEUDO
        if self.multi_label:
            return np.asarray((self.trained_on.targets[human] == PRESENT).sum(axis=0))
        return np.bincount(self.trained_on.labels[human], minlength=len(self.classes))

    def probabilities(self, blocks: Blocks, encoded: Blocks | None = None, widest: View = View.WHOLE) -> Floats:
        """Return (rows, classes) probabilities from the rows' blocks, before any beliefs or calibration.

        `encoded` is what the encoder makes of the blocks, if at hand. Many rows are encoded anew, in parts.
        """
        count, width = blocks[OWN].shape
        at_once = max(_VALUES_AT_ONCE // width, _FEWEST_AT_ONCE)
        if count > at_once:
            parts = (rows_of(blocks, slice(first, first + at_once)) for first in range(0, count, at_once))
            return np.concatenate([self.probabilities(part, widest=widest) for part in parts])
        encoded = self.encoder.encode(blocks) if encoded is None else encoded
        if self.mixture:
            mixed = self.mixture.probabilities(encoded, self.smoother.view_shares(blocks, widest))
        else:
            even = 0.5 if self.multi_label else 1 / len(self.classes)
            mixed = np.full((count, len(self.classes)), even, np.float32)
        return self.adjusted(mixed, blocks)

    def adjusted(self, mixed: Floats, blocks: Blocks) -> Floats:
        """Return the mixture's probabilities after the outside model and the class weights."""
        probabilities = self.outside.mixed(mixed, blocks) if self.outside else mixed
        return probabilities if self.class_factors is None else self.kind.tilted(probabilities, self.class_factors)

    def served(self, blocks: Blocks, probabilities: Floats, beliefs: Floats | None) -> Floats:
        """Return what is predicted, if the rows are of a known class. A row without beliefs has NaN."""
        smoothed = self.smoother.with_beliefs(blocks, probabilities, beliefs)
        return self.calibration.calibrated(self.kind, blocks, smoothed) if self.calibration else smoothed.copy()

    def untilted(self, probabilities: Floats) -> Floats:
        """Return the probabilities as they were before the class weights."""
        factors = self.class_factors
        return probabilities if factors is None else self.kind.tilted(probabilities, np.reciprocal(factors))
