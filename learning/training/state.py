"""The training sets that a stream keeps between fits."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np

from ...schemas.arrays import Indices, find
from ...schemas.tasks import TaskKey
from ..data.marks import regrouped
from ..data.storage import stored
from .training_set import TrainingSet

_Value = TypeVar("_Value")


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
        """Return the training sets after some changes of labels, and the rows that are new to them.

        The changes' labels are numbered as in `classes`. Rows that do not have their task's width are dropped.
        """
        human = self._human_as_of_now(classes, widths)
        new: dict[TaskKey, TrainingSet] = {}
        for task, changed in changes:
            if task in human:
                human[task], changed = _relabelled(human[task], changed)
            if widths.get(task) == changed.own.shape[1] and len(added := changed.current()):
                both = TrainingSet.concat([new[task], added]) if task in new else added
                new[task] = both.take(np.argsort(both.seen_at, kind="stable")).grouped().bounded(most_rows)
        updated = {}
        for task in {**human, **new}:
            parts = [sets[task] for sets in (human, new) if task in sets]
            examples = TrainingSet.concat(parts).current().grouped().bounded(most_rows)
            if len(examples):
                updated[task] = examples
        return updated, new

    def _human_as_of_now(
        self, classes: Mapping[TaskKey, TaskClasses], widths: Mapping[TaskKey, int]
    ) -> dict[TaskKey, TrainingSet]:
        """Return people's labels under today's class numbers, for the tasks that still have the same width."""
        return {
            task: renumbered(examples, classes[task].numbers(self.classes[task], self.edition), classes[task])
            for task, examples in self.human.items()
            if widths.get(task) == examples.own.shape[1]
        }

    def without(self, task: str) -> Self:
        """Return the state without the task of this name, under any extractor."""

        def others(by_task: dict[TaskKey, _Value]) -> dict[TaskKey, _Value]:
            return {key: value for key, value in by_task.items() if key.task != task}

        return replace(
            self,
            classes=others(self.classes),
            human=others(self.human),
            pseudo=others(self.pseudo),
            widths=others(self.widths),
        )


def renumbered(examples: TrainingSet, numbers: Indices, classes: TaskClasses) -> TrainingSet:
    """Return the examples under today's classes, given the new number of each old one.

    Labels from before a task took sets become sets of one. The marks are a copy.
    """
    if not classes.multi_label:
        return replace(examples, labels=numbers[examples.labels])
    marks = np.eye(len(numbers), dtype=np.int8)[examples.labels] if examples.marks is None else examples.marks
    return replace(examples, marks=regrouped(marks, numbers, len(classes.names)))


def _relabelled(examples: TrainingSet, changed: TrainingSet) -> tuple[TrainingSet, TrainingSet]:
    """Return the examples with their changed labels, and the changed rows that are not among them.

    A row that is there keeps its context, which may be newer than its label's. Marks are changed in place.
    """
    places = find(examples.keys, changed.keys)
    labels, origins, known = examples.labels.copy(), examples.origins.copy(), places >= 0
    labels[places[known]], origins[places[known]] = changed.labels[known], changed.origins[known]
    if examples.marks is not None:
        examples.marks[places[known]] = changed.targets[known]
    return replace(examples, labels=labels, origins=origins), changed.take(np.flatnonzero(~known))
