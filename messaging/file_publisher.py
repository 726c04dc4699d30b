"""Publishes the samples of a file."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json

from ..datasets.batches import in_batches
from ..datasets.columns import Columns, listed
from ..datasets.reader import FAULT, ORIGINAL, PLACE, read_rows, with_extractor
from ..labeling.file_labels import check_labels, with_sets
from ..learning.data.validation import wrong_widths
from ..ledger.ledger import Ledger
from ..schemas.errors import LabelsieveError
from ..schemas.label_sets import label_text
from ..schemas.sample_input import to_samples
from ..schemas.samples import DEFAULT_TASK
from ..schemas.settings import Settings, StreamSettings
from ..schemas.tasks import TaskKey
from .publisher import Publisher


class Sent(NamedTuple):
    """One batch. `faults` says where each bad row stands and what is wrong; `labels` counts those in the file."""

    rows: int
    labels: int
    faults: list[str]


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
    widths: Mapping[TaskKey, int],
) -> Iterator[Sent]:
    """`extractor` replaces the file's own. `widths` are those that are final, by task key."""
    tables = with_extractor(read_rows(path, columns), extractor)
    name = path.resolve().name.encode(errors="replace").decode().split(".")[0][:40]
    for number, table in enumerate(in_batches(_of_split(tables, split, path) if split else tables, batch_size), 1):
        batch = f"{name}-{number}"
        labelled = "label" in table.column_names
        labels = len(table) - table["label"].null_count if labelled else 0
        readable = table.filter(table[FAULT].is_null()).drop_columns(["label"] if labelled and not with_labels else [])
        if "label" in readable.column_names and (settings.multi_label or settings.tasks):
            sets = pa.array(with_sets(*_tasks_and_labels(readable), settings), pa.string())
            readable = readable.drop_columns("label").append_column("label", sets)
        unreadable = table.filter(table[FAULT].is_valid()).select([PLACE, FAULT, ORIGINAL]).to_pylist()
        faults = [
            (readable[PLACE][each.row].as_py(), each.detail) for each in publisher.publish(readable, batch=batch).faults
        ]
        faults += _wrong_widths(readable, widths, {place for place, _ in faults})
        publisher.publish_raw([_original(row[ORIGINAL]) for row in unreadable], batch=batch)
        faults += [(row[PLACE], row[FAULT]) for row in unreadable]
        faults.sort(key=lambda fault: int(fault[0].split()[1]))
        yield Sent(len(table), labels, [f"{place}: {detail}" for place, detail in faults])


def check_file_labels(path: Path, columns: Columns, settings: StreamSettings) -> None:
    """Read a file through before any of it is sent, since junk labels would be hard to take back."""

    def labels() -> Iterator[tuple[str, str | None]]:
        for table in read_rows(path, columns):
            if "label" not in table.column_names:
                return
            yield from zip(*_tasks_and_labels(table), strict=True)

    try:
        check_labels(labels(), settings)
    except LabelsieveError as error:
        raise LabelsieveError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None


def final_widths(settings: Settings, stream: str, publisher: Publisher) -> dict[TaskKey, int]:
    """As far as the settings tell, and the ledger if it is within reach and belongs to these topics."""
    known, own = {}, settings.for_stream(stream)
    with suppress(LabelsieveError), Ledger(settings) as ledger:
        if ledger.has_met(publisher.partitions()):
            row = ledger.stream(stream)
            known = row.stats.training.final_widths | row.settings.fixed_widths
    return known | own.fixed_widths


def _tasks_and_labels(table: pa.Table) -> tuple[list[str], list[str | None]]:
    tasks = table["task"].to_pylist() if "task" in table.column_names else [None] * len(table)
    given = ([name or "" for name in each] if isinstance(each, list) else each for each in table["label"].to_pylist())
    return [task or DEFAULT_TASK for task in tasks], list(map(label_text, given))


def _wrong_widths(table: pa.Table, wanted: Mapping[TaskKey, int], faulty: set[str]) -> list[tuple[str, str]]:
    if not wanted or not len(table):
        return []
    faults = [(table[PLACE][each.row].as_py(), each.detail) for each in wrong_widths(to_samples(table)[0], wanted)]
    return [fault for fault in faults if fault[0] not in faulty]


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
        found = f"it has {listed(sorted(seen))}" if seen else "it has no split column"
        raise LabelsieveError(f"{path}: no row is in the split {split!r}; {found}")
