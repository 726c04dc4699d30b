"""One softmax model, fitted with a loss that wrong labels cannot dominate."""

import numpy as np
from scipy.optimize import minimize

from ..schemas.arrays import Doubles, Floats, Indices
from .probability import softmax

_ROBUSTNESS = 0.3
_ITERATIONS = 25


def fit_softmax(features: Floats, labels: Indices, weights: Floats, slack: float, start: Floats) -> Floats:
    """Minimise Σ weight·(1 − p_y^q) / q + |W|² / (2·slack) by L-BFGS.

    `start` and the result are (classes, width + 1), with the bias last.
    """
    each_row = np.arange(len(labels))

    def loss_and_gradient(flat: Doubles) -> tuple[float, Doubles]:
        current = flat.reshape(start.shape).astype(np.float32)
        slopes = current[:, :-1]
        errors = softmax(slopes @ features.T + current[:, -1:], axis=0)
        trust = errors[labels, each_row] ** np.float32(_ROBUSTNESS)
        loss = weights @ (1 - trust) / _ROBUSTNESS + np.vdot(slopes, slopes) / (2 * slack)
        errors[labels, each_row] -= 1
        errors *= weights * trust
        gradient = np.column_stack([errors @ features + slopes / np.float32(slack), errors.sum(axis=1)])
        return float(loss), gradient.ravel().astype(np.float64)

    result = minimize(loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS})
    if not np.isfinite(result.x).all():
        raise ArithmeticError("the softmax fit did not stay finite")
    return np.asarray(result.x.reshape(start.shape), np.float32)
