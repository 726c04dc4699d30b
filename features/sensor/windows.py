"""Closed windows with their own readings, on their way from the cutter to the describer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any

import numpy as np

from ...schemas.arrays import Doubles, Indices, Mask
from .cells import Cells

NO_CODE = -1
"""Stands for no label, or for no split."""
VALUES_AT_ONCE = 2**20
WINDOWS_AT_ONCE = 2_000


@dataclass(frozen=True, eq=False)
class Windows:
    """Windows of any sources. `times` and `labels` have `counts` readings for each window in turn."""

    ids: list[str]
    sources: list[str]
    starts: Doubles
    splits: Indices
    steps: Doubles
    """The usual seconds between each window's readings."""
    counts: Indices
    times: Doubles
    """Seconds from the window's start."""
    values: Doubles
    """(readings, channels), of the complete windows: those in which every reading has every channel."""
    cells: list[Cells | None]
    """The values of each window that is not complete, and None for each that is."""
    labels: Indices
    missing: Mask
    """(windows, channels): which have no value, though one was due."""
    earlier_values: Doubles
    """(windows, channels): the last value before the window, or 0."""
    earlier_times: Doubles
    """(windows, channels, 2): the times of the last two values before the window, the later first, or NaN."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def size(self) -> int:
        """How many values they have."""
        return self.values.size + sum(map(len, filter(None, self.cells)))


def in_batches(parts: Iterable[Windows]) -> Iterator[Windows]:
    """Yield the windows in batches, since describing one costs nearly as much as describing fifty."""
    batch: list[Windows] = []
    windows = values = 0
    for part in parts:
        batch.append(part)
        windows, values = windows + len(part), values + part.size
        if 2 * windows > WINDOWS_AT_ONCE or 2 * values > VALUES_AT_ONCE:
            yield _joined(batch)
            batch, windows, values = [], 0, 0
    if batch:
        yield _joined(batch)


def _joined(parts: list[Windows]) -> Windows:
    if len(parts) == 1:
        return parts[0]
    joined: list[Any] = []
    for field in fields(Windows):
        column = [getattr(part, field.name) for part in parts]
        joined.append(list(chain(*column)) if isinstance(column[0], list) else np.concatenate(column))
    return Windows(*joined)


def by_count(counts: Indices, fewest: int) -> Iterator[tuple[int, Indices]]:
    """Yield each count from `fewest` up with the places that have it, so that their readings can form a matrix."""
    for count in sorted(set(counts.tolist())):
        if count >= fewest:
            yield count, (counts == count).nonzero()[0]
