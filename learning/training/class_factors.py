"""What each class's odds are multiplied by, so that the classes which matter more are predicted more."""

import numpy as np

from ...schemas.arrays import Floats
from ..data.marks import PRESENT, mark_weights
from .held_out import FitData

_SET_TILT = 0.5
"""The power of a class's rarity by which its odds are raised. At 0 it is missed, and at 1 it is named too often."""


def class_factors(data: FitData, class_weights: Floats, *, balanced: bool) -> Floats | None:
    """Return the user's `class_weights`, raised for rare classes if `balanced`, or None if all are 1."""
    factors = class_weights
    if data.marks is not None:
        # In a set, a rare class would hardly ever be predicted at even odds.
        weights = mark_weights(data.marks, data.weights)
        present, absent = (
            (weights * is_counted).sum(axis=0) for is_counted in (data.marks == PRESENT, data.marks != PRESENT)
        )
        factors = class_weights * ((absent + 1) / (present + 1)) ** (1 if balanced else _SET_TILT)
    elif balanced:
        factors = class_weights / data.membership().sum(axis=1).clip(1)
    return None if (factors == 1).all() else np.asarray(factors, np.float32)
