"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006) on unscaled features.

All trees grow together, a level at a time. scikit-learn's take most of a second to import and a millisecond a tree to
set up, which is longer than the rest of a small fit.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...schemas.arrays import Floats, Indices
from ..data.scaling import NARROW
from ..data.storage import stored
from .examples import LEAST_WEIGHT, Examples, evenly_by_class

TREES = 32
"""Three times as many gain under a point, and every row that is scored walks each tree."""
DEEPEST = 20
_CUTS_TRIED = 6
"""About the square root of the width, and enough to pass over columns that hardly vary."""
_MOST_ROWS = 1_000
"""This bounds a fit's time. Rare classes keep all their rows."""


@stored("trees")
@dataclass(frozen=True, eq=False)
class Forest:
    """`TREES` trees in flat arrays. Each node compares one of the `columns` with one of the `cuts`.

    Arrays by node, with the roots first. A row goes to `left`, or to the node after it if it is above the cut.

    A leaf has a `left` of 0, and `votes` for one of the `classes` that are present.
    """

    classes: int
    columns: Indices
    cuts: Floats
    left: Indices
    votes: Indices

    @classmethod
    def fit(cls, examples: Examples, previous: Self | None) -> Self:
        """Grow the trees afresh, since they cannot go on from earlier ones."""
        rng = np.random.default_rng(0)
        usable = _rows_to_fit(examples, rng)
        features, labels = examples.features[usable], examples.labels[usable]
        classes, columns_drawn = examples.class_count, _columns_to_draw(examples)
        # Each row stands once for each tree, beside the node of the current level that it has reached.
        rows, nodes = np.tile(np.arange(len(labels)), TREES), np.repeat(np.arange(TREES), len(labels))
        levels: list[tuple[Indices, Floats, Indices, Indices]] = []
        node_count, parent_votes = 0, np.zeros(TREES, np.int64)
        while len(parent_votes):
            size = len(parent_votes)
            counts = np.bincount(nodes * classes + labels[rows], minlength=size * classes).reshape(size, -1)
            votes = np.where(counts.any(axis=1), counts.argmax(axis=1), parent_votes)
            is_split = (np.count_nonzero(counts, axis=1) > 1) & (len(levels) < DEEPEST)
            split_numbers = np.cumsum(is_split) - 1
            rows, nodes = rows[is_split[nodes]], split_numbers[nodes[is_split[nodes]]]
            columns, cuts = np.zeros(size, np.int64), np.zeros(size, np.float32)
            if len(rows):
                tried = rng.choice(columns_drawn, (int(is_split.sum()), _CUTS_TRIED))
                columns[is_split], cuts[is_split] = _best_cuts(
                    features, rows, labels[rows], nodes, counts[is_split], tried, rng
                )
                nodes = 2 * nodes + (features[rows, columns[is_split][nodes]] > cuts[is_split][nodes])
                order = np.argsort(nodes, kind="stable")
                rows, nodes = rows[order], nodes[order]
            node_count += size
            levels.append((columns, cuts, np.where(is_split, node_count + 2 * split_numbers, 0), votes))
            parent_votes = votes[is_split].repeat(2)
        columns, cuts, left, votes = map(np.concatenate, zip(*levels, strict=True))
        return cls(classes, columns, cuts, left, votes)

    def probabilities(self, features: Floats) -> Floats:
        """Return the shares of the trees' votes."""
        count, width = features.shape
        values, votes = features.ravel(), np.zeros(self.classes * count, np.float32)
        # One tree at a time stays in the cache; few rows go through all at once to save calls.
        for roots in np.array_split(np.arange(TREES), min(count // 256 + 1, TREES)):
            rows, nodes, reached = np.tile(np.arange(count), len(roots)), roots.repeat(count), []
            while len(rows):
                left = self.left[nodes]
                if not left.all():
                    done, going = np.flatnonzero(left == 0), np.flatnonzero(left)
                    reached.append(self.votes[nodes[done]] * count + rows[done])
                    rows, nodes, left = rows[going], nodes[going], left[going]
                nodes = left + (values[rows * width + self.columns[nodes]] > self.cuts[nodes])
            np.add.at(votes, np.concatenate([rows, *reached]), np.float32(1 / TREES))
        return votes.reshape(self.classes, count).T


def _rows_to_fit(examples: Examples, rng: np.random.Generator) -> Indices:
    """Return a bounded random draw of the rows that are not stale, evenly from the classes."""
    usable = np.flatnonzero(examples.weights >= LEAST_WEIGHT * examples.weights.max())
    # The newest rows alone may be one short part of a recording.
    usable = rng.permutation(usable)
    return np.sort(usable[evenly_by_class(examples.labels[usable], _MOST_ROWS)])


def _columns_to_draw(examples: Examples) -> Indices:
    """Return columns to draw from evenly. Each stands the more often, the better it parts the classes by itself."""
    width = examples.features.shape[1]
    # Among few columns, one that only matters beside another must keep its chance.
    if width <= NARROW:
        return np.arange(width)
    chances = examples.relevance().cumsum()
    return np.asarray(chances.searchsorted((np.arange(4 * width) + 0.5) / (4 * width) * chances[-1]))


def _best_cuts(
    features: Floats,
    rows: Indices,
    labels: Indices,
    nodes: Indices,
    counts: Indices,
    columns: Indices,
    rng: np.random.Generator,
) -> tuple[Indices, Floats]:
    """Return each node's column and cut: the purest by Gini of a random cut in each of its `columns`.

    `nodes` ascend, `counts` are (nodes, classes), and `columns` are (nodes, cuts tried).
    """
    size, classes = counts.shape
    values = features[rows[:, None], columns[nodes]]
    starts = np.searchsorted(nodes, np.arange(size))
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    along = rng.random(low.shape, np.float32)
    cuts = low * (1 - along) + high * along
    cells = (nodes * _CUTS_TRIED * classes + labels)[:, None] + classes * np.arange(_CUTS_TRIED)
    above = np.bincount(cells.ravel(), (values > cuts[nodes]).ravel(), cuts.size * classes).reshape(size, -1, classes)
    purity = sum(
        np.einsum("ijk,ijk->ij", side, side) / np.einsum("ijk->ij", side).clip(1)
        for side in (above, counts[:, None] - above)
    )
    best = np.arange(size), np.argmax(purity, axis=1)
    return columns[best], cuts[best]
