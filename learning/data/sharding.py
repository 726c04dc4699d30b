"""Which shard each sample belongs to, so that neighbours and repeats meet."""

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
    """By a hash of the source of a sample's root parent, else of that parent's id, else of its own."""
    sources = samples["source"].dictionary_encode(null_encoding="encode")
    keys = text_keys(sources.dictionary)[np.asarray(sources.indices)]
    if samples["source"].null_count:
        ids, parents = text_keys(samples["id"]), text_keys(samples["parent"])
        orphans = (keys == NO_KEY) & (parents != NO_KEY)
        keys = np.where(keys != NO_KEY, keys, np.where(orphans, parents, ids))
        if orphans.any():
            above = find(ids, parents)
            roots = np.where(orphans & (above >= 0), above, np.arange(len(ids)))
            for _ in range(_GENERATIONS):
                roots = roots[roots]
            keys = keys[roots]
    return np.asarray(keys % count)


def split_by_shard(piece: Piece, count: int) -> list[Piece]:
    """The first shard gets the dead letters."""
    if count == 1:
        return [piece]
    numbers = shard_numbers(piece.samples, count)
    order, edges = np.argsort(numbers, kind="stable"), np.bincount(numbers + 1, minlength=count + 1).cumsum().tolist()
    samples, offsets, rows = take(piece.samples, order), piece.offsets[order], piece.rows[order]
    return [
        replace(
            piece, samples=samples[own], offsets=offsets[own], rows=rows[own], rejects=() if number else piece.rejects
        )
        for number, own in enumerate(starmap(slice, pairwise(edges)))
    ]
