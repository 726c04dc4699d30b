"""What a model makes of a named table's vectors before it scales them.

It fills the gaps among the numbers, and turns categories into flags. `data.scaling.Scaler` holds and applies it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import chdtrc

from ...schemas.arrays import Floats, Indices, Mask
from ..data.storage import stored
from .categories import OFF, ON
from .late_flags import LateFlags
from .task_columns import TaskColumns

_MOST_RELATED = 256
"""In a wider table a gap gets its column's mean, since relating all columns would cost more than the fit."""
CLIP = 5
"""In standard deviations: how far a number may count when it fills another's gap."""
_RIDGE = 0.05
_ROUNDS = 3
"""How often the gaps are filled and the covariance is measured again."""
STEPS = 8
"""The most steps of conjugate gradients that fill a row's gaps."""
_SIGNIFICANCE = 0.01
"""The chance that any of a table's gaps is taken to tell of the label when none does."""


@stored("preparation")
@dataclass(frozen=True, eq=False)
class Preparation:
    """From vectors of `width` to their numbers, and then flags: the `slots` in use, `late` categories, `telling` gaps.

    A gap gets the value that the row's other numbers make likeliest, under a Gaussian of this `precision`.
    """

    width: int
    fills: Floats
    mean: Floats
    spread: Floats
    precision: Floats | None
    slots: Indices
    telling: Indices
    late: LateFlags | None = None
    number_slots: tuple[int, ...] = ()
    """The places of a vector that hold the number of a late category."""

    @classmethod
    def of(cls, columns: TaskColumns, vectors: Floats, labelled: Floats, labels: Indices) -> Self:
        """Fit on `vectors` that stand for the stream, and on `labelled` ones that have these `labels`."""
        count, gaps = len(columns.numbers), columns.gaps_in(vectors)
        mean, spread = _moments(vectors[:, :count], gaps)
        precision = None
        if count <= _MOST_RELATED:
            standard = _z_scores(vectors[:, :count], gaps, mean, spread)
            for _ in range(_ROUNDS if gaps.any() else 1):
                if precision is not None:
                    standard = _with_gaps_filled(standard, gaps, precision)
                # Few rows say little of how many columns go together.
                ridge = (_RIDGE + count / len(vectors) / 4) * np.eye(count)
                precision = np.linalg.inv(standard.T @ standard / len(standard) + ridge).astype(np.float32)
        used = (vectors[:, count:] == ON).any(axis=0) | (labelled[:, count:] == ON).any(axis=0)
        if not count:
            # A table without numbers must still give the model a column.
            used[:1] = True
        slots = count + np.flatnonzero(used)
        telling = _columns_with_telling_gaps(columns.gaps_in(labelled), labels)
        late, number_slots = LateFlags.of(columns.number_slots, vectors, labelled, labels), tuple(columns.number_slots)
        return cls(columns.width, columns.fills, mean, spread, precision, slots, telling, late, number_slots)

    @property
    def places_read(self) -> Indices:
        """The places of a vector that it looks at."""
        return np.concatenate([np.arange(len(self.fills)), self.slots, np.array(self.number_slots, np.int64)])

    def narrowed(self, places: Indices) -> Self:
        """Return it for vectors of just these ascending places, which include all that it reads."""
        return replace(
            self,
            width=len(places),
            slots=places.searchsorted(self.slots),
            late=self.late and replace(self.late, slots=places.searchsorted(self.late.slots)),
            number_slots=tuple(places.searchsorted(self.number_slots).tolist()),
        )

    def apply(self, vectors: Floats) -> Floats:
        """Return (rows, columns): the numbers with their gaps filled, and then the flags.

        A row of NaN, which stands for absent context, stays NaN.
        """
        numbers = vectors[:, : len(self.fills)]
        gaps = numbers == self.fills
        if len(rows := np.flatnonzero(gaps.any(axis=1))):
            numbers, row_gaps = numbers.copy(), gaps[rows]
            standard = _z_scores(numbers[rows], row_gaps, self.mean, self.spread)
            if self.precision is not None:
                standard = _with_gaps_filled(standard, row_gaps, self.precision)
            numbers[rows] = np.where(row_gaps, self.mean + standard * self.spread, numbers[rows])
        late = [self.late.apply(vectors)] if self.late else []
        if not (len(self.slots) or late or len(self.telling)):
            return numbers
        flags = np.where(gaps[:, self.telling], np.float32(ON), np.float32(OFF))
        return np.hstack([numbers, vectors[:, self.slots], *late, flags])

    def covers(self, vectors: Floats) -> bool:
        """Return whether these rows have no category that is new since it was fitted."""
        used = np.flatnonzero((vectors[:, len(self.fills) :] == ON).any(axis=0))
        if not np.isin(len(self.fills) + used, self.slots).all():
            return False
        if self.late and self.late.is_full:
            return True
        flagged = np.count_nonzero(self.late.apply(vectors) == ON) if self.late else 0
        return bool(flagged == np.count_nonzero(vectors[:, self.number_slots] != OFF))


