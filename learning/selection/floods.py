"""Sources that send many unknown rows. It may be a new class or a broken sensor, and a few labels tell which.

The strategy `auto` asks about a few rows of such a flood, and keeps the rest from its pickers.
"""

import numpy as np

from ...schemas.arrays import Floats, Indices, Mask, no_indices
from ..graph.context import OWN
from ..models.novelty import Novelty, nearest_distances
from .strategies.protocol import Pool
from .strategies.spread import spread_out

_TRIES = 5
"""A source's unknown rows are asked about until this many requests have made none of them known."""
_FLOOD_SHARE = 0.02
"""Fewer unknown rows than this share of a source are rare rows, and are picked as any others."""
_FAR = 2
"""Most of a flood lies this far past the limit. A source that is only noisier than the others is still learnt."""
_ROWS_COMPARED = 1_000


def flood_picks(pool: Pool, rng: np.random.Generator) -> tuple[Indices, Mask]:
    """Return the positions in the pool to ask about first, and a mask of all that belong to a flood."""
    scores, picks, flooded = pool.scores, [no_indices()], np.zeros(len(pool), bool)
    for task, positions, places in pool.by_task():
        members, novelty = scores.graph.rows.members[task], scores.model.tasks[task].novelty
        if not novelty:
            continue
        unknown = scores.unknown[members]
        if unknown.sum() <= _TRIES:
            continue
        sources = np.unique(scores.graph.rows.sources[members], return_inverse=True)[1]
        asked = np.zeros(len(members), bool) if pool.asked is None else pool.asked[members]
        for source in _flooding_sources(sources, scores.remoteness[members], unknown):
            is_of_source, features = sources == source, scores.scaled[task][OWN]
            tried = asked & is_of_source
            in_vain = (tried & unknown).sum() + _isolated(novelty, features, tried & ~unknown, is_of_source & ~asked)
            flood = np.flatnonzero((is_of_source & unknown)[places])
            flooded[positions[flood]] = True
            choices = rng.permutation(flood)[: _TRIES**3]
            count = min(max(_TRIES - int(in_vain), 0), len(choices))
            worth = np.ones(len(choices), np.float32)
            picks.append(positions[choices[spread_out(features[places[choices]], worth, count)]])
    return np.concatenate(picks), flooded


def _flooding_sources(sources: Indices, remoteness: Floats, unknown: Mask) -> Indices:
    """Return the numbers of the sources that have many unknown rows, most of them far past the limit."""
    far_rows = np.bincount(sources, remoteness > _FAR)
    too_many = np.maximum(_FLOOD_SHARE * np.bincount(sources), np.bincount(sources, unknown) / 2).clip(_TRIES)
    return np.flatnonzero(far_rows > too_many)


def _isolated(novelty: Novelty, features: Floats, asked: Mask, others: Mask) -> int:
    """Return how many of the asked rows resemble none of the others.

    Noise does not become known by being labelled.
    """
    if not (asked.any() and others.any()):
        return 0
    step = int(others.sum()) // _ROWS_COMPARED + 1
    one, other = features[np.flatnonzero(asked)[-(_TRIES**2) :]], features[np.flatnonzero(others)[::step]]
    return int((nearest_distances(novelty.placed(one), novelty.placed(other)) > novelty.limit).sum())
