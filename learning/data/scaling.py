"""Brings features of any size to rows whose mean squared length is 1.

A model's `Encoder` holds a `Scaler` for each block. They are measured anew at each renewal, in `train`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ...schemas.arrays import Doubles, Floats, cached_rows
from ..columns.preparation import Preparation
from .storage import stored

NARROW = 100
"""Up to this width, features are taken for separate readings. Wider ones are embeddings or word counts."""
CLIP = 5
"""In standard deviations."""
_VALUES_MEASURED = 2**19
_ROWS_MEASURED = 1_024
"""A thousand rows fix a mean to 3% of its spread, and wide ones get fewer, to bound the time."""
_SPARSE_WIDTH = 200
_SPARSE_FILL = 0.15
"""Wider and emptier rows than this are word counts, whose rare columns a z-score would blow up."""
_OUTLIER_SHARE = 0.01
_OUTLIER_RANGES = 3
"""A value this many ranges beyond the middle 98% is a glitch, and must not set the scale."""
_LONGEST_TYPICAL = 4
_LEAST_SPREAD = 1e-3
"""Scaled rows should have a squared length and a variance of 1. Outside these two, the scale is out of date."""
_SKEWED = 1
_SKEW_LEFT = 0.75
"""A column gets the square root if its skew is above the first, and the root leaves less than this share."""
_KNEE = 0.01
_NO_KNEE = 1e4
"""Multiples of a column's mean size. Far below its knee, a column stays straight."""
_CLOCK_STEPS = 12
"""A clock takes this many steps one way for each that it is set back."""
_LEAST_FLAG_VARIANCE = 1
"""A flag is scaled as if it had this variance, or a rare category would lie far from every other row."""


@stored("scaler")
@dataclass(frozen=True, eq=False)
class Scaler:
    """Scales features by the `mean` and `variance` of `count` rows, in which the share `fill` of the values were not 0.

    Wide, sparse rows get unit length, and others a clipped z-score.

    With `knees`, each value x first becomes x / √(|x| + knee), which pulls in a long tail.
    `bounds` hold columns such as a date or a counter within the range measured, which every later row would leave.
    A named table's rows first go through its `preparation`, and the other fields describe what comes out of that.
    """

    count: float
    mean: Doubles
    variance: Doubles
    fill: float
    knees: Floats | None = None
    preparation: Preparation | None = None
    bounds: Floats | None = None

    @classmethod
    def of(cls, features: Floats, preparation: Preparation | None = None) -> Self:
        """Measure (rows, width) features. A column gets the square root if that takes away much of its skew."""
        prepared = preparation.apply(features) if preparation else features
        rows = _winsorised(prepared)
        fill = np.count_nonzero(rows) / rows.size
        knees = None
        if not _is_sparse(rows.shape[1], fill):
            size = np.abs(rows).mean(axis=0) + 1e-30
            skew = _skew(rows)
            skewed = (skew > _SKEWED) & (_skew(rows / np.sqrt(np.abs(rows) + _KNEE * size)) < _SKEW_LEFT * skew)
            if skewed.any():
                knees = (size * np.where(skewed, _KNEE, _NO_KNEE)).astype(np.float32)
                rows = rows / np.sqrt(np.abs(rows) + knees)
        variance = rows.var(axis=0)
        if preparation:
            flags = slice(len(preparation.fills), None)
            least = _LEAST_FLAG_VARIANCE / (1 if knees is None else 1 + _NO_KNEE)
            variance[flags] = variance[flags].clip(least)
        return cls(len(features), rows.mean(axis=0), variance, float(fill), knees, preparation, _clock_bounds(prepared))

    @property
    def width(self) -> int:
        """The width of the scaled rows."""
        return len(self.mean)

    @property
    def is_narrow(self) -> bool:
        return self.width <= NARROW

    @property
    def given_width(self) -> int:
        """The width of the rows that it takes, before any preparation."""
        return self.preparation.width if self.preparation else self.width

    def prepared(self, features: Floats) -> Floats:
        """Return the features with a named table's gaps filled and its flags made, but not yet scaled."""
        return self.preparation.apply(features) if self.preparation else features

    @property
    def sparse(self) -> bool:
        return _is_sparse(self.width, self.fill)

    @cached_property
    def factors(self) -> tuple[Floats, float]:
        """What each centred column is multiplied by, and the size of one standard deviation after that."""
        spread = np.sqrt(self.variance)
        # Spread at the level of float32 rounding is no signal.
        varies = spread > np.maximum(1e-7 * np.abs(self.mean), 1e-30)
        shrink = float(1 / np.sqrt(max(varies.sum(), 1)))
        return np.where(varies, shrink / np.where(varies, spread, 1), 0).astype(np.float32), shrink

    def apply(self, features: Floats) -> Floats:
        """Scale (rows, width) features. A row of NaN, which stands for absent context, stays NaN."""
        features = self.prepared(features)
        if self.sparse:
            lengths = np.sqrt(np.einsum("ij,ij->i", features, features, dtype=np.float64))
            return np.asarray(features * (1 / np.maximum(lengths, 1e-30)).astype(np.float32)[:, None])
        (factors, shrink), mean = self.factors, self.mean.astype(np.float32)
        bound, scaled = np.float32(CLIP * shrink), np.empty(features.shape, np.float32)
        with np.errstate(over="ignore"):
            for rows in cached_rows(*features.shape):
                part = np.subtract(self._compressed(features[rows]), mean, out=scaled[rows])
                part *= factors
                part.clip(-bound, bound, out=part)
        return scaled

    def fits(self, features: Floats) -> bool:
        """Return whether these rows are still of the size that was measured."""
        if self.preparation and not self.preparation.covers(features):
            return False
        typical = np.median(np.square(self.apply(features)).sum(axis=1))
        return bool(typical < _LONGEST_TYPICAL) and not self.flattens(features)

    def flattens(self, features: Floats) -> bool:
        """Return whether these rows all come out nearly the same."""
        return bool(self.apply(features).var(axis=0).sum() < _LEAST_SPREAD)

    def _compressed(self, features: Floats) -> Floats:
        """Return the features within their `bounds`, and with long tails pulled in."""
        features = features if self.bounds is None else features.clip(*self.bounds)
        if self.knees is None:
            return features
        root = np.abs(features)
        root += self.knees
        return np.asarray(np.divide(features, np.sqrt(root, out=root), out=root))


