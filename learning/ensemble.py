"""The default classifier: linear and curved models, with and without context, mixed as new labels bear them out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..schemas.arrays import Floats, Indices
from .classifier import Lesson, over_all_classes
from .context import AFTER, AROUND, BEFORE, OWN, Blocks
from .family import Family, Recipe
from .scaling import Scaler
from .storage import stored

_ITERATIONS = 25
_EM_ROUNDS = 30
_WRONG_LABEL_FLOOR = 0.02
_LARGE_ROWS = 4_000
_ITERATIONS_WHEN_LARGE = 5
_TRIALS_KEPT = 1_000
_TRIAL_HALF_LIFE = 300
_LEAST_SHARE = 0.04


def recipes(blocks: list[str], *, single: bool) -> dict[str, Recipe]:
    if single:
        return {"own": Recipe([OWN], (10,), taught=True)}
    found = {"own": Recipe([OWN], (5, 50, 500)), "curved": Recipe(blocks, (30, 500), curved=True)}
    if len(blocks) > 1:
        found["context"] = Recipe(blocks, (1, 10, 100), taught=True)
    if AROUND in blocks:
        found["smooth"] = Recipe([name for name in blocks if name not in (OWN, BEFORE, AFTER)], (3, 30))
    return found


@stored("ensemble")
@dataclass(frozen=True, eq=False)
class Ensemble:
    """`present` lists the classes that had examples, among `class_count`.

    `trials` holds, by family, the (members, rows) probabilities given to recent labels before learning them.
    """

    scalers: dict[str, Scaler]
    class_count: int
    present: Indices
    families: dict[str, Family]
    trials: dict[str, Floats]

    @classmethod
    def fit(cls, lesson: Lesson, previous: Self | None, *, single: bool) -> Self:
        """Go on from `previous` if it has the lesson's scalers and classes. Otherwise only its trials carry over."""
        present, labels = np.unique(lesson.labels, return_inverse=True)
        if previous and previous.scalers is lesson.scalers and np.array_equal(previous.present, present):
            large = len(labels) >= _LARGE_ROWS
            families = {
                name: family
                if large and not previous.shares[name].any()
                else family.fitted(lesson, labels, _ITERATIONS_WHEN_LARGE if large else _ITERATIONS)
                for name, family in previous.families.items()
            }
        else:
            families = {
                name: Family.blank(recipe, lesson, len(present)).fitted(lesson, labels, _ITERATIONS)
                for name, recipe in recipes(list(lesson.scalers), single=single).items()
            }
        trials = previous.trials if previous else {}
        shapes = {name: len(family.slacks) for name, family in families.items()}
        same = shapes == {name: len(each) for name, each in trials.items()}
        return cls(lesson.scalers, lesson.class_count, present, families, trials if same else {})

    @cached_property
    def shares(self) -> dict[str, Floats]:
        """The mixture that gives the trials the most likelihood, by EM. Members with little say are not computed."""
        sizes = [len(family.slacks) for family in self.families.values()]
        shares = np.full(sum(sizes), 1 / sum(sizes))
        if self.trials:
            likelihood = np.vstack([self.trials[name] for name in self.families]) + _WRONG_LABEL_FLOOR
            recency = 0.5 ** (np.arange(likelihood.shape[1])[::-1] / _TRIAL_HALF_LIFE)
            for _ in range(_EM_ROUNDS):
                shares = shares * (likelihood @ (recency / (shares @ likelihood))) + 0.1
                shares /= shares.sum()
            shares[shares < _LEAST_SHARE] = 0
        parts = np.split((shares / shares.sum()).astype(np.float32), np.cumsum(sizes)[:-1])
        return dict(zip(self.families, parts, strict=True))

    def probabilities(self, scaled: Blocks) -> Floats:
        mixed = np.zeros((len(self.present), len(scaled[OWN])), np.float32)
        for name, shares in self.shares.items():
            if len(heard := np.flatnonzero(shares)):
                mixed += np.tensordot(shares[heard], self.families[name].probabilities(scaled, heard), 1)
        return over_all_classes(mixed.T, self.present, self.class_count)

    def tried(self, scaled: Blocks, labels: Indices) -> Self:
        """With trials on labels that it was not fitted on. A class that it has never met tells no member apart."""
        rows = np.flatnonzero(np.isin(labels, self.present))[-_TRIALS_KEPT:]
        if not len(rows):
            return self
        classes = np.searchsorted(self.present, labels[rows])
        trials = {}
        for name, family in self.families.items():
            new = family.probabilities(scaled, np.arange(len(family.slacks)))[:, classes, rows]
            trials[name] = np.hstack([self.trials[name], new])[:, -_TRIALS_KEPT:] if self.trials else new
        return replace(self, trials=trials)
