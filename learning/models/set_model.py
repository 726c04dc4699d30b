"""A distribution over sets: p(y) ∝ exp(Σ y_c·f_c + g₀·[y is empty] + g₁·[y has one class]).

Without g the classes would be independent. With it, the model can learn that they seldom come together, as a softmax
assumes, or that many samples have none.

A `Softmax` member uses it in a multi-label task.
"""

from collections.abc import Callable

import numpy as np

from ...schemas.arrays import Doubles, Floats
from ..data.marks import PRESENT, UNKNOWN, Targets, mark_weights

SIZES = 2
"""Logits are (classes + SIZES, rows), with g₀ and g₁ last."""
LARGEST_LOGIT = 15
_SURE = 1 - 1e-12
"""Chances stay off 1, which is divided by."""
_ROBUST_CLASSES = 6
"""A set's likelihood falls with each class, so past this many the robustness is spread over them."""
_VALUES_AT_ONCE = 2**18
"""This bounds the float64 copies made in scoring."""


def marginals(logits: Floats) -> Floats:
    """Return each class's (classes, rows) chance of being in the set."""
    parts = np.array_split(logits, logits.size // _VALUES_AT_ONCE + 1, axis=1)
    return np.concatenate([_expected(*_split(part))[0][:-SIZES].clip(0, 1) for part in parts], 1, dtype=np.float32)


def set_loss(marks: Targets, weights: Floats, robustness: float) -> Callable[[Floats], tuple[float, Floats]]:
    """Return the function from logits to Σ weight·(1 − p^q) / q and its gradient. p sums over the unknown marks."""
    unknown, present = marks.T == UNKNOWN, marks.T == PRESENT
    assumed_absent = np.where(unknown, mark_weights(marks, weights).T, 0)
    q = robustness * min(_ROBUST_CLASSES / len(present), 1)

    def measure(logits: Floats) -> tuple[float, Floats]:
        chances, size_odds = _split(logits)
        # The gradient is what the model expects of each class and size, less what it expects given the known marks.
        unconditional, total = _expected(chances, size_odds)
        conditional, allowed = _expected(np.where(unknown, chances, present * _SURE), size_odds)
        likelihood = np.log(np.where(unknown, 1, np.where(present, chances, 1 - chances))).sum(axis=0)
        trust = np.exp(q * (likelihood + np.log(allowed / total)))
        errors = (unconditional - conditional) * (weights * trust)
        errors[:-SIZES] += assumed_absent * chances
        loss = weights @ (1 - trust) / q - (assumed_absent * np.log1p(-chances)).sum()
        return float(loss), errors.astype(np.float32)

    return measure


def _split(logits: Floats) -> tuple[Doubles, Doubles]:
    """Return each class's chance if the classes were independent, and the odds of the two sizes."""
    odds = np.exp(logits.clip(-LARGEST_LOGIT, LARGEST_LOGIT), dtype=np.float64)
    return odds[:-SIZES] / (1 + odds[:-SIZES]), odds[-SIZES:]


def _expected(chances: Doubles, size_odds: Doubles) -> tuple[Doubles, Doubles]:
    """Return the chance of each class and size, and the sum that normalises them, from independent chances."""
    none = (1 - chances).prod(axis=0)
    alone = none * chances / (1 - chances)
    sizes = np.stack([none, alone.sum(axis=0)])
    total = 1 + (sizes * (size_odds - 1)).sum(axis=0)
    return np.concatenate([chances + alone * (size_odds[1] - 1), sizes * size_odds]) / total, total
