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
    """At most `limit` picks. With `fill` the user set a rate, and wants that many; otherwise the strategy decides.

    `share` falls from 1 while a stream is on a plateau, and `bought` counts earlier picks from the same candidates.
    `rounding` lies in [0, 1) and varies by pick, so that small batches get their share over time.
    """

    limit: int
    fill: bool
    share: float = 1
    rounding: float = 0.5
    bought: int = 0

    def count(self, deserved: int) -> int:
        """How many to pick, when `deserved` rows look worth a label."""
        wanted = int(self.share * (deserved + self.bought) + self.rounding) - self.bought
        return self.limit if self.fill else min(self.limit, max(wanted, 0))


@dataclass(frozen=True, eq=False)
class Pool:
    """The rows that may be asked about: ascending row numbers in `scores.graph`, all in tasks that have a model.

    `asked` marks the rows of the graph that have been asked about already.
    """

    scores: Scores
    candidates: Indices
    asked: Mask | None = None

    def __len__(self) -> int:
        return len(self.candidates)

    def by_task(self) -> Iterator[tuple[TaskKey, Indices, Indices]]:
        """Each task, with its candidates' positions in the pool and their places in the task's arrays."""
        position = np.full(len(self.scores.graph), -1)
        position[self.candidates] = np.arange(len(self))
        for task in self.scores.probabilities:
            positions = position[self.scores.graph.rows.members[task]]
            places = np.flatnonzero(positions >= 0)
            if len(places):
                yield task, positions[places], places

    def measure(self, of_task: Callable[[TaskKey], Floats]) -> Floats:
        """One number per candidate, from a function that gives one for every row of a task."""
        values = np.empty(len(self), np.float32)
        for task, positions, places in self.by_task():
            values[positions] = of_task(task)[places]
        return values


@runtime_checkable
class Strategy(Protocol):
    def select(self, pool: Pool, quota: Quota, rng: np.random.Generator) -> Indices:
        """Distinct positions in the pool, at most `quota.limit` of them. All randomness comes from `rng`."""


def share_of(count: int, share: float, rng: np.random.Generator) -> int:
    """`share` of `count`, rounded at random so that small batches get their share over time."""
    return int(count * share + rng.random())
