"""Simple strategies to compare with. Without a rate, each buys as many labels as there are doubtful rows."""

import numpy as np

from ...schemas.arrays import Floats, Indices, largest
from ..probability import margin
from .protocol import Pool, Quota

_DOUBTFUL_MARGIN = 0.3


def margins(pool: Pool) -> Floats:
    return pool.measure(lambda task: margin(pool.scores.probabilities[task]))


def doubtful(gaps: Floats) -> int:
    """How many rows have their two likeliest classes close together."""
    return int((gaps < _DOUBTFUL_MARGIN).sum())


class Random:
    def select(self, pool: Pool, quota: Quota, rng: np.random.Generator) -> Indices:
        return rng.permutation(len(pool))[: quota.count(doubtful(margins(pool)))]


class Margin:
    """Best versus second best."""

    def select(self, pool: Pool, quota: Quota, rng: np.random.Generator) -> Indices:
        gaps = margins(pool)
        return largest(-gaps, quota.count(doubtful(gaps)))
