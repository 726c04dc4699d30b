"""Candidates for rows that did not come through Score, so that `LabelUpdate` can store their features."""

import numpy as np
import pyarrow as pa

from ..learning.data.rows import Rows
from ..learning.data.validation import contents_of
from ..learning.selection.candidates import Candidates
from ..schemas.arrays import Indices


def unscored_candidates(rows: Rows, fields: dict[str, pa.Array], seen_at: Indices) -> Candidates:
    """Return the rows as candidates with no context. Their draws, odds and utility are 1, and mean nothing."""
    ones = np.ones(len(rows), np.float32)
    return Candidates(rows, {task: {} for task in rows.members}, fields, contents_of(rows), seen_at, ones, ones, ones)
