"""What a fit is given: a stream's labels and classes as the maths numbers them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ...features.sensor.families import families_of
from ...labeling.classes import Classes
from ...labeling.history import HELD_OUT
from ...learning.data.validation import contents_of
from ...learning.graph.context import BELIEF, PRIOR
from ...learning.graph.graph import UNLABELLED
from ...learning.models.model import Model
from ...learning.train import FitInput
from ...learning.training.audits import Audited
from ...learning.training.state import TaskClasses, TrainState
from ...learning.training.training_set import Origin, TrainingSet
from ...schemas.arrays import Doubles, Indices, Keys, find, no_indices
from ...schemas.identity import NO_KEY, text_keys
from ...schemas.tasks import TaskKey
from ..holdout_copies import holdout_copies
from ..targets import as_arrays
from ..work import StreamWork
from .comparing import lone_rows


def fit_input(work: StreamWork, previous: Model, state: TrainState) -> FitInput:
    """Return all that the next fit needs, given the `previous` version and the `state` that its fit left."""
    stats, widths = work.stats, work.widths
    state = _with_places(work, state)
    classes = {task: _task_classes(work.classes(task.task), work.settings.class_weights) for task in widths}
    # A task that is new to training, or whose width was overruled, needs its older labels too.
    needs_all_labels = any(state.widths.get(task) != width for task, width in widths.items() if classes[task].names)
    human, new = state.updated(
        _changes(work, 0 if needs_all_labels else state.revision), classes, widths, work.settings.training_rows
    )
    audited = Audited(
        {key: audit.labels for key, audit in stats.audits.items() if audit.label is not None}, stats.labels
    )
    recent, seen, relearn = work.shards.recent_rows(), stats.intake.samples, stats.backlog.relearn
    families = {task: families_of(task.extractor, width) for task, width in widths.items()}
    left_out = {task: _copies_of_held_out(work, task, labelled) for task, labelled in human.items()}
    relearn |= any(
        np.isin(left_out.get(task, []), task_model.trained_on.human.keys).any()
        for task, task_model in previous.tasks.items()
    )
    arguments = previous, state, human, new, recent, widths, classes, audited, seen, relearn
    return FitInput(*arguments, work.settings, work.task_columns, families, left_out)


def _copies_of_held_out(work: StreamWork, task: TaskKey, examples: TrainingSet) -> Keys:
    """Return the keys of the examples that are held out in all but their ids, which a fit must leave out."""
    if not (work.stats.review.holdout_samples and len(examples)):
        return no_indices()
    keys, sources, times = work.labelled_places()
    places = find(keys, examples.keys)
    sources_by_row = text_keys(pa.array([*sources, None], pa.string()))[places]
    rows = lone_rows(task, examples.keys, examples.own)
    rows = replace(rows, ids=examples.ids, sources=sources_by_row, times=np.array([*times, None], np.float64)[places])
    return examples.keys[holdout_copies(work, rows, contents_of(rows))]


def _with_places(work: StreamWork, state: TrainState) -> TrainState:
    """Return the state with its rows' sources and times, which were not kept in it before format 4."""
    if all(examples.places is not None for examples in state.human.values()):
        return state
    keys, sources, times = work.labelled_places()
    # A row that has been erased since is not found, and gets the last place, which is unknown.
    places = _places([*sources, None], [*times, None])
    human = {
        task: replace(labelled, places=places[find(keys, labelled.keys)]) for task, labelled in state.human.items()
    }
    return replace(state, human=human)


def _places(sources: Sequence[str | None], times: Sequence[float | None]) -> Doubles:
    """Return the (rows, 2) `places` of a TrainingSet."""
    numbers = text_keys(pa.array(sources, pa.string()))
    return np.column_stack([np.where(numbers == NO_KEY, np.nan, numbers), np.array(times, np.float64)])


def _task_classes(classes: Classes, weights: Mapping[str, float]) -> TaskClasses:
    """Return a task's live classes as the maths numbers them, with the settings' class `weights`."""
    live = classes.live
    places: dict[int | None, int] = {class_id: number for number, class_id in enumerate(live)}

    def numbers(names: Sequence[str], edition: int) -> Indices:
        return np.array([places.get(classes.exactly(name, edition), UNLABELLED) for name in names], np.int64)

    weighted = {classes.exactly(name): weight for name, weight in weights.items()}
    return TaskClasses(
        classes.names(live),
        bool(classes.table.multi_label),
        {name: places[class_id] for name, class_id in classes.table.outside.items()},
        {
            name: weighted[class_id]
            for class_id, name in zip(live, classes.names(live), strict=True)
            if class_id in weighted
        },
        numbers,
    )


def _changes(work: StreamWork, after: int) -> Iterator[tuple[TaskKey, TrainingSet]]:
    """Yield, by task and a few at a time, the examples that have changed `after` a revision."""
    widths, origins = work.widths, {origin.name.lower(): origin for origin in Origin}
    # Such a row has no label here, which takes back any that it had.
    origins[HELD_OUT] = Origin.PUBLISHED
    for rows in work.labels.changes(after, work.stats.changes.revision):
        if rows.task in widths:
            kind, blocks = work.kind(rows.task.task), rows.blocks
            live = kind.classes.live
            if any(blocks[name].shape[1] > len(live) for name in blocks.keys() & {PRIOR, BELIEF}):
                # They are a model's from before classes were merged or dropped.
                blocks = {name: block for name, block in blocks.items() if name not in (PRIOR, BELIEF)}
            labels, marks = as_arrays(rows.targets, kind, live, multi_label=bool(kind.classes.table.multi_label))
            keys, seen_at = np.array(rows.keys, np.int64), np.array(rows.seen_at, np.int64)
            origin_codes = np.array([origins[origin] for origin in rows.origins], np.int64)
            ids, places = pa.array(rows.ids, pa.string()), _places(rows.sources, rows.times)
            yield rows.task, TrainingSet(ids, keys, labels, origin_codes, seen_at, blocks, marks, places)
