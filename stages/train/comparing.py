"""What versions say of the same rows, in today's classes."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...labeling.history import Sample, held_out_label
from ...labeling.kinds import TaskKind
from ...labeling.targets import Target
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
        """Return (rows, live classes): where a version is wrong. A row that gets another class is wrong in both."""
        return np.asarray((said.named != (self.marks == PRESENT)) & (self.marks != UNKNOWN))


def said_by(work: StreamWork, model: Model, rows: Rows) -> dict[TaskKey, Said]:
    """Return what a version says of the rows, for each task that it knows."""
    scores, said = Scores(model, Graph.of(rows)), {}
    for task in scores.probabilities:
        classes, task_model, probabilities = work.classes(task.task), model.tasks[task], scores.predicted(task)
        today = [classes.exactly(name, model.edition) for name in task_model.classes]
        regrouping = np.array([[class_id == live for live in classes.live] for class_id in today], np.float32)
        decided = task_model.kind.decide(probabilities)
        named = regrouping[decided] if decided.ndim == 1 else decided @ regrouping
        said[task] = Said(named > 0, probabilities @ regrouping)
    return said


def todays_names(work: StreamWork, model: Model) -> dict[tuple[str, str], str]:
    """Return, by task and old name, the classes that have been renamed or merged since a version was fitted."""
    names = {}
    for task, task_model in model.tasks.items():
        classes = work.classes(task.task)
        for name in task_model.classes:
            if (class_id := classes.exactly(name, model.edition)) is not None and classes.names([class_id]) != [name]:
                [names[task.task, name]] = classes.names([class_id])
    return names


def recent_rows(work: StreamWork) -> Rows | None:
    """Return the latest rows that the shards remember, or else the candidates that were drawn at random."""
    widths, parts = work.widths, work.shards.recent_rows()
    if not parts and len(pool := work.candidates.pool):
        parts = [pool.all.rows.take(np.flatnonzero(pool.all.draws < pool.all.odds))]
    parts = [
        part for part in parts if all(widths.get(task) == features.shape[1] for task, features in part.features.items())
    ]
    sizes = np.cumsum([len(part) for part in reversed(parts)])
    if not (len(sizes) and sizes[-1]):
        return None
    rows = Rows.concat(parts[-1 - int(np.searchsorted(sizes, _RECENT_ROWS)) :])
    return rows.take(np.arange(len(rows))[-_RECENT_ROWS:])


def labelled(work: StreamWork, keys: Collection[int], tasks: Sequence[TaskKey]) -> Iterator[Labelled]:
    """Yield, for each of these tasks, the samples that have its features and a label, held out or not."""
    samples, widths = work.labels.find(keys).values(), work.widths
    for task in tasks:
        if task not in widths:
            continue
        kind = work.kind(task.task)
        targets = _current_labels((sample for sample in samples if sample.task == task.task), kind)
        stored = work.labels.own_features(list(targets), task.extractor)
        if features := {key: row for key, row in stored.items() if len(row) == widths[task]}:
            _, marks = as_arrays([targets[key] for key in features], kind, kind.classes.live, multi_label=True)
            rows = lone_rows(task, np.array(list(features), np.int64), np.stack(list(features.values())))
            yield Labelled(task, rows, np.asarray(marks))


def _current_labels(samples: Iterable[Sample], kind: TaskKind) -> dict[int, Target]:
    """Return, by key, the label in today's classes of each sample that has one, held out or not."""
    targets = {}
    for sample in samples:
        held_out = held_out_label(sample.history)
        target = kind.current(sample.label.target if held_out is None else held_out)
        if target is not None:
            targets[sample.key] = target
    return targets


def lone_rows(task: TaskKey, keys: Keys, features: Floats) -> Rows:
    """Return (rows, width) features as rows with no ids, sources or times, which so have no neighbours."""
    none, times = np.full(len(keys), NO_KEY), np.full(len(keys), np.nan)
    members = {task: np.arange(len(keys))}
    return Rows(
        pa.nulls(len(keys), pa.string()), keys, none, none, times, no_indices(), no_indices(), members, {task: features}
    )
