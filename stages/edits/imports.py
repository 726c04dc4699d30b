"""Setting and correcting labels from outside the job."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
from pydantic_core import to_json

from ...labeling.classes import Naming
from ...labeling.history import Act, Entry, Sample
from ...labeling.names import not_classes
from ...labeling.targets import Target
from ...learning.selection.candidate_pool import Status
from ...schemas import limits
from ...schemas.arrays import Keys
from ...schemas.edits import Edit, Holdout, Import, ImportedLabel
from ...schemas.errors import BadRecord, LabelsieveError
from ...schemas.identity import text_key
from ...schemas.label_sets import is_set
from ..label_update import LabelUpdate, samples_of
from ..work import StreamWork
from .remembered import remembered
from .splitting import message_sized

_ANNOTATOR_BYTES = 16 * limits.NAME_BYTES
"""An export joins the names of all who voted for a label."""


class GivenLabel(NamedTuple):
    """Holds one row of a file of labels. `place` says where it stands, for error messages."""

    place: str
    sample_id: str
    label: str
    task: str | None = None
    annotator: str | None = None
    unknown_classes: tuple[str, ...] = ()


def propose(work: StreamWork, given: Sequence[GivenLabel]) -> tuple[list[Import], int]:
    """Return the changes that import these labels, and how many labels change. Any bad row refuses them all."""
    rows = by_key(given)
    stored = work.labels.find(rows)
    return changes_for(work, rows, _tasks(work, rows, stored), stored)


def changes_for(
    work: StreamWork, rows: dict[int, GivenLabel], tasks: dict[int, str], stored: dict[int, Sample]
) -> tuple[list[Import], int]:
    """Return the changes for the labels that the `stored` samples lack, and how many. All arguments are by key."""
    for task in set(tasks.values()):
        _check_classes(work, task, [row for key, row in rows.items() if tasks[key] == task])
    labels = _changed_labels(work, rows, tasks, stored)
    classes_of_sets = {}
    for task in set(tasks.values()):
        classes = work.classes(task)
        if classes.table.multi_label:
            classes_of_sets[task] = classes.names(classes.live)
    parts = message_sized(labels, len(to_json(classes_of_sets)))
    return [Import(labels=part, classes=classes_of_sets) for part in parts], len(labels)


def _changed_labels(
    work: StreamWork, rows: dict[int, GivenLabel], tasks: dict[int, str], stored: dict[int, Sample]
) -> list[ImportedLabel]:
    """Return those of the `rows` that change their sample's label. All three dicts go by sample key."""
    kinds, labels = cache(work.kind), []
    parse = cache(lambda task, label: kinds(task).parse(label, Naming(at=work.now, revive=True)))
    for key, row in rows.items():
        try:
            kind, target = kinds(tasks[key]), parse(tasks[key], row.label)
        except BadRecord as error:
            raise LabelsieveError(f"{row.place}: {error}") from None
        # Confirming a label leaves its record as it is, so that an export can be imported again.
        if key not in stored or kind.current_ids(stored[key].label.target) != kind.current_ids(target):
            text = kind.current_text(target) or ""
            labels.append(ImportedLabel(row.sample_id, tasks[key], text, row.annotator or "", row.unknown_classes))
    return labels


def apply(work: StreamWork, edit: Edit, change: Import | Holdout) -> None:
    """Add the labels to their samples' histories, with the features that are at hand, and look for the others'."""
    rows = {text_key(row.id): row for row in change.labels}
    update, naming = LabelUpdate(work, rows), Naming(at=edit.at, match_case=True, revive=True)
    new = np.array([key for key in rows if key not in update.samples], np.int64)
    at_hand = remembered(work, new)
    for sample in (sample for candidates in at_hand for sample in samples_of(candidates)):
        update.add(sample)
    known = {task: take_classes(work, task, names, edit.at) for task, names in change.classes.items()}

    @cache
    def target_of(task: str, label: str, unknown: tuple[str, ...]) -> Target | None:
        with suppress(BadRecord):
            return work.kind(task).ruling_out(work.kind(task).parse(label, naming), known.get(task, 0), unknown)
        # The settings have changed since, and no longer allow it.
        return None

    act = Act.HOLDOUT if isinstance(change, Holdout) else Act.IMPORT
    for key, row in rows.items():
        sample = update.add(Sample(key, row.id, row.task, work.stats.intake.samples))
        target = target_of(sample.task, row.label, row.unknown)
        sample.history += (Entry(act, target, row.annotator, (edit.at, edit.number), edit.at, edit.number),)
    for candidates in at_hand:
        update.add_features(candidates)
    update.save()
    work.stats.intake = work.stats.intake.labelled_for_free(len(new))
    _find_features(work, new)
    work.fit_soon()