def _z_scores(numbers: Floats, gaps: Mask, mean: Floats, spread: Floats) -> Floats:
    """Return the numbers' clipped z-scores, with 0 in the gaps."""
    return np.where(gaps, 0, (numbers - mean).clip(-CLIP * spread, CLIP * spread) / spread)


def _moments(numbers: Floats, gaps: Mask) -> tuple[Floats, Floats]:
    """Return each column's mean and standard deviation, without its gaps.

    The outermost values are pulled in, so that a glitch does not set them.
    """
    ordered = np.sort(np.where(gaps, np.nan, numbers.astype(np.float64)), axis=0)
    counts, places = np.maximum((~gaps).sum(axis=0), 1), np.arange(numbers.shape[1])
    outer = counts // 200 + (counts > 20)
    ordered = ordered.clip(ordered[outer, places], ordered[counts - 1 - outer, places])
    mean = np.nansum(ordered, axis=0) / counts
    spread = np.sqrt(np.nansum(np.square(ordered - mean), axis=0) / counts)
    return mean.astype(np.float32), np.maximum(spread, 1e-6 * np.abs(mean) + 1e-30).astype(np.float32)


def _with_gaps_filled(standard: Floats, gaps: Mask, precision: Floats) -> Floats:
    """Return the z-scores with the likeliest values in their gaps.

    It minimises z·Pz over each row's gaps, by conjugate gradients on all rows at once.
    """
    standard = np.where(gaps, np.float32(0), standard)
    direction = residual = -(standard @ precision) * gaps
    size = np.einsum("ij,ij->i", residual, residual)
    for _ in range(min(STEPS, int(gaps.sum(axis=1).max()))):
        moved = (direction @ precision) * gaps
        step = (size / (np.einsum("ij,ij->i", direction, moved) + 1e-12))[:, None]
        standard, residual = standard + step * direction, residual - step * moved
        size, before = np.einsum("ij,ij->i", residual, residual), size
        direction = residual + (size / (before + 1e-12))[:, None] * direction
    return standard


def _columns_with_telling_gaps(gaps: Mask, labels: Indices) -> Indices:
    """Return the columns whose gaps go with the label, by a G-test. A flag for any other would only be noise."""
    gapped = np.flatnonzero(gaps.any(axis=0))
    membership = labels == np.unique(labels)[:, None]
    if len(membership) < 2 or not len(gapped):
        return gapped[:0]
    missing = membership.astype(np.float32) @ gaps[:, gapped]
    counts = np.stack([missing, membership.sum(axis=1)[:, None] - missing])
    expected = counts.sum(axis=1, keepdims=True) * membership.mean(axis=1)[:, None]
    statistic = 2 * (counts * np.log((counts + 1e-9) / (expected + 1e-9))).sum(axis=(0, 1))
    return np.asarray(gapped[chdtrc(len(membership) - 1, statistic) < _SIGNIFICANCE / len(gapped)])
