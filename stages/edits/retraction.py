"""Taking labels out of training."""

from collections.abc import Collection
from contextlib import suppress

from ...labeling.classes import Naming
from ...labeling.history import (
    IMPORTED,
    PUBLISHED,
    Act,
    Entry,
    Sample,
    last_import,
    own_entries,
    standing_entries,
    with_retraction,
)
from ...labeling.kinds import TaskKind
from ...schemas.edits import Edit, RetractedLabel, Retraction
from ...schemas.errors import BadRecord
from ...schemas.identity import text_key
from ..label_update import LabelUpdate
from ..work import StreamWork
from .splitting import message_sized

_RELEARN_SHARE = 0.1
"""A warm start forgets a few labels within a fit. Past this share, the old weights and mixture would linger."""


def propose(work: StreamWork, annotator: str | None, keys: Collection[int] | None) -> tuple[list[Retraction], int]:
    """Return the changes that retract the labels of an annotator, of some samples, or of both, and their number."""
    samples = work.labels.find(work.labels.touched_by(annotator or "") if keys is None else keys)
    labels = []
    for sample in samples.values():
        kind = work.kind(sample.task)
        entries = _standing(sample, kind) if annotator is None else _given_by(sample, annotator, by_id=keys is not None)
        for entry in entries:
            text = kind.text(kind.of_ids(kind.choice(entry.target) or ()) or 0)
            labels.append(
                RetractedLabel(sample.sample_id, sample.task, text, entry.act, entry.who, entry.given, entry.edition)
            )
    return [Retraction(labels=some) for some in message_sized(labels)], len(labels)


def apply(work: StreamWork, edit: Edit, change: Retraction) -> None:
    """Mark the entries as retracted. After a restore an entry may not be here yet, and is then added as retracted."""
    stats, update = work.stats, LabelUpdate(work, {text_key(row.id) for row in change.labels})
    if len(change.labels) > _RELEARN_SHARE * stats.labels:
        stats.backlog = stats.backlog.labels_withdrawn()
    for row in change.labels:
        if (key := text_key(row.id)) not in update.samples:
            work.expect_features()
        sample, target = update.add(Sample(key, row.id, row.task, stats.intake.samples)), None
        work.classes(row.task).meet({row.label: 1})
        with suppress(BadRecord):
            target = work.kind(row.task).parse(row.label, Naming(sent=0, at=edit.at, match_case=True))
        entry = Entry(row.act, target, row.annotator, row.given, row.given[0], row.edition)
        sample.history = with_retraction(sample.history, entry, edit.number, edit.at)
    update.save()
    stats.requests = stats.requests.answers_retracted(sum(row.act == Act.VOTE for row in change.labels))
    work.note_removal()


def _given_by(sample: Sample, annotator: str, *, by_id: bool) -> list[Entry]:
    """Return an annotator's entries that stand.

    An empty name means the answers that name nobody. What periods gave a window goes with those, or `by_id`.
    """
    return [
        entry
        for entry in standing_entries(sample.history if by_id else own_entries(sample.history))
        if entry.who == annotator and (annotator or entry.act == Act.VOTE)
    ]


def _standing(sample: Sample, kind: TaskKind) -> list[Entry]:
    """Return the entries that give a sample its label. Without them, any that they overruled stands again."""
    entries, label = standing_entries(sample.history), kind.choice(sample.label.target)
    if sample.label.origin == IMPORTED and label is not None:
        return [entry for entry in [last_import(entries)] if entry]
    votes_stand = label is None or sample.label.origin != PUBLISHED
    return [entry for entry in entries if kind.choice(entry.target) == label or (votes_stand and entry.act == Act.VOTE)]
