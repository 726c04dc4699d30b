"""The two kinds of chunk that the ledger keeps by time: readings as they came, and the samples that were made."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ...learning.data.rows import Rows
from ...learning.data.storage import stored
from ...learning.selection.candidates import Candidates
from ...schemas.arrays import Doubles, Indices, Keys, Mask
from ...schemas.identity import NO_KEY, text_key


class Chunk(ABC):
    """Rows that each have a source and a time."""

    kind: ClassVar[str]

    @property
    @abstractmethod
    def sources(self) -> Keys:
        """The key of each row's source."""

    @property
    @abstractmethod
    def times(self) -> Doubles: ...

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def take(self, rows: Indices) -> Self:
        """Return the given ascending rows."""

    @abstractmethod
    def is_among(self, others: Sequence[Self]) -> Mask:
        """Return which rows the other chunks of the same source have too."""


@stored("kept-samples")
@dataclass(frozen=True, eq=False)
class KeptSamples(Chunk):
    """Samples without their context, which is worked out again from their neighbours here."""

    kind: ClassVar[str] = "samples"
    samples: Candidates

    @classmethod
    def of(cls, samples: Candidates) -> Self:
        fields = {name: samples.fields[name] for name in ("uri", "text", "source")}
        return cls(replace(samples, context={task: {} for task in samples.context}, fields=fields))

    @property
    def sources(self) -> Keys:
        return self.samples.rows.sources

    @property
    def times(self) -> Doubles:
        return self.samples.rows.times

    @property
    def nbytes(self) -> int:
        return self.samples.nbytes

    def take(self, rows: Indices) -> Self:
        return type(self)(self.samples.take(rows))

    def is_among(self, others: Sequence[Self]) -> Mask:
        other_keys = [other.samples.rows.keys ^ other.samples.contents for other in others]
        return np.isin(
            self.samples.rows.keys ^ self.samples.contents, np.concatenate([np.empty(0, np.int64), *other_keys])
        )


def has_surroundings(rows: Rows) -> Mask:
    """Return which rows can be shown among their neighbours in time. An object in a scene cannot."""
    return np.asarray((rows.sources != NO_KEY) & ~np.isnan(rows.times) & (rows.parents == NO_KEY))


class Series(NamedTuple):
    """Some channels of one recording. `first` is its first reading if its times are no dates."""

    source: str
    first: tuple[float, ...] | None
    channels: tuple[str, ...]


class ReadingsPart(NamedTuple):
    """`values` is (readings, channels)."""

    series: Series
    times: Doubles
    values: Doubles


@stored("kept-readings")
@dataclass(frozen=True, eq=False)
class KeptReadings(Chunk):
    """Each of the `series` has so many `counts` of readings. Their times and their values stand end to end."""

    kind: ClassVar[str] = "readings"
    series: list[Series]
    counts: Indices
    all_times: Doubles
    all_values: Doubles

    @classmethod
    def of(cls, parts: Sequence[ReadingsPart]) -> Self:
        """Return a chunk of at least one part."""
        counts = np.array([len(part.times) for part in parts])
        times = np.concatenate([part.times for part in parts])
        return cls([part.series for part in parts], counts, times, np.concatenate([p.values.ravel() for p in parts]))

    def parts(self) -> Iterator[ReadingsPart]:
        row = cell = 0
        for series, count in zip(map(Series._make, self.series), self.counts.tolist(), strict=True):
            cells = count * len(series.channels)
            values = self.all_values[cell : cell + cells].reshape(count, len(series.channels))
            yield ReadingsPart(series, self.all_times[row : row + count], values)
            row, cell = row + count, cell + cells

    @cached_property
    def sources(self) -> Keys:
        return np.array([text_key(source) for source, _, _ in self.series], np.int64).repeat(self.counts)

    @property
    def times(self) -> Doubles:
        return self.all_times

    @property
    def nbytes(self) -> int:
        return self.all_times.nbytes + self.all_values.nbytes

    def take(self, rows: Indices) -> Self:
        ends = self.counts.cumsum()
        widths = np.array([len(channels) for _, _, channels in self.series])
        counts = np.diff(np.searchsorted(rows, ends), prepend=0)
        first_cells = (self.counts * widths).cumsum() - self.counts * widths
        values, at = [np.empty(0)], 0
        for part in np.flatnonzero(counts).tolist():
            part_rows = rows[at : at + counts[part]] - (ends[part] - self.counts[part])
            cells = self.all_values[first_cells[part] : first_cells[part] + self.counts[part] * widths[part]]
            values.append(cells.reshape(self.counts[part], widths[part]).take(part_rows, axis=0).ravel())
            at += counts[part]
        series = [self.series[part] for part in np.flatnonzero(counts).tolist()]
        return type(self)(series, counts[counts > 0], self.all_times[rows], np.concatenate(values))

    def is_among(self, others: Sequence[Self]) -> Mask:
        by_series: dict[Series, list[Doubles]] = {}
        for part in (part for other in others for part in other.parts()):
            by_series.setdefault(part.series, []).append(part.times)
        times = {series: np.concatenate(arrays) for series, arrays in by_series.items()}
        return np.concatenate([np.isin(part.times, times.get(part.series, ())) for part in self.parts()])
