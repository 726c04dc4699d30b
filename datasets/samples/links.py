"""A dataset folder's links: a row of `src` and `dst` for each."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.errors import LabelsieveError
from ...schemas.identity import text_keys
from ..columns import Columns
from ..formats.any_format import read_chunks
from ..values.fields import FieldReader

_COLUMNS = Columns({"src": "src", "dst": "dst"})


class Links:
    """The links in a file, held in memory and sorted by the key of the sample that they start from."""

    def __init__(self, path: Path) -> None:
        cells = FieldReader(path, _COLUMNS)
        keys, ends = [np.empty(0, np.int64)], [pa.array([], pa.string())]
        for chunk in read_chunks(path, _COLUMNS.named):
            names = _COLUMNS.fields_in(list(chunk.columns), path)
            for row, flaw in chunk.flaws.items():
                raise LabelsieveError(f"{path}, {chunk.place(row)}: {flaw.detail}")
            start, end = cells.text(chunk, names["src"]), cells.text(chunk, names["dst"])
            whole = pc.and_(start.is_valid(), end.is_valid())
            keys.append(text_keys(start.filter(whole)))
            ends.append(end.filter(whole))
        order = np.argsort(np.concatenate(keys), kind="stable")
        self._keys, self._ends = np.concatenate(keys)[order], pa.concat_arrays(ends).take(order)

    def added_to(self, samples: pa.Table) -> pa.Table:
        """Return the samples with their links in the column `links`, after which come any that they already had."""
        keys = text_keys(samples["id"].combine_chunks())
        first = np.searchsorted(self._keys, keys)
        counts = np.searchsorted(self._keys, keys, side="right") - first
        rows = np.repeat(np.arange(len(keys)), counts)
        ends = self._ends.take((first - counts.cumsum() + counts)[rows] + np.arange(len(rows)))
        if "links" in samples.column_names:
            existing = samples["links"].combine_chunks()
            rows = np.concatenate([rows, pc.list_parent_indices(existing)])
            ends = pa.concat_arrays([ends, existing.flatten()]).take(np.argsort(rows, kind="stable"))
            samples = samples.drop_columns("links")
        offsets = np.pad(np.bincount(rows, minlength=len(keys)).cumsum(), (1, 0)).astype(np.int32)
        return samples.append_column("links", pa.ListArray.from_arrays(offsets, ends))
