"""A model version: each task's model, and how often classes meet along links.

Train makes one, the ledger stores it, and `scores.Scores` applies it to rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from ...schemas.arrays import Floats, Indices
from ...schemas.errors import LabelsieveError
from ...schemas.samples import DEFAULT_TASK, Fault, Samples, rows_by_task, widths, with_column
from ...schemas.tasks import TaskKey
from ..columns.stream_columns import StreamColumns, Widths
from ..columns.task_columns import TaskColumns
from ..data.rows import Rows
from ..data.segments import look_up
from ..data.storage import stored
from ..graph.cooccurrence import potential
from ..graph.graph import UNLABELLED, Relation
from ..graph.variables import task_of_variable
from . import earlier_formats  # noqa: F401  It lets `unpack` open them.
from .task_model import TaskModel


@stored("model")
@dataclass(frozen=True, eq=False)
class Model:
    """One immutable version of a stream's model. Version 0 knows nothing. Its class names are those of `edition`."""

    version: int
    tasks: dict[TaskKey, TaskModel]
    pair_counts: dict[Relation, Floats]
    neighbours: int = 0
    edition: int = 0
    columns: dict[TaskKey, TaskColumns] = field(default_factory=dict)
    recipe: str = ""
    """How its stream makes samples of readings or footage, as JSON. It is added when the version is loaded."""

    @cached_property
    def potentials(self) -> dict[Relation, Floats]:
        """By relation, how much more often each pair of classes meets than by chance."""
        return {relation: potential(relation, counts) for relation, counts in self.pair_counts.items()}

    @property
    def multi_label(self) -> bool:
        """Whether any task is multi-label."""
        return any(model.multi_label for model in self.tasks.values())

    def without(self, task: str) -> "Model":
        """Return the version without the task of this name, under any extractor."""
        gone = [key for key in self.tasks if key.task == task]
        return replace(
            self,
            tasks={key: model for key, model in self.tasks.items() if key not in gone},
            columns={key: columns for key, columns in self.columns.items() if key not in gone},
            pair_counts={
                relation: counts
                for relation, counts in self.pair_counts.items()
                if not any(task_of_variable(end) in gone for end in relation[1:])
            },
        )

    def known_labels(self, rows: Rows) -> Indices:
        """Return the class that a person gave each row, as far as this version was fitted on it, or UNLABELLED."""
        labels = np.full(len(rows), UNLABELLED)
        for task, members in rows.members.items():
            if task in self.tasks and len(human := self.tasks[task].trained_on.human):
                is_labelled, classes = look_up([human], rows.keys[members])
                labels[members[is_labelled]] = classes[is_labelled]
        return labels

    def assign_task(self, samples: Samples) -> Samples:
        """Return the samples with the model's only task and extractor, where they name none."""
        tasks, extractors = {key.task for key in self.tasks}, {key.extractor for key in self.tasks}
        if len(tasks) == 1:
            named = pc.if_else(pc.equal(samples["task"], DEFAULT_TASK), tasks.pop(), samples["task"])
            samples = with_column(samples, "task", named)
        if len(extractors) == 1 and (only := extractors.pop()):
            samples = with_column(samples, "extractor", samples["extractor"].fill_null(only))
        return samples

    @property
    def widths(self) -> dict[TaskKey, int]:
        return {task: model.width for task, model in self.tasks.items()}

    def knowing(self, columns: Mapping[TaskKey, TaskColumns]) -> "Model":
        """Return the version with these columns for the tasks that have none.

        A task may get its names after a version was fitted.
        """
        fitting = {task: named for task, named in columns.items() if self.widths.get(task) == named.width}
        return replace(self, columns=fitting | self.columns) if fitting.keys() - self.columns.keys() else self

    def encoded(self, samples: Samples) -> tuple[Samples, dict[int, Fault]]:
        """Return checked samples as the vectors that it takes, and by row why one lacks its task's columns."""
        return StreamColumns.of(self.columns).encoded(samples, Widths(self.widths))

    def wanted_widths(self, samples: Samples) -> Indices:
        """Return the width that each row must have: its task's, or for a task without a model that of its first row."""
        wanted = widths(samples).copy()
        for task, rows in rows_by_task(samples).items():
            wanted[rows] = self.tasks[task].width if task in self.tasks else wanted[rows[0]]
        return wanted

    def check_widths(self, samples: Samples) -> None:
        """Raise an error for the first sample that does not have its task's width."""
        width, wanted = widths(samples), self.wanted_widths(samples)
        if len(odd := np.flatnonzero(width != wanted)):
            row = int(odd[0])
            [task], sample = rows_by_task(samples.slice(row, 1)), samples["id"][row].as_py()
            raise LabelsieveError(
                f"the task {task.description} has {wanted[row]} features, but {sample!r} has {width[row]}"
            )


NO_MODEL = Model(0, {}, {})
