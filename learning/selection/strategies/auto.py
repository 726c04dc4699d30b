"""The default strategy: an ordered list of pickers, each of which may take a share of a round's picks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ....schemas.arrays import Floats, Indices, largest, no_indices
from ....schemas.learning_settings import LearningSettings
from ....schemas.tasks import TaskKey
from ...graph.context import OWN
from ...models.task_model import TaskModel
from ...training.training_set import has_few_labels
from .. import rare
from ..extremes import extreme_picks
from ..floods import flood_picks
from .baselines import doubtful
from .coverage import covering
from .protocol import Pool, Quota, share_of
from .spread import evenly_in_time, is_recording, least_variance, spread_out

_CHOICES_A_PICK = 5
"""Picks are spread out among this many times as many of the most doubtful rows."""
_UNTESTED_CHOICES_A_PICK = 30
"""An outside model may be wrong about what is hard, so its first picks range widely."""
_UNKNOWN_WORTH_ASKING = 3
"""Without a rate, this many unknown rows a round are enough to meet a new class."""


@dataclass(frozen=True)
class Choices:
    """One task's rows that may still be picked: their `positions` in the pool, and their `places` in the task."""

    pool: Pool
    task: TaskKey
    positions: Indices
    places: Indices

    @property
    def model(self) -> TaskModel:
        return self.pool.scores.model.tasks[self.task]

    @property
    def rows(self) -> Indices:
        """Their rows in the graph."""
        return self.pool.candidates[self.positions]

    @property
    def features(self) -> Floats:
        """The scaled features of all the task's rows, by place."""
        return self.pool.scores.scaled[self.task][OWN]

    @cached_property
    def probabilities(self) -> Floats:
        """Before the class weights, which would move the borders between classes."""
        return self.model.untilted(self.pool.scores.probabilities[self.task][self.places])

    @cached_property
    def margins(self) -> Floats:
        return self.model.kind.margin(self.probabilities)

    def without(self, picked: Indices) -> "Choices":
        """Return the choices that are left once those at these indices are picked."""
        if not len(picked):
            return self
        return replace(self, positions=np.delete(self.positions, picked), places=np.delete(self.places, picked))


def unknown_rows(choices: Choices, count: int, rng: np.random.Generator) -> Indices:
    """Pick rows that are unlike all labelled ones, and unlike each other."""
    if not (novelty := choices.model.novelty):
        return no_indices()
    remoteness = choices.pool.scores.remoteness[choices.rows]
    return rare.farthest_rows(choices.features, choices.places, remoteness, novelty, count)


def thin_classes(choices: Choices, count: int, rng: np.random.Generator) -> Indices:
    """Pick rows on the borders of the classes that have few labels."""
    return rare.thin_class_rows(choices.probabilities, choices.model, count)


def even_in_time(choices: Choices, count: int, rng: np.random.Generator) -> Indices:
    """In a recording, pick rows far in time from those that were asked about, since a sure model may be wrong there."""
    graph = choices.pool.scores.graph
    return evenly_in_time(graph, choices.rows, choices.pool.asked, count, rng) if is_recording(graph) else no_indices()


def doubtful_rows(choices: Choices, count: int, rng: np.random.Generator) -> Indices:
    """Pick doubtful rows that are unlike each other."""
    model, doubt = choices.model, 1 - choices.margins
    if model.multi_label and model.exemplars is not None:
        # One answer settles every class, so their doubts add up, and those of rare classes count for more.
        probabilities = choices.pool.scores.probabilities[choices.task][choices.places]
        doubt = (1 - np.abs(2 * probabilities - 1)) @ (1 / np.sqrt(model.label_counts + 1, dtype=np.float32))
        return least_variance(choices.features[choices.places], doubt, model.exemplars, count)
    if has_few_labels(model.label_counts):
        return _covering(choices, doubt, count, rng)
    most_doubtful = largest(doubt, (_CHOICES_A_PICK if model.label_counts.any() else _UNTESTED_CHOICES_A_PICK) * count)
    most_doubtful = most_doubtful[np.argsort(choices.probabilities[most_doubtful].argmax(axis=1), kind="stable")]
    return most_doubtful[spread_out(choices.features[choices.places[most_doubtful]], doubt[most_doubtful], count)]


