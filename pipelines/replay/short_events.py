"""Short events spliced into the test recordings, and how predictions do on them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...learning.data.rows import Rows
from ...learning.graph.graph import Kind, edges_of
from ...schemas.arrays import Indices, Mask
from ...schemas.samples import Samples, with_column

_EVERY = 30
_DRAWS = 64
"""Pairs of rows that are tried for each event, to find one of another class."""


class ShortEventQuality(NamedTuple):
    """An event is found if either of its rows gets its label. A run of a label that none of its rows has is false."""

    recall: float
    false_an_hour: float


@dataclass(frozen=True, eq=False)
class ShortEvents:
    """In `samples`, two rows in every 30 are consecutive rows of another class from the same source.

    `order` lists the rows of each recording in time, and `starts` marks where in it a recording begins.
    """

    samples: Samples
    labels: list[str | None]
    events: Indices
    order: Indices
    starts: Mask
    hours: float

    @classmethod
    def of(cls, samples: Samples, labels: list[str | None], seed: int) -> Self | None:
        """None if no recording has room for one."""
        rows = Rows.of(samples)
        earlier, later = (ends[edges.kind == Kind.NEXT] for edges in [edges_of(rows)] for ends in edges[:2])
        order = np.union1d(earlier, later)
        tasks = _codes(samples["task"])
        order = order[np.lexsort((rows.times[order], rows.sources[order], tasks[order]))]
        starts = ~np.isin(order, later)
        homes = np.cumsum((np.diff(rows.sources[order], prepend=0) != 0) | (np.diff(tasks[order], prepend=0) != 0))
        places, donors = _places_and_donors(_codes(pa.array(labels, pa.string()))[order], starts, homes, seed)
        if not len(places):
            return None
        events, taken = order[np.column_stack([places, places + 1])], np.arange(len(samples))
        taken[events] = order[np.column_stack([donors, donors + 1])]
        spliced = samples.take(taken)
        for name in ("id", "time", "parent", "links"):
            spliced = with_column(spliced, name, samples[name])
        hours = float((rows.times[later] - rows.times[earlier]).sum()) / 3_600
        return cls(spliced, [labels[row] for row in taken.tolist()], events, order, starts, hours)

    def quality(self, guesses: list[str | None], right: Mask) -> ShortEventQuality:
        """From the predictions for `samples`, and which of them are right."""
        codes = _codes(pa.array(guesses, pa.string()))[self.order]
        runs = np.cumsum(self.starts | (np.diff(codes, prepend=-1) != 0))
        judged = np.array([label is not None for label in self.labels])[self.order] & (codes >= 0)
        false = np.setdiff1d(runs[judged], runs[right[self.order]])
        return ShortEventQuality(float(right[self.events].any(axis=1).mean()), len(false) / self.hours)


def _places_and_donors(classes: Indices, starts: Mask, homes: Indices, seed: int) -> tuple[Indices, Indices]:
    """Where each event begins, and the pair that it copies. `homes` ascend, and number a task's sources."""
    recordings = np.cumsum(starts)
    ranks = np.arange(len(starts)) - np.searchsorted(recordings, recordings)
    places = np.flatnonzero((ranks[:-2] % _EVERY == _EVERY // 2) & (recordings[:-2] == recordings[2:]))
    first, end = (np.searchsorted(homes, homes[places], side)[:, None] for side in ("left", "right"))
    drawn = np.random.default_rng([seed, 2]).integers(first, end - 1, (len(places), _DRAWS))
    fits = ~starts[drawn + 1] & (classes[drawn] >= 0) & (classes[drawn] == classes[drawn + 1])
    for offset in (-1, 0, 1, 2):
        fits &= classes[drawn] != classes[places + offset, None]
    found = fits.any(axis=1)
    return places[found], drawn[found, fits[found].argmax(axis=1)]


def _codes(texts: pa.Array) -> Indices:
    return np.asarray(pc.dictionary_encode(texts).indices.fill_null(-1), np.int64)
