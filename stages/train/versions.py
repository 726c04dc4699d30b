"""Adds versions, and says which one serves."""

from dataclasses import replace

import numpy as np

from ...labeling import audit_pace
from ...labeling.audits import OUTDATED, accuracy_fell, accuracy_of
from ...labeling.stats import StreamStats
from ...labeling.stats.train import ClassGrowth, Review
from ...labeling.targets import ClassId
from ...learning.models.model import Model
from ...learning.models.task_model import TaskModel
from ...learning.train import Fit
from ...schemas.arrays import no_indices
from ...schemas.clock import rfc3339
from ...schemas.identity import text_keys
from ...schemas.records import VersionNote
from ..work import StreamWork
from .comparing import labelled, said_by
from .holdout_events import holdout_events

_NEWEST_A_BASELINE, _MOST_BASELINES = 10, 2
"""For each so many of `keep_versions`, one older version is kept to measure gains from, up to the most."""
_WELL_KNOWN = 10
"""The labels of a class from which more of them no longer outdate its audits."""


def publish(
    work: StreamWork,
    start: StreamStats,
    started_at: float,
    result: Fit,
    seconds: float,
    review: tuple[Review, float | None],
) -> None:
    """Store a fit as the next version, which serves unless its review keeps it back.

    The fit is of the stream as it stood at the `start`. `review` comes with the fit's accuracy on the holdout set.
    """
    stats, previous = work.stats, work.versions.newest()
    if stats.review.kept_back:
        _note_rival(work, previous)
    stats.backlog = stats.backlog.fitted(start.backlog, started_at)
    stats.review, accuracy = review
    work.versions.save_training(replace(result.state, revision=start.changes.revision, edition=result.model.edition))
    _note_audits(work, result, start.labels)
    _note_fit(work, result)
    _note_surprises(work, previous, result.model)
    if result.model.tasks or previous.tasks:
        note = _note(work, result.model)
        if accuracy is not None:
            note["holdout_accuracy"] = accuracy
        if stats.review.kept_back:
            note["kept_back"], note["audit_accuracy"], note["audit_answers"] = stats.review.kept_back, None, 0
        _add(work, note, result.model)
        stats.training = stats.training.version_added(result.model.version, seconds)
        _prune(work, 1 if stats.backlog.prune_weights else work.settings.keep_versions)
        stats.backlog = stats.backlog.weights_pruned()


