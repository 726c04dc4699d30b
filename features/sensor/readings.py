"""The readings of several recordings in one matrix, as a cut works on them."""

from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Doubles, Indices, Mask
from .cells import Cells
from .held_readings import FIELDS, TIME, VALUES


class Readings(NamedTuple):
    """Rows of readings, and the place of each one's recording.

    Whole rows hold their own values. If any row lacks a channel, they have only their fields, and `cells` the values.
    """

    rows: Doubles
    owners: Indices
    cells: Cells | None = None

    def take(self, wanted: Indices) -> "Readings":
        """Return a copy of these rows, in this order."""
        cells = None if self.cells is None else self.cells.of_rows(wanted)
        return Readings(self.rows.take(wanted, axis=0), self.owners[wanted], cells)

    def with_values(self, width: int) -> Doubles:
        """Return the rows with a column for each of `width` channels."""
        return self.rows if self.cells is None else np.hstack([self.rows, self.cells.matrix(len(self.rows), width)])

    def fields_and_cells(self) -> tuple[Doubles, Cells]:
        """Return the (rows, FIELDS) fields, and the values as cells, in whichever form they are held."""
        return self.rows[:, :FIELDS], Cells.of(self.rows[:, VALUES]) if self.cells is None else self.cells

    def share_time(self) -> Mask:
        """Return which rows have the time and recording of the row before."""
        times, shares = self.rows[:, TIME], np.zeros(len(self.rows), bool)
        shares[1:] = (times[1:] == times[:-1]) & (self.owners[1:] == self.owners[:-1])
        return shares
