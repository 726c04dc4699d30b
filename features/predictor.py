"""The public `Predictor`: one model version, which takes samples, or raw data by its own recipe."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..learning.events.tracker import events_of
from ..learning.models.predictor import SamplePredictor
from ..schemas.errors import LabelsieveError
from ..schemas.settings import StreamSettings


class Predictor(SamplePredictor):
    """One model version that predicts in your own process. Get one from `load_model`, or as `Predictor(sieve.model)`.

    `predict`, `probabilities`, `table` and `events` take `data` in one of these forms:

    - A (rows, width) array, a data frame, Arrow data, a dict of columns or a list of dicts. Keywords such as `task=`,
      `source=` or `time=` (in seconds) add a column, from one value for all rows or one for each.
    - With `raw=True`, readings, video or pictures, as `samples` takes them.

    Links, parents and time count only among the rows of one call. Labels in the data are not looked at.
    """

    def samples(self, raw: Any) -> pa.Table:
        """Return the samples that the model's own recipe makes of raw data: a row for each window or frame.

        Args:
            raw: A path or a list of paths, of readings, videos or pictures. Or a table of readings, such as a data
                frame or a list of dicts, with a time and a column for each channel.

        Returns:
            A table with an `id`, `features`, `source` and `time` (in seconds) for each, which `predict` takes.
        """
        from ..datasets.columns import Columns
        from ..datasets.samples.reader import read_tables
        from ..datasets.storage.paths import to_path
        from .raw_samples import raw_samples, recipe_of, scratch_folder

        with scratch_folder("the readings") as scratch:
            if (paths := _as_paths(raw)) is None:
                paths = [scratch / "readings.parquet"]
                pq.write_table(_as_table(raw), paths[0])
            if not paths:
                raise LabelsieveError("there is no raw data to make samples of")
            files = [to_path(path) for path in paths]
            with raw_samples(files, recipe_of(self.model), Columns(), tasks=self.model.tasks) as dataset:
                return pa.concat_tables(read_tables(dataset.folder), promote_options="permissive")

    def events(self, data: Any, settings: StreamSettings | None = None, **columns: Any) -> pa.Table:
        """Return a row for each event, by source and start. A bad row raises an error.

        Args:
            data: Samples with a `source` and a `time` in seconds, or with `raw=True` readings or video.
            settings: A stream's settings, for `min_event_seconds` and `event_gap`.
            columns: Further columns, such as `source=` and `time=`.

        Returns:
            A table with the fields of the `events` topic. Among them are `source`, `label`, `start` and `end` (in
            seconds), the number of `samples`, and `confidence`.
        """
        table = self.table_with_evidence(data, **columns)
        if table["error"].null_count < len(table):
            raise LabelsieveError(table["error"].drop_null()[0].as_py())
        if len(table) in (table["source"].null_count, table["time"].null_count):
            raise LabelsieveError("events need samples with a `source` and a `time`")
        return events_of([table], self.stream, settings or StreamSettings())

    def _checked(self, data: Any, columns: dict[str, Any]) -> Any:
        """Return the samples and their faults, after making samples of data that is `raw`."""
        if columns.pop("raw", False):
            if _as_paths(data) is None:
                data = _with_columns(_as_table(data), {name: columns.pop(name, None) for name in ("source", "time")})
            data = self.samples(data)
        return super()._checked(data, columns)


def _as_paths(raw: Any) -> Sequence[Any] | None:
    """Return the raw data as a list of paths, or None if it is a table."""
    paths = raw if isinstance(raw, list | tuple) else [raw]
    return paths if all(isinstance(path, str | os.PathLike) for path in paths) else None


def _with_columns(readings: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """Return the readings with those of the columns that are given, as one value or one for each reading."""
    added = {
        name: pa.repeat(values, len(readings)) if np.ndim(values) == 0 else values
        for name, values in columns.items()
        if values is not None
    }
    return _as_table(dict(zip(readings.column_names, readings.columns, strict=True)) | added)


def _as_table(readings: Any) -> pa.Table:
    try:
        is_rows = isinstance(readings, list | tuple) and all(isinstance(row, Mapping) for row in readings)
        return pa.Table.from_struct_array(pa.array(readings)) if is_rows else pa.table(readings)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise LabelsieveError(f"give raw data as paths, or as a table of readings: {error}") from None
