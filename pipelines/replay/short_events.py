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
    """The share of spliced events that are found, and the false ones an hour.

    An event is found if either of its rows gets its label. A run of a label that none of its rows has is false.
    """

    recall: float
    false_an_hour: float


@dataclass(frozen=True, eq=False)
class ShortEvents:
    """Test samples in which two rows in every 30 are replaced by a pair of another class from the same source.

    `events` is (events, 2), with their rows. `order` lists the rows of each recording in time, and `starts` marks where
    in it a recording begins.
    """

    samples: Samples
    labels: list[str | None]
    events: Indices
    order: Indices
    starts: Mask
    hours: float

    @classmethod
    def of(cls, samples: Samples, labels: list[str | None], seed: int) -> Self | None:
        """Splice events into the samples. Return None if no recording has room for one."""
        rows = Rows.of(samples)
        edges = edges_of(rows)
        earlier, later = (ends[edges.kind == Kind.NEXT] for ends in edges[:2])
        order = np.union1d(earlier, later)
        tasks = _codes(samples["task"])
        order = order[np.lexsort((rows.times[order], rows.sources[order], tasks[order]))]
        starts = ~np.isin(order, later)
        source_numbers = np.cumsum(
            (np.diff(rows.sources[order], prepend=0) != 0) | (np.diff(tasks[order], prepend=0) != 0)
        )
        places, donors = _places_and_donors(_codes(pa.array(labels, pa.string()))[order], starts, source_numbers, seed)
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
        """Score the predictions for `samples`, given which of them are right."""
        codes = _codes(pa.array(guesses, pa.string()))[self.order]
        runs = np.cumsum(self.starts | (np.diff(codes, prepend=-1) != 0))
        judged = np.array([label is not None for label in self.labels])[self.order] & (codes >= 0)
        false = np.setdiff1d(runs[judged], runs[right[self.order]])
        return ShortEventQuality(float(right[self.events].any(axis=1).mean()), len(false) / self.hours)


def _places_and_donors(classes: Indices, starts: Mask, source_numbers: Indices, seed: int) -> tuple[Indices, Indices]:
    """Return where each event begins, and where the pair that it copies does.

    All arrays are in the order of time within each source, and `source_numbers` ascend.
    """
    recordings = np.cumsum(starts)
    ranks = np.arange(len(starts)) - np.searchsorted(recordings, recordings)
    places = np.flatnonzero((ranks[:-2] % _EVERY == _EVERY // 2) & (recordings[:-2] == recordings[2:]))
    first, end = (np.searchsorted(source_numbers, source_numbers[places], side)[:, None] for side in ("left", "right"))
    drawn = np.random.default_rng([seed, 2]).integers(first, end - 1, (len(places), _DRAWS))
    fits = ~starts[drawn + 1] & (classes[drawn] >= 0) & (classes[drawn] == classes[drawn + 1])
    for offset in (-1, 0, 1, 2):
        fits &= classes[drawn] != classes[places + offset, None]
    has_donor = fits.any(axis=1)
    return places[has_donor], drawn[has_donor, fits[has_donor].argmax(axis=1)]


def _codes(texts: pa.Array) -> Indices:
    """Return a number for each distinct text, and -1 for null."""
    return np.asarray(pc.dictionary_encode(texts).indices.fill_null(-1), np.int64)
