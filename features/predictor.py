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
    """Takes a (rows, width) array, Arrow data or a list of dicts; keywords such as `task=` or `time=` add columns.

    Links, parents and time count among the rows of one call. Labels in the data are not looked at.
    With `raw=True`, the data is readings or footage, as `samples` takes them.
    """

    def samples(self, raw: Any) -> pa.Table:
        """Return the samples that the model's own recipe makes of readings, video or pictures.

        `raw` is a path or a list of paths, or a table of readings with a time and a column for each channel.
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
            with raw_samples(
                list(map(to_path, paths)), recipe_of(self.model), Columns(), tasks=self.model.tasks
            ) as made:
                return pa.concat_tables(read_tables(made.folder), promote_options="permissive")

    def events(self, data: Any, settings: StreamSettings | None = None, **columns: Any) -> pa.Table:
        """Return a row for each event, by source and start. The samples need a `source` and a `time`.

        `settings` may give `min_event_seconds` and `event_gap`. A bad row raises an error.
        """
        table = self.table_with_evidence(data, **columns)
        if table["error"].null_count < len(table):
            raise LabelsieveError(table["error"].drop_null()[0].as_py())
        if len(table) in (table["source"].null_count, table["time"].null_count):
            raise LabelsieveError("events need samples with a `source` and a `time`")
        return events_of([table], self.stream, settings or StreamSettings())

    def _checked(self, data: Any, columns: dict[str, Any]) -> Any:
        if columns.pop("raw", False):
            if _as_paths(data) is None:
                data = _with_columns(_as_table(data), {name: columns.pop(name, None) for name in ("source", "time")})
            data = self.samples(data)
        return super()._checked(data, columns)


def _as_paths(raw: Any) -> Sequence[Any] | None:
    paths = raw if isinstance(raw, list | tuple) else [raw]
    return paths if all(isinstance(each, str | os.PathLike) for each in paths) else None


def _with_columns(readings: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """Return the readings with those of the columns that are given, as one value or one for each reading."""
    given = {
        name: pa.repeat(values, len(readings)) if np.ndim(values) == 0 else values
        for name, values in columns.items()
        if values is not None
    }
    return _as_table(dict(zip(readings.column_names, readings.columns, strict=True)) | given)


def _as_table(readings: Any) -> pa.Table:
    try:
        is_rows = isinstance(readings, list | tuple) and all(isinstance(each, Mapping) for each in readings)
        return pa.Table.from_struct_array(pa.array(readings)) if is_rows else pa.table(readings)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise LabelsieveError(f"give raw data as paths, or as a table of readings: {error}") from None
