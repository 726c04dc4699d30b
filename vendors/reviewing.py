"""Puts the labels that the model disbelieves beside their requests and annotators."""

from collections.abc import Callable
from typing import Any

from ..labeling.classes import classes_of
from ..learning.train import TrainState, class_names
from ..learning.training.label_errors import label_errors
from ..ledger.ledger import Ledger
from ..ledger.stores.streams import StreamStore, StreamTransaction
from ..schemas.identity import request_id
from ..schemas.label_sets import is_set, label_value

REVIEW_COLUMNS = (
    *("batch", "stream", "task", "sample_id", "uri", "text", "given", "given_by", "belief", "suggested"),
    *("confidence", "label", "annotator", "classes", "request_id"),
)


def doubted_labels(ledger: Ledger, stream: str, most: int, on_fold: Callable[[], None]) -> list[dict[str, Any]]:
    """Rows with REVIEW_COLUMNS. A label that was published or imported has no request."""

    def training_sets(step: StreamTransaction) -> TrainState:
        [state] = step.stream.training.load(step.connection) or [TrainState()]
        widths = step.decider.widths
        changes = step.labels.changes(state.revision, step.stats, widths)
        human, _ = state.updated(changes, step.stats, widths, step.settings.training_rows)
        return TrainState(human=human, classes={task: class_names(step.stats, task) for task in human})

    store = StreamStore(ledger)
    state, stored = store.run(stream, training_sets), store.cached[stream]
    found = label_errors(state, stored.settings, on_fold)[:most]
    keys = [error.key for error in found]
    requests, labels = store.run(stream, lambda step: (step.requests.find(keys), step.labels.find(keys)))
    rows = []
    for error in found:
        request, sample = requests.get(error.key), labels[error.key]
        votes = request.standing if request else {}
        row = {
            "batch": request and request.batch,
            "request_id": request and request_id(stream, error.key),
            "stream": stream,
            "task": error.task,
            "sample_id": error.sample_id,
            "uri": sample.uri,
            "text": sample.text,
            "given": label_value(error.label),
            "given_by": [who for who, vote in votes.items() if who and vote.label == error.label],
            "belief": round(error.belief, 3),
            "suggested": label_value(error.suggested),
            "confidence": round(error.confidence, 3),
            "classes": classes_of(error.task, stored.stats, stored.settings).offered,
        }
        rows.append(
            {name: row.get(name) for name in REVIEW_COLUMNS} | ({"multi_label": True} if is_set(error.label) else {})
        )
    return rows
