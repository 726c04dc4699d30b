"""How (rows, classes) probabilities are read: as the chances of one class each, or of each class being in a set.

Code that serves both kinds of task asks `kind_of` or a model's `kind`, and calls these methods.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy.special import expit

from ...schemas.arrays import Floats, Mask
from ...schemas.label_sets import set_text
from ..data.marks import PRESENT, UNKNOWN, Targets
from .probability import TINY, entropy, margin, of_class, row_sums, softmax

ODDS_FLOOR = np.float32(1e-4)


class OneClass:
    """The kind of task in which a row has one class, so that its probabilities add up to 1."""

    def decide(self, probabilities: Floats) -> Targets:
        """Return the predicted label of each row."""
        return np.asarray(probabilities.argmax(axis=1))

    def chance(self, probabilities: Floats, targets: Targets) -> Floats:
        """Return the probability of each row's label in `targets`."""
        return of_class(probabilities, targets)

    def confidence(self, probabilities: Floats) -> Floats:
        """Return the probability of each row's predicted label."""
        return self.chance(probabilities, self.decide(probabilities))

    def is_right(self, probabilities: Floats, targets: Targets) -> Mask:
        """Return whether each row's predicted label is the one in `targets`."""
        return np.asarray(self.decide(probabilities) == targets)

    def margin(self, probabilities: Floats) -> Floats:
        """Return how far each row is from being predicted otherwise, from 0 to 1."""
        return margin(probabilities)

    def entropy(self, probabilities: Floats) -> Floats:
        """Return each row's entropy, in bits."""
        return entropy(probabilities)

    def odds(self, probabilities: Floats) -> Floats:
        """Return each class's odds, up to a factor for each row. They are never zero."""
        return probabilities + ODDS_FLOOR

    def of_logits(self, logits: Floats) -> Floats:
        """Return the probabilities for the logarithms of `odds`."""
        return np.ascontiguousarray(softmax(logits.T.copy(), axis=0).T)

    def tilted(self, probabilities: Floats, factors: Floats) -> Floats:
        """Return the probabilities with each class's odds multiplied by (classes,) or (rows, classes) `factors`."""
        weighted = np.asarray(probabilities * factors, np.float32)
        return np.asarray(weighted / (row_sums(weighted) + TINY)[:, None])

    def flattened(self, probabilities: Floats, kept: Floats) -> Floats:
        """Return the probabilities with the share `kept` of each row's as it is, and the rest spread evenly."""
        return np.asarray(kept[:, None] * probabilities + (1 - kept[:, None]) / probabilities.shape[1])

    def texts(self, targets: Targets, classes: Sequence[str]) -> pa.Array:
        """Return each row's label as text, given the names of the `classes`."""
        return pa.array(classes, pa.string()).take(targets)


class ClassSet(OneClass):
    """The kind of a multi-label task, in which each class is there or not on its own.

    Marks that are unknown, or newer than the model, count for nothing.
    """

    def decide(self, probabilities: Floats) -> Targets:
        return (probabilities > 0.5).astype(np.int8)

    def chance(self, probabilities: Floats, targets: Targets) -> Floats:
        """Return the probability of each row's whole set: the product over the classes that it has marks for."""
        marks = targets[:, : probabilities.shape[1]]
        by_class = np.where(marks == PRESENT, probabilities, 1 - probabilities)
        return np.asarray(np.where(marks == UNKNOWN, np.float32(1), by_class).prod(axis=1))

    def is_right(self, probabilities: Floats, targets: Targets) -> Mask:
        marks = targets[:, : probabilities.shape[1]]
        return np.asarray(((self.decide(probabilities) == marks) | (marks == UNKNOWN)).all(axis=1))

    def margin(self, probabilities: Floats) -> Floats:
        """Return the margin of each row's most doubtful class."""
        return np.asarray(np.abs(2 * probabilities - 1).min(axis=1))

    def entropy(self, probabilities: Floats) -> Floats:
        return entropy(probabilities) + entropy((1 - probabilities).clip(0))

    def odds(self, probabilities: Floats) -> Floats:
        return super().odds(probabilities) / super().odds(1 - probabilities)

    def of_logits(self, logits: Floats) -> Floats:
        return np.asarray(expit(logits))

    def tilted(self, probabilities: Floats, factors: Floats) -> Floats:
        weighted = probabilities * factors
        return np.asarray(weighted / (weighted + (1 - probabilities).clip(0) + TINY), np.float32)

    def flattened(self, probabilities: Floats, kept: Floats) -> Floats:
        return np.asarray(kept[:, None] * probabilities + (1 - kept[:, None]) / 2)

    def texts(self, targets: Targets, classes: Sequence[str]) -> pa.Array:
        lists, places = self._distinct(targets, classes)
        return pa.array(map(set_text, lists), pa.string()).take(places)

    def lists(self, targets: Targets, classes: Sequence[str]) -> pa.Array:
        """Return each row's classes as a sorted list of names."""
        lists, places = self._distinct(targets, classes)
        return pa.array(lists, pa.list_(pa.string())).take(places)

    @staticmethod
    def _distinct(targets: Targets, classes: Sequence[str]) -> tuple[list[list[str]], pa.Array]:
        """Return the different sets, and which of them each row has."""
        bits = np.ascontiguousarray(np.packbits(targets == PRESENT, axis=1))
        _, first, places = np.unique(bits.view(f"V{bits.shape[1]}").ravel(), return_index=True, return_inverse=True)
        sets = [sorted(classes[n] for n in np.flatnonzero(targets[row] == PRESENT).tolist()) for row in first]
        return sets, pa.array(places)


ONE_CLASS, CLASS_SET = OneClass(), ClassSet()


def kind_of(targets: Targets) -> OneClass:
    """Return the kind of task that has such labels."""
    return CLASS_SET if targets.ndim == 2 else ONE_CLASS
