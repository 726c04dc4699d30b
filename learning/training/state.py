"""The training sets that a stream keeps between fits."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from ...schemas.arrays import Indices, find
from ...schemas.tasks import TaskKey
from ..data.marks import regrouped
from ..data.storage import stored
from .training_set import TrainingSet


class TaskClasses(NamedTuple):
    """A task's classes as they are now. `outside` numbers those that samples' own probabilities name.

    `numbers` gives today's number of each name of an earlier edition, or UNLABELLED for a class that was dropped.
    """

    names: list[str]
    multi_label: bool
    outside: dict[str, int]
    weights: dict[str, float]
    numbers: Callable[[Sequence[str], int], Indices]


@stored("train-state")
@dataclass(frozen=True, eq=False)
class TrainState:
    """The training sets, from the labels up to `revision`. `classes` names their numbers, as in `edition`."""

    revision: int = 0
    classes: dict[TaskKey, list[str]] = field(default_factory=dict)
    human: dict[TaskKey, TrainingSet] = field(default_factory=dict)
    pseudo: dict[TaskKey, TrainingSet] = field(default_factory=dict)
    widths: dict[TaskKey, int] = field(default_factory=dict)
    edition: int = 0

    def updated(
        self,
        changes: Iterable[tuple[TaskKey, TrainingSet]],
        classes: Mapping[TaskKey, TaskClasses],
        widths: Mapping[TaskKey, int],
        most_rows: int,
    ) -> tuple[dict[TaskKey, TrainingSet], dict[TaskKey, TrainingSet]]:
        """The training sets after changes whose labels are numbered as in `classes`, and the rows new to them."""
        human = {
            task: renumbered(held, classes[task].numbers(self.classes[task], self.edition), classes[task])
            for task, held in self.human.items()
            if widths.get(task) == held.own.shape[1]
        }
        new: dict[TaskKey, TrainingSet] = {}
        for task, changed in changes:
            if task in human:
                human[task], changed = _relabelled(human[task], changed)
            if widths.get(task) == changed.own.shape[1] and len(changed := changed.current()):
                both = TrainingSet.concat([new[task], changed] if task in new else [changed])
                new[task] = both.take(np.argsort(both.seen_at, kind="stable")).grouped().bounded(most_rows)
        for task in {**human, **new}:
            parts = [each[task] for each in (human, new) if task in each]
            human[task] = TrainingSet.concat(parts).current().grouped().bounded(most_rows)
        return {task: each for task, each in human.items() if len(each)}, new

    def without(self, task: str) -> Self:
        names = "classes", "human", "pseudo", "widths"
        return replace(self, **{n: {k: each for k, each in getattr(self, n).items() if k.task != task} for n in names})  # type: ignore[arg-type]


def renumbered(held: TrainingSet, numbers: Indices, classes: TaskClasses) -> TrainingSet:
    """Labels from before a task took sets become sets of one. The marks are a copy."""
    if not classes.multi_label:
        return replace(held, labels=numbers[held.labels])
    marks = np.eye(len(numbers), dtype=np.int8)[held.labels] if held.marks is None else held.marks
    return replace(held, marks=regrouped(marks, numbers, len(classes.names)))


def _relabelled(held: TrainingSet, changed: TrainingSet) -> tuple[TrainingSet, TrainingSet]:
    """With the changed rows that are not held. A held row keeps its context, which may be newer than its label's."""
    places = find(held.keys, changed.keys)
    labels, origins, known = held.labels.copy(), held.origins.copy(), places >= 0
    labels[places[known]], origins[places[known]] = changed.labels[known], changed.origins[known]
    if held.marks is not None:
        held.marks[places[known]] = changed.targets[known]
    return replace(held, labels=labels, origins=origins), changed.take(np.flatnonzero(~known))
