"""Labelled samples that are never trained on or bought, and by which new versions are judged."""

from collections.abc import Collection, Sequence

import numpy as np

from ...labeling.history import Act, held_out_label
from ...learning.columns.stream_columns import Widths
from ...learning.data.rows import Rows
from ...learning.data.validation import contents_of
from ...learning.selection.candidates import Candidates
from ...schemas import limits
from ...schemas.edits import Edit, Holdout
from ...schemas.errors import LabelsieveError
from ...schemas.identity import text_key
from ...schemas.samples import DEFAULT_TASK, Samples, keep, rows_by_task, widths
from ..label_update import LabelUpdate, samples_of
from ..work import StreamWork
from . import imports
from .chunks import in_chunks
from .erasure import drop_rows


def propose(work: StreamWork, given: Sequence[imports.GivenLabel]) -> tuple[list[Holdout], int]:
    """With how many samples join the set."""
    rows, held = imports.by_key(given), set(work.labels.held_out())
    if len(held | rows.keys()) > limits.HOLDOUT:
        raise LabelsieveError(f"a holdout set may have {limits.HOLDOUT:,} samples; give a part of the file")
    erased = work.journal.rules().is_erased(np.array(list(rows), np.int64))
    rows = {key: row for (key, row), is_erased in zip(rows.items(), erased, strict=True) if not is_erased}
    tasks = {key: row.task or DEFAULT_TASK for key, row in rows.items()}
    changes, _ = imports.changes_for(work, rows, tasks, {})
    return [Holdout(labels=each.labels, classes=each.classes) for each in changes], len(rows.keys() - held)


def release(work: StreamWork, ids: Collection[str] | None) -> tuple[list[Holdout], int]:
    """Some samples, or all."""
    held = set(work.labels.held_out())
    if absent := [each for each in ids or () if text_key(each) not in held]:
        raise LabelsieveError(f"the holdout set of {work.name!r} has no sample {absent[0]!r:.80}")
    keys = sorted(held if ids is None else set(map(text_key, ids)))
    return [Holdout(released=some) for some in in_chunks(keys)], len(keys)


def apply(work: StreamWork, edit: Edit, change: Holdout) -> None:
    keys = [text_key(row.id) for row in change.labels]
    was_learnt = any(each.label.target is not None for each in work.labels.find(keys).values())
    if keys:
        imports.apply(work, edit, change)
        drop_rows(work, lambda rows: np.isin(rows.keys, keys))
        work.expect_features()
    update = LabelUpdate(work, change.released)
    for sample in (
        update.change(key) for key, each in update.samples.items() if held_out_label(each.history) is not None
    ):
        sample.history = tuple(
            each._replace(retracted=(edit.number, edit.at)) if each.act == Act.HOLDOUT else each
            for each in sample.history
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
    if not len(samples := keep(samples, fits)):
        return
    rows, ones = Rows.of(samples), np.ones(len(samples), np.float32)
    fields, seen_at = {name: samples[name] for name in ("uri", "text", "source")}, np.zeros(len(rows), np.int64)
    candidates = Candidates(
        rows, {task: {} for task in rows.members}, fields, contents_of(rows), seen_at, ones, ones, ones
    )
    update = LabelUpdate(work, rows.keys.tolist())
    for sample in samples_of(candidates):
        update.describe(sample)
    update.add_features(candidates)
    update.save()
    work.note_removal()
