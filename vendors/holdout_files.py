"""Makes the labelled samples of a holdout set from raw readings or footage, and perhaps a log of their periods."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..datasets.columns import Columns, listed
from ..datasets.output.writer import write_tables
from ..datasets.samples.reader import read_tables
from ..labeling.classes import classes_of
from ..labeling.history import Act, Entry
from ..labeling.kinds import task_kind
from ..labeling.names import split
from ..labeling.periods import INSTANT, StandingPeriod, window_entries
from ..labeling.stats import StreamStats
from ..schemas.arrays import Doubles
from ..schemas.errors import LabelsieveError
from ..schemas.extraction import window_seconds
from ..schemas.label_sets import is_set, members, set_text
from ..schemas.samples import DEFAULT_TASK
from ..schemas.settings import StreamSettings
from .answer_files import read_file_labels

_Period = tuple[float, float, str]
_ONE_CLASS = task_kind(classes_of(DEFAULT_TASK, StreamStats(), StreamSettings()))


def labelled_samples(raw: Path, folder: Path, log: Path | None, columns: Columns, *, takes_sets: bool) -> Path:
    """Return a file in the folder of `raw`'s samples, with those that have a label from their file or the `log`."""
    table = pa.concat_tables(read_tables(folder), promote_options="permissive")
    if log:
        labels = _labels_by_log(table, log, columns, takes_sets=takes_sets)
        table = table.drop_columns(["label"] if "label" in table.column_names else []).append_column("label", labels)
    if "label" not in table.column_names or table["label"].null_count == len(table):
        if log:
            raise LabelsieveError(f"{log}: no period covers a sample of {raw}; check their times and --time-zone")
        raise LabelsieveError(f"{raw}: has no labels; give a log with --periods, or their column with --label-column")
    write_tables(path := folder.with_name("labelled.parquet"), [table.filter(table["label"].is_valid())])
    return path


def without_label(columns: Columns) -> Columns:
    """Return what the flags say of readings that a log labels. Their label column is then the log's."""
    return replace(columns, named={field: name for field, name in columns.named.items() if field != "label"})


def _of_log(columns: Columns) -> Columns:
    named = {field: name for field, name in columns.named.items() if field == "label"}
    return Columns(named, time_zone=columns.time_zone, day_first=columns.day_first, time_unit=columns.time_unit)


def _labels_by_log(samples: pa.Table, log: Path, columns: Columns, *, takes_sets: bool) -> pa.Array:
    if "time" not in samples.column_names:
        raise LabelsieveError(f"{log}: pictures have no time, so sort them into a folder for each class instead")
    by_source = _read_periods(log, columns, samples["source"].unique().to_pylist())
    takes_sets = takes_sets or any(is_set(label) for periods in by_source.values() for *_, label in periods)
    labels, seconds = np.full(len(samples), None), window_seconds(samples["extractor"][0].as_py())
    for source, periods in by_source.items():
        rows = np.flatnonzero(pc.equal(samples["source"], source))
        labelling = _sets_of_windows if takes_sets else _classes_of_windows
        labels[rows] = labelling(np.asarray(samples["time"])[rows], seconds, periods) if len(rows) else []
    return pa.array(labels, pa.string())


def _read_periods(log: Path, columns: Columns, sources: Sequence[str]) -> dict[str, list[_Period]]:
    """Return the log's labelled periods by source. `sources` are those that the readings have."""
    by_source = defaultdict(list)
    for _, row, period in read_file_labels(log, _of_log(columns)):
        if period is None:
            raise LabelsieveError(f"{row.place}: a period needs a `start` and an `end`")
        if period.source is None and len(sources) > 1:
            raise LabelsieveError(f"{row.place}: names no source, and the readings have {listed(sources)}")
        if row.label:
            end = 1e12 if period.end == math.inf else max(period.end, period.start + INSTANT)
            by_source[period.source or sources[0]].append((period.start, end, row.label))
    if by_source and by_source.keys().isdisjoint(sources):
        raise LabelsieveError(
            f"{log}: its sources are {listed(list(by_source))}, but the readings have {listed(sources)}"
        )
    return by_source


def _classes_of_windows(starts: Doubles, seconds: float, periods: Sequence[_Period]) -> list[str | None]:
    """Label windows by the rule of `labels import`. The classes are numbered here, as the stream may not know them."""
    names = sorted({label for *_, label in periods})
    standing = [
        StandingPeriod(start, end, Entry(Act.IN_IMPORTED_PERIOD, names.index(label), "", (0, row), 0), "")
        for row, (start, end, label) in enumerate(periods)
    ]
    entries = window_entries(starts, seconds, standing, _ONE_CLASS)
    return [names[entry.target] if entry and isinstance(entry.target, int) else None for entry in entries]


def _sets_of_windows(starts: Doubles, seconds: float, periods: Sequence[_Period]) -> list[str | None]:
    """Periods that overlap add up, so each class labels the windows on its own."""
    by_class = defaultdict(list)
    for start, end, label in periods:
        for name in members(label) if is_set(label) else split(label, lambda _: False):
            by_class[name].append((start, end, name))
    covered = _classes_of_windows(starts, seconds, [(start, end, "any") for start, end, _ in periods])
    labels_by_class = [_classes_of_windows(starts, seconds, class_periods) for class_periods in by_class.values()]
    return [
        is_covered and set_text(filter(None, names))
        for is_covered, *names in zip(covered, *labels_by_class, strict=True)
    ]
