"""What versions say of the same rows, in today's classes."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...labeling.history import held_out_label
from ...learning.data.marks import PRESENT, UNKNOWN, Marks
from ...learning.data.rows import Rows
from ...learning.graph.graph import Graph
from ...learning.models.model import Model
from ...learning.models.scores import Scores
from ...schemas.arrays import Floats, Keys, Mask, no_indices
from ...schemas.identity import NO_KEY
from ...schemas.tasks import TaskKey
from ..targets import as_arrays
from ..work import StreamWork

_RECENT_ROWS = 3_000


class Said(NamedTuple):
    """(rows, live classes): which a version names, and its probabilities."""

    named: Mask
    probabilities: Floats


class Labelled(NamedTuple):
    """Rows of one task with no neighbours, and their `marks` over its live classes."""

    task: TaskKey
    rows: Rows
    marks: Marks

    def mistakes(self, said: Said) -> Mask:
        """By row and class. A row that gets another's class is a mistake in both."""
        return np.asarray((said.named != (self.marks == PRESENT)) & (self.marks != UNKNOWN))


def said_by(work: StreamWork, model: Model, rows: Rows) -> dict[TaskKey, Said]:
    scores, found = Scores(model, Graph.of(rows)), {}
    for task in scores.probabilities:
        classes, own, probabilities = work.classes(task.task), model.tasks[task], scores.predicted(task)
        today = [classes.exactly(name, model.edition) for name in own.classes]
        regrouping = np.array([[each == live for live in classes.live] for each in today], np.float32)
        decided = own.kind.decide(probabilities)
        named = regrouping[decided] if decided.ndim == 1 else decided @ regrouping
        found[task] = Said(named > 0, probabilities @ regrouping)
    return found


def todays_names(work: StreamWork, model: Model) -> dict[tuple[str, str], str]:
    """Return, by task and old name, the classes that have been renamed or merged since a version was fitted."""
    names = {}
    for task, own in model.tasks.items():
        classes = work.classes(task.task)
        for name in own.classes:
            if (found := classes.exactly(name, model.edition)) is not None and classes.names([found]) != [name]:
                [names[task.task, name]] = classes.names([found])
    return names


def recent_rows(work: StreamWork) -> Rows | None:
    """The latest that the shards remember, or else the candidates that were drawn at random."""
    widths, parts = work.widths, work.shards.recent_rows()
    if not parts and len(pool := work.candidates.pool):
        parts = [pool.all.rows.take(np.flatnonzero(pool.all.draws < pool.all.odds))]
    parts = [each for each in parts if all(widths.get(task) == own.shape[1] for task, own in each.features.items())]
    sizes = np.cumsum([len(each) for each in reversed(parts)])
    if not (len(sizes) and sizes[-1]):
        return None
    rows = Rows.concat(parts[-1 - int(np.searchsorted(sizes, _RECENT_ROWS)) :])
    return rows.take(np.arange(len(rows))[-_RECENT_ROWS:])


def labelled(work: StreamWork, keys: Collection[int], tasks: Sequence[TaskKey]) -> Iterator[Labelled]:
    """Those of the samples that have a label, held out or not, and the features of these tasks."""
    samples, widths = work.labels.find(keys).values(), work.widths
    for task in (each for each in tasks if each in widths):
        kind = work.kind(task.task)
        targets = {
            each.key: target
            for each in samples
            if each.task == task.task
            and (target := kind.current(each.label.target if (held := held_out_label(each.history)) is None else held))
            is not None
        }
        stored = work.labels.own_features(list(targets), task.extractor)
        if own := {key: row for key, row in stored.items() if len(row) == widths[task]}:
            _, marks = as_arrays([targets[key] for key in own], kind, kind.classes.live, multi_label=True)
            rows = lone_rows(task, np.array(list(own), np.int64), np.stack(list(own.values())))
            yield Labelled(task, rows, np.asarray(marks))


def lone_rows(task: TaskKey, keys: Keys, features: Floats) -> Rows:
    none, times = np.full(len(keys), NO_KEY), np.full(len(keys), np.nan)
    members = {task: np.arange(len(keys))}
    return Rows(
        pa.nulls(len(keys), pa.string()), keys, none, none, times, no_indices(), no_indices(), members, {task: features}
    )
