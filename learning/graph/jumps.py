"""Where a recording's features jump. A row that jumps cut off from both sides is a short event, and stands alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh

from ...schemas.arrays import Floats, Indices
from ...schemas.tasks import TaskKey
from ..data.scaling import Scaler, rows_measured
from ..data.storage import stored
from ..models.softmax_fit import leading_axes
from .graph import REACH_IN_TIME, Graph

_DIRECTIONS = 6
_WIDEST = 100
"""Wider rows are first brought down to this many principal axes, since the cost is cubic."""
_RIDGE = 0.1
_FEWEST_STEPS = 10
_JUMP = 6
_LONE_JUMP = 10
"""Squared steps, in medians, at which a row counts half as alone: with such a step on each side, and on one."""
_LEAST_ODDS = 0.2
"""Below this it is not worth predicting the row a second time."""
_FADE = 0.7
"""What is left of a jump a row further on, so that a larger one cuts off more rows."""


@stored("jumps")
@dataclass(frozen=True, eq=False)
class Jumps:
    """Along the `directions`, scaled rows differ most for how little they move from one to the next.

    This is slow feature analysis (Wiskott and Sejnowski, 2002). The median step has a length of 1.
    """

    directions: Floats

    @classmethod
    def fit(cls, graph: Graph, task: TaskKey, scaler: Scaler, labelled: Floats) -> Self | None:
        """Measure the steps of a task's recordings in the graph, or return None if there are too few.

        The `labelled` rows, which are scaled, bring the classes that the recent ones lack.
        """
        earlier, later = graph.steps(task)
        if len(earlier) < _FEWEST_STEPS:
            return None
        features, some = graph.rows.features[task], slice(None, None, len(earlier) // rows_measured(scaler.width) + 1)
        rows = scaler.apply(features[earlier[some]])
        steps = scaler.apply(features[later[some]]) - rows
        rows = np.vstack([labelled, rows[:: len(rows) // max(len(labelled), _WIDEST) + 1]])
        rows -= rows.mean(axis=0)
        axes = leading_axes(rows, _WIDEST) if scaler.width > _WIDEST else np.eye(scaler.width, dtype=np.float32)
        placed, moved = (np.asarray(matrix @ axes, np.float64) for matrix in (rows, steps))
        if not moved.any():
            return None
        moves = moved.T @ moved
        _, directions = eigh(placed.T @ placed, moves + _RIDGE * moves.diagonal().mean() * np.eye(len(moves)))
        slow = directions[:, -_DIRECTIONS:]
        lengths = np.square(moved @ slow).sum(axis=1)
        # Readings that mostly repeat have a median of nothing.
        usual = max(np.median(lengths), lengths.mean() / 100, 1e-30)
        return cls(np.asarray(axes @ slow / np.sqrt(usual), np.float32))

    def sizes(self, graph: Graph, task: TaskKey, scaled: Floats) -> Floats:
        """Return each row's squared step from the one before it, in medians. A recording's first row has 0."""
        earlier, later = graph.steps(task)
        slow, sizes = scaled @ self.directions, np.zeros(len(scaled), np.float32)
        steps = slow[later] - slow[earlier]
        sizes[later] = np.einsum("ij,ij->i", steps, steps)
        return sizes

    def apart(self, graph: Graph, task: TaskKey, scaled: Floats) -> Floats:
        """Return how far jumps cut each row off from its neighbours, from 0 to 1.

        Near a recording's end one jump is enough, since nobody knows what follows.
        """
        earlier, later = graph.steps(task)
        before = self.sizes(graph, task, scaled)
        after, last = np.zeros((2, len(scaled)), np.float32)
        after[earlier] = before[later]
        before = _reaching(before, later, earlier)
        cut = before / np.float32(_LONE_JUMP)
        if not graph.live:
            last[later], last[earlier] = 1, 0
            cut *= _reaching(last, earlier, later)
            cut = np.maximum(cut, np.minimum(before, _reaching(after, earlier, later)) / np.float32(_JUMP))
        odds = np.square(np.square(cut.clip(max=10)))
        return np.asarray(np.where(odds < _LEAST_ODDS, 0, odds / (1 + odds)), np.float32)


def _reaching(sizes: Floats, rows: Indices, towards: Indices) -> Floats:
    """Return the most that is left at each row of the sizes on one side of it. The reach doubles each round."""
    reached, pointer = np.append(sizes, np.float32(0)), np.full(len(sizes) + 1, len(sizes))
    pointer[rows] = towards
    for turn in range(REACH_IN_TIME.bit_length() - 1):
        reached, pointer = np.maximum(reached, np.float32(_FADE ** (2**turn)) * reached[pointer]), pointer[pointer]
    return reached[:-1]
