"""What beliefs are propagated over: a task's class, or in a multi-label task whether each class is there."""

from collections.abc import Collection, Mapping
from itertools import product

import numpy as np

from ...schemas.arrays import Floats
from ...schemas.tasks import TaskKey
from .graph import Relation
from .propagation import Ends

_BETWEEN = "\0\0"
"""It stands between the task and the class number in a variable's name. No task key holds it."""
_MOST_PAIRS = 400
"""The most pairs of variables that one relation may join. Each pair takes its own calls in every round."""


def task_of_variable(variable: str) -> TaskKey:
    return TaskKey(variable.partition(_BETWEEN)[0])


class Variables:
    """`priors` and `relations` by variable, from those by task. A single-label task is its own variable."""

    def __init__(
        self, priors: Mapping[TaskKey, Floats], relations: Mapping[Relation, Ends], multi_label: Collection[TaskKey]
    ) -> None:
        self._by_task = priors
        self._names: dict[str, list[str]] = {}
        self.priors: dict[str, Floats] = {task: prior for task, prior in priors.items() if task not in multi_label}
        for task in multi_label:
            if any(task in relation[1:] for relation in relations):
                self._add_classes(task, priors[task])
        self.relations: dict[Relation, Ends] = {}
        for relation, ends in relations.items():
            self._add_relation(relation, ends)

    def _add_classes(self, task: TaskKey, priors: Floats) -> None:
        """Add a variable for each class of a multi-label task, with (rows, 2) priors: absent, and present."""
        self._names[task] = [f"{task}{_BETWEEN}{number}" for number in range(priors.shape[1])]
        self.priors |= zip(self._names[task], np.stack([(1 - priors.T).clip(0), priors.T], axis=2), strict=True)

    def _add_relation(self, relation: Relation, ends: Ends) -> None:
        """Add the edges between two tasks once for each pair of their variables, unless those are too many."""
        kind, start, end = relation
        at_start, at_end = self._names.get(start, [start]), self._names.get(end, [end])
        # Within a task, a class speaks only of itself in its neighbours.
        pairs = list(zip(at_start, at_end, strict=True) if start == end else product(at_start, at_end))
        if len(pairs) <= _MOST_PAIRS:
            self.relations |= {(kind, *pair): ends for pair in pairs}

    def by_task(self, beliefs: Mapping[str, Floats]) -> dict[TaskKey, Floats]:
        """Return each task's (rows, classes) beliefs from those by variable. A task without any keeps its priors."""
        joined = {task: np.column_stack([beliefs[name][:, 1] for name in names]) for task, names in self._names.items()}
        return {task: joined.get(task, beliefs.get(task, prior)) for task, prior in self._by_task.items()}