def _prune(work: StreamWork, newest: int) -> None:
    """Drop the weights of all but the `newest` versions, the serving one, and those that gains are measured from.

    Those are the first of each of the latest doublings of the labels. Under a trickle of labels the newest versions
    are all alike, and would show nothing.
    """
    kept = work.versions.kept()
    if not (older := kept[:-newest]):
        return
    firsts = {work.versions.note(number)["human_labels"].bit_length(): number for number in reversed(older)}
    baselines = sorted(firsts.values(), reverse=True)[: min(newest // _NEWEST_A_BASELINE, _MOST_BASELINES)]
    work.versions.prune([number for number in older if number not in (*baselines, work.stats.controls.serving)])


def serve_again(work: StreamWork, number: int) -> None:
    """Serve old weights under a new number, so that their predictions are the ones that stand."""
    model, old = replace(work.versions.get(number), version=work.versions.last_number() + 1), work.versions.note(number)
    note = old.copy()
    note["version"], note["parent"], note["created_at"] = model.version, work.stats.controls.serving, rfc3339(work.now)
    note["weights_of"] = old.get("weights_of", number)
    note.pop("kept_back", None)
    work.stats.review = work.stats.review.served_again(note.get("holdout_accuracy"), holdout_events(work, model))
    _add(work, note, model)


def _add(work: StreamWork, note: VersionNote, model: Model) -> None:
    work.versions.add(note, model)
    work.outbox.outputs.versions.append(note)
    if "kept_back" not in note:
        work.stats.controls = work.stats.controls.version_served(model.version)


def _note(work: StreamWork, model: Model) -> VersionNote:
    """Return the record that tells of a new version on its topic."""
    stats, accuracy = work.stats, accuracy_of(work.stats, work.settings.votes).overall
    offered = {task: set(work.classes(task.task).names(work.classes(task.task).offered)) for task in model.tasks}
    fixed = {task: classes.names(classes.fixed) for task in model.tasks if (classes := work.classes(task.task)).fixed}
    return VersionNote(
        stream=work.name,
        version=model.version,
        parent=stats.controls.serving,
        created_at=rfc3339(work.now),
        human_labels=stats.training.human_labels,
        pseudo_labels=stats.training.pseudo_labels,
        labels_bought=stats.purchases.spent,
        samples_seen=stats.intake.samples,
        classes={
            task.task: fixed.get(task) or [n for n in task_model.classes if n in offered[task]]
            for task, task_model in model.tasks.items()
        },
        audit_accuracy=accuracy.estimate if accuracy else None,
        audit_answers=accuracy.answers if accuracy else 0,
    )


def _note_rival(work: StreamWork, rival: Model) -> None:
    """Record what a version that was kept back says of the audits that have been answered since it was fitted."""
    audits = dict(work.stats.audits)
    for samples in labelled(work, [key for key, audit in audits.items() if audit.rival is None], list(rival.tasks)):
        if said := said_by(work, rival, samples.rows).get(samples.task):
            live = np.array(work.classes(samples.task.task).live)
            for row in np.flatnonzero(~np.isin(samples.rows.keys, text_keys(rival.tasks[samples.task].trained_on.ids))):
                key = int(samples.rows.keys[row])
                audits[key] = audits[key]._replace(rival=tuple(live[said.named[row]].tolist()))
    work.stats.audits = audits


def _note_audits(work: StreamWork, result: Fit, labels: int) -> None:
    """Give the audits the fit's held-out predictions, as the rival's if it is kept back.

    An audit that the serving fit could not judge without having learnt it is dropped.
    """
    audits, model = dict(work.stats.audits), result.model
    for key in result.audits.keys() & audits.keys():
        if judged := result.audits[key]:
            task, numbers = judged
            ids = (work.classes(task.task).exactly(model.tasks[task].classes[n], model.edition) for n in numbers)
            predicted = tuple(class_id for class_id in ids if class_id is not None)
            as_served = audits[key]._replace(predicted=predicted, version=model.version, labels=labels, rival=None)
            audits[key] = audits[key]._replace(rival=predicted) if work.stats.review.kept_back else as_served
        elif not work.stats.review.kept_back:
            del audits[key]
    work.stats.audits = audits


def _class_growth(work: StreamWork, model: Model) -> dict[str, dict[ClassId, ClassGrowth]]:
    """Return, by task and class, the version that first knew it and the one at which its labels last tripled."""
    growth = {task: dict(by_class) for task, by_class in work.stats.training.class_growth.items()}
    # A stream of format 3 has versions and no record of this, so its classes count as always known.
    version = model.version if growth or not work.stats.training.model_version else 0
    for task, task_model in model.tasks.items():
        known = growth.setdefault(task.task, {})
        for name, labels in zip(task_model.classes, task_model.label_counts.tolist(), strict=True):
            if (class_id := work.classes(task.task).exactly(name, model.edition)) is not None:
                before = known.setdefault(class_id, ClassGrowth(version, version, labels))
                if labels >= OUTDATED * max(before.labels, 1) and before.labels < _WELL_KNOWN:
                    known[class_id] = before._replace(version=model.version, labels=labels)
    return growth


def _note_fit(work: StreamWork, result: Fit) -> None:
    """Record what a fit has learnt from."""
    state = result.state
    human_keys = np.concatenate([no_indices(), *(examples.keys for examples in state.human.values())])
    training = work.stats.training.pseudo_labels_compared(result.checked, result.right)
    work.stats.training = training.fitted(
        widths={task: task_model.width for task, task_model in result.model.tasks.items()},
        human_labels=len(np.unique(human_keys)),
        pseudo_labels=sum(map(len, state.pseudo.values())),
        class_growth=_class_growth(work, result.model),
    )


def _note_surprises(work: StreamWork, previous: Model, model: Model) -> None:
    """Record drift, new classes and a fall in accuracy, after which spending and audits start afresh."""
    stats, pairs = work.stats, _shared_tasks(previous, model)
    drifted = [new for old, new in pairs if new.drift.changes > old.drift.changes]
    has_data_changed = bool(drifted) or _has_new_classes(previous, model)
    has_fallen = accuracy_fell(stats)
    is_drifting = has_fallen or bool(drifted) or any(new.drift.suspicious for _, new in pairs)
    stats.training = stats.training.drift_checked(len(drifted), drifting=is_drifting)
    if has_fallen or has_data_changed:
        stats.training = stats.training.surprised(stats.requests.replied)
    if has_data_changed:
        stats.watch = audit_pace.changed(stats.watch, stats)
    _drop_stale_candidates(work, drifted)


def _shared_tasks(previous: Model, model: Model) -> list[tuple[TaskModel, TaskModel]]:
    """Return the old and the new model of each task that both versions have."""
    return [(previous.tasks[task], new) for task, new in model.tasks.items() if task in previous.tasks]


def _has_new_classes(previous: Model, model: Model) -> bool:
    pairs = _shared_tasks(previous, model)
    return len(pairs) < len(model.tasks) or any(len(new.classes) > len(old.classes) for old, new in pairs)


def _drop_stale_candidates(work: StreamWork, drifted: list[TaskModel]) -> None:
    """Drop the candidates from before the latest drift."""
    if drifted and len(work.candidates.pool):
        pool = work.candidates.pool
        pool.keep(pool.all.seen_at >= max(int(task_model.drift.changed_at.max()) for task_model in drifted))
        work.count_candidates()
