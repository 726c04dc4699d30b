"""A model that predicts the same from narrower vectors, without the slots that a table keeps for future categories.

Those are most of a vector, and averaging them over neighbours would cost more than the members do.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...schemas.arrays import Indices
from ...schemas.tasks import TaskKey
from ..data.rows import Rows
from ..graph.context import OTHER
from ..graph.graph import Graph
from .encoder import Encoder
from .model import Model
from .novelty import FLAT_WIDTH
from .scores import Scores


@dataclass(frozen=True, eq=False)
class NarrowModel:
    """A `model` that takes only some ascending `places` of a task's vectors. A task without any keeps its width."""

    model: Model
    places: dict[TaskKey, Indices]

    @classmethod
    def of(cls, model: Model) -> Self:
        """Return the narrowest form of a model that is worth the copying."""
        tables = [task for task, columns in model.columns.items() if model.widths.get(task) == columns.width]
        needed = {task: _needed_places(model, task) for task in tables}
        # Taking the places out is a copy, which pays only if it leaves out most of them.
        places = {task: kept for task, kept in needed.items() if 2 * len(kept) <= model.tasks[task].width}
        tasks = {}
        for task, wide in model.tasks.items():
            width = len(places[task]) if task in places else wide.width
            tasks[task] = replace(wide, width=width, encoder=_narrowed(wide.encoder, task, places))
        return cls(replace(model, tasks=tasks), places)

    def scores(self, rows: Rows) -> Scores:
        """Return the scores of rows that have their tasks' full widths."""
        features = {
            task: vectors.take(self.places[task], axis=1) if task in self.places else vectors
            for task, vectors in rows.features.items()
        }
        return Scores(self.model, Graph.of(replace(rows, features=features)))


def _task_of_block(block: str, reader: TaskKey) -> TaskKey:
    """Return the task whose vectors a block of the `reader` is made of."""
    return TaskKey(block.removeprefix(OTHER)) if block.startswith(OTHER) else reader


def _needed_places(model: Model, task: TaskKey) -> Indices:
    """Return the places of a task's vectors that a known category can fill, or that any task's encoder reads."""
    columns = model.columns[task]
    # Novelty tells a dead sensor by equal values, but only in vectors of at least FLAT_WIDTH.
    needed = [np.arange(min(FLAT_WIDTH, columns.width)), columns.places_in_use]
    for reader, reader_model in model.tasks.items():
        for block, scaler in reader_model.encoder.scalers.items():
            if _task_of_block(block, reader) != task:
                continue
            if not scaler.preparation or scaler.given_width != columns.width:
                return np.arange(columns.width)
            needed.append(scaler.preparation.places_read)
    return np.unique(np.concatenate(needed))


def _narrowed(encoder: Encoder, reader: TaskKey, places: dict[TaskKey, Indices]) -> Encoder:
    """Return the `reader` task's encoder for vectors that have only these places of each task."""
    scalers = dict(encoder.scalers)
    for block, scaler in encoder.scalers.items():
        kept = places.get(_task_of_block(block, reader))
        if kept is not None and scaler.preparation:
            scalers[block] = replace(scaler, preparation=scaler.preparation.narrowed(kept))
    return Encoder(scalers)
