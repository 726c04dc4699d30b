"""How unlike the labelled rows a row is.

Novelty is the last step of a prediction: it lowers the confidence of unknown rows, and tells `auto` to ask about them.
A row's remoteness is its squared distance from the nearest exemplar, over the limit at which it is unknown.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...schemas.arrays import Floats, Indices, Mask
from ..data.scaling import NARROW
from ..data.storage import stored
from .examples import evenly_by_class
from .softmax import within_class_whitening
from .softmax_fit import leading_axes

EXEMPLARS = 256
_AXES = 32
"""These bound the cost of a row. What lies outside the axes counts in full, against every exemplar."""
_MOST_MEASURED = 1_000
_USUAL_SHARE = 0.9
_TIMES_USUAL = 2
"""A row is unknown at this many times the squared distance within which that share of held-out labels lie."""
_FEW_MEASURED = 3
"""The limit is doubled if it rests on this few rows."""
_LEAST_LIMIT = 0.05
"""Scaled rows lie about 2 apart. Labels that repeat each other must not make every other row unknown."""
FLAT_WIDTH = 8
"""This many equal features are no coincidence."""
FARTHEST = 10
"""The largest remoteness."""
_ROWS_AT_ONCE = 1_024
"""Their distances then fit in the cache."""


@stored("novelty")
@dataclass(frozen=True, eq=False)
class Novelty:
    """Squared distance to the nearest of some labelled rows, after the `metric` and along the `axes`, if any.

    With `knows_flat`, some labelled row has one value in every feature.
    """

    metric: Floats | None
    axes: Floats | None
    centre: Floats
    exemplars: Floats
    limit: float = 1
    knows_flat: bool = False

    @classmethod
    def fit(cls, raw: Floats, scaled: Floats, labels: Indices, is_held_out: Mask, seen_at: Indices) -> Self | None:
        """Fit on labelled rows. The limit comes from how far those that are held out lie from the others."""
        if not is_held_out.any():
            return None
        order = np.argsort(seen_at, kind="stable")
        scaled, labels, is_tested = scaled[order], labels[order], is_held_out[order]
        distances = cls._among(scaled[~is_tested], labels[~is_tested]).distances(scaled[is_tested][-_MOST_MEASURED:])
        limit = _TIMES_USUAL * (1 + _FEW_MEASURED / len(distances)) * float(np.quantile(distances, _USUAL_SHARE))
        whole = cls._among(scaled, labels)
        return replace(whole, limit=max(limit, _LEAST_LIMIT), knows_flat=bool(_flat(raw).any()))

    @classmethod
    def _among(cls, scaled: Floats, labels: Indices) -> Self:
        """Return the measure for these labelled rows, as yet without a limit."""
        metric = within_class_whitening(scaled, labels) if scaled.shape[1] <= NARROW else None
        rows = scaled[evenly_by_class(labels, EXEMPLARS)]
        centre = rows.mean(axis=0)
        rows = rows - centre
        rows = rows if metric is None else rows @ metric
        if rows.shape[1] <= _AXES:
            return cls(metric, None, centre, rows)
        axes = leading_axes(rows, _AXES)
        return cls(metric, axes, centre, rows @ axes)

    def placed(self, scaled: Floats) -> Floats:
        """Return the rows in the space where distances are measured."""
        rows = scaled - self.centre
        return rows if self.metric is None else rows @ self.metric

    def distances(self, scaled: Floats) -> Floats:
        """Return each scaled row's squared distance to the nearest exemplar."""
        distances, doubled = np.empty(len(scaled), np.float32), -2 * self.exemplars
        lengths = np.einsum("ij,ij->i", self.exemplars, self.exemplars)[:, None]
        for start in range(0, len(scaled), _ROWS_AT_ONCE):
            rows = self.placed(scaled[start : start + _ROWS_AT_ONCE])
            partial = doubled @ (rows if self.axes is None else rows @ self.axes).T
            partial += lengths
            distances[start : start + _ROWS_AT_ONCE] = partial.min(axis=0) + np.einsum("ij,ij->i", rows, rows)
        return distances.clip(0)

    def remoteness(self, raw: Floats, scaled: Floats) -> Floats:
        """Return each row's distance over the limit, which is above 1 for a row that is unknown.

        A dead sensor's zeros may lie amid the classes, so they are looked for in the `raw` features.
        """
        remoteness = (self.distances(scaled) / np.float32(self.limit)).clip(1e-6, FARTHEST)
        return remoteness if self.knows_flat else np.where(_flat(raw), np.float32(FARTHEST), remoteness)


def novelty_of(remoteness: Floats, confidence: Floats) -> Floats:
    """Return each row's novelty, from 0 to 1.

    It is over a half just where a row is unknown. Of the others, a doubtful one is more novel.
    """
    odds = remoteness ** np.where(remoteness > 1, np.float32(2), 2 * confidence.clip(0.05))
    return np.asarray(odds / (1 + odds), np.float32)


def known_share(remoteness: Floats) -> Floats:
    """Return what is left of each row's confidence: all for ordinary rows, and under half for unknown ones."""
    return np.asarray(np.minimum(0.5 / remoteness**3, 1), np.float32)


def nearest_distances(features: Floats, others: Floats) -> Floats:
    """Return each row's squared distance to the nearest of the others."""
    partial = np.einsum("ij,ij->i", others, others)[:, None] - 2 * others @ features.T
    return np.asarray(partial.min(axis=0) + np.einsum("ij,ij->i", features, features))


def _flat(raw: Floats) -> Mask:
    """Return which rows have one value in every feature."""
    flat: Mask = (raw[:, 0] == raw[:, -1]) & (raw.shape[1] >= FLAT_WIDTH)
    flat[flat] = (raw[flat] == raw[flat, :1]).all(axis=1)
    return flat
