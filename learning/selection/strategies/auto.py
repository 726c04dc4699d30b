"""The default strategy: rare rows, an even share in time in a recording, and doubtful rows unlike each other."""

from dataclasses import dataclass, replace

import numpy as np

from ....schemas.arrays import Floats, Indices, Mask, largest, no_indices
from ....schemas.learning_settings import LearningSettings
from ....schemas.tasks import TaskKey
from ...graph.context import OWN
from ...models.classifier import has_few_labels
from ...models.model import TaskModel
from .. import rare
from ..floods import flood_picks
from .baselines import doubtful
from .coverage import covering
from .protocol import Pool, Quota, share_of
from .spread import evenly_in_time, is_recording, least_variance, spread_out

_SHORTLIST = 5
"""Picks are spread out among this many times as many of the most doubtful rows."""
_UNTESTED_SHORTLIST = 30
"""An outside model may be wrong about what is hard, so its first picks range widely."""
_FAR_SHARE = 0.15
_FAR_UNASKED = 3
"""The most picks that go to rows far from every label: a share of them, or without a rate this many more."""
_FAR_FOR_SETS = 0.2
"""Of that share. The other picks of sets already favour thin classes, and rows unlike the labelled ones."""
_THIN_SHARE = 0.15
_THIN_SHARE_IF_WANTED = 0.7
"""The most that go to thin classes: what costs no plain accuracy, and what gives the best mean recall."""


@dataclass(frozen=True)
class Auto:
    settings: LearningSettings

    def select(self, pool: Pool, quota: Quota, rng: np.random.Generator) -> Indices:
        first, flooded = flood_picks(pool, rng)
        first, rest = first[: quota.limit], np.flatnonzero(~flooded)
        pool, quota = replace(pool, candidates=pool.candidates[rest]), replace(quota, limit=quota.limit - len(first))
        return np.concatenate([first, rest[self._select(pool, quota, rng)]]) if len(pool) and quota.limit else first

    def _select(self, pool: Pool, quota: Quota, rng: np.random.Generator) -> Indices:
        scores, models, tasks = pool.scores, pool.scores.model.tasks, list(pool.by_task())
        probabilities = {task: models[task].untilted(each) for task, each in scores.probabilities.items()}
        gaps = pool.measure(lambda task: models[task].kind.margin(probabilities[task]))
        sought = sum(rare.sought_rows(probabilities[task][places], models[task]) for task, _, places in tasks)
        count = min(quota.count(doubtful(gaps) + sought), len(pool))
        wanted = self.settings.objective == "balanced" or self.settings.class_weights
        thin = max(count * (_THIN_SHARE_IF_WANTED if wanted else _THIN_SHARE), 0 if quota.fill else min(sought, count))
        far = count * _FAR_SHARE if quota.fill or count == quota.limit else _FAR_UNASKED * quota.share

        free, picks = np.ones(len(pool), bool), [no_indices()]

        def take(positions: Indices, most: int) -> int:
            """Returns how many of `count` are left."""
            picks.append(positions[free[positions]][: max(most - sum(map(len, picks)), 0)])
            free[picks[-1]] = False
            return count - sum(map(len, picks))

        for task, positions, places in tasks:
            part, own = len(positions) / len(pool), scores.blocks[task][OWN]
            part *= _FAR_FOR_SETS if models[task].multi_label and quota.fill else 1
            features = own if len(places) == len(own) else own[places]
            take(positions[rare.far_rows(features, models[task], share_of(1, far * part, rng))], quota.limit)
        count = max(count, len(pool) - int(free.sum()))
        for task, positions, places in tasks:
            most = share_of(1, (bool(wanted) or not models[task].multi_label) * thin * len(positions) / len(pool), rng)
            left = take(positions[rare.thin_class_rows(probabilities[task][places], models[task], most)], count)
        if tasks and is_recording(scores.graph):
            rest = np.flatnonzero(free)
            take(rest[evenly_in_time(scores.graph, pool.candidates[rest], pool.asked, left // 2, rng)], count)
        return np.concatenate([*picks, _doubtful_and_unlike(pool, 1 - gaps, free, count - sum(map(len, picks)), rng)])


def _doubt_of_sets(probabilities: Floats, model: TaskModel) -> Floats:
    """One answer settles every class, so their doubts add up, and those of rare classes count for more."""
    return np.asarray((1 - np.abs(2 * probabilities - 1)) @ (1 / np.sqrt(model.label_counts + 1)), np.float32)


def _doubtful_and_unlike(pool: Pool, doubt: Floats, free: Mask, count: int, rng: np.random.Generator) -> Indices:
    """Each task gets as many as it has among the most doubtful."""
    doubt, picks = np.where(free, doubt, np.float32(-1)), [no_indices()]
    most_doubtful = np.zeros(len(pool), bool)
    most_doubtful[largest(doubt, count)] = True
    for task, positions, places in pool.by_task():
        share = int(most_doubtful[positions].sum())
        length = _SHORTLIST if pool.scores.model.tasks[task].label_counts.any() else _UNTESTED_SHORTLIST
        if (model := pool.scores.model.tasks[task]).multi_label and model.exemplars is not None:
            left = np.flatnonzero(free[positions])
            worth = _doubt_of_sets(pool.scores.probabilities[task][places[left]], model)
            features = pool.scores.scaled[task][OWN][places[left]]
            picks.append(positions[left[least_variance(features, worth, model.exemplars, share)]])
            continue
        if has_few_labels(model.label_counts):
            picks.append(_covering(pool, task, positions[free[positions]], doubt, share, rng))
            continue
        shortlist = largest(doubt[positions], min(length * share, int(free[positions].sum())))
        likeliest = pool.scores.probabilities[task][places[shortlist]].argmax(axis=1)
        shortlist = shortlist[np.argsort(likeliest, kind="stable")]
        features = pool.scores.scaled[task][OWN][places[shortlist]]
        picks.append(positions[shortlist[spread_out(features, doubt[positions[shortlist]], share)]])
    return np.concatenate(picks)


def _covering(pool: Pool, task: TaskKey, free: Indices, doubt: Floats, count: int, rng: np.random.Generator) -> Indices:
    """Doubt is raised to the number of labels a class, so that picks move from typical rows to the borders."""
    graph, model, scaled = pool.scores.graph, pool.scores.model.tasks[task], pool.scores.scaled[task][OWN]
    taken = np.zeros(len(graph), bool) if pool.asked is None else pool.asked.copy()
    taken[np.delete(pool.candidates, free)] = True
    labelled = np.vstack(
        [scaled[taken[graph.rows.members[task]]], *([] if model.exemplars is None else [model.exemplars])]
    )
    worth = doubt[free].clip(0) ** np.float32(model.label_counts.sum() / np.count_nonzero(model.label_counts))
    return free[covering(scaled[graph.places[pool.candidates[free]]], worth, labelled, count, rng)]
