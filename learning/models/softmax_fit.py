"""Softmax models on the same rows, fitted side by side with a loss that wrong labels cannot dominate."""

from collections import deque
from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh

from ...schemas.arrays import Floats
from ..data.marks import Targets
from .probability import softmax
from .set_model import set_loss

_ROBUSTNESS = np.float32(0.3)
"""q of the generalised cross-entropy (Zhang and Sabuncu, 2018). At 0 one wrong label's loss has no bound."""
_BIAS_RIDGE = 0.05
"""Just enough to keep the biases finite when the classes are separable."""
_CURVATURE = 0.05
"""A typical p·(1 − p), by which the features' covariance stands in for the Hessian."""
_LARGEST_DECOMPOSED = 600
_ROWS_MEASURED = 1_500
"""These bound the cost of the preconditioner, which is cubic in the width and need only be rough."""
_STEPS_REMEMBERED = 6
_TOLERANCE = 5e-4
"""A smaller relative gain is near the rounding of a float32 sum."""


def fit_softmax(
    features: Floats, labels: Targets, weights: Floats, inverse_penalties: Floats, start: Floats, iterations: int
) -> Floats:
    """For each inverse penalty C, minimise Σ weight·(1 − p_y^q) / q + |W|² / 2C.

    `start` and the result are (models, classes, width + 1), with the bias last. With marks for `labels`, the models
    are those of `set_model`.
    """
    rows, width = features.shape
    mean = features.mean(axis=0)
    features = features - mean
    slopes: Floats = start[..., :-1]
    bias: Floats = start[..., -1] + slopes @ mean
    if rows < width and rows <= _LARGEST_DECOMPOSED:
        # The best slopes lie in the span of the rows, which is the smaller space.
        energy, axes = principal_axes(features @ features.T)
        to_span: Floats = np.divide(axes, np.sqrt(energy))
        inner = _fit(
            axes * np.sqrt(energy),
            labels,
            weights,
            inverse_penalties,
            _times(slopes, features.T) @ to_span,
            bias,
            iterations,
            energy,
        )
        slopes, bias = _times(inner[..., :-1] @ to_span.T, features), inner[..., -1]
    else:
        sample = features[:: -(-rows // _ROWS_MEASURED)]
        energy, axes = np.einsum("ij,ij->j", sample, sample), None
        if width <= _LARGEST_DECOMPOSED:
            energy, axes = eigh(sample.T @ sample, driver="evd")
        energy = np.maximum(energy, 0) * np.float32(rows / len(sample))
        inner = _fit(features, labels, weights, inverse_penalties, slopes, bias, iterations, energy, axes)
        slopes, bias = inner[..., :-1], inner[..., -1]
    result = np.concatenate([slopes, (bias - slopes @ mean)[..., None]], axis=2)
    if not np.isfinite(result).all():
        raise ArithmeticError("the softmax fit did not stay finite")
    return result


def principal_axes(products: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues of a matrix of inner products that stand above rounding, and their vectors as columns."""
    values, vectors = eigh(products, driver="evd")
    kept = values > max(1e-6 * values[-1], 1e-12)
    return values[kept], vectors[:, kept]


def leading_axes(rows: Floats, count: int) -> Floats:
    """Up to `count` directions in which a few centred rows vary most, as columns."""
    energy, vectors = (each[..., -count:] for each in principal_axes(rows @ rows.T))
    return np.asarray(rows.T @ (vectors / np.sqrt(energy)), np.float32)


def _fit(
    features: Floats,
    labels: Targets,
    weights: Floats,
    inverse_penalties: Floats,
    slopes: Floats,
    bias: Floats,
    iterations: int,
    energy: Floats,
    axes: Floats | None = None,
) -> Floats:
    """`energy` is the features' sum of squares along each of `axes`, or along each column."""
    measure = _class_loss(labels, weights) if labels.ndim == 1 else set_loss(labels, weights, float(_ROBUSTNESS))
    ridge: Floats = np.repeat(1 / inverse_penalties[:, None, None], features.shape[1] + 1, axis=2)
    ridge[..., -1] = _BIAS_RIDGE
    inverse_curvature: Floats = np.reciprocal(ridge + _CURVATURE * np.append(energy, len(labels)), dtype=np.float32)

    def loss_and_gradient(point: Floats) -> tuple[Floats, Floats]:
        errors = _times(point[..., :-1], features.T)
        errors += point[..., -1:]
        loss, errors = measure(errors)
        gradient: Floats = point * ridge
        loss += _dots(point, gradient).ravel() / 2
        gradient[..., :-1] += _times(errors, features)
        gradient[..., -1] += errors.sum(axis=2)
        return loss, gradient

    def precondition(gradient: Floats) -> Floats:
        result: Floats = gradient * inverse_curvature
        if axes is not None:
            result[..., :-1] = _times(_times(gradient[..., :-1], axes) * inverse_curvature[..., :-1], axes.T)
        return result

    return _minimise(loss_and_gradient, precondition, np.concatenate([slopes, bias[..., None]], axis=2), iterations)


def _class_loss(labels: Targets, weights: Floats) -> Callable[[Floats], tuple[Floats, Floats]]:
    """From (models, classes, rows) logits to each model's loss, and its gradient by the logits."""
    each_row = np.arange(len(labels))

    def measure(logits: Floats) -> tuple[Floats, Floats]:
        errors = softmax(logits, axis=1)
        right = errors[:, labels, each_row]
        trust = np.exp(_ROBUSTNESS * np.log(right))
        errors[:, labels, each_row] = right - 1
        errors *= (weights * trust)[:, None]
        return (weights * (1 - trust)).sum(axis=1) / _ROBUSTNESS, errors

    return measure


def _minimise(
    objective: Callable[[Floats], tuple[Floats, Floats]],
    precondition: Callable[[Floats], Floats],
    point: Floats,
    iterations: int,
) -> Floats:
    """L-BFGS on each model at once. SciPy's takes one model, in float64 and without a preconditioner.

    In place of a line search, a model whose loss would rise stays put and takes a shorter step next time.
    """
    loss, gradient = objective(point)
    history: deque[tuple[Floats, Floats, Floats]] = deque(maxlen=_STEPS_REMEMBERED)
    scale, length = np.full((len(point), 1, 1), 0.4, np.float32), np.ones((len(point), 1, 1), np.float32)
    for _ in range(iterations):
        step, alphas = -gradient, []
        for moved, turned, rho in reversed(history):
            alphas.append(rho * _dots(moved, step))
            step -= alphas[-1] * turned
        step = scale * precondition(step)
        for (moved, turned, rho), alpha in zip(history, reversed(alphas), strict=True):
            step += (alpha - rho * _dots(turned, step)) * moved
        step *= length
        new_loss, new_gradient = objective(point + step)
        turned = new_gradient - gradient
        bend = _dots(step, turned)
        convex = bend > 1e-10
        history.append((step, turned, np.asarray(convex / np.maximum(bend, 1e-10), np.float32)))
        scale = np.where(convex, bend / np.maximum(_dots(turned, precondition(turned)), 1e-20), scale)
        better = (new_loss < loss)[:, None, None]
        settled = (np.abs(loss - new_loss) < _TOLERANCE * loss).all()
        point, gradient = np.where(better, point + step, point), np.where(better, new_gradient, gradient)
        loss, length = np.fmin(loss, new_loss), np.where(better, np.minimum(2 * length, 1), length / 3)
        if settled:
            break
    return point


def _dots(one: Floats, other: Floats) -> Floats:
    return one.reshape(len(one), 1, -1) @ other.reshape(len(one), -1, 1)


def _times(stacked: Floats, matrix: Floats) -> Floats:
    """`stacked @ matrix` as one product, which reads `matrix` once for all the models."""
    models, classes, width = stacked.shape
    return (stacked.reshape(models * classes, width) @ matrix).reshape(models, classes, -1)