def rows_measured(width: int) -> int:
    """Return how many rows of this width are enough to measure a scaler on."""
    return max(min(_ROWS_MEASURED, _VALUES_MEASURED // width), 64)


def _is_sparse(width: int, fill: float) -> bool:
    return width > _SPARSE_WIDTH and fill < _SPARSE_FILL


def _winsorised(features: Floats) -> Doubles:
    """Return evenly spaced rows, with values far outside their column's usual range pulled in."""
    rows = features[:: -(-len(features) // rows_measured(features.shape[1]))]
    outliers = min(int(_OUTLIER_SHARE * len(rows)) + 1, (len(rows) - 1) // 2)
    low, high = np.sort(rows, axis=0)[[outliers, -1 - outliers]].astype(np.float64)
    # A column that is nearly always the same, such as a rare word, has no range to go by.
    reach = np.where(high > low, _OUTLIER_RANGES * (high - low), np.inf)
    return np.asarray(rows.clip(low - reach, high + reach))


def _clock_bounds(features: Floats) -> Floats | None:
    """Return the (2, width) range of the columns that only rise or only fall, with no bounds for the others."""
    steps = np.diff(features[:: -(-len(features) // rows_measured(features.shape[1]))], axis=0)
    up, down = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    clocks = np.maximum(up, down) >= _CLOCK_STEPS * (np.minimum(up, down) + 1)
    if not clocks.any():
        return None
    return np.where(clocks, [features.min(axis=0), features.max(axis=0)], [[-np.inf], [np.inf]]).astype(np.float32)


def _skew(rows: Doubles) -> Doubles:
    """Return the size of each column's skewness."""
    centred = rows - rows.mean(axis=0)
    squares = centred * centred
    return np.asarray(np.abs((squares * centred).mean(axis=0)) / np.maximum(squares.mean(axis=0) ** 1.5, 1e-300))
