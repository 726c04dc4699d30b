"""Publishes the samples of a file."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json

from ..datasets.columns import Columns, listed
from ..datasets.samples.batches import runs_of_batches
from ..datasets.samples.known import known_of
from ..datasets.samples.reader import FAULT, ORIGINAL, PLACE, read_rows, with_extractor
from ..labeling.file_labels import check_labels, with_sets
from ..learning.columns.stream_columns import MISSING_COLUMN, StreamColumns, Widths
from ..learning.columns.task_columns import TaskColumns
from ..learning.data.validation import wrong_widths
from ..ledger.ledger import Ledger
from ..schemas.errors import LabelsieveError
from ..schemas.label_sets import label_text
from ..schemas.sample_checks import sound_rows
from ..schemas.sample_input import as_given, to_samples
from ..schemas.samples import DEFAULT_TASK, Fault, Samples, keep
from ..schemas.settings import Settings, StreamSettings
from ..schemas.tasks import TaskKey
from .publisher import Publisher


class Sent(NamedTuple):
    """Tells of one batch that was sent. `faults` says where each bad row stands and what is wrong with it.

    `labels` counts those in the file, and `names` are the columns that it gives to tasks which had none.
    """

    rows: int
    labels: int
    faults: list[str]
    names: dict[TaskKey, list[str]]


class Tasks(NamedTuple):
    """A stream's tasks: the `widths` of those that have more than strays, those that are `final`, and their columns."""

    widths: dict[TaskKey, int]
    final: dict[TaskKey, int]
    columns: dict[TaskKey, TaskColumns]


class _Batch(NamedTuple):
    """The `samples` are the `readable` rows of the `table`, once checked."""

    table: pa.Table
    readable: pa.Table
    samples: Samples
    faults: list[Fault]

    @property
    def labels(self) -> int:
        return len(self.table) - int(self.table["label"].null_count) if "label" in self.table.schema.names else 0

    @property
    def unreadable(self) -> list[dict[str, str]]:
        if len(self.readable) == len(self.table):
            return []
        return list(self.table.select([PLACE, FAULT, ORIGINAL]).filter(self.table[FAULT].is_valid()).to_pylist())

    def described(self, faults: list[Fault]) -> list[str]:
        """Return a line for each of the faults and each unreadable row, in the file's order."""
        problems = [(self.readable[PLACE][fault.row].as_py(), fault.detail) for fault in faults]
        problems += [(row[PLACE], row[FAULT]) for row in self.unreadable]
        return [
            f"{place}: {detail}" for place, detail in sorted(problems, key=lambda problem: int(problem[0].split()[-1]))
        ]


def publish_file(
    publisher: Publisher,
    path: Path,
    columns: Columns,
    batch_size: int,
    settings: StreamSettings,
    *,
    with_labels: bool,
    split: str | None,
    extractor: str | None,
    tasks: Tasks,
    take_labels: Callable[[pa.Table], None] | None = None,
) -> Iterator[Sent]:
    """Send a file's samples in named batches, and yield a `Sent` for each.

    `extractor` replaces the file's own, and `split` keeps only the rows of that split. With `take_labels`, a batch's
    sound rows go to it, and only then to the job, without their labels.
    """
    columns = replace(columns, known=known_of(tasks.columns, tasks.widths, extractor), uses_labels=with_labels)
    tables = with_extractor(read_rows(path, columns), extractor)
    name = path.resolve().name.encode(errors="replace").decode().split(".")[0][:40]
    names = (publisher.batch_name(f"{name}-{number}") for number in count(1))
    # Many small batches are checked and sent at once, since each check and each sending has a fixed cost.
    for run in runs_of_batches(_of_split(tables, split, path) if split else tables, batch_size):
        messages, sent = [], []
        for batch, batch_name in zip(_checked(run, settings, with_labels), names, strict=False):
            misfits, adopted = _misfits(batch.samples, batch.faults, tasks)
            if misfits and len(misfits) == len(batch.samples) and misfits[0].reason == MISSING_COLUMN:
                raise LabelsieveError(f"{path}: {misfits[0].detail}")
            if take_labels:
                take_labels(batch.readable.filter(sound_rows(len(batch.readable), [*batch.faults, *misfits])))
                [batch] = _checked([batch.table], settings, with_labels=False)
            messages += publisher.messages(
                batch.samples, batch.faults, batch_name, partial(as_given, batch.readable, {})
            )
            messages += publisher.raw_messages([_original(row[ORIGINAL]) for row in batch.unreadable], batch_name)
            sent.append(Sent(len(batch.table), batch.labels, batch.described([*batch.faults, *misfits]), adopted))
        publisher.send(messages)
        yield from sent


