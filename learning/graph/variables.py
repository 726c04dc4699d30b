"""What beliefs are propagated over: a task's class, or in a multi-label task whether each class is there."""

from collections.abc import Collection, Mapping
from itertools import product

import numpy as np

from ...schemas.arrays import Floats
from ...schemas.tasks import TaskKey
from .graph import Relation
from .propagation import Ends

_BETWEEN = "\0\0"
"""No task key holds this."""
_MOST_PAIRS = 400
"""Of variables that one relation joins. Each pair takes its own calls in every round."""


def task_of_variable(variable: str) -> TaskKey:
    return TaskKey(variable.partition(_BETWEEN)[0])


class Variables:
    """`priors` and `relations` by variable, from those by task. A single-label task is its own variable."""

    def __init__(
        self, priors: Mapping[TaskKey, Floats], relations: Mapping[Relation, Ends], multi_label: Collection[TaskKey]
    ) -> None:
        self._by_task = priors
        linked = [task for task in multi_label if any(task in relation[1:] for relation in relations)]
        self._parts: dict[str, list[str]] = {
            task: [f"{task}{_BETWEEN}{n}" for n in range(priors[task].shape[1])] for task in linked
        }
        self.priors: dict[str, Floats] = {task: each for task, each in priors.items() if task not in multi_label}
        for task in linked:
            self.priors |= zip(
                self._parts[task], np.stack([(1 - priors[task].T).clip(0), priors[task].T], axis=2), strict=True
            )
        self.relations: dict[Relation, Ends] = {}
        for (kind, start, end), ends in relations.items():
            starts, others = self._parts.get(start, [start]), self._parts.get(end, [end])
            # Within a task, a class speaks only of itself in its neighbours.
            pairs = list(zip(starts, others, strict=True) if start == end else product(starts, others))
            if len(pairs) <= _MOST_PAIRS:
                self.relations |= {(kind, *pair): ends for pair in pairs}

    def by_task(self, beliefs: Mapping[str, Floats]) -> dict[TaskKey, Floats]:
        joined = {task: np.column_stack([beliefs[name][:, 1] for name in own]) for task, own in self._parts.items()}
        return {task: joined.get(task, beliefs.get(task, prior)) for task, prior in self._by_task.items()}
