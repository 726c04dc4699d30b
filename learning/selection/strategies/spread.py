"""Picks that are unlike each other."""

import numpy as np

from ....schemas.arrays import Floats, Indices, Mask, largest, no_indices
from ...graph.graph import Graph, Kind

_BLOCK_ROWS = 384
"""A block's distances then fit in the cache."""
_CHOICES = 5
_FEWEST_CHOICES = 768
"""`least_variance` chooses among this many rows for each pick, and in blocks of at least this many."""
_NOISE = 1
_SHARPNESS = 3
"""The Gaussian process's noise and sharpness, in prior variances and mean squared distances. Neither matters much."""


def spread_out(features: Floats, worth: Floats, count: int) -> Indices:
    """Return `count` indices: repeatedly take the row of most worth, and lower the worth of rows near it.

    That is quadratic, so rows are handled in consecutive blocks: put similar rows together.
    """
    if not count:
        return no_indices()
    picks = []
    for block in np.array_split(np.arange(len(worth)), max(-(-len(worth) // _BLOCK_ROWS), 1)):
        share = count * (block[-1] + 1) // len(worth) - count * block[0] // len(worth)
        picks.append(block[_greedy(features[block], worth[block], int(share))])
    return np.concatenate(picks)


def least_variance(features: Floats, doubt: Floats, labelled: Floats, count: int) -> Indices:
    """Return the rows that take most variance off the doubtful ones, in a Gaussian process that has seen `labelled`.

    These are typical of many doubtful rows, and unlike each other. That is quadratic, so the most doubtful rows are
    dealt into blocks.
    """
    rows = largest(doubt, max(_CHOICES * count, _FEWEST_CHOICES) if count else 0)
    blocks, picks = max(len(rows) // _FEWEST_CHOICES, 1), [no_indices()]
    for turn in range(min(blocks, count)):
        block = rows[turn::blocks]
        weights, size = (doubt[block] + 1e-6) / (doubt[block[0]] + 1e-6), len(block)
        kernel = _closeness(np.vstack([features[block], labelled]), _SHARPNESS)
        seen = kernel[size:, size:] + _NOISE * np.eye(len(labelled), dtype=np.float32)
        covariance = kernel[:size, :size] - kernel[:size, size:] @ np.linalg.solve(seen, kernel[size:, :size])
        noise, taken = _NOISE / weights, list[int]()
        for _ in range(turn, count, blocks):
            gains = weights @ np.square(covariance) / (covariance.diagonal() + noise)
            gains[taken] = -1
            best = int(gains.argmax())
            taken.append(best)
            covariance -= np.outer(covariance[best], covariance[best] / (covariance[best, best] + noise[best]))
        picks.append(block[taken])
    return np.concatenate(picks)


def evenly_in_time(graph: Graph, rows: Indices, asked: Mask | None, count: int, rng: np.random.Generator) -> Indices:
    """Return `count` indices of `rows` that lie evenly along their sources, between those that were `asked` about."""
    if not count:
        return no_indices()
    along = np.concatenate([rows, no_indices() if asked is None else np.flatnonzero(asked)])
    order = np.lexsort((graph.rows.times[along], graph.rows.sources[along]))
    free = order < len(rows)
    gap_of = np.cumsum(~free)[free]
    sizes = np.bincount(gap_of)
    starts = np.cumsum(sizes) - sizes
    # Each pick goes to the gap whose parts would otherwise be longest.
    turns = np.arange(len(rows)) - starts[gap_of]
    shares = np.bincount(gap_of[largest((sizes[gap_of] + rng.random(len(rows))) / (turns + 1), count)])
    gaps = np.repeat(np.arange(len(shares)), shares)
    within = np.arange(count) - (np.cumsum(shares) - shares)[gaps] + 1
    return np.asarray(order[free][starts[gaps] + within * (sizes[gaps] + 1) // (shares[gaps] + 1) - 1])


def is_recording(graph: Graph) -> bool:
    """Return whether the graph is one task whose rows mostly follow each other in time."""
    return len(graph.rows.members) == 1 and 2 * int((graph.edges.kind == Kind.NEXT).sum()) > len(graph)


def _closeness(features: Floats, sharpness: float) -> Floats:
    """Return the (rows, rows) Gaussian kernel, with `sharpness` in units of the mean squared distance."""
    products = features @ features.T
    lengths = products.diagonal()
    distances = np.maximum(lengths[:, None] + lengths - 2 * products, 0)
    return np.asarray(np.exp(np.maximum(distances * np.float32(-sharpness / max(distances.mean(), 1e-12)), -30)))


def _greedy(features: Floats, worth: Floats, count: int) -> Indices:
    """Do what `spread_out` does, for one block."""
    discounts = 1 - _closeness(features, 4) / 2
    left = worth.astype(np.float64) + 1e-6
    picks = np.empty(count, np.int64)
    for turn in range(count):
        picks[turn] = best = left.argmax()
        left *= discounts[best]
        left[best] = -np.inf
    return picks
