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
from ...labeling.targets import Target, bits_of
from ...learning.selection.candidate_pool import Status
from ...schemas import limits
from ...schemas.arrays import Keys
from ...schemas.edits import Edit, Holdout, Import, ImportedLabel
from ...schemas.errors import BadRecord, LabelsieveError
from ...schemas.identity import text_key
from ...schemas.label_sets import is_set
from ..label_update import LabelUpdate, samples_of
from ..score.offset_ranges import with_all
from ..work import StreamWork
from .chunks import in_chunks
from .remembered import remembered

_ANNOTATOR_BYTES = 16 * limits.NAME_BYTES
"""An export joins the names of all who voted for a label."""


class GivenLabel(NamedTuple):
    """`place` says where it stands in its file."""

    place: str
    sample_id: str
    label: str
    task: str | None = None
    annotator: str | None = None
    unknown_classes: tuple[str, ...] = ()


def propose(work: StreamWork, given: Sequence[GivenLabel]) -> tuple[list[Import], int]:
    """With the number of labels that change. Any bad row is an error, so that the transaction changes nothing."""
    rows = by_key(given)
    held = work.labels.find(rows)
    return changes_for(work, rows, _tasks(work, rows, held), held)


def changes_for(
    work: StreamWork, rows: dict[int, GivenLabel], tasks: dict[int, str], held: dict[int, Sample]
) -> tuple[list[Import], int]:
    """Without the labels that the `held` samples already have."""
    for task in set(tasks.values()):
        _check_classes(work, task, [row for key, row in rows.items() if tasks[key] == task])
    kinds, changes = cache(work.kind), []
    parse = cache(lambda task, label: kinds(task).parse(label, Naming(at=work.now, revive=True)))
    for key, row in rows.items():
        try:
            kind, target = kinds(tasks[key]), parse(tasks[key], row.label)
        except BadRecord as error:
            raise LabelsieveError(f"{row.place}: {error}") from None
        # Confirming a label leaves its record as it is, so that an export can be imported again.
        if key not in held or kind.current_ids(held[key].label.target) != kind.current_ids(target):
            changes.append(
                ImportedLabel(
                    row.sample_id, tasks[key], kind.current_text(target) or "", row.annotator or "", row.unknown_classes
                )
            )
    sets = {task: own.names(own.live) for task in set(tasks.values()) if (own := work.classes(task)).table.multi_label}
    return [Import(labels=some, classes=sets) for some in in_chunks(changes, len(to_json(sets)))], len(changes)


def apply(work: StreamWork, edit: Edit, change: Import | Holdout) -> None:
    rows = {text_key(row.id): row for row in change.labels}
    update, naming = LabelUpdate(work, rows), Naming(at=edit.at, match_case=True, revive=True)
    new = np.array([key for key in rows if key not in update.samples], np.int64)
    held = remembered(work, new)
    for sample in (sample for candidates in held for sample in samples_of(candidates)):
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
    for candidates in held:
        update.add_features(candidates)
    update.save()
    work.stats.intake = work.stats.intake.labelled_for_free(len(new))
    _find_features(work, new)
    work.fit_soon()


def by_key(given: Sequence[GivenLabel]) -> dict[int, GivenLabel]:
    rows: dict[int, GivenLabel] = {}
    for row in given:
        most = limits.SET_BYTES if is_set(row.label) else limits.NAME_BYTES
        if "\0" in row.label or len(row.label.encode()) > most:
            raise LabelsieveError(f"{row.place}: a label may have {most:,} bytes and no NUL character")
        if row.annotator and ("\0" in row.annotator or len(row.annotator.encode()) > _ANNOTATOR_BYTES):
            raise LabelsieveError(f"{row.place}: an annotator may have {_ANNOTATOR_BYTES:,} bytes and no NUL character")
        if (first := rows.setdefault(text_key(row.sample_id), row)).label != row.label:
            raise LabelsieveError(
                f"{row.place}: {row.sample_id!r:.80} already has the label {first.label!r} in {first.place}"
            )
    return rows


def _tasks(work: StreamWork, rows: dict[int, GivenLabel], held: dict[int, Sample]) -> dict[int, str]:
    """Each sample's task. Of an id that only the shards remember, the row must give it if there are several."""
    tasks, choices = {key: sample.task for key, sample in held.items()}, work.stats.intake.tasks
    others = np.array([key for key in rows if key not in held], np.int64)
    for candidates in remembered(work, others):
        tasks |= {sample.key: sample.task for sample in samples_of(candidates)}
    erased, seen = work.journal.rules().is_erased(others), work.shards.have_seen(others)
    for key, is_erased, was_seen in zip(others.tolist(), erased, seen, strict=True):
        row = rows[key]
        if is_erased:
            raise LabelsieveError(f"{row.place}: the sample {row.sample_id!r:.80} was erased")
        if key not in tasks and not was_seen:
            raise LabelsieveError(f"{row.place}: the stream {work.name!r} remembers no sample {row.sample_id!r:.80}")
        if key not in tasks and row.task not in choices and len(choices) > 1:
            raise LabelsieveError(
                f"{row.place}: give {row.sample_id!r:.80} a `task`, one of {', '.join(sorted(choices))}"
            )
        tasks.setdefault(key, row.task if row.task and row.task in choices else min(choices))
    for key, row in rows.items():
        if row.task not in (None, tasks[key]):
            raise LabelsieveError(f"{row.place}: {row.sample_id!r:.80} is of the task {tasks[key]!r}, not {row.task!r}")
    return tasks


def _check_classes(work: StreamWork, task: str, rows: Sequence[GivenLabel]) -> None:
    counts = Counter(row.label for row in rows)
    work.classes(task).meet(counts)
    kind = work.kind(task)
    new = {label: count for label, count in counts.items() if not all(map(kind.classes.knows, kind.names_in(label)))}
    if not kind.classes.fixed and (reason := not_classes(kind.name_counts(new))):
        raise LabelsieveError(f"{next(row.place for row in rows if row.label in new)}: {reason}")


def take_classes(work: StreamWork, task: str, names: Sequence[str], at: float) -> int:
    """Returns the bits of these classes of a multi-label task, and of all that were merged into them."""
    classes = work.classes(task)
    classes.meet({"[]": 1})
    ids = {found if (found := classes.exactly(name)) is not None else classes.add(name, at) for name in names}
    return bits_of(each for each in range(len(classes.table.entries)) if classes.meaning(each) in ids)


def _find_features(work: StreamWork, keys: Keys) -> None:
    """Samples that are no longer candidates are read from their topic again."""
    pool = work.candidates.pool
    pool.mark(keys, Status.LABELLED)
    work.count_candidates()
    if len(np.setdiff1d(keys, pool.all.rows.keys) if len(pool) else keys):
        work.expect_features()
        for shard in work.shards.lock():
            shard.owed_ranges = with_all(shard.owed_ranges, "labelled", shard.progress.ends())
