"""Labels for periods of time, from a log. Each period is stored as a sample with a history and no features."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pydantic_core import to_json

from ...labeling.classes import Naming
from ...labeling.history import Act, Entry, Period, Sample
from ...labeling.periods import INSTANT
from ...schemas.edits import Edit, ImportedPeriod, PeriodImport
from ...schemas.errors import BadRecord, LabelsieveError
from ...schemas.identity import text_key
from ..label_update import LabelUpdate
from ..work import StreamWork
from . import imports
from .splitting import message_sized


class GivenPeriod(NamedTuple):
    """A row of a log, with its times in seconds. They are equal for an instant. `place` says where it stands."""

    place: str
    source: str
    start: float
    end: float
    label: str
    task: str
    annotator: str | None = None
    unknown_classes: tuple[str, ...] = ()


def propose(work: StreamWork, given: Sequence[GivenPeriod]) -> tuple[list[PeriodImport], int]:
    """Return the changes, and the number of periods. Any bad row is an error, so that nothing changes."""
    rows = [imports.GivenLabel(row.place, str(n), row.label, row.task, row.annotator) for n, row in enumerate(given)]
    by_key = imports.by_key(rows)
    changes, _ = imports.changes_for(work, by_key, {key: row.task or "" for key, row in by_key.items()}, {})
    periods = []
    for checked in (label for change in changes for label in change.labels):
        number = int(checked.id)
        row = given[number]
        if not row.start <= row.end:
            raise LabelsieveError(f"{row.place}: the period ends before it starts")
        place = row.source, row.start, max(row.end, row.start + INSTANT)
        periods.append(ImportedPeriod(*place, row.task, checked.label, checked.annotator, number, row.unknown_classes))
    return as_changes(periods, changes[0].classes if changes else {}), len(periods)


def as_changes(periods: Sequence[ImportedPeriod], classes: dict[str, list[str]]) -> list[PeriodImport]:
    """Return the periods as edits that each fit in a message."""
    return [PeriodImport(labels=some, classes=classes) for some in message_sized(periods, len(to_json(classes)))]


def apply(work: StreamWork, edit: Edit, change: PeriodImport) -> None:
    """Store the periods, label the samples at hand, and have the others read again from their topic."""
    known = {task: imports.take_classes(work, task, names, edit.at) for task, names in change.classes.items()}
    for task in {row.task for row in change.labels}:
        work.classes(task).meet(Counter(row.label for row in change.labels if row.task == task))
    ids = list(map(_id_of, change.labels))
    update, naming = LabelUpdate(work, list(map(text_key, ids))), Naming(at=edit.at, match_case=True, revive=True)
    for sample_id, row in zip(ids, change.labels, strict=True):
        # The settings may have changed since, and no longer allow the class.
        with suppress(BadRecord):
            kind = work.kind(row.task)
            target = kind.ruling_out(kind.parse(row.label, naming), known.get(row.task, 0), row.unknown)
            periods = (Period(row.start, row.end, target),)
            entry = Entry(Act.IMPORT, None, row.annotator, (edit.at, row.row), edit.at, edit.number, periods=periods)
            new = Sample(text_key(sample_id), sample_id, row.task, work.stats.intake.samples, row.source, row.start)
            sample = update.add(new)
            sample.end_time = row.end
            # A log that is imported every day must not grow its periods' histories.
            sample.history = (
                *(earlier for earlier in sample.history if earlier.retracted or earlier.who != entry.who),
                entry,
            )
    update.save()
    work.expect_features()
    work.read_samples_again("labelled")
    work.fit_soon()


def _id_of(row: ImportedPeriod) -> str:
    """Return an id made from a period's content. If it is of one recording, it has that tag, as a window's id has."""
    key = text_key(to_json([row.source, row.start, row.end, row.task, row.label]).decode()) % 2**64
    return f"period-{row.tag}-{key}" if row.tag else f"period-{key:016x}"
