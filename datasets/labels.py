"""Labels by sample id, from the files that people fill in."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..schemas.errors import LabelsieveError
from ..schemas.label_sets import set_text
from .cells import unguarded
from .columns import Columns, listed
from .delimited import name_key
from .fields import EXPORTED, FieldReader
from .formats import read_chunks

_COLUMNS = Columns()


class LabelRow(NamedTuple):
    """`place` names the file and the row. `label` is None if it was left blank."""

    place: str
    id: str
    label: str | None
    stream: str | None
    task: str | None
    annotator: str | None
    unknown_classes: tuple[str, ...]


def read_labels(paths: Sequence[Path]) -> dict[str, str | None]:
    """A later label replaces an earlier one. A row left blank is None: it was looked at, and is not asked again."""
    labels: dict[str, str | None] = {}
    for path in paths:
        for row in read_label_rows(path):
            labels[row.id] = row.label or labels.get(row.id)
    return labels


def read_label_rows(path: Path) -> Iterator[LabelRow]:
    cells = FieldReader(path, _COLUMNS)
    for chunk in filter(len, read_chunks(path, _COLUMNS.expected)):
        names = {name_key(name): name for name in chunk.columns} | _COLUMNS.fields_in(list(chunk.columns), path)
        if not {"id", "label"} <= names.keys():
            raise LabelsieveError(
                f"{path}: needs the columns id (or sample_id) and label; it has {listed(list(chunk.columns))}"
            )
        for row, flaw in chunk.flaws.items():
            raise LabelsieveError(f"{path}, {chunk.place(row)}: {flaw.detail}")
        columns = [
            (cells.labels if field == "label" else cells.text)(chunk, names[field]).to_pylist()
            if field in names
            else [None] * len(chunk)
            for field in LabelRow._fields[1:-1]
        ]
        unknown = (
            cells.names(chunk, names["unknown_classes"]).to_pylist()
            if "unknown_classes" in names
            else [()] * len(chunk)
        )
        guarded = not chunk.typed and EXPORTED not in chunk.columns
        for row, values in enumerate(zip(*columns, strict=True)):
            sample_id, label, stream, task, annotator = (_cell(each, guarded=guarded) for each in values)
            if not sample_id:
                raise LabelsieveError(f"{path}, {chunk.place(row)}: the id is missing")
            yield LabelRow(
                f"{path}, {chunk.place(row)}", sample_id, label, stream, task, annotator, tuple(unknown[row] or ())
            )


def _cell(value: str | list[str | None] | None, *, guarded: bool) -> str | None:
    if isinstance(value, list):
        return set_text(name or "" for name in value)
    if not (value and value.strip()):
        return None
    return unguarded(value) if guarded else value
