"""Which columns of a sensor extractor's features are of which kind, for members that read only one kind."""

import re
from functools import lru_cache

import numpy as np

from ...schemas.arrays import Indices
from ...schemas.extraction import window_seconds
from .signals import OF_EACH_SIGNAL, column_kinds

_FAMILIES = {
    "level": r"mean|percentile|deviation|step",
}
"""For each family, how the names of its features begin."""


@lru_cache(maxsize=256)
def families_of(extractor: str, width: int) -> dict[str, Indices]:
    """Return the columns of each family, or nothing unless the features are our own of a sensor.

    The extractor's name gives the number of channels, and the width then tells how they group into sensors.
    """
    counted = re.search(r"-(\d{1,4})ch-", extractor)
    if not (counted and window_seconds(extractor)):
        return {}
    names = _column_names(int(counted[1]), width, full=extractor.endswith("-full"))
    if names is None:
        return {}
    return {
        family: np.flatnonzero([bool(re.match(pattern, name)) for name in names])
        for family, pattern in _FAMILIES.items()
    }


def _column_names(channels: int, width: int, *, full: bool) -> list[str] | None:
    """Return what each column is, by trying each number of two- and three-axis sensors until the width fits."""
    for pairs in range(channels // 2 + 1):
        for triples in range((channels - 2 * pairs) // 3 + 1):
            sensors = channels - 2 * triples - pairs
            kinds = column_kinds(channels, triples, sensors, full=full)
            if sum(count for _, count in kinds) == width:
                return [name for kind, count in kinds for name in _names(kind, count)]
    return None


def _names(kind: str, count: int) -> list[str]:
    return list(OF_EACH_SIGNAL) * (count // len(OF_EACH_SIGNAL)) if kind == "signal" else [kind] * count
