"""Brings features of any size to rows whose mean squared length is 1."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..schemas.arrays import Doubles, Floats
from .storage import stored

_CLIP = 5
_ROWS_MEASURED = 1_024
_SPARSE_WIDTH = 200
_SPARSE_FILL = 0.15


@stored("scaler")
@dataclass(frozen=True, eq=False)
class Scaler:
    """Running moments of a task's features. Wide, sparse rows get unit length; others a clipped z-score."""

    count: float
    mean: Doubles
    variance: Doubles
    fill: float

    @classmethod
    def blank(cls, width: int) -> Self:
        return cls(0, np.zeros(width), np.zeros(width), 0)

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def sparse(self) -> bool:
        return self.width > _SPARSE_WIDTH and self.fill < _SPARSE_FILL

    def updated(self, features: Floats) -> Self:
        rows = features[:: -(-len(features) // _ROWS_MEASURED)].astype(np.float64)
        count = self.count + len(features)
        new = len(features) / count
        shift = rows.mean(axis=0) - self.mean
        variance = (1 - new) * self.variance + new * rows.var(axis=0) + new * (1 - new) * shift**2
        fill = (1 - new) * self.fill + new * np.count_nonzero(rows) / rows.size
        return type(self)(count, self.mean + new * shift, variance, float(fill))

    def apply(self, features: Floats) -> Floats:
        """Scale (rows, width) features. A row of NaN, which stands for absent context, stays NaN."""
        if self.sparse:
            lengths = np.sqrt(np.einsum("ij,ij->i", features, features, dtype=np.float64))
            return np.asarray(features * (1 / np.maximum(lengths, 1e-30)).astype(np.float32)[:, None])
        spread = np.sqrt(self.variance)
        # Spread at the level of float32 rounding is no signal.
        varies = spread > np.maximum(1e-7 * np.abs(self.mean), 1e-30)
        shrink = 1 / np.sqrt(max(varies.sum(), 1))
        scaled = features - self.mean.astype(np.float32)
        with np.errstate(over="ignore"):
            scaled *= np.where(varies, shrink / np.where(varies, spread, 1), 0).astype(np.float32)
        bound = np.float32(_CLIP * shrink)
        return np.asarray(scaled.clip(-bound, bound, out=scaled))
