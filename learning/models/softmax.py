"""Softmax models that read the same blocks, and differ in the strength of their L2 penalty."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ...schemas.arrays import Floats, Indices
from ..data.marks import Targets
from ..data.storage import stored
from ..graph.context import Blocks
from .classifier import NARROW, FitData, evenly_by_class
from .probability import softmax
from .set_model import SIZES, marginals
from .softmax_fit import fit_softmax, principal_axes
from .spreading import with_spread_labels

LANDMARKS = 256
"""Scoring time grows with them, and most streams buy only a few times as many labels."""
_SET_SHARPNESS = 2
"""A narrower kernel gains about half a point of macro F1 on sets."""
_SHRINKAGE = 0.5
"""How far the covariance within classes is drawn towards a sphere, since few labels measure it badly."""


class GroupSpec(NamedTuple):
    """A `kernel` group reads a row's closeness to landmarks. A `pseudo` one also learns from pseudo-labels.

    A `spread` one reads OWN, and also learns from the unlabelled rows that the labels spread to.
    """

    blocks: list[str]
    inverse_penalties: tuple[float, ...]
    kernel: bool = False
    pseudo: bool = False
    spread: bool = False


@stored("landmarks")
@dataclass(frozen=True, eq=False)
class Landmarks:
    """Nyström features for the Gaussian kernel exp(−sharpness·d²).

    With a `metric`, rows are first multiplied by it, so that directions in which a class varies count for less.
    """

    rows: Floats
    sharpness: float
    metric: Floats | None = None

    @classmethod
    def among(cls, features: Floats, labels: Indices, sharpness: float = 1) -> Self:
        shuffled = np.random.default_rng(0).permutation(len(features))
        rows = features[shuffled[evenly_by_class(labels[shuffled], LANDMARKS)]]
        metric = within_class_whitening(features, labels) if features.shape[1] <= NARROW else None
        spread = (rows if metric is None else rows @ metric).var(axis=0).sum()
        return cls(rows, sharpness / max(2 * float(spread), 1e-6), metric)

    def closeness(self, features: Floats) -> Floats:
        """(rows, landmarks)."""
        rows, features = (each if self.metric is None else each @ self.metric for each in (self.rows, features))
        exponent = features @ (np.float32(2 * self.sharpness) * rows.T)
        exponent -= np.float32(self.sharpness) * np.einsum("ij,ij->i", rows, rows)
        exponent -= np.float32(self.sharpness) * np.einsum("ij,ij->i", features, features)[:, None]
        return np.asarray(np.exp(exponent.clip(-30, 0, out=exponent), out=exponent))


@stored("family", taught="pseudo", slacks="inverse_penalties")
@dataclass(frozen=True, eq=False)
class SoftmaxGroup:
    """`coefficients` are (members, classes, inputs + 1), with the bias last. For sets, see `set_model`."""

    blocks: list[str]
    inverse_penalties: Floats
    pseudo: bool
    landmarks: Landmarks | None
    coefficients: Floats
    multi_label: bool = False
    spread: bool = False

    @property
    def members(self) -> int:
        return len(self.inverse_penalties)

    @classmethod
    def blank(cls, spec: GroupSpec, data: FitData, classes: int) -> Self:
        human, landmarks = ~data.pseudo, None
        if spec.kernel:
            sharpness = 1 if data.marks is None else _SET_SHARPNESS
            landmarks = Landmarks.among(_joined(data.scaled, spec.blocks)[human], data.labels[human], sharpness)
        inputs = len(landmarks.rows) if landmarks else sum(data.scalers[name].width for name in spec.blocks)
        outputs = classes if data.marks is None else classes + SIZES
        zeros = np.zeros((len(spec.inverse_penalties), outputs, inputs + 1), np.float32)
        return cls(
            spec.blocks,
            np.array(spec.inverse_penalties, np.float32),
            spec.pseudo,
            landmarks,
            zeros,
            data.marks is not None,
            spec.spread,
        )

    def fitted(self, data: FitData, labels: Targets, iterations: int, members: Indices) -> Self:
        """Go on from these members' present coefficients. `labels` number the classes that are present."""
        features, weights = _joined(data.scaled, self.blocks), data.weights
        if not self.pseudo and data.pseudo.any():
            features, labels, weights = features[~data.pseudo], labels[~data.pseudo], weights[~data.pseudo]
        if self.spread and data.unlabelled is not None:
            features, labels, weights = with_spread_labels(features, labels, weights, data.unlabelled)
        coefficients, penalties = self.coefficients.copy(), self.inverse_penalties[members]
        if not self.landmarks:
            coefficients[members] = fit_softmax(features, labels, weights, penalties, coefficients[members], iterations)
            return replace(self, coefficients=coefficients)
        energy, axes = principal_axes(self.landmarks.closeness(self.landmarks.rows))
        whitening: Floats = np.divide(axes, np.sqrt(energy))
        start = _slopes_times(coefficients[members], whitening * energy)
        whitened = self.landmarks.closeness(features) @ whitening
        result = fit_softmax(whitened, labels, weights, penalties, start, iterations)
        coefficients[members] = _slopes_times(result, whitening.T)
        return replace(self, coefficients=coefficients)

    def probabilities(self, scaled: Blocks, members: Indices) -> Floats:
        """(members, classes, rows)."""
        stacked = self.coefficients[members].reshape(-1, self.coefficients.shape[2])
        inputs = (
            [self.landmarks.closeness(_joined(scaled, self.blocks))]
            if self.landmarks
            else [scaled[name] for name in self.blocks]
        )
        *slopes, bias = np.split(stacked, np.cumsum([each.shape[1] for each in inputs]), axis=1)
        logits = sum((part @ each.T for part, each in zip(slopes, inputs, strict=True)), bias)
        logits = logits.reshape(len(members), -1, len(inputs[0]))
        return marginals(logits) if self.multi_label else softmax(logits, axis=1)


def within_class_whitening(features: Floats, labels: Indices) -> Floats:
    membership = (labels == np.unique(labels)[:, None]).astype(np.float32)
    residuals = features - membership.T @ (membership @ features / membership.sum(axis=1, keepdims=True))
    energy, axes = np.linalg.eigh(residuals.T @ residuals)
    return np.asarray(axes / np.sqrt((1 - _SHRINKAGE) * energy / max(energy.mean(), 1e-12) + _SHRINKAGE), np.float32)


def _joined(scaled: Blocks, names: list[str]) -> Floats:
    return scaled[names[0]] if len(names) == 1 else np.hstack([scaled[name] for name in names])


def _slopes_times(coefficients: Floats, matrix: Floats) -> Floats:
    return np.concatenate([coefficients[..., :-1] @ matrix, coefficients[..., -1:]], axis=2)
