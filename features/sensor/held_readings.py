"""How a recording holds its readings from one cut to the next.

Readings are the rows of a matrix, so that one operation joins or sorts all their fields. Those that lack most
channels, as tags with their own time stamps do, are packed, and then take about as much memory as whole rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, chain, groupby
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ...schemas.arrays import Doubles, Indices, Mask
from .cells import Cells

# The columns of a matrix of readings:
TIME = 0
HEARD = 1
"""When the reading arrived, by the clock that its window waits on. It is CLOSED once all its windows are."""
UNCOUNTED = 2
"""How many received readings the row stands for that have no outcome yet. One tag a message makes that several."""
CODES = slice(3, 5)
"""The label and the split."""
VALUES = slice(5, None)
"""A value for each channel, with NaN where there is none."""
FIELDS = 5
"""How many columns come before the values."""
CLOSED = -math.inf

Names = tuple[str, ...]

_FEWEST_TO_PACK = 2_048
"""Numbers. Packing fewer would cost more time than the memory is worth."""
_FULLEST_TO_PACK = 1 / 8
"""The share of a matrix of readings and channels that has values."""


class Packed(NamedTuple):
    """The compressed fields of `rows` readings, and their `cells`."""

    rows: int
    cells: int
    content: bytes

    @classmethod
    def of(cls, fields: Doubles, cells: Cells) -> Self:
        """Pack (readings, FIELDS) `fields` and their cells."""
        # Column after column, because most columns hardly change.
        columns = fields.T.ravel(), np.diff(cells.rows, prepend=0), cells.channels, cells.values
        return cls(len(fields), len(cells), pa.compress(np.concatenate(columns, dtype="<f8"), "zstd", asbytes=True))

    @property
    def size(self) -> int:
        """How many numbers it unpacks to."""
        return FIELDS * self.rows + 3 * self.cells

    @property
    def nbytes(self) -> int:
        return len(self.content)

    def unpacked(self) -> tuple[Doubles, Cells]:
        """Return the (readings, FIELDS) fields and their cells."""
        numbers = np.frombuffer(pa.decompress(self.content, 8 * self.size, "zstd", asbytes=True), "<f8")
        fields = numbers[: FIELDS * self.rows].reshape(FIELDS, self.rows).T.copy()
        steps, channels, values = numbers[FIELDS * self.rows :].reshape(3, self.cells)
        return fields, Cells(steps.astype(np.int64).cumsum(), channels.astype(np.int64), values)


def is_worth_packing(rows: Indices, cells: Indices, channels: int) -> Mask:
    """Return which matrices of so many rows, with so many values in all, are large and mostly gaps."""
    return np.asarray((rows * (FIELDS + channels) >= _FEWEST_TO_PACK) & (cells <= _FULLEST_TO_PACK * rows * channels))


@dataclass(eq=False, slots=True)
class HeldReadings:
    """The readings that the last cut `kept`, and those that have come since, in `packed` and `parts`."""

    channels: Names = ()
    """Those of the kept readings."""
    kept: Doubles | Packed | None = None
    packed: list[Packed] = field(default_factory=list)
    """Their channels are numbered through all the keys of `parts`, end to end."""
    parts: dict[Names, list[Doubles]] = field(default_factory=dict)
    """Matrices that are not packed, by the names of their channels."""
    new_size: int = field(init=False)
    """How many numbers the new readings are when unpacked."""
    nbytes: int = field(init=False)
    _unchecked_size: int = field(init=False)
    """How many numbers have come since packing was last considered."""

    def __post_init__(self) -> None:
        new: list[Doubles | Packed] = [*self.packed, *chain(*self.parts.values())]
        self.new_size, self._unchecked_size = sum(part.size for part in new), 0
        self.nbytes = sum(part.nbytes for part in new) + (0 if self.kept is None else self.kept.nbytes)

    @property
    def size(self) -> int:
        """How many numbers all the readings are when unpacked."""
        return self.new_size + (0 if self.kept is None else self.kept.size)

    def add(self, names: Names, rows: Doubles) -> None:
        """Hold a further matrix of readings."""
        self.parts.setdefault(names, []).append(rows)
        self.new_size += rows.size
        self.nbytes += rows.nbytes
        self._unchecked_size += rows.size
        if self._unchecked_size >= _FEWEST_TO_PACK:
            self._unchecked_size = 0
            # The newest reading stands for all, since a wrong guess changes no result.
            values = np.count_nonzero(~np.isnan(rows[-1, VALUES]))
            if values <= _FULLEST_TO_PACK * len(set(chain(*self.parts))):
                self._pack()

    def keep(self, channels: Names, kept: Doubles | Packed | None) -> None:
        """Hold only these readings, which a cut has left."""
        self.channels, self.kept, self.packed, self.parts = channels, kept, [], {}
        self.nbytes = 0 if kept is None else kept.nbytes
        self.new_size = self._unchecked_size = 0

    def new_times(self) -> Iterator[tuple[str, Doubles]]:
        """Yield names of channels, each with times at which new readings have a value of it. A name may recur."""
        for names, parts in self.parts.items():
            if parts:
                rows = np.concatenate(parts)
                for name, has_value in zip(names, np.asarray(~np.isnan(rows[:, VALUES]).T), strict=True):
                    yield name, rows[has_value, TIME]
        if self.packed:
            fields, cells = self.unpacked()
            names = tuple(chain(*self.parts))
            for name, (times, _) in zip(names, cells.series(fields[:, TIME], len(names)), strict=True):
                yield name, times

    def unpacked(self) -> tuple[Doubles, Cells]:
        """Return the fields and cells of all that is in `packed`."""
        return _joined([part.unpacked() for part in self.packed])

    def _pack(self) -> None:
        """Move the matrices in `parts` into one further entry of `packed`."""
        first_channels = accumulate(map(len, self.parts), initial=0)
        numbered = zip(first_channels, self.parts.values(), strict=False)
        loose = [(first, rows) for first, parts in numbered for rows in parts]
        unpacked = []
        for _, group in groupby(loose, key=lambda entry: entry[1].shape[1]):
            firsts, matrices = zip(*group, strict=True)
            rows = np.concatenate(matrices)
            cells = Cells.of(rows[:, VALUES])
            channels = cells.channels + np.repeat(firsts, list(map(len, matrices)))[cells.rows]
            unpacked.append((rows[:, :FIELDS], Cells(cells.rows, channels, cells.values)))
        packed = Packed.of(*_joined(unpacked))
        self.packed.append(packed)
        self.new_size += packed.size - sum(rows.size for _, rows in loose)
        self.nbytes += packed.nbytes - sum(rows.nbytes for _, rows in loose)
        for matrices_of_names in self.parts.values():
            matrices_of_names.clear()


def _joined(parts: list[tuple[Doubles, Cells]]) -> tuple[Doubles, Cells]:
    fields, cells = zip(*parts, strict=True)
    return np.concatenate(fields), Cells.joined(cells, list(map(len, fields)))
