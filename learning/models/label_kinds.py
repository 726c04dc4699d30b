"""How (rows, classes) probabilities are read: as the chances of one class each, or of each class being in a set."""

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
    """A row's probabilities add up to 1."""

    def decide(self, probabilities: Floats) -> Targets:
        return np.asarray(probabilities.argmax(axis=1))

    def chance(self, probabilities: Floats, targets: Targets) -> Floats:
        """Of each row's given label."""
        return of_class(probabilities, targets)

    def confidence(self, probabilities: Floats) -> Floats:
        return self.chance(probabilities, self.decide(probabilities))

    def is_right(self, probabilities: Floats, targets: Targets) -> Mask:
        return np.asarray(self.decide(probabilities) == targets)

    def margin(self, probabilities: Floats) -> Floats:
        return margin(probabilities)

    def entropy(self, probabilities: Floats) -> Floats:
        return entropy(probabilities)

    def odds(self, probabilities: Floats) -> Floats:
        """Up to a factor, and never zero."""
        return probabilities + ODDS_FLOOR

    def of_logits(self, logits: Floats) -> Floats:
        """From the logarithms of `odds`."""
        return np.ascontiguousarray(softmax(logits.T.copy(), axis=0).T)

    def tilted(self, probabilities: Floats, factors: Floats) -> Floats:
        """With each class's odds multiplied, by one factor or by one for each row."""
        weighted = np.asarray(probabilities * factors, np.float32)
        return np.asarray(weighted / (row_sums(weighted) + TINY)[:, None])

    def flattened(self, probabilities: Floats, kept: Floats) -> Floats:
        """Each row keeps a share of its probabilities, and the rest is spread evenly."""
        return np.asarray(kept[:, None] * probabilities + (1 - kept[:, None]) / probabilities.shape[1])

    def texts(self, targets: Targets, classes: Sequence[str]) -> pa.Array:
        return pa.array(classes, pa.string()).take(targets)


class ClassSet(OneClass):
    """Each class is there or not on its own. Marks that are unknown, or newer than the model, count for nothing."""

    def decide(self, probabilities: Floats) -> Targets:
        return (probabilities > 0.5).astype(np.int8)

    def chance(self, probabilities: Floats, targets: Targets) -> Floats:
        marks = targets[:, : probabilities.shape[1]]
        each = np.where(marks == PRESENT, probabilities, 1 - probabilities)
        return np.asarray(np.where(marks == UNKNOWN, np.float32(1), each).prod(axis=1))

    def is_right(self, probabilities: Floats, targets: Targets) -> Mask:
        marks = targets[:, : probabilities.shape[1]]
        return np.asarray(((self.decide(probabilities) == marks) | (marks == UNKNOWN)).all(axis=1))

    def margin(self, probabilities: Floats) -> Floats:
        """That of the most doubtful class."""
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
        lists, places = self._distinct(targets, classes)
        return pa.array(lists, pa.list_(pa.string())).take(places)

    @staticmethod
    def _distinct(targets: Targets, classes: Sequence[str]) -> tuple[list[list[str]], pa.Array]:
        """The different sets, and which of them each row has."""
        bits = np.ascontiguousarray(np.packbits(targets == PRESENT, axis=1))
        _, first, places = np.unique(bits.view(f"V{bits.shape[1]}").ravel(), return_index=True, return_inverse=True)
        return [
            sorted(classes[n] for n in np.flatnonzero(targets[row] == PRESENT).tolist()) for row in first
        ], pa.array(places)


ONE_CLASS, CLASS_SET = OneClass(), ClassSet()


def kind_of(targets: Targets) -> OneClass:
    return CLASS_SET if targets.ndim == 2 else ONE_CLASS
