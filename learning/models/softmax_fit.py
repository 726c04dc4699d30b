"""Fits a softmax model, with a loss that wrong labels cannot dominate."""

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
"""This bounds the cost of the preconditioner, which is cubic in the width and need only be rough."""
_ITERATIONS = 25
"""With the preconditioner, this comes within 2% of the least loss."""
_LARGE_ROWS, _ITERATIONS_WHEN_LARGE = 4_000, 4
"""A large set changes little between fits, so a warm start is nearly there."""

_Objective = Callable[[Floats], tuple[float, Floats]]
"""Gives the loss at a point, and its gradient."""


def fit_softmax(features: Floats, labels: Targets, weights: Floats, inverse_penalty: float, start: Floats) -> Floats:
    """Minimise Σ weight·(1 − p_y^q) / q + |W|² / 2C, where C is the `inverse_penalty`.

    `start` and the result are (classes, width + 1), with the bias last. With marks for `labels`, the model is that
    of `set_model`.
    """
    rows, width = features.shape
    iterations = _ITERATIONS_WHEN_LARGE if rows >= _LARGE_ROWS and start.any() else _ITERATIONS
    mean = features.mean(axis=0)
    features = features - mean
    slopes: Floats = start[:, :-1]
    bias: Floats = start[:, -1] + slopes @ mean
    if rows < width and rows <= _LARGEST_DECOMPOSED:
        # The best slopes lie in the span of the rows, which is the smaller space.
        energy, axes = principal_axes(features @ features.T)
        to_span: Floats = np.divide(axes, np.sqrt(energy))
        first = np.column_stack([slopes @ features.T @ to_span, bias])
        fitted = _fit(axes * np.sqrt(energy), labels, weights, inverse_penalty, first, iterations, energy)
        slopes = fitted[:, :-1] @ to_span.T @ features
    else:
        sample = features[:: rows // (2 * _LARGEST_DECOMPOSED) + 1]
        energy, axes = np.einsum("ij,ij->j", sample, sample), None
        if width <= _LARGEST_DECOMPOSED:
            energy, axes = eigh(sample.T @ sample, driver="evd")
        energy = np.maximum(energy, 0) * np.float32(rows / len(sample))
        first = np.column_stack([slopes, bias])
        fitted = _fit(features, labels, weights, inverse_penalty, first, iterations, energy, axes)
        slopes = fitted[:, :-1]
    result = np.column_stack([slopes, fitted[:, -1] - slopes @ mean])
    if not np.isfinite(result).all():
        raise ArithmeticError("the softmax fit did not stay finite")
    return result


def principal_axes(products: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues of a matrix of inner products that stand above rounding, and their vectors as columns."""
    values, vectors = eigh(products, driver="evd")
    kept = values > max(1e-6 * values[-1], 1e-12)
    return values[kept], vectors[:, kept]


def leading_axes(rows: Floats, count: int) -> Floats:
    """Return up to `count` directions in which a few centred rows vary most, as columns."""
    energy, vectors = principal_axes(rows @ rows.T)
    energy, vectors = energy[-count:], vectors[:, -count:]
    return np.asarray(rows.T @ (vectors / np.sqrt(energy)), np.float32)


def _fit(
    features: Floats,
    labels: Targets,
    weights: Floats,
    inverse_penalty: float,
    start: Floats,
    iterations: int,
    energy: Floats,
    axes: Floats | None = None,
) -> Floats:
    """Fit centred features. `energy` is their sum of squares along each of `axes`, or along each column."""
    measure = _class_loss(labels, weights) if labels.ndim == 1 else set_loss(labels, weights, float(_ROBUSTNESS))
    ridge = np.full(features.shape[1] + 1, 1 / inverse_penalty, np.float32)
    ridge[-1] = _BIAS_RIDGE
    inverse_curvature: Floats = np.reciprocal(ridge + _CURVATURE * np.append(energy, len(labels)), dtype=np.float32)

    def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
        logits = point[:, :-1] @ features.T
        logits += point[:, -1:]
        loss, errors = measure(logits)
        gradient: Floats = point * ridge
        loss += float(np.vdot(point, gradient)) / 2
        gradient[:, :-1] += errors @ features
        gradient[:, -1] += errors.sum(axis=1)
        return loss, gradient

    def precondition(gradient: Floats) -> Floats:
        result: Floats = gradient * inverse_curvature
        if axes is not None:
            result[:, :-1] = (gradient[:, :-1] @ axes * inverse_curvature[:-1]) @ axes.T
        return result

    return _minimise(loss_and_gradient, precondition, start, iterations)


def _class_loss(labels: Targets, weights: Floats) -> _Objective:
    """Return the function from (classes, rows) logits to the loss, and its gradient by the logits."""
    rows = np.arange(len(labels))

    def measure(logits: Floats) -> tuple[float, Floats]:
        errors = softmax(logits, axis=0)
        right = errors[labels, rows]
        trust = np.exp(_ROBUSTNESS * np.log(right))
        errors[labels, rows] = right - 1
        errors *= weights * trust
        return float(weights @ (1 - trust) / _ROBUSTNESS), errors

    return measure


def _minimise(
    objective: _Objective, precondition: Callable[[Floats], Floats], point: Floats, iterations: int
) -> Floats:
    """Run L-BFGS. SciPy's works in float64 and without a preconditioner, and takes several times as long.

    In place of a line search, a step that would raise the loss is not taken, and the next is shorter.
    """
    loss, gradient = objective(point)
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=6)
    scale, length = 0.4, 1.0
    for _ in range(iterations):
        step = _direction(gradient, history, precondition, scale)
        step *= length
        new_loss, new_gradient = objective(point + step)
        gradient_change = new_gradient - gradient
        curvature = float(np.vdot(step, gradient_change))
        if curvature > 1e-10:
            history.append((step, gradient_change, 1 / curvature))
            scale = curvature / max(float(np.vdot(gradient_change, precondition(gradient_change))), 1e-20)
        # A smaller relative gain is near the rounding of a float32 sum.
        is_settled = abs(loss - new_loss) < 5e-4 * loss
        if new_loss < loss:
            point, loss, gradient, length = point + step, new_loss, new_gradient, min(2 * length, 1)
        else:
            length /= 3
        if is_settled:
            break
    return point


def _direction(
    gradient: Floats,
    history: deque[tuple[Floats, Floats, float]],
    precondition: Callable[[Floats], Floats],
    scale: float,
) -> Floats:
    """Return the next step by L-BFGS's two loops, from the last steps and how each turned the gradient."""
    step, alphas = -gradient, []
    for past_step, gradient_change, rho in reversed(history):
        alphas.append(rho * float(np.vdot(past_step, step)))
        step -= alphas[-1] * gradient_change
    step = precondition(step)
    step *= scale
    for (past_step, gradient_change, rho), alpha in zip(history, reversed(alphas), strict=True):
        step += (alpha - rho * float(np.vdot(gradient_change, step))) * past_step
    return step