def _checked(run: list[pa.Table], settings: StreamSettings, with_labels: bool) -> Iterator[_Batch]:
    """Check the tables of several batches at once, and yield each as a batch."""
    readable = pa.concat_tables(run)
    if readable[FAULT].null_count < len(readable):
        readable = readable.filter(readable[FAULT].is_null())
    if "label" in readable.column_names and not with_labels:
        readable = readable.drop_columns("label")
    elif "label" in readable.column_names and (settings.multi_label or settings.tasks):
        sets = pa.array(with_sets(*_tasks_and_labels(readable), settings), pa.string())
        readable = readable.drop_columns("label").append_column("label", sets)
    (samples, faults), start = to_samples(readable), 0
    by_row = {fault.row: fault for fault in faults}
    for table in run:
        rows = table[FAULT].null_count
        in_batch = [row for row in range(rows) if start + row in by_row] if faults else []
        batch_faults = [replace(by_row[start + row], row=row) for row in in_batch]
        yield _Batch(table, readable.slice(start, rows), samples.slice(start, rows), batch_faults)
        start += rows


def check_file_labels(path: Path, columns: Columns, settings: StreamSettings) -> bool:
    """Raise if a file's labels are no classes, and return whether it has any.

    The file is read through before any of it is sent, since junk labels would be hard to take back.
    """
    has_labels = False

    def labels() -> Iterator[tuple[str, str | None]]:
        nonlocal has_labels
        for table in read_rows(path, columns):
            if "label" not in table.column_names:
                continue
            has_labels |= table["label"].null_count < len(table)
            yield from zip(*_tasks_and_labels(table), strict=True)

    try:
        check_labels(labels(), settings)
    except LabelsieveError as error:
        raise LabelsieveError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None
    return has_labels


def known_tasks(settings: Settings, stream: str, publisher: Publisher) -> Tasks:
    """Return what the settings tell of a stream's tasks, and the ledger if it is in reach and has these topics."""
    fixed = settings.for_stream(stream).fixed_widths
    with suppress(LabelsieveError), Ledger(settings) as ledger:
        if ledger.has_met(publisher.partitions()):
            row = ledger.stream(stream)
            final = row.stats.training.final_widths | row.settings.fixed_widths | fixed
            widths = Widths(final, row.stats.intake.widths)
            established = filter(widths.is_established, {*final, *widths.counts})
            return Tasks({task: widths.of(task) or 0 for task in established}, final, ledger.columns(row))
    return Tasks(fixed, fixed, {})


def _tasks_and_labels(table: pa.Table) -> tuple[list[str], list[str | None]]:
    tasks = table["task"].to_pylist() if "task" in table.column_names else [None] * len(table)
    labels = (
        [name or "" for name in label] if isinstance(label, list) else label for label in table["label"].to_pylist()
    )
    return [task or DEFAULT_TASK for task in tasks], list(map(label_text, labels))


def _misfits(samples: Samples, faults: list[Fault], tasks: Tasks) -> tuple[list[Fault], dict[TaskKey, list[str]]]:
    """Return what the job will make of sound rows: those that it refuses, and the column names that it takes."""
    if not tasks.widths or not len(samples):
        return [], {}
    sound = sound_rows(len(samples), faults)
    samples, widths = keep(samples, sound), Widths(tasks.widths)
    columns = StreamColumns.of(tasks.columns).meeting(samples, widths)
    vectors, unfit = columns.encoded(samples, widths)
    rows = np.flatnonzero(sound).tolist()
    refused = (unfit.get(fault.row, fault) for fault in wrong_widths(vectors, tasks.final))
    names = {task: adopted.names for task, adopted in columns.at(tasks.widths).items() if task not in tasks.columns}
    return sorted((replace(fault, row=rows[fault.row]) for fault in refused), key=lambda fault: fault.row), names


def _original(text: str) -> dict[str, object] | str:
    try:
        return dict(from_json(text))
    except ValueError:
        return text


def _of_split(tables: Iterator[pa.Table], split: str, path: Path) -> Iterator[pa.Table]:
    seen: set[str] = set()
    wanted = split.strip().lower()
    for table in tables:
        if "split" in table.column_names:
            seen.update(table["split"].drop_null().unique().to_pylist()[:100])
            yield table.filter(pc.equal(table["split"], wanted))
    if wanted not in seen:
        hint = f"it has {listed(sorted(seen))}" if seen else "it has no split column"
        raise LabelsieveError(f"{path}: no row is in the split {split!r}; {hint}")