def _covering(choices: Choices, doubt: Floats, count: int, rng: np.random.Generator) -> Indices:
    """Pick rows that stand for many doubtful ones, while labels are few.

    Doubt is raised to the number of labels a class, so that picks move from typical rows to the borders.
    """
    pool, model = choices.pool, choices.model
    is_taken = np.zeros(len(pool.scores.graph), bool) if pool.asked is None else pool.asked.copy()
    is_taken[np.delete(pool.candidates, choices.positions)] = True
    taken = choices.features[is_taken[pool.scores.graph.rows.members[choices.task]]]
    labelled = taken if model.exemplars is None else np.vstack([taken, model.exemplars])
    worth = doubt.clip(0) ** np.float32(model.label_counts.sum() / np.count_nonzero(model.label_counts))
    return covering(choices.features[choices.places], worth, labelled, count, rng)


def _unknown_deserving(choices: Choices) -> int:
    return min(int(choices.pool.scores.unknown[choices.rows].sum()), _UNKNOWN_WORTH_ASKING)


class Picker(NamedTuple):
    """One step of `auto`. `pick` returns up to so many indices of the choices, and may take its `share` of a round.

    When the user has said that rare classes matter, that share is `balanced_share`. Without a rate, a round is as
    large as the number of rows that its pickers find `deserving`, and each may take at least its own.
    """

    pick: Callable[[Choices, int, np.random.Generator], Indices]
    share: float
    balanced_share: float
    deserving: Callable[[Choices], int] = lambda _: 0


PICKERS = [
    Picker(unknown_rows, 0.15, 0.15, _unknown_deserving),
    Picker(thin_classes, 0.15, 0.7, lambda choices: rare.sought_rows(choices.probabilities, choices.model)),
    Picker(even_in_time, 0.4, 0.12),
    Picker(doubtful_rows, 1, 1, lambda choices: doubtful(choices.margins)),
]


@dataclass(frozen=True)
class Auto:
    """The strategy `auto`. It divides a round among the tasks, and each task's part among the PICKERS."""

    settings: LearningSettings

    def select(self, pool: Pool, quota: Quota, rng: np.random.Generator) -> Indices:
        """Return the positions in the pool to ask about.

        First come the few tries that may meet a new class, which are bought however little is being spent. A source
        that floods the pool with unknown rows gets some, and the pickers see none of those rows.
        """
        tries, is_set_aside = flood_picks(pool, rng)
        if not quota.fill:
            extremes = extreme_picks(pool)
            tries = np.concatenate([tries, extremes])
            is_set_aside[extremes] = True
        tries, rest = tries[: quota.limit], np.flatnonzero(~is_set_aside)
        pool, quota = replace(pool, candidates=pool.candidates[rest]), replace(quota, limit=quota.limit - len(tries))
        if not (len(pool) and quota.limit):
            return tries
        tasks = [Choices(pool, task, positions, places) for task, positions, places in pool.by_task()]
        deserving = [[0 if quota.fill else picker.deserving(choices) for picker in PICKERS] for choices in tasks]
        counts = _counts_by_task(tasks, min(quota.count(int(np.sum(deserving))), len(pool)))
        picks = [
            self._pick(choices, count, by_picker, rng)
            for choices, count, by_picker in zip(tasks, counts, deserving, strict=True)
        ]
        return np.concatenate([tries, rest[np.concatenate(picks)]])

    def _pick(self, choices: Choices, count: int, deserving: list[int], rng: np.random.Generator) -> Indices:
        """Return `count` positions in the pool, from each picker in turn."""
        is_balanced = self.settings.objective == "balanced" or self.settings.class_weights
        picks, left = [no_indices()], count
        for picker, deserved in zip(PICKERS, deserving, strict=True):
            share = max(picker.balanced_share if is_balanced else picker.share, deserved / max(sum(deserving), 1))
            if most := min(share_of(count, share, rng), left):
                picked = picker.pick(choices, most, rng)
                picks.append(choices.positions[picked])
                choices, left = choices.without(picked), left - len(picked)
        return np.concatenate(picks)


def _counts_by_task(tasks: list[Choices], count: int) -> list[int]:
    """Give each task as many picks as it has among the most doubtful rows, counting unknown rows as doubtful."""
    if len(tasks) == 1:
        return [count]
    doubt = np.concatenate([1 - choices.margins for choices in tasks])
    task_of = np.repeat(np.arange(len(tasks)), [len(choices.places) for choices in tasks])
    starts = np.searchsorted(task_of, np.arange(len(tasks)))
    for start, choices in zip(starts, tasks, strict=True):
        doubt[start + np.flatnonzero(choices.pool.scores.unknown[choices.rows])[:_UNKNOWN_WORTH_ASKING]] = 1
    return list(np.bincount(task_of[largest(doubt, count)], minlength=len(tasks)).tolist())
