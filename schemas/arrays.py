"""Names for the kinds of array in use, and a few operations on them that all layers need."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Indices = NDArray[np.int64]
Keys = NDArray[np.int64]
"""64-bit hashes, signed so that SQL can hold them."""
Mask = NDArray[np.bool_]

_CACHED_VALUES = 2**16


def no_indices() -> Indices:
    return np.empty(0, np.int64)


def cached_rows(count: int, width: int) -> list[slice]:
    """Return slices of `count` rows that each fit the processor's cache, for work that passes over each value often."""
    step = max(_CACHED_VALUES // max(width, 1), 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def find(keys: Keys, wanted: Keys) -> Indices:
    """Return the index in `keys` of each wanted key, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys)
    places = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    return np.where(keys[places] == wanted, places, -1)


def largest(scores: Floats | Doubles, count: int) -> Indices:
    """Return the indices of the `count` largest scores, largest first."""
    top = np.argpartition(-scores, count)[:count] if count < len(scores) else np.arange(len(scores))
    return top[np.argsort(-scores[top], kind="stable")]
