"""What the commands that work without a job start from: a whole file's checked samples."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..datasets.columns import Columns
from ..datasets.samples.reader import read_tables
from ..schemas.arrays import Mask
from ..schemas.errors import LabelsieveError
from ..schemas.identity import text_keys
from ..schemas.sample_checks import sound_rows
from ..schemas.sample_input import to_samples
from ..schemas.samples import Fault, Samples, keep, rows_by_task, widths
from ..schemas.settings import Settings


def read_whole(path: Path, columns: Columns | None = None) -> pa.Table:
    """Read all of a file's samples into one table."""
    tables = list(read_tables(path, columns=columns))
    if not tables:
        raise LabelsieveError(f"{path}: there are no samples")
    return pa.concat_tables(tables, promote_options="permissive")


def sound_samples(table: pa.Table) -> tuple[Samples, Mask, list[str]]:
    """Return the usable samples, which rows of `table` they are, and a warning for each kind of row left out."""
    samples, faults = to_samples(table)
    faults += _odd_widths(samples, sound_rows(len(samples), faults))
    faults += _repeated_ids(samples, sound_rows(len(samples), faults))
    kept = sound_rows(len(samples), faults)
    if not kept.any():
        raise LabelsieveError(f"no row can be used; in the first, {faults[0].detail}")
    first = {fault.reason: fault for fault in reversed(faults)}
    warnings = [
        f"left out {count:,} of {len(samples):,} rows, first sample {first[reason].row + 1}: {first[reason].detail}"
        for reason, count in Counter(fault.reason for fault in faults).items()
    ]
    return keep(samples, kept), kept, warnings


def _odd_widths(samples: Samples, is_sound: Mask) -> list[Fault]:
    """Return a fault for each sound row that has another number of features than most of its task."""
    faults, width = [], widths(samples)
    for task, task_rows in rows_by_task(samples).items():
        rows = task_rows[is_sound[task_rows]]
        usual = np.bincount(width[rows], minlength=1).argmax()
        detail = f"the task {task!r} has {usual} features, but this sample has another number"
        faults += [Fault(row, "wrong_width", detail) for row in rows[width[rows] != usual].tolist()]
    return faults


def _repeated_ids(samples: Samples, is_sound: Mask) -> list[Fault]:
    """Return a fault for each sound row whose id an earlier one has."""
    rows = np.flatnonzero(is_sound)
    _, first_places = np.unique(text_keys(samples["id"].take(rows)), return_index=True)
    return [Fault(row, "id_reused", "an earlier row has the same id") for row in np.delete(rows, first_places).tolist()]


def with_labels(samples: Samples, labels: pa.Array) -> Samples:
    """Return the samples with other labels."""
    return samples.set_column(samples.schema.get_field_index("label"), "label", labels)


def daily_cap(settings: Settings) -> int | None:
    """Return `max_per_day` if the user has set it. One command counts as one day."""
    return settings.max_per_day if "max_per_day" in settings.model_fields_set else None
