"""Simple strategies to compare with. Without a rate, each buys as many labels as there are doubtful rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....schemas.arrays import Floats, Indices, largest
from ....schemas.tasks import TaskKey
from ...graph.context import OWN
from ...models.probability import row_sums
from ...models.scores import Scores
from .protocol import Pool, Quota

_DOUBTFUL_MARGIN = 0.3
"""Between two classes, that is odds of under two to one."""


def margins(pool: Pool) -> Floats:
    """Return each candidate's margin. Doubt about an unknown row says nothing of a border, so its margin is 1."""
    return np.where(pool.scores.unknown[pool.candidates], np.float32(1), pool.measure(pool.scores.margin))


def doubtful(margins: Floats) -> int:
    """Return how many rows have their two likeliest classes close together."""
    return int((margins < _DOUBTFUL_MARGIN).sum())


class Random:
    """Picks candidates at random."""

    def select(self, pool: Pool, quota: Quota, rng: np.random.Generator) -> Indices:
        return rng.permutation(len(pool))[: quota.count(doubtful(margins(pool)))]


@dataclass(frozen=True)
class Ranked:
    """Picks the rows of most `worth`, which gives a number for every row of a task."""

    worth: Callable[[Scores, TaskKey], Floats]

    def select(self, pool: Pool, quota: Quota, rng: np.random.Generator) -> Indices:
        return largest(pool.measure(lambda task: self.worth(pool.scores, task)), quota.count(doubtful(margins(pool))))


def by_margin(scores: Scores, task: TaskKey) -> Floats:
    """Return more for a smaller gap between the two likeliest classes."""
    return -scores.margin(task)


def by_entropy(scores: Scores, task: TaskKey) -> Floats:
    return scores.entropy(task)


def by_density(scores: Scores, task: TaskKey) -> Floats:
    """Return entropy times the mean cosine similarity to the batch, moved from [−1, 1] to [0, 1]."""
    features = scores.scaled[task][OWN]
    directions = features / np.sqrt(row_sums(features * features) + np.float32(1e-12))[:, None]
    return np.asarray(by_entropy(scores, task) * (1 + directions @ directions.mean(axis=0)) / 2)


def by_gradient_length(scores: Scores, task: TaskKey) -> Floats:
    """Return the expected length of a softmax model's gradient: Σ_y p_y·|p − e_y|·|(x, 1)|."""
    probabilities, features = scores.probabilities[task], scores.scaled[task][OWN]
    if scores.model.tasks[task].multi_label:
        # The root of the expected square, since the sets are too many to sum over.
        return np.asarray(np.sqrt(row_sums(probabilities * (1 - probabilities)) * (row_sums(features * features) + 1)))
    errors = np.sqrt(np.maximum(row_sums(probabilities**2)[:, None] - 2 * probabilities + 1, 0))
    return np.asarray(row_sums(probabilities * errors) * np.sqrt(row_sums(features * features) + 1))
