"""The linear and the kernel member. Both are softmax models, with a loss that wrong labels cannot dominate."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ...schemas.arrays import Floats, Indices
from ..data.scaling import NARROW
from ..data.storage import stored
from .examples import Examples, evenly_by_class
from .probability import softmax
from .set_model import SIZES, marginals
from .softmax_fit import fit_softmax, principal_axes

LANDMARKS = 256
"""Scoring time grows with them, and most streams buy only a few times as many labels."""
_SET_SHARPNESS = 2
"""A narrower kernel gains about half a point of macro F1 on sets."""
_LEAST_RELEVANT = 0.003
"""Of the best column's factor. A column under this changes nothing, and is not computed."""
_SHRINKAGE = 0.5
"""How far the covariance within classes is drawn towards a sphere, since few labels measure it badly."""


@stored("softmax")
@dataclass(frozen=True, eq=False)
class Softmax:
    """A linear model. `coefficients` are (classes, columns + 1), with the bias last. For sets, see `set_model`."""

    coefficients: Floats
    multi_label: bool = False

    @classmethod
    def fit(
        cls, examples: Examples, previous: Self | None, *, inverse_penalty: float, by_relevance: bool = False
    ) -> Self:
        """Fit with an L2 penalty of |W|² / 2·`inverse_penalty`, going on from the `previous` model if there is one.

        With `by_relevance`, a column costs less the better it parts the classes by itself, so that hundreds of
        useless columns do not drown a few good ones.
        """
        features, targets, weights = examples.features, examples.targets, examples.weights
        start = previous.coefficients if previous else _zeros(examples, features.shape[1])
        if not by_relevance:
            return cls(fit_softmax(features, targets, weights, inverse_penalty, start), examples.multi_label)
        columns, scales = _relevant_columns(examples)
        start = np.column_stack([start[:, columns] / scales, start[:, -1]])
        fitted = fit_softmax(features[:, columns] * scales, targets, weights, inverse_penalty, start)
        coefficients = _zeros(examples, features.shape[1])
        coefficients[:, columns], coefficients[:, -1] = fitted[:, :-1] * scales, fitted[:, -1]
        return cls(coefficients, examples.multi_label)

    def probabilities(self, features: Floats) -> Floats:
        """Return (rows, classes) probabilities for (rows, columns) features."""
        # Classes first, since a softmax is much faster over a leading axis.
        logits = self.coefficients[:, :-1] @ features.T
        logits += self.coefficients[:, -1:]
        return (marginals(logits) if self.multi_label else softmax(logits, axis=0)).T


@stored("spread-softmax")
class SpreadSoftmax(Softmax):
    """A linear model that also learns from the unlabelled rows which the labels spread to."""

    @classmethod
    def fit(cls, examples: Examples, previous: Self | None, **options: Any) -> Self:
        """Fit as `Softmax` does, on all the rows of the examples' graph with their spread labels."""
        if examples.graph and examples.places is not None:
            labels, weights = examples.graph.spread(examples.places, examples.labels, examples.weights)
            examples = Examples(examples.graph.rows, labels, labels, weights, examples.class_count)
        return super().fit(examples, previous, **options)