def by_key(given: Sequence[GivenLabel]) -> dict[int, GivenLabel]:
    """Return the rows by their samples' keys. Raises for a text that is too long, or two labels for one sample."""
    rows: dict[int, GivenLabel] = {}
    for row in given:
        most = limits.SET_BYTES if is_set(row.label) else limits.NAME_BYTES
        if "\0" in row.label or len(row.label.encode()) > most:
            raise LabelsieveError(f"{row.place}: a label may have {most:,} bytes and no NUL character")
        if row.annotator and ("\0" in row.annotator or len(row.annotator.encode()) > _ANNOTATOR_BYTES):
            raise LabelsieveError(f"{row.place}: an annotator may have {_ANNOTATOR_BYTES:,} bytes and no NUL character")
        first = rows.setdefault(text_key(row.sample_id), row)
        if first.label != row.label:
            raise LabelsieveError(
                f"{row.place}: {row.sample_id!r:.80} already has the label {first.label!r} in {first.place}"
            )
    return rows


def _tasks(work: StreamWork, rows: dict[int, GivenLabel], stored: dict[int, Sample]) -> dict[int, str]:
    """Return each sample's task, by key. Raises for a sample that is erased, unknown, or of another task."""
    tasks, choices = {key: sample.task for key, sample in stored.items()}, work.stats.intake.tasks
    others = np.array([key for key in rows if key not in stored], np.int64)
    for candidates in remembered(work, others):
        tasks |= {sample.key: sample.task for sample in samples_of(candidates)}
    erased, seen = work.journal.rules().is_erased(others), work.shards.have_seen(others)
    for key, is_erased, was_seen in zip(others.tolist(), erased, seen, strict=True):
        row = rows[key]
        if is_erased:
            raise LabelsieveError(f"{row.place}: the sample {row.sample_id!r:.80} was erased")
        if key in tasks:
            continue
        if not was_seen:
            raise LabelsieveError(f"{row.place}: the stream {work.name!r} remembers no sample {row.sample_id!r:.80}")
        tasks[key] = _task_in_row(row, choices)
    for key, row in rows.items():
        if row.task not in (None, tasks[key]):
            raise LabelsieveError(f"{row.place}: {row.sample_id!r:.80} is of the task {tasks[key]!r}, not {row.task!r}")
    return tasks


def _task_in_row(row: GivenLabel, choices: set[str]) -> str:
    """Return the task of a sample of which only the id is remembered. The row must name it if there are several."""
    if row.task not in choices and len(choices) > 1:
        raise LabelsieveError(f"{row.place}: give {row.sample_id!r:.80} a `task`, one of {', '.join(sorted(choices))}")
    return row.task if row.task and row.task in choices else min(choices)


def _check_classes(work: StreamWork, task: str, rows: Sequence[GivenLabel]) -> None:
    """Raise if the labels that are new to a task look like free text or measurements."""
    counts = Counter(row.label for row in rows)
    work.classes(task).meet(counts)
    kind = work.kind(task)
    new = {label: count for label, count in counts.items() if not all(map(kind.classes.knows, kind.names_in(label)))}
    if not kind.classes.fixed and (reason := not_classes(kind.name_counts(new))):
        raise LabelsieveError(f"{next(row.place for row in rows if row.label in new)}: {reason}")


def take_classes(work: StreamWork, task: str, names: Sequence[str], at: float) -> int:
    """Return the bits of these classes of a multi-label task, and of all merged into them. New ones are added."""
    classes, ids = work.classes(task), set()
    classes.meet_set()
    for name in names:
        class_id = classes.exactly(name)
        ids.add(classes.add(name, at) if class_id is None else class_id)
    return classes.bits_meaning(ids)


def _find_features(work: StreamWork, keys: Keys) -> None:
    """Mark these samples as labelled in the pool. If any is not there, have their topic read again."""
    pool = work.candidates.pool
    pool.mark(keys, Status.LABELLED)
    work.count_candidates()
    if len(np.setdiff1d(keys, pool.all.rows.keys) if len(pool) else keys):
        work.expect_features()
        work.read_samples_again("labelled")
