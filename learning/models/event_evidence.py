"""How strongly a model's predictions speak for an event.

This joins the model to `events/`, which knows only the columns that are made here.
"""

import numpy as np
import pyarrow as pa

from ...schemas.arrays import Floats
from ...schemas.extraction import window_seconds
from ...schemas.identity import NO_KEY
from ...schemas.tasks import TaskKey
from ..events.evidence import EVIDENCE
from ..graph.context import OWN
from .probability import margin
from .scores import Scores

_FLOOR = np.float32(1e-3)
"""No model is surer than this that it is right."""


def evidence_of(scores: Scores, count: int) -> pa.RecordBatch:
    """Return the EVIDENCE of the first `count` rows of the graph."""
    graph = scores.graph
    odds, jumps = np.zeros((2, len(graph)), np.float32)
    seconds = np.zeros(len(graph))
    # Each row has a place in the joined lists of label odds. Place 0 is a null, for the rows that have one class.
    lists, places = [pa.nulls(1, EVIDENCE.field("label_odds").type)], np.zeros(len(graph), np.int64)
    for task, members in graph.rows.members.items():
        seconds[members] = window_seconds(task.extractor)
    for task, probabilities in scores.if_known.items():
        model, members = scores.model.tasks[task], graph.rows.members[task]
        if model.multi_label:
            places[members] = sum(map(len, lists)) + np.arange(len(members))
            odds[members], label_odds = _odds_of_sets(probabilities, model.classes)
            lists.append(label_odds)
        else:
            best = model.kind.confidence(probabilities)
            odds[members] = _log_odds(best, best - margin(probabilities))
        odds[members] = _with_novelty(scores, task, odds[members])
        if model.smoother.jumps:
            jumps[members] = model.smoother.jumps.sizes(graph, task, scores.scaled[task][OWN])
    label_odds = pa.concat_arrays(lists).take(places[:count]) if lists[1:] else pa.nulls(count, lists[0].type)
    has_parent = graph.rows.parents[:count] != NO_KEY
    return pa.record_batch([odds[:count], label_odds, jumps[:count], seconds[:count], has_parent], EVIDENCE)


def predictions_for_events(scores: Scores, samples: pa.RecordBatch) -> pa.RecordBatch:
    """Return the predictions and EVIDENCE of the graph's first rows, given their id, task, source and time."""
    table = with_evidence(scores.table("", "", samples), evidence_of(scores, len(samples)))
    return table.to_batches()[0]


def with_evidence(predictions: pa.RecordBatch | pa.Table, evidence: pa.RecordBatch) -> pa.Table:
    """Return both side by side."""
    return pa.table([*predictions.columns, *evidence.columns], [*predictions.column_names, *EVIDENCE.names])


def _odds_of_sets(probabilities: Floats, classes: list[str]) -> tuple[Floats, pa.Array]:
    """Return the odds against each row's likeliest absent class, and for each present one in the order of names."""
    by_name = probabilities[:, sorted(range(len(classes)), key=classes.__getitem__)]
    odds, is_there = _log_odds(by_name, 1 - by_name), by_name > 0.5
    offsets = np.append(0, is_there.sum(axis=1).cumsum()).astype(np.int32)
    return -np.where(is_there, np.log(_FLOOR), odds).max(axis=1), pa.ListArray.from_arrays(offsets, odds[is_there])


def _with_novelty(scores: Scores, task: TaskKey, odds: Floats) -> Floats:
    """Return the odds, given that being unknown is one more class."""
    known = scores.known_share(task)
    for_known = _log_odds(known, 1 - known)
    return np.where(for_known < 0, -for_known, np.minimum(odds, for_known))


def _log_odds(chance: Floats, other: Floats) -> Floats:
    return np.asarray(np.log((chance + _FLOOR) / (other.clip(0) + _FLOOR)), np.float32)
