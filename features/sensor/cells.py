"""The values of readings that lack some channels, held without the gaps between them.

Where each of 200 tags has its own time stamps, a matrix of readings and channels would be 99.5% gaps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from ...schemas.arrays import Doubles, Indices, Mask

_MOST_CHANNELS = 2**16


@dataclass(frozen=True, eq=False, slots=True)
class Cells:
    """A cell is one value, with its row and its channel. Cells are in the order of their rows."""

    rows: Indices
    channels: Indices
    values: Doubles

    @classmethod
    def of(cls, matrix: Doubles) -> Self:
        """Return the values of a (rows, channels) matrix that are not NaN."""
        values, width = matrix.ravel(), matrix.shape[1]
        places = np.flatnonzero(~np.isnan(values))
        rows = places // width
        return cls(rows, places - rows * width, values[places])

    @classmethod
    def joined(cls, parts: Sequence[Self], row_counts: Sequence[int]) -> Self:
        """Return the cells of parts whose rows follow each other."""
        if len(parts) == 1:
            return parts[0]
        firsts = np.cumsum([0, *row_counts[:-1]]).repeat([len(part) for part in parts])
        return cls(
            np.concatenate([part.rows for part in parts]) + firsts,
            np.concatenate([part.channels for part in parts]),
            np.concatenate([part.values for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, wanted: Indices | Mask | slice) -> Self:
        return type(self)(self.rows[wanted], self.channels[wanted], self.values[wanted])

    def between(self, first: int, stop: int) -> Self:
        """Return the cells of the rows from `first` up to `stop`, which are numbered from 0."""
        inside = slice(*self.rows.searchsorted((first, stop)).tolist())
        return type(self)(self.rows[inside] - first, self.channels[inside], self.values[inside])

    def of_rows(self, wanted: Indices) -> Self:
        """Return the cells of these rows, which are numbered by their places in `wanted`."""
        counts = np.bincount(self.rows, minlength=wanted.max(initial=0) + 1)
        firsts, counts = (counts.cumsum() - counts)[wanted], counts[wanted]
        places = ranges(firsts, counts)
        return type(self)(np.arange(len(wanted)).repeat(counts), self.channels[places], self.values[places])

    def count_between(self, firsts: Indices, stops: Indices) -> Indices:
        """Return how many cells the rows from each first up to its stop have."""
        return np.asarray(self.rows.searchsorted(stops) - self.rows.searchsorted(firsts))

    def as_numbers(self) -> np.ndarray:
        """Return a complex number for each cell, which is equal only for the same row, channel and value."""
        return np.asarray(self.rows * _MOST_CHANNELS + self.channels + 1j * self.values)

    def order_by_channel(self) -> Indices:
        """Return the order that puts the cells by channel, and then by row."""
        # NumPy sorts 16-bit numbers in linear time.
        return self.channels.astype(np.uint16).argsort(kind="stable")

    def series(self, times: Doubles, width: int) -> list[tuple[Doubles, Doubles]]:
        """Return the times and the values of each of `width` channels, given the time of each row."""
        order = self.order_by_channel()
        cell_times, values = times[self.rows[order]], self.values[order]
        bounds = np.bincount(self.channels, minlength=width).cumsum().tolist()
        return [(cell_times[first:stop], values[first:stop]) for first, stop in pairwise([0, *bounds])]

    def matrix(self, count: int, width: int) -> Doubles:
        """Return `count` rows of `width` channels, with NaN where there is no value."""
        values = np.full(count * width, np.nan)
        values[self.rows * width + self.channels] = self.values
        return values.reshape(count, width)


def ranges(firsts: Indices, counts: Indices) -> Indices:
    """Return `counts` numbers from each of `firsts`, end to end."""
    return np.asarray(np.arange(counts.sum()) + (firsts - counts.cumsum() + counts).repeat(counts))
