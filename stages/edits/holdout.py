"""Labelled samples that are never trained on or bought, and by which new versions are judged."""

from collections.abc import Collection, Sequence

import numpy as np

from ...labeling.history import Act, held_out_label
from ...learning.columns.stream_columns import Widths
from ...learning.data.rows import Rows
from ...schemas import limits
from ...schemas.edits import Edit, Holdout
from ...schemas.errors import LabelsieveError
from ...schemas.identity import text_key
from ...schemas.samples import DEFAULT_TASK, Samples, keep, rows_by_task, widths
from ..label_update import LabelUpdate, samples_of
from ..unscored import unscored_candidates
from ..work import StreamWork
from . import imports
from .erasure import drop_rows
from .splitting import message_sized


def propose(work: StreamWork, given: Sequence[imports.GivenLabel]) -> tuple[list[Holdout], int]:
    """Return the changes that add these samples to the holdout set, and how many are new to it."""
    rows, held_out = imports.by_key(given), set(work.labels.held_out())
    if len(held_out | rows.keys()) > limits.HOLDOUT:
        raise LabelsieveError(f"a holdout set may have {limits.HOLDOUT:,} samples; give a part of the file")
    erased = work.journal.rules().is_erased(np.array(list(rows), np.int64))
    rows = {key: row for (key, row), is_erased in zip(rows.items(), erased, strict=True) if not is_erased}
    tasks = {key: row.task or DEFAULT_TASK for key, row in rows.items()}
    changes, _ = imports.changes_for(work, rows, tasks, {})
    return [Holdout(labels=change.labels, classes=change.classes) for change in changes], len(rows.keys() - held_out)


def release(work: StreamWork, ids: Collection[str] | None) -> tuple[list[Holdout], int]:
    """Return the changes that take some samples, or all, out of the holdout set, and how many those are."""
    held_out = set(work.labels.held_out())
    if absent := [sample_id for sample_id in ids or () if text_key(sample_id) not in held_out]:
        raise LabelsieveError(f"the holdout set of {work.name!r} has no sample {absent[0]!r:.80}")
    keys = sorted(held_out if ids is None else set(map(text_key, ids)))
    return [Holdout(released=some) for some in message_sized(keys)], len(keys)


def apply(work: StreamWork, edit: Edit, change: Holdout) -> None:
    """Hold out the change's labels and release its other samples. A model that has learnt any starts afresh."""
    keys = [text_key(row.id) for row in change.labels]
    was_learnt = any(sample.label.target is not None for sample in work.labels.find(keys).values())
    if keys:
        imports.apply(work, edit, change)
        drop_rows(work, lambda rows: np.isin(rows.keys, keys))
        work.expect_features()
    update = LabelUpdate(work, change.released)
    for key, sample in update.samples.items():
        if held_out_label(sample.history) is None:
            continue
        update.change(key)
        sample.history = tuple(
            entry._replace(retracted=(edit.number, edit.at)) if entry.act == Act.HOLDOUT else entry
            for entry in sample.history
        )
    update.save()
    if was_learnt:
        work.stats.backlog = work.stats.backlog.labels_withdrawn()
    work.note_removal()


def add_features(work: StreamWork, samples: Samples) -> None:
    """Store the features of samples that have just joined the set.

    They also come by their topic, but a version that is fitted before the job reads them must be judged too.
    """
    samples, _ = work.columns.read().encoded(samples, Widths(work.final_widths, work.stats.intake.widths))
    fits = np.zeros(len(samples), bool)
    for task, members in rows_by_task(samples).items():
        fits[members] = widths(samples)[members] == work.final_widths.get(task)
    samples = keep(samples, fits)
    if not len(samples):
        return
    rows, fields = Rows.of(samples), {name: samples[name] for name in ("uri", "text", "source")}
    candidates = unscored_candidates(rows, fields, seen_at=np.zeros(len(rows), np.int64))
    update = LabelUpdate(work, rows.keys.tolist())
    for sample in samples_of(candidates):
        update.describe(sample)
    update.add_features(candidates)
    update.save()
    work.note_removal()