@stored("landmarks")
@dataclass(frozen=True, eq=False)
class Landmarks:
    """Nyström features for the Gaussian kernel exp(−sharpness·d²).

    With a `metric`, rows are first multiplied by it, so that directions in which a class varies count for less.
    With `columns`, only those are read, each times one of the `scales`.
    """

    rows: Floats
    sharpness: float
    metric: Floats | None = None
    columns: Indices | None = None
    scales: Floats | None = None

    @classmethod
    def among(cls, examples: Examples, *, by_relevance: bool) -> Self:
        """Return landmarks drawn evenly from the examples' classes, with a kernel as wide as their mean distance."""
        features, labels = examples.features, examples.labels
        shuffled = np.random.default_rng(0).permutation(len(features))
        rows = features[shuffled[evenly_by_class(labels[shuffled], LANDMARKS)]]
        if features.shape[1] <= NARROW:
            landmarks = cls(rows, 1, within_class_whitening(features, labels))
        elif by_relevance:
            landmarks = cls(rows, 1, None, *_relevant_columns(examples))
        else:
            landmarks = cls(rows, 1)
        mean_distance = max(2 * float(landmarks.placed(rows).var(axis=0).sum()), 1e-6)
        return replace(landmarks, sharpness=(_SET_SHARPNESS if examples.multi_label else 1) / mean_distance)

    def placed(self, features: Floats) -> Floats:
        """Return the rows in the space where distances are measured."""
        if self.metric is not None:
            return features @ self.metric
        if self.columns is not None and self.scales is not None:
            return features.take(self.columns, axis=1) * self.scales
        return features

    def closeness(self, features: Floats) -> Floats:
        """Return the kernel's (rows, landmarks) values."""
        rows, features = self.placed(self.rows), self.placed(features)
        exponent = features @ (np.float32(2 * self.sharpness) * rows.T)
        exponent -= np.float32(self.sharpness) * np.einsum("ij,ij->i", rows, rows)
        exponent -= np.float32(self.sharpness) * np.einsum("ij,ij->i", features, features)[:, None]
        return np.asarray(np.exp(exponent.clip(-30, 0, out=exponent), out=exponent))


@stored("kernel-softmax")
@dataclass(frozen=True, eq=False)
class KernelSoftmax:
    """A linear model of a row's closeness to some labelled rows, for classes that no line separates."""

    landmarks: Landmarks
    linear: Softmax

    @classmethod
    def fit(
        cls, examples: Examples, previous: Self | None, *, inverse_penalty: float, by_relevance: bool = False
    ) -> Self:
        """Fit as `Softmax` does. A `previous` model that has all its landmarks keeps them, and so starts warm."""
        previous = previous if previous and len(previous.landmarks.rows) == LANDMARKS else None
        landmarks = previous.landmarks if previous else Landmarks.among(examples, by_relevance=by_relevance)
        energy, axes = principal_axes(landmarks.closeness(landmarks.rows))
        whitening: Floats = np.divide(axes, np.sqrt(energy))
        start = previous.linear.coefficients if previous else _zeros(examples, len(landmarks.rows))
        whitened = landmarks.closeness(examples.features) @ whitening
        fitted = fit_softmax(
            whitened, examples.targets, examples.weights, inverse_penalty, _slopes_times(start, whitening * energy)
        )
        return cls(landmarks, Softmax(_slopes_times(fitted, whitening.T), examples.multi_label))

    def probabilities(self, features: Floats) -> Floats:
        return self.linear.probabilities(self.landmarks.closeness(features))


def within_class_whitening(features: Floats, labels: Indices) -> Floats:
    """Return the matrix that makes each class about as wide in every direction."""
    membership = (labels == np.unique(labels)[:, None]).astype(np.float32)
    residuals = features - membership.T @ (membership @ features / membership.sum(axis=1, keepdims=True))
    energy, axes = np.linalg.eigh(residuals.T @ residuals)
    return np.asarray(axes / np.sqrt((1 - _SHRINKAGE) * energy / max(energy.mean(), 1e-12) + _SHRINKAGE), np.float32)


def _relevant_columns(examples: Examples) -> tuple[Indices, Floats]:
    """Return the columns that matter, and their factors: the square of their relevance, for a total variance of 1."""
    relevance = examples.relevance()
    weights = np.square(relevance / relevance.max())
    columns = np.flatnonzero(weights > _LEAST_RELEVANT)
    variance = float(np.square(weights[columns]) @ examples.features[:, columns].var(axis=0))
    return columns, np.asarray(weights[columns] / np.sqrt(max(variance, 1e-12)), np.float32)


def _zeros(examples: Examples, columns: int) -> Floats:
    """Return the coefficients from which a fit without a previous model starts."""
    return np.zeros((examples.class_count + SIZES * examples.multi_label, columns + 1), np.float32)


def _slopes_times(coefficients: Floats, matrix: Floats) -> Floats:
    """Return the coefficients in another basis. The bias stays as it is."""
    return np.column_stack([coefficients[:, :-1] @ matrix, coefficients[:, -1]])
