"""Row-wise measures of (rows, classes) probabilities. Entropies are in bits."""

import numpy as np

from ...schemas.arrays import Floats, Indices

TINY = np.float32(1e-30)


def softmax(logits: Floats, axis: int) -> Floats:
    """Turn logits into probabilities in place, and return them. A leading axis is much faster than a short last one."""
    logits -= logits.max(axis=axis, keepdims=True)
    # Denormal numbers are many times slower to multiply.
    np.maximum(logits, np.float32(-60), out=logits)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=axis, keepdims=True)
    return logits


def row_sums(matrix: Floats) -> Floats:
    """Return the sum of each row. A product is faster than `sum` over a short last axis."""
    return matrix @ np.ones(matrix.shape[1], matrix.dtype)


def entropy(probabilities: Floats) -> Floats:
    return np.maximum(-row_sums(probabilities * np.log2(probabilities + TINY)), 0)


def margin(probabilities: Floats) -> Floats:
    """Return the gap between each row's two likeliest classes."""
    best = np.zeros(len(probabilities), np.float32)
    second = best.copy()
    for column in np.ascontiguousarray(probabilities.T):
        np.maximum(second, np.minimum(best, column), out=second)
        np.maximum(best, column, out=best)
    return best - second


def of_class(probabilities: Floats, classes: Indices) -> Floats:
    """Return each row's probability of the given class, which is 0 for a class that the model does not know."""
    known = classes < probabilities.shape[1]
    return np.where(known, probabilities[np.arange(len(classes)), np.where(known, classes, 0)], np.float32(0))


def over_all_classes(probabilities: Floats, present: Indices, class_count: int) -> Floats:
    """Widen (rows, present classes) with zeros for the classes that had no examples."""
    if len(present) == class_count:
        return np.ascontiguousarray(probabilities, np.float32)
    widened = np.zeros((len(probabilities), class_count), np.float32)
    widened[:, present] = probabilities
    return widened
