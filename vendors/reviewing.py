"""Puts the labels that the model disbelieves beside their requests and annotators."""

from collections.abc import Callable
from typing import Any

from ..labeling.history import (
    FROM_PERIODS,
    IMPORTED,
    PERIOD,
    Act,
    Entry,
    Sample,
    last_import,
    standing_entries,
    standing_votes,
)
from ..labeling.kinds import TaskKind
from ..learning.models.model import NO_MODEL
from ..learning.training.label_errors import LabelError, label_errors
from ..learning.training.state import TrainState
from ..ledger.ledger import Ledger
from ..ledger.stores.streams import SqlStreams
from ..schemas.identity import request_id
from ..schemas.label_sets import is_set, label_value
from ..stages.train.inputs import fit_input
from ..stages.work import StreamWork

REVIEW_COLUMNS = (
    *("batch", "stream", "task", "sample_id", "uri", "text", "given", "given_by", "belief", "suggested"),
    *("confidence", "label", "annotator", "classes", "class_version", "request_id"),
)


def doubted_labels(ledger: Ledger, stream: str, most: int, on_fold: Callable[[], None]) -> list[dict[str, Any]]:
    """Return rows of REVIEW_COLUMNS for the `most` doubted labels. One that was published or imported has no request.

    `on_fold` is called as each fold of the cross-validation is fitted.
    """
    streams = SqlStreams(ledger)
    inputs = streams.read(stream, lambda work: fit_input(work, NO_MODEL, work.versions.training()))
    state = TrainState(human=dict(inputs.human), classes={task: inputs.classes[task].names for task in inputs.human})
    errors = label_errors(state, inputs.settings, inputs.families, on_fold, streams.read(stream, _by_suspect))
    return streams.read(stream, lambda work: _rows(work, _one_a_period(work, errors)[:most]))


def _by_suspect(work: StreamWork) -> list[int]:
    """Return the keys of the samples whose labels come from the annotator under suspicion, if there is one."""
    suspect = work.stats.review.suspect
    samples = work.labels.find(work.labels.touched_by(suspect.annotator)) if suspect else {}
    return [key for key, sample in samples.items() if suspect and sample.label.annotator == suspect.annotator]


def _one_a_period(work: StreamWork, errors: list[LabelError]) -> list[LabelError]:
    """Keep only the most doubted of the windows to which one answer or one row of a log gave the same label."""
    samples = work.labels.find([error.key for error in errors])
    firsts: dict[object, LabelError] = {}
    for error in errors:
        sample = samples.get(error.key)
        if sample and (entry := _period_entry(sample)):
            firsts.setdefault((sample.source, entry.who, entry.given, entry.target), error)
        else:
            firsts[error.key] = error
    return list(firsts.values())


def _period_entry(sample: Sample) -> Entry | None:
    """Return the entry of the period that gives a sample its label, if one does."""
    entries = standing_entries(sample.history)
    if sample.label.origin == PERIOD:
        return next((entry for entry in entries if entry.act == Act.IN_PERIOD), None)
    imported = last_import(entries) if sample.label.origin == IMPORTED else None
    return imported if imported and imported.act in FROM_PERIODS else None


def _given_by(sample: Sample, kind: TaskKind, label: str) -> list[str]:
    """Return the annotators who gave a sample this label, in a period or in their votes."""
    if entry := _period_entry(sample):
        return [entry.who] if entry.who else []
    votes = standing_votes(sample.history)
    return [who for who, vote in votes.items() if who and kind.current_text(vote.target) == label]


def _rows(work: StreamWork, errors: list[LabelError]) -> list[dict[str, Any]]:
    """Return a row of the review sheet for each doubted label whose sample is still there."""
    keys = [error.key for error in errors]
    requests, samples, rows = work.requests.find(keys), work.labels.find(keys), []
    for error in errors:
        if error.key not in samples:
            continue
        request, sample, kind = requests.get(error.key), samples[error.key], work.kind(error.task)
        request = request if request and not request.cancelled else None

        row: dict[str, Any] = {
            "batch": request and request.batch,
            "request_id": request and request_id(work.name, error.key),
            "stream": work.name,
            "task": error.task,
            "sample_id": error.sample_id,
            "uri": sample.uri,
            "text": sample.text,
            "given": label_value(error.label),
            "given_by": _given_by(sample, kind, error.label),
            "belief": round(error.belief, 3),
            "suggested": label_value(error.suggested),
            "confidence": round(error.confidence, 3),
            "classes": kind.classes.names(kind.classes.offered),
            "class_version": work.stats.controls.edition,
        }
        row = {name: row.get(name) for name in REVIEW_COLUMNS}
        if is_set(error.label):
            row["multi_label"] = True
        if _period_entry(sample):
            row["from_period"] = True
        rows.append(row)
    return rows
