"""Which shard each sample belongs to, so that neighbours and repeats meet.

The router splits each piece by this, before Score.
"""

from dataclasses import replace
from itertools import pairwise, starmap

import numpy as np

from ...schemas.arrays import Indices, find
from ...schemas.elements import Piece
from ...schemas.identity import NO_KEY, text_keys
from ...schemas.samples import Samples, take

_GENERATIONS = 3
"""Each round doubles the ancestors followed, to 8 in all."""


def shard_numbers(samples: Samples, count: int) -> Indices:
    """Return each sample's shard, out of `count`.

    It goes by a hash of the sample's source. One without a source follows its parents within the batch, up to one that
    has a source or else to the id of the root.
    """
    sources = samples["source"].dictionary_encode(null_encoding="encode")
    keys = text_keys(sources.dictionary)[np.asarray(sources.indices)]
    if samples["source"].null_count:
        ids, parents = text_keys(samples["id"]), text_keys(samples["parent"])
        follows_parent = (keys == NO_KEY) & (parents != NO_KEY)
        keys = np.where(keys != NO_KEY, keys, np.where(follows_parent, parents, ids))
        if follows_parent.any():
            parent_rows = find(ids, parents)
            roots = np.where(follows_parent & (parent_rows >= 0), parent_rows, np.arange(len(ids)))
            for _ in range(_GENERATIONS):
                roots = roots[roots]
            keys = keys[roots]
    return np.asarray(keys % count)


def split_by_shard(piece: Piece, count: int) -> list[Piece]:
    """Return a piece for each of `count` shards. The first gets the dead letters."""
    if count == 1:
        return [piece]
    numbers = shard_numbers(piece.samples, count)
    order = np.argsort(numbers, kind="stable")
    bounds = np.bincount(numbers + 1, minlength=count + 1).cumsum().tolist()
    samples, offsets, rows = take(piece.samples, order), piece.offsets[order], piece.rows[order]
    pieces = []
    for shard, part in enumerate(starmap(slice, pairwise(bounds))):
        rejects = piece.rejects if shard == 0 else ()
        pieces.append(replace(piece, samples=samples[part], offsets=offsets[part], rows=rows[part], rejects=rejects))
    return pieces
