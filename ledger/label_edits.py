"""Setting, correcting and retracting labels from outside the job."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..labeling import votes
from ..labeling.classes import not_classes
from ..labeling.labels import IMPORTED, PUBLISHED, Label
from ..learning.selection.candidate_pool import Status
from ..schemas import limits
from ..schemas.errors import BadRecord, LabelsieveError
from ..schemas.identity import text_key
from ..schemas.label_sets import is_set, same_label
from .intake import add_features, new_labels, take_shortlists
from .remembered import remembered, were_seen
from .stores import sharding as shards
from .stores.streams import StreamTransaction

_RELEARN_SHARE = 0.1
"""A warm start forgets a few labels within a fit. Past this share, the old weights and mixture would linger."""
_ANNOTATOR_BYTES = 16 * limits.NAME_BYTES
"""An export joins the names of all who voted for a label."""


class GivenLabel(NamedTuple):
    """`place` says where it stands in its file."""

    place: str
    sample_id: str
    label: str
    task: str | None = None
    annotator: str | None = None


def import_labels(step: StreamTransaction, given: Sequence[GivenLabel]) -> int:
    """Returns how many labels changed. Any bad row is an error, so that the transaction changes nothing."""
    take_shortlists(step)
    by_key: dict[int, GivenLabel] = {}
    for row in given:
        most = limits.SET_BYTES if is_set(row.label) else limits.NAME_BYTES
        if "\0" in row.label or len(row.label.encode()) > most:
            raise LabelsieveError(f"{row.place}: a label may have {most:,} bytes and no NUL character")
        if row.annotator and ("\0" in row.annotator or len(row.annotator.encode()) > _ANNOTATOR_BYTES):
            raise LabelsieveError(f"{row.place}: an annotator may have {_ANNOTATOR_BYTES:,} bytes and no NUL character")
        if (first := by_key.setdefault(text_key(row.sample_id), row)).label != row.label:
            raise LabelsieveError(
                f"{row.place}: {row.sample_id!r:.80} already has the label {first.label!r} in {first.place}"
            )

    labels = step.labels.find(by_key)
    unknown = np.array([key for key in by_key if key not in labels], np.int64)
    held = remembered(step, unknown) if len(unknown) else []
    for samples in held:
        for label in new_labels(samples, step.revision):
            labels.setdefault(label.key, label)
    in_pool = set(step.pool.all.rows.keys.tolist()) if len(unknown) and len(step.pool) else set()
    forgotten = np.array([key for key in by_key if key not in labels], np.int64)
    tasks = {key.task for key in step.stats.widths}
    for key, seen in zip(forgotten.tolist(), were_seen(step, forgotten) if len(forgotten) else (), strict=True):
        row = by_key[key]
        if not seen:
            raise LabelsieveError(f"{row.place}: the stream {step.name!r} remembers no sample {row.sample_id!r:.80}")
        if row.task not in tasks and len(tasks) > 1:
            raise LabelsieveError(
                f"{row.place}: give {row.sample_id!r:.80} a `task`, one of {', '.join(sorted(tasks))}"
            )
        labels[key] = Label(
            key, row.sample_id, row.task if row.task and row.task in tasks else min(tasks), step.stats.samples
        )

    by_task = defaultdict(list)
    for key, row in by_key.items():
        by_task[labels[key].task].append(row)
    for task, rows in by_task.items():
        # A stray list must not change the kind of a task that has labels.
        if not (classes := step.classes(task)).state.labels:
            classes.meet(row.label for row in rows)
        new = [row for row in rows if not all(map(classes.knows, classes.member_counts({row.label: 1})))]
        if not classes.fixed and (reason := not_classes(classes.member_counts(Counter(row.label for row in new)))):
            raise LabelsieveError(f"{new[0].place}: {reason}")
    names = {}
    for key, row in by_key.items():
        label = labels[key]
        if label.erased:
            raise LabelsieveError(f"{row.place}: the sample {row.sample_id!r:.80} was erased")
        if row.task not in (None, label.task):
            raise LabelsieveError(f"{row.place}: {row.sample_id!r:.80} is of the task {label.task!r}, not {row.task!r}")
        try:
            names[key] = step.classes(label.task).label(row.label, revive=True)
        except BadRecord as error:
            raise LabelsieveError(f"{row.place}: {error}") from None
    changed = 0
    for key, row in by_key.items():
        # Confirming a label leaves its record as it is, so that an export can be imported again.
        if step.revision and not same_label(labels[key].label, names[key]):
            labels[key].assign(names[key], IMPORTED, step.stats, step.now, row.annotator)
            changed += 1
    for samples in held:
        add_features(step, samples, labels)
    if changed:
        step.put_labels(labels.values())
        step.stats.labelled_samples += len(unknown)
        step.pool.mark(unknown, Status.LABELLED)
        step.stats.fit_soon()
    if not in_pool.issuperset(unknown.tolist()):
        step.stats.awaits_features = True
        shards.read_again(step.connection, step.name, "labelled")
    return changed


def retract(step: StreamTransaction, annotator: str | None, keys: Collection[int] | None) -> int:
    """Withdraw the labels of an annotator, of some samples, or of that annotator on those. Returns how many."""
    stats, before = step.stats, step.stats.labels
    requests = step.requests.answered_by(annotator or "") if keys is None else list(step.requests.find(keys).values())
    withdrawn = [(request, who) for request in requests for who in request.standing if annotator in (None, who)]
    for request, who in withdrawn:
        votes.retract_vote(request, who, stats, step.now)
    step.follow(list({request.key: request for request, _ in withdrawn}.values()))
    step.requests.log([(request, who, request.votes[who]) for request, who in withdrawn], step.now)

    candidates = step.labels.by_annotator(annotator or "") if keys is None else step.labels.find(keys).values()
    given = [
        label
        for label in candidates
        if label.label is not None and label.origin in (PUBLISHED, IMPORTED) and annotator in (None, label.annotator)
    ]
    for label in given if given and step.revision else ():
        label.assign(None, label.origin or IMPORTED, stats, step.now)
    if count := len(withdrawn) + len(given):
        step.put_labels(given)
        stats.relearn |= count > _RELEARN_SHARE * before
        note_removal(step)
    return count


def note_removal(step: StreamTransaction) -> None:
    """Void the fit that may be under way, and have the next begin at once."""
    step.stats.removals += 1
    step.stats.fit_soon()
    step.changed = True
