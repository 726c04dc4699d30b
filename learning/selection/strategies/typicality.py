"""Selection by typicality (Bappy, Paul, Tuncel and Roy-Chowdhury, CVPR 2017)."""

from dataclasses import dataclass

import numpy as np

from ....schemas.arrays import Floats, Indices, largest
from ....schemas.learning_settings import TypicalitySettings
from ....schemas.tasks import TaskKey
from ...graph.context import OWN
from ...graph.graph import Kind
from ...graph.variables import task_of_variable
from ...models.probability import entropy, of_class, row_sums, softmax
from ...models.scores import Scores
from .protocol import Pool, Quota


@dataclass(frozen=True)
class Typicality:
    """The strategy `typicality`, which is the paper's Eq. 14.

    It picks rows that are uncertain, unlike their class, or out of place among their parent's children.
    """

    settings: TypicalitySettings

    def select(self, pool: Pool, quota: Quota, rng: np.random.Generator) -> Indices:
        """Return the rows of most worth. Without a rate, take enough to leave only the share ξ of the entropy."""
        scores, settings = pool.scores, self.settings
        bits = pool.measure(scores.entropy)
        in_context = context_atypicality(scores)
        worth = bits.copy()
        for task, positions, places in pool.by_task():
            likeliest = scores.probabilities[task].argmax(axis=1)
            in_features = feature_atypicality(scores.scaled[task][OWN], likeliest, scores.model.tasks[task].class_means)
            feature_term, context_term = _standard(in_features[places]), _standard(in_context[task][places])
            terms = settings.lambda1 * feature_term + settings.lambda2 * context_term
            # The terms' own scales differ by orders of magnitude from one data set to the next.
            worth[positions] += terms * bits[positions].std() / 4
        if quota.fill:
            return largest(worth, quota.limit)
        left = max(settings.xi * float(bits.sum()), settings.xi_floor * len(bits))
        picks = cover(worth - np.float32(settings.beta), bits, left)
        return picks[largest(worth[picks], quota.count(len(picks)))]


def feature_atypicality(features: Floats, classes: Indices, class_means: Floats) -> Floats:
    """Return |D_f| of Eq. 9 per symbol, with the sampled sequence replaced by its expectation."""
    typical = softmax(class_means.copy(), axis=1)
    draws = features if features.min() >= 0 else np.exp(features)
    cross_entropy = -of_class(draws @ np.log2(typical).T, classes) / np.maximum(row_sums(draws), 1e-30)
    return np.abs(cross_entropy - entropy(typical)[classes])


def context_atypicality(scores: Scores) -> dict[TaskKey, Floats]:
    """Return Eq. 12 by task: −log₂ P(child's class parent's class) for a child, and |D| of Eq. 7 for a parent."""
    likeliest = {name: priors.argmax(axis=1) for name, priors in scores.variables.priors.items()}
    atypicality = {task: np.zeros(len(priors), np.float32) for task, priors in scores.priors.items()}
    for relation, (parents, children) in scores.variables.relations.items():
        kind, parent, child = relation
        if kind == Kind.PARENT and relation in scores.model.pair_counts:
            counts = scores.model.pair_counts[relation] + np.float32(0.5)
            given_parent = counts / counts.sum(axis=1, keepdims=True)
            parent_classes = likeliest[parent][parents]
            surprise = -np.log2(given_parent[parent_classes, likeliest[child][children]])
            atypicality[task_of_variable(child)][children] += surprise
            excess = surprise - entropy(given_parent)[parent_classes]
            atypicality[task_of_variable(parent)] += np.abs(np.bincount(parents, excess, len(likeliest[parent])))
    return atypicality


def cover(gain: Floats, bits: Floats, left: float) -> Indices:
    """Return the picks of Eq. 14, as a covering knapsack.

    It takes every positive gain, and then the least loss per bit until only `left` bits remain.
    """
    order = np.argsort(np.where(gain > 0, -np.inf, -gain / np.maximum(bits, 1e-12)), kind="stable")
    remaining = bits.sum(dtype=np.float64) - np.cumsum(bits[order], dtype=np.float64) + bits[order]
    return np.asarray(order[(gain[order] > 0) | (remaining > left + 1e-9)])


def _standard(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / max(values.std(), 1e-9), np.float32)
