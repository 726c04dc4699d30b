"""Closed windows with their own readings, on their way from the cutter to the describer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import chain

import numpy as np

from ...schemas.arrays import Doubles, Indices

NO_CODE = -1
"""Stands for no label, or for no split."""
VALUES_AT_ONCE = 2**20
WINDOWS_AT_ONCE = 2_000


@dataclass(frozen=True, eq=False)
class Windows:
    """Windows of any sources. `times`, `values` and `labels` have `counts` readings for each window in turn."""

    ids: list[str]
    sources: list[str]
    starts: Doubles
    splits: Indices
    counts: Indices
    times: Doubles
    """Seconds from the window's start."""
    values: Doubles
    """(readings, channels), with NaN where one is missing."""
    labels: Indices
    earlier_values: Doubles
    """(windows, channels): the last value before the window, or 0."""
    earlier_times: Doubles
    """(windows, channels, 2): the times of the last two values before the window, the later first, or NaN."""

    def __len__(self) -> int:
        return len(self.ids)


def in_batches(parts: Iterable[Windows]) -> Iterator[Windows]:
    """Join small parts, since describing one window costs nearly as much as describing fifty."""
    held: list[Windows] = []
    windows = values = 0
    for part in parts:
        held.append(part)
        windows, values = windows + len(part), values + part.values.size
        if 2 * windows > WINDOWS_AT_ONCE or 2 * values > VALUES_AT_ONCE:
            yield _joined(held)
            held, windows, values = [], 0, 0
    if held:
        yield _joined(held)


def _joined(parts: list[Windows]) -> Windows:
    if len(parts) == 1:
        return parts[0]
    ids, sources, *arrays = ([getattr(part, each.name) for part in parts] for each in fields(Windows))
    return Windows(list(chain(*ids)), list(chain(*sources)), *map(np.concatenate, arrays))


def ranges(firsts: Indices, counts: Indices) -> Indices:
    """Return `counts` numbers from each of `firsts`, end to end."""
    return np.asarray(np.arange(counts.sum()) + (firsts - counts.cumsum() + counts).repeat(counts))


def by_count(counts: Indices, fewest: int) -> Iterator[tuple[int, Indices]]:
    """Yield each count from `fewest` up with the places that have it, so that their readings can form a matrix."""
    for count in sorted(set(counts.tolist())):
        if count >= fewest:
            yield count, (counts == count).nonzero()[0]
