"""What a strategy is given, and what it must return."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from ....schemas.arrays import Floats, Indices, Mask
from ....schemas.tasks import TaskKey
from ...models.scores import Scores


@dataclass(frozen=True)
class Quota:
    """How many picks a strategy may make in one round. Most strategies need only `count`.

    Attributes:
        limit: The most picks. It is never more than the pool holds.
        fill: Whether the user set a rate, and so wants `limit` picks. Otherwise the strategy decides how many.
        share: The share of the deserving rows to buy. It falls from 1 while a stream is on a plateau.
        rounding: A number in [0, 1) that is added before rounding down. It varies by round, so that small batches get
            their share over time.
        bought: How many picks were made earlier from the same candidates.
    """

    limit: int
    fill: bool
    share: float = 1
    rounding: float = 0.5
    bought: int = 0

    def count(self, deserved: int) -> int:
        """Return how many to pick, from 0 to `limit`, when `deserved` candidates look worth a label."""
        wanted = int(self.share * (deserved + self.bought) + self.rounding) - self.bought
        return self.limit if self.fill else min(self.limit, max(wanted, 0))


@dataclass(frozen=True, eq=False)
class Pool:
    """The candidates that a strategy picks from, with what the model makes of them.

    A candidate's position is its index in `candidates`, from 0 to `len(pool)` - 1. The arrays in `scores` also hold
    rows that are no candidates, so read them through `measure` or `by_task`.

    Attributes:
        scores: The model's view of all the rows. For one task, `scores.probabilities[task]` is the classifier's (rows,
            classes) probabilities, `scores.beliefs[task]` the same after propagation along links, and
            `scores.scaled[task]["own"]` the (rows, width) scaled features. `scores.margin(task)`, from 0 to 1, and
            `scores.entropy(task)`, in bits, are (rows,).
        candidates: (candidates,) ascending row numbers in `scores.graph`, all in tasks that have a model.
        asked: For each row of `scores.graph`, whether it has been asked about already. None if none has.
    """

    scores: Scores
    candidates: Indices
    asked: Mask | None = None

    def __len__(self) -> int:
        return len(self.candidates)

    def by_task(self) -> Iterator[tuple[TaskKey, Indices, Indices]]:
        """Yield each task that has candidates, with their positions in the pool and their places in its arrays."""
        position = np.full(len(self.scores.graph), -1)
        position[self.candidates] = np.arange(len(self))
        for task in self.scores.probabilities:
            positions = position[self.scores.graph.rows.members[task]]
            places = np.flatnonzero(positions >= 0)
            if len(places):
                yield task, positions[places], places

    def measure(self, of_task: Callable[[TaskKey], Floats]) -> Floats:
        """Return a float32 for each candidate, by position.

        `of_task` takes a task, and gives a number for each of its rows, as `scores.margin` does.
        """
        values = np.empty(len(self), np.float32)
        for task, positions, places in self.by_task():
            values[positions] = of_task(task)[places]
        return values


@runtime_checkable
class Strategy(Protocol):
    """Chooses which candidates to buy labels for. Any object with a `select` method is one.

    Give it to `Sieve(strategy=…)`, or name it as `module:name` in the setting `strategy`. It makes neither the first
    picks of a task without a model nor the random audits.
    """

    def select(self, pool: Pool, quota: Quota, rng: np.random.Generator) -> Indices:
        """Return the positions in the pool to ask about.

        Args:
            pool: The candidates, of which there is at least one.
            quota: How many may be picked.
            rng: The source of all randomness, so that the same seed gives the same picks.

        Returns:
            A (picks,) array of at most `quota.limit` distinct integers, each from 0 to `len(pool)` - 1.
        """


def share_of(count: int, share: float, rng: np.random.Generator) -> int:
    """Return `share` of `count`, rounded at random so that small batches get their share over time."""
    return int(count * share + rng.random())
